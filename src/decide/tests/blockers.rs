//! Vetoes, limits, cooldowns and faults.

use super::*;

/// Completes a recovery of `a`, makes it fail again, and returns the trace of the next pass.
fn recover_and_fail_again(fixture: &mut EngineFixture) -> String {
    fixture.perform_all_steps();
    fixture.add_reply("a").run_pass();
    fixture.set_error("a").run_pass()
}

#[test]
fn veto_is_audited_once_and_escalated_once_if_it_persists() {
    let mut fixture = EngineFixture::with_blocked_job("");
    assert_eq!(fixture.run_minutes(29), "");
    assert_eq!(fixture.run_minutes(90), "escalated");
    assert_eq!(fixture.set_fact("a", Fact::Attended, FactValue::Unknown).run_pass(), "");
    assert_eq!(fixture.set_fact("a", Fact::Attended, false).run_pass(), ">prepare");
}

#[test]
fn a_veto_on_an_agent_that_makes_progress_is_not_escalated() {
    let mut fixture = EngineFixture::with_blocked_job("");
    for progress in 0..10 {
        fixture.get_agent_mut("a").progress_hash = Some(progress);
        assert_eq!(fixture.run_minutes(10), "");
    }
}

#[test]
fn veto_blocks_only_its_own_session_and_kinds() {
    assert_eq!(EngineFixture::with_blocked_job("").set_error("b").run_pass(), STARTED);
    assert_eq!(EngineFixture::new("do = ['force']").set_fact("a", Fact::Attended, true).run_pass(), STARTED);
    assert_eq!(
        EngineFixture::new("do = ['note']").set_fact("a", Fact::Attended, true).run_pass(),
        "detected confirmed >perform"
    );
}

#[test]
fn observation_after_prepare_can_still_stop_the_respawn() {
    for (fact, value, expected) in [
        (Fact::Attended, true.into(), "parked"),
        (Fact::State, FactValue::Unknown, "parked"),
        (Fact::ErrorClass, FactValue::Unknown, "parked"),
        (Fact::ErrorClass, ErrorClass::None.into(), "withdrawn"),
        (Fact::Conversation, "another".into(), "withdrawn"),
        (Fact::Paused, true.into(), "withdrawn"),
    ] {
        let mut fixture = EngineFixture::new("");
        fixture.run_pass();
        assert_eq!(fixture.set_fact("a", fact, value).perform_next_step(), expected, "{fact:?}");
    }
}

#[test]
fn rule_limit_counts_episodes_and_survives_an_edit() {
    let mut fixture = EngineFixture::with_completed_step("limit = '1/20m'\nthen = [{ after = '1m', do = ['force'] }]");
    assert_eq!(fixture.set_error("a").run_minutes(1), ">prepare");
    assert_eq!(recover_and_fail_again(&mut fixture), "detected confirmed rate-limited");
    fixture.rules = load_rules("limit = '1/20m'");
    assert_eq!(fixture.run_minutes(18), "withdrawn detected confirmed rate-limited");
    assert_eq!(fixture.run_minutes(1), ">prepare");
}

#[test]
fn rule_limit_applies_when_the_first_level_is_empty() {
    let mut fixture = EngineFixture::new("limit = '1/1h'\ndo = []\nthen = [{ after = '1m', do = ['force'] }]");
    assert_eq!(fixture.run_minutes(2), STARTED);
    recover_and_fail_again(&mut fixture);
    assert_eq!(fixture.run_minutes(1), "rate-limited");
}

#[test]
fn shared_limits_count_per_session_or_per_fleet_and_block_manual_jobs() {
    for (scope, expected_for_other) in [("per_session", STARTED), ("per_fleet", "detected confirmed rate-limited")] {
        let mut fixture =
            EngineFixture::with_completed_step(&format!("[limit.few]\nkinds = ['respawn']\n{scope} = '1/1h'"));
        assert_eq!(recover_and_fail_again(&mut fixture), "detected confirmed rate-limited");
        assert_eq!(fixture.set_error("b").run_pass(), expected_for_other);
        fixture.run_manual_action("a", "force", false);
        assert!(fixture.last_decision.refusal.unwrap().contains("limit.few is full"));
    }
}

#[test]
fn two_jobs_of_one_pass_cannot_share_the_last_slot() {
    let mut fixture = EngineFixture::new("[limit.few]\nkinds = ['respawn']\nper_fleet = '1/1h'");
    assert_eq!(fixture.set_error("b").run_pass(), "detected confirmed detected confirmed rate-limited >prepare");
    assert_eq!(fixture.perform_all_steps(), ">perform acted");
}

