//! The deduplication of step failures.

use std::time::Duration;

use serde_json::json;

use crate::support::{FakeAnswer, TestContext};

#[test]
fn failure_is_notified_once_for_each_code_although_its_message_changes() {
    let context = TestContext::with_fake_system("");
    let pid_log = context.get_path("pids");
    let script = context.write_file("script.sh", format!("echo $$ | tee -a '{}' >&2; exit 3", pid_log.display()));
    let run_passes_with = |program: &str| {
        let rule = "[rule.script]\nwhen = 'error.class == \"other\"'\nstage = 'live'\nrepeat = '1m'\ndo = ['script']";
        let action = format!("[action.script]\nkind = 'run'\ncommand = ['{program}', '{}']", script.display());
        context.write_rules("script", &format!("{rule}\n{action}"));
        for _ in 0..6 {
            context.run_tick();
            context.fake_system().advance_clock(Duration::from_secs(31));
        }
    };
    let list_failures = |kind| {
        let rows = context.read_audit().filter_by_rule("script").filter_by_kind(kind).0;
        Vec::from_iter(rows.iter().map(|row| row["failure"].clone()))
    };
    let agent = context.build_fake_client("api").start();
    agent.run_turn("Port the parser", FakeAnswer::new_unknown_error("API Error: 418"));

    run_passes_with("sh");
    let run_count = context.read_file("pids").lines().count();
    assert!(run_count >= 2, "the command was not repeated");
    assert_eq!(list_failures("failed").len(), run_count);
    run_passes_with("no-such-program");

    let expected = ["command-failed", "program-missing"].map(|code| json!({"action": "script", "code": code}));
    let mut logged_failures = list_failures("failed");
    logged_failures.dedup();
    assert_eq!(logged_failures, expected);
    assert_eq!(list_failures("escalated"), expected);
}
