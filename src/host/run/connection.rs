//! Finds the processes of `genesis run` by their sockets, and sends them requests.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::parse_socket_path;
use crate::facts::{SessionIdentity, TerminalId, Time};
use crate::host::interface::{HostError, HostListing};
use crate::host::protocol::{self, HostRequest, HostResponse};
use crate::os::file::list_directory;
use crate::os::process::OS_PROCESSES;

/// The client side of the socket of one relay or headless run.
pub struct RunConnection {
    pub(in crate::host) id: TerminalId,
    timeout: Duration,
}

impl RunConnection {
    pub fn new(id: TerminalId, timeout: Duration) -> Self {
        RunConnection { id, timeout }
    }

    /// Reports that no rule has further work for the session. Relays and headless runs both accept this request.
    pub fn request_close(&self) -> Result<(), HostError> {
        self.send_request::<HostResponse>(&HostRequest::Close).map(drop)
    }

    /// Asks for a pass at `deadline`. Relays and headless runs both accept this request.
    pub fn send_deadline(&self, deadline: Time) -> Result<(), HostError> {
        self.send_request::<HostResponse>(&HostRequest::Deadline(deadline)).map(drop)
    }

    pub(in crate::host) fn send_request<Response: DeserializeOwned>(
        &self,
        request: &impl Serialize,
    ) -> Result<Response, HostError> {
        // A suspended process would execute the request at an arbitrary later time.
        if OS_PROCESSES.find_process(self.id.server).is_none_or(|server| server.is_stopped) {
            return Err(HostError("`genesis run` has ended or is suspended".into()));
        }
        protocol::send_request(&self.id.socket, request, self.timeout)
            .map_err(|error| HostError(format!("`genesis run` did not answer: {error}")))
    }
}

/// Returns the id of each socket in `socket_directory` whose `TerminalId::id` is `kind`, and of each of
/// `known_sessions`, with whether it is one of those.
pub(in crate::host) fn list_sockets(
    socket_directory: &Path,
    kind: &str,
    known_sessions: &[&SessionIdentity],
) -> impl Iterator<Item = (TerminalId, bool)> + use<> {
    let mut ids_by_key = BTreeMap::new();
    let sockets =
        list_directory(socket_directory).filter(|path| path.extension().is_some_and(|extension| extension == "sock"));
    for id in sockets.filter_map(parse_socket_path).filter(|id| id.id == kind) {
        ids_by_key.insert(id.to_session_key(), (id, false));
    }
    for session in known_sessions {
        if let Some(id) = &session.terminal {
            ids_by_key.insert(session.key.clone(), (id.clone(), true));
        }
    }
    ids_by_key.into_values()
}

/// Returns the result of `read_state` if the process of `id` is running. Otherwise adds the closed session or the fault
/// to `listing`.
pub(in crate::host) fn query_state<State>(
    id: &TerminalId,
    is_known: bool,
    listing: &mut HostListing,
    read_state: impl FnOnce() -> Option<State>,
) -> Option<State> {
    let Some(server) = OS_PROCESSES.find_process(id.server) else {
        if is_known {
            listing.closed_keys.push(id.to_session_key());
        }
        return None;
    };
    // After Ctrl-Z the user controls the session until `fg`, so it is left unknown.
    if server.is_stopped {
        return None;
    }
    let state = read_state();
    // The process removes its socket just before it exits.
    if state.is_none() && id.socket.exists() && OS_PROCESSES.is_alive(id.server) {
        listing.faults.push(format!("The `genesis run` with pid {} does not respond.", id.server.pid));
    }
    state
}
