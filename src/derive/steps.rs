//! Records the effects of genesis's own steps in a session's history, and answers what a step needs to know of it.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::TerminatedProcess;
use super::{IdentityChange, TrackedSession};
use crate::facts::{AgentState, ConversationId, EndedBy, Fact, Facts, InputBox, ProcessId, Time};
use crate::rules::{ActionKind, Settings};
use crate::step::{ConversationChange, OwnDraft, PendingReply, StepEffect, StepResult, WorkCheckResult};

/// The conversation that a respawn has replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplacedConversation {
    pub agent: String,
    pub conversation: Option<ConversationId>,
    pub cwd: Option<String>,
    /// The handoff that its successor received.
    #[serde(serialize_with = "crate::facts::stored_path::serialize_lossy")]
    pub handoff: Option<PathBuf>,
}

/// Returns whether the input box is empty, or contains only text that genesis typed.
pub fn has_no_user_draft(facts: &Facts) -> bool {
    facts.has_value(Fact::Input, InputBox::Empty) || facts.has_value(Fact::OwnDraft, true)
}

impl TrackedSession {
    /// Returns the word hash of the text that genesis last started to type, until it is known to have been sent.
    pub fn get_typed_hash(&self) -> Option<u64> {
        self.history.typed_hash
    }

    pub fn set_typed_hash(&mut self, typed_hash: Option<u64>) {
        self.history.typed_hash = typed_hash;
    }

    pub fn get_own_draft(&self) -> Option<OwnDraft> {
        let hash = self.history.typed_hash?;
        let is_returned = self.history.returned_prompt_hash == Some(hash);
        Some(if is_returned { OwnDraft::ReturnedPrompt(hash) } else { OwnDraft::Typed(hash) })
    }

    /// Returns whether genesis has asked the agent to stop, or stopped it, and nobody has prompted it since.
    pub fn is_cut_short(&self) -> bool {
        self.hooks.is_cut_short
    }

    /// Returns whether genesis has asked the agent to stop since the conversation started or was compacted.
    pub fn was_asked_to_stop(&self) -> bool {
        self.hooks.was_asked_to_stop
    }

    /// Returns whether the agent is working or failing, or has stopped only because genesis asked it to.
    pub fn is_unfinished(&self, facts: &Facts) -> bool {
        let is_prompt_returned = self.history.returned_prompt_hash.is_some() && facts.has_value(Fact::OwnDraft, true);
        self.history.was_working || self.hooks.is_cut_short || is_prompt_returned
    }

    /// Returns whether the current conversation was never observed to be poisoned.
    pub fn is_resumable(&self, facts: &Facts) -> bool {
        let conversation = self.resolve_conversation(facts);
        !self.history.poisoned_conversations.iter().any(|poisoned| Some(poisoned.as_str()) == conversation)
    }

    /// Describes the current conversation, for a respawn that is about to replace it.
    pub fn describe_conversation(&self, facts: &Facts) -> ReplacedConversation {
        ReplacedConversation {
            agent: self.identity.agent.clone(),
            conversation: self.resolve_conversation(facts).map(ConversationId::from),
            cwd: facts[Fact::Cwd].as_text().map(str::to_owned),
            handoff: None,
        }
    }

    fn resolve_conversation<'a>(&'a self, facts: &'a Facts) -> Option<&'a str> {
        facts[Fact::Conversation].as_text().or(self.get_conversation())
    }

    pub fn record_check(&mut self, check: &WorkCheckResult, settings: &Settings) {
        let has_transcript = self.identity.transcript.is_some();
        let worked_at = has_transcript.then_some(self.history.turn_tracker.activity.tool_result_at);
        self.history.work.apply_check(check, worked_at, settings.keep_work_states);
    }

    /// Restarts `loop.repeats_since_step` and `loop.compactions_since_step` from zero.
    pub fn reset_loop_counts(&mut self) {
        self.history.turn_tracker.record_step();
    }

    /// Records that genesis has ended the turn, for a rule or for the user, and whether another step follows.
    pub fn record_stop(&mut self, is_for_rule: bool, has_next_step: bool, now: Time) {
        let ended_by = match (is_for_rule, has_next_step) {
            (false, _) => EndedBy::Person,
            (true, true) => EndedBy::Genesis,
            (true, false) => EndedBy::Rule,
        };
        self.history.turn_tracker.record_stop(ended_by, now);
    }

    /// Attributes the ended turn in `facts` to the latest `record_stop`, which came after they were derived.
    pub fn attribute_turn_to_stop(&mut self, facts: &mut Facts) {
        facts.set(Fact::EndedBy, self.history.turn_tracker.apply_stop());
    }

    /// Records that a hook reply with `handoff` was queued. The successor of a crashed conversation inherits it.
    /// `had_predecessor` says whether there was such a conversation when the hook was called.
    pub fn record_queued_handoff(&mut self, handoff: &Path, had_predecessor: bool) {
        if self.hooks.previous_transcript.take().is_some() || had_predecessor {
            self.inherited_handoff = Some(handoff.to_owned());
        }
    }

