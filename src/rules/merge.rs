//! Merges the rule files in order: tables are merged key by key, and any other value replaces the earlier one.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::SourceMap;
use crate::expr::SourceError;

pub(super) type SpannedValue<'a> = Spanned<DeValue<'a>>;

/// Merges all files of `sources`. A key keeps the span of its first definition, and a value has the span of its last.
pub(super) fn merge_files(sources: &SourceMap) -> Result<DeTable<'_>, Vec<SourceError>> {
    let mut merged = DeTable::new();
    let mut errors = Vec::new();
    for (base_offset, file) in sources.files() {
        let (table, parse_errors) = DeTable::parse_recoverable(&file.text);
        let mut last_line = None;
        for error in parse_errors {
            let span = error.span().unwrap_or_default();
            // Only the first error of a line is reported, because it can cause more in the rest of the line.
            let line = file.text.as_bytes().iter().take(span.start).rposition(|byte| *byte == b'\n');
            if last_line.replace(line) != Some(line) && errors.len() < super::diagnostic::MAX_DIAGNOSTICS {
                errors.push(build_syntax_error(error.message(), offset_span(span, *base_offset)));
            }
        }
        merge_table(&mut merged, table.into_inner(), *base_offset);
    }
    if errors.is_empty() { Ok(merged) } else { Err(errors) }
}

fn build_syntax_error(message: &str, span: Range<usize>) -> SourceError {
    let (cause, fix) = if message.contains("recurs") {
        ("this is nested too deeply", "rule files need three or four levels at most")
    } else if message.contains("duplicate") {
        (message, "a file names each table and key once: keep one of the two")
    } else if message.contains("escape") {
        (message, "put a pattern in single quotes, where a backslash is literal")
    } else {
        (message, "put text, conditions and durations in quotes: `confirm = \"45s\"`, `when = 'a == \"b\"'`")
    };
    SourceError::new("toml", span, cause).with_help(fix)
}

fn offset_span(span: Range<usize>, base_offset: usize) -> Range<usize> {
    span.start + base_offset..span.end + base_offset
}

fn merge_table<'a>(target: &mut DeTable<'a>, overrides: DeTable<'a>, base_offset: usize) {
    for (key, item) in overrides {
        let span = offset_span(item.span(), base_offset);
        match (target.get_mut(&key).map(Spanned::get_mut), item.into_inner()) {
            (Some(DeValue::Table(target)), DeValue::Table(overrides)) => merge_table(target, overrides, base_offset),
            (_, value) => {
                let key = Spanned::new(offset_span(key.span(), base_offset), key.into_inner());
                target.insert(key, Spanned::new(span, offset_value_spans(value, base_offset)));
            }
        }
    }
}

fn offset_value_spans(value: DeValue<'_>, base_offset: usize) -> DeValue<'_> {
    match value {
        DeValue::Table(table) => {
            let mut offset_table = DeTable::with_capacity(table.len());
            merge_table(&mut offset_table, table, base_offset);
            DeValue::Table(offset_table)
        }
        DeValue::Array(items) => {
            let offset_item = |item: Spanned<_>| {
                Spanned::new(offset_span(item.span(), base_offset), offset_value_spans(item.into_inner(), base_offset))
            };
            DeValue::Array(items.into_iter().map(offset_item).collect())
        }
        other => other,
    }
}

/// One key of the merged rules, with its value and source location.
#[derive(Debug, Serialize, JsonSchema)]
pub struct KeyOrigin {
    /// The table's dotted path, such as `rule.wedge`.
    pub table: String,
    pub key: String,
    pub value: serde_json::Value,
    /// The value's source text.
    #[serde(skip)]
    pub source_text: String,
    pub file: String,
    pub line: usize,
}

pub fn list_key_origins(sources: &SourceMap) -> Vec<KeyOrigin> {
    let mut origins = Vec::new();
    collect_origins(sources, "", &merge_files(sources).unwrap_or_default(), &mut origins);
    origins
}

fn collect_origins(sources: &SourceMap, path: &str, table: &DeTable<'_>, origins: &mut Vec<KeyOrigin>) {
    let format_key = |key: &str| {
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if is_bare { key.to_owned() } else { format!("{key:?}") }
    };
    for (key, item) in table.iter().filter(|(_, item)| !item.get_ref().is_table()) {
        let (file, span) = sources.locate_span(&item.span());
        let value = toml::Value::deserialize(ValueDeserializer::from(item.clone())).unwrap_or("".into());
        // An array of tables such as `[[rule.x.then]]` has no contiguous source text.
        let source_text = Some(sources.get_source_text(&item.span())).filter(|text| !text.starts_with("[["));
        origins.push(KeyOrigin {
            table: path.to_owned(),
            key: format_key(key.get_ref()),
            source_text: source_text.map_or_else(|| value.to_string(), str::to_owned),
            value: serde_json::to_value(value).unwrap_or_default(),
            file: file.name.to_string(),
            line: memchr::memchr_iter(b'\n', &file.text.as_bytes()[..span.start]).count() + 1,
        });
    }
    for (key, item) in table {
        if let DeValue::Table(inner) = item.get_ref() {
            collect_origins(
                sources,
                format!("{path}.{}", format_key(key.get_ref())).trim_start_matches('.'),
                inner,
                origins,
            );
        }
    }
}
