//! Restores the settings that a new conversation resets. No work may start before the permission mode and the model are
//! restored.

use super::{GOAL_INDEX, InputError, InputSender, MODEL_INDEX, NAME_INDEX};
use crate::act::failure::classify_error;
use crate::act::typing::{InputMessage, is_ready};
use crate::agents::find_client;
use crate::facts::{ErrorClass, Fact};
use crate::host;
use crate::observe::ObservedSession;
use crate::rules::AgentConfig;
use crate::step::step_failure;

impl InputSender<'_> {
    /// Restores the permission mode. If that fails after a restart, it stops the new process, which other rules could
    /// otherwise prompt while it has wider permissions.
    pub(super) fn restore_mode(&mut self) -> Result<(), InputError> {
        let result = self.cycle_to_mode();
        let is_widest = self.input.mode.as_deref().is_some_and(|mode| self.keyboard.agent.command.is_bypass_mode(mode));
        match result {
            Err(InputError::Failed(cause))
                if self.plan.restart.is_some() && !is_widest && !cause.is::<host::HostError>() =>
            {
                self.respawner.stop_successor(self.keyboard.target.process)?;
                let pid = self.keyboard.target.process.pid;
                Err(classify_error(&cause)
                    .map_message(|message| format!("{message}, and the new process {pid} was stopped"))
                    .into())
            }
            result => result,
        }
    }

    fn cycle_to_mode(&mut self) -> Result<(), InputError> {
        let agent = self.keyboard.agent;
        let Some((mode, key)) = self.input.mode.as_ref().zip(agent.handover.mode_key.as_deref()) else { return Ok(()) };
        let get_displayed_mode =
            |view: &ObservedSession| view.screen.permission_mode.clone().filter(|_| is_ready(view));
        let mut visited_modes = vec![get_displayed_mode(
            &self.wait_for_view("the permission mode", |view| get_displayed_mode(view).is_some())?,
        )];
        let build_error = || {
            InputError::from(step_failure!(
                ModeNotRestored,
                "the permission mode {mode} could not be restored, so no work was started"
            ))
        };
        let wait_for_mode_change = |last: &Option<String>| {
            self.keyboard
                .wait_for_view(|view| get_displayed_mode(view).is_some() && get_displayed_mode(view) != *last)
                .and_then(|view| get_displayed_mode(&view))
        };
        let mut has_dropped_key = false;
        while let Some(last) = visited_modes.last().filter(|last| last.as_ref() != Some(mode)) {
            self.keyboard.press_keys(&[key])?;
            match wait_for_mode_change(last) {
                // A client that has just started a conversation may drop one key press.
                None if !has_dropped_key => has_dropped_key = true,
                next @ Some(_) if !visited_modes.contains(&next) => visited_modes.push(next),
                _ => return Err(build_error()),
            }
        }
        // The key press may have been delayed rather than dropped.
        if has_dropped_key && wait_for_mode_change(&Some(mode.clone())).is_some() {
            return Err(build_error());
        }
        if visited_modes.len() > 1 {
            self.progress.detail += &format!(" Restored the permission mode {mode}.");
        }
        Ok(())
    }

    pub(super) fn restore_model(&mut self) -> Result<(), InputError> {
        let agent = self.keyboard.agent;
        let expected = &self.input.model;
        let Some(table) = agent.handover.model.as_ref().filter(|_| !expected.is_empty()) else { return Ok(()) };
        // If an optional group did not match, the footer showed no selection that the command could repeat.
        if table.shown.get_regex().is_ok_and(|regex| regex.capture_names().flatten().count() > expected.len()) {
            return Ok(());
        }
        let is_restored = |view: &ObservedSession| parse_displayed_model(agent, view) == *expected;
        if !self.has_started_message(MODEL_INDEX)
            && is_restored(
                &self.wait_for_view("the model's name", |view| !parse_displayed_model(agent, view).is_empty())?,
            )
        {
            return Ok(());
        }
        let line = expected
            .iter()
            .fold(table.command.clone(), |line, (name, part)| line.replace(&format!("{{{name}}}"), part));
        self.send_message(&InputMessage { line: &line, body: None, index: MODEL_INDEX })?;
        self.keyboard.wait_for_view(is_restored).ok_or_else(|| {
            step_failure!(ModelNotRestored, "`{line}` did not restore the model, so no work was started")
        })?;
        self.progress.detail += &format!(" Restored the model with `{line}`.");
        Ok(())
    }

    pub(super) fn restore_tasks(&self) {
        let client = find_client(self.keyboard.agent);
        let old_transcript = self.input.old_transcript.as_ref();
        let Some((client, old)) = client.zip(old_transcript).filter(|_| !self.input.tasks.is_empty()) else { return };
        if let Some(new_conversation) =
            self.keyboard.observe_target().as_ref().and_then(|view| view.facts[Fact::Conversation].as_text())
        {
            client.copy_tasks(old, new_conversation);
        }
    }

    /// Restores the title of a new conversation. A rewound copy already has it.
    pub(super) fn restore_name(&mut self) -> Result<(), InputError> {
        let command = self.keyboard.agent.handover.rename.as_deref();
        let title = self.input.title.as_ref();
        let Some((command, title)) = command.zip(title).filter(|_| self.progress.is_new_conversation) else {
            return Ok(());
        };
        let line = Vec::from_iter([command].into_iter().chain(title.split_whitespace())).join(" ");
        let is_builtin =
            self.keyboard.observe_target().is_some_and(|view| self.respawner.is_builtin_command(&view, command));
        if is_builtin && self.keyboard.can_display(&line) {
            self.send_message(&InputMessage { line: &line, body: None, index: NAME_INDEX })?;
        }
        Ok(())
    }

    /// Restores the goal after the first turn has ended. During a turn, a dialog could open and receive the Enter key.
    pub(super) fn restore_goal(&mut self) -> Result<(), InputError> {
        let Some(goal) = self.input.goal.as_ref().filter(|_| self.has_changed_conversation()) else { return Ok(()) };
        let command = self.keyboard.agent.handover.goal.as_deref().unwrap_or_default();
        let has_answered = |view: &ObservedSession| {
            view.facts[Fact::RepliedAt].as_time() >= Some(self.plan.issued_at)
                || view.facts[Fact::ErrorClass]
                    .parse_variant()
                    .is_some_and(|class: ErrorClass| class != ErrorClass::None)
        };
        if !self.has_started_message(GOAL_INDEX) {
            self.wait_for_view("the end of the first turn, to set the goal again", |view| {
                is_ready(view) && has_answered(view)
            })?;
        }
        // If the command and a long goal were pasted together, the client would treat them as a prompt.
        self.send_message(&InputMessage { line: command, body: Some(goal), index: GOAL_INDEX })?;
        self.progress.has_prompted = true;
        self.progress.detail += " Its goal is set again.";
        Ok(())
    }
}

/// Returns the named parts of the model name in the footer, in the form that the model command accepts.
pub fn parse_displayed_model(agent: &AgentConfig, view: &ObservedSession) -> Vec<(String, String)> {
    let Some(regex) = agent.handover.model.as_ref().and_then(|table| table.shown.get_regex().ok()) else {
        return Vec::new();
    };
    let captures = regex.captures(&view.screen.footer);
    let get_part =
        |name: &str| Some((name.to_owned(), captures.as_ref()?.name(name)?.as_str().to_lowercase().replace(' ', "-")));
    regex.capture_names().flatten().filter_map(get_part).collect()
}
