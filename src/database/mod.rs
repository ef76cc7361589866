//! The SQLite database. A decision's state changes and its audit rows are committed in one transaction.

mod audit;
mod corruption;
mod export;
mod format_2;
mod format_3;
mod history;
pub mod host_directory;
mod outbox;
mod relay_check;
mod rule_stats;
mod samples;
mod schema;
mod table;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use audit::{AuditFilter, NumberedAuditRow};
pub use corruption::{may_indicate_corruption, move_corrupt_database};
pub use history::PassRecord;
pub use outbox::{ChannelState, OutboxMessage};
pub use samples::ContextSample;
pub use table::JsonTable;

use crate::engine::{Decision, EngineState, FleetState, SessionState};
use crate::facts::{SessionKey, Time};
use crate::observe::{ObserverCache, ObserverCaches};
use crate::os::file::{create_private_directory, open_directory, open_private_file};
use crate::os::wait_until;
use crate::rules::Rules;

const DATABASE_FILE: &str = "genesis.db";
/// The size of the write-ahead log above which it is checkpointed. A checkpoint on every close would double the cost of
/// a short run.
const CHECKPOINT_BYTES: u64 = 256 * 1024;
const SESSIONS_TABLE: &str = "sessions";
const CACHES_TABLE: &str = "caches";
const SINGLETONS_TABLE: &str = "singletons";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Database {
    connection: Connection,
    directory: PathBuf,
    /// The inode of the file that `connection` has open.
    inode: Option<u64>,
}

/// The engine's state as it was last read or written.
#[derive(Default)]
pub struct LoadedState {
    pub state: EngineState,
    sessions: JsonTable<SessionKey, SessionState>,
    fleet_json: String,
    /// The value of `Database::get_data_version` when the state was read. `None` forces a reload.
    pub version: Option<i64>,
}

impl Database {
    /// Opens the database in `directory`, and creates both if they do not exist.
    pub fn open(directory: &Path) -> Result<Database> {
        Database::open_with_timeout(directory, BUSY_TIMEOUT)
    }

    /// Like `open`. `timeout` is the maximum wait for another writer.
    pub fn open_with_timeout(directory: &Path, timeout: Duration) -> Result<Database> {
        let open = || -> Result<Database> {
            if !directory.exists() {
                create_private_directory(directory)?;
            }
            host_directory::claim_directory(directory)?;
            let _directory_lock = lock_directory_shared(directory, timeout)?;
            if !directory.join(DATABASE_FILE).exists() {
                open_private_file(&directory.join(DATABASE_FILE))?;
            }
            let database = Database::from_connection(directory, Connection::open(directory.join(DATABASE_FILE))?)?;
            database.set_busy_timeout(timeout)?;
            database.connection.pragma_update(None, "synchronous", "normal")?;
            schema::migrate(&database.connection, directory, timeout)?;
            Ok(database)
        };
        open().with_context(|| format!("the database in {} cannot be opened", directory.display()))
    }

    /// Opens the database in `directory` without modifying any file. If there is none, returns an empty in-memory
    /// database.
    pub fn open_read_only(directory: &Path) -> Result<Database> {
        let open = || -> Result<Database> {
            let path = std::path::absolute(directory.join(DATABASE_FILE))?;
            let _directory_lock = lock_directory_shared(directory, BUSY_TIMEOUT).ok();
            if path.try_exists()? {
                let escaped = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
                let has_index = directory.join(format!("{DATABASE_FILE}-shm")).exists();
                let uri = format!("file:{escaped}?readonly_shm={}", u8::from(has_index));
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                let database = Database::from_connection(directory, Connection::open_with_flags(uri, flags)?)?;
                if let Some(connection) = schema::prepare_read_only(database.connection)? {
                    return Ok(Database { connection, ..database });
                }
            }
            Database::open_in_memory()
        };
        open().with_context(|| format!("the database in {} cannot be read", directory.display()))
    }

    /// Returns an empty database that is never saved.
    pub fn open_in_memory() -> Result<Database> {
        let database = Database::from_connection(Path::new(""), Connection::open_in_memory()?)?;
        schema::apply_migrations(&database.connection)?;
        Ok(database)
    }

    fn from_connection(directory: &Path, connection: Connection) -> Result<Database> {
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(Database { connection, directory: directory.into(), inode: read_inode(directory) })
    }

    /// Whether the database file has been moved or removed since it was opened.
    pub fn is_replaced(&self) -> bool {
        self.inode != read_inode(&self.directory)
    }

