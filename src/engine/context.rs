//! The context of one decision, and of one session within it.

use super::{Decision, DecisionInput, DecisionTrigger, EngineState, Episode, FleetState, Job, SessionState};
use crate::audit::{AuditKind, AuditRow};
use crate::expr::Expr;
use crate::facts::{AgentState, Fact, Facts, RuleId, SessionKey, SignedDuration, Time, format_name_list};
use crate::rules::{Rule, RuleScope, Rules, Severity, Stage};
use crate::step::StepOutcome;

/// The last sentence of a notification that needs the user. It names no session, so that equal notifications for
/// several sessions are merged.
pub(super) const NEEDS_USER_ADVICE: &str = "The session needs you: `genesis log` tells what has happened.";

pub(super) const DETECT_STAGE_NOTE: &str = "The rule is at the stage detect, so genesis did nothing.";

#[derive(Clone, Copy)]
pub(crate) struct DecideContext<'a> {
    pub rules: &'a Rules,
    pub input: &'a DecisionInput,
    pub trigger: &'a DecisionTrigger,
    pub now: Time,
}

impl DecideContext<'_> {
    /// Returns whether `interval` between two observations indicates system sleep or a clock jump.
    pub fn is_gap(&self, interval: SignedDuration) -> bool {
        interval > self.rules.settings.max_gap || interval < SignedDuration::ZERO
    }
}

/// How reliable a session's facts are in one decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    Current,
    /// Observed before or during a change of process or conversation.
    Outdated,
    Unobserved,
    /// The session's terminal or process no longer exists.
    Closed,
}

impl Freshness {
    pub fn is_observed(self) -> bool {
        matches!(self, Freshness::Current | Freshness::Outdated)
    }
}

pub(crate) struct SessionContext<'a> {
    pub ctx: DecideContext<'a>,
    pub fleet: &'a mut FleetState,
    pub session: &'a mut SessionState,
    pub facts: &'a mut Facts,
    pub freshness: Freshness,
    pub output: &'a mut Decision,
}

impl<'a> SessionContext<'a> {
    pub fn new(
        ctx: DecideContext<'a>,
        engine_state: &'a mut EngineState,
        key: &SessionKey,
        facts: &'a mut Facts,
        freshness: Freshness,
        output: &'a mut Decision,
    ) -> Option<Self> {
        Some(SessionContext {
            ctx,
            session: engine_state.sessions.get_mut(key)?,
            fleet: &mut engine_state.fleet,
            facts,
            freshness,
            output,
        })
    }

    /// Runs the interpreter on this session. `due_rules` are the ids of the rules whose schedule has fired. Returns
    /// whether all rules were evaluated, which happens only in a pass with sufficient facts.
    pub fn handle_trigger(&mut self, due_rules: &[RuleId]) -> bool {
        self.update_recovering_fact();
        let is_this_session = |key: &SessionKey| *key == self.session.tracked.identity.key;
        let mut has_evaluated_rules = false;
        match self.ctx.trigger {
            DecisionTrigger::Tick { scope, .. } if scope.includes(self.session) => {
                has_evaluated_rules = self.evaluate_rules(due_rules);
            }
            DecisionTrigger::Review { session } if is_this_session(session) => {
                has_evaluated_rules = self.evaluate_rules(&[]);
            }
            DecisionTrigger::Outcome { outcome: StepOutcome::NotStarted | StepOutcome::Preempted, .. } => {}
            DecisionTrigger::Outcome { session, job, .. } if is_this_session(session) => {
                self.advance_job(*job);
                self.raise_handoff_event();
                self.resume_announced_respawn();
            }
            DecisionTrigger::Do { session, action, can_wait } if is_this_session(session) => {
                self.start_manual_job(action, *can_wait);
            }
            DecisionTrigger::Pause { session, .. } if session.as_ref().is_none_or(is_this_session) => {
                self.pause_session();
            }
            DecisionTrigger::Hook { .. } => self.handle_hook_event(),
            _ => {}
        }
        self.session.is_recovering = self.session.has_recovery_action(self.ctx.rules);
        has_evaluated_rules
    }

    /// Runs this session's part of a pass. Returns `false` if the facts are insufficient for that.
    fn evaluate_rules(&mut self, due_rules: &[RuleId]) -> bool {
        if self.freshness == Freshness::Unobserved {
            return false;
        }
        self.reclaim_abandoned_jobs(|_| true);
        match self.freshness {
            Freshness::Current if self.facts.lacks_screen() && self.needs_screen() => {
                self.session.screen_needed_at = Some(self.ctx.now);
                self.queue_session();
                return false;
            }
            Freshness::Current => self.update_episodes(due_rules),
            Freshness::Closed => self.close_episodes("the session is gone", |_| true),
            Freshness::Outdated | Freshness::Unobserved => return false,
        }
        // Jobs advance after episodes, so that the reaper's vetoes see an episode that this pass has opened.
        self.update_recovering_fact();
        self.enforce_end_of_turn();
        self.advance_jobs(|_| true);
        true
    }

    /// Returns whether an observation without a screen capture is insufficient: something is about to start, or a rule
    /// is undecided without the screen.
    fn needs_screen(&self) -> bool {
        let requires_screen = |(id, rule): (&RuleId, &Rule)| match rule.when.evaluate_condition(self.facts) {
            Some(is_true) => is_true && !self.session.episodes.contains_key(id),
            None => rule.when.has_screen_fact(),
        };
        let mut active_rules = self
            .ctx
            .rules
            .iter_rules(RuleScope::Session)
            .filter(|(_, rule)| rule.stage != Stage::Off && !rule.is_one_shot());
        self.session.has_pending_work() || active_rules.any(requires_screen)
    }

