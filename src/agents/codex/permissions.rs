//! Reads the sandbox and approval settings from a rollout, as the arguments that reproduce them.

use std::io;
use std::path::Path;

use serde_json::Value;

use super::sandbox::for_each_settings_row;
use crate::agents::client::RecordedPermissions;
use crate::facts::Time;

/// The fields of a `turn_context` row or a `thread_settings_applied` event that limit the agent.
struct CodexPermissions {
    /// The id of a named permission profile. Settings from `--sandbox` or `sandbox_mode` have none.
    profile: Option<String>,
    /// A value of `--sandbox`. `None` if Codex itself applies no sandbox.
    sandbox: Option<&'static str>,
    /// `None` for a policy that is a table, which only the configuration can set.
    approval: Option<String>,
    reviewer: Option<String>,
}

impl CodexPermissions {
    fn parse(settings: &Value) -> Option<CodexPermissions> {
        let profile = &settings["permission_profile"];
        let mut entries = profile["file_system"]["entries"].as_array().into_iter().flatten();
        let sandbox = match settings["sandbox_policy"]["type"].as_str().or(profile["type"].as_str())? {
            "danger-full-access" | "disabled" | "external-sandbox" | "external" => None,
            "workspace-write" => Some("workspace-write"),
            "managed" if entries.any(|entry| entry["access"] == "write") => Some("workspace-write"),
            _ => Some("read-only"),
        };
        let get_string = |value: &Value| value.as_str().map(String::from);
        Some(CodexPermissions {
            profile: get_string(&settings["active_permission_profile"]["id"]),
            sandbox,
            approval: get_string(&settings["approval_policy"]),
            reviewer: get_string(&settings["approvals_reviewer"]),
        })
    }

    /// Returns no arguments for unrestricted access, which only the user's own command line or configuration may grant.
    fn to_args(&self) -> Vec<String> {
        let config = |key: &str, value: &str| ["-c".to_owned(), format!("{key}={}", Value::from(value))];
        let mut args = Vec::new();
        match (self.sandbox, self.profile.as_deref()) {
            (None, _) if self.approval.as_deref().is_none_or(|policy| policy == "never") => return args,
            (None, _) => {}
            // `--sandbox workspace-write` would add the network and roots of `[sandbox_workspace_write]`.
            (Some(_), Some(profile)) if profile != ":read-only" => args.extend(config("default_permissions", profile)),
            (Some(sandbox), _) => args.extend(["--sandbox".into(), sandbox.into()]),
        }
        match self.approval.as_deref() {
            Some(policy @ ("on-request" | "never")) => args.extend(["--ask-for-approval".into(), policy.into()]),
            Some(policy) => args.extend(config("approval_policy", policy)),
            None => {}
        }
        if let Some(reviewer) = &self.reviewer {
            args.extend(config("approvals_reviewer", reviewer));
        }
        args
    }
}

/// Returns the latest permissions in `rollout`, or `None` if it has none from `since` or later.
pub fn read_permissions(rollout: &Path, since: Option<Time>) -> io::Result<Option<RecordedPermissions>> {
    let mut latest = None::<CodexPermissions>;
    let mut has_changed = false;
    for_each_settings_row(rollout, |time, settings| {
        if let Some(permissions) = CodexPermissions::parse(&settings).filter(|_| time >= since) {
            has_changed |= latest.as_ref().is_some_and(|previous| previous.to_args() != permissions.to_args());
            latest = Some(permissions);
        }
    })?;
    Ok(latest.map(|permissions| RecordedPermissions {
        args: permissions.to_args(),
        has_changed,
        is_named_profile: permissions.profile.is_some(),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn recorded_settings_convert_to_arguments_that_grant_no_wider_permissions() {
        for (sandbox, profile, approval, expected) in [
            ("danger-full-access", None, "never", ""),
            ("danger-full-access", None, "on-request", "--ask-for-approval on-request"),
            ("read-only", None, "never", "--sandbox read-only --ask-for-approval never"),
            ("workspace-write", None, "untrusted", r#"--sandbox workspace-write -c approval_policy="untrusted""#),
            ("workspace-write", Some("docs"), "never", r#"-c default_permissions="docs" --ask-for-approval never"#),
            ("a-future-sandbox", None, "never", "--sandbox read-only --ask-for-approval never"),
        ] {
            let settings = json!({
                "sandbox_policy": {"type": sandbox}, "active_permission_profile": {"id": profile},
                "approval_policy": approval,
            });
            assert_eq!(CodexPermissions::parse(&settings).unwrap().to_args().join(" "), expected, "{settings}");
        }
    }
}
