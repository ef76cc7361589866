//! tmux as a host. A session is a pane.

mod batch;
mod layout;
mod panes;
#[cfg(test)]
pub(crate) mod scratch;
mod server;
mod terminal;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use layout::{LayoutPane, PaneRole, hash_directory};
use panes::PaneList;
pub use server::{
    TmuxError, TmuxServer, canonicalize_socket, find_pane_in_environment, get_default_socket, read_version,
};

use super::interface::{self, Host, HostListing, SessionLocation, Terminal};
use crate::facts::{SessionIdentity, SignedDuration, TerminalId};
use crate::os::command::RunningCommand;
use crate::os::process::OS_PROCESSES;

pub struct TmuxHost {
    /// If set, the only server that is accessed.
    only_socket: Option<PathBuf>,
    timeout: SignedDuration,
    prefetched_listing: Mutex<Option<PrefetchedListing>>,
}

/// A pane listing that the tmux server computes while genesis loads its rules.
pub struct PrefetchedListing(PathBuf, RunningCommand);

impl PrefetchedListing {
    pub fn start(socket: Option<&Path>) -> Option<PrefetchedListing> {
        let socket = super::resolve_tmux_socket(socket);
        let started = TmuxServer::new(&socket, SignedDuration::ZERO).start_listing().ok()?;
        Some(PrefetchedListing(socket, started))
    }
}

impl TmuxHost {
    pub fn new(
        only_socket: Option<&Path>,
        timeout: SignedDuration,
        prefetched_listing: Option<PrefetchedListing>,
    ) -> TmuxHost {
        TmuxHost {
            only_socket: only_socket.map(canonicalize_socket),
            timeout,
            prefetched_listing: prefetched_listing.into(),
        }
    }

    /// Returns the sockets of the servers that genesis supervises.
    pub fn list_sockets(&self, known_sessions: &[&SessionIdentity]) -> BTreeSet<PathBuf> {
        let primary_socket = self.only_socket.clone().unwrap_or_else(|| canonicalize_socket(&get_default_socket()));
        let others = known_sessions
            .iter()
            .filter(|session| self.has_session(session))
            .filter_map(|session| session.terminal.as_ref());
        let others: BTreeSet<&PathBuf> = others.map(|pane| &pane.socket).collect();
        others.into_iter().cloned().chain([primary_socket]).collect()
    }

    /// Adds the panes of the server at `socket` to `listing`. The panes of a running server that does not respond, or
    /// has lost its socket, stay unknown.
    fn add_to_listing(
        &self,
        socket: &Path,
        list_result: Result<PaneList, TmuxError>,
        known_sessions: &[&SessionIdentity],
        listing: &mut HostListing,
    ) {
        let iter_known_panes = || {
            known_sessions.iter().filter_map(|session| {
                Some((session, session.terminal.as_ref().filter(|terminal| terminal.socket == socket)?))
            })
        };
        let is_closed = |session: &SessionIdentity, pane: &TerminalId| match list_result
            .as_ref()
            .ok()
            .filter(|pane_list| pane_list.server == pane.server)
        {
            Some(pane_list) => {
                !pane_list.is_listed(&pane.id)
                    && !(pane_list.has_unattributed_line && OS_PROCESSES.is_alive(session.process))
            }
            None => !OS_PROCESSES.is_alive(pane.server),
        };
        listing.closed_keys.extend(
            iter_known_panes()
                .filter(|(session, pane)| is_closed(session, pane))
                .map(|(session, _)| session.key.clone()),
        );
        if let Ok(PaneList { unparsable, has_unattributed_line, .. }) = &list_result {
            let unattributed = (*has_unattributed_line && unparsable.is_empty()).then(|| "a pane".into());
            for pane in unparsable.iter().map(|id| format!("pane {id}")).chain(unattributed) {
                listing
                    .faults
                    .push(format!("The line that tmux lists for {pane} at {} cannot be parsed.", socket.display()));
            }
        }
        match list_result {
            // Two sockets can belong to one server.
            Ok(pane_list)
                if listing
                    .locations
                    .iter()
                    .flat_map(|terminal| &terminal.terminal)
                    .any(|location| location.0.server == pane_list.server) => {}
            Ok(PaneList { server, panes, .. }) => listing.locations.extend(panes.into_values().map(|state| {
                let pane = TerminalId { socket: socket.into(), server, id: state.id.clone() };
                SessionLocation { key: pane.to_session_key(), terminal: Some((pane, state)), screen: None }
            })),
            Err(TmuxError::NoServer | TmuxError::NotInstalled)
                if iter_known_panes().all(|(_, pane)| !OS_PROCESSES.is_alive(pane.server)) => {}
            Err(error) => listing.faults.push(format_server_fault(socket, &error)),
        }
    }
}

