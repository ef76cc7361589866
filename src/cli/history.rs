//! `genesis history`: prints the latest passes that ran a job.

use anyhow::Result;

use super::output::{self, BOLD, DIM, WARNING, apply_style, format_time, sanitize_line};
use super::width;
use crate::audit::{AuditKind, HistoryEntry};
use crate::database::{Database, PassRecord};
use crate::driver::{LoadedRules, Paths};

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &Paths, args: &HistoryArgs) -> Result<u8> {
    let database = Database::open_read_only(&paths.state_directory)?;
    let passes = database.list_passes(LoadedRules::load(paths, &database)?.rules.settings.keep_passes)?;
    match passes.as_slice() {
        _ if args.json => output::print_json(&passes),
        [] => output::print_text("No pass has done anything yet.\n"),
        passes => output::print_text(&passes.iter().map(render_pass).collect::<String>()),
    }?;
    Ok(0)
}

pub fn render_pass(pass: &PassRecord) -> String {
    let status_suffix = match pass.finished_at {
        None => ", still running",
        Some(_) if pass.entries.is_empty() => ": nothing to do",
        Some(_) => "",
    };
    let entries: String = pass.entries.iter().map(render_entry).collect();
    format!(
        "{} at {}{status_suffix}\n{entries}",
        apply_style(BOLD, format!("Pass {}", pass.id)),
        format_time(pass.started_at)
    )
}

fn render_entry(entry: &HistoryEntry) -> String {
    let format_state = |state: &Option<String>| state.clone().unwrap_or("unknown".into());
    let parked_prefix =
        entry.left_pass_at.map(|parked_at| format!("parked at {}, ", format_time(parked_at))).unwrap_or_default();
    let progress = match entry.finished_at {
        Some(finished_at) => apply_style(
            DIM,
            format!(
                "{parked_prefix}finished at {}, {} → {}",
                format_time(finished_at),
                format_state(&entry.state_before),
                format_state(&entry.state_after)
            ),
        ),
        None if entry.held_by.is_empty() => apply_style(WARNING, format!("{parked_prefix}running")),
        None => apply_style(WARNING, format!("{parked_prefix}waits for {}", entry.held_by.join(", "))),
    };
    let steps = entry.steps.iter().map(|step| {
        vec![
            format!("    {}", sanitize_line(&step.action)),
            apply_style(output::get_audit_style(step.outcome), step.outcome),
            sanitize_line(if step.outcome == AuditKind::Acted {
                width::shorten_paths_to_fit(&step.detail)
            } else {
                step.detail.clone()
            }),
        ]
    });
    let rule = sanitize_line(entry.rule.as_deref().unwrap_or("by hand"));
    width::wrap_to_terminal(&format!("  {} {rule}  {progress}", apply_style(BOLD, &entry.session)))
        + &width::format_wrapped_table(steps)
}
