//! Migrates format 2 to format 3: merges the tables `audit`, `passes` and `entries` into one event log.
//!
//! Each row of `events` is either an audit event or a history event.
//!
//! | | Has | `kind` | `data` |
//! |---|---|---|---|
//! | audit event | `seq`, which counts these events without gaps | an `AuditKind` | the `AuditRow` |
//! | history event | `pass`, `is_notable`, and `job` if it is a job's | a `HistoryEventKind` | a job's `HistoryEntry` |

use anyhow::Result;
use rusqlite::Connection;

const CREATE_EVENTS: &str = "
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, ts INTEGER NOT NULL, kind TEXT NOT NULL,
        seq INTEGER, session TEXT, rule TEXT,
        pass INTEGER, job INTEGER, is_notable INTEGER,
        data TEXT
    );";

/// The latest event of a pass gives the time of its latest change, so the jobs come last, dated by `settled`.
const COPY_ROWS: &str = "
    INSERT INTO events (ts, kind, seq, session, rule, data)
        SELECT ts, kind, seq, session, rule, row FROM audit ORDER BY seq;
    INSERT INTO events (ts, kind, pass, is_notable)
        SELECT started_at, 'pass-started', id, asked FROM passes ORDER BY id;
    INSERT INTO events (ts, kind, pass, is_notable)
        SELECT finished_at, 'pass-finished', id, FALSE FROM passes WHERE finished_at IS NOT NULL ORDER BY id;
    INSERT INTO events (ts, kind, pass, job, is_notable, data)
        SELECT
            coalesce(settled, 0),
            CASE WHEN finished THEN 'job-finished' WHEN in_pass THEN 'job-running' ELSE 'job-detached' END,
            pass, job, news, entry
        FROM entries LEFT JOIN passes ON passes.id = pass ORDER BY job;
    DROP TABLE audit;
    DROP TABLE passes;
    DROP TABLE entries;";

const CREATE_INDEXES: &str = "
    CREATE UNIQUE INDEX events_seq ON events (seq) WHERE seq IS NOT NULL;
    CREATE INDEX events_ts ON events (ts, seq) WHERE seq IS NOT NULL;
    CREATE INDEX events_kind ON events (kind, seq) WHERE seq IS NOT NULL;
    CREATE INDEX events_session ON events (session, seq) WHERE seq IS NOT NULL;
    CREATE INDEX events_rule ON events (rule, seq) WHERE seq IS NOT NULL;
    CREATE INDEX events_pass ON events (pass) WHERE pass IS NOT NULL;
    CREATE UNIQUE INDEX events_job ON events (job) WHERE job IS NOT NULL;";

/// A process of format 2 checks the format only when it opens the database, and reads `singles` before it decides. The
/// new name makes each of its passes fail, with an error that it does not take for corruption. An `attend` process then
/// exits, and its relay starts the new program. A `watch` process replaces itself.
const RENAME_TABLES: &str = "
    ALTER TABLE singles RENAME TO singletons;
    ALTER TABLE records RENAME TO rule_stats;";

pub(super) fn migrate(connection: &Connection) -> Result<()> {
    for statements in [CREATE_EVENTS, COPY_ROWS, CREATE_INDEXES, RENAME_TABLES] {
        connection.execute_batch(statements)?;
    }
    Ok(())
}
