//! Tests `when` and `mute_when` of a channel. The fixture starts at midnight.

use super::*;
use crate::facts::{EndedBy, Fault, HookEvent, HookReport};

const NIGHT_MUTE: &str = "mute_when = 'clock.hour < 7'";
const MUTED: &str = "detected confirmed escalated muted";

/// The rule `fix` escalates on `a`, and the only channel is `phone`, with the keys `channel_keys`. `rule_keys` are
/// further keys of the rule.
fn build_fixture(rule_keys: &str, channel_keys: &str) -> EngineFixture {
    let mut fixture = EngineFixture::new(&format_rules(rule_keys, channel_keys));
    fixture.set_fact("a", Fact::Cwd, "/srv/shop").set_fact("b", Fact::Cwd, "/srv/blog");
    fixture
}

fn format_rules(rule_keys: &str, channel_keys: &str) -> String {
    format!(
        "do = ['escalate']\nmessage = '{{session.cwd}} fails.'\n{rule_keys}\n\
         [notify]\ntmux.enabled = false\ndesktop.enabled = false\n[notify.phone]\nkind = 'tmux'\n{channel_keys}"
    )
}

impl EngineFixture {
    /// Runs a pass, and returns the texts that it delivers.
    fn run_delivering_pass(&mut self) -> Vec<String> {
        self.run_pass();
        self.last_decision.deliveries.iter().map(|delivery| delivery.notification.row.detail.clone()).collect()
    }

    /// Runs a pass every 10 minutes for 8 hours, and returns the UTC time and the text of each delivery.
    fn run_until_morning(&mut self) -> Vec<String> {
        let mut deliveries = Vec::new();
        for _ in 0..48 {
            let texts = self.advance_clock(10 * MINUTE).run_delivering_pass();
            deliveries.extend(texts.iter().map(|text| format!("{} {text}", self.now.strftime("%H:%M"))));
        }
        assert!(self.state.fleet.notifications.is_empty());
        deliveries
    }
}

