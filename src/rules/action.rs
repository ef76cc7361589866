//! `[action.NAME]`: an action kind with its parameters.

use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use toml::Spanned;
use toml::de::DeValue;

use super::loader::{RawExpression, RuleLoader};
use super::merge::SpannedValue;
use super::schema_parts::ExpressionSchema;
use super::units::ConfigDuration;
use crate::expr::{Expr, SourceError, Template};
use crate::facts::{SignedDuration, ValueType};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ActionKind {
    Flush,
    Backup,
    Escalate,
    Inject,
    EndTurn,
    Deny,
    Interrupt,
    Nudge,
    Compact,
    Choose,
    Respawn,
    Reap,
    Check,
    Run,
}

impl ActionKind {
    /// Returns whether the action only writes a file or notifies the user. Only a veto that names its kind blocks it.
    pub fn is_passive(self) -> bool {
        matches!(self, ActionKind::Flush | ActionKind::Backup | ActionKind::Escalate)
    }

    /// Returns whether the action queues text for the session's next hook call.
    pub fn is_delivered_by_hook(self) -> bool {
        matches!(self, ActionKind::Inject | ActionKind::EndTurn)
    }

    /// Returns whether the action types into the agent or terminates its process.
    pub fn is_intervention(self) -> bool {
        matches!(self, ActionKind::Interrupt | ActionKind::Nudge | ActionKind::Compact | ActionKind::Choose)
            || self.is_irreversible()
    }

