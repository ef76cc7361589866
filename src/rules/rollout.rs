//! `[rollout]`, explained in `rules/rollout.toml`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::{ConfigDuration, deserialize_duration};
use crate::facts::SignedDuration;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutConfig {
    /// The number of sessions that must have had a good outcome.
    pub sessions: usize,
    /// The minimum time since the last bad outcome or stage change.
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub over: SignedDuration,
    /// The outcomes that count against a rule.
    pub bad: Vec<RuleOutcome>,
    pub good: GoodOutcomes,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoodOutcomes {
    /// The good outcome of a rule in the `detect` stage.
    pub detect: RuleOutcome,
    /// The good outcome of a rule in the `dry-run` stage.
    #[serde(rename = "dry-run")]
    pub dry_run: RuleOutcome,
    /// The good outcome of a rule in the `canary` stage.
    pub canary: RuleOutcome,
    /// The good outcome of a `canary` rule that never prompts the agent.
    pub canary_without_prompt: RuleOutcome,
}

/// The kinds of audit row that count for or against a rule.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RuleOutcome {
    FalseAlarm,
    Confirmed,
    RateLimited,
    DryRun,
    Acted,
    Failed,
    Recovered,
    Resolved,
    GaveUp,
    Escalated,
}
