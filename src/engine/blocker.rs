//! Finds what prevents a step from starting, and blocks its job.

use super::Job;
use super::context::{Freshness, SessionContext};
use super::job::WaitQueue;
use super::rate_limiter::LimitCounter;
use crate::audit::AuditKind;
use crate::facts::{Fact, Facts, format_duration};
use crate::rules::{ActionKind, Rules, Veto};

const BROKEN_RULES: &str = "broken-rules";

pub(super) struct Blocker {
    name: String,
    pub detail: String,
    cause: BlockerCause,
}

enum BlockerCause {
    Veto,
    Limit(LimitCounter),
    /// The user has been notified once for the whole fleet.
    AlreadyReported,
    /// A scheduling delay, which gets no audit row.
    Scheduling(Option<WaitQueue>),
}

impl Blocker {
    pub const RESPAWN_RULE: &str = "a `before_respawn` rule";

    fn new(name: &str, cause: BlockerCause, detail: impl Into<String>) -> Blocker {
        Blocker { name: name.to_owned(), cause, detail: detail.into() }
    }

    pub fn for_next_pass() -> Blocker {
        Blocker::new("next pass", BlockerCause::Scheduling(None), "the step does not start")
    }

    pub fn for_another_job() -> Blocker {
        Blocker::new("another job", BlockerCause::Scheduling(None), "another job has the session")
    }

    pub fn for_respawn_rule() -> Blocker {
        Blocker::new(Blocker::RESPAWN_RULE, BlockerCause::Scheduling(None), "a `before_respawn` rule is running")
    }

    pub fn for_worker() -> Blocker {
        Blocker::new("a worker", BlockerCause::Scheduling(Some(WaitQueue::Worker)), "every worker is busy")
    }

    /// Returns whether the job only waits for a worker, another job or the next pass.
    pub fn is_scheduling_delay(&self) -> bool {
        matches!(self.cause, BlockerCause::Scheduling(_))
    }

    fn get_queue(&self) -> Option<WaitQueue> {
        match &self.cause {
            BlockerCause::Scheduling(queue) => queue.clone(),
            BlockerCause::Limit(counter) if counter.is_refundable => Some(WaitQueue::Refund(counter.key.clone())),
            _ => None,
        }
    }
}

/// Returns the id and causes of each veto that blocks steps of `kind`, for a caller outside genesis.
pub fn list_vetoes<'r>(
    rules: &'r Rules,
    kind: ActionKind,
    facts: &Facts,
    rules_error: Option<String>,
) -> Vec<(&'r str, String)> {
    let matching = rules.list_active_vetoes(facts).filter(|(_, veto)| veto.blocked_kinds.contains(&kind));
    let vetoes = matching.map(|(id, veto)| (id.as_str(), veto.when.list_causes(facts).join(", ")));
    vetoes.chain(rules_error.map(|cause| (BROKEN_RULES, cause))).collect()
}

/// Describes the active veto `id` with the facts that make it so.
pub(super) fn describe_veto(id: &str, veto: &Veto, facts: &Facts) -> String {
    format!("the veto {id} holds ({})", veto.when.list_causes(facts).join(", "))
}

