//! Paths, arguments and environment variables that are not UTF-8. macOS file systems reject such names.
#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::sessions::list_faults;
use crate::support::{AuditLog, CommandOutput, IMMEDIATE_RULES, TestContext, parse_json_lines, poll_until};

/// Creates a directory with a Latin-1 name, and the symlink `latin1` to it.
fn create_latin1_directory(context: &TestContext) -> PathBuf {
    let directory = context.get_path("").join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&directory).unwrap();
    symlink(&directory, context.get_path("latin1")).unwrap();
    directory
}

#[test]
fn agents_with_a_non_utf8_directory_argument_or_variable_are_observed_with_the_others() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    create_latin1_directory(&context);
    let commands = [
        ("directory", "codex", "exec PROGRAM -C ."),
        ("records", "claude", "CLAUDE_CONFIG_DIR=config exec PROGRAM"),
        ("argument", "claude", r#"HOME=$(pwd -P) TZ=$(printf '\351') exec PROGRAM "$(printf 'caf\351')""#),
    ];
    for (name, client, command) in commands {
        let program = context.write_script(&format!("bin/{client}"), "echo ready; read -r _");
        let line = command.replace("PROGRAM", &program);
        let pane = context.tmux().start_session(name, &context.get_path("latin1"), &["sh", "-c", &line]);
        context.wait_until("the client has started", || context.tmux().capture_screen(&pane).contains("ready"));
    }
    let agent = context.build_fake_client("api").start();

    agent.inject_wedge_and_await_recovery();

    for (name, client, _) in commands {
        assert_eq!(context.read_facts(name)["session.agent"], client);
    }
    assert_eq!(list_faults(&context), [""; 0]);
}

#[test]
fn a_session_recovers_with_a_non_utf8_state_directory_and_socket() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let directory = create_latin1_directory(&context);
    let agent = context.build_fake_client("api").start();
    symlink(context.get_path("tmux.sock"), directory.join("tmux.sock")).unwrap();
    let run_genesis = |args: &[&str]| {
        let mut command = context.build_command(args);
        command.env("GENESIS_STATE", directory.join("state")).env("GENESIS_TMUX_SOCKET", directory.join("tmux.sock"));
        CommandOutput::from_command(&mut command).assert_success().stdout
    };

    let tick_until_audited = |kind: &str| {
        let is_audited = poll_until(|| {
            run_genesis(&["tick"]);
            let audit = AuditLog(parse_json_lines(&run_genesis(&["log", "--json"])));
            assert!(!audit.has_kind("failed"), "{audit:#?}");
            audit.has_kind(kind)
        });
        assert!(is_audited, "no `{kind}` row in:\n{}", run_genesis(&["log", "--json"]));
    };

    agent.inject_wedge();
    tick_until_audited("recovered");

    agent.wait_for_successor(1);
    assert!(run_genesis(&["status", "--json"]).contains("api"));
    context.tmux().start_session("other", &context.get_path("project"), &["cat"]);
    agent.exit();
    tick_until_audited("ended");
}

#[test]
fn up_starts_an_agent_in_a_non_utf8_directory() {
    let context = TestContext::with_tmux();
    let directory = create_latin1_directory(&context);
    context.write_script("bin/codex", "touch started; read -r _");

    CommandOutput::from_command(
        context.build_command(&["up", "--detach", "api", "--", "codex"]).current_dir(&directory),
    )
    .assert_success();

    context.wait_until("the client has started", || directory.join("started").exists());
}
