//! Replays the rules with `scope = "fleet"` over all transcripts together. The replay of each transcript records its
//! facts whenever the condition of a `count()` changes, so the transcripts need not be read at the same time.

use super::fake_host::FakeHost;
use super::replay::{ALERT_INTERVAL, IDLE_INTERVAL, RuleFiring, collect_firings};
use super::simulation::Simulation;
use crate::engine::DecisionTrigger;
use crate::facts::{
    ClosedSession, Fact, Facts, FleetSnapshot, Observation, SessionIdentity, SessionKey, SignedDuration, Time,
};
use crate::rules::{RuleScope, Rules};

/// The changes of one session that affect a count.
#[derive(Default)]
pub struct CountTimeline {
    /// `None` is the end of the session.
    changes: Vec<(Time, Option<Facts>)>,
    latest_results: Option<Vec<Option<bool>>>,
}

impl CountTimeline {
    pub(super) fn record_facts(&mut self, rules: &Rules, facts: &Facts, now: Time) {
        if rules.iter_rules(RuleScope::Fleet).next().is_none() {
            return;
        }
        let results = Some(rules.counts.values().map(|count| count.condition.evaluate_condition(facts)).collect());
        if results != self.latest_results {
            self.latest_results = results;
            self.changes.push((now, Some(facts.clone())));
        }
    }

    pub(super) fn record_end(&mut self, ended_at: Option<Time>) {
        self.changes.extend(ended_at.filter(|_| !self.changes.is_empty()).map(|time| (time, None)));
    }
}

/// Returns the firings of the fleet's rules. The other rules are removed from `rules`.
pub fn replay_fleet(rules: &mut Rules, timelines: Vec<CountTimeline>, utc_offset: SignedDuration) -> Vec<RuleFiring> {
    rules.rules.retain(|_, rule| rule.scope == RuleScope::Fleet);
    let mut changes = Vec::new();
    for (index, timeline) in timelines.into_iter().enumerate() {
        let key = SessionKey::from(index.to_string());
        changes.extend(timeline.changes.into_iter().map(|(time, facts)| (time, key.clone(), facts)));
    }
    changes.sort_by_key(|(time, ..)| *time);

    let host = FakeHost::new(FleetSnapshot::default(), move |_| utc_offset);
    let mut simulation = Simulation::new(rules, host, Time::default());
    let mut firings = Vec::new();
    let mut changes = changes.into_iter().peekable();
    while let Some((changed_at, key, facts)) = changes.next() {
        apply_change(&mut simulation.host.snapshot, key, facts);
        let next_change_at = changes.peek().map_or(changed_at, |(time, ..)| *time);
        simulation.now = changed_at;
        while simulation.now < next_change_at {
            let rows = simulation.process_input(&DecisionTrigger::TICK).audit_rows;
            collect_firings(simulation.rules, RuleScope::Fleet, rows, &mut firings);
            simulation.host.snapshot.closed_sessions.clear();
            let has_pending_work =
                simulation.state.fleet.rule_state.as_ref().is_some_and(|state| state.has_pending_work());
            let min_interval = if has_pending_work { ALERT_INTERVAL } else { IDLE_INTERVAL };
            simulation.now += ((simulation.now - changed_at) / 10).max(min_interval);
        }
    }
    firings
}

fn apply_change(snapshot: &mut FleetSnapshot, key: SessionKey, facts: Option<Facts>) {
    snapshot.observations.retain(|observation| observation.identity.key != key);
    let Some(mut facts) = facts else { return snapshot.closed_sessions.push(ClosedSession { key, is_unclean: false }) };
    facts.set(Fact::Name, key.as_str());
    let identity = SessionIdentity { key, ..SessionIdentity::default() };
    snapshot.observations.push(Observation { identity, facts, ..Observation::default() });
}
