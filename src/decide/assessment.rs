//! Assesses whether a session's work is finished, and whether it needs the user. Every report uses this assessment.

use schemars::JsonSchema;
use serde::Serialize;

use crate::engine::{Episode, EpisodeState, SessionState};
use crate::facts::{AgentState, Fact, Facts, RuleId};
use crate::rules::{ActionKind, Rule, Rules, Severity, Stage};

/// Ordered by severity, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkStatus {
    /// The agent's process ended in the middle of a turn.
    CutOff,
    /// The agent is not working, and `stop_cause` says why it has not finished.
    StoppedEarly,
    Working,
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkAssessment {
    pub status: WorkStatus,
    /// Why the work is not finished. `None` for `Working` and `Finished`.
    pub cause: Option<String>,
    /// The work will not continue without the user.
    pub needs_user: bool,
}

/// Classifies the work of the session with `facts`. `session` is `None` once the engine has removed it.
pub fn assess_work(rules: &Rules, session: Option<&SessionState>, facts: &Facts) -> WorkAssessment {
    let state = facts[Fact::State].parse_variant();
    let stop_cause = rules.stop_cause.evaluate(facts);
    let (status, cause) = match (state, stop_cause.as_text()) {
        (Some(AgentState::Busy), _) => (WorkStatus::Working, None),
        (Some(AgentState::Idle), _) if facts[Fact::Background].as_number() > Some(0.0) => (WorkStatus::Working, None),
        (Some(AgentState::Exited), _) if facts.has_value(Fact::DiedAtWork, true) => {
            (WorkStatus::CutOff, Some("it ended in the middle of a turn"))
        }
        (Some(AgentState::Starting), _) => (WorkStatus::StoppedEarly, Some("it has not finished starting")),
        (_, None) => (WorkStatus::StoppedEarly, Some("genesis cannot read its state")),
        (_, Some("")) => (WorkStatus::Finished, None),
        (_, cause) => (WorkStatus::StoppedEarly, cause),
    };
    // A start or an unreadable screen is usually temporary, and the rule `needs-person` reports one that persists.
    let has_stopped = cause.is_some() && state.is_some_and(|state| state != AgentState::Starting);
    let needs_user = has_stopped
        && rules.stop_needs_user.evaluate_condition(facts) != Some(false)
        && !session.is_some_and(|session| is_being_recovered(rules, session, facts));
    WorkAssessment { status, cause: cause.map(String::from), needs_user }
}

/// Returns whether a live rule that can resume the work is handling the session, or will at the next pass.
fn is_being_recovered(rules: &Rules, session: &SessionState, facts: &Facts) -> bool {
    let can_resume_work = |kind| matches!(kind, ActionKind::Nudge | ActionKind::Respawn | ActionKind::Choose);
    let is_recovering = |(id, rule): (&RuleId, &Rule)| {
        let resumes_work =
            rules.resolve_stage(rule, facts) == Some(Stage::Live) && rules.has_action_kind(rule, can_resume_work);
        let has_next_step = match session.episodes.get(id) {
            Some(episode) => episode.has_pending_work(),
            None => !rule.is_one_shot() && rule.when.evaluate_condition(facts) == Some(true),
        };
        resumes_work && has_next_step
    };
    !facts.has_value(Fact::Paused, true) && rules.rules.iter().any(is_recovering)
}

/// Returns the most severe confirmed episode of `session`, with its rule id. An episode of an earlier conversation counts
/// only if it was escalated.
pub fn find_most_severe_episode(session: &SessionState) -> Option<(&RuleId, &Episode)> {
    let relevant_episodes = session.episodes.iter().filter(|(_, episode)| {
        let is_confirmed = !matches!(episode.state, EpisodeState::Pending { .. });
        let is_current = episode.is_escalated || episode.generation == session.tracked.get_generation();
        is_confirmed && is_current && episode.severity > Severity::Info
    });
    relevant_episodes.max_by_key(|(_, episode)| (episode.severity, episode.entered_at))
}
