//! Publishes to ntfy as JSON, so that no text is placed in an HTTP header.

use serde_json::json;

use super::{HttpRequest, Notification};
use crate::rules::Severity;

const PUBLIC_SERVER: &str = "https://ntfy.sh";

pub(super) fn build_request(server: Option<String>, topic: &str, message: &Notification) -> HttpRequest {
    // Priority 3 is the default. Priority 5 is reserved for emergencies, and is not used.
    let priority = match message.severity {
        Severity::Info => 2,
        Severity::Warning | Severity::Caution => 3,
        Severity::Critical => 4,
    };
    let body = json!({"topic": topic, "title": message.format_title(), "message": message.text, "priority": priority});
    HttpRequest { url: server.unwrap_or(PUBLIC_SERVER.into()), body }
}
