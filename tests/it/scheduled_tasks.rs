//! The fact `session.scheduled`: whether the client has a scheduled task.

use serde_json::{Value, json};

use crate::support::{FakeAnswer, TestContext};

fn build_cron_create_row() -> String {
    let message = json!({"content": [{"type": "tool_result", "tool_use_id": "toolu_1"}]});
    let outcome = json!({"id": "ad63131b", "humanSchedule": "Every day at 3:07 AM", "recurring": true});
    format!("{}\n", json!({"type": "user", "message": message, "toolUseResult": outcome}))
}

#[test]
fn a_long_transcript_is_searched_over_several_passes() {
    let context = TestContext::with_tmux();
    context.write_rules("small", "[agent.claude.records]\nscan_bytes = 10_000");
    let build_filler_row = |byte_count| format!("{}\n", json!({"type": "progress", "data": "x".repeat(byte_count)}));
    let sessions = [("booked", build_cron_create_row()), ("free", String::new())].map(|(name, row)| {
        let agent = context.build_fake_client(name).start();
        agent.run_turn("Go on", FakeAnswer::Done);
        let latest = std::fs::read_to_string(agent.find_transcript()).unwrap();
        std::fs::write(
            agent.find_transcript(),
            [build_filler_row(25_000), row, build_filler_row(900).repeat(40), latest].concat(),
        )
        .unwrap();
        name
    });
    let read_scheduled = || sessions.map(|name| context.read_facts(name)["session.scheduled"].as_bool());

    context.run_tick();
    assert_eq!(read_scheduled(), [None, None]);

    context
        .tick_until("`session.scheduled` is known for both sessions", || read_scheduled().iter().all(Option::is_some));
    assert_eq!(read_scheduled(), [Some(true), Some(false)]);
}

#[test]
fn check_reads_scheduled_from_a_saved_transcript() {
    let context = TestContext::new();
    for (transcript, expected) in [(build_cron_create_row(), true), (String::new(), false)] {
        context.write_file("saved.jsonl", transcript);
        let report =
            context.run_genesis(&["check", "--transcript", "saved.jsonl", "--json"]).assert_success().parse_json();
        assert_eq!(report["sessions"][0]["facts"]["session.scheduled"], expected);
    }
}

#[test]
fn scheduled_is_false_in_a_new_conversation_and_unknown_without_client_files() {
    let context = TestContext::with_fake_system("");
    let _new = context.build_fake_client("new").start();
    let _screen_only = context.build_fake_client("blind").screen_only().start();
    assert_eq!(
        (&context.read_facts("new")["session.scheduled"], &context.read_facts("blind")["session.scheduled"]),
        (&json!(false), &Value::Null)
    );

    for (jobs, expected) in [("{\"tasks\": []}", json!(false)), ("{\"tasks\": [{}]}", json!(true)), ("{", Value::Null)]
    {
        context.write_file("project/.claude/scheduled_tasks.json", jobs);
        assert_eq!(context.read_facts("new")["session.scheduled"], expected, "{jobs}");
    }
}
