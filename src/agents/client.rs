//! The interface to a client's transcripts and session files. Its screen layout, hooks and command line are data, in
//! `[agent.NAME]`.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::screen::ParsedScreen;
use super::transcript::row::{RowParser, TranscriptRow};
use crate::facts::{AgentState, ConversationId, ProcessId, Time};
use crate::os::file::open_regular;
use crate::os::process::ProcessTable;
use crate::rules::agent::ModelPrice;
use crate::rules::{AgentConfig, RewindCut, Rules};

/// Reads one client's files. No method blocks on a path or fails, because a file may be missing, partly written, or not
/// a regular file.
pub trait Client: RowParser {
    /// Finds the transcript of the current conversation of `owner`. A transcript that could belong to another process
    /// is never returned. Unless `may_search` is true, only a path that is known in advance is tried.
    fn find_transcript(
        &self,
        owner: TranscriptOwner,
        status: Option<&ClientStatus>,
        may_search: bool,
    ) -> Option<TranscriptLocation>;

    /// Returns the path of the file in which a running process stores its status. The file outlives the process only
    /// after a crash.
    fn get_status_path(&self, _directory: &Path, _own_pid: u32) -> Option<PathBuf> {
        None
    }

    fn parse_status(&self, _json: &[u8]) -> Option<ClientStatus> {
        None
    }

    /// Whether `transcript` belongs to a side chat or a subagent, whose hook calls do not apply to the session.
    fn is_side_transcript(&self, _transcript: &Path) -> bool {
        false
    }

    /// Whether an interrupt removes the turn's prompt from the history, without restoring it to the input box.
    fn drops_interrupted_prompt(&self) -> bool {
        false
    }

    /// Whether the transcript records the size of the context window.
    fn records_context_window(&self) -> bool {
        false
    }

    /// Whether `line` may affect scheduled work. This prefilter avoids parsing most rows.
    fn may_schedule(&self, _line: &[u8]) -> bool {
        false
    }

    /// Whether the project's file of durable jobs lists any job. Returns `None` if `file` cannot be parsed.
    fn has_durable_jobs(&self, _file: &mut dyn Read) -> Option<bool> {
        None
    }

    /// Returns the names of the teammates that have finished their work. `teams_directory` is the directory that
    /// `teams_in` names.
    fn list_idle_teammates(&self, _teams_directory: &Path, _status: &ClientStatus) -> Vec<String> {
        Vec::new()
    }

    /// Returns the conversation's title, for a client that stores it outside the transcript.
    fn read_title(&self, _transcript: &Path) -> Option<String> {
        None
    }

    /// Copies the task list of `transcript` to the new `conversation`, for a client that stores task lists in files.
    fn copy_tasks(&self, _transcript: &Path, _conversation: &str) {}

    /// Writes a copy of a poisoned conversation without the rejected content, and calls `on_cut` with each removed row.
    /// Returns `None` if there is nothing to remove, or if the client does not support this.
    fn write_rewound_copy(
        &self,
        _request: RewindRequest,
        _on_cut: &mut dyn FnMut(&TranscriptRow),
    ) -> io::Result<Option<RewindResult>> {
        Ok(None)
    }

    /// Returns the cost and the reply count of one process, for a client that has flags that limit them.
    fn read_usage(&self, _query: UsageQuery) -> ProcessUsage {
        ProcessUsage::default()
    }

    /// Returns the latest sandbox policy in the transcript, or `None` if it has none that genesis understands.
    fn read_sandbox_policy(&self, _transcript: &Path) -> Option<SandboxPolicy> {
        None
    }

    /// Returns the conversation's prompts from a log that the client writes as soon as the user submits one.
    fn read_logged_prompts(&self, _transcript: &Path) -> Vec<LoggedPrompt> {
        Vec::new()
    }

    /// Returns the earlier transcript whose start `transcript` continues without repeating it.
    fn find_history_base(&self, _transcript: &Path) -> Option<HistoryBase> {
        None
    }

    /// Returns the whole chain of `find_history_base`, oldest first.
    fn list_history_bases(&self, transcript: &Path) -> Vec<HistoryBase> {
        let mut bases: Vec<HistoryBase> = Vec::new();
        while let Some(base) = self.find_history_base(bases.first().map_or(transcript, |oldest| &oldest.path)) {
            if base.path == transcript || bases.iter().any(|known| known.path == base.path) {
                break;
            }
            bases.insert(0, base);
        }
        bases
    }

    /// Returns the latest sandbox and approval policy in `transcript`, ignoring rows from before `since`.
    fn read_permissions(&self, _transcript: &Path, _since: Option<Time>) -> io::Result<Option<RecordedPermissions>> {
        Ok(None)
    }

    /// Returns the directory of the transcripts of the conversation's subagents.
    fn get_subagents_directory(&self, _transcript: &Path) -> Option<PathBuf> {
        None
    }
}

