//! The outcome of one step.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{CommandRecord, StepFailure};
use crate::facts::{TerminalId, Time};

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum StepOutcome {
    Done(StepResult),
    /// The step had no effect, and may be retried after a new observation.
    NotStarted,
    /// The agent became busy between the typing and Enter. The text is in its input box, and the step may be retried.
    Preempted,
    /// The client refused to start a new conversation, and is unchanged. `draft_hash` is the hash of text that may
    /// remain in its input box.
    Refused {
        cause: String,
        draft_hash: Option<u64>,
    },
    /// The client has accepted the command that discards its conversation, but no new conversation was observed, for
    /// this cause.
    Unconfirmed(String),
    /// The session has moved to this terminal, where `StepPhase::Finish` continues at once.
    Moved(TerminalId),
    /// A respawn has started, and waits for this blocker. A later pass requests `StepPhase::Finish`.
    Waiting(String),
    /// Like `Waiting`, for a failure of which the user must be notified.
    Unfinished(StepFailure),
    Failed(StepFailure),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepResult {
    /// The detail of the audit row.
    pub detail: String,
    pub effect: StepEffect,
}

/// The effect of a completed step that the engine must record.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum StepEffect {
    #[default]
    None,
    HandoffWritten(PathBuf),
    /// `StepPhase::Prepare` has written the handoff. `must_type_handoff` is true if a start hook could not deliver
    /// everything that the successor needs.
    Prepared {
        handoff: PathBuf,
        must_type_handoff: bool,
    },
    /// The session's next hook call must deliver `reply`, which was built from `handoff`, if there is one.
    Reply {
        reply: HookReply,
        handoff: Option<PathBuf>,
    },
    /// The agent was sent a prompt, so a reply is expected.
    Prompted,
    /// An attempt to interrupt the turn. `returned_prompt_hash` identifies a prompt that is back in the input box.
    /// `ends_level` is true if the step did not stop the agent, so that the level's remaining steps are skipped.
    Interrupted {
        returned_prompt_hash: Option<u64>,
        ends_level: bool,
    },
    Checked(Box<WorkCheckResult>),
    /// The command of a `run` step has succeeded.
    Ran(Box<CommandRecord>),
    Respawned(RespawnResult),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RespawnResult {
    /// `None` if the agent was restarted without any input.
    pub handoff: Option<PathBuf>,
    pub conversation: ConversationChange,
    /// The agent is in a new process.
    pub is_restarted: bool,
    /// The agent was sent a prompt, so a reply is expected.
    pub has_prompted: bool,
    /// The respawn has taken effect, but failed before all of its input was delivered.
    pub failure: Option<StepFailure>,
}

/// The conversation that a step leads to. `open_task_ids` are the tasks that it inherits.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ConversationChange {
    #[default]
    Unchanged,
    New {
        open_task_ids: Vec<String>,
    },
    /// A truncated copy of the old conversation.
    Rewound {
        open_task_ids: Vec<String>,
    },
    /// The conversation that an earlier respawn had replaced.
    Reopened,
}

impl StepOutcome {
    pub fn from_effect(effect: StepEffect, detail: impl Into<String>) -> StepOutcome {
        StepOutcome::Done(StepResult { detail: detail.into(), effect })
    }
}

impl StepEffect {
    /// Returns the effect of submitting `text`. A client command produces no reply.
    pub fn from_submitted_text(text: &str) -> StepEffect {
        if text.starts_with('/') { StepEffect::None } else { StepEffect::Prompted }
    }

    pub fn get_handoff(&self) -> Option<&Path> {
        match self {
            StepEffect::HandoffWritten(handoff) | StepEffect::Prepared { handoff, .. } => Some(handoff),
            StepEffect::Reply { handoff, .. } | StepEffect::Respawned(RespawnResult { handoff, .. }) => {
                handoff.as_deref()
            }
            _ => None,
        }
    }

    pub fn as_respawn(&self) -> Option<&RespawnResult> {
        if let StepEffect::Respawned(respawn) = self { Some(respawn) } else { None }
    }

    pub fn get_conversation_change(&self) -> &ConversationChange {
        self.as_respawn().map_or(&ConversationChange::Unchanged, |respawn| &respawn.conversation)
    }

    pub fn get_failure(&self) -> Option<&StepFailure> {
        self.as_respawn()?.failure.as_ref()
    }

    pub fn has_prompted(&self) -> bool {
        matches!(self, StepEffect::Prompted | StepEffect::Respawned(RespawnResult { has_prompted: true, .. }))
    }

    pub fn ends_level(&self) -> bool {
        matches!(self, StepEffect::Interrupted { ends_level: true, .. })
    }
}

impl ConversationChange {
    /// Returns the inherited tasks, or `None` if the conversation existed before and has its own.
    pub fn get_open_task_ids(&self) -> Option<&[String]> {
        match self {
            ConversationChange::Unchanged | ConversationChange::Reopened => None,
            ConversationChange::New { open_task_ids } | ConversationChange::Rewound { open_task_ids } => {
                Some(open_task_ids)
            }
        }
    }
}

/// The result of a `check` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkCheckResult {
    /// The time of the reply that ended the checked turn.
    pub replied_at: Option<Time>,
    #[serde(rename = "tasks_open")]
    pub open_task_count: Option<u32>,
    /// Hashes of the work tree before and after the command, which may write files of its own. `None` if git
    /// timed out.
    #[serde(rename = "tree")]
    pub tree_hashes: [Option<u64>; 2],
    pub until: Option<UntilRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UntilRun {
    pub command: String,
    #[serde(rename = "passed")]
    pub has_passed: bool,
    /// The tail of the command's output.
    pub output: String,
    /// The hash of the exit status and the normalized output.
    pub hash: u64,
}

/// Text for the agent, which its next hook call delivers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookReply {
    pub text: String,
    /// The turn ends, with the text as its reason. Otherwise the model reads the text.
    pub ends_turn: bool,
}
