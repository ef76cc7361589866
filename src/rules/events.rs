//! The constraints on the rules of `before_tool` and `before_respawn`, and the hooks that only such rules need.

use super::loader::RuleLoader;
use super::{ActionKind, Rules, Stage};
use crate::expr::SourceError;
use crate::facts::HookEvent;

impl Rules {
    /// Returns whether a rule that is not `off` has `event` in its `on`.
    pub fn has_rule_for_event(&self, event: HookEvent) -> bool {
        self.rules.values().any(|rule| rule.stage != Stage::Off && rule.hook_events.contains(&event))
    }

    /// Removes `before_tool` from the events of each client unless a rule has it, so that its hook is not installed. It
    /// would start another process for each tool call.
    pub(super) fn remove_unused_hook_events(&mut self) {
        if self.has_rule_for_event(HookEvent::BeforeTool) {
            return;
        }
        for hooks in self.agents.values_mut().filter_map(|agent| agent.hooks.as_mut()) {
            hooks.events.retain(|_, event| *event != HookEvent::BeforeTool);
        }
    }
}

impl RuleLoader<'_> {
    /// Reports each rule with an action that its events do not allow.
    pub(super) fn verify_event_actions(&mut self, rules: &Rules) {
        for (id, rule) in &rules.rules {
            let is_before_tool = rule.hook_events == [HookEvent::BeforeTool] && rule.schedule.is_none();
            if !is_before_tool && rules.has_action_kind(rule, |kind| kind == ActionKind::Deny) {
                let message = format!("the rule `{id}` has a `deny` action, which needs a tool call that has not run");
                let error = SourceError::new("wrong-event", rule.span.clone(), message);
                self.errors.push(error.with_help("write `on = [\"before_tool\"]`, with no other event or `schedule`"));
            }
            let reaches_agent = |kind: ActionKind| kind.is_intervention() || kind.is_delivered_by_hook();
            if rule.hook_events.contains(&HookEvent::BeforeRespawn) && rules.has_action_kind(rule, reaches_agent) {
                let message = format!("the rule `{id}` acts on an agent that is about to be respawned");
                let error = SourceError::new("wrong-event", rule.span.clone(), message);
                self.errors.push(error.with_help("use only `run`, `check`, `flush`, `backup` and `escalate` actions"));
            }
        }
    }
}
