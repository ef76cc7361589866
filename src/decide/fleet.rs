//! The fleet-wide parts of a pass: time gaps, faults, and sessions that have ended.

use super::views::SessionView;
use crate::audit::{AuditKind, AuditRow};
use crate::derive::TrackedSession;
use crate::engine::{
    DecideContext, Decision, DecisionTrigger, EngineState, FaultState, FleetState, Freshness, PassScope, SessionState,
};
use crate::facts::{AgentState, Fault, SessionKey};
use crate::rules::Severity;

pub(super) fn begin_pass(ctx: DecideContext<'_>, state: &mut EngineState, output: &mut Decision) {
    let now = ctx.now;
    if matches!(ctx.trigger, DecisionTrigger::Tick { scope: PassScope::All, .. }) {
        state.fleet.last_full_pass_at = Some(now);
    }
    let previous_pass_at = state.fleet.last_pass_at.replace(now);
    if previous_pass_at.is_some_and(|pass_at| ctx.is_gap(now - pass_at)) {
        state.reset_timers(now);
    }
    if output.is_manual {
        state.fleet.open_pass(output);
    }
    report_faults(ctx, &mut state.fleet, output);
}

/// Audits each fault once. Invalid rule files are escalated at once, and other faults if they persist.
fn report_faults(ctx: DecideContext<'_>, fleet: &mut FleetState, output: &mut Decision) {
    let DecideContext { rules, input, now, .. } = ctx;
    let rules_error = input.rules_error.as_ref().map(|cause| {
        Fault::from(format!(
            "The rule files do not load, so genesis does not intervene until `genesis check` passes:{cause}"
        ))
    });
    let iter_faults = || input.snapshot.faults.iter().chain(&rules_error);
    fleet.faults.retain(|stored, _| iter_faults().any(|fault| fault.summary == *stored));
    for fault in iter_faults() {
        let state = fleet.faults.entry(fault.summary.clone()).or_insert_with(|| {
            output.audit_rows.push(AuditRow::new(now, AuditKind::Fault, fault.to_string()));
            FaultState { detected_at: now, is_escalated: false, detail: fault.detail.clone() }
        });
        let is_due = Some(fault) == rules_error.as_ref() || now - state.detected_at >= rules.settings.held_too_long;
        if is_due && !state.is_escalated {
            state.is_escalated = true;
            output.audit_rows.push(AuditRow::new_alert(now, Severity::Critical, fault.to_string()));
        }
    }
}

/// Removes the sessions that are closed or exited more than `forget_after` ago, once they have no episode or job.
pub(super) fn remove_ended_sessions(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    views: &[SessionView],
    output: &mut Decision,
) {
    let DecideContext { rules, trigger: DecisionTrigger::Tick { .. }, now, .. } = ctx else { return };
    for SessionView { key, freshness, .. } in views {
        let can_remove = |SessionState { tracked, jobs, episodes, .. }: &SessionState| {
            let has_timed_out = |exited_at| now - exited_at > rules.settings.forget_after;
            let is_expired = tracked.get_exited_at().is_some_and(has_timed_out) && !tracked.is_cut_off();
            (*freshness == Freshness::Closed || is_expired) && jobs.is_empty() && episodes.is_empty()
        };
        if state.sessions.get(key).is_some_and(can_remove)
            && let Some(session) = state.sessions.remove(key)
        {
            output.removed_sessions.push(key.clone());
            report_session_end(ctx, key, &session.tracked, output);
        }
    }
}

/// Audits the end of `session`, and escalates it if a supervised agent died with its terminal.
fn report_session_end(ctx: DecideContext<'_>, key: &SessionKey, session: &TrackedSession, output: &mut Decision) {
    let name = &session.name;
    if session.identity.transcript.is_some() {
        output.audit_rows.push(AuditRow {
            session: Some(name.clone()),
            work: Some(session.build_work_source(ctx.now).into()),
            ..AuditRow::new(ctx.now, AuditKind::Ended, "the session has ended")
        });
    }
    let was_alive = !session.is_terminated() && !session.has_state(AgentState::Exited);
    let is_unclean = ctx.input.snapshot.closed_sessions.iter().any(|closed| closed.key == *key && closed.is_unclean);
    if session.is_supervised() && was_alive && is_unclean {
        let mut message =
            format!("{name} died without shutting down, and its pane is gone, so genesis cannot resume it.");
        if let Some(path) = session.get_handoff_path() {
            message += &format!(" Its latest handoff is {}.", path.display());
        }
        let alert = AuditRow::new_alert(ctx.now, Severity::Critical, message);
        output.audit_rows.push(AuditRow { session: Some(name.clone()), ..alert });
    }
}
