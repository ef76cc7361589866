//! The values that each text fact can have. They come from its Rust type, or from the names in the rule files.

use strum::VariantNames;
use toml::de::DeTable;

use super::ActionKind;
use crate::expr::{Enumeration, Enumerations};
use crate::facts::{DialogKind, Fact, HookEventSource, ValueType};

/// Disabled entries count too, so that disabling one leaves the conditions that name it valid.
pub(super) fn build_enumerations(merged: &DeTable<'_>) -> Enumerations {
    let list_names = |path: &str| list_keys(merged, path).into_iter();
    let build_enumeration = |fact: Fact| {
        let mut enumeration = match (fact, fact.get_type()) {
            (_, ValueType::Enum(variants)) => Enumeration::new(variants.iter().copied()),
            (Fact::Agent, _) => Enumeration::new(list_names("agent")),
            (Fact::ErrorSignature, _) => Enumeration::new(list_names("signature").chain([""])),
            (Fact::NotificationRule, _) => Enumeration::new(list_names("rule").chain([""])),
            (Fact::WaitingFor, _) => {
                let kinds = list_names("agent.*.screen.dialogs").chain(DialogKind::VARIANTS.iter().copied());
                Enumeration::new(kinds.chain([""]))
            }
            (Fact::PermissionMode, _) => Enumeration::new(list_names("agent.*.screen.modes")),
            (Fact::EventSource, _) => {
                let handoff_sources = [ActionKind::Flush, ActionKind::Respawn, ActionKind::Reap];
                let hook_sources = HookEventSource::VARIANTS.iter().map(ToString::to_string);
                Enumeration::new(hook_sources.chain(handoff_sources.map(|kind| kind.to_string())))
            }
            _ => return None,
        };
        // These are passed on as the client reports them.
        enumeration.is_open = matches!(fact, Fact::PermissionMode | Fact::EventSource);
        Some((fact, enumeration))
    };
    Fact::ALL.iter().copied().filter_map(build_enumeration).collect()
}

/// Returns the keys of the tables at the dotted `path`, in which `*` matches any key.
fn list_keys<'t>(root: &'t DeTable<'_>, path: &str) -> Vec<&'t str> {
    let tables = path.split('.').fold(vec![root], |tables, segment| {
        let entries = tables.into_iter().flatten().filter(|(key, _)| segment == "*" || key.get_ref() == segment);
        entries.filter_map(|(_, item)| item.get_ref().as_table()).collect()
    });
    tables.into_iter().flat_map(DeTable::keys).map(|key| key.get_ref().as_ref()).collect()
}

#[cfg(test)]
mod tests {
    use crate::rules::{RuleFile, Rules, ValidationLevel};

    const DEFINITIONS: &str = r#"
        agent.gemini.enabled = false
        agent.claude.screen.dialogs.billing = ["add credit"]
        signature.mine = { class = "other", pattern = "mine" }
        probe.p = { file = "p.json", keys = { text = "text" } }
        let.dialog = 'session.waiting_for ?? "none"'
        let.misspelt = '["question", "permision"]'"#;

    fn list_fixes(condition: &str) -> Vec<String> {
        let file = RuleFile::new("test", &format!("{DEFINITIONS}\nrule.wedge.when = '{condition}'"));
        let errors = Rules::load(&[file], ValidationLevel::Full).err().unwrap_or_default();
        errors.into_iter().map(|error| error.fix.unwrap()).collect()
    }

    #[test]
    fn misspelt_value_is_one_error_with_a_suggestion() {
        for (condition, expected) in [
            (r#"session.waiting_for == "permision""#, "permission"),
            (r#""permision" != session.waiting_for"#, "permission"),
            (r#"session.waiting_for not in ["trust", "permision"]"#, "permission"),
            (r#""permision" in [session.waiting_for]"#, "permission"),
            (r#"session.waiting_for ?? "" == "permision""#, "permission"),
            (r#"session.waiting_for ?? "permision" == "permission""#, "permission"),
            (r#"session.waiting_for == if(session.managed, "trust", "permision")"#, "permission"),
            (r#"session.waiting_for == case(true, "trust", false, "permision", "")"#, "permission"),
            (r#"case(true, "trust", false, session.waiting_for, "") == "permision""#, "permission"),
            (r#"if(session.waiting_for == "permision", true, false)"#, "permission"),
            (r#"dialog == "permision""#, "permission"),
            ("dialog in misspelt", "permission"),
            (r#"session.waiting_for == "biling""#, "billing"),
            (r#"session.state ?? "busy" == "idel""#, "idle"),
            (r#"count(session.state == "idel") > 1"#, "idle"),
            (r#"session.agent == "Claude""#, "claude"),
            (r#"error.signature == "server_error""#, "server-error"),
            (r#"notification.rule == "needs_person""#, "needs-person"),
            (r#"notification.severity == "critcal""#, "critical"),
            (r#"session.permission_mode == "accept_edits""#, "acceptEdits"),
            (r#"event.source == "compcat""#, "compact"),
        ] {
            assert_eq!(list_fixes(condition), [format!("did you mean `{expected}`?")], "{condition}");
        }
        assert!(list_fixes(r#"session.agent == "cursor""#)[0].starts_with("use one of: claude, codex, gemini"));
    }

    #[test]
    fn condition_in_a_template_is_verified_at_its_column() {
        for (condition, expected_code) in
            [(r#"session.state == "idel""#, "unknown-value"), (r#"error.text matches "(""#, "bad-regex")]
        {
            let text = format!("rule.wedge.message = '{{session.name}}: {{count({condition})}}'");
            let errors = Rules::load(&[RuleFile::new("test", &text)], ValidationLevel::Full).unwrap_err();
            let locations = Vec::from_iter(errors.iter().map(|error| (error.code, error.column)));
            assert_eq!(locations, [(expected_code, text.find('"').unwrap() + 1)]);
        }
    }

    #[test]
    fn defined_values_defaults_and_free_text_are_valid() {
        let condition = r#"
            session.waiting_for in ["", "dialog", "survey", "billing", "loop"] and session.agent != "gemini" and
            error.signature in ["", "mine", "server-error"] and dialog == "none" and dialog != "trust" and
            session.state ?? "unreadable" == "idle" and session.waiting_for ?? probe.p.text == "anything" and
            session.waiting_for == probe.p.text and session.waiting_for contains "perm" and
            event.source in ["logout", "reap"] and session.permission_mode == "delegate""#;
        assert_eq!(list_fixes(&condition.replace('\n', " ")), [""; 0]);
    }
}
