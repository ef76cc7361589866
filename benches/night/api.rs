//! One agent's mock API. It converts each client's requests to a common history, and a common response to the client's
//! format.

use serde_json::{Value, json};
use tiny_http::Request;

use super::schedule::NightClient;
use crate::support::mock_api::{self, ApiResponse, send_http_response};
use crate::support::other_clients::{self, AUXILIARY_REPLY, OtherClientKind};

#[derive(Clone, Copy, PartialEq)]
pub enum MessageRole {
    /// A prompt, or text that a hook has added.
    User,
    Model,
    ToolResult,
}

pub struct MessageHistory {
    pub messages: Vec<(MessageRole, String)>,
    /// Whether the client is compacting.
    pub is_summary_request: bool,
}

pub enum ModelResponse {
    Text(String),
    ShellCommand(String),
    Error(ApiFailure),
    Hang,
}

#[derive(Clone, Copy)]
pub enum ApiFailure {
    TooLong,
    BadResult,
    BadHistory,
    Overloaded,
    Dropped,
    /// Holds the reset time, in seconds since the Unix epoch.
    UsageLimit(i64),
    Account,
}

impl MessageHistory {
    /// Returns the index of the last message of `role` that contains `pattern`.
    pub fn find_last(&self, role: MessageRole, pattern: &str) -> Option<usize> {
        self.messages.iter().rposition(|(message_role, text)| *message_role == role && text.contains(pattern))
    }

    /// Like `find_last`, for any message not written by the model. Some clients put a hook's text in a tool result.
    pub fn find_last_input(&self, pattern: &str) -> Option<usize> {
        self.find_last(MessageRole::User, pattern).max(self.find_last(MessageRole::ToolResult, pattern))
    }

    pub fn count_model_messages(&self) -> usize {
        self.messages.iter().filter(|(role, _)| *role == MessageRole::Model).count()
    }
}

/// Handles one request. `respond` returns the response and the percentage of the context that is used. A request that
/// must hang is returned to the caller.
pub fn handle_request(
    client: NightClient,
    mut request: Request,
    request_index: usize,
    respond: impl FnOnce(&MessageHistory) -> (ModelResponse, u32),
) -> Option<Request> {
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    let (items, is_main) = match client.to_kind() {
        Some(kind) => kind.parse_history(&request, &body),
        None => (&body["messages"], body["tools"][0].is_object() && !request.url().contains("count_tokens")),
    };
    let items = items.as_array().map(Vec::as_slice).unwrap_or_default();
    let last_item = items.last().map(Value::to_string).unwrap_or_default();
    let summary_markers = [mock_api::COMPACTION_PROMPT, "CONTEXT CHECKPOINT COMPACTION", "<state_snapshot>"];
    let has_marker = |marker: &&str| last_item.contains(marker) && (client != NightClient::Gemini || !is_main);
    let history = MessageHistory {
        messages: items.iter().flat_map(parse_messages).collect(),
        is_summary_request: summary_markers.iter().any(has_marker),
    };
    let (response, context_percent) = if is_main || history.is_summary_request {
        respond(&history)
    } else {
        (ModelResponse::Text(AUXILIARY_REPLY.into()), 1)
    };

    let tokens = client.get_context_window() / 100 * context_percent;
    match (response, client.to_kind()) {
        (ModelResponse::Hang, _) => return Some(request),
        (ModelResponse::Error(failure), _) => send_failure(client, request, failure),
        (ModelResponse::Text(text), None) => ApiResponse::Reply(text).send(request, &body, request_index, tokens),
        (ModelResponse::ShellCommand(command), None) => {
            ApiResponse::from_bash_command(&command).send(request, &body, request_index, tokens)
        }
        (ModelResponse::Text(text), Some(kind)) => {
            kind.send_response(request, other_clients::OtherClientResponse::Reply(&text), request_index, tokens)
        }
        (ModelResponse::ShellCommand(command), Some(kind)) => {
            kind.send_response(request, other_clients::OtherClientResponse::Shell(&command), request_index, tokens)
        }
    }
    None
}

