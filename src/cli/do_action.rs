//! `genesis do`: runs an action on a session manually.

use anyhow::{Context, Result, bail};

use super::output::{EXIT_ERROR, EXIT_REFUSED};
use super::{history, output};
use crate::audit::AuditKind;
use crate::driver::{Driver, Inspection, PassSchedule, Paths, wake};
use crate::engine::DecisionTrigger;
use crate::expr::suggest_name;
use crate::rules::ActionKind;

#[derive(clap::Args)]
pub struct DoArgs {
    /// An `[action.NAME]`, such as flush or respawn-fresh
    action: String,
    /// [default: the session that this runs in]
    session: Option<String>,
    /// Queue the job if a veto or a rate limit blocks it, instead of failing
    #[arg(long)]
    park: bool,
    /// Print the pass as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &DoArgs) -> Result<u8> {
    let mut driver = Driver::open(paths)?;
    let loaded = driver.get_loaded_rules();
    let rules = &loaded.rules;
    let action = &args.action;
    if !loaded.diagnostics.is_empty() {
        output::print_rule_errors(&loaded.diagnostics);
        return Ok(EXIT_REFUSED);
    }
    if !rules.actions.contains_key(action) {
        let hint = suggest_name(action, rules.actions.keys().map(String::as_str));
        bail!("there is no action `{action}`; {}", hint.as_deref().unwrap_or("`genesis rules action` lists them"));
    }
    if rules.get_action_kind(action) == Some(ActionKind::Deny) {
        bail!("`{action}` denies a tool call, so only a rule with `on = [\"before_tool\"]` can run it");
    }
    let inspection = driver.read_state(|database, _| Inspection::observe_sessions(paths, rules, database))?;
    let enclosing_session = inspection.find_enclosing_session(&*paths.system.processes);
    let session = match &args.session {
        Some(name) => inspection.find_session_key(name)?,
        None => enclosing_session
            .clone()
            .context("no session was given, and this command is not running inside an agent's session")?,
    };
    // If the agent itself runs this command, the job must wait for the agent's current turn to end.
    driver.is_inside_agent = enclosing_session.as_ref() == Some(&session);
    let can_wait = args.park || driver.is_inside_agent;
    let input = DecisionTrigger::Do { session: session.clone(), action: action.clone(), can_wait };
    let decision = driver.run_schedule(&PassSchedule::Once(input), &output::print_waiting_notice)?;
    if let Some(reason) = decision.refusal {
        output::print_error(&format!(
            "{action} was refused: {reason}. Use --park to queue the job until it is unblocked."
        ));
        return Ok(EXIT_REFUSED);
    }
    let pass = driver.read_state(|database, state| {
        if let Some(session_state) = state.sessions.get(&session).filter(|_| decision.should_wake) {
            wake::request_pass(paths, &session_state.tracked.identity)?;
        }
        decision
            .pass_id
            .map(|id| database.find_pass(id))
            .transpose()?
            .flatten()
            .with_context(|| format!("session {session} closed before `{action}` could run"))
    })?;
    if args.json { output::print_json(&pass) } else { output::print_text(&history::render_pass(&pass)) }?;
    let mut steps = pass.entries.iter().filter(|entry| entry.rule.is_none()).flat_map(|entry| &entry.steps);
    Ok(if steps.any(|step| matches!(step.outcome, AuditKind::Failed | AuditKind::Withdrawn)) { EXIT_ERROR } else { 0 })
}
