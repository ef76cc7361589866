//! Derives facts from an agent's screen, session file and transcript. The files take precedence, because a screen can
//! show arbitrary text.

use super::classification::{ErrorClassification, ErrorContext, ObservedError, set_error_facts};
use super::client::ClientStatus;
use super::last_reply::LastReply;
use super::screen::{ParsedScreen, ScreenError};
use super::tracking::{RecordedError, TranscriptTail, TurnStatus};
use crate::facts::{
    AgentState, DialogKind, EndedBy, ErrorClass, Fact, Facts, TaskChanges, Time, TranscriptActivity, hash_json,
    hash_leading_letters,
};
use crate::rules::Rules;

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionEvidence<'a> {
    pub screen: Option<&'a ParsedScreen>,
    pub status: Option<&'a ClientStatus>,
    pub tail: Option<&'a TranscriptTail>,
    /// The agent's teammates that have finished their work.
    pub idle_teammates: &'a [String],
    /// It is known that no shell runs below the agent.
    pub has_no_shell: bool,
    /// When the agent's process started.
    pub launched_at: Option<Time>,
    /// The time of the observation. An error without a timestamp is dated by its first observation.
    pub now: Option<Time>,
    /// The agent's `TZ`.
    pub time_zone: Option<&'a str>,
}

#[derive(Clone, Debug, Default)]
pub struct EvidenceResult {
    pub facts: Facts,
    /// A hash of the reply on the screen, if there is no transcript that gives the reply's time.
    pub reply_hash: Option<u64>,
    pub progress_hash: Option<u64>,
    pub tasks: Option<TaskChanges>,
    pub activity: Option<TranscriptActivity>,
}

pub fn evaluate_evidence(
    rules: &Rules,
    agent_id: &str,
    evidence: SessionEvidence,
    cache: &mut ErrorClassification,
) -> EvidenceResult {
    let SessionEvidence { screen, status, tail, .. } = evidence;
    let state = evidence.resolve_state();
    let mut facts = Facts::default();
    facts.set(Fact::State, state);
    evidence.set_activity_facts(state, &mut facts);
    facts.set(Fact::ScreenTail, screen.map(|screen| screen.tail.as_str()));
    facts.set(Fact::Conversation, status.map(|status| status.conversation.as_str()));
    if let Some(tail) = tail {
        // A reply from before the launch, or before the latest `/model`, does not identify the current model.
        if tail.replied_at >= evidence.launched_at.max(tail.model_chosen_at) {
            facts.set(Fact::Model, tail.model.as_deref());
            facts.set(Fact::ModelChanged, tail.model_chosen_at > evidence.launched_at);
        }
        facts.set(Fact::RepliedAt, tail.replied_at);
        facts.set(Fact::ContextTokens, tail.context_tokens);
        facts.set(Fact::ContextWindow, tail.context_window);
        let to_percent = |(tokens, window)| (100.0 * f64::from(tokens) / f64::from(window)).round().min(100.0);
        facts.set(Fact::ContextUsed, tail.context_tokens.zip(tail.context_window).map(to_percent));
    }

    let activity = tail.map(|tail| tail.set_facts(&mut facts));
    facts.set(Fact::EndedBy, evidence.get_ended_by(state));
    if let Some(screen) = screen {
        if tail.is_none() {
            LastReply::set_facts(screen.last_reply.as_ref(), &mut facts);
        }
        facts.set_if_unknown(Fact::Continuations, screen.continuation_count);
    }
    if screen.is_some_and(|screen| screen.has_wrap_up_notice) {
        facts.set(Fact::WrappedUp, true);
    }

    let context = ErrorContext { now: evidence.now, time_zone: evidence.time_zone, screen };
    let clear_error = |facts: &mut Facts| set_error_facts(facts, ErrorClass::None, "", "", false);
    match evidence.get_turn_outcome(state) {
        TurnOutcome::Unknown => {}
        TurnOutcome::NoError => {
            cache.forget_error();
            clear_error(&mut facts);
        }
        TurnOutcome::ScreenError(ScreenError { text, is_certain, .. }) => {
            cache.update_from_error(rules, agent_id, ObservedError { text, ..ObservedError::default() }, context);
            if *is_certain || cache.has_signature() {
                cache.set_facts(text, false, &mut facts);
            } else {
                clear_error(&mut facts);
            }
        }
        TurnOutcome::TranscriptError(error) => {
            cache.set_recorded_error_facts(rules, agent_id, error.into(), context, &mut facts);
            facts.set(Fact::ErrorRepeats, error.repeat_count);
        }
    }

    let has_only_screen = tail.is_none_or(|tail| tail.turn.is_none());
    let trusts_screen_reply = has_only_screen && facts.has_value(Fact::ErrorClass, ErrorClass::None);
    let progress = (
        screen.filter(|screen| !screen.is_end_hidden).map(|screen| screen.progress_hash),
        tail.and_then(|tail| tail.progressed_at),
    );
    EvidenceResult {
        facts,
        reply_hash: screen.and_then(|screen| screen.reply_hash).filter(|_| trusts_screen_reply),
        tasks: tail.and_then(TranscriptTail::get_task_changes),
        activity,
        progress_hash: (progress != (None, None)).then(|| hash_json(progress)),
    }
}

