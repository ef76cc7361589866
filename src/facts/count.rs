//! The values of `count()` terms.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fact, FactValue};

/// Identifies a `count()` term by the text of its condition and of every `[let]` that it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CountId(pub u64);

/// The range of a count. Each session in which the condition is unknown adds to `max` only.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CountBounds {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionCount {
    pub bounds: CountBounds,
    /// The bounds if each session with an intervention in progress counts as unknown.
    pub stable_bounds: CountBounds,
    /// The names of the sessions in which the condition is true, sorted.
    pub names: Arc<[String]>,
}

impl CountBounds {
    /// Adds a session in which the condition has the value `is_true`.
    pub fn add_session(&mut self, is_true: Option<bool>) {
        self.min += u32::from(is_true == Some(true));
        self.max += u32::from(is_true != Some(false));
    }

    /// Makes a session unknown that was added with the value `is_true`.
    pub fn invalidate_session(&mut self, is_true: Option<bool>) {
        self.min -= u32::from(is_true == Some(true));
        self.max += u32::from(is_true == Some(false));
    }

    /// Returns the count, which is unknown unless it is exact.
    pub fn to_value(self) -> FactValue {
        (self.min == self.max).then_some(self.min).into()
    }
}

impl fmt::Display for CountBounds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min == self.max { self.min.fmt(formatter) } else { write!(formatter, "{} to {}", self.min, self.max) }
    }
}

impl Fact {
    /// Returns whether the fact has a value without a session.
    pub fn is_fleet_wide(self) -> bool {
        ["clock.", "fleet."].into_iter().any(|group| self.name().starts_with(group))
    }
}
