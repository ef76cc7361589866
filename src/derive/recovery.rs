//! The evidence on whether an intervention has worked. Every report counts the resulting `recovered` audit rows.

use super::TrackedSession;
use crate::facts::{AgentState, Fact, Facts, InputBox, ProcessId, Time};
use crate::rules::Settings;

/// What has followed an intervention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecoveryEvidence {
    NoReply,
    /// The model replied, at this time or earlier, and made a tool call if the rule requires one.
    Recovered(Time),
    /// The rule requires a tool call, and the turn is still running without one.
    AwaitingToolCall,
    /// The rule requires a tool call, and the turn ended without one.
    ReplyOnly,
}

/// Returns whether the agent is idle, and not known to lack an input box.
pub fn is_ready_for_input(facts: &Facts) -> bool {
    facts.has_value(Fact::State, AgentState::Idle) && !facts.has_value(Fact::Input, InputBox::None)
}

impl TrackedSession {
    /// Returns whether the model has replied after `time`. A reply that has not ended the series of errors that was in
    /// progress at `time` does not count.
    pub fn has_replied_after(&self, time: Time) -> bool {
        let is_still_failing = self.history.failure_streak.as_ref().is_some_and(|streak| streak.started_at <= time);
        self.history.replied_at > Some(time) && !is_still_failing
    }

    /// Returns whether the user has prompted the agent after `time`.
    pub fn is_prompted_after(&self, time: Time) -> bool {
        self.history.turn_tracker.activity.prompted_at > Some(time)
    }

    /// Classifies what has followed the intervention that started at `started_at`.
    ///
    /// A reply is a recovery, because a stalled agent cannot give one. A rule that checks the work nudges an agent that
    /// could reply all along, so it `requires_tool_call`. That applies only to an agent with a transcript.
    pub fn classify_recovery(
        &self,
        started_at: Time,
        requires_tool_call: bool,
        facts: &Facts,
        settings: &Settings,
    ) -> RecoveryEvidence {
        let Some(replied_at) = self.history.replied_at.filter(|_| self.has_replied_after(started_at)) else {
            return RecoveryEvidence::NoReply;
        };
        if self.identity.transcript.is_none() || !requires_tool_call {
            return RecoveryEvidence::Recovered(replied_at);
        }
        let activity = &self.history.turn_tracker.activity;
        // A prompt within `typing_timeout` of the step is the nudge itself.
        let user_prompted_at = activity.prompted_at.filter(|time| *time > started_at + settings.typing_timeout);
        let called_tool_at =
            if facts.has_value(Fact::ToolRunning, true) { Some(replied_at) } else { activity.tool_result_at };
        let is_caused_by_step =
            |time| time > started_at && user_prompted_at.is_none_or(|prompted_at| time < prompted_at);
        if called_tool_at.is_some_and(is_caused_by_step) {
            return RecoveryEvidence::Recovered(replied_at);
        }
        let is_in_turn =
            matches!(facts[Fact::State].parse_variant(), None | Some(AgentState::Busy | AgentState::Waiting));
        if is_in_turn && user_prompted_at.is_none() {
            RecoveryEvidence::AwaitingToolCall
        } else {
            RecoveryEvidence::ReplyOnly
        }
    }

    /// Returns whether the error with `signature`, which `process` had before the respawn at `respawned_at`, has
    /// occurred again before any reply.
    pub fn has_error_recurred(&self, process: ProcessId, signature: &str, respawned_at: Time, facts: &Facts) -> bool {
        let is_new_error = process != self.identity.process || facts[Fact::ErrorAt].as_time() > Some(respawned_at);
        is_new_error && facts.has_value(Fact::ErrorSignature, signature) && !self.has_replied_after(respawned_at)
    }
}
