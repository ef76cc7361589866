//! `decide`: every decision that genesis makes, as a pure function without I/O or a clock.
//!
//! It passes the observations to `derive`, runs the interpreter in `engine` on the resulting facts, and then makes the
//! decisions that involve no rule's episode: hook responses, launch files, faults, the end of runs and sessions, and the
//! channels of each notification.

mod assessment;
mod counts;
mod deadline;
mod fleet;
mod fleet_rules;
mod forecast;
mod headless;
mod launch;
mod replies;
mod routing;
#[cfg(test)]
mod tests;
mod views;

pub use assessment::{WorkStatus, assess_work, find_most_severe_episode};
pub use forecast::{NextAction, forecast_next_action};
pub use replies::find_persistent_reply;
pub use views::apply_routine_report;

use self::counts::FleetCounts;
use self::deadline::DeadlineFinder;
use self::views::SessionView;
use crate::derive::{self, FleetFacts};
use crate::engine::{
    self, DecideContext, Decision, DecisionInput, DecisionTrigger, EngineState, Freshness, SessionContext, SessionState,
};
use crate::facts::{Fact, Facts, Observation, RuleId, Time};
use crate::rules::Rules;
use crate::step::StepOutcome;

/// Applies `trigger` to `state`, and returns the audit rows, the step requests and the next deadline. The caller must
/// keep this order:
///
/// 1. Read `FleetState::epoch`, then observe the sessions.
/// 2. Call `decide`, and commit the state together with the audit rows.
/// 3. Perform each request. Then repeat from 1 for that session alone, with `DecisionTrigger::Outcome`.
///
/// A request that gets no outcome is taken over once `DecisionInput::abandoned_jobs` lists its job.
pub fn decide(
    rules: &Rules,
    mut input: DecisionInput,
    state: &mut EngineState,
    trigger: &DecisionTrigger,
    now: Time,
) -> Decision {
    let mut observations = std::mem::take(&mut input.snapshot.observations);
    let dismissed_key = if let DecisionTrigger::Forget { session } = trigger { Some(session) } else { None };
    let closed_sessions =
        derive::filter_cut_off_sessions(&mut state.sessions, &mut observations, dismissed_key, &rules.settings, now);
    input.snapshot.closed_sessions.extend(closed_sessions);
    let ctx = DecideContext { rules, input: &input, trigger, now };
    let mut output = Decision {
        is_manual: matches!(trigger, DecisionTrigger::Tick { is_manual: true, .. }),
        // Computed before an outcome is applied, because the accompanying observation is later than the step.
        outdated_sessions: views::filter_outdated_observations(input.epoch, state, &mut observations),
        ..Decision::default()
    };
    match trigger {
        DecisionTrigger::Tick { .. } => fleet::begin_pass(ctx, state, &mut output),
        DecisionTrigger::Outcome { .. } => apply_outcome(ctx, state, &mut observations, &mut output),
        _ => {}
    }

    let mut views = views::build_views(ctx, state, observations, &mut output);
    if input.hook_report.is_none() {
        state.clear_rule_stops(ctx, &mut output);
    }
    // The session that has waited longest is served first.
    views
        .sort_by_cached_key(|view| state.sessions.get(&view.key).and_then(SessionState::get_wait_start).unwrap_or(now));
    let due_rules = engine::find_due_rules(ctx, &mut state.fleet);
    let fleet_facts = FleetFacts { now, utc_offset: input.utc_offset, session_count: state.sessions.len() as u32 };
    for view in &mut views {
        fleet_facts.fill_facts(&mut view.facts);
    }
    let mut counts = FleetCounts::new(ctx, state, &mut views);
    let mut deadline_finder = DeadlineFinder::new(ctx);
    deadline_finder.add_count_change(counts.next_change_at);
    let build_fleet_facts = |counts: &FleetCounts| {
        let mut facts = Facts::default();
        fleet_facts.fill_facts(&mut facts);
        counts.fill_facts(&mut facts);
        facts
    };
    if fleet_rules::applies_to_fleet(ctx, &state.fleet) {
        let mut facts = build_fleet_facts(&counts);
        facts.set(Fact::Paused, input.snapshot.is_paused);
        fleet_rules::run_in_fleet_context(ctx, &mut state.fleet, &mut facts, &mut output, |context| {
            context.handle_trigger(&due_rules);
            deadline_finder.add_session(context);
        });
        output.fleet_facts = Some(facts);
    }
    for SessionView { key, facts, freshness } in &mut views {
        counts.fill_facts(facts);
        if let Some(mut context) = SessionContext::new(ctx, state, key, facts, *freshness, &mut output) {
            decide_session(&mut context, &due_rules);
            counts.track_intervention(context.fleet, context.session);
            deadline_finder.add_session(&context);
        }
    }

    state.assign_released_slots(&mut output);
    engine::apply_pause_or_resume(ctx, state, &mut output);
    fleet::remove_ended_sessions(ctx, state, &views, &mut output);
    let build_fleet_facts = || build_fleet_facts(&counts);
    deadline_finder.add_unmute_time(routing::route_notifications(ctx, state, &views, build_fleet_facts, &mut output));
    output.deadline = deadline_finder.finish(state, &output);
    output.observed_sessions =
        views.into_iter().filter(|view| view.freshness.is_observed()).map(|view| (view.key, view.facts)).collect();
    output
}

/// Applies the outcome in `ctx.trigger` to its job. If the session has moved, its `observations` are discarded.
fn apply_outcome(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    observations: &mut Vec<Observation>,
    output: &mut Decision,
) {
    let DecisionTrigger::Outcome { session, job, outcome } = ctx.trigger else { return };
    let mut key = session.clone();
    if let StepOutcome::Moved(terminal) = outcome {
        state.move_session(session, terminal, output);
        observations.clear();
        key = terminal.to_session_key();
    }
    let mut facts = Facts::default();
    if key.is_fleet() {
        fleet_rules::run_in_fleet_context(ctx, &mut state.fleet, &mut facts, output, |context| {
            context.apply_outcome(*job, outcome);
        });
    } else if let Some(mut context) = SessionContext::new(ctx, state, &key, &mut facts, Freshness::Unobserved, output) {
        context.apply_outcome(*job, outcome);
    }
}

fn decide_session(context: &mut SessionContext<'_>, due_rules: &[RuleId]) {
    let has_evaluated_rules = context.handle_trigger(due_rules);
    if has_evaluated_rules {
        headless::end_headless_run(context);
    }
    replies::drop_stale_replies(context);
    replies::deliver_replies(context);
    launch::request_launch_save(context);
}
