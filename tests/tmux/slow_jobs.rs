//! A slow running job does not block later passes.

use crate::support::process::{self, Signal};
use crate::support::{IMMEDIATE_RULES, RESTART_RULES, TestContext, build_session_rule};

#[test]
fn next_tick_recovers_other_sessions_while_a_command_runs() {
    let context = TestContext::with_tmux();
    let [_slow_agent, other_agent] = ["a", "b"].map(|name| context.build_fake_client(name).start());
    let gate = context.declare_blocking_action("slow");
    context.write_rules("work", &(build_session_rule("work", &["a"], &["slow"]) + IMMEDIATE_RULES));
    let mut first_tick = context.spawn_genesis(&["tick"]);
    gate.wait_for_start();
    other_agent.inject_wedge();

    context.run_tick();

    other_agent.wait_for_successor(1);
    assert!(!first_tick.has_exited() && context.read_history_entries("a")[0]["finished_at"].is_null());
    gate.release();
    first_tick.wait_with_output().assert_success();
    assert_eq!((gate.count_starts(), context.read_audit().filter_by_action("slow").list_kinds()), (1, vec!["acted"]));
}

#[test]
fn next_tick_recovers_other_sessions_while_an_agent_ignores_sigterm() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{IMMEDIATE_RULES}{RESTART_RULES}[settings]\nterm_grace = '10m'"));
    let unresponsive = context.build_fake_client("a").ignoring_term().start();
    let other_agent = context.build_fake_client("b").start();
    unresponsive.inject_wedge();
    let mut first_tick = context.spawn_genesis(&["tick"]);
    context.wait_until("the agent has received SIGTERM", || !unresponsive.list_signals().is_empty());
    other_agent.inject_wedge();

    context.run_tick();

    other_agent.wait_for_successor(1);
    assert!(!first_tick.has_exited());
    assert_eq!(unresponsive.list_signals().len(), 1);
    process::send_signal(unresponsive.get_pid(), Signal::KILL);
    first_tick.wait_with_output().assert_success();
    context.tick_until_audited("a", "recovered");
    unresponsive.wait_for_successor(1);
}