    fn update_recovering_fact(&mut self) {
        self.facts.set(Fact::Recovering, self.session.has_recovery_action(self.ctx.rules));
    }

    pub fn get_scope(&self) -> RuleScope {
        if self.session.tracked.identity.key.is_fleet() { RuleScope::Fleet } else { RuleScope::Session }
    }

    /// Returns `NEEDS_USER_ADVICE`, or its equivalent for the fleet.
    pub(super) fn get_user_advice(&self) -> &'static str {
        match self.get_scope() {
            RuleScope::Session => NEEDS_USER_ADVICE,
            RuleScope::Fleet => "`genesis log` tells what has happened.",
        }
    }

    /// Returns the reason with which a pause withdraws a job or an episode.
    pub(super) fn get_pause_reason(&self) -> &'static str {
        match self.get_scope() {
            RuleScope::Session => "the session is paused",
            RuleScope::Fleet => "all sessions are paused",
        }
    }

    pub(super) fn get_rule(&self, job: &Job) -> Option<&'a Rule> {
        self.ctx.rules.rules.get(job.rule.as_ref()?)
    }

    /// Returns the episode that owns `job`, unless it has closed.
    pub(super) fn get_episode_mut(&mut self, job: &Job) -> Option<&mut Episode> {
        self.session.episodes.get_mut(job.rule.as_ref()?).filter(|episode| episode.owns_job(job))
    }

    /// Returns whether `condition` is true, as opposed to false or unknown.
    pub fn is_true(&self, condition: &Expr) -> bool {
        condition.evaluate_condition(self.facts) == Some(true)
    }

    pub(super) fn is_until_true(&self, rule: &Rule) -> bool {
        rule.until.as_ref().is_some_and(|until| self.is_true(until))
    }

    /// Returns whether the facts come from a current observation, and not from a hook's report.
    pub fn is_observed_by_pass(&self) -> bool {
        self.freshness == Freshness::Current && self.ctx.input.hook_report.is_none()
    }

    pub fn has_state(&self, state: AgentState) -> bool {
        self.facts.has_value(Fact::State, state)
    }

    pub fn is_paused(&self) -> bool {
        self.facts.has_value(Fact::Paused, true)
    }

    /// Requests a `DecisionTrigger::Review` of this session.
    pub(super) fn queue_session(&mut self) {
        self.output.queued_sessions.push(self.session.tracked.identity.key.clone());
    }

    pub(super) fn remove_restart_request(&mut self) {
        self.fleet.restart_requests.remove(&self.session.tracked, &self.ctx.rules.settings, self.ctx.now);
    }

    pub fn add_audit_row(
        &mut self,
        kind: AuditKind,
        rule: Option<&RuleId>,
        action: Option<&str>,
        detail: impl Into<String>,
    ) -> &mut AuditRow {
        let definition = rule.and_then(|id| self.ctx.rules.rules.get(id));
        let severity = definition.map(|rule| rule.severity);
        let quote = definition.and_then(|rule| rule.quote.as_ref()).filter(|_| kind == AuditKind::Escalated);
        let quote = quote.filter(|quote| quote.find_unknown_placeholder(self.facts).is_none());
        let detail: String = detail.into();
        let quoted_text =
            quote.map(|quote| quote.render(self.facts)).filter(|text| !detail.contains(text)).unwrap_or_default();
        let session = (self.get_scope() == RuleScope::Session).then(|| self.session.tracked.name.clone());
        self.output.audit_rows.push_mut(AuditRow {
            session,
            rule: rule.cloned(),
            action: action.map(str::to_owned),
            severity: severity.or((kind == AuditKind::Escalated).then(Severity::default)),
            ..AuditRow::new(self.ctx.now, kind, detail).with_quote(&quoted_text)
        })
    }

    /// Notifies the user of what happened (`reason`), followed by the consequence (`suffix`).
    pub(super) fn escalate_to_user(&mut self, rule: Option<&RuleId>, reason: &str, suffix: &str) {
        self.add_audit_row(AuditKind::Escalated, rule, None, format!("{reason} {suffix}").trim_end());
    }

    /// Returns the rule's rendered `message`, or a default sentence if it has none. That of a fleet rule also names the
    /// sessions that its `when` has counted.
    pub(super) fn render_reason(&self, rule_id: &RuleId, rule: &Rule) -> String {
        let reason = match &rule.message {
            Some(message) => message.render(self.facts),
            None => format!("The rule {rule_id} matches {}. {}", self.session.tracked.name, rule.description),
        };
        let mut reason = reason.trim_end().to_owned();
        let terms = if rule.scope == RuleScope::Fleet { rule.when.list_counts() } else { Vec::new() };
        for term in &terms {
            let Some(count) = self.facts.get_count(term.id).filter(|count| !count.names.is_empty()) else { continue };
            let label = if terms.len() > 1 { format!(" by {}", term.text) } else { String::new() };
            let names = format_name_list(&count.names, self.ctx.rules.delivery.names_shown);
            let period = if reason.ends_with(['.', '!', '?']) { "" } else { "." };
            reason += &format!("{period} Counted{label}: {names}.");
        }
        reason
    }
}
