//! Runs the `deny` actions of a `before_tool` rule. The client waits for the answer, so they are not steps of a job:
//! another job, a rate limit or the lack of a worker must not let the call through.

use super::blocker::describe_veto;
use super::context::SessionContext;
use crate::audit::AuditKind;
use crate::facts::{Fact, RuleId};
use crate::rules::{Action, ActionKind, DenyAction, Veto};
use crate::step::{HookReply, PendingReply};

impl SessionContext<'_> {
    /// Runs the `deny` actions in `action_ids`, and returns the ids of the others. If a veto blocks one, it returns
    /// none, because they would report a denial that has not happened.
    pub(super) fn run_deny_actions(&mut self, rule_id: &RuleId, action_ids: &[String]) -> Vec<String> {
        let mut other_ids = Vec::new();
        for action_id in action_ids {
            let Some(Action::Deny(action)) = self.ctx.rules.actions.get(action_id) else {
                other_ids.push(action_id.clone());
                continue;
            };
            if let Some(cause) = self.find_denial_veto(action_id) {
                let detail = format!("{cause}, so {} was not denied", self.describe_tool_call());
                self.add_audit_row(AuditKind::Withdrawn, Some(rule_id), Some(action_id), detail);
                return Vec::new();
            }
            self.deny_tool_call(rule_id, action_id, action);
        }
        other_ids
    }

    /// Describes the veto that blocks `action_id`. An unknown one does not, because a hook lacks most facts.
    fn find_denial_veto(&self, action_id: &str) -> Option<String> {
        let is_blocking = |veto: &Veto| veto.applies_to_action(action_id, ActionKind::Deny) && self.is_true(&veto.when);
        let (veto_id, veto) = self.ctx.rules.vetoes.iter().find(|(_, veto)| is_blocking(veto))?;
        Some(describe_veto(veto_id, veto, self.facts))
    }

    fn deny_tool_call(&mut self, rule_id: &RuleId, action_id: &str, action: &DenyAction) {
        let call = self.describe_tool_call();
        self.add_audit_row(AuditKind::Acted, Some(rule_id), Some(action_id), format!("Denied {call}."));
        let reply = HookReply { text: action.text.render(self.facts), ends_turn: action.ends_turn };
        self.output.denials.push(reply.clone());
        if !action.ends_turn {
            return;
        }
        // The request stays queued, because the client may ignore it, or end only a subagent's turn.
        let pending = PendingReply {
            reply,
            is_recovery: false,
            rule: Some(rule_id.clone()),
            action: action_id.to_owned(),
            job_id: None,
            is_delivered: true,
            sent_at: Some(self.ctx.now),
            is_persistent: false,
        };
        self.session.tracked.record_delivery(&pending, self.ctx.now);
        self.session.pending_replies.retain(|earlier| earlier.action != action_id);
        let hooks = self.ctx.rules.get_hooks_config(&self.session.tracked.identity.agent);
        if hooks.is_some_and(|hooks| hooks.end_turn_drops_result) {
            let reply = HookReply { ends_turn: false, ..pending.reply.clone() };
            self.session.pending_replies.push(PendingReply { reply, sent_at: None, ..pending.clone() });
        }
        self.session.pending_replies.push(pending);
        self.output.should_wake = true;
    }

    /// Returns the tool's name, followed by the start of its path or command.
    fn describe_tool_call(&self) -> String {
        const MAX_SUBJECT_CHARS: usize = 200;
        let tool = &self.facts[Fact::EventTool];
        match self.facts[Fact::EventPath].as_text().or(self.facts[Fact::EventCommand].as_text()) {
            Some(subject) => format!("{tool} `{}`", String::from_iter(subject.chars().take(MAX_SUBJECT_CHARS))),
            None => tool.to_string(),
        }
    }
}
