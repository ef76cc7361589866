//! `genesis tick`: runs one pass.

use anyhow::Result;

use super::output::{self, EXIT_REFUSED};
use super::{history, log, status};
use crate::database::AuditFilter;
use crate::driver::{Driver, Inspection, PassSchedule, Paths, repair};
use crate::engine::{DecisionTrigger, PassScope};

#[derive(clap::Args)]
pub struct TickArgs {
    /// Print this pass, and keep it in the history even if it does nothing
    #[arg(long)]
    report: bool,
    /// Act only on this session, and keep running for up to a minute while it has pending work
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// For a hook: act on the sessions that have hooks, and keep running while they send wake-ups
    #[arg(long, hide = true, conflicts_with_all = ["report", "session", "json"])]
    woken: bool,
}

pub fn run(paths: &Paths, args: &TickArgs) -> Result<u8> {
    let should_print_report = args.report || args.json;
    if args.woken && !paths.state_directory.exists() {
        return Ok(0);
    }
    if should_print_report {
        repair::repair_database(paths)?;
    }
    repair::run_with_repair(paths, || run_pass(paths, args, should_print_report))
}

fn run_pass(paths: &Paths, args: &TickArgs, should_print_report: bool) -> Result<u8> {
    let driver = Driver::open_for_pass(paths)?;
    let initial_sequence =
        if should_print_report { driver.read_state(|database, _| database.get_last_seq())? } else { 0 };
    let find_session_key = |name| {
        driver.read_state(|database, _| {
            Inspection::observe_sessions(paths, &driver.get_loaded_rules().rules, database)?.find_session_key(name)
        })
    };
    let schedule = match args.session.as_deref().map(find_session_key).transpose()? {
        Some(key) if !should_print_report => PassSchedule::Attend(PassScope::One(key)),
        None if args.woken => PassSchedule::Attend(PassScope::Woken),
        session_key => PassSchedule::Once(DecisionTrigger::Tick {
            is_manual: should_print_report,
            scope: session_key.map_or(PassScope::All, PassScope::One),
        }),
    };
    let decision = driver.run_schedule(&schedule, &output::print_waiting_notice)?;
    let loaded = driver.get_loaded_rules();

    if should_print_report {
        driver.read_state(|database, state| {
            let pass = decision.pass_id.map(|id| database.find_pass(id)).transpose()?.flatten();
            if args.json {
                return output::print_json(&pass);
            }
            let mut text =
                status::StatusReport::new(paths, &loaded.rules, state, decision.observed_sessions).render_text();
            database.for_each_audit_row(
                &AuditFilter { after_seq: initial_sequence, ..AuditFilter::default() },
                |record| {
                    text += &log::format_row(&record.row);
                    Ok(())
                },
            )?;
            output::print_text(&(text + &pass.as_ref().map(history::render_pass).unwrap_or_default()))
        })?;
    }
    driver.finish_deliveries()?;
    if loaded.diagnostics.is_empty() {
        // The process is about to exit, which frees the rules faster than dropping them.
        std::mem::forget(loaded);
        return Ok(0);
    }
    output::print_rule_errors(&loaded.diagnostics);
    Ok(EXIT_REFUSED)
}
