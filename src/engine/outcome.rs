//! Applies a step's outcome to its job, episode and session.

use std::path::Path;

use super::Job;
use super::blocker::Blocker;
use super::context::SessionContext;
use super::episode::InterventionRecord;
use super::job::{ActiveStep, JobCause, JobState};
use crate::audit::AuditKind;
use crate::derive::ReplacedConversation;
use crate::facts::{HookEvent, JobId};
use crate::rules::ActionKind;
use crate::step::{ConversationChange, StepEffect, StepOutcome, StepPhase, StepResult};

impl SessionContext<'_> {
    pub(crate) fn apply_outcome(&mut self, job_id: JobId, outcome: &StepOutcome) {
        let Some(mut job) = self.take_job(|job| job.id == job_id) else { return };
        if let Some(step) = job.take_active_step() {
            self.apply_step_outcome(&mut job, step, outcome);
            self.record_blockers(&mut job);
        }
        self.session.jobs.push(job);
    }

    fn apply_step_outcome(&mut self, job: &mut Job, step: ActiveStep, outcome: &StepOutcome) {
        if step.is_irreversible() && matches!(outcome, StepOutcome::Done(_)) {
            self.session.epoch = self.fleet.next_epoch();
        }
        let had_no_effect = matches!(
            outcome,
            StepOutcome::NotStarted
                | StepOutcome::Preempted
                | StepOutcome::Refused { .. }
                | StepOutcome::Unconfirmed(_)
        );
        if step.phase == StepPhase::Prepare || had_no_effect {
            self.cancel_slots(job, step.kind);
        }
        match outcome {
            StepOutcome::Done(result) => self.apply_step_result(job, &step, result),
            StepOutcome::NotStarted | StepOutcome::Preempted => {
                if *outcome == StepOutcome::NotStarted {
                    self.session.tracked.set_typed_hash(step.previous_draft_hash);
                }
                // Requesting the step again at once could loop forever.
                if job.state == JobState::Ready {
                    self.block_job(job, vec![Blocker::for_next_pass()]);
                }
            }
            StepOutcome::Refused { cause, draft_hash } => {
                job.refusal = Some(cause.clone());
                self.session.tracked.set_typed_hash(draft_hash.or(step.previous_draft_hash));
            }
            StepOutcome::Unconfirmed(cause) => {
                job.refusal = Some(cause.clone());
                job.has_undelivered_handoff = true;
                self.session.tracked.set_typed_hash(step.previous_draft_hash);
            }
            StepOutcome::Failed(failure) => {
                if job.find_next_intervention(self.ctx.rules).is_some_and(|(_, kind)| kind == ActionKind::Respawn) {
                    self.fleet.restart_requests.insert(&self.session.tracked, &self.ctx.rules.settings, self.ctx.now);
                }
                self.fail_job(job, failure);
            }
            StepOutcome::Moved(_) => self.request_step(job, ActiveStep { phase: StepPhase::Finish, ..step }),
            StepOutcome::Waiting(blocker) => {
                job.has_undelivered_handoff |= step.kind == ActionKind::Respawn;
                job.set_suspended(blocker.clone(), step);
            }
            StepOutcome::Unfinished(failure) => {
                self.report_failure(job, failure, "genesis will try again on each pass.");
                job.set_suspended("launch".into(), step);
            }
        }
    }

    pub(super) fn apply_step_result(&mut self, job: &mut Job, step: &ActiveStep, result: &StepResult) {
        let effect = &result.effect;
        let handoff = effect.get_handoff();
        if let Some(path) = handoff {
            self.session.tracked.handoff = Some((path.to_owned(), self.ctx.now));
        }
        if let StepEffect::Prepared { must_type_handoff, .. } = effect {
            job.must_type_handoff = *must_type_handoff;
            return job.set_prepared();
        }
        // A rule that flushes on a handoff event must not trigger itself.
        let is_caused_by_handoff = matches!(job.cause, JobCause::Hook { event: HookEvent::Handoff, .. });
        let is_reply = matches!(effect, StepEffect::Reply { .. });
        self.output.handoff_step_kind = (handoff.is_some() && !is_reply && !is_caused_by_handoff).then_some(step.kind);
        self.update_turn_history(job, step.kind, effect);
        if let StepEffect::Reply { reply, .. } = effect {
            if let Some(path) = handoff {
                let had_predecessor = matches!(job.cause, JobCause::Hook { previous_transcript: Some(_), .. });
                self.session.tracked.record_queued_handoff(path, had_predecessor);
            }
            self.queue_reply(job, reply.clone());
            return self.complete_step(job, step.kind, AuditKind::Acted, "Left for the agent's next hook call.".into());
        }
        if step.kind.is_intervention() {
            self.record_intervention(job, step, effect);
        }
        if let Some(failure) = effect.get_failure() {
            return self.fail_job(job, failure);
        }
        let earlier_effects = job.effects.clone();
        self.complete_step(job, step.kind, AuditKind::Acted, result.detail.clone());
        if let StepEffect::Ran(command) = effect
            && let Some(row) = self.output.audit_rows.last_mut()
        {
            row.command = Some(command.clone());
        }
        if effect.ends_level() {
            job.effects = earlier_effects;
            self.report_unfinished_job(job, "the interrupt did not end a turn");
            job.step_index = job.actions.len();
        }
        if effect.get_conversation_change() != &ConversationChange::Unchanged
            && let Some(conversation) = step.replaced_conversation.clone()
            && let Some(row) = self.output.audit_rows.last_mut()
        {
            row.replaced = Some(ReplacedConversation { handoff: handoff.map(Path::to_owned), ..*conversation }.into());
        }
    }

    /// Records what a step of `kind` means for the facts about work, loops and the end of the turn.
    fn update_turn_history(&mut self, job: &Job, kind: ActionKind, effect: &StepEffect) {
        let resets_loop_counts = self.get_rule(job).is_none_or(|rule| self.ctx.rules.resets_loop_counts(rule));
        let tracked = &mut self.session.tracked;
        if let StepEffect::Checked(check) = effect {
            tracked.record_check(check, &self.ctx.rules.settings);
        } else if resets_loop_counts && (kind.is_intervention() || kind.is_delivered_by_hook()) {
            tracked.reset_loop_counts();
        }
        if let StepEffect::Interrupted { ends_level: false, .. } = effect {
            let later_actions = job.actions.iter().skip(job.step_index + 1);
            let mut later_kinds = later_actions.filter_map(|action| self.ctx.rules.get_action_kind(action));
            let has_next_step = later_kinds.any(ActionKind::is_intervention)
                || (job.cause == JobCause::IgnoredEndTurn && tracked.is_cut_short());
            tracked.record_stop(job.rule.is_some(), has_next_step, self.ctx.now);
        }
    }

    /// Records a completed intervention in the session's history and in the episode of `job`.
    fn record_intervention(&mut self, job: &mut Job, step: &ActiveStep, effect: &StepEffect) {
        let binding @ (process, _) = job.binding.unwrap_or_default();
        let change = self.session.tracked.record_intervention(step.kind, effect, binding, self.ctx.now);
        self.session.apply_identity_change(change, self.fleet);
        if step.kind.is_irreversible() {
            job.binding = None;
            self.remove_restart_request();
        }
        // The agent has started, so the next restore may proceed.
        if step.is_restore && effect.get_failure().is_none() {
            self.fleet.rate_limiter.release_slots(job.id, self.ctx.now);
        }
        let generation = self.session.tracked.get_generation();
        let Some(episode) = self.get_episode_mut(job) else { return };
        let previous = episode.last_intervention.take();
        let first_started_at = previous.as_ref().map_or(step.started_at, |previous| previous.first_started_at);
        let mut tried_actions = previous.map(|previous| previous.tried_actions).unwrap_or_default();
        tried_actions.extend(job.get_current_action().map(str::to_owned));
        let is_fresh = matches!(effect.get_conversation_change(), ConversationChange::New { .. });
        let is_rewound = matches!(effect.get_conversation_change(), ConversationChange::Rewound { .. });
        episode.last_intervention = Some(InterventionRecord {
            job_id: job.rewind_job_id.unwrap_or(job.id),
            started_at: step.started_at,
            first_started_at,
            tried_actions,
            has_prompted: effect.has_prompted(),
            has_reaped: step.kind == ActionKind::Reap,
            rewind_level_index: is_rewound.then_some(episode.level_index),
            generation,
            replaced_error: step.error_signature.clone().filter(|_| is_fresh).map(|signature| (process, signature)),
        });
    }
}
