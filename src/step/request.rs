//! The request for one step.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::facts::{Facts, JobId, SessionIdentity, SignedDuration};
use crate::rules::{HeartbeatAction, InjectAction, RespawnAction, RunAction};

/// The request for one step of one job. It is committed to the database before it is performed.
#[derive(Clone, Debug, Default)]
pub struct StepRequest {
    /// The job's id, which is unique for the lifetime of the database.
    pub job_id: JobId,
    /// The id of the `[action.NAME]` from which `operation` was built.
    pub action: String,
    pub operation: StepOperation,
    /// The step applies only to this process. Another process in the same terminal is not affected.
    pub target: SessionIdentity,
    pub facts: Facts,
    /// Why genesis intervenes, as a sentence for the handoff.
    pub reason: String,
    /// The handoff that this conversation started with. Its initial prompt is carried over.
    pub inherited_handoff: Option<PathBuf>,
    pub own_draft: Option<OwnDraft>,
}

/// What a step does, with the parameters that apply to it.
#[derive(Clone, Debug, Default)]
pub enum StepOperation {
    #[default]
    Flush,
    Heartbeat(HeartbeatAction),
    Backup {
        retention_count: usize,
    },
    Inject(Box<InjectOperation>),
    /// Ends the turn at the session's next hook call, with `reason` as the text that the client displays.
    EndTurnByHook {
        reason: String,
    },
    /// Ends the turn with the interrupt key, because the hooks have not ended it.
    EndTurnByKey,
    Interrupt,
    Nudge {
        text: String,
        quote: String,
    },
    Compact {
        command: String,
    },
    Choose {
        labels: Vec<String>,
    },
    Respawn(Box<RespawnOperation>),
    Reap(StepPhase),
    Check {
        timeout: SignedDuration,
    },
    Run(RunAction),
}

#[derive(Clone, Debug)]
pub struct InjectOperation {
    pub action: InjectAction,
    /// The conversation that crashed before this one, if it has no handoff yet.
    pub previous_transcript: Option<PreviousTranscript>,
    /// The respawn that started this conversation types the handoff, so no hook needs to deliver it.
    pub is_handoff_typed: bool,
}

#[derive(Clone, Debug)]
pub struct RespawnOperation {
    pub action: RespawnAction,
    pub phase: RespawnPhase,
    pub first_prompt: FirstPrompt,
    /// The conversation was never observed to be poisoned, so it may be resumed.
    pub is_resumable: bool,
    /// Why the running client refused to start a new conversation, if it was asked to.
    pub refusal: Option<String>,
}

/// The prompt with which a respawn starts the successor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstPrompt {
    /// The agent was busy or failing, so its successor is told to continue.
    Continue,
    /// The agent had finished, so its successor gets the handoff and waits.
    StandBy,
    /// The agent had finished, and a start hook delivers the handoff, so no prompt is needed.
    DeliveredByHook,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepPhase {
    /// The slow, harmless part of an intervention, such as the flush before a respawn. The session is observed again
    /// between this and `Perform`.
    Prepare,
    #[default]
    Perform,
    /// `Perform` of a respawn or reap did not complete. This phase completes it if it had started.
    Finish,
}

/// The `StepPhase` of a respawn, which is the only step that can be suspended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RespawnPhase {
    Prepare,
    Perform,
    /// If `is_last_attempt` is true, a respawn that cannot finish now is not requested again.
    Finish {
        is_last_attempt: bool,
    },
}

/// The hash of text that an earlier step may have left in the input box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnDraft {
    /// Text that genesis typed.
    Typed(u64),
    /// A prompt that an interrupt removed from the conversation.
    ReturnedPrompt(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousTranscript {
    #[serde(with = "crate::facts::stored_path")]
    pub transcript: PathBuf,
    #[serde(default, rename = "inherits", with = "crate::facts::stored_path")]
    pub inherited_handoff: Option<PathBuf>,
}

impl StepRequest {
    pub fn get_phase(&self) -> StepPhase {
        match &self.operation {
            StepOperation::Reap(phase) => *phase,
            StepOperation::Respawn(respawn) => match respawn.phase {
                RespawnPhase::Prepare => StepPhase::Prepare,
                RespawnPhase::Perform => StepPhase::Perform,
                RespawnPhase::Finish { .. } => StepPhase::Finish,
            },
            _ => StepPhase::Perform,
        }
    }

    pub fn get_own_draft_hash(&self) -> Option<u64> {
        self.own_draft.map(|(OwnDraft::Typed(hash) | OwnDraft::ReturnedPrompt(hash))| hash)
    }

    pub fn has_returned_prompt(&self) -> bool {
        matches!(self.own_draft, Some(OwnDraft::ReturnedPrompt(_)))
    }
}

impl RespawnPhase {
    /// Converts `phase`. `is_last_attempt` applies only to `StepPhase::Finish`.
    pub fn new(phase: StepPhase, is_last_attempt: bool) -> RespawnPhase {
        match phase {
            StepPhase::Prepare => RespawnPhase::Prepare,
            StepPhase::Perform => RespawnPhase::Perform,
            StepPhase::Finish => RespawnPhase::Finish { is_last_attempt },
        }
    }

    pub fn is_finish(self) -> bool {
        matches!(self, RespawnPhase::Finish { .. })
    }

    pub fn is_last_attempt(self) -> bool {
        self == RespawnPhase::Finish { is_last_attempt: true }
    }
}
