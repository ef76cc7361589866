//! Executes steps in a headless run. No keys are sent: each prompt starts a process that resumes the conversation.

use anyhow::Result;

use super::StepExecutor;
use super::typing::is_idle;
use crate::facts::{AgentState, Fact, format_duration};
use crate::host::TurnRunner;
use crate::host::protocol::TurnRequest;
use crate::os::to_timeout;
use crate::step::{StepEffect, StepOutcome, StepRequest, step_failure};

pub(super) fn send_prompt(
    executor: &StepExecutor,
    runner: &dyn TurnRunner,
    request: &StepRequest,
    text: &str,
    quote: &str,
) -> Result<StepOutcome> {
    let prompts =
        vec![format!("{text}{}", executor.get_agent(request)?.typing.escape_text(&executor.format_quote(quote)))];
    if !runner.start_turn(TurnRequest { prompts, respawn: None })? {
        return Ok(StepOutcome::NotStarted);
    }
    let detail = format!("Resumed the run with: {text}");
    Ok(StepOutcome::from_effect(StepEffect::from_submitted_text(text), detail))
}

/// Interrupts the current turn. With `spare_tools`, the step does not start while a tool is running.
pub(super) fn interrupt_turn(
    executor: &StepExecutor,
    runner: &dyn TurnRunner,
    request: &StepRequest,
    spare_tools: bool,
) -> Result<StepOutcome> {
    let settings = &executor.rules.settings;
    let observe = || executor.context.observe_session(&request.target);
    match observe() {
        Some(view) if is_idle(&view) => return Ok(super::interrupt::report_already_ended(&view)),
        Some(view)
            if view.facts.has_value(Fact::State, AgentState::Busy)
                && !(spare_tools && view.facts.has_value(Fact::ToolRunning, true)) => {}
        _ => return Ok(StepOutcome::NotStarted),
    }
    runner.interrupt_turn()?;
    let timeout = to_timeout(settings.get_interrupt_timeout());
    anyhow::ensure!(
        executor.system.clock.wait_until(timeout, || observe().is_some_and(|view| is_idle(&view))),
        step_failure!(
            ProcessSurvivedKill,
            "the turn of run process {} is still running {} after the interrupt",
            request.target.process.pid,
            format_duration(settings.get_interrupt_timeout())
        )
    );
    let effect = StepEffect::Interrupted { returned_prompt_hash: None, ends_level: false };
    Ok(StepOutcome::from_effect(effect, "Interrupted the turn."))
}
