//! The real Codex and Gemini CLI, each with a small mock of its API.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::Server;

use super::mock_api::send_http_response;
use super::real::{self, RealClientFixture};
use super::{CommandOutput, FakeMachine, LaunchMethod, PaneLauncher, TestContext};

/// The mock rejects a history in which the model has replied with this text.
pub const POISON_REPLY: &str = "The parser is half done.";

#[derive(Clone, Copy, PartialEq)]
pub enum OtherClientKind {
    Codex,
    Gemini,
}

pub enum OtherClientResponse<'a> {
    Reply(&'a str),
    Shell(&'a str),
    /// Creates this file with the client's own tool.
    CreateFile(&'static str),
    /// Calls the client's tool of this name. For Codex it may be `NAMESPACE.NAME`.
    Tool(&'static str, Value),
    /// Responds with status 503.
    Overloaded,
    /// Responds with status 400 and this message.
    Error(String),
    /// Never responds.
    Hang,
}

#[derive(Default)]
struct MockApiScript {
    responses: VecDeque<OtherClientResponse<'static>>,
    /// The history that each request of the main loop has sent.
    histories: Vec<Value>,
    /// The path and the body of the latest request.
    latest_request: (String, Value),
    hanging_requests: Vec<tiny_http::Request>,
    next_token_count: Option<u32>,
    /// Replaces the client's usual message for a history with `POISON_REPLY`.
    poison_message: Option<String>,
}

pub struct OtherClient<'a> {
    pub context: &'a TestContext,
    pub pane: String,
    argv: Vec<String>,
    api_state: Arc<Mutex<MockApiScript>>,
}

impl OtherClientKind {
    pub fn run_isolated(self, test: impl FnOnce(&RealClientFixture)) {
        real::run_isolated(if self == OtherClientKind::Codex { real::CODEX } else { real::GEMINI }, test);
    }

    /// Starts the client as the session `api`, with an initial `prompt`. If `has_hooks` is set, `genesis init` is run
    /// first.
    pub fn start<'a>(
        self,
        fixture: &'a RealClientFixture,
        has_hooks: bool,
        prompt: &str,
        responses: Vec<OtherClientResponse<'static>>,
    ) -> OtherClient<'a> {
        self.start_with_launch_method(None, fixture, has_hooks, prompt, responses)
    }

    /// Like `start`, but through `launch_method`. If that is `None`, the client is its pane's root process.
    pub fn start_with_launch_method<'a>(
        self,
        launch_method: Option<LaunchMethod>,
        fixture: &'a RealClientFixture,
        has_hooks: bool,
        prompt: &str,
        responses: Vec<OtherClientResponse<'static>>,
    ) -> OtherClient<'a> {
        let mut agent = self.prepare_client(fixture, has_hooks, responses);
        agent.argv.push(prompt.into());
        let argv: Vec<&str> = agent.argv.iter().map(String::as_str).collect();
        let (variables, command) = argv[1..].split_at(agent.list_variables().len());
        agent.pane = match launch_method {
            Some(launch_method) => launch_method.start(fixture, "api", variables, command),
            None => {
                fixture.context.launch_session("api", PaneLauncher::Pane, &fixture.context.get_path("project"), &argv)
            }
        };
        agent
    }

    pub fn prepare_client<'a>(
        self,
        fixture: &'a RealClientFixture,
        has_hooks: bool,
        responses: Vec<OtherClientResponse<'static>>,
    ) -> OtherClient<'a> {
        let context = &fixture.context;
        let api_state = Arc::new(Mutex::new(MockApiScript { responses: responses.into(), ..MockApiScript::default() }));
        let (server, server_state) = (Server::http("127.0.0.1:0").unwrap(), api_state.clone());
        let url = format!("http://{}", server.server_addr());
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                server_state.lock().unwrap().handle_request(self, request);
            }
        });

        self.write_config(context, "home", &url, &context.get_path_string("project"));
        let line = match self {
            OtherClientKind::Codex => {
                "MOCK_KEY=not-a-key codex --no-daemon --dangerously-bypass-approvals-and-sandbox \
                            --dangerously-bypass-hook-trust"
                    .to_owned()
            }
            OtherClientKind::Gemini => {
                format!("GEMINI_API_KEY=not-a-key GOOGLE_GEMINI_BASE_URL={url} gemini --yolo -i")
            }
        };
        if has_hooks {
            let mut init = FakeMachine::new(context).build_command(&["init", "--yes", "--schedule", "none"]);
            CommandOutput::from_command(
                init.env("GENESIS_RULES", context.get_path("rules")).env("GENESIS_STATE", context.get_path("state")),
            )
            .assert_success();
        }
        let argv = [
            vec!["env".into()],
            real::build_common_variables(context, &fixture.bin_directory),
            line.split(' ').map(String::from).collect(),
        ];
        OtherClient { context, pane: String::new(), argv: argv.concat(), api_state }
    }

    /// Writes the client's settings under the context's directory `home`. Gemini CLI reads `url` from an environment
    /// variable instead.
    pub fn write_config(self, context: &TestContext, home: &str, url: &str, project: &str) {
        match self {
            OtherClientKind::Codex => {
                let config = format!(
                    "model_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
                     [model_providers.mock]\nname = 'mock'\nbase_url = '{url}/v1'\nenv_key = 'MOCK_KEY'\n\
                     [projects.'{project}']\ntrust_level = 'trusted'\n"
                );
                context.write_file(&format!("{home}/.codex/config.toml"), config);
            }
            OtherClientKind::Gemini => {
                let settings = json!({
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "privacy": {"usageStatisticsEnabled": false},
                    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": 1},
                });
                let trusted = json!({project: "TRUST_FOLDER"});
                context.write_file(&format!("{home}/.gemini/settings.json"), format!("// Mine.\n{settings}"));
                context.write_file(&format!("{home}/.gemini/trustedFolders.json"), trusted.to_string());
            }
        }
    }
}

