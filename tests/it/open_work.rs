//! Screens and transcripts on which `unfinished` must not type: stale tasks, and dialogs above the input box.

use serde_json::{Value, json};

use crate::support::{FakeAnswer, TestContext, get_fixture_path};

fn read_facts(agent: &str, screen: &str, transcript: Option<&str>) -> Value {
    let context = TestContext::new();
    context.write_file("screen.txt", screen);
    let mut args = vec!["check", "--json", "--agent", agent, "--screen", "screen.txt"];
    if let Some(transcript) = transcript {
        context.write_file("transcript.jsonl", transcript);
        args.extend(["--transcript", "transcript.jsonl"]);
    }
    context.run_genesis(&args).assert_success().parse_json()["sessions"][0]["facts"].take()
}

fn read_fixture(path: &str) -> String {
    std::fs::read_to_string(get_fixture_path(path)).unwrap()
}

fn count_open_tasks(agent: &str, screen: &str, rows: &[Value]) -> Value {
    let mut transcript = String::new();
    for (index, row) in rows.iter().enumerate() {
        let mut row = row.clone();
        row["timestamp"] = json!(format!("2027-01-02T00:50:{index:02}.000Z"));
        transcript += &format!("{row}\n");
    }
    read_facts(agent, screen, Some(&transcript))["session.tasks_open"].take()
}

fn draw_claude_screen(output: &str) -> String {
    let border = "─".repeat(60);
    format!("{output}\n{border}\n❯\u{a0}\n{border}\n  ? for shortcuts\n")
}

#[test]
fn a_codex_plan_expires_with_the_next_user_prompt() {
    let screen = read_fixture("reports/codex-stale-plan/screen.txt");
    let transcript = read_fixture("reports/codex-stale-plan/transcript.jsonl");
    let count_tasks = |transcript: &str| read_facts("codex", &screen, Some(transcript))["session.tasks_open"].take();
    assert_eq!(count_tasks(&transcript), 0);

    let nudged =
        transcript.replace("Leave the lexer", "[genesis] Leave").replace("Which command", "<environment_context>");
    assert_eq!(count_tasks(&nudged), 1, "neither a nudge nor the client's own context is a user prompt");
}

#[test]
fn a_claude_task_counts_only_if_it_was_created_or_updated_since_the_last_user_prompt() {
    let build_prompt = |text: &str| json!({"type": "user", "message": {"content": text}});
    let build_task_creation = |id: &str| {
        let result = json!([{"type": "tool_result", "tool_use_id": id, "content": "Task created"}]);
        json!({"type": "user", "message": {"content": result}, "toolUseResult": {"task": {"id": id, "subject": id}}})
    };
    let update = json!({"type": "assistant", "message": {"model": "claude-opus-4-6", "content": [
        {"type": "tool_use", "id": "u", "name": "TaskUpdate", "input": {"taskId": "1", "status": "in_progress"}},
    ]}});
    let rows = [
        build_prompt("Plan the work"),
        build_task_creation("1"),
        build_task_creation("2"),
        build_prompt("[genesis] Carry on"),
        build_prompt("Do something else"),
        build_task_creation("3"),
        update,
    ];
    // The client keeps the stale tasks on the screen.
    let screen = draw_claude_screen("● Done.\n\n✻ Brewed for 4s\n\n  ◻ 1\n  ◻ 2\n");
    for (row_count, expected) in [(3, 2), (4, 2), (5, 0), (6, 1), (7, 2)] {
        assert_eq!(count_open_tasks("claude", &screen, &rows[..row_count]), expected, "after {row_count} rows");
    }
    assert_eq!(
        read_facts("claude", &screen, None)["session.tasks_open"],
        Value::Null,
        "a screen alone cannot tell whether a task is stale"
    );
}

