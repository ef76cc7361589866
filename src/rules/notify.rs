//! `[notify.NAME]` and `[delivery]`. The timings are explained in `rules/notify.toml`.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use strum::VariantArray;
use toml::Spanned;

use super::key_synonyms::build_unknown_key_error;
use super::loader::{RawExpression, RuleLoader};
use super::merge::SpannedValue;
use super::schema_parts::ExpressionSchema;
use super::units::{ConfigDuration, deserialize_duration};
use super::{Rules, Severity, ValidationLevel};
use crate::expr::{Expr, SourceError};
use crate::facts::{Fact, Facts, SignedDuration, ValueType};

const COMMON_KEYS: &str = "kind about severity when mute_when details gather repeat_after timeout";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotificationDefaults {
    severity: Severity,
    #[schemars(with = "ConfigDuration")]
    gather: ChannelDuration,
    #[schemars(with = "ConfigDuration")]
    repeat_after: ChannelDuration,
    #[schemars(with = "ConfigDuration")]
    timeout: ChannelDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub first_retry: SignedDuration,
    /// The maximum delay between two attempts.
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub longest_retry: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub keep_for: SignedDuration,
    pub keep_messages: u32,
    pub names_shown: usize,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub firing_for: SignedDuration,
    #[serde(deserialize_with = "deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub mute_grace: SignedDuration,
}

#[derive(Clone, Debug)]
pub struct NotificationChannel {
    pub service: NotificationService,
    /// The minimum severity of the messages that are sent.
    pub severity: Severity,
    pub when: Option<Expr>,
    pub mute_when: Option<Expr>,
    /// Whether the messages include the `quote` of their rule.
    pub has_details: bool,
    pub batch_delay: SignedDuration,
    pub repeat_after: SignedDuration,
    pub timeout: SignedDuration,
}

impl NotificationChannel {
    /// Returns whether the channel gets a notification of `severity` with `facts`. An unknown `when` counts as true.
    pub fn accepts(&self, severity: Severity, facts: &Facts) -> bool {
        severity >= self.severity && self.when.as_ref().is_none_or(|when| when.evaluate_condition(facts) != Some(false))
    }

    /// Evaluates `mute_when`, which is false by default. Returns `None` if it is unknown.
    pub fn evaluate_mute(&self, facts: &Facts) -> Option<bool> {
        self.mute_when.as_ref().map_or(Some(false), |mute_when| mute_when.evaluate_condition(facts))
    }

    /// Iterates over the conditions that are set, each with its key.
    pub fn iter_conditions(&self) -> impl Iterator<Item = (&'static str, &Expr)> {
        let conditions = [("when", &self.when), ("mute_when", &self.mute_when)];
        conditions.into_iter().filter_map(|(key, condition)| Some((key, condition.as_ref()?)))
    }
}

impl Rules {
    /// Returns whether any channel has a `when` or a `mute_when`.
    pub fn has_channel_conditions(&self) -> bool {
        self.channels.values().any(|channel| channel.iter_conditions().next().is_some())
    }
}

#[derive(Clone, Debug, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum NotificationService {
    Tmux,
    Desktop,
    Command { command: Vec<String>, env: Vec<String> },
    Telegram { url: Option<ValueSource>, token: ValueSource, chat: String },
    Slack { url: ValueSource },
    Ntfy { url: Option<ValueSource>, topic: ValueSource, token: Option<ValueSource> },
    Alertmanager { url: ValueSource, token: Option<ValueSource> },
    Json { url: ValueSource, token: Option<ValueSource> },
}

impl NotificationService {
    pub fn list_value_sources(&self) -> impl Iterator<Item = &ValueSource> {
        let sources = match self {
            NotificationService::Tmux | NotificationService::Desktop | NotificationService::Command { .. } => vec![],
            NotificationService::Telegram { url, token, .. } => vec![url.as_ref(), Some(token)],
            NotificationService::Slack { url } => vec![Some(url)],
            NotificationService::Ntfy { url, topic, token } => vec![url.as_ref(), Some(topic), token.as_ref()],
            NotificationService::Alertmanager { url, token } | NotificationService::Json { url, token } => {
                vec![Some(url), token.as_ref()]
            }
        };
        sources.into_iter().flatten()
    }
}

