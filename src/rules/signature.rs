//! `[signature.NAME]`: a pattern that classifies an agent's error.

use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::http_status::ERROR_STATUSES;
use super::loader::RuleLoader;
use super::merge::SpannedValue;
use super::phrases::{PhraseList, strip_pattern};
use crate::expr::LazyRegex;
use crate::facts::ErrorClass;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErrorSignature {
    /// The agents that the signature applies to, or all if empty. If omitted, `providers` selects them.
    #[schemars(with = "Option<Vec<String>>")]
    pub agents: Option<Vec<Spanned<String>>>,
    /// The signature applies to the agents that have one of these providers, or to all if empty.
    #[serde(default)]
    pub providers: Vec<String>,
    /// The `error.class` of an error that matches.
    pub class: ErrorClass,
    /// A regular expression for the error message.
    #[schemars(with = "Option<String>")]
    pub pattern: Option<LazyRegex>,
    /// Regular expressions that ignore case, spaces, `_`, `-` and apostrophes. `…` stands for any words of a clause.
    /// Unlike `pattern`, they never turn a notice on the screen into an error.
    #[schemars(with = "Option<Vec<String>>")]
    pub phrases: Option<PhraseList>,
    /// Phrases that cancel a match of `pattern` or `phrases`.
    #[schemars(with = "Option<Vec<String>>")]
    pub unless: Option<PhraseList>,
    /// Error codes in the client's transcript that select this signature, regardless of the message.
    #[serde(default)]
    pub codes: Vec<String>,
    /// HTTP statuses that select this signature if no message or code of its tier matches, such as `429` or `"5xx"`.
    #[serde(default)]
    #[schemars(with = "Vec<serde_json::Value>")]
    pub statuses: Vec<StatusSelector>,
    /// The signature is tried only if none of a lower tier matches.
    #[serde(default)]
    pub tier: u8,
    /// What a rewind removes from a conversation with this error, if the conversation contains it.
    #[serde(default)]
    pub cut: RewindCut,
    /// For a `transient` error that may also be permanent. Rules see it as `error.may_last`.
    #[serde(default)]
    pub may_last: bool,
    /// Error messages that `pattern` or `phrases` must match. `genesis check` tests them.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub examples: Vec<Spanned<String>>,
    /// The location of `pattern`, or else of `phrases`, or else of the id. It tells whether the user has defined it.
    #[serde(skip)]
    pub(super) span: Range<usize>,
    #[serde(skip)]
    whitespace_free_regex: OnceLock<Option<Regex>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RewindCut {
    /// The tool results and messages after the last reply.
    #[default]
    Results,
    /// The last reply, or the one that the error names, and everything after it.
    Reply,
    /// Every thinking block.
    Thinking,
    /// Every image and document.
    Media,
    /// Every text block that is blank.
    EmptyText,
    /// Every unpaired surrogate.
    Unicode,
}

impl ErrorSignature {
    pub fn applies_to_agent(&self, agent_id: &str, agent: Option<&super::AgentConfig>) -> bool {
        let has_common_provider =
            |agent: &super::AgentConfig| agent.providers.iter().any(|provider| self.providers.contains(provider));
        match &self.agents {
            Some(agent_ids) => agent_ids.is_empty() || agent_ids.iter().any(|id| id.get_ref() == agent_id),
            None => self.providers.is_empty() || agent.is_some_and(has_common_provider),
        }
    }

    /// Returns the signature's regular expressions.
    pub(super) fn list_regexes(&self) -> impl Iterator<Item = &LazyRegex> {
        self.pattern.iter().chain(self.phrases.iter().chain(&self.unless).filter_map(PhraseList::get_regex))
    }

    /// Returns whether the error message `text` matches `pattern` or `phrases`, and not `unless`.
    pub fn matches_message(&self, text: &str) -> bool {
        (self.matches_pattern(text) || self.phrases.as_ref().is_some_and(|phrases| phrases.is_match(text)))
            && !self.unless.as_ref().is_some_and(|exceptions| exceptions.is_match(text))
    }

    /// Returns whether `text` matches `pattern`.
    ///
    /// A line break on a screen may replace a space or split a word, so the text and the pattern are also compared with
    /// all whitespace removed. That comparison also ignores the backslashes of nested JSON.
    pub fn matches_pattern(&self, text: &str) -> bool {
        let Some(pattern) = &self.pattern else { return false };
        let whitespace_free_regex = self
            .whitespace_free_regex
            .get_or_init(|| Regex::new(&strip_pattern(pattern.source(), |character| character == ' ')).ok());
        let stripped_text = text.replace(|c: char| c.is_whitespace() || c == '\\', "");
        whitespace_free_regex.as_ref().is_some_and(|regex| regex.is_match(&stripped_text)) || pattern.is_match(text)
    }

    pub fn has_status(&self, status: u16) -> bool {
        self.statuses.iter().any(|selector| selector.0.contains(&status))
    }
}

/// An HTTP status such as `429`, or a class of them such as `"5xx"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct StatusSelector(RangeInclusive<u16>);

impl TryFrom<toml::Value> for StatusSelector {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let status = value.as_integer().and_then(|number| u16::try_from(number).ok());
        match (status, value.as_str()) {
            (Some(status), _) if ERROR_STATUSES.contains(&status) => Ok(StatusSelector(status..=status)),
            (_, Some("4xx")) => Ok(StatusSelector(400..=499)),
            (_, Some("5xx")) => Ok(StatusSelector(500..=599)),
            _ => Err("a status must be a number from 400 to 599, \"4xx\" or \"5xx\"".into()),
        }
    }
}

impl RuleLoader<'_> {
    pub(super) fn load_signature(&mut self, item: SpannedValue<'_>) -> Option<ErrorSignature> {
        let id_span = item.span();
        let initial_error_count = self.errors.len();
        let mut signature: ErrorSignature = self.deserialize_item(item)?;
        let text_span =
            signature.pattern.as_ref().map(LazyRegex::span).or(signature.phrases.as_ref().map(PhraseList::span));
        let has_selector = text_span.is_some() || !signature.codes.is_empty() || !signature.statuses.is_empty();
        // After another error, the missing key is probably the invalid one.
        if !has_selector && self.errors.len() == initial_error_count {
            return self.report_missing_key("`pattern`", id_span);
        }
        signature.span = text_span.unwrap_or(id_span);
        Some(signature)
    }
}
