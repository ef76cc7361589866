//! The table of sessions that `status`, `watch` and `tick --report` show.

use schemars::JsonSchema;
use serde::Serialize;

use super::activity::describe_activity;
use crate::cli::output::{self, ACTIVE, BOLD, DIM, ERROR, PLAIN, SUCCESS, WARNING, apply_style, sanitize_line};
use crate::cli::session_table::{self, SessionCells};
use crate::cli::width;
use crate::decide::assess_work;
use crate::driver::Paths;
use crate::driver::pauses::Pauses;
use crate::engine::{EngineState, Episode, FaultState, SessionState};
use crate::facts::{
    AgentState, ErrorClass, Fact, Facts, Fault, RuleId, SessionKey, Time, TimeSchema, format_approximate_duration,
    format_count,
};
use crate::rules::{RuleScope, Rules, Severity, Stage};

#[derive(Serialize, JsonSchema)]
pub struct StatusReport {
    #[schemars(with = "TimeSchema")]
    pub now: Time,
    #[schemars(with = "Option<TimeSchema>")]
    last_pass: Option<Time>,
    pub sessions: Vec<SessionStatus>,
    /// The open episodes of the rules with `scope = "fleet"`.
    fleet_episodes: Vec<EpisodeStatus>,
    /// Errors that prevent genesis from observing or acting.
    pub(super) faults: Vec<String>,
    /// Notices for the user.
    pub(super) notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SessionStatus {
    #[serde(skip)]
    pub(super) key: SessionKey,
    pub name: String,
    pub facts: Facts,
    vetoes: Vec<String>,
    episodes: Vec<EpisodeStatus>,
    /// Descriptions of the current and next actions for this session.
    pub(super) doings: Vec<String>,
    pub needs_person: bool,
    #[serde(skip)]
    has_live_intervention: bool,
    /// The highest severity among the open episodes that an empty context window would close.
    #[serde(skip)]
    context_severity: Option<Severity>,
}

#[derive(Serialize, JsonSchema)]
struct EpisodeStatus {
    rule: RuleId,
    stage: Stage,
    standing: String,
    #[schemars(with = "TimeSchema")]
    since: Time,
}

impl StatusReport {
    pub fn new(
        paths: &Paths,
        rules: &Rules,
        state: &EngineState,
        observed_sessions: Vec<(SessionKey, Facts)>,
    ) -> StatusReport {
        let now = paths.system.clock.now();
        let pauses = Pauses::read(&paths.state_directory, now);
        let default_session = SessionState::default();
        let build_session_status = |(key, facts): (SessionKey, Facts)| {
            let session = state.sessions.get(&key).unwrap_or(&default_session);
            let paused = pauses.get_pause(Some(&key)).map(|until| {
                until
                    .map_or("paused".into(), |until| format!("paused for {}", format_approximate_duration(until - now)))
            });
            let mut activity: Vec<String> =
                paused.into_iter().chain(describe_activity(rules, session, &facts, now)).collect();
            // An agent that has had no turn, or that has exited, is not waiting for the user.
            let is_waiting = facts[Fact::RepliedAt].is_known() && !facts.has_value(Fact::State, AgentState::Exited);
            let assessment = assess_work(rules, Some(session), &facts);
            let unreported_cause =
                assessment.cause.filter(|_| is_waiting && assessment.needs_user && !session.has_open_alert());
            let needs_user = session.has_open_alert() || unreported_cause.is_some();
            activity.extend(unreported_cause.map(|cause| format!("stopped: {cause}")));
            SessionStatus {
                name: facts[Fact::Name].to_string(),
                vetoes: rules.list_active_vetoes(&facts).map(|(id, _)| id.clone()).collect(),
                episodes: list_episodes(session),
                doings: activity,
                needs_person: needs_user,
                has_live_intervention: rules.iter_rules(RuleScope::Session).any(|(_, rule)| {
                    rules.has_intervention(rule) && rules.resolve_stage(rule, &facts) == Some(Stage::Live)
                }),
                context_severity: find_context_severity(rules, session, &facts),
                facts,
                key,
            }
        };
        let mut sessions: Vec<SessionStatus> = observed_sessions.into_iter().map(build_session_status).collect();
        sessions.sort_by(|a, b| (!a.needs_person, &a.name).cmp(&(!b.needs_person, &b.name)));
        let notes = collect_notices(rules, state, &sessions, now);
        StatusReport {
            now,
            last_pass: state.fleet.last_full_pass_at,
            sessions,
            fleet_episodes: state.fleet.rule_state.as_deref().map(list_episodes).unwrap_or_default(),
            faults: state.fleet.faults.iter().map(format_fault).collect(),
            notes,
        }
    }

