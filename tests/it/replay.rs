//! `genesis replay`: running the rules over past transcripts.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestContext, WEDGE_ERROR, get_fixture_path};

fn list_rule_ids(firings: &Value) -> Vec<&str> {
    firings.as_array().into_iter().flatten().map(|firing| firing["rule"].as_str().unwrap()).collect()
}

/// Returns a transcript that wedges 10 minutes after `started_at`, and gets its next reply two hours later.
fn build_wedged_transcript(started_at: jiff::Timestamp) -> String {
    let to_timestamp = |minutes| started_at + jiff::SignedDuration::from_mins(minutes);
    let build_prompt = |minutes| json!({"type": "user", "timestamp": to_timestamp(minutes), "message": {"role": "user", "content": "Go on"}});
    let build_message = |text| json!({"role": "assistant", "model": "m", "stop_reason": "end_turn", "content": [{"type": "text", "text": text}]});
    let error = json!({"type": "assistant", "timestamp": to_timestamp(10), "isApiErrorMessage": true, "error": "unknown", "message": build_message(WEDGE_ERROR)});
    let reply = json!({"type": "assistant", "timestamp": to_timestamp(130), "message": build_message("Done.")});
    [build_prompt(9), error, build_prompt(129), reply].map(|row| format!("{row}\n")).concat()
}

#[test]
fn replay_detects_a_wedge_in_each_wedged_recording_and_in_no_decoy() {
    let context = TestContext::new();
    let labels = fs::read_to_string(get_fixture_path("recordings/labels.tsv")).unwrap();
    let mut wedge_count = 0;
    for row in labels.lines().skip(1).map(|row| row.split('\t').collect::<Vec<_>>()) {
        let transcript = get_fixture_path("recordings").join(row[0]).with_file_name("transcript.jsonl");
        if transcript.exists() && (row[4] == "poisoned" || row[0].contains("decoy") || row[0].contains("healed")) {
            let report = context
                .run_genesis(&["replay", "--json", "--agent", row[1], transcript.to_str().unwrap()])
                .assert_success()
                .parse_json();
            // Some decoys were recorded after a real wedge had recovered, so only later firings count.
            let stalls = &report["transcripts"][0]["stalls"];
            let firings = &report["transcripts"][0]["fired"];
            let parse_timestamp = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            let recovered_stalls = stalls.as_array().into_iter().flatten().filter(|stall| stall["recovered"] == true);
            let recovered_at = recovered_stalls
                .map(|stall| {
                    parse_timestamp(&stall["from"])
                        + jiff::SignedDuration::from_secs(stall["seconds"].as_i64().unwrap())
                })
                .max();
            let has_fired = firings
                .as_array()
                .into_iter()
                .flatten()
                .any(|firing| firing["rule"] == "wedge" && Some(parse_timestamp(&firing["at"])) > recovered_at);
            assert_eq!(has_fired, row[4] == "poisoned", "{}", row[0]);
            wedge_count += usize::from(has_fired);
        }
    }
    assert!(wedge_count >= 15, "{wedge_count}");
    assert!(!context.get_path("state").exists());
}

const WORK_RULE_IDS: [&str; 4] = ["loop", "unfinished", "cost-cap", "login-renewed"];

#[test]
fn no_recording_triggers_the_loop_or_unfinished_rules() {
    let context = TestContext::new();
    let files =
        walkdir::WalkDir::new(get_fixture_path("recordings")).into_iter().flatten().map(|entry| entry.into_path());
    let files: Vec<String> =
        files.filter(|path| path.ends_with("transcript.jsonl")).map(|path| path.display().to_string()).collect();
    for agent in ["claude", "codex", "gemini"] {
        let agent_files =
            files.iter().map(String::as_str).filter(|path| path.contains(&format!("recordings/{agent}-")));
        let report = context
            .run_genesis(&Vec::from_iter(["replay", "--json", "--agent", agent].into_iter().chain(agent_files)))
            .parse_json();
        let transcripts = report["transcripts"].as_array().unwrap();
        assert!(transcripts.len() > 2, "{report}");
        for transcript in transcripts {
            assert!(
                list_rule_ids(&transcript["fired"]).iter().all(|rule| !WORK_RULE_IDS.contains(rule)),
                "{transcript}"
            );
        }
    }
}

