//! Shared helpers for the JSON Schemas of rule tables.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Value as Json, json};

/// The schema of a `RawExpression`.
pub(super) struct ExpressionSchema;

impl JsonSchema for ExpressionSchema {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean", "array"]})
    }
}

/// Adds `kind` and `about` to the schema of an action or channel `table`, and forbids unknown keys.
pub(super) fn build_kind_schema(kind: impl Serialize, mut table: Schema) -> Schema {
    add_property(&mut table, "kind", json!({"description": "Its kind, which decides its other keys.", "enum": [kind]}));
    add_property(&mut table, "about", json!({"description": "What it is for.", "type": "string"}));
    table.insert("additionalProperties".into(), false.into());
    table
}

pub(super) fn add_property(table: &mut Schema, name: &str, property: Json) {
    table.ensure_object().entry("properties").or_insert(json!({}))[name] = property;
}
