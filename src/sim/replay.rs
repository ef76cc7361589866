//! Evaluates the rules over a recorded transcript, on the transcript's clock and always as a dry run.

use std::io::{self, Read};

use schemars::JsonSchema;
use serde::Serialize;

use super::fake_host::FakeHost;
use super::fleet_replay::CountTimeline;
use super::saved;
use super::simulation::Simulation;
use crate::agents::{self, ErrorClassification, ParseDetail, RowEvent, SessionEvidence, TranscriptTail, TurnStatus};
use crate::audit::{AuditKind, AuditRow};
use crate::engine::{DecisionTrigger, SessionState};
use crate::facts::{ErrorClass, Fact, FleetSnapshot, InputBox, Launcher, RuleId, SignedDuration, Time, TimeSchema};
use crate::rules::{RuleScope, Rules, Stage};

/// The intervals between simulated passes: after an error or during an episode, during inactivity, and while rows keep
/// arriving. The interval grows during long inactivity.
pub(super) const ALERT_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
pub(super) const IDLE_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
const ACTIVE_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// How long the simulation continues after a transcript that ends in an error. Any other transcript may belong to a
/// closed session.
const TRAILING_DURATION: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RuleFiring {
    pub rule: RuleId,
    #[schemars(with = "TimeSchema")]
    pub at: Time,
    /// The actions of the rule's first level.
    pub actions: Vec<String>,
}

/// The period from an error to the next reply from the model.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stall {
    pub class: ErrorClass,
    #[schemars(with = "TimeSchema")]
    pub from: Time,
    /// The duration up to the reply or, if there is none, up to the transcript's last row.
    pub seconds: i64,
    pub recovered: bool,
}

pub struct ReplayOutput {
    /// The firings of each rule set, in the order of the sets.
    pub firings: Vec<Vec<RuleFiring>>,
    /// The input of `replay_fleet` for each rule set.
    pub timelines: Vec<CountTimeline>,
    pub stalls: Vec<Stall>,
    /// The transcript contained at least one turn.
    pub has_turns: bool,
    /// The time of each turn's first reply.
    pub turn_times: Vec<Time>,
}

/// Adapts `rules` for a replay: every rule becomes a dry run, and a long gap between passes counts as observed time.
pub fn prepare_for_replay(rules: &mut Rules) {
    rules.rules.retain(|_, rule| rule.stage != Stage::Off && rule.hook_events.is_empty());
    for rule in rules.rules.values_mut() {
        rule.stage = Stage::DryRun;
    }
    rules.settings.max_gap = SignedDuration::MAX;
}

/// Replays `transcript` against each of `rule_sets`, which must have passed through `prepare_for_replay`. The first set
/// classifies the stalls. `is_autonomous` is the value of `session.autonomous`.
pub fn replay_transcript(
    rule_sets: &[Rules],
    agent: &str,
    transcript: impl Read,
    utc_offset: SignedDuration,
    is_autonomous: bool,
) -> io::Result<ReplayOutput> {
    let table = rule_sets[0].agents.get(agent).and_then(|table| Some((table, agents::find_client(table)?)));
    let (table, client) = table.ok_or_else(|| io::Error::other(format!("`[agent.{agent}]` has no `records` key")))?;
    let create_replayer = |rules| Replayer {
        rules,
        agent,
        simulation: Simulation::new(
            rules,
            FakeHost::new(FleetSnapshot::default(), move |_| utc_offset),
            Time::default(),
        ),
        error_classification: ErrorClassification::default(),
        firings: Vec::new(),
        timeline: CountTimeline::default(),
        last_pass_at: None,
        is_autonomous,
    };
    let mut replayers: Vec<Replayer> = rule_sets.iter().map(create_replayer).collect();
    let mut tail = TranscriptTail::default();
    let mut stalls = Vec::<Stall>::new();
    let mut latest = None::<Time>;
    let mut turn_times = Vec::new();

    agents::read_rows(&*client, ParseDetail::Turns, transcript, |row| {
        latest = latest.max(row.parse_time());
        // Each row of a reply has the reply's stop reason and its own timestamp. The client was busy between them.
        let continues_reply = tail.turn == Some(TurnStatus::Ended) && matches!(row.event, RowEvent::Reply { .. });
        if !continues_reply {
            for replayer in &mut replayers {
                replayer.run_passes_until(&tail, latest);
            }
        }
        tail.add_row(row, table);
        if tail.turn == Some(TurnStatus::Ended) {
            tail.mask_reply(table);
        }
        if tail.replied_at >= tail.get_turn_started_at() && turn_times.last().copied() < tail.get_turn_started_at() {
            turn_times.extend(tail.replied_at);
        }
        match (stalls.last_mut().filter(|stall| !stall.recovered), &tail.failure, latest) {
            (Some(stall), _, Some(now)) => {
                stall.recovered = tail.replied_at > Some(stall.from);
                stall.seconds = (now - stall.from).as_secs();
            }
            (None, Some(failure), Some(now)) if tail.turn == Some(TurnStatus::Failed) => {
                let class = agents::classify_error(
                    &rule_sets[0],
                    agent,
                    &failure.text,
                    failure.code.as_deref(),
                    failure.status,
                );
                let class = class.map_or(ErrorClass::Other, |(_, class)| class);
                stalls.push(Stall { class, from: failure.occurred_at.unwrap_or(now), seconds: 0, recovered: false });
            }
            _ => {}
        }
    })?;
    let trailing_duration = match tail.turn {
        Some(TurnStatus::Failed) => Some(TRAILING_DURATION),
        Some(TurnStatus::Ended) if is_autonomous => Some(IDLE_INTERVAL),
        _ => None,
    };
    let end = latest.zip(trailing_duration).map(|(latest, duration)| latest + duration);
    for replayer in &mut replayers {
        replayer.run_passes_until(&tail, end);
        replayer.timeline.record_end(end.or(latest));
    }
    let (firings, timelines) = replayers.into_iter().map(|replayer| (replayer.firings, replayer.timeline)).unzip();
    Ok(ReplayOutput { firings, timelines, stalls, has_turns: tail.turn.is_some(), turn_times })
}

