//! Sends the first prompt and the handoff to the successor, and confirms their delivery.

use super::{InputError, InputSender, PROMPT_INDEX};
use crate::act::plan::InputPlan;
use crate::act::respawn::Respawner;
use crate::act::typing::{InputMessage, is_ready};
use crate::agents::{self, handoff};
use crate::facts::format_duration;
use crate::observe::ObservedSession;
use crate::os::to_timeout;
use crate::rules::agent::HandoffDelivery;
use crate::step::step_failure;

impl Respawner<'_> {
    /// Returns the first line of the prompt and its body. The line is sent outside the pasted body, because a client
    /// instructs its model not to follow instructions in pasted text.
    pub(in crate::act::respawn) fn build_first_prompt(
        &self,
        input: &InputPlan,
        is_new: bool,
        handoff: Option<&str>,
        pid: u32,
    ) -> (String, Option<String>) {
        let config = &self.executor.rules.handoff;
        let typing = &self.agent.typing;
        let copy = input.rewind.as_ref().filter(|_| !is_new);
        let instruction = match copy {
            _ if input.goal.is_some() && (is_new || input.rewind.is_some()) => &config.goal_notice,
            Some(_) if !input.should_continue => &config.rewind.stand_by,
            _ => &input.prompt_prefix,
        };
        let prompt_prefix = copy.map_or(instruction.clone(), |copy| format!("{} {instruction}", copy.notice));
        let pasted = handoff.map(|text| handoff::format_for_pasting(config, self.agent, text, pid));
        let details = [copy.map_or("", |copy| &copy.details), &input.prompt_suffix].concat();
        let (details, escape_notice) = handoff::escape_for_pasting(config, self.agent, details.trim_start());
        let pasted = pasted.or((!details.is_empty()).then(|| escape_notice + &details));
        (format!("{} {}", config.marker, typing.escape_text(&prompt_prefix)), pasted.map(|body| format!("\n\n{body}")))
    }
}

impl InputSender<'_> {
    pub(super) fn send_prompt(&mut self) -> Result<(), InputError> {
        let context = self.respawner.executor.context;
        let has_recovered = || context.has_recovered(&self.keyboard.target.key, self.plan.issued_at);
        let expects_hook_delivery = self.progress.is_new_conversation
            && self.input.is_delivered_by_hook
            && !self.has_started_message(PROMPT_INDEX);
        if expects_hook_delivery
            && self.keyboard.system.clock.wait_until(to_timeout(self.keyboard.settings.typing_timeout), has_recovered)
        {
            self.progress.detail += " Its start hook gave it the handoff.";
            return Ok(());
        }
        if !self.has_changed_conversation() && !self.input.should_continue {
            return Ok(());
        }
        // A trial gets nothing from the history, because the provider may be rejecting any part of that.
        let needs_handoff = self.progress.is_new_conversation && !self.respawner.operation.action.trial;
        let handoff = needs_handoff.then(|| self.respawner.read_handoff(self.plan)).transpose()?;
        let (line, body) = self.format_prompt(handoff.as_deref());
        self.send_message(&InputMessage { line: &line, body: body.as_deref(), index: PROMPT_INDEX })?;
        self.progress.has_prompted = self.input.should_continue;
        if handoff.is_some() { self.confirm_delivery(body.is_some()) } else { Ok(()) }
    }

    fn format_prompt(&self, handoff: Option<&str>) -> (String, Option<String>) {
        let config = &self.respawner.executor.rules.handoff;
        let agent = self.keyboard.agent;
        let (mut line, pasted) = self.respawner.build_first_prompt(
            self.input,
            self.progress.is_new_conversation,
            handoff,
            self.keyboard.target.process.pid,
        );
        if agent.handover.delivery == HandoffDelivery::Paste {
            if self.keyboard.can_display(&line) {
                return (line, pasted);
            }
            let overflow = line.split_off(config.marker.len());
            return (line, Some(overflow + &pasted.unwrap_or_default()));
        }
        let collapse_whitespace = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let text =
            handoff.map(|handoff| agent.typing.escape_text(handoff.trim_prefix(&config.intro))).unwrap_or_default();
        let max_length = self.keyboard.get_max_line_length();
        let full_line = collapse_whitespace(&format!("{line} {text}"));
        let truncated = agents::truncate_to_units(config, &full_line, &self.plan.handoff, max_length);
        (collapse_whitespace(&truncated), None)
    }

    fn confirm_delivery(&mut self, is_pasted: bool) -> Result<(), InputError> {
        let rules = self.respawner.executor.rules;
        let old_transcript = self.input.old_transcript.as_ref();
        let is_in_transcript = |view: &ObservedSession| {
            let transcript = view.identity.transcript.as_ref().filter(|path| Some(*path) != old_transcript);
            transcript.and_then(|path| handoff::find_recipient_pid(&rules.handoff, path))
                == Some(self.keyboard.target.process.pid)
        };
        let is_on_screen =
            |view: &ObservedSession| view.screen.has_turns || view.screen.reply_hash.is_some() || !is_ready(view);
        let may_be_recorded = old_transcript.is_some() && is_pasted;
        let confirming_view =
            self.keyboard.wait_for_view(|view| is_in_transcript(view) || (!may_be_recorded && is_on_screen(view)));
        let sentence = match confirming_view.or_else(|| self.keyboard.observe_target().filter(is_on_screen)) {
            Some(view) if is_in_transcript(&view) => " Its transcript shows that the handoff has arrived.",
            Some(_) => " Its screen shows that it has taken the handoff.",
            None => {
                return Err(step_failure!(
                    PromptNotConfirmed,
                    "agent process {} shows no sign of its first prompt after {}",
                    self.keyboard.target.process.pid,
                    format_duration(self.keyboard.settings.typing_timeout)
                )
                .into());
            }
        };
        self.progress.detail += sentence;
        Ok(())
    }
}
