//! `[agent.NAME.headless]`: how a client runs without a terminal.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;

/// How the client runs one turn without a terminal. A flag may be followed by its required value.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HeadlessConfig {
    /// The flags or subcommands that select a headless run.
    pub asked_by: Vec<String>,
    /// Flags with which a run cannot be resumed.
    pub passed_on: Vec<String>,
    /// Flags with which the client prints a stream of JSON lines.
    pub streams: Vec<String>,
    /// The `type` of the line that ends such a stream.
    pub results: Vec<String>,
    /// The final arguments of a command that reads its prompt from stdin.
    pub from_stdin: Vec<String>,
    /// Whether a prompt may be one of the client's slash commands.
    pub takes_commands: bool,
    /// The flag that limits the cost of one run, in dollars.
    pub budget_flag: Option<String>,
    /// The flag that limits the number of model replies in one run.
    pub turn_limit_flag: Option<String>,
    /// Prices for estimating the cost that a killed process has not recorded. The first entry that matches the model
    /// applies.
    pub prices: Vec<ModelPrice>,
    /// Flags that the client refuses when it resumes a conversation, each with the arguments that replace it.
    pub replaced_on_resume: IndexMap<String, Vec<String>>,
    /// Flags that name a file which the client writes.
    pub output_flags: Vec<String>,
    /// The matcher that keeps the start hook from running, and so from being printed, when the first process starts.
    pub start_matcher: Option<String>,
    /// The entry of `permissions.allow` in its settings that lets the agent read the file at the absolute `{path}`.
    pub read_rule: Option<String>,
}

/// Prices in dollars per million tokens.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelPrice {
    /// A regular expression for the model's name.
    #[schemars(with = "String")]
    pub model: LazyRegex,
    /// The price of uncached input.
    pub input: f64,
    /// The price of output.
    pub output: f64,
    /// The price of input that is read from the cache.
    pub cache_read: f64,
    /// The price of input that is written to the cache.
    pub cache_write: f64,
}
