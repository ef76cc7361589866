//! Types the input of a respawn: the command that opens the conversation, the settings that the command resets, the
//! first prompt and the goal.
//!
//! Each message can fail silently, so the next is sent only after its effect has been observed.

mod conversation;
mod prompt;
pub(super) mod settings;

use std::time::Duration;

use super::Respawner;
use super::reopen::format_reopening;
use crate::act::choose::answer_resume_dialog;
use crate::act::failure::classify_error;
use crate::act::plan::{InputPlan, RespawnPlan};
use crate::act::typing::{InputMessage, Keyboard, MAX_SEND_ATTEMPTS, SendResult, TypingStage, is_ready};
use crate::facts::{AgentState, Fact, format_duration};
use crate::host;
use crate::observe::ObservedSession;
use crate::os::to_timeout;
use crate::step::{ConversationChange, RespawnResult, StepEffect, StepOutcome, step_failure};

/// The sequence numbers of the messages.
const COMMAND_INDEX: u32 = 0;
const MODEL_INDEX: u32 = 1;
const NAME_INDEX: u32 = 2;
const PROMPT_INDEX: u32 = 3;
const GOAL_INDEX: u32 = 4;

const DIALOG_OPEN_MESSAGE: &str =
    "the agent has opened a dialog, which must be answered before the respawn can continue";

/// The reason why the input sequence stopped early.
enum InputError {
    /// The old conversation is intact, and the respawn can be requested again.
    Cancelled,
    /// The client refused to leave the old conversation. Contains the cause and the hash of any text left in the input
    /// box.
    Refused(String, Option<u64>),
    /// The client accepted the command for a new conversation, but no new conversation was observed.
    Unconfirmed(String),
    /// The named condition is not yet true. A later pass continues the sequence.
    Waiting(&'static str),
    /// Like `Waiting`, but for a dialog that only the user can answer.
    DialogOpen,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for InputError {
    fn from(error: E) -> InputError {
        InputError::Failed(error.into())
    }
}

struct InputSender<'a> {
    respawner: &'a Respawner<'a>,
    plan: &'a RespawnPlan,
    input: &'a InputPlan,
    keyboard: Keyboard<'a>,
    progress: InputProgress,
}

/// The effects that have been confirmed so far.
#[derive(Default)]
struct InputProgress {
    /// The conversation is new, and neither a resumed one nor a rewound copy.
    is_new_conversation: bool,
    has_prompted: bool,
    /// Sentences for the audit row's detail.
    detail: String,
}

impl Respawner<'_> {
    pub(super) fn send_input(&self, plan: &RespawnPlan) -> anyhow::Result<StepOutcome> {
        let is_restarted = plan.restart.is_some();
        let Some(input) = &plan.input else {
            let result = RespawnResult { is_restarted, ..RespawnResult::default() };
            return Ok(StepOutcome::from_effect(StepEffect::Respawned(result), "Restarted the agent."));
        };
        let progress = InputProgress { is_new_conversation: input.resume.is_none(), ..InputProgress::default() };
        let keyboard = Keyboard::new(self.executor, self.request)?;
        let mut sender = InputSender { respawner: self, plan, input, keyboard, progress };
        let may_wait = !self.operation.phase.is_last_attempt();
        let failure = match sender.send_all() {
            Ok(()) => None,
            Err(InputError::Cancelled) => return Ok(StepOutcome::NotStarted),
            Err(InputError::Refused(cause, draft_hash)) => return Ok(StepOutcome::Refused { cause, draft_hash }),
            Err(InputError::Unconfirmed(cause)) => return Ok(StepOutcome::Unconfirmed(cause)),
            Err(InputError::Waiting(condition)) if may_wait => return Ok(StepOutcome::Waiting(condition.into())),
            Err(InputError::DialogOpen) if may_wait => {
                return Ok(StepOutcome::Unfinished(step_failure!(DialogOpen, "{DIALOG_OPEN_MESSAGE}")));
            }
            // The host may have sent a key without confirming it, which only a later pass can determine.
            Err(InputError::Failed(error))
                if may_wait && error.is::<host::HostError>() && !sender.keyboard.terminal.is_closed() =>
            {
                return Ok(StepOutcome::Unfinished(classify_error(&error)));
            }
            // The codes of these final failures differ from those of `Unfinished`, so that the user is notified of both.
            Err(InputError::Waiting(condition)) => {
                let timeout = format_duration(self.executor.rules.settings.held_too_long);
                Some(step_failure!(RespawnTimedOut, "genesis has stopped waiting for {condition} after {timeout}"))
            }
            Err(InputError::DialogOpen) => Some(step_failure!(RespawnTimedOut, "{DIALOG_OPEN_MESSAGE}")),
            Err(InputError::Failed(error)) if error.is::<host::HostError>() => {
                Some(step_failure!(InputRejected, "{error:#}"))
            }
            Err(InputError::Failed(error)) => Some(classify_error(&error)),
        };
        let add_handoff = |cause: &str| format!("{cause}. It may not have its handoff, {}", plan.handoff.display());
        let result = RespawnResult {
            handoff: Some(plan.handoff.clone()),
            conversation: sender.get_conversation_change(),
            is_restarted,
            has_prompted: sender.progress.has_prompted,
            failure: failure.map(|failure| failure.map_message(add_handoff)),
        };
        Ok(StepOutcome::from_effect(StepEffect::Respawned(result), sender.format_detail()))
    }
}

