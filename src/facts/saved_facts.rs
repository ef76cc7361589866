//! Fact values that are stored, so that a later decision can evaluate a condition on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Fact, FactValue, Facts, SignedDuration, Time};

/// Values by the name of their fact, which may be a probe's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedFacts(BTreeMap<String, SavedValue>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedValue(#[serde(with = "TaggedValue")] FactValue);

/// The stored form of a `FactValue`, whose own JSON does not distinguish a duration from a number.
#[derive(Serialize, Deserialize)]
#[serde(remote = "FactValue", rename_all = "snake_case")]
enum TaggedValue {
    Unknown,
    Bool(bool),
    Number(f64),
    Duration(SignedDuration),
    Time(Time),
    Text(SmolStr),
}

impl SavedFacts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Saves the value of `name` in `facts`, unless one is already saved.
    pub fn save_value(&mut self, name: &str, facts: &Facts) {
        let value = Fact::from_name(name).map_or_else(|| facts.get_probe_value(name), |fact| facts[fact].clone());
        self.0.entry(name.to_owned()).or_insert(SavedValue(value));
    }

    /// Overwrites `facts` with the saved values.
    pub fn restore_values(&self, facts: &mut Facts) {
        for (name, SavedValue(value)) in &self.0 {
            match Fact::from_name(name) {
                Some(fact) => facts.set(fact, value.clone()),
                None => facts.set_probe_value(name, value.clone()),
            }
        }
    }
}
