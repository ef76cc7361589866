//! Passes observations and hook reports to `derive`, and builds the views on which the interpreter runs.

use std::collections::BTreeSet;

use crate::audit::{AuditKind, AuditRow};
use crate::derive::{self, Cooldowns, DeriveInput, FleetFacts};
use crate::engine::{DecideContext, Decision, DecisionTrigger, EngineState, Freshness, Job, SessionState};
use crate::facts::{AgentState, Fact, Facts, HookEvent, HookEventSource, HookReport, Observation, SessionKey};
use crate::rules::HookTriggers;

/// The facts of one session in one decision.
pub(super) struct SessionView {
    pub key: SessionKey,
    pub facts: Facts,
    pub freshness: Freshness,
}

/// Returns the keys of the observed sessions that have changed since `epoch`, when the observation started. Removes
/// the observations that may show the exit of an agent that has since moved to another terminal.
pub(super) fn filter_outdated_observations(
    epoch: u64,
    state: &EngineState,
    observations: &mut Vec<Observation>,
) -> Vec<SessionKey> {
    if epoch < state.fleet.epoch {
        observations.retain(|observation| {
            !observation.facts.has_value(Fact::State, AgentState::Exited)
                || state.sessions.contains_key(&observation.identity.key)
        });
    }
    let is_outdated = |key: &&SessionKey| state.sessions.get(*key).is_some_and(|session| session.epoch > epoch);
    observations.iter().map(|observation| &observation.identity.key).filter(is_outdated).cloned().collect()
}

/// Returns a view of each session that the trigger applies to.
pub(super) fn build_views(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    observations: Vec<Observation>,
    output: &mut Decision,
) -> Vec<SessionView> {
    derive::assign_names(&mut state.sessions, &ctx.input.snapshot, &observations);
    let mut views: Vec<SessionView> =
        observations.into_iter().map(|observation| apply_observation(ctx, state, observation, output)).collect();
    if let Some(report) = &ctx.input.hook_report {
        views.extend(apply_report(ctx, state, report, output));
        return views;
    }
    let cooldowns = Cooldowns::from_sessions(&mut state.sessions);
    for view in &mut views {
        cooldowns.fill_facts(&state.sessions[&view.key].tracked, &mut view.facts);
    }
    views.extend(build_unobserved_views(ctx, state, &views));
    views
}

fn to_derive_input(ctx: DecideContext<'_>) -> DeriveInput<'_> {
    DeriveInput { rules: ctx.rules, snapshot: &ctx.input.snapshot, now: ctx.now }
}

fn apply_observation(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    mut observation: Observation,
    output: &mut Decision,
) -> SessionView {
    let key = observation.identity.key.clone();
    let session = state.sessions.entry(key.clone()).or_default();
    let steps = session.summarize_active_steps(&ctx.input.abandoned_jobs);
    if steps.is_in_transition || output.outdated_sessions.contains(&key) {
        let facts = session.tracked.derive_outdated_facts(to_derive_input(ctx), observation);
        return SessionView { key, facts, freshness: Freshness::Outdated };
    }
    let terminal_owner = observation.terminal.as_mut().and_then(|terminal| terminal.owner.take());
    let applied = session.tracked.apply_observation(to_derive_input(ctx), observation, steps);
    session.apply_identity_change(applied.identity_change, &mut state.fleet);
    for fault in applied.new_faults {
        let row = AuditRow::new(ctx.now, AuditKind::Fault, fault);
        output.audit_rows.push(AuditRow { session: Some(session.tracked.name.clone()), ..row });
    }
    // No respawn is in progress, so a terminal that is still owned can be released.
    if let Some(owner) = terminal_owner
        && matches!(ctx.trigger, DecisionTrigger::Tick { .. })
    {
        output.terminals_to_release.push((session.tracked.identity.clone(), owner));
    }
    SessionView { key, facts: applied.facts, freshness: Freshness::Current }
}

/// Returns the view of the session of `report`, or `None` if the report is ignored. The report is applied only by the
/// hook's first decision, and not by those for the outcomes of its steps.
fn apply_report(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    report: &HookReport,
    output: &mut Decision,
) -> Option<SessionView> {
    let EngineState { fleet, sessions } = state;
    let key = &report.identity.key;
    if matches!(ctx.trigger, DecisionTrigger::Hook { .. }) {
        let steps = sessions.get(key).map(|session| session.summarize_active_steps(&ctx.input.abandoned_jobs));
        let (applied, identity_change) = derive::apply_hook_report(
            to_derive_input(ctx),
            sessions,
            &mut fleet.restart_requests,
            report,
            steps.unwrap_or_default(),
        )?;
        let session = sessions.get_mut(key)?;
        session.apply_identity_change(identity_change, fleet);
        if applied.is_new_event {
            expire_replies(session, report);
        }
        output.should_wake = applied.should_wake;
    }
    let facts = sessions.get(key)?.tracked.build_report_facts(report, ctx.now);
    Some(SessionView { key: key.clone(), facts, freshness: Freshness::Current })
}

/// The fast path of `decide` for a hook, which needs neither the rules nor the other sessions. Returns the facts and
/// whether to wake a pass, if `decide` would do nothing more. After `None`, `session` must be loaded again.
pub fn apply_routine_report(
    session: &mut SessionState,
    report: &HookReport,
    triggers: &HookTriggers,
    fleet_facts: FleetFacts,
) -> Option<(Facts, bool)> {
    if session.jobs.iter().any(Job::is_unfinished_hook_job) {
        return None;
    }
    let applied = session.tracked.apply_report(report, triggers.throttle, fleet_facts.now);
    if applied.is_new_event {
        expire_replies(session, report);
    }
    let mut facts = session.tracked.build_report_facts(report, fleet_facts.now);
    facts.set(Fact::Recovering, session.is_recovering);
    fleet_facts.fill_facts(&mut facts);
    let needs_decision = report.get_event().is_some_and(|event| {
        event == HookEvent::Start || !session.pending_replies.is_empty() || triggers.can_fire(event, &facts)
    });
    if needs_decision { None } else { Some((facts, applied.should_wake)) }
}

/// Removes the pending replies that the event of `report` invalidates.
fn expire_replies(session: &mut SessionState, report: &HookReport) {
    let Some(event) = report.get_event() else { return };
    let was_compacted = event == HookEvent::Start && report.get_event_source() == Some(HookEventSource::Compact);
    session.pending_replies.retain_mut(|pending| pending.apply_event(event, was_compacted));
}

/// Returns a view of each session that the trigger applies to and that is not in `views`.
fn build_unobserved_views(ctx: DecideContext<'_>, state: &EngineState, views: &[SessionView]) -> Vec<SessionView> {
    if views.len() == state.sessions.len() {
        return Vec::new();
    }
    let observed_keys: BTreeSet<&SessionKey> = views.iter().map(|view| &view.key).collect();
    let is_unobserved = |key: &SessionKey| {
        ctx.trigger.get_observed_session().is_none_or(|target_key| target_key == key) && !observed_keys.contains(key)
    };
    let build_view = |(key, session): (&SessionKey, &SessionState)| {
        let freshness = if ctx.input.snapshot.is_closed(key) { Freshness::Closed } else { Freshness::Unobserved };
        SessionView { key: key.clone(), facts: session.tracked.build_unobserved_facts(ctx.now), freshness }
    };
    state.sessions.iter().filter(|(key, _)| is_unobserved(key)).map(build_view).collect()
}
