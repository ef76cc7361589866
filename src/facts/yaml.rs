//! Parses fact values from YAML and JSON.

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use serde_saphyr::{NonFiniteFloatPolicy, alias_limits, budget, options};

use super::{FactValue, SignedDuration, Time, ValueType, parse_duration};

/// Parses the non-empty documents of `text`. Nesting and alias expansion are limited, so that pathological input is
/// rejected quickly.
pub fn parse_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    let options = options! {
        budget: budget! {
            max_depth: 100,
            max_total_scalar_bytes: 8 << 20,
            max_documents: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: alias_limits! { max_total_replayed_events: 250_000 },
        null_as_string: true,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| describe_parse_error(&error.to_string()))
}

fn describe_parse_error(cause: &str) -> anyhow::Error {
    let contains_any = |patterns: &[&str]| patterns.iter().any(|pattern| cause.contains(pattern));
    if contains_any(&["Depth", "recursion limit"]) {
        anyhow!("the document is nested more than 100 levels deep")
    } else if contains_any(&["budget breached", "alias replay"]) {
        anyhow!("the document is too large with its aliases expanded")
    } else if contains_any(&["recursive references"]) {
        anyhow!("an alias is inside its own anchor")
    } else if contains_any(&["mapping values are not allowed", "did not find expected ','"]) {
        // Nearly every agent error message contains a colon.
        anyhow!("{cause}; text with `: ` in it needs quotes")
    } else {
        anyhow!("{cause}")
    }
}

/// Describes the syntax of a value of `expected_type`, for error messages.
pub fn describe_syntax(expected_type: ValueType) -> String {
    match expected_type {
        ValueType::Enum(variants) => format!("one of {}", variants.join(", ")),
        ValueType::Bool => "true or false".into(),
        ValueType::Duration => "seconds, or a duration such as 1h30m".into(),
        ValueType::Time => "a time with its zone, such as 2027-01-02T07:00:00Z".into(),
        ValueType::Text => "text, in quotes if it looks like a number".into(),
        ValueType::Number => expected_type.describe_type(),
    }
}

/// Converts `json` to a value of `expected_type`. The error contains the value, so it is unsuitable for an audit row
/// whose text must be stable.
pub fn convert_to_type(expected_type: ValueType, json: &Json) -> Result<FactValue> {
    let text = match json {
        Json::Null => return Ok(FactValue::Unknown),
        Json::Bool(value) => value.to_string(),
        Json::Number(number) => number.to_string(),
        Json::String(text) => text.clone(),
        _ => bail!("expected {}, found a list or a table", expected_type.describe_type()),
    };
    let trimmed = text.trim();
    let number = trimmed.parse::<f64>().ok().filter(|number| number.abs() < 1e12);
    let value: FactValue = match expected_type {
        // The parser has already turned a version such as 1.10 into 1.1.
        ValueType::Text if json.is_f64() => FactValue::Unknown,
        ValueType::Text => text.as_str().into(),
        ValueType::Enum(variants) => variants.contains(&trimmed).then_some(trimmed).into(),
        ValueType::Bool => match trimmed.to_lowercase().as_str() {
            "true" | "yes" | "on" => true.into(),
            "false" | "no" | "off" => false.into(),
            _ => FactValue::Unknown,
        },
        ValueType::Number => number.into(),
        ValueType::Duration => number
            .map(|seconds| SignedDuration::from_millis((seconds * 1e3) as i64))
            .or_else(|| parse_duration(trimmed))
            .into(),
        ValueType::Time => trimmed.parse::<Time>().ok().into(),
    };
    Some(value)
        .filter(FactValue::is_known)
        .ok_or_else(|| anyhow!("expected {}, found `{text}`", describe_syntax(expected_type)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_text_only_if_no_digit_is_lost() {
        let parse_as_text = |yaml| convert_to_type(ValueType::Text, &parse_documents(yaml).unwrap()[0]).ok();
        assert_eq!(
            ["12", "'1.10'", "1.10", "1234e56"].map(parse_as_text),
            [Some("12".into()), Some("1.10".into()), None, None]
        );
    }
}
