//! Takeover of an interrupt whose runner was killed between sending it and committing its result.

use super::*;
use crate::facts::{EndedBy, TranscriptActivity};

/// The condition of `fix` becomes false as soon as the client records the interrupt, like that of the rule `hang`.
const INTERRUPT_RULE: &str = "do = ['interrupt', 'nudge']\n[settings]\nterm_grace = '3s'\nlaunch_timeout = '10s'";

/// Returns a fixture in which `a` is busy, and matches the rule `fix` with `overrides`.
fn create_busy_fixture(overrides: &str) -> EngineFixture {
    let mut fixture = EngineFixture::new(overrides);
    fixture.set_fact("a", Fact::State, AgentState::Busy).set_fact("a", Fact::CanType, true);
    fixture.start_turn().advance_clock(MINUTE);
    fixture
}

/// Returns a fixture in which the runner of an interrupt was killed while `a` was still busy.
fn create_killed_fixture() -> EngineFixture {
    let mut fixture = create_busy_fixture(INTERRUPT_RULE);
    assert_eq!(fixture.run_pass(), "detected confirmed >perform");
    fixture.kill_runner().advance_clock(1);
    fixture
}

impl EngineFixture {
    fn start_turn(&mut self) -> &mut EngineFixture {
        let now = Some(self.now);
        self.get_agent_mut("a").activity =
            Some(TranscriptActivity { turn_started_at: now, turn_progressed_at: now, ..Default::default() });
        self
    }

    /// Ends the turn of `a`. A transcript attributes every interrupt to the user.
    fn end_turn(&mut self, ended_by: EndedBy) -> &mut EngineFixture {
        let now = self.advance_clock(1).now;
        self.get_agent_mut("a").activity.as_mut().unwrap().turn_progressed_at = Some(now);
        self.set_fact("a", Fact::State, AgentState::Idle).set_fact("a", Fact::EndedBy, ended_by)
    }
}

#[test]
fn a_job_continues_if_its_interrupt_takes_effect_after_the_takeover() {
    for state_at_takeover in [Some(AgentState::Busy), None] {
        let mut fixture = create_killed_fixture();
        assert_eq!(fixture.clear_error("a").set_fact("a", Fact::State, state_at_takeover).run_pass(), "");

        assert_eq!(fixture.end_turn(EndedBy::Person).run_pass(), "acted >perform");

        assert_eq!(fixture.requests[0].action, "nudge");
        assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Genesis.into());
    }
}

#[test]
fn an_interrupt_is_repeated_only_after_its_timeout() {
    let mut fixture = create_killed_fixture();
    assert_eq!(fixture.advance_clock(11).run_pass(), "");

    assert_eq!(fixture.advance_clock(1).run_pass(), ">perform");

    assert_eq!(fixture.requests[0].action, "interrupt");
}

#[test]
fn an_interrupt_is_not_repeated_if_the_agent_has_recovered() {
    let mut fixture = create_killed_fixture();

    assert_eq!(fixture.clear_error("a").run_minutes(1), "withdrawn resolved");
}

#[test]
fn a_turn_that_the_agent_has_completed_gets_no_nudge() {
    let mut fixture = create_killed_fixture();

    assert_eq!(fixture.clear_error("a").end_turn(EndedBy::Agent).run_pass(), "acted");

    assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Agent.into());
}

#[test]
fn the_users_interrupt_of_a_later_turn_is_not_attributed_to_genesis() {
    let mut fixture = create_killed_fixture();

    assert_eq!(fixture.clear_error("a").start_turn().end_turn(EndedBy::Person).run_pass(), "acted");

    assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Person.into());
}

#[test]
fn a_turn_that_an_enforced_end_turn_has_ended_is_attributed_to_its_rule() {
    let mut fixture = create_busy_fixture("do = ['end-turn']\n[action.end-turn]\nlasts = true");
    fixture.set_fact("a", Fact::Hooked, false).run_pass();
    fixture.perform_all_steps();
    assert_eq!(fixture.advance_clock(1).run_pass(), ">perform");
    assert_eq!(fixture.kill_runner().advance_clock(1).run_pass(), "");

    assert_eq!(fixture.end_turn(EndedBy::Person).run_pass(), "acted");

    assert_eq!(fixture.get_derived_fact("a", Fact::EndedBy), EndedBy::Rule.into());
}
