//! Pauses are stored as files, so that `genesis pause` works when the database does not.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::facts::{Fact, FleetSnapshot, SessionKey, Time};
use crate::os::file::{MAX_STATE_BYTES, create_private_directory, overwrite, read_text};

const DIRECTORY_NAME: &str = "paused";
/// The file name of the pause for all sessions. No session has this key.
const ALL_SESSIONS_KEY: &str = "all";

fn get_pause_path(state_directory: &Path, key: Option<&SessionKey>) -> PathBuf {
    state_directory.join(DIRECTORY_NAME).join(key.map_or(ALL_SESSIONS_KEY, SessionKey::as_str))
}

pub fn write_pause(state_directory: &Path, key: Option<&SessionKey>, until: Option<Time>) -> Result<()> {
    let path = get_pause_path(state_directory, key);
    let result = create_pause_directory(state_directory)
        .and_then(|()| overwrite(&path, &until.map(|time| time.to_string()).unwrap_or_default()));
    result.with_context(|| format!("{} cannot be written", path.display()))
}

/// Creates the directory in advance, because a full disk may accept an empty file but no new directory.
pub(super) fn create_pause_directory(state_directory: &Path) -> std::io::Result<()> {
    create_private_directory(&state_directory.join(DIRECTORY_NAME))
}

/// Copies the pause of a session that has moved to another terminal from `old_key` to `new_key`.
pub(super) fn copy_pause(state_directory: &Path, old_key: &SessionKey, new_key: &SessionKey, now: Time) -> Result<()> {
    match Pauses::read(state_directory, now).0.get(old_key) {
        Some(until) => write_pause(state_directory, Some(new_key), *until),
        None => Ok(()),
    }
}

/// Removes the pause of the session `key`, or every pause if `key` is `None`.
pub fn remove_pause(state_directory: &Path, key: Option<&SessionKey>) -> Result<()> {
    let removed = match key {
        Some(_) => fs::remove_file(get_pause_path(state_directory, key)),
        None => fs::remove_dir_all(state_directory.join(DIRECTORY_NAME))
            .and_then(|()| create_pause_directory(state_directory)),
    };
    let removed = removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
    removed.with_context(|| format!("cannot remove the pause file {}", get_pause_path(state_directory, key).display()))
}

/// The active pauses by session key, each with its expiry time, if it has one.
pub struct Pauses(pub(super) BTreeMap<SessionKey, Option<Time>>);

impl Pauses {
    /// Reads the pauses that are active at `now`. A file whose expiry time cannot be read is a permanent pause.
    pub fn read(state_directory: &Path, now: Time) -> Pauses {
        let files = fs::read_dir(state_directory.join(DIRECTORY_NAME)).into_iter().flatten().flatten();
        let read_expiry =
            |file: &fs::DirEntry| read_text(&file.path(), MAX_STATE_BYTES).ok()?.trim().parse::<Time>().ok();
        let pauses = files.map(|file| (SessionKey::from(&*file.file_name().to_string_lossy()), read_expiry(&file)));
        Pauses(pauses.filter(|(_, until)| until.is_none_or(|until| now < until)).collect())
    }

    /// Returns the pause that applies to the session `key`, or the pause for all sessions if `key` is `None`.
    pub fn get_pause(&self, key: Option<&SessionKey>) -> Option<Option<Time>> {
        key.and_then(|key| self.0.get(key)).or_else(|| self.0.get(ALL_SESSIONS_KEY)).copied()
    }
}

/// Sets `session.paused` in each observation. Returns the earliest time at which a pause expires.
pub(super) fn set_paused_facts(state_directory: &Path, snapshot: &mut FleetSnapshot, now: Time) -> Option<Time> {
    let pauses = Pauses::read(state_directory, now);
    snapshot.is_paused = pauses.get_pause(None).is_some();
    for observation in &mut snapshot.observations {
        observation.facts.set(Fact::Paused, pauses.get_pause(Some(&observation.identity.key)).is_some());
    }
    pauses.0.into_values().flatten().min()
}
