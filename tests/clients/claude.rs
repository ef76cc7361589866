//! Wedge recovery and resume on the real Claude Code.

use serde_json::json;

use crate::support::mock_api::{ApiResponse, MockRequest};
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClaude, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_FRESH_RULES, PaneLauncher, WEDGE_ERROR};

const MODEL: &str = "claude-opus-4-6";

#[test]
fn a_wedge_is_recovered_and_a_quoted_error_is_ignored() {
    real::run_isolated(CLAUDE, |fixture| assert_only_wedged_session_recovers(fixture, PaneLauncher::Pane));
}

#[test]
fn the_older_client_is_recovered_under_its_shell() {
    real::run_isolated(OLD_CLAUDE, |fixture| assert_only_wedged_session_recovers(fixture, PaneLauncher::Shell));
}

fn assert_only_wedged_session_recovers(fixture: &RealClientFixture, launcher: PaneLauncher) {
    let context = &fixture.context;
    context.write_rules("live", LIVE_FRESH_RULES);
    let decoy = fixture.start_claude("decoy", launcher, &[]);
    decoy.api.queue_responses([ApiResponse::from_text(WEDGE_ERROR)]);
    decoy.run_turn("What error did the other session show?", "API Error: 400");
    let decoy_pid = decoy.read_session_file()["pid"].clone();
    let claude = start_wedged_session(fixture, launcher);

    context.tick_until_audited("api", "recovered");

    let request = find_successor_request(&claude).expect("a new conversation asked the model");
    assert!(
        !request.list_roles().contains(&"assistant"),
        "the new conversation contains an old turn: {:?}",
        request.list_roles()
    );
    assert_eq!(request.body["model"], MODEL);
    for expected in [INITIAL_PROMPT, "parser.rs", "echo 12 tests pass"] {
        assert!(
            request.format_messages().contains(expected),
            "{expected:?} is missing from {}",
            request.format_messages()
        );
    }
    assert_eq!(
        context.read_audit().filter_by_session("api").filter_by_rule("wedge").list_kinds_except_parked(),
        ["detected", "confirmed", "acted", "recovered"]
    );
    assert_eq!(context.read_facts("api")["session.generation"], 2);

    assert_eq!(context.read_facts("decoy")["error.class"], "none");
    assert_eq!(context.read_audit().filter_by_session("decoy").filter_by_rule("wedge").list_kinds(), [""; 0]);
    assert_eq!(decoy.read_session_file()["pid"], decoy_pid);
    assert_eq!(decoy.api.list_requests().len(), 1);
}

#[test]
fn a_resume_restores_the_history() {
    real::run_isolated(CLAUDE, |fixture| {
        let rule = "[rule.restart]\nwhen = 'session.state == \"idle\"'\ndo = ['respawn-resume']\nstage = 'live'\nlimit = '1/1h'";
        fixture.context.write_rules("restart", rule);
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &["--model", MODEL]);
        claude.api.queue_responses([ApiResponse::from_text("The parser is fixed.")]);
        claude.run_turn(INITIAL_PROMPT, "The parser is fixed.");
        let old = claude.read_session_file();

        fixture.context.tick_until_audited("api", "acted");
        fixture.context.wait_until("a new process is idle", || {
            let new = claude.read_session_file();
            new["status"] == "idle" && new["pid"] != old["pid"]
        });
        claude.wait_for_text("❯\u{a0}");
        claude.submit_prompt("What is left?");

        assert_eq!(claude.read_session_file()["sessionId"], old["sessionId"]);
        let request = claude.api.list_requests().pop().unwrap();
        assert_eq!(request.body["model"], MODEL);
        assert!(
            request.list_roles().contains(&"assistant") && request.format_messages().contains("The parser is fixed.")
        );
    });
}

fn start_wedged_session(fixture: &RealClientFixture, launcher: PaneLauncher) -> RealClaude<'_> {
    let claude = fixture.start_claude("api", launcher, &["--model", MODEL]);
    let write = json!({"file_path": fixture.context.get_path("project/parser.rs"), "content": "fn parse() {}\n"});
    claude.api.queue_responses([
        ApiResponse::Tool("Write", write),
        ApiResponse::from_bash_command("echo 12 tests pass"),
        ApiResponse::from_text("The parser is half done."),
        ApiResponse::Wedge,
    ]);
    claude.run_turn(INITIAL_PROMPT, "The parser is half done.");
    assert_eq!(fixture.context.read_file("project/parser.rs"), "fn parse() {}\n");
    claude.run_turn("How is this looking?", "API Error: 400");
    claude
}

fn find_successor_request(claude: &RealClaude) -> Option<MockRequest> {
    let requests = claude.api.list_requests();
    requests.iter().find(|request| request.get_conversation() != requests[0].get_conversation()).cloned()
}
