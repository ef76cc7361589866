//! Builds an observation from a saved screen and transcript.

use crate::agents::{self, ErrorClassification, EvidenceResult, SessionEvidence};
use crate::facts::{Fact, Observation, SessionIdentity};
use crate::rules::Rules;

/// Builds the observation of a session named `name`, assuming that no user is present and that the agent has not
/// crashed.
pub fn build_observation(
    rules: &Rules,
    name: &str,
    agent: &str,
    evidence: SessionEvidence,
    cache: &mut ErrorClassification,
) -> Observation {
    let EvidenceResult { mut facts, reply_hash, progress_hash, activity, .. } =
        agents::evaluate_evidence(rules, agent, evidence, cache);
    facts.set(Fact::Name, name);
    facts.set(Fact::CanType, true);
    facts.set(Fact::CanWake, false);
    for fact in [Fact::Managed, Fact::Attended, Fact::Attached, Fact::PaneLocked, Fact::Detached, Fact::Crashed] {
        facts.set(fact, false);
    }
    let identity = SessionIdentity { key: name.into(), agent: agent.into(), ..SessionIdentity::default() };
    Observation { identity, facts, reply_hash, progress_hash, activity, ..Observation::default() }
}
