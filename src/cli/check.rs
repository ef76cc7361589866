//! `genesis check`: validates the rules and dry-runs them.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::Serialize;

use super::output::EXIT_REFUSED;
use super::output::{self, BOLD, DIM, ERROR, SUCCESS, WARNING, apply_style, sanitize_line};
use super::{status, width};
use crate::agents::{self, ErrorClassification, SessionEvidence};
use crate::audit::AuditKind;
use crate::database::Database;
use crate::driver::loaded_rules::read_user_files;
use crate::driver::{Inspection, Paths};
use crate::engine::EngineState;
use crate::expr::Clause;
use crate::facts::format_count;
use crate::facts::{EndedBy, Fact, FleetSnapshot, Time, format_duration};
use crate::observe::ProbeMode;
use crate::os;
use crate::os::file::{open_argument, read_argument};
use crate::rules::{RuleDiagnostic, Rules, Stage, ValidationLevel};
use crate::sim::{self, FakeHost, Forecast, RuleForecast, SessionForecast, Simulation, scenario};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Saved facts to dry-run on, instead of the live sessions
    #[arg(value_name = "FILE.yaml", conflicts_with_all = ["example", "screen", "transcript"])]
    snapshot: Option<PathBuf>,
    /// Dry-run on a built-in example
    #[arg(long, conflicts_with_all = ["screen", "transcript"])]
    example: bool,
    /// Only validate the rules
    #[arg(long)]
    rules_only: bool,
    /// Show the value of every clause of every rule and veto
    #[arg(long)]
    explain: bool,
    /// A saved screen, from `tmux capture-pane -p -e`
    #[arg(long, value_name = "FILE")]
    screen: Option<PathBuf>,
    /// A saved transcript
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    /// The client that produced the screen or transcript [default: claude]
    #[arg(long)]
    agent: Option<String>,
    /// The time at which to evaluate the saved state, such as 2027-01-02T07:00:00Z
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,
    /// Also write the state as a scenario, for a test or a bug report
    #[arg(long, value_name = "FILE.yaml", conflicts_with = "rules_only")]
    save: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The report for invalid rules, and for `--rules-only`.
#[derive(Serialize, JsonSchema)]
pub struct ValidationReport<'a> {
    valid: bool,
    problems: &'a [RuleDiagnostic],
    /// Definitions that are valid but probably unintended.
    warnings: &'a [RuleDiagnostic],
}

pub fn run(paths: &Paths, args: &CheckArgs) -> Result<u8> {
    let validation_level = if args.rules_only { ValidationLevel::Exhaustive } else { ValidationLevel::Full };
    let loaded = read_user_files(paths).and_then(|files| Ok((Rules::load(&files, validation_level)?, files.len())));
    let (rules, user_file_count) = match loaded {
        Ok(loaded) => loaded,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            if args.json {
                output::print_json(&ValidationReport { valid: false, problems: &diagnostics, warnings: &[] })?;
            }
            return Ok(EXIT_REFUSED);
        }
    };
    if !rules.lints.is_empty() {
        output::print_diagnostics(&rules.lints, "warning");
    }
    let validation_summary = format!(
        "The rules are valid: {} and {}, with {} of yours in {}.\n",
        format_count(rules.rules.len(), "rule"),
        format_count(rules.signatures.len(), "signature"),
        format_count(user_file_count, "file"),
        sanitize_line(paths.rules.display()),
    );
    if args.rules_only {
        if args.json {
            output::print_json(&ValidationReport { valid: true, problems: &[], warnings: &rules.lints })
        } else {
            output::print_text(&width::wrap_to_terminal(&validation_summary))
        }?;
        return Ok(0);
    }

    let current_time = paths.system.clock.now();
    let saved = load_saved_state(&rules, args, current_time)?;
    let live = match saved {
        Some(_) => Inspection::default(),
        None => Inspection::with_probes(
            paths,
            &rules,
            &Database::open_read_only(&paths.state_directory)?,
            ProbeMode::Blocking,
        )?,
    };
    let check_preconditions = |request: &_| live.run_preflight(paths, &rules, request);
    let simulation = match saved {
        Some((host, saved_at)) => Simulation::new(&rules, host, args.now.or(saved_at).unwrap_or(current_time)),
        None => {
            let mut simulation = Simulation::from_inspection(&rules, &live);
            simulation.host.precondition_check = Some(&check_preconditions);
            simulation
        }
    };
    let forecast = sim::compute_forecast(simulation, args.explain);
    if let Some(path) = &args.save {
        super::save::save_scenario(path, &rules, &forecast, |key| live.capture_screen(paths, &rules, key))?;
    }
    if args.json {
        output::print_json(&forecast)?;
    } else {
        let saved_notice = args
            .save
            .as_ref()
            .map(|path| format!("Saved as a scenario: `genesis test {}` runs it.\n", sanitize_line(path.display())));
        output::print_text(&width::wrap_to_terminal(
            &(validation_summary
                + &render_forecast(&rules, &live.engine_state, &forecast, args.explain)
                + &saved_notice.unwrap_or_default()),
        ))?;
    }
    Ok(0)
}

