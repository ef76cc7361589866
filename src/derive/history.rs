//! What consecutive observations show: ages, generations, replies, errors and crashes.

use serde::{Deserialize, Serialize};

use super::failure_streak::FailureStreak;
use super::turn_tracker::TurnTracker;
use super::work_progress::WorkProgress;
use crate::facts::{
    AgentState, ConversationId, ErrorClass, Fact, Facts, Observation, ProcessId, SignedDuration, Time, UntilResult,
    hash_json, hash_without_whitespace,
};
use crate::rules::{Rules, Settings};

const MAX_POISONED_CONVERSATIONS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionHistory {
    pub(super) generation: u32,
    pub(super) conversation: Option<ConversationId>,
    /// The latest state, and when it was first observed.
    pub(super) state: Option<(AgentState, Time)>,
    /// The latest progress hash, and when it was first observed.
    progress: Option<(u64, Time)>,
    #[serde(rename = "reply")]
    reply_hash: Option<u64>,
    pub(super) replied_at: Option<Time>,
    pub(super) error: Option<TrackedError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failure_streak: Option<FailureStreak>,
    /// The agent was working or failing when it was last observed alive.
    #[serde(rename = "working")]
    pub(super) was_working: bool,
    #[serde(rename = "managed")]
    pub(super) is_managed: bool,
    /// The word hash of the text that genesis last started to type, until it is known to have been sent.
    #[serde(rename = "typed")]
    pub(super) typed_hash: Option<u64>,
    /// The same hash, if that text is a prompt that an interrupt returned to the input box.
    #[serde(rename = "returned")]
    pub(super) returned_prompt_hash: Option<u64>,
    pub(super) account: Option<String>,
    /// When a respawn last started a new conversation.
    pub(super) respawned_at: Option<Time>,
    /// The process that genesis itself terminated last.
    #[serde(rename = "ended")]
    pub(super) terminated: Option<TerminatedProcess>,
    crashes: Option<CrashHistory>,
    #[serde(rename = "poisoned", skip_serializing_if = "Vec::is_empty")]
    pub(super) poisoned_conversations: Vec<ConversationId>,
    pub(super) cwd: Option<String>,
    /// The ids of the open tasks that this conversation has inherited, and that its own transcript does not count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) carried_tasks: Vec<String>,
    /// The ids of the tasks that this conversation has changed since the user's last prompt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed_tasks: Vec<String>,
    /// When the session was first observed to be cut off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cut_off_at: Option<Time>,
    #[serde(skip)]
    pub(super) is_newly_cut_off: bool,
    /// The session will not be restored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_dismissed: bool,
    #[serde(rename = "conduct")]
    pub(super) turn_tracker: TurnTracker,
    /// The turn number of a headless run at the latest observation.
    #[serde(skip)]
    pub(super) headless_turn: Option<u32>,
    #[serde(skip_serializing_if = "WorkProgress::is_empty")]
    pub(super) work: WorkProgress,
    /// The agent was started with `--until`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_until: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_autonomous: bool,
    /// When the latest usage limit resets, and the model that reached it.
    #[serde(rename = "limit", skip_serializing_if = "Option::is_none")]
    usage_limit: Option<(Time, Option<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TerminatedProcess {
    pub process: ProcessId,
    #[serde(rename = "reaped")]
    pub is_reaped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct CrashHistory {
    #[serde(rename = "earlier")]
    earlier_count: u32,
    #[serde(rename = "latest")]
    latest_at: Time,
    process: ProcessId,
}

/// The latest error since the latest reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TrackedError {
    hash: u64,
    pub class: ErrorClass,
    #[serde(rename = "at")]
    pub occurred_at: Time,
    /// When the first error since that reply occurred.
    #[serde(rename = "first_at", default)]
    first_occurred_at: Option<Time>,
    #[serde(rename = "repeats")]
    repeat_count: u32,
    /// The error ended the latest turn.
    #[serde(rename = "stands")]
    pub is_current: bool,
    /// `cools_provider` was true at the latest observation.
    #[serde(rename = "cools")]
    pub causes_cooldown: bool,
    /// Another session of the account has had a reply since.
    #[serde(rename = "disproved")]
    pub is_disproved: bool,
}

impl SessionHistory {
    pub(super) fn apply_observation(&mut self, observation: &Observation, rules: &Rules, now: Time) {
        let facts = &observation.facts;
        let state = facts[Fact::State].parse_variant::<AgentState>();
        let error_class = facts[Fact::ErrorClass].parse_variant::<ErrorClass>();
        let has_error = error_class.is_some_and(|class| class != ErrorClass::None);

        let busy_since = self.state.filter(|(state, _)| *state == AgentState::Busy).map(|(_, since)| since);
        let is_prompted = self.turn_tracker.apply_observation(rules, observation, busy_since);
        if is_prompted {
            self.work = WorkProgress::default();
            self.carried_tasks.clear();
        }
        if let Some(changes) = &observation.task_changes {
            self.carried_tasks.retain(|id| !changes.is_replaced && !changes.ids.contains(id));
            self.changed_tasks.clone_from(&changes.ids);
        }
        // These two read the previous `state` and `progress`, so they come before the updates of those.
        self.update_crashes(observation, &rules.settings, now);
        self.update_reply(observation, state == Some(AgentState::Busy) || has_error, now);
        if self.state.map(|(state, _)| state) != state {
            self.state = state.map(|state| (state, now));
        }
        self.update_progress(observation, now);
        if let Some(class) = error_class {
            self.update_error(class, facts, now);
        }
        if state.is_some_and(|state| !matches!(state, AgentState::Exited | AgentState::Starting)) {
            self.was_working = state != Some(AgentState::Idle) || has_error;
        }
        self.was_working = facts[Fact::DiedAtWork].as_bool().unwrap_or(self.was_working);
        if state != Some(AgentState::Exited) {
            self.has_until = facts[Fact::UntilResult].is_known();
            self.is_autonomous = facts.has_value(Fact::Autonomous, true);
        }
        if let Some(resets_at) = facts[Fact::ResetsAt].as_time() {
            self.usage_limit = Some((resets_at, facts[Fact::Model].as_text().map(String::from)));
        }
        self.is_managed = facts[Fact::Managed].as_bool().unwrap_or(self.is_managed);
        update_if_known(&mut self.cwd, facts[Fact::Cwd].as_text());
        update_if_known(&mut self.account, facts[Fact::Account].as_text());
    }

    fn update_progress(&mut self, observation: &Observation, now: Time) {
        let observed = observation.progress_hash.map(|hash| hash_json((hash, observation.identity.process)));
        if self.progress.is_none_or(|(stored, _)| observed.is_some_and(|observed| observed != stored)) {
            self.progress = Some((observed.unwrap_or_default(), now));
        }
    }

    fn update_reply(&mut self, observation: &Observation, is_new_turn: bool, now: Time) {
        let is_first_observation = self.progress.is_none();
        let shows_new_reply =
            !is_first_observation && observation.reply_hash.is_some() && observation.reply_hash != self.reply_hash;
        let replied_at = observation.facts[Fact::RepliedAt].as_time().or(shows_new_reply.then_some(now));
        // A reply in the future was recorded before the clock went back.
        let replied_at = replied_at.filter(|replied_at| *replied_at <= now);
        // Identical text counts as a new reply only after a new turn, because a dialog or a restart hides the reply
        // temporarily.
        if observation.reply_hash.is_some() || is_new_turn {
            self.reply_hash = observation.reply_hash;
        }
        if replied_at.is_some() && replied_at != self.replied_at {
            self.replied_at = replied_at;
            self.error.take_if(|error| replied_at > Some(error.occurred_at));
        }
    }

    fn update_crashes(&mut self, observation: &Observation, settings: &Settings, now: Time) {
        let process = observation.identity.process;
        // A headless run has one process for all of its turns.
        let is_new_crash =
            !self.has_crashed(process) || (observation.identity.is_headless() && !self.has_state(AgentState::Exited));
        if observation.facts.has_value(Fact::Crashed, true) && is_new_crash {
            let recent = self.crashes.take().filter(|crashes| now - crashes.latest_at < settings.forget_after);
            let earlier_count = recent.map_or(0, |crashes| crashes.earlier_count + 1);
            self.crashes = Some(CrashHistory { earlier_count, latest_at: now, process });
        }
    }

    fn update_error(&mut self, class: ErrorClass, facts: &Facts, now: Time) {
        if class == ErrorClass::None {
            if let Some(error) = &mut self.error {
                error.is_current = false;
            }
            return;
        }
        let recorded_at = facts[Fact::ErrorAt].as_time();
        let text_hash = hash_without_whitespace(facts[Fact::ErrorText].as_text().unwrap_or_default());
        let hash = hash_json((class, text_hash, recorded_at));
        if !self.error.as_ref().is_some_and(|error| error.is_current && error.hash == hash) {
            let occurred_at = recorded_at.unwrap_or(now);
            let previous = self.error.take();
            self.error = Some(TrackedError {
                hash,
                class,
                occurred_at,
                first_occurred_at: previous.as_ref().and_then(|error| error.first_occurred_at).or(Some(occurred_at)),
                repeat_count: previous.filter(|error| error.class == class).map_or(1, |error| error.repeat_count + 1),
                is_current: true,
                causes_cooldown: false,
                is_disproved: false,
            });
        }
        if class == ErrorClass::Poisoned
            && let Some(conversation) = &self.conversation
            && !self.poisoned_conversations.contains(conversation)
        {
            self.poisoned_conversations.insert(0, conversation.clone());
            self.poisoned_conversations.truncate(MAX_POISONED_CONVERSATIONS);
        }
    }

    pub(super) fn begin_conversation(&mut self) {
        self.generation += 1;
        self.conversation = None;
        self.error = None;
        self.reply_hash = None;
        self.carried_tasks.clear();
        self.changed_tasks.clear();
        self.turn_tracker.begin_conversation();
    }

    /// Fills only the facts that are unknown, so that a saved state can override any of them.
    pub(super) fn fill_facts(&self, facts: &mut Facts, process: ProcessId, now: Time) {
        facts.set_if_unknown(Fact::StateFor, self.state.map(|(_, since)| now - since));
        facts.set_if_unknown(Fact::QuietFor, self.progress.map(|(_, since)| now - since));
        facts.set_if_unknown(Fact::RepliedAt, self.replied_at);
        if let Some(age) = facts[Fact::Age].as_duration()
            && let Some(respawned_at) = self.respawned_at.filter(|time| *time <= now)
        {
            facts.set(Fact::Age, age.min(now - respawned_at));
        }
        facts.set_if_unknown(Fact::Paused, false);
        let has_until =
            facts[Fact::UntilResult].parse_variant().is_some_and(|result: UntilResult| result != UntilResult::None);
        facts.set_if_unknown(Fact::Autonomous, self.is_autonomous || has_until);
        facts.set_if_unknown(Fact::ErrorMayLast, false);
        if let Some((resets_at, model)) = &self.usage_limit {
            facts.set_if_unknown(Fact::LimitResetsAt, *resets_at);
            facts.set_if_unknown(Fact::LimitedModel, model.as_deref());
        }
        let failing_for = self.error.as_ref().map(|error| now - error.first_occurred_at.unwrap_or(error.occurred_at));
        facts.set_if_unknown(Fact::FailingFor, failing_for.unwrap_or_default().max(SignedDuration::ZERO));
        facts.set_if_unknown(Fact::ResetsIn, facts[Fact::ResetsAt].as_time().map(|resets_at| resets_at - now));
        let count_earlier_crashes =
            |crashes: &CrashHistory| crashes.earlier_count + u32::from(crashes.process != process);
        facts.set_if_unknown(Fact::Crashes, self.crashes.as_ref().map_or(0, count_earlier_crashes));
        if self.terminated == Some(TerminatedProcess { process, is_reaped: true }) {
            facts.set(Fact::Crashed, false);
        }
        if let Some(error) =
            self.error.as_ref().filter(|error| error.is_current && facts.has_value(Fact::ErrorClass, error.class))
        {
            facts.set_if_unknown(Fact::ErrorAt, error.occurred_at);
            facts.set_if_unknown(Fact::ErrorAge, now - error.occurred_at);
            facts.set_if_unknown(Fact::ErrorRepeats, error.repeat_count);
        }
    }

    pub(super) fn reset_timers(&mut self, now: Time) {
        if let Some((_, since)) = &mut self.state {
            *since = now;
        }
        if let Some((_, since)) = &mut self.progress {
            *since = now;
        }
        if let Some(error) = &mut self.error {
            error.occurred_at = error.occurred_at.min(now);
        }
        self.replied_at.take_if(|replied_at| *replied_at > now);
        if let Some(streak) = &mut self.failure_streak {
            streak.started_at = streak.started_at.min(now);
            streak.failed_at = streak.failed_at.min(now);
        }
    }

    /// Returns those of `task_ids` that do not predate the user's last prompt.
    pub(super) fn filter_current_tasks(&self, task_ids: &[String]) -> Vec<String> {
        let is_current = |id: &&String| self.carried_tasks.contains(id) || self.changed_tasks.contains(id);
        task_ids.iter().filter(is_current).cloned().collect()
    }

    pub(super) fn has_state(&self, expected: AgentState) -> bool {
        self.state.is_some_and(|(state, _)| state == expected)
    }

    pub(super) fn has_crashed(&self, process: ProcessId) -> bool {
        self.crashes.as_ref().is_some_and(|crashes| crashes.process == process)
    }

    pub(super) fn has_terminated(&self, process: ProcessId) -> bool {
        self.terminated.is_some_and(|terminated| terminated.process == process)
    }
}

/// Replaces `stored` with `observed` if that is known, and allocates only if they differ.
fn update_if_known(stored: &mut Option<String>, observed: Option<&str>) {
    if observed.is_some() && stored.as_deref() != observed {
        *stored = observed.map(str::to_owned);
    }
}
