//! Advances jobs from step to step until they end.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Job;
use super::blocker::Blocker;
use super::context::{Freshness, SessionContext};
use super::job::{JobCause, JobProgress, JobState};
use crate::audit::AuditKind;
use crate::facts::{Fact, JobId, ProcessId, RuleId};
use crate::rules::{ActionKind, Rule, Stage};

impl SessionContext<'_> {
    pub(super) fn create_job(&mut self, actions: Vec<String>, reason: String) -> Job {
        self.fleet.last_job_id = self.fleet.last_job_id.next();
        let binding = Some(self.get_binding());
        let should_continue = self.session.tracked.is_unfinished(self.facts);
        Job { id: self.fleet.last_job_id, actions, reason, binding, should_continue, ..Job::default() }
    }

    pub(super) fn create_rule_job(
        &mut self,
        rule_id: &RuleId,
        rule: &Rule,
        stage: Stage,
        actions: Vec<String>,
        reason: String,
    ) -> Job {
        let job = self.create_job(actions, reason);
        Job { rule: Some(rule_id.to_owned()), is_dry_run: stage != Stage::Live, priority: rule.priority, ..job }
    }

    fn get_binding(&self) -> (ProcessId, u32) {
        (self.session.tracked.identity.process, self.session.tracked.get_generation())
    }

    pub(super) fn take_job(&mut self, predicate: impl Fn(&Job) -> bool) -> Option<Job> {
        let index = self.session.jobs.iter().position(predicate)?;
        Some(self.session.jobs.remove(index))
    }

    /// Advances the jobs that satisfy `predicate`: live jobs first, then by priority, then by age.
    pub(super) fn advance_jobs(&mut self, predicate: impl Fn(&Job) -> bool) {
        let jobs = self.session.jobs.iter().filter(|job| predicate(job));
        for (.., id) in BTreeSet::from_iter(jobs.map(|job| (job.is_dry_run, Reverse(job.priority), job.id))) {
            self.advance_job(id);
        }
    }

    /// Advances job `job_id` until it starts a step, is blocked or ends.
    pub(super) fn advance_job(&mut self, job_id: JobId) {
        let Some(mut job) = self.take_job(|job| job.id == job_id && job.get_active_step().is_none()) else { return };
        self.renew_end_of_turn(&mut job);
        while let Some(action) = job.get_current_action().map(str::to_owned) {
            match &job.state {
                JobState::Ended { withdrawal_reason: Some(reason) } => return self.withdraw_job(job.clone(), reason),
                JobState::Ended { withdrawal_reason: None } => break,
                _ => {}
            }
            let Some(kind) = self.ctx.rules.get_action_kind(&action) else {
                return self.withdraw_job(job, "the action was removed");
            };
            // The request to end the turn may have come from a `deny` action.
            let kind = if job.cause == JobCause::IgnoredEndTurn { ActionKind::EndTurn } else { kind };
            if !kind.is_passive() {
                self.facts.use_stable_counts();
            }
            if let Some(reason) = self.find_withdrawal_reason(&mut job, kind) {
                return self.withdraw_job(job, reason);
            }
            let has_no_target = (kind == ActionKind::Choose && self.facts.has_value(Fact::WaitingFor, ""))
                || (self.ctx.rules.is_reopening(&action) && self.facts.has_value(Fact::Predecessor, ""));
            if has_no_target && self.freshness == Freshness::Current && job.rule.is_some() {
                job.advance_step();
                continue;
            }
            if let Some(cause) = self.find_skip_reason(&job, &action) {
                return self.skip_level(job, &cause);
            }
            let mut blockers = self.collect_blockers(&mut job, &action, kind);
            if kind == ActionKind::Respawn {
                self.wait_for_respawn_rules(&mut job, &mut blockers);
            }
            if blockers.is_empty() {
                self.start_step(&mut job, kind);
            } else if let Some(blocker) =
                blockers.iter().find(|candidate| job.has_undelivered_handoff && !candidate.is_scheduling_delay())
            {
                // After a wait, the restart could discard work that the user has started since.
                return self.withdraw_job(job, &blocker.detail);
            } else {
                self.block_job(&mut job, blockers);
            }
            if job.state != JobState::Ready {
                return self.session.jobs.push(job);
            }
        }
        self.finish_job(job);
    }

    /// Returns everything that blocks the current step of `job`, including scheduling delays. Opens the job's history
    /// entry, unless it waits for another job.
    fn collect_blockers(&mut self, job: &mut Job, action: &str, kind: ActionKind) -> Vec<Blocker> {
        if self.must_defer_to_pass(job, kind) {
            self.open_entry(job);
            self.output.should_wake = true;
            return vec![Blocker::for_next_pass()];
        }
        let blockers = self.find_blockers(job, action, kind);
        if !self.admit_job(job, blockers.is_empty()) && !kind.is_passive() {
            return vec![Blocker::for_another_job()];
        }
        self.open_entry(job);
        if blockers.is_empty() && self.lacks_worker(job, kind) { vec![Blocker::for_worker()] } else { blockers }
    }

    /// Returns whether the step must be left to a pass. A hook runs only fast, harmless steps, and no intervention runs
    /// in the agent's process tree.
    fn must_defer_to_pass(&self, job: &Job, kind: ActionKind) -> bool {
        let input = self.ctx.input;
        let can_run_in_hook = kind.is_passive()
            || kind == ActionKind::Deny
            || (kind.is_delivered_by_hook() && !self.needs_preparation(job, kind));
        let is_intervention = kind.is_intervention() || job.cause == JobCause::IgnoredEndTurn;
        (input.is_inside_agent && is_intervention) || (input.hook_report.is_some() && !can_run_in_hook)
    }

    fn find_withdrawal_reason(&mut self, job: &mut Job, kind: ActionKind) -> Option<&'static str> {
        if self.freshness == Freshness::Current && !self.session.tracked.is_terminated() {
            job.binding.get_or_insert(self.get_binding());
        }
        let has_changed = job.find_next_intervention(self.ctx.rules).is_some()
            && job.binding.is_some_and(|binding| binding != self.get_binding());
        let has_expired = job.cause == JobCause::IgnoredEndTurn && !self.has_pending_end_of_turn();
        Some(match self.freshness {
            Freshness::Closed if kind.is_intervention() || !job.has_performed() => "the session is gone",
            _ if job.rule.is_some() && self.is_paused() && !kind.is_passive() => self.get_pause_reason(),
            Freshness::Current if has_changed => "the agent or its conversation has changed",
            Freshness::Current if has_expired => "the request to end the turn has expired",
            Freshness::Current if self.evaluate_when(job, kind) == Some(false) => "the condition is no longer true",
            Freshness::Current if self.is_allowed_by_stage(job, kind) == Some(false) => {
                "the rule is no longer live here"
            }
            _ => return None,
        })
    }

    /// Evaluates the rule's `when` where it applies: before the job starts, after a wait, and before an intervention.
    /// Returns `Some(true)` elsewhere, and `None` if it is unknown. The job's own changes do not make it false.
    pub(super) fn evaluate_when(&self, job: &Job, kind: ActionKind) -> Option<bool> {
        let is_applicable = !job.has_performed()
            && !job.has_undelivered_handoff
            && !matches!(job.cause, JobCause::Hook { .. })
            && (job.step_index == 0 || job.wait.is_some() || kind.is_intervention())
            && !self.is_needed_without_own_changes(job);
        let Some(rule) = self.get_rule(job).filter(|_| is_applicable) else { return Some(true) };
        if self.is_until_true(rule) { Some(false) } else { rule.when.evaluate_condition(self.facts) }
    }

    /// Returns whether the rule's stage still allows the step. The canary condition can change while the job waits.
    pub(super) fn is_allowed_by_stage(&self, job: &Job, kind: ActionKind) -> Option<bool> {
        let Some(rule) = self.get_rule(job).filter(|_| kind.is_intervention() && !job.is_dry_run) else {
            return Some(true);
        };
        self.ctx.rules.resolve_stage(rule, self.facts).map(|stage| stage == Stage::Live)
    }

    /// Returns why `action` is impossible, if a later level has an intervention that is possible. Otherwise the step is
    /// left to fail.
    fn find_skip_reason(&mut self, job: &Job, action: &str) -> Option<String> {
        let (rule, level_index) = (self.get_rule(job)?, self.get_episode_mut(job)?.level_index);
        let is_intervention =
            |action: &str| self.ctx.rules.get_action_kind(action).is_some_and(ActionKind::is_intervention);
        let cause =
            self.find_obstacle(action).filter(|_| is_intervention(action) && self.freshness == Freshness::Current)?;
        let mut later_actions = rule.levels.iter().skip(level_index + 1).flat_map(|level| &level.actions);
        later_actions.any(|action| is_intervention(action) && self.find_obstacle(action).is_none()).then_some(cause)
    }

    /// Returns whether `job` may proceed, given that a session has one intervening job at a time. A live job ignores
    /// dry runs and, if it `can_run`, displaces a blocked job of lower rank.
    fn admit_job(&mut self, job: &mut Job, can_run: bool) -> bool {
        let rules = self.ctx.rules;
        if job.progress > JobProgress::New {
            return true;
        }
        let is_conflicting = |other: &Job| {
            other.progress > JobProgress::New
                && other.find_next_intervention(rules).is_some()
                && (job.is_dry_run || !other.is_dry_run)
        };
        if let Some((action, kind)) = job.find_next_intervention(rules) {
            // A job that ends the turn removes the blockers of its own intervention.
            let ends_turn =
                job.get_current_action().and_then(|action| rules.get_action_kind(action)) == Some(ActionKind::EndTurn);
            let can_run = can_run && (ends_turn || self.find_blockers(job, action, kind).is_empty());
            let is_preemptible = |kind| rules.settings.preemptible_kinds.contains(&kind);
            let ranks_lower = |other: &Job| {
                let has_preemptible_step =
                    other.find_next_intervention(rules).is_some_and(|(_, kind)| is_preemptible(kind));
                other.priority < job.priority || (other.rule.is_some() && has_preemptible_step && !is_preemptible(kind))
            };
            let can_displace =
                |other: &Job| can_run && !job.is_dry_run && other.get_active_step().is_none() && ranks_lower(other);
            if self.session.jobs.iter().any(|other| is_conflicting(other) && !can_displace(other)) {
                return false;
            }
            let displaced_jobs = Vec::from_iter(self.session.jobs.extract_if(.., |other| is_conflicting(other)));
            for mut displaced in displaced_jobs {
                job.inherit_effects(&mut displaced, rules);
                let reason = format!("{} takes precedence", job.rule.as_deref().unwrap_or("a manual job"));
                self.withdraw_job(displaced, &reason);
            }
        }
        job.progress = JobProgress::Admitted;
        true
    }

    pub(super) fn complete_step(&mut self, job: &mut Job, kind: ActionKind, outcome: AuditKind, detail: String) {
        // A reply is audited when it is delivered.
        if job.is_dry_run || job.cause == JobCause::IgnoredEndTurn || !kind.is_delivered_by_hook() {
            self.add_audit_row(outcome, job.rule.as_ref(), job.get_current_action(), &detail);
        }
        self.record_step(job, outcome, detail);
        job.counts_against_rule_limit &= !self.is_counted_step(job, kind);
        if kind.is_intervention() {
            job.progress = JobProgress::Performed;
        }
        // A hook reply that precedes an intervention is dropped with its job, so only its delivery is an effect.
        let is_final_reply = kind.is_delivered_by_hook() && job.find_next_intervention(self.ctx.rules).is_none();
        if !job.is_dry_run && (kind.is_intervention() || kind == ActionKind::Run || is_final_reply) {
            job.record_effect(&job.actions[job.step_index].clone(), self.ctx.now);
        }
        job.advance_step();
    }

    /// Cancels job `job_id`. Returns `true` if it was withdrawn at once, and `false` if it has a step in progress or
    /// does not exist.
    pub(super) fn cancel_job(&mut self, job_id: JobId, reason: &str) -> bool {
        if let Some(job) = self.session.jobs.iter_mut().find(|job| job.id == job_id) {
            job.request_withdrawal(reason);
        }
        let Some(job) = self.take_job(|job| job.id == job_id && job.get_active_step().is_none()) else { return false };
        self.withdraw_job(job, reason);
        true
    }

    /// Withdraws `job`. Unless it has intervened or run a command, its level is not consumed, and an open episode
    /// retries that level.
    pub(super) fn withdraw_job(&mut self, job: Job, reason: &str) {
        let consumes_level = job.has_performed() || job.effects.has_run_command(self.ctx.rules);
        self.drop_job(job, reason, consumes_level);
    }

    fn skip_level(&mut self, job: Job, cause: &str) {
        self.drop_job(job, &format!("{cause}, so the rule skips to its next level"), true);
    }

    fn drop_job(&mut self, mut job: Job, reason: &str, consumes_level: bool) {
        self.add_audit_row(AuditKind::Withdrawn, job.rule.as_ref(), job.get_current_action(), reason);
        self.record_step(&mut job, AuditKind::Withdrawn, reason.to_owned());
        if job.has_undelivered_handoff {
            self.report_undelivered_handoff(&job, reason);
        } else {
            self.report_unfinished_job(&job, reason);
        }
        let (rule, now) = (self.get_rule(&job), self.ctx.now);
        match self.get_episode_mut(&job) {
            Some(episode) if consumes_level => episode.advance_level(rule, now),
            Some(episode) => episode.retry_level(),
            None => {}
        }
        self.close_entry(job);
    }

    /// Notifies the user that the respawn of `job` has stopped for `cause`, between its first input and the handoff.
    pub(super) fn report_undelivered_handoff(&mut self, job: &Job, cause: &str) {
        let mut message = format!(
            "{}genesis has started to replace the conversation, and cannot continue because {cause}. \
             The agent may be without its instructions.",
            job.effects.format_sentence()
        );
        if let Some(path) = self.session.tracked.get_handoff_path() {
            message += &format!(" Its handoff is {}.", path.display());
        }
        let detail = format!("{} {message}", job.reason);
        self.add_audit_row(AuditKind::Escalated, job.rule.as_ref(), None, detail).is_one_off = true;
        if let Some(episode) = self.get_episode_mut(job) {
            episode.is_escalated = true;
        }
    }

    /// Ends `job`, which has failed or completed its last step, and advances its episode to the next level.
    fn finish_job(&mut self, job: Job) {
        let (rule, now) = (self.get_rule(&job), self.ctx.now);
        let has_failed = job.state == JobState::Ended { withdrawal_reason: None };
        if !has_failed && !job.is_dry_run && job.cause != JobCause::IgnoredEndTurn {
            self.session.failures.remove(job.rule.as_deref().unwrap_or_default());
        }
        if job.is_dry_run
            && let Some((rule_id, rule)) = job.rule.as_ref().zip(rule)
            && rule.message.is_some()
        {
            self.report_dry_run(&job, rule_id, rule);
        }
        if let Some(episode) = self.get_episode_mut(&job) {
            episode.advance_level(rule, now);
        }
        self.close_entry(job);
    }

    /// Notifies the user of what `job` would have run, once per episode or, without one, per conversation.
    fn report_dry_run(&mut self, job: &Job, rule_id: &RuleId, rule: &Rule) {
        let command =
            if rule.stage == Stage::Canary { "init --act-on all".into() } else { format!("rollout promote {rule_id}") };
        let suffix = format!(
            "This is a dry run here: genesis would have run {}. To let it act, run `genesis {command}`.",
            job.actions.join(", ")
        );
        if job.cause != JobCause::Direct {
            self.escalate_once_per_conversation(rule_id, &job.reason, &suffix);
        } else if let Some(episode) = self.get_episode_mut(job)
            && !std::mem::replace(&mut episode.is_escalated, true)
        {
            self.escalate_to_user(Some(rule_id), &job.reason, &suffix);
        }
    }
}
