//! The identity of a rate limit counter.

use crate::facts::RuleId;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The setting that defines a counter's rate.
#[derive(Clone, Debug, strum::Display)]
pub(super) enum LimitName {
    /// The `limit` key of the rule with this id.
    #[strum(to_string = "rule.{0}.limit")]
    Rule(RuleId),
    /// The `[limit.ID]` table with this id.
    #[strum(to_string = "limit.{0}")]
    Table(String),
}

/// Identifies a counter within a `RateLimiter`. It is stored and displayed as text, such as `limit.retry for acme`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CounterKey(String);

impl CounterKey {
    /// Dry runs have counters of their own, and so does each `account` of a per-account rate.
    pub(super) fn new(limit: &LimitName, is_dry_run: bool, account: Option<&str>) -> CounterKey {
        let mut text = limit.to_string();
        if is_dry_run {
            text += " (dry run)";
        }
        if let Some(account) = account {
            text += &format!(" for {account}");
        }
        CounterKey(text)
    }
}

impl fmt::Display for CounterKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_have_the_stored_form_of_format_2() {
        let keys = [
            CounterKey::new(&LimitName::Rule("wedge".into()), false, None),
            CounterKey::new(&LimitName::Table("retry".into()), true, Some("acme")),
        ];
        assert_eq!(serde_json::json!(keys), serde_json::json!(["rule.wedge.limit", "limit.retry (dry run) for acme"]));
    }
}
