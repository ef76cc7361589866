//! Queues the hook replies of `inject` and `end-turn` steps, and enforces a request to end the turn.

use super::Job;
use super::context::SessionContext;
use super::job::{JobCause, JobProgress};
use crate::facts::{AgentState, Fact};
use crate::rules::ActionKind;
use crate::step::{HookReply, PendingReply};

impl SessionContext<'_> {
    pub(super) fn queue_reply(&mut self, job: &Job, reply: HookReply) {
        let rules = self.ctx.rules;
        let action = job.get_current_action().unwrap_or_default();
        let is_persistent = rules.is_persistent_end_turn(action) && job.rule.is_some();
        if reply.ends_turn && !self.session.tracked.is_working() && !is_persistent {
            return;
        }
        self.session.pending_replies.retain(|pending| pending.action != action);
        self.session.pending_replies.push(PendingReply {
            reply,
            is_recovery: rules.is_recovery_injection(action),
            rule: job.rule.clone(),
            action: action.to_owned(),
            job_id: job.find_next_intervention(rules).map(|_| job.id),
            is_delivered: false,
            sent_at: None,
            is_persistent,
        });
    }

    pub(super) fn has_pending_end_of_turn(&self) -> bool {
        self.session.pending_replies.iter().any(|pending| pending.reply.ends_turn)
    }

    /// Moves `job` back to its `end-turn` step if the agent is working and that request has expired. Otherwise its next
    /// step would wait until the client compacts.
    pub(super) fn renew_end_of_turn(&self, job: &mut Job) {
        let rules = self.ctx.rules;
        let last_kind = job.step_index.checked_sub(1).and_then(|index| rules.get_action_kind(job.actions.get(index)?));
        let is_waiting =
            last_kind == Some(ActionKind::EndTurn) && !job.is_dry_run && job.find_next_intervention(rules).is_some();
        let is_working = self.has_state(AgentState::Busy) && self.session.tracked.is_busy_according_to_hooks();
        if is_waiting && is_working && !self.has_pending_end_of_turn() {
            job.step_index -= 1;
        }
    }

    /// Starts a job that ends the turn with a key press, if the client has ignored the hook's request or has no hooks.
    pub(super) fn enforce_end_of_turn(&mut self) {
        let is_working = self.has_state(AgentState::Busy) && self.facts.has_value(Fact::CanType, true);
        // A request that was sent during an earlier turn has been obeyed.
        let turn_started_at = self.session.tracked.get_turn_started_at();
        for pending in self.session.pending_replies.iter_mut().filter(|pending| pending.is_persistent) {
            pending.sent_at.take_if(|sent_at| !is_working || Some(*sent_at) < turn_started_at);
        }
        if !is_working || self.session.jobs.iter().any(|job| job.cause == JobCause::IgnoredEndTurn) {
            return;
        }
        let is_overdue = |pending: &PendingReply| match pending.sent_at {
            Some(sent_at) => self.ctx.now - sent_at >= self.ctx.rules.settings.end_turn_grace,
            None => pending.is_persistent && self.facts.has_value(Fact::Hooked, false),
        };
        let mut replies = self.session.pending_replies.iter_mut();
        let Some(pending) = replies.find(|pending| pending.reply.ends_turn && is_overdue(pending)) else { return };
        pending.sent_at = Some(self.ctx.now);
        let rule = pending.rule.clone();
        let actions = vec![pending.action.clone()];
        let reason = format!("{} has not ended its turn when it was told to.", self.session.tracked.name);
        let job = self.create_job(actions, reason);
        self.session.jobs.push(Job { rule, cause: JobCause::IgnoredEndTurn, progress: JobProgress::Performed, ..job });
    }
}
