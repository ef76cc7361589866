//! The history of the latest passes that started a job, as a query of the event log.
//!
//! A pass has an event for its start, one for its end, and one for the latest state of each of its jobs. Its events are
//! deleted together, and independently of the audit events.

use std::cmp::Reverse;

use anyhow::Result;
use rusqlite::params;
use schemars::JsonSchema;
use serde::Serialize;
use strum::IntoStaticStr;

use super::Database;
use crate::audit::HistoryEntry;
use crate::engine::Decision;
use crate::facts::{Time, TimeSchema};

/// Aggregates the events of each pass into a `PassSummary`, most recently changed first. Retention follows this order,
/// so that a job that was blocked for a long time can still be read after it has finished.
const SELECT_PASS_SUMMARIES: &str = "
    SELECT summary.* FROM (
        SELECT
            pass,
            max(ts) FILTER (WHERE kind = 'pass-started') AS started_at,
            max(ts) FILTER (WHERE kind = 'pass-finished') AS finished_at,
            max(kind = 'job-running') AS is_waiting,
            max(kind IN ('job-running', 'job-detached')) AS has_open_job,
            max(is_notable) AS is_notable,
            max(id) AS latest_id
        FROM events WHERE pass IS NOT NULL GROUP BY pass
    ) AS summary CROSS JOIN events AS latest ON latest.id = latest_id
    ORDER BY latest.ts DESC, summary.pass DESC";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PassRecord {
    pub id: i64,
    #[schemars(with = "TimeSchema")]
    pub started_at: Time,
    /// When its last job ended or was blocked.
    #[schemars(with = "Option<TimeSchema>")]
    pub finished_at: Option<Time>,
    pub entries: Vec<HistoryEntry>,
}

#[derive(Clone, Copy, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum HistoryEventKind {
    PassStarted,
    PassFinished,
    /// The job is running, and its pass waits for it.
    JobRunning,
    /// The job is or was blocked, so its pass no longer waits for it.
    JobDetached,
    JobFinished,
}

/// The state of one pass. Times are in milliseconds since the Unix epoch.
struct PassSummary {
    id: i64,
    /// `None` if the pass was deleted before the latest event of one of its jobs.
    started_at: Option<i64>,
    finished_at: Option<i64>,
    /// The pass waits for a running job.
    is_waiting: bool,
    /// One of its jobs is running or blocked.
    has_open_job: bool,
    /// The user requested the pass, or one of its jobs did more than repeat a reported failure.
    is_notable: bool,
}

impl Database {
    /// Appends the history events of `decision`, and deletes the passes that are no longer retained.
    pub(super) fn record_history(&self, decision: &Decision, now: Time, max_passes: u32) -> Result<()> {
        if decision.pass_id.is_none() && decision.history_entries.is_empty() {
            return Ok(());
        }
        if let Some(id) = decision.pass_id {
            self.append_pass_event(HistoryEventKind::PassStarted, id as i64, now, decision.is_manual)?;
        }
        for entry in &decision.history_entries {
            self.append_job_event(entry, now)?;
        }
        let mut closed_count = 0;
        for pass in self.list_pass_summaries()? {
            let is_listed = pass.is_notable && pass.started_at.is_some();
            // An open job may still end as a repeated failure, so its pass does not count against `max_passes`.
            closed_count += u32::from(is_listed && !pass.has_open_job);
            if !is_listed || (!pass.has_open_job && closed_count > max_passes) {
                self.connection.prepare_cached("DELETE FROM events WHERE pass = ?")?.execute([pass.id])?;
            } else if !pass.is_waiting && pass.finished_at.is_none() {
                self.append_pass_event(HistoryEventKind::PassFinished, pass.id, now, false)?;
            }
        }
        Ok(())
    }

    fn append_pass_event(&self, kind: HistoryEventKind, pass_id: i64, now: Time, is_notable: bool) -> Result<()> {
        let mut insert =
            self.connection.prepare_cached("INSERT INTO events (ts, kind, pass, is_notable) VALUES (?, ?, ?, ?)")?;
        insert.execute(params![now.as_millisecond(), <&str>::from(kind), pass_id, is_notable])?;
        Ok(())
    }

    /// The new event replaces the job's previous one, because `entry` is the job's whole state.
    fn append_job_event(&self, entry: &HistoryEntry, now: Time) -> Result<()> {
        let kind = match (entry.finished_at, entry.left_pass_at) {
            (Some(_), _) => HistoryEventKind::JobFinished,
            (None, Some(_)) => HistoryEventKind::JobDetached,
            (None, None) => HistoryEventKind::JobRunning,
        };
        let statement = "REPLACE INTO events (ts, kind, pass, job, is_notable, data) VALUES (?, ?, ?, ?, ?, ?)";
        self.connection.prepare_cached(statement)?.execute(params![
            now.as_millisecond(),
            <&str>::from(kind),
            entry.pass as i64,
            entry.job.0 as i64,
            !entry.already_reported,
            serde_json::to_string(entry)?
        ])?;
        Ok(())
    }

    /// Returns every pass with an open job, and other passes up to a total of `max_count`, newest first.
    pub fn list_passes(&self, max_count: u32) -> Result<Vec<PassRecord>> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let (mut passes, closed_passes): (Vec<_>, Vec<_>) =
            self.list_pass_summaries()?.into_iter().partition(|pass| pass.has_open_job);
        let remaining_count = (max_count as usize).saturating_sub(passes.len());
        passes.extend(closed_passes.into_iter().take(remaining_count));
        passes.sort_by_key(|pass| Reverse(pass.id));
        passes.iter().map(|pass| self.load_pass(pass)).collect()
    }

    pub fn find_pass(&self, id: u64) -> Result<Option<PassRecord>> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let passes = self.list_pass_summaries()?;
        passes.iter().find(|pass| pass.id == id as i64).map(|pass| self.load_pass(pass)).transpose()
    }

    fn list_pass_summaries(&self) -> Result<Vec<PassSummary>> {
        let parse_summary = |row: &rusqlite::Row| {
            Ok(PassSummary {
                id: row.get("pass")?,
                started_at: row.get("started_at")?,
                finished_at: row.get("finished_at")?,
                is_waiting: row.get("is_waiting")?,
                has_open_job: row.get("has_open_job")?,
                is_notable: row.get("is_notable")?,
            })
        };
        self.connection.prepare_cached(SELECT_PASS_SUMMARIES)?.query_and_then([], parse_summary)?.collect()
    }

    fn load_pass(&self, pass: &PassSummary) -> Result<PassRecord> {
        let to_time = |millis| Time::from_millisecond(millis).unwrap_or_default();
        let parse_entry =
            |row: &rusqlite::Row| -> Result<HistoryEntry> { Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes()?)?) };
        // The unary plus makes SQLite use the index of `pass`, instead of scanning that of `job`.
        let query = "SELECT data FROM events WHERE pass = ? AND +job IS NOT NULL ORDER BY +job";
        Ok(PassRecord {
            id: pass.id,
            started_at: pass.started_at.map(to_time).unwrap_or_default(),
            finished_at: pass.finished_at.map(to_time),
            entries: self
                .connection
                .prepare_cached(query)?
                .query_and_then([pass.id], parse_entry)?
                .collect::<Result<_>>()?,
        })
    }
}
