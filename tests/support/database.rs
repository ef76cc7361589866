//! Damages or locks the database, and checks how genesis recovers.

use std::fs;

use rusqlite::Connection;

use super::{FakeClient, IMMEDIATE_RULES, TestContext};

pub const DATABASE_PATH: &str = "state/genesis.db";
pub const DAMAGE_MESSAGE: &str = "The database was damaged";

pub fn open_database(context: &TestContext) -> Connection {
    Connection::open(context.get_path(DATABASE_PATH)).unwrap()
}

pub fn execute_sql(context: &TestContext, statements: &str) {
    open_database(context).execute_batch(statements).unwrap();
}

/// Checkpoints the write-ahead log, and opens the database file for writing.
pub fn open_checkpointed_database(context: &TestContext) -> fs::File {
    execute_sql(context, "PRAGMA wal_checkpoint(truncate)");
    fs::File::options().write(true).open(context.get_path(DATABASE_PATH)).unwrap()
}

#[track_caller]
pub fn assert_damage_escalated_once(context: &TestContext) {
    let mut audit = context.read_audit();
    audit.0.retain(|row| row["detail"].as_str().unwrap().starts_with(DAMAGE_MESSAGE));
    assert_eq!(audit.list_kinds(), ["fault", "escalated"]);
}

/// Starts an agent, lets a pass observe it as healthy, and wedges it. The next pass would respawn it.
pub fn start_wedged_agent(context: &TestContext) -> FakeClient<'_> {
    context.write_rules("live", IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    context.run_tick();
    agent.inject_wedge();
    agent
}

/// Asserts that `tick` fails with `cause` and does not act, that `pause` still works, and that the recovery continues
/// after `repair`.
#[track_caller]
pub fn assert_recovery_waits_for_repair(context: &TestContext, agent: &FakeClient, cause: &str, repair: impl FnOnce()) {
    for args in [&["tick"][..], &["tick", "--report"]] {
        let tick = context.run_genesis(args).assert_exit_code(2);
        assert!(tick.stderr.contains(cause), "{tick:?}");
    }
    context.run_genesis(&["pause", "--for", "1h"]).assert_success();
    repair();
    context.run_tick();
    agent.assert_untouched();
    context.run_genesis(&["resume"]).assert_success();
    context.tick_until_audited("api", "recovered");
    assert!(!context.get_path("state/damaged").exists());
}
