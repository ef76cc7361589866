//! Rules with `scope = "fleet"`.

use super::*;
use crate::engine::PassScope;

const PAGED: &str = "detected confirmed escalated";

/// Returns a fixture in which `a` and `b` have errors, and the fleet rule `fix` matches.
fn create_fixture(keys: &str) -> EngineFixture {
    let actions = if keys.starts_with("do =") { "" } else { "do = ['escalate']" };
    let mut fixture = EngineFixture::new(&format!(
        "scope = 'fleet'\nwhen = 'count(error.class == \"other\") >= 2'\n\
         message = '{{count(error.class == \"other\")}} agents fail'\n{actions}\n{keys}"
    ));
    fixture.set_error("b");
    fixture
}

#[test]
fn fleet_has_one_episode_and_one_notification_that_names_the_sessions() {
    let mut fixture = create_fixture("confirm = '2m'");
    fixture.add_session("c").add_session("d");
    assert_eq!(fixture.follow_deadlines(10), ["0 detected", "120 confirmed escalated"]);
    assert_eq!(fixture.get_last_detail(AuditKind::Escalated), "2 agents fail. Counted: a and b.");
    assert_eq!(fixture.set_error("c").clear_error("a").run_minutes(60), "");

    assert_eq!(fixture.clear_error("b").run_pass(), "resolved");

    assert!(fixture.rows.iter().all(|row| row.session.is_none() && row.rule.as_deref() == Some("fix")));
    assert_eq!(fixture.state.fleet.rule_state, None);
}

#[test]
fn unknown_session_neither_prevents_a_notification_nor_resolves_it() {
    let mut fixture = create_fixture("");
    assert_eq!(fixture.add_session("c").set_fact("c", Fact::ErrorClass, FactValue::Unknown).run_pass(), PAGED);
    assert_eq!(fixture.get_last_detail(AuditKind::Escalated), "at least 2 agents fail. Counted: a and b.");
    assert_eq!(fixture.clear_error("a").run_minutes(5), "");
    assert_eq!(fixture.clear_error("c").run_pass(), "resolved");
}

#[test]
fn confirm_window_ends_in_a_false_alarm_and_restarts_after_a_gap() {
    let mut fixture = create_fixture("confirm = '2m'");
    fixture.run_pass();
    assert_eq!(fixture.advance_clock(60 * MINUTE).run_minutes(2), "");
    assert_eq!(fixture.clear_error("a").run_pass(), "false-alarm");
}

#[test]
fn later_level_names_the_current_sessions_and_its_delay_restarts_after_a_gap() {
    let mut fixture = create_fixture("then = [{ after = '10m', do = ['escalate'] }]");
    fixture.run_pass();
    assert_eq!(fixture.add_session("c").set_error("c").advance_clock(60 * MINUTE).run_minutes(10), "");
    assert_eq!(fixture.run_minutes(1), "escalated");
    assert_eq!(fixture.get_last_detail(AuditKind::Escalated), "3 agents fail. Counted: a, b and c.");
}

#[test]
fn each_stage_produces_its_audit_rows() {
    for (keys, expected) in [
        ("stage = 'off'", ""),
        ("stage = 'detect'", PAGED),
        ("stage = 'dry-run'", "detected confirmed dry-run escalated"),
        ("stage = 'canary'", "detected confirmed dry-run escalated"),
        ("stage = 'canary'\n[let]\ncanary = true", PAGED),
    ] {
        assert_eq!(create_fixture(keys).run_minutes(5), expected, "{keys}");
    }
}

#[test]
fn limits_apply_and_resume_resets_a_latch() {
    let reopen = |fixture: &mut EngineFixture| {
        fixture.clear_error("a").run_pass();
        fixture.set_error("a").run_pass()
    };
    let mut fixture = create_fixture("limit = '1/10m'");
    fixture.run_pass();
    assert_eq!(reopen(&mut fixture), "detected confirmed rate-limited");
    assert_eq!(fixture.follow_deadlines(20), ["600 escalated"]);

    let mut fixture = create_fixture("[limit.few]\nkinds = ['escalate']\nper_session = '1/1h'\nlatch = true");
    fixture.run_pass();
    assert_eq!(reopen(&mut fixture), "detected confirmed rate-limited escalated");
    fixture.run_decision(DecisionTrigger::Resume { session: None });
    assert_eq!(fixture.run_pass(), "escalated");
}

