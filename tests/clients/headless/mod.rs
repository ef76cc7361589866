//! `genesis run -- claude -p` and `codex exec`, on the real clients.

mod input;
mod recovery;
mod rules;
mod termination;
mod until;

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{RealClaude, RealClientFixture};
use crate::support::{ChildProcess, INITIAL_PROMPT};

const PIPED_INPUT: &str = "Never touch migrations/";
const SHORT_DELAYS: &str = "[let]\nfirst_retry = '1s'\ncrash_backoff = '100ms'\n";

/// Starts a headless run. `overrides` is appended to the `[let]` table, and `arguments` come between `run` and the
/// prompt.
fn start_run<'a>(
    fixture: &'a RealClientFixture,
    overrides: &str,
    arguments: &[&str],
    steps: Vec<ApiResponse>,
) -> (RealClaude<'a>, ChildProcess) {
    fixture.context.write_rules("soon", &format!("{SHORT_DELAYS}{overrides}"));
    let (claude, variables) = fixture.prepare_claude(json!({}), "api");
    claude.api.queue_responses(steps);
    let mut run =
        fixture.build_run_command(&variables, &[arguments, &["--model", "claude-opus-4-6", INITIAL_PROMPT]].concat());
    (claude, ChildProcess::spawn(run.env("CLAUDE_CODE_MAX_RETRIES", "0"), PIPED_INPUT))
}

fn build_overload_error() -> ApiResponse {
    ApiResponse::Error { status: 529, kind: "overloaded_error", message: "Overloaded".into() }
}

#[track_caller]
fn assert_has_initial_prompt(history: &str) {
    assert!(history.contains(INITIAL_PROMPT) && history.contains(PIPED_INPUT), "{history}");
}

fn get_last_request(claude: &RealClaude) -> String {
    claude.api.list_requests().pop().unwrap().format_messages()
}

fn wait_for_requests(fixture: &RealClientFixture, claude: &RealClaude, count: usize) -> u32 {
    fixture.context.wait_until("the API has received the requests", || claude.api.list_requests().len() >= count);
    claude.read_session_file()["pid"].as_u64().unwrap() as u32
}