/// How the latest turn ended. A turn that is still running is `NoError`.
enum TurnOutcome<'a> {
    Unknown,
    NoError,
    ScreenError(&'a ScreenError),
    TranscriptError(&'a RecordedError),
}

impl<'a> SessionEvidence<'a> {
    /// Whether nothing has happened in the conversation since this process resumed it.
    fn predates_launch(&self) -> bool {
        self.tail
            .and_then(|tail| tail.progressed_at)
            .zip(self.launched_at)
            .is_some_and(|(moved_at, launched_at)| moved_at < launched_at)
    }

    fn get_turn_status(&self) -> Option<TurnStatus> {
        if self.predates_launch() { Some(TurnStatus::Ended) } else { self.tail?.turn }
    }

    /// Returns who ended the latest turn, or `None` if this process has had no turn.
    fn get_ended_by(&self, state: Option<AgentState>) -> Option<EndedBy> {
        let read_from_screen = || self.screen?.has_turn_summary.then_some(EndedBy::Agent);
        let ended_by = self.tail.map_or_else(read_from_screen, TranscriptTail::get_ended_by);
        ended_by.filter(|_| state == Some(AgentState::Idle) && !self.predates_launch())
    }

    fn resolve_state(&self) -> Option<AgentState> {
        let is_turn_open = self.get_turn_status().map(|turn| turn == TurnStatus::Open);
        let screen_state = self.screen.and_then(|screen| screen.state);
        match (self.status.and_then(|status| status.state), screen_state) {
            // The client does not record every menu, and updates the session file shortly after a turn starts.
            (Some(AgentState::Idle), Some(AgentState::Waiting)) => screen_state,
            (Some(AgentState::Idle), Some(AgentState::Busy)) if is_turn_open != Some(false) => screen_state,
            // The session file also says `busy` while a subagent or a teammate is running.
            (Some(AgentState::Busy), Some(AgentState::Idle))
                if is_turn_open == Some(false) || self.has_only_teammates_running(is_turn_open) =>
            {
                screen_state
            }
            (Some(recorded), _) => Some(recorded),
            // The client shows no spinner while it streams text. An open turn alone is not sufficient, because Esc can
            // leave a turn open permanently.
            (None, Some(AgentState::Idle)) if is_turn_open == Some(true) && self.screen?.is_unfinished => {
                Some(AgentState::Busy)
            }
            (None, None) if self.screen.is_none_or(|screen| screen.is_end_hidden) => {
                is_turn_open.map(|is_open| if is_open { AgentState::Busy } else { AgentState::Idle })
            }
            (None, shown) => shown,
        }
    }

    /// Whether only teammates are running. A conversation without a turn can have the teammates of its predecessor.
    fn has_only_teammates_running(&self, is_turn_open: Option<bool>) -> bool {
        is_turn_open.is_none()
            && self.screen.is_some_and(|screen| !screen.agent_rows.is_empty() && !screen.is_unfinished)
    }

    /// Counts the running subagents, teammates and tasks. A teammate in its own pane keeps its footer row after it has
    /// finished.
    fn count_background_work(&self, screen: &ParsedScreen, state: Option<AgentState>) -> u32 {
        let finished =
            screen.agent_rows.iter().filter(|(name, is_working)| *is_working && self.idle_teammates.contains(name));
        let is_busy_for_others =
            state == Some(AgentState::Idle) && self.status.and_then(|status| status.state) == Some(AgentState::Busy);
        let has_unlisted_work = is_busy_for_others && screen.agent_rows.is_empty();
        screen.background_count.saturating_sub(finished.count() as u32).max(has_unlisted_work.into())
    }

    fn get_turn_outcome(&self, state: Option<AgentState>) -> TurnOutcome<'a> {
        let dialog_error =
            self.screen.filter(|screen| screen.is_error_in_dialog).and_then(|screen| screen.error.as_ref());
        if let Some(screen_error) = dialog_error {
            return TurnOutcome::ScreenError(screen_error);
        }
        let reply_prefix_hash = self.tail.and_then(|tail| tail.reply_prefix_hash);
        let screen_error = self.screen.and_then(|screen| screen.error.as_ref());
        let screen_error = screen_error.filter(|error| reply_prefix_hash != Some(hash_leading_letters(&error.text)));
        match (state, self.get_turn_status()) {
            (Some(AgentState::Idle), Some(TurnStatus::Ended))
                if let Some(error) = screen_error.filter(|error| self.is_unrecorded_failure(error)) =>
            {
                TurnOutcome::ScreenError(error)
            }
            (Some(AgentState::Busy), _)
            | (_, Some(TurnStatus::Ended))
            | (Some(AgentState::Waiting), Some(TurnStatus::Open)) => TurnOutcome::NoError,
            (_, Some(TurnStatus::Failed)) => self
                .tail
                .and_then(|tail| tail.failure.as_ref())
                .map_or(TurnOutcome::Unknown, TurnOutcome::TranscriptError),
            (None, _) => TurnOutcome::Unknown,
            // There is no transcript, or the row that ends the turn has not been written yet.
            (Some(_), None | Some(TurnStatus::Open)) => {
                screen_error.map_or(TurnOutcome::NoError, TurnOutcome::ScreenError)
            }
        }
    }

    /// Whether `error` has rejected a prompt before its turn started, although the latest recorded turn has succeeded.
    fn is_unrecorded_failure(&self, error: &ScreenError) -> bool {
        let has_recorded_reply = self.tail.is_some_and(TranscriptTail::has_final_text);
        error.is_certain && error.follows_prompt && has_recorded_reply && !self.predates_launch()
    }

    fn set_activity_facts(&self, state: Option<AgentState>, facts: &mut Facts) {
        let screen = self.screen.filter(|screen| screen.input.is_some());
        let status = self.status;
        facts.set(Fact::Input, screen.and_then(|screen| screen.input));
        facts.set(Fact::Retrying, screen.map(|screen| screen.is_retrying));

        let dialog = status
            .and_then(|status| status.dialog.as_deref())
            .or_else(|| screen?.dialog.as_deref())
            .unwrap_or(DialogKind::Dialog.into());
        facts.set(Fact::WaitingFor, state.map(|state| if state == AgentState::Waiting { dialog } else { "" }));
        let dialog_text = screen.and_then(|screen| screen.dialog_text.as_deref());
        facts.set(
            Fact::DialogText,
            state.and_then(|state| if state == AgentState::Waiting { dialog_text } else { Some("") }),
        );

        // The client may write a call's row only when the call returns, so either source is sufficient.
        let has_pending_call = self.tail.filter(|_| !self.predates_launch()).map(TranscriptTail::is_tool_running);
        let is_tool_running = has_pending_call
            .max(screen.map(|screen| screen.is_tool_running || (screen.shows_command && !self.has_no_shell)));
        facts.set(
            Fact::ToolRunning,
            state.and_then(|state| if state == AgentState::Busy { is_tool_running } else { Some(false) }),
        );

        // The session file says `busy` while a subagent runs, so `idle` implies that no subagent is running.
        let idle_status = status.filter(|status| status.state == Some(AgentState::Idle));
        let shells = idle_status.map(|status| u32::from(status.has_shells));
        facts.set(
            Fact::Background,
            screen.map(|screen| self.count_background_work(screen, state)).or(idle_status.map(|_| 0)),
        );
        facts.set(Fact::Shells, screen.map(|screen| screen.shell_count).max(shells));
        facts.set(Fact::TasksOpen, self.tail.and_then(TranscriptTail::count_open_tasks));

        // The footer shows a new mode immediately, and the transcript only with the next prompt.
        let recorded_mode = || self.tail.filter(|_| !self.predates_launch())?.permission_mode.as_deref();
        facts.set(
            Fact::PermissionMode,
            screen.and_then(|screen| screen.permission_mode.as_deref()).or_else(recorded_mode),
        );
    }
}
