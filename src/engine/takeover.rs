//! Takes over steps whose runner process has died.

use super::Job;
use super::context::{Freshness, SessionContext};
use super::job::{ActiveStep, JobState};
use crate::rules::ActionKind;
use crate::step::{StepPhase, step_failure};

impl SessionContext<'_> {
    /// Takes over the abandoned jobs that satisfy `predicate`. A respawn is rolled forward, and a `run` command is
    /// never repeated. Any other step is repeated unless its effect is visible. An interrupt first gets the time to
    /// take effect.
    pub(super) fn reclaim_abandoned_jobs(&mut self, predicate: impl Fn(&Job) -> bool) {
        let is_paused = self.is_paused();
        let is_outdated = self.freshness == Freshness::Outdated;
        let tracked = &self.session.tracked;
        let interrupt_timeout = self.ctx.rules.settings.get_interrupt_timeout();
        // An interrupt takes effect with a delay. If its step were reclaimed before that, the client's first reaction
        // would clear the rule's condition, and the end of the turn would be attributed to the user.
        let is_in_flight = |step: &ActiveStep| {
            (self.ctx.now - step.started_at).abs() < interrupt_timeout
                && self.freshness != Freshness::Closed
                && tracked.may_be_in_turn_of(step.started_at, self.facts)
        };
        let lacks_runner = |job: &mut Job| match &job.state {
            JobState::Running { step, .. } if job.is_interrupt(step) && (is_outdated || is_in_flight(step)) => false,
            JobState::Running { step, .. } if is_outdated && step.uses_keyboard() => false,
            JobState::Running { .. } => self.ctx.input.abandoned_jobs.contains(&job.id) && predicate(job),
            // A suspended respawn does not continue in a session that was paused meanwhile.
            JobState::Suspended { .. } => !(is_paused && job.rule.is_some()) && predicate(job),
            _ => false,
        };
        for mut job in self.session.jobs.extract_if(.., lacks_runner).collect::<Vec<_>>() {
            match job.get_active_step().cloned() {
                Some(step) if step.is_irreversible() && self.lacks_worker(&job, step.kind) => self.queue_session(),
                Some(step) if step.is_irreversible() => {
                    self.request_step(&mut job, ActiveStep { phase: StepPhase::Finish, ..step })
                }
                Some(step) if step.kind != ActionKind::Run => self.complete_or_retry_step(&mut job, &step),
                _ => self.fail_job(
                    &mut job,
                    &step_failure!(
                        CommandInterrupted,
                        "genesis was stopped while the command ran, and does not run it again"
                    ),
                ),
            }
            self.session.jobs.push(job);
        }
        if is_paused {
            self.report_paused_respawns();
        }
    }

    /// Completes the abandoned `step` if its effect is visible. Otherwise leaves `job` ready to repeat it.
    fn complete_or_retry_step(&mut self, job: &mut Job, step: &ActiveStep) {
        job.take_active_step();
        let kind = if job.is_interrupt(step) { ActionKind::Interrupt } else { step.kind };
        let Some(result) = self.session.tracked.infer_step_result(kind, step.started_at, self.facts) else {
            return self.cancel_slots(job, step.kind);
        };
        self.apply_step_result(job, step, &result);
        if kind == ActionKind::Interrupt && !result.effect.ends_level() {
            self.session.tracked.attribute_turn_to_stop(self.facts);
        }
    }

    /// Notifies the user once for each suspended respawn that the pause keeps from delivering its handoff.
    fn report_paused_respawns(&mut self) {
        let is_suspended =
            |job: &mut Job| job.has_undelivered_handoff && matches!(job.state, JobState::Suspended { .. });
        for mut job in self.session.jobs.extract_if(.., is_suspended).collect::<Vec<_>>() {
            if job.rule.is_some() && job.get_or_start_wait(self.ctx.now).mark_audited("paused") {
                self.report_undelivered_handoff(&job, "the session is paused");
            }
            self.session.jobs.push(job);
        }
    }
}
