//! Migrations of the stored fixtures, and their effect on the running processes of other releases.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rusqlite::Connection;
use rusqlite::types::Value as SqlValue;
use tempfile::TempDir;

use crate::audit::{AuditKind, AuditRow, HistoryEntry};
use crate::database::{AuditFilter, DATABASE_FILE, Database, LoadedState, may_indicate_corruption, schema};
use crate::engine::Decision;
use crate::facts::Time;
use crate::host::run::{build_terminal_id, get_socket_directory};
use crate::os::process::OS_PROCESSES;
use crate::rules::Rules;

/// Returns a state directory with the fixture's database of `format`, and a connection that has not migrated it.
fn restore_fixture(format: u32) -> (TempDir, Connection) {
    let directory = tempfile::tempdir().unwrap();
    let fixture = if format == 1 { "state-format-1" } else { "state-format-2/state" };
    let dump = format!("{}/tests/fixtures/{fixture}/genesis.sql", env!("CARGO_MANIFEST_DIR"));
    let connection = Connection::open(directory.path().join(DATABASE_FILE)).unwrap();
    connection.pragma_update(None, "journal_mode", "wal").unwrap();
    connection.execute_batch(&fs::read_to_string(dump).unwrap()).unwrap();
    (directory, connection)
}

fn select_rows(connection: &Connection, query: &str) -> Vec<Vec<SqlValue>> {
    let mut select = connection.prepare(query).unwrap();
    let column_count = select.column_count();
    let rows = select.query_map([], |row| (0..column_count).map(|index| row.get(index)).collect()).unwrap();
    rows.map(Result::unwrap).collect()
}

#[test]
fn migration_preserves_every_row_of_formats_1_and_2() {
    const EQUIVALENT_QUERIES: [(&str, &str); 6] = [
        (
            "SELECT seq, ts, kind, session, rule, row FROM audit ORDER BY seq",
            "SELECT seq, ts, kind, session, rule, data FROM events WHERE seq IS NOT NULL ORDER BY seq",
        ),
        (
            "SELECT job, pass, entry, in_pass, finished, news FROM entries ORDER BY job",
            "SELECT job, pass, data, kind = 'job-running', kind = 'job-finished', is_notable
             FROM events WHERE job IS NOT NULL ORDER BY job",
        ),
        (
            "SELECT id, started_at, asked, settled FROM passes ORDER BY id",
            "SELECT pass, ts, is_notable, (SELECT ts FROM events WHERE pass = start.pass ORDER BY id DESC)
             FROM events AS start WHERE kind = 'pass-started' ORDER BY pass",
        ),
        ("SELECT * FROM records ORDER BY key", "SELECT * FROM rule_stats ORDER BY key"),
        ("SELECT * FROM outbox ORDER BY id", "SELECT * FROM outbox ORDER BY id"),
        // Format 2 deletes the cache `hook_guide`.
        ("SELECT key FROM singles WHERE key != 'hook_guide' ORDER BY key", "SELECT key FROM singletons ORDER BY key"),
    ];
    for format in [1, 2] {
        let (directory, connection) = restore_fixture(format);
        let expected_results = EQUIVALENT_QUERIES.map(|(old_query, _)| select_rows(&connection, old_query));

        let database = Database::open(directory.path()).unwrap();

        for ((_, query), expected_rows) in EQUIVALENT_QUERIES.iter().zip(expected_results) {
            assert!(!expected_rows.is_empty(), "the fixture of format {format} has no rows for `{query}`");
            assert_eq!(select_rows(&database.connection, query), expected_rows, "format {format}: `{query}`");
        }
        database.check_integrity().unwrap();
    }
}

#[test]
fn history_of_a_migrated_database_equals_its_old_tables() {
    let to_sql_value = |time: Option<Time>| SqlValue::from(time.map(|time| time.as_millisecond()));
    for format in [1, 2] {
        let (directory, connection) = restore_fixture(format);
        let expected_passes =
            select_rows(&connection, "SELECT id, started_at, finished_at FROM passes ORDER BY id DESC");
        let mut select = connection.prepare("SELECT entry FROM entries ORDER BY pass DESC, job").unwrap();
        let texts = select.query_map([], |row| row.get::<_, String>(0)).unwrap();
        let expected_entries: Vec<HistoryEntry> =
            texts.map(|text| serde_json::from_str(&text.unwrap()).unwrap()).collect();

        // The first migrates a copy in memory, and the second the file.
        for open_database in [Database::open_read_only, Database::open] {
            let passes = open_database(directory.path()).unwrap().list_passes(u32::MAX).unwrap();
            let rows = passes
                .iter()
                .map(|pass| vec![pass.id.into(), to_sql_value(Some(pass.started_at)), to_sql_value(pass.finished_at)]);
            assert_eq!(Vec::from_iter(rows), expected_passes, "format {format}");
            assert_eq!(Vec::from_iter(passes.into_iter().flat_map(|pass| pass.entries)), expected_entries);
        }
    }
}

