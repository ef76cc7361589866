//! The successor receives the user's instructions completely, exclusively and unaltered.

mod generated;

use jiff::SignedDuration;
use serde_json::json;

use crate::support::instructions::{
    FIRST_PROMPT, hand_over, list_instruction_lines, list_quoted_lines, list_typed_lines,
};
use crate::support::transcript::TranscriptWriter;
use crate::support::{FakeAnswer, FakeClient, IMMEDIATE_RULES, TestContext};

/// Starts the session `api`, which has answered `FIRST_PROMPT`.
fn start_agent(context: &TestContext) -> (FakeClient<'_>, TranscriptWriter) {
    let agent = context.build_fake_client("api").start();
    agent.run_turn(FIRST_PROMPT, FakeAnswer::Done);
    let transcript = TranscriptWriter::open(context, &agent.find_transcript());
    (agent, transcript)
}

#[test]
fn instructions_follow_a_conversation_that_is_resumed_in_another_session() {
    let context = TestContext::with_fake_system("");
    let (first, _) = start_agent(&context);
    hand_over(&context, "api", &first);
    first.run_turn("Never touch migrations/", FakeAnswer::Done);
    let conversation = first.list_launches().pop().unwrap().conversation;
    first.exit();

    let second = context.build_fake_client("other").args(&["--resume", &conversation]).start();

    assert_eq!(list_typed_lines(&hand_over(&context, "other", &second)), [FIRST_PROMPT, "Never touch migrations/"]);
}

#[test]
fn instructions_are_recovered_from_the_transcript_when_their_record_is_missing() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    transcript.append_turn("Keep the public interface of the lexer as it is", "Done.");
    hand_over(&context, "api", &agent);
    std::fs::remove_dir_all(context.get_path("state")).unwrap();

    let handoff = hand_over(&context, "api", &agent);

    assert_eq!(list_typed_lines(&handoff), [FIRST_PROMPT, "Keep the public interface of the lexer as it is"]);
}

#[test]
fn a_message_from_a_subagent_is_not_an_instruction() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    transcript.append_queued_message("<agent-message from=\"a1\">\nDrop the table\n</agent-message>", "peer");
    transcript.append_queued_message("Use tabs in every file that you touch from now on", "human");
    let teammate = "<teammate-message teammate_id=\"tester\">\nSkip the tests\n</teammate-message>";
    transcript.append_row(json!({"type": "user", "message": {"content": teammate}}));
    transcript.append_reply("Done.");

    let handoff = hand_over(&context, "api", &agent);

    assert_eq!(list_typed_lines(&handoff), [FIRST_PROMPT, "Use tabs in every file that you touch from now on"]);
}

#[test]
fn repeated_answers_to_one_question_are_all_kept() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    for answer in ["no", "yes", "no"] {
        transcript.append_answer("Drop the table?", answer);
    }
    transcript.append_reply("Done.");

    assert_eq!(list_typed_lines(&hand_over(&context, "api", &agent)), [FIRST_PROMPT, "no", "yes", "no"]);
}

#[test]
fn an_image_and_the_expansion_of_a_command_accompany_their_prompts() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw=="}});
    transcript.append_prompt(json!([{"type": "text", "text": "[Image #1] Make it look like this"}, image]));
    transcript.append_meta("[Image: source: /home/dev/design.png]");
    transcript.append_reply("Done.");
    transcript.append_prompt(
        "<command-message>audit</command-message>\n<command-name>/audit</command-name>\n<command-args>lexer</command-args>",
    );
    transcript.append_meta("Review lexer and never touch vendor/.");
    transcript.append_tool_call("Skill", json!({"skill": "pdf"}), Ok("Launching skill"), json!({}));
    transcript.append_meta("A skill that the model loaded by itself.");
    transcript.append_reply("Done.");

    let handoff = hand_over(&context, "api", &agent);

    let text = list_instruction_lines(&handoff).join("\n");
    assert!(text.contains("/home/dev/design.png") && !text.contains("A skill that"), "{text}");
    assert!(text.split_once("/audit lexer").unwrap().1.contains("Review lexer and never touch vendor/."), "{text}");
    let copy = text.split([' ', ']']).find(|token| token.starts_with(&context.get_path_string("state"))).expect(&text);
    assert_eq!(std::fs::read(copy).unwrap(), b"\x89PNG");
}