#[test]
fn dry_runs_have_separate_counters() {
    let mut fixture = EngineFixture::new("stage = 'canary'\n[limit.few]\nkinds = ['respawn']\nper_fleet = '1/1h'");
    fixture.set_fact("a", Fact::Managed, false).run_pass();
    assert_eq!(recover_and_fail_again(&mut fixture), "detected confirmed rate-limited");
    assert_eq!(fixture.set_error("b").run_pass(), STARTED);
}

#[test]
fn latched_limit_blocks_until_resume() {
    let mut fixture =
        EngineFixture::with_completed_step("[limit.few]\nkinds = ['respawn']\nper_session = '1/5m'\nlatch = true");
    assert_eq!(recover_and_fail_again(&mut fixture), "detected confirmed rate-limited escalated");
    assert_eq!(fixture.run_minutes(120), "");
    fixture.resume_session("a");
    assert_eq!(fixture.run_pass(), ">prepare");
}

#[test]
fn backward_clock_jump_neither_resets_nor_extends_a_limit() {
    let mut fixture = EngineFixture::with_completed_step("limit = '1/5m'");
    recover_and_fail_again(&mut fixture);
    assert_eq!(fixture.advance_clock(-600 * MINUTE).run_minutes(5), "");
    assert_eq!(fixture.run_minutes(1), ">prepare");
}

#[test]
fn cooldown_blocks_the_account_until_one_of_its_sessions_has_a_reply() {
    let mut fixture = EngineFixture::new("");
    assert_eq!(fixture.set_fact("b", Fact::ErrorClass, ErrorClass::UsageLimit).run_pass(), BLOCKED);
    for key in ["a", "b"] {
        assert_eq!(fixture.get_derived_fact(key, Fact::Cooling), true.into(), "session {key}");
    }
    fixture.unobserved.insert("b".into());
    assert_eq!(fixture.run_minutes(5), "");
    fixture.unobserved.clear();
    assert_eq!(fixture.add_reply("a").set_error("a").run_pass(), ">prepare");
    assert_eq!(fixture.get_derived_fact("b", Fact::Cooling), false.into());
}

#[test]
fn another_account_neither_shares_nor_ends_a_cooldown() {
    for (first, second) in [("one".into(), "two".into()), (FactValue::Unknown, FactValue::Unknown)] {
        let mut fixture = EngineFixture::with_healthy_sessions("");
        fixture.set_fact("a", Fact::Account, first).set_fact("b", Fact::Account, second);
        fixture.set_fact("b", Fact::ErrorClass, ErrorClass::UsageLimit).run_pass();
        fixture.add_reply("a").run_pass();
        assert_eq!(
            [fixture.get_derived_fact("a", Fact::Cooling), fixture.get_derived_fact("b", Fact::Cooling)],
            [false.into(), true.into()]
        );
    }
}

#[test]
fn invalid_rules_are_escalated_once_and_allow_only_passive_steps() {
    let mut fixture = EngineFixture::new("do = ['flush', 'respawn-fresh']");
    fixture.input.rules_error = Some("a slip".into());
    assert_eq!(fixture.run_pass(), "fault escalated detected confirmed >perform");
    assert_eq!(fixture.perform_all_steps(), "acted parked");
    assert_eq!(fixture.run_minutes(60), "");
    fixture.input.rules_error = None;
    assert_eq!(fixture.run_pass(), ">prepare");
}

#[test]
fn observation_fault_is_audited_once_and_escalated_if_it_persists() {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    fixture.input.snapshot.faults.push("tmux is slow".to_owned().into());
    assert_eq!(fixture.run_minutes(30), "fault");
    assert_eq!(fixture.run_minutes(60), "escalated");
}

#[test]
fn fault_whose_detail_changes_is_audited_and_escalated_once() {
    let mut fixture = EngineFixture::new("");
    fixture.clear_error("a");
    for minute in 0..90 {
        fixture.input.snapshot.faults =
            vec![crate::facts::Fault { summary: "genesis panicked".into(), detail: Some(format!("index {minute}")) }];
        fixture.run_minutes(1);
    }
    let kinds = Vec::from_iter(fixture.rows.iter().map(|row| row.kind));
    assert_eq!(kinds, [AuditKind::Fault, AuditKind::Escalated]);
    assert_eq!(fixture.get_last_detail(AuditKind::Fault), "genesis panicked: index 0");
}