impl OtherClient<'_> {
    /// Lists the client's environment variables as `NAME=VALUE`.
    pub fn list_variables(&self) -> Vec<String> {
        self.argv[1..].iter().take_while(|arg| arg.contains('=')).cloned().collect()
    }

    /// Starts a second instance with the same command line in the same directory, and returns its pane id.
    pub fn start_second_instance(&self, name: &str) -> String {
        let argv: Vec<&str> = self.argv.iter().map(String::as_str).collect();
        self.context.launch_session(name, PaneLauncher::Pane, &self.context.get_path("project"), &argv)
    }

    pub fn list_histories(&self) -> Vec<Value> {
        self.api_state.lock().unwrap().histories.clone()
    }

    /// Returns the path and the body of the latest request.
    pub fn get_latest_request(&self) -> (String, Value) {
        self.api_state.lock().unwrap().latest_request.clone()
    }

    pub fn queue_responses(&self, responses: impl IntoIterator<Item = OtherClientResponse<'static>>) {
        self.api_state.lock().unwrap().responses.extend(responses);
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        self.context
            .wait_until(&format!("{text:?} shows"), || self.context.tmux().capture_screen(&self.pane).contains(text));
    }

    pub fn set_poison_message(&self, message: &str) {
        self.api_state.lock().unwrap().poison_message = Some(message.into());
    }

    /// Makes the next reply report `tokens` input tokens.
    pub fn set_token_count(&self, tokens: u32) {
        self.api_state.lock().unwrap().next_token_count = Some(tokens);
    }

    /// Waits until `text` is on the screen, and then ticks until the client is idle.
    pub fn wait_until_idle_after(&self, text: &str) {
        self.wait_for_text(text);
        self.context.tick_until("the client is idle", || self.context.read_facts("api")["session.state"] == "idle");
    }

    /// Submits `prompt`, and returns once the API has received it.
    pub fn submit_prompt(&self, prompt: &str) {
        let request_count = self.list_histories().len();
        self.submit_until(prompt, || self.list_histories().len() > request_count);
    }

    /// Like `submit_prompt`, for a prompt that is so long that the client collapses it.
    pub fn submit_long_prompt(&self, prompt: &str) {
        let request_count = self.list_histories().len();
        self.paste_and_submit_until(prompt, "[Pasted", || self.list_histories().len() > request_count);
    }

    /// Submits the slash command `line`, and waits until `expected_output` is on the screen.
    pub fn submit_command(&self, line: &str, expected_output: &str) {
        self.submit_until(line, || self.context.tmux().capture_screen(&self.pane).contains(expected_output));
    }

    fn submit_until(&self, text: &str, is_accepted: impl Fn() -> bool) {
        self.paste_and_submit_until(text, text.trim_end(), is_accepted);
    }

    fn paste_and_submit_until(&self, text: &str, expected_echo: &str, is_accepted: impl Fn() -> bool) {
        let tmux = self.context.tmux();
        tmux.run_command(&["load-buffer", self.context.write_file("paste.txt", text).to_str().unwrap()]);
        tmux.run_command(&["paste-buffer", "-dp", "-t", &self.pane]);
        self.wait_for_text(expected_echo);
        self.context.press_enter_until(&self.pane, is_accepted);
    }
}

/// Returns whether a model message in `history` contains `text`.
pub fn has_model_text(history: &Value, text: &str) -> bool {
    let mut turns = history.as_array().into_iter().flatten();
    turns.any(|turn| (turn["role"] == "assistant" || turn["role"] == "model") && turn.to_string().contains(text))
}

impl MockApiScript {
    fn handle_request(&mut self, kind: OtherClientKind, mut http: tiny_http::Request) {
        let body: Value = serde_json::from_reader(http.as_reader()).unwrap_or_default();
        let (history, is_main) = kind.parse_history(&http, &body);
        let (mut response, mut tokens) = (OtherClientResponse::Reply(AUXILIARY_REPLY), 20_000);
        if is_main {
            self.histories.push(history.clone());
            self.latest_request = (http.url().into(), body.clone());
            if has_model_text(history, POISON_REPLY) {
                if let Some(message) = self.poison_message.clone() {
                    return kind.send_response(http, OtherClientResponse::Error(message), 0, 0);
                }
                return send_http_response(http, 400, "application/json", &build_poison_error(kind).to_string());
            }
            response = self.responses.pop_front().unwrap_or(OtherClientResponse::Reply("Carrying on."));
            tokens = self.next_token_count.take().unwrap_or(tokens.max(history.to_string().len() as u32 / 4));
        }
        match response {
            OtherClientResponse::Hang => self.hanging_requests.push(http),
            response => kind.send_response(http, response, self.histories.len(), tokens),
        }
    }
}