#[test]
fn audit_seq_continues_after_a_migration() {
    let (directory, connection) = restore_fixture(2);
    connection.execute_batch("DELETE FROM audit WHERE seq < 5").unwrap();
    let last_seq: i64 = connection.query_row("SELECT max(seq) FROM audit", [], |row| row.get(0)).unwrap();
    let database = Database::open(directory.path()).unwrap();

    database.append_audit_rows(&[AuditRow::new(Time::default(), AuditKind::Fault, "")], u32::MAX).unwrap();

    let mut seqs = Vec::new();
    database
        .for_each_audit_row(&AuditFilter::default(), |row| {
            seqs.push(row.seq);
            Ok(())
        })
        .unwrap();
    assert_eq!(seqs, Vec::from_iter(5..=last_seq + 1));
}

#[test]
fn open_connection_of_format_2_fails_after_the_migration_without_suspecting_corruption() {
    // A process of format 2 runs these before each decision, and before each export.
    const OLD_QUERIES: [&str; 2] = ["SELECT value FROM singles WHERE key = 'fleet'", "SELECT max(seq) FROM audit"];
    let (directory, old_connection) = restore_fixture(2);
    let run_query = |query| old_connection.prepare_cached(query)?.query_row([], |row| row.get::<_, SqlValue>(0));
    for query in OLD_QUERIES {
        run_query(query).unwrap();
    }

    Database::open(directory.path()).unwrap();

    for query in OLD_QUERIES {
        let error = anyhow::Error::from(run_query(query).unwrap_err());
        assert!(!may_indicate_corruption(&error), "{error:#}");
    }
}

#[test]
fn open_database_commits_nothing_after_a_newer_release_has_migrated_it() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::open(directory.path()).unwrap();
    let rules = Rules::load_built_in();
    let mut stored = LoadedState::default();
    let mut commit = || database.commit_decision(&mut stored, &rules, |_| Ok((Decision::default(), Time::default())));
    commit().unwrap();

    Connection::open(directory.path().join(DATABASE_FILE)).unwrap().pragma_update(None, "user_version", 999).unwrap();

    let error = commit().unwrap_err();
    assert!(format!("{error:#}").contains("from a newer genesis"), "{error:#}");
    assert!(!may_indicate_corruption(&error));
}

/// Starts a copy of `cat` at `program`, as the relay of a socket in `state_directory`. It exits when its stdin closes.
fn start_fake_relay(state_directory: &Path, program: &Path) -> Child {
    // A file that this process wrote could still be open in a child of another test, and then fails with `ETXTBSY`.
    assert!(Command::new("/bin/cp").arg("/bin/cat").arg(program).status().unwrap().success());
    let relay = Command::new(program).stdin(Stdio::piped()).spawn().unwrap();
    let process_id = OS_PROCESSES.read_stat(relay.id()).unwrap().id;
    fs::create_dir(get_socket_directory(state_directory)).unwrap();
    fs::write(build_terminal_id(state_directory, process_id, "run").socket, "").unwrap();
    relay
}

#[test]
fn migration_is_refused_until_the_program_of_a_running_relay_is_replaced() {
    let (directory, connection) = restore_fixture(2);
    let program = directory.path().join("cat");
    let mut relay = start_fake_relay(directory.path(), &program);

    let error = Database::open(directory.path()).err().unwrap();
    let message = format!("{error:#}");
    assert!(message.contains(&format!("pid {}", relay.id())) && message.contains("/cat"), "{message}");
    assert!(!may_indicate_corruption(&error));
    assert!(!Database::open_read_only(directory.path()).unwrap().list_passes(1).unwrap().is_empty());
    assert_eq!(schema::read_format_version(&connection).unwrap(), 2);

    fs::remove_file(&program).unwrap();
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), &program).unwrap();
    Database::open(directory.path()).unwrap();
    assert!(schema::read_format_version(&connection).unwrap() > 2);
    relay.wait().unwrap();
}

#[test]
fn socket_of_an_exited_relay_does_not_prevent_the_migration() {
    let (directory, connection) = restore_fixture(2);
    start_fake_relay(directory.path(), &directory.path().join("cat")).wait().unwrap();

    Database::open(directory.path()).unwrap();

    assert!(schema::read_format_version(&connection).unwrap() > 2);
}
