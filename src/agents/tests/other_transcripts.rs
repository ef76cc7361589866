use super::*;
use crate::agents::codex::select_rollouts;
use crate::agents::handoff::HandoffSummary;
use crate::step::HookReply;

fn parse_agent_tail(agent: &str, rows: &str) -> TranscriptTail {
    read_tail(&RULES.agents[agent], &mut Cursor::new(rows)).unwrap()
}

fn summarize_transcript(agent: &str, rows: &str) -> HandoffSummary {
    HandoffSummary::default().extend(&RULES, &*find_client(&RULES.agents[agent]).unwrap(), rows.as_bytes()).unwrap()
}

fn build_codex_row(kind: &str, payload: Json) -> String {
    format!("{}\n", json!({"timestamp": "2027-01-02T08:00:00Z", "type": kind, "payload": payload}))
}

fn build_gemini_row(kind: &str, content: &str, calls: Json) -> String {
    let timestamp = "2027-01-02T08:00:00Z";
    let content = json!([{"text": content}]);
    format!("{}\n", json!({"timestamp": timestamp, "type": kind, "model": "m", "content": content, "toolCalls": calls}))
}

#[test]
fn every_labelled_screen_is_classified_correctly_with_its_transcript() {
    let mut checked_count = 0;
    for label in read_recording("labels.tsv").lines() {
        let [path, agent @ ("codex" | "gemini"), state, _, class, _] = label.split('\t').collect::<Vec<_>>()[..] else {
            continue;
        };
        let Ok(rows) = std::fs::read_to_string(get_recording_path(path).with_file_name("transcript.jsonl")) else {
            continue;
        };
        let screen = read_screen(&RULES.agents[agent], &read_recording(path));
        let tail = parse_agent_tail(agent, &rows);
        let evidence = SessionEvidence { screen: Some(&screen), tail: Some(&tail), ..SessionEvidence::default() };
        let facts = evaluate_evidence(&RULES, agent, evidence, &mut ErrorClassification::default()).facts;
        for (fact, expected) in [(Fact::State, state), (Fact::ErrorClass, class)] {
            let actual = facts[fact].to_string();
            assert!(
                expected == "*" || expected.split('|').any(|alternative| alternative == actual),
                "{path}: {actual}, not {expected}"
            );
        }
        assert!(state != "idle" || class == "*" || facts.has_value(Fact::ErrorVerified, class != "none"), "{path}");
        checked_count += 1;
    }
    assert!(checked_count >= 30, "only {checked_count} labelled screens have a transcript");
}

#[test]
fn codex_tail_has_the_error_and_context_usage_until_compaction() {
    let rows = read_recording("codex-0.177.4/resumed_no_prompt/transcript.jsonl");
    let tail = parse_agent_tail("codex", &rows);
    assert_eq!(
        (tail.context_tokens, tail.context_window, tail.model.as_deref()),
        (Some(20_000), Some(258_400), Some("gpt-5.2-codex"))
    );
    let failure = tail.failure.unwrap();
    assert_eq!((failure.code.as_deref(), failure.repeat_count), (Some("invalid_encrypted_content"), 2));

    let placeholder_usage =
        json!({"type": "token_count", "info": {"last_token_usage": {"input_tokens": 0, "total_tokens": 9}}});
    let rows = rows
        + &build_codex_row("compacted", json!({"message": "So far"}))
        + &build_codex_row("event_msg", placeholder_usage);
    assert_eq!(parse_agent_tail("codex", &rows).context_tokens, None);
    assert_eq!(summarize_transcript("codex", &rows).compaction_summary, ["So far"]);
}

