//! Tracks a series of `transient` or `other` errors, across the conversations that genesis tries in order to end it.
//!
//! Such an error can occur in the middle of a reply, so only a tool call or a completed turn ends the series.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::TrackedSession;
use crate::facts::{AgentState, ConversationId, ErrorClass, Fact, Facts, Observation, Time};
use crate::rules::{AgentConfig, RespawnAction};

/// The error facts that a trial conversation takes from its predecessor.
const INHERITED_ERROR_FACTS: [Fact; 3] = [Fact::ErrorClass, Fact::ErrorSignature, Fact::ErrorText];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FailureStreak {
    pub started_at: Time,
    /// The time of the latest error outside a trial.
    pub failed_at: Time,
    /// Another conversation of the account has had a reply since `failed_at`.
    has_reply_elsewhere: bool,
    /// A trial has started since `failed_at`. Its result takes precedence over replies in other sessions, which may use
    /// another model.
    has_trial: bool,
    is_isolated: bool,
    /// A trial did not start, because the conversation could not have been reopened.
    is_irreversible: bool,
    predecessor: Option<Predecessor>,
}

/// The failing conversation that a respawn has replaced, or is about to replace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Predecessor {
    conversation: ConversationId,
    #[serde(with = "crate::facts::stored_path")]
    inherited_handoff: Option<PathBuf>,
    carried_tasks: Vec<String>,
    replied_at: Option<Time>,
    /// The values of `INHERITED_ERROR_FACTS`, if the successor is a trial.
    trial_error: Option<[String; 3]>,
}

impl TrackedSession {
    /// Starts, continues or ends the series, after the history has applied `observation`.
    pub(super) fn update_failure_streak(&mut self, observation: &Observation) {
        let facts = &observation.facts;
        let trial_start =
            self.history.failure_streak.as_ref().filter(|_| self.is_in_trial()).map(|streak| streak.failed_at);
        if let Some(failed_at) = trial_start {
            if self.is_prompted_after(failed_at) {
                self.history.failure_streak = None;
            }
            return;
        }
        let history = &mut self.history;
        let has_completed_turn =
            facts.has_value(Fact::State, AgentState::Idle) && facts.has_value(Fact::ErrorClass, ErrorClass::None);
        history.failure_streak.take_if(|streak| {
            let has_progressed =
                observation.activity.is_none_or(|activity| activity.tool_result_at > Some(streak.failed_at))
                    || facts.has_value(Fact::ToolRunning, true)
                    || has_completed_turn;
            has_progressed && history.replied_at > Some(streak.failed_at)
        });
        let is_retryable = |class| matches!(class, ErrorClass::Transient | ErrorClass::Other);
        let Some(error) = history.error.as_ref().filter(|error| error.is_current && is_retryable(error.class)) else {
            return;
        };
        let failed_at = error.occurred_at;
        let create_streak = || FailureStreak { started_at: failed_at, failed_at, ..FailureStreak::default() };
        let streak = history.failure_streak.get_or_insert_with(create_streak);
        if failed_at > streak.failed_at {
            streak.failed_at = failed_at;
            streak.is_isolated = std::mem::take(&mut streak.has_reply_elsewhere);
            streak.has_trial = false;
        }
    }

    /// Records the latest reply of the session's account, which may be the session's own.
    pub(super) fn record_account_reply(&mut self, replied_at: Option<Time>) {
        let (is_in_trial, own_replied_at) = (self.is_in_trial(), self.history.replied_at);
        let Some(streak) = &mut self.history.failure_streak else { return };
        let reply_elsewhere_at = match streak.has_trial {
            true => own_replied_at.filter(|_| is_in_trial),
            false => replied_at.filter(|time| Some(*time) != own_replied_at),
        };
        streak.has_reply_elsewhere |= reply_elsewhere_at > Some(streak.failed_at);
    }

