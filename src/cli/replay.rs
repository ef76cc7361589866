//! `genesis replay`: dry-runs the rules over past transcripts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use schemars::JsonSchema;
use serde::Serialize;

use super::output::EXIT_REFUSED;
use super::output::{self, ACTIVE, BOLD, DIM, ERROR, SUCCESS, WARNING, apply_style, sanitize_line};
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::facts::{FactValue, SessionKey, SignedDuration, Time};
use crate::facts::{format_approximate_duration, format_count};
use crate::rules::{Rules, ValidationLevel};
use crate::sim::fleet_replay::{CountTimeline, replay_fleet};
use crate::sim::replay::{self, RuleFiring, Stall};
use crate::{agents, os};

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(24 * 30);

#[derive(clap::Args)]
pub struct ReplayArgs {
    /// Files or directories [default: the transcripts of your agents]
    #[arg(value_name = "TRANSCRIPT")]
    transcripts: Vec<PathBuf>,
    /// Only events within this duration of now [default: 30d, or no limit for a transcript given by path]
    #[arg(long, value_name = "DURATION", value_parser = super::output::parse_duration_argument)]
    since: Option<SignedDuration>,
    /// Also run the rule files in this directory, and show the difference
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// The client that wrote the transcripts [default: detected from the file names]
    #[arg(long)]
    agent: Option<String>,
    /// Treat each session as if it had been started with --autonomous
    #[arg(long = "autonomous")]
    is_autonomous: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ReplayReport {
    /// The transcripts in which a rule fired or the agent stalled.
    transcripts: Vec<TranscriptReplay>,
    /// The firings of the rules with `scope = "fleet"` over all transcripts, if there are any.
    fleet: Option<TranscriptReplay>,
    /// The number of transcripts read.
    read: usize,
    /// The number of turns in them in which the model replied.
    turns: usize,
    bytes: u64,
    /// An error message for each transcript that could not be read.
    faults: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct TranscriptReplay {
    #[serde(serialize_with = "crate::facts::stored_path::serialize_lossy")]
    path: PathBuf,
    agent: String,
    fired: Vec<RuleFiring>,
    /// With `--against`: the firings under those rules.
    against: Option<Vec<RuleFiring>>,
    stalls: Vec<Stall>,
    stuck_seconds: i64,
}

impl TranscriptReplay {
    /// `firings` has one list for each rule set. Those before `since` are omitted.
    fn new(
        path: PathBuf,
        agent: String,
        firings: Vec<Vec<RuleFiring>>,
        stalls: Vec<Stall>,
        since: Option<Time>,
    ) -> Self {
        let is_recent = |firing: &RuleFiring| Some(firing.at) >= since;
        let mut firings = firings.into_iter().map(|firings| firings.into_iter().filter(is_recent).collect());
        let fired = firings.next().unwrap_or_default();
        let stuck_seconds = stalls.iter().map(|stall| stall.seconds).sum();
        TranscriptReplay { path, agent, fired, against: firings.next(), stalls, stuck_seconds }
    }

    fn has_events(&self) -> bool {
        !self.fired.is_empty()
            || !self.stalls.is_empty()
            || self.against.as_ref().is_some_and(|firings| !firings.is_empty())
    }
}

struct ReplayFile {
    path: PathBuf,
    agent: String,
    size_bytes: u64,
}

pub fn run(paths: &Paths, args: &ReplayArgs) -> Result<u8> {
    let comparison_paths = args.against.as_ref().map(|directory| Paths {
        rules: directory.clone(),
        is_rules_path_explicit: true,
        ..paths.clone()
    });
    let load_rules =
        |paths: &Paths| read_user_files(paths).and_then(|files| Rules::load(&files, ValidationLevel::Full));
    let mut rule_sets: Vec<Rules> = match [paths].into_iter().chain(&comparison_paths).map(load_rules).collect() {
        Ok(loaded) => loaded,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            return Ok(EXIT_REFUSED);
        }
    };
    for rules in &mut rule_sets {
        replay::prepare_for_replay(rules);
    }
    let now = paths.system.clock.now();
    let since = args.since.or(args.transcripts.is_empty().then_some(DEFAULT_PERIOD)).map(|period| now - period);
    let files = find_replay_files(&rule_sets[0], args, since)?;
    let report = replay_files(&mut rule_sets, files, args.is_autonomous, since, now);
    if args.json { output::print_json(&report) } else { output::print_text(&render_report(&report)) }?;
    Ok(if report.read == 0 && !report.faults.is_empty() { super::EXIT_ERROR } else { 0 })
}

fn find_replay_files(rules: &Rules, args: &ReplayArgs, since: Option<Time>) -> Result<Vec<ReplayFile>> {
    let list_agents_with_transcripts =
        || rules.agents.iter().filter_map(|(id, agent)| Some((id, agent, agent.records.as_ref()?)));
    if let Some(id) = &args.agent {
        ensure!(
            list_agents_with_transcripts().any(|(agent_id, ..)| agent_id == id),
            "no agent `{id}` keeps transcripts"
        );
    }
    let variables: BTreeMap<String, String> =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect();
    let mut candidates = Vec::new();
    for (id, agent, client_files) in list_agents_with_transcripts().filter(|(id, ..)| {
        args.transcripts.is_empty() && args.agent.as_ref().is_none_or(|requested_id| requested_id == *id)
    }) {
        let directory = agents::get_client_directory(agent, |name| variables.get(name).map(String::as_str));
        let paths = directory
            .map(|directory| agents::list_transcripts(&directory.join(&client_files.transcripts_in)))
            .unwrap_or_default();
        candidates.extend(paths.into_iter().map(|path| (path, id.clone())));
    }
    for argument in &args.transcripts {
        for path in if argument.is_dir() { agents::list_transcripts(argument) } else { vec![argument.clone()] } {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let matching_agents = list_agents_with_transcripts()
                .filter(|(.., client_files)| name.starts_with(&client_files.transcript_prefix));
            // The longest prefix wins. Among agents with the same prefix, the first wins.
            let detected_agent = matching_agents
                .min_by_key(|(.., client_files)| Reverse(client_files.transcript_prefix.len()))
                .map(|(id, ..)| id);
            candidates.push((
                path.clone(),
                args.agent.as_ref().or(detected_agent).context("no agent keeps transcripts")?.clone(),
            ));
        }
    }
    let mut files = Vec::new();
    for (path, agent) in candidates {
        let metadata = fs::metadata(&path).with_context(|| format!("{} cannot be read", path.display()))?;
        if Some(crate::os::file::get_modified_time(&metadata)) >= since {
            files.push(ReplayFile { path, agent, size_bytes: metadata.len() });
        }
    }
    Ok(files)
}

fn replay_files(
    rule_sets: &mut [Rules],
    mut files: Vec<ReplayFile>,
    is_autonomous: bool,
    since: Option<Time>,
    now: Time,
) -> ReplayReport {
    // Workers take the largest files first, so that no core is still processing one after the others have finished.
    files.sort_by_key(|file| file.size_bytes);
    let bytes = files.iter().map(|file| file.size_bytes).sum();
    let file_count = files.len();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}");
    let progress = ProgressBar::new(bytes).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let replay_file =
        |ReplayFile { path, agent, .. }: ReplayFile| -> Result<(TranscriptReplay, Vec<CountTimeline>, usize)> {
            let replay = |file| {
                replay::replay_transcript(
                    rule_sets,
                    &agent,
                    progress.wrap_read(file),
                    os::get_utc_offset(now),
                    is_autonomous,
                )
            };
            let mut replayed = os::file::open_argument(&path)
                .and_then(replay)
                .with_context(|| format!("{} cannot be read", path.display()))?;
            ensure!(replayed.has_turns, "{} has no turn in the transcript format of {agent}", path.display());
            replayed.stalls.retain(|stall| Some(stall.from) >= since);
            let turn_count = replayed.turn_times.iter().filter(|time| Some(**time) >= since).count();
            Ok((
                TranscriptReplay::new(path, agent, replayed.firings, replayed.stalls, since),
                replayed.timelines,
                turn_count,
            ))
        };
    let queue = Mutex::new(files);
    let drain_queue = || {
        let mut results = Vec::new();
        for file in std::iter::from_fn(|| queue.lock().ok()?.pop()) {
            let path = file.path.clone();
            let result = os::panic::catch_panic(|| replay_file(file));
            results.push(result.with_context(|| format!("{} cannot be replayed", path.display())).flatten());
        }
        results
    };
    let results: Vec<Result<_>> = std::thread::scope(|scope| {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..core_count.min(file_count)).map(|_| scope.spawn(drain_queue)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    progress.finish_and_clear();

    let mut report =
        ReplayReport { transcripts: Vec::new(), fleet: None, read: 0, turns: 0, bytes, faults: Vec::new() };
    let mut timelines_by_set = Vec::from_iter(rule_sets.iter().map(|_| Vec::new()));
    for result in results {
        report.read += usize::from(result.is_ok());
        match result {
            Ok((transcript, timelines, turn_count)) => {
                report.turns += turn_count;
                report.transcripts.extend(Some(transcript).filter(TranscriptReplay::has_events));
                for (set_timelines, timeline) in timelines_by_set.iter_mut().zip(timelines) {
                    set_timelines.push(timeline);
                }
            }
            Err(error) => report.faults.push(format!("{error:#}")),
        }
    }
    let sets = rule_sets.iter_mut().zip(timelines_by_set);
    let firings = sets.map(|(rules, timelines)| replay_fleet(rules, timelines, os::get_utc_offset(now))).collect();
    let fleet =
        TranscriptReplay::new(SessionKey::for_fleet().as_str().into(), String::new(), firings, Vec::new(), since);
    report.fleet = Some(fleet).filter(TranscriptReplay::has_events);
    report.transcripts.sort_by(|a, b| a.path.cmp(&b.path));
    report.faults.sort();
    report
}

fn render_report(report: &ReplayReport) -> String {
    const MAX_PRINTED_ERRORS: usize = 3;
    let mut text = String::new();
    let mut totals = BTreeMap::<&str, [usize; 2]>::new();
    for transcript in report.transcripts.iter().chain(&report.fleet) {
        let baseline = &transcript.fired;
        let comparison = transcript.against.as_ref().unwrap_or(&transcript.fired);
        for (side, firings) in [baseline, comparison].into_iter().enumerate() {
            for firing in firings {
                totals.entry(&firing.rule).or_default()[side] += 1;
            }
        }
        let format_firing = |firing: &RuleFiring, sign: String| {
            let description = if firing.actions.is_empty() {
                "would have been audited".into()
            } else {
                format!("would have run {}", firing.actions.join(", "))
            };
            (firing.at, vec![sign + &apply_style(ACTIVE, &firing.rule), sanitize_line(description)])
        };
        let mut events: Vec<_> = baseline
            .iter()
            .map(|firing| {
                format_firing(
                    firing,
                    if comparison.contains(firing) { String::new() } else { apply_style(ERROR, "- ") },
                )
            })
            .collect();
        events.extend(
            comparison
                .iter()
                .filter(|firing| !baseline.contains(firing))
                .map(|firing| format_firing(firing, apply_style(SUCCESS, "+ "))),
        );
        events.extend(transcript.stalls.iter().map(|stall| {
            let duration = format_approximate_duration(SignedDuration::from_secs(stall.seconds));
            let description = if stall.recovered {
                format!("stuck for {duration}")
            } else {
                format!("never replied again; its last row is {duration} later")
            };
            (stall.from, vec![apply_style(WARNING, FactValue::from(stall.class)), description])
        }));
        events.sort_by_key(|(time, cells)| (*time, cells[1].starts_with("would")));
        let format_row = |(time, cells): (Time, Vec<String>)| {
            [vec![apply_style(DIM, output::to_local_time(time).strftime("  %b %e %H:%M:%S"))], cells].concat()
        };
        text += &format!(
            "{}\n{}\n",
            apply_style(BOLD, transcript.path.display()),
            output::format_table(events.into_iter().map(format_row))
        );
    }
    let is_compared = report.transcripts.iter().chain(&report.fleet).any(|transcript| transcript.against.is_some());
    text += &output::format_table(totals.into_iter().map(|(rule, [baseline_count, comparison_count])| {
        let change = if is_compared { format!("→ {comparison_count} with --against") } else { String::new() };
        vec![sanitize_line(rule), format_count(baseline_count, "time"), change]
    }));
    text.extend(
        report
            .faults
            .iter()
            .take(MAX_PRINTED_ERRORS)
            .map(|fault| apply_style(DIM, format!("Left out: {fault}.")) + "\n"),
    );
    if report.faults.len() > MAX_PRINTED_ERRORS {
        text += &format!("… and {} more, which --json lists.\n", report.faults.len() - MAX_PRINTED_ERRORS);
    }
    let stall_duration = format_approximate_duration(SignedDuration::from_secs(
        report.transcripts.iter().map(|transcript| transcript.stuck_seconds).sum(),
    ));
    let stall_count = format_count(report.transcripts.iter().map(|transcript| transcript.stalls.len()).sum(), "stall");
    text + &format!(
        "Read {}: {}, {stall_count}, stuck for {stall_duration} in all. This was a dry run.\n",
        format_count(report.read, "transcript"),
        format_count(report.turns, "turn")
    )
}
