//! Computes the value of each `count()` term, by evaluating its condition once in each observed session.

use std::collections::BTreeSet;

use super::views::SessionView;
use crate::derive::{CountSample, SessionVersion};
use crate::engine::{DecideContext, EngineState, FleetState, Freshness, SessionState};
use crate::facts::{CountId, Fact, Facts, SessionCount, SessionKey, Time};

pub(super) struct FleetCounts<'a> {
    ctx: DecideContext<'a>,
    counts: Vec<(CountId, SessionCount)>,
    /// The keys of the sessions that are unknown in `SessionCount::stable_bounds`.
    unstable_keys: BTreeSet<SessionKey>,
    /// The earliest time at which the clock alone may change a condition in an observed session.
    pub next_change_at: Option<Time>,
}

impl<'a> FleetCounts<'a> {
    /// Stores the results of the sessions in `views`, and counts them together with those of the other sessions.
    pub fn new(ctx: DecideContext<'a>, state: &mut EngineState, views: &mut [SessionView]) -> Self {
        let mut fleet_counts =
            FleetCounts { ctx, counts: Vec::new(), unstable_keys: BTreeSet::new(), next_change_at: None };
        if ctx.rules.counts.is_empty() {
            state.fleet.count_samples.clear();
            return fleet_counts;
        }
        // A hook's report has only some of its session's facts.
        if ctx.input.hook_report.is_none() {
            state.fleet.count_samples.retain(|key, _| state.sessions.contains_key(key));
            for view in views {
                match state.sessions.get(&view.key).and_then(|session| fleet_counts.sample_session(session, view)) {
                    Some(sample) => state.fleet.count_samples.insert(view.key.clone(), sample),
                    None => state.fleet.count_samples.remove(&view.key),
                };
            }
        }
        fleet_counts.counts = ctx.rules.counts.keys().map(|id| (*id, count_sessions(ctx, state, *id))).collect();
        for session in state.sessions.values() {
            fleet_counts.track_intervention(&state.fleet, session);
        }
        fleet_counts
    }

    /// Evaluates every condition on `view`. Returns `None` if its facts are outdated or missing.
    fn sample_session(&mut self, session: &SessionState, view: &mut SessionView) -> Option<CountSample> {
        let DecideContext { rules, now, .. } = self.ctx;
        let results = match view.freshness {
            Freshness::Outdated | Freshness::Unobserved => return None,
            Freshness::Closed => rules.counts.keys().map(|id| (*id, (false, None))).collect(),
            Freshness::Current => {
                view.facts.set(Fact::Recovering, session.is_recovering);
                let results = rules.counts.iter().filter_map(|(id, count)| {
                    let changes_at = count.condition.find_next_change(&view.facts).map(|delay| now + delay);
                    self.next_change_at = self.next_change_at.into_iter().chain(changes_at).min();
                    Some((*id, (count.condition.evaluate_condition(&view.facts)?, changes_at)))
                });
                results.collect()
            }
        };
        Some(CountSample { observed_at: now, version: get_version(session), results })
    }

    /// Makes `session` unknown to the steps of other sessions while it has an intervention in progress. Otherwise every
    /// job of one pass would start on the count from before the first.
    pub fn track_intervention(&mut self, fleet: &FleetState, session: &SessionState) {
        if !self.counts.is_empty()
            && session.has_active_intervention()
            && self.unstable_keys.insert(session.tracked.identity.key.clone())
        {
            for (id, count) in &mut self.counts {
                count.stable_bounds.invalidate_session(get_result(self.ctx, fleet, session, *id));
            }
        }
    }

    pub fn fill_facts(&self, facts: &mut Facts) {
        facts.set_counts(self.counts.clone());
    }
}

fn count_sessions(ctx: DecideContext<'_>, state: &EngineState, id: CountId) -> SessionCount {
    let mut count = SessionCount::default();
    let mut names = Vec::new();
    for session in state.sessions.values() {
        let is_true = get_result(ctx, &state.fleet, session, id);
        count.bounds.add_session(is_true);
        names.extend((is_true == Some(true)).then(|| session.tracked.name.clone()));
    }
    names.sort();
    SessionCount { stable_bounds: count.bounds, names: names.into(), ..count }
}

fn get_result(ctx: DecideContext<'_>, fleet: &FleetState, session: &SessionState, id: CountId) -> Option<bool> {
    let sample = fleet.count_samples.get(&session.tracked.identity.key)?;
    sample.get_result(id, get_version(session), ctx.rules.settings.count_max_age, ctx.now)
}

fn get_version(session: &SessionState) -> SessionVersion {
    SessionVersion { epoch: session.epoch, is_in_turn: session.tracked.is_busy_according_to_hooks() }
}
