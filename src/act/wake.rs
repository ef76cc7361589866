//! The `nudge` action for an agent without a terminal: passes the text to a waiting hook.

use anyhow::{Context, Result};

use super::StepExecutor;
use super::typing::is_idle;
use crate::step::{self, StepEffect, StepOutcome, StepRequest};

pub fn wake_agent(executor: &StepExecutor, request: &StepRequest, text: &str, quote: &str) -> Result<StepOutcome> {
    if !executor.context.observe_session(&request.target).is_some_and(|view| is_idle(&view)) {
        return Ok(StepOutcome::NotStarted);
    }
    let host = executor.hosts.find_host(&request.target).with_context(step::build_no_terminal_failure)?;
    host.wake_agent(&request.target, &format!("{text}{}", executor.format_quote(quote)))?;
    Ok(StepOutcome::from_effect(StepEffect::Prompted, format!("Woke it with: {text}")))
}
