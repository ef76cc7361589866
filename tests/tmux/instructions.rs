//! The successor receives the user's instructions completely, exclusively and unaltered.

use serde_json::json;

use crate::support::instructions::{
    FIRST_PROMPT, hand_over, list_instruction_lines, list_quoted_lines, list_typed_lines,
};
use crate::support::process::Signal;
use crate::support::transcript::{TranscriptWriter, generate_id};
use crate::support::{
    FakeAnswer, FakeCommand, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, RESTART_RULES, TestContext, get_fixture_path,
};

#[test]
fn a_prompt_on_an_abandoned_branch_is_omitted_after_a_compaction() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn(FIRST_PROMPT, FakeAnswer::Done);
    let mut transcript = TranscriptWriter::open(&context, &agent.find_transcript());
    let fork_id = transcript.parent_id.clone();
    transcript.append_turn("Delete the backups", "The backups are next.");
    transcript.parent_id = fork_id;
    transcript.append_compaction();

    agent.fire_hook("SessionStart", json!({"source": "compact"}));

    let recovery_context = agent.list_injected_contexts("SessionStart").concat();
    assert_eq!(list_typed_lines(&recovery_context), [FIRST_PROMPT]);
    assert!(!recovery_context.contains("backups"), "{recovery_context}");
}

#[test]
fn a_prompt_that_was_queued_at_a_crash_is_delivered_once() {
    let context = TestContext::with_rules(LIVE_RULES);
    let agent = context.build_fake_client("api").start_with_up(&["claude"]);
    agent.run_turn(FIRST_PROMPT, FakeAnswer::Busy);
    let mut transcript = TranscriptWriter::open(&context, &agent.find_transcript());
    let withdrawn_id = generate_id();
    transcript.append_queue_operation("enqueue", Some("Drop every table"), Some(&withdrawn_id));
    transcript.append_queue_operation("popAll", Some("Drop every table"), Some(&withdrawn_id));
    transcript.append_queue_operation("enqueue", Some("But keep that table"), Some(&generate_id()));
    context.run_tick();

    agent.terminate_with(Signal::KILL);
    context.tick_until_audited("api", "recovered");

    let prompt = agent.wait_for_first_prompt(1);
    assert!(prompt.contains("\n> But keep that table") && !prompt.contains("Drop every table"), "{prompt}");
    assert_eq!(list_typed_lines(&hand_over(&context, "api", &agent)), [FIRST_PROMPT, "But keep that table"]);
}

#[test]
fn a_prompt_argument_survives_a_crash_before_it_is_recorded() {
    let context = TestContext::with_rules(LIVE_RULES);
    let lines: Vec<String> = (1..=60).map(|number| format!("Requirement {number}: keep the position")).collect();
    let agent = context.build_fake_client("api").start_with_up(&["claude", &lines.join("\n")]);
    context.run_tick();
    std::fs::remove_file(agent.find_transcript()).unwrap();

    agent.terminate_with(Signal::KILL);
    context.tick_until_audited("api", "acted");

    let prompt = agent.wait_for_first_prompt(1);
    assert_eq!(list_instruction_lines(&prompt), lines);
    assert!(prompt.contains("carry on with the task"), "{prompt}");
}

#[test]
fn an_agent_with_a_prompt_of_its_own_does_not_take_over_a_crashed_session() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{IMMEDIATE_RULES}{RESTART_RULES}[action.respawn-rewind]\nrestart = true"));
    let running = context.build_fake_client("running").with_hooks().start();
    let crashed = context.build_fake_client("api").launcher(PaneLauncher::Script).with_hooks().start();
    crashed.run_turn("Never touch migrations/", FakeAnswer::Done);
    crashed.inject_wedge();
    context.tick_until_audited("api", "failed");
    crashed.exit();

    let unrelated = context.build_fake_client("unrelated").with_hooks().args(&["Summarise the README"]).start();
    running.run_command(FakeCommand::FireHook("SessionStart".into(), json!({"source": "clear"})));
    let restarted = context.build_fake_client("restarted").with_hooks().start();

    assert_eq!([unrelated, running].map(|agent| agent.list_injected_contexts("SessionStart").concat()), ["", ""]);
    assert!(restarted.list_injected_contexts("SessionStart").concat().contains("> Never touch migrations/"));
}

#[test]
fn handoff_lists_a_codex_command_for_restart_only_if_it_was_running() {
    let context = TestContext::with_tmux();
    // With this table, the fake client has Claude Code's screen and Codex's transcript format.
    context.write_rules("format", "[agent.claude.records]\nformat = 'codex'");
    let report =
        std::fs::read_to_string(get_fixture_path("reports/codex-finished-command-in-handoff/transcript.jsonl"));
    let mut rollout = report.unwrap();
    let mut append = |kind: &str, payload: serde_json::Value| {
        rollout += &format!("{}\n", json!({"timestamp": "2027-01-02T00:51:00Z", "type": kind, "payload": payload}));
    };
    for (id, command, status) in
        [("3", "cargo test", "Process exited with code 101"), ("4", "./deploy", "Process running with session ID 12")]
    {
        let arguments = json!({"cmd": command}).to_string();
        let call = json!({"type": "function_call", "name": "exec_command", "call_id": id, "arguments": arguments});
        append("response_item", call);
        let output = format!("Wall time: 1 seconds\n{status}\nOutput:\nthe output");
        append("response_item", json!({"type": "function_call_output", "call_id": id, "output": output}));
    }
    append("event_msg", json!({"type": "patch_apply_end", "success": true, "changes": {"/home/dev/lexer.rs": {}}}));
    let agent = context.build_fake_client("api").with_hooks().start();
    let path = context.write_file("rollout.jsonl", rollout);

    agent.fire_hook("SessionStart", json!({"source": "compact", "transcript_path": path}));

    let handoff = agent.list_injected_contexts("SessionStart").concat();
    assert_eq!(list_quoted_lines(&handoff, &["Start or schedule again", "still runs"]), [""; 0], "{handoff}");
    assert_eq!(list_typed_lines(&handoff), ["Fix the parser", "Run the tests"]);
    assert_eq!(list_quoted_lines(&handoff, &["Files changed"]), ["/home/dev/lexer.rs"]);
    assert_eq!(list_quoted_lines(&handoff, &["commands that failed"]), ["$ cargo test", "the output"]);
    assert_eq!(list_quoted_lines(&handoff, &["status is unknown"]), ["[4] ./deploy"]);
}