    /// Records that a hook's response has delivered `pending` to the agent.
    pub fn record_delivery(&mut self, pending: &PendingReply, now: Time) {
        let has_next_step = pending.job_id.is_some();
        self.hooks.is_cut_short |= has_next_step;
        self.hooks.was_asked_to_stop |= self.hooks.is_cut_short;
        if pending.reply.ends_turn {
            self.record_stop(pending.rule.is_some(), has_next_step, now);
        } else if pending.is_recovery {
            self.hooks.recovered_at = Some(now);
        } else {
            self.hooks.noticed_at = Some(now);
        }
    }

    /// Records the `effect` of an intervention of `kind`, which was requested for `process` and `generation`.
    pub fn record_intervention(
        &mut self,
        kind: ActionKind,
        effect: &StepEffect,
        (process, generation): (ProcessId, u32),
        now: Time,
    ) -> IdentityChange {
        let returned_prompt_hash = match effect {
            StepEffect::Interrupted { returned_prompt_hash, .. } => *returned_prompt_hash,
            _ => None,
        };
        // `choose` and `interrupt` do not clear text that an earlier step left in the input box.
        if returned_prompt_hash.is_some() || !matches!(kind, ActionKind::Choose | ActionKind::Interrupt) {
            self.history.typed_hash = returned_prompt_hash;
            self.history.returned_prompt_hash = returned_prompt_hash;
        }
        let is_reaped = kind == ActionKind::Reap;
        if is_reaped || effect.as_respawn().is_some_and(|respawn| respawn.is_restarted) {
            self.history.terminated = Some(TerminatedProcess { process, is_reaped });
        }
        match (kind, effect) {
            (ActionKind::Respawn, StepEffect::None) => self.record_refused_trial(),
            (ActionKind::Nudge, _) => self.record_nudge(),
            _ if *effect.get_conversation_change() == ConversationChange::Reopened => {
                self.restore_predecessor();
                return IdentityChange { is_replaced: false, is_new_generation: true };
            }
            _ => {}
        }
        let open_task_ids = effect.get_conversation_change().get_open_task_ids();
        // The successor's start hook may have started the generation already.
        let is_new_generation = open_task_ids.is_some() && self.history.generation == generation;
        if let Some(open_task_ids) = open_task_ids {
            self.history.respawned_at = Some(now);
            let current_tasks = self.history.filter_current_tasks(open_task_ids);
            if is_new_generation {
                self.start_next_generation();
            }
            self.inherited_handoff = self.get_handoff_path().map(Path::to_owned);
            self.history.carried_tasks = current_tasks;
        }
        if let ConversationChange::Rewound { .. } = effect.get_conversation_change() {
            self.hooks.usage.clear_floor();
        }
        IdentityChange { is_replaced: false, is_new_generation }
    }

    fn record_nudge(&mut self) {
        self.adopt_trial();
        // On a screen an error has no time, and the retry may fail with the same text before any pass observes its turn.
        let is_screen_retry = self.identity.transcript.is_none() && self.history.failure_streak.is_some();
        if let Some(error) = self.history.error.as_mut().filter(|_| is_screen_retry) {
            error.is_current = false;
        }
    }

    /// Returns whether the turn that was running at `time` may still be running.
    pub fn may_be_in_turn_of(&self, time: Time, facts: &Facts) -> bool {
        matches!(facts[Fact::State].parse_variant(), None | Some(AgentState::Busy))
            && self.get_turn_started_at() <= Some(time)
    }

    /// Infers the result of an abandoned step of `kind` from the session's state. Returns `None` if no effect is
    /// visible.
    pub fn infer_step_result(&self, kind: ActionKind, started_at: Time, facts: &Facts) -> Option<StepResult> {
        let has_later_turn = self.get_turn_started_at() > Some(started_at);
        let has_started_turn =
            facts.has_value(Fact::State, AgentState::Busy) || has_later_turn || self.has_replied_after(started_at);
        let (effect, evidence) = match kind {
            ActionKind::Nudge if has_started_turn => (StepEffect::Prompted, "The agent has started a turn since."),
            ActionKind::Compact if has_started_turn => (StepEffect::None, "The agent has started a turn since."),
            ActionKind::Interrupt if facts.has_value(Fact::State, AgentState::Idle) => {
                let effect = StepEffect::Interrupted {
                    returned_prompt_hash: self.history.typed_hash.filter(|_| facts.has_value(Fact::OwnDraft, true)),
                    ends_level: has_later_turn
                        || facts.has_value(Fact::Attended, true)
                        || facts.has_value(Fact::EndedBy, EndedBy::Agent),
                };
                (effect, "The turn has ended since.")
            }
            _ => return None,
        };
        Some(StepResult { detail: format!("genesis was stopped during the step. {evidence}"), effect })
    }
}
