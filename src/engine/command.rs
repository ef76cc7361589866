//! The user's commands: `do`, `pause` and `resume`.

use super::context::{DecideContext, SessionContext};
use super::{Decision, DecisionTrigger, EngineState, EpisodeState, Job};
use crate::audit::{AuditKind, AuditRow};
use crate::facts::{RuleId, SessionKey, format_time};
use crate::rules::Rules;

impl SessionContext<'_> {
    pub(super) fn start_manual_job(&mut self, action: &str, can_wait: bool) {
        let rules = self.ctx.rules;
        let reason = format!("{action} was asked for on {}.", self.session.tracked.name);
        let mut job = Job { priority: i32::MAX, ..self.create_job(vec![action.to_owned()], reason) };
        let blockers =
            rules.get_action_kind(action).map(|kind| self.find_blockers(&job, action, kind)).unwrap_or_default();
        if !blockers.is_empty() && !can_wait {
            self.output.refusal =
                Some(blockers.into_iter().map(|blocker| blocker.detail).collect::<Vec<_>>().join("; "));
            return;
        }
        // Their episodes are removed too, so that each must be confirmed again after the user's job.
        while let Some(mut blocked) = self.take_job(|job| job.get_active_step().is_none()) {
            if self.get_episode_mut(&blocked).is_some() {
                self.session.episodes.remove(blocked.rule.as_deref().unwrap_or_default());
            }
            job.inherit_effects(&mut blocked, rules);
            self.withdraw_job(blocked, "the user started a manual job");
        }
        let id = job.id;
        self.session.jobs.push(job);
        self.advance_job(id);
    }

    /// Closes the episodes of rules that intervene. Passive rules continue, and an escalated episode stays visible.
    pub(super) fn pause_session(&mut self) {
        let rules = self.ctx.rules;
        let reason = self.get_pause_reason();
        let has_intervention = |id: &RuleId| rules.rules.get(id).is_none_or(|rule| rules.has_intervention(rule));
        let alerts = Vec::from_iter(
            self.session.episodes.extract_if(.., |id, episode| episode.is_escalated && has_intervention(id)),
        );
        self.close_episodes(reason, |rule| rule.is_none_or(|rule| rules.has_intervention(rule)));
        for (id, mut episode) in alerts {
            if let EpisodeState::Ready { job } = std::mem::replace(&mut episode.state, EpisodeState::Paused) {
                self.cancel_job(job, reason);
            }
            self.session.episodes.insert(id, episode);
        }
        if matches!(self.ctx.trigger, DecisionTrigger::Pause { .. }) {
            for id in self.session.jobs.iter().map(|job| job.id).collect::<Vec<_>>() {
                self.cancel_job(id, reason);
            }
        }
    }
}

/// Applies the part of `pause` and `resume` that is done once, regardless of the number of sessions.
pub(crate) fn apply_pause_or_resume(
    DecideContext { rules, trigger, now, .. }: DecideContext<'_>,
    state: &mut EngineState,
    output: &mut Decision,
) {
    let (session_key, row) = match trigger {
        DecisionTrigger::Pause { session, until } => {
            let end = until.map_or("`genesis resume`".into(), format_time);
            (session, AuditRow::new(now, AuditKind::Paused, format!("until {end}")))
        }
        DecisionTrigger::Resume { session } => {
            rearm_rules(rules, state, session.as_ref());
            (session, AuditRow::new(now, AuditKind::Resumed, "by the user"))
        }
        _ => return,
    };
    let session =
        session_key.as_ref().and_then(|key| state.sessions.get(key)).map(|session| session.tracked.name.clone());
    output.audit_rows.push(AuditRow { session, ..row });
}

/// Resets latched rate limits, recorded failures and `GaveUp` episodes for session `session_key`, or for all sessions
/// if it is `None`.
fn rearm_rules(rules: &Rules, state: &mut EngineState, session_key: Option<&SessionKey>) {
    let is_selected = |key: &SessionKey| session_key.is_none_or(|selected_key| selected_key == key);
    state.fleet.stopped_rules.retain(|_, stop| !is_selected(&stop.session));
    if session_key.is_none() {
        state.fleet.rate_limiter.reset_latches();
    }
    let sessions = state.sessions.values_mut().chain(state.fleet.rule_state.as_deref_mut());
    for session in sessions.filter(|session| is_selected(&session.tracked.identity.key)) {
        session.rate_limiter.reset_latches();
        session.failures.clear();
        session.episodes.retain(|id, episode| {
            let waits_for_user =
                episode.state == EpisodeState::Spent && episode.is_escalated && episode.is_live_intervention(rules, id);
            episode.state != EpisodeState::GaveUp && !waits_for_user
        });
        session.is_recovering = session.has_recovery_action(rules);
    }
}
