//! Types text into an agent's input box.
//!
//! Regardless of the rules, text is typed only into the empty input box of an idle agent that receives the terminal's
//! input, and Enter is pressed only on text that genesis typed. Each key is preceded by a new observation.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{StepContext, StepExecutor};
use crate::agents::handoff::sanitize_text;
use crate::facts::{AgentState, Fact, InputBox, SessionIdentity, format_duration, hash_without_whitespace};
use crate::host::{Terminal, TerminalInput};
use crate::observe::ObservedSession;
use crate::os::{System, to_timeout};
use crate::rules::agent::HandoffDelivery;
use crate::rules::{AgentConfig, Settings};
use crate::step::{FailureCode, StepEffect, StepFailure, StepOutcome, StepRequest, step_failure};

/// One prompt or command.
pub struct InputMessage<'a> {
    pub line: &'a str,
    /// Text that is pasted after `line`. The client may collapse it to a placeholder.
    pub body: Option<&'a str>,
    /// The zero-based index of the message among those of a respawn.
    pub index: u32,
}

/// The last part of a message that has been sent.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TypingStage {
    Line = 1,
    Body,
    Entered,
}

impl InputMessage<'_> {
    pub fn get_position(&self, stage: TypingStage) -> u32 {
        self.index * TypingStage::Entered as u32 + stage as u32
    }
}

#[derive(Debug, PartialEq)]
pub enum SendResult {
    Accepted,
    /// The agent is busy, or the input box or the terminal is in use.
    Deferred,
    /// The agent is idle, but did not display or did not accept the text.
    Refused(StepFailure),
}

impl SendResult {
    fn is_refused_with(&self, code: FailureCode) -> bool {
        matches!(self, SendResult::Refused(failure) if failure.code == code)
    }
}

pub struct Keyboard<'a> {
    pub settings: &'a Settings,
    pub agent: &'a AgentConfig,
    pub system: &'a System,
    pub terminal: Box<dyn Terminal>,
    pub target: SessionIdentity,
    /// The position of the last input that is known to have been sent.
    pub typed_position: u32,
    context: &'a dyn StepContext,
}

impl<'a> Keyboard<'a> {
    pub fn new(executor: &'a StepExecutor, request: &'a StepRequest) -> Result<Self> {
        Ok(Keyboard {
            settings: &executor.rules.settings,
            agent: executor.get_agent(request)?,
            terminal: executor.get_terminal(request)?,
            target: request.target.clone(),
            system: executor.system,
            typed_position: 0,
            context: executor.context,
        })
    }

    /// Observes the session. Returns `None` unless keys sent now would reach the target process and nothing else.
    pub fn observe_target(&self) -> Option<ObservedSession> {
        let view = self.context.observe_session(&self.target)?;
        let is_target = view.identity.process == self.target.process && view.facts.has_value(Fact::PaneLocked, false);
        // Liveness is checked last, because a dead agent's frame can remain on the screen.
        (is_target && self.system.processes.is_alive(self.target.process)).then_some(view)
    }

    pub fn wait_with_timeout(
        &self,
        timeout: Duration,
        predicate: impl Fn(&ObservedSession) -> bool,
    ) -> Option<ObservedSession> {
        let poll = || match self.system.processes.is_alive(self.target.process) {
            true => self.observe_target().filter(&predicate).map(Some),
            false => Some(None),
        };
        self.system.clock.wait_for(timeout, poll)?
    }

    pub fn wait_for_view(&self, predicate: impl Fn(&ObservedSession) -> bool) -> Option<ObservedSession> {
        self.wait_with_timeout(to_timeout(self.settings.typing_timeout), predicate)
    }

    /// Returns whether the agent is stopped by a signal. It would then receive the keys whenever it resumes.
    pub fn is_suspended(&self) -> bool {
        self.system.processes.find_process(self.target.process).is_some_and(|stat| stat.is_stopped)
    }

    pub fn press_keys(&self, keys: &[&str]) -> Result<()> {
        let was_sent = self.terminal.send_input(TerminalInput::Keys(keys), None)?;
        ensure!(was_sent, step_failure!(InputRejected, "the terminal rejected the keys {}", keys.join(" ")));
        Ok(())
    }

