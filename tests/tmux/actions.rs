//! The passive actions: `flush`, `run` and `escalate`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::actions::{METACHARACTER_ERROR, declare_script_action, start_failing_agent};
use crate::support::{CommandOutput, TestContext, prerequisites};

#[test]
fn run_action_executes_once_with_literal_arguments_facts_and_a_clean_environment() {
    let context = TestContext::with_tmux();
    start_failing_agent(
        &context,
        "script",
        &declare_script_action(&context, "printf '%s\\n' \"$@\" >> args; cat > stdin; env > env"),
    );

    CommandOutput::from_command(context.build_command(&["tick"]).env("CALLERS_TOKEN", "made-up")).assert_success();
    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("script").list_kinds(), ["acted"]);
    assert_eq!(context.read_file("out/args"), format!("{METACHARACTER_ERROR}\n"));
    let facts: Value = serde_json::from_str(&context.read_file("out/stdin")).unwrap();
    assert_eq!((&facts["session.name"], &facts["error.text"]), (&"api".into(), &METACHARACTER_ERROR.into()));
    assert!(!context.read_file("out/env").contains("made-up"));
}

#[test]
fn escalate_shows_literal_text_on_an_attached_clients_status_line() {
    let context = TestContext::with_tmux();
    let agent = start_failing_agent(&context, "escalate", "");
    let tmux = context.tmux();
    context.write_rules("alone", "[rule.unknown-error]\nenabled = false\n");
    let viewer = tmux.attach_client("api");
    let status_line = || tmux.capture_screen(&viewer).lines().last().unwrap_or_default().to_owned();
    context.wait_until("the client is attached", || status_line().starts_with("[api]"));

    context.run_tick();

    context.wait_until("the message is on the status line", || status_line().contains(METACHARACTER_ERROR));
    assert_eq!(context.read_audit().filter_by_rule("odd").count_kind("escalated"), 1);
    agent.assert_untouched();
}

#[test]
fn flush_runs_git_without_fsmonitor_or_index_writes() {
    let context = TestContext::with_tmux();
    let program = prerequisites::require(prerequisites::find_or_install_program("git", "git", "git"));
    std::os::unix::fs::symlink(&program, context.get_path("bin/git")).unwrap();
    let run_git = |args: &[&str]| {
        CommandOutput::from_command(
            Command::new(&program).env_clear().current_dir(context.get_path("project")).args(args),
        )
        .assert_success()
    };
    let file = context.write_file("project/kettle.rs", "");
    run_git(&["init"]);
    run_git(&["add", "."]);
    run_git(&["config", "core.fsmonitor", "touch ran; false"]);
    // A plain `git status` would now refresh the index.
    fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let index = fs::read(context.get_path("project/.git/index")).unwrap();
    start_failing_agent(&context, "flush", "");

    context.tick_until_audited("api", "acted");

    assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains("kettle.rs"));
    assert!(!context.get_path("project/ran").exists());
    assert_eq!(fs::read(context.get_path("project/.git/index")).unwrap(), index);
}
