//! Tests that a veto or a limit on `escalate` causes no notification about the wait.

use super::*;

const NIGHT_VETO: &str = "[veto.night]\nwhen = 'clock.hour < 2'\nblocks = ['escalate']";

#[test]
fn vetoed_escalation_notifies_only_when_the_veto_lifts() {
    let mut fixture = EngineFixture::new(&format!("do = ['escalate']\nmessage = 'It fails.'\n{NIGHT_VETO}"));
    assert_eq!(fixture.run_pass(), BLOCKED);

    assert_eq!(fixture.run_minutes(119), "");

    assert_eq!(fixture.run_minutes(60), "escalated");
    assert_eq!(fixture.get_last_detail(AuditKind::Escalated), "It fails.");
}

#[test]
fn veto_on_escalate_delays_the_notification_about_another_blocked_step() {
    let mut fixture = EngineFixture::with_blocked_job(NIGHT_VETO);

    assert_eq!(fixture.run_minutes(119), "");

    assert_eq!(fixture.run_minutes(60), "escalated");
    assert!(fixture.get_last_detail(AuditKind::Escalated).contains("respawn-fresh has been blocked for 2h"));
}

#[test]
fn rate_limited_escalation_notifies_only_when_the_limit_allows_it() {
    let mut fixture = EngineFixture::new("do = ['escalate']\n[limit.pages]\nkinds = ['escalate']\nper_fleet = '1/2h'");
    assert!(fixture.set_error("b").run_pass().ends_with("rate-limited"));

    assert_eq!(fixture.run_minutes(119), "");

    assert_eq!(fixture.run_minutes(60), "escalated");
}

#[test]
fn veto_whose_condition_is_unknown_cannot_withhold_an_escalation() {
    let mut fixture =
        EngineFixture::new("do = ['escalate']\n[veto.cheap]\nwhen = 'session.cost < 5'\nblocks = ['escalate']");
    assert_eq!(fixture.run_pass(), BLOCKED);

    assert_eq!(fixture.run_minutes(31), "escalated");
}