    /// Returns whether the action ends a conversation or a process. Once started, it is completed, if necessary by
    /// another genesis process.
    pub fn is_irreversible(self) -> bool {
        matches!(self, ActionKind::Respawn | ActionKind::Reap)
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Flush,
    Heartbeat(HeartbeatAction),
    Backup { retention_count: usize },
    Escalate,
    Inject(InjectAction),
    EndTurn(EndTurnAction),
    Deny(DenyAction),
    Interrupt,
    Nudge(NudgeAction),
    Compact,
    Choose { labels: Vec<String> },
    Respawn(RespawnAction),
    Reap,
    Check { timeout: SignedDuration },
    Run(RunAction),
}

impl Action {
    pub fn get_kind(&self) -> ActionKind {
        match self {
            Action::Flush | Action::Heartbeat(_) => ActionKind::Flush,
            Action::Backup { .. } => ActionKind::Backup,
            Action::Inject(_) => ActionKind::Inject,
            Action::EndTurn(_) => ActionKind::EndTurn,
            Action::Deny(_) => ActionKind::Deny,
            Action::Interrupt => ActionKind::Interrupt,
            Action::Nudge(_) => ActionKind::Nudge,
            Action::Compact => ActionKind::Compact,
            Action::Choose { .. } => ActionKind::Choose,
            Action::Escalate => ActionKind::Escalate,
            Action::Respawn(_) => ActionKind::Respawn,
            Action::Reap => ActionKind::Reap,
            Action::Check { .. } => ActionKind::Check,
            Action::Run(_) => ActionKind::Run,
        }
    }
}

/// A flush to a separate file, with a timestamped snapshot of the facts.
#[derive(Clone, Debug)]
pub struct HeartbeatAction {
    pub file_name: String,
    pub retention_count: usize,
}

/// What a rule runs instead of an action.
#[derive(Clone, Debug)]
pub struct ActionFallback {
    pub actions: Vec<String>,
    /// `actions` run if this condition is false or unknown, or if the episode has already tried the action.
    pub unless: Expr,
}

#[derive(Clone, Debug)]
pub struct InjectAction {
    pub text: Template,
    /// Whether the handoff and the sections of `[recovery]` follow `text`.
    pub includes_recovery: bool,
    pub fallback: Option<ActionFallback>,
}

#[derive(Clone, Debug)]
pub struct EndTurnAction {
    pub text: Template,
    /// Whether later turns are also ended, until the rule's episode closes.
    pub is_persistent: bool,
}

#[derive(Clone, Debug)]
pub struct DenyAction {
    pub text: Template,
    pub ends_turn: bool,
}

#[derive(Clone, Debug)]
pub struct NudgeAction {
    pub text: Template,
    /// Appended to `text` as a quotation.
    pub quote: Template,
}

#[derive(Clone, Debug)]
pub struct RespawnAction {
    /// Whether to reopen the conversation if possible, instead of starting a new one.
    pub resume: bool,
    /// Whether to open a copy of the conversation without the rejected messages, if possible.
    pub rewind: bool,
    /// Whether the new conversation only tests the provider, and starts no work.
    pub trial: bool,
    /// Whether to return to the conversation that an earlier respawn has replaced.
    pub reopen: bool,
    /// Set only with `rewind`.
    pub fallback: Option<ActionFallback>,
    /// Whether a new conversation also gets a new process.
    pub restart: bool,
    /// The model of the new process.
    pub model: Option<Template>,
    /// The first prompt if the agent was busy or failing. In a new conversation the handoff follows it.
    pub continue_prompt: Template,
    /// The text before the handoff in a new conversation if the agent had finished.
    pub standby_prompt: Template,
}

#[derive(Clone, Debug)]
pub struct RunAction {
    pub command: Vec<Template>,
    pub timeout: SignedDuration,
    /// The names of the environment variables that the command inherits from genesis. It gets no others.
    pub env: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EmptyActionTable {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FlushTable {
    /// A file name in the session's directory. With it, the flush is a heartbeat: a timestamped snapshot of the facts.
    #[schemars(with = "Option<String>")]
    file: Option<Spanned<String>>,
    /// The number of snapshots to keep.
    keep: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BackupTable {
    /// The number of transcript copies to keep.
    keep: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InjectTable {
    /// The text for the agent. `{fact}` is replaced by the fact's value.
    #[schemars(with = "String")]
    text: Spanned<String>,
    /// Whether the handoff and the sections of `[recovery]` follow the text.
    #[serde(default)]
    recovery: bool,
    /// The actions that a rule runs instead, by default for an agent without hooks.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    fallback: Vec<Spanned<String>>,
    /// The `fallback` runs unless this condition is true.
    #[schemars(with = "Option<ExpressionSchema>")]
    fallback_unless: Option<RawExpression>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ChooseTable {
    /// The menu entries that may be chosen.
    labels: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EndTurnTable {
    /// The reason that the client displays. `{fact}` is replaced by the fact's value.
    #[schemars(with = "String")]
    text: Spanned<String>,
    /// Whether later turns are also ended, and scheduled turns prevented, until the rule's episode closes.
    #[serde(default)]
    lasts: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DenyTable {
    /// The reason that the model gets instead of the tool's result. `{fact}` is replaced by the fact's value.
    #[schemars(with = "String")]
    text: Spanned<String>,
    /// Whether the turn is ended too.
    #[serde(default)]
    end_turn: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NudgeTable {
    /// The prompt for the agent. `{fact}` is replaced by the fact's value.
    #[schemars(with = "String")]
    text: Spanned<String>,
    /// A template for text of any length, which is appended as a quotation.
    #[schemars(with = "Option<String>")]
    quote: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CheckTable {
    /// The timeout of the `--until` command.
    timeout: Option<ConfigDuration>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RespawnTable {
    /// Reopen the conversation if possible.
    #[serde(default)]
    resume: bool,
    /// Open a copy of the conversation without the messages that the API rejects, if possible.
    #[serde(default)]
    rewind: bool,
    /// Only test whether a new conversation gets a reply. Its prompt is `stand_by`, and a `reopen` should follow.
    #[serde(default)]
    trial: bool,
    /// Return to `session.predecessor`.
    #[serde(default)]
    reopen: bool,
    /// With `rewind`: the action that a rule runs if no copy can be made, and immediately if the error recurs.
    #[schemars(with = "Option<String>")]
    fallback: Option<Spanned<String>>,
    /// The `fallback` runs unless this condition is true.
    #[schemars(with = "Option<ExpressionSchema>")]
    fallback_unless: Option<RawExpression>,
    /// Start a new process, even if the running client could start the new conversation itself.
    #[serde(default)]
    restart: bool,
    /// A template for the model of the new process. It implies `restart`.
    #[schemars(with = "Option<String>")]
    model: Option<Spanned<String>>,
    /// The first prompt if the agent was busy or failing.
    #[schemars(with = "Option<String>")]
    carry_on: Option<Spanned<String>>,
    /// The text before the handoff if the agent had finished.
    #[schemars(with = "Option<String>")]
    stand_by: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunTable {
    /// The program and its arguments. Each is a template.
    #[schemars(with = "Vec<String>")]
    command: Spanned<Vec<Spanned<String>>>,
    /// The command's timeout.
    timeout: Option<ConfigDuration>,
    /// The environment variables that the command inherits from genesis.
    #[serde(default)]
    env: Vec<String>,
}

/// `[defaults]`: the values of the keys that an action omits.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionDefaults {
    /// A respawn's first prompt if the agent was busy or failing.
    #[schemars(with = "String")]
    carry_on: Spanned<String>,
    /// The text before a respawn's handoff if the agent had finished.
    #[schemars(with = "String")]
    stand_by: Spanned<String>,
    /// The timeout of a `run` or `check` action.
    timeout: ConfigDuration,
    /// The number of backups or heartbeats to keep.
    keep: usize,
    /// The `fallback_unless` of an `inject`.
    #[schemars(with = "ExpressionSchema")]
    inject_fallback_unless: RawExpression,
    /// The `fallback_unless` of a respawn with `rewind`.
    #[schemars(with = "ExpressionSchema")]
    rewind_fallback_unless: RawExpression,
}

/// Returns the schema of each action kind's table.
pub(super) fn build_action_schemas(generator: &mut SchemaGenerator) -> Vec<Schema> {
    let build_schema = |kind: &ActionKind| {
        let build_table_schema = match kind {
            ActionKind::Flush => FlushTable::json_schema,
            ActionKind::Backup => BackupTable::json_schema,
            ActionKind::Inject => InjectTable::json_schema,
            ActionKind::EndTurn => EndTurnTable::json_schema,
            ActionKind::Deny => DenyTable::json_schema,
            ActionKind::Nudge => NudgeTable::json_schema,
            ActionKind::Check => CheckTable::json_schema,
            ActionKind::Choose => ChooseTable::json_schema,
            ActionKind::Respawn => RespawnTable::json_schema,
            ActionKind::Run => RunTable::json_schema,
            ActionKind::Interrupt | ActionKind::Compact | ActionKind::Escalate | ActionKind::Reap => {
                EmptyActionTable::json_schema
            }
        };
        super::schema_parts::build_kind_schema(kind, build_table_schema(generator))
    };
    ActionKind::VARIANTS.iter().map(build_schema).collect()
}

impl RuleLoader<'_> {
    /// Returns `None` if there are no `actions`, or if the condition is invalid, which is reported.
    fn load_fallback(
        &mut self,
        actions: Vec<String>,
        unless: Option<&RawExpression>,
        default_unless: &RawExpression,
    ) -> Option<ActionFallback> {
        if actions.is_empty() && unless.is_none() {
            return None;
        }
        let unless = self.compile_expression(unless.unwrap_or(default_unless), ValueType::Bool)?;
        (!actions.is_empty()).then_some(ActionFallback { actions, unless })
    }

    pub(super) fn load_action(&mut self, mut item: SpannedValue<'_>, defaults: &ActionDefaults) -> Option<Action> {
        let DeValue::Table(keys) = item.get_mut() else { return None };
        let kind = keys.remove("kind");
        // `about` only documents the action in its file.
        keys.remove("about");
        let Some(kind) = kind else { return self.report_missing_key("`kind`", item.span()) };
        match self.deserialize_item(kind)? {
            ActionKind::Flush => {
                let FlushTable { file: Some(file), keep } = self.deserialize_item(item)? else {
                    return Some(Action::Flush);
                };
                if Path::new(file.get_ref()).file_name().is_none_or(|name| name != file.get_ref().as_str()) {
                    let diagnostic = SourceError::new(
                        "type",
                        file.span(),
                        "`file` must be a file name in the session's directory, not a path",
                    );
                    return self.report_error(diagnostic.with_help("write a name such as \"LATEST.md\""));
                }
                Some(Action::Heartbeat(HeartbeatAction {
                    file_name: file.into_inner(),
                    retention_count: keep.unwrap_or(defaults.keep),
                }))
            }
            ActionKind::Backup => self
                .deserialize_item(item)
                .map(|table: BackupTable| Action::Backup { retention_count: table.keep.unwrap_or(defaults.keep) }),
            ActionKind::Inject => {
                let InjectTable { text, recovery, fallback, fallback_unless } = self.deserialize_item(item)?;
                let actions = self.resolve_references("action", &fallback);
                let fallback = self.load_fallback(actions, fallback_unless.as_ref(), &defaults.inject_fallback_unless);
                Some(Action::Inject(InjectAction {
                    text: self.compile_template(&text)?,
                    includes_recovery: recovery,
                    fallback,
                }))
            }
            ActionKind::EndTurn => {
                let EndTurnTable { text, lasts } = self.deserialize_item(item)?;
                Some(Action::EndTurn(EndTurnAction { text: self.compile_template(&text)?, is_persistent: lasts }))
            }
            ActionKind::Deny => {
                let DenyTable { text, end_turn } = self.deserialize_item(item)?;
                if text.get_ref().trim().is_empty() {
                    let diagnostic = SourceError::new("type", text.span(), "`text` is empty");
                    return self.report_error(diagnostic.with_help("tell the model why its call is denied"));
                }
                Some(Action::Deny(DenyAction { text: self.compile_template(&text)?, ends_turn: end_turn }))
            }
            ActionKind::Nudge => {
                let NudgeTable { text, quote } = self.deserialize_item(item)?;
                let quote = match quote {
                    Some(quote) => self.compile_template(&quote),
                    None => Some(Template::default()),
                };
                Some(Action::Nudge(NudgeAction { text: self.compile_template(&text)?, quote: quote? }))
            }
            ActionKind::Check => {
                let CheckTable { timeout } = self.deserialize_item(item)?;
                Some(Action::Check { timeout: timeout.as_ref().unwrap_or(&defaults.timeout).0 })
            }
            ActionKind::Interrupt => self.deserialize_item(item).map(|_: EmptyActionTable| Action::Interrupt),
            ActionKind::Compact => self.deserialize_item(item).map(|_: EmptyActionTable| Action::Compact),
            ActionKind::Choose => {
                self.deserialize_item(item).map(|table: ChooseTable| Action::Choose { labels: table.labels })
            }
            ActionKind::Escalate => self.deserialize_item(item).map(|_: EmptyActionTable| Action::Escalate),
            ActionKind::Reap => self.deserialize_item(item).map(|_: EmptyActionTable| Action::Reap),
            ActionKind::Respawn => {
                let span = item.span();
                let table = self.deserialize_item::<RespawnTable>(item)?;
                let RespawnTable { resume, rewind, trial, reopen, .. } = table;
                let modes = [("resume", resume), ("rewind", rewind), ("trial", trial), ("reopen", reopen)];
                let mut selected_modes = modes.into_iter().filter_map(|(key, is_set)| is_set.then_some(key));
                if let Some((first, second)) = selected_modes.next().zip(selected_modes.next()) {
                    let diagnostic =
                        SourceError::new("type", span, format!("`{first}` and `{second}` cannot both be true"));
                    return self.report_error(diagnostic.with_help(format!("remove `{first}` or `{second}`")));
                }
                let carry_on = self.compile_template(table.carry_on.as_ref().unwrap_or(&defaults.carry_on));
                let stand_by = self.compile_template(table.stand_by.as_ref().unwrap_or(&defaults.stand_by));
                let model = match &table.model {
                    Some(model) => Some(self.compile_template(model)?),
                    None => None,
                };
                let restart = table.restart || model.is_some();
                let actions = self.resolve_references("action", table.fallback.as_slice());
                let fallback = self
                    .load_fallback(actions, table.fallback_unless.as_ref(), &defaults.rewind_fallback_unless)
                    .filter(|_| rewind);
                Some(Action::Respawn(RespawnAction {
                    resume,
                    rewind,
                    trial,
                    reopen,
                    fallback,
                    restart,
                    model,
                    continue_prompt: carry_on?,
                    standby_prompt: stand_by?,
                }))
            }
            ActionKind::Run => {
                let RunTable { command, timeout, env } = self.deserialize_item(item)?;
                if command.get_ref().is_empty() {
                    let diagnostic = SourceError::new("type", command.span(), "the command is empty");
                    return self.report_error(diagnostic.with_help("list the program, then its arguments"));
                }
                let command = command.get_ref().iter().filter_map(|argument| self.compile_template(argument)).collect();
                Some(Action::Run(RunAction { command, timeout: timeout.as_ref().unwrap_or(&defaults.timeout).0, env }))
            }
        }
    }
}
