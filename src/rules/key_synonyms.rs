//! Suggests the key of genesis for a key of Prometheus, Alertmanager or Home Assistant.

use std::ops::Range;

use crate::expr::SourceError;

/// Each key of genesis, with its names elsewhere. The first key that is valid in the table is suggested.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("confirm", &["for", "delay", "duration", "debounce"]),
    ("after", &["for", "delay", "wait"]),
    ("when", &["expr", "if", "condition", "conditions", "trigger", "triggers", "match", "matchers"]),
    ("do", &["action", "actions", "sequence", "steps"]),
    ("on", &["event", "events", "event_type"]),
    ("until", &["keep_firing_for"]),
    ("schedule", &["at", "cron", "time_pattern"]),
    ("repeat", &["repeat_interval", "interval", "every"]),
    ("repeat_after", &["repeat_interval"]),
    ("gather", &["group_wait", "group_interval"]),
    ("mute_when", &["mute_time_intervals", "active_time_intervals", "quiet_hours"]),
    ("every", &["interval", "scan_interval", "scrape_interval"]),
    ("about", &["alias", "alert", "name", "description"]),
    ("message", &["annotations", "summary", "title", "text"]),
    ("severity", &["labels", "level"]),
    ("chat", &["chat_id"]),
    ("rule", &["groups", "alert", "alerts", "automation"]),
    ("notify", &["receiver", "receivers", "route", "routes", "channel", "channels"]),
    ("veto", &["inhibit_rules"]),
    ("let", &["variables", "vars"]),
    ("probe", &["sensor", "command_line"]),
    ("settings", &["global"]),
];

/// Creates the error for a key or table `name` that is not in `known_keys`.
pub(super) fn build_unknown_key_error(span: Range<usize>, noun: &str, name: &str, known_keys: &[&str]) -> SourceError {
    let error = SourceError::from_unknown_name("unknown-key", span, noun, name, known_keys);
    match SYNONYMS.iter().find(|(key, synonyms)| synonyms.contains(&name) && known_keys.contains(key)) {
        Some((key, _)) => error.with_help(format!("did you mean `{key}`?")),
        None if ["disabled", "enable", "initial_state"].contains(&name) => {
            error.with_help("write `enabled = false` to disable an entry")
        }
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::{RuleFile, Rules, ValidationLevel};

    #[test]
    fn misplaced_key_or_one_of_another_tool_is_one_error_with_its_replacement() {
        for (text, expected) in [
            ("rule.mine = { when = true, for = '5m', do = [] }", "confirm"),
            ("rule.mine = { expr = true, do = [] }", "when"),
            ("rule.mine = { when = true, actions = [] }", "do"),
            ("rule.wedge.then = [{ for = '5m', do = [] }]", "after"),
            ("rule.wedge.repeat_interval = '1h'", "repeat"),
            ("rule.wedge.annotations.summary = 'x'", "message"),
            ("rule.wedge.disabled = true", "enabled = false"),
            ("notify.tmux.repeat_interval = '1h'", "repeat_after"),
            ("veto.turn.condition = true", "when"),
            ("[[receivers]]", "notify"),
            ("hang_after = '30m'", "[let]"),
            ("workers = 2", "[settings]"),
            ("rule.mine = { on = ['before_tool'], do = ['deny'] }", "kind = \"deny\""),
            ("rule.wedge.when = 'session.cwd matches \"*.lock\"'", r"\.lock$"),
        ] {
            let errors = Rules::load(&[RuleFile::new("test", text)], ValidationLevel::Full).unwrap_err();
            let fixes = Vec::from_iter(errors.iter().filter_map(|error| error.fix.as_ref()));
            assert!(fixes.len() == 1 && fixes[0].contains(&format!("`{expected}`")), "{text}: {fixes:?}");
        }
    }
}
