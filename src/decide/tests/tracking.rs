//! Generations, replies and outdated observations.

use super::*;
use crate::facts::TerminalId;

#[test]
fn generations_count_conversations_not_processes() {
    let mut fixture = EngineFixture::with_completed_step("");
    assert_eq!(fixture.get_derived_fact("a", Fact::Generation), 2.into());
    fixture.restart_agent("a", false).run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::Generation), 2.into());
    fixture.start_conversation("a").run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::Generation), 3.into());
}

#[test]
fn a_fresh_conversation_inherits_the_handoff() {
    let mut fixture = EngineFixture::with_completed_step("");
    fixture.run_manual_action("a", "flush", false);
    assert_eq!(fixture.requests[0].inherited_handoff, Some("handoff.md".into()));
}

#[test]
fn blocked_job_is_withdrawn_when_the_conversation_or_process_changes() {
    let expected = "withdrawn detected confirmed parked";
    assert_eq!(EngineFixture::with_blocked_job("").start_conversation("a").run_pass(), expected);
    assert_eq!(EngineFixture::with_blocked_job("").restart_agent("a", false).set_error("a").run_pass(), expected);
}

#[test]
fn a_conversation_once_seen_poisoned_is_never_resumed() {
    for (later_conversation, resumable) in
        [(None, false), (Some(FactValue::Unknown), false), (Some("another".into()), true)]
    {
        let mut fixture = EngineFixture::with_healthy_sessions("do = ['respawn-resume']");
        fixture.set_fact("a", Fact::ErrorClass, ErrorClass::Poisoned).run_pass();
        fixture.add_reply("a").run_pass();
        if let Some(conversation) = later_conversation {
            fixture.set_fact("a", Fact::Conversation, conversation);
        }
        fixture.set_error("a").run_pass();
        assert_eq!(fixture.get_requested_respawn().is_resumable, resumable);
    }
}

#[test]
fn observation_from_before_a_respawn_is_ignored() {
    let mut fixture = EngineFixture::new("");
    fixture.run_pass();
    let old_observation = fixture.get_agent_mut("a").clone();
    let epoch = fixture.state.fleet.epoch;
    fixture.perform_all_steps();
    *fixture.get_agent_mut("a") = old_observation;
    fixture.stale_epoch = Some(epoch);
    assert_eq!(fixture.run_pass(), "");
    assert_eq!(fixture.get_derived_fact("a", Fact::Generation), 2.into());
}

#[test]
fn an_agent_that_is_being_replaced_has_not_crashed() {
    let mut fixture =
        EngineFixture::new("[rule.died]\nwhen = 'session.crashed'\ndo = ['respawn-resume']\nstage = 'live'");
    fixture.run_pass();
    fixture.perform_next_step();
    assert_eq!(
        fixture.set_fact("a", Fact::State, AgentState::Exited).set_fact("a", Fact::Crashed, true).run_pass(),
        ""
    );
}

#[test]
fn redrawn_reply_is_not_a_recovery() {
    let mut fixture = EngineFixture::with_healthy_sessions("when = 'session.shells > 0'\ndo = ['respawn-resume']");
    fixture.set_fact("a", Fact::Shells, 1).get_agent_mut("a").reply_hash = Some(7);
    fixture.run_pass();
    fixture.perform_next_step();
    fixture.set_fact("a", Fact::Shells, 0).set_fact("a", Fact::Input, InputBox::None);
    let mut show = |state, reply| {
        fixture.set_fact("a", Fact::State, state).get_agent_mut("a").reply_hash = reply;
        if fixture.requests.is_empty() { fixture.run_minutes(1) } else { fixture.perform_all_steps() }
    };
    assert_eq!(show(AgentState::Starting, None), "acted");
    assert_eq!(show(AgentState::Idle, Some(7)), "");
    assert_eq!(show(AgentState::Busy, None), "");
    assert_eq!(show(AgentState::Idle, Some(7)), "recovered");
}

#[test]
fn reply_from_before_a_backward_clock_jump_is_not_a_recovery() {
    let mut fixture = EngineFixture::with_healthy_sessions("do = ['respawn-resume']");
    fixture.add_reply("a").run_pass();
    fixture.advance_clock(-60 * MINUTE).set_error("a").run_pass();
    fixture.perform_all_steps();
    assert_eq!(fixture.run_minutes(1), "");
}

#[test]
fn quiet_for_starts_at_the_first_observation_and_resets_after_a_gap() {
    let mut fixture = EngineFixture::with_healthy_sessions("");
    fixture.run_minutes(6);
    assert_eq!(fixture.get_derived_fact("a", Fact::QuietFor), SignedDuration::from_mins(5).into());
    fixture.advance_clock(16 * MINUTE).run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::QuietFor), SignedDuration::ZERO.into());
}

#[test]
fn error_repeat_count_resets_after_a_reply() {
    let mut fixture = EngineFixture::new("stage = 'off'");
    fixture.run_minutes(2);
    fixture.clear_error("a").run_pass();
    fixture.set_error("a").run_minutes(2);
    assert_eq!(fixture.get_derived_fact("a", Fact::ErrorRepeats), 2.into());
    fixture.add_reply("a").run_pass();
    fixture.set_error("a").run_pass();
    assert_eq!(fixture.get_derived_fact("a", Fact::ErrorRepeats), 1.into());
}

#[test]
fn observation_from_before_a_move_does_not_restore_the_old_pane() {
    let mut fixture = EngineFixture::with_healthy_sessions("when = 'session.crashed'\ndo = ['respawn-resume']");
    fixture.set_fact("a", Fact::State, AgentState::Exited).set_fact("a", Fact::Crashed, true).run_pass();
    fixture.perform_next_step();
    let (epoch, pane) =
        (fixture.state.fleet.epoch, TerminalId { socket: "s".into(), server: ProcessId::default(), id: "%1".into() });
    assert_eq!(fixture.complete_request(StepOutcome::Moved(pane)), ">finish");
    fixture.stale_epoch = Some(epoch);
    assert_eq!(fixture.run_pass(), "");
    assert!(!fixture.state.sessions.contains_key("a"));
}
