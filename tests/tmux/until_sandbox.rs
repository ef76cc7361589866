//! The command of `--until` has no more permissions than a sandboxed agent.

use crate::support::headless::{OPT_OUT_FLAG, build_fake_run};
use crate::support::{CommandOutput, TestContext};

const SANDBOX_SETTINGS: &str = r#"{"sandbox": {"enabled": true}}"#;

/// Runs `genesis up --until true` with `options` and `command_line`, after writing `files`. Every client is a fake.
fn run_up(options: &[&str], command_line: &str, files: &[(&str, &str)]) -> CommandOutput {
    let context = TestContext::with_tmux();
    let command = shlex::split(command_line).unwrap();
    for (path, text) in files {
        context.write_file(path, text);
    }
    std::fs::remove_file(context.get_path("bin/claude")).unwrap();
    for program in ["claude", "gemini", "copilot", "bwrap"] {
        context.write_script(&format!("bin/{program}"), "sleep 600");
    }
    let mut up = context.build_command(&[&["up", "api", "--detach", "--until", "true"], options, &["--"]].concat());
    CommandOutput::from_command(up.args(command).current_dir(context.get_path("project")))
}

#[test]
fn up_refuses_a_sandbox_in_which_the_command_cannot_run() {
    let inline_settings = format!("claude --settings '{SANDBOX_SETTINGS}'");
    for (command_line, file, expected_cause) in [
        ("claude", ("home/.claude/settings.json", SANDBOX_SETTINGS), "`sandbox.enabled` in"),
        ("claude", ("project/.claude/settings.local.json", SANDBOX_SETTINGS), "settings.local.json"),
        ("env CLAUDE_CONFIG_DIR=../config claude", ("config/settings.json", SANDBOX_SETTINGS), "config/settings.json"),
        ("sh -c 'cd . && claude'", ("project/.claude/settings.json", SANDBOX_SETTINGS), "`sandbox.enabled` in"),
        (&inline_settings, ("unused", ""), "`--settings`"),
        ("gemini -s", ("unused", ""), "the flag `-s`"),
        ("env GEMINI_SANDBOX=docker gemini", ("unused", ""), "GEMINI_SANDBOX"),
        ("gemini", ("project/.gemini/.env", "export GEMINI_SANDBOX='podman'"), ".gemini/.env"),
        (
            "gemini",
            ("home/.gemini/settings.json", "// Comment\n{\"tools\": {\"sandbox\": \"docker\"}}"),
            "tools.sandbox",
        ),
        ("copilot", ("home/.copilot/settings.json", SANDBOX_SETTINGS), "`sandbox.enabled` in"),
        ("bwrap --ro-bind / / claude", ("unused", ""), "the wrapper `bwrap`"),
        ("sh -c 'bwrap --ro-bind / / ./agent'", ("unused", ""), "the wrapper `bwrap`"),
    ] {
        let run = run_up(&[], command_line, &[file]);
        let stderr = run.assert_exit_code(2).stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(stderr.contains(expected_cause) && stderr.contains(OPT_OUT_FLAG), "{command_line}: {stderr}");
    }
}

#[test]
fn up_starts_an_agent_without_a_sandbox_and_one_with_the_opt_out() {
    let user_settings = ("home/.claude/settings.json", SANDBOX_SETTINGS);
    let disabling_settings = ("project/.claude/settings.json", r#"{"sandbox": {"enabled": false}}"#);
    for (options, command_line, files) in [
        (&[OPT_OUT_FLAG][..], "claude", &[user_settings][..]),
        (&[], "claude", &[user_settings, disabling_settings]),
        (&[], "claude --setting-sources project", &[user_settings]),
        (&[], "nice claude docker", &[]),
        (&[], "env GEMINI_SANDBOX=false gemini", &[]),
    ] {
        let run = run_up(options, command_line, files);
        run.assert_success();
    }
}

#[test]
fn run_refuses_such_a_sandbox_with_and_without_a_terminal() {
    let context = TestContext::with_tmux();
    context.write_file("project/.claude/settings.json", SANDBOX_SETTINGS);
    let args = ["--until", "touch checked", "claude", "-p", "go"];

    let run = CommandOutput::from_command(&mut build_fake_run(&context, "claude", "touch started", &args))
        .assert_exit_code(2);
    let line = format!("{} run --until true -- claude; echo status $?.", env!("CARGO_BIN_EXE_genesis"));
    let pane = context.type_into_shell("terminal", &context.get_path("project"), &line);

    assert!(run.stderr.contains(OPT_OUT_FLAG), "{run:?}");
    context.wait_until("the interactive run is refused", || context.tmux().capture_screen(&pane).contains("status 2."));
    assert!(!context.get_path("project/started").exists());
    CommandOutput::from_command(&mut build_fake_run(
        &context,
        "claude",
        "true",
        &[&[OPT_OUT_FLAG], &args[..]].concat(),
    ))
    .assert_success();
    assert!(context.get_path("project/checked").exists());
}