impl Host for TmuxHost {
    fn has_session(&self, session: &SessionIdentity) -> bool {
        let pane = session.terminal.as_ref().filter(|terminal| is_pane(terminal));
        pane.is_some_and(|pane| self.only_socket.as_ref().is_none_or(|only_socket| pane.socket == *only_socket))
    }

    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing {
        let mut listing = HostListing::default();
        let mut prefetched_listing = self.prefetched_listing.lock().ok().and_then(|mut guard| guard.take());
        for socket in self.list_sockets(known_sessions) {
            let server = TmuxServer::new(&socket, self.timeout);
            let list_result = prefetched_listing
                .take_if(|prefetched| prefetched.0 == socket)
                .map_or_else(|| server.list_panes(), |prefetched| server.finish_listing(prefetched.1));
            self.add_to_listing(&socket, list_result, known_sessions, &mut listing);
        }
        listing
    }

    fn capture_screens(&self, mut locations: Vec<&mut SessionLocation>) -> Vec<String> {
        let get_pane_id =
            |location: &SessionLocation| location.terminal.as_ref().map(|(pane, _)| pane.clone()).unwrap_or_default();
        let capture_server_panes = |locations: &mut [&mut SessionLocation]| {
            let panes: Vec<TerminalId> = locations.iter().map(|location| get_pane_id(location)).collect();
            let socket = &panes[0].socket;
            let ids = Vec::from_iter(panes.iter().map(|pane| pane.id.as_str()));
            let mut screens = TmuxServer::new(socket, self.timeout)
                .capture_panes(&ids)
                .map_err(|error| format_server_fault(socket, &error))?;
            for (location, id) in locations.iter_mut().zip(ids) {
                location.screen = screens.remove(id);
            }
            Ok(())
        };
        locations
            .chunk_by_mut(|left, right| get_pane_id(left).server == get_pane_id(right).server)
            .map(capture_server_panes)
            .filter_map(Result::err)
            .collect()
    }

    fn inspect_session(&self, session: &SessionIdentity) -> HostListing {
        let mut listing = HostListing::default();
        let Some(pane) = &session.terminal else { return listing };
        let (list_result, screen) = match TmuxServer::new(&pane.socket, self.timeout).inspect_pane(&pane.id) {
            Ok((pane_list, screen)) => (Ok(pane_list), screen),
            Err(error) => (Err(error), None),
        };
        self.add_to_listing(&pane.socket, list_result, &[session], &mut listing);
        listing.locations.retain(|location| location.key == session.key);
        if let Some(location) = listing.locations.first_mut() {
            location.screen = screen;
        }
        listing
    }

    fn get_terminal(&self, session: &SessionIdentity) -> Option<Box<dyn Terminal>> {
        Some(Box::new(terminal::TmuxPane::new(session.terminal.clone()?, self.timeout)))
    }

    fn can_reopen(&self) -> bool {
        true
    }

    fn write_backup(
        &self,
        known_sessions: &[&SessionIdentity],
        name: &str,
        text: &str,
    ) -> Result<(), interface::HostError> {
        let write_option = |socket: &Path| {
            TmuxServer::new(socket, self.timeout).run_command(&["set-option", "-s", &format!("@{name}"), text])
        };
        let sockets: BTreeSet<&Path> =
            known_sessions.iter().filter_map(|session| Some(&*session.terminal.as_ref()?.socket)).collect();
        // Every server is written to, even after one has failed.
        let results: Vec<_> = sockets.into_iter().map(write_option).collect();
        Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
    }

    fn read_backup(&self, known_sessions: &[&SessionIdentity], name: &str) -> Option<String> {
        let read_option = |socket: PathBuf| {
            TmuxServer::new(&socket, self.timeout).run_command(&["show-options", "-sqv", &format!("@{name}")]).ok()
        };
        self.list_sockets(known_sessions).into_iter().filter_map(read_option).find(|text| !text.is_empty())
    }
}

impl From<TmuxError> for interface::HostError {
    fn from(error: TmuxError) -> Self {
        interface::HostError(error.to_string())
    }
}

pub fn is_pane(terminal: &TerminalId) -> bool {
    terminal.id.starts_with('%')
}

fn format_server_fault(socket: &Path, error: &TmuxError) -> String {
    format!("The sessions at {} cannot be observed: {error}.", socket.display())
}
