//! Computes `Decision::deadline`: the earliest time at which a pass can have an effect if no observation changes.
//!
//! A deadline may be early, which costs one pass. Each timeout in `engine`, `derive` and `decide` needs a line here,
//! and the invariant tests fail if a pass before the deadline has an effect.

use crate::derive::to_wall_time;
use crate::engine::{
    DecideContext, Decision, DecisionTrigger, EngineState, Episode, EpisodeState, Freshness, Job, PassScope,
    SessionContext,
};
use crate::expr::Expr;
use crate::facts::{Fact, Facts, SignedDuration, Time};
use crate::rules::{Rule, Stage};

/// Collects the deadlines of one decision, and retains the earliest.
pub(super) struct DeadlineFinder<'a> {
    ctx: DecideContext<'a>,
    earliest: Option<Time>,
}

impl<'a> DeadlineFinder<'a> {
    pub fn new(ctx: DecideContext<'a>) -> Self {
        DeadlineFinder { ctx, earliest: None }
    }

    /// Adds the deadlines of a session for which the decision is complete.
    pub fn add_session(&mut self, context: &SessionContext<'_>) {
        let SessionContext { session, facts, .. } = context;
        let is_evaluated = match self.ctx.trigger {
            DecisionTrigger::Tick { scope, .. } => scope.includes(session),
            DecisionTrigger::Review { session: key } => *key == session.tracked.identity.key,
            _ => false,
        };
        if !is_evaluated || self.ctx.input.skips_deadline {
            return;
        }
        let rules = self.ctx.rules;
        self.add_timeout(session.tracked.get_exited_at(), rules.settings.forget_after);
        self.add_timeout(session.tracked.get_cut_off_at(), rules.settings.restore_within);
        if context.freshness != Freshness::Current {
            return;
        }
        // After the clock has gone backwards, a reply with a later timestamp is ignored until that time.
        self.add_timeout(facts[Fact::RepliedAt].as_time().filter(|time| *time > self.ctx.now), SignedDuration::ZERO);
        for (rule_id, rule) in rules.iter_rules(context.get_scope()).filter(|(_, rule)| rule.stage != Stage::Off) {
            let episode = session.episodes.get(rule_id);
            let has_job = session.jobs.iter().any(|job| job.rule.as_ref() == Some(rule_id));
            if !rule.is_one_shot() || has_job {
                self.add_conditions([&rule.when], facts);
                if let Some(until) = &rule.until
                    && (episode.is_some() || has_job || context.is_true(&rule.when))
                {
                    self.add_conditions([until], facts);
                }
            }
            if let Some(episode) = episode {
                self.add_episode(rule, episode, facts);
            }
        }
        self.add_conditions([&rules.canary, &rules.cools_provider], facts);
        if session.tracked.identity.is_headless() {
            self.add_conditions([&rules.run_is_over], facts);
        }
        if !session.jobs.is_empty() || !session.pending_replies.is_empty() {
            self.add_conditions(rules.vetoes.values().map(|veto| &veto.when), facts);
            self.add_conditions(rules.limits.values().filter_map(|limit| limit.when.as_ref()), facts);
        }
        for job in &session.jobs {
            self.add_job(context, job);
        }
        for pending in session.pending_replies.iter().filter(|pending| pending.reply.ends_turn) {
            self.add_timeout(pending.sent_at, rules.settings.end_turn_grace);
        }
    }

    /// Adds the earliest `time` at which a muted notification can become due.
    pub fn add_unmute_time(&mut self, time: Option<Time>) {
        self.add_timeout(time, SignedDuration::ZERO);
    }

    /// Adds the time at which the clock alone may change a count.
    pub fn add_count_change(&mut self, changes_at: Option<Time>) {
        self.add_timeout(changes_at, SignedDuration::ZERO);
    }

    /// Adds the deadlines of the fleet, and returns the earliest of all.
    pub fn finish(mut self, state: &EngineState, output: &Decision) -> Option<Time> {
        let DecideContext { rules, input, trigger, now } = self.ctx;
        if input.skips_deadline {
            return None;
        }
        // One change can enable another, and only these two triggers evaluate the rules.
        let is_pass = matches!(trigger, DecisionTrigger::Tick { .. } | DecisionTrigger::Review { .. });
        if !is_pass || !output.audit_rows.is_empty() || !output.step_requests.is_empty() {
            return Some(now);
        }
        if let Some(expires_at) = input.pause_expires_at {
            self.add_time(expires_at);
        }
        if let DecisionTrigger::Tick { scope, .. } = trigger {
            for fault in state.fleet.faults.values().filter(|fault| !fault.is_escalated) {
                self.add_timeout(Some(fault.detected_at), rules.settings.held_too_long);
            }
            if *scope == PassScope::All {
                self.add_schedules();
            }
        }
        self.earliest
    }

