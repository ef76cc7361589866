//! The API errors with which the fake client can answer a prompt.

use serde_json::{Value, json};

use crate::support::protocol::{FakeAnswer, FakeApiError};

pub const WEDGE_ERROR: &str = "API Error: 400 messages.1.content.0: `thinking` or `redacted_thinking` blocks in the \
    latest assistant message cannot be modified. These blocks must remain as they were in the original response.";

impl FakeAnswer {
    pub fn new_wedge_error() -> Self {
        Self::new_error(WEDGE_ERROR, json!({"error": "unknown", "apiErrorStatus": 400}))
    }

    pub fn new_overloaded_error() -> Self {
        let text = "API Error: Repeated 529 Overloaded errors. The API is at capacity — this is usually temporary.";
        Self::new_error(text, json!({"error": "server_error", "apiErrorStatus": 529}))
    }

    pub fn new_usage_limit_error(resets_at: jiff::Timestamp) -> Self {
        let text = format!("You've hit your 5-hour limit · resets {} (UTC)", resets_at.strftime("%-I:%M%P"));
        let quota = json!({"status": "rejected", "resetsAt": resets_at.as_second(), "rateLimitType": "five_hour"});
        let fields = json!({"error": "rate_limit", "apiError": "usage_limit_reached", "apiErrorStatus": 429, "quotaLimits": quota});
        Self::new_error(&text, fields)
    }

    /// Creates an error that matches no signature.
    pub fn new_unknown_error(text: &str) -> Self {
        Self::new_error(text, json!({"error": "unknown"}))
    }

    pub fn new_error(text: &str, fields: Value) -> Self {
        Self::Fail(FakeApiError { text: text.to_owned(), fields })
    }
}