fn load_saved_state(
    rules: &Rules,
    args: &CheckArgs,
    current_time: Time,
) -> Result<Option<(FakeHost<'static>, Option<Time>)>> {
    let format_read_error = |path: &Path| format!("{} cannot be read", path.display());
    let read_file =
        |path: &PathBuf| read_argument(path, scenario::MAX_FILE_BYTES).with_context(|| format_read_error(path));
    let parse_initial_state = |text: &str| {
        let first_scenario = scenario::parse_scenarios(text)?.swap_remove(0);
        anyhow::Ok((
            first_scenario.create_host(rules, args.now.or(first_scenario.now).unwrap_or(current_time))?,
            first_scenario.now,
        ))
    };
    if args.example {
        return parse_initial_state(scenario::EXAMPLE).map(Some);
    }
    if let Some(path) = &args.snapshot {
        let text = read_file(path)?;
        anyhow::ensure!(
            !text.contains('\x1b'),
            "{} is not a scenario; for a saved screen, use `--screen`",
            path.display()
        );
        anyhow::ensure!(
            path.extension().is_none_or(|extension| extension != "toml"),
            "{} is not a scenario; for a rule file, use `--rules`",
            path.display()
        );
        return parse_initial_state(&text).with_context(|| format_read_error(path)).map(Some);
    }
    let Some(source) = args.screen.as_ref().or(args.transcript.as_ref()) else { return Ok(None) };
    let agent_id = args.agent.as_ref().or(rules.agents.keys().next()).map_or("", String::as_str);
    let Some(agent) = rules.agents.get(agent_id) else {
        let agent_ids: Vec<&str> = rules.agents.keys().map(String::as_str).collect();
        bail!("there is no agent `{agent_id}`; use one of: {}", agent_ids.join(", "));
    };
    let screen = args.screen.as_ref().map(read_file).transpose()?;
    let screen = screen.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    let mut schedule = agents::ScheduleTracker::default();
    let mut read_transcript = |mut file: File| {
        schedule.advance(agent, &mut file)?;
        agents::read_tail(agent, &mut file)
    };
    let read_tail =
        |path: &PathBuf| open_argument(path).and_then(&mut read_transcript).with_context(|| format_read_error(path));
    let tail = args.transcript.as_ref().map(read_tail).transpose()?;
    let name = source.file_stem().unwrap_or_default().to_string_lossy();
    let now = args.now.unwrap_or(current_time);
    let screen = screen.map(|ansi| agents::read_screen(agent, &ansi));
    let zone = std::env::var("TZ").ok();
    let evidence = SessionEvidence {
        screen: screen.as_ref(),
        tail: tail.as_ref(),
        now: Some(now),
        time_zone: zone.as_deref(),
        ..SessionEvidence::default()
    };
    let mut observation =
        sim::saved::build_observation(rules, &name, agent_id, evidence, &mut ErrorClassification::default());
    // A saved session has no user, and so no key behind an interrupt.
    if observation.activity.is_some_and(|activity| activity.is_aborted)
        && observation.facts.has_value(Fact::EndedBy, EndedBy::Person)
    {
        observation.facts.set(Fact::EndedBy, EndedBy::Client);
    }
    observation.facts.set(Fact::Scheduled, schedule.is_pending(agent, None, now));
    let snapshot = FleetSnapshot { observations: vec![observation], ..FleetSnapshot::default() };
    Ok(Some((FakeHost::new(snapshot, os::get_utc_offset), Some(now))))
}

