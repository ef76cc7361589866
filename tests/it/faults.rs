//! A database that is damaged, replaced, or of a newer version.

use crate::support::TestContext;
use crate::support::database::{
    assert_damage_escalated_once, assert_recovery_waits_for_repair, execute_sql, open_checkpointed_database,
    open_database, start_wedged_agent,
};

#[test]
fn tick_report_detects_damaged_audit_rows_and_retains_two_copies() {
    let context = TestContext::new();
    context.run_genesis(&["pause"]).assert_success();
    for _ in 0..3 {
        execute_sql(&context, "UPDATE events SET data = 'lost' WHERE seq IS NOT NULL");
        assert!(context.run_genesis(&["log"]).assert_exit_code(2).stderr.contains("genesis tick --report"));
        context.run_genesis(&["tick", "--report"]).assert_success();
        assert_damage_escalated_once(&context);
    }
    assert_eq!(context.read_files("state").keys().filter(|path| path.ends_with("genesis.db")).count(), 3);
}

#[test]
fn job_ids_in_a_new_database_exceed_those_of_existing_plans() {
    let context = TestContext::with_fake_system("");
    let agent = start_wedged_agent(&context);
    context.tick_until_audited("api", "recovered");
    let old_job_id = context.read_history_entries("api")[0]["job"].as_u64().unwrap();
    open_checkpointed_database(&context).set_len(0).unwrap();

    agent.inject_wedge();
    context.tick_until_audited("api", "recovered");

    agent.wait_for_successor(2);
    assert!(context.read_history_entries("api").iter().all(|entry| entry["job"].as_u64().unwrap() > old_job_id));
}

#[test]
fn database_of_a_newer_version_is_not_modified() {
    let context = TestContext::with_fake_system("");
    let agent = start_wedged_agent(&context);
    let version: u32 = open_database(&context).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    execute_sql(&context, "PRAGMA user_version = 999; UPDATE sessions SET value = 'new' || value");
    let undo_sql = format!("PRAGMA user_version = {version}; UPDATE sessions SET value = substr(value, 4)");
    assert_recovery_waits_for_repair(&context, &agent, "from a newer genesis", || execute_sql(&context, &undo_sql));
}
