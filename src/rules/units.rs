//! Durations and rates, for keys that do not accept expressions.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::facts::parse_duration;
use crate::facts::{SignedDuration, format_duration};

/// A maximum of `count` events in any interval of length `period`.
#[derive(Clone, Copy, Debug, PartialEq, Hash, JsonSchema)]
#[schemars(with = "String", extend("pattern" = "/"))]
pub struct Rate {
    pub count: usize,
    #[serde(rename = "per")]
    pub period: SignedDuration,
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} in {}", self.count, format_duration(self.period))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let (count, period) = text.split_once('/')?;
            let period = parse_duration(period.trim()).or_else(|| parse_duration(&format!("1{}", period.trim())))?;
            (period > SignedDuration::ZERO).then_some(Rate { count: count.trim().parse().ok()?, period })
        };
        deserializer.deserialize_any(ParsingVisitor {
            expected: "a rate in quotes, such as \"5/10m\" for 5 in 10 minutes",
            parse,
        })
    }
}

/// Deserializes a quoted duration, for `#[serde(deserialize_with)]`.
pub fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SignedDuration, D::Error> {
    let expected = "a duration with its unit, in quotes, such as \"45s\" or \"1h30m\"";
    deserializer.deserialize_any(ParsingVisitor { expected, parse: parse_duration })
}

// The type of optional duration keys, and the schema of all. It has no doc comment, because the schema would use that
// as the description of every such key.
#[derive(Clone, Copy, Debug, serde::Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ConfigDuration(
    #[schemars(with = "String")]
    #[serde(deserialize_with = "deserialize_duration")]
    pub SignedDuration,
);

struct ParsingVisitor<T> {
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Visitor<'_> for ParsingVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
