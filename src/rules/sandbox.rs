//! `[agent.NAME.sandbox]`: how a client's sandbox is enabled, and how a command is run in it.

use schemars::JsonSchema;
use serde::Deserialize;

/// The client's sandbox, which the command of `--until` must not escape.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SandboxConfig {
    /// The client's arguments that run a command in a sandbox. The policy from its transcript follows them, then `--`
    /// and the command. With this the other keys are not needed.
    pub run_arguments: Vec<String>,
    /// The agent's flags that are passed on with `run_arguments`, because they can restrict a command's environment.
    pub forwarded_flags: Vec<String>,
    /// Flags that enable the sandbox.
    pub flags: Vec<String>,
    /// Environment variables that enable it, unless they are empty, `0` or `false`.
    pub variables: Vec<String>,
    /// Files that may set those variables.
    pub variable_files: Vec<String>,
    /// Dotted keys in the settings that enable it.
    pub keys: Vec<String>,
    /// Settings files, lowest precedence first. They follow the files in `settings` and `up.project_settings`. A path
    /// may begin with `~` or `$VARIABLE`, and a directory expands to its files.
    pub files: Vec<String>,
    /// Settings files that take precedence over all others and over the command line.
    pub managed_files: Vec<String>,
    /// Flags other than `up.settings_flag` whose value is settings, as JSON or as a path.
    pub settings_flags: Vec<String>,
}
