//! A notification, built from escalations that differ only in their session, or that report step failures
/// with the same action and code.
use std::collections::BTreeSet;

use serde::Serialize;

use crate::audit::AuditRow;
use crate::facts::{RuleId, Time, format_name_list, format_time, hash_json};
use crate::rules::{Rules, Severity};

/// The maximum text length. With a title, it fits the limit of 4,096 in Telegram and ntfy.
const MAX_TEXT_BYTES: usize = 3500;

#[derive(Clone, Debug, Serialize)]
pub struct Notification {
    pub host: String,
    pub severity: Severity,
    pub rule: Option<RuleId>,
    pub sessions: Vec<String>,
    /// `sessions` are those that a fleet rule has counted, and have one problem together.
    #[serde(skip)]
    pub is_about_fleet: bool,
    /// The time of the earliest escalation.
    pub ts: Time,
    pub text: String,
    /// An identifier that is stable across retries.
    #[serde(skip)]
    pub id: u64,
}

/// Returns a key that is equal for escalations that differ only in their session.
pub fn get_deduplication_key(row: &AuditRow) -> u64 {
    let severity = row.severity.map(|severity| severity as u8);
    match &row.failure {
        Some(failure) => hash_json((&row.rule, severity, failure)),
        None => hash_json((&row.rule, severity, split_at_session_name(row))),
    }
}

/// Splits the row's detail at the first occurrence of the session name. A later occurrence may be an ordinary word with
/// the same spelling.
fn split_at_session_name(row: &AuditRow) -> (&str, Option<&str>) {
    let text = row.detail.as_str();
    let name = row.session.as_deref().unwrap_or_default();
    let is_in_word = |character: char| character.is_alphanumeric() || "-_".contains(character);
    let mut splits = text.match_indices(name).map(|(index, _)| (&text[..index], &text[index + name.len()..]));
    let split = splits.find(|(before, after)| !before.ends_with(is_in_word) && !after.starts_with(is_in_word));
    split.filter(|_| !name.is_empty()).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl Notification {
    /// `first_row` is the earliest of `rows`.
    pub fn new<'a>(
        rules: &Rules,
        first_row: &AuditRow,
        rows: impl Iterator<Item = &'a AuditRow>,
        now: Time,
    ) -> Notification {
        let rows = Vec::from_iter(rows);
        let sessions = Vec::from_iter(rows.iter().filter_map(|row| row.session.clone()).collect::<BTreeSet<_>>());
        let names = format_name_list(&sessions, rules.delivery.names_shown);
        let mut text = match (split_at_session_name(first_row), sessions.len()) {
            (_, 0) | ((_, Some(_)), 1) => first_row.detail.clone(),
            (("", Some(after)), _) => format!("Each of {names}{after}"),
            ((before, Some(after)), _) => format!("{before}each of {names}{after}"),
            ((whole, None), _) => format!("{names}: {whole}"),
        };
        if sessions.len() > 1
            && let Some(session) = &first_row.session
            && rows.iter().any(|row| split_at_session_name(row) != split_at_session_name(first_row))
        {
            text += &format!(" The details are those of {session}, and `genesis log` has the others.");
        }
        if now - first_row.ts > rules.settings.pass_overdue {
            text += &format!(" This message was delayed, and dates from {}.", format_time(first_row.ts));
        }
        let mut text = text.replace(char::is_control, " ");
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.push('…');
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Notification {
            host,
            severity: first_row.severity.unwrap_or_default(),
            rule: first_row.rule.clone(),
            sessions,
            is_about_fleet: false,
            ts: first_row.ts,
            text,
            id: hash_json((get_deduplication_key(first_row), first_row.ts.to_string())),
        }
    }

    /// Sets `sessions` to the `names` that a fleet rule has counted, if there are any.
    pub fn with_counted_sessions(self, names: &[String]) -> Notification {
        if names.is_empty() { self } else { Notification { sessions: names.to_vec(), is_about_fleet: true, ..self } }
    }

    pub(super) fn format_title(&self) -> String {
        format!("genesis on {}", self.host)
    }

    /// Formats the title and the text as one line, for a service that has no title field.
    pub(super) fn format_with_title(&self) -> String {
        format!("{}: {}", self.format_title(), self.text)
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        serde_json::json!(self)
    }
}

/// Escapes `&`, `<` and `>`, which Slack and `notify-send` interpret as markup.
pub(super) fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::{FailureCode, FailureKey};

    fn build_row(session: &str, text: &str) -> AuditRow {
        AuditRow { session: Some(session.into()), ..AuditRow::new_alert(Time::default(), Severity::Warning, text) }
    }

    fn format_text(rows: &[AuditRow]) -> String {
        Notification::new(&Rules::load_built_in(), &rows[0], rows.iter(), Time::default()).text
    }

    #[test]
    fn a_name_that_is_also_a_word_is_replaced_once() {
        let rows = [build_row("a", "Alas, a has a fault."), build_row("fault", "Alas, fault has a fault.")];
        assert_eq!(get_deduplication_key(&rows[0]), get_deduplication_key(&rows[1]));
        assert_ne!(get_deduplication_key(&rows[0]), get_deduplication_key(&build_row("a", "Alas, a has a cold.")));
        assert_eq!(format_text(&rows), "Alas, each of a and fault has a fault.");
    }

    #[test]
    fn message_contains_the_session_name_and_is_truncated() {
        assert_eq!(format_text(&[build_row("api", "Out of\ntea.")]), "api: Out of tea.");
        assert!(format_text(&[build_row("api", &"é".repeat(9000))]).len() <= MAX_TEXT_BYTES + '…'.len_utf8());
        let rows: Vec<_> =
            (10..40).map(|index| build_row(&format!("s{index}"), &format!("s{index} is stuck."))).collect();
        assert!(format_text(&rows).ends_with("s29 and 10 more is stuck."));
    }

    #[test]
    fn failures_with_the_same_code_share_a_notification() {
        let build_failure_row = |session, pid, code| AuditRow {
            failure: Some(FailureKey { action: "nudge".into(), code }.into()),
            ..build_row(session, &format!("Process {pid} failed."))
        };
        let rows =
            [build_failure_row("a", 1, FailureCode::AgentExited), build_failure_row("b", 2, FailureCode::AgentExited)];
        assert_eq!(get_deduplication_key(&rows[0]), get_deduplication_key(&rows[1]));
        assert_ne!(
            get_deduplication_key(&rows[0]),
            get_deduplication_key(&build_failure_row("a", 1, FailureCode::IoError))
        );

        let notification = Notification::new(&Rules::load_built_in(), &rows[0], rows.iter(), Time::default());
        assert_eq!(
            notification.text,
            "a and b: Process 1 failed. The details are those of a, and `genesis log` has the others."
        );
    }
}
