//! The stored results of the conditions of `count()`, for the decisions that do not observe every session.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::facts::{CountId, SignedDuration, Time};

/// The results in one session, at its latest observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountSample {
    pub observed_at: Time,
    pub version: SessionVersion,
    /// Each known result, with the time from which the clock alone may have changed it.
    pub results: BTreeMap<CountId, (bool, Option<Time>)>,
}

/// The state of a session that a hook can change between two observations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionVersion {
    pub epoch: u64,
    pub is_in_turn: bool,
}

impl CountSample {
    /// Returns the result for `id`, unless the sample is older than `max_age`, the session is no longer at `version`,
    /// or time may have changed the result.
    pub fn get_result(&self, id: CountId, version: SessionVersion, max_age: SignedDuration, now: Time) -> Option<bool> {
        let (is_true, changes_at) = *self.results.get(&id)?;
        let is_current = now == self.observed_at
            || (now > self.observed_at
                && now - self.observed_at <= max_age
                && changes_at.is_none_or(|time| now < time));
        (is_current && version == self.version).then_some(is_true)
    }
}
