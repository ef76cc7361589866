//! Opens the requested conversation in the client, and confirms the switch.

use super::{COMMAND_INDEX, InputError, InputSender};
use crate::act::typing::{InputMessage, SendResult, TypingStage, is_idle, is_ready};
use crate::facts::{Fact, format_duration, hash_without_whitespace};
use crate::observe::ObservedSession;
use crate::step::{RespawnPhase, step_failure};

impl InputSender<'_> {
    pub(super) fn open_conversation(&mut self) -> Result<(), InputError> {
        if let Some(id) = self.input.resume.as_ref().filter(|_| self.plan.restart.is_some()) {
            return self.reopen_conversation(id);
        }
        let Some(line) = &self.input.command else { return Ok(()) };
        let message = InputMessage { line, body: None, index: COMMAND_INDEX };
        match self.plan.restart {
            Some(_) => self.send_message(&message)?,
            None => self.send_switch_command(&message)?,
        }
        if self.keyboard.wait_with_timeout(self.get_launch_timeout(), |view| self.is_new_conversation(view)).is_some() {
            return self.input.resume.as_ref().map_or(Ok(()), |id| self.reopen_conversation(id));
        }
        let cause = format!(
            "`{line}` started no new conversation within {}",
            format_duration(self.keyboard.settings.launch_timeout)
        );
        match self.keyboard.observe_target().filter(is_ready) {
            // While the agent is busy, the command may only have been queued.
            None => Err(self.classify_timeout("the new conversation")),
            Some(_) if self.plan.restart.is_some() => Err(step_failure!(ConversationNotStarted, "{cause}").into()),
            Some(_) => Err(InputError::Unconfirmed(cause)),
        }
    }

    /// Returns whether the client's files report a conversation other than the one to reopen.
    pub(super) fn is_other_conversation(&self, view: &ObservedSession) -> bool {
        view.facts[Fact::Conversation].as_text().is_some_and(|id| Some(id) != self.input.resume.as_deref())
    }

    /// Returns whether `view` shows a new conversation. Some clients record nothing for it before its first prompt, and
    /// only stop reporting the old one.
    fn is_new_conversation(&self, view: &ObservedSession) -> bool {
        let old_conversation = self.input.old_conversation.as_deref();
        let old_output_hash = self.input.old_output_hash;
        let has_conversation_changed =
            old_conversation.is_some() && view.facts[Fact::Conversation].as_text() != old_conversation;
        let is_blank = is_ready(view) && !view.screen.has_turns && Some(view.screen.progress_hash) != old_output_hash;
        let is_cleared = match old_conversation {
            Some(_) => is_blank && old_output_hash.is_some(),
            None => is_blank || self.is_old_output_cleared(view),
        };
        has_conversation_changed || (is_cleared && self.input.resume.is_none())
    }

    /// Returns whether the last line of the old conversation is no longer on the screen. This works for any start
    /// screen, including one that the agent's table does not describe.
    fn is_old_output_cleared(&self, view: &ObservedSession) -> bool {
        let remove_whitespace = |text: &str| text.split_whitespace().collect::<String>();
        let is_absent = |line: &String| !remove_whitespace(&view.screen.tail).contains(&remove_whitespace(line));
        is_ready(view) && view.screen.error.is_none() && self.input.old_last_line.as_ref().is_some_and(is_absent)
    }

    /// Sends the resume command to a new process whose command line could not select the conversation `id`. If that
    /// fails, the conversation is treated as new and gets the handoff.
    fn reopen_conversation(&mut self, id: &str) -> Result<(), InputError> {
        let command = self.keyboard.agent.handover.resume.as_ref().map(|template| template.replace("{id}", id));
        let is_needed = self.has_started_message(COMMAND_INDEX)
            || self.keyboard.observe_target().is_some_and(|view| self.is_other_conversation(&view));
        if let Some(line) = command.filter(|_| is_needed) {
            self.send_message(&InputMessage { line: &line, body: None, index: COMMAND_INDEX })?;
            self.keyboard.wait_with_timeout(self.get_launch_timeout(), |view| !self.is_other_conversation(view));
        }
        self.progress.is_new_conversation =
            self.is_other_conversation(&self.wait_for_view("the conversation", is_ready)?);
        let history_markers = &self.keyboard.agent.handover.signs_of_history;
        // Wait even if there is no prompt to send, because a rule's nudge may follow immediately.
        if !self.progress.is_new_conversation && !history_markers.is_empty() {
            self.keyboard.wait_with_timeout(self.get_launch_timeout(), |ObservedSession { screen, .. }| {
                screen.has_turns
                    || screen.reply_hash.is_some()
                    || history_markers.iter().any(|marker| screen.tail.contains(marker))
            });
        }
        Ok(())
    }

    /// Sends the command that discards the old conversation. The respawn can be cancelled until the client accepts the
    /// command.
    fn send_switch_command(&mut self, message: &InputMessage) -> Result<(), InputError> {
        let phase = self.respawner.operation.phase;
        let own_draft_hash = self.respawner.request.get_own_draft_hash();
        let command_hash = hash_without_whitespace(message.line);
        let build_refusal = |cause, draft_hash| Err(InputError::Refused(cause, draft_hash));
        if phase == RespawnPhase::Perform && own_draft_hash.is_some() {
            let draft_view =
                self.keyboard.observe_target().filter(|view| is_idle(view) && view.screen.draft_hash == own_draft_hash);
            if let Some(Err(error)) = draft_view.map(|view| self.keyboard.clear_draft(&view.screen.draft)) {
                return build_refusal(error.to_string(), own_draft_hash);
            }
        }
        let was_interrupted =
            phase.is_finish() && self.keyboard.typed_position < message.get_position(TypingStage::Entered);
        let send_result = if was_interrupted { SendResult::Deferred } else { self.keyboard.send_message(message)? };
        if send_result == SendResult::Accepted {
            return Ok(());
        }
        let view = match was_interrupted && self.has_started_message(COMMAND_INDEX) {
            true => self.keyboard.wait_for_view(|view| view.screen.draft_hash.is_some()),
            false => self.keyboard.observe_target(),
        };
        if view.is_some_and(|view| view.screen.draft_hash == Some(command_hash)) {
            if let Err(error) = self.keyboard.clear_draft(message.line) {
                tracing::warn!(%error, command = message.line, "cannot clear the unsent command");
            }
        } else if self.keyboard.typed_position == message.get_position(TypingStage::Entered) {
            // The command is no longer in the input box, so it was submitted. The caller checks its effect.
            return Ok(());
        }
        match send_result {
            SendResult::Refused(cause) => {
                build_refusal(format!("the agent did not accept `{}` ({cause})", message.line), Some(command_hash))
            }
            _ => Err(InputError::Cancelled),
        }
    }
}