    /// Moves the session `name` to the top, because a small pane shows only the first few.
    pub fn with_first_session(mut self, name: Option<&str>) -> StatusReport {
        self.sessions.sort_by_key(|session| Some(session.name.as_str()) != name);
        self
    }

    /// Returns a string that changes with the status, ignoring times and durations.
    pub fn compute_change_key(&self) -> String {
        let format_session = |session: &SessionStatus| {
            let episode_states: Vec<_> =
                session.episodes.iter().map(|episode| (&episode.rule, &episode.standing)).collect();
            format!(
                "{} {} {episode_states:?} {}\n",
                session.name,
                format_summary(&session.facts),
                session.facts[Fact::Paused]
            )
        };
        let fleet_states = Vec::from_iter(self.fleet_episodes.iter().map(|episode| (&episode.rule, &episode.standing)));
        self.sessions.iter().map(format_session).collect::<String>() + &format!("{fleet_states:?} {:?}", self.faults)
    }

    /// Renders the status, wrapped to the terminal's width if stdout is a terminal.
    pub fn render_text(&self) -> String {
        let max_width = width::get_output_width();
        let mut text = match (self.sessions.is_empty(), self.faults.is_empty()) {
            (true, true) => width::wrap_text(output::NO_SESSIONS_MESSAGE, max_width, 0),
            (true, false) => String::new(),
            (false, _) => session_table::render_sessions(
                &self.sessions.iter().map(SessionStatus::to_cells).collect::<Vec<_>>(),
                max_width,
            ),
        };
        text.extend(self.faults.iter().map(|fault| width::wrap_text(&apply_style(ERROR, fault), max_width, 0)));
        text.extend(self.notes.iter().map(|note| width::wrap_text(&apply_style(WARNING, note), max_width, 0)));
        text
    }
}

impl SessionStatus {
    fn to_cells(&self) -> SessionCells {
        let facts = &self.facts;
        let activity = match self.doings.join("; ") {
            text if text.is_empty() => {
                apply_style(DIM, if self.has_live_intervention { "supervised" } else { "watching only" })
            }
            text => apply_style(if self.needs_person { ERROR } else { WARNING }, text),
        };
        let context_style = match self.context_severity {
            Some(Severity::Critical) => ERROR,
            Some(Severity::Warning | Severity::Caution) => WARNING,
            Some(Severity::Info) | None => PLAIN,
        };
        SessionCells {
            name: apply_style(BOLD, &self.name),
            agent: sanitize_line(&facts[Fact::Agent]),
            state: format_state(facts),
            state_duration: facts[Fact::StateFor].as_duration().map(format_approximate_duration).unwrap_or_default(),
            context_usage: facts[Fact::ContextUsed].as_number().map(|used| (used, context_style)),
            cost: facts[Fact::Cost].as_number().map(|cost| format!("${cost:.2}")).unwrap_or_default(),
            generation: facts[Fact::Generation]
                .as_number()
                .map(|generation| generation.to_string())
                .unwrap_or_default(),
            error: format_error_class(facts).unwrap_or_default(),
            activity,
            has_no_activity: self.doings.is_empty(),
        }
    }
}

fn list_episodes(session: &SessionState) -> Vec<EpisodeStatus> {
    let build_status = |(rule, episode): (&RuleId, &Episode)| EpisodeStatus {
        rule: rule.clone(),
        stage: episode.stage,
        standing: episode.state.to_string(),
        since: episode.entered_at,
    };
    session.episodes.iter().map(build_status).collect()
}

fn find_context_severity(rules: &Rules, session: &SessionState, facts: &Facts) -> Option<Severity> {
    let depends_on_context = |id: &RuleId| {
        let mut empty_context_facts = facts.clone();
        empty_context_facts.set(Fact::ContextUsed, 0);
        empty_context_facts.set(Fact::ContextScaled, 0);
        rules.rules.get(id).is_some_and(|rule| {
            rule.when.evaluate_condition(facts) == Some(true)
                && rule.when.evaluate_condition(&empty_context_facts) != Some(true)
        })
    };
    session.episodes.iter().filter(|(id, _)| depends_on_context(id)).map(|(_, episode)| episode.severity).max()
}

fn collect_notices(rules: &Rules, state: &EngineState, sessions: &[SessionStatus], now: Time) -> Vec<String> {
    let mut notices = Vec::new();
    if let Some(rule_state) = &state.fleet.rule_state {
        // Every session has the facts that a fleet rule can read.
        let facts = sessions.first().map(|session| session.facts.clone()).unwrap_or_default();
        let activity = describe_activity(rules, rule_state, &facts, now);
        notices.extend(activity.iter().map(|text| format!("{} {text}", rule_state.tracked.name)));
    }
    // A session under `genesis run` has its own passes, and needs no schedule.
    let run_sessions = state
        .sessions
        .values()
        .filter(|session| session.tracked.identity.terminal.as_ref().is_some_and(crate::host::run::is_run_terminal));
    match state.fleet.last_full_pass_at.map(|last_pass_at| now - last_pass_at) {
        _ if run_sessions.count() >= sessions.len().max(1) => {}
        None if !sessions.is_empty() => {
            notices.push("No pass has run yet: `genesis init` schedules them, and `genesis watch` runs them.".into())
        }
        Some(age) if age > rules.settings.pass_overdue => {
            notices.push(format!(
                "The last pass was {} ago: its schedule seems to have stopped. Run `genesis doctor`.",
                format_approximate_duration(age)
            ));
        }
        _ => {}
    }
    if sessions.iter().any(|session| session.facts.is_cut_off()) {
        notices.push("`genesis restore` reopens what was cut off, and `genesis restore --forget` drops it.".into());
    }
    for (name, muted) in &state.fleet.notifications.muted {
        let count = format_count(muted.len(), "muted notification");
        notices.push(format!("The channel {name} has {count}: `genesis log --kind muted`."));
    }
    let latched = state.fleet.rate_limiter.latched.iter().map(ToString::to_string);
    for id in state.fleet.stopped_rules.keys().map(ToString::to_string).chain(latched) {
        notices.push(format!("The rule {id} is stopped for all sessions, until `genesis resume`."));
    }
    let live_actions: Vec<_> =
        rules.rules.values().filter(|rule| rule.stage >= Stage::Canary).flat_map(|rule| rule.iter_actions()).collect();
    for (id, veto) in &rules.vetoes {
        let blocks_live_action = live_actions
            .iter()
            .any(|action| rules.get_action_kind(action).is_some_and(|kind| veto.applies_to_action(action, kind)));
        let is_unknown_everywhere =
            sessions.iter().all(|session| veto.when.evaluate_condition(&session.facts).is_none());
        if let Some(first) = sessions.first().filter(|_| blocks_live_action && is_unknown_everywhere) {
            notices.push(format!(
                "The veto {id} holds on every session, since {}.",
                veto.when.list_causes(&first.facts).join(", ")
            ));
        }
    }
    notices
}

fn format_state(facts: &Facts) -> String {
    let style = match facts[Fact::State].parse_variant() {
        _ if facts.has_value(Fact::Crashed, true) => return apply_style(ERROR, "crashed"),
        _ if facts.is_cut_off() => return apply_style(ERROR, "cut off"),
        Some(AgentState::Busy) => SUCCESS,
        Some(AgentState::Idle) => PLAIN,
        Some(AgentState::Starting) => ACTIVE,
        Some(AgentState::Exited) => DIM,
        Some(AgentState::Waiting) | None => WARNING,
    };
    apply_style(style, &facts[Fact::State])
}

fn format_error_class(facts: &Facts) -> Option<String> {
    let class = &facts[Fact::ErrorClass];
    class.parse_variant::<ErrorClass>().filter(|class| *class != ErrorClass::None).map(|_| apply_style(ERROR, class))
}

/// Formats the session's client, state and error as one line.
pub fn format_summary(facts: &Facts) -> String {
    let signature = facts[Fact::ErrorSignature]
        .as_text()
        .filter(|signature| !signature.is_empty())
        .map(|signature| format!(" ({})", sanitize_line(signature)));
    let error = format_error_class(facts).map(|class| class + &signature.unwrap_or_default());
    [facts[Fact::Agent].as_text().map(sanitize_line), Some(format_state(facts)), error]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" · ")
}

fn format_fault((summary, state): (&String, &FaultState)) -> String {
    Fault { summary: summary.clone(), detail: state.detail.clone() }.to_string()
}