/// The process whose transcript is searched for.
#[derive(Clone, Copy)]
pub struct TranscriptOwner<'a> {
    pub rules: &'a Rules,
    pub processes: &'a dyn ProcessTable,
    pub agent: &'a AgentConfig,
    /// The directory of the client's files.
    pub directory: &'a Path,
    pub process: ProcessId,
    /// The pid that the process has in its own pid namespace.
    pub own_pid: u32,
    pub launched_at: Time,
    /// The transcript that the session is known to have, for example from a hook.
    pub known_transcript: Option<&'a Path>,
    /// The latest screen of the process, if it has a terminal.
    pub screen: Option<&'a ParsedScreen>,
}

#[derive(Clone, Copy)]
pub struct RewindRequest<'a> {
    pub transcript: &'a Path,
    /// The conversation id of the copy.
    pub conversation: &'a str,
    pub error: &'a str,
    /// The kind of content that the error's signature identifies as the cause.
    pub suspect: RewindCut,
    /// The text that replaces a removed block.
    pub placeholder: &'a str,
    /// The start of each prompt that genesis sends.
    pub marker: &'a str,
}

/// Identifies a process that has exited, by its transcript and its start time.
#[derive(Clone, Copy)]
pub struct UsageQuery<'a> {
    pub transcript: &'a Path,
    pub started_at: Time,
    /// The process was ended by a signal, so it may not have recorded its final cost.
    pub was_killed: bool,
    pub prices: &'a [ModelPrice],
}

#[derive(Clone, Copy, Default)]
pub struct ProcessUsage {
    /// The cost in US dollars.
    pub cost: Option<f64>,
    /// The number of the model's replies in the main conversation.
    pub reply_count: u32,
}

#[derive(Debug, PartialEq)]
pub enum SandboxPolicy {
    Disabled,
    /// The value is the argument that follows `sandbox.run_arguments`.
    Enabled(String),
}

pub struct RecordedPermissions {
    /// The arguments that reproduce the policy. Empty if it is unrestricted.
    pub args: Vec<String>,
    /// An earlier row has another policy.
    pub has_changed: bool,
    /// The policy is a named profile, which the flags in `command.sandbox.sandbox_flags` never select.
    pub is_named_profile: bool,
}

pub struct LoggedPrompt {
    pub unix_seconds: i64,
    pub text: String,
}

/// The first `length` bytes of the transcript at `path`.
pub struct HistoryBase {
    pub path: PathBuf,
    pub length: u64,
}

pub struct RewindResult {
    pub path: PathBuf,
    pub cut: RewindCut,
}

pub struct TranscriptLocation {
    pub path: PathBuf,
    pub conversation: ConversationId,
}

/// The status that a running process reports in its session file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientStatus {
    pub conversation: ConversationId,
    pub cwd: PathBuf,
    pub pid: u32,
    /// The start time, as in `ProcessId`. Callers must compare it, because a killed process leaves its file for the
    /// next process with that pid.
    #[serde(rename = "started")]
    pub process_start_time: Option<u64>,
    /// The launch time, by the clock that timestamps the transcript's rows.
    pub launched_at: Option<Time>,
    pub state: Option<AgentState>,
    pub has_shells: bool,
    /// The kind of the open dialog, with the same names as `ParsedScreen::dialog`.
    pub dialog: Option<String>,
    /// The conversation has moved to the client's daemon, so all other fields are stale.
    pub is_detached: bool,
    /// The name of the tmux session in which the process runs.
    #[serde(skip)]
    pub name: Option<String>,
}

/// Whether `id` is a conversation id that is safe in a path and on a command line.
pub fn is_conversation_id(id: &str) -> bool {
    id.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
        && id.starts_with(char::is_alphanumeric)
}

/// Parses the first row of `transcript`. That row may include the client's instructions, and is still far below
/// `MAX_HEADER_BYTES`.
pub fn read_first_row(transcript: &Path) -> Option<serde_json::Value> {
    const MAX_HEADER_BYTES: u64 = 1 << 20;
    let file = BufReader::new(open_regular(transcript).ok()?.take(MAX_HEADER_BYTES));
    serde_json::Deserializer::from_reader(file).into_iter().next()?.ok()
}

/// Returns the directory of the client's files, given the agent's environment. Returns `None` if the client has no such
/// files.
pub fn get_client_directory<'e>(
    agent: &AgentConfig,
    get_variable: impl Fn(&str) -> Option<&'e str>,
) -> Option<PathBuf> {
    let client_files = agent.records.as_ref()?;
    let get_path = |name| get_variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let get_home = || client_files.home_variable.as_deref().and_then(get_path).or_else(|| get_path("HOME"));
    client_files
        .folder_variable
        .as_deref()
        .and_then(get_path)
        .or_else(|| Some(get_home()?.join(&client_files.folder_in_home)))
}
