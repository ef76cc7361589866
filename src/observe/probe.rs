//! Evaluates the user's probes. Sessions in one directory share a command's result, and a slow command does not block
//! the pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::facts::{
    Fact, FactValue, FleetSnapshot, SessionKey, SignedDuration, Time, format_duration, hash_json, yaml,
};
use crate::os::file::{self, FileLock};
use crate::os::{System, command, to_timeout};
use crate::rules::probe::{ProbeFormat, ProbeSource};
use crate::rules::{Probe, Rules};

const MAX_SOURCE_BYTES: u64 = 1 << 20;
const CACHE_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// How a probe's command is run.
#[derive(Clone, Copy, PartialEq)]
pub enum ProbeMode {
    /// The command is not run, and its cached output is used.
    CacheOnly,
    /// The command is started if it is due, and awaited for at most `probe_patience`. Its output is cached.
    Background,
    /// The command is run to completion, and its output is not cached.
    Blocking,
}

pub struct ProbeRunner<'a> {
    rules: &'a Rules,
    system: &'a System,
    cache_directory: PathBuf,
    mode: ProbeMode,
}

/// The content of a probe's source at one time, or the error from reading it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProbeResult {
    #[serde(rename = "at")]
    sampled_at: Time,
    text: Result<String, String>,
    /// The command took longer than `probe_patience`.
    was_slow: bool,
}

/// The results of commands, by directory and probe id. One that has not finished yet has no entry.
pub type ProbeResults = BTreeMap<(String, String), ProbeResult>;

/// The unique name of each session, for paths that are templates. An observation has the name without its suffix.
pub type SessionNames = BTreeMap<SessionKey, String>;

impl<'a> ProbeRunner<'a> {
    pub fn new(rules: &'a Rules, system: &'a System, state_directory: &Path, mode: ProbeMode) -> Self {
        ProbeRunner { rules, system, cache_directory: state_directory.join("probes"), mode }
    }

    /// Sets the probe facts of each observation in `snapshot`. Returns the threads of the commands that may still be
    /// running.
    pub fn add_probe_facts(&self, snapshot: &mut FleetSnapshot, names: &SessionNames) -> Vec<JoinHandle<()>> {
        if self.rules.probes.is_empty() {
            return Vec::new();
        }
        let (results, threads) = self.run_commands(
            snapshot.observations.iter().filter_map(|observation| observation.facts[Fact::Cwd].as_text()),
        );
        self.apply_results(&results, snapshot, names);
        threads
    }

