//! Writes a session's handoff without involving the agent, because a wedged agent cannot write one.

mod evidence;
mod original_text;
mod records;
mod source;
mod work;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cleanup::{remove_directory_or_warn, remove_file_or_warn};
use super::git;
use super::launch_file::{ARGUMENT_FILE_PREFIX, PrivateDirectory};
use crate::agents::handoff::{HandoffAudience, HandoffSummary, Instruction, merge_screen_prompts};
use crate::facts::{Fact, SessionKey, hash_json, hash_text};
use crate::os::System;
use crate::os::file::{self, list_directory, open_regular};
use crate::os::to_timeout;
use crate::rules::Rules;
use crate::step::{StepOperation, StepRequest};
pub use evidence::HandoffEvidence;
pub(super) use evidence::gather_evidence;
pub use records::prune_records;
use records::{RecordDirectory, read_summary};
use source::{HandoffSource, read_source};
pub(super) use source::{format_delivery, format_prompt_suffix, load_handoff_summary};

pub(super) const SESSIONS_DIRECTORY: &str = "sessions";

/// Returns the directory of the session `name`. An unsafe name is sanitized and suffixed with `~` and a hash. No safe
/// name contains `~`, so directories do not collide.
pub fn get_session_directory(state_dir: &Path, name: &str) -> PathBuf {
    const MAX_NAME_CHARS: usize = 48;
    let is_allowed = |c: char| c.is_alphanumeric() || "-_".contains(c);
    let sanitized: String = name.chars().take(MAX_NAME_CHARS).map(|c| if is_allowed(c) { c } else { '_' }).collect();
    let component =
        if sanitized == name && !name.is_empty() { sanitized } else { format!("{sanitized}~{:016x}", hash_text(name)) };
    state_dir.join(SESSIONS_DIRECTORY).join(component)
}

/// Returns the path of the unabridged handoff of the headless run `key`. Its agent is allowed to read that file and no
/// other session's, since no user is present to grant a permission.
pub fn get_headless_handoff_path(state_dir: &Path, key: &SessionKey) -> Result<PathBuf> {
    Ok(PrivateDirectory::for_launch(state_dir, key)?.0.join(format!("{ARGUMENT_FILE_PREFIX}handoff.md")))
}

pub(super) fn get_target_directory(state_dir: &Path, request: &StepRequest) -> PathBuf {
    get_session_directory(state_dir, request.facts[Fact::Name].as_text().unwrap_or(&request.target.key))
}

/// Writes the handoff to `path` without syncing it, because a newer one will soon replace it.
pub(super) fn write_handoff_to(
    path: &Path,
    rules: &Rules,
    state_dir: &Path,
    request: &StepRequest,
    evidence: &HandoffEvidence,
    system: &System,
) -> Result<()> {
    write_export(rules, build_source(rules, state_dir, request, evidence, system)?, path, false)
}

