//! Every value that a released version has stored, or exchanges with a running relay, survives deserialization.
//!
//! Field names are the format, and an unknown field is ignored. So without these tests, a renamed field with a default
//! would be reset with no error.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::act::UntilFile;
use crate::act::launch_file::LaunchRecord;
use crate::act::plan::RespawnPlan;
use crate::audit::{AuditRow, HistoryEntry, RuleStats};
use crate::database::ChannelState;
use crate::engine::{FleetState, SessionState};
use crate::host::protocol::{HeadlessRequest, HeadlessResponse, HostRequest, HostResponse};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Returns the path of each value in `stored` that is missing or different in `rewritten`. Added fields are allowed.
fn list_lost_values(stored: &Value, rewritten: &Value, path: &str) -> Vec<String> {
    match (stored, rewritten) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .flat_map(|(name, value)| list_lost_values(value, &rewritten[name], &format!("{path}/{name}")))
            .collect(),
        (Value::Array(items), Value::Array(rewritten_items)) if items.len() == rewritten_items.len() => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| list_lost_values(item, &rewritten[index], &format!("{path}/{index}")))
            .collect(),
        _ if stored == rewritten => Vec::new(),
        _ => vec![format!("{path}: {stored} became {rewritten}")],
    }
}

/// Deserializes each of `documents` as a `T`, and asserts that serializing it again yields all of its values.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(documents: Vec<String>) {
    assert!(!documents.is_empty(), "the fixture has no document of this type");
    for document in documents {
        let value: T = serde_json::from_str(&document).unwrap_or_else(|error| panic!("{error} in {document}"));
        let rewritten = serde_json::to_value(value).unwrap();
        assert_eq!(list_lost_values(&serde_json::from_str(&document).unwrap(), &rewritten, ""), [""; 0]);
    }
}

#[test]
fn database_rows_of_format_2_lose_no_value() {
    let database = Connection::open_in_memory().unwrap();
    database.execute_batch(&fs::read_to_string(get_fixture_path("state-format-2/state/genesis.sql")).unwrap()).unwrap();
    let query_documents = |sql: &str| {
        let mut query = database.prepare(sql).unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    assert_round_trip::<SessionState>(query_documents("SELECT value FROM sessions"));
    assert_round_trip::<FleetState>(query_documents("SELECT value FROM singles WHERE key = 'fleet'"));
    assert_round_trip::<ChannelState>(query_documents("SELECT value FROM singles WHERE key LIKE 'notify.%'"));
    assert_round_trip::<RuleStats>(query_documents("SELECT value FROM records"));
    assert_round_trip::<HistoryEntry>(query_documents("SELECT entry FROM entries"));
    assert_round_trip::<AuditRow>(query_documents("SELECT row FROM audit UNION ALL SELECT row FROM outbox"));
}

#[test]
fn launch_files_of_format_2_lose_no_value() {
    let read_documents = |suffix: &str| {
        let entries = walkdir::WalkDir::new(get_fixture_path("state-format-2/state/launch")).into_iter();
        let paths = entries.map(|entry| entry.unwrap().into_path());
        paths
            .filter(|path| path.to_str().unwrap().ends_with(suffix))
            .map(|path| fs::read_to_string(path).unwrap())
            .collect()
    };
    assert_round_trip::<RespawnPlan>(read_documents(".ticket"));
    assert_round_trip::<LaunchRecord>(read_documents("launch.json"));
    assert_round_trip::<UntilFile>(read_documents("until.json"));
}

#[test]
fn messages_of_a_released_relay_or_headless_run_lose_no_value() {
    let read_documents = |name: &str| {
        let text = fs::read_to_string(get_fixture_path("relay-protocol").join(name)).unwrap();
        text.lines().map(String::from).collect()
    };
    assert_round_trip::<HostRequest>(read_documents("requests.jsonl"));
    assert_round_trip::<HostResponse>(read_documents("responses.jsonl"));
    assert_round_trip::<HeadlessRequest>(read_documents("headless-requests.jsonl"));
    assert_round_trip::<HeadlessResponse>(read_documents("headless-responses.jsonl"));
}