    pub fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        Ok(self.connection.busy_timeout(timeout)?)
    }

    pub fn load_fleet(&self) -> Result<FleetState> {
        Ok(self.get_value("fleet")?.unwrap_or_default())
    }

    pub fn load_session(&self, key: &SessionKey) -> Result<Option<SessionState>> {
        table::read_value(&self.connection, SESSIONS_TABLE, key)
    }

    pub fn count_sessions(&self) -> Result<u32> {
        Ok(self.connection.query_row("SELECT count(*) FROM sessions", [], |row| row.get(0))?)
    }

    /// A row that cannot be parsed yields an empty cache, and does not affect the other rows.
    pub fn load_caches(&self, table: &mut JsonTable<SessionKey, ObserverCache>) -> ObserverCaches {
        let parse_cache = |json: &str| Ok(serde_json::from_str(json).unwrap_or_default());
        table.load_with(&self.connection, CACHES_TABLE, parse_cache).unwrap_or_else(|error| {
            tracing::warn!("discarding the observer caches: {error:#}");
            ObserverCaches::default()
        })
    }

    /// A cache that cannot be serialized is stored as an empty one, and does not fail the transaction.
    pub fn save_caches(&self, table: &mut JsonTable<SessionKey, ObserverCache>, caches: &ObserverCaches) -> Result<()> {
        table.save(&self.connection, CACHES_TABLE, caches, |cache| {
            serde_json::to_string(cache).or_else(|_| serde_json::to_string(&ObserverCache::default()))
        })
    }

    pub fn load_cache(&self, key: &SessionKey) -> ObserverCache {
        table::read_value(&self.connection, CACHES_TABLE, key).ok().flatten().unwrap_or_default()
    }

    /// Applies `change` to the session `key`, without an audit row. Nothing is committed if `change` returns `None`.
    pub fn update_session<T>(
        &self,
        key: &SessionKey,
        change: impl FnOnce(&mut SessionState) -> Option<T>,
    ) -> Result<Option<T>> {
        let transaction = rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let Some(before) = table::read_json_text(&self.connection, SESSIONS_TABLE, key)? else { return Ok(None) };
        let mut session = serde_json::from_str(&before)?;
        let Some(result) = change(&mut session) else { return Ok(None) };
        let after = serde_json::to_string(&session)?;
        if after != before {
            table::write_json_text(&self.connection, SESSIONS_TABLE, key, &after)?;
        }
        transaction.commit()?;
        Ok(Some(result))
    }

    /// Returns a number that changes with each commit of another connection.
    pub fn get_data_version(&self) -> Result<i64> {
        Ok(self.connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
    }

    /// Reads the engine's state into `stored`, unless that is still current.
    pub fn load_state(&self, stored: &mut LoadedState) -> Result<()> {
        let _snapshot = self.connection.is_autocommit().then(|| self.connection.unchecked_transaction()).transpose()?;
        let version = Some(self.get_data_version()?);
        if stored.version != version {
            // A newer genesis may have migrated the database since it was opened.
            schema::read_format_version(&self.connection)?;
            stored.fleet_json =
                table::read_json_text(&self.connection, SINGLETONS_TABLE, "fleet")?.unwrap_or_else(|| "{}".into());
            stored.state.fleet = serde_json::from_str(&stored.fleet_json).context("cannot parse the fleet state")?;
            stored.state.sessions = stored.sessions.load(&self.connection, SESSIONS_TABLE)?;
            stored.version = version;
        }
        Ok(())
    }

    /// Runs `decide` on the current state under the write lock, and commits all of its changes. `decide` returns the
    /// decision and the time at which it was made.
    pub fn commit_decision(
        &self,
        stored: &mut LoadedState,
        rules: &Rules,
        decide: impl FnOnce(&mut EngineState) -> Result<(Decision, Time)>,
    ) -> Result<Decision> {
        let commit = || -> Result<Decision> {
            let transaction = rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            self.load_state(stored)?;
            let version = stored.version.take();
            let (decision, now) = decide(&mut stored.state)?;
            let fleet = serde_json::to_string(&stored.state.fleet)?;
            if fleet != stored.fleet_json {
                table::write_json_text(&self.connection, SINGLETONS_TABLE, "fleet", &fleet)?;
                stored.fleet_json = fleet;
            }
            stored.sessions.save(&self.connection, SESSIONS_TABLE, &stored.state.sessions, serde_json::to_string)?;
            self.append_audit_rows(&decision.audit_rows, rules.settings.keep_audit_rows)?;
            self.update_outbox(&decision, rules, now)?;
            self.record_samples(&decision, now, rules.settings.keep_context_samples)?;
            self.record_history(&decision, now, rules.settings.keep_passes)?;
            transaction.commit()?;
            stored.version = version;
            Ok(decision)
        };
        commit().with_context(|| format!("the database in {} cannot be written", self.directory.display()))
    }

    /// Checkpoints a write-ahead log above `CHECKPOINT_BYTES`. If another process is using the log, a later run does
    /// that.
    pub fn checkpoint_if_needed(&self) -> Result<()> {
        let log_path = self.directory.join(format!("{DATABASE_FILE}-wal"));
        if fs::metadata(log_path).is_ok_and(|log| log.len() > CHECKPOINT_BYTES) {
            self.connection.busy_timeout(Duration::ZERO)?;
            let result = self.connection.pragma_update(None, "wal_checkpoint", "truncate");
            self.connection.busy_timeout(BUSY_TIMEOUT)?;
            result?;
        }
        Ok(())
    }

    pub fn get_value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        table::read_value(&self.connection, SINGLETONS_TABLE, key)
    }

    pub fn set_value(&self, key: &str, value: &impl Serialize) -> Result<()> {
        table::write_value(&self.connection, SINGLETONS_TABLE, key, value)
    }
}

/// Whether `error` means that another process held the database lock for longer than the timeout.
pub fn is_busy(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref::<rusqlite::Error>().and_then(|error| error.sqlite_error_code())
            == Some(ErrorCode::DatabaseBusy)
            || cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    })
}

/// Takes a shared lock on `directory`. The lock prevents `move_corrupt_database`, so the files that are opened under it
/// belong to one database.
#[allow(clippy::disallowed_methods, reason = "a file lock is awaited in real time")]
fn lock_directory_shared(directory: &Path, timeout: Duration) -> io::Result<File> {
    let directory = open_directory(directory)?;
    if wait_until(timeout, || directory.try_lock_shared().is_ok()) {
        Ok(directory)
    } else {
        Err(schema::build_lock_error())
    }
}

fn read_inode(directory: &Path) -> Option<u64> {
    fs::metadata(directory.join(DATABASE_FILE)).ok().map(|file| file.ino())
}
