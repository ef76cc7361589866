//! `[agent.NAME.hooks]` and `[agent.NAME.settings]`: a client's hooks, and the file that configures them.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::{HookEvent, QuotaWindow, ToolKind};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HooksConfig {
    /// The environment variable that gives a hook the agent's process id.
    pub pid_variable: Option<String>,
    #[serde(default)]
    pub compacts_early: u32,
    /// An environment variable that sets the client's compaction threshold, as a percentage of the default.
    pub scale_variable: Option<String>,
    /// The reasons of an `end` event that mean that the user has quit.
    #[serde(default)]
    pub quit_reasons: Vec<String>,
    /// Whether the client passes a request to end the turn to the model as a notice, instead of enforcing it.
    #[serde(default)]
    pub cannot_end_turn: bool,
    /// Whether the start hook's output may be dropped. It is then delivered by the first prompt's hook.
    #[serde(default)]
    pub start_races_prompt: bool,
    /// Whether the client runs no hook before its first prompt.
    #[serde(default)]
    pub start_at_prompt: bool,
    /// The keys of `rate_limits` in the status line's input, each with the window of its `provider.*` facts.
    #[serde(default)]
    pub rate_limits: IndexMap<String, QuotaWindow>,
    pub events: IndexMap<String, HookEvent>,
    pub wake: Option<WakeHookConfig>,
    /// The tools that have a file or a command, by their name in a hook's input.
    #[serde(default)]
    pub tools: IndexMap<String, ToolConfig>,
    /// The response to `before_tool` that denies the call.
    #[serde(default)]
    pub denial_format: DenialFormat,
    /// Whether the model loses the reason of a denial that ends the turn. It is then delivered with the next prompt.
    #[serde(default)]
    pub end_turn_drops_result: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    /// The value of `event.tool_kind`.
    pub kind: ToolKind,
    /// The key in the tool's input that has the command of a `shell` tool, or the path of any other.
    pub input: String,
    /// If given, that value is a patch, and each line that starts with one of these has a path.
    #[serde(default)]
    pub path_prefixes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DenialFormat {
    /// The keys `permissionDecision` and `permissionDecisionReason`, in the event's own output.
    #[default]
    PermissionDecision,
    /// The top-level keys `decision` and `reason`.
    Decision,
}

/// A background hook. When it exits with status 2, the client starts a turn with its output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WakeHookConfig {
    /// The client event that starts the hook.
    pub event: String,
    /// The keys in the hook's settings entry that enable this behaviour.
    pub keys: IndexMap<String, serde_json::Value>,
}

/// The JSON file in which the client's hooks are configured.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsFile {
    /// The environment variable that names the file's directory.
    pub folder_variable: Option<String>,
    /// The environment variable that overrides HOME.
    pub home_variable: Option<String>,
    /// The default directory, relative to the home directory.
    pub folder_in_home: String,
    /// The file's name.
    pub file: String,
    /// Whether the file may contain comments.
    #[serde(default)]
    pub allows_comments: bool,
    /// The key of the status line, if the client has one.
    pub status_line: Option<String>,
    pub off_switch: Option<String>,
    /// The dotted key that disables all hooks when it is false.
    pub on_switch: Option<String>,
    /// A file in the same directory with the client's other settings.
    pub config_file: Option<String>,
    /// The files that an administrator controls, lowest precedence first. A directory expands to its JSON files.
    #[serde(default)]
    pub managed_files: Vec<PathBuf>,
    /// The flag that adds managed settings.
    pub managed_flag: Option<String>,
    /// Keys of the managed settings, and what each disables when it is true or a list that contains `hooks`.
    #[serde(default)]
    pub managed_switches: IndexMap<String, Vec<ClientIntegration>>,
    /// Environment variables, and what each disables when it is set.
    #[serde(default)]
    pub off_variables: IndexMap<String, Vec<ClientIntegration>>,
    /// For a client that runs only the hooks that the user has reviewed.
    pub trust: Option<HookTrust>,
}

/// A mechanism by which a client calls genesis.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClientIntegration {
    Hooks,
    StatusLine,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookTrust {
    /// The dotted key of the table in `config_file` that records the trusted hooks.
    pub table: String,
    /// Flags with which the client runs hooks without a review.
    pub bypass_flags: Vec<String>,
    /// What the client does about untrusted hooks, as a sentence for the user.
    pub effect: String,
    /// How to trust them, as a sentence for the user.
    pub fix: String,
}
