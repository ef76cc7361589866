//! The passive actions: `flush`, `run` and `escalate`.

use serde_json::{Value, json};

use crate::support::actions::{declare_script_action, start_failing_agent};
use crate::support::{TestContext, process};

#[test]
fn flush_writes_the_handoff() {
    let context = TestContext::with_fake_system("");
    let agent = start_failing_agent(&context, "flush", "");

    context.tick_until_audited("api", "acted");

    let handoff = context.read_file("state/sessions/api/session_1_handoff.md");
    for expected in ["Make the tea", &format!("{}.jsonl", agent.list_launches()[0].conversation)] {
        assert!(handoff.contains(expected), "{expected:?} is missing from {handoff}");
    }
    agent.assert_untouched();
}

#[test]
fn failed_command_is_audited_with_its_stderr() {
    let context = TestContext::with_fake_system("");
    start_failing_agent(&context, "script", &declare_script_action(&context, "echo the kettle is broken >&2; exit 3"));

    context.tick_until_audited("api", "failed");

    let failure = context.read_audit().filter_by_kind("failed").0.remove(0);
    assert!(failure["detail"].as_str().unwrap().contains("the kettle is broken"), "{failure}");
}

#[test]
fn command_is_killed_at_its_timeout() {
    // A timeout that expires before the script has started its child proves nothing, so a longer one is tried.
    for timeout in ["1s", "10s", "1m"] {
        let context = TestContext::with_fake_system("");
        let action = declare_script_action(&context, "sleep 600 & echo $! > pid.new; mv pid.new pid; wait");
        start_failing_agent(&context, "script", &format!("{action}timeout = '{timeout}'"));

        context.tick_until_audited("api", "failed");

        if context.get_path("out/pid").exists() {
            let child_pid = context.read_file("out/pid").trim().parse().unwrap();
            return context.wait_until("the command's child has ended", || !process::is_alive(child_pid));
        }
    }
    panic!("the script did not start its child within a minute");
}

#[test]
fn handoff_lists_a_file_whose_tool_result_precedes_its_tool_call() {
    let context = TestContext::with_fake_system("");
    start_failing_agent(&context, "flush", "");
    let (transcript, later_rows) = context.read_files("home/.claude/projects").pop_first().unwrap();
    let result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "File created"});
    let call = json!({"type": "tool_use", "id": "toolu_1", "name": "Write", "input": {"file_path": "/src/kettle.rs"}});
    let build_row = |role: &str, block: Value| json!({"type": role, "message": {"role": role, "content": [block]}});
    std::fs::write(
        transcript,
        format!("{}\n{}\n{later_rows}", build_row("user", result), build_row("assistant", call)),
    )
    .unwrap();

    context.tick_until_audited("api", "acted");

    assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains("/src/kettle.rs"));
}
