//! Describes the current and next actions of genesis for a session.

use std::cmp::Reverse;

use crate::decide::{NextAction, forecast_next_action};
use crate::engine::{Episode, EpisodeState, Job, SessionState};
use crate::facts::{Facts, RuleId, SignedDuration, Time, format_approximate_duration};
use crate::rules::{Rules, Severity, Stage};

pub fn describe_activity(rules: &Rules, session: &SessionState, facts: &Facts, now: Time) -> Vec<String> {
    let describe_episode = |(id, episode): (&RuleId, &Episode)| {
        let age = format_approximate_duration(now - episode.entered_at);
        let next = rules
            .rules
            .get(id)
            .and_then(|rule| forecast_next_action(episode, rules, rule, facts, now))
            .map(|next_step| describe_next_step(rules, &next_step));
        let description = match (episode.state, next) {
            (EpisodeState::Ready { job }, _) => {
                session.jobs.iter().find(|candidate| candidate.id == job).map(describe_job).unwrap_or_default()
            }
            (EpisodeState::GaveUp, _) => format!("gave up {age} ago; `genesis resume` tries again"),
            (EpisodeState::Pending { .. }, Some(next)) => format!("{next}, if it lasts"),
            (EpisodeState::Pending { .. }, None) => format!("confirming for {age}"),
            (_, Some(next)) => next,
            _ if episode.is_escalated => "escalated, and waits for you".into(),
            _ => format!("{age} ago"),
        };
        let stage = if episode.stage == Stage::Live { String::new() } else { format!(" ({})", episode.stage) };
        format!("{id}{stage}: {description}")
    };
    let manual_jobs = session.jobs.iter().filter(|job| job.rule.is_none()).map(describe_job);
    let latched = session.rate_limiter.latched.iter().map(|limit| format!("{limit} is shut until `genesis resume`"));
    // A narrow table shows only the first episode, so one with a job sorts first, and then the most severe.
    let mut episodes: Vec<_> = session.episodes.iter().collect();
    episodes.sort_by_key(|(_, episode)| {
        Reverse((matches!(episode.state, EpisodeState::Ready { .. }), episode.is_escalated, episode.severity))
    });
    // A completed episode is shown only if it sorts first.
    let is_completed = |episode: &Episode| {
        episode.state == EpisodeState::Spent && !episode.is_escalated && episode.severity < Severity::Critical
    };
    let first_id = episodes.first().map(|(id, _)| *id);
    episodes.retain(|(id, episode)| Some(*id) == first_id || !is_completed(episode));
    latched.chain(manual_jobs).chain(episodes.into_iter().map(describe_episode)).collect()
}

fn describe_job(job: &Job) -> String {
    let action = job.get_current_action().unwrap_or_default();
    match job.get_blockers() {
        [] => format!("running {action}"),
        blockers => format!("{action} waits for {}", blockers.join(", ")),
    }
}

fn describe_next_step(rules: &Rules, next_step: &NextAction) -> String {
    let format_delay = |remaining: SignedDuration| {
        if remaining < SignedDuration::from_secs(1) {
            "at the next pass".into()
        } else {
            format!("in {}", format_approximate_duration(remaining))
        }
    };
    match next_step {
        NextAction::Run(actions, remaining) => {
            // The last intervention is the main action. The others only prepare it.
            let main_action = actions
                .iter()
                .rfind(|action| rules.get_action_kind(action).is_some_and(|kind| kind.is_intervention()))
                .or(actions.last());
            format!(
                "{} {}",
                main_action.map_or("", String::as_str),
                remaining.map_or("when its condition holds".into(), format_delay)
            )
        }
        NextAction::GiveUp(remaining) => format!("awaits a reply, and gives up {}", format_delay(*remaining)),
    }
}