#[test]
fn veto_applies_unless_it_is_unknown_for_lack_of_a_session() {
    for (condition, expected) in [
        ("session.attended", PAGED),
        ("clock.hour < 7 or session.attended", BLOCKED),
        ("count(session.shells > 0) > 0", BLOCKED),
        ("count(session.attended) > 0", PAGED),
    ] {
        let mut fixture = create_fixture(&format!("[veto.quiet]\nwhen = '{condition}'\nblocks = ['escalate']"));
        assert_eq!(fixture.run_pass(), expected, "{condition}");
    }
}

#[test]
fn command_runs_once_and_is_not_repeated_after_a_kill() {
    let mut fixture = create_fixture("do = ['note', 'escalate']");
    assert_eq!(fixture.run_minutes(2), "detected confirmed >perform");
    assert_eq!(fixture.perform_all_steps(), "acted escalated");

    let mut fixture = create_fixture("do = ['note']");
    fixture.run_pass();
    assert_eq!(fixture.kill_runner().run_minutes(5), "failed escalated");
}

#[test]
fn pause_of_all_sessions_stops_commands_but_not_notifications() {
    for (keys, expected_when_paused, expected_after) in
        [("do = ['note']", "", "detected confirmed >perform"), ("", PAGED, "")]
    {
        let mut fixture = create_fixture(keys);
        fixture.input.snapshot.is_paused = true;
        assert_eq!(fixture.run_minutes(2), expected_when_paused);
        fixture.input.snapshot.is_paused = false;
        assert_eq!(fixture.run_pass(), expected_after);
    }
}

#[test]
fn schedule_fires_once_for_the_fleet() {
    assert_eq!(create_fixture("schedule = '5 * * * *'").run_minutes(30), "escalated");
}

#[test]
fn removal_or_a_change_of_scope_withdraws_the_episode() {
    for edit in ["enabled = false", "when = 'false'"] {
        let mut fixture = create_fixture("");
        fixture.run_pass();
        fixture.rules = load_rules(edit);
        assert_eq!(fixture.run_pass(), "withdrawn", "{edit}");
    }
}

#[test]
fn pass_for_one_session_evaluates_the_fleet_only_without_full_passes() {
    let scoped_pass = || DecisionTrigger::Tick { is_manual: false, scope: PassScope::One("a".into()) };
    let mut fixture = create_fixture("");
    fixture.clear_error("a").run_pass();
    assert_eq!(fixture.set_error("a").run_decision(scoped_pass()), "");
    assert_eq!(fixture.advance_clock(6 * MINUTE).run_decision(scoped_pass()), PAGED);

    fixture.rules = load_rules("enabled = false");
    assert_eq!(fixture.run_decision(scoped_pass()), "", "a run with other rules leaves the episode open");
}

#[test]
fn muted_notification_is_delivered_only_if_the_episode_is_still_open() {
    let channel = "[notify.phone]\nkind = 'command'\ncommand = ['true']\n\
                   when = 'session.managed'\nmute_when = 'count(session.attended) > 0'";
    for (is_resolved, expected_count) in [(false, 1), (true, 0)] {
        let mut fixture = create_fixture(channel);
        assert_eq!(fixture.set_fact("a", Fact::Attended, true).run_minutes(2), format!("{PAGED} muted"));
        if is_resolved {
            assert_eq!(fixture.clear_error("b").run_pass(), "resolved suppressed");
        }
        fixture.set_fact("a", Fact::Attended, false).run_pass();
        assert_eq!(fixture.last_decision.deliveries.len(), expected_count);
    }
}

#[test]
fn notification_of_a_failure_a_block_or_a_pause_refers_to_no_single_session() {
    let mut fixture = create_fixture("do = ['note']");
    fixture.run_pass();
    assert_eq!(fixture.complete_request(build_failure("disk full")), "failed escalated");
    let failure_text = fixture.get_last_detail(AuditKind::Escalated).to_owned();

    let veto = "[veto.night]\nwhen = 'clock.hour < 7'\nblocks = ['run']\nexcept = ['note']";
    let mut fixture =
        create_fixture(&format!("do = ['note', 'late']\n[action.late]\nkind = 'run'\ncommand = ['late']\n{veto}"));
    fixture.run_pass();
    assert_eq!(fixture.perform_all_steps(), "acted parked");
    assert_eq!(fixture.run_minutes(31), "escalated");
    let block_text = fixture.get_last_detail(AuditKind::Escalated).to_owned();
    fixture.input.snapshot.is_paused = true;
    fixture.run_pass();

    assert!(fixture.get_last_detail(AuditKind::Escalated).ends_with("It did not run late: all sessions are paused."));
    for text in [failure_text, block_text] {
        assert!(text.contains("`genesis log`") && !text.contains("session"), "{text}");
    }
}
