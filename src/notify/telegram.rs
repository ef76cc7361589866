//! The Telegram Bot API's `sendMessage`. Without `parse_mode` the text is not parsed as markup.

use serde_json::{Value, json};

use super::{HttpRequest, Notification};

const PUBLIC_SERVER: &str = "https://api.telegram.org";

pub(super) fn build_request(server: Option<String>, token: &str, chat: &str, message: &Notification) -> HttpRequest {
    let server = server.as_deref().unwrap_or(PUBLIC_SERVER).trim_end_matches('/');
    // Telegram treats `@name` as a mention even in plain text, but not with a full-width sign.
    let text = message.format_with_title().replace('@', "＠");
    let body = json!({"chat_id": chat, "text": text, "link_preview_options": {"is_disabled": true}});
    HttpRequest { url: format!("{server}/bot{token}/sendMessage"), body }
}

/// Returns the retry delay in an error `response`, in seconds.
pub(super) fn parse_retry_after(response: &Value) -> Option<i64> {
    response["parameters"]["retry_after"].as_i64()
}

/// Returns the description in an error `response`, with the new chat id if the group has become a supergroup.
pub(super) fn parse_error_description(response: &Value) -> Option<String> {
    let new_chat_id = response["parameters"]["migrate_to_chat_id"].as_i64();
    let advice = new_chat_id.map(|chat| format!(": set `chat = {chat}`")).unwrap_or_default();
    Some(response["description"].as_str()?.to_owned() + &advice)
}
