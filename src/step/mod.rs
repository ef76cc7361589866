//! The requests that the engine sends to `act`, and the outcomes that it returns. Neither module imports the other.

mod command_record;
mod failure;
mod obstacle;
mod outcome;
mod pending_reply;
mod request;

pub use command_record::CommandRecord;
pub(crate) use failure::step_failure;
pub use failure::{FailureCode, FailureKey, StepFailure};
pub use obstacle::{
    NO_TERMINAL_MESSAGE, build_no_terminal_failure, can_rewind, find_model_obstacle, find_obstacle,
    find_request_obstacle, needs_restart, render_typed_text,
};
pub use outcome::{
    ConversationChange, HookReply, RespawnResult, StepEffect, StepOutcome, StepResult, UntilRun, WorkCheckResult,
};
pub use pending_reply::PendingReply;
pub use request::{
    FirstPrompt, InjectOperation, OwnDraft, PreviousTranscript, RespawnOperation, RespawnPhase, StepOperation,
    StepPhase, StepRequest,
};
