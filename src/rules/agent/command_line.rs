//! `[agent.NAME.command]`: the syntax of a client's command line.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// The client's flags, grouped by their number of values and by how a restart treats them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CommandLineSyntax {
    /// Flags that take no value.
    pub switches: Vec<String>,
    /// Flags that take one value.
    pub one_value: Vec<String>,
    /// Flags that may take a value.
    pub optional_value: Vec<String>,
    /// Flags that take several values.
    pub many_values: Vec<String>,
    pub no_session: Vec<String>,
    /// Subcommands that do not start a session.
    pub subcommands: Vec<String>,
    pub drop: Vec<String>,
    /// Flags whose values are paths.
    pub path_flags: Vec<String>,
    /// Flags with which the client changes its working directory.
    pub moves: Vec<String>,
    /// Flags that name the project directory, without changing the process's working directory.
    pub folder_flags: Vec<String>,
    /// Flags with which a session is not restarted.
    pub no_restart: Vec<String>,
    /// The flag or subcommand that resumes a conversation.
    pub resume: Option<String>,
    /// Subcommands that take a conversation id, followed by a prompt.
    pub session_subcommands: Vec<String>,
    pub daemon: Option<ClientDaemonConfig>,
    /// Flags that take a first prompt.
    pub before_prompt: Vec<String>,
    /// How the model is chosen.
    pub model: Option<ModelFlags>,
    /// How the permission mode is chosen.
    pub permissions: Option<PermissionFlags>,
    /// How the sandbox and the approval policy are chosen, if the user can change them in a session.
    pub sandbox: Option<SandboxFlags>,
}

impl CommandLineSyntax {
    /// Returns whether `mode` is the permission mode that skips all permission prompts.
    pub fn is_bypass_mode(&self, mode: &str) -> bool {
        self.permissions.as_ref().is_some_and(|flags| flags.bypass_mode == mode)
    }
}

/// A restart replaces these flags with ones that reproduce the session's latest permissions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SandboxFlags {
    /// Flags that select a sandbox mode.
    pub sandbox_flags: Vec<String>,
    /// Flags that select the approval policy or its reviewer.
    pub approval_flags: Vec<String>,
    /// Flags that take `KEY=VALUE`. They are replaced only if the key is in `config_keys`.
    pub config_flags: Vec<String>,
    /// Configuration keys that select a sandbox, an approval policy or its reviewer.
    pub config_keys: Vec<String>,
    /// The arguments for each preset, by its name in `screen.preset_notice`. An empty list keeps the original flags.
    pub presets: IndexMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelFlags {
    /// The flag that names the model.
    pub flag: String,
    /// The flag that names the fallback model.
    pub fallback_flag: String,
    pub families: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PermissionFlags {
    /// The flag that names the mode.
    pub flag: String,
    /// Alternative names of modes.
    #[serde(default)]
    pub aliases: IndexMap<String, String>,
    /// The mode that skips all permission prompts.
    pub bypass_mode: String,
    /// Flags that start in that mode.
    pub bypass_flags: Vec<String>,
    /// The flag that allows that mode without starting in it.
    pub allow_bypass_flag: Option<String>,
}

/// A process that runs the turns of several sessions, and outlives the one that started it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientDaemonConfig {
    /// The subcommand that runs the daemon.
    pub subcommand: String,
    /// The flag that disables the daemon. A client without such a flag runs its own turns, unless its session file says
    /// otherwise.
    pub off_flag: Option<String>,
}
