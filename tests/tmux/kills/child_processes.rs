//! Kills genesis from a process that one of its steps has started.

use super::build_tick_with_wrapper;
use crate::support::failing_agent::{FailingAgent, RecoveryKind};
use crate::support::{CommandOutput, FakeClient, TestContext};

/// Starts a failing agent, under a live rule whose only action is `action`.
fn start_failing_agent<'a>(context: &'a TestContext, action: &str) -> FakeClient<'a> {
    context.write_rules("4-action", &format!("[rule.restart]\ndo = ['{action}']"));
    let mut subject = FailingAgent::start(context, RecoveryKind::Resume);
    subject.inject_failure();
    subject.agent
}

#[test]
fn interrupted_run_action_is_not_repeated_and_is_reported_once() {
    let context = TestContext::with_tmux().with_recovery_rules();
    let command = "['sh', '-c', 'echo ran >> runs; kill -9 $PPID']";
    context.write_rules("3-command", &format!("[action.note]\nkind = 'run'\ncommand = {command}"));
    let agent = start_failing_agent(&context, "note");
    assert_eq!(context.run_genesis(&["tick"]).exit_code, None);

    let ticks: Vec<_> = (0..3).map(|_| context.spawn_genesis(&["tick"])).collect();
    for tick in ticks {
        tick.wait_with_output().assert_success();
    }
    context.run_tick();

    assert_eq!(context.read_file("project/runs"), "ran\n");
    assert_eq!(context.read_audit().filter_by_action("note").list_kinds(), ["failed"]);
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
    agent.assert_untouched();
}

#[test]
fn killed_flush_runs_again() {
    let context = TestContext::with_tmux().with_recovery_rules();
    let agent = start_failing_agent(&context, "flush");
    // Only a flush calls git.
    assert_eq!(
        CommandOutput::from_command(&mut build_tick_with_wrapper(&context, "git", "kill -9 $PPID")).exit_code,
        None
    );
    assert!(!context.get_path("state/sessions").exists());

    context.run_tick();
    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("flush").list_kinds(), ["acted"]);
    assert!(context.read_file("state/sessions/Resume/session_1_handoff.md").contains("Go on"));
    agent.assert_untouched();
}
