//! The host of headless runs, such as `genesis run -- claude -p`. `crate::headless` is the process that it queries.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::interface::{HeadlessLocation, Host, HostError, HostListing, TurnRunner};
use super::protocol::{self, HeadlessRequest, HeadlessResponse, TurnRequest};
use super::run::{self, RunConnection};
use crate::facts::{HeadlessRun, RunEndRequest, SessionIdentity, TerminalId};

pub struct HeadlessHost {
    socket_directory: PathBuf,
    timeout: Duration,
}

impl HeadlessHost {
    pub fn new(state_directory: &Path, timeout: Duration) -> HeadlessHost {
        HeadlessHost { socket_directory: run::get_socket_directory(state_directory), timeout }
    }

    fn add_to_listing(&self, id: TerminalId, is_known: bool, listing: &mut HostListing) {
        let read_state = || match protocol::send_request(&id.socket, &HeadlessRequest::State, self.timeout) {
            Ok(HeadlessResponse::State(state)) => Some(state),
            _ => None,
        };
        if let Some(state) = run::query_state(&id, is_known, listing, read_state) {
            listing.headless_runs.push(HeadlessLocation {
                id,
                session_name: state.header.session_name,
                run: state.run,
            });
        }
    }
}

impl Host for HeadlessHost {
    fn has_session(&self, session: &SessionIdentity) -> bool {
        session.is_headless()
    }

    fn list_locations(&self, known_sessions: &[&SessionIdentity]) -> HostListing {
        let mut listing = HostListing::default();
        for (id, is_known) in run::list_sockets(&self.socket_directory, TerminalId::HEADLESS, known_sessions) {
            self.add_to_listing(id, is_known, &mut listing);
        }
        listing
    }

    fn inspect_session(&self, session: &SessionIdentity) -> HostListing {
        let mut listing = HostListing::default();
        if let Some(id) = &session.terminal {
            self.add_to_listing(id.clone(), true, &mut listing);
        }
        listing
    }

    fn get_turn_runner(&self, session: &SessionIdentity) -> Option<Box<dyn TurnRunner>> {
        Some(Box::new(RunConnection::new(session.terminal.clone()?, self.timeout)))
    }
}

impl TurnRunner for RunConnection {
    fn read_run(&self) -> Result<HeadlessRun, HostError> {
        match self.send_request(&HeadlessRequest::State)? {
            HeadlessResponse::State(state) => Ok(state.run),
            _ => Err(HostError("`genesis run` did not report its state".into())),
        }
    }

    fn start_turn(&self, turn: TurnRequest) -> Result<bool, HostError> {
        Ok(matches!(self.send_request(&HeadlessRequest::StartTurn(turn))?, HeadlessResponse::Done))
    }

    fn interrupt_turn(&self) -> Result<(), HostError> {
        self.send_request::<HeadlessResponse>(&HeadlessRequest::InterruptTurn).map(drop)
    }

    fn end_run(&self, request: RunEndRequest) -> Result<(), HostError> {
        self.send_request::<HeadlessResponse>(&HeadlessRequest::EndRun(request)).map(drop)
    }
}
