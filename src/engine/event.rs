//! Fires the rules that have no episodes: those with `on`, at an event, and those with a `schedule`.

use serde::{Deserialize, Serialize};

use super::Job;
use super::context::{DETECT_STAGE_NOTE, SessionContext};
use super::job::JobCause;
use crate::audit::AuditKind;
use crate::facts::{Fact, Facts, HookEvent, JobId, RuleId, ToolKind};
use crate::rules::{Rule, Stage};

/// The facts of the tool call that a job's event is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ToolCallFacts {
    kind: ToolKind,
    path: Option<String>,
    command: Option<String>,
}

impl ToolCallFacts {
    fn from_facts(facts: &Facts) -> Option<ToolCallFacts> {
        let [path, command] = [Fact::EventPath, Fact::EventCommand].map(|fact| facts[fact].as_text().map(String::from));
        Some(ToolCallFacts { kind: facts[Fact::EventToolKind].parse_variant()?, path, command })
    }
}

impl SessionContext<'_> {
    /// Continues the jobs that earlier hooks left unfinished, and fires the rules of the current event.
    pub(super) fn handle_hook_event(&mut self) {
        let unfinished_job_ids: Vec<JobId> =
            self.session.jobs.iter().filter(|job| job.is_unfinished_hook_job()).map(|job| job.id).collect();
        self.reclaim_abandoned_jobs(Job::is_unfinished_hook_job);
        self.advance_jobs(|job| unfinished_job_ids.contains(&job.id));
        self.raise_event(self.ctx.input.hook_report.as_ref().map_or(&[], |report| &report.paths));
    }

    /// Fires the `on = "handoff"` rules if a step has just written a handoff.
    pub(super) fn raise_handoff_event(&mut self) {
        let Some(kind) = self.output.handoff_step_kind.take() else { return };
        let last_job_id = self.fleet.last_job_id;
        self.raise_own_event(HookEvent::Handoff, &kind.to_string());
        self.advance_jobs(|job| job.id > last_job_id);
    }

    /// Fires the rules of an `event` that no hook reports.
    pub(super) fn raise_own_event(&mut self, event: HookEvent, source: &str) {
        let original_facts = self.facts.clone();
        set_event_facts(self.facts, event, source, "", None);
        self.raise_event(&[]);
        *self.facts = original_facts;
    }

    /// Fires each rule of the current event once. It gets the first of the tool call's `paths` that it matches.
    fn raise_event(&mut self, paths: &[String]) {
        let Some(event) = self.facts[Fact::EventName].parse_variant::<HookEvent>() else { return };
        for (rule_id, rule) in self.ctx.rules.rules.iter().filter(|(_, rule)| rule.hook_events.contains(&event)) {
            for path in paths {
                self.facts.set(Fact::EventPath, path.as_str());
                if self.is_true(&rule.when) {
                    break;
                }
            }
            let tool_call = ToolCallFacts::from_facts(self.facts);
            let [source, tool] = [Fact::EventSource, Fact::EventTool].map(|fact| self.facts[fact].to_string());
            let previous_transcript = self.session.tracked.get_previous_transcript().cloned();
            self.fire_rule(rule_id, rule, JobCause::Hook { event, source, tool, tool_call, previous_transcript });
        }
    }

    /// Runs the first level of `rule` once, without opening an episode.
    pub(super) fn fire_rule(&mut self, rule_id: &RuleId, rule: &Rule, cause: JobCause) {
        let rules = self.ctx.rules;
        let stage = rules.resolve_stage(rule, self.facts).unwrap_or(Stage::DryRun);
        let has_job = self.session.jobs.iter().any(|job| job.rule.as_ref() == Some(rule_id));
        let is_disabled = stage == Stage::Off || (self.is_paused() && rules.has_intervention(rule));
        if is_disabled || !self.is_true(&rule.when) {
            return;
        }
        let all_actions = &rule.levels[0].actions;
        let actions =
            if stage == Stage::Live { self.run_deny_actions(rule_id, all_actions) } else { all_actions.clone() };
        if has_job || (actions.is_empty() && !all_actions.is_empty()) {
            return;
        }
        let reason = self.render_reason(rule_id, rule);
        if stage == Stage::Detect || actions.is_empty() {
            self.add_audit_row(AuditKind::Confirmed, Some(rule_id), None, &reason);
            if stage == Stage::Detect {
                self.escalate_once_per_conversation(rule_id, &reason, DETECT_STAGE_NOTE);
            }
            return;
        }
        let job = self.create_rule_job(rule_id, rule, stage, actions, reason);
        let job_id = job.id;
        self.session.jobs.push(Job { cause, counts_against_rule_limit: true, ..job });
        // A pass advances its jobs later, in priority order.
        if self.ctx.input.hook_report.is_some() {
            self.advance_job(job_id);
        }
    }

    /// Escalates once per conversation, for a rule that has no episode in which to record the escalation.
    pub(super) fn escalate_once_per_conversation(&mut self, rule_id: &RuleId, reason: &str, suffix: &str) {
        if self.session.failures.insert(rule_id.to_owned(), suffix.to_owned()).as_deref() != Some(suffix) {
            self.escalate_to_user(Some(rule_id), reason, suffix);
        }
    }
}

/// Sets the `event.*` facts.
pub(super) fn set_event_facts(
    facts: &mut Facts,
    event: HookEvent,
    source: &str,
    tool: &str,
    tool_call: Option<&ToolCallFacts>,
) {
    facts.set(Fact::EventName, event);
    facts.set(Fact::EventSource, source);
    facts.set(Fact::EventTool, tool);
    facts.set(Fact::EventToolKind, tool_call.map(|call| call.kind));
    facts.set(Fact::EventPath, tool_call.and_then(|call| call.path.as_deref()));
    facts.set(Fact::EventCommand, tool_call.and_then(|call| call.command.as_deref()));
}
