//! The rate limit counters that apply to a step.

use super::Job;
use super::context::SessionContext;
use super::counter_key::{CounterKey, LimitName};
use super::rate_limiter::{LimitCounter, LimitScope, RateLimiter};
use crate::facts::Time;
use crate::rules::{ActionKind, Rate, RateLimitConfig};
use crate::step::StepPhase;

impl LimitCounter {
    fn new(job: &Job, name: LimitName, rate: Rate) -> LimitCounter {
        let key = CounterKey::new(&name, job.is_dry_run, None);
        LimitCounter { key, name, rate, scope: LimitScope::Session, is_latching: false, is_refundable: false }
    }

    fn is_shared(&self) -> bool {
        self.scope != LimitScope::Session
    }
}

impl SessionContext<'_> {
    /// Returns the kind of the intervention for which a step of `kind` asks the agent to stop.
    pub(super) fn find_upcoming_intervention(&self, job: &Job, kind: ActionKind) -> Option<ActionKind> {
        job.find_next_intervention(self.ctx.rules)
            .map(|(_, upcoming_kind)| upcoming_kind)
            .filter(|_| kind.is_delivered_by_hook())
    }

    /// Returns whether the rule's own `limit` counts this step: the first that is not passive, or the very first if all
    /// are.
    pub(super) fn is_counted_step(&self, job: &Job, kind: ActionKind) -> bool {
        !kind.is_passive() || job.iter_kinds(self.ctx.rules).all(ActionKind::is_passive)
    }

    /// Returns the full counters of the step, and those of the intervention for which it asks the agent to stop.
    pub(super) fn find_full_counters(&self, job: &Job, kind: ActionKind) -> Vec<LimitCounter> {
        let mut counters = self.list_counters(job, kind);
        counters.retain(|counter| self.is_counter_full(counter, false));
        if let Some(upcoming_kind) = self.find_upcoming_intervention(job, kind) {
            let upcoming_counters = self.list_limit_counters(job, upcoming_kind).into_iter();
            counters.extend(upcoming_counters.filter(|counter| self.is_counter_full(counter, true)));
        }
        counters
    }

    /// Returns the times at which a counter that blocks `job` may stop being full.
    pub(crate) fn list_slot_expiries(&self, job: &Job) -> Vec<Time> {
        let kind = job.get_current_action().and_then(|action| self.ctx.rules.get_action_kind(action));
        let counters = kind.map(|kind| self.find_full_counters(job, kind)).unwrap_or_default();
        counters.iter().flat_map(|counter| self.get_rate_limiter(counter).iter_expiries(counter)).collect()
    }

    fn get_rate_limiter(&self, counter: &LimitCounter) -> &RateLimiter {
        if counter.is_shared() { &self.fleet.rate_limiter } else { &self.session.rate_limiter }
    }

    fn is_counter_full(&self, counter: &LimitCounter, is_upcoming: bool) -> bool {
        let (mut rate, now) = (counter.rate, self.ctx.now);
        let rate_limiter = self.get_rate_limiter(counter);
        // A turn can take long to end. In a refundable counter, its reservation blocks no intervention, and blocks no
        // other `end-turn` once a slot has been released.
        let counts_reservations =
            !counter.is_refundable || (is_upcoming && !rate_limiter.has_recent_release(&counter.key, rate, now));
        if counter.is_shared() && counts_reservations {
            let own_key = &self.session.tracked.identity.key;
            let reservations = self.fleet.reservations.iter();
            let reserved_count =
                reservations.filter(|(key, keys)| *key != own_key && keys.contains(&counter.key)).count();
            rate.count = rate.count.saturating_sub(reserved_count);
        }
        rate_limiter.is_full(&counter.key, rate, now)
            || (counter.is_latching && rate_limiter.latched.contains(&CounterKey::new(&counter.name, false, None)))
    }

    /// Acquires a slot in each counter of the step. `Prepare` acquires too, so that no more steps are prepared than may
    /// be performed.
    pub(super) fn acquire_slots(&mut self, job: &Job, kind: ActionKind, phase: StepPhase) {
        let now = self.ctx.now;
        for counter in self.list_counters(job, kind) {
            self.get_rate_limiter_mut(&counter).acquire_slot(&counter, (job.id, job.start_count), now);
        }
        let key = &self.session.tracked.identity.key;
        if kind.is_intervention() && !job.is_dry_run && phase == StepPhase::Perform {
            self.fleet.reservations.remove(key);
        } else if let Some(upcoming_kind) = self.find_upcoming_intervention(job, kind).filter(|_| !job.is_dry_run) {
            // The agent is about to be stopped, so its respawn must not be refused.
            let counters = self.list_limit_counters(job, upcoming_kind).into_iter().filter(LimitCounter::is_shared);
            self.fleet.reservations.insert(key.clone(), counters.map(|counter| counter.key).collect());
        }
    }

    /// Cancels the slots of the latest step of `job`, which had no effect.
    pub(super) fn cancel_slots(&mut self, job: &Job, kind: ActionKind) {
        self.session.rate_limiter.cancel_slots((job.id, job.start_count));
        self.fleet.rate_limiter.cancel_slots((job.id, job.start_count));
        if kind.is_delivered_by_hook()
            && self.session.pending_replies.iter().all(|pending| pending.job_id != Some(job.id))
        {
            self.fleet.reservations.remove(&self.session.tracked.identity.key);
        }
    }

    pub(super) fn release_reservation(&mut self) {
        if self.session.jobs.iter().all(|job| job.is_dry_run || job.find_next_intervention(self.ctx.rules).is_none()) {
            self.fleet.reservations.remove(&self.session.tracked.identity.key);
        }
    }

    /// Latches `counter`. Returns `false` if it was already latched.
    pub(super) fn latch_counter(&mut self, counter: &LimitCounter) -> bool {
        self.get_rate_limiter_mut(counter).latched.insert(counter.key.clone())
    }

    fn get_rate_limiter_mut(&mut self, counter: &LimitCounter) -> &mut RateLimiter {
        if counter.is_shared() { &mut self.fleet.rate_limiter } else { &mut self.session.rate_limiter }
    }

    /// Returns the counter of the rule's own `limit`, if it applies, and those of the `[limit.NAME]` tables.
    fn list_counters(&self, job: &Job, kind: ActionKind) -> Vec<LimitCounter> {
        let rule_rate = self
            .get_rule(job)
            .and_then(|rule| rule.limit)
            .filter(|_| job.counts_against_rule_limit && self.is_counted_step(job, kind));
        let rule_counter = rule_rate
            .zip(job.rule.as_ref())
            .map(|(rate, id)| LimitCounter::new(job, LimitName::Rule(id.clone()), rate));
        rule_counter.into_iter().chain(self.list_limit_counters(job, kind)).collect()
    }

    fn list_limit_counters(&self, job: &Job, kind: ActionKind) -> Vec<LimitCounter> {
        let mut counters = Vec::new();
        let account = self.session.tracked.get_account();
        let intervention = job.find_next_intervention(self.ctx.rules).filter(|_| kind.is_intervention());
        let action = intervention.map(|(action, _)| action).or(job.get_current_action()).unwrap_or_default();
        let is_applicable =
            |limit: &RateLimitConfig| limit.applies_to_step(job.rule.as_ref(), action, kind, self.facts);
        for (id, limit) in self.ctx.rules.limits.iter().filter(|(_, limit)| is_applicable(limit)) {
            let rates = [limit.per_session, limit.per_account, limit.per_fleet];
            for (rate, scope) in rates.into_iter().zip([LimitScope::Session, LimitScope::Account, LimitScope::Fleet]) {
                let Some(mut counter) = rate.map(|rate| LimitCounter::new(job, LimitName::Table(id.clone()), rate))
                else {
                    continue;
                };
                if scope == LimitScope::Account {
                    counter.key = CounterKey::new(&counter.name, job.is_dry_run, Some(account));
                }
                let is_refundable = limit.releases_on_success && scope != LimitScope::Session && !job.is_dry_run;
                if is_refundable
                    && job.rewind_job_id.is_some_and(|job_id| self.fleet.rate_limiter.has_slot(&counter.key, job_id))
                {
                    continue;
                }
                counters.push(LimitCounter {
                    scope,
                    is_latching: limit.is_latching && !job.is_dry_run,
                    is_refundable,
                    ..counter
                });
            }
        }
        counters
    }
}
