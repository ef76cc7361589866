//! Predicts what the next passes would do if no session changed.

use schemars::JsonSchema;
use serde::Serialize;

use super::simulation::Simulation;
use crate::audit::AuditRow;
use crate::engine::{DecisionTrigger, EngineState, EpisodeState};
use crate::expr::Clause;
use crate::facts::{Fact, Facts, RuleId, SessionKey, SignedDuration, Time, TimeSchema};
use crate::rules::{Rule, RuleScope, Rules, Stage};

/// Maximum simulated time. A longer confirm window is not simulated to its end.
const MAX_FORECAST_DURATION: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Serialize, JsonSchema)]
pub struct Forecast {
    #[schemars(with = "TimeSchema")]
    pub now: Time,
    pub sessions: Vec<SessionForecast>,
    /// The rules with `scope = "fleet"`, if there are any.
    pub fleet: Option<SessionForecast>,
    /// The errors that prevented some sessions from being observed.
    pub faults: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SessionForecast {
    #[serde(skip)]
    pub key: SessionKey,
    pub name: String,
    pub facts: Facts,
    /// The ids of the active vetoes.
    pub vetoes: Vec<String>,
    pub rules: Vec<RuleForecast>,
    /// The predicted audit rows, up to the end of every open confirm window.
    pub would: Vec<AuditRow>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RuleForecast {
    pub id: RuleId,
    /// Whether the rule's condition is true. `None` is unknown.
    pub matched: Option<bool>,
    /// The rule's stage for this session.
    pub stage: Stage,
    /// The actions of the rule's first level.
    pub actions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clauses: Vec<Clause>,
}

/// Runs `simulation` to the end of every open confirm window. With `explain`, the forecast includes the clauses of
/// every rule, and otherwise only those of matching rules.
pub fn compute_forecast(mut simulation: Simulation, explain: bool) -> Forecast {
    let rules = simulation.rules;
    let now = simulation.now;
    let faults = simulation.host.snapshot.faults.iter().map(ToString::to_string).collect();
    let wall_clock = crate::derive::to_wall_time(now, simulation.host.get_utc_offset(now));
    let due_flags: Vec<Option<bool>> =
        rules.rules.values().map(|rule| Some(rule.schedule.as_ref()?.matches_minute(wall_clock))).collect();
    let first_decision = simulation.process_input(&DecisionTrigger::TICK);
    let mut rows = first_decision.audit_rows;
    let mut subjects = first_decision.observed_sessions;
    subjects.extend(first_decision.fleet_facts.map(|facts| (SessionKey::for_fleet(), facts)));

    let list_pending = |state: &EngineState, key: &SessionKey| {
        let episodes = state.get_session(key).into_iter().flat_map(|session| &session.episodes);
        let pending = episodes.filter(|(_, episode)| matches!(episode.state, EpisodeState::Pending { .. }));
        Vec::from_iter(
            pending.filter_map(|(id, episode)| Some((rules.rules.get(id)?.confirm.as_ref()?, episode.entered_at))),
        )
    };
    let mut window_ends: Vec<Time> = Vec::new();
    for (key, facts) in &subjects {
        let ends = list_pending(&simulation.state, key)
            .into_iter()
            .filter_map(|(confirm, since)| Some(since + confirm.evaluate(facts).as_duration()?));
        window_ends.extend(ends.filter(|end| *end - now <= MAX_FORECAST_DURATION));
    }
    // Passes are frequent at first, so that `confirm_unless` is detected soon after it becomes true.
    while let Some(end) = window_ends.iter().copied().filter(|end| *end > simulation.now).min() {
        let interval = ((simulation.now - now) / 10)
            .clamp(SignedDuration::from_secs(1), rules.settings.max_gap.max(SignedDuration::from_secs(1)));
        simulation.advance_clock_to(end.min(simulation.now + SignedDuration::from_secs(interval.as_secs())));
        // A count needs an observation of every session.
        if !rules.counts.is_empty() {
            rows.extend(simulation.process_input(&DecisionTrigger::TICK).audit_rows);
            continue;
        }
        for (key, _) in &subjects {
            if !list_pending(&simulation.state, key).is_empty() {
                rows.extend(simulation.process_input(&DecisionTrigger::Review { session: key.clone() }).audit_rows);
            }
        }
    }

    let mut by_session = std::collections::BTreeMap::<_, Vec<AuditRow>>::new();
    for row in rows {
        let fleet_name = || row.rule.as_ref().map(|_| SessionKey::for_fleet().to_string());
        by_session.entry(row.session.clone().or_else(fleet_name).unwrap_or_default()).or_default().push(row);
    }
    let forecast_session = |(key, facts): (SessionKey, Facts)| {
        let (scope, name) = if key.is_fleet() {
            (RuleScope::Fleet, key.to_string())
        } else {
            (RuleScope::Session, facts[Fact::Name].to_string())
        };
        let active_vetoes = rules.vetoes.iter().filter(|(_, veto)| veto.is_active_in_scope(scope, &facts));
        SessionForecast {
            vetoes: active_vetoes.map(|(id, _)| id.clone()).collect(),
            rules: rules
                .rules
                .iter()
                .zip(&due_flags)
                .filter(|((_, rule), _)| rule.scope == scope)
                .map(|((id, rule), is_due)| forecast_rule(rules, id, rule, *is_due, &facts, explain))
                .collect(),
            would: by_session.remove(&name).unwrap_or_default(),
            key,
            name,
            facts,
        }
    };
    let mut sessions: Vec<SessionForecast> = subjects.into_iter().map(forecast_session).collect();
    let fleet = sessions.pop_if(|session| session.key.is_fleet());
    sessions.sort_by(|a, b| a.name.cmp(&b.name));
    Forecast { now, sessions, fleet, faults }
}

fn forecast_rule(
    rules: &Rules,
    id: &RuleId,
    rule: &Rule,
    is_due: Option<bool>,
    facts: &Facts,
    explain: bool,
) -> RuleForecast {
    let matches_event =
        rule.hook_events.is_empty() || rule.hook_events.iter().any(|event| facts.has_value(Fact::EventName, *event));
    let matched =
        if matches_event && is_due != Some(false) { rule.when.evaluate_condition(facts) } else { Some(false) };
    RuleForecast {
        id: id.to_owned(),
        matched,
        stage: rules.resolve_stage(rule, facts).unwrap_or(Stage::DryRun),
        actions: rule.levels[0].actions.clone(),
        clauses: if explain || matched == Some(true) { rule.when.explain_clauses(facts) } else { Vec::new() },
    }
}
