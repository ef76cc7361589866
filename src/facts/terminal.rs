//! Host-independent descriptions of a terminal and of a headless run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{ConversationId, ProcessId, SessionKey};

/// Identifies a terminal of a host. It includes the server process, because ids are reused after a server restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalId {
    #[serde(with = "crate::facts::stored_path")]
    pub socket: PathBuf,
    pub server: ProcessId,
    pub id: String,
}

impl TerminalId {
    /// The `id` of a headless run, which has a socket and a server process but no terminal.
    pub const HEADLESS: &str = "headless";

    pub fn is_headless(&self) -> bool {
        self.id == TerminalId::HEADLESS
    }

    /// Returns the key of the session in this terminal. It is a valid file name.
    pub fn to_session_key(&self) -> SessionKey {
        format!("{}-{}-{}", self.server.pid, self.server.start_time, self.id.trim_start_matches('%')).into()
    }
}

/// The state of a terminal as its host reports it. Times are Unix timestamps in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TerminalState {
    pub id: String,
    /// The pid of the root process, which is the agent or its ancestor. 0 if the host reports none, as tmux 3.8 does
    /// for a dead pane.
    pub pid: u32,
    #[serde(rename = "dead")]
    pub is_dead: bool,
    /// Whether the root process has exited with status 0.
    #[serde(rename = "succeeded")]
    pub has_succeeded: bool,
    /// The signal that killed the root process, also if a shell reported it as an exit status.
    pub killed_by: Option<i32>,
    /// Whether keys would not reach the process, or would reach other panes too.
    #[serde(rename = "locked")]
    pub is_locked: bool,
    /// Whether the terminal has the user's keyboard focus.
    #[serde(rename = "focused")]
    pub is_focused: bool,
    /// The proposed session name, which other terminals may share.
    #[serde(rename = "session")]
    pub session_name: String,
    /// Distinguishes terminals that have the same `session_name`.
    #[serde(rename = "place")]
    pub location: String,
    /// Columns and rows, such as `80x24`.
    pub size: String,
    /// An upper bound on the time of the latest output.
    pub output_at: i64,
    /// When the user last pressed a key, in this terminal or another of its tmux session.
    pub key_at: Option<i64>,
    /// Whether `key_at` covers all input. tmux omits the keys that a script sends.
    #[serde(default)]
    pub reports_all_keys: bool,
    /// Whether a client is attached to this terminal's tmux session.
    pub is_attached: bool,
    /// Whether genesis created the terminal for its agent.
    pub is_managed: bool,
    /// The process and job that have claimed the terminal or keep it open.
    pub owner: Option<String>,
}

/// The state that a headless run reports. Each turn is a separate client process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeadlessRun {
    pub agent: String,
    /// The number of the latest turn.
    pub turn: u32,
    /// The client process of the latest turn, while it runs.
    #[serde(rename = "running")]
    pub running_process: Option<ProcessId>,
    pub has_crashed: bool,
    /// Whether the client has failed without a provider error, as it does at a limit that the caller set.
    pub has_quit: bool,
    /// Whether the latest turn has ended after an interrupt request.
    pub was_interrupted: bool,
    /// Whether the client has exited with status 0, without a provider error or an interrupt.
    pub has_succeeded: bool,
    /// Whether the client has exited with an error, and recorded nothing, when asked to resume the conversation.
    pub is_resume_refused: bool,
    /// Whether a compaction would preserve all of the caller's input.
    pub may_compact: bool,
    /// Whether a wrapper runs the client in a sandbox.
    #[serde(rename = "is_confined")]
    pub is_sandboxed: bool,
    pub has_until: bool,
    /// The absolute path of the rules that supervise the run.
    #[serde(with = "crate::facts::stored_path")]
    pub rules: Option<PathBuf>,
    /// The value of `Fact::LongInput`.
    pub has_long_input: bool,
    pub conversation: Option<ConversationId>,
    #[serde(default, with = "crate::facts::stored_path")]
    pub transcript: Option<PathBuf>,
    #[serde(with = "crate::facts::stored_path")]
    #[serde(rename = "folder")]
    pub working_directory: PathBuf,
    /// The total cost of the completed turns, in dollars.
    pub cost: Option<f64>,
}

/// Tells a headless run to end, unless it has started a turn after `turn`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEndRequest {
    pub turn: u32,
    /// Why the work is not finished.
    pub failure: Option<String>,
}

impl TerminalState {
    pub fn get_root_pid(&self) -> Option<u32> {
        Some(self.pid).filter(|pid| *pid != 0)
    }

    pub fn count_cells(&self) -> usize {
        self.size.split('x').filter_map(|side| side.parse::<usize>().ok()).product()
    }
}
