//! The files through which a test sends commands to the fake client and reads its events.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The variable that names the directory with these files. The fake client exits when that directory is removed.
pub const DIRECTORY_VARIABLE: &str = "FAKE_CLIENT_DIRECTORY";
/// The variable with the number of hours by which the timestamps in the client files lag the clock.
pub const CLOCK_VARIABLE: &str = "FAKE_CLIENT_HOURS_BEHIND";
/// The variable with the client's tmux location, for its session file. The real client queries tmux for that.
pub const TMUX_VARIABLE: &str = "FAKE_CLIENT_TMUX";
pub const CONFIG_FILE: &str = "config.json";
const PROVIDER_FILE: &str = "provider.json";
pub const EVENTS_FILE: &str = "events.jsonl";
/// The `event` of a `HookInvocation` of the status line.
pub const STATUS_LINE_EVENT: &str = "StatusLine";

/// Returns the path of the command file for `pid`. Each process has its own, so a successor never repeats a command.
pub fn get_commands_path(directory: &Path, pid: u32) -> PathBuf {
    directory.join(format!("commands-{pid}.jsonl"))
}

/// Opens the lock file of the event log. The fake client holds the lock from receiving input until it has logged every
/// effect, and a test holds it to read the log. So the log contains everything that genesis has observed.
pub fn open_event_log_lock(directory: &Path) -> Option<File> {
    File::create(directory.join("events.lock")).ok()
}

/// The fake client's configuration, which it reads at the start of each conversation.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FakeClientConfig {
    /// The client writes no session file and no transcript.
    pub is_screen_only: bool,
    /// The client ignores SIGTERM and SIGHUP.
    pub ignores_term: bool,
    /// The client polls for commands only once a second, as a member of a large fleet must. Keys are still handled
    /// immediately.
    pub polls_slowly: bool,
    /// The answer to every prompt, including the initial prompt.
    pub answer: FakeAnswer,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum FakeAnswer {
    #[default]
    Done,
    Reply(String),
    Fail(FakeApiError),
    /// The error occurs after a part of the reply has been recorded.
    FailAfterReply(FakeApiError),
    /// The turn continues until `FakeCommand::FinishTurn`.
    Busy,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FakeApiError {
    pub text: String,
    /// The other fields of the transcript row, such as `error` and `apiErrorStatus`.
    pub fields: serde_json::Value,
}

/// The provider's faults. They take precedence over the configured answer to a submitted prompt, in every process.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FakeProvider {
    /// The number of requests that still fail, and their answer.
    pub outage: Option<(u32, FakeAnswer)>,
    /// The id of a conversation whose requests all fail, and their answer.
    pub rejected_conversation: Option<(String, FakeAnswer)>,
}

impl FakeProvider {
    pub fn save(&self, directory: &Path) {
        std::fs::write(directory.join(PROVIDER_FILE), serde_json::to_vec(self).unwrap()).unwrap();
    }

    /// Counts one request of `conversation`, and returns its answer if it fails.
    pub fn take_failure(directory: &Path, conversation: &str) -> Option<FakeAnswer> {
        let mut provider: Self = serde_json::from_slice(&std::fs::read(directory.join(PROVIDER_FILE)).ok()?).unwrap();
        if let Some((remaining_count @ 1.., answer)) = provider.outage.clone() {
            provider.outage = Some((remaining_count - 1, answer.clone()));
            provider.save(directory);
            return Some(answer);
        }
        provider.rejected_conversation.filter(|(id, _)| id == conversation).map(|(_, answer)| answer)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FakeCommand {
    /// Runs a turn with this prompt and answer, as if the user had submitted the prompt.
    RunTurn(String, FakeAnswer),
    FinishTurn(FakeAnswer),
    /// Sets the answer to all later prompts.
    SetAnswer(FakeAnswer),
    /// Shows a permission prompt until a key is pressed.
    ShowDialog,
    /// Opens the usage limit menu with these rows. The selected row is logged as `Submitted`.
    ShowMenu(Vec<String>),
    /// Replaces the whole screen with these rows from now on.
    ShowRows(Vec<String>),
    /// Shows the feedback survey until `0` is pressed. Any other text counts as an answer.
    ShowSurvey,
    /// Sets how `/clear` is handled from now on.
    SetClearBehavior(ClearBehavior),
    /// Interrupts the turn, although no key was pressed.
    InterruptTurn,
    /// Ignores Esc, as a frozen client does.
    IgnoreEscape,
    /// Ignores the next Esc, and shows a permission prompt at that moment.
    DialogAtEscape,
    /// Starts a turn when the next paste arrives, and leaves the pasted text in the input box.
    BusyAtPaste,
    /// Shows a teammate's row in the footer, which keeps the status `busy`.
    ShowTeammate(String),
    /// Sets whether Enter is ignored.
    IgnoreEnter(bool),
    /// Ignores only the next Enter.
    DropEnter,
    /// Starts a tool process that has its own process session and ignores SIGTERM.
    SpawnChild,
    /// Records in the session file that a command runs in the background.
    ReportBackgroundShell,
    /// Completes a tool call, after which a hook may end the turn.
    CallTool,
    /// Completes this many tool calls in sequence.
    CallTools(usize),
    /// Runs this event's hooks, with these fields in the payload.
    FireHook(String, serde_json::Value),
    /// Runs the status line, with these fields in the payload.
    RunStatusLine(serde_json::Value),
    /// Sets the pane's title.
    SetTitle(String),
    Exit,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum ClearBehavior {
    #[default]
    Execute,
    /// The command disappears from the input box, and has no effect.
    Ignore,
    /// A turn starts at that moment, and the command is queued until it ends.
    Queue,
    /// The command is executed, and the next paste is lost.
    DropPaste,
}

/// The start of a conversation, in a new process or in the same one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FakeLaunch {
    pub pid: u32,
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub conversation: String,
    /// The prompt on the command line.
    pub initial_prompt: Option<String>,
}

/// An event is logged once its effect is on the screen and in the client files.
#[derive(Debug, Serialize, Deserialize)]
pub enum FakeEvent {
    Launched(FakeLaunch),
    Signalled(i32),
    /// A prompt was submitted from the input box, in this permission mode.
    Submitted(String, String),
    /// The turn of the submitted prompt has ended, or is running if its answer is `Busy`.
    Answered,
    Interrupted,
    DialogAnswered,
    ChildStarted(u32),
    HookCalled(HookInvocation),
}

/// One invocation of a hook or the status line.
#[derive(Debug, Serialize, Deserialize)]
pub struct HookInvocation {
    pub event: String,
    pub stdout: String,
    /// The command exited with code 0 and wrote nothing to stderr.
    pub is_clean: bool,
}

/// Appends `row` as a JSON line in a single write, so that the lines of two writers never interleave.
pub fn append_row(path: &Path, row: &impl Serialize) {
    let line = serde_json::to_string(row).unwrap() + "\n";
    OpenOptions::new().create(true).append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
}

/// Parses the complete JSON lines of a file that may be missing or still growing.
pub fn read_rows<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let complete_lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    complete_lines.map(|line| serde_json::from_slice(line).unwrap()).collect()
}

pub fn read_config(directory: &Path) -> FakeClientConfig {
    serde_json::from_slice(&std::fs::read(directory.join(CONFIG_FILE)).unwrap()).unwrap()
}

pub fn log_event(directory: &Path, event: &FakeEvent) {
    append_row(&directory.join(EVENTS_FILE), event);
}
