//! `[repeats]`: when two tool calls count as identical, and when a repeated call counts as polling.

use std::hash::Hasher;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::expr::LazyRegex;
use crate::facts::Fact;

/// The number of bytes compared at each end of an output. The middle is ignored.
const COMPARED_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepeatConfig {
    pub longest_cycle: usize,
    #[schemars(with = "String")]
    pub noise: LazyRegex,
    #[schemars(with = "String")]
    pub waits: LazyRegex,
    #[schemars(with = "String")]
    pub under_way: LazyRegex,
    pub cancelled: Vec<String>,
    pub sent_back: String,
    pub forget_after_calls: u32,
    #[serde(deserialize_with = "deserialize_facts")]
    #[schemars(with = "Vec<String>")]
    pub reset_by_facts: Vec<Fact>,
}

fn deserialize_facts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Fact>, D::Error> {
    let names = Vec::<String>::deserialize(deserializer)?;
    names
        .iter()
        .map(|name| Fact::from_name(name).ok_or_else(|| D::Error::custom(format!("there is no fact `{name}`"))))
        .collect()
}

impl RepeatConfig {
    pub fn list_patterns(&self) -> [&LazyRegex; 3] {
        [&self.noise, &self.waits, &self.under_way]
    }

    /// Hashes `output` without the matches of `noise`, so that outputs that differ only in those have the same hash.
    pub fn hash_output(&self, output: &str) -> u64 {
        let (start, rest) = output.split_at(output.floor_char_boundary(COMPARED_BYTES));
        let end = &rest[rest.ceil_char_boundary(rest.len().saturating_sub(COMPARED_BYTES))..];
        let mut hasher = fnv::FnvHasher::default();
        let parts = self.noise.get_regex().into_iter().flat_map(|noise| noise.split(start).chain(noise.split(end)));
        for part in parts {
            hasher.write(part.as_bytes());
        }
        hasher.finish()
    }

    pub fn is_in_progress(&self, output: &str) -> bool {
        self.under_way.is_match(&output[..output.floor_char_boundary(COMPARED_BYTES)])
    }
}
