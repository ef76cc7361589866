//! `[probe.NAME]` in real time.

use std::fs;

use serde_json::json;

use crate::support::{FakeAnswer, FakeCommand, LIVE_RULES, TestContext};

#[test]
fn slow_probe_command_delays_no_other_session_and_its_result_is_used_later() {
    let context = TestContext::with_tmux();
    let script = "while [ -e hold ]; do sleep 0.05; done; echo 'ready: yes'";
    context.write_rules("p", &format!(
        "[probe.p]\ncommand = ['sh', '-c', \"{script}\"]\nformat = 'yaml'\ntimeout = '2m'\nkeys = {{ ready = 'boolean' }}\n\
         [rule.go]\nwhen = 'probe.p.ready'\ndo = ['flush']\nstage = 'live'"
    ));
    let blocker_file = context.write_file("slow/hold", "");
    let _agents = [
        context.build_fake_client("slow").cwd(context.get_path("slow")).start(),
        context.build_fake_client("quick").start(),
    ];

    let mut first_tick = context.spawn_genesis(&["tick"]);
    context.wait_until("the first pass has decided", || {
        !context.run_genesis(&["status", "--json"]).parse_json()["last_pass"].is_null()
    });
    context.tick_until_audited("quick", "acted");
    assert!(!first_tick.has_exited() && !context.read_audit().filter_by_session("slow").has_kind("detected"));

    fs::remove_file(blocker_file).unwrap();
    first_tick.wait_with_output().assert_success();
    context.tick_until_audited("slow", "acted");
}

/// The example compares modification times with the clock, so it needs real time.
#[test]
fn context_state_example_reacts_to_files_written_by_external_hooks() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    context.write_rules("state", include_str!("../../docs/examples/context-state.toml"));
    let agent = context.build_fake_client("api").start();
    agent.run_turn("Fix the parser", FakeAnswer::Busy);
    let usage = json!({"used_percentage": 72, "remaining_percentage": 28, "actual_free": 11.5, "cost_usd": 3.2});
    context.tick_until("the handoff is written", || {
        context.write_file("project/data/context_state/current.json", usage.to_string());
        context.read_audit().filter_by_rule("state-flush").has_kind("acted")
    });

    let flag = context.write_file("project/data/context_state/respawn_requested.flag", "");
    context.tick_until_audited("api", "parked");
    assert!(flag.exists());
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until("the flag is cleared", || !flag.exists());

    context.tick_until_audited("api", "recovered");
    context.run_tick();
    assert_eq!(agent.list_launches().len(), 2);
    assert_eq!(
        context.read_audit().filter_by_rule("state-flush").count_kind("acted"),
        1,
        "the predecessor's usage must not trigger a second flush"
    );
}