fn build_source(
    rules: &Rules,
    state_dir: &Path,
    request: &StepRequest,
    evidence: &HandoffEvidence,
    system: &System,
) -> Result<HandoffSource> {
    let config = &rules.handoff;
    let get_text_fact = |fact| request.facts[fact].as_text().map(String::from);
    let agent = &request.target.agent;
    let transcript = request.target.transcript.as_deref();
    let records = RecordDirectory::new(state_dir);
    let inherited = evidence.find_predecessor(&records, request);
    let mut summary =
        read_summary(rules, &records, agent, transcript, inherited, &evidence.to_live_evidence(rules, request))?;
    add_screen_prompts(&mut summary, &evidence.prompts);

    let mut circumstances = work::classify_work(request, &mut summary, system);
    circumstances.reason.extend([request.reason.clone()].into_iter().chain(get_text_fact(Fact::ErrorText)));
    let has_launch_prompt = summary.instructions.iter().any(|instruction| instruction.is_undelivered);
    if summary.instructions.is_empty() || (transcript.is_none_or(|path| !path.exists()) && !has_launch_prompt) {
        let screen = evidence.screen.clone().or_else(|| get_text_fact(Fact::ScreenTail)).unwrap_or_default();
        let lines: Vec<&str> = screen.lines().filter(|line| !line.trim().is_empty()).collect();
        circumstances.screen = Some(lines.join("\n"));
    }
    if let Some(cwd) = get_text_fact(Fact::Cwd) {
        circumstances.git =
            git::describe_repository(Path::new(&cwd), summary.started_at, to_timeout(config.git_timeout));
    }
    let context_window = request.facts[Fact::ContextWindow].as_number().map_or(usize::MAX, |tokens| tokens as usize);
    // The successor in a headless run gets the unabridged input, because exit code 0 implies that all of it was used.
    let is_headless = request.target.is_headless();
    let is_unabridged = is_headless && matches!(request.operation, StepOperation::Respawn(_));
    Ok(HandoffSource {
        session: request.target.key.clone(),
        generation: request.facts[Fact::Generation].as_number().map_or(1, |generation| generation as u64),
        agent: agent.clone(),
        summary,
        circumstances: Some(circumstances),
        budget_bytes: if is_unabridged { usize::MAX } else { config.budget_bytes.min(context_window) },
        unabridged_path: is_headless.then(|| get_headless_handoff_path(state_dir, &request.target.key)).transpose()?,
        record: None,
    })
}

/// Adds `prompts`, which were read from the screen of a client without a transcript, to `summary`.
fn add_screen_prompts(summary: &mut HandoffSummary, prompts: &[String]) {
    if !prompts.is_empty() {
        let mut texts = summary.instructions.drain(..).map(|instruction| instruction.text).collect();
        merge_screen_prompts(&mut texts, prompts.to_vec());
        let numbered = texts.into_iter().enumerate();
        summary.instructions =
            numbered.map(|(index, text)| Instruction::new(hash_json((index, &text)), text)).collect();
    }
}

/// Writes the masked handoff to the path `handoff`, and its masked source next to it.
fn write_export(rules: &Rules, source: HandoffSource, handoff: &Path, should_sync: bool) -> Result<()> {
    let directory = PrivateDirectory(handoff.with_file_name(""));
    let [source_path, unabridged] = get_sidecar_paths(handoff);
    let write_file = |path: &Path, bytes: &[u8]| {
        directory.write_bytes(&path.file_name().unwrap_or_default().to_string_lossy(), bytes)?;
        if should_sync {
            file::sync_to_disk(path)?;
        }
        anyhow::Ok(())
    };
    let source = source.mask(rules);
    write_file(&source_path, &serde_json::to_vec(&source)?)?;
    let (text, unabridged_text) = source.render(rules, HandoffAudience::Export, &unabridged);
    if let Some(unabridged_text) = unabridged_text {
        write_file(&unabridged, unabridged_text.as_bytes())?;
    }
    write_file(handoff, text.as_bytes())
}

pub fn write_handoff(
    rules: &Rules,
    state_dir: &Path,
    request: &StepRequest,
    evidence: &HandoffEvidence,
    system: &System,
) -> Result<PathBuf> {
    let mut source = build_source(rules, state_dir, request, evidence, system)?;
    let directory = get_target_directory(state_dir, request);
    let generation = source.generation;
    let existing_numbers = list_handoff_numbers(&directory);
    // Another session may have had this name, and used the same handoff numbers.
    let is_same_conversation = |other: HandoffSource| other.session == source.session && other.generation == generation;
    let own_number = existing_numbers
        .iter()
        .copied()
        .find(|&number| read_source(&directory.join(format_handoff_name(number))).is_some_and(is_same_conversation));
    let number = own_number
        .unwrap_or_else(|| existing_numbers.first().map_or(0, |latest| latest.saturating_add(1)).max(generation));
    let handoff = directory.join(format_handoff_name(number));

    // A resuming client can briefly report an empty transcript, which must not overwrite the existing handoff.
    let is_from_empty_transcript =
        || !source.summary.has_own_rows && read_source(&handoff).is_some_and(|old| old.summary.has_own_rows);
    if own_number.is_none() || !is_from_empty_transcript() {
        // The user's text is stored unmasked only when a conversation is about to receive it.
        if matches!(request.operation, StepOperation::Respawn(_) | StepOperation::Inject(_)) {
            source.record = Some(RecordDirectory::new(state_dir).save_record(&source.summary)?);
        }
        write_export(rules, source, &handoff, true)?;
    }

    // The handoff is already written, so a failure to prune old ones must not fail the flush.
    for old in
        existing_numbers.into_iter().filter(|old| *old != number).skip(rules.handoff.keep_files.saturating_sub(1))
    {
        let old = directory.join(format_handoff_name(old));
        for file in get_sidecar_paths(&old).into_iter().chain([old]) {
            remove_file_or_warn(&file);
        }
    }
    Ok(handoff)
}

