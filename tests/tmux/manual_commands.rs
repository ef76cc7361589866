//! The manual commands `pause`, `resume` and `do`.

use crate::support::{ChildProcess, TestContext, build_session_rule};

#[track_caller]
fn spawn_waiting_command(context: &TestContext, args: &[&str]) -> ChildProcess {
    let command = context.spawn_genesis(args);
    context.wait_until("the command reports that it is waiting", || {
        command.read_stderr().to_lowercase().contains("waiting")
    });
    command
}

#[test]
fn each_command_waits_for_a_running_job() {
    for (args, audit_kind) in
        [(&["pause", "a"][..], "paused"), (&["resume", "a"], "resumed"), (&["do", "flush", "a"], "acted")]
    {
        let context = TestContext::with_tmux();
        let _agent = context.build_fake_client("a").start();
        let gate = context.declare_blocking_action("slow");
        context.write_rules("work", &build_session_rule("work", &["a"], &["slow"]));
        let tick = context.spawn_genesis(&["tick"]);
        gate.wait_for_start();

        let mut command = spawn_waiting_command(&context, args);
        assert!(!command.has_exited() && !context.read_audit().has_kind(audit_kind), "{args:?}");
        gate.release();
        command.wait_with_output().assert_success();
        tick.wait_with_output().assert_success();

        let audit = context.read_audit();
        assert_eq!(audit.0[2]["action"], "slow", "{audit:?}");
        assert!(audit.list_kinds()[3..].contains(&audit_kind), "{audit:?}");
    }
}

#[test]
fn a_command_also_waits_for_a_job_that_starts_while_it_waits() {
    let context = TestContext::with_tmux();
    let _agent = context.build_fake_client("a").start();
    let first_gate = context.declare_blocking_action("first");
    let second_gate = context.declare_blocking_action("second");
    context.write_rules("work", &build_session_rule("early", &["a"], &["first"]));
    let early_tick = context.spawn_genesis(&["tick"]);
    first_gate.wait_for_start();
    let mut command = spawn_waiting_command(&context, &["do", "flush", "a"]);
    context.write_rules("more", &build_session_rule("late", &["a"], &["second"]));
    let late_tick = context.spawn_genesis(&["tick"]);
    second_gate.wait_for_start();

    first_gate.release();
    early_tick.wait_with_output().assert_success();
    assert!(!command.has_exited());
    second_gate.release();
    command.wait_with_output().assert_success();
    late_tick.wait_with_output().assert_success();

    let actions: Vec<_> =
        context.read_audit().filter_by_kind("acted").0.iter().map(|row| row["action"].clone()).collect();
    assert_eq!(actions, ["first", "second", "flush"]);
}
