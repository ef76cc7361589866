//! `genesis init`: the client's settings, the confirmation prompts, and `--undo`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::hooks::GENESIS;
use crate::support::{CLAUDE_SETTINGS_PATH, ChildProcess, CommandOutput, FakeMachine, PaneLauncher, TestContext};

const CONSENT_RULE_PATH: &str = "home/.config/genesis/rules/00-init.toml";
const USER_SETTINGS: &str = r#"{
    "env": { "TOKEN": "made-up-secret" },
    "statusLine": {
        "padding": 2,
        "type": "command",
        "command": "echo \"it's $((40 + 2))%\""
    },
    "permissions": { "allow": ["Bash(ls)", "caf\u00e9"], "ratio": 1.50 },
    "hooks": {
        "Stop": [
            { "hooks": [{ "type": "command", "command": "notify genesis hook" }] }
        ],
        "PreCompact": []
    }
}
"#;

fn list_hook_commands(settings: &Value, event: &str) -> Vec<String> {
    let hooks =
        settings["hooks"][event].as_array().unwrap().iter().flat_map(|group| group["hooks"].as_array().unwrap());
    hooks.map(|hook| hook["command"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn init_is_idempotent_and_undo_restores_an_empty_home() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);

    let stdout = machine.run_genesis(&["init"]).assert_exit_code(1).stdout;
    for expected in ["Create ~/.claude/settings.json", "+* * * * * ", "+canary = true", "use --yes"] {
        assert!(stdout.contains(expected), "{expected:?} is missing from {stdout}");
    }
    assert!(machine.is_home_empty() && machine.read_crontab().is_none());

    machine.run_genesis(&["init", "--yes"]).assert_success();
    assert_eq!(list_hook_commands(&machine.read_claude_settings(), "SessionStart").len(), 1);
    assert!(machine.run_genesis(&["rules", "canary"]).assert_success().stdout.contains("canary = true"));
    let installed = (context.read_files("home"), machine.read_crontab());
    assert!(machine.run_genesis(&["init"]).assert_success().stdout.starts_with("Nothing to change"));
    assert_eq!((context.read_files("home"), machine.read_crontab()), installed);

    machine.run_genesis(&["init", "--undo"]).assert_exit_code(1);
    assert_eq!((context.read_files("home"), machine.read_crontab()), installed);
    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    assert!(machine.is_home_empty() && machine.read_crontab().is_none());
    assert_eq!(machine.run_genesis(&["init", "--undo"]).assert_success().stdout, "Nothing to undo.\n");
}

#[test]
fn diff_omits_unchanged_values_even_on_a_changed_line() {
    for settings in [r#"{"env":{"A":"made-up-secret"}}"#, "{\n  \"apiKeyHelper\": \"echo made-up-secret\"\n}\n"] {
        let context = TestContext::new();
        let machine = FakeMachine::new(&context);
        context.write_file(CLAUDE_SETTINGS_PATH, settings);
        let stdout = machine.run_genesis(&["init", "--yes"]).assert_success().stdout;
        assert!(stdout.contains("SessionStart") && !stdout.contains("made-up-secret"), "{stdout}");
    }
}

#[test]
fn init_preserves_user_settings_and_the_user_status_line() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    context.write_file(CLAUDE_SETTINGS_PATH, USER_SETTINGS);

    let stdout = machine.run_genesis(&["init", "--yes"]).assert_success().stdout;

    assert!(!stdout.contains("made-up-secret"));
    let text = context.read_file(CLAUDE_SETTINGS_PATH);
    let mut remaining = text.as_str();
    for line in USER_SETTINGS.lines().filter(|line| !line.contains("echo") && !line.contains("PreCompact")) {
        remaining = remaining.split_once(line).unwrap_or_else(|| panic!("{line:?} is missing from {text}")).1;
    }
    assert!(text.contains("\n        \"SessionStart\": [\n            {\n"), "{text}");
    assert_eq!(list_hook_commands(&machine.read_claude_settings(), "Stop")[0], "notify genesis hook");
    let status_line_command = machine.read_claude_settings()["statusLine"]["command"].as_str().unwrap().to_owned();
    let status_line = ChildProcess::spawn(
        Command::new("/bin/sh").args(["-c", &status_line_command]).env_clear().env("PATH", "/bin"),
        "{}",
    );
    assert!(status_line.wait_with_output().assert_success().stdout.starts_with("it's 42% · "));
}

