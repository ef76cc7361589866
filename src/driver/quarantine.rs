//! Isolates sessions on which `decide` panics. One decision covers every session, so such a panic would fail each pass
//! for all of them.

use crate::engine::{DecisionInput, EngineState};
use crate::facts::{Fact, FleetSnapshot, SessionKey};
use crate::observe::build_panic_fault;
use crate::os::panic::catch_panic;
use crate::rules::Rules;

/// Returns the part of `engine_state` that a decision on the session `key` alone needs.
pub(super) fn extract_session(engine_state: &EngineState, key: &SessionKey) -> EngineState {
    let session = engine_state.sessions.get_key_value(key).map(|(key, session)| (key.clone(), session.clone()));
    EngineState { fleet: engine_state.fleet.clone(), sessions: session.into_iter().collect() }
}

/// Calls `decide` on each observation of `decision_input` alone, with a copy of `engine_state`. Replaces each
/// observation on which it panics with a fault, which leaves that session unknown.
pub(super) fn exclude_panicking_sessions(
    rules: &Rules,
    decision_input: &mut DecisionInput,
    engine_state: &EngineState,
    decide: impl Fn(DecisionInput, &mut EngineState),
) {
    let FleetSnapshot { observations, faults, .. } = &mut decision_input.snapshot;
    observations.retain(|observation| {
        let snapshot = FleetSnapshot { observations: vec![observation.clone()], ..FleetSnapshot::default() };
        let trial = DecisionInput { snapshot, epoch: decision_input.epoch, ..DecisionInput::default() };
        let result = catch_panic(|| decide(trial, &mut extract_session(engine_state, &observation.identity.key)));
        if let Err(panic) = &result {
            let consequence = format!("The rules cannot be evaluated for {}", observation.facts[Fact::Name]);
            faults.push(build_panic_fault(rules, &consequence, panic));
        }
        result.is_ok()
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Observation;

    #[test]
    fn only_the_session_whose_decision_panics_is_excluded() {
        let mut decision_input = DecisionInput::default();
        for name in ["a", "b", "c"] {
            let mut observation = Observation::default();
            observation.identity.key = name.into();
            observation.facts.set(Fact::Name, name);
            decision_input.snapshot.observations.push(observation);
        }

        let token = format!("ghp_{}", "a1".repeat(18));
        exclude_panicking_sessions(
            &Rules::load_built_in(),
            &mut decision_input,
            &EngineState::default(),
            |trial, _| {
                assert!(
                    trial.snapshot.observations.iter().all(|observation| observation.identity.key != "b"),
                    "bad token {token}"
                );
            },
        );

        let keys: Vec<_> =
            decision_input.snapshot.observations.iter().map(|observation| &observation.identity.key).collect();
        assert_eq!(keys, ["a", "c"]);
        let [fault] = &decision_input.snapshot.faults[..] else { panic!("{:?}", decision_input.snapshot.faults) };
        let expected_prefix = format!("The rules cannot be evaluated for b: genesis panicked at {}:", file!());
        assert!(fault.summary.starts_with(&expected_prefix), "{fault}");
        assert!(
            fault.detail.as_ref().is_some_and(|detail| detail.starts_with("bad token") && !detail.contains(&token))
        );
    }
}
