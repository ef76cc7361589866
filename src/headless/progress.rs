//! Reports genesis's actions to the caller, from the audit log.

use std::path::Path;

use anyhow::Result;

use crate::audit::{AuditKind, AuditRow};
use crate::database::{AuditFilter, Database};
use crate::facts::SessionKey;
use crate::rules::Rules;

pub struct ProgressReporter<'a> {
    rules: &'a Rules,
    state_directory: &'a Path,
    session_key: SessionKey,
    /// The sequence number of the last audit row that was processed.
    last_sequence: i64,
    last_line: String,
    print: fn(&str),
}

impl<'a> ProgressReporter<'a> {
    pub fn new(rules: &'a Rules, state_directory: &'a Path, session_key: SessionKey, print: fn(&str)) -> Self {
        let last_sequence =
            Database::open_read_only(state_directory).and_then(|database| database.get_last_seq()).unwrap_or_default();
        ProgressReporter { rules, state_directory, session_key, last_sequence, last_line: String::new(), print }
    }

    pub fn print_line(&mut self, line: &str) {
        if !self.last_line.starts_with(line) {
            (self.print)(line);
            self.last_line = line.into();
        }
    }

    /// Prints the audit rows added since the last call. Rows that cannot be read now are printed by the next call.
    pub fn print_new_rows(&mut self) {
        if let Err(error) = self.try_print_new_rows() {
            tracing::debug!("cannot read the audit log in {}: {error:#}", self.state_directory.display());
        }
    }

    fn try_print_new_rows(&mut self) -> Result<()> {
        let database = Database::open_read_only(self.state_directory)?;
        let Some(session) = database.load_session(&self.session_key)? else { return Ok(()) };
        database.for_each_audit_row(
            &AuditFilter {
                after_seq: self.last_sequence,
                session: Some(session.tracked.name),
                ..AuditFilter::default()
            },
            |entry| {
                self.last_sequence = entry.seq;
                if self.is_reportable(&entry.row) {
                    self.print_line(&entry.row.detail);
                }
                Ok(())
            },
        )
    }

    fn is_reportable(&self, row: &AuditRow) -> bool {
        let rule = row.rule.as_ref().and_then(|id| self.rules.rules.get(id));
        match row.kind {
            AuditKind::Detected => rule.is_some_and(|rule| rule.message.is_some() && self.rules.has_intervention(rule)),
            AuditKind::Acted => row
                .action
                .as_ref()
                .and_then(|action| self.rules.get_action_kind(action))
                .is_some_and(|kind| !kind.is_passive()),
            kind => matches!(kind, AuditKind::Escalated | AuditKind::RateLimited),
        }
    }
}