#[test]
fn a_gemini_todo_list_expires_with_the_next_user_prompt() {
    let build_prompt = |text: &str| json!({"type": "user", "content": text});
    let todos = json!({"type": "gemini", "model": "gemini-3", "content": "", "toolCalls": [
        {"id": "t", "name": "write_todos", "status": "success", "args": {"todos": [{"description": "Lexer"}]}},
    ]});
    let rows = [build_prompt("Plan the work"), todos.clone(), build_prompt("Do something else"), todos];
    let screen = read_fixture("recordings/gemini-0.72.0/idle_after_reply/w80.ansi");
    for (row_count, expected) in [(2, 1), (3, 0), (4, 1)] {
        assert_eq!(count_open_tasks("gemini", &screen, &rows[..row_count]), expected, "after {row_count} rows");
    }
}

#[test]
fn a_dialog_above_the_input_box_is_a_dialog_unless_it_is_quoted() {
    const TURN: &str = "❯ Run the tests\n\n● The tests pass.\n\n✻ Brewed for 4s\n\n";
    const MENU: &str = "  Enable the new feature?\n\n  ❯ 1. Yes\n    2. Not now\n";
    const HINT: &str = "\n  Enter to confirm · Esc to cancel\n";
    let border = "─".repeat(60);
    for (output, expected) in [
        (format!("{TURN}{border}\n{MENU}{HINT}"), "waiting"),
        (format!("{TURN}{border}\n{MENU}"), "waiting"),
        (format!("{TURN}{MENU}{HINT}"), "waiting"),
        (format!("{TURN}{border}\n  Install the plugin?\n\n  ❯ Yes\n    No\n{HINT}"), "waiting"),
        (format!("{TURN}╭────────╮\n│ Install it?\n│ ❯ 1. Yes\n│   2. No\n╰────────╯"), "waiting"),
        (format!("❯ Quote it\n\n● It says:\n{MENU}{HINT}\n✻ Brewed for 4s\n"), "idle"),
        (format!("❯ Quote it\n\n● It says:\n  {border}\n{MENU}{HINT}"), "idle"),
        (format!("{TURN}  ◻ Make Esc to cancel work\n"), "idle"),
        ("❯ 1. Fix the lexer\n  2. Add Esc to cancel\n  ⎿  API Error: 529 Overloaded\n".into(), "idle"),
    ] {
        assert_eq!(read_facts("claude", &draw_claude_screen(&output), None)["session.state"], expected, "{output}");
    }
}

#[test]
fn a_codex_overlay_is_a_dialog_wherever_it_covers_the_conversation() {
    let border = "─".repeat(60);
    let input_box = format!("\n{border}\n› Ask Codex to do anything\n{border}\n  GPT-6.3 Astra default · /project\n");
    let overlay = "› third         Enable full access?\n\n\
        • Permission s› 1. Yes, continue anyway\n                2. Cancel\n\n\
        › fourth        enter select · esc back\n\n• Done.\n\n  Worked for 1s • 13:32\n";
    let quotation = "› Quote it\n\n• It says:\n\n  › 1. Yes\n    2. Cancel\n\n  enter select · esc back\n\n  Worked for 1s • 13:32\n";
    for (output, expected) in [(overlay, "waiting"), (quotation, "idle")] {
        assert_eq!(read_facts("codex", &format!("{output}{input_box}"), None)["session.state"], expected, "{output}");
    }
}

#[test]
fn successor_inherits_only_current_tasks_and_they_expire() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    let create_task = |id: &str| {
        let result = json!([{"type": "tool_result", "tool_use_id": id, "content": "Task created"}]);
        let row = json!({
            "type": "user", "timestamp": context.now(), "message": {"content": result},
            "toolUseResult": {"task": {"id": id, "subject": id}},
        });
        crate::support::protocol::append_row(&agent.find_transcript(), &row);
    };
    for (prompt, task_id) in [("Plan the work", "1"), ("Do something else", "2")] {
        agent.run_turn(prompt, FakeAnswer::Busy);
        create_task(task_id);
        agent.run_command(crate::support::FakeCommand::FinishTurn(FakeAnswer::Done));
    }

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    context.run_tick();
    assert_eq!(context.read_facts("api")["session.tasks_open"], 1);

    agent.run_turn("Drop all of that", FakeAnswer::Done);
    context.run_tick();
    assert_eq!(context.read_facts("api")["session.tasks_open"], 0);
}
