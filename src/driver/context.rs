//! Gives a running step access to the observer and the database.

use std::cell::RefCell;

use std::sync::Mutex;

use super::commit::{DatabaseHandle, lock_mutex};
use super::paths::Paths;
use crate::act::{self, StepExecutor};
use crate::database::{AuditFilter, NumberedAuditRow};
use crate::facts::{SessionIdentity, SessionKey, Time, format_time};
use crate::observe::{ObservedSession, Observer, ObserverCache};

pub(super) struct DriverStepContext<'a> {
    pub paths: &'a Paths,
    pub observer: Observer<'a>,
    pub cache: RefCell<&'a mut ObserverCache>,
    /// `None` for a preflight check, which has no database connection.
    pub database_handle: Option<&'a Mutex<DatabaseHandle>>,
}

impl DriverStepContext<'_> {
    pub fn build_executor(&self) -> StepExecutor<'_> {
        StepExecutor {
            rules: self.observer.rules,
            state_dir: &self.paths.state_directory,
            context: self,
            system: &self.paths.system,
            hosts: self.observer.hosts,
        }
    }
}

impl act::StepContext for DriverStepContext<'_> {
    fn observe_session(&self, session: &SessionIdentity) -> Option<ObservedSession> {
        self.observer.view_session(session, &mut self.cache.borrow_mut(), self.paths.system.clock.now())
    }

    fn list_recent_events(&self, name: &str, count: usize) -> Vec<String> {
        let mut lines = Vec::new();
        let filter =
            AuditFilter { session: Some(name.into()), max_count: count.try_into().ok(), ..AuditFilter::default() };
        let add_line = |NumberedAuditRow { row, .. }| {
            lines.push(format!(
                "{} {} {}: {}",
                format_time(row.ts),
                row.kind,
                row.rule.unwrap_or_default(),
                row.detail
            ));
            Ok(())
        };
        // The recovery context is still useful without the audit rows.
        if let Some(handle) = self.database_handle
            && let Err(error) = lock_mutex(handle).database.for_each_audit_row(&filter, add_line)
        {
            tracing::warn!("cannot read the audit rows of session {name}: {error:#}");
        }
        lines
    }

    fn list_session_names(&self) -> Option<Vec<String>> {
        let mut handle = lock_mutex(self.database_handle?);
        Some(handle.load_state().ok()?.sessions.values().map(|session| session.tracked.name.clone()).collect())
    }

    fn has_recovered(&self, key: &SessionKey, since: Time) -> bool {
        self.database_handle
            .and_then(|handle| lock_mutex(handle).database.load_session(key).ok()??.tracked.get_recovered_at())
            >= Some(since)
    }
}
