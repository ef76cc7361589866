//! `respawn-rewind` on the real Claude Code.

use std::path::PathBuf;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClaude, RealClientFixture};
use crate::support::{IMMEDIATE_RULES, PaneLauncher, WEDGE_ERROR};

const EMPTY_BLOCK_ERROR: &str = "messages: text content blocks must be non-empty";

fn find_transcript(claude: &RealClaude) -> PathBuf {
    let name = format!("{}.jsonl", claude.read_session_file()["sessionId"].as_str().unwrap());
    let files = walkdir::WalkDir::new(claude.config_directory.join("projects")).into_iter().flatten();
    files.map(|entry| entry.into_path()).find(|path| path.ends_with(&name)).unwrap()
}

fn list_recovery_actions(fixture: &RealClientFixture) -> Vec<String> {
    let rows = fixture.context.read_audit().filter_by_rule("wedge").filter_by_kind("acted").0;
    rows.iter().map(|row| row["action"].as_str().unwrap().into()).collect()
}

/// Starts Claude Code and completes two turns. The first has a tool result that contains `EARLYBYTES`.
fn start_with_two_turns(fixture: &RealClientFixture) -> RealClaude<'_> {
    fixture.context.write_rules("live", IMMEDIATE_RULES);
    let claude = fixture.start_claude("api", PaneLauncher::Pane, &[]);
    claude.api.queue_responses([
        ApiResponse::from_bash_command("echo EARLY''BYTES"),
        ApiResponse::from_text("The lexer is ported."),
        ApiResponse::from_text("It uses tabs."),
    ]);
    claude.run_turn("Port the lexer", "The lexer is ported.");
    claude.run_turn("Use tabs", "It uses tabs.");
    claude
}

#[test]
fn a_bad_result_is_replaced() {
    real::run_isolated(CLAUDE, assert_bad_result_is_replaced);
}

#[test]
fn the_older_clients_bad_result_is_replaced() {
    real::run_isolated(OLD_CLAUDE, assert_bad_result_is_replaced);
}

fn assert_bad_result_is_replaced(fixture: &RealClientFixture) {
    let claude = start_with_two_turns(fixture);
    claude.api.reject_histories_containing("BADBYTES", EMPTY_BLOCK_ERROR);
    claude.api.queue_responses([ApiResponse::from_bash_command("echo BAD''BYTES")]);
    claude.run_turn("Read the log", "API Error: 400");
    claude.submit_prompt("Never touch migrations/");
    fixture.context.wait_until("the error has repeated", || fixture.context.read_facts("api")["error.repeats"] == 2);
    let original = find_transcript(&claude);
    let pid = claude.read_session_file()["pid"].clone();
    let before = std::fs::read(&original).unwrap();

    fixture.context.tick_until_audited("api", "recovered");

    assert_eq!(list_recovery_actions(fixture), ["respawn-rewind"]);
    let request = claude.api.list_requests().pop().unwrap();
    let retained = [
        "Port the lexer",
        "EARLYBYTES",
        "The lexer is ported.",
        "Use tabs",
        "It uses tabs.",
        "Read the log",
        "BAD''BYTES",
    ];
    for part in retained.into_iter().chain(["[Removed by genesis", "their effects stand", "> Never touch migrations/"])
    {
        assert!(request.format_messages().contains(part), "{part} is not in {}", request.format_messages());
    }
    assert!(!request.format_messages().contains("# Handoff") && claude.read_session_file()["pid"] == pid);
    assert!(std::fs::read(&original).unwrap().starts_with(&before) && find_transcript(&claude) != original);

    // The next handoff contains the removed messages, and no duplicates.
    claude.wait_for_text("Done.");
    claude.wait_until_idle();
    fixture.context.run_genesis(&["do", "flush", "api"]).assert_success();
    let handoff = fixture.context.read_file("state/sessions/api/session_2_handoff.md");
    assert_eq!(
        ["Port the lexer", "Use tabs", "Never touch migrations/"].map(|prompt| handoff.matches(prompt).count()),
        [1; 3]
    );
}

#[test]
fn old_claude_rewind_removes_only_thinking_blocks() {
    real::run_isolated(OLD_CLAUDE, |fixture| {
        let claude = start_with_two_turns(fixture);
        claude.api.reject_histories_containing("A tool will tell.", WEDGE_ERROR.trim_start_matches("API Error: 400 "));
        claude.submit_prompt("Read the log");

        fixture.context.tick_until_audited("api", "recovered");

        assert_eq!(list_recovery_actions(fixture), ["respawn-rewind"]);
        let text = claude.api.list_requests().pop().unwrap().format_messages();
        for part in ["EARLYBYTES", "It uses tabs.", "Read the log", "Only your earlier thinking"] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    });
}

#[test]
fn a_failed_rewind_falls_back_to_a_new_conversation() {
    real::run_isolated(CLAUDE, assert_falls_back_to_new_conversation);
}

#[test]
fn old_claude_failed_rewind_falls_back_to_a_new_conversation() {
    real::run_isolated(OLD_CLAUDE, assert_falls_back_to_new_conversation);
}

fn assert_falls_back_to_new_conversation(fixture: &RealClientFixture) {
    let claude = start_with_two_turns(fixture);
    claude.api.reject_histories_containing("EARLYBYTES", EMPTY_BLOCK_ERROR);
    claude.submit_prompt("Never touch migrations/");

    fixture.context.tick_until_audited("api", "recovered");

    assert_eq!(list_recovery_actions(fixture), ["respawn-rewind", "respawn-fresh"]);
    assert_eq!(
        fixture.context.read_audit().filter_by_rule("wedge").list_kinds_except_parked(),
        ["detected", "confirmed", "acted", "acted", "recovered"]
    );
    let request = claude.api.list_requests().pop().unwrap();
    assert!(!request.list_roles().contains(&"assistant"));
    let prompts = ["> Port the lexer", "> Use tabs", "> Never touch migrations/"];
    assert_eq!(
        prompts.map(|prompt| request.format_messages().matches(prompt).count()),
        [1; 3],
        "{}",
        request.format_messages()
    );
}
