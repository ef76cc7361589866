//! The effects of a job's completed steps. A job that has had one finishes, or notifies the user.

use serde::{Deserialize, Serialize};

use super::Job;
use super::context::SessionContext;
use crate::audit::AuditKind;
use crate::facts::{AgentState, Fact, Facts, SavedFacts, Time};
use crate::rules::{ActionKind, Rules, Severity};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JobEffects {
    /// The ids of the actions that have run a command, intervened, or reached the agent through a hook.
    actions: Vec<String>,
    latest_at: Option<Time>,
    /// The facts that the job's own steps can change, with their values from before those steps.
    original_facts: SavedFacts,
}

impl JobEffects {
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty() && self.original_facts.is_empty()
    }

    fn has_kind(&self, rules: &Rules, predicate: impl Fn(ActionKind) -> bool) -> bool {
        self.actions.iter().filter_map(|action| rules.get_action_kind(action)).any(predicate)
    }

    pub fn has_run_command(&self, rules: &Rules) -> bool {
        self.has_kind(rules, |kind| kind == ActionKind::Run)
    }

    /// Returns a sentence that names the actions, followed by a space. It is empty if there are none.
    pub fn format_sentence(&self) -> String {
        if self.actions.is_empty() { String::new() } else { format!("genesis ran {}. ", self.actions.join(", ")) }
    }
}

impl Job {
    pub(crate) fn record_effect(&mut self, action: &str, now: Time) {
        if !self.effects.actions.iter().any(|recorded| recorded == action) {
            self.effects.actions.push(action.to_owned());
        }
        self.effects.latest_at = Some(now);
    }

    fn get_remaining_actions(&self) -> &[String] {
        self.actions.get(self.step_index..).unwrap_or_default()
    }

    /// Takes over the effects of `replaced`, if this job has each of its remaining actions. Unless `replaced` has run a
    /// command, an action of the same kind is sufficient.
    pub(super) fn inherit_effects(&mut self, replaced: &mut Job, rules: &Rules) {
        let needs_same_action = replaced.effects.has_run_command(rules);
        let is_equivalent = |left: &String, right: &String| {
            left == right || (!needs_same_action && rules.get_action_kind(left) == rules.get_action_kind(right))
        };
        let has_action = |action| self.get_remaining_actions().iter().any(|own| is_equivalent(own, action));
        if replaced.get_remaining_actions().iter().all(has_action) {
            let JobEffects { actions, latest_at, .. } = std::mem::take(&mut replaced.effects);
            for action in actions {
                self.record_effect(&action, latest_at.unwrap_or_default());
            }
        }
    }
}

impl SessionContext<'_> {
    /// Saves the facts that a step of `kind` can change: those of the handoff, and for a command those of the probes.
    pub(super) fn save_original_facts(&self, job: &mut Job, kind: ActionKind) {
        let Some(rule) = self.get_rule(job) else { return };
        let read_facts = rule.until.iter().chain([&rule.when]).flat_map(|condition| condition.list_facts());
        for fact in read_facts.filter(|fact| matches!(fact, Fact::HandoffPath | Fact::HandoffAge)) {
            job.effects.original_facts.save_value(fact.name(), self.facts);
        }
        if kind == ActionKind::Run && job.get_remaining_actions().len() > 1 {
            for name in self.ctx.rules.list_probe_facts().keys() {
                job.effects.original_facts.save_value(name, self.facts);
            }
        }
    }

    /// Returns the current facts without the changes that `job` itself has made, or `None` if it can have made none.
    pub(crate) fn revert_own_changes(&self, job: &Job) -> Option<Facts> {
        let has_stopped_agent = job.effects.has_kind(self.ctx.rules, ActionKind::is_delivered_by_hook)
            && self.session.tracked.is_cut_short()
            && self.has_state(AgentState::Idle);
        if job.effects.original_facts.is_empty() && !has_stopped_agent {
            return None;
        }
        let mut facts = self.facts.clone();
        job.effects.original_facts.restore_values(&mut facts);
        if has_stopped_agent {
            facts.set(Fact::State, AgentState::Busy);
        }
        Some(facts)
    }

    /// Returns whether the conditions of the rule of `job` still call for it, once its own changes are reverted.
    pub(super) fn is_needed_without_own_changes(&self, job: &Job) -> bool {
        let Some((rule, facts)) = self.get_rule(job).zip(self.revert_own_changes(job)) else { return false };
        rule.when.evaluate_condition(&facts) == Some(true)
            && rule.until.as_ref().is_none_or(|until| until.evaluate_condition(&facts) != Some(true))
    }

    /// Notifies the user that `job` ends for `cause` without its remaining actions, if it has had an effect. The
    /// severity is `info` if the job has only stopped or prompted an agent that has since continued.
    pub(super) fn report_unfinished_job(&mut self, job: &Job, cause: &str) {
        let (rules, tracked, effects) = (self.ctx.rules, &self.session.tracked, &job.effects);
        let remaining_actions = job.get_remaining_actions();
        let Some(latest_at) = effects.latest_at.filter(|_| !remaining_actions.is_empty()) else { return };
        let has_continued = !tracked.is_cut_short() && (!job.has_performed() || tracked.has_replied_after(latest_at));
        let is_harmless = has_continued
            && !effects.has_kind(rules, ActionKind::is_irreversible)
            && job.iter_kinds(rules).all(|kind| kind != ActionKind::Run);
        let (completed, remaining) = (effects.format_sentence(), remaining_actions.join(", "));
        let message = format!("{} {completed}It did not run {remaining}: {cause}.", job.reason);
        let row = self.add_audit_row(AuditKind::Escalated, job.rule.as_ref(), None, message);
        row.is_one_off = effects.has_run_command(rules);
        row.severity = if is_harmless { Some(Severity::Info) } else { row.severity.max(Some(Severity::Warning)) };
    }
}
