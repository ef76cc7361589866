//! The host of agents whose terminal genesis cannot access. Such a session is discovered through its hooks, and ends
//! with its process.
//!
//! After a failed turn one of its hooks may keep running, and wake the agent with the text that it receives.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::interface::{Host, HostError, HostListing, SessionLocation};
use super::protocol::{self, HostRequest, HostResponse, InputPayload};
use crate::facts::{ProcessId, SessionIdentity, SessionKey};
use crate::os::process::OS_PROCESSES;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct HooksOnlyHost {
    pub state_directory: PathBuf,
}

pub fn format_process_session_key(process: ProcessId) -> SessionKey {
    format!("pid-{}-{}", process.pid, process.start_time).into()
}

fn get_socket_path(state_directory: &Path, session: &SessionIdentity) -> PathBuf {
    state_directory.join("waiting").join(format!("{}.sock", session.key))
}

/// Blocks the calling hook until a nudge arrives, and returns its text. Returns `None` if the agent exits, or a later
/// hook replaces this one.
pub fn wait_for_nudge(state_directory: &Path, session: &SessionIdentity) -> io::Result<Option<String>> {
    const LIVENESS_CHECK_INTERVAL: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };
    remove_stale_sockets(state_directory);
    let socket = get_socket_path(state_directory, session);
    if let Err(error) = protocol::send_request::<HostResponse>(&socket, &HostRequest::Close, REQUEST_TIMEOUT) {
        tracing::debug!("no earlier hook was waiting for a nudge: {error:#}");
    }
    protocol::remove_socket(&socket);
    let listener = protocol::bind_socket(&socket)?;
    let mut result = None;
    while result.is_none() && OS_PROCESSES.is_alive(session.process) && socket.exists() {
        if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&LIVENESS_CHECK_INTERVAL)) == Ok(1) {
            let exchange = protocol::serve_request(&listener.accept()?.0, REQUEST_TIMEOUT, |request| {
                result = match request {
                    HostRequest::Send { input: InputPayload::Paste(text), .. } => Some(Some(text)),
                    HostRequest::Close => Some(None),
                    _ => return Some(HostResponse::Done),
                };
                // The socket is removed before the response, after which another hook may bind the same path.
                protocol::remove_socket(&socket);
                Some(HostResponse::Done)
            });
            if let Err(error) = exchange {
                tracing::debug!("cannot serve a request on {}: {error}", socket.display());
            }
        }
    }
    Ok(result.flatten())
}

impl Host for HooksOnlyHost {
    fn has_session(&self, session: &SessionIdentity) -> bool {
        session.terminal.is_none()
    }

    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing {
        let (alive, exited): (Vec<&SessionIdentity>, _) =
            known_sessions.iter().partition(|session| OS_PROCESSES.is_alive(session.process));
        HostListing {
            locations: alive
                .iter()
                .map(|session| SessionLocation { key: session.key.clone(), terminal: None, screen: None })
                .collect(),
            closed_keys: exited.iter().map(|session| session.key.clone()).collect(),
            ..HostListing::default()
        }
    }

    fn can_wake(&self, session: &SessionIdentity) -> bool {
        protocol::send_request::<HostResponse>(
            &get_socket_path(&self.state_directory, session),
            &HostRequest::State,
            REQUEST_TIMEOUT,
        )
        .is_ok()
    }

    fn wake_agent(&self, session: &SessionIdentity, text: &str) -> Result<(), HostError> {
        let request = HostRequest::Send { input: InputPayload::Paste(text.into()), claim: None, position: None };
        let response = protocol::send_request::<HostResponse>(
            &get_socket_path(&self.state_directory, session),
            &request,
            REQUEST_TIMEOUT,
        );
        response.map(drop).map_err(|error| HostError(format!("the hook that wakes the agent did not answer: {error}")))
    }
}

/// Removes the sockets of hooks whose agent has ended.
fn remove_stale_sockets(state_directory: &Path) {
    let parse_agent_process =
        |file: &Path| protocol::parse_process_id(file.file_stem()?.to_str()?.strip_prefix("pid-")?);
    let files = crate::os::file::list_directory(&state_directory.join("waiting"));
    for path in files.filter(|path| !parse_agent_process(path).is_some_and(|process| OS_PROCESSES.is_alive(process))) {
        protocol::remove_socket(&path);
    }
}
