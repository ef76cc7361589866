//! File changes that follow from a decision are never lost, never precede the commit, and never fail the pass.

use std::fs;

use rusqlite::Connection;

use crate::support::process::Signal;
use crate::support::sessions::{list_faults, start_observed_agent};
use crate::support::{IMMEDIATE_RULES, LIVE_RULES, TestContext};

#[test]
fn a_failed_write_of_a_launch_file_is_reported_once_and_retried() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let blocking_file = context.write_file("state/launch", "");
    let agent = start_observed_agent(&context, "api");
    context.run_tick();
    fs::remove_file(blocking_file).unwrap();

    context.run_tick();

    assert!(context.get_path("state/launch").is_dir(), "the write was not retried");
    let faults = list_faults(&context);
    assert!(faults.len() == 1 && faults[0].contains("launch.json"), "{faults:?}");
    agent.terminate_with(Signal::KILL);
    context.tick_until_audited("api", "acted");
    agent.wait_for_successor(1);
}

#[test]
fn the_files_of_a_session_are_removed_only_after_its_removal_is_committed() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = start_observed_agent(&context, "api");
    context.fake_system().start_idle_session("other");
    context.run_genesis(&["pause", "api"]).assert_success();
    let count_files = || (context.read_files("state/launch").len(), context.read_files("state/paused").len());
    let database = Connection::open(context.get_path("state/genesis.db")).unwrap();
    let trigger = "CREATE TRIGGER reject BEFORE DELETE ON sessions BEGIN SELECT raise(ABORT, 'rejected'); END";
    database.execute_batch(trigger).unwrap();
    agent.close_pane();

    context.run_genesis(&["tick"]).assert_exit_code(2);
    assert_eq!(count_files(), (1, 1));

    database.execute_batch("DROP TRIGGER reject").unwrap();
    context.run_tick();
    assert_eq!(count_files(), (0, 0));
}

#[test]
fn a_pause_file_that_cannot_be_removed_fails_no_pass() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let [closed, agent] = ["closed", "api"].map(|name| start_observed_agent(&context, name));
    context.run_genesis(&["pause", "closed"]).assert_success();
    let (pause_file, _) = context.read_files("state/paused").pop_first().unwrap();
    fs::remove_file(&pause_file).unwrap();
    fs::create_dir(&pause_file).unwrap();
    closed.close_pane();

    agent.inject_wedge_and_await_recovery();

    assert_eq!(list_faults(&context).len(), 1);
}
