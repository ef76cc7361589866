//! A veto blocks a job without delaying other sessions.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::support::vetoes::VetoedSession;
use crate::support::{FakeAnswer, TestContext, build_session_rule};

/// Generates a test for the `turn` veto and one for the `provider` veto from each function.
macro_rules! for_both_vetoes {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn turn() {
                super::$test(&super::TestContext::with_fake_system(""), "turn");
            }

            #[test]
            fn provider() {
                super::$test(&super::TestContext::with_fake_system(""), "provider");
            }
        }
    )*};
}

for_both_vetoes!(
    blocked_job_outlives_its_pass_and_completes_its_history_entry,
    pause_withdraws_a_blocked_job_silently,
    do_withdraws_a_blocked_job_silently,
    failure_after_unblocking_is_recorded_in_the_original_pass_and_escalated
);

fn parse_timestamp(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn blocked_job_outlives_its_pass_and_completes_its_history_entry(context: &TestContext, veto: &str) {
    let vetoed = VetoedSession::new(veto, context);
    let other_agent = context.build_fake_client("b").start();

    let report = context.run_genesis(&["tick", "--json"]).assert_success().parse_json();

    other_agent.wait_for_successor(1);
    let find_entry =
        |name: &str| report["entries"].as_array().unwrap().iter().find(|entry| entry["session"] == name).unwrap();
    assert!(find_entry("a")["left_pass_at"].is_string() && find_entry("a")["finished_at"].is_null(), "{report}");
    assert_eq!(find_entry("a")["held_by"], json!([veto]));
    assert!(find_entry("b")["left_pass_at"].is_null());
    assert!(
        parse_timestamp(&find_entry("b")["finished_at"])
            <= parse_timestamp(&report["finished_at"]) + SignedDuration::from_millis(1)
    );
    assert!(context.run_genesis(&["history"]).assert_success().stdout.contains(&format!("waits for {veto}")));

    context.run_tick();
    context.run_tick();
    assert_eq!(context.read_history(), std::slice::from_ref(&report));
    assert_eq!(context.read_audit().filter_by_session("a").list_kinds(), ["detected", "confirmed", "parked"]);
    vetoed.agent.assert_untouched();

    vetoed.lift_veto();
    context.run_tick();

    vetoed.agent.wait_for_successor(1);
    let passes = context.read_history();
    let finished_entry = context.read_history_entries("a").remove(0);
    assert_eq!((passes.len(), &finished_entry["pass"]), (1, &report["id"]));
    assert_eq!(passes[0]["finished_at"], report["finished_at"]);
    assert!(parse_timestamp(&finished_entry["finished_at"]) > parse_timestamp(&report["finished_at"]));
    assert_eq!((&finished_entry["steps"][0]["outcome"], &finished_entry["error"]), (&json!("acted"), &Value::Null));
    assert_eq!(finished_entry["state_before"], if veto == "turn" { "busy" } else { "idle" });
    assert!(finished_entry["state_after"].is_string(), "{finished_entry}");
}

fn assert_withdrawn_silently(context: &TestContext) {
    let entry = context.read_history_entries("a").pop().unwrap();
    assert!(entry["finished_at"].is_string() && entry["error"].is_null(), "{entry}");
    assert_eq!(entry["steps"][0]["outcome"], "withdrawn");
    assert!(
        !context.read_audit().filter_by_session("a").has_kind("escalated") && !context.read_audit().has_kind("failed")
    );
}

fn pause_withdraws_a_blocked_job_silently(context: &TestContext, veto: &str) {
    let vetoed = VetoedSession::new(veto, context);
    context.run_tick();

    context.run_genesis(&["pause", "a"]).assert_success();

    assert_withdrawn_silently(context);
    vetoed.lift_veto();
    context.run_tick();
    vetoed.agent.assert_untouched();

    context.run_genesis(&["resume", "a"]).assert_success();
    context.run_tick();
    vetoed.agent.wait_for_successor(1);
}

fn do_withdraws_a_blocked_job_silently(context: &TestContext, veto: &str) {
    let vetoed = VetoedSession::new(veto, context);
    context.run_tick();
    let refusal = context.run_genesis(&["do", "respawn-fresh", "a"]).assert_exit_code(1);
    assert!(refusal.stderr.contains(&format!("the veto {veto} holds")), "{refusal:?}");
    assert!(context.read_history_entries("a")[0]["finished_at"].is_null());

    context.run_genesis(&["do", "respawn-fresh", "a", "--park"]).assert_success();

    assert_withdrawn_silently(context);
    vetoed.agent.assert_untouched();
    vetoed.lift_veto();
    context.run_tick();
    context.run_tick();
    vetoed.agent.wait_for_successor(1);
    assert_eq!(context.read_audit().filter_by_kind("acted").0[0]["rule"], Value::Null);
}

fn failure_after_unblocking_is_recorded_in_the_original_pass_and_escalated(context: &TestContext, veto: &str) {
    let vetoed = VetoedSession::new(veto, context);
    let failing_action = "[action.fail]\nkind = 'run'\ncommand = ['sh', '-c', 'echo no tea >&2; exit 3']";
    context
        .write_rules("restart", &(build_session_rule("restart", &["a"], &["respawn-fresh", "fail"]) + failing_action));
    let pass = context.run_genesis(&["tick", "--json"]).assert_success().parse_json();

    vetoed.lift_veto();
    context.run_tick();

    let entry = context.read_history_entries("a").remove(0);
    assert_eq!(entry["pass"], pass["id"]);
    assert!(entry["error"].as_str().unwrap().contains("no tea") && entry["finished_at"].is_string(), "{entry}");
    let alerts = context.read_audit().filter_by_session("a").filter_by_kind("escalated").0;
    assert!(alerts.len() == 1 && alerts[0]["detail"].as_str().unwrap().contains("The step fail failed"), "{alerts:?}");
}

#[test]
fn only_a_reply_on_the_same_account_lifts_the_cooldown() {
    let context = TestContext::with_fake_system("");
    let vetoed = VetoedSession::new("provider", &context);
    let sibling = context.build_fake_client("sibling").env("ANTHROPIC_API_KEY", "made-up").start();
    context.build_fake_client("stranger").start().run_turn("Hello", FakeAnswer::Done);
    context.run_tick();
    vetoed.agent.assert_untouched();

    sibling.run_turn("Hello", FakeAnswer::Done);
    context.run_tick();

    vetoed.agent.wait_for_successor(1);
    assert_eq!(context.read_facts("limited")["error.class"], "usage_limit");
}

#[test]
fn failure_after_unblocking_is_recorded_even_if_the_export_fails() {
    let context = TestContext::with_fake_system("");
    let vetoed = VetoedSession::new("turn", &context);
    context.run_tick();
    context.write_file("state/sessions/a", "a file at the path of a directory");
    std::fs::remove_file(context.get_path("state/events.jsonl")).unwrap();
    context.create_directory("state/events.jsonl");

    vetoed.lift_veto();
    context.run_genesis(&["tick"]).assert_exit_code(2);

    assert!(context.read_history_entries("a")[0]["error"].is_string());
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
    vetoed.agent.assert_untouched();
}
