//! Decides from the facts whether a step is possible. The engine, the real steps and the fake host share this check.

use super::{StepFailure, StepOperation, StepRequest, step_failure};
use crate::facts::{AgentState, DialogKind, Fact, Facts};
use crate::rules::{Action, ActionKind, RespawnAction, Rules};

/// The kinds of dialog that only the user may answer.
const USER_ONLY_DIALOGS: [DialogKind; 3] = [DialogKind::Permission, DialogKind::Question, DialogKind::Dialog];

pub const NO_TERMINAL_MESSAGE: &str = "the agent runs outside tmux and `genesis run`";

pub fn build_no_terminal_failure() -> StepFailure {
    step_failure!(NoTerminal, "{NO_TERMINAL_MESSAGE}")
}

/// Returns why the step of `request` cannot be performed, if it cannot.
pub fn find_request_obstacle(rules: &Rules, request: &StepRequest) -> Option<StepFailure> {
    let is_resumable = matches!(&request.operation, StepOperation::Respawn(respawn) if respawn.is_resumable);
    find_obstacle(rules, rules.actions.get(&request.action)?, &request.facts, is_resumable)
}

/// Returns why `action` cannot be performed, if it cannot. An unknown capability is not an obstacle.
pub fn find_obstacle(rules: &Rules, action: &Action, facts: &Facts, is_resumable: bool) -> Option<StepFailure> {
    let lacks = |capability| facts.has_value(capability, false);
    Some(match action {
        Action::Respawn(_) if lacks(Fact::CanType) => build_no_terminal_failure(),
        Action::Respawn(respawn) if respawn.reopen && facts.has_value(Fact::Predecessor, "") => {
            step_failure!(UnsupportedAction, "no respawn has replaced a conversation that could be reopened")
        }
        Action::Respawn(respawn)
            if respawn.trial && (lacks(Fact::CanReopen) || facts.has_value(Fact::Headless, true)) =>
        {
            step_failure!(UnsupportedAction, "genesis could not return from a trial to this conversation")
        }
        Action::Respawn(respawn) if lacks(Fact::CanRestart) && needs_restart(respawn, facts, is_resumable) => {
            step_failure!(LaunchUnknown, "genesis has no way to start the agent again")
        }
        Action::Respawn(respawn) => return find_model_obstacle(rules, respawn, facts),
        // The client does not accept a slash command from a hook.
        Action::Nudge(_)
            if facts.has_value(Fact::CanWake, true) && !render_typed_text(rules, action, facts)?.starts_with('/') =>
        {
            return None;
        }
        _ if action.get_kind().is_intervention() && action.get_kind() != ActionKind::Reap && lacks(Fact::CanType) => {
            step_failure!(NoTerminal, "{NO_TERMINAL_MESSAGE}, so genesis cannot type into it")
        }
        Action::Interrupt if lacks(Fact::CanInterrupt) => {
            step_failure!(UnsupportedAction, "the agent's table has no `typing.interrupt` key")
        }
        Action::Compact if lacks(Fact::CanCompact) => {
            step_failure!(UnsupportedAction, "the agent's table has no `typing.compact` command")
        }
        Action::Nudge(_) => return find_text_obstacle(rules, &render_typed_text(rules, action, facts)?, facts),
        Action::Choose { .. } => {
            let is_user_only =
                |kind: &str| kind.is_empty() || kind.parse().is_ok_and(|kind| USER_ONLY_DIALOGS.contains(&kind));
            if !facts[Fact::WaitingFor].as_text().is_none_or(is_user_only) {
                return None;
            }
            step_failure!(UserOnlyDialog, "only the user may answer the open dialog")
        }
        Action::Run(run) => {
            let placeholder = run.command.iter().find_map(|argument| argument.find_unknown_placeholder(facts))?;
            step_failure!(UnknownPlaceholder, "the command was not run, because `{placeholder}` is unknown")
        }
        _ => return None,
    })
}

/// Returns whether the conversation has a reply, and the client can open a copy of it.
pub fn can_rewind(facts: &Facts) -> bool {
    facts.has_value(Fact::CanRewind, true) && facts[Fact::Conversation].is_known() && facts[Fact::RepliedAt].is_known()
}

/// Returns whether `action` needs a new client process. A client that is to be resumed may be stuck in a turn, where it
/// accepts no command.
pub fn needs_restart(action: &RespawnAction, facts: &Facts, is_resumable: bool) -> bool {
    action.restart
        || facts.has_value(Fact::State, AgentState::Exited)
        || facts.has_value(Fact::CanClear, false)
        || (action.resume && (is_resumable || !facts.has_value(Fact::State, AgentState::Idle)))
}

/// Returns the text that `action` types: one line without control characters.
pub fn render_typed_text(rules: &Rules, action: &Action, facts: &Facts) -> Option<String> {
    match action {
        Action::Nudge(nudge) => {
            let escape = |value: &str| {
                rules.get_agent_config(facts).map_or_else(|| value.into(), |agent| agent.typing.escape_text(value))
            };
            Some(nudge.text.render_line(facts, escape))
        }
        Action::Compact => rules.get_agent_config(facts)?.typing.compact.clone(),
        _ => None,
    }
}

/// Returns why a new process cannot be started with the model that `action` names, if it cannot.
pub fn find_model_obstacle(rules: &Rules, action: &RespawnAction, facts: &Facts) -> Option<StepFailure> {
    if let Some(placeholder) = action.model.as_ref()?.find_unknown_placeholder(facts) {
        return Some(step_failure!(
            UnknownPlaceholder,
            "there is no model to start with, because `{placeholder}` is unknown"
        ));
    }
    rules
        .get_agent_config(facts)?
        .command
        .model
        .is_none()
        .then(|| step_failure!(UnsupportedAction, "the agent's table has no `command.model` flag"))
}

fn find_text_obstacle(rules: &Rules, text: &str, facts: &Facts) -> Option<StepFailure> {
    if text.is_empty() {
        return Some(step_failure!(InvalidText, "there is no text to type"));
    }
    let agent = rules.get_agent_config(facts)?;
    let visible_text = if agent.typing.folded.is_some() { text.split(' ').next()? } else { text };
    if let Some(max_chars) = agent.typing.max_chars.filter(|limit| visible_text.encode_utf16().count() > *limit) {
        return Some(step_failure!(
            InvalidText,
            "the text is longer than the {max_chars} characters that the agent shows"
        ));
    }
    let prefix = agent.screen.other_prompts.iter().find(|candidate| text.starts_with(candidate.as_str()))?;
    Some(step_failure!(InvalidText, "text that begins with `{prefix}` would not go to the model"))
}
