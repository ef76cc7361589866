//! Opens a session's episodes, applies each observation to them, and closes them.

use super::Job;
use super::context::SessionContext;
use super::episode::{Episode, EpisodeState, InterventionRecord, compute_fingerprint};
use super::job::JobCause;
use crate::audit::AuditKind;
use crate::derive::{RecoveryEvidence, is_ready_for_input};
use crate::facts::{AgentState, RuleId, format_duration};
use crate::rules::{ActionKind, BUILT_IN_HASH, Rule, Severity, Stage};

impl SessionContext<'_> {
    pub(super) fn update_episodes(&mut self, due_rules: &[RuleId]) {
        let rules = self.ctx.rules;
        let scope = self.get_scope();
        self.close_episodes("the rule was removed", |rule| rule.is_none_or(|rule| rule.scope != scope));
        if self.session.tracked.take_is_newly_cut_off() {
            self.close_episodes("the session was cut off", |_| true);
        }
        if self.is_paused() {
            self.pause_session();
        }
        for (rule_id, rule) in rules.iter_rules(scope) {
            let open_episode =
                self.session.episodes.remove(rule_id).and_then(|episode| self.advance_episode(rule_id, rule, episode));
            if due_rules.contains(rule_id) {
                self.fire_rule(rule_id, rule, JobCause::Schedule);
            }
            if let Some(episode) = open_episode.or_else(|| self.open_episode(rule_id, rule)) {
                self.session.episodes.insert(rule_id.clone(), episode);
            }
        }
    }

    /// Closes the episodes whose rule satisfies `predicate`.
    pub(super) fn close_episodes(&mut self, reason: &str, predicate: impl Fn(Option<&Rule>) -> bool) {
        let rules = &self.ctx.rules.rules;
        let closed: Vec<_> = self.session.episodes.extract_if(.., |rule_id, _| predicate(rules.get(rule_id))).collect();
        for (rule_id, episode) in closed {
            if episode.last_intervention.as_ref().is_some_and(|intervention| intervention.has_reaped) {
                self.add_audit_row(AuditKind::Resolved, Some(&rule_id), None, "the session was closed");
            } else {
                self.withdraw_episode(&rule_id, &episode, reason);
            }
        }
    }

    /// Audits the withdrawal of `episode`, unless the withdrawal of its job does that. Always returns `None`.
    fn withdraw_episode(&mut self, rule_id: &RuleId, episode: &Episode, reason: &str) -> Option<Episode> {
        let is_audited = match episode.state {
            EpisodeState::Ready { job } => self.cancel_job(job, reason),
            _ => false,
        };
        if !is_audited {
            self.add_audit_row(AuditKind::Withdrawn, Some(rule_id), None, reason);
        }
        None
    }

    fn open_episode(&mut self, rule_id: &RuleId, rule: &Rule) -> Option<Episode> {
        let rules = self.ctx.rules;
        if rule.stage == Stage::Off || rule.is_one_shot() || !self.is_true(&rule.when) {
            return None;
        }
        if self.is_until_true(rule) || (self.is_paused() && rules.has_intervention(rule)) {
            return None;
        }
        let mut episode = Episode {
            state: EpisodeState::Pending { last_true_at: self.ctx.now },
            stage: rules.resolve_stage(rule, self.facts).unwrap_or(Stage::DryRun),
            severity: if rule.reports_success { Severity::Info } else { rule.severity },
            generation: self.session.tracked.get_generation(),
            opened_at: self.ctx.now,
            entered_at: self.ctx.now,
            level_index: 0,
            fingerprint: Some(compute_fingerprint(rule)),
            built_in_hash: BUILT_IN_HASH,
            epoch: self.session.epoch,
            reason: self.render_reason(rule_id, rule),
            should_continue: self.session.tracked.is_unfinished(self.facts),
            last_intervention: None,
            is_escalated: false,
        };
        self.add_audit_row(AuditKind::Detected, Some(rule_id), None, &episode.reason);
        self.try_confirm_episode(rule_id, rule, &mut episode);
        Some(episode)
    }

    /// Applies the current facts to `episode`. Returns `None` if the episode has closed.
    fn advance_episode(&mut self, rule_id: &RuleId, rule: &Rule, mut episode: Episode) -> Option<Episode> {
        let (rules, now) = (self.ctx.rules, self.ctx.now);
        let has_stage_changed = rules.resolve_stage(rule, self.facts).is_some_and(|stage| stage != episode.stage);
        if has_stage_changed || !episode.matches_rule(rule) {
            return self.withdraw_episode(rule_id, &episode, "the rule was edited, or its stage changed");
        }
        episode.fingerprint = Some(compute_fingerprint(rule));
        episode.built_in_hash = BUILT_IN_HASH;
        if episode.state == EpisodeState::Paused && !self.is_paused() {
            return self.withdraw_episode(rule_id, &episode, "the pause has ended");
        }
        // Passive steps that follow an intervention still run after the intervention has worked. Before an
        // intervention, a job's own changes to the facts do not end its episode.
        let is_ended_by_prompt = rule.ends_on_prompt && self.session.tracked.is_prompted_after(episode.opened_at);
        let is_in_progress = |job: &Job| {
            job.get_active_step().is_some()
                || (job.has_performed() && job.find_next_intervention(rules).is_none())
                || (!job.has_performed() && !is_ended_by_prompt && self.is_needed_without_own_changes(job))
        };
        if self.session.jobs.iter().any(|job| episode.owns_job(job) && is_in_progress(job)) {
            return Some(episode);
        }
        let when = rule.when.evaluate_condition(self.facts);
        if let EpisodeState::Pending { last_true_at } = episode.state {
            if when == Some(false) || self.is_until_true(rule) {
                let detail = format!("it cleared after {}", format_duration(now - episode.entered_at));
                self.add_audit_row(AuditKind::FalseAlarm, Some(rule_id), None, detail);
                return None;
            }
            if when == Some(true) {
                let restarts_window = self.ctx.is_gap(now - last_true_at) || episode.epoch != self.session.epoch;
                episode.record_match(restarts_window, now);
                episode.epoch = self.session.epoch;
                self.try_confirm_episode(rule_id, rule, &mut episode);
            }
            return Some(episode);
        }
        let evidence = self.get_recovery_evidence(rule, &episode);
        if let Some(end) = self.find_episode_end(rule, &episode, when, evidence) {
            self.end_episode(rule_id, rule, &episode, end, evidence);
            return None;
        }
        if episode.level_index == 0 && episode.last_intervention.is_none() && episode.epoch != self.session.epoch {
            return self.withdraw_episode(rule_id, &episode, "the agent or its conversation has changed");
        }
        if matches!(episode.state, EpisodeState::Waiting | EpisodeState::Spent) {
            self.update_waiting_episode(rule_id, rule, &mut episode, when);
        }
        Some(episode)
    }

    /// Classifies what has followed the latest intervention of `episode`.
    fn get_recovery_evidence(&self, rule: &Rule, episode: &Episode) -> RecoveryEvidence {
        let Some(InterventionRecord { started_at, .. }) = episode.last_intervention else {
            return RecoveryEvidence::NoReply;
        };
        let checks_work = self.ctx.rules.has_action_kind(rule, |kind| kind == ActionKind::Check);
        self.session.tracked.classify_recovery(started_at, checks_work, self.facts, &self.ctx.rules.settings)
    }

    /// Returns the audit kind and detail with which `episode` closes now, or `None` if it stays open.
    fn find_episode_end(
        &self,
        rule: &Rule,
        episode: &Episode,
        when: Option<bool>,
        evidence: RecoveryEvidence,
    ) -> Option<(AuditKind, String)> {
        let resolve = |detail: &str| Some((AuditKind::Resolved, detail.to_owned()));
        if rule.ends_on_prompt && self.session.tracked.is_prompted_after(episode.opened_at) {
            return resolve("the user has prompted the agent");
        }
        let generation = self.session.tracked.get_generation();
        let until = rule.until.as_ref().map(|until| self.is_true(until));
        let has_job = matches!(episode.state, EpisodeState::Ready { .. });
        let Some(intervention) = &episode.last_intervention else {
            if generation != episode.generation && !has_job {
                return resolve("a new conversation has begun");
            }
            return if until.unwrap_or(when == Some(false)) { resolve("the condition has cleared") } else { None };
        };
        let has_new_generation = generation != intervention.generation;
        let has_progressed =
            has_new_generation || matches!(evidence, RecoveryEvidence::Recovered(_) | RecoveryEvidence::ReplyOnly);
        // A new conversation has no usage metrics until its first reply.
        let has_cleared = when.map_or(generation != episode.generation, |is_true| !is_true);
        let needs_no_reply = !has_job && has_cleared && (intervention.has_reaped || self.is_ready_after(intervention));
        let is_rearmed = has_progressed && matches!(episode.state, EpisodeState::GaveUp | EpisodeState::Paused);
        if !(is_rearmed || until.unwrap_or(has_progressed || needs_no_reply)) {
            return None;
        }
        match evidence {
            RecoveryEvidence::Recovered(replied_at) => {
                let delay = format_duration(replied_at - intervention.started_at);
                Some((AuditKind::Recovered, format!("the model replied {delay} after the step")))
            }
            RecoveryEvidence::ReplyOnly => resolve("the model replied, and the step led to no tool call"),
            RecoveryEvidence::AwaitingToolCall => resolve("the condition has cleared"),
            RecoveryEvidence::NoReply if has_new_generation => resolve("a new conversation has begun"),
            RecoveryEvidence::NoReply if intervention.has_reaped => resolve("the session was closed"),
            RecoveryEvidence::NoReply => resolve("the agent is ready for input"),
        }
    }

    /// Audits the end of `episode`, cancels its job, and releases its rate limit slots if its intervention has worked.
    fn end_episode(
        &mut self,
        rule_id: &RuleId,
        rule: &Rule,
        episode: &Episode,
        (kind, detail): (AuditKind, String),
        evidence: RecoveryEvidence,
    ) {
        if let EpisodeState::Ready { job } = episode.state {
            self.cancel_job(job, "it is no longer needed");
        }
        let is_reply_only = evidence == RecoveryEvidence::ReplyOnly;
        if let Some(intervention) = &episode.last_intervention
            && (kind == AuditKind::Recovered || is_reply_only || self.is_ready_after(intervention))
        {
            self.fleet.rate_limiter.release_slots(intervention.job_id, self.ctx.now);
        }
        let is_same_agent =
            episode.generation == self.session.tracked.get_generation() && episode.epoch == self.session.epoch;
        if is_same_agent && !self.has_state(AgentState::Exited) && self.ctx.rules.has_intervention(rule) {
            self.remove_restart_request();
        }
        let row = self.add_audit_row(kind, Some(rule_id), None, detail);
        row.is_reply_only = is_reply_only;
        if let (AuditKind::Recovered, RecoveryEvidence::Recovered(replied_at)) = (kind, evidence) {
            row.took = Some((replied_at - episode.opened_at).as_secs().max(0));
        }
    }

    /// Returns whether an intervention that sent no prompt has worked, which is when the agent accepts input.
    fn is_ready_after(&self, intervention: &InterventionRecord) -> bool {
        !intervention.has_prompted && is_ready_for_input(self.facts)
    }
}
