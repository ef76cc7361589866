//! `docs/examples/supermemory.toml`, against a mock server on the loopback interface.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::Value;

use crate::support::{FakeAnswer, IMMEDIATE_RULES, TestContext, prerequisites};

const API_KEY: &str = "sm_made-up_key";
const METACHARACTER_PROMPT: &str = r#"Quote "this" \n \ $(id) `id` %s {session.name} @file 茶 🍵"#;

/// Respawns a wedged agent under the example rules, and responds to the upload with HTTP `status`. Returns the test
/// context, the request line and headers, and the request body.
fn capture_upload(status: u16) -> (TestContext, Vec<String>, Value) {
    let context = TestContext::with_tmux();
    for name in ["curl", "jq"] {
        let real_program = prerequisites::require(prerequisites::find_or_install_program(name, name, name));
        let spy = format!(
            "#!/bin/sh\necho \"$@\" >> '{}'\nexec '{}' \"$@\"\n",
            context.get_path_string("argv"),
            real_program.display()
        );
        fs::set_permissions(context.write_file(&format!("bin/{name}"), spy), fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let example = include_str!("../../docs/examples/supermemory.toml");
    let example = example.replace("https://api.supermemory.ai", &format!("http://{}", server.server_addr()));
    assert!(!example.contains("https:"));
    context.write_rules("supermemory", &example);
    context.write_rules("live", IMMEDIATE_RULES);
    context.write_file("home/.config/genesis/supermemory.key", format!("{API_KEY}\r\n"));
    let server_thread = std::thread::spawn(move || {
        let mut request = server.recv_timeout(Duration::from_secs(60)).unwrap().expect("a request");
        let mut headers = vec![format!("{} {}", request.method(), request.url())];
        headers.extend(request.headers().iter().map(ToString::to_string));
        let body: Value = serde_json::from_reader(request.as_reader()).unwrap();
        request.respond(tiny_http::Response::from_string("{}").with_status_code(status)).unwrap();
        (headers, body)
    });
    let agent = context.build_fake_client("api").start();
    agent.run_turn(METACHARACTER_PROMPT, FakeAnswer::Done);
    agent.inject_wedge();

    context.tick_until("the action has run", || !context.read_audit().filter_by_action("supermemory").0.is_empty());

    let (headers, body) = server_thread.join().unwrap();
    (context, headers, body)
}

#[test]
fn handoff_is_uploaded_once_and_the_key_is_not_in_any_argv() {
    let (context, headers, body) = capture_upload(200);
    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("supermemory").list_kinds(), ["acted"]);
    for expected in
        ["POST /v3/documents", &format!("Authorization: Bearer {API_KEY}"), "Content-Type: application/json"]
    {
        assert!(headers.iter().any(|line| line == expected), "{expected} is missing from {headers:?}");
    }
    let handoff = context.read_file("state/sessions/api/session_1_handoff.md");
    assert!(handoff.contains(METACHARACTER_PROMPT));
    assert_eq!((&body["content"], &body["metadata"]["session"]), (&handoff.into(), &"api".into()));
    assert!(body["customId"].as_str().unwrap().ends_with("_api_session_1_handoff_md"));
    let argv = context.read_file("argv");
    assert!(argv.contains("--data-binary") && !argv.contains(API_KEY));
}

#[test]
fn http_401_is_audited_as_a_failure_without_the_key() {
    let (context, ..) = capture_upload(401);

    assert!(context.read_audit().filter_by_action("supermemory").has_kind("failed"));
    let log = context.run_genesis(&["log", "--json"]).assert_success().stdout;
    assert!(log.contains("401") && !log.contains(API_KEY), "{log}");
}
