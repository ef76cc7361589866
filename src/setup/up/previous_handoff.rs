//! Finds the handoff that an earlier session of the same name left for its successor.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::act::flush::{get_session_directory, is_handoff};
use crate::facts::Time;
use crate::rules::{Action, Rules};

/// A marker file, written when a session ends cleanly or its handoff is declined. Older handoffs are not offered.
const DISMISSED_FILE: &str = "settled";

pub struct PreviousHandoff {
    pub path: PathBuf,
    pub written_at: Time,
    pub is_dismissed: bool,
}

/// Returns the latest handoff or heartbeat of the session `name`.
pub fn find_latest(rules: &Rules, state_directory: &Path, name: &str) -> Option<PreviousHandoff> {
    let directory = get_session_directory(state_directory, name);
    let get_modified_time =
        |path: &Path| path.metadata().ok().map(|metadata| crate::os::file::get_modified_time(&metadata));
    let is_heartbeat = |path: &Path| {
        rules
            .actions
            .values()
            .any(|action| matches!(action, Action::Heartbeat(heartbeat) if path.ends_with(&heartbeat.file_name)))
    };
    let files = fs::read_dir(&directory).ok()?.flatten().map(|entry| entry.path());
    let handoffs = files.filter(|path| is_handoff(path) || is_heartbeat(path));
    let (written_at, path) = handoffs.filter_map(|path| Some((get_modified_time(&path)?, path))).max()?;
    Some(PreviousHandoff {
        path,
        written_at,
        is_dismissed: get_modified_time(&directory.join(DISMISSED_FILE)) >= Some(written_at),
    })
}

pub fn mark_dismissed(state_directory: &Path, name: &str) -> Result<()> {
    let directory = get_session_directory(state_directory, name);
    if directory.exists() {
        crate::os::file::overwrite(&directory.join(DISMISSED_FILE), "\n")?;
    }
    Ok(())
}
