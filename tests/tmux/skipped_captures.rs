//! A pass skips screen captures and process searches to save time, and must miss nothing as a result.

use crate::support::recorded_fleet::RecordedFleet;
use crate::support::{CommandOutput, TestContext};

/// Advances the agent's transcript, runs a pass, and returns whether the pass captured a screen.
fn tick_captures_screen(fleet: &RecordedFleet) -> bool {
    fleet.simulate_activity();
    let tick =
        CommandOutput::from_command(fleet.context.build_command(&["tick"]).env("GENESIS_LOG", "genesis::host=trace"))
            .assert_success();
    tick.stderr.contains("if-shell")
}

fn start_busy_fleet(rules: &str) -> RecordedFleet {
    let fleet = RecordedFleet::start(1, "long_running_tool", "busy");
    fleet.context.raise_timeouts();
    fleet.context.write_rules("own", rules);
    assert!(tick_captures_screen(&fleet), "the first pass after a rule change must capture the screen");
    fleet
}

#[test]
fn screen_is_captured_only_when_the_transcript_shows_no_progress() {
    let fleet = start_busy_fleet("[let]\nwarn_at = 51");
    assert!(!tick_captures_screen(&fleet) && !tick_captures_screen(&fleet));

    let stalled_tick =
        CommandOutput::from_command(fleet.context.build_command(&["tick"]).env("GENESIS_LOG", "genesis::host=trace"))
            .assert_success();
    assert!(stalled_tick.stderr.contains("if-shell"));
    assert!(!tick_captures_screen(&fleet));
    assert_eq!(
        fleet.context.read_facts("agent-0")["session.input"],
        "empty",
        "`status` must always capture the screen"
    );
}

#[test]
fn screen_is_captured_in_every_pass_if_a_rule_or_setting_needs_it() {
    for rules in [
        "[settings]\ncapture_every = '0s'",
        "[rule.own]\nwhen = 'screen.tail contains \"panic\"'\ndo = ['escalate']",
        "[rule.own]\nwhen = 'known(session.shells) and session.shells > 0'\ndo = ['escalate']",
        "[rule.own]\nschedule = '0 0 1 1 *'\ndo = ['escalate']",
    ] {
        let fleet = start_busy_fleet(rules);
        assert!(tick_captures_screen(&fleet) && tick_captures_screen(&fleet), "{rules}");
    }
}

#[test]
fn rule_that_starts_matching_gets_screen_facts_in_the_same_pass() {
    let rule = "[probe.flag]\nexists = 'flag'\n\
                [rule.own]\nwhen = 'probe.flag.exists'\ndo = ['escalate']\nstage = 'live'\nmessage = 'The box is {session.input}.'";
    let fleet = start_busy_fleet(rule);
    assert!(!tick_captures_screen(&fleet));
    fleet.context.write_file("project/flag", "");

    assert!(tick_captures_screen(&fleet));

    assert_eq!(
        fleet.context.read_audit().filter_by_rule("own").filter_by_kind("escalated").0[0]["detail"],
        "The box is empty."
    );
}

#[test]
fn new_agent_is_found_immediately_in_a_pane_cached_as_empty() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start_with_shell_line("claude", |line| {
        let pane = context.type_into_shell("api", &context.get_path("project"), "");
        let is_cached_as_empty = || {
            let connection = rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap();
            connection
                .query_row("SELECT value != '[]' FROM singletons WHERE key = 'vacant_terminals'", [], |row| row.get(0))
                .unwrap()
        };
        context.run_tick();
        context.tick_until("the pane is cached as having no agent", is_cached_as_empty);
        context.tmux().submit_line(&pane, line);
        pane
    });
    agent.inject_wedge();

    context.run_tick();

    assert!(context.read_audit().filter_by_session("api").filter_by_rule("wedge").has_kind("detected"));
}
