//! Writes and prunes a session's timestamped files: heartbeat snapshots of the facts, and transcript backups.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cleanup::remove_file_or_warn;
use super::flush;
use super::launch_file::PrivateDirectory;
use crate::facts::{Fact, Time};
use crate::os::System;
use crate::os::file::{get_age, get_modified_time, list_directory};
use crate::rules::{HeartbeatAction, Rules};
use crate::step::{StepRequest, step_failure};

const SNAPSHOT_DIRECTORY: &str = "snapshots";
const BACKUP_DIRECTORY: &str = "backups";

/// Writes the heartbeat's handoff and a snapshot of the facts. Returns the path of the handoff.
pub fn write_heartbeat(
    rules: &Rules,
    state_dir: &Path,
    request: &StepRequest,
    action: &HeartbeatAction,
    evidence: &flush::HandoffEvidence,
    system: &System,
) -> Result<PathBuf> {
    let directory = PrivateDirectory(flush::get_target_directory(state_dir, request));
    flush::write_handoff_to(&directory.0.join(&action.file_name), rules, state_dir, request, evidence, system)?;
    let snapshots = PrivateDirectory(directory.0.join(SNAPSHOT_DIRECTORY));
    snapshots.write_json(&format!("{}.json", format_timestamp(system.clock.now())), &request.facts)?;
    prune_oldest_files(&snapshots.0, action.retention_count);
    Ok(directory.0.join(&action.file_name))
}

pub fn open_backup_source(request: &StepRequest) -> Result<fs::File> {
    let transcript = flush::open_transcript(request.target.transcript.as_deref())?;
    let (_, file) = transcript.with_context(|| step_failure!(NoTranscript, "the session has no transcript"))?;
    Ok(file)
}

pub fn back_up_transcript(
    rules: &Rules,
    state_dir: &Path,
    request: &StepRequest,
    keep_count: usize,
    now: Time,
) -> Result<PathBuf> {
    let mut source = open_backup_source(request)?;
    let directory = PrivateDirectory(flush::get_target_directory(state_dir, request).join(BACKUP_DIRECTORY));
    let name = format!("{}_{}.jsonl", format_timestamp(now), request.facts[Fact::Conversation]);
    directory.write_with(&name, |copy| io::copy(&mut source, copy).map(drop))?;
    prune_oldest_files(&directory.0, keep_count.max(1));
    prune_backups(rules, state_dir);
    Ok(directory.0.join(name))
}

/// Deletes backups that are older than `keep_backups_for`, or that exceed `keep_backup_bytes` summed over all sessions.
/// The newest backup is exempt from the size limit.
pub fn prune_backups(rules: &Rules, state_dir: &Path) {
    let read_metadata =
        |path: PathBuf| fs::metadata(&path).ok().map(|metadata| (get_modified_time(&metadata), path, metadata));
    let session_directories = list_directory(&state_dir.join(flush::SESSIONS_DIRECTORY));
    let mut backups: Vec<_> = session_directories
        .flat_map(|directory| list_complete_files(&directory.join(BACKUP_DIRECTORY)))
        .filter_map(read_metadata)
        .collect();
    backups.sort_by_key(|(modified_at, path, metadata)| (*modified_at, metadata.len(), path.clone()));
    let mut newer_bytes = 0;
    for (_, path, metadata) in backups.into_iter().rev() {
        let bytes = metadata.len();
        let exceeds_limit = newer_bytes > 0 && newer_bytes + bytes > rules.settings.keep_backup_bytes;
        if exceeds_limit || get_age(&metadata) > rules.settings.keep_backups_for {
            remove_file_or_warn(&path);
        }
        newer_bytes += bytes;
    }
}

/// Returns the path of the session's latest heartbeat snapshot.
pub fn find_latest_snapshot(state_dir: &Path, request: &StepRequest) -> Option<PathBuf> {
    list_complete_files(&flush::get_target_directory(state_dir, request).join(SNAPSHOT_DIRECTORY)).max()
}

/// Formats `time` for a file name. The format sorts chronologically, and has no colon, which some file
/// systems reject.
fn format_timestamp(time: Time) -> String {
    time.strftime("%Y-%m-%dT%H-%M-%S%.3fZ").to_string()
}

/// Lists the completely written files in `directory`. A temporary file has no extension.
fn list_complete_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    list_directory(directory).filter(|path| path.extension().is_some())
}

fn prune_oldest_files(directory: &Path, keep_count: usize) {
    let mut files: Vec<PathBuf> = list_complete_files(directory).collect();
    files.sort();
    for path in files.iter().rev().skip(keep_count) {
        remove_file_or_warn(path);
    }
}
