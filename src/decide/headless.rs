//! Decides when a headless run ends, and whether its work is finished.

use crate::engine::{Episode, EpisodeState, SessionContext, SessionState};
use crate::facts::{AgentState, EndedBy, Fact, Facts, RuleId, RunEndRequest, UntilResult};
use crate::rules::{ActionKind, Severity, Stage};

pub(super) fn end_headless_run(context: &mut SessionContext<'_>) {
    let (rules, session) = (context.ctx.rules, &*context.session);
    let Some(turn) = session.tracked.get_headless_turn() else { return };
    if context.has_state(AgentState::Busy) || session.has_active_step() {
        return;
    }
    let alert = find_critical_alert(session);
    if alert.is_none() && !context.is_true(&rules.run_is_over) && has_pending_recovery(context) {
        return;
    }
    let is_finished = context.is_true(&rules.run_has_finished);
    let failure = if is_finished { None } else { Some(alert.unwrap_or(describe_failure(context.facts)).to_owned()) };
    context.output.ended_runs.push((session.tracked.identity.clone(), RunEndRequest { turn, failure }));
}

/// Returns the reason of a live, critical episode that has been escalated.
fn find_critical_alert(session: &SessionState) -> Option<&str> {
    let is_alert = |episode: &&Episode| {
        let has_escalated_job = session.jobs.iter().any(|job| episode.owns_job(job) && job.is_wait_escalated());
        let is_live_and_critical = episode.stage == Stage::Live && episode.severity == Severity::Critical;
        is_live_and_critical && (episode.is_escalated || has_escalated_job)
    };
    session.episodes.values().find(is_alert).map(|episode| episode.reason.as_str())
}

/// Returns whether a live job exists, or a live episode has an intervention left.
fn has_pending_recovery(context: &SessionContext<'_>) -> bool {
    let (rules, session) = (context.ctx.rules, &*context.session);
    let has_remaining_intervention = |(id, episode): (&RuleId, &Episode)| {
        let Some(rule) = rules.rules.get(id).filter(|rule| context.is_true(&rule.when)) else { return false };
        let level_indexes = rule.iter_level_indexes(episode.level_index, context.facts);
        let actions = level_indexes.filter_map(|index| rule.get_level(index)).flat_map(|(_, level)| &level.actions);
        let mut kinds = actions.filter_map(|action| rules.get_action_kind(action));
        let is_open = matches!(episode.state, EpisodeState::Pending { .. } | EpisodeState::Waiting);
        episode.stage == Stage::Live && is_open && kinds.any(ActionKind::is_intervention)
    };
    context.ctx.input.rules_error.is_none()
        && (session.jobs.iter().any(|job| !job.is_dry_run) || session.episodes.iter().any(has_remaining_intervention))
}

fn describe_failure(facts: &Facts) -> &'static str {
    if facts.has_value(Fact::Crashed, true) {
        "The agent has crashed."
    } else if facts.has_value(Fact::Paused, true) {
        "The session is paused, so genesis does not go on with it."
    } else if facts[Fact::ErrorText].as_text().is_some_and(|text| !text.is_empty()) {
        "No rule handles the error of its last turn."
    } else if !facts.has_value(Fact::EndedBy, EndedBy::Agent) {
        "The client has stopped before the agent had finished."
    } else if matches!(facts[Fact::UntilResult].parse_variant(), Some(UntilResult::Unchecked | UntilResult::Failed)) {
        "The command of `--until` has not passed."
    } else {
        "Work is still open."
    }
}
