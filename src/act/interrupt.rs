//! The `interrupt` action: ends a running turn with the client's interrupt key.

use anyhow::Result;

use super::typing::{Keyboard, is_idle, is_ready};
use crate::agents;
use crate::facts::{AgentState, ErrorClass, Fact, InputBox};
use crate::host::TerminalInput;
use crate::observe::ObservedSession;
use crate::os::file::open_regular;
use crate::os::to_timeout;
use crate::step::{StepEffect, StepOutcome};

/// Interrupts the current turn. With `spare_tools`, first waits until no tool is running.
pub fn interrupt_turn(keyboard: &Keyboard, spare_tools: bool) -> Result<StepOutcome> {
    // The level's remaining steps require a stopped agent, so an ineffective interrupt ends the level.
    let report_no_effect = |detail: &str| {
        Ok(StepOutcome::from_effect(StepEffect::Interrupted { returned_prompt_hash: None, ends_level: true }, detail))
    };
    let Some(key) = keyboard.agent.typing.interrupt.as_deref() else {
        return report_no_effect("The agent's table has no `typing.interrupt` key.");
    };
    if keyboard.is_suspended() {
        return report_no_effect("The agent is suspended, so no key was pressed.");
    }
    // The key would answer an open dialog, and might clear a draft.
    let is_working = |view: &ObservedSession| {
        view.facts.has_value(Fact::State, AgentState::Busy) && view.screen.input == Some(InputBox::Empty)
    };
    let may_press =
        |view: &ObservedSession| is_working(view) && !(spare_tools && view.facts.has_value(Fact::ToolRunning, true));
    let Some(initial_view) = keyboard.wait_for_view(|view| may_press(view) || !is_working(view)) else {
        return Ok(StepOutcome::NotStarted);
    };
    if !may_press(&initial_view) {
        return Ok(if is_idle(&initial_view) { report_already_ended(&initial_view) } else { StepOutcome::NotStarted });
    }

    keyboard.press_keys(&[key])?;
    // In insert mode, the first key press only leaves that mode. Two presses on an idle agent would open a menu.
    let has_left_insert = |view: &ObservedSession| initial_view.screen.is_inserting && !view.screen.is_inserting;
    if keyboard
        .wait_for_view(|view| !initial_view.screen.is_inserting || has_left_insert(view))
        .is_some_and(|view| has_left_insert(&view) && is_working(&view))
    {
        keyboard.press_keys(&[key])?;
    }
    if keyboard.agent.typing.interrupts_twice {
        keyboard.system.clock.sleep(to_timeout(keyboard.agent.typing.pause_before_enter));
        if keyboard.observe_target().is_some_and(|view| is_working(&view)) {
            keyboard.press_keys(&[key])?;
        }
    }
    let is_at_dialog = |view: &ObservedSession| view.facts.has_value(Fact::State, AgentState::Waiting);
    let stopped_view = keyboard.wait_for_view(|view| is_idle(view) || is_at_dialog(view));
    if keyboard
        .observe_target()
        .is_some_and(|view| has_left_insert(&view) && view.screen.input.is_some_and(|input| input != InputBox::None))
    {
        keyboard.press_keys(&[keyboard.agent.typing.get_insert_key()])?;
        keyboard.wait_for_view(|view| view.screen.is_inserting);
    }
    match stopped_view {
        None => return report_no_effect("Pressed the interrupt key, but the agent is still busy."),
        // A dialog opened before the key took effect. The step has not failed, so its level is not consumed.
        Some(view) if is_at_dialog(&view) => return Ok(StepOutcome::NotStarted),
        Some(_) => {}
    }
    let restored_hash = restore_interrupted_prompt(keyboard)?;
    let suffix = if restored_hash.is_some() { " Its prompt is back in the input box." } else { "" };
    let effect = StepEffect::Interrupted { returned_prompt_hash: restored_hash, ends_level: false };
    Ok(StepOutcome::from_effect(effect, format!("Interrupted the turn.{suffix}")))
}

/// Returns the outcome for a turn that ended before the interrupt. If the turn failed, the level's remaining steps
/// still run.
pub(super) fn report_already_ended(view: &ObservedSession) -> StepOutcome {
    let ends_level =
        view.facts[Fact::ErrorClass].parse_variant().is_none_or(|class: ErrorClass| class == ErrorClass::None);
    let effect = StepEffect::Interrupted { returned_prompt_hash: None, ends_level };
    StepOutcome::from_effect(effect, "The turn had ended by itself.")
}

/// Returns the hash of the turn's prompt, if the client has removed the prompt from the conversation. If the client
/// does not restore the prompt to the input box, this function pastes it there.
fn restore_interrupted_prompt(keyboard: &Keyboard) -> Result<Option<u64>> {
    let client = agents::find_client(keyboard.agent).filter(|client| client.drops_interrupted_prompt());
    let read_withdrawn_prompt = |view: &ObservedSession| {
        agents::find_withdrawn_prompt(client.as_deref()?, open_regular(view.identity.transcript.as_ref()?).ok()?)
            .ok()?
    };
    // The client records the removal only after it has become idle.
    let timeout = if client.is_some() { keyboard.settings.typing_timeout } else { keyboard.settings.records_lag };
    let hash_or_prompt = keyboard.system.clock.wait_for(to_timeout(timeout), || {
        let view = keyboard.observe_target()?;
        view.screen.draft_hash.map(Ok).or_else(|| read_withdrawn_prompt(&view).filter(|_| is_ready(&view)).map(Err))
    });
    match hash_or_prompt.transpose() {
        Ok(hash) => Ok(hash),
        Err(mut prompt) => {
            prompt.retain(|c| !c.is_control() || c == '\n');
            keyboard.terminal.send_input(TerminalInput::Paste(&prompt), None)?;
            Ok(keyboard.wait_for_view(|view| view.screen.draft_hash.is_some()).and_then(|view| view.screen.draft_hash))
        }
    }
}