    pub fn run_commands<'f>(
        &self,
        directories: impl IntoIterator<Item = &'f str>,
    ) -> (ProbeResults, Vec<JoinHandle<()>>) {
        let clock = &self.system.clock;
        let mut results = ProbeResults::new();
        let mut threads = Vec::new();
        let (sender, receiver) = mpsc::channel();
        for directory in BTreeSet::from_iter(directories) {
            for (id, probe) in &self.rules.probes {
                let ProbeSource::Command(argv) = &probe.source else { continue };
                let key = (directory.to_owned(), id.clone());
                let (cached, thread) = self.start_command(probe, argv, &key, &sender);
                threads.extend(thread);
                results.extend(cached.map(|result| (key, result)));
            }
        }
        drop(sender);
        let timeout = if self.mode == ProbeMode::Blocking {
            Duration::MAX
        } else {
            to_timeout(self.rules.settings.probe_patience)
        };
        let started_at = clock.monotonic_now();
        while let Ok((key, result)) = receiver.recv_timeout(timeout.saturating_sub(clock.elapsed_since(started_at))) {
            results.insert(key, result);
        }
        (results, threads)
    }

    /// Starts the probe's command if `mode` requires it. Returns the cached result, and the command's thread if it was
    /// started.
    fn start_command(
        &self,
        probe: &Probe,
        argv: &[String],
        key: &(String, String),
        sender: &mpsc::Sender<((String, String), ProbeResult)>,
    ) -> (Option<ProbeResult>, Option<JoinHandle<()>>) {
        let settings = &self.rules.settings;
        let clock = Arc::clone(&self.system.clock);
        let cache_path = self.cache_directory.join(format!("{:016x}.json", hash_json((&key.0, argv))));
        let cached: Option<ProbeResult> = file::read_json(&cache_path).ok();
        let is_due = cached
            .as_ref()
            .is_none_or(|cached| !(SignedDuration::ZERO..probe.interval).contains(&(clock.now() - cached.sampled_at)));
        let lock = match self.mode {
            ProbeMode::Blocking => None,
            ProbeMode::Background if is_due => match try_lock_cache(&cache_path) {
                Some(lock) => Some(lock),
                None => return (cached, None),
            },
            ProbeMode::Background | ProbeMode::CacheOnly => return (cached, None),
        };
        // A command that was slow on its previous run is not awaited.
        let result_sender =
            (lock.is_none() || cached.as_ref().is_none_or(|cached| !cached.was_slow)).then(|| sender.clone());
        let argv = argv.to_vec();
        let key = key.clone();
        let timeout = probe.timeout.unwrap_or(settings.probe_timeout);
        let slow_threshold = settings.probe_patience;
        let thread = std::thread::Builder::new().spawn(move || {
            let started_at = clock.now();
            let text = run_command(&argv, Path::new(&key.0), timeout);
            let result =
                ProbeResult { sampled_at: clock.now(), text, was_slow: clock.now() - started_at > slow_threshold };
            if let Some(_lock) = lock
                && let Err(error) = write_cache(&cache_path, &result)
            {
                tracing::warn!("cannot write the probe cache {}: {error}", cache_path.display());
            }
            if let Some(sender) = result_sender
                && sender.send((key, result)).is_err()
            {
                tracing::debug!("the probe command {argv:?} finished after the pass stopped waiting for it");
            }
        });
        match thread {
            Ok(thread) => (cached, Some(thread)),
            Err(error) => {
                tracing::warn!("cannot start a thread for a probe command: {error}");
                (cached, None)
            }
        }
    }

    /// Sets the probe facts of each observation in `snapshot`, from the `results` of commands and from the files.
    pub fn apply_results(&self, results: &ProbeResults, snapshot: &mut FleetSnapshot, names: &SessionNames) {
        let now = self.system.clock.now();
        let mut file_results = BTreeMap::new();
        for observation in &mut snapshot.observations {
            let directory = observation.facts[Fact::Cwd].as_text().map(str::to_owned);
            let named_facts = names.get(&observation.identity.key).map(|name| {
                let mut facts = observation.facts.clone();
                facts.set(Fact::Name, name.as_str());
                facts
            });
            for (id, probe) in &self.rules.probes {
                for name in probe.list_facts(id).keys() {
                    observation.facts.set_probe_value(name, FactValue::Unknown);
                }
                let Some(directory) = &directory else { continue };
                let result = match &probe.source {
                    ProbeSource::Command(_) => results.get(&(directory.clone(), id.clone())),
                    ProbeSource::File(path) | ProbeSource::Exists(path) => {
                        let path = path.resolve_path(named_facts.as_ref().unwrap_or(&observation.facts));
                        Some(
                            &*file_results
                                .entry((id, path))
                                .or_insert_with_key(|(_, path)| read_path(probe, path, now)),
                        )
                    }
                };
                let Some(result) = result else { continue };
                for (key, value) in self.extract_values(probe, result, now) {
                    match value {
                        Ok(value) => observation.facts.set_probe_value(&Probe::format_fact_name(id, key), value),
                        Err(cause) => observation.faults.push(format!("The probe {id} is unknown: {cause}.")),
                    }
                }
            }
        }
    }

    fn extract_values<'p>(
        &self,
        probe: &'p Probe,
        result: &ProbeResult,
        now: Time,
    ) -> Vec<(&'p str, Result<FactValue, String>)> {
        let age = (Probe::AGE_KEY, Ok(FactValue::Duration((now - result.sampled_at).max(SignedDuration::ZERO))));
        let default_max_age =
            matches!(probe.source, ProbeSource::Command(_)).then(|| probe.interval + self.rules.settings.probe_max_age);
        let exceeded_max_age = probe.max_age.or(default_max_age).filter(|max_age| now - result.sampled_at > *max_age);
        let document = match (&probe.source, &result.text, exceeded_max_age) {
            (ProbeSource::Exists(_), Ok(path), _) if path.is_empty() => {
                return vec![(Probe::EXISTS_KEY, Ok(false.into()))];
            }
            (_, Err(cause), _) => Err(cause.clone()),
            (_, _, Some(max_age)) => Err(format!("its source is older than {}", format_duration(max_age))),
            (ProbeSource::Exists(_), ..) => return vec![(Probe::EXISTS_KEY, Ok(true.into())), age],
            (_, Ok(text), None) => parse_document(text.trim_start_matches('\u{feff}'), probe.format),
        };
        let document = match document {
            Ok(document) => document,
            Err(cause) => return vec![("", Err(cause))],
        };
        let read_key = |(key, value_type): (&'p String, _)| {
            let get_nested_value = || key.split('.').try_fold(&document, |table, part| table.get(part));
            let value = document.get(key).or_else(get_nested_value).ok_or(format!("its source has no `{key}`"));
            let format_type_error = |_| format!("its `{key}` is not {}", yaml::describe_syntax(value_type));
            (key.as_str(), value.and_then(|value| yaml::convert_to_type(value_type, value).map_err(format_type_error)))
        };
        [age].into_iter().chain(probe.keys.iter().map(|(key, value_type)| read_key((key, *value_type)))).collect()
    }
}