    /// The `nudge` action: sends `text` as a prompt, followed by as much of the tail of `quote` as the client accepts.
    pub fn send_nudge(&mut self, request: &StepRequest, text: &str, quote: &str) -> Result<StepOutcome> {
        let quote = self.agent.typing.escape_text(&sanitize_text(&self.agent.secrets, quote));
        if quote.is_empty() {
            self.submit_text(request, text, "")
        } else if self.agent.handover.delivery == HandoffDelivery::Paste {
            self.submit_text(request, text, &format!("\n\n> {}", quote.replace('\n', "\n> ")))
        } else {
            let quote_line = Vec::from_iter(quote.split_whitespace()).join(" ");
            let max_quote_length = self.get_max_line_length().saturating_sub(text.len() + " > ".len());
            let start = quote_line.ceil_char_boundary(quote_line.len().saturating_sub(max_quote_length));
            self.submit_text(request, text, &format!(" > {}", &quote_line[start..]))
        }
    }

    /// Returns the maximum line length for a client that does not accept multi-line pastes.
    pub fn get_max_line_length(&self) -> usize {
        /// Slightly below the line limit of a terminal in canonical mode.
        const DEFAULT_MAX_LINE_LENGTH: usize = 1000;
        let visible_length = self.terminal.read_state().map_or(usize::MAX, |state| state.count_cells() / 2);
        self.agent.typing.max_chars.unwrap_or(DEFAULT_MAX_LINE_LENGTH).min(visible_length)
    }

    fn submit_text(&mut self, request: &StepRequest, text: &str, quote: &str) -> Result<StepOutcome> {
        let Some(view) = self.observe_target().filter(|view| is_idle(view) && !self.is_suspended()) else {
            return Ok(StepOutcome::NotStarted);
        };

        // The client collapses a long text to a placeholder, so the first word is sent separately to identify the text
        // as genesis's.
        let (line, rest) = text.split_at(text.find(' ').filter(|_| !self.can_display(text)).unwrap_or(text.len()));
        let body = format!("{rest}{quote}");
        let draft_suffix = format!(" {text}{quote}");
        let mut message = InputMessage { line, body: Some(body.as_str()).filter(|body| !body.is_empty()), index: 0 };
        let mut detail = format!("Sent: {text}");
        match view.screen.draft_hash.filter(|draft_hash| Some(*draft_hash) == request.get_own_draft_hash()) {
            Some(draft_hash) if draft_hash == hash_without_whitespace(line) => {
                self.typed_position = message.get_position(TypingStage::Line)
            }
            Some(_) if request.has_returned_prompt() && !text.starts_with('/') => {
                message = InputMessage { line: &view.screen.draft, body: Some(&draft_suffix), index: 0 };
                self.typed_position = message.get_position(TypingStage::Line);
                detail = format!("Sent the interrupted prompt again, and after it: {text}");
            }
            Some(_) => self.clear_draft(&view.screen.draft)?,
            None => {}
        }
        let mut send_result = self.send_message(&message)?;
        for _ in 1..MAX_SEND_ATTEMPTS {
            self.typed_position = match send_result {
                SendResult::Refused(StepFailure { code: FailureCode::TextNotDisplayed, .. }) => 0,
                SendResult::Refused(StepFailure { code: FailureCode::TextNotAccepted, .. }) => {
                    message.get_position(TypingStage::Body)
                }
                _ => break,
            };
            let was_entered = send_result.is_refused_with(FailureCode::TextNotAccepted);
            send_result = self.send_message(&message)?;
            // The input box is empty after Enter, so the client has accepted the text late or unobserved.
            if was_entered && send_result.is_refused_with(FailureCode::TextNotDisplayed) {
                send_result = SendResult::Accepted;
            }
        }
        match send_result {
            SendResult::Accepted => Ok(StepOutcome::from_effect(StepEffect::from_submitted_text(text), detail)),
            SendResult::Deferred if self.typed_position == 0 => Ok(StepOutcome::NotStarted),
            // A text with a body may be collapsed, and would then be indistinguishable from the user's.
            SendResult::Deferred
                if message.body.is_none() && self.observe_target().is_some_and(|view| !is_idle(&view)) =>
            {
                Ok(StepOutcome::Preempted)
            }
            SendResult::Deferred => bail!(self.build_not_displayed_failure()),
            SendResult::Refused(failure) => bail!(failure),
        }
    }

