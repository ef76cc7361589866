//! Edits a user's JSON file, rewriting only the values that change.

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstRootNode};
use serde_json::Value;

const BOM: char = '\u{feff}';

/// Parses `text` as JSON. A blank file is an empty object.
pub fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(normalize_text(text)).context("the text is not valid JSON")
}

/// Like `parse_json`, but allows comments.
pub fn parse_jsonc(text: &str) -> Result<Value> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    parse_json(text).or_else(|_| {
        jsonc_parser::parse_to_serde_value(normalize_text(text), &options).context("the text is not valid JSON")
    })
}

fn normalize_text(text: &str) -> &str {
    Some(text.trim_start_matches(BOM)).filter(|text| !text.trim().is_empty()).unwrap_or("{}\n")
}

/// Returns `text`, edited so that it parses as `target`.
pub fn rewrite_json(text: &str, target: &Value) -> Result<String> {
    let old = parse_jsonc(text)?;
    if old == *target {
        return Ok(text.to_owned());
    }
    let root = CstRootNode::parse(normalize_text(text), &Default::default())?;
    if !root.value().is_some_and(|node| patch_node(&node, &old, target)) {
        root.set_value(to_cst_value(target));
    }
    let edited = if text.starts_with(BOM) { format!("{BOM}{root}") } else { root.to_string() };
    ensure!(parse_jsonc(&edited)? == *target, "the JSON text cannot be edited in place");
    Ok(edited)
}

/// Edits `node` in place from `old` to `new`. Returns `false` if the node must be replaced entirely.
fn patch_node(node: &CstNode, old: &Value, new: &Value) -> bool {
    match (old, new, node.as_object(), node.as_array()) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(new), Some(object), _) => {
            // With duplicate keys, the last one takes effect.
            let mut visited_keys = Vec::new();
            for property in object.properties().into_iter().rev() {
                let key = property.decoded_name().unwrap_or_default();
                match old.get(&key).zip(new.get(&key)) {
                    None => property.remove(),
                    Some(_) if visited_keys.contains(&key) => {}
                    Some((old, new)) => {
                        if !property.value().is_some_and(|node| patch_node(&node, old, new)) {
                            property.set_value(to_cst_value(new));
                        }
                    }
                }
                visited_keys.push(key);
            }
            for (key, value) in new.iter().filter(|(key, _)| !old.contains_key(*key)) {
                object.append(key, to_cst_value(value));
            }
        }
        (Value::Array(old), Value::Array(new), _, Some(array)) => {
            let mut removal_count = old.len().saturating_sub(new.len());
            let mut new_elements = new.iter().enumerate().peekable();
            for (element, old) in array.elements().into_iter().zip(old) {
                match new_elements.next_if(|(_, new)| removal_count == 0 || *new == old) {
                    Some((_, new)) if patch_node(&element, old, new) => {}
                    Some((index, new)) => {
                        element.remove();
                        array.insert(index, to_cst_value(new));
                    }
                    None => {
                        element.remove();
                        removal_count -= 1;
                    }
                }
            }
            for (_, value) in new_elements {
                array.append(to_cst_value(value));
            }
        }
        _ => return false,
    }
    true
}

fn to_cst_value(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Value::Object(map) => {
            CstInputValue::Object(map.iter().map(|(key, value)| (key.clone(), to_cst_value(value))).collect())
        }
    }
}