/// Where a channel's setting is read from when a message is sent.
#[derive(Clone, Debug)]
pub enum ValueSource {
    Literal(String),
    File(String),
    EnvironmentVariable(String),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
struct ChannelDuration(#[serde(deserialize_with = "deserialize_duration")] SignedDuration);

#[derive(Clone, Copy, serde::Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
enum ChannelKind {
    Tmux,
    Desktop,
    Command,
    Telegram,
    Slack,
    Ntfy,
    Alertmanager,
    Json,
}

impl ChannelKind {
    fn list_allowed_keys(self) -> impl Iterator<Item = &'static str> {
        self.get_specific_keys().split_whitespace().chain(COMMON_KEYS.split(' '))
    }

    fn get_specific_keys(self) -> &'static str {
        match self {
            ChannelKind::Tmux | ChannelKind::Desktop => "",
            ChannelKind::Command => "command env",
            ChannelKind::Telegram => "chat token_file token_env url url_file url_env",
            ChannelKind::Slack => "url_file url_env",
            ChannelKind::Ntfy => "topic topic_file topic_env token_file token_env url url_file url_env",
            ChannelKind::Alertmanager | ChannelKind::Json => "url url_file url_env token_file token_env",
        }
    }
}

type OptionalSpannedString = Option<Spanned<String>>;

