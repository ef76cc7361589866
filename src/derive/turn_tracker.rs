//! Tracks who ended an agent's turn and which tool calls it repeats, across all conversations of a session.

use serde::{Deserialize, Serialize};

use crate::facts::{AgentState, EndedBy, Fact, Facts, Observation, Time, TranscriptActivity};
use crate::rules::{Rules, Settings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TurnTracker {
    /// The activity at the latest observation. Its timestamps outlive the conversation.
    pub activity: TranscriptActivity,
    pub ended_by: Option<EndedBy>,
    /// When genesis last ended a turn, and on whose behalf.
    #[serde(rename = "stopped", skip_serializing_if = "Option::is_none")]
    pub last_stop: Option<(EndedBy, Time)>,
    /// The hash of the call cycle in which earlier conversations ended, and its total repeat count in them.
    #[serde(rename = "earlier")]
    earlier_cycle: (u32, u32),
    /// The call cycle and the compaction count at genesis's latest intervention.
    #[serde(rename = "at_step")]
    counts_at_step: ((u32, u32), u32),
    /// The start of the turn that was the latest at that intervention.
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_at_step: Option<Time>,
}

/// Returns whether the latest turn in `activity` is the one that genesis ended at `stopped_at`.
pub(super) fn is_turn_stopped_at(activity: &TranscriptActivity, stopped_at: Time, settings: &Settings) -> bool {
    activity.turn_started_at <= Some(stopped_at)
        && activity.turn_progressed_at <= Some(stopped_at + settings.typing_timeout)
}

impl TurnTracker {
    /// Updates the tracker from `observation`. `busy_since` is set if the previous observation found a turn running.
    /// Returns whether the user has prompted the agent since then.
    pub fn apply_observation(&mut self, rules: &Rules, observation: &Observation, busy_since: Option<Time>) -> bool {
        let facts = &observation.facts;
        let previous = self.activity;
        let current = observation.activity.unwrap_or_default();
        // Without a transcript, any key press may have been a prompt or Esc.
        let may_have_typed = observation.activity.is_none() && facts.has_value(Fact::Attended, true);
        let is_prompted = current.prompted_at > previous.prompted_at || may_have_typed;
        self.activity = TranscriptActivity {
            prompted_at: current.prompted_at.max(previous.prompted_at),
            tool_result_at: current.tool_result_at.max(previous.tool_result_at),
            ..current
        };
        if is_prompted || facts[Fact::NewCalls].as_number() > Some(rules.repeats.forget_after_calls.into()) {
            self.earlier_cycle = Default::default();
        }
        let (cycle, repeat_count) = self.counts_at_step.0;
        if current.call_cycle.0 != cycle || current.call_cycle.1 < repeat_count {
            self.counts_at_step.0 = Default::default();
        }

        let turn = TranscriptActivity { turn_started_at: current.turn_started_at.or(busy_since), ..current };
        let is_this_turn = |(_, stopped_at): &(EndedBy, Time)| is_turn_stopped_at(&turn, *stopped_at, &rules.settings);
        let ended_by_from_screen = match busy_since {
            _ if may_have_typed && self.ended_by.is_some() => Some(EndedBy::Person),
            Some(_) if observation.activity.is_none() => {
                Some(if may_have_typed { EndedBy::Person } else { EndedBy::Agent })
            }
            _ => None,
        };
        match facts[Fact::State].parse_variant() {
            // A resumed client is busy while it starts, which is not a turn.
            Some(AgentState::Busy)
                if observation.activity.is_some() && current.turn_progressed_at == previous.turn_progressed_at => {}
            Some(AgentState::Busy) => self.ended_by = None,
            Some(AgentState::Idle) => {
                let observed = ended_by_from_screen.or(facts[Fact::EndedBy].parse_variant());
                let recorded =
                    self.last_stop.filter(is_this_turn).filter(|_| observed.is_some()).map(|(ended_by, _)| ended_by);
                self.ended_by = recorded.or(observed).or(self.ended_by);
            }
            _ => {}
        }
        is_prompted
    }

    pub fn record_stop(&mut self, ended_by: EndedBy, now: Time) {
        self.last_stop = Some((ended_by, now));
    }

    /// Attributes the turn that has ended to the latest `record_stop`, and returns who ended it.
    pub fn apply_stop(&mut self) -> Option<EndedBy> {
        self.ended_by = self.last_stop.map(|(ended_by, _)| ended_by);
        self.ended_by
    }

    pub fn record_step(&mut self) {
        self.counts_at_step = (self.activity.call_cycle, self.activity.compaction_count);
        self.turn_at_step = self.activity.turn_started_at;
    }

    pub fn begin_conversation(&mut self) {
        if self.activity.call_cycle.1 > 0 {
            self.earlier_cycle = (self.activity.call_cycle.0, self.count_repeats());
        }
        self.activity.call_cycle = Default::default();
        self.activity.compaction_count = 0;
        self.counts_at_step = Default::default();
    }

    /// Clears the state after the user has started another conversation or agent, which is unrelated to the previous
    /// one.
    pub fn reset(&mut self) {
        self.ended_by = None;
        self.last_stop = None;
        self.earlier_cycle = Default::default();
    }

    fn count_repeats(&self) -> u32 {
        let (cycle, repeat_count) = self.activity.call_cycle;
        let (earlier_cycle, earlier_repeat_count) = self.earlier_cycle;
        if repeat_count > 0 && cycle == earlier_cycle {
            repeat_count.saturating_add(earlier_repeat_count)
        } else {
            repeat_count
        }
    }

    pub fn fill_facts(&self, facts: &mut Facts, has_transcript: bool) {
        // The transcript cannot distinguish genesis's Esc from the user's.
        if has_transcript || !facts[Fact::EndedBy].is_known() {
            let ended_by = self.ended_by.filter(|_| !facts.has_value(Fact::State, AgentState::Busy));
            facts.set(Fact::EndedBy, ended_by.unwrap_or(EndedBy::Nobody));
        }
        let ((_, repeats_at_step), compactions_at_step) = self.counts_at_step;
        facts.set_if_unknown(Fact::Repeats, self.count_repeats());
        facts.set_if_unknown(Fact::RepeatsSinceStep, self.activity.call_cycle.1.saturating_sub(repeats_at_step));
        facts.set_if_unknown(
            Fact::CompactionsSinceStep,
            self.activity.compaction_count.saturating_sub(compactions_at_step),
        );
        for fact in [Fact::Polling, Fact::GoalOpen, Fact::PrintedCall, Fact::WrappedUp, Fact::AsksUser] {
            facts.set_if_unknown(fact, false);
        }
        for fact in [Fact::RepeatedCalls, Fact::Tasks, Fact::Question] {
            facts.set_if_unknown(fact, "");
        }
        facts.set_if_unknown(Fact::NewCalls, 0);
        // A client records the prompt that follows an interrupt with a delay.
        let is_turn_of_step = self.turn_at_step.is_some() && self.turn_at_step == self.activity.turn_started_at;
        if !facts[Fact::Continuations].is_known() || is_turn_of_step {
            facts.set(Fact::Continuations, 0);
        }
    }
}
