//! `[agent.NAME.up]`: the flags, variables and settings with which genesis starts a client.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// How `genesis up` and `genesis run` start the client.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LaunchConfig {
    pub flags: Vec<String>,
    /// Variables to remove from the client's environment.
    pub unset: Vec<String>,
    /// Flags with which the client runs no hooks.
    pub no_hooks: Vec<String>,
    /// Flags with which the client runs no status line.
    pub no_status_line: Vec<String>,
    /// Flags with which the client ignores the user's and the project's settings files.
    pub no_settings_files: Vec<String>,
    pub settings_flag: Option<String>,
    /// The flag that selects which settings sources apply.
    pub sources_flag: Option<String>,
    /// The client's source name for the user's settings.
    pub user_source: String,
    /// The project's settings files by source name, lowest precedence first.
    pub project_settings: IndexMap<String, String>,
}
