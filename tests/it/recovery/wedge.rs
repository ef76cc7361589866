//! The built-in `wedge` rule: when it intervenes, and when it does not.

use jiff::SignedDuration;

use crate::support::{FakeAnswer, FakeCommand, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, TestContext};

#[test]
fn wedge_without_a_transcript_waits_for_its_confirmation_window() {
    let context = TestContext::with_fake_system(&format!("{LIVE_RULES}[rule.wedge]\nconfirm = '2s'"));
    let agent = context.build_fake_client("api").screen_only().start();
    agent.inject_wedge();

    let started_at = context.now();
    context.run_tick();
    assert_eq!(context.read_audit().list_kinds(), ["detected"]);
    agent.assert_untouched();
    context.tick_until_audited("api", "confirmed");
    assert!(context.now().duration_since(started_at) >= SignedDuration::from_secs(2));

    context.tick_until_audited("api", "recovered");
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted", "recovered"]);
    assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains("How is this looking?"));
}

#[test]
fn wedge_that_clears_within_its_window_is_a_false_alarm() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = context.build_fake_client("api").screen_only().start();
    agent.inject_wedge();
    context.run_tick();
    context.run_tick();
    assert_eq!(context.read_facts("api")["error.verified"], false);

    agent.run_successful_turn();
    context.run_tick();

    assert_eq!(context.read_audit().list_kinds(), ["detected", "false-alarm"]);
    agent.assert_untouched();
}

#[test]
fn unmanaged_session_is_dry_run_at_the_default_stage() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();

    context.tick_until_audited("api", "dry-run");
    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("respawn-fresh").list_kinds(), ["dry-run"]);
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
    assert!(!context.read_audit().has_kind("acted"));
    assert!(!context.get_path("state/sessions/api/session_1_handoff.md").exists());
    agent.assert_untouched();
}

#[test]
fn a_launch_counts_as_recovered_only_once_the_model_replies() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();
    agent.set_successor_answer(FakeAnswer::Busy);

    context.tick_until("a successor runs", || agent.list_launches().len() == 2);
    context.run_tick();
    context.run_tick();
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted"]);

    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.run_tick();
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted", "recovered"]);
}

#[test]
fn a_wedged_agent_that_exits_cleanly_stays_closed() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = context.build_fake_client("api").screen_only().launcher(PaneLauncher::Shell).start();
    agent.inject_wedge();
    context.tick_until_audited("api", "detected");

    agent.exit();
    context.write_rules("live", IMMEDIATE_RULES);
    context.run_tick();
    context.run_tick();

    assert!(!context.read_audit().has_kind("confirmed"), "{:?}", context.read_audit());
    assert_eq!(agent.list_launches().len(), 1);
}