#[test]
fn when_selects_by_session_rule_and_severity_and_if_it_is_unknown() {
    for (condition, expected) in [
        (r#"session.cwd contains "/shop""#, &["/srv/shop fails."][..]),
        (r#"notification.rule == "fix""#, &["/srv/shop fails.", "/srv/blog fails."]),
        (r#"notification.rule != "fix""#, &[]),
        (r#"notification.severity == "warning" and session.cwd contains "/blog""#, &["/srv/blog fails."]),
        (r#"notification.severity == "critical" or notification.good_news"#, &[]),
        ("session.cost > 5", &["/srv/shop fails.", "/srv/blog fails."]),
    ] {
        let mut fixture = build_fixture("", &format!("when = '{condition}'"));

        assert_eq!(fixture.set_error("b").run_delivering_pass(), expected, "{condition}");

        let unselected_rows = fixture.rows.iter().filter(|row| row.detail.starts_with("no channel selects"));
        assert_eq!(unselected_rows.count(), 2 - expected.len(), "{condition}");
    }
}

#[test]
fn severity_key_applies_together_with_when() {
    let mut fixture = build_fixture("", "severity = 'critical'\nwhen = 'session.managed'");
    assert!(fixture.run_delivering_pass().is_empty());
}

#[test]
fn open_problem_is_delivered_once_when_the_mute_ends() {
    for rule_keys in ["", "repeat = '30m'"] {
        let mut fixture = build_fixture(rule_keys, NIGHT_MUTE);
        assert_eq!(fixture.run_pass(), MUTED);

        let deliveries = fixture.run_until_morning();

        let repeat_count = if rule_keys.is_empty() { 0 } else { 2 };
        assert_eq!((deliveries[0].as_str(), deliveries.len()), ("07:00 /srv/shop fails.", 1 + repeat_count));
    }
}

#[test]
fn problem_that_resolves_during_the_mute_is_not_delivered() {
    let mut fixture = build_fixture("", NIGHT_MUTE);
    fixture.run_pass();

    assert_eq!(fixture.clear_error("a").run_minutes(1), "resolved suppressed");

    assert!(fixture.run_until_morning().is_empty());
}

#[test]
fn good_news_is_delivered_although_its_episode_has_closed() {
    let mut fixture = build_fixture("good_news = true", NIGHT_MUTE);
    fixture.run_pass();

    assert_eq!(fixture.clear_error("a").run_until_morning(), ["07:00 /srv/shop fails."]);
}

#[test]
fn failure_after_a_command_is_delivered_although_its_episode_has_closed() {
    for (actions, expected_count) in [("['flush']", 0), ("['note', 'flush']", 1)] {
        let mut fixture = EngineFixture::new(&format_rules("", NIGHT_MUTE).replace("['escalate']", actions));
        fixture.run_pass();
        while fixture.requests[0].action != "flush" {
            fixture.perform_next_step();
        }
        assert_eq!(fixture.complete_request(build_failure("disk full")), "failed escalated muted");

        assert_eq!(fixture.clear_error("a").run_until_morning().len(), expected_count, "{actions}");
    }
}

#[test]
fn problem_is_delivered_if_the_agent_has_exited_or_a_rule_has_stopped_it() {
    for (fact, value) in [(Fact::State, FactValue::from(AgentState::Exited)), (Fact::EndedBy, EndedBy::Rule.into())] {
        let mut fixture = build_fixture("", "mute_when = 'clock.minute < 5'");
        fixture.run_pass();

        assert_eq!(fixture.clear_error("a").set_fact("a", fact, value).run_minutes(4), "resolved");

        assert_eq!(fixture.advance_clock(MINUTE).run_delivering_pass(), ["/srv/shop fails."], "{fact:?}");
    }
}

#[test]
fn closed_session_is_routed_and_muted_by_its_last_directory() {
    let channel_keys = r#"mute_when = 'session.cwd contains "/shop" and session.managed and clock.hour < 7'"#;
    let mut fixture = build_fixture("", channel_keys);
    fixture.run_pass();

    let deliveries = fixture.close_session("a", true).run_until_morning();

    assert_eq!(deliveries.len(), 2, "{deliveries:?}");
    assert_eq!(deliveries[0], "07:00 /srv/shop fails. The session has ended since.");
    assert!(deliveries[1].starts_with("07:00") && deliveries[1].contains("died without shutting down"));
}

#[test]
fn fault_is_muted_by_the_clock_and_dropped_if_it_clears() {
    for (is_fixed, expected_count) in [(false, 1), (true, 0)] {
        let mut fixture = build_fixture("", &format!("when = 'session.cwd contains \"/shop\"'\n{NIGHT_MUTE}"));
        fixture.clear_error("a").input.snapshot.faults =
            vec![Fault { summary: "tmux does not respond".into(), detail: Some("timeout".into()) }];
        assert_eq!(fixture.run_minutes(40), "fault escalated muted");
        if is_fixed {
            fixture.input.snapshot.faults.clear();
        }

        assert_eq!(fixture.run_until_morning(), vec!["07:00 tmux does not respond: timeout"; expected_count]);
    }
}

#[test]
fn unknown_mute_does_not_delay_a_new_notification() {
    assert_eq!(build_fixture("", "mute_when = 'session.cost < 5'").run_delivering_pass(), ["/srv/shop fails."]);
}

#[test]
fn mute_ends_once_it_has_been_unknown_for_mute_grace() {
    let mut fixture = build_fixture("", "mute_when = 'session.attended'");
    assert_eq!(fixture.set_fact("a", Fact::Attended, true).run_pass(), MUTED);
    // A known value in between restarts the timeout.
    fixture.set_fact("a", Fact::Attended, FactValue::Unknown).run_minutes(4);
    fixture.set_fact("a", Fact::Attended, true).run_minutes(1);

    fixture.set_fact("a", Fact::Attended, FactValue::Unknown).run_minutes(1);

    assert_eq!(fixture.last_decision.deadline, Some(fixture.now + SignedDuration::from_mins(5)));
    fixture.assert_no_change_before_deadline();
    assert_eq!(fixture.advance_clock(5 * MINUTE).run_delivering_pass(), ["/srv/shop fails."]);
}

#[test]
fn deadline_is_the_end_of_the_mute() {
    let mut fixture = build_fixture("", "mute_when = 'clock.hour < 1'");
    fixture.advance_clock(50 * MINUTE).run_pass();

    fixture.run_minutes(1);

    assert_eq!(fixture.last_decision.deadline, Some("2030-01-01T01:00:00Z".parse().unwrap()));
    fixture.assert_no_change_before_deadline();
}

#[test]
fn muted_notification_follows_edits_of_the_rules() {
    let mut fixture = build_fixture("", NIGHT_MUTE);
    fixture.run_pass();
    // The edit withdraws the episode, and the next one escalates again.
    fixture.rules = load_rules(&format_rules("confirm = '1m'", NIGHT_MUTE));
    fixture.run_minutes(3);
    fixture.rules = load_rules(&format_rules("confirm = '1m'", "enabled = false"));
    assert_eq!(fixture.run_minutes(3), "");

    fixture.rules = load_rules(&format_rules("confirm = '1m'", ""));

    assert_eq!(fixture.run_until_morning(), ["00:16 /srv/shop fails."]);
}

#[test]
fn muted_notification_of_a_removed_channel_expires() {
    let mut fixture = build_fixture("", NIGHT_MUTE);
    fixture.run_pass();
    fixture.rules = load_rules(&format_rules("", "enabled = false\n[delivery]\nkeep_for = '1h'"));

    assert!(fixture.run_until_morning().is_empty());

    assert!(fixture.get_last_detail(AuditKind::Suppressed).contains("no longer in the rules"));
}

#[test]
fn full_backlog_evicts_one_off_events_before_an_open_problem() {
    let news_rule = "[rule.news]\nschedule = '* * * * *'\nwhen = 'session.cwd == \"/srv/blog\" and clock.minute < 6'\n\
                     do = ['escalate']\nstage = 'live'\nmessage = 'Minute {clock.minute} of {clock.hour}.'";
    let channel_keys = format!("mute_when = 'clock.minute < 9'\n[delivery]\nkeep_messages = 3\n{news_rule}");
    let mut fixture = build_fixture("", &channel_keys);
    fixture.run_pass();
    fixture.run_minutes(8);

    let deliveries = fixture.advance_clock(MINUTE).run_delivering_pass();

    assert_eq!(deliveries, ["/srv/shop fails.", "Minute 4 of 0.", "Minute 5 of 0."]);
    assert!(fixture.get_last_detail(AuditKind::Suppressed).contains("keep_messages"));
}

#[test]
fn escalation_of_a_hook_is_routed_with_the_facts_of_the_next_pass() {
    let mut fixture = build_fixture("on = ['tool']\nwhen = true", "when = 'known(session.attended)'");
    fixture.run_pass();
    let mut report = HookReport { identity: fixture.get_agent_mut("a").identity.clone(), ..HookReport::default() };
    report.facts.set(Fact::EventName, HookEvent::Tool);
    report.facts.set(Fact::Cwd, "/srv/shop");
    fixture.input.hook_report = Some(report);

    assert_eq!(fixture.run_decision(DecisionTrigger::Hook { is_late: false }), "escalated");

    fixture.input.hook_report = None;
    assert_eq!(fixture.run_until_morning(), ["00:10 /srv/shop fails."]);
}
