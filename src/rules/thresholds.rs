//! Thresholds: the numbers, durations and rates in the built-in files that users tune. Their comments are their
//! descriptions.

use schemars::JsonSchema;
use serde::Serialize;
use toml_edit::{DocumentMut, Item, Table};

use super::{RuleFile, SourceMap, list_key_origins, schema};
use crate::facts::parse_duration;

const THRESHOLD_TABLES: [&str; 7] = ["let", "settings", "delivery", "defaults", "rollout", "handoff", "recovery"];

#[derive(Debug, Serialize, JsonSchema)]
pub struct Threshold {
    /// The table's dotted path, such as `let` or `limit.respawn`.
    pub table: String,
    pub key: String,
    /// The effective value, as TOML.
    pub value: String,
    pub shipped: String,
    pub meaning: String,
    /// The file that sets `value`.
    pub file: String,
}

pub fn list_thresholds(user_files: &[RuleFile]) -> Vec<Threshold> {
    let origins = list_key_origins(&SourceMap::new(user_files));
    let mut thresholds = Vec::new();
    let mut collect_from_table = |name: &str, table: &Table| {
        for (key, item) in
            table.iter().filter(|(_, item)| is_quantity(item)).filter_map(|(key, _)| table.get_key_value(key))
        {
            let Some(origin) = origins.iter().find(|origin| origin.table == name && origin.key == key.get()) else {
                continue;
            };
            let get_table_description = || Some(table.get("about")?.as_str()?.to_owned());
            thresholds.push(Threshold {
                table: name.into(),
                key: key.get().into(),
                value: origin.source_text.clone(),
                shipped: item.as_value().map(|value| value.clone().decorated("", "").to_string()).unwrap_or_default(),
                meaning: schema::find_key_comment(key, item).or_else(get_table_description).unwrap_or_default(),
                file: origin.file.clone(),
            });
        }
    };
    let documents = Vec::from_iter(
        SourceMap::new(&[]).files().iter().filter_map(|(_, file)| file.text.parse::<DocumentMut>().ok()),
    );
    let find_tables = |name| documents.iter().filter_map(move |document| document.get(name)?.as_table());
    for name in THRESHOLD_TABLES {
        for table in find_tables(name) {
            collect_from_table(name, table);
        }
    }
    for (id, limit) in find_tables("limit").flatten() {
        if let Some(table) = limit.as_table() {
            collect_from_table(&format!("limit.{id}"), table);
        }
    }
    thresholds
}

/// Returns a rule file that resets every threshold which `user_files` override.
pub fn build_threshold_reset_file(user_files: &[RuleFile]) -> RuleFile {
    let changed = list_thresholds(user_files).into_iter().filter(|threshold| threshold.value != threshold.shipped);
    let lines = changed.map(|threshold| format!("{}.{} = {}\n", threshold.table, threshold.key, threshold.shipped));
    RuleFile::new("the shipped thresholds", &String::from_iter(lines))
}

fn is_quantity(item: &Item) -> bool {
    let is_duration_or_rate = |text: &str| text.rsplit('/').next().and_then(parse_duration).is_some();
    item.is_integer() || item.is_float() || item.as_str().is_some_and(is_duration_or_rate)
}
