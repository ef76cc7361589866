//! Worker limits, refundable rate limit slots, and impossible interventions.

use super::*;

const ONE_SLOT_LIMIT: &str = "[limit.few]\nkinds = ['respawn']\nper_fleet = '1/1h'\nrefund = true";

impl EngineFixture {
    fn review_session(&mut self, key: &str) -> String {
        self.run_decision(DecisionTrigger::Review { session: key.into() })
    }

    /// Adds a third session, which fails a minute before `b`. Both wait for the slot that `a` has.
    fn with_two_waiting() -> EngineFixture {
        let mut fixture = EngineFixture::with_completed_step(ONE_SLOT_LIMIT);
        *fixture.get_agent_mut("c") = fixture.get_agent_mut("b").clone();
        fixture.get_agent_mut("c").identity.key = "c".into();
        assert_eq!(fixture.restart_agent("c", true).set_error("c").run_minutes(1), "detected confirmed rate-limited");
        assert_eq!(fixture.set_error("b").run_minutes(1), "detected confirmed rate-limited");
        fixture
    }
}

#[test]
fn a_job_beyond_the_workers_is_queued_without_a_row() {
    let mut fixture = EngineFixture::new("[settings]\nworkers = 1");
    assert_eq!(fixture.set_error("b").run_pass(), format!("detected confirmed {STARTED}"));
    assert_eq!(
        (fixture.last_decision.queued_sessions.as_slice(), fixture.entries[&JobId(2)].held_by.as_slice()),
        (&["b".into()][..], &["a worker".into()][..])
    );
    fixture.perform_all_steps();
    assert_eq!(fixture.review_session("b"), ">prepare");
}

#[test]
fn recovery_releases_its_slot_to_the_longest_waiting_job() {
    let mut fixture = EngineFixture::with_two_waiting();
    assert_eq!(fixture.state.find_awaited_sessions(SignedDuration::from_mins(5), fixture.now), ["a"]);
    assert_eq!(fixture.add_reply("a").review_session("a"), "recovered");
    assert_eq!(fixture.last_decision.queued_sessions, ["c"]);
    assert_eq!(fixture.run_pass(), ">prepare");
    assert_eq!(fixture.requests[0].target.key, "c");
}

#[test]
fn failed_recovery_keeps_its_slot_and_waiting_jobs_are_escalated() {
    let mut fixture = EngineFixture::with_two_waiting();
    assert_eq!(fixture.run_minutes(40), "gave-up escalated escalated escalated");
    assert!(fixture.state.find_awaited_sessions(SignedDuration::from_hours(5), fixture.now).is_empty());
}

#[test]
fn attempt_that_is_blocked_again_does_not_reset_the_wait_timer() {
    let mut fixture = EngineFixture::with_blocked_job("");
    let mut attempt_and_block = || {
        assert_eq!(fixture.set_fact("a", Fact::Attended, false).run_minutes(10), ">prepare");
        fixture.set_fact("a", Fact::Attended, true).perform_next_step()
    };
    assert_eq!([(); 4].map(|()| attempt_and_block()), ["", "", "escalated", ""]);
}

#[test]
fn impossible_intervention_is_skipped_for_a_possible_later_one() {
    for (can_restart, expected) in [(true, "withdrawn"), (false, ">perform")] {
        let mut fixture = EngineFixture::new("do = ['interrupt']\nthen = [{ after = '1m', do = ['respawn-resume'] }]");
        fixture.set_fact("a", Fact::CanInterrupt, false).set_fact("a", Fact::CanRestart, can_restart);
        assert_eq!(fixture.run_pass(), format!("detected confirmed {expected}"));
        assert_eq!(fixture.run_minutes(1), if can_restart { ">prepare" } else { "" });
    }
}

#[test]
fn launch_is_saved_for_any_rule_that_could_restart_a_dead_agent() {
    for (when, expected_count) in [
        ("session.crashed", 2),
        ("session.state == \"exited\"", 2),
        ("session.state == \"idle\" and not session.crashed", 0),
    ] {
        let mut fixture = EngineFixture::with_healthy_sessions(&format!("when = '{when}'"));
        fixture.run_pass();
        assert_eq!(fixture.last_decision.launches_to_save.len(), expected_count, "{when}");
    }
}
