//! `[probe.NAME]`: user-defined facts, read from a file or a command in the session's directory.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::loader::RuleLoader;
use super::merge::SpannedValue;
use super::probe_path::ProbePath;
use super::units::ConfigDuration;
use crate::expr::{Expr, SourceError};
use crate::facts::{SignedDuration, ValueType};

#[derive(Clone, Debug)]
pub struct Probe {
    pub source: ProbeSource,
    /// The type of each key, by its dotted path in the source.
    pub keys: IndexMap<String, ValueType>,
    pub format: ProbeFormat,
    pub max_age: Option<SignedDuration>,
    pub interval: SignedDuration,
    pub timeout: Option<SignedDuration>,
}

#[derive(Clone, Debug)]
pub enum ProbeSource {
    File(ProbePath),
    Exists(ProbePath),
    Command(Vec<String>),
}

impl ProbeSource {
    pub fn is_template(&self) -> bool {
        matches!(self, ProbeSource::File(path) | ProbeSource::Exists(path) if path.is_template())
    }

    pub(super) fn get_path_mut(&mut self) -> Option<&mut ProbePath> {
        match self {
            ProbeSource::File(path) | ProbeSource::Exists(path) => Some(path),
            ProbeSource::Command(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProbeFormat {
    Json,
    Yaml,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ProbeKeyType {
    Boolean,
    Number,
    Duration,
    Time,
    Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProbeTable {
    /// A description of the probe.
    #[serde(rename = "about")]
    _about: Option<String>,
    /// A JSON or YAML file. The path is a template.
    #[schemars(with = "Option<String>")]
    file: Option<Spanned<String>>,
    /// A path whose existence is the fact `probe.NAME.exists`. It is a template.
    #[schemars(with = "Option<String>")]
    exists: Option<Spanned<String>>,
    /// A program and its arguments, which prints JSON or YAML.
    command: Option<Vec<String>>,
    /// The type of each key to read. `"a.b"` is `b` inside `a`.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, ProbeKeyType>")]
    keys: IndexMap<Spanned<String>, ProbeKeyType>,
    /// The format. The default is YAML for a `.yaml` or `.yml` file, and otherwise JSON.
    format: Option<ProbeFormat>,
    /// The maximum age of the file or output. The facts of an older one are unknown.
    max_age: Option<ConfigDuration>,
    /// The minimum interval between two runs of the command.
    every: Option<ConfigDuration>,
    /// The command's timeout.
    timeout: Option<ConfigDuration>,
}

impl Probe {
    /// `EXISTS_KEY` and `AGE_KEY` are implicit, and need no declaration in `keys`.
    pub const EXISTS_KEY: &str = "exists";
    pub const AGE_KEY: &str = "age";

    /// Returns the name and type of each fact that the probe `id` provides.
    pub fn list_facts(&self, id: &str) -> IndexMap<String, ValueType> {
        let exists = matches!(self.source, ProbeSource::Exists(_)).then_some((Probe::EXISTS_KEY, ValueType::Bool));
        let declared = self.keys.iter().map(|(key, fact_type)| (key.as_str(), *fact_type));
        let keys = exists.into_iter().chain([(Probe::AGE_KEY, ValueType::Duration)]).chain(declared);
        keys.map(|(key, fact_type)| (Probe::format_fact_name(id, key), fact_type)).collect()
    }

    /// Returns `probe.ID.KEY` with underscores for dashes, because a condition would parse a dash as a minus.
    pub fn format_fact_name(id: &str, key: &str) -> String {
        format!("probe.{id}.{key}").replace('-', "_")
    }
}

impl RuleLoader<'_> {
    pub(super) fn load_probe(&mut self, item: SpannedValue<'_>) -> Option<Probe> {
        let span = item.span();
        let initial_error_count = self.errors.len();
        let table: ProbeTable = self.deserialize_item(item)?;
        let source = match (table.file, table.exists, table.command) {
            (Some(file), None, None) => ProbeSource::File(ProbePath::new(file)),
            (None, Some(path), None) => ProbeSource::Exists(ProbePath::new(path)),
            (None, None, Some(command)) if !command.is_empty() => ProbeSource::Command(command),
            _ if self.errors.len() > initial_error_count => return None,
            _ => return self.report_missing_key("exactly one of `file`, `exists` and `command`", span),
        };
        if table.keys.is_empty() != matches!(source, ProbeSource::Exists(_)) && self.errors.len() == initial_error_count
        {
            let error =
                SourceError::new("missing-key", span, "`file` and `command` need `keys`, and `exists` takes none");
            return self.report_error(error.with_help("write, for example, `keys = { used = \"number\" }`"));
        }
        for key in table.keys.keys() {
            self.validate_probe_key(key.get_ref(), key.span());
        }
        let convert_key = |(key, fact_type): (Spanned<String>, ProbeKeyType)| (key.into_inner(), fact_type.into());
        let is_yaml = matches!(&source, ProbeSource::File(file) if file.is_yaml());
        Some(Probe {
            format: table.format.unwrap_or(if is_yaml { ProbeFormat::Yaml } else { ProbeFormat::Json }),
            source,
            keys: table.keys.into_iter().map(convert_key).collect(),
            max_age: table.max_age.map(|duration| duration.0),
            interval: table.every.map_or(SignedDuration::ZERO, |duration| duration.0),
            timeout: table.timeout.map(|duration| duration.0),
        })
    }

    fn validate_probe_key(&mut self, key: &str, span: Range<usize>) {
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            let error = SourceError::new("bad-name", span, format!("`{key}` cannot be part of a fact's name"));
            self.errors.push(error.with_help("use letters, digits, `_` and `-`, with `.` between levels"));
        }
    }

    /// Adds the facts of `probes` to the scope of conditions.
    pub(super) fn declare_probe_facts(&mut self, probes: &IndexMap<String, Probe>) {
        let facts = probes.iter().flat_map(|(id, probe)| probe.list_facts(id));
        self.scope.extend(
            facts.map(|(name, fact_type)| (name.clone(), Some(Arc::new(Expr::from_probe_fact(name, fact_type))))),
        );
    }
}

impl From<ProbeKeyType> for ValueType {
    fn from(fact_type: ProbeKeyType) -> ValueType {
        match fact_type {
            ProbeKeyType::Boolean => ValueType::Bool,
            ProbeKeyType::Number => ValueType::Number,
            ProbeKeyType::Duration => ValueType::Duration,
            ProbeKeyType::Time => ValueType::Time,
            ProbeKeyType::Text => ValueType::Text,
        }
    }
}
