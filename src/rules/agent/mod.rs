//! `[agent.NAME]`: how to recognise a client, parse its screen and restart it. `rules/claude.toml` explains each key.

mod client_files;
mod command_line;
mod handover;
mod headless;
mod hooks;
mod launch;
mod typing;

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::sandbox::SandboxConfig;
pub use super::screen_layout::{
    BlockKind, BlockStyle, BoldExtent, ColourClass, DialogSyntax, InputBoxShape, ScreenLayout,
};
use super::{RepeatConfig, SecretMasker};
pub use client_files::{ClientFileFormat, ClientFilesConfig, ContextWindow};
pub use command_line::{ClientDaemonConfig, CommandLineSyntax, ModelFlags, PermissionFlags, SandboxFlags};
pub use handover::{HandoffDelivery, HandoverConfig, ModelCommand};
pub use headless::{HeadlessConfig, ModelPrice};
pub use hooks::{ClientIntegration, DenialFormat, HookTrust, HooksConfig, SettingsFile, ToolConfig, WakeHookConfig};
pub use launch::LaunchConfig;
pub use typing::TypingConfig;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentConfig {
    /// The client's process names.
    pub process: Vec<String>,
    #[serde(default)]
    pub interpreters: Vec<String>,
    /// The script paths that identify the client when an interpreter runs it.
    #[serde(default)]
    pub scripts: Vec<String>,
    /// Suffixes of the directories in which the client's executable is named after its version.
    #[serde(default)]
    pub installed_in: Vec<String>,
    /// The package names under which `npx` and similar tools run the client.
    #[serde(default)]
    pub packages: Vec<String>,
    /// An environment variable that the client sets for its tools. It identifies the tool processes of a crashed agent.
    pub tool_variable: Option<String>,
    /// The providers whose signatures apply to the client's errors.
    #[serde(default)]
    pub providers: Vec<String>,
    /// Prepended to an error before signatures are matched, for a client that shows the provider's message without a
    /// prefix.
    #[serde(default)]
    pub error_prefix: String,
    /// Whether the client overwrites its command line. It is then restarted only from the command given to `run` or
    /// `up`.
    #[serde(default)]
    pub hides_arguments: bool,
    /// The environment variables that select the client's endpoint and credentials.
    #[serde(default)]
    pub account_env: Vec<String>,
    /// Whether a fresh start may delete the old transcript, so that a respawn must back it up.
    #[serde(default)]
    pub deletes_transcripts: bool,
    /// Whether the client's process only launches a child process, whose memory usage is the one to measure.
    #[serde(default)]
    pub runs_in_child: bool,
    #[serde(default)]
    pub screen: ScreenLayout,
    /// The client's transcripts and session files. Without this table, only the screen is observed.
    pub records: Option<ClientFilesConfig>,
    /// The client's command-line syntax.
    #[serde(default)]
    pub command: CommandLineSyntax,
    #[serde(default)]
    pub up: LaunchConfig,
    /// How genesis types into the client.
    #[serde(default)]
    pub typing: TypingConfig,
    /// How a running client is switched to a new conversation and given its handoff.
    #[serde(default)]
    pub handover: HandoverConfig,
    /// Without this table, `genesis run` supervises the client only in a terminal.
    pub headless: Option<HeadlessConfig>,
    /// How the client's sandbox is enabled, and how a command is run in it.
    #[serde(default)]
    pub sandbox: SandboxConfig,
    /// Without this table, the client has no hooks.
    pub hooks: Option<HooksConfig>,
    /// Without this table, genesis does not install the hooks.
    pub settings: Option<SettingsFile>,
    /// `secrets`, `repeats` and `marker` are copied from the global tables, for the code that parses this client's
    /// text.
    #[serde(skip)]
    pub secrets: SecretMasker,
    #[serde(skip)]
    pub repeats: Arc<RepeatConfig>,
    #[serde(skip)]
    pub marker: String,
    /// A copy of `settings.request_phrases`.
    #[serde(skip)]
    pub request_phrases: Vec<String>,
}

impl AgentConfig {
    /// Whether `name` is a command that the client handles by itself, according to this table.
    pub fn is_local_command(&self, name: &str) -> bool {
        let HandoverConfig { new, resume, goal, rename, .. } = &self.handover;
        let typed_commands = new.iter().chain([resume, goal, rename, &self.typing.compact].into_iter().flatten());
        let other_commands = self.records.iter().flat_map(|config| config.other_commands.iter().flatten());
        typed_commands.chain(other_commands).any(|command| command.split(' ').next() == Some(name))
    }

    /// Whether the message `text` starts with one of `records.sender_tags`.
    pub fn has_sender_tag(&self, text: &str) -> bool {
        let mut tags = self.records.iter().flat_map(|config| config.sender_tags.iter().flatten());
        tags.any(|tag| text.trim_start().starts_with(tag))
    }
}

/// Fills in the keys that describe a transcript format, in each table that omits them, from the first table with the
/// same `records.format`. A table for a fork of a client then needs only the format's name.
pub(super) fn inherit_format_keys(agents: &mut IndexMap<String, AgentConfig>) {
    let mut configs: Vec<_> = agents.values_mut().filter_map(|agent| agent.records.as_mut()).collect();
    while let Some(config) = configs.pop() {
        if let Some(first) = configs.iter().find(|earlier| earlier.format == config.format) {
            config.sender_tags = config.sender_tags.take().or_else(|| first.sender_tags.clone());
            config.other_commands = config.other_commands.take().or_else(|| first.other_commands.clone());
        }
    }
}
