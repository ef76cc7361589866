//! The operations and queries that span sessions.

use std::collections::{BTreeSet, HashSet};

use super::context::DecideContext;
use super::job::{JobState, WaitQueue};
use super::{Decision, EngineState, Episode, Job, SessionState};
use crate::audit::{AuditKind, AuditRow};
use crate::facts::{AgentState, SessionIdentity, SessionKey, SignedDuration, TerminalId, Time};
use crate::rules::{Rules, Stage};

impl EngineState {
    /// Resets every timer after a gap between passes, which is not observed time.
    pub(crate) fn reset_timers(&mut self, now: Time) {
        self.fleet.rate_limiter.clamp_timestamps(now);
        for session in self.sessions.values_mut().chain(self.fleet.rule_state.as_deref_mut()) {
            session.rate_limiter.clamp_timestamps(now);
            session.tracked.reset_timers(now);
            for episode in session.episodes.values_mut() {
                episode.reset_timers(now);
            }
            for wait in session.jobs.iter_mut().filter_map(|job| job.wait.as_mut()) {
                wait.started_at = now;
            }
        }
    }

    /// Removes each fleet-wide stop of a rule once the session that caused it gets a reply or ends.
    pub(crate) fn clear_rule_stops(&mut self, ctx: DecideContext<'_>, output: &mut Decision) {
        self.fleet.stopped_rules.retain(|rule_id, stop| {
            let session = self.sessions.get(&stop.session).map(|session| &session.tracked);
            if session.is_some_and(|session| session.has_replied_after(stop.stopped_at)) {
                return false;
            }
            let has_ended = ctx.input.snapshot.is_closed(&stop.session)
                || session.is_none_or(|session| session.has_state(AgentState::Exited));
            if has_ended {
                let detail = format!("the rule {rule_id} acts again, since the session that stopped it has ended");
                output.audit_rows.push(AuditRow::new(ctx.now, AuditKind::Resumed, detail));
            }
            !has_ended
        });
    }

    /// Gives each released rate limit slot to the job that has waited longest for it.
    pub(crate) fn assign_released_slots(&mut self, output: &mut Decision) {
        for counter_key in std::mem::take(&mut self.fleet.rate_limiter.released_keys) {
            let queue = WaitQueue::Refund(counter_key);
            let sessions = self.sessions.iter_mut();
            let jobs = sessions.flat_map(|(key, session)| session.jobs.iter_mut().map(move |job| (key, job)));
            let waiting_jobs = jobs.filter(|(_, job)| job.get_queue() == Some(&queue));
            if let Some((key, job)) = waiting_jobs.min_by_key(|(_, job)| (job.get_wait_start(), job.id)) {
                job.set_blocked(job.get_blockers().to_vec(), Some(WaitQueue::Worker));
                output.queued_sessions.push(key.clone());
            }
        }
    }

    /// Moves the session at `key` to the key of `terminal`, to which its agent has moved.
    pub(crate) fn move_session(&mut self, key: &SessionKey, terminal: &TerminalId, output: &mut Decision) {
        let Some(mut session) = self.sessions.remove(key) else { return };
        let new_key = terminal.to_session_key();
        session.tracked.move_to_terminal(terminal);
        session.epoch = self.fleet.next_epoch();
        self.sessions.insert(new_key.clone(), session);
        for stop in self.fleet.stopped_rules.values_mut().filter(|stop| stop.session == *key) {
            stop.session = new_key.clone();
        }
        output.moved_session = Some((key.to_owned(), new_key));
    }

    pub fn list_identities(&self) -> Vec<SessionIdentity> {
        self.sessions.values().map(|session| session.tracked.identity.clone()).collect()
    }

    /// Returns the state of the session `key`, which may be the fleet's key.
    pub fn get_session(&self, key: &SessionKey) -> Option<&SessionState> {
        if key.is_fleet() { self.fleet.rule_state.as_deref() } else { self.sessions.get(key) }
    }

    pub fn iter_jobs(&self) -> impl Iterator<Item = &Job> {
        self.sessions.values().chain(self.fleet.rule_state.as_deref()).flat_map(|session| &session.jobs)
    }

    /// Returns the keys of the busy sessions in which no rule is likely to act, so that their screens need no capture.
    pub fn find_undisturbed_sessions(&self, rules: &Rules, now: Time) -> HashSet<SessionKey> {
        // A schedule fires in one pass only, so a second observation would miss it. A count needs every session at once.
        if rules.rules.values().any(|rule| rule.stage != Stage::Off && rule.schedule.is_some())
            || rules.counts.values().any(|count| count.condition.has_screen_fact())
        {
            return HashSet::new();
        }
        let is_undisturbed = |session: &SessionState| {
            let has_needed_screen =
                session.screen_needed_at.is_some_and(|needed_at| now - needed_at < rules.settings.capture_every);
            session.tracked.has_state(AgentState::Busy) && !session.has_pending_work() && !has_needed_screen
        };
        self.sessions.iter().filter(|(_, session)| is_undisturbed(session)).map(|(key, _)| key.clone()).collect()
    }

    /// Returns whether a live job has a blocker that a step on another session could have removed.
    pub fn has_blocked_jobs(&self) -> bool {
        self.iter_jobs().any(|job| matches!(job.state, JobState::Blocked { queue: None, .. }) && !job.is_dry_run)
    }

    /// Returns the keys of the sessions whose recovery would release a slot for a blocked job, and whose intervention
    /// started within `timeout`.
    pub fn find_awaited_sessions(&self, timeout: SignedDuration, now: Time) -> Vec<SessionKey> {
        let mut counter_keys = BTreeSet::new();
        for job in self.iter_jobs() {
            if let Some(WaitQueue::Refund(counter_key)) = job.get_queue() {
                counter_keys.insert(counter_key);
            }
        }
        let is_awaited = |episode: &Episode| {
            let Some(intervention) = &episode.last_intervention else { return false };
            episode.has_pending_work()
                && (now - intervention.started_at).abs() < timeout
                && counter_keys.iter().any(|key| self.fleet.rate_limiter.has_slot(key, intervention.job_id))
        };
        let awaited_sessions = self.sessions.iter().filter(|(_, session)| session.episodes.values().any(is_awaited));
        awaited_sessions.map(|(key, _)| key.clone()).collect()
    }
}
