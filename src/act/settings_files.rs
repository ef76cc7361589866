//! The settings files that `run` and `up` pass to a client, and their deletion.
//!
//! A file with the user's own `--settings` can hold secrets, so it exists only while a session needs it. Any other is
//! shared and outlives its sessions, because the client names it in the resume command that it prints on exit.

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::cleanup::remove_file_or_warn;
use super::launch_file::PrivateDirectory;
use crate::facts::{ProcessId, SignedDuration, hash_text};
use crate::host::protocol::parse_process_id;
use crate::os::file::{MAX_STATE_BYTES, get_age, list_directory, read_bytes};
use crate::os::process::OS_PROCESSES;

const DIRECTORY: &str = "settings";
const SHARED_PREFIX: &str = "shared-";
/// As long as Claude Code retains a conversation by default.
const SHARED_RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A settings file that this process wrote. Dropping it deletes a private file, unless a launch file refers to it.
pub struct SettingsCopy {
    pub path: PathBuf,
    state_dir: PathBuf,
}

impl SettingsCopy {
    /// Writes `settings` below `state_dir`. `is_private` is true if they include settings from the user's command line.
    pub fn write(state_dir: &Path, settings: &Value, is_private: bool) -> Result<SettingsCopy> {
        let name = if is_private {
            format_private_name(OS_PROCESSES.get_current_id())
        } else {
            format!("{SHARED_PREFIX}{:016x}.json", hash_text(&settings.to_string()))
        };
        let directory = PrivateDirectory(path::absolute(state_dir)?.join(DIRECTORY));
        directory.write_json(&name, settings)?;
        Ok(SettingsCopy { path: directory.0.join(name), state_dir: state_dir.to_owned() })
    }
}

impl Drop for SettingsCopy {
    fn drop(&mut self) {
        if !is_referenced(&self.state_dir, &self.path) {
            delete_own_settings(&self.state_dir);
        }
    }
}

fn format_private_name(owner: ProcessId) -> String {
    format!("{}-{}.json", owner.pid, owner.start_time)
}

/// Returns whether `flag_value`, the value of the settings flag in the user's command, may hold the user's secrets.
/// It fails for a private file that has been deleted, which a client's resume command may still name.
pub fn is_private_settings(state_dir: &Path, flag_value: Option<&str>) -> Result<bool> {
    let Some(path) = flag_value.map(Path::new) else { return Ok(false) };
    if path.parent() != Some(&path::absolute(state_dir)?.join(DIRECTORY)) {
        return Ok(true);
    }
    let is_shared = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SHARED_PREFIX));
    ensure!(
        is_shared || path.exists(),
        "{} was a copy of your settings, deleted when its session ended: pass your original settings instead",
        path.display()
    );
    Ok(!is_shared)
}

/// Deletes the private file that this process wrote, also before an `exec`.
pub fn delete_own_settings(state_dir: &Path) {
    remove_file_or_warn(&state_dir.join(DIRECTORY).join(format_private_name(OS_PROCESSES.get_current_id())));
}

/// Deletes the expired shared files and the private files of dead processes, unless a launch file refers to them.
pub(super) fn delete_unused_settings(state_dir: &Path) {
    for path in list_directory(&state_dir.join(DIRECTORY)) {
        let is_expired = match path.file_stem().and_then(|stem| parse_process_id(stem.to_str()?)) {
            Some(owner) => !OS_PROCESSES.is_alive(owner),
            None => path.metadata().is_ok_and(|metadata| get_age(&metadata) > SHARED_RETENTION),
        };
        if is_expired && !is_referenced(state_dir, &path) {
            remove_file_or_warn(&path);
        }
    }
}

/// Returns whether any launch file names `settings_path`, so that a start, a restart or a restore would need it.
fn is_referenced(state_dir: &Path, settings_path: &Path) -> bool {
    let name = format!("/{DIRECTORY}/{}", settings_path.file_name().unwrap_or_default().display());
    let mut launch_files = list_directory(&state_dir.join("launch")).flat_map(|directory| list_directory(&directory));
    launch_files.any(|path| {
        read_bytes(&path, MAX_STATE_BYTES).is_ok_and(|bytes| memchr::memmem::find(&bytes, name.as_bytes()).is_some())
    })
}
