//! The built-in `crash` rule: what it resumes, when, and which exits it ignores.

use jiff::SignedDuration;

use crate::support::process::Signal;
use crate::support::sessions::wait_until_exit_observed;
use crate::support::{FakeAnswer, FakeClient, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, RESTART_RULES, TestContext};

/// Starts an agent in a pane with `remain-on-exit`, and runs a pass that observes it.
fn start_observed_agent<'a>(context: &'a TestContext, name: &str, launcher: PaneLauncher) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).launcher(launcher).start();
    agent.keep_pane_open();
    agent.run_turn("Fix the parser", FakeAnswer::Done);
    context.run_tick();
    agent
}

/// Ends an agent by `/exit`, Ctrl-C and SIGTERM, and asserts that none counts as a crash. With `respawn_first`, the
/// agent is a successor that no pass has observed.
fn assert_clean_exits_are_ignored(launcher: PaneLauncher, respawn_first: bool) {
    let context = TestContext::with_fake_system(
        &[LIVE_RULES, if launcher == PaneLauncher::Pane { RESTART_RULES } else { "" }].concat(),
    );
    for exit_method in ["exit", "ctrl-c", "term"] {
        let agent = start_observed_agent(&context, exit_method, launcher);
        if respawn_first {
            context.run_genesis(&["do", "respawn-fresh", exit_method]).assert_success();
            agent.wait_for_successor(1);
        }
        match exit_method {
            "exit" => agent.exit(),
            "ctrl-c" => agent.press_key("C-c"),
            _ => agent.terminate_with(Signal::TERM),
        }
        wait_until_exit_observed(&context, exit_method);

        assert_eq!(agent.list_launches().len(), 1 + usize::from(respawn_first), "{exit_method}");
    }
    assert!(
        context.read_audit().filter_by_rule("crash").0.is_empty() && !context.read_audit().has_kind("escalated"),
        "{:?}",
        context.read_audit()
    );
}

#[test]
fn clean_exit_is_not_a_crash() {
    assert_clean_exits_are_ignored(PaneLauncher::Shell, false);
    assert_clean_exits_are_ignored(PaneLauncher::Pane, false);
}

#[test]
fn agent_that_crashed_before_its_first_recorded_turn_starts_fresh() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = start_observed_agent(&context, "api", PaneLauncher::Pane);
    agent.terminate_with(Signal::KILL);
    std::fs::write(agent.find_transcript(), "{\"type\":\"permission-mode\",\"permissionMode\":\"default\"}\n").unwrap();

    context.tick_until_audited("api", "acted");

    assert_ne!(agent.wait_for_successor(1).conversation, agent.list_launches()[0].conversation);
}

#[test]
fn agent_that_crashed_during_a_turn_is_prompted_to_continue() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = start_observed_agent(&context, "api", PaneLauncher::Shell);
    // No pass observes the start of this turn.
    agent.run_turn("Go on", FakeAnswer::Busy);

    agent.terminate_with(Signal::KILL);
    context.tick_until_audited("api", "acted");

    assert!(agent.wait_for_first_prompt(1).contains("carry on"));
    context.tick_until_audited("api", "recovered");
}

#[test]
fn crash_resumes_the_latest_conversation() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let agent = start_observed_agent(&context, "api", PaneLauncher::Shell);
    agent.inject_wedge();
    context.run_tick();
    let fresh = agent.wait_for_successor(1);

    agent.terminate_with(Signal::KILL);
    context.tick_until("the agent is restarted", || agent.list_launches().len() == 3);

    assert_eq!(agent.wait_for_successor(2).conversation, fresh.conversation);
}

#[test]
fn a_second_crash_waits_for_the_backoff() {
    let context = TestContext::with_fake_system(&format!("{LIVE_RULES}crash_backoff = '2s'"));
    let agent = start_observed_agent(&context, "api", PaneLauncher::Shell);
    agent.terminate_with(Signal::KILL);
    context.tick_until_audited("api", "resolved");

    let crashed_at = context.now();
    agent.terminate_with(Signal::KILL);
    context.tick_until("the second crash is confirmed", || context.read_audit().count_kind("confirmed") == 2);

    assert!(context.now().duration_since(crashed_at) >= SignedDuration::from_secs(2));
    assert_eq!(agent.wait_for_successor(2).conversation, agent.list_launches()[0].conversation);
}

#[test]
fn clean_exit_of_a_successor_under_a_shell_is_not_a_crash() {
    assert_clean_exits_are_ignored(PaneLauncher::Shell, true);
}

#[test]
fn clean_exit_of_a_successor_in_its_own_pane_is_not_a_crash() {
    assert_clean_exits_are_ignored(PaneLauncher::Pane, true);
}