/// Converts one item of any client's history to messages.
fn parse_messages(item: &Value) -> Vec<(MessageRole, String)> {
    let is_from_model = matches!(item["role"].as_str(), Some("assistant" | "model")) || item["type"] == "function_call";
    let parts = item["content"].as_array().or(item["parts"].as_array());
    let parse_part = |part: &Value| {
        let is_result = matches!(part["type"].as_str(), Some("tool_result" | "function_call_output"));
        let input_role =
            if is_result || part["functionResponse"].is_object() { MessageRole::ToolResult } else { MessageRole::User };
        (if is_from_model { MessageRole::Model } else { input_role }, part.to_string())
    };
    parts.map_or_else(|| vec![parse_part(item)], |parts| parts.iter().map(parse_part).collect())
}

fn send_failure(client: NightClient, request: Request, failure: ApiFailure) {
    use {ApiFailure::*, NightClient::*};
    let build_anthropic_error =
        |message: &str| ApiResponse::Error { status: 400, kind: "invalid_request_error", message: message.into() };
    let build_google_error =
        |code: u16, status: &str, message: &str| json!({"code": code, "status": status, "message": message});
    let (status, error) = match (client, failure) {
        (_, Dropped) => return send_http_response(request, 200, "text/event-stream", ""),
        (Claude, _) => {
            let step = match failure {
                TooLong => ApiResponse::ContextFull { can_compact: false },
                BadResult => build_anthropic_error("messages: text content blocks must be non-empty"),
                BadHistory => ApiResponse::Wedge,
                UsageLimit(reset) => ApiResponse::WeeklyLimit(reset),
                Account => build_anthropic_error("Your credit balance is too low to access the Anthropic API."),
                Overloaded | Dropped => ApiResponse::Overloaded,
            };
            return step.send(request, &Value::Null, 0, 0);
        }
        (_, BadResult | BadHistory) => {
            (400, other_clients::build_poison_error(client.to_kind().unwrap())["error"].take())
        }
        (Codex, Overloaded) => (503, json!({"code": "server_is_overloaded", "message": "The server is overloaded."})),
        (Codex, TooLong) => {
            let error = json!({"code": "context_length_exceeded", "message": "Your input exceeds the context window."});
            let event = json!({"type": "response.failed", "response": {"id": "r", "error": error}});
            return send_http_response(request, 200, "text/event-stream", &format!("data: {event}\n\n"));
        }
        (Codex, UsageLimit(reset)) => (429, json!({"type": "usage_limit_reached", "resets_at": reset})),
        (Codex, Account) => (401, json!({"code": "invalid_api_key", "message": "Incorrect API key provided."})),
        (Gemini, Overloaded) => {
            (503, build_google_error(503, "UNAVAILABLE", "The model is overloaded. Please try again later."))
        }
        (Gemini, TooLong) => {
            let message = "The input token count (1148576) exceeds the maximum number of tokens allowed (1048576).";
            (400, build_google_error(400, "INVALID_ARGUMENT", message))
        }
        (Gemini, UsageLimit(_)) => {
            let mut error = build_google_error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.");
            let violation = json!({"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"});
            error["details"] =
                json!([{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}]);
            (429, error)
        }
        (Gemini, Account) => {
            (400, build_google_error(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."))
        }
    };
    send_http_response(request, status, "application/json", &json!({"error": error}).to_string());
}

impl NightClient {
    /// Returns `None` for Claude Code.
    pub fn to_kind(self) -> Option<OtherClientKind> {
        match self {
            NightClient::Claude => None,
            NightClient::Codex => Some(OtherClientKind::Codex),
            NightClient::Gemini => Some(OtherClientKind::Gemini),
        }
    }

    /// Returns the context window in tokens that the client assumes for its model.
    fn get_context_window(self) -> u32 {
        match self {
            NightClient::Claude => 200_000,
            NightClient::Codex => 258_400,
            NightClient::Gemini => 1_048_576,
        }
    }
}
