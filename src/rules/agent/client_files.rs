//! `[agent.NAME.records]`: a client's transcripts and session files.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;
use crate::facts::SignedDuration;
use crate::rules::units::ConfigDuration;

/// Where the client keeps its session files and transcripts, and how much of a transcript one observation may read.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientFilesConfig {
    #[serde(default)]
    pub format: ClientFileFormat,
    /// The environment variable that names the client's data directory.
    pub folder_variable: Option<String>,
    pub home_variable: Option<String>,
    /// The default data directory, relative to the home directory.
    pub folder_in_home: String,
    /// The subdirectory that `genesis replay` searches for transcripts.
    #[serde(default)]
    pub transcripts_in: String,
    /// The prefix of transcript file names.
    #[serde(default)]
    pub transcript_prefix: String,
    pub tail_rows: Vec<usize>,
    /// The maximum number of bytes that an observation reads from the end of a transcript.
    pub tail_bytes: u64,
    pub whole_below_bytes: u64,
    #[serde(default, deserialize_with = "crate::rules::units::deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub begins_within: SignedDuration,
    /// The maximum number of bytes to scan for scheduled work. Omit it for a client that schedules none.
    pub scan_bytes: Option<NonZeroU64>,
    #[serde(default, deserialize_with = "crate::rules::units::deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub schedule_grace: SignedDuration,
    pub jobs_in_project: Option<String>,
    /// The subdirectory in which the client describes its teams.
    pub teams_in: Option<String>,
    /// Context window sizes for a session with hooks, used if neither the status line nor the client's files give one.
    #[serde(default)]
    pub windows: Vec<ContextWindow>,
    /// Suffixes of a reply in which the model has printed a tool call as text.
    #[serde(default)]
    pub printed_calls: Vec<String>,
    /// Prefixes of a message in the user's role that another sender wrote, for a row that records no origin. The
    /// default is the list of the first table with the same `format`.
    pub sender_tags: Option<Vec<String>>,
    /// The commands that the client queues but does not send to the model, besides those that `handover` and `typing`
    /// name. The default is the list of the first table with the same `format`.
    pub other_commands: Option<Vec<String>>,
}

/// A context window size. The first entry that matches the model, and is large enough for the tokens in use, applies.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContextWindow {
    /// A regular expression for the model's name.
    #[schemars(with = "String")]
    pub model: LazyRegex,
    /// The size in tokens.
    pub tokens: u32,
}

/// The client whose transcript and session file format is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientFileFormat {
    #[default]
    Claude,
    Codex,
    Gemini,
    Pi,
}
