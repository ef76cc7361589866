//! Slack's incoming webhooks. Mentions and links require `<`, and all other markup requires `mrkdwn`, so both are
//! disabled.

use serde_json::json;

use super::message::escape_markup;
use super::{HttpRequest, Notification};

pub(super) fn build_request(url: String, message: &Notification) -> HttpRequest {
    let text = escape_markup(&message.format_with_title());
    let body =
        json!({"text": text, "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false});
    HttpRequest { url, body }
}
