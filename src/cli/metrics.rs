//! `genesis metrics`: prints metrics in Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use strum::{VariantArray, VariantNames};

use super::output;
use super::status::{SessionStatus, StatusSource};
use crate::driver::Paths;
use crate::driver::pauses::Pauses;
use crate::engine::EpisodeState;
use crate::facts::{AgentState, Fact};
use crate::rules::RuleOutcome;

#[derive(clap::Args)]
pub struct MetricsArgs {
    /// Replace this file atomically, for the node exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(paths: &Paths, args: &MetricsArgs) -> Result<u8> {
    let source = StatusSource::load(paths)?;
    let text =
        render_global_metrics(paths, &source)? + &render_session_metrics(&source) + &render_rule_metrics(&source)?;
    match &args.output {
        Some(path) => {
            write_metrics_file(path, &text).with_context(|| format!("{} cannot be written", path.display()))?
        }
        None => output::print_text(&text)?,
    }
    Ok(0)
}

fn render_global_metrics(
    paths: &Paths,
    StatusSource { database, loaded_rules, engine_state: state, status }: &StatusSource,
) -> Result<String> {
    let fleet = &state.fleet;
    let rules = &loaded_rules.rules;
    let mut queue_lengths = Vec::new();
    for channel in rules.channels.keys().cloned().chain(database.list_pending_channels()?).collect::<BTreeSet<_>>() {
        queue_lengths
            .push((format_labels(&[("channel", &channel)]), database.list_outbox_messages(&channel)?.len() as f64));
    }
    let format_gauge = |name, help, value: f64| format_family(name, help, [(String::new(), value)]);
    let last_pass_timestamp = fleet.last_full_pass_at.unwrap_or_default().as_second() as f64;
    let overdue_seconds = rules.settings.pass_overdue.as_secs_f64();
    let is_paused = Pauses::read(&paths.state_directory, status.now).get_pause(None).is_some();
    let stop_count = fleet.stopped_rules.len() + fleet.rate_limiter.latched.len();
    Ok([
        format_gauge(
            "last_pass_timestamp_seconds",
            "Unix time of the last pass over all sessions, or 0.",
            last_pass_timestamp,
        ),
        format_gauge(
            "pass_overdue_seconds",
            "Time without a pass after which the schedule counts as stopped.",
            overdue_seconds,
        ),
        format_gauge("rules_valid", "Whether the rule files load.", loaded_rules.diagnostics.is_empty().into()),
        format_gauge(
            "faults",
            "Errors that prevented the last pass from observing or acting.",
            fleet.faults.len() as f64,
        ),
        format_gauge("paused", "Whether every session is paused.", is_paused.into()),
        format_gauge("fleet_stops", "Rules and limits that are stopped for every session.", stop_count as f64),
        format_family("messages_waiting", "Undelivered messages, by channel.", queue_lengths),
    ]
    .concat())
}

fn render_session_metrics(source: &StatusSource) -> String {
    let sessions = &source.status.sessions;
    let get_state_name = |session: &SessionStatus| {
        session.facts[Fact::State].parse_variant::<AgentState>().map_or("unknown", <&str>::from)
    };
    let by_state = AgentState::VARIANTS.iter().copied().chain(["unknown"]).map(|state_name| {
        (
            format_labels(&[("state", state_name)]),
            sessions.iter().filter(|session| get_state_name(session) == state_name).count() as f64,
        )
    });
    let format_per_session = |name, help, get_value: fn(&SessionStatus) -> Option<f64>| {
        format_family(
            name,
            help,
            sessions
                .iter()
                .filter_map(|session| Some((format_labels(&[("session", &session.name)]), get_value(session)?))),
        )
    };
    [
        format_family("sessions", "Sessions, by state.", by_state),
        format_per_session("session_context_ratio", "Fraction of the session's context window in use.", |session| {
            session.facts[Fact::ContextUsed].as_number().map(|percent| percent / 100.0)
        }),
        format_per_session("session_cost_dollars", "Cost of the session, over all its conversations.", |session| {
            session.facts[Fact::Cost].as_number()
        }),
        format_per_session("session_paused", "Whether the session is paused.", |session| {
            Some(session.facts.has_value(Fact::Paused, true).into())
        }),
        format_per_session("session_needs_person", "Whether the session is waiting for the user.", |session| {
            Some(session.needs_person.into())
        }),
    ]
    .concat()
}

