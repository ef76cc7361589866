//! Distinguishes a corrupt database from an inaccessible one, and moves a corrupt one aside.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::types::FromSqlError;
use rusqlite::{ErrorCode, ffi};

use super::export::{EXPORT_FILE, PREVIOUS_EXPORT_FILE};
use super::{AuditFilter, DATABASE_FILE, Database, LoadedState, create_private_directory};

const CORRUPT_DIRECTORY: &str = "damaged";
const PREVIOUS_CORRUPT_DIRECTORY: &str = "damaged.1";

/// Whether a corrupt database could have caused `error`. A lock, a full disk or a newer format does not count.
pub fn may_indicate_corruption(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match cause.downcast_ref() {
        Some(rusqlite::Error::SqliteFailure(failure, _)) => {
            matches!(failure.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        }
        Some(rusqlite::Error::InvalidColumnType(..) | rusqlite::Error::FromSqlConversionFailure(..)) => true,
        _ => cause.is::<serde_json::Error>() || cause.is::<FromSqlError>() || cause.is::<std::str::Utf8Error>(),
    })
}

impl Database {
    /// Verifies the database by reading every page, and parsing every row that is not a cache.
    pub fn check_integrity(&self) -> Result<()> {
        let result: String = self.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if result != "ok" {
            let cause = result.lines().next_back().map(String::from);
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), cause).into());
        }
        self.load_state(&mut LoadedState::default())?;
        self.load_rule_stats()?;
        self.list_passes(u32::MAX).context("cannot read the pass history")?;
        for channel in self.list_pending_channels()? {
            self.list_outbox_messages(&channel)
                .with_context(|| format!("cannot read the outbox of channel `{channel}`"))?;
            self.load_channel_state(&channel)
                .with_context(|| format!("cannot read the state of channel `{channel}`"))?;
        }
        self.for_each_audit_row(&AuditFilter::default(), |_| Ok(())).context("cannot read the audit log")
    }
}

/// Moves the database and its export into a subdirectory of `directory`, and returns that subdirectory. One earlier
/// copy is also kept.
pub fn move_corrupt_database(directory: &Path) -> Result<PathBuf> {
    let target = directory.join(CORRUPT_DIRECTORY);
    let previous_target = directory.join(PREVIOUS_CORRUPT_DIRECTORY);
    let ignore_not_found = |result: io::Result<()>| {
        result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    };
    let move_files = || -> io::Result<()> {
        let directory_lock = crate::os::file::open_directory(directory)?;
        directory_lock.lock()?;
        if target.join(DATABASE_FILE).exists() {
            ignore_not_found(fs::remove_dir_all(&previous_target))?;
            fs::rename(&target, &previous_target)?;
        }
        create_private_directory(&target)?;
        // The database file is moved last, so that after a kill a new database never opens the old write-ahead log.
        let names = [
            EXPORT_FILE,
            PREVIOUS_EXPORT_FILE,
            &format!("{DATABASE_FILE}-wal"),
            &format!("{DATABASE_FILE}-shm"),
            DATABASE_FILE,
        ];
        for name in names {
            ignore_not_found(fs::rename(directory.join(name), target.join(name)))?;
        }
        Ok(())
    };
    move_files().with_context(|| format!("the damaged database cannot be moved to {}", target.display()))?;
    Ok(target)
}
