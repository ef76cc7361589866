//! The environments in which agents run. A new host implements [`Host`], and is listed in [`Hosts`].

mod headless;
mod hooks;
mod interface;
pub mod protocol;
pub mod run;
pub mod tmux;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use hooks::{format_process_session_key, wait_for_nudge};
pub use interface::{
    HeadlessLocation, Host, HostError, HostListing, MAX_SCROLLBACK_ROWS, SessionLocation, Terminal, TerminalInput,
    TurnRunner,
};
pub use tmux::PrefetchedListing;

use crate::facts::{SessionIdentity, TerminalId};
use crate::os::process::{OS_PROCESSES, ProcessEnvironment, ProcessTable};
use crate::rules::Settings;

/// Creates the hosts for one observation or step.
pub type HostFactory = Arc<dyn Fn() -> Hosts + Send + Sync>;

pub struct Hosts(Vec<Box<dyn Host + Send>>);

impl Hosts {
    /// If `socket` is given, only that tmux server is accessed. Otherwise the default server and those of known
    /// sessions are.
    pub fn new(settings: &Settings, socket: Option<&Path>, state_directory: &Path) -> Hosts {
        Hosts::with_prefetched_listing(None, settings, socket, state_directory)
    }

    /// Like `new`, with a tmux listing that has already been started.
    pub fn with_prefetched_listing(
        prefetched_listing: Option<PrefetchedListing>,
        settings: &Settings,
        socket: Option<&Path>,
        state_directory: &Path,
    ) -> Hosts {
        Hosts(vec![
            // First, so that the observer reserves the names of headless runs before it names any terminal.
            Box::new(headless::HeadlessHost::new(state_directory, crate::os::to_timeout(settings.tmux_timeout))),
            Box::new(tmux::TmuxHost::new(socket, settings.tmux_timeout, prefetched_listing)),
            Box::new(run::RunHost::new(state_directory, crate::os::to_timeout(settings.tmux_timeout))),
            Box::new(hooks::HooksOnlyHost { state_directory: state_directory.into() }),
        ])
    }

    /// No hosts, for a hook, which must not block its agent on a host.
    pub fn empty() -> Hosts {
        Hosts(Vec::new())
    }

    pub fn from_hosts(hosts: Vec<Box<dyn Host + Send>>) -> Hosts {
        Hosts(hosts)
    }

    /// Pairs each host with those of `known_sessions` that belong to it.
    pub fn partition_sessions<'s>(
        &self,
        known_sessions: &'s [SessionIdentity],
    ) -> impl Iterator<Item = (&dyn Host, Vec<&'s SessionIdentity>)> {
        self.0.iter().map(|host| {
            (&**host as &dyn Host, known_sessions.iter().filter(|session| host.has_session(session)).collect())
        })
    }

    pub fn find_host(&self, session: &SessionIdentity) -> Option<&dyn Host> {
        self.0.iter().find(|host| host.has_session(session)).map(|host| &**host as &dyn Host)
    }

    pub fn get_terminal(&self, session: &SessionIdentity) -> Option<Box<dyn Terminal>> {
        self.find_host(session)?.get_terminal(session)
    }

    pub fn get_turn_runner(&self, session: &SessionIdentity) -> Option<Box<dyn TurnRunner>> {
        self.find_host(session)?.get_turn_runner(session)
    }
}

/// Returns the terminal in which a process with `environment` was started, without querying a host.
pub fn find_terminal_in_environment(
    environment: &ProcessEnvironment,
    processes: &dyn ProcessTable,
) -> Option<TerminalId> {
    // If both are set, the terminal whose server started later is nested in the other.
    let candidates =
        [tmux::find_pane_in_environment(environment, processes), run::find_terminal_in_environment(environment)];
    candidates.into_iter().flatten().max_by_key(|terminal| (terminal.server.start_time, terminal.server.pid))
}

pub fn find_own_terminal() -> Option<TerminalId> {
    find_terminal_in_environment(
        &TERMINAL_VARIABLES.into_iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect(),
        OS_PROCESSES,
    )
}

/// Returns the canonical path of `socket`, or of the default tmux socket if it is `None`.
pub fn resolve_tmux_socket(socket: Option<&Path>) -> PathBuf {
    tmux::canonicalize_socket(&socket.map_or_else(tmux::get_default_socket, Into::into))
}

/// The variables that describe a terminal. A program always gets them from the terminal that it starts in.
pub const TERMINAL_VARIABLES: [&str; 8] =
    ["TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE", "COLUMNS", "LINES", run::SOCKET_VARIABLE];

/// Returns whether `name` is the process name of a tmux server, which outlives the agent that started it and may host
/// other agents.
pub fn is_server_process(name: &str) -> bool {
    matches!(name, "tmux" | "tmux: server")
}
