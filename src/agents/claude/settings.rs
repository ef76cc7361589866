//! Edits the permission rules in Claude Code's settings.

use serde_json::{Value, json};

/// Appends `rule` to `permissions.allow`. Values of the wrong type are left for the client to report.
pub fn allow_permission(settings: &mut Value, rule: String) -> Option<()> {
    let permissions = settings.as_object_mut()?.entry("permissions").or_insert(json!({}));
    permissions.as_object_mut()?.entry("allow").or_insert(json!([])).as_array_mut()?.push(rule.into());
    Some(())
}
