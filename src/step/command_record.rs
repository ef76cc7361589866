//! What the audit log records about the command of a `run` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The command of a `run` step and its result. Secrets are masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandRecord {
    /// The program and its arguments. The middle of a long one is omitted.
    pub argv: Vec<String>,
    /// `null` if the command did not start, timed out or was killed by a signal.
    pub exit_code: Option<i32>,
    /// The number of the signal that killed the command, unless it timed out.
    pub signal: Option<i32>,
    /// The end of stdout and stderr, in the order in which they were written.
    pub output: String,
}
