//! The context rules and the recovery context on the real Claude Code. Only its hooks and status line start passes.

use std::assert_matches;

use serde_json::json;

use crate::support::hooks::{self, GENESIS};
use crate::support::mock_api::{ApiResponse, MockRequest, SUBAGENT_PROMPT};
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClaude, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_RULES, PaneLauncher};

const RECOVERY_HEADER: &str = "Session recovery (";
const CONTEXT_NOTICE: &str = "CRITICAL: your context is";

/// Starts Claude Code with a model whose context window is 200,000 tokens.
fn start_claude(fixture: &RealClientFixture, launcher: PaneLauncher) -> RealClaude<'_> {
    fixture.context.write_rules("live", LIVE_RULES);
    fixture.start_claude_with_settings(hooks::build_hook_settings(), "api", launcher, &["--model", "claude-opus-4-6"])
}

fn set_context_percent(percent: u32) -> ApiResponse {
    ApiResponse::SetTokenCount(percent * 2000)
}

fn list_first_requests(claude: &RealClaude) -> Vec<MockRequest> {
    let mut requests = claude.api.list_requests();
    requests.dedup_by(|later, earlier| later.get_conversation() == earlier.get_conversation());
    requests
}

fn wait_for_first_request(fixture: &RealClientFixture, claude: &RealClaude, generation: usize) -> String {
    fixture.context.wait_until(&format!("generation {generation} sends a request"), || {
        list_first_requests(claude).len() >= generation
    });
    list_first_requests(claude)[generation - 1].format_messages()
}

fn get_last_request(claude: &RealClaude) -> String {
    claude.api.list_requests().pop().unwrap().format_messages()
}

#[test]
fn an_endless_turn_is_handed_over_five_times() {
    real::run_isolated(CLAUDE, |fixture| assert_repeated_handovers(fixture, PaneLauncher::Pane, 5));
}

#[test]
fn the_older_client_is_handed_over_under_its_shell() {
    real::run_isolated(OLD_CLAUDE, |fixture| assert_repeated_handovers(fixture, PaneLauncher::Shell, 2));
}

fn assert_repeated_handovers(fixture: &RealClientFixture, launcher: PaneLauncher, handover_count: usize) {
    let context = &fixture.context;
    let claude = start_claude(fixture, launcher);
    claude.api.set_default_response(ApiResponse::from_bash_command(
        "echo begun >> tools.log; sleep 0.5; echo ended >> tools.log",
    ));
    claude.submit_prompt(INITIAL_PROMPT);

    for generation in 1..=handover_count {
        context.wait_until("`context.used` is 10", || context.read_facts("api")["context.used"] == 10);
        claude.api.queue_responses([set_context_percent(50)]);
        context.wait_for_row("context-warning", "confirmed", generation);
        claude.api.queue_responses([set_context_percent(65)]);
        context.wait_for_row("context-flush", "acted", generation);
        claude.api.queue_responses([set_context_percent(70)]);
        context.wait_until("the model has the notice", || get_last_request(&claude).contains(CONTEXT_NOTICE));
        assert_eq!(list_first_requests(&claude).len(), generation);
        claude.api.queue_responses([set_context_percent(80)]);

        let request = wait_for_first_request(fixture, &claude, generation + 1);
        for expected in
            [INITIAL_PROMPT, RECOVERY_HEADER, &format!("This is generation {}", generation + 1), "used before: 80"]
        {
            assert!(request.contains(expected), "{expected:?} is missing from {request}");
        }
        assert_eq!(request.matches(INITIAL_PROMPT).count(), 1, "{request}");
    }
    claude.api.set_default_response(ApiResponse::from_text("All is done."));
    claude.wait_for_text("All is done.");

    let tools = context.read_file("project/tools.log");
    assert_eq!(tools.matches("begun").count(), tools.matches("ended").count(), "a tool call was interrupted");
    assert_eq!(claude.api.count_compactions(), 0);
    let audit = context.read_audit();
    assert_eq!(
        (audit.count_kind("session-recovery"), audit.count_kind("escalated")),
        (handover_count, 0),
        "{audit:#?}"
    );
    let last_handoff = context.read_file(&format!("state/sessions/api/session_{handover_count}_handoff.md"));
    assert_eq!(
        (last_handoff.matches("# Handoff").count(), last_handoff.matches(".jsonl").count()),
        (1, handover_count),
        "{last_handoff}"
    );
}

#[test]
fn a_turn_that_ends_on_the_notice_is_handed_over_with_its_last_reply() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = start_claude(fixture, PaneLauncher::Shell);
        claude.api.set_default_response(ApiResponse::from_bash_command("sleep 0.5"));
        claude.api.queue_responses([set_context_percent(72)]);
        claude.submit_prompt(INITIAL_PROMPT);
        fixture.context.wait_until("the model has the notice", || get_last_request(&claude).contains(CONTEXT_NOTICE));
        claude.api.queue_responses([ApiResponse::from_text("Next comes the lexer.")]);

        let request = wait_for_first_request(fixture, &claude, 2);
        assert!(request.contains(INITIAL_PROMPT) && request.contains("Next comes the lexer."), "{request}");
        assert_eq!(fixture.context.read_audit().filter_by_action("end-turn").list_kinds(), [""; 0]);
    });
}

