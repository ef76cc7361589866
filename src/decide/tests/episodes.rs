//! Episode state transitions, stages and levels.

use std::assert_matches;

use super::*;

const CONFIRM_WINDOW: &str = "confirm = '45s'";
const UNTIL_NO_OPEN_TASKS: &str = "until = 'session.tasks_open == 0'";

#[test]
fn healthy_session_produces_no_audit_rows() {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    assert_eq!(fixture.run_minutes(60), "");
    assert_eq!(fixture.last_decision.pass_id, None);
}

#[test]
fn wedge_is_confirmed_respawned_and_recovered_only_by_a_reply() {
    let mut fixture = EngineFixture::new(CONFIRM_WINDOW);
    assert_eq!(fixture.run_pass(), "detected");
    assert_eq!(fixture.advance_clock(44).run_pass(), "");
    assert_eq!(fixture.advance_clock(1).run_pass(), "confirmed >prepare");
    assert_eq!(fixture.get_last_detail(AuditKind::Confirmed), r#"error.class = "other""#);
    assert_eq!(fixture.perform_all_steps(), ">perform acted");
    assert_eq!(fixture.run_minutes(3), "");
    assert_eq!(fixture.add_reply("a").run_pass(), "recovered");
    assert_eq!(fixture.set_error("a").run_pass(), "detected");
}

#[test]
fn error_that_clears_within_the_confirm_window_is_a_false_alarm() {
    let mut fixture = EngineFixture::new(CONFIRM_WINDOW);
    fixture.run_pass();
    assert_eq!(fixture.clear_error("a").advance_clock(45).run_pass(), "false-alarm");
    assert_eq!(fixture.get_episode_state(), None);
}

#[test]
fn confirm_unless_skips_the_confirm_window() {
    let mut fixture = EngineFixture::new("confirm = '45s'\nconfirm_unless = 'error.verified'");
    assert_eq!(fixture.run_pass(), "detected");
    assert_eq!(fixture.set_fact("a", Fact::ErrorVerified, true).advance_clock(1).run_pass(), "confirmed >prepare");
}

#[test]
fn a_gap_a_clock_jump_or_a_new_conversation_restarts_the_window() {
    for (jump_seconds, starts_conversation) in [(16 * MINUTE, false), (-60 * MINUTE, false), (44, true)] {
        let mut fixture = EngineFixture::new(CONFIRM_WINDOW);
        fixture.run_pass();
        if starts_conversation {
            fixture.start_conversation("a");
        }
        assert_eq!(fixture.advance_clock(jump_seconds).run_pass(), "");
        assert_eq!(fixture.advance_clock(44).run_pass(), "");
        assert_eq!(fixture.advance_clock(1).run_pass(), "confirmed >prepare");
    }
}

#[test]
fn unknown_neither_opens_confirms_nor_ends_an_episode() {
    let mut fixture = EngineFixture::new(CONFIRM_WINDOW);
    assert_eq!(fixture.set_fact("a", Fact::ErrorClass, FactValue::Unknown).run_pass(), "");
    assert_eq!(fixture.set_error("a").run_pass(), "detected");
    assert_eq!(fixture.set_fact("a", Fact::ErrorClass, FactValue::Unknown).run_minutes(5), "");
    fixture.set_error("a").unobserved.insert("a".into());
    assert_eq!(fixture.run_minutes(90), "");
    assert_matches!(fixture.get_episode_state(), Some(EpisodeState::Pending { .. }));
}

#[test]
fn an_upgrade_that_rewrites_a_rule_keeps_its_episode_until_the_next_edit() {
    let mut fixture = EngineFixture::with_blocked_job("");
    let session = fixture.state.sessions.get_mut(&SessionKey::from("a")).unwrap();
    let episode = session.episodes.values_mut().next().unwrap();
    let mut stored_episode = serde_json::to_value(&*episode).unwrap();
    stored_episode.as_object_mut().unwrap().remove("built_in_hash").unwrap();
    *episode = serde_json::from_value(stored_episode).unwrap();

    fixture.rules = load_rules(r#"when = 'error.class ?? "none" == "other"'"#);
    assert_eq!([fixture.run_pass(), fixture.run_pass()], ["", ""]);

    fixture.rules = load_rules("");
    assert_eq!(fixture.run_pass(), format!("withdrawn {BLOCKED}"));
}

#[test]
fn a_removed_edited_or_restaged_rule_withdraws_its_episode() {
    for (edit, expected) in [
        ("enabled = false", "withdrawn"),
        ("stage = 'off'", "withdrawn"),
        (CONFIRM_WINDOW, "withdrawn detected"),
        ("stage = 'detect'", "withdrawn detected confirmed escalated"),
        ("about = 'Other words.'", ""),
    ] {
        let mut fixture = EngineFixture::with_blocked_job("");
        fixture.rules = load_rules(edit);
        assert_eq!(fixture.run_pass(), expected, "{edit}");
    }
}

#[test]
fn a_started_step_finishes_after_its_rule_is_removed_and_no_other_follows() {
    let mut fixture = EngineFixture::new("do = ['note', 'respawn-fresh']");
    fixture.run_pass();
    fixture.rules = load_rules("enabled = false");
    assert_eq!(fixture.run_pass(), "withdrawn");
    assert_eq!(fixture.perform_all_steps(), "acted withdrawn escalated");
}

#[test]
fn closed_session_is_withdrawn_and_removed() {
    let mut fixture = EngineFixture::with_blocked_job("");
    assert_eq!(fixture.close_session("a", false).run_pass(), "withdrawn");
    assert_eq!(fixture.last_decision.removed_sessions, ["a"]);
    assert_eq!(fixture.close_session("b", true).run_minutes(3), "escalated");
}

#[test]
fn blocked_job_is_withdrawn_when_the_condition_clears() {
    assert_eq!(EngineFixture::with_blocked_job("").clear_error("a").run_pass(), "withdrawn resolved");
}

#[test]
fn until_keeps_the_episode_open_and_a_withdrawn_job_uses_no_slot() {
    let mut fixture = EngineFixture::with_blocked_job(&format!("{UNTIL_NO_OPEN_TASKS}\nlimit = '1/1h'"));
    assert_eq!(fixture.clear_error("a").run_minutes(3), "withdrawn");
    assert_eq!(fixture.set_error("a").set_fact("a", Fact::Attended, false).run_pass(), ">prepare");
    fixture.perform_all_steps();
    assert_eq!(fixture.add_reply("a").run_pass(), "");
    assert_eq!(fixture.set_fact("a", Fact::TasksOpen, 0).set_error("a").run_minutes(3), "recovered");
}

#[test]
fn until_stops_a_job_in_the_confirm_window_and_after_prepare() {
    let mut fixture = EngineFixture::new(&format!("{UNTIL_NO_OPEN_TASKS}\n{CONFIRM_WINDOW}"));
    fixture.run_pass();
    assert_eq!(fixture.set_fact("a", Fact::TasksOpen, 0).run_minutes(2), "false-alarm");

    let mut fixture = EngineFixture::new(UNTIL_NO_OPEN_TASKS);
    fixture.run_pass();
    assert_eq!(fixture.set_fact("a", Fact::TasksOpen, 0).perform_next_step(), "withdrawn");
}

#[test]
fn each_stage_produces_its_audit_rows() {
    for (keys, managed, expected) in [
        ("stage = 'off'", true, ""),
        ("stage = 'detect'", true, "detected confirmed escalated"),
        ("stage = 'dry-run'\ndo = ['note', 'reap']", true, "detected confirmed dry-run dry-run"),
        ("stage = 'dry-run'\nmessage = 'Look.'", true, "detected confirmed dry-run escalated"),
        ("stage = 'canary'", false, "detected confirmed dry-run"),
        ("stage = 'canary'", true, STARTED),
        ("stage = 'live'", false, STARTED),
    ] {
        assert_eq!(EngineFixture::new(keys).set_fact("a", Fact::Managed, managed).run_minutes(60), expected, "{keys}");
    }
}

#[test]
fn canary_condition_is_reevaluated_before_perform() {
    for (managed, expected) in [(FactValue::Bool(false), "withdrawn"), (FactValue::Unknown, "parked")] {
        let mut fixture = EngineFixture::new("stage = 'canary'");
        fixture.run_pass();
        assert_eq!(fixture.set_fact("a", Fact::Managed, managed).perform_next_step(), expected);
    }
}

#[test]
fn episode_waits_between_levels_and_repeats_the_last() {
    let mut fixture = EngineFixture::with_completed_step(
        "do = ['flush']\nthen = [{ after = '2m', do = ['escalate'] }]\nrepeat = '5m'",
    );
    assert_eq!(fixture.advance_clock(119).run_pass(), "");
    assert_eq!(fixture.advance_clock(1).run_pass(), "escalated");
    assert_eq!(fixture.run_minutes(4), "");
    assert_eq!(fixture.run_minutes(6), "escalated escalated");
    assert_eq!(fixture.clear_error("a").run_pass(), "resolved");
}

#[test]
fn retry_without_a_reply_does_not_reset_the_level() {
    let mut fixture = EngineFixture::with_completed_step("then = [{ after = '2m', do = ['note'] }]");
    assert_eq!(fixture.set_fact("a", Fact::State, AgentState::Busy).run_minutes(3), "");
    assert_eq!(fixture.set_error("a").run_pass(), ">perform");
    assert_eq!(fixture.requests[0].action, "note");
}

#[test]
fn episode_resolves_without_a_reply_if_no_prompt_was_sent() {
    let mut fixture = EngineFixture::with_healthy_sessions("when = 'session.shells > 0'");
    fixture.set_fact("a", Fact::Shells, 1).run_pass();
    assert_ne!(fixture.get_requested_respawn().first_prompt, FirstPrompt::Continue);
    fixture.perform_all_steps();
    assert_eq!(fixture.set_fact("a", Fact::Shells, 0).run_pass(), "resolved");
}

#[test]
fn episode_gives_up_once_until_a_reply_a_new_conversation_or_resume() {
    let run_until_given_up = || {
        let mut fixture = EngineFixture::with_completed_step("");
        assert_eq!(fixture.set_error("a").run_minutes(10), "");
        assert_eq!(fixture.run_minutes(60), "gave-up escalated");
        fixture
    };
    assert_eq!(run_until_given_up().add_reply("a").run_pass(), "recovered");
    assert_eq!(run_until_given_up().start_conversation("a").run_pass(), format!("resolved {STARTED}"));
    let mut fixture = run_until_given_up();
    fixture.resume_session("a");
    assert_eq!(fixture.run_pass(), STARTED);
}

#[test]
fn system_sleep_does_not_count_toward_result_within() {
    assert_eq!(EngineFixture::with_completed_step("").advance_clock(600 * MINUTE).run_minutes(10), "");
}

#[test]
fn repeating_rule_without_a_result_escalates_once() {
    let mut fixture = EngineFixture::with_completed_step("repeat = '4m'");
    let run_round = |_| {
        join_trace([fixture.set_error("a").run_minutes(4), fixture.perform_all_steps()].into_iter())
            .contains("escalated")
    };
    assert_eq!((0..5).map(run_round).collect::<Vec<_>>(), [false, false, true, false, false]);
}

#[test]
fn same_error_in_a_fresh_conversation_stops_the_rule_for_the_fleet() {
    let mut fixture = EngineFixture::new("");
    fixture.set_fact("a", Fact::ErrorSignature, "same").run_pass();
    fixture.perform_all_steps();
    assert_eq!(
        fixture.advance_clock(1).set_error("a").set_fact("a", Fact::ErrorSignature, "same").run_pass(),
        "gave-up escalated"
    );
    assert_eq!(fixture.set_error("b").run_minutes(60), format!("{BLOCKED} escalated"));
    assert_eq!(fixture.add_reply("a").run_pass(), "recovered >prepare");
}

#[test]
fn fleet_stop_ends_with_the_session_that_caused_it() {
    let mut fixture = EngineFixture::new("");
    fixture.set_fact("a", Fact::ErrorSignature, "same").run_pass();
    fixture.perform_all_steps();
    fixture.advance_clock(1).set_error("a").set_fact("a", Fact::ErrorSignature, "same").run_pass();
    assert_eq!(fixture.set_error("b").run_minutes(1), BLOCKED);
    assert_eq!(fixture.close_session("a", false).run_pass(), "resumed withdrawn >prepare");
}