#[derive(Deserialize, JsonSchema)]
struct ChannelTable {
    /// The minimum severity of the messages that are sent.
    severity: Option<Severity>,
    /// The channel gets a notification unless this is false. It can use the session's facts and `notification.*`.
    #[schemars(with = "Option<ExpressionSchema>")]
    when: Option<RawExpression>,
    /// A notification waits while this is true. It is sent afterwards, unless its problem has resolved.
    #[schemars(with = "Option<ExpressionSchema>")]
    mute_when: Option<RawExpression>,
    /// Whether the messages quote the agent. By default only `tmux`, `desktop` and `command` do.
    details: Option<bool>,
    /// How long a message waits to be batched with the same message from other sessions.
    #[schemars(with = "Option<ConfigDuration>")]
    gather: Option<ChannelDuration>,
    /// The minimum interval before the same message is sent again.
    #[schemars(with = "Option<ConfigDuration>")]
    repeat_after: Option<ChannelDuration>,
    /// The timeout of one attempt.
    #[schemars(with = "Option<ConfigDuration>")]
    timeout: Option<ChannelDuration>,
    /// The program and its arguments.
    #[serde(default)]
    command: Vec<String>,
    /// The environment variables that the command inherits from genesis.
    #[serde(default)]
    env: Vec<String>,
    /// The chat's number or name.
    chat: Option<ChatId>,
    /// The service's URL, if it contains no secret.
    #[schemars(with = "Option<String>")]
    url: OptionalSpannedString,
    /// A file that contains the URL.
    #[schemars(with = "Option<String>")]
    url_file: OptionalSpannedString,
    /// An environment variable that contains the URL.
    #[schemars(with = "Option<String>")]
    url_env: OptionalSpannedString,
    /// A file that contains the token.
    #[schemars(with = "Option<String>")]
    token_file: OptionalSpannedString,
    /// An environment variable that contains the token.
    #[schemars(with = "Option<String>")]
    token_env: OptionalSpannedString,
    /// The topic to publish to.
    #[schemars(with = "Option<String>")]
    topic: OptionalSpannedString,
    /// A file that contains the topic.
    #[schemars(with = "Option<String>")]
    topic_file: OptionalSpannedString,
    /// An environment variable that contains the topic.
    #[schemars(with = "Option<String>")]
    topic_env: OptionalSpannedString,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`chat` is a chat's number, or a name in quotes")]
enum ChatId {
    Number(i64),
    Name(String),
}

/// Returns the schema of each channel kind's table.
pub(super) fn build_channel_schemas(generator: &mut SchemaGenerator) -> Vec<Schema> {
    let build_schema = |kind: &ChannelKind| {
        let mut table = ChannelTable::json_schema(generator);
        if let Some(keys) = table.get_mut("properties").and_then(|properties| properties.as_object_mut()) {
            keys.retain(|key, _| kind.list_allowed_keys().any(|allowed_key| allowed_key == key));
        }
        super::schema_parts::build_kind_schema(kind, table)
    };
    ChannelKind::VARIANTS.iter().map(build_schema).collect()
}

impl RuleLoader<'_> {
    pub(super) fn load_channel(
        &mut self,
        item: SpannedValue<'_>,
        defaults: &NotificationDefaults,
    ) -> Option<NotificationChannel> {
        let span = item.span();
        let keys = item.get_ref().as_table()?;
        let initial_error_count = self.errors.len();
        let Some(kind) = keys.get("kind") else { return self.report_missing_key("`kind`", span) };
        let kind: ChannelKind = self.deserialize_item(kind.clone())?;
        let allowed_keys: Vec<_> = kind.list_allowed_keys().collect();
        for key in keys.keys().filter(|key| !allowed_keys.contains(&key.get_ref().as_ref())) {
            let name = key.get_ref();
            let error = build_unknown_key_error(key.span(), "key", name, &allowed_keys);
            self.errors.push(match allowed_keys.contains(&format!("{name}_file").as_str()) {
                true => {
                    error.with_help(format!("secrets are not allowed in rule files: use `{name}_file` or `{name}_env`"))
                }
                false => error,
            });
        }
        let table: ChannelTable = self.deserialize_item(item)?;
        if let Some(url) = table.url.as_ref().filter(|url| !is_http_url_without_credentials(url.get_ref())) {
            let error = SourceError::new(
                "type",
                url.span(),
                "`url` must start with http:// or https://, and contain no password",
            );
            self.errors.push(error.with_help("put a URL that contains a secret in `url_file` or `url_env`"));
        }
        let url = self.load_value_source(table.url, table.url_file, table.url_env);
        let token = self.load_value_source(None, table.token_file, table.token_env);
        let topic = self.load_value_source(table.topic, table.topic_file, table.topic_env);
        let severity = table.severity.unwrap_or(defaults.severity);
        let when = table.when.and_then(|raw| self.compile_channel_condition(&raw, severity));
        let mute_when = table.mute_when.and_then(|raw| self.compile_channel_condition(&raw, severity));
        if self.errors.len() > initial_error_count {
            return None;
        }
        let is_local = matches!(kind, ChannelKind::Tmux | ChannelKind::Desktop | ChannelKind::Command);
        let has_details = table.details.unwrap_or(is_local);
        let chat = table.chat.map(|chat| match chat {
            ChatId::Number(number) => number.to_string(),
            ChatId::Name(name) => name,
        });
        let build_service = || -> Result<NotificationService, &str> {
            const URL_KEYS: &str = "`url`, `url_file` or `url_env`";
            Ok(match kind {
                ChannelKind::Tmux => NotificationService::Tmux,
                ChannelKind::Desktop => NotificationService::Desktop,
                ChannelKind::Command if table.command.is_empty() => return Err("`command`"),
                ChannelKind::Command => NotificationService::Command { command: table.command, env: table.env },
                ChannelKind::Telegram => NotificationService::Telegram {
                    url,
                    token: token.ok_or("`token_file` or `token_env`")?,
                    chat: chat.ok_or("`chat`")?,
                },
                ChannelKind::Slack => NotificationService::Slack { url: url.ok_or("`url_file` or `url_env`")? },
                ChannelKind::Ntfy => NotificationService::Ntfy {
                    url,
                    token,
                    topic: topic.ok_or("`topic`, `topic_file` or `topic_env`")?,
                },
                ChannelKind::Alertmanager => NotificationService::Alertmanager { url: url.ok_or(URL_KEYS)?, token },
                ChannelKind::Json => NotificationService::Json { url: url.ok_or(URL_KEYS)?, token },
            })
        };
        let service = match build_service() {
            Ok(service) => service,
            Err(key) => {
                let error = SourceError::new("missing-key", span, format!("{key} is missing"));
                return self.report_error(error.with_help(format!("add {key}")));
            }
        };
        Some(NotificationChannel {
            service,
            severity,
            when,
            mute_when,
            has_details,
            batch_delay: table.gather.unwrap_or(defaults.gather).0,
            repeat_after: table.repeat_after.unwrap_or(defaults.repeat_after).0,
            timeout: table.timeout.unwrap_or(defaults.timeout).0,
        })
    }

