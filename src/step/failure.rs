//! The failure of a step: a code that identifies it, and a message that describes this occurrence.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommandRecord;

/// The cause of a step failure.
// The names are stored, so renaming a variant makes genesis notify that failure again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FailureCode {
    // The rules or the session do not support the step.
    ActionUndefined,
    AgentUndefined,
    NoTerminal,
    UnsupportedAction,
    UnknownPlaceholder,
    InvalidText,
    UserOnlyDialog,

    // Files and programs.
    NoTranscript,
    HandoffNotWritten,
    BackupNotWritten,
    DirectoryUnknown,
    DirectoryMissing,
    ProgramMissing,

    // A `run` or `--until` command.
    CommandNotStarted,
    CommandFailed,
    CommandTimedOut,
    CommandInterrupted,
    UntilCommandDeleted,
    SandboxInaccessible,

    // Input.
    AgentSuspended,
    InputRejected,
    TextNotDisplayed,
    TextNotAccepted,
    DraftNotCleared,
    MenuItemMissing,
    MenuChanged,
    MenuNotClosed,

    // The preconditions of a restart.
    LaunchUnknown,
    LaunchNotRepeatable,
    ForeignTerminal,
    ConfinementDiffers,
    PermissionsUnknown,

    // A respawn or reap that has started.
    ProcessSurvivedKill,
    AgentNotStarted,
    LaunchCancelled,
    TerminalLost,
    AgentExited,
    RunEnding,
    DialogOpen,
    ConversationNotStarted,
    ModeNotRestored,
    ModelNotRestored,
    PromptNotConfirmed,
    RespawnTimedOut,

    // Errors that can occur in any step.
    HostError,
    IoError,
    Panic,
    Simulated,
    #[default]
    #[serde(other)]
    Other,
}

/// Only `code` determines whether a failure is a repeat, so `message` may contain pids, paths and durations.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct StepFailure {
    pub code: FailureCode,
    pub message: String,
    /// The command of a `run` step, if it was attempted.
    pub command: Option<Box<CommandRecord>>,
}

impl StepFailure {
    pub fn new(code: FailureCode, message: impl Into<String>) -> StepFailure {
        StepFailure { code, message: message.into(), command: None }
    }

    /// Returns a failure with the same code, and the message that `transform` builds from the current one.
    pub fn map_message(self, transform: impl FnOnce(&str) -> String) -> StepFailure {
        StepFailure { message: transform(&self.message), ..self }
    }
}

/// Creates a `StepFailure` from the name of a `FailureCode` and format arguments.
macro_rules! step_failure {
    ($code:ident, $($format:tt)+) => {
        $crate::step::StepFailure::new($crate::step::FailureCode::$code, format!($($format)+))
    };
}
pub(crate) use step_failure;

/// The deduplication key of a step failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureKey {
    /// The id of the action that failed.
    pub action: String,
    pub code: FailureCode,
}

impl FailureKey {
    /// Returns the form in which the engine's state records that the failure was reported.
    pub fn to_stored(&self) -> String {
        format!("{} failed with {}", self.action, self.code)
    }

    /// Returns whether `stored` records this failure. Database formats 1 and 2 stored the text of the notification,
    /// from which only the action can be recovered, so such an entry matches every code of that action.
    pub fn matches_stored(&self, stored: &str) -> bool {
        stored == self.to_stored() || stored.starts_with(&format!("The step {} failed: ", self.action))
    }
}
