//! `pause`, `resume` and `do`.

use super::*;

#[test]
fn pause_withdraws_a_blocked_job_without_an_alert_until_resume() {
    let mut fixture = EngineFixture::with_blocked_job("");
    assert_eq!(fixture.pause_session("a"), "withdrawn paused");
    assert_eq!(fixture.set_fact("a", Fact::Attended, false).run_minutes(60), "");
    assert_eq!(fixture.resume_session("a"), "resumed");
    assert_eq!(fixture.run_pass(), STARTED);
}

#[test]
fn pause_does_not_affect_other_sessions_or_passive_rules() {
    let mut fixture = EngineFixture::new("[rule.tell]\nwhen = 'session.shells > 0'\ndo = ['escalate']\nstage = 'live'");
    fixture.pause_session("a");
    assert_eq!(fixture.set_fact("a", Fact::Shells, 1).run_pass(), "detected confirmed escalated");
    assert_eq!(fixture.set_error("b").run_pass(), STARTED);
}

#[test]
fn manual_job_replaces_a_blocked_job() {
    let mut fixture = EngineFixture::with_blocked_job("");
    assert_eq!(fixture.run_manual_action("a", "force", false), "withdrawn >prepare");
    assert_eq!(fixture.perform_all_steps(), ">perform acted");
    assert_eq!(fixture.run_minutes(60), "");
}

#[test]
fn veto_rejects_a_manual_job_unless_it_can_wait() {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    assert_eq!(fixture.set_fact("a", Fact::Attended, true).run_manual_action("a", "reap", false), "");
    assert!(fixture.last_decision.refusal.as_ref().unwrap().contains("hands-off"));
    assert_eq!(fixture.run_manual_action("a", "reap", true), "parked");
    assert_eq!(fixture.set_fact("a", Fact::Attended, false).run_pass(), ">prepare");
}

#[test]
fn manual_job_never_runs_concurrently_with_a_respawn() {
    let mut fixture = EngineFixture::new("");
    fixture.run_pass();
    assert_eq!(fixture.run_manual_action("a", "force", true), "");
    fixture.perform_all_steps();
    assert_eq!(fixture.run_pass(), "withdrawn");
}
