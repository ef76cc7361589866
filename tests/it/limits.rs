//! The limits on ineffective recoveries: the circuit breaker and the fleet stop.

use serde_json::json;

use crate::support::{FakeAnswer, IMMEDIATE_RULES, TestContext};

#[test]
fn breaker_stays_latched_after_its_window_until_resume() {
    let context = TestContext::with_fake_system("");
    context.write_rules("live", &format!("{IMMEDIATE_RULES}[limit.breaker]\nper_session = '1/12h'"));
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();
    context.tick_until_audited("api", "recovered");

    agent.inject_wedge();
    context.run_tick();
    context.write_rules("live", &format!("{IMMEDIATE_RULES}[limit.breaker]\nper_session = '100/1s'"));
    context.run_tick();

    assert_eq!(agent.list_launches().len(), 2);
    assert_eq!((context.read_audit().count_kind("rate-limited"), context.read_audit().count_kind("escalated")), (1, 1));
    assert!(context.run_genesis(&["status"]).assert_success().stdout.contains("limit.breaker is shut"));

    context.write_rules("live", &format!("{IMMEDIATE_RULES}[limit.breaker]\nper_session = '1/12h'"));
    context.run_genesis(&["resume", "api"]).assert_success();
    context.run_tick();
    agent.wait_for_successor(2);
}

#[test]
fn same_error_in_a_fresh_conversation_stops_the_fleet_until_a_reply_or_resume() {
    for is_lifted_by_reply in [true, false] {
        let context = TestContext::with_fake_system("");
        context.write_rules("live", IMMEDIATE_RULES);
        let [first, second] = ["first", "second"].map(|name| context.build_fake_client(name).start());
        first.inject_wedge();
        first.set_successor_answer(FakeAnswer::new_wedge_error());
        context.tick_until_audited("first", "gave-up");

        second.inject_wedge();
        context.run_tick();
        context.run_tick();

        second.assert_untouched();
        assert_eq!(context.read_history_entries("second")[0]["held_by"], json!(["fleet-stop"]));
        assert_eq!((first.list_launches().len(), context.read_audit().count_kind("escalated")), (2, 1));

        first.set_successor_answer(FakeAnswer::Done);
        if is_lifted_by_reply {
            first.run_successful_turn();
        } else {
            context.run_genesis(&["resume"]).assert_success();
        }
        context.tick_until_audited("second", "recovered");
    }
}

#[test]
fn fleet_stop_is_lifted_when_the_causing_pane_closes() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let [first, second] = ["first", "second"].map(|name| context.build_fake_client(name).start());
    first.inject_wedge();
    first.set_successor_answer(FakeAnswer::new_wedge_error());
    context.tick_until_audited("first", "gave-up");
    second.inject_wedge();
    context.tick_until_audited("second", "parked");

    first.close_pane();

    context.tick_until_audited("second", "recovered");
    assert_eq!(context.read_audit().count_kind("resumed"), 1);
}
