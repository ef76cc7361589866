//! The host of the sessions in the terminal of a `crate::relay`, and what it shares with the host of headless runs: the
//! sockets, `RunEvents` and `PassLauncher`.

mod connection;
mod events;
mod passes;
mod terminal;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use connection::RunConnection;
pub(super) use connection::{list_sockets, query_state};
pub use events::{RunEvents, TERMINATING_SIGNALS};
pub use passes::PassLauncher;
use terminal::RunTerminal;

use super::interface::{Host, HostListing, SessionLocation, Terminal};
use super::protocol::{self, HostRequest, HostResponse};
use crate::facts::{ProcessId, SessionIdentity, TerminalId};
use crate::os::process::{self, ProcessEnvironment, ProcessStat, ProcessTable};

/// The environment variable that holds the relay's socket path, for every process in its terminal.
pub const SOCKET_VARIABLE: &str = "GENESIS_TERMINAL";
/// The subcommand that a relay's process runs.
pub const RELAY_SUBCOMMAND: &str = "relay";
/// The `TerminalId::id` of a relay's terminal, where tmux has a pane id.
pub const RELAY_TERMINAL_ID: &str = "run";

pub struct RunHost {
    socket_directory: PathBuf,
    timeout: Duration,
}

pub fn get_socket_directory(state_directory: &Path) -> PathBuf {
    state_directory.join("run")
}

pub fn build_terminal_id(state_directory: &Path, server: ProcessId, id: &str) -> TerminalId {
    let terminal = TerminalId { socket: PathBuf::new(), server, id: id.into() };
    TerminalId {
        socket: get_socket_directory(state_directory).join(format!("{}.sock", terminal.to_session_key())),
        ..terminal
    }
}

pub fn is_run_terminal(terminal: &TerminalId) -> bool {
    terminal.id == RELAY_TERMINAL_ID || terminal.is_headless()
}

/// Parses the relay's process id from the name of `file` in the socket directory.
pub fn parse_relay_process(file: &Path) -> Option<ProcessId> {
    protocol::parse_process_id(file.file_name()?.to_str()?)
}

pub fn parse_socket_path(socket: PathBuf) -> Option<TerminalId> {
    let id = socket.file_stem()?.to_str()?.rsplit('-').next()?.into();
    Some(TerminalId { server: parse_relay_process(&socket)?, socket, id })
}

pub(super) fn find_terminal_in_environment(environment: &ProcessEnvironment) -> Option<TerminalId> {
    parse_socket_path(process::get_variable(environment, SOCKET_VARIABLE)?.into())
}

/// Returns whether `process` is a relay. Its descendants belong to its session, not to that of the enclosing terminal.
pub fn is_relay(process: &ProcessStat, processes: &dyn ProcessTable) -> bool {
    process.name.starts_with("genesis")
        && processes.read_argv_lossy(process.id.pid).get(1).is_some_and(|argument| argument == RELAY_SUBCOMMAND)
}

impl RunHost {
    pub fn new(state_directory: &Path, timeout: Duration) -> RunHost {
        RunHost { socket_directory: get_socket_directory(state_directory), timeout }
    }

    fn add_to_listing(&self, terminal: TerminalId, is_known: bool, listing: &mut HostListing) {
        let read_state = || match protocol::send_request(&terminal.socket, &HostRequest::State, self.timeout) {
            Ok(HostResponse::State(state)) => Some(state),
            _ => None,
        };
        if let Some(state) = query_state(&terminal, is_known, listing, read_state) {
            let key = terminal.to_session_key();
            listing.locations.push(SessionLocation { key, terminal: Some((terminal, state)), screen: None });
        }
    }
}

impl Host for RunHost {
    fn has_session(&self, session: &SessionIdentity) -> bool {
        session.terminal.as_ref().is_some_and(|terminal| terminal.id == RELAY_TERMINAL_ID)
    }

    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing {
        let mut listing = HostListing::default();
        for (terminal, is_known) in list_sockets(&self.socket_directory, RELAY_TERMINAL_ID, known_sessions) {
            self.add_to_listing(terminal, is_known, &mut listing);
        }
        listing
    }

    fn capture_screens(&self, locations: Vec<&mut SessionLocation>) -> Vec<String> {
        for location in locations {
            location.screen = location
                .terminal
                .as_ref()
                .and_then(|(id, _)| RunTerminal::new(id.clone(), self.timeout).capture_screen());
        }
        Vec::new()
    }

    fn inspect_session(&self, session: &SessionIdentity) -> HostListing {
        let mut listing = HostListing::default();
        if let Some(terminal) = &session.terminal {
            self.add_to_listing(terminal.clone(), true, &mut listing);
        }
        self.capture_screens(listing.locations.iter_mut().collect());
        listing
    }

    fn get_terminal(&self, session: &SessionIdentity) -> Option<Box<dyn Terminal>> {
        Some(Box::new(RunTerminal::new(session.terminal.clone()?, self.timeout)))
    }
}
