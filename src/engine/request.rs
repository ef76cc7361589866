//! Starts a step, and builds its request.

use super::context::{NEEDS_USER_ADVICE, SessionContext};
use super::event::set_event_facts;
use super::job::{ActiveStep, JobCause, JobState};
use super::{DecisionTrigger, Job};
use crate::audit::AuditKind;
use crate::derive::has_no_user_draft;
use crate::facts::{Fact, Facts, hash_without_whitespace};
use crate::rules::{Action, ActionKind, RespawnAction};
use crate::step::{
    self, FirstPrompt, InjectOperation, RespawnOperation, RespawnPhase, StepOperation, StepPhase, StepRequest,
    step_failure,
};

impl SessionContext<'_> {
    pub(super) fn find_obstacle(&self, action: &str) -> Option<String> {
        let is_resumable = self.session.tracked.is_resumable(self.facts);
        let action = self.ctx.rules.actions.get(action)?;
        step::find_obstacle(self.ctx.rules, action, self.facts, is_resumable).map(|failure| failure.message)
    }

    pub(super) fn lacks_worker(&self, job: &Job, kind: ActionKind) -> bool {
        let busy_count = self.ctx.input.busy_worker_count + self.output.step_requests.len();
        let is_late = matches!(self.ctx.trigger, DecisionTrigger::Hook { is_late: true });
        let needs_worker = !job.is_dry_run && kind != ActionKind::Escalate;
        needs_worker && (busy_count >= self.ctx.rules.settings.workers.get() || is_late)
    }

    /// Returns whether the step needs a `Prepare` phase. An agent is stopped only for a respawn that is known to be
    /// possible. Where genesis cannot type, no respawn is possible, and the notice prepares the agent for a manual
    /// restart.
    pub(super) fn needs_preparation(&self, job: &Job, kind: ActionKind) -> bool {
        let stops_agent =
            kind == ActionKind::EndTurn || (kind == ActionKind::Inject && self.facts.has_value(Fact::CanType, true));
        let upcoming_kind = self.find_upcoming_intervention(job, kind);
        kind.is_irreversible() || (stops_agent && upcoming_kind.is_some_and(ActionKind::is_irreversible))
    }

    /// Starts the current step of `job`. A dry run or an escalation completes at once, and any other step is requested.
    pub(super) fn start_step(&mut self, job: &mut Job, kind: ActionKind) {
        let is_unprepared = self.needs_preparation(job, kind) && job.state != JobState::Prepared && !job.is_dry_run;
        let phase = if is_unprepared { StepPhase::Prepare } else { StepPhase::Perform };
        job.start_count += 1;
        self.acquire_slots(job, kind, phase);
        let action = job.get_current_action().unwrap_or_default();
        if job.is_dry_run {
            let warning = self.find_obstacle(action).map(|cause| format!(", which would fail: {cause}"));
            let detail = format!("would run {action}{}", warning.unwrap_or_default());
            self.complete_step(job, kind, AuditKind::DryRun, detail);
        } else if kind == ActionKind::Escalate {
            self.run_escalate_step(job);
        } else {
            let step = self.build_active_step(action, kind, phase);
            self.save_original_facts(job, kind);
            self.request_step(job, step);
        }
    }

    fn run_escalate_step(&mut self, job: &mut Job) {
        let needs_user = self.get_rule(job).is_none_or(|rule| !rule.reports_success);
        let mut message = job.reason.clone();
        if let Some(episode) = self.get_episode_mut(job) {
            episode.is_escalated |= needs_user;
            if let Some(intervention) = &episode.last_intervention {
                let actions = Vec::from_iter(intervention.tried_actions.iter().cloned()).join(", ");
                message += &format!(" genesis tried {actions}, which did not help. {NEEDS_USER_ADVICE}");
            }
        }
        self.complete_step(job, ActionKind::Escalate, AuditKind::Escalated, message);
    }

    fn build_active_step(&self, action: &str, kind: ActionKind, phase: StepPhase) -> ActiveStep {
        let (tracked, facts) = (&self.session.tracked, &*self.facts);
        let is_resume = match self.ctx.rules.actions.get(action) {
            Some(Action::Respawn(respawn)) => {
                respawn.reopen
                    || (respawn.resume && tracked.is_resumable(facts))
                    || (respawn.rewind && step::can_rewind(facts))
            }
            _ => false,
        };
        ActiveStep {
            kind,
            phase,
            started_at: self.ctx.now,
            error_signature: facts[Fact::ErrorSignature].as_text().filter(|text| !text.is_empty()).map(str::to_owned),
            previous_draft_hash: tracked.get_typed_hash(),
            had_no_user_draft: has_no_user_draft(facts),
            replaced_conversation: (kind == ActionKind::Respawn).then(|| tracked.describe_conversation(facts).into()),
            is_restore: facts.is_cut_off(),
            is_resume,
            withdrawal_reason: None,
        }
    }

    /// Adds the request for `step` to the output, and marks `job` as running.
    pub(super) fn request_step(&mut self, job: &mut Job, step: ActiveStep) {
        let mut facts = self.facts.clone();
        if let JobCause::Hook { event, source, tool, tool_call, .. } = &job.cause {
            set_event_facts(&mut facts, *event, source, tool, tool_call.as_ref());
        }
        let action_to_prepare = job.find_next_intervention(self.ctx.rules).filter(|_| step.phase == StepPhase::Prepare);
        let action =
            action_to_prepare.map(|(action, _)| action).or(job.get_current_action()).unwrap_or_default().to_owned();
        let Some(operation) = self.build_operation(job, &step, &action, &facts) else {
            return self
                .fail_job(job, &step_failure!(ActionUndefined, "the action `{action}` is no longer in the rules"));
        };
        let can_reopen = self.get_rule(job).is_some_and(|rule| self.ctx.rules.can_reopen(rule));
        let tracked = &mut self.session.tracked;
        let own_draft = tracked.get_own_draft();
        match &operation {
            StepOperation::Respawn(respawn) if step.phase == StepPhase::Perform => {
                tracked.is_handoff_typed = respawn.first_prompt != FirstPrompt::DeliveredByHook;
                tracked.record_respawn_start(&respawn.action, can_reopen, &facts);
            }
            // Recorded before typing, because genesis may be killed before it learns whether the text was sent.
            StepOperation::Nudge { text, .. } | StepOperation::Compact { command: text } if !text.is_empty() => {
                tracked.set_typed_hash(Some(hash_without_whitespace(text)));
            }
            _ => {}
        }
        self.output.step_requests.push(StepRequest {
            job_id: job.id,
            action,
            operation,
            target: tracked.identity.clone(),
            facts,
            reason: job.reason.clone(),
            inherited_handoff: tracked.inherited_handoff.clone(),
            own_draft,
        });
        job.set_running(self.ctx.input.runner, step);
        self.update_entry(job, |entry| entry.held_by.clear());
    }

    /// Builds the operation of `step` from the action `action_id`. Returns `None` if the rules no longer define it as an
    /// action that can be performed.
    fn build_operation(&self, job: &Job, step: &ActiveStep, action_id: &str, facts: &Facts) -> Option<StepOperation> {
        let rules = self.ctx.rules;
        let tracked = &self.session.tracked;
        let action = rules.actions.get(action_id)?;
        let render_text = || step::render_typed_text(rules, action, facts).unwrap_or_default();
        Some(match action {
            Action::Escalate => return None,
            Action::Flush => StepOperation::Flush,
            Action::Heartbeat(heartbeat) => StepOperation::Heartbeat(heartbeat.clone()),
            Action::Backup { retention_count } => StepOperation::Backup { retention_count: *retention_count },
            Action::Inject(inject) => StepOperation::Inject(Box::new(InjectOperation {
                action: inject.clone(),
                previous_transcript: match &job.cause {
                    JobCause::Hook { previous_transcript, .. } => previous_transcript.clone(),
                    _ => tracked.get_previous_transcript().cloned(),
                },
                is_handoff_typed: tracked.is_handoff_typed && tracked.inherited_handoff.is_some(),
            })),
            Action::EndTurn(_) | Action::Deny(_) if job.cause == JobCause::IgnoredEndTurn => {
                StepOperation::EndTurnByKey
            }
            Action::Deny(_) => return None,
            Action::EndTurn(end_turn) => StepOperation::EndTurnByHook { reason: end_turn.text.render(facts) },
            Action::Interrupt => StepOperation::Interrupt,
            Action::Nudge(nudge) => StepOperation::Nudge { text: render_text(), quote: nudge.quote.render(facts) },
            Action::Compact => StepOperation::Compact { command: render_text() },
            Action::Choose { labels } => StepOperation::Choose { labels: labels.clone() },
            Action::Respawn(respawn) => {
                let is_suspended = matches!(job.state, JobState::Suspended { .. });
                let has_timed_out = self.ctx.now - step.started_at > rules.settings.held_too_long;
                StepOperation::Respawn(Box::new(RespawnOperation {
                    action: respawn.clone(),
                    phase: RespawnPhase::new(step.phase, is_suspended && has_timed_out),
                    first_prompt: self.select_first_prompt(job, respawn, facts),
                    is_resumable: tracked.is_resumable(facts),
                    refusal: job.refusal.clone(),
                }))
            }
            Action::Reap => StepOperation::Reap(step.phase),
            Action::Check { timeout } => StepOperation::Check { timeout: *timeout },
            Action::Run(run) => StepOperation::Run(run.clone()),
        })
    }

    fn select_first_prompt(&self, job: &Job, action: &RespawnAction, facts: &Facts) -> FirstPrompt {
        if action.trial {
            FirstPrompt::StandBy
        } else if action.reopen || self.should_continue_work(job) {
            FirstPrompt::Continue
        } else if self.ctx.rules.can_inject_handoff(facts) && !job.must_type_handoff {
            FirstPrompt::DeliveredByHook
        } else {
            FirstPrompt::StandBy
        }
    }

    /// Returns whether the successor is told to continue the work. A job that asks the agent to stop uses the current
    /// state, because the agent may have finished before it was asked.
    fn should_continue_work(&self, job: &Job) -> bool {
        let tracked = &self.session.tracked;
        if self.facts.has_value(Fact::Headless, true) {
            // A headless run has no user to wait for.
            true
        } else if job.iter_kinds(self.ctx.rules).any(ActionKind::is_delivered_by_hook) {
            tracked.is_unfinished(self.facts) || tracked.was_asked_to_stop()
        } else {
            job.should_continue
        }
    }
}
