//! Deserializes the merged tables. It continues after an error, so that one run reports all errors.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use strum::VariantArray;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::diagnostic::MAX_DIAGNOSTICS;
use super::enumerations::build_enumerations;
use super::key_synonyms::build_unknown_key_error;
use super::merge::SpannedValue;
use super::scope::RuleScope;
use super::{ActionKind, SourceMap};
use crate::expr::{CountTerm, Enumerations, Expr, LetScope, SourceError, Template, suggest_name};
use crate::facts::{CountId, ValueType};

/// An expression as written in a file: a string or, as a shorthand, a TOML number, boolean or array.
pub(super) type RawExpression = Spanned<toml::Value>;

/// How thoroughly the rules are validated while loading.
#[derive(Clone, Copy, PartialEq)]
pub enum ValidationLevel {
    /// Like `Full`, but also for the built-in files.
    Exhaustive,
    /// Also compiles the user's patterns, tests their examples, and checks the values that facts are compared with.
    Full,
    /// Skips those checks, for text that has already passed `Full`.
    Quick,
}

pub(super) struct RuleLoader<'a> {
    pub sources: &'a SourceMap,
    pub validation_level: ValidationLevel,
    pub scope: LetScope,
    /// The built-in `[let]` values, whose types their overrides must have. Empty unless a load has failed.
    pub built_in_lets: LetScope,
    pub enumerations: Enumerations,
    pub errors: Vec<SourceError>,
    /// The entry ids of each top-level table, and whether each entry is enabled.
    pub entry_ids: IndexMap<String, IndexMap<String, bool>>,
    /// The name of each `[let]` binding, with the span of its first definition.
    pub let_keys: Vec<Spanned<String>>,
    /// The span of each binding's effective value.
    pub let_value_spans: IndexMap<String, Range<usize>>,
    /// The warnings from the `[lint.NAME]` tables and the channels' conditions.
    pub warnings: Vec<SourceError>,
    /// The `count()` terms of the enabled entries.
    pub counts: IndexMap<CountId, Arc<CountTerm>>,
    /// The scope of the rule being loaded.
    pub current_scope: RuleScope,
    /// The table name and id of the entry being loaded, for the error about a missing key.
    current_entry: Option<(&'static str, Spanned<String>)>,
}

impl<'a> RuleLoader<'a> {
    pub fn new(sources: &'a SourceMap, merged: &DeTable<'_>, validation_level: ValidationLevel) -> Self {
        let is_enabled =
            |entry: &SpannedValue| entry.get_ref().get("enabled").and_then(|value| value.get_ref().as_bool());
        let collect_ids = |table: &SpannedValue| {
            let entries = table.get_ref().as_table().into_iter().flatten();
            entries.map(|(id, entry)| (id.get_ref().to_string(), is_enabled(entry).unwrap_or(true))).collect()
        };
        let entry_ids = merged.iter().map(|(name, table)| (name.get_ref().to_string(), collect_ids(table))).collect();

        RuleLoader {
            sources,
            validation_level,
            scope: LetScope::new(),
            built_in_lets: LetScope::new(),
            enumerations: build_enumerations(merged),
            errors: Vec::new(),
            entry_ids,
            let_keys: Vec::new(),
            let_value_spans: IndexMap::new(),
            warnings: Vec::new(),
            counts: IndexMap::new(),
            current_scope: RuleScope::Session,
            current_entry: None,
        }
    }

    pub fn report_error<T>(&mut self, error: SourceError) -> Option<T> {
        self.errors.push(error);
        None
    }