/// Parses a probe's source. The error omits the position, which would differ between two partially written files and
/// defeat deduplication.
fn parse_document(text: &str, format: ProbeFormat) -> Result<Json, String> {
    match format {
        ProbeFormat::Json => {
            serde_json::from_str(text).map_err(|_| "its source is not valid JSON (for YAML, set `format`)".into())
        }
        ProbeFormat::Yaml => match yaml::parse_documents(text).map(<[Json; 1]>::try_from) {
            Ok(Ok([document])) => Ok(document),
            _ => Err("its source is not one valid YAML document within the limits".into()),
        },
    }
}

/// Reads the `file` or `exists` of `probe`. `path` is an error if its template has no usable value.
fn read_path(probe: &Probe, path: &Result<PathBuf, String>, now: Time) -> ProbeResult {
    match path {
        Ok(path) if matches!(probe.source, ProbeSource::Exists(_)) => probe_path_existence(path, now),
        Ok(path) => read_file(path, now),
        Err(cause) => ProbeResult { sampled_at: now, text: Err(cause.clone()), was_slow: false },
    }
}

fn read_file(path: &Path, now: Time) -> ProbeResult {
    let sampled_at = fs::metadata(path).map_or(now, |metadata| file::get_modified_time(&metadata));
    let text =
        file::read_text(path, MAX_SOURCE_BYTES).map_err(|error| format!("{} cannot be read: {error}", path.display()));
    ProbeResult { sampled_at, text, was_slow: false }
}

/// Checks whether `path` exists. The result's `text` is the path if it does, and empty otherwise.
fn probe_path_existence(path: &Path, now: Time) -> ProbeResult {
    let (sampled_at, text) = match fs::metadata(path) {
        Ok(metadata) => (crate::os::file::get_modified_time(&metadata), Ok(path.display().to_string())),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            (now, Ok(String::new()))
        }
        Err(error) => (now, Err(format!("the existence of {} cannot be checked: {error}", path.display()))),
    };
    ProbeResult { sampled_at, text, was_slow: false }
}

fn run_command(argv: &[String], directory: &Path, timeout: SignedDuration) -> Result<String, String> {
    let program = argv.first().map(String::as_str).unwrap_or_default();
    let output =
        command::run_with_watchdog(&mut command::build_user_command(argv, directory, &[]), b"", to_timeout(timeout))
            .map_err(|error| match error.kind() {
                ErrorKind::TimedOut => format!("`{program}` took longer than {}", format_duration(timeout)),
                _ => format!("`{program}` could not be started: {error}"),
            })?;
    match output {
        _ if !output.status.success() => Err(format!("`{program}` failed ({})", output.status)),
        _ if output.stdout.len() as u64 > MAX_SOURCE_BYTES => Err(format!("`{program}` printed more than 1 MiB")),
        _ => String::from_utf8(output.stdout).map_err(|_| format!("`{program}` printed invalid UTF-8")),
    }
}

/// Locks the cache entry at `cache_path`. Returns `None` while another pass runs the command.
fn try_lock_cache(cache_path: &Path) -> Option<FileLock> {
    file::create_private_directory(cache_path.parent()?).ok()?;
    FileLock::acquire(&cache_path.with_extension("lock"), Duration::ZERO).ok()?
}

/// Writes `result` to `cache_path`. A new entry also evicts the entries that are older than `CACHE_RETENTION`.
fn write_cache(cache_path: &Path, result: &ProbeResult) -> std::io::Result<()> {
    let is_new_entry = !cache_path.exists();
    file::replace_atomically(cache_path, |file| file.write_all(&serde_json::to_vec(result)?))?;
    if !is_new_entry {
        return Ok(());
    }
    for entry in fs::read_dir(cache_path.with_file_name(""))?.flatten() {
        if file::get_age(&entry.metadata()?) > CACHE_RETENTION {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
