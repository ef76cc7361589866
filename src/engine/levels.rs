//! Confirms an episode, starts each of its levels when that is due, and gives up if none has a result.

use indexmap::IndexSet;

use super::Job;
use super::context::{DETECT_STAGE_NOTE, NEEDS_USER_ADVICE, SessionContext};
use super::episode::{Episode, EpisodeState, InterventionRecord};
use super::state::RuleStop;
use crate::audit::AuditKind;
use crate::expr::Expr;
use crate::facts::{RuleId, SignedDuration, format_duration};
use crate::rules::{Rule, RuleScope, Stage};

/// A fact in a `confirmed` row is truncated to this many characters.
const MAX_QUOTED_CHARS: usize = 160;

impl SessionContext<'_> {
    fn evaluate_duration(&self, expr: Option<&Expr>) -> Option<SignedDuration> {
        expr.map_or(Some(SignedDuration::ZERO), |expr| expr.evaluate(self.facts).as_duration())
    }

    /// Starts the first level of `episode` if its confirm window has passed or `confirm_unless` is true.
    pub(super) fn try_confirm_episode(&mut self, rule_id: &RuleId, rule: &Rule, episode: &mut Episode) {
        let elapsed = self.ctx.now - episode.entered_at;
        let is_certain = rule.confirm_unless.as_ref().is_some_and(|condition| self.is_true(condition));
        if !is_certain && self.evaluate_duration(rule.confirm.as_ref()).is_none_or(|window| elapsed < window) {
            return;
        }
        let conditions = std::iter::once(&rule.when).chain(&rule.confirm_unless);
        let values: IndexSet<String> = conditions.flat_map(|expr| expr.format_fact_values(self.facts)).collect();
        let truncated: Vec<String> = values.iter().map(|text| text.chars().take(MAX_QUOTED_CHARS).collect()).collect();
        self.add_audit_row(AuditKind::Confirmed, Some(rule_id), None, truncated.join(", "));

        if episode.stage == Stage::Detect {
            episode.advance_level(None, self.ctx.now);
            self.escalate_episode_once(rule_id, episode, DETECT_STAGE_NOTE);
        } else {
            self.start_level(rule_id, rule, episode);
        }
    }

    /// Creates the job of the episode's current level. An action is replaced by its fallback where that applies.
    fn start_level(&mut self, rule_id: &RuleId, rule: &Rule, episode: &mut Episode) {
        let Some((_, level)) = rule.get_level(episode.level_index).filter(|(_, level)| !level.actions.is_empty())
        else {
            return episode.advance_level(Some(rule), self.ctx.now);
        };
        if rule.scope == RuleScope::Fleet
            || rule.message.as_ref().is_none_or(|message| message.find_unknown_placeholder(self.facts).is_none())
        {
            episode.reason = self.render_reason(rule_id, rule);
        }
        let intervention = episode.last_intervention.as_ref();
        let mut actions = Vec::new();
        let mut rewind_job_id = None;
        for action in &level.actions {
            // An intervention that has a fallback is tried only once.
            let earlier_attempt = intervention.filter(|intervention| intervention.tried_actions.contains(action));
            match self.ctx.rules.get_fallback(action) {
                Some(fallback) if earlier_attempt.is_some() || !self.is_true(&fallback.unless) => {
                    actions.extend_from_slice(&fallback.actions);
                    rewind_job_id = earlier_attempt.map(|attempt| attempt.job_id).or(rewind_job_id);
                }
                _ => actions.push(action.clone()),
            }
        }
        let first_level_index = rule.levels.iter().position(|level| !level.actions.is_empty());
        let job = Job {
            counts_against_rule_limit: intervention.is_none() && first_level_index == Some(episode.level_index),
            should_continue: episode.should_continue,
            rewind_job_id,
            ..self.create_rule_job(rule_id, rule, episode.stage, actions, episode.reason.clone())
        };
        episode.start_job(job.id, self.ctx.now);
        self.session.jobs.push(job);
    }

    /// Updates an episode that is between levels or past the last: starts the next level, or gives up.
    pub(super) fn update_waiting_episode(
        &mut self,
        rule_id: &RuleId,
        rule: &Rule,
        episode: &mut Episode,
        when: Option<bool>,
    ) {
        let (rules, now) = (self.ctx.rules, self.ctx.now);
        if self.has_respawn_failed(episode) && !rules.can_reopen(rule) {
            return self.stop_rule_for_fleet(rule_id, episode);
        }
        let intervention = episode.last_intervention.as_ref();
        let lacks_result = intervention.is_some_and(|last| !self.session.tracked.has_replied_after(last.started_at));
        let tried_for = intervention.map_or(SignedDuration::ZERO, |last| now - last.first_started_at);
        // If a rewind has not helped, its level runs again at once, with the fallback.
        if when == Some(true)
            && lacks_result
            && let Some(level_index) = episode.take_rewind_level()
            && let Some((_, level)) = rule.get_level(level_index)
            && level.actions.iter().any(|action| rules.get_fallback(action).is_some())
        {
            episode.level_index = level_index;
            return self.start_level(rule_id, rule, episode);
        }
        // A skipped level is passed only when a later one starts, because its `only_if` may become true until then.
        let is_waiting = episode.state == EpisodeState::Waiting;
        let next_index = rule.iter_level_indexes(episode.level_index, self.facts).next().filter(|_| is_waiting);
        let next_level = next_index.and_then(|index| rule.get_level(index));
        // No result is expected while a level waits for its own `when`.
        if next_level.and_then(|(_, level)| level.when.as_ref()).is_some_and(|condition| !self.is_true(condition)) {
            return;
        }
        let delay = next_level.and_then(|(delay_expr, _)| self.evaluate_duration(delay_expr));
        let elapsed = now - episode.entered_at;
        let is_overdue = elapsed > delay.unwrap_or_default() + rules.settings.result_within;
        let is_due = when == Some(true) && delay.is_some_and(|delay| elapsed >= delay);
        let has_timed_out = !is_due && is_overdue && !(when == Some(false) && self.is_taken_over(episode));
        // A rule that repeats a level never gives up, so it notifies the user while it keeps trying.
        let is_repeating = next_index >= Some(rule.levels.len()) && is_due && tried_for > rules.settings.result_within;
        let keeps_trying = rule.repeat.is_some() && next_level.is_some();
        if lacks_result && keeps_trying && (is_repeating || has_timed_out) {
            let suffix = format!("genesis has seen no result in {}, and keeps trying.", format_duration(tried_for));
            self.escalate_episode_once(rule_id, episode, &suffix);
        }
        if let Some(level_index) = next_index.filter(|_| is_due) {
            episode.level_index = level_index;
            self.start_level(rule_id, rule, episode);
        } else if lacks_result && has_timed_out && !keeps_trying {
            let detail = format!("no result after {}", format_duration(elapsed));
            self.give_up_episode(rule_id, episode, &detail);
            let suffix =
                format!("genesis intervened and saw {detail}. {NEEDS_USER_ADVICE} `genesis resume` lets it try again.");
            self.escalate_episode_once(rule_id, episode, &suffix);
        }
    }

    /// Returns whether a later episode of another rule has taken over the problem, by intervening or escalating.
    fn is_taken_over(&self, episode: &Episode) -> bool {
        let rules = self.ctx.rules;
        let mut later_episodes = self.session.episodes.iter().filter(|(_, other)| other.opened_at > episode.opened_at);
        later_episodes.any(|(rule_id, other)| other.is_escalated || other.is_live_intervention(rules, rule_id))
    }

    /// Returns whether a fresh conversation failed like the old one before any reply, which shows that the history was
    /// not the cause.
    fn has_respawn_failed(&self, episode: &Episode) -> bool {
        match &episode.last_intervention {
            Some(InterventionRecord { started_at, replaced_error: Some((process, signature)), .. }) => {
                self.session.tracked.has_error_recurred(*process, signature, *started_at, self.facts)
            }
            _ => false,
        }
    }

    fn stop_rule_for_fleet(&mut self, rule_id: &RuleId, episode: &mut Episode) {
        self.give_up_episode(rule_id, episode, "the new conversation failed in the same way before any reply");
        episode.is_escalated = self.fleet.stopped_rules.contains_key(rule_id);
        let stop = RuleStop { session: self.session.tracked.identity.key.clone(), stopped_at: self.ctx.now };
        self.fleet.stopped_rules.entry(rule_id.to_owned()).or_insert(stop);
        let suffix = format!(
            "A new conversation failed in the same way, so the cause is the provider or the client. \
             genesis has stopped the rule {rule_id} for all sessions, until this one replies or ends, or `genesis resume`."
        );
        self.escalate_episode_once(rule_id, episode, &suffix);
    }

    fn give_up_episode(&mut self, rule_id: &RuleId, episode: &mut Episode, detail: &str) {
        episode.give_up(self.ctx.now);
        self.add_audit_row(AuditKind::GaveUp, Some(rule_id), None, detail);
    }

    fn escalate_episode_once(&mut self, rule_id: &RuleId, episode: &mut Episode, suffix: &str) {
        if !std::mem::replace(&mut episode.is_escalated, true) {
            self.escalate_to_user(Some(rule_id), &episode.reason, suffix);
        }
    }
}
