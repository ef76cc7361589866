//! Alertmanager's API v2, with one alert for each session, or one for the fleet. Alertmanager forwards only a new label
//! set, so each message has an `id` label.

use serde_json::{Value, json};

use super::{HttpRequest, Notification};
use crate::facts::Time;

pub(super) fn build_request(server: &str, message: &Notification, ends_at: Time) -> HttpRequest {
    let build_alert = |session: Option<&String>| {
        let mut labels = json!({"alertname": "genesis", "host": message.host, "severity": message.severity});
        labels["id"] = json!(format!("{:016x}", message.id));
        for (label, value) in [("session", session.map(String::as_str)), ("rule", message.rule.as_deref())] {
            if let Some(value) = value {
                labels[label] = json!(value);
            }
        }
        let annotations = json!({"summary": message.format_with_title()});
        json!({"labels": labels, "annotations": annotations, "startsAt": message.ts, "endsAt": ends_at})
    };
    let names = if message.is_about_fleet { &[][..] } else { &message.sessions };
    let sessions = names.iter().map(Some).chain(names.is_empty().then_some(None));
    HttpRequest {
        url: format!("{}/api/v2/alerts", server.trim_end_matches('/')),
        body: Value::from_iter(sessions.map(build_alert)),
    }
}
