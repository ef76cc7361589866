//! The history of each session's context usage. A sample is stored only when the rounded percentage has changed.

use anyhow::Result;
use rusqlite::{OptionalExtension, params};
use schemars::JsonSchema;
use serde::Serialize;

use super::Database;
use crate::engine::Decision;
use crate::facts::{Fact, SessionKey, Time, TimeSchema};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ContextSample {
    #[schemars(with = "TimeSchema")]
    pub at: Time,
    /// `context.used`, rounded. It holds until the next sample.
    pub used: u8,
}

impl Database {
    /// Stores the samples of `decision`. `max_samples` is the limit for each session.
    pub(super) fn record_samples(&self, decision: &Decision, now: Time, max_samples: u32) -> Result<()> {
        for (key, facts) in &decision.observed_sessions {
            let Some(used) = facts[Fact::ContextUsed].as_number().map(|used| used.round() as u8) else { continue };
            let mut select = self
                .connection
                .prepare_cached("SELECT n, used FROM samples WHERE session = ? ORDER BY n DESC LIMIT 1")?;
            let last: Option<(i64, u8)> = select.query_row([key], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
            if last.is_none_or(|(_, previous)| previous != used) {
                let index = last.map_or(0, |(last_index, _)| last_index + 1);
                let mut insert = self.connection.prepare_cached("INSERT INTO samples VALUES (?, ?, ?, ?)")?;
                insert.execute(params![key, index, now.as_millisecond(), used])?;
                let mut trim = self.connection.prepare_cached("DELETE FROM samples WHERE session = ? AND n <= ?")?;
                trim.execute(params![key, index - i64::from(max_samples.max(1))])?;
            }
        }
        if let Some((old, new)) = &decision.moved_session {
            self.connection.prepare_cached("UPDATE samples SET session = ? WHERE session = ?")?.execute([new, old])?;
        }
        for key in &decision.removed_sessions {
            self.connection.prepare_cached("DELETE FROM samples WHERE session = ?")?.execute([key])?;
        }
        Ok(())
    }

    /// Returns the samples of the session `key`, oldest first, starting with the one that applied at `since`.
    pub fn list_samples(&self, key: &SessionKey, since: Time) -> Result<Vec<ContextSample>> {
        let mut select =
            self.connection.prepare_cached("SELECT ts, used FROM samples WHERE session = ? ORDER BY n DESC")?;
        let mut rows = select.query([key])?;
        let mut samples = Vec::new();
        while let Some(row) = rows.next()? {
            let at = Time::from_millisecond(row.get(0)?).unwrap_or_default();
            samples.push(ContextSample { at, used: row.get(1)? });
            if at <= since {
                break;
            }
        }
        samples.reverse();
        Ok(samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{Facts, SignedDuration};

    #[test]
    fn samples_are_stored_on_change_up_to_a_limit_and_deleted_with_their_session() {
        let database = Database::open_in_memory().unwrap();
        let minute = |minutes| Time::default() + SignedDuration::from_mins(minutes);
        for (minutes, used) in (0..).zip([5.0, 10.0, 10.2, 20.0, 20.0, 30.0]) {
            let mut facts = Facts::default();
            facts.set(Fact::ContextUsed, used);
            let decision = Decision { observed_sessions: vec![("api".into(), facts)], ..Decision::default() };
            database.record_samples(&decision, minute(minutes), 3).unwrap();
        }
        let list_used_since = |minutes| {
            database
                .list_samples(&"api".into(), minute(minutes))
                .unwrap()
                .iter()
                .map(|sample| sample.used)
                .collect::<Vec<_>>()
        };
        assert_eq!(list_used_since(0), [10, 20, 30]);
        assert_eq!(list_used_since(4), [20, 30]);

        database
            .record_samples(&Decision { removed_sessions: vec!["api".into()], ..Decision::default() }, minute(9), 3)
            .unwrap();
        assert!(list_used_since(0).is_empty());
    }
}