    fn add_episode(&mut self, rule: &Rule, episode: &Episode, facts: &Facts) {
        let elapsed = self.ctx.now - episode.entered_at;
        match episode.state {
            EpisodeState::Pending { .. } => {
                self.add_conditions(&rule.confirm_unless, facts);
                self.add_delay(rule.confirm.as_ref().and_then(|window| window.find_expiry(elapsed, facts)));
            }
            // A level without actions ends without an audit row, and the next may be due at once.
            EpisodeState::Waiting if elapsed.is_zero() => self.add_time(self.ctx.now),
            EpisodeState::Waiting | EpisodeState::Spent => {
                let is_waiting = episode.state == EpisodeState::Waiting;
                let next_level = rule.find_level(episode.level_index, facts).filter(|_| is_waiting);
                self.add_conditions(rule.levels.iter().filter_map(|level| level.only_if.as_ref()), facts);
                let delay = next_level.and_then(|(delay, _)| delay);
                self.add_conditions(next_level.and_then(|(_, level)| level.when.as_ref()), facts);
                self.add_delay(delay.and_then(|delay| delay.find_expiry(elapsed, facts)));
                if episode.last_intervention.is_some() {
                    // The timeout for a result starts when `delay` has passed, or at once if that is unknown.
                    let result_timeout = self.ctx.rules.settings.result_within;
                    match delay.filter(|delay| delay.evaluate(facts).is_known()) {
                        Some(delay) => self.add_delay(delay.find_expiry(elapsed - result_timeout, facts)),
                        None => self.add_timeout(Some(episode.entered_at), result_timeout),
                    }
                }
            }
            EpisodeState::Ready { .. } | EpisodeState::GaveUp | EpisodeState::Paused => {}
        }
    }

    fn add_job(&mut self, context: &SessionContext<'_>, job: &Job) {
        let now = self.ctx.now;
        // Each pass tries to take over an abandoned job.
        if self.ctx.input.abandoned_jobs.contains(&job.id) {
            self.add_time(now);
        }
        let rule = job.rule.as_ref().and_then(|rule_id| self.ctx.rules.rules.get(rule_id));
        if let Some((rule, facts)) = rule.zip(context.revert_own_changes(job)) {
            self.add_conditions(rule.until.iter().chain([&rule.when]), &facts);
        }
        let Some(wait_started_at) = job.get_wait_start() else { return };
        let quiet_since = context.facts[Fact::QuietFor].as_duration().map(|quiet_for| now - quiet_for);
        self.add_timeout(quiet_since.max(Some(wait_started_at)), self.ctx.rules.settings.held_too_long);
        for expires_at in context.list_slot_expiries(job) {
            self.add_time(expires_at);
        }
    }

    fn add_schedules(&mut self) {
        let wall_time = to_wall_time(self.ctx.now, self.ctx.input.utc_offset);
        let rules = self.ctx.rules.rules.values().filter(|rule| rule.stage != Stage::Off);
        let next_fire_time = rules.filter_map(|rule| rule.schedule.as_ref()?.find_next_after(wall_time)).min();
        let Some(next_fire_time) = next_fire_time else { return };
        // The UTC offset can change on the hour, which moves the fire time.
        let since_hour = wall_time.time().duration_since(jiff::civil::time(wall_time.hour(), 0, 0, 0));
        let until_next_hour = SignedDuration::from_hours(1) - since_hour;
        self.add_delay(Some(next_fire_time.duration_since(wall_time).min(until_next_hour)));
    }

    fn add_conditions<'e>(&mut self, conditions: impl IntoIterator<Item = &'e Expr>, facts: &Facts) {
        for condition in conditions {
            self.add_delay(condition.find_next_change(facts));
        }
    }

    fn add_timeout(&mut self, started_at: Option<Time>, timeout: SignedDuration) {
        if let Some(started_at) = started_at {
            self.add_time(started_at + timeout);
        }
    }

    fn add_delay(&mut self, delay: Option<SignedDuration>) {
        if let Some(delay) = delay {
            self.add_time(self.ctx.now + delay);
        }
    }

    /// Ignores a `time` in the past, because this decision has already acted on it.
    fn add_time(&mut self, time: Time) {
        if time >= self.ctx.now && self.earliest.is_none_or(|earliest| time < earliest) {
            self.earliest = Some(time);
        }
    }
}