struct Replayer<'a> {
    rules: &'a Rules,
    agent: &'a str,
    simulation: Simulation<'a>,
    error_classification: ErrorClassification,
    firings: Vec<RuleFiring>,
    timeline: CountTimeline,
    last_pass_at: Option<Time>,
    is_autonomous: bool,
}

impl Replayer<'_> {
    fn run_passes_until(&mut self, tail: &TranscriptTail, end: Option<Time>) {
        while let Some(now) = self.get_next_pass_time(tail).filter(|next| Some(*next) < end) {
            self.run_pass(tail, now);
            self.last_pass_at = Some(now);
        }
    }

    fn get_next_pass_time(&self, tail: &TranscriptTail) -> Option<Time> {
        let moved_at = tail.progressed_at?;
        let has_open_episode = |session: &SessionState| !session.episodes.is_empty();
        let is_alert = tail.turn == Some(TurnStatus::Failed)
            || tail.repeats.may_be_looping()
            || self.simulation.state.sessions.values().any(has_open_episode);
        Some(match self.last_pass_at {
            Some(last) if last >= moved_at => {
                last + ((last - moved_at) / 10).max(if is_alert { ALERT_INTERVAL } else { IDLE_INTERVAL })
            }
            _ if self.is_autonomous && tail.turn == Some(TurnStatus::Ended) => moved_at,
            Some(last) if !is_alert => (last + ACTIVE_INTERVAL).clamp(moved_at, moved_at + IDLE_INTERVAL),
            _ => moved_at,
        })
    }

    fn run_pass(&mut self, tail: &TranscriptTail, now: Time) {
        let evidence = SessionEvidence { tail: Some(tail), now: Some(now), ..SessionEvidence::default() };
        let mut observation =
            saved::build_observation(self.rules, "session", self.agent, evidence, &mut self.error_classification);
        // Facts that a transcript does not contain get values that trigger no veto.
        let facts = &mut observation.facts;
        facts.set(Fact::QuietFor, tail.progressed_at.map(|moved| now - moved));
        facts.set_if_unknown(Fact::Input, InputBox::Empty);
        facts.set_if_unknown(Fact::Launcher, Launcher::Pane);
        facts.set_if_unknown(Fact::Background, 0);
        facts.set(Fact::Autonomous, self.is_autonomous);
        facts.set(Fact::Managed, self.is_autonomous);
        // Assume that a user may have been attached.
        facts.set(Fact::Attached, true);

        self.simulation.host.snapshot.observations = vec![observation];
        self.simulation.now = now;
        let decision = self.simulation.process_input(&DecisionTrigger::TICK);
        for (_, facts) in &decision.observed_sessions {
            self.timeline.record_facts(self.rules, facts, now);
        }
        collect_firings(self.rules, RuleScope::Session, decision.audit_rows, &mut self.firings);
    }
}

/// Appends the firings in `rows` of the rules of `scope` to `firings`.
pub(super) fn collect_firings(rules: &Rules, scope: RuleScope, rows: Vec<AuditRow>, firings: &mut Vec<RuleFiring>) {
    for (kind, at, id) in rows.into_iter().filter_map(|row| Some((row.kind, row.ts, row.rule?))) {
        let rule = &rules.rules[&id];
        if rule.scope == scope && (kind == AuditKind::Confirmed || (kind == AuditKind::DryRun && rule.is_one_shot())) {
            let firing = RuleFiring { actions: rule.levels[0].actions.clone(), rule: id, at };
            if firings.last() != Some(&firing) {
                firings.push(firing);
            }
        }
    }
}
