//! Decides when an agent's launch file is saved.

use crate::engine::SessionContext;
use crate::facts::{AgentState, ErrorClass, Fact, Facts};
use crate::rules::{ActionKind, Rule, Stage};

/// Requests that the agent's launch file be saved. It contains credentials, so it is saved only if a live rule could
/// need it.
pub(super) fn request_launch_save(context: &mut SessionContext<'_>) {
    let rules = context.ctx.rules;
    let is_alive = context.is_observed_by_pass() && !context.has_state(AgentState::Exited);
    let session = &mut context.session.tracked;
    let process = session.identity.process;
    if !is_alive || session.identity.is_headless() || session.saved_launch_process == Some(process) {
        return;
    }
    let respawns_after_crash = |rule: &Rule| {
        rules.resolve_stage(rule, context.facts) == Some(Stage::Live)
            && rules.has_action_kind(rule, |kind| kind == ActionKind::Respawn)
            && *rule.applies_after_crash.get_or_init(|| can_match_after_crash(rule))
    };
    if rules.rules.values().any(respawns_after_crash) {
        session.saved_launch_process = Some(process);
        context.output.launches_to_save.push(session.identity.clone());
    }
}

fn can_match_after_crash(rule: &Rule) -> bool {
    let mut crashed_facts = Facts::default();
    crashed_facts.set(Fact::State, AgentState::Exited);
    crashed_facts.set(Fact::Crashed, true);
    crashed_facts.set(Fact::ErrorClass, ErrorClass::None);
    rule.when.is_satisfiable_with(&crashed_facts, None, |fact| {
        !matches!(fact, Fact::ContextUsed | Fact::ContextScaled | Fact::ContextFree)
    })
}
