//! Selects the pending replies that a hook's response delivers, and drops those that have become stale.

use crate::audit::AuditKind;
use crate::engine::{DecisionTrigger, SessionContext, SessionState};
use crate::facts::{Fact, HookEvent, HookReport};
use crate::rules::ActionKind;
use crate::step::{HookReply, PendingReply};

/// The minimum size of a part of a split reply, so that delivery always makes progress.
const MIN_PART_BYTES: usize = 500;

/// Returns the persistent reply of `session`, if the response to `report` delivers one.
pub fn find_persistent_reply<'a>(session: &'a SessionState, report: &HookReport) -> Option<&'a HookReply> {
    let event = report.get_event().filter(|_| !report.facts.has_value(Fact::Paused, true))?;
    let is_due = |pending: &&PendingReply| pending.is_persistent && pending.is_due(event, report.is_typed);
    session.pending_replies.iter().find(is_due).map(|pending| &pending.reply)
}

pub(super) fn drop_stale_replies(context: &mut SessionContext<'_>) {
    let mut replies = std::mem::take(&mut context.session.pending_replies);
    replies.retain(|pending| !is_stale(context, pending));
    context.session.pending_replies = replies;
}

fn is_stale(context: &SessionContext<'_>, pending: &PendingReply) -> bool {
    let (rules, session) = (context.ctx.rules, &*context.session);
    if pending.is_persistent {
        // A hook loads an edited rule before any pass does.
        let episode = pending.rule.as_ref().and_then(|id| session.episodes.get(id).zip(rules.rules.get(id)));
        return context.is_paused() || episode.is_none_or(|(episode, rule)| !episode.matches_rule(rule));
    }
    let has_job_ended = pending.job_id.is_some_and(|id| session.jobs.iter().all(|job| job.id != id));
    let is_blocked_by_invalid_rules = pending.job_id.is_some() && context.ctx.input.rules_error.is_some();
    let kind = rules.get_action_kind(&pending.action).unwrap_or(ActionKind::EndTurn);
    let mut vetoes = rules.vetoes.values().filter(|veto| veto.applies_to_action(&pending.action, kind));
    let is_vetoed =
        pending.reply.ends_turn && context.is_observed_by_pass() && vetoes.any(|veto| veto.is_active(context.facts));
    has_job_ended || is_blocked_by_invalid_rules || is_vetoed || (context.is_paused() && pending.rule.is_some())
}

/// Moves the replies that the event's response can deliver to the output, once the hook's own steps are done.
pub(super) fn deliver_replies(context: &mut SessionContext<'_>) {
    let Some(event) = context.facts[Fact::EventName].parse_variant::<HookEvent>() else { return };
    let (ctx, session) = (context.ctx, &mut *context.session);
    let has_running_step = session.jobs.iter().any(|job| job.get_runner() == Some(ctx.input.runner));
    let is_late = matches!(ctx.trigger, DecisionTrigger::Hook { is_late: true });
    let may_be_dropped = event == HookEvent::Start
        && ctx.rules.get_hooks_config(&session.tracked.identity.agent).is_some_and(|hooks| hooks.start_races_prompt);
    if has_running_step || is_late || may_be_dropped {
        return;
    }
    let is_typed = ctx.input.hook_report.as_ref().is_some_and(|report| report.is_typed);
    let mut due_replies: Vec<_> =
        session.pending_replies.extract_if(.., |pending| pending.is_due(event, is_typed)).collect();
    // The recovery context is last, and gets the capacity that the other replies leave.
    due_replies.sort_by_key(|pending| pending.is_recovery);
    for pending in due_replies {
        deliver_reply(context, pending, event);
    }
}

fn deliver_reply(context: &mut SessionContext<'_>, mut pending: PendingReply, event: HookEvent) {
    let now = context.ctx.now;
    if pending.is_recovery
        && let Some(text) = split_reply_text(context, &mut pending.reply.text)
    {
        let reply = HookReply { text, ends_turn: false };
        context.session.pending_replies.push(PendingReply { reply, is_delivered: true, ..pending.clone() });
    }
    context.output.replies.push(pending.reply.clone());
    if !pending.is_delivered {
        let (kind, detail) = if pending.is_recovery {
            let generation = context.session.tracked.get_generation();
            (AuditKind::SessionRecovery, format!("generation {generation} got its recovery context"))
        } else if pending.reply.ends_turn {
            (AuditKind::Acted, "The agent got the request to end its turn.".into())
        } else {
            (AuditKind::Acted, "The agent got the notice.".into())
        };
        context.add_audit_row(kind, pending.rule.as_ref(), Some(&pending.action), detail);
    }
    context.session.tracked.record_delivery(&pending, now);
    if let Some(job) = context.session.jobs.iter_mut().find(|job| Some(job.id) == pending.job_id) {
        job.record_effect(&pending.action, now);
    }
    if pending.reply.ends_turn {
        // The client reports no end event for such a turn, and may ignore the request after some kinds of tool call.
        context.output.should_wake = true;
        let sent_at = if event.can_deliver(true) { pending.sent_at.or(Some(now)) } else { None };
        context.session.pending_replies.push(PendingReply { is_delivered: true, sent_at, ..pending });
    }
}

/// Truncates `text` to the remaining capacity of this response, and returns the remainder. Sizes are in bytes, which is
/// an upper bound for every client's unit.
fn split_reply_text(context: &SessionContext<'_>, text: &mut String) -> Option<String> {
    let config = &context.ctx.rules.handoff;
    let used_bytes: usize = context.output.replies.iter().map(|reply| reply.text.len() + 2).sum();
    let capacity = config.fit_units.saturating_sub(used_bytes);
    if text.len() <= capacity.max(MIN_PART_BYTES) {
        return None;
    }
    let notice = format!("\n\n{} {}", config.part_notice, context.facts[Fact::HandoffPath]);
    let max_bytes = capacity.saturating_sub(notice.len()).max(MIN_PART_BYTES);
    let head = &text[..text.floor_char_boundary(max_bytes)];
    let line_break = head.rfind('\n').filter(|index| *index > max_bytes / 2);
    let remainder = text.split_off(line_break.unwrap_or(head.len()));
    *text += &notice;
    let quote_prefix = if line_break.is_some() { "" } else { "\n> " };
    Some(format!("{}{quote_prefix}{remainder}", config.marker))
}
