//! Detects between two passes that an agent has exited or that its turn has failed. Each poll costs two system calls.

use super::client_files::ClientFiles;
use crate::agents::{ClientStatus, TurnStatus};
use crate::facts::{SessionIdentity, Time};
use crate::os::process::OS_PROCESSES;
use crate::rules::Rules;

#[derive(Default)]
pub struct FailureWatcher {
    pub session: Option<SessionIdentity>,
    client_files: ClientFiles,
    /// Whether the agent was dead, and the time at which its turn had failed, as of the previous poll.
    previous_state: (bool, Option<Time>),
}

impl FailureWatcher {
    /// Returns whether a failure has occurred since the previous call. Each failure is reported once.
    pub fn poll_new_failure(&mut self, rules: &Rules) -> bool {
        let Some((session, agent)) =
            self.session.as_ref().and_then(|session| Some((session, rules.agents.get(&session.agent)?)))
        else {
            return false;
        };
        self.client_files.refresh_from(agent, ClientStatus::default(), session.transcript.as_deref());
        let failed_transcript =
            self.client_files.transcript.as_ref().filter(|transcript| transcript.tail.turn == Some(TurnStatus::Failed));
        let state = (
            !OS_PROCESSES.is_alive(session.process),
            failed_transcript.and_then(|transcript| transcript.tail.failure.as_ref()?.occurred_at),
        );
        std::mem::replace(&mut self.previous_state, state) != state && state != (false, None)
    }
}
