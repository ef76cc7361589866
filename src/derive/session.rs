//! The stored state from which one session's facts are derived.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::work_progress::WorkProgress;
use super::{ActiveSteps, HookState, SessionHistory};
use crate::facts::{AgentState, ConversationId, CutOff, Fact, Facts, ProcessId, SessionIdentity, TerminalId, Time};
use crate::step::PreviousTranscript;

/// It is stored as part of the session's JSON row, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TrackedSession {
    pub identity: SessionIdentity,
    pub name: String,
    pub history: SessionHistory,
    #[serde(skip_serializing_if = "HookState::is_empty")]
    pub hooks: HookState,
    /// Why facts could not be read. Each cause is reported once in a conversation.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub faults: BTreeSet<String>,
    /// The path of the latest handoff, and when it was written.
    #[serde(with = "crate::facts::stored_path")]
    pub handoff: Option<(PathBuf, Time)>,
    /// The handoff that the current conversation started with.
    #[serde(rename = "inherits", with = "crate::facts::stored_path")]
    pub inherited_handoff: Option<PathBuf>,
    /// The respawn that started the conversation types that handoff.
    #[serde(rename = "handoff_is_typed")]
    pub is_handoff_typed: bool,
    /// The process whose launch file has been written.
    #[serde(rename = "launch_saved")]
    pub saved_launch_process: Option<ProcessId>,
}

/// What an observation or a hook report has changed in a session's identity.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct IdentityChange {
    /// The process or the conversation has been replaced.
    pub is_replaced: bool,
    /// A generation has started, which may be the session's first.
    pub is_new_generation: bool,
}

impl TrackedSession {
    pub fn new(identity: SessionIdentity) -> TrackedSession {
        TrackedSession { identity, ..TrackedSession::default() }
    }

    pub fn get_generation(&self) -> u32 {
        self.history.generation
    }

    pub fn get_conversation(&self) -> Option<&str> {
        self.history.conversation.as_deref()
    }

    /// Returns the account. A session with an unknown account counts as its own account, named by its key.
    pub fn get_account(&self) -> &str {
        self.history.account.as_deref().unwrap_or(&self.identity.key)
    }

    pub fn get_handoff_path(&self) -> Option<&Path> {
        self.handoff.as_ref().map(|(path, _)| path.as_path())
    }

    /// Returns the conversation that crashed or awaits a manual restart, until its successor has received the handoff.
    pub fn get_previous_transcript(&self) -> Option<&PreviousTranscript> {
        self.hooks.previous_transcript.as_ref()
    }

    /// Returns when a hook last delivered the recovery context.
    pub fn get_recovered_at(&self) -> Option<Time> {
        self.hooks.recovered_at
    }

    pub fn get_turn_started_at(&self) -> Option<Time> {
        self.history.turn_tracker.activity.turn_started_at
    }

    /// Returns the turn number of a headless run at the latest observation.
    pub fn get_headless_turn(&self) -> Option<u32> {
        self.history.headless_turn
    }

    /// Returns whether the latest observation found the agent in `state`.
    pub fn has_state(&self, state: AgentState) -> bool {
        self.history.has_state(state)
    }

    pub fn is_busy_according_to_hooks(&self) -> bool {
        self.hooks.state == Some(AgentState::Busy)
    }

    /// Returns whether the latest observation found the agent working or failing, or its hooks report a turn.
    pub fn is_working(&self) -> bool {
        self.history.was_working || self.is_busy_according_to_hooks()
    }

    pub fn has_hook_reports(&self) -> bool {
        self.hooks.caller.is_some()
    }

    /// Returns whether genesis itself has terminated the current process.
    pub fn is_terminated(&self) -> bool {
        self.history.has_terminated(self.identity.process)
    }

    /// Returns whether the session is managed, or has a saved launch file.
    pub fn is_supervised(&self) -> bool {
        self.history.is_managed || self.saved_launch_process.is_some()
    }

    pub fn is_cut_off(&self) -> bool {
        self.history.cut_off_at.is_some()
    }

    /// Returns `true` once, after the observation that first found the session cut off.
    pub fn take_is_newly_cut_off(&mut self) -> bool {
        std::mem::take(&mut self.history.is_newly_cut_off)
    }

    pub fn has_exited_cleanly(&self) -> bool {
        self.has_state(AgentState::Exited) && !self.history.has_crashed(self.identity.process)
    }

    pub fn get_exited_at(&self) -> Option<Time> {
        self.history.state.filter(|(state, _)| *state == AgentState::Exited).map(|(_, exited_at)| exited_at)
    }

    pub fn get_cut_off_at(&self) -> Option<Time> {
        self.history.cut_off_at
    }

    /// Resets the timers after a gap between passes, because unobserved time is no evidence of inactivity.
    pub fn reset_timers(&mut self, now: Time) {
        self.history.reset_timers(now);
    }

