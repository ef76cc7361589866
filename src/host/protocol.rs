//! The protocol between a pass and a `genesis run` or a waiting hook: one line of JSON in each direction, over a Unix
//! socket in a private directory.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::facts::{ConversationId, HeadlessRun, JobId, ProcessId, RunEndRequest, TerminalState, Time};
use crate::os::file;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// A request to a relay or to a waiting hook.
#[derive(Debug, Serialize, Deserialize)]
pub enum HostRequest {
    State,
    Screen,
    Scrollback,
    Send {
        input: InputPayload,
        claim: Option<TerminalClaim>,
        position: Option<u32>,
    },
    Claim(TerminalClaim),
    Hold(TerminalClaim),
    /// Releases the terminal, unless an owner is given and has been replaced.
    Release(Option<String>),
    Restart(Vec<OsString>),
    /// The agent has exited, and no recovery action is pending.
    Close,
    /// Asks for a pass at this time.
    Deadline(Time),
}

/// A request to a headless run.
#[derive(Debug, Serialize, Deserialize)]
pub enum HeadlessRequest {
    State,
    #[serde(rename = "Begin")]
    StartTurn(TurnRequest),
    #[serde(rename = "Interrupt")]
    InterruptTurn,
    #[serde(rename = "End")]
    EndRun(RunEndRequest),
    /// No pass supervises the run any longer. On the wire this equals `HostRequest::Close`.
    Close,
    /// On the wire this equals `HostRequest::Deadline`.
    Deadline(Time),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum HeadlessResponse {
    Done,
    State(Box<HeadlessStateMessage>),
    /// The request does not apply to the run's current state, and had no effect.
    #[serde(rename = "NotSent")]
    Rejected,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HeadlessStateMessage {
    /// The fields that a relay's response also has, which earlier releases require. Only `session_name` is read.
    #[serde(flatten)]
    pub header: TerminalState,
    #[serde(rename = "headless")]
    pub run: HeadlessRun,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TurnRequest {
    /// Each prompt after the first is sent when the previous one has been answered.
    pub prompts: Vec<String>,
    /// If `None`, the current conversation continues, and only if no turn is running.
    pub respawn: Option<RespawnRequest>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RespawnRequest {
    /// The job id. A respawn is applied only once for each job.
    pub job: JobId,
    /// The conversation to resume. `None` starts a new one.
    pub conversation: Option<ConversationId>,
    pub model: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum InputPayload {
    Paste(String),
    Keys(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TerminalClaim {
    pub pid: u32,
    pub job: JobId,
}

impl TerminalClaim {
    pub fn to_owner_id(self) -> String {
        format!("{}-{}", self.pid, self.job)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum HostResponse {
    Done,
    State(TerminalState),
    Screen(String),
    Position(u32),
    /// The input was not sent, because it would not have reached the agent alone.
    NotSent,
    Refused(String),
}

/// Parses a socket name of the form `PID-START_TIME`.
pub fn parse_process_id(name: &str) -> Option<ProcessId> {
    let mut parts = name.split('-');
    Some(ProcessId { pid: parts.next()?.parse().ok()?, start_time: parts.next()?.parse().ok()? })
}

pub fn send_request<Response: DeserializeOwned>(
    socket: &Path,
    request: &impl Serialize,
    timeout: Duration,
) -> io::Result<Response> {
    let stream = open_by_short_path(socket, UnixStream::connect)?;
    set_timeouts(&stream, timeout)?;
    write_message(&stream, request)?;
    read_message(&stream)
}

pub fn bind_socket(socket: &Path) -> io::Result<UnixListener> {
    socket.parent().map_or(Ok(()), file::create_private_directory)?;
    let listener = open_by_short_path(socket, UnixListener::bind)?;
    // The directory may have existed with wider permissions.
    std::fs::set_permissions(socket, std::os::unix::fs::PermissionsExt::from_mode(0o600)).map(|()| listener)
}

pub fn remove_socket(socket: &Path) {
    if let Err(error) = std::fs::remove_file(socket) {
        tracing::debug!("cannot remove the socket {}: {error}", socket.display());
    }
}

/// Reads one request from `stream`, and writes the response of `handler`, if any. Each read and write fails after
/// `timeout`.
pub fn serve_request<Request: DeserializeOwned, Response: Serialize>(
    stream: &UnixStream,
    timeout: Duration,
    handler: impl FnOnce(Request) -> Option<Response>,
) -> io::Result<()> {
    set_timeouts(stream, timeout)?;
    handler(read_message(stream)?).map_or(Ok(()), |response| write_message(stream, &response))
}

fn set_timeouts(stream: &UnixStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout)).and(stream.set_write_timeout(Some(timeout)))
}

fn write_message(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn read_message<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Calls `open` with a short path to `socket`. A socket address is limited to about 100 bytes, so on Linux the path
/// goes through a descriptor of its directory.
fn open_by_short_path<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    match socket.parent().zip(socket.file_name()).filter(|_| cfg!(target_os = "linux")) {
        Some((directory, name)) => {
            let directory = file::open_directory(directory)?;
            open(Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
        }
        None => open(socket.into()),
    }
}