#[test]
fn undo_restores_the_exact_bytes_of_any_file_format() {
    let minified = serde_json::from_str::<Value>(USER_SETTINGS).unwrap().to_string();
    let with_bom_and_crlf = format!("\u{feff}{}", USER_SETTINGS.replace('\n', "\r\n"));
    let with_duplicate_key = r#"{"hooks": {"Stop": []}, "hooks": {}, "statusLine": null}"#;
    for text in [
        USER_SETTINGS,
        &minified,
        &with_bom_and_crlf,
        &USER_SETTINGS.replace("    ", "\t"),
        with_duplicate_key,
        "{}",
        "",
        " \n",
    ] {
        let context = TestContext::new();
        let machine = FakeMachine::new(&context);
        context.write_file(CLAUDE_SETTINGS_PATH, text);

        machine.run_genesis(&["init", "--yes"]).assert_success();
        assert_eq!(list_hook_commands(&machine.read_claude_settings(), "PreCompact").len(), 1, "{text:?}");
        let written = context.read_file(CLAUDE_SETTINGS_PATH);
        assert_eq!(written.starts_with('\u{feff}'), text == with_bom_and_crlf);
        assert_eq!(written.matches("\r\n").count() == written.matches('\n').count(), text == with_bom_and_crlf);

        machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
        assert_eq!(context.read_file(CLAUDE_SETTINGS_PATH), text);
    }
}

#[test]
fn init_updates_a_moved_binary_path_and_undo_preserves_later_edits() {
    let context = TestContext::new();
    let mut machine = FakeMachine::new(&context);
    context.write_file(CLAUDE_SETTINGS_PATH, USER_SETTINGS);
    context.write_file("crontab", "MAILTO=\"\"\n0 3 * * * backup");
    machine.run_genesis(&["init", "--yes"]).assert_success();
    let add_model_setting = |text: &str| text.replacen("{\n", "{\n    \"model\": \"opus\",\n", 1);
    context.write_file(CLAUDE_SETTINGS_PATH, add_model_setting(&context.read_file(CLAUDE_SETTINGS_PATH)));
    context.write_file("crontab", context.read_file("crontab") + "@reboot later\n");

    let old_program = machine.program.display().to_string();
    machine.install_genesis_in("new place");
    machine.run_genesis(&["init", "--yes"]).assert_success();

    let texts = context.read_file(CLAUDE_SETTINGS_PATH) + &context.read_file("crontab");
    assert!(!texts.contains(&old_program));
    // The path occurs once per hook event, and once each in the wake-up hook, the status line and the crontab.
    assert_eq!(
        texts.matches("new place/genesis").count(),
        machine.read_claude_settings()["hooks"].as_object().unwrap().len() + 3
    );

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    assert_eq!(
        context.read_file(CLAUDE_SETTINGS_PATH),
        add_model_setting(USER_SETTINGS).replace("],\n        \"PreCompact\": []", "]")
    );
    assert_eq!(context.read_file("crontab"), "MAILTO=\"\"\n0 3 * * * backup\n@reboot later\n");
}

#[test]
fn symlinked_settings_in_a_custom_directory_keep_their_link_and_mode() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let link_target = context.write_file("dotfiles/claude.json", USER_SETTINGS);
    fs::set_permissions(&link_target, fs::Permissions::from_mode(0o640)).unwrap();
    let link = context.create_directory("work").join("settings.json");
    symlink("../dotfiles/claude.json", &link).unwrap();

    CommandOutput::from_command(
        machine.build_command(&["init", "--yes"]).env("CLAUDE_CONFIG_DIR", context.get_path("work")),
    )
    .assert_success();

    assert!(link.is_symlink() && context.read_file("dotfiles/claude.json").contains("statusline --wrap"));
    assert_eq!(link_target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(!context.get_path("home/.claude").exists());

    machine.run_genesis(&["init", "--undo", "--yes"]).assert_success();
    assert!(link.is_symlink());
    assert_eq!(context.read_file("dotfiles/claude.json"), USER_SETTINGS);
}

#[test]
fn malformed_settings_are_refused_before_anything_changes() {
    let to_bytes = |value: Value| value.to_string().into_bytes();
    for (bytes, cause) in [
        (b"{\n\"model\": \"opus\",\n}".to_vec(), "line 3"),
        (b"// mine\n{}".to_vec(), "not valid JSON"),
        (b"{\"a\": \"caf\xe9\"}".to_vec(), "not UTF-8"),
        (to_bytes(json!([])), "not a JSON object"),
        (to_bytes(json!({"hooks": []})), "`hooks` is not an object"),
        (to_bytes(json!({"hooks": {"Stop": {}}})), "`hooks.Stop` is not a list"),
        (to_bytes(json!({"statusLine": "date"})), "`statusLine` is not an object"),
        (to_bytes(json!({"statusLine": {"command": 1}})), "`statusLine.command` is not text"),
    ] {
        let context = TestContext::new();
        let machine = FakeMachine::new(&context);
        let path = context.write_file(CLAUDE_SETTINGS_PATH, &bytes);

        let stderr = machine.run_genesis(&["init", "--yes"]).assert_exit_code(2).stderr;

        assert!(stderr.contains(cause) && stderr.contains("settings.json"), "{stderr}");
        assert_eq!(fs::read(path).unwrap(), bytes);
        assert_eq!((context.read_files("home").len(), machine.read_crontab()), (1, None));
    }
}