impl OtherClientKind {
    /// Returns the history in the request's `body`, and whether the request belongs to the main loop.
    pub fn parse_history<'b>(self, http: &tiny_http::Request, body: &'b Value) -> (&'b Value, bool) {
        match self {
            OtherClientKind::Codex => (&body["input"], body["input"].is_array() && body["text"]["format"].is_null()),
            OtherClientKind::Gemini => (&body["contents"], http.url().contains("streamGenerateContent")),
        }
    }

    /// Sends `response` in this client's API format. `serial` makes the ids in the response unique.
    pub fn send_response(self, http: tiny_http::Request, response: OtherClientResponse, serial: usize, tokens: u32) {
        let events = match self {
            _ if matches!(response, OtherClientResponse::Overloaded) => {
                let error = json!({"error": {"code": "server_is_overloaded", "message": "The server is overloaded."}});
                return send_http_response(http, 503, "application/json", &error.to_string());
            }
            _ if let OtherClientResponse::Error(message) = &response => {
                let error = json!({"error": {"message": message}});
                return send_http_response(http, 400, "application/json", &error.to_string());
            }
            OtherClientKind::Codex => build_codex_events(response, serial, tokens),
            OtherClientKind::Gemini if http.url().contains("stream") => vec![build_gemini_reply(response, tokens)],
            OtherClientKind::Gemini => {
                return send_http_response(
                    http,
                    200,
                    "application/json",
                    &build_gemini_reply(response, tokens).to_string(),
                );
            }
        };
        send_http_response(
            http,
            200,
            "text/event-stream",
            &events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>(),
        );
    }
}

/// One reply that is valid for every auxiliary request: a title, a model choice, and the next speaker.
pub const AUXILIARY_REPLY: &str = r#"{"title": "Parser work", "reasoning": "", "next_speaker": "user", "model_choice": "pro",
    "complexity_reasoning": "", "complexity_score": 90}"#;

pub fn build_poison_error(kind: OtherClientKind) -> Value {
    match kind {
        OtherClientKind::Codex => json!({"error": {
            "message": "The encrypted content gAAA could not be verified.",
            "type": "invalid_request_error", "code": "invalid_encrypted_content",
        }}),
        OtherClientKind::Gemini => json!({"error": {
            "code": 400, "status": "INVALID_ARGUMENT",
            "message": "Please ensure that the number of function response parts is equal to the number of function \
                        call parts of the function call turn.",
        }}),
    }
}

fn build_codex_events(response: OtherClientResponse, serial: usize, tokens: u32) -> Vec<Value> {
    let build_exec_call = |command: &str| {
        let arguments = json!({"cmd": command}).to_string();
        json!({"type": "function_call", "name": "exec_command", "call_id": format!("c{serial}"), "arguments": arguments})
    };
    let item = match response {
        OtherClientResponse::Reply(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        OtherClientResponse::Shell(command) => build_exec_call(command),
        OtherClientResponse::Tool(name, arguments) => {
            let (namespace, name) =
                name.split_once('.').map_or((None, name), |(namespace, name)| (Some(namespace), name));
            json!({
                "type": "function_call", "namespace": namespace, "name": name, "call_id": format!("c{serial}"),
                "arguments": arguments.to_string(),
            })
        }
        OtherClientResponse::Hang | OtherClientResponse::Overloaded | OtherClientResponse::Error(_) => {
            unreachable!("a failure has no model reply")
        }
        OtherClientResponse::CreateFile(file) => build_exec_call(&format!(
            "apply_patch <<END\n*** Begin Patch\n*** Add File: {file}\n+new\n*** End Patch\nEND"
        )),
    };
    let usage = json!({"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20});
    vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": format!("r{serial}"), "usage": usage}}),
    ]
}

fn build_gemini_reply(response: OtherClientResponse, tokens: u32) -> Value {
    let build_function_call = |name: &str, args: Value| json!({"functionCall": {"name": name, "args": args}});
    let part = match response {
        OtherClientResponse::Reply(text) => json!({"text": text}),
        OtherClientResponse::Shell(command) => build_function_call("run_shell_command", json!({"command": command})),
        OtherClientResponse::Tool(name, arguments) => build_function_call(name, arguments),
        OtherClientResponse::CreateFile(file) => {
            build_function_call("write_file", json!({"file_path": file, "content": "new\n"}))
        }
        OtherClientResponse::Hang | OtherClientResponse::Overloaded | OtherClientResponse::Error(_) => {
            unreachable!("a failure has no model reply")
        }
    };
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "totalTokenCount": tokens + 20},
    })
}
