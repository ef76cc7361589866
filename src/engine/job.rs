//! A job: the execution of one level, one step at a time.
//!
//! ```text
//! Ready ──▶ Running(Prepare) ──▶ Prepared ──▶ Running(Perform) ──▶ Ready, for the next step
//!   ▲ │                             │            │       ▲
//!   │ ▼                             │            ▼       │ Finish
//! Blocked ◀─────────────────────────┘         Suspended ─┘          any state ──▶ Ended
//! ```

use serde::{Deserialize, Serialize};

use super::counter_key::CounterKey;
use super::effects::JobEffects;
use super::event::ToolCallFacts;
use crate::audit::HistoryEntry;
use crate::derive::ReplacedConversation;
use crate::facts::{HookEvent, JobId, ProcessId, RuleId, Time};
use crate::rules::{ActionKind, Rules};
use crate::step::{PreviousTranscript, StepPhase};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    /// `None` for the user's `genesis do`.
    pub rule: Option<RuleId>,
    pub actions: Vec<String>,
    /// The index in `actions` of the next or running step.
    #[serde(rename = "cursor")]
    pub step_index: usize,
    pub(super) state: JobState,
    pub(super) cause: JobCause,
    pub(super) progress: JobProgress,
    #[serde(skip_serializing_if = "JobEffects::is_empty")]
    pub(super) effects: JobEffects,
    /// The wait of the current step. It persists across retries until the step is done.
    pub(super) wait: Option<JobWait>,
    /// The number of steps that were started, which identifies each one's rate limit slots.
    #[serde(rename = "starts")]
    pub(super) start_count: usize,
    #[serde(rename = "dry")]
    pub(crate) is_dry_run: bool,
    pub(super) priority: i32,
    /// The job has not yet been counted against its rule's own `limit`.
    #[serde(rename = "opens_episode")]
    pub(super) counts_against_rule_limit: bool,
    pub(super) reason: String,
    #[serde(rename = "carry_on")]
    pub(super) should_continue: bool,
    /// The process and generation that the job applies to. `None` after its own respawn, until the successor is
    /// observed.
    #[serde(rename = "bound")]
    pub(super) binding: Option<(ProcessId, u32)>,
    /// Why the client refused to start a new conversation, so that it must be restarted.
    pub(super) refusal: Option<String>,
    /// Its respawn may have discarded the conversation, and has not delivered the handoff. The job then ignores its
    /// rule's condition, and cannot end without a notification.
    #[serde(rename = "owes_handoff")]
    pub(super) has_undelivered_handoff: bool,
    /// The successor's handoff must be typed, although a hook could deliver it.
    #[serde(rename = "must_type")]
    pub(super) must_type_handoff: bool,
    /// The id of the job whose rewind this one is the fallback for, and whose fleet rate limit slots it shares.
    #[serde(rename = "follows")]
    pub(super) rewind_job_id: Option<JobId>,
    /// The `before_respawn` event has been raised for the current step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_announced_respawn: bool,
    pub(super) entry: Option<HistoryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobState {
    #[default]
    Ready,
    /// `Perform` follows in the same decision, or else the step is prepared again.
    Prepared,
    /// The step cannot start, because of the blockers named in `blockers`.
    Blocked {
        #[serde(rename = "by")]
        blockers: Vec<String>,
        queue: Option<WaitQueue>,
    },
    Running {
        runner: ProcessId,
        step: ActiveStep,
    },
    /// A step that must be completed has no runner, and waits for `blockers`. Each pass requests `Finish`.
    Suspended {
        #[serde(rename = "by")]
        blockers: Vec<String>,
        step: ActiveStep,
    },
    /// The job takes no further step. It has failed, or is to be withdrawn for `withdrawal_reason`.
    Ended {
        #[serde(rename = "withdrawal")]
        withdrawal_reason: Option<String>,
    },
}

