//! `[settings]`. `rules/settings.toml` explains each key.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::ActionKind;
use super::screen_layout::DialogSyntax;
use super::units::{ConfigDuration, deserialize_duration};
use crate::facts::SignedDuration;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub up_command: Vec<String>,
    pub relays: Vec<String>,
    pub sandbox_wrappers: Vec<String>,
    pub request_phrases: Vec<String>,
    pub dialogs: DialogSyntax,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub end_turn_grace: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub run_interval: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub capture_every: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub attended_for: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub tmux_timeout: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub term_grace: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub launch_timeout: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub launch_settle: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub records_lag: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub max_gap: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub count_max_age: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub probe_patience: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub probe_timeout: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub probe_max_age: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub typing_timeout: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub reset_slack: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub result_within: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub held_too_long: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub forget_after: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub restore_within: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub restart_within: SignedDuration,
    /// The maximum number of audit rows. The oldest are deleted first.
    pub keep_audit_rows: u32,
    pub keep_export_bytes: u64,
    pub keep_backup_bytes: u64,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub keep_backups_for: SignedDuration,
    pub workers: NonZeroUsize,
    pub preemptible_kinds: Vec<ActionKind>,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub stay_for: SignedDuration,
    pub stale_after_calls: u32,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub wake_every: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub cost_rate_over: SignedDuration,
    pub keep_work_states: usize,
    pub keep_passes: u32,
    pub keep_context_samples: u32,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub watch_interval: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub pass_overdue: SignedDuration,
}

impl Settings {
    /// Returns how long a turn has to end after an interrupt. A headless client is killed after `term_grace`.
    pub fn get_interrupt_timeout(&self) -> SignedDuration {
        self.term_grace + self.launch_timeout
    }
}