impl InputSender<'_> {
    fn send_all(&mut self) -> Result<(), InputError> {
        self.keyboard.typed_position = self.keyboard.terminal.claim_input(self.respawner.request.job_id)?;
        if self.plan.restart.is_some() {
            self.wait_for_agent_start()?;
            // A resumed conversation can start a turn by itself.
            if !self.has_started_message(COMMAND_INDEX) {
                self.restore_mode()?;
            }
        }
        if self.has_started_message(MODEL_INDEX) {
            self.progress.is_new_conversation |=
                self.keyboard.observe_target().is_some_and(|view| self.is_other_conversation(&view));
        } else {
            self.open_conversation()?;
            self.restore_mode()?;
        }
        if self.input.is_mode_only {
            return Ok(());
        }
        if !self.has_started_message(NAME_INDEX) {
            self.restore_model()?;
        }
        if !self.has_started_message(PROMPT_INDEX) && self.has_changed_conversation() {
            self.restore_tasks();
            self.restore_name()?;
        }
        self.send_prompt()?;
        self.restore_goal()
    }

    fn get_conversation_change(&self) -> ConversationChange {
        let open_task_ids = self.input.tasks.clone();
        if self.progress.is_new_conversation {
            ConversationChange::New { open_task_ids }
        } else if self.input.rewind.is_some() {
            ConversationChange::Rewound { open_task_ids }
        } else if self.respawner.operation.action.reopen {
            ConversationChange::Reopened
        } else {
            ConversationChange::Unchanged
        }
    }

    /// Formats the detail of the respawn's audit row.
    fn format_detail(&self) -> String {
        let handoff = self.plan.handoff.display();
        let is_new = self.progress.is_new_conversation;
        let action = &self.respawner.operation.action;
        let mut detail = match (&self.input.rewind, &self.plan.restart) {
            _ if self.input.is_mode_only => "Restarted the agent.".into(),
            _ if action.trial => "Started a trial conversation, to test whether the provider replies.".into(),
            _ if action.reopen && !is_new => format_reopening(self.input),
            (Some(copy), _) if !is_new => format!("Rewound the conversation, into the copy {}.", copy.conversation),
            (_, None) => format!("The agent began a new conversation, for the handoff {handoff}."),
            (_, Some(_)) if is_new => format!("Restarted the agent in a new conversation, for the handoff {handoff}."),
            (_, Some(_)) => "Restarted the agent and resumed its conversation.".into(),
        };
        if is_new && !self.input.is_mode_only {
            if action.resume || action.reopen {
                detail += " The old one could not be resumed.";
            } else if action.rewind {
                detail += " The old one could not be rewound.";
            }
        }
        if self.plan.restart.as_ref().is_some_and(|restart| restart.previous_terminal.is_some()) {
            detail += " It is in a new window now.";
        }
        detail + &self.progress.detail + &self.input.detail_suffix
    }

    /// Returns whether the agent is in a different conversation than before the respawn.
    fn has_changed_conversation(&self) -> bool {
        self.progress.is_new_conversation || self.input.rewind.is_some()
    }

    /// Returns whether typing of the message `index`, or of a later message, has started.
    fn has_started_message(&self, index: u32) -> bool {
        self.keyboard.typed_position >= InputMessage { line: "", body: None, index }.get_position(TypingStage::Line)
    }

    /// Returns the timeout for the start of a process or a conversation.
    fn get_launch_timeout(&self) -> Duration {
        to_timeout(self.keyboard.settings.launch_timeout)
    }

    fn wait_for_view(
        &self,
        condition: &'static str,
        predicate: impl Fn(&ObservedSession) -> bool,
    ) -> Result<ObservedSession, InputError> {
        self.keyboard
            .wait_with_timeout(self.get_launch_timeout(), |view| {
                answer_resume_dialog(&self.keyboard, view);
                predicate(view)
            })
            .ok_or_else(|| self.classify_timeout(condition))
    }

    fn classify_timeout(&self, condition: &'static str) -> InputError {
        match self.keyboard.observe_target() {
            Some(view) if view.facts.has_value(Fact::State, AgentState::Waiting) => InputError::DialogOpen,
            None if !self.keyboard.system.processes.is_alive(self.keyboard.target.process) => {
                step_failure!(AgentExited, "agent process {} has exited", self.keyboard.target.process.pid).into()
            }
            _ => InputError::Waiting(condition),
        }
    }

    fn send_message(&mut self, message: &InputMessage) -> Result<(), InputError> {
        const EMPTY_INPUT_BOX: &str = "an empty input box";
        let mut send_result = SendResult::Deferred;
        for _ in 0..MAX_SEND_ATTEMPTS {
            if !self.has_started_message(message.index) {
                self.wait_for_view(EMPTY_INPUT_BOX, is_ready)?;
            }
            send_result = self.keyboard.send_message(message)?;
            let is_unsent = self.keyboard.typed_position < message.get_position(TypingStage::Entered);
            if send_result == SendResult::Accepted {
                return Ok(());
            } else if is_unsent && self.keyboard.observe_target().is_some_and(|view| is_ready(&view)) {
                self.keyboard.typed_position =
                    self.keyboard.typed_position.min(message.get_position(TypingStage::Line) - 1);
            }
        }
        Err(if let SendResult::Refused(failure) = send_result {
            failure.into()
        } else {
            self.classify_timeout(EMPTY_INPUT_BOX)
        })
    }

    fn wait_for_agent_start(&mut self) -> Result<(), InputError> {
        const NEW_AGENT: &str = "the new agent";
        // A wrapper with the agent's name is mistaken for the agent until the agent starts, so each poll searches for
        // the process again.
        let started =
            self.keyboard.system.clock.wait_for(self.get_launch_timeout(), || match self.respawner.find_successor() {
                Ok(agent) => {
                    self.keyboard.target.process = agent?;
                    let view =
                        self.keyboard.observe_target().inspect(|view| answer_resume_dialog(&self.keyboard, view));
                    (self.has_started_message(COMMAND_INDEX) || view.is_some_and(|view| is_ready(&view)))
                        .then_some(Ok(()))
                }
                Err(error) => Some(Err(error)),
            });
        match started {
            Some(result) => Ok(result?),
            None if self.keyboard.target.process == self.respawner.request.target.process => {
                Err(InputError::Waiting(NEW_AGENT))
            }
            None => Err(self.classify_timeout(NEW_AGENT)),
        }
    }
}
