//! A mock webhook for `[notify.NAME]` channels, and an agent that triggers a notification.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{FakeAnswer, FakeClient, TestContext};

pub const SECRET: &str = "made-up-secret";
pub const IMMEDIATE_DELIVERY: &str = "[delivery]\ngather = '0s'\nfirst_retry = '0s'\n";
pub const OK_RESPONSE: MockResponse = Some(("200 OK", "{}"));

pub const INVALID_KEY_MESSAGE: &str = "cannot sign in. Renew its key or login. genesis has left it as it is.";

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
}

/// A status line with any further headers, and a body. With `None` the server never responds.
pub type MockResponse = Option<(&'static str, &'static str)>;

pub struct MockWebhook {
    pub url: String,
    pub requests: Arc<Mutex<Vec<RecordedRequest>>>,
    pub response: Arc<Mutex<MockResponse>>,
}

impl MockWebhook {
    pub fn start() -> MockWebhook {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let webhook = MockWebhook { url, requests: Arc::default(), response: Arc::new(Mutex::new(OK_RESPONSE)) };
        let (requests, response) = (Arc::clone(&webhook.requests), Arc::clone(&webhook.response));
        std::thread::spawn(move || {
            let mut unanswered_streams = Vec::new();
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let body = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
                let response = *response.lock().unwrap();
                requests.lock().unwrap().push(RecordedRequest { head, body });
                match response {
                    Some((status, body)) => {
                        let response_text =
                            format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
                        stream.get_mut().write_all(response_text.as_bytes()).unwrap();
                    }
                    None => unanswered_streams.push(stream),
                }
            }
        });
        webhook
    }

    pub fn set_response(&self, response: MockResponse) {
        *self.response.lock().unwrap() = response;
    }

    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn list_message_texts(&self) -> Vec<String> {
        self.get_requests().iter().map(|request| request.body["text"].as_str().unwrap().to_owned()).collect()
    }

    pub fn format_channel_config(&self, name: &str) -> String {
        format!("[notify.{name}]\nkind = 'json'\nurl = '{}'\n", self.url)
    }
}

pub fn start_agent_with_invalid_key<'a>(context: &'a TestContext, name: &str) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).start();
    agent.run_turn("Make the tea", FakeAnswer::new_unknown_error("Invalid API key · Fix external API key"));
    agent
}

/// Returns the details of the audit rows of `kind` for `channel`.
pub fn get_audit_details(context: &TestContext, channel: &str, kind: &str) -> Vec<String> {
    let rows = context.read_audit().filter_by_kind(kind).0;
    let prefix = format!("notify.{channel}: ");
    rows.iter().filter_map(|row| Some(row["detail"].as_str()?.strip_prefix(&prefix)?.to_owned())).collect()
}

pub fn get_host_name() -> String {
    sysinfo::System::host_name().unwrap()
}