fn render_rule_metrics(
    StatusSource { database, loaded_rules, engine_state: state, .. }: &StatusSource,
) -> Result<String> {
    // Episodes come from the stored state, so that they are still reported while tmux does not respond.
    let open_episodes: Vec<_> = (state.sessions.values())
        .flat_map(|session| {
            session.episodes.iter().map(|(rule, episode)| (&session.tracked.name, rule, episode.state.to_string()))
        })
        .collect();
    let fleet_episodes = state.fleet.rule_state.iter().flat_map(|rule_state| &rule_state.episodes);
    let fleet_episodes = Vec::from_iter(fleet_episodes.map(|(rule, episode)| (rule, episode.state.to_string())));
    let standings = || {
        open_episodes.iter().map(|(.., standing)| standing).chain(fleet_episodes.iter().map(|(_, standing)| standing))
    };
    let by_state = EpisodeState::VARIANTS.iter().map(|state_name| {
        (
            format_labels(&[("standing", state_name)]),
            standings().filter(|standing| standing == state_name).count() as f64,
        )
    });
    let by_session = open_episodes.iter().map(|(session, rule, standing)| {
        (format_labels(&[("session", session), ("rule", rule), ("standing", standing)]), 1.0)
    });
    let by_fleet_rule =
        fleet_episodes.iter().map(|(rule, standing)| (format_labels(&[("rule", rule), ("standing", standing)]), 1.0));
    // Every counter starts at 0, because Prometheus computes no increase for one that first appears at 1.
    let mut rule_stats = database.load_rule_stats()?.0;
    for id in loaded_rules.rules.rules.keys() {
        rule_stats.entry(id.clone()).or_default();
    }
    let outcomes = rule_stats.iter().flat_map(|(rule, stats)| {
        let build_sample = move |outcome: &RuleOutcome| {
            (format_labels(&[("rule", rule), ("outcome", &outcome.to_string())]), stats.get_count(*outcome) as f64)
        };
        RuleOutcome::VARIANTS.iter().map(build_sample)
    });
    Ok([
        format_family("episodes", "Open episodes, by standing.", by_state),
        format_family("session_episode", "1 for each open episode.", by_session),
        format_family("fleet_episode", "1 for each open episode of a fleet rule.", by_fleet_rule),
        format_family("outcomes_total", "Outcomes, by rule.", outcomes),
    ]
    .concat())
}

/// Formats a metric family: a counter if `name` ends in `_total`, and otherwise a gauge.
fn format_family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    // Sessions on two tmux servers can share a name, and a series may appear only once.
    let mut series = BTreeMap::<String, f64>::new();
    for (labels, value) in samples {
        series.entry(labels).and_modify(|other| *other = other.max(value)).or_insert(value);
    }
    let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines: String = series.iter().map(|(labels, value)| format!("genesis_{name}{labels} {value}\n")).collect();
    format!("# HELP genesis_{name} {help}\n# TYPE genesis_{name} {metric_type}\n{lines}")
}

fn format_labels(pairs: &[(&str, &str)]) -> String {
    let format_label = |(name, value): &(&str, &str)| {
        format!("{name}=\"{}\"", output::sanitize_line(value).replace('\\', r"\\").replace('"', "\\\""))
    };
    format!("{{{}}}", pairs.iter().map(format_label).collect::<Vec<_>>().join(","))
}

/// Replaces `path` atomically with a world-readable file, because the exporter runs as another user and must not read a
/// partial file.
fn write_metrics_file(path: &Path, text: &str) -> Result<()> {
    ensure!(fs::metadata(path).ok().is_none_or(|metadata| metadata.is_file()), "it is not a regular file");
    let write_content =
        |file: &mut fs::File| file.write_all(text.as_bytes()).and(file.set_permissions(Permissions::from_mode(0o644)));
    Ok(crate::os::file::replace_atomically(path, write_content)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_are_escaped_and_duplicate_series_are_merged() {
        let labels = format_labels(&[("session", "a\"} 1\nb\\")]);
        let text = format_family("x", "Help.", [(labels.clone(), 2.0), (labels, 1.0)]);
        assert_eq!(text.lines().skip(2).collect::<Vec<_>>(), [r#"genesis_x{session="a\"} 1 b\\"} 2"#]);
    }
}