    /// Records that the agent has moved to `terminal`, which changes the session's key.
    pub fn move_to_terminal(&mut self, terminal: &TerminalId) {
        self.identity.key = terminal.to_session_key();
        self.identity.terminal = Some(terminal.clone());
        self.history.cut_off_at = None;
    }

    /// Returns the facts that are known from stored state, without an observation.
    pub fn build_stored_facts(&self, now: Time) -> Facts {
        let mut facts = Facts::default();
        self.fill_stored_facts(&mut facts, now);
        facts
    }

    /// Like `build_stored_facts`, with the latest observed `session.cwd` and `session.managed`.
    pub fn build_unobserved_facts(&self, now: Time) -> Facts {
        let mut facts = self.build_stored_facts(now);
        facts.set(Fact::Cwd, self.history.cwd.as_deref());
        facts.set(Fact::Managed, self.history.is_managed);
        facts
    }

    pub(super) fn fill_stored_facts(&self, facts: &mut Facts, now: Time) {
        facts.set(Fact::Name, self.name.as_str());
        facts.set_if_unknown(Fact::Agent, Some(self.identity.agent.as_str()).filter(|agent| !agent.is_empty()));
        facts.set_if_unknown(Fact::CutOff, CutOff::No);
        facts.set_if_unknown(Fact::Headless, self.identity.is_headless());
        facts.set_if_unknown(Fact::Generation, self.history.generation);
        let is_successor = self.inherited_handoff.is_some() || self.hooks.previous_transcript.is_some();
        facts.set_if_unknown(Fact::Successor, is_successor);
        facts.set_if_unknown(Fact::InTrial, self.is_in_trial());
        self.hooks.fill_facts(facts, self.identity.process, now);
        if let Some((path, written_at)) = &self.handoff {
            facts.set_if_unknown(Fact::HandoffPath, &*path.to_string_lossy());
            facts.set_if_unknown(Fact::HandoffAge, now - *written_at);
        }
    }

    /// Replaces the session's identity with `identity`, and its conversation with the one in `facts`.
    pub(super) fn update_identity(
        &mut self,
        identity: &SessionIdentity,
        facts: &Facts,
        steps: ActiveSteps,
    ) -> IdentityChange {
        let is_first = self.history.generation == 0;
        let is_new_process = !is_first && self.identity.process != identity.process;
        // The files of a process that genesis terminated do not identify its successor's conversation.
        let conversation =
            facts[Fact::Conversation].as_text().filter(|_| !self.history.has_terminated(identity.process));
        let is_new_conversation = match (self.get_conversation(), conversation) {
            (Some(stored), Some(observed)) => stored != observed,
            (None, _) => is_new_process && !self.is_terminated(),
            (Some(_), None) => false,
        };
        let change = IdentityChange {
            is_replaced: is_new_process || is_new_conversation,
            is_new_generation: is_first || is_new_conversation,
        };
        let is_caused_by_genesis = steps.is_in_transition || self.is_terminated();
        if is_new_process {
            self.hooks.previous_transcript =
                if is_caused_by_genesis { None } else { self.find_crashed_transcript(&identity.agent) };
            self.hooks.begin_process(is_new_conversation);
        }
        if change.is_new_generation {
            self.start_next_generation();
        }
        if change.is_replaced && !is_caused_by_genesis {
            self.history.turn_tracker.reset();
            self.history.work = WorkProgress::default();
            self.history.failure_streak = None;
        }
        if conversation.is_some() && conversation != self.get_conversation() {
            self.history.conversation = conversation.map(ConversationId::from);
        }
        if self.identity != *identity {
            // A hook may have reported a transcript that the observer cannot find.
            let stored_transcript = self.identity.transcript.take().filter(|_| !change.is_replaced);
            self.identity =
                SessionIdentity { transcript: identity.transcript.clone().or(stored_transcript), ..identity.clone() };
        }
        change
    }

    /// Returns the transcript of the current process if that has crashed, and `next_agent` is the same client.
    fn find_crashed_transcript(&self, next_agent: &str) -> Option<PreviousTranscript> {
        let process = self.identity.process;
        let has_no_end_event =
            self.hooks.hooked_process == Some(process) && self.hooks.state != Some(AgentState::Exited);
        let has_crashed = has_no_end_event || self.history.has_crashed(process);
        if has_crashed && next_agent == self.identity.agent { self.to_previous_transcript() } else { None }
    }

    /// Returns the current conversation as the predecessor of another, if it has a transcript.
    pub(super) fn to_previous_transcript(&self) -> Option<PreviousTranscript> {
        let transcript = self.identity.transcript.clone()?;
        Some(PreviousTranscript { transcript, inherited_handoff: self.inherited_handoff.clone() })
    }

    pub(super) fn start_next_generation(&mut self) {
        self.history.begin_conversation();
        self.hooks.begin_conversation();
        self.inherited_handoff = None;
        self.faults.clear();
    }
}