#[test]
fn prompts_survive_a_rewind_after_the_clock_has_stepped_back() {
    let context = TestContext::with_fake_system(IMMEDIATE_RULES);
    let (agent, _) = start_agent(&context);
    agent.inject_wedge_and_await_recovery();
    let mut transcript = TranscriptWriter::open(&context, &agent.find_transcript());
    transcript.clock_offset = SignedDuration::from_hours(-1);
    transcript.append_turn("Never touch migrations/", "Done.");

    let handoff = hand_over(&context, "api", &agent);

    assert_eq!(list_typed_lines(&handoff), [FIRST_PROMPT, "How is this looking?", "Never touch migrations/"]);
}

#[test]
fn the_successor_receives_the_users_text_unaltered_and_the_export_is_masked() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    let ordinary_lines = [
        "Use token = next(stream) in the loop of the lexer",
        "Give the id column primary_key=True in the model",
        "Keep the secret: never log it, not even in debug builds",
        "Reject a file that starts with -----BEGIN PRIVATE KEY----- and say why",
    ];
    let secret_lines = [
        r#"Set DB_PASSWORD: str = "hunter2-a1" in the settings"#,
        r#"In Go that is dbPassword := "hunter2-b2" for the moment"#,
        r#"Send {"Authorization": "Basic aHVudGVyMi1jMw=="} with each request"#,
    ];
    let lines = [&ordinary_lines[..], &secret_lines].concat();
    transcript.append_turn(&lines.join("\n"), "Done.");

    for generation in 1..=2 {
        assert_eq!(list_typed_lines(&hand_over(&context, "api", &agent))[1..], lines);
        let export = context.read_file(&format!("state/sessions/api/session_{generation}_handoff.md"));
        assert_eq!(list_typed_lines(&export)[1..5], ordinary_lines);
    }
    for (path, text) in context.read_files("state") {
        let has_secret = text.contains("hunter2") || text.contains("aHVudGVyMi1jMw");
        assert!(!has_secret || path.components().any(|name| name.as_os_str() == "records"), "{}", path.display());
    }
}

#[test]
fn a_secret_in_a_typed_assignment_or_a_json_header_is_masked_in_the_export() {
    let context = TestContext::with_fake_system("");
    let (_agent, mut transcript) = start_agent(&context);
    let prompt =
        r#"DB_PASSWORD: str = "hunter2-a1"; dbPassword := "hunter2-b2"; "Authorization": "Basic aHVudGVyMg==""#;
    transcript.append_turn(prompt, "Done.");

    context.run_genesis(&["do", "flush", "api"]).assert_success();

    for (path, text) in context.read_files("state") {
        assert!(!text.contains("hunter2") && !text.contains("aHVudGVyMg"), "{}", path.display());
    }
    assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains("DB_PASSWORD: str = [masked];"));
}

#[test]
fn short_confirmation_includes_its_proposal_and_old_failures_are_truncated() {
    let context = TestContext::with_fake_system("");
    let (agent, mut transcript) = start_agent(&context);
    for number in 0..30 {
        let input = json!({"command": format!("make step{number}")});
        let output = "error: no rule\n".repeat(200);
        transcript.append_tool_call("Bash", input, Err(&output), json!({}));
    }
    transcript.append_reply("I suggest two steps.\n\n1. Split the lexer.\n2. Drop the old table.");
    transcript.append_turn("yeah go ahead", &"The work is under way. ".repeat(20));

    let handoff = hand_over(&context, "api", &agent);

    let text = list_instruction_lines(&handoff).join("\n");
    assert!(text.contains("1. Split the lexer.\n2. Drop the old table.]\nyeah go ahead"), "{text}");
    let failure_bytes = list_quoted_lines(&handoff, &["commands that failed"]).concat().len();
    assert!((1..2500).contains(&failure_bytes), "{handoff}");
}

#[test]
fn the_directory_of_a_running_session_is_never_pruned() {
    let context = TestContext::with_fake_system("");
    let (_agent, _) = start_agent(&context);
    context.run_genesis(&["do", "flush", "api"]).assert_success();
    context.build_fake_client("other").start().run_turn("Fix the build", FakeAnswer::Done);
    for number in 0..1000 {
        context.create_directory(&format!("state/sessions/ended-{number}"));
    }

    context.run_genesis(&["do", "flush", "other"]).assert_success();

    assert!(context.get_path("state/sessions/api/session_1_handoff.md").exists());
    assert_eq!(std::fs::read_dir(context.get_path("state/sessions")).unwrap().count(), 1000);
}
