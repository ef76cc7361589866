//! `genesis rollout`: prints each rule's statistics, and changes its stage.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantNames;

use super::output::{self, BOLD, DIM, EXIT_REFUSED, SUCCESS, WARNING, apply_style, sanitize_line};
use super::width;
use crate::audit::{AuditRow, PromotionReadiness, RuleStatsMap, StageChangeRequest};
use crate::database::Database;
use crate::driver::{LoadedRules, Paths, rollout};
use crate::facts::{RuleId, SignedDuration, Time, format_approximate_duration};
use crate::rules::{Rule, RuleOutcome, Rules, Stage};

#[derive(clap::Args)]
pub struct RolloutArgs {
    #[command(subcommand)]
    change: Option<StageChangeCommand>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum StageChangeCommand {
    /// Move a rule up one stage; with --all, every rule that meets the criteria
    Promote(StageChangeArgs),
    /// Move a rule down one stage; with --all, every rule that can intervene goes to dry-run
    Demote(StageChangeArgs),
}

#[derive(clap::Args)]
struct StageChangeArgs {
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    rule: Option<RuleId>,
    #[arg(long)]
    all: bool,
    /// The target stage, instead of the next one
    #[arg(long, value_name = "STAGE", value_parser = PossibleValuesParser::new(Stage::VARIANTS).try_map(|stage| stage.parse::<Stage>()))]
    to: Option<Stage>,
}

#[derive(Serialize, JsonSchema)]
pub struct RuleRolloutStatus {
    id: RuleId,
    stage: Stage,
    confirmed: u64,
    false_alarms: u64,
    acted: u64,
    recovered: u64,
    gave_up: u64,
    failed: u64,
    /// The mean time to recovery, in seconds.
    time_to_recovery: Option<i64>,
    readiness: Option<PromotionReadiness>,
}

#[derive(Serialize, JsonSchema)]
pub struct RolloutReport {
    rules: Vec<RuleRolloutStatus>,
}

pub fn run(paths: &Paths, args: &RolloutArgs) -> Result<u8> {
    let database = Database::open_read_only(&paths.state_directory)?;
    let LoadedRules { rules, diagnostics, .. } = LoadedRules::load(paths, &database)?;
    if !diagnostics.is_empty() {
        output::print_rule_errors(&diagnostics);
        return Ok(EXIT_REFUSED);
    }
    let rule_stats = database.load_rule_stats()?;
    // SQLite does not let this process write while it has a read-only connection open.
    drop(database);
    let change_stage = |StageChangeArgs { rule, to, .. }: &StageChangeArgs, is_promotion| {
        let request = StageChangeRequest { is_promotion, rule: rule.clone(), target_stage: *to };
        rollout::change_stages(paths, &rules, &rule_stats, &request, |rows| {
            print_stage_changes(rows, is_promotion, args.json)
        })
    };
    match &args.change {
        None if args.json => output::print_json(&RolloutReport {
            rules: collect_statuses(&rules, &rule_stats, paths.system.clock.now()),
        }),
        None => output::print_text(&render_statuses(
            &rules,
            &collect_statuses(&rules, &rule_stats, paths.system.clock.now()),
        )),
        Some(StageChangeCommand::Promote(target)) => change_stage(target, true),
        Some(StageChangeCommand::Demote(target)) => change_stage(target, false),
    }?;
    Ok(0)
}

fn print_stage_changes(rows: &[AuditRow], is_promotion: bool, json: bool) -> Result<()> {
    let format_line = |row: &AuditRow| apply_style(if is_promotion { SUCCESS } else { WARNING }, &row.detail) + "\n";
    match rows {
        _ if json => output::print_json(&rows),
        [] if is_promotion => output::print_text("No rule has earned its next stage.\n"),
        [] => output::print_text("No rule can intervene.\n"),
        rows => output::print_text(&rows.iter().map(format_line).collect::<String>()),
    }
}

fn collect_statuses(rules: &Rules, rule_stats: &RuleStatsMap, now: Time) -> Vec<RuleRolloutStatus> {
    let build_status = |(id, rule): (&RuleId, &Rule)| {
        let stats = rule_stats.get_stats(id);
        RuleRolloutStatus {
            id: id.clone(),
            stage: rule.stage,
            confirmed: stats.get_count(RuleOutcome::Confirmed),
            false_alarms: stats.get_count(RuleOutcome::FalseAlarm),
            acted: stats.get_count(RuleOutcome::Acted),
            recovered: stats.get_count(RuleOutcome::Recovered),
            gave_up: stats.get_count(RuleOutcome::GaveUp),
            failed: stats.get_count(RuleOutcome::Failed),
            time_to_recovery: stats.compute_mean_recovery_time().map(|duration| duration.as_secs()),
            readiness: rule_stats.assess_readiness(rules, id, now),
        }
    };
    rules.rules.iter().map(build_status).collect()
}

fn render_statuses(rules: &Rules, statuses: &[RuleRolloutStatus]) -> String {
    let format_row = |status: &RuleRolloutStatus| {
        let progress = match &status.readiness {
            Some(readiness) if readiness.earned => apply_style(SUCCESS, format!("has earned {}", readiness.next)),
            Some(readiness) => apply_style(DIM, readiness.format_evidence(rules)),
            None => String::new(),
        };
        vec![apply_style(BOLD, &status.id), sanitize_line(status.stage), progress]
    };
    let heading = output::format_headings(&["RULE", "STAGE", "TOWARDS THE NEXT STAGE"]);
    let table = output::format_table([heading].into_iter().chain(statuses.iter().map(format_row)));
    let count_lines = [String::new()].into_iter().chain(statuses.iter().map(format_outcome_counts));
    width::wrap_to_terminal(
        &table.lines().zip(count_lines).map(|(line, counts)| format!("{line}\n{counts}")).collect::<String>(),
    )
}

/// Formats the rule's non-zero outcome counts as one line. Returns an empty string if all are zero.
fn format_outcome_counts(status: &RuleRolloutStatus) -> String {
    let mean = status
        .time_to_recovery
        .map(|seconds| format!(" (mean {})", format_approximate_duration(SignedDuration::from_secs(seconds))))
        .unwrap_or_default();
    let counts = [
        (status.confirmed, "confirmed"),
        (status.false_alarms, if status.false_alarms == 1 { "false alarm" } else { "false alarms" }),
        (status.acted, "acted"),
        (status.recovered, &format!("recovered{mean}")),
        (status.gave_up, "gave up"),
        (status.failed, "failed"),
    ];
    let parts: Vec<String> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}")).collect();
    if parts.is_empty() { String::new() } else { format!("  {}\n", parts.join(", ")) }
}
