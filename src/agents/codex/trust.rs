//! Reads the records in which Codex stores the hooks that the user has reviewed.

use std::path::Path;

use serde_json::Value;

/// Whether `trust_records` has an enabled record for the hook at `location` in the file `hooks_path`. `location` is the
/// hook's event, the index of its group, and its index in that group.
pub fn is_hook_trusted(trust_records: &Value, hooks_path: &Path, location: (&str, usize, usize)) -> bool {
    let (event, group_index, hook_index) = location;
    // A record's key is `PATH:event_name:GROUP_INDEX:HOOK_INDEX`.
    let suffix = format!(":{}:{group_index}:{hook_index}", event.to_lowercase());
    trust_records.as_object().into_iter().flatten().any(|(key, record)| {
        let path = key.rsplitn(4, ':').nth(3).map(Path::new);
        key.replace('_', "").ends_with(&suffix)
            && path.is_some_and(|path| path.canonicalize().ok() == hooks_path.canonicalize().ok())
            && record["trusted_hash"].is_string()
            && record["enabled"] != false
    })
}