#[test]
fn fast_tool_calls_are_handed_over_before_a_compaction() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = start_claude(fixture, PaneLauncher::Pane);
        let write = json!({"file_path": fixture.context.get_path("project/parser.rs"), "content": "fn parse() {}"});
        // These calls leave the client no idle time in which to run its status line.
        claude.api.set_default_response(ApiResponse::Tool("Write", write));
        claude.wait_for_text("context –");
        claude.submit_prompt(INITIAL_PROMPT);
        fixture.context.wait_until("the API has received over 10 requests", || claude.api.list_requests().len() > 10);
        claude.api.queue_responses([set_context_percent(80)]);

        assert!(wait_for_first_request(fixture, &claude, 2).contains(INITIAL_PROMPT));
        assert_eq!(claude.api.count_compactions(), 0);
    });
}

#[test]
fn an_agent_that_had_finished_is_not_prompted() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = start_claude(fixture, PaneLauncher::Pane);
        claude.api.queue_responses([set_context_percent(72), ApiResponse::from_text("The parser is fixed.")]);
        claude.submit_prompt(INITIAL_PROMPT);
        fixture.context.wait_for_row("recover", "session-recovery", 1);
        claude.wait_for_text("generation 2");
        claude.wait_until_idle();
        assert_eq!(claude.api.list_requests().len(), 1);

        claude.submit_prompt("What is left?");
        let request = wait_for_first_request(fixture, &claude, 2);
        assert!(request.contains(INITIAL_PROMPT) && request.contains("The parser is fixed."), "{request}");
    });
}

#[test]
fn a_compaction_and_a_resume_get_the_recovery_context_and_a_clear_gets_none() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let claude = start_claude(fixture, PaneLauncher::Pane);
        claude.api.queue_responses(["First answer.", "Second answer.", "Third answer."].map(ApiResponse::from_text));
        claude.run_turn(INITIAL_PROMPT, "First answer.");
        assert!(!get_last_request(&claude).contains("[genesis]"));

        claude.submit_line("/compact");
        context.wait_for_row("recover", "session-recovery", 1);
        claude.wait_for_text("Compacted");
        claude.run_turn("Go on", "Second answer.");
        let request = get_last_request(&claude);
        assert!(request.contains("Session recovery (compact)") && request.contains(INITIAL_PROMPT), "{request}");
        let backups: Vec<_> = context.read_files("state/sessions/api/backups").into_values().collect();
        assert_matches!(&backups[..], [copy] if copy.contains("First answer.") && !copy.contains("compact_boundary"));

        context.run_genesis(&["do", "respawn-resume", "api", "--park"]).assert_success();
        context.tick_until("the resume is seen", || context.read_audit().count_kind("session-recovery") == 2);
        claude.wait_for_text("❯\u{a0}");
        claude.run_turn("And now?", "Third answer.");
        assert!(get_last_request(&claude).contains("Session recovery (resume)"), "{}", get_last_request(&claude));

        let old = claude.read_session_file()["sessionId"].clone();
        claude.submit_line("/clear");
        context.wait_until("the conversation is cleared", || claude.read_session_file()["sessionId"] != old);
        claude.run_turn("Something new", "Done.");
        let request = get_last_request(&claude);
        assert!(!request.contains(RECOVERY_HEADER) && !request.contains(INITIAL_PROMPT), "{request}");
        assert_eq!(context.read_audit().count_kind("session-recovery"), 2);
    });
}

#[test]
fn nested_agents_are_ignored_and_the_agent_can_request_its_handover() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let claude = start_claude(fixture, PaneLauncher::Pane);
        let task = json!({"description": "Check", "prompt": SUBAGENT_PROMPT});
        claude.api.queue_responses([
            ApiResponse::from_bash_command("claude -p 'A side job'"),
            ApiResponse::from_bash_command("echo nested"),
            ApiResponse::from_text("The side job is done."),
            ApiResponse::Tool("Agent", task),
        ]);
        claude.api.queue_subagent_responses([
            ApiResponse::from_bash_command("touch subagent"),
            ApiResponse::from_text("The tests pass."),
        ]);
        let old = claude.read_session_file();
        claude.run_turn(INITIAL_PROMPT, r#"Agent "Check" finished"#);
        assert!(context.get_path("project/subagent").exists());
        context.run_tick();

        let facts = context.read_facts("api");
        assert_eq!((&facts["session.tool_calls"], &facts["session.generation"]), (&json!(2), &json!(1)), "{facts:#}");
        assert_eq!(claude.read_session_file()["pid"], old["pid"]);
        assert_eq!(
            context.run_genesis(&["status", "--json"]).assert_success().parse_json()["sessions"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert!(claude.api.list_requests().iter().all(|request| !request.format_messages().contains("[genesis]")));

        let conversation_count = list_first_requests(&claude).len();
        claude.api.queue_responses([
            ApiResponse::from_bash_command(&format!("'{GENESIS}' do respawn-fresh")),
            ApiResponse::from_text("Over to the next."),
        ]);
        claude.submit_prompt("Hand over");
        let request = wait_for_first_request(fixture, &claude, conversation_count + 1);
        assert!(request.contains(INITIAL_PROMPT) && request.contains("Over to the next."), "{request}");
    });
}
