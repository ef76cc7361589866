//! Handles the requests of a pass. Each is executed atomically, between two reads of the user's input.

use std::ffi::OsString;

use super::agent::PtyAgent;
use super::screen::ScreenModel;
use super::{RESTART_CANCELLED_MESSAGE, Relay, get_screen_size};
use crate::facts::{TerminalState, Time};
use crate::host::protocol::{HostRequest, HostResponse, TerminalClaim};

impl Relay {
    pub(super) fn handle_request(&mut self, request: HostRequest) -> HostResponse {
        match request {
            HostRequest::State => return HostResponse::State(self.build_terminal_state()),
            HostRequest::Screen => {
                return HostResponse::Screen(
                    self.agent_exit.as_ref().map_or_else(|| self.screen.capture(), |exit| exit.last_screen.clone()),
                );
            }
            HostRequest::Scrollback => return HostResponse::Screen(self.screen.capture_scrollback()),
            HostRequest::Send { claim, .. }
                if self.agent_exit.is_some() || claim.is_some_and(|claim| Some(claim) != self.owner) =>
            {
                return HostResponse::NotSent;
            }
            HostRequest::Send { input, claim, position } => {
                match self.keyboard.send_input(&input, &self.screen, self.clock.monotonic_now()) {
                    Ok(true) => self.last_sent = claim.map(|claim| claim.job).zip(position).or(self.last_sent),
                    Ok(false) => return HostResponse::NotSent,
                    Err(name) => {
                        return HostResponse::Refused(format!("`genesis run` does not support the key `{name}`"));
                    }
                }
            }
            HostRequest::Claim(claim) => {
                self.owner = Some(claim);
                return HostResponse::Position(
                    self.last_sent.filter(|(job, _)| *job == claim.job).map_or(0, |(_, position)| position),
                );
            }
            HostRequest::Hold(claim) => self.owner = Some(claim),
            HostRequest::Release(owner) if owner.is_none() || owner == self.owner.map(TerminalClaim::to_owner_id) => {
                self.owner = None;
                self.last_sent = None;
                self.passes.record_output();
            }
            HostRequest::Release(_) => {}
            HostRequest::Deadline(deadline) => self.passes.set_deadline(deadline),
            HostRequest::Restart(command) => return self.restart_agent(&command),
            HostRequest::Close => {
                if let Some(exit) = self.agent_exit.as_ref().filter(|_| self.owner.is_none()) {
                    self.is_exiting = true;
                    if exit.message_due_at.is_none() {
                        self.output.push(RESTART_CANCELLED_MESSAGE.as_bytes());
                    }
                }
            }
        }
        HostResponse::Done
    }

    fn restart_agent(&mut self, command: &[OsString]) -> HostResponse {
        if self.agent_exit.is_none() || self.is_exiting {
            return HostResponse::Refused("the agent is still running, or `genesis run` is exiting".into());
        }
        match PtyAgent::spawn(command, &self.console, &self.terminal.socket) {
            Ok(agent) => {
                self.agent = agent;
                self.agent_exit = None;
                self.screen = ScreenModel::new(get_screen_size(&self.console), self.screen.scrollback_rows);
                self.output_at = self.clock.now();
                HostResponse::Done
            }
            Err(error) => HostResponse::Refused(format!("{error:#}")),
        }
    }

    fn build_terminal_state(&self) -> TerminalState {
        let status = self.agent_exit.as_ref().map(|exit| i32::from(exit.status));
        TerminalState {
            id: self.terminal.id.clone(),
            pid: self.agent.get_leader_pid(),
            is_dead: status.is_some(),
            has_succeeded: status == Some(0),
            killed_by: status.map(|status| status - 128).filter(|signal| (1..32).contains(signal)),
            // The agent is then blocked in a write, and the screen model is behind.
            is_locked: self.agent_exit.is_none() && self.is_output_full(),
            is_focused: true,
            session_name: self.name.clone(),
            location: self.terminal.server.pid.to_string(),
            size: format!("{}x{}", self.screen.size.columns, self.screen.size.rows),
            output_at: self.output_at.as_second(),
            key_at: self.key_at.map(Time::as_second),
            reports_all_keys: true,
            is_attached: true,
            is_managed: true,
            owner: self.owner.map(TerminalClaim::to_owner_id),
        }
    }
}