#[test]
fn replay_detects_a_short_loop_and_a_long_stop_with_open_tasks() {
    let context = TestContext::new();
    let started_at = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24);
    let replay_tool_calls = |calls: Vec<(&str, Value)>| {
        let format_row = |seconds: usize, kind: &str, content: Value| {
            let timestamp = started_at + jiff::SignedDuration::from_secs(seconds as i64);
            format!(
                "{}\n",
                json!({"type": kind, "timestamp": timestamp, "message": {"model": "m", "content": content}})
            )
        };
        let mut rows = format_row(0, "user", json!("Port the parser"));
        for (number, (tool, input)) in calls.into_iter().enumerate() {
            let id = number.to_string();
            rows += &format_row(
                number * 4 + 2,
                "assistant",
                json!([{"type": "tool_use", "id": id, "name": tool, "input": input}]),
            );
            rows += &format_row(
                number * 4 + 4,
                "user",
                json!([{"type": "tool_result", "tool_use_id": id, "content": "no"}]),
            );
        }
        rows += &(format_row(70, "assistant", json!("So much for now.")) + &format_row(30_000, "user", json!("And?")));
        context.write_file("t.jsonl", rows);
        list_rule_ids(&context.run_genesis(&["replay", "--autonomous", "--json", "t.jsonl"]).assert_success().parse_json()["transcripts"][0]["fired"]).join(" ")
    };
    let build_todo_call = |status| vec![("TodoWrite", json!({"todos": [{"content": "Lexer", "status": status}]}))];

    assert_eq!(replay_tool_calls(vec![("Bash", json!({"command": "make"})); 15]), "loop");
    assert_eq!(replay_tool_calls(vec![("Bash", json!({"command": "sleep 3; make"})); 15]), "");
    assert_eq!(
        (replay_tool_calls(build_todo_call("pending")), replay_tool_calls(build_todo_call("completed"))),
        ("unfinished".into(), "".into())
    );
}

#[test]
fn a_turn_lacks_its_reply_only_if_neither_text_nor_a_plan_follows() {
    let context = TestContext::new();
    let replay_rows = |agent: &str, rows: Vec<&Value>| {
        let format_row = |(minutes, row): (i64, &Value)| {
            let mut row = row.clone();
            row["timestamp"] = json!(jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_mins(minutes));
            format!("{row}\n")
        };
        context.write_file("t.jsonl", String::from_iter((1..).zip(rows).map(format_row)));
        let output = context.run_genesis(&["replay", "--autonomous", "--json", "--agent", agent, "t.jsonl"]);
        list_rule_ids(&output.assert_success().parse_json()["transcripts"][0]["fired"]).join(" ")
    };

    let prompt = json!({"type": "user", "message": {"content": "Port the parser"}});
    let [thinking, text] = [json!({"type": "thinking", "thinking": "Hm"}), json!({"type": "text", "text": "Done."})]
        .map(|block| json!({"type": "assistant", "message": {"model": "m", "stop_reason": "end_turn", "content": [block]}}));
    assert_eq!(replay_rows("claude", vec![&prompt, &thinking]), "early-stop");
    assert_eq!(replay_rows("claude", vec![&prompt, &thinking, &text]), "");

    let [start, call, result, plan, end] = [
        ("event_msg", json!({"type": "task_started"})),
        ("response_item", json!({"type": "function_call", "name": "shell", "call_id": "1", "arguments": "{}"})),
        ("response_item", json!({"type": "function_call_output", "call_id": "1", "output": "ok"})),
        ("event_msg", json!({"type": "item_completed", "item": {"type": "Plan", "text": "Port the lexer first."}})),
        ("event_msg", json!({"type": "task_complete", "last_agent_message": null})),
    ]
    .map(|(kind, payload)| json!({"type": kind, "payload": payload}));
    assert_eq!(replay_rows("codex", vec![&start, &call, &result, &end]), "early-stop");
    assert_eq!(replay_rows("codex", vec![&start, &call, &result, &plan, &end]), "");
}

#[test]
fn replay_defaults_to_recent_transcripts_and_reports_stall_durations() {
    let context = TestContext::new();
    let days_ago = |days: i64| jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    let started_at = days_ago(2);
    context.write_file("home/.claude/projects/api/recent.jsonl", build_wedged_transcript(started_at));
    context.write_file("home/.claude/projects/api/old.jsonl", build_wedged_transcript(days_ago(40)));
    context.write_file("home/.claude/projects/api/recent/subagents/a.jsonl", build_wedged_transcript(started_at));

    let report = context.run_genesis(&["replay", "--json"]).assert_success().parse_json();

    let [transcript] = &report["transcripts"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((list_rule_ids(&transcript["fired"]), &transcript["stuck_seconds"]), (vec!["wedge"], &json!(7200)));
    assert_eq!(transcript["fired"][0]["at"], json!(started_at + jiff::SignedDuration::from_secs(600)));
    assert!(
        context.run_genesis(&["replay", "--since", "60d"]).assert_success().stdout.contains("2 stalls, stuck for 4h")
    );
}

#[test]
fn replay_against_shows_the_difference_between_rule_sets() {
    let context = TestContext::new();
    context.write_file("t.jsonl", build_wedged_transcript(jiff::Timestamp::now()));
    context.write_file(
        "edit/mine.toml",
        "rule.wedge.enabled = false\nrule.mine = { when = 'error.age > 1h', do = ['flush'] }",
    );

    let report = context.run_genesis(&["replay", "t.jsonl", "--against", "edit"]).assert_success().stdout;

    assert!(report.contains("- wedge") && report.contains("+ mine"), "{report}");
}

#[test]
fn replay_rejects_a_file_that_is_not_a_transcript() {
    let context = TestContext::new();
    context.write_file("notes.jsonl", "hello\n");
    assert!(
        context.run_genesis(&["replay", "notes.jsonl"]).assert_exit_code(2).stdout.contains("notes.jsonl has no turn")
    );
}
