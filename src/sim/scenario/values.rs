//! Parses facts and durations from YAML.

use std::fmt;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use crate::expr::suggest_name;
use crate::facts::yaml::convert_to_type;
use crate::facts::{Fact, Facts, SignedDuration, ValueType, format_duration};
use crate::rules::Rules;

pub(super) type FactMapping = serde_json::Map<String, Json>;

/// Seconds, or a duration such as `1h30m`.
#[derive(Clone, Copy, Debug, schemars::JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub(super) struct ScenarioDuration(pub SignedDuration);

impl<'de> Deserialize<'de> for ScenarioDuration {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let duration = convert_to_type(ValueType::Duration, &Json::deserialize(input)?)
            .map_err(serde::de::Error::custom)?
            .as_duration();
        let valid_duration = duration
            .filter(|duration| (SignedDuration::ZERO..SignedDuration::from_hours(24 * 36_500)).contains(duration));
        valid_duration
            .map(ScenarioDuration)
            .ok_or_else(|| serde::de::Error::custom("expected a duration from 0s to a century"))
    }
}

impl fmt::Display for ScenarioDuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format_duration(self.0))
    }
}

/// Sets `facts` from `mapping`, whose names may be dotted or nested.
pub(super) fn assign_facts(rules: &Rules, facts: &mut Facts, mapping: &FactMapping) -> Result<()> {
    assign_prefixed_facts(rules, facts, "", mapping)
}

/// Fails if `fact` is an enumeration that cannot have the value `text`.
pub(super) fn validate_text_value(rules: &Rules, fact: Fact, text: &str) -> Result<()> {
    match rules.enumerations.get(&fact).and_then(|enumeration| enumeration.validate_value(text, 0..0).err()) {
        Some(error) => bail!("`{}`: {}; {}", fact.name(), error.message, error.help.unwrap_or_default()),
        None => Ok(()),
    }
}

fn assign_prefixed_facts(rules: &Rules, facts: &mut Facts, prefix: &str, mapping: &FactMapping) -> Result<()> {
    let probed = rules.list_probe_facts();
    for (key, value) in mapping {
        let name = format!("{prefix}{key}");
        let parse_value = |ty| convert_to_type(ty, value).with_context(|| format!("`{name}`"));
        match (Fact::from_name(&name), probed.get(&name), value) {
            (Some(fact), ..) => {
                if let Some(text) = value.as_str() {
                    validate_text_value(rules, fact, text.trim())?;
                }
                facts.set(fact, parse_value(fact.get_type())?);
            }
            (_, Some(ty), _) => facts.set_probe_value(&name, parse_value(*ty)?),
            (.., Json::Object(inner)) => assign_prefixed_facts(rules, facts, &format!("{name}."), inner)?,
            _ => {
                let hint = suggest_name(
                    &name,
                    Fact::ALL.iter().map(|fact| fact.name()).chain(probed.keys().map(|name| &**name)),
                );
                bail!("unknown fact `{name}`; {}", hint.as_deref().unwrap_or("`genesis facts` lists them"));
            }
        }
    }
    Ok(())
}
