//! Generates the JSON Schema of a rule file. No key is required, because a file may override a single one.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::{Value as Json, json};
use toml_edit::{DocumentMut, Item, Key, RawString, TableLike};

use super::action::{self, ActionDefaults};
use super::guard::{LimitTable, VetoTable};
use super::notify::{self, NotificationDefaults};
use super::probe::ProbeTable;
use super::rule::RuleTable;
use super::schema_parts::{ExpressionSchema, add_property};
use super::{
    AgentConfig, ErrorSignature, HandoffConfig, HttpStatusConfig, RecoveryConfig, RepeatConfig, RolloutConfig,
    Settings, SourceMap,
};

pub fn build_rule_file_schema() -> Schema {
    // Subschemas are inlined, so that keys of the same type can have different descriptions.
    let generator = &mut SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let lets = json_schema!({"type": "object", "additionalProperties": ExpressionSchema::json_schema(generator)});
    let tables = [
        ("let", "Named thresholds and conditions, for use in any expression.", lets),
        (
            "signature",
            "Patterns that sort an agent's errors into classes.",
            build_entries_schema([ErrorSignature::json_schema(generator)]),
        ),
        ("http_status", "How the HTTP status is found in an error.", HttpStatusConfig::json_schema(generator)),
        ("rule", "When to step in, and with what.", build_entries_schema([RuleTable::json_schema(generator)])),
        (
            "action",
            "What a rule can do: a kind with its parameters.",
            build_entries_schema(action::build_action_schemas(generator)),
        ),
        ("veto", "Conditions that hold actions back.", build_entries_schema([VetoTable::json_schema(generator)])),
        ("limit", "How often actions may happen.", build_entries_schema([LimitTable::json_schema(generator)])),
        (
            "agent",
            "How to recognise, read and restart each client.",
            build_entries_schema([AgentConfig::json_schema(generator)]),
        ),
        (
            "probe",
            "Facts of your own, from a file or a command.",
            build_entries_schema([ProbeTable::json_schema(generator)]),
        ),
        (
            "notify",
            "The channels by which a message reaches a person.",
            build_entries_schema(notify::build_channel_schemas(generator)),
        ),
        (
            "lint",
            "Warnings about thresholds that do not fit together.",
            build_entries_schema([super::lint::LintTable::json_schema(generator)]),
        ),
        ("rollout", "When a rule has earned its next stage.", RolloutConfig::json_schema(generator)),
        ("settings", "Timings and bounds that belong to no single rule.", Settings::json_schema(generator)),
        ("defaults", "What an action gets for the keys that it leaves out.", ActionDefaults::json_schema(generator)),
        ("handoff", "What a new conversation is told about the one before it.", HandoffConfig::json_schema(generator)),
        ("recovery", "What follows the handoff in the recovery context.", RecoveryConfig::json_schema(generator)),
        ("repeats", "When two tool calls are the same, and when they wait.", RepeatConfig::json_schema(generator)),
        ("delivery", "How messages are gathered, sent and retried.", NotificationDefaults::json_schema(generator)),
    ];
    let mut properties = json!({});
    for (name, description, table) in tables {
        properties[name] = table.to_value();
        properties[name]["description"] = description.into();
    }
    let mut file = json!({"properties": properties});
    relax_schema(&mut file, false);
    for document in
        SourceMap::new(&[]).files().iter().filter_map(|(_, rule_file)| rule_file.text.parse::<DocumentMut>().ok())
    {
        add_descriptions(&mut file, document.as_table());
    }
    json_schema!({
        "$schema": generator.settings().meta_schema,
        "type": "object",
        "properties": file["properties"],
        "additionalProperties": false,
    })
}

/// Builds the schema of `[table.NAME]`, in which each entry matches any of `alternatives`.
fn build_entries_schema(alternatives: impl Into<Vec<Schema>>) -> Schema {
    let mut alternatives = alternatives.into();
    for alternative in &mut alternatives {
        add_property(alternative, "enabled", json!({"description": "`false` removes this entry.", "type": "boolean"}));
    }
    let entry = if let [only] = alternatives.as_slice() { json!(only) } else { json!({"anyOf": alternatives}) };
    json_schema!({"type": "object", "additionalProperties": entry})
}

/// Removes `null` from `schema`, because TOML has none. Also removes `required` and `default`, because tables are
/// merged. Those stay inside a list, which is replaced whole.
fn relax_schema(schema: &mut Json, is_in_list: bool) {
    match schema {
        Json::Object(keywords) => {
            keywords.retain(|keyword, _| is_in_list || !matches!(keyword.as_str(), "required" | "default"));
            for (keyword, value) in keywords {
                match value {
                    Json::Object(keys) if keyword == "properties" => {
                        for property in keys.values_mut() {
                            relax_schema(property, is_in_list);
                        }
                    }
                    _ => relax_schema(value, is_in_list || keyword == "items"),
                }
            }
        }
        Json::Array(choices) => {
            choices.retain(|choice| !choice.is_null() && choice != "null" && choice["type"] != "null");
            for choice in choices {
                relax_schema(choice, is_in_list);
            }
        }
        _ => {}
    }
}

/// Sets the description of each key without a doc comment to its comment in `table`, which is from a built-in file.
fn add_descriptions(schema: &mut Json, table: &dyn TableLike) {
    for (key, item) in table.iter().filter_map(|(name, _)| table.get_key_value(name)) {
        let inner = match schema.pointer_mut(&format!("/properties/{}", key.get())) {
            Some(property) => {
                if let (None, Some(comment)) = (property.get("description"), find_key_comment(key, item)) {
                    property["description"] = comment.into();
                }
                Some(property)
            }
            None => schema.get_mut("additionalProperties").filter(|additional| additional.is_object()),
        };
        if let (Some(inner), Some(table)) = (inner, item.as_table_like()) {
            add_descriptions(inner, table);
        }
    }
}

/// Returns the comment at the end of the line of `key`, or else the comment directly above it.
pub(super) fn find_key_comment(key: &Key, item: &Item) -> Option<String> {
    let (trailing, leading) = match item {
        Item::Table(table) => (table.decor().suffix(), table.decor().prefix()),
        _ => (item.as_value()?.decor().suffix(), key.leaf_decor().prefix()),
    };
    let extract_text = |raw: &RawString| {
        let paragraph = raw.as_str()?.rsplit("\n\n").next()?;
        let lines: Vec<_> = paragraph.lines().filter_map(|line| line.trim().strip_prefix("# ")).collect();
        (!lines.is_empty()).then(|| lines.join(" "))
    };
    trailing.and_then(extract_text).or_else(|| leading.and_then(extract_text))
}