    /// The `compact` action: sends the client's `command`, and waits for the compaction to start, so that the next step
    /// does not see an idle agent.
    pub fn send_compact_command(&mut self, request: &StepRequest, command: &str) -> Result<StepOutcome> {
        let outcome = self.submit_text(request, command, "")?;
        if let StepOutcome::Done(_) = outcome {
            self.wait_for_view(|view| !is_idle(view) || view.screen.state != Some(AgentState::Idle));
        }
        Ok(outcome)
    }

    pub fn can_display(&self, line: &str) -> bool {
        self.agent.typing.max_chars.is_none_or(|max_chars| line.encode_utf16().count() <= max_chars)
    }

    /// Sends `message`, resuming from `typed_position`.
    pub fn send_message(&mut self, message: &InputMessage) -> Result<SendResult> {
        let InputMessage { line, body, .. } = *message;
        let contains_line = |view: &ObservedSession| {
            is_idle(view) && is_equal_or_suffix(&strip_whitespace(&view.screen.draft), &strip_whitespace(line))
        };
        // A trailing space closes any completion list, in which Enter would select an item. After a `\`, Enter would
        // insert a line break.
        let picks_commands = self.agent.typing.picks_commands;
        let add_terminator = |text: &str| {
            if picks_commands && body.is_none() && text.starts_with('/') {
                return text.to_owned();
            }
            let opens_completions =
                text.rsplit(' ').next().is_some_and(|word| word.starts_with(['/', '@', '$', '#', ':']));
            format!("{text}{}", if opens_completions || text.ends_with('\\') { " " } else { "" })
        };
        if self.typed_position < message.get_position(TypingStage::Line) {
            if !self.observe_target().is_some_and(|view| is_ready(&view)) {
                return Ok(SendResult::Deferred);
            }
            if self.is_suspended() {
                return Ok(SendResult::Refused(step_failure!(
                    AgentSuspended,
                    "agent process {} is suspended",
                    self.target.process.pid
                )));
            }
            if !self.send_input(TerminalInput::Paste(&add_terminator(line)), message.get_position(TypingStage::Line))? {
                return Ok(SendResult::Deferred);
            }
        }
        if let Some(body) = body.filter(|_| self.typed_position < message.get_position(TypingStage::Body))
            && !(self.wait_for_view(contains_line).is_some()
                && self
                    .send_input(TerminalInput::Paste(&add_terminator(body)), message.get_position(TypingStage::Body))?)
        {
            return Ok(self.classify_send_failure());
        }
        if self.typed_position < message.get_position(TypingStage::Entered) {
            let contains_message =
                |view: &ObservedSession| is_idle(view) && self.matches_draft(message, &view.screen.draft);
            // A client treats an Enter that immediately follows a paste as part of the paste.
            let pause = to_timeout(self.agent.typing.pause_before_enter);
            let contains_message_after_pause = || {
                self.system.clock.sleep(pause);
                pause.is_zero() || self.observe_target().is_some_and(|view| contains_message(&view))
            };
            let is_stable =
                self.wait_for_view(|view| contains_message(view) && contains_message_after_pause()).is_some();
            if !(is_stable
                && self.send_input(TerminalInput::Keys(&["Enter"]), message.get_position(TypingStage::Entered))?)
            {
                return Ok(self.classify_send_failure());
            }
        }
        let has_later_input = self.typed_position > message.get_position(TypingStage::Entered);
        let is_submitted =
            |view: &ObservedSession| view.screen.input.is_some() && !self.matches_draft(message, &view.screen.draft);
        Ok(if has_later_input || self.wait_for_view(is_submitted).is_some() {
            SendResult::Accepted
        } else {
            SendResult::Refused(step_failure!(
                TextNotAccepted,
                "the agent did not accept the typed text within {}",
                format_duration(self.settings.typing_timeout)
            ))
        })
    }