impl SessionContext<'_> {
    pub(super) fn find_blockers(&self, job: &Job, action: &str, kind: ActionKind) -> Vec<Blocker> {
        let rules = self.ctx.rules;
        let is_target_known = !kind.is_intervention() || (self.facts[Fact::State].is_known() && job.binding.is_some());
        let can_evaluate = match self.freshness {
            Freshness::Current => {
                is_target_known && self.evaluate_when(job, kind).and(self.is_allowed_by_stage(job, kind)).is_some()
            }
            Freshness::Closed => true,
            Freshness::Outdated | Freshness::Unobserved => false,
        };
        if !can_evaluate {
            return vec![Blocker::new("unknown", BlockerCause::Veto, "the session's state is unknown")];
        }
        let mut blockers = Vec::new();
        let is_before_first_intervention = job.rule.is_some() && !job.has_performed();
        // The end of a turn that a `deny` has requested is subject to the vetoes on `deny`.
        let action_kind = rules.get_action_kind(action).unwrap_or(kind);
        for (id, veto) in &rules.vetoes {
            if veto.applies_to_action(action, action_kind)
                && (is_before_first_intervention || !veto.is_rules_only)
                && veto.is_active_in_scope(self.get_scope(), self.facts)
            {
                blockers.push(Blocker::new(id, BlockerCause::Veto, describe_veto(id, veto, self.facts)));
            }
        }
        // A hook reply that precedes an intervention is subject to everything that would block that intervention,
        // except its vetoes.
        let upcoming_kind = self.find_upcoming_intervention(job, kind);
        for counter in self.find_full_counters(job, kind) {
            let detail = format!("{} is full ({} for the {})", counter.name, counter.rate, counter.scope);
            blockers.push(Blocker::new(&counter.name.to_string(), BlockerCause::Limit(counter), detail));
        }
        let kind = upcoming_kind.unwrap_or(kind);
        if !kind.is_passive() && kind != ActionKind::Inject && !job.is_dry_run && self.ctx.input.rules_error.is_some() {
            blockers.push(Blocker::new(BROKEN_RULES, BlockerCause::AlreadyReported, "the rule files do not load"));
        }
        if kind.is_intervention() && job.rule.as_ref().is_some_and(|id| self.fleet.stopped_rules.contains_key(id)) {
            blockers.push(Blocker::new("fleet-stop", BlockerCause::Veto, "the rule is stopped for all sessions"));
        }
        blockers
    }

    /// Blocks `job` on `blockers`. Each blocker is audited once per step, and a long wait is escalated once.
    pub(super) fn block_job(&mut self, job: &mut Job, blockers: Vec<Blocker>) {
        let queue =
            blockers.iter().map(Blocker::get_queue).collect::<Option<Vec<_>>>().and_then(|mut queues| queues.pop());
        if queue == Some(WaitQueue::Worker) {
            self.queue_session();
        }
        job.set_blocked(blockers.iter().map(|blocker| blocker.name.clone()).collect(), queue);
        self.record_blockers(job);
        for Blocker { name, cause, detail } in &blockers {
            if job.get_or_start_wait(self.ctx.now).mark_audited(name) && !matches!(cause, BlockerCause::Scheduling(_)) {
                let audit_kind =
                    if matches!(cause, BlockerCause::Limit(_)) { AuditKind::RateLimited } else { AuditKind::Parked };
                self.add_audit_row(audit_kind, job.rule.as_ref(), job.get_current_action(), detail);
            }
            if let BlockerCause::Limit(counter @ LimitCounter { is_latching: true, .. }) = cause {
                job.get_or_start_wait(self.ctx.now).is_escalated = true;
                if self.latch_counter(counter) {
                    let suffix =
                        format!("This keeps happening: {detail}. See why in `genesis log`, then run `genesis resume`.");
                    self.escalate_to_user(job.rule.as_ref(), &job.reason, &suffix);
                }
            }
        }
        if let Some(blocker) = blockers.iter().find(|blocker| !matches!(blocker.cause, BlockerCause::AlreadyReported)) {
            self.escalate_if_stuck(job, blocker);
        }
    }

    /// Escalates a wait that has lasted `held_too_long`, unless the user's rules withhold escalations.
    fn escalate_if_stuck(&mut self, job: &mut Job, Blocker { detail, cause, .. }: &Blocker) {
        let rules = self.ctx.rules;
        let escalate_action =
            job.get_current_action().filter(|action| rules.get_action_kind(action) == Some(ActionKind::Escalate));
        // A veto whose condition is unknown does not count, because it could withhold a notification forever.
        let is_vetoed = rules.vetoes.values().any(|veto| {
            veto.applies_to_action(escalate_action.unwrap_or("escalate"), ActionKind::Escalate)
                && self.is_true(&veto.when)
        });
        if is_vetoed && escalate_action.is_none() {
            return;
        }
        // The step itself notifies later. Its wait is still marked, which ends a headless run.
        let is_withheld = escalate_action.is_some() && (is_vetoed || matches!(cause, BlockerCause::Limit(_)));
        let is_silent = job.is_dry_run && self.get_rule(job).is_none_or(|rule| rule.message.is_none());
        let wait = job.get_or_start_wait(self.ctx.now);
        let wait_duration = self.ctx.now - wait.started_at;
        let stuck_for = wait_duration.min(self.facts[Fact::QuietFor].as_duration().unwrap_or(wait_duration));
        if stuck_for >= self.ctx.rules.settings.held_too_long
            && !is_silent
            && !std::mem::replace(&mut wait.is_escalated, true)
            && !is_withheld
        {
            let action = job.get_current_action().unwrap_or_default();
            let wait_text = format_duration(wait_duration);
            let advice = job.effects.format_sentence() + self.get_user_advice();
            let suffix = format!("The step {action} has been blocked for {wait_text}: {detail}. {advice}");
            self.escalate_to_user(job.rule.as_ref(), &job.reason, &suffix);
        }
    }
}