    pub fn require_table<'t>(&mut self, item: SpannedValue<'t>, example_heading: &str) -> Option<DeTable<'t>> {
        let span = item.span();
        match item.into_inner() {
            DeValue::Table(table) => Some(table),
            other => self.report_error(
                SourceError::new("type", span, format!("expected a table, found {}", other.type_str()))
                    .with_help(format!("write the heading `[{example_heading}]`, with its keys below")),
            ),
        }
    }

    /// Returns the enabled entries of `[name.ID]`, each converted by `load_entry`.
    pub fn load_entries<T>(
        &mut self,
        merged: &mut DeTable<'_>,
        name: &'static str,
        mut load_entry: impl FnMut(&mut Self, SpannedValue<'_>) -> Option<T>,
    ) -> IndexMap<String, T> {
        let example_heading = format!("{name}.NAME");
        let table = merged.remove(name).and_then(|item| self.require_table(item, &example_heading)).unwrap_or_default();
        let mut entries = IndexMap::with_capacity(table.len());
        for (id, item) in table {
            let Some(mut keys) = self.require_table(item, &example_heading) else { continue };
            let enabled = keys.remove("enabled").map_or(Some(true), |item| self.deserialize_item::<bool>(item));
            let span = id.span();
            let initial_error_count = self.errors.len();
            let initial_term_count = self.counts.len();
            self.current_entry = Some((name, Spanned::new(span.clone(), id.get_ref().to_string())));
            let entry = load_entry(self, Spanned::new(span.clone(), DeValue::Table(keys)));
            if enabled == Some(false) {
                self.counts.truncate(initial_term_count);
                // For a disabled entry, only errors about its id are kept, since they indicate a misspelling.
                let entry_errors = self.errors.split_off(initial_error_count);
                self.errors.extend(entry_errors.into_iter().filter(|error| error.span == span));
            } else if let Some(entry) = entry {
                entries.insert(id.into_inner().into_owned(), entry);
            }
            self.current_entry = None;
            self.current_scope = RuleScope::Session;
        }
        entries
    }

    /// Deserializes `item`. An invalid key is reported and removed, and the rest is deserialized again.
    pub fn deserialize_item<T: DeserializeOwned>(&mut self, mut item: SpannedValue<'_>) -> Option<T> {
        let initial_error_count = self.errors.len();
        loop {
            let error = match T::deserialize(ValueDeserializer::from(item.clone())) {
                Ok(value) => return Some(value),
                Err(error) => error,
            };
            let span = error.span().unwrap_or(item.span());
            if let Some(key) = error.message().strip_prefix("missing field ") {
                // After another error, the missing key is probably the misspelt one, so it is not reported again.
                return if self.errors.len() == initial_error_count {
                    self.report_missing_key(key, span)
                } else {
                    None
                };
            }
            self.errors.push(translate_serde_error(error.message(), span.clone()));
            if self.errors.len() > MAX_DIAGNOSTICS || !remove_key_at_span(item.get_mut(), &span) {
                return None;
            }
        }
    }

    /// Reports that the table at `span` lacks `key`, which is given in backticks.
    pub fn report_missing_key<T>(&mut self, key: &str, span: Range<usize>) -> Option<T> {
        let error =
            SourceError::new("missing-key", span.clone(), format!("{key} is missing")).with_help(format!("add {key}"));
        let is_new_entry = |id: &Spanned<String>| id.span() == span && !self.sources.is_built_in(span.start);
        let Some((table, id)) = self.current_entry.as_ref().filter(|(_, id)| is_new_entry(id)) else {
            return self.report_error(error);
        };
        let id = id.get_ref();
        let known_ids = self.entry_ids[*table].keys().map(String::as_str);
        let message = format!("there is no built-in {table} `{id}`, and a new one needs {key}");
        let fix = suggest_name(id, known_ids.filter(|other| other != id));
        let fix = fix.unwrap_or(format!("add {key}, or see `genesis rules` for the ids that can be overridden"));
        self.report_error(SourceError::new("unknown-id", span, message).with_help(fix))
    }

    /// Returns `id` if `[table.ID]` exists, and otherwise reports an error.
    pub fn resolve_reference(&mut self, table: &str, id: &Spanned<String>) -> Option<String> {
        let name = id.get_ref();
        let ids = self.entry_ids.get(table);
        if ids.is_some_and(|ids| ids.contains_key(name)) {
            return Some(name.clone());
        }
        let known_ids: Vec<&str> = ids.into_iter().flat_map(|ids| ids.keys()).map(String::as_str).collect();
        let error = SourceError::from_unknown_name("unknown-id", id.span(), table, name, &known_ids);
        let is_action_kind = table == "action" && ActionKind::VARIANTS.iter().any(|kind| kind.to_string() == *name);
        if is_action_kind && suggest_name(name, known_ids).is_none() {
            return self.report_error(error.with_help(format!("declare `[action.NAME]` with `kind = \"{name}\"`")));
        }
        self.report_error(error)
    }

    pub fn resolve_references(&mut self, table: &str, ids: &[Spanned<String>]) -> Vec<String> {
        ids.iter().filter_map(|id| self.resolve_reference(table, id)).collect()
    }

    pub fn compile_expression(&mut self, raw: &RawExpression, expected_type: ValueType) -> Option<Expr> {
        let source = to_expression_source(raw.get_ref());
        let checked =
            Expr::new(&source, expected_type, &self.scope).and_then(|expression| self.verify_expression(expression));
        let expression = self.report_string_errors(checked, raw.span(), &source)?;
        self.register_expression(&expression, raw.span());
        Some(expression)
    }

    pub fn compile_template(&mut self, raw: &Spanned<String>) -> Option<Template> {
        let source = raw.get_ref().trim();
        let checked = Template::new(source, &self.scope).and_then(|template| self.verify_template(template, source));
        let template = self.report_string_errors(checked, raw.span(), source)?;
        for placeholder in template.iter_placeholders() {
            self.register_expression(placeholder, raw.span());
        }
        Some(template)
    }

    /// Reports the errors in `result`. Their spans are relative to `source`, a string literal at `literal_span`.
    pub fn report_string_errors<T>(
        &mut self,
        result: Result<T, Vec<SourceError>>,
        literal_span: Range<usize>,
        source: &str,
    ) -> Option<T> {
        let sources = self.sources;
        let relocate = |error: SourceError| SourceError {
            span: sources.map_string_span(literal_span.clone(), source, error.span),
            ..error
        };
        match result {
            Ok(value) => Some(value),
            Err(errors) => {
                self.errors.extend(errors.into_iter().map(relocate));
                None
            }
        }
    }
}