#[test]
fn codex_summary_has_the_user_prompts_the_plan_and_the_files() {
    let item = |item: Json| build_codex_row("event_msg", json!({"type": "item_completed", "item": item}));
    let plan = json!({"plan": [{"step": "Lex", "status": "completed"}, {"step": "Parse", "status": "pending"}]});
    let rows = [
        build_codex_row(
            "response_item",
            json!({"type": "message", "role": "user", "content": [{"text": "# AGENTS.md"}]}),
        ),
        item(json!({"type": "UserMessage", "content": [{"text": format!("{} Go on", RULES.handoff.marker)}]})),
        item(json!({"type": "UserMessage", "content": [{"text": "Fix it"}]})),
        build_codex_row(
            "response_item",
            json!({"type": "function_call", "name": "update_plan", "arguments": plan.to_string()}),
        ),
        item(json!({"type": "FileChange", "status": "completed", "changes": {"a.rs": {}}})),
        item(json!({"type": "FileChange", "status": "declined", "changes": {"b.rs": {}}})),
    ];
    let summary = summarize_transcript("codex", &rows.concat());
    assert_eq!(list_texts(&summary), ["Fix it"]);
    assert_eq!([summary.tasks, summary.files], [["[pending] Parse"], ["a.rs"]]);
}

#[test]
fn gemini_rewritten_replies_count_once() {
    let todos = json!({"todos": [{"description": "Parse", "status": "pending"}]});
    let batch = |status| {
        let write = json!({"id": "1", "name": "write_file", "status": status, "args": {"file_path": "a.rs"}});
        build_gemini_row(
            "gemini",
            "",
            json!([write, {"id": "2", "name": "write_todos", "status": status, "args": todos}]),
        )
    };
    let prompts =
        ["<session_context>\nToday", "<hook_context>x", "Fix it"].map(|text| build_gemini_row("user", text, json!([])));
    let error_row = build_gemini_row("error", "Unknown command: /x", json!([]));
    let rows = prompts.concat() + &batch("scheduled") + &batch("executing");
    assert!(parse_agent_tail("gemini", &rows).is_tool_running());

    let rows = rows + &error_row + &batch("success");
    let tail = parse_agent_tail("gemini", &rows);
    assert_eq!((tail.is_tool_running(), tail.turn), (false, Some(TurnStatus::Open)));
    let summary = summarize_transcript("gemini", &rows);
    assert_eq!(list_texts(&summary), ["Fix it"]);
    assert_eq!([summary.tasks, summary.files], [["[pending] Parse"], ["a.rs"]]);
}

#[test]
fn gemini_notices_are_errors_if_they_are_known_or_abort_a_turn() {
    let asked = build_gemini_row("user", "Fix it", json!([]));
    let answered = asked.clone() + &build_gemini_row("gemini", "Done.", json!([]));
    for (before, kind, text, turn) in [
        (&asked, "error", "The model returned an empty response with no text or thoughts.", TurnStatus::Failed),
        (&asked, "error", "Words of a later version", TurnStatus::Failed),
        (&answered, "info", "⚠️  Response stopped due to safety reasons.", TurnStatus::Failed),
        (&answered, "error", "Unknown command: /x", TurnStatus::Ended),
        (&asked, "info", "Request cancelled.", TurnStatus::Ended),
    ] {
        let rows = before.clone()
            + &build_gemini_row(kind, text, json!([]))
            + &build_gemini_row("info", "Press F12 for details.", json!([]));
        assert_eq!(parse_agent_tail("gemini", &rows).turn, Some(turn), "{text}");
    }
}

#[test]
fn inactive_codex_rollout_is_not_the_current_conversation() {
    let open = ["s/rollout-2027-aa.jsonl", "thread-writer-locks/aa.lock", "thread-writer-locks/bb.lock"];
    let open = open.map(PathBuf::from);
    assert_eq!(select_rollouts(open[..2].to_vec()), open[..1]);
    assert!(select_rollouts(open.to_vec()).is_empty());
}

#[test]
fn end_turn_becomes_additional_context_for_a_client_without_support() {
    let payload = HookPayload::parse(br#"{"session_id": "a", "hook_event_name": "E"}"#).unwrap();
    let build_response = |agent| {
        let reply = HookReply { text: "Stop".into(), ends_turn: true };
        let response = payload.format_response(RULES.get_hooks_config(agent).unwrap(), &[reply], str::to_owned);
        serde_json::from_str::<Json>(&response.unwrap()).unwrap()
    };
    assert_eq!(build_response("gemini"), json!({"continue": false, "stopReason": "Stop"}));
    assert_eq!(
        build_response("codex"),
        json!({"hookSpecificOutput": {"hookEventName": "E", "additionalContext": "Stop"}})
    );
}
