//! Errors in random words and early stops, on the real Claude Code and Codex.

use fastrand::Rng;

use crate::support::mock_api::{ApiResponse, MockRequest};
use crate::support::other_clients::{OtherClientKind, OtherClientResponse, POISON_REPLY, has_model_text};
use crate::support::random_text::generate_words;
use crate::support::real::{self, CLAUDE};
use crate::support::{INITIAL_PROMPT, TestContext};

/// One nudge precedes the trial.
pub const SHORT_RETRIES: &str = "[let]\ncanary = true\nfirst_retry = '1s'\nslow_retry = '3s'\ndoubtful_tries = 1\n";
const SHORT_WATCH: &str = "[settings]\nwatch_interval = '500ms'\nattended_for = '0s'\n";

/// Waits for the recovery with the one-based `number`, and returns the actions of its episode.
fn wait_for_recovery(context: &TestContext, number: usize) -> Vec<String> {
    let read_rows = || context.read_audit().filter_by_rule("unknown-error");
    context.tick_until("the error is recovered", || read_rows().count_kind("recovered") == number);
    let mut rows = read_rows();
    rows.0.drain(..rows.list_kinds().iter().rposition(|kind| *kind == "detected").unwrap());
    rows.list_actions().into_iter().map(String::from).collect()
}

#[test]
fn claude_keeps_its_conversation_through_an_outage_and_loses_a_bad_history() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("soon", &format!("{SHORT_RETRIES}{SHORT_WATCH}"));
        let message = generate_words(&mut Rng::new(), 6);
        let claude = fixture.start_claude_with_up("api", &[]);
        claude.api.queue_responses([ApiResponse::from_text(POISON_REPLY)]);
        claude.run_turn(INITIAL_PROMPT, POISON_REPLY);
        let conversation = claude.read_session_file()["sessionId"].take();

        claude.api.set_default_response(ApiResponse::Error {
            status: 400,
            kind: "api_error",
            message: message.clone(),
        });
        claude.submit_prompt("Now the lexer");
        context.wait_until("the outage is reported", || context.read_audit().has_kind("escalated"));
        claude.api.set_default_response(ApiResponse::from_text("Done."));
        assert_eq!(
            wait_for_recovery(context, 1)[..4],
            ["nudge", "respawn-trial", "respawn-reopen", "nudge"],
            "{message}"
        );
        assert_eq!(claude.read_session_file()["sessionId"], conversation);
        assert!(context.read_audit().list_notifications()[0].contains(&message), "{:#?}", context.read_audit());
        let mut histories = Vec::from_iter(claude.api.list_requests().iter().map(MockRequest::format_messages));
        let trial = histories.iter().find(|history| history.contains("only tests whether")).unwrap();
        assert!([INITIAL_PROMPT, &message, "Resume the mission"].iter().all(|text| !trial.contains(text)), "{trial}");
        assert!(histories.pop().unwrap().contains(&format!("\"text\":\"{POISON_REPLY}")));

        claude.wait_until_idle();
        claude.api.reject_histories_containing(&format!("\"text\":\"{POISON_REPLY}"), &message);
        claude.submit_prompt("Now the printer");
        let expected_actions = ["nudge", "respawn-trial", "respawn-reopen", "respawn-rewind", "respawn-fresh"];
        assert_eq!(wait_for_recovery(context, 2), expected_actions, "{message}");
        let handoff = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(
            [INITIAL_PROMPT, "> Now the lexer", "> Now the printer"].iter().all(|text| handoff.contains(text)),
            "{handoff}"
        );
    });
}

#[test]
fn codex_keeps_its_conversation_through_an_outage_and_loses_a_bad_history() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        context.write_rules("soon", &format!("{SHORT_RETRIES}{SHORT_WATCH}"));
        let message = generate_words(&mut Rng::new(), 6);
        let responses = vec![OtherClientResponse::Reply("Begun.")];
        let codex = OtherClientKind::Codex.start(fixture, false, INITIAL_PROMPT, responses);
        codex.wait_until_idle_after("Begun.");

        codex.queue_responses((0..3).map(|_| OtherClientResponse::Error(message.clone())));
        codex.queue_responses([OtherClientResponse::Reply(POISON_REPLY)]);
        codex.submit_prompt("Now the lexer");
        assert_eq!(wait_for_recovery(context, 1), ["nudge", "respawn-trial", "respawn-reopen"], "{message}");
        assert!(has_model_text(&codex.list_histories().pop().unwrap(), "Begun."));

        codex.wait_until_idle_after(POISON_REPLY);
        codex.set_poison_message(&message);
        codex.submit_prompt("Now the printer");
        let expected_actions = ["nudge", "respawn-trial", "respawn-reopen", "respawn-fresh"];
        assert_eq!(wait_for_recovery(context, 2), expected_actions, "{message}");
        assert!(!context.read_audit().has_kind("escalated"));
        let handoff = codex.list_histories().pop().unwrap().to_string();
        assert!(
            [INITIAL_PROMPT, "> Now the lexer", "> Now the printer"].iter().all(|text| handoff.contains(text)),
            "{handoff}"
        );
    });
}

#[test]
fn an_autonomous_claude_is_nudged_until_it_asks_a_question() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("soon", &format!("[let]\nunfinished_after = '1s'\nquestion_after = '1s'\n{SHORT_WATCH}"));
        let claude = fixture.start_claude_with_up("api", &["--autonomous"]);
        let truncated = (1..=3).map(|index| ApiResponse::TruncatedReply(format!("Part {index} of a list")));
        claude.api.queue_responses([ApiResponse::from_text("The lexer is ported. Next I will port the parser.")]);
        claude.api.queue_responses(truncated.chain([ApiResponse::Hang]));
        claude.api.queue_responses([
            ApiResponse::from_bash_command("touch parser"),
            ApiResponse::from_text("The parser is ported. Shall I continue?"),
            ApiResponse::from_text("Should the printer use tabs or spaces?"),
        ]);
        claude.submit_prompt(INITIAL_PROMPT);

        context.wait_until("the question is reported", || context.read_audit().has_kind("escalated"));

        let audit = context.read_audit();
        let expected = "api has stopped, and asks for an answer. “Should the printer use tabs or spaces?”";
        assert_eq!(audit.list_notifications(), [expected]);
        assert_eq!(audit.filter_by_rule("loop").list_actions(), ["interrupt", "nudge-looping"]);
        let history = claude.api.list_requests().pop().unwrap().format_messages();
        for cause in ["announces a step that was not taken", "only asks whether to continue"] {
            assert_eq!(history.matches(cause).count(), 1, "{history}");
        }
    });
}
