//! The `Terminal` implementation for a relay.

use std::ffi::OsString;
use std::time::Duration;

use super::RunConnection;
use crate::facts::{JobId, ProcessId, TerminalId, TerminalState};
use crate::host::interface::{HostError, Terminal, TerminalInput};
use crate::host::protocol::{HostRequest, HostResponse, InputPayload, TerminalClaim};
use crate::os::process::OS_PROCESSES;

pub struct RunTerminal {
    connection: RunConnection,
    claim: Option<TerminalClaim>,
}

impl RunTerminal {
    pub fn new(id: TerminalId, timeout: Duration) -> Self {
        RunTerminal { connection: RunConnection::new(id, timeout), claim: None }
    }

    fn send_request(&self, request: &HostRequest) -> Result<HostResponse, HostError> {
        match self.connection.send_request(request)? {
            HostResponse::Refused(cause) => Err(HostError(cause)),
            response => Ok(response),
        }
    }
}

fn create_claim(job: JobId) -> TerminalClaim {
    TerminalClaim { pid: std::process::id(), job }
}

impl Terminal for RunTerminal {
    fn id(&self) -> &TerminalId {
        &self.connection.id
    }

    fn read_state(&self) -> Option<TerminalState> {
        if let Ok(HostResponse::State(state)) = self.send_request(&HostRequest::State) { Some(state) } else { None }
    }

    fn is_closed(&self) -> bool {
        !OS_PROCESSES.is_alive(self.connection.id.server)
    }

    fn capture_screen(&self) -> Option<String> {
        if let Ok(HostResponse::Screen(screen)) = self.send_request(&HostRequest::Screen) { Some(screen) } else { None }
    }

    fn capture_scrollback(&self) -> Option<String> {
        if let Ok(HostResponse::Screen(screen)) = self.send_request(&HostRequest::Scrollback) {
            Some(screen)
        } else {
            None
        }
    }

    fn send_input(&self, input: TerminalInput, position: Option<u32>) -> Result<bool, HostError> {
        let input = match input {
            TerminalInput::Paste(text) => InputPayload::Paste(text.into()),
            TerminalInput::Keys(keys) => InputPayload::Keys(keys.iter().map(|key| key.to_string()).collect()),
        };
        Ok(matches!(self.send_request(&HostRequest::Send { input, claim: self.claim, position })?, HostResponse::Done))
    }

    fn claim_input(&mut self, job: JobId) -> Result<u32, HostError> {
        let response = self.send_request(&HostRequest::Claim(create_claim(job)))?;
        self.claim = Some(create_claim(job));
        Ok(if let HostResponse::Position(position) = response { position } else { 0 })
    }

    fn keep_open(&self, job: JobId) -> Result<(), HostError> {
        self.send_request(&HostRequest::Hold(create_claim(job))).map(drop)
    }

    fn release_claim(&self, owner: Option<&str>) -> Result<(), HostError> {
        self.send_request(&HostRequest::Release(owner.map(Into::into))).map(drop)
    }

    fn restart_process(&self, command: &[OsString]) -> Result<(), HostError> {
        self.send_request(&HostRequest::Restart(command.to_vec())).map(drop)
    }

    fn get_launch_parent(&self) -> ProcessId {
        self.connection.id.server
    }
}
