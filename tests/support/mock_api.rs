//! A scriptable mock of the Anthropic Messages API, on loopback.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};
use tiny_http::Server;

use super::WEDGE_ERROR;

/// A conversation whose first message contains this text belongs to a subagent.
pub const SUBAGENT_PROMPT: &str = "A task for a subagent";

/// The text by which a compaction request is recognized.
pub const COMPACTION_PROMPT: &str = "create a detailed summary of";

const BYTES_PER_TOKEN: u32 = 4;
const PROMPT_TOO_LONG_ERROR: &str = "prompt is too long: 214315 tokens > 200000 maximum";

/// The response to one request of the agent's main loop.
#[derive(Debug, Clone)]
pub enum ApiResponse {
    Reply(String),
    /// A reply that reaches the output limit.
    TruncatedReply(String),
    /// A thinking block, followed by a call of the tool with this name and input.
    Tool(&'static str, Value),
    Error {
        status: u16,
        kind: &'static str,
        message: String,
    },
    /// Rejects this request, and every later request of the same conversation.
    Wedge,
    /// Rejects the conversation as too long until it is compacted. The compaction request is rejected too unless
    /// `can_compact` is set.
    ContextFull {
        can_compact: bool,
    },
    /// A subscription's weekly limit, which resets at this Unix time in seconds.
    WeeklyLimit(i64),
    /// Status 529, with headers that request an immediate retry.
    Overloaded,
    /// Never responds.
    Hang,
    /// Sets the input token count that is reported for the conversation from now on. It consumes no request.
    SetTokenCount(u32),
}

impl ApiResponse {
    pub fn from_text(text: &str) -> Self {
        Self::Reply(text.to_owned())
    }

    pub fn from_bash_command(command: &str) -> Self {
        Self::Tool("Bash", json!({"command": command, "description": "Run the command"}))
    }
}

/// A request of the main loop. Auxiliary requests, such as for a title, are not recorded.
#[derive(Debug, Clone)]
pub struct MockRequest {
    pub received_at: Instant,
    pub body: Value,
    pub response: ApiResponse,
}

impl MockRequest {
    pub fn get_conversation(&self) -> &str {
        parse_conversation_id(&self.body)
    }

    pub fn list_roles(&self) -> Vec<&str> {
        self.body["messages"].as_array().unwrap().iter().map(|message| message["role"].as_str().unwrap()).collect()
    }

    /// Returns the request's messages as JSON text.
    pub fn format_messages(&self) -> String {
        self.body["messages"].to_string()
    }
}

pub struct MockApi {
    server: Arc<Server>,
    state: Arc<Mutex<MockApiState>>,
}

#[derive(Default)]
struct MockApiState {
    responses: VecDeque<ApiResponse>,
    subagent_responses: VecDeque<ApiResponse>,
    requests: Vec<MockRequest>,
    /// The response that each conversation gets for every request, by conversation id.
    persistent_responses: HashMap<String, ApiResponse>,
    token_counts: HashMap<String, u32>,
    default_response: Option<ApiResponse>,
    /// A history that contains the first string is rejected, with the second as the error message.
    poison: Option<(String, String)>,
    is_goal_met: bool,
    compaction_count: usize,
    hanging_requests: Vec<tiny_http::Request>,
}

impl MockApi {
    pub fn start() -> Self {
        let api = Self { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), state: Arc::default() };
        let (server, state) = (api.server.clone(), api.state.clone());
        std::thread::spawn(move || {
            for http in server.incoming_requests() {
                state.lock().unwrap().handle_request(http);
            }
        });
        api
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Queues `responses`. When the queue is empty, the model replies "Done."
    pub fn queue_responses(&self, responses: impl IntoIterator<Item = ApiResponse>) {
        self.state.lock().unwrap().responses.extend(responses);
    }

    pub fn queue_subagent_responses(&self, responses: impl IntoIterator<Item = ApiResponse>) {
        self.state.lock().unwrap().subagent_responses.extend(responses);
    }

    /// Sets the response that replaces "Done." when the queue is empty.
    pub fn set_default_response(&self, response: ApiResponse) {
        self.state.lock().unwrap().default_response = Some(response);
    }

    /// From now on, rejects every history that contains `text` with `message`, in any conversation.
    pub fn reject_histories_containing(&self, text: &str, message: &str) {
        self.state.lock().unwrap().poison = Some((text.into(), message.into()));
    }

