//! The rules path, the state directory, the tmux socket and the system services that a process uses.

use std::path::PathBuf;
use std::sync::Arc;

use crate::engine::{EngineState, SessionState};
use crate::facts::{FleetSnapshot, SignedDuration, TerminalId};
use crate::host::tmux::TmuxHost;
use crate::host::{self, HostFactory, Hosts, PrefetchedListing};
use crate::os::System;
use crate::rules::{RuleDiagnostic, RuleFile, Rules, ValidationLevel};

/// `Rules::load`, or a replacement that caches its results for many commands in one process.
pub type RuleCompiler = fn(&[RuleFile], ValidationLevel) -> Result<Arc<Rules>, Vec<RuleDiagnostic>>;

#[derive(Clone)]
pub struct Paths {
    pub rules: PathBuf,
    /// Whether the user specified `rules`. If so, a missing path is an error.
    pub is_rules_path_explicit: bool,
    pub state_directory: PathBuf,
    pub socket: Option<PathBuf>,
    pub system: System,
    /// If set, it replaces this machine's hosts.
    pub injected_hosts: Option<HostFactory>,
    pub compile_rules: RuleCompiler,
}

impl Paths {
    pub(super) fn create_hosts(&self, rules: &Rules) -> Hosts {
        self.create_hosts_with_listing(rules, None)
    }

    /// Like `create_hosts`, with the result of `start_host_listing`.
    pub(super) fn create_hosts_with_listing(&self, rules: &Rules, listing: Option<PrefetchedListing>) -> Hosts {
        match &self.injected_hosts {
            Some(create_hosts) => create_hosts(),
            None => {
                Hosts::with_prefetched_listing(listing, &rules.settings, self.socket.as_deref(), &self.state_directory)
            }
        }
    }

    /// Starts tmux's listing of its panes, so that it runs while the caller loads the rules.
    pub(super) fn start_host_listing(&self) -> Option<PrefetchedListing> {
        match self.injected_hosts {
            Some(_) => None,
            None => PrefetchedListing::start(self.socket.as_deref()),
        }
    }

    /// Removes the headless runs that were started with other rules. Their own passes supervise them.
    pub(super) fn exclude_runs_with_other_rules(&self, snapshot: &mut FleetSnapshot) {
        let resolve_path = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        snapshot.observations.retain(|observation| {
            let run = observation.headless_run.as_ref();
            run.and_then(|run| run.rules.as_ref()).is_none_or(|rules| resolve_path(rules) == resolve_path(&self.rules))
        });
    }

    /// Returns the session in `pane` on the configured tmux server.
    pub fn find_session_in_pane<'a>(&self, pane: &str, engine_state: &'a EngineState) -> Option<&'a SessionState> {
        let socket = host::resolve_tmux_socket(self.socket.as_deref());
        let is_that_pane = |terminal: &TerminalId| {
            terminal.id == pane && terminal.socket == socket && self.system.processes.is_alive(terminal.server)
        };
        engine_state
            .sessions
            .values()
            .find(|session| session.tracked.identity.terminal.as_ref().is_some_and(is_that_pane))
    }

    /// Returns the sockets of the servers on which the `tmux` channel shows a message.
    pub fn list_tmux_sockets(&self, engine_state: &EngineState) -> Vec<PathBuf> {
        let known_sessions = Vec::from_iter(engine_state.sessions.values().map(|session| &session.tracked.identity));
        Vec::from_iter(TmuxHost::new(self.socket.as_deref(), SignedDuration::ZERO, None).list_sockets(&known_sessions))
    }
}
