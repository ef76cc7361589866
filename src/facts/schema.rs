//! The catalogue as JSON Schema.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value as Json, json};

use super::{Fact, Facts, ValueType};

/// The schema of a `Time` field.
#[derive(JsonSchema)]
#[schemars(inline, transparent, description = "", extend("format" = "date-time"))]
pub struct TimeSchema(pub String);

/// The schema of the facts in a scenario: any subset, with dotted or nested keys.
pub struct ScenarioFactsSchema;

impl JsonSchema for ScenarioFactsSchema {
    fn schema_name() -> Cow<'static, str> {
        "Facts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut facts = Map::new();
        for fact in Fact::ALL {
            let mut value = build_fact_schema(*fact);
            match fact.get_type() {
                ValueType::Duration => value["type"] = json!(["number", "string", "null"]),
                ValueType::Text => value["type"] = json!(["string", "number", "boolean", "null"]),
                _ => {}
            }
            if let Some((group, name)) = fact.name().split_once('.') {
                let nested = facts.entry(group).or_insert(json!({"type": "object", "additionalProperties": false}));
                nested["properties"][name] = value.clone();
            }
            facts.insert(fact.name().into(), value);
        }
        build_schema_with_probes(facts)
    }
}

impl JsonSchema for Facts {
    fn schema_name() -> Cow<'static, str> {
        "Facts".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        build_schema_with_probes(Fact::ALL.iter().map(|fact| (fact.name().into(), build_fact_schema(*fact))).collect())
    }
}

fn build_fact_schema(fact: Fact) -> Json {
    let mut value = match fact.get_type() {
        ValueType::Bool => json!({"type": ["boolean", "null"]}),
        ValueType::Number | ValueType::Duration => json!({"type": ["number", "null"]}),
        ValueType::Time => json!({"type": ["string", "null"], "format": "date-time"}),
        ValueType::Text => json!({"type": ["string", "null"]}),
        ValueType::Enum(variants) => json!({"enum": variants.iter().map(Some).chain([None]).collect::<Vec<_>>()}),
    };
    value["description"] = fact.get_description().into();
    value
}

fn build_schema_with_probes(facts: Map<String, Json>) -> Schema {
    json_schema!({
        "description": "`null` is unknown. A duration that is a number is in seconds.",
        "type": "object",
        "properties": facts,
        "patternProperties": {r"^probe(\.|$)": {"description": "What a `[probe.NAME]` has read."}},
        "additionalProperties": false,
    })
}
