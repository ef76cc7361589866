//! `genesis restore`: reopens the sessions that a reboot or a lost tmux server has cut off.

use anyhow::{Context, Result};

use super::output::{self, BOLD, DIM, ERROR, EXIT_ERROR, EXIT_REFUSED, SUCCESS, apply_style, sanitize_line};
use crate::audit::AuditKind;
use crate::database::Database;
use crate::driver::{Driver, Inspection, PassSchedule, Paths};
use crate::engine::DecisionTrigger;
use crate::facts::{CutOff, Fact, Facts, SessionKey};
use crate::host::tmux::PaneRole;
use crate::rules::Rules;
use crate::setup::up::TmuxLayout;
use crate::sim;

/// The action that reopens one session.
const RESTORE_ACTION: &str = "restore";

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// [default: all that were cut off]
    sessions: Vec<String>,
    /// Only list them
    #[arg(long, conflicts_with = "forget")]
    list: bool,
    /// Remove them from the list without reopening them
    #[arg(long)]
    forget: bool,
}

pub fn run(paths: &Paths, args: &RestoreArgs) -> Result<u8> {
    let driver = Driver::open(paths)?;
    let loaded = driver.get_loaded_rules();
    if !loaded.diagnostics.is_empty() {
        output::print_rule_errors(&loaded.diagnostics);
        return Ok(EXIT_REFUSED);
    }
    let mut sessions = driver.read_state(|database, _| list_cut_off_sessions(paths, &loaded.rules, database))?;
    if !args.sessions.is_empty() {
        let find_session = |name: &String| {
            let found = sessions.iter().find(|(_, facts)| facts.has_value(Fact::Name, name.as_str()));
            found.cloned().with_context(|| {
                format!("no session `{name}` was cut off; `genesis restore --list` shows those that were")
            })
        };
        sessions = args.sessions.iter().map(find_session).collect::<Result<_>>()?;
    }
    if sessions.is_empty() {
        return output::print_text("No session was cut off.\n").map(|()| 0);
    }
    output::print_text(&output::format_table(sessions.iter().map(|(_, facts)| format_row(facts))))?;
    let mut exit_status = 0;
    for (key, facts) in sessions.iter().filter(|_| !args.list) {
        let name = facts[Fact::Name].to_string();
        let result = if args.forget {
            forget_session(&driver, key).map(|()| "is forgotten".into())
        } else {
            reopen_session(&driver, paths, key, facts)
        };
        let message = match result {
            Ok(message) => apply_style(SUCCESS, message),
            Err(error) => {
                exit_status = EXIT_ERROR;
                apply_style(ERROR, format!("is not back: {error:#}"))
            }
        };
        output::print_text(&format!("{} {message}.\n", apply_style(BOLD, name)))?;
    }
    driver.finish_deliveries().map(|()| exit_status)
}

/// Returns the key and facts of each session that was cut off, sorted by name.
pub fn list_cut_off_sessions(paths: &Paths, rules: &Rules, database: &Database) -> Result<Vec<(SessionKey, Facts)>> {
    let mut sessions = sim::preview_facts(rules, &Inspection::observe_sessions(paths, rules, database)?);
    sessions.retain(|(_, facts)| facts.is_cut_off());
    sessions.sort_by_key(|(_, facts)| facts[Fact::Name].to_string());
    Ok(sessions)
}

fn format_row(facts: &Facts) -> Vec<String> {
    let last_state = if facts.has_value(Fact::DiedAtWork, true) { "was at work" } else { "was idle" };
    let cause = if facts.has_value(Fact::CutOff, CutOff::Reboot) { "reboot" } else { "tmux server lost" };
    let format_fact = |fact| sanitize_line(facts[fact].as_text().unwrap_or_default());
    vec![
        apply_style(BOLD, &facts[Fact::Name]),
        format_fact(Fact::Agent),
        last_state.into(),
        apply_style(DIM, cause),
        format_fact(Fact::Cwd),
    ]
}

pub fn forget_session(driver: &Driver, key: &SessionKey) -> Result<()> {
    driver
        .run_schedule(
            &PassSchedule::Once(DecisionTrigger::Forget { session: key.clone() }),
            &output::print_waiting_notice,
        )
        .map(drop)
}

/// Runs `action` on session `key` as `genesis do` does. Returns an error unless the action completes.
pub fn run_action(driver: &Driver, key: &SessionKey, action: &str) -> Result<()> {
    let input = DecisionTrigger::Do { session: key.clone(), action: action.into(), can_wait: false };
    let decision = driver.run_schedule(&PassSchedule::Once(input), &output::print_waiting_notice)?;
    anyhow::ensure!(decision.refusal.is_none(), "{}", decision.refusal.unwrap_or_default());
    let pass = driver.read_state(|database, _| {
        decision
            .pass_id
            .map(|id| database.find_pass(id))
            .transpose()?
            .flatten()
            .with_context(|| format!("session {key} closed before `{action}` could run"))
    })?;
    let entry = pass
        .entries
        .iter()
        .find(|entry| entry.rule.is_none())
        .with_context(|| format!("session {key} closed before `{action}` could run"))?;
    match entry.steps.last() {
        Some(step) if step.outcome == AuditKind::Acted => Ok(()),
        Some(step) => anyhow::bail!("{}", step.detail.trim_end_matches('.')),
        None => anyhow::bail!("`{action}` is blocked by {}, and continues in a later pass", entry.held_by.join(", ")),
    }
}

/// Restores session `key` and its side panes. Returns the status message for the user.
pub fn reopen_session(driver: &Driver, paths: &Paths, key: &SessionKey, facts: &Facts) -> Result<String> {
    let result = run_action(driver, key, RESTORE_ACTION);
    // The side panes are added after a failure too, because the watcher continues a blocked restart.
    let loaded = driver.get_loaded_rules();
    let name = facts[Fact::Name].to_string();
    let layout = TmuxLayout::new(paths, &loaded.rules)?;
    let panes = layout.get_server().read_layout(&name)?;
    if let [agent_pane] = &Vec::from_iter(panes.iter().filter(|pane| pane.role.is_some()))[..]
        && agent_pane.role == Some(PaneRole::Agent)
    {
        layout.add_side_panes(&name, &agent_pane.state.id, "genesis has restored this session.")?;
    }
    result.map(|()| {
        if facts.has_value(Fact::DiedAtWork, true) { "is back, and was told to carry on" } else { "is back" }.into()
    })
}
