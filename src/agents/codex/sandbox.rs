//! The sandbox policy of a Codex thread, in the form that `codex sandbox --sandbox-state-json` takes.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::agents::client::SandboxPolicy;
use crate::facts::Time;
use crate::os::file::open_regular;

const URI_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

/// Returns the latest policy in the rollout. Codex records it for each turn and each change by `/permissions`, so it
/// reflects the flags, the configuration files and the defaults.
pub fn read_policy(rollout: &Path) -> Option<SandboxPolicy> {
    let mut latest_settings = None;
    for_each_settings_row(rollout, |_, settings| latest_settings = Some(settings)).ok()?;
    let settings = latest_settings?;
    let profile = &settings["permission_profile"];
    if profile["type"] == "disabled"
        || (profile.is_null() && settings["sandbox_policy"]["type"] == "danger-full-access")
    {
        return Some(SandboxPolicy::Disabled);
    }
    let directory_uri = format!("file://{}", utf8_percent_encode(settings["cwd"].as_str()?, URI_PATH));
    let state = json!({"permissionProfile": profile.as_object()?, "sandboxCwd": directory_uri});
    Some(SandboxPolicy::Enabled(state.to_string()))
}

/// Calls `visit` with the time and the thread settings of each row in `rollout` that has such settings.
pub fn for_each_settings_row(rollout: &Path, mut visit: impl FnMut(Option<Time>, Value)) -> io::Result<()> {
    for line in BufReader::new(open_regular(rollout)?).split(b'\n') {
        if let Some((time, settings)) = parse_settings(&line?) {
            visit(time, settings);
        }
    }
    Ok(())
}

fn parse_settings(line: &[u8]) -> Option<(Option<Time>, Value)> {
    memmem::find(line, b"\"turn_context\"").or_else(|| memmem::find(line, b"\"thread_settings_applied\""))?;
    let mut row: Value = serde_json::from_slice(line).ok()?;
    let pointer = match (row["type"].as_str()?, row["payload"]["type"].as_str()) {
        ("turn_context", _) => "/payload",
        ("event_msg", Some("thread_settings_applied")) => "/payload/thread_settings",
        _ => return None,
    };
    let time = row["timestamp"].as_str().and_then(|text| text.parse().ok());
    Some((time, row.pointer_mut(pointer)?.take()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_policy_from_rows(rows: &[Value]) -> Option<SandboxPolicy> {
        let rollout = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&rollout, rows.iter().map(|row| format!("{row}\n")).collect::<String>()).unwrap();
        read_policy(rollout.path())
    }

    #[test]
    fn the_latest_policy_applies_and_an_unrecognised_one_is_unknown() {
        let full_access = json!({"type": "turn_context", "payload": {"permission_profile": {"type": "disabled"}}});
        let settings = json!({"cwd": "/a b", "permission_profile": {"type": "managed"}});
        let restricted =
            json!({"type": "event_msg", "payload": {"type": "thread_settings_applied", "thread_settings": settings}});
        let legacy = json!({"type": "turn_context", "payload": {"cwd": "/", "sandbox_policy": {"type": "read-only"}}});
        let expected_state = r#"{"permissionProfile":{"type":"managed"},"sandboxCwd":"file:///a%20b"}"#;

        let policy = read_policy_from_rows(&[full_access.clone(), restricted.clone()]);
        assert_eq!(policy, Some(SandboxPolicy::Enabled(expected_state.into())));
        assert_eq!(read_policy_from_rows(&[restricted, full_access.clone()]), Some(SandboxPolicy::Disabled));
        assert_eq!(read_policy_from_rows(&[full_access, legacy]), None);
    }
}