    /// Sets the result of later goal evaluations.
    pub fn set_goal_met(&self, is_met: bool) {
        self.state.lock().unwrap().is_goal_met = is_met;
    }

    /// Returns the number of compaction requests that the client has made.
    pub fn count_compactions(&self) -> usize {
        self.state.lock().unwrap().compaction_count
    }

    pub fn list_requests(&self) -> Vec<MockRequest> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl Drop for MockApi {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

impl MockApiState {
    fn handle_request(&mut self, mut http: tiny_http::Request) {
        let mut text = String::new();
        if let Err(error) = http.as_reader().read_to_string(&mut text) {
            eprintln!("the mock API cannot read a request body: {error}");
        }
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        // A client omits content that it estimates to be too large, so the token count must grow with the text.
        let estimated_tokens = body["messages"].to_string().len() as u32 / BYTES_PER_TOKEN;
        match http.url().split('?').next() {
            Some("/v1/messages") => {}
            Some("/v1/messages/count_tokens") => {
                return send_http_response(
                    http,
                    200,
                    "application/json",
                    &json!({"input_tokens": estimated_tokens}).to_string(),
                );
            }
            _ => return send_error(http, 404, "not_found_error", "Not found"),
        }
        let offers_tools = body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
        let response = if text.contains(COMPACTION_PROMPT) {
            self.compaction_count += 1;
            match self.persistent_responses.get(parse_conversation_id(&body)) {
                Some(ApiResponse::ContextFull { can_compact: false }) => {
                    return send_error(http, 400, "invalid_request_error", PROMPT_TOO_LONG_ERROR);
                }
                Some(ApiResponse::ContextFull { .. }) => {
                    self.persistent_responses.remove(parse_conversation_id(&body));
                }
                _ => {}
            }
            self.token_counts.remove(parse_conversation_id(&body));
            ApiResponse::from_text("<summary>Some work was done.</summary>")
        } else if body["system"].to_string().contains("stop-condition hook") {
            ApiResponse::Reply(
                json!({"parts": [], "failing": "", "ok": self.is_goal_met, "reason": "Judged."}).to_string(),
            )
        } else if offers_tools && body["messages"][0].to_string().contains(SUBAGENT_PROMPT) {
            self.subagent_responses.pop_front().unwrap_or_else(|| ApiResponse::from_text("Done."))
        } else if offers_tools {
            self.choose_response(&body)
        } else if let Some(limit @ ApiResponse::WeeklyLimit(_)) = &self.default_response {
            // The limit applies to the account. A successful auxiliary request would make the client assume that it has
            // reset.
            limit.clone()
        } else {
            ApiResponse::from_text(r#"{"title": "Parser work"}"#)
        };
        let tokens =
            self.token_counts.get(parse_conversation_id(&body)).copied().unwrap_or(estimated_tokens.max(20_000));
        match response {
            ApiResponse::Hang => self.hanging_requests.push(http),
            response => response.send(http, &body, self.requests.len(), tokens),
        }
    }

    fn choose_response(&mut self, body: &Value) -> ApiResponse {
        let poison = self.poison.clone().filter(|(text, _)| body["messages"].to_string().contains(text));
        let rejection =
            poison.map(|(_, message)| ApiResponse::Error { status: 400, kind: "invalid_request_error", message });
        let response = rejection
            .or(self.persistent_responses.get(parse_conversation_id(body)).cloned())
            .unwrap_or_else(|| self.pop_response(parse_conversation_id(body)));
        if matches!(response, ApiResponse::Wedge | ApiResponse::ContextFull { .. }) {
            self.persistent_responses.insert(parse_conversation_id(body).to_owned(), response.clone());
        }
        self.requests.push(MockRequest { received_at: Instant::now(), body: body.clone(), response: response.clone() });
        response
    }

    fn pop_response(&mut self, conversation: &str) -> ApiResponse {
        loop {
            match self.responses.pop_front() {
                Some(ApiResponse::SetTokenCount(tokens)) => {
                    self.token_counts.insert(conversation.to_owned(), tokens);
                }
                response => {
                    return response
                        .or(self.default_response.clone())
                        .unwrap_or_else(|| ApiResponse::from_text("Done."));
                }
            }
        }
    }
}

impl ApiResponse {
    /// Sends this response to the request that has `body`. `serial` makes the ids in the response unique.
    pub fn send(self, http: tiny_http::Request, body: &Value, serial: usize, tokens: u32) {
        let (content, stop_reason) = match self {
            ApiResponse::Reply(text) => (vec![json!({"type": "text", "text": text})], "end_turn"),
            ApiResponse::TruncatedReply(text) => (vec![json!({"type": "text", "text": text})], "max_tokens"),
            ApiResponse::Tool(name, input) => {
                let thinking = json!({"type": "thinking", "thinking": "A tool will tell.", "signature": "c2lnbmVk"});
                let call =
                    json!({"type": "tool_use", "id": format!("toolu_{serial:024}"), "name": name, "input": input});
                (vec![thinking, call], "tool_use")
            }
            ApiResponse::Error { status, kind, message } => return send_error(http, status, kind, &message),
            ApiResponse::Wedge => {
                return send_error(
                    http,
                    400,
                    "invalid_request_error",
                    WEDGE_ERROR.trim_start_matches("API Error: 400 "),
                );
            }
            ApiResponse::ContextFull { .. } => {
                return send_error(http, 400, "invalid_request_error", PROMPT_TOO_LONG_ERROR);
            }
            ApiResponse::WeeklyLimit(reset) => {
                let limit =
                    [("status", "rejected"), ("representative-claim", "seven_day"), ("reset", &reset.to_string())]
                        .map(|(name, value)| format!("\r\nanthropic-ratelimit-unified-{name}: {value}"));
                let error =
                    json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Over the limit"}});
                return send_http_response(
                    http,
                    429,
                    &format!("application/json{}", limit.concat()),
                    &error.to_string(),
                );
            }
            ApiResponse::Overloaded => {
                let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
                return send_http_response(
                    http,
                    529,
                    "application/json\r\nretry-after-ms: 10\r\nretry-after: 1",
                    &error.to_string(),
                );
            }
            ApiResponse::Hang | ApiResponse::SetTokenCount(_) => {
                unreachable!("`Hang` and `SetTokenCount` have no HTTP response")
            }
        };
        let message = json!({
            "id": format!("msg_{serial:024}"), "type": "message", "role": "assistant", "model": body["model"],
            "content": content, "stop_reason": stop_reason, "stop_sequence": null,
            "usage": {"input_tokens": tokens, "output_tokens": 20},
        });
        match body["stream"] == true {
            true => send_http_response(http, 200, "text/event-stream", &format_event_stream(message)),
            false => send_http_response(http, 200, "application/json", &message.to_string()),
        }
    }
}

/// Returns the conversation id, which the client sends in `metadata.user_id`.
fn parse_conversation_id(body: &Value) -> &str {
    body["metadata"]["user_id"].as_str().unwrap_or_default()
}

/// Formats a complete `message` as server-sent events.
fn format_event_stream(mut message: Value) -> String {
    let (content, stop_reason) = (std::mem::replace(&mut message["content"], json!([])), message["stop_reason"].take());
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, block) in content.as_array().unwrap().iter().enumerate() {
        let (empty, deltas) = match block["type"].as_str() {
            Some("text") => {
                (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": block["text"]})])
            }
            Some("thinking") => (
                json!({"type": "thinking", "thinking": ""}),
                vec![
                    json!({"type": "thinking_delta", "thinking": block["thinking"]}),
                    json!({"type": "signature_delta", "signature": block["signature"]}),
                ],
            ),
            _ => (
                json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
                vec![json!({"type": "input_json_delta", "partial_json": block["input"].to_string()})],
            ),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": message["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).collect()
}

fn send_error(http: tiny_http::Request, status: u16, kind: &str, message: &str) {
    let error = json!({"type": "error", "error": {"type": kind, "message": message}});
    send_http_response(http, status, "application/json", &error.to_string());
}

/// Writes the HTTP response directly in order to set `connection: close`, because tiny_http can leave a new connection
/// queued behind idle ones.
pub fn send_http_response(http: tiny_http::Request, status: u16, content_type: &str, body: &str) {
    let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\ncontent-type: {content_type}");
    let mut client = http.into_writer();
    // The client may have been killed meanwhile.
    if let Err(error) =
        write!(client, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).and_then(|()| client.flush())
    {
        eprintln!("the mock API cannot send its response: {error}");
    }
}
