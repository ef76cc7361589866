//! Keeps each job's history entry up to date.

use super::context::SessionContext;
use super::{DecisionTrigger, Job};
use crate::audit::{AuditKind, HistoryEntry, StepRecord};
use crate::facts::Fact;

impl SessionContext<'_> {
    pub(super) fn open_entry(&mut self, job: &mut Job) {
        if job.entry.is_none()
            && matches!(
                self.ctx.trigger,
                DecisionTrigger::Tick { .. } | DecisionTrigger::Review { .. } | DecisionTrigger::Do { .. }
            )
        {
            job.entry = Some(HistoryEntry {
                job: job.id,
                pass: self.fleet.open_pass(self.output),
                session: self.session.tracked.name.clone(),
                rule: job.rule.clone(),
                dry_run: job.is_dry_run,
                started_at: self.ctx.now,
                state_before: self.facts[Fact::State].as_text().map(str::to_owned),
                ..HistoryEntry::default()
            });
        }
    }

    pub(super) fn update_entry(&mut self, job: &mut Job, update: impl FnOnce(&mut HistoryEntry)) {
        if let Some(entry) = &mut job.entry {
            update(entry);
            self.output.history_entries.retain(|earlier| earlier.job != entry.job);
            self.output.history_entries.push(entry.clone());
        }
    }

    /// Records the blockers of `job`, if any, in its history entry. Its pass then stops waiting for it.
    pub(super) fn record_blockers(&mut self, job: &mut Job) {
        let blocker_names = job.get_blockers().to_vec();
        let now = self.ctx.now;
        if !blocker_names.is_empty() && job.entry.as_ref().is_some_and(|entry| entry.held_by != blocker_names) {
            self.update_entry(job, |entry| {
                entry.left_pass_at.get_or_insert(now);
                entry.held_by = blocker_names;
            });
        }
    }

    /// Appends the outcome of the current step of `job` to its history entry.
    pub(super) fn record_step(&mut self, job: &mut Job, outcome: AuditKind, detail: String) {
        let action = job.get_current_action().unwrap_or_default().to_owned();
        let record = StepRecord { action, at: self.ctx.now, outcome, detail };
        self.update_entry(job, |entry| entry.steps.push(record));
    }

    pub(super) fn close_entry(&mut self, mut job: Job) {
        self.release_reservation();
        let now = self.ctx.now;
        let state = self.facts[Fact::State].as_text().map(str::to_owned);
        self.update_entry(&mut job, |entry| {
            entry.finished_at = Some(now);
            entry.state_after = state;
            entry.held_by.clear();
        });
    }
}