    fn send_input(&mut self, input: TerminalInput, position: u32) -> Result<bool> {
        let was_sent = self.terminal.send_input(input, Some(position))?;
        if was_sent {
            self.typed_position = position;
        }
        Ok(was_sent)
    }

    fn build_not_displayed_failure(&self) -> StepFailure {
        step_failure!(
            TextNotDisplayed,
            "the input box of agent process {} does not contain exactly what genesis typed, so Enter was not pressed",
            self.target.process.pid
        )
    }

    fn classify_send_failure(&self) -> SendResult {
        if self.observe_target().is_some_and(|view| is_ready(&view)) {
            SendResult::Refused(self.build_not_displayed_failure())
        } else {
            SendResult::Deferred
        }
    }

    /// Returns whether `draft` contains `message` with nothing typed after it. The input box may display only the end
    /// of a long message.
    fn matches_draft(&self, message: &InputMessage, draft: &str) -> bool {
        let draft = strip_whitespace(draft);
        let line = strip_whitespace(message.line);
        let Some(body) = message.body else { return is_equal_or_suffix(&draft, &line) };
        let placeholder = self.agent.typing.folded.as_deref().map(strip_whitespace);
        let folded = placeholder
            .and_then(|placeholder| draft.rsplit_once(&placeholder))
            .filter(|(before, _)| is_equal_or_suffix(before, &line));
        let folded = folded.and_then(|(_, count)| count.strip_suffix(']'));
        let last_line = strip_whitespace(body.rsplit('\n').next().unwrap_or(body));
        folded.is_some_and(|count| !count.contains(']'))
            || draft.ends_with(&last_line)
            || is_equal_or_suffix(&draft, &last_line)
    }

    /// Deletes `text`, which genesis typed, from the input box. A key may delete only one row, so the remainder must
    /// still be a prefix of `text`.
    pub fn clear_draft(&self, text: &str) -> Result<()> {
        const MAX_BLANK_ROWS: usize = 3;
        let mut remaining = strip_whitespace(text);
        let mut unchanged_count = 0;
        while unchanged_count < MAX_BLANK_ROWS {
            self.press_keys(&["C-e", "C-u", "C-u", "BSpace"])?;
            let timeout = to_timeout(self.settings.typing_timeout) / MAX_BLANK_ROWS as u32;
            match self.wait_with_timeout(timeout, |view| {
                strip_whitespace(&view.screen.draft) != remaining || view.screen.draft.is_empty()
            }) {
                Some(view) if view.screen.input == Some(InputBox::Empty) => return Ok(()),
                Some(view)
                    if view.screen.input == Some(InputBox::Draft)
                        && remaining.starts_with(&strip_whitespace(&view.screen.draft)) =>
                {
                    remaining = strip_whitespace(&view.screen.draft);
                    unchanged_count = 0;
                }
                None if self.observe_target().is_some() => unchanged_count += 1,
                _ => break,
            }
        }
        bail!(step_failure!(DraftNotCleared, "genesis's earlier text could not be cleared from the input box"))
    }
}

/// Maximum number of attempts to send a message. A client that is short of CPU time, or has just opened a conversation,
/// may drop a paste or an Enter.
pub const MAX_SEND_ATTEMPTS: usize = 3;

pub fn is_idle(view: &ObservedSession) -> bool {
    view.facts.has_value(Fact::State, AgentState::Idle) && view.screen.state != Some(AgentState::Busy)
}

pub fn is_ready(view: &ObservedSession) -> bool {
    is_idle(view) && view.screen.input == Some(InputBox::Empty)
}

/// Returns whether `displayed` is `text` or a long suffix of it. In a small pane the input box scrolls, and displays
/// only the end of a long text.
fn is_equal_or_suffix(displayed: &str, text: &str) -> bool {
    const MIN_SUFFIX_LENGTH: usize = 60;
    displayed == text || (displayed.len() >= MIN_SUFFIX_LENGTH && text.ends_with(displayed))
}

/// Removes all whitespace from `text`, so that comparisons ignore line wrapping.
fn strip_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}