/// Returns the masked summary of a session's work, from the handoff that it `inherits` and its `transcript`. Writes
/// nothing.
pub fn read_masked_summary(
    rules: &Rules,
    agent: &str,
    transcript: Option<&Path>,
    inherits: Option<&Path>,
) -> Result<HandoffSummary> {
    let inherited = inherits.and_then(read_source).map(|source| source.summary).unwrap_or_default();
    let store = crate::agents::handoff::EmptyRecordStore;
    Ok(read_summary(rules, &store, agent, transcript, inherited, &Default::default())?.mask(&rules.secrets))
}

/// Opens the transcript at `path`. Returns `None` if it does not exist, as before the first prompt.
pub(super) fn open_transcript(path: Option<&Path>) -> Result<Option<(&Path, File)>> {
    let Some(path) = path else { return Ok(None) };
    match open_regular(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => Ok(Some((path, opened.with_context(|| format!("{} cannot be read", path.display()))?))),
    }
}

fn format_handoff_name(number: u64) -> String {
    format!("session_{number}_handoff.md")
}

/// Returns the paths of the source and of the unabridged text of `handoff`.
fn get_sidecar_paths(handoff: &Path) -> [PathBuf; 2] {
    ["digest.json", "unabridged.md"].map(|suffix| match parse_handoff_number(handoff) {
        Some(number) => handoff.with_file_name(format!("session_{number}_{suffix}")),
        None => handoff.with_extension(suffix),
    })
}

pub fn is_handoff(path: &Path) -> bool {
    parse_handoff_number(path).is_some()
}

fn parse_handoff_number(handoff: &Path) -> Option<u64> {
    handoff.file_name()?.to_str()?.strip_circumfix("session_", "_handoff.md")?.parse().ok()
}

/// Returns the numbers of the handoffs in `directory`, in descending order.
fn list_handoff_numbers(directory: &Path) -> Vec<u64> {
    let mut numbers: Vec<u64> = list_directory(directory).filter_map(|path| parse_handoff_number(&path)).collect();
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    numbers
}

/// Removes the least recently modified session directories above `keep_count`. `list_session_names` returns the names
/// of the current sessions, whose directories are retained, or `None` if they are unknown.
pub(super) fn prune_session_directories(
    state_dir: &Path,
    keep_count: usize,
    list_session_names: impl FnOnce() -> Option<Vec<String>>,
) {
    let mut directories: Vec<PathBuf> = list_directory(&state_dir.join(SESSIONS_DIRECTORY)).collect();
    let excess_count = directories.len().saturating_sub(keep_count);
    let Some(names) = (excess_count > 0).then(list_session_names).flatten() else { return };
    let in_use: HashSet<PathBuf> = names.iter().map(|name| get_session_directory(state_dir, name)).collect();
    directories.retain(|directory| !in_use.contains(directory));
    directories.sort_by_cached_key(|path| fs::metadata(path).and_then(|metadata| metadata.modified()).ok());
    for directory in directories.iter().take(excess_count) {
        remove_directory_or_warn(directory);
    }
}

#[cfg(test)]
mod tests;