pub(super) fn to_expression_source(raw: &toml::Value) -> String {
    raw.as_str().map_or_else(|| raw.to_string(), str::to_owned)
}

/// Converts serde's error `message` to a diagnostic in the terminology of rule files.
fn translate_serde_error(message: &str, span: Range<usize>) -> SourceError {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let name = quoted.next().unwrap_or_default();
    let known_names: Vec<&str> = quoted.collect();
    if message.starts_with("unknown field") {
        return build_unknown_key_error(span, "key", name, &known_names);
    }
    if message.starts_with("unknown variant") {
        return SourceError::from_unknown_name("unknown-value", span, "value", name, &known_names);
    }
    let message = message.replace("a sequence", "a list in [brackets]").replace("sequence", "list");
    let message = message
        .replace("a nonzero usize", "a whole number, 1 or more")
        .replace("a nonzero u64", "a whole number, 1 or more")
        .replace("u64", "a whole number, 0 or more")
        .replace("u32", "a whole number, 0 or more")
        .replace("usize", "a whole number, 0 or more")
        .replace("i32", "a whole number");
    match message.split_once(", expected ") {
        Some((found, expected)) => SourceError::new(
            "type",
            span,
            format!("{} does not fit here", found.split_once(": ").map_or(found, |(_, value)| value)),
        )
        .with_help(format!("write {expected}")),
        None => SourceError::new("type", span, message),
    }
}

/// Removes the innermost key whose name or value contains `span`. Returns whether there was one.
fn remove_key_at_span(value: &mut DeValue<'_>, span: &Range<usize>) -> bool {
    match value {
        DeValue::Array(items) => items.iter_mut().any(|item| remove_key_at_span(item.get_mut(), span)),
        DeValue::Table(table) => {
            if table.iter_mut().any(|(_, item)| remove_key_at_span(item.get_mut(), span)) {
                return true;
            }
            let entry = table.iter().find(|(key, item)| key.span() == *span || item.span().contains(&span.start));
            let Some(key) = entry.map(|(key, _)| key.clone()) else { return false };
            table.remove(&key).is_some()
        }
        _ => false,
    }
}