    /// Compiles the `when` or `mute_when` of a channel that gets only notifications of `min_severity` and above.
    fn compile_channel_condition(&mut self, raw: &RawExpression, min_severity: Severity) -> Option<Expr> {
        let condition = self.compile_expression(raw, ValueType::Bool)?;
        if let Some(fact) = condition.list_facts().into_iter().find(|fact| fact.name().starts_with("event.")) {
            let message = format!("`{}` is never known in a channel's condition", fact.name());
            let error = SourceError::new("unknown-fact", raw.span(), message);
            return self.report_error(error.with_help("test it in a rule, and compare `notification.rule` here"));
        }
        let is_true_at = |severity: Severity| {
            let mut facts = Facts::default();
            facts.set(Fact::NotificationSeverity, severity.to_string());
            condition.is_satisfiable_with(&facts, None, |_| true)
        };
        if self.validation_level != ValidationLevel::Quick
            && !condition.list_facts().is_empty()
            && !Severity::VARIANTS.iter().any(|severity| *severity >= min_severity && is_true_at(*severity))
        {
            let message = format!("this is never true for a notification of severity `{min_severity}` or above");
            let fix = if Severity::VARIANTS.iter().copied().any(is_true_at) {
                "lower the channel's `severity`"
            } else {
                "look for clauses that contradict each other; a range of hours across midnight needs `or`"
            };
            self.warnings.push(SourceError::new("never-true", raw.span(), message).with_help(fix));
        }
        Some(condition)
    }

    fn load_value_source(
        &mut self,
        literal: OptionalSpannedString,
        file: OptionalSpannedString,
        variable: OptionalSpannedString,
    ) -> Option<ValueSource> {
        if let Some(second) = [&literal, &file, &variable].into_iter().flatten().nth(1) {
            return self.report_error(
                SourceError::new("type", second.span(), "this value has two sources").with_help("keep one"),
            );
        }
        if let Some(path) =
            file.as_ref().filter(|path| !["/", "~/"].iter().any(|prefix| path.get_ref().starts_with(prefix)))
        {
            let error = SourceError::new(
                "type",
                path.span(),
                "expected an absolute path, because a pass can run in any directory",
            );
            return self.report_error(error.with_help("start it with / or ~/"));
        }
        let is_variable_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some(name) = variable.as_ref().filter(|name| !is_variable_name(name.get_ref())) {
            return self.report_error(SourceError::new(
                "type",
                name.span(),
                "expected the name of an environment variable, not its value",
            ));
        }
        let [literal, file, variable] = [literal, file, variable].map(|value| value.map(Spanned::into_inner));
        literal
            .map(ValueSource::Literal)
            .or(file.map(ValueSource::File))
            .or(variable.map(ValueSource::EnvironmentVariable))
    }
}

fn is_http_url_without_credentials(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, rest)| matches!(scheme, "http" | "https") && !rest.contains('@'))
}
