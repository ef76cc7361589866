//! Runs the interpreter for the rules with `scope = "fleet"`. Their episodes and jobs are in a `SessionState` that
//! belongs to no agent, and their facts are those of the clock, the fleet and the counts.

use crate::derive::TrackedSession;
use crate::engine::{
    DecideContext, Decision, DecisionTrigger, FleetState, Freshness, PassScope, SessionContext, SessionState,
};
use crate::facts::{Facts, SessionIdentity, SessionKey};
use crate::rules::RuleScope;

/// Returns whether the decision evaluates the fleet's rules or advances their jobs.
pub(super) fn applies_to_fleet(ctx: DecideContext<'_>, fleet: &FleetState) -> bool {
    let has_rules = || ctx.rules.iter_rules(RuleScope::Fleet).next().is_some();
    match ctx.trigger {
        DecisionTrigger::Tick { scope: PassScope::All, .. } | DecisionTrigger::Pause { session: None, .. } => {
            fleet.rule_state.is_some() || has_rules()
        }
        // A pass for some sessions may have other rule files, so it only substitutes for missing full passes.
        DecisionTrigger::Tick { .. } => {
            let is_recent = |pass_at| ctx.now - pass_at <= ctx.rules.settings.pass_overdue;
            has_rules() && !fleet.last_full_pass_at.is_some_and(is_recent)
        }
        trigger => trigger.get_observed_session().is_some_and(SessionKey::is_fleet),
    }
}

/// Calls `run` with the interpreter's context for the fleet.
pub(super) fn run_in_fleet_context(
    ctx: DecideContext<'_>,
    fleet: &mut FleetState,
    facts: &mut Facts,
    output: &mut Decision,
    run: impl FnOnce(&mut SessionContext<'_>),
) {
    let mut session = fleet.rule_state.take().unwrap_or_else(|| create_rule_state().into());
    run(&mut SessionContext { ctx, fleet, session: &mut session, facts, freshness: Freshness::Current, output });
    fleet.rule_state = Some(session).filter(|session| **session != create_rule_state());
}

fn create_rule_state() -> SessionState {
    let key = SessionKey::for_fleet();
    let name = key.to_string();
    TrackedSession { name, ..TrackedSession::new(SessionIdentity { key, ..SessionIdentity::default() }) }.into()
}