fn render_forecast(rules: &Rules, state: &EngineState, forecast: &Forecast, explain: bool) -> String {
    let mut text: String = forecast.faults.iter().map(|fault| apply_style(ERROR, fault) + "\n").collect();
    if forecast.sessions.is_empty() && forecast.fleet.is_none() && forecast.faults.is_empty() {
        return format!("{}\n", output::NO_SESSIONS_MESSAGE);
    }
    for session in forecast.sessions.iter().chain(&forecast.fleet) {
        let summary = if session.key.is_fleet() {
            format_count(forecast.sessions.len(), "session")
        } else {
            status::format_summary(&session.facts)
        };
        text += &format!("\n{}  {summary}\n", apply_style(BOLD, &session.name));
        for rule_forecast in session.rules.iter().filter(|rule_forecast| {
            explain || (rule_forecast.matched == Some(true) && rule_forecast.stage != Stage::Off)
        }) {
            text += &render_rule(rules, session, rule_forecast);
        }
        for (id, veto) in rules.vetoes.iter().filter(|_| explain) {
            let veto_status =
                if session.vetoes.contains(id) { apply_style(WARNING, "holds") } else { apply_style(DIM, "is lifted") };
            let kinds: Vec<String> = veto.blocked_kinds.iter().map(ToString::to_string).collect();
            text += &format!("  the veto {} on {} {veto_status}\n", sanitize_line(id), kinds.join(", "));
            text += &render_clauses(&veto.when.explain_clauses(&session.facts));
        }
        for (name, channel) in rules.channels.iter().filter(|_| explain) {
            for (key, condition) in channel.iter_conditions() {
                let value = condition.evaluate(&session.facts);
                text += &format!("  `{key}` of the channel {} is {value}\n", sanitize_line(name));
                text += &render_clauses(&condition.explain_clauses(&session.facts));
            }
        }
        text += &render_timeline(rules, state, session, forecast.now);
    }
    text + "\nThis was a dry run: nothing was changed.\n"
}

fn render_rule(rules: &Rules, session: &SessionForecast, rule_forecast: &RuleForecast) -> String {
    let rule = &rules.rules[&rule_forecast.id];
    let match_status = match rule_forecast.matched {
        Some(true) => apply_style(WARNING, "matches"),
        Some(false) if !rule.hook_events.is_empty() => apply_style(DIM, "waits for a hook"),
        Some(false) if rule.schedule.is_some() && rule.when.evaluate_condition(&session.facts) != Some(false) => {
            apply_style(DIM, "waits for its time")
        }
        Some(false) => apply_style(DIM, "does not match"),
        None => apply_style(DIM, "cannot be decided"),
    };
    let stage = match (rule.stage, rule_forecast.stage) {
        (Stage::Canary, Stage::DryRun) => {
            let fact_values: Vec<String> =
                rules.canary.list_facts().into_iter().map(|fact| session.facts.format_fact(fact)).collect();
            format!("dry-run here, since `canary` does not hold: {}", fact_values.join(", "))
        }
        (_, stage) => stage.to_string(),
    };
    let about = if rule_forecast.matched == Some(true) && !rule.description.is_empty() {
        format!("    {}\n", apply_style(DIM, &rule.description))
    } else {
        String::new()
    };
    format!(
        "  {} {match_status} ({})\n{about}{}",
        sanitize_line(&rule_forecast.id),
        sanitize_line(stage.trim_end_matches(": ")),
        render_clauses(&rule_forecast.clauses)
    )
}

pub fn render_clauses(clauses: &[Clause]) -> String {
    // A rule without `when` has the single clause `true`, which is omitted.
    width::format_wrapped_table(clauses.iter().filter(|clause| clause.text != "true").map(|clause| {
        let value = match clause.holds {
            Some(true) => apply_style(SUCCESS, "true"),
            Some(false) => apply_style(DIM, "false"),
            None => apply_style(WARNING, "unknown"),
        };
        let fact_values: String = clause.because.join(", ").chars().take(200).collect();
        vec![format!("    {value}"), sanitize_line(&clause.text), apply_style(DIM, fact_values)]
    }))
}

fn render_timeline(rules: &Rules, state: &EngineState, session: &SessionForecast, now: Time) -> String {
    let rows = session.would.iter().filter(|row| row.kind != AuditKind::Detected).map(|row| {
        let relative_time = if row.ts > now { format!("in {}", format_duration(row.ts - now)) } else { "now".into() };
        let kind_label = if row.kind == AuditKind::Acted { "live".into() } else { row.kind.to_string() };
        let detail = match (row.kind, &row.action) {
            (AuditKind::Parked | AuditKind::RateLimited, Some(action)) => {
                format!("{action} would wait: {}", row.detail)
            }
            _ => row.detail.clone(),
        };
        vec![
            format!("    {relative_time}"),
            sanitize_line(row.rule.as_deref().unwrap_or_default()),
            apply_style(output::get_audit_style(row.kind), kind_label),
            sanitize_line(detail),
        ]
    });
    let rows = super::width::format_wrapped_table(rows);
    let activity = state
        .get_session(&session.key)
        .map(|session_state| status::describe_activity(rules, session_state, &session.facts, now))
        .unwrap_or_default();
    let activity_line = if activity.is_empty() {
        String::new()
    } else {
        format!("  Already open: {}.\n", sanitize_line(activity.join("; ")))
    };
    match rows.is_empty() {
        true if activity_line.is_empty() => "  Nothing would happen.\n".into(),
        true => activity_line,
        false => format!("{activity_line}  If nothing changes:\n{rows}"),
    }
}
