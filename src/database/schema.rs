//! The database schema and its migrations. A released migration never changes: a new format needs a new migration.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::backup::Backup;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::relay_check::ensure_relays_are_upgraded;
use crate::os::file::FileLock;

const MIGRATIONS: &[fn(&Connection) -> Result<()>] =
    &[|connection| Ok(connection.execute_batch(FORMAT_1)?), super::format_2::migrate, super::format_3::migrate];

const FORMAT_1: &str = "
    CREATE TABLE singles (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE sessions (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE trails (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE audit (seq INTEGER PRIMARY KEY, ts INTEGER NOT NULL, kind TEXT NOT NULL, session TEXT, rule TEXT, row TEXT NOT NULL);
    CREATE INDEX audit_ts ON audit (ts);
    CREATE INDEX audit_kind ON audit (kind);
    CREATE INDEX audit_session ON audit (session);
    CREATE INDEX audit_rule ON audit (rule);
    CREATE TABLE samples (session TEXT, n INTEGER, ts INTEGER NOT NULL, used INTEGER NOT NULL, PRIMARY KEY (session, n)) WITHOUT ROWID;
    CREATE TABLE outbox (id INTEGER PRIMARY KEY, channel TEXT NOT NULL, row TEXT NOT NULL);
    CREATE TABLE passes (id INTEGER PRIMARY KEY, started_at INTEGER NOT NULL, finished_at INTEGER, asked INTEGER NOT NULL, settled INTEGER NOT NULL);
    CREATE TABLE entries (job INTEGER PRIMARY KEY, pass INTEGER NOT NULL, entry TEXT NOT NULL, in_pass INTEGER NOT NULL, finished INTEGER NOT NULL, news INTEGER NOT NULL);
";

/// Returns the format of the database, which is 0 if it has no schema. Fails if the format is newer than this genesis.
pub(super) fn read_format_version(connection: &Connection) -> Result<usize> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "the database has format {version}, from a newer genesis; this version supports up to format {}",
        MIGRATIONS.len()
    );
    Ok(version)
}

pub(super) fn migrate(connection: &Connection, directory: &Path, timeout: Duration) -> Result<()> {
    match read_format_version(connection)? {
        0 => {}
        current if current == MIGRATIONS.len() => return Ok(()),
        _ => ensure_relays_are_upgraded(directory)?,
    }
    // Switching to a write-ahead log fails immediately, without waiting, if two processes try at the same time.
    let _lock = FileLock::acquire(&directory.join("migrate.lock"), timeout)?.ok_or_else(build_lock_error)?;
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    connection.pragma_update(None, "journal_mode", "wal")?;
    apply_migrations(connection)
}

pub(super) fn apply_migrations(connection: &Connection) -> Result<()> {
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(read_format_version(connection)?) {
        let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
        migration(connection)?;
        connection.pragma_update(None, "user_version", index as u32 + 1)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Returns a connection for a read-only caller. An earlier format is migrated in an in-memory copy. Returns `None` if
/// the database has no schema.
pub(super) fn prepare_read_only(connection: Connection) -> Result<Option<Connection>> {
    match read_format_version(&connection)? {
        0 => Ok(None),
        current if current == MIGRATIONS.len() => Ok(Some(connection)),
        _ => {
            let mut copy = Connection::open_in_memory()?;
            Backup::new(&connection, &mut copy)?.step(-1)?;
            apply_migrations(&copy).map(|()| Some(copy))
        }
    }
}

pub(super) fn build_lock_error() -> io::Error {
    io::Error::new(io::ErrorKind::WouldBlock, "another process has locked the database")
}
