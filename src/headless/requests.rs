//! Handles the requests that a pass sends to a headless run.

use super::HeadlessRunner;
use crate::facts::TerminalState;
use crate::host::protocol::{HeadlessRequest, HeadlessResponse, HeadlessStateMessage, TurnRequest};

impl HeadlessRunner<'_> {
    pub(super) fn handle_request(&mut self, request: HeadlessRequest) -> HeadlessResponse {
        match request {
            HeadlessRequest::State => return HeadlessResponse::State(self.build_state_message().into()),
            HeadlessRequest::StartTurn(next_turn) => return self.accept_next_turn(next_turn),
            HeadlessRequest::InterruptTurn => {
                if let Some(turn) = &mut self.turn {
                    turn.interrupt();
                }
            }
            HeadlessRequest::EndRun(end) if end.turn == self.state.turn && self.exit_code.is_none() => {
                self.end_run(end.failure.as_deref())
            }
            HeadlessRequest::Deadline(deadline) => self.passes.set_deadline(deadline),
            HeadlessRequest::Close => self.end_without_pass(),
            HeadlessRequest::EndRun(_) => return HeadlessResponse::Rejected,
        }
        HeadlessResponse::Done
    }

    fn accept_next_turn(&mut self, next_turn: TurnRequest) -> HeadlessResponse {
        let job = next_turn.respawn.as_ref().map(|respawn| respawn.job);
        if job.is_some() && job == self.respawn_job {
            return HeadlessResponse::Done;
        }
        if self.exit_code.is_some() || (job.is_none() && self.turn.is_some()) {
            return HeadlessResponse::Rejected;
        }
        self.respawn_job = job.or(self.respawn_job);
        self.pending_turn = Some(next_turn);
        match &mut self.turn {
            Some(turn) => turn.interrupt(),
            None => self.start_pending_turn(),
        }
        HeadlessResponse::Done
    }

    fn build_state_message(&self) -> HeadlessStateMessage {
        let terminal = &self.launch.terminal;
        let mut run = self.state.clone();
        run.has_long_input |= self.count_input_bytes() > self.launch.rules.handoff.budget_bytes as u64 / 2;
        // The turn that is being interrupted belongs to a conversation that the engine has abandoned.
        if let Some(respawn) = self.pending_turn.as_ref().and_then(|turn| turn.respawn.as_ref()) {
            run.conversation = respawn.conversation.clone();
            run.transcript = None;
        }
        let header = TerminalState {
            id: terminal.id.clone(),
            pid: terminal.server.pid,
            session_name: self.launch.session_name.into(),
            location: terminal.server.pid.to_string(),
            is_managed: true,
            ..TerminalState::default()
        };
        HeadlessStateMessage { header, run }
    }
}