#[test]
fn act_on_all_can_be_declined_and_never_overrides_the_user_canary() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    machine.run_genesis(&["init", "--yes"]).assert_success();
    machine.run_genesis(&["init", "--yes", "--act-on", "managed"]).assert_success();
    assert!(!context.get_path(CONSENT_RULE_PATH).exists() && machine.read_crontab().is_some());

    context.write_file("home/.config/genesis/rules/0.toml", "[let]\ncanary = 'session.name == \"api\"'");
    assert!(machine.run_genesis(&["init", "--yes"]).assert_success().stdout.contains("rules/0.toml says"));
    assert!(!context.get_path(CONSENT_RULE_PATH).exists());
}

/// Runs `init` in a terminal. For each question in `answers`, waits for it, calls `before_answer`, and types the
/// answer. Returns the final screen.
fn run_interactive_init(
    machine: &FakeMachine,
    session: &str,
    answers: &[(&str, &str)],
    before_answer: impl Fn(),
) -> String {
    let context = machine.context;
    let home = format!("HOME={}", machine.home.display());
    let path = format!("PATH={}", context.get_path_string("bin"));
    let socket = format!("GENESIS_TMUX_SOCKET={}", context.get_path_string("tmux.sock"));
    let argv = ["env", "-i", &home, &path, &socket, machine.program.to_str().unwrap(), "init"];
    let pane = context.launch_session(session, PaneLauncher::Script, &machine.home, &argv);
    for (question, answer) in answers {
        context.wait_until(question, || context.tmux().capture_screen(&pane).contains(question));
        before_answer();
        context.tmux().submit_line(&pane, answer);
    }
    context.wait_until("init has exited", || context.tmux().capture_screen(&pane).contains("finished"));
    context.tmux().capture_screen(&pane)
}

#[test]
fn interactive_init_asks_two_questions_and_requires_an_explicit_yes() {
    let context = TestContext::with_tmux();
    let machine = FakeMachine::new(&context);
    let change_question = "Make these changes?";
    let act_question = "act on all sessions?";

    run_interactive_init(&machine, "no", &[(change_question, "maybe")], || {});
    assert!(machine.is_home_empty());

    let screen = run_interactive_init(&machine, "raced", &[(change_question, "y"), (act_question, "y")], || {
        context.write_file(CLAUDE_SETTINGS_PATH, USER_SETTINGS);
    });
    assert!(screen.contains("has changed meanwhile"), "{screen}");
    assert_eq!((context.read_file(CLAUDE_SETTINGS_PATH), machine.read_crontab()), (USER_SETTINGS.into(), None));

    run_interactive_init(&machine, "managed", &[(change_question, "y"), (act_question, "n")], || {});
    assert!(machine.read_crontab().is_some() && !context.get_path(CONSENT_RULE_PATH).exists());

    run_interactive_init(&machine, "all", &[(act_question, "Yes")], || {});
    assert!(context.read_file(CONSENT_RULE_PATH).contains("canary = true"));
}

#[test]
fn init_adds_the_alias_on_request_and_undo_removes_it() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let run_init = |args: &[&str]| {
        CommandOutput::from_command(
            machine.build_command(&[&["init", "--yes"], args].concat()).env("SHELL", "/bin/bash"),
        )
        .assert_success()
    };
    let user_bashrc = "alias ll='ls -l'";
    context.write_file("home/.bashrc", user_bashrc);
    run_init(&[]);
    assert_eq!(context.read_file("home/.bashrc"), user_bashrc);

    run_init(&["--alias"]);
    assert!(run_init(&[]).stdout.starts_with("Nothing to change"));
    let script = "shopt -s expand_aliases; . home/.bashrc\nalias claude";
    let alias = CommandOutput::from_command(context.build_program_command("/bin/bash").args(["-c", script]))
        .assert_success()
        .stdout;
    assert!(alias.contains(GENESIS) && alias.ends_with(" run -- claude'\n"), "{alias}");
    run_init(&["--undo"]);
    assert_eq!(context.read_file("home/.bashrc"), user_bashrc);

    context.write_file("home/.bashrc", "alias claude='claude --model opus'\n");
    run_init(&["--alias"]);
    assert!(!context.read_file("home/.bashrc").contains("-- claude"), "init must not override the user's alias");
}
