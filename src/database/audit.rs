//! The audit events of the event log. They have their own sequence numbers and their own retention.

use anyhow::Result;
use rusqlite::{ToSql, params, params_from_iter};
use schemars::JsonSchema;
use serde::Serialize;

use super::Database;
use crate::audit::{AuditKind, AuditRow};
use crate::facts::{RuleId, Time};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NumberedAuditRow {
    pub seq: i64,
    #[serde(flatten)]
    pub row: AuditRow,
}

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    /// Selects only the rows whose `seq` is greater than this.
    pub after_seq: i64,
    pub since: Option<Time>,
    pub session: Option<String>,
    pub rule: Option<RuleId>,
    pub kind: Option<AuditKind>,
    /// Selects only this number of the latest matching rows.
    pub max_count: Option<u32>,
}

impl Database {
    pub(super) fn append_audit_rows(&self, rows: &[AuditRow], max_rows: u32) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.update_rule_stats(rows)?;
        let mut seq = self.get_last_seq()?;
        let statement = "INSERT INTO events (ts, kind, seq, session, rule, data) VALUES (?, ?, ?, ?, ?, ?)";
        let mut insert = self.connection.prepare_cached(statement)?;
        for row in rows {
            seq += 1;
            let json = serde_json::to_string(row)?;
            insert.execute(params![row.ts.as_millisecond(), row.kind.to_string(), seq, row.session, row.rule, json])?;
        }
        // The latest row is never deleted, so that `seq` never restarts.
        let last_expired_seq = seq - i64::from(max_rows.max(1));
        self.connection.prepare_cached("DELETE FROM events WHERE seq <= ?")?.execute([last_expired_seq])?;
        Ok(())
    }

    pub fn get_last_seq(&self) -> Result<i64> {
        let query = "SELECT coalesce(max(seq), 0) FROM events WHERE seq IS NOT NULL";
        Ok(self.connection.prepare_cached(query)?.query_row([], |row| row.get(0))?)
    }

    /// Returns a `seq` up to which every row is older than `millis`, even if the clock has been set back.
    fn find_seq_before(&self, millis: i64) -> Result<i64> {
        let query = "SELECT min(seq) - 1 FROM events INDEXED BY events_ts WHERE ts >= ? AND seq IS NOT NULL";
        let seq: Option<i64> = self.connection.prepare_cached(query)?.query_row([millis], |row| row.get(0))?;
        Ok(seq.unwrap_or(i64::MAX))
    }

    /// Calls `visit` with each row that matches `filter`, oldest first.
    pub fn for_each_audit_row(
        &self,
        filter: &AuditFilter,
        mut visit: impl FnMut(NumberedAuditRow) -> Result<()>,
    ) -> Result<()> {
        let since = filter.since.map(|time| time.as_millisecond());
        let kind = filter.kind.map(|kind| kind.to_string());
        let after_seq = since.map_or(Ok(0), |since| self.find_seq_before(since))?.max(filter.after_seq);
        // A unary plus stops SQLite from using that column's index. Otherwise it may choose the least selective one.
        let by_kind = if filter.session.is_some() { "+kind = ?" } else { "kind = ?" };
        let by_rule = if filter.session.is_some() || kind.is_some() { "+rule = ?" } else { "rule = ?" };
        let conditions: [(&str, Option<&dyn ToSql>); 5] = [
            ("seq > ?", Some(&after_seq)),
            ("+ts >= ?", since.as_ref().map(|since| since as _)),
            ("session = ?", filter.session.as_ref().map(|session| session as _)),
            (by_rule, filter.rule.as_ref().map(|rule| rule as _)),
            (by_kind, kind.as_ref().map(|kind| kind as _)),
        ];
        let (conditions, values): (Vec<_>, Vec<_>) =
            conditions.into_iter().filter_map(|(sql, value)| Some((sql, value?))).unzip();
        let mut query = format!("SELECT seq, data FROM events WHERE {}", conditions.join(" AND "));
        if let Some(max_count) = filter.max_count {
            query = format!("SELECT * FROM ({query} ORDER BY seq DESC LIMIT {max_count})");
        }
        let mut select = self.connection.prepare_cached(&format!("{query} ORDER BY seq"))?;
        let mut rows = select.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            visit(NumberedAuditRow { seq: row.get(0)?, row: serde_json::from_slice(row.get_ref(1)?.as_bytes()?)? })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::SignedDuration;

    #[test]
    fn since_filter_finds_rows_after_the_clock_was_set_back() {
        let database = Database::open_in_memory().unwrap();
        let minute = |minutes| Time::default() + SignedDuration::from_mins(minutes);
        database
            .append_audit_rows(&[1, 9, 2, 5].map(|minutes| AuditRow::new(minute(minutes), AuditKind::Fault, "")), 10)
            .unwrap();
        for (since, expected) in [(0, &[1, 2, 3, 4][..]), (5, &[2, 4]), (10, &[])] {
            let mut found = Vec::new();
            let collect_seq = |row: NumberedAuditRow| {
                found.push(row.seq);
                Ok(())
            };
            database
                .for_each_audit_row(&AuditFilter { since: Some(minute(since)), ..AuditFilter::default() }, collect_seq)
                .unwrap();
            assert_eq!(found, expected);
        }
    }
}
