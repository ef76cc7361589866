//! The traits that a host implements. Its capabilities for one session are exposed to the rules as the `host.*` facts.

use std::ffi::OsString;
use std::path::Path;

use super::protocol::TurnRequest;
use crate::facts::{
    HeadlessRun, JobId, ProcessId, RunEndRequest, SessionIdentity, SessionKey, TerminalId, TerminalState,
};

/// An environment in which agents run. Every call has a timeout, and the sessions of a host that does not respond are
/// unknown.
pub trait Host: Sync {
    /// Returns whether `session` belongs to this host and is accessible.
    fn has_session(&self, session: &SessionIdentity) -> bool;

    /// Lists every location that may contain an agent. `known_sessions` are those for which `has_session` is true.
    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing;

    /// Sets the `screen` of each location, except those that have closed. Returns fault messages.
    fn capture_screens(&self, _locations: Vec<&mut SessionLocation>) -> Vec<String> {
        Vec::new()
    }

    /// Lists the location of `session`, with its screen.
    fn inspect_session(&self, session: &SessionIdentity) -> HostListing {
        self.list_locations(&[session])
    }

    /// Returns `None` if `session` has no terminal that genesis can access.
    fn get_terminal(&self, _session: &SessionIdentity) -> Option<Box<dyn Terminal>> {
        None
    }

    /// Returns `None` unless `session` is a headless run.
    fn get_turn_runner(&self, _session: &SessionIdentity) -> Option<Box<dyn TurnRunner>> {
        None
    }

    /// Returns whether an agent without a terminal can receive a prompt now.
    fn can_wake(&self, _session: &SessionIdentity) -> bool {
        false
    }

    fn wake_agent(&self, _session: &SessionIdentity, _text: &str) -> Result<(), HostError> {
        Err(HostError("the host cannot wake an agent".into()))
    }

    /// Returns whether `Terminal::reopen` can restore a session whose server has exited.
    fn can_reopen(&self) -> bool {
        false
    }

    /// Stores `text` under `name` in the host for as long as these sessions exist, independently of the state
    /// directory.
    fn write_backup(&self, _known_sessions: &[&SessionIdentity], _name: &str, _text: &str) -> Result<(), HostError> {
        Ok(())
    }

    fn read_backup(&self, _known_sessions: &[&SessionIdentity], _name: &str) -> Option<String> {
        None
    }
}

/// The input and the process of one session. Any call may be repeated, or still be in flight from a genesis process
/// that was killed.
pub trait Terminal {
    fn id(&self) -> &TerminalId;

    /// Returns `None` unless the host lists the terminal.
    fn read_state(&self) -> Option<TerminalState>;

    /// Returns whether the terminal is known to be closed. False if the host does not respond.
    fn is_closed(&self) -> bool;

    /// Captures the visible screen, with its colour codes.
    fn capture_screen(&self) -> Option<String>;

    /// Captures the screen and up to `MAX_SCROLLBACK_ROWS` rows above it.
    fn capture_scrollback(&self) -> Option<String>;

    /// Sends `input` unless it would not reach the agent alone, and returns whether it was sent. Under a claim,
    /// `position` is recorded atomically with it, so a process that takes over knows exactly what was sent.
    fn send_input(&self, input: TerminalInput, position: Option<u32>) -> Result<bool, HostError>;

    /// Claims the terminal for `job`, after which only this process can send that job's input. Returns the last
    /// position sent for `job`.
    fn claim_input(&mut self, job: JobId) -> Result<u32, HostError>;

    /// Keeps the terminal open after its process exits.
    fn keep_open(&self, job: JobId) -> Result<(), HostError>;

    /// Undoes `claim_input` and `keep_open`, unless `owner` is given and `TerminalState::owner` has changed from it.
    fn release_claim(&self, owner: Option<&str>) -> Result<(), HostError>;

    /// Runs `command` in the terminal. Fails while another process is running there.
    fn restart_process(&self, command: &[OsString]) -> Result<(), HostError>;

    /// Opens an empty adjacent terminal that is kept open and does not take the focus. Idempotent for each job.
    fn open_adjacent(&self, _job: JobId) -> Result<TerminalId, HostError> {
        Err(HostError(NO_OTHER_TERMINAL_MESSAGE.into()))
    }

    /// Like `open_adjacent`, but replaces a terminal whose server has exited, and starts a server if necessary.
    /// `up_directory` is the working directory of a session that `genesis up` created.
    fn reopen(&self, _job: JobId, _session: &str, _up_directory: Option<&Path>) -> Result<TerminalId, HostError> {
        Err(HostError(NO_OTHER_TERMINAL_MESSAGE.into()))
    }

    /// Returns the process whose user and resource limits a new program in this terminal would inherit.
    fn get_launch_parent(&self) -> ProcessId;

    fn set_title(&self, _title: &str) -> Result<(), HostError> {
        Ok(())
    }
}

/// Controls a headless run, in which each turn is a separate client process. Any call may be repeated.
pub trait TurnRunner {
    /// Returns the state of the run and of its latest turn.
    fn read_run(&self) -> Result<HeadlessRun, HostError>;

    /// Starts `turn`, and returns whether the run accepted it. Only a respawn is accepted while another turn runs.
    fn start_turn(&self, turn: TurnRequest) -> Result<bool, HostError>;

    /// Signals the running turn, if any, without waiting for its exit.
    fn interrupt_turn(&self) -> Result<(), HostError>;

    /// Makes the run print its result and exit, unless it has started a turn after `request.turn`.
    fn end_run(&self, request: RunEndRequest) -> Result<(), HostError>;
}

pub const MAX_SCROLLBACK_ROWS: usize = 2000;
const NO_OTHER_TERMINAL_MESSAGE: &str = "there is no other terminal to start the agent in";

/// The host rejected a request or did not respond, so the request may or may not have taken effect.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct HostError(pub String);

pub enum TerminalInput<'a> {
    /// Text sent as a bracketed paste, so that the agent interprets none of it as a key.
    Paste(&'a str),
    /// Keys, by the names that rule files use, such as `Enter` and `C-u`.
    Keys(&'a [&'a str]),
}

/// The result of listing a host. A known session that is in none of the lists is unknown.
#[derive(Default)]
pub struct HostListing {
    pub locations: Vec<SessionLocation>,
    pub headless_runs: Vec<HeadlessLocation>,
    /// The keys of the known sessions that have closed.
    pub closed_keys: Vec<SessionKey>,
    /// Fault messages. Each is stable for as long as its cause lasts.
    pub faults: Vec<String>,
}

pub struct SessionLocation {
    /// The key of the session at this location, if it contains an agent.
    pub key: SessionKey,
    pub terminal: Option<(TerminalId, TerminalState)>,
    pub screen: Option<String>,
}

pub struct HeadlessLocation {
    pub id: TerminalId,
    /// The proposed session name, which other sessions may share.
    pub session_name: String,
    pub run: HeadlessRun,
}