    /// Records the conversation that `action` is about to replace, if `can_reopen` says that a later step may return to
    /// it. Of several consecutive ones, the first is kept.
    pub fn record_respawn_start(&mut self, action: &RespawnAction, can_reopen: bool, facts: &Facts) {
        if action.resume || action.reopen {
            return;
        }
        let create_predecessor = || {
            Some(Predecessor {
                conversation: facts[Fact::Conversation].as_text()?.into(),
                inherited_handoff: self.inherited_handoff.clone(),
                carried_tasks: self.history.carried_tasks.clone(),
                replied_at: self.history.replied_at,
                trial_error: None,
            })
        };
        let predecessor = self.get_predecessor().cloned().or_else(create_predecessor);
        let Some(streak) = &mut self.history.failure_streak else { return };
        let trial_error = action.trial.then(|| INHERITED_ERROR_FACTS.map(|fact| facts[fact].to_string()));
        let is_reversible = action.trial || (can_reopen && facts.has_value(Fact::CanReopen, true));
        streak.predecessor =
            predecessor.filter(|_| is_reversible).map(|predecessor| Predecessor { trial_error, ..predecessor });
        if action.trial {
            streak.has_trial = true;
            streak.has_reply_elsewhere = false;
            streak.is_isolated = false;
        }
    }

    /// Records that a respawn did not start its trial, because the conversation could not have been reopened.
    pub(super) fn record_refused_trial(&mut self) {
        if let Some(streak) = &mut self.history.failure_streak {
            streak.is_irreversible = true;
            streak.has_trial = false;
        }
    }

    /// Records that a prompt has put the trial conversation to work, which makes it the session's own.
    pub(super) fn adopt_trial(&mut self) {
        if self.is_in_trial()
            && let Some(streak) = &mut self.history.failure_streak
        {
            streak.predecessor = None;
        }
    }

    /// Starts the generation of the reopened predecessor, and restores its state.
    pub(super) fn restore_predecessor(&mut self) {
        let predecessor = self.history.failure_streak.as_mut().and_then(|streak| streak.predecessor.take());
        let Predecessor { inherited_handoff, carried_tasks, replied_at, .. } = predecessor.unwrap_or_default();
        self.start_next_generation();
        self.inherited_handoff = inherited_handoff;
        self.history.carried_tasks = carried_tasks;
        self.history.replied_at = replied_at;
        self.hooks.usage.clear_floor();
    }

    /// Returns `None` until the recorded conversation has been replaced.
    fn get_predecessor(&self) -> Option<&Predecessor> {
        let predecessor = self.history.failure_streak.as_ref()?.predecessor.as_ref()?;
        (self.get_conversation() != Some(&predecessor.conversation)).then_some(predecessor)
    }

    pub(super) fn is_in_trial(&self) -> bool {
        self.get_predecessor().is_some_and(|predecessor| predecessor.trial_error.is_some())
    }

    pub(super) fn fill_streak_facts(&self, agent: Option<&AgentConfig>, facts: &mut Facts) {
        let streak = self.history.failure_streak.as_ref();
        let predecessor = self.get_predecessor();
        facts.set_if_unknown(Fact::Predecessor, predecessor.map_or("", |predecessor| &predecessor.conversation));
        facts.set_if_unknown(Fact::ErrorIsolated, streak.is_some_and(|streak| streak.is_isolated));
        let can_reopen = agent.is_some_and(|agent| can_open_conversation(agent, facts))
            && facts[Fact::Conversation].is_known()
            && !streak.is_some_and(|streak| streak.is_irreversible);
        facts.set_if_unknown(Fact::CanReopen, can_reopen);
        // Whatever its result is, a trial neither finishes the work nor replaces the error that is being tested.
        let trial_error = predecessor.and_then(|predecessor| predecessor.trial_error.as_ref());
        if let Some(values) = trial_error.filter(|_| facts.has_value(Fact::State, AgentState::Idle)) {
            for (fact, value) in INHERITED_ERROR_FACTS.into_iter().zip(values) {
                facts.set(fact, value.as_str());
            }
        }
    }
}

/// Returns whether the session's client can open a conversation by its id, without ending any background work.
fn can_open_conversation(agent: &AgentConfig, facts: &Facts) -> bool {
    let can_restart_harmlessly = facts.has_value(Fact::CanRestart, true)
        && facts.has_value(Fact::Shells, 0)
        && !facts.has_value(Fact::Scheduled, true);
    agent.handover.resume.is_some() || (agent.command.resume.is_some() && can_restart_harmlessly)
}
