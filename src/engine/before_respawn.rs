//! Raises the `before_respawn` event, and delays the respawn while the jobs of that event run.

use super::Job;
use super::blocker::Blocker;
use super::context::SessionContext;
use super::job::{JobCause, JobState, WaitQueue};
use crate::facts::HookEvent;

impl Job {
    fn is_caused_by_respawn(&self) -> bool {
        matches!(self.cause, JobCause::Hook { event: HookEvent::BeforeRespawn, .. })
    }
}

impl SessionContext<'_> {
    /// Raises the event once `blockers`, which are those of the respawn step of `job`, is empty. Adds a blocker while a
    /// job of the event is running. One that has failed or is blocked does not delay the respawn.
    pub(super) fn wait_for_respawn_rules(&mut self, job: &mut Job, blockers: &mut Vec<Blocker>) {
        if !blockers.is_empty() {
            // The agent may do more work during the wait, so the event is raised again after it.
            job.has_announced_respawn &= blockers.iter().all(Blocker::is_scheduling_delay);
            return;
        }
        let has_started = job.state == JobState::Prepared || job.has_undelivered_handoff;
        if job.is_dry_run || has_started || !self.ctx.rules.has_rule_for_event(HookEvent::BeforeRespawn) {
            return;
        }
        if !std::mem::replace(&mut job.has_announced_respawn, true) {
            self.raise_own_event(HookEvent::BeforeRespawn, "");
        }
        self.advance_jobs(Job::is_caused_by_respawn);
        let is_in_progress =
            |other: &Job| other.get_active_step().is_some() || other.get_queue() == Some(&WaitQueue::Worker);
        if self.session.jobs.iter().any(|other| other.is_caused_by_respawn() && is_in_progress(other)) {
            blockers.push(Blocker::for_respawn_rule());
        }
    }

    /// Advances the job that waits for the `before_respawn` rules, after a step's outcome.
    pub(super) fn resume_announced_respawn(&mut self) {
        self.advance_jobs(|job| job.get_blockers() == [Blocker::RESPAWN_RULE]);
    }
}
