//! Which passes `history` retains.

use crate::support::{FakeAnswer, FakeCommand, TestContext, build_session_rule};

#[test]
fn pass_without_actions_is_recorded_only_with_report() {
    let context = TestContext::new();
    context.run_tick();
    assert!(context.read_history().is_empty());

    assert!(context.run_genesis(&["tick", "--report"]).assert_success().stdout.contains("nothing to do"));

    assert_eq!(context.read_history().len(), 1);
}

/// Returns a rule whose command fails for session `a` in every pass, and is blocked while `a` is busy.
fn build_failing_rule() -> String {
    let tables = "[action.fail]\nkind = 'run'\ncommand = ['false']\n[veto.turn]\nblocks = ['run']";
    format!("{}repeat = '0s'\n{tables}", build_session_rule("work", &["a"], &["fail"]))
}

#[test]
fn repeated_failure_is_recorded_only_with_report() {
    let context = TestContext::with_fake_system("");
    let _agent = context.build_fake_client("a").start();
    context.write_rules("work", &build_failing_rule());
    context.run_tick();
    let first_history = context.read_history();
    assert!(first_history[0]["entries"][0]["error"].is_string());

    context.run_tick();
    assert_eq!(context.read_history(), first_history);

    context.run_genesis(&["tick", "--report"]).assert_success();
    let entries = context.read_history_entries("a");
    assert_eq!((entries.len(), &entries[0]["already_reported"]), (2, &true.into()));
    assert_eq!((context.read_audit().count_kind("failed"), context.read_audit().count_kind("escalated")), (3, 1));
}

#[test]
fn repeated_failure_of_a_blocked_job_is_recorded_only_with_report() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("a").start();
    context.write_rules("work", &build_failing_rule());
    context.run_tick();

    for (tick_args, expected_pass_count) in [(&["tick"][..], 1), (&["tick", "--report"], 2)] {
        agent.run_turn("Go on", FakeAnswer::Busy);
        context.run_genesis(tick_args).assert_success();
        assert!(context.read_history().len() == 2 && context.read_history_entries("a")[0]["finished_at"].is_null());
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
        context.run_tick();
        assert_eq!(context.read_history().len(), expected_pass_count, "{tick_args:?}");
    }
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
}

#[test]
fn history_retains_fifty_passes_and_every_unfinished_pass() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("a").start();
    context.write_rules("restart", &build_session_rule("restart", &["a"], &["respawn-fresh"]));
    agent.run_turn("Go on", FakeAnswer::Busy);
    let list_pass_ids = || context.read_history().iter().map(|pass| pass["id"].as_u64().unwrap()).collect::<Vec<_>>();

    for _ in 0..53 {
        context.run_genesis(&["tick", "--json"]).assert_success();
    }

    let expected_ids: Vec<u64> = (5..=53).rev().chain([1]).collect();
    assert_eq!(list_pass_ids(), expected_ids);
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.run_tick();
    assert_eq!(list_pass_ids(), expected_ids);
    assert!(context.read_history_entries("a")[0]["finished_at"].is_string());
}