/// The only resource that a blocked job lacks, which the end of another job can free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WaitQueue {
    Worker,
    /// A slot in the rate limit counter with this key.
    Refund(CounterKey),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobCause {
    /// A level of an episode, or the user's `genesis do`.
    #[default]
    Direct,
    /// A hook event, whose values are retained for the job's later steps.
    Hook {
        event: HookEvent,
        source: String,
        tool: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tool_call: Option<ToolCallFacts>,
        #[serde(rename = "orphan")]
        previous_transcript: Option<PreviousTranscript>,
    },
    Schedule,
    /// The hooks have not ended the turn, so a key press must.
    #[serde(rename = "unheeded_end_turn")]
    IgnoredEndTurn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobProgress {
    #[default]
    New,
    /// The job is the session's only intervening job, if it has an intervention.
    Admitted,
    /// An intervention is done, so `when` is no longer evaluated.
    Performed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JobWait {
    #[serde(rename = "since")]
    pub started_at: Time,
    /// The blockers and failures that already have an audit row.
    #[serde(rename = "audited")]
    pub audited_keys: Vec<String>,
    #[serde(rename = "escalated")]
    pub is_escalated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ActiveStep {
    pub kind: ActionKind,
    pub phase: StepPhase,
    #[serde(rename = "since")]
    pub started_at: Time,
    /// The signature of the error that was current when the step started.
    #[serde(rename = "signature")]
    pub error_signature: Option<String>,
    /// The hash of the text that an earlier step may have left in the input box.
    #[serde(rename = "left_in_box")]
    pub previous_draft_hash: Option<u64>,
    /// The input box had no text of the user's when the step started.
    #[serde(rename = "had_free_box", default)]
    pub had_no_user_draft: bool,
    /// Recorded when a respawn starts, because its successor may be observed before the step ends.
    #[serde(rename = "replaces")]
    pub replaced_conversation: Option<Box<ReplacedConversation>>,
    /// The step restores a session that was cut off.
    #[serde(rename = "restores", default)]
    pub is_restore: bool,
    /// The step reopens the conversation or a copy. Any other conversation that the agent opens meanwhile is not the
    /// session's.
    #[serde(rename = "resumes", default)]
    pub is_resume: bool,
    /// If set, the job is withdrawn after this step.
    #[serde(rename = "withdrawal")]
    pub withdrawal_reason: Option<String>,
}

impl ActiveStep {
    pub fn is_irreversible(&self) -> bool {
        self.kind.is_irreversible() && self.phase != StepPhase::Prepare
    }

    /// Returns whether the step only presses keys, as opposed to ending a conversation or a process.
    pub fn uses_keyboard(&self) -> bool {
        self.kind.is_intervention() && !self.kind.is_irreversible()
    }
}

impl Job {
    /// Returns whether `step` of this job interrupts the turn with a key or a signal.
    pub(super) fn is_interrupt(&self, step: &ActiveStep) -> bool {
        step.kind == ActionKind::Interrupt || self.cause == JobCause::IgnoredEndTurn
    }

    pub fn get_current_action(&self) -> Option<&str> {
        self.actions.get(self.step_index).map(String::as_str)
    }

    pub fn get_runner(&self) -> Option<ProcessId> {
        if let JobState::Running { runner, .. } = self.state { Some(runner) } else { None }
    }

    /// Returns the names of the job's blockers.
    pub fn get_blockers(&self) -> &[String] {
        match &self.state {
            JobState::Blocked { blockers, .. } | JobState::Suspended { blockers, .. } => blockers,
            _ => &[],
        }
    }

    pub(super) fn get_queue(&self) -> Option<&WaitQueue> {
        if let JobState::Blocked { queue, .. } = &self.state { queue.as_ref() } else { None }
    }

    /// Returns the step that has started and not ended.
    pub(super) fn get_active_step(&self) -> Option<&ActiveStep> {
        match &self.state {
            JobState::Running { step, .. } | JobState::Suspended { step, .. } => Some(step),
            _ => None,
        }
    }

    pub(crate) fn get_wait_start(&self) -> Option<Time> {
        self.wait.as_ref().map(|wait| wait.started_at)
    }

    pub(crate) fn is_wait_escalated(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.is_escalated)
    }

    /// Returns whether a hook that was late or killed left this job, so that the next hook can continue it.
    pub(crate) fn is_unfinished_hook_job(&self) -> bool {
        let can_run_in_hook =
            self.get_active_step().is_some_and(|step| step.kind.is_passive() || step.kind.is_delivered_by_hook());
        matches!(self.cause, JobCause::Hook { .. }) && (can_run_in_hook || self.get_queue() == Some(&WaitQueue::Worker))
    }

    /// Returns the kinds of all of the job's actions.
    pub(super) fn iter_kinds(&self, rules: &Rules) -> impl Iterator<Item = ActionKind> {
        self.actions.iter().filter_map(|action| rules.get_action_kind(action))
    }

    pub(super) fn has_performed(&self) -> bool {
        self.progress == JobProgress::Performed
    }

    pub(super) fn find_next_intervention(&self, rules: &Rules) -> Option<(&str, ActionKind)> {
        let steps = self.actions.iter().skip(self.step_index);
        steps
            .filter_map(|action| Some((action.as_str(), rules.get_action_kind(action)?)))
            .find(|(_, kind)| kind.is_intervention())
    }

    pub(super) fn set_running(&mut self, runner: ProcessId, step: ActiveStep) {
        self.state = JobState::Running { runner, step };
    }

    /// Removes and returns the active step. Its outcome determines the job's next state.
    pub(super) fn take_active_step(&mut self) -> Option<ActiveStep> {
        let step = self.get_active_step()?.clone();
        self.state = match step.withdrawal_reason.clone() {
            None => JobState::Ready,
            withdrawal_reason => JobState::Ended { withdrawal_reason },
        };
        Some(step)
    }

    pub(super) fn set_prepared(&mut self) {
        if self.state == JobState::Ready {
            self.state = JobState::Prepared;
        }
    }

    pub(super) fn set_blocked(&mut self, blockers: Vec<String>, queue: Option<WaitQueue>) {
        self.state = JobState::Blocked { blockers, queue };
    }

    pub(super) fn set_suspended(&mut self, blocker: String, step: ActiveStep) {
        self.state = JobState::Suspended { blockers: vec![blocker], step };
    }

    /// Moves past the current step, which is done or skipped.
    pub(super) fn advance_step(&mut self) {
        self.step_index += 1;
        self.wait = None;
        self.refusal = None;
        self.has_undelivered_handoff = false;
        self.has_announced_respawn = false;
        if !matches!(self.state, JobState::Ended { .. }) {
            self.state = JobState::Ready;
        }
    }

    pub(super) fn set_failed(&mut self) {
        self.state = JobState::Ended { withdrawal_reason: None };
    }

    /// Marks the job for withdrawal. A step that has started is left to finish.
    pub(super) fn request_withdrawal(&mut self, reason: &str) {
        match &mut self.state {
            JobState::Running { step, .. } | JobState::Suspended { step, .. } => {
                step.withdrawal_reason = Some(reason.into())
            }
            state => *state = JobState::Ended { withdrawal_reason: Some(reason.into()) },
        }
    }

    pub(super) fn get_or_start_wait(&mut self, now: Time) -> &mut JobWait {
        self.wait.get_or_insert(JobWait { started_at: now, audited_keys: Vec::new(), is_escalated: false })
    }
}

impl JobWait {
    /// Records that `key` has been audited. Returns `true` the first time.
    pub fn mark_audited(&mut self, key: &str) -> bool {
        let is_new = self.audited_keys.iter().all(|audited_key| audited_key != key);
        if is_new {
            self.audited_keys.push(key.to_owned());
        }
        is_new
    }
}
