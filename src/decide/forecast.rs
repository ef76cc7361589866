//! Forecasts an episode's next action and its time, assuming that only time passes.

use crate::engine::{Episode, EpisodeState};
use crate::expr::Expr;
use crate::facts::{Facts, SignedDuration, Time};
use crate::rules::{Rule, Rules};

const MAX_FORECAST_DURATION: SignedDuration = SignedDuration::from_hours(24 * 40);

pub enum NextAction<'r> {
    /// The actions of a level, and the time until they run. `None` means that they wait for a condition other than
    /// time.
    Run(&'r [String], Option<SignedDuration>),
    /// The time until the episode gives up, unless the model replies.
    GiveUp(SignedDuration),
}

/// Returns the next action of `episode`, which belongs to `rule`, or `None` if it has none.
pub fn forecast_next_action<'r>(
    episode: &Episode,
    rules: &Rules,
    rule: &'r Rule,
    facts: &Facts,
    now: Time,
) -> Option<NextAction<'r>> {
    let elapsed = now - episode.entered_at;
    let get_remaining = |wait: Option<&Expr>| {
        Some(wait.map_or(Some(SignedDuration::ZERO), |expr| expr.evaluate(facts).as_duration())? - elapsed)
    };
    let (delay, level) = match (episode.state, rule.find_level(episode.level_index, facts)) {
        (EpisodeState::Pending { .. } | EpisodeState::Waiting, Some(next)) => next,
        (EpisodeState::Spent, _) if episode.last_intervention.is_some() && !episode.is_escalated => {
            return Some(NextAction::GiveUp(rules.settings.result_within - elapsed));
        }
        _ => return None,
    };
    let due_in = if episode.state == EpisodeState::Waiting {
        let true_in =
            level.when.as_ref().map_or(Some(SignedDuration::ZERO), |condition| find_time_until_true(condition, facts));
        get_remaining(delay).zip(true_in).map(|(remaining, true_in)| remaining.max(true_in))
    } else {
        let certain_in = rule.confirm_unless.as_ref().and_then(|condition| find_time_until_true(condition, facts));
        get_remaining(rule.confirm.as_ref()).into_iter().chain(certain_in).min()
    };
    (!level.actions.is_empty()).then_some(NextAction::Run(&level.actions, due_in))
}

/// Returns the time until `condition` becomes true, to the second. It must stay true once it is.
fn find_time_until_true(condition: &Expr, facts: &Facts) -> Option<SignedDuration> {
    let is_true_after = |seconds| {
        condition.evaluate_condition(&facts.with_elapsed_time(SignedDuration::from_secs(seconds))) == Some(true)
    };
    let mut low = -1;
    let mut high = MAX_FORECAST_DURATION.as_secs();
    if !is_true_after(high) {
        return None;
    }
    while high - low > 1 {
        let middle = (low + high) / 2;
        if is_true_after(middle) { high = middle } else { low = middle }
    }
    Some(SignedDuration::from_secs(high))
}
