//! Replaces a damaged database. Only a pass does that.

use std::time::Duration;

use anyhow::{Context, Result};

use super::instance::Driver;
use super::loaded_rules::LoadedRules;
use super::paths::Paths;
use crate::database::{self, Database};
use crate::os::file::FileLock;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Calls `run_passes`. If it fails because the database is damaged, calls it again on a new database.
pub fn run_with_repair<T>(paths: &Paths, mut run_passes: impl FnMut() -> Result<T>) -> Result<T> {
    match run_passes() {
        Err(error) if database::may_indicate_corruption(&error) => repair_database(paths).and_then(|()| run_passes()),
        result => result,
    }
}

/// Checks the whole database, and replaces it if it is damaged.
pub fn repair_database(paths: &Paths) -> Result<()> {
    if find_damage(paths).is_none() {
        return Ok(());
    }
    let _lock = FileLock::acquire(&paths.state_directory.join("repair.lock"), LOCK_TIMEOUT)?
        .with_context(|| format!("another genesis process is still repairing the database after {LOCK_TIMEOUT:?}"))?;
    // Another pass may have repaired the database before the lock was acquired.
    let Some(cause) = find_damage(paths) else { return Ok(()) };
    let backup_path = database::move_corrupt_database(&paths.state_directory)?;
    let cause = cause.root_cause();
    let loss_message = format!(
        "The database was damaged, so genesis has started a new one. The old one is in {}: {cause}.",
        backup_path.display()
    );
    Driver::new(paths, Database::open(&paths.state_directory)?, Some(loss_message)).map(drop)
}

/// Adds repair instructions to `error` if a damaged database caused it.
pub fn add_repair_hint(paths: &Paths, error: anyhow::Error) -> anyhow::Error {
    if database::may_indicate_corruption(&error) && find_damage(paths).is_some() {
        return error.context(
            "the database is damaged, and `genesis tick --report` moves it to a backup directory and creates a new one",
        );
    }
    error
}

fn find_damage(paths: &Paths) -> Option<anyhow::Error> {
    let check_integrity =
        |database: Database| database.check_integrity().and_then(|()| LoadedRules::load(paths, &database));
    Database::open_read_only(&paths.state_directory)
        .and_then(check_integrity)
        .err()
        .filter(database::may_indicate_corruption)
}
