//! Distinguishes the user's interrupt from one that the client has caused by itself.

use super::context::ObserverContext;
use crate::facts::{EndedBy, Fact, Observation, Time};

/// Attributes a recorded interrupt to the client, if it is certain that no key has reached the agent shortly before it or
/// since. `last_key_at` is the time of the latest key that the host has reported.
pub(super) fn attribute_interrupt(context: ObserverContext, observation: &mut Observation, last_key_at: Option<Time>) {
    let activity = observation.activity.filter(|activity| activity.is_aborted);
    let Some((interrupted_at, terminal)) =
        activity.and_then(|activity| activity.turn_progressed_at).zip(observation.terminal.as_ref())
    else {
        return;
    };
    let is_too_early = |key_at: Time| key_at + context.rules.settings.typing_timeout < interrupted_at;
    let has_no_key = last_key_at.is_none_or(is_too_early)
        && (terminal.reports_all_keys
            || context.processes.read_input_time(observation.identity.process.pid).is_some_and(is_too_early));
    if has_no_key && observation.facts.has_value(Fact::EndedBy, EndedBy::Person) {
        observation.facts.set(Fact::EndedBy, EndedBy::Client);
    }
}
