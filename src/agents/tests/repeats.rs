//! Loop detection, and who ended the agent's turn.

use serde_json::{Value, json};

use super::*;
use crate::facts::TranscriptActivity;

/// Builds and parses a transcript. In `script`, `command=result` is a tool call, and any other token is a prompt or a
/// special row.
fn parse_script(script: &[&str]) -> (Facts, TranscriptActivity, TranscriptTail) {
    let user = |content: Value, is_meta| json!({"type": "user", "isMeta": is_meta, "message": {"content": content}});
    let system = |subtype| json!({"type": "system", "subtype": subtype});
    let model = |block: Value, stop| json!({"type": "assistant", "message": {"content": [block], "stop_reason": stop}});
    let build_reply = |text: &str| model(json!({"type": "text", "text": text}), "end_turn");
    let rows = script.iter().enumerate().flat_map(|(number, token)| match (*token, token.split_once('=')) {
        ("compact", _) => vec![system("compact_boundary")],
        ("end", _) => vec![build_reply("Done."), system("turn_duration")],
        ("sent back", _) => {
            vec![build_reply("Done."), user(json!("Stop hook feedback:\nGo on"), true), system("stop_hook_summary")]
        }
        ("wrap up", _) => vec![user(json!("[Usage limit approaching. Checkpoint now: finish the step.]"), true)],
        (text, _) if text.starts_with("say ") => vec![build_reply(text), system("turn_duration")],
        (_, Some((command, result))) => {
            let id = number.to_string();
            let input = json!({"command": command, "description": format!("Try {number}")});
            let call = json!({"type": "tool_use", "id": id, "name": "Bash", "input": input});
            vec![
                model(call, "tool_use"),
                user(json!([{"type": "tool_result", "tool_use_id": id, "content": result}]), false),
            ]
        }
        (prompt, None) => vec![user(json!(prompt), false)],
    });
    let tail =
        read_tail(get_claude_agent(), &mut std::io::Cursor::new(String::from_iter(rows.map(|row| format!("{row}\n")))))
            .unwrap();
    let mut facts = Facts::default();
    let activity = tail.set_facts(&mut facts);
    (facts, activity, tail)
}

/// Returns the repeat count of the call cycle, and whether it is polling.
fn count_repeats(script: &[&str]) -> (u32, bool) {
    let (facts, activity, _) = parse_script(script);
    (activity.call_cycle.1, facts.has_value(Fact::Polling, true))
}

#[test]
fn a_call_or_a_short_cycle_with_the_same_results_is_counted() {
    assert_eq!(count_repeats(&["make=no rule"].repeat(7)), (7, false));
    assert_eq!(count_repeats(&["edit a=ok", "make=no rule", "edit b=ok", "make=no rule"].repeat(6)), (6, false));
    assert_eq!(count_repeats(&["t=1 failed in 0.51s", "t=1 failed in 12.3s", "t=1 failed in 4ms"]), (3, false));
    assert_eq!(count_repeats(&["make=no rule", "compact"].repeat(6)), (6, false));
    assert_eq!(count_repeats(&["[genesis] Go on", "make=no rule", "end"].repeat(6)), (6, false));
    assert_eq!(count_repeats(&["make=no rule", "make=no rule", "make=aborted by user", "make=no rule"]), (3, false));
    assert_eq!(count_repeats(&["sent back"].repeat(6)), (6, false));
    let (facts, ..) = parse_script(&["cd a=ok", "make TOKEN\u{3a} hunter2=no rule"].repeat(3));
    assert_eq!(facts[Fact::RepeatedCalls].as_text(), Some("Bash: cd a, then Bash: make TOKEN: [masked]"));
}

#[test]
fn varying_work_is_not_counted_as_a_loop() {
    let edits: Vec<String> = (0..9).flat_map(|index| [format!("edit {index}=ok"), "make=no rule".into()]).collect();
    assert_eq!(count_repeats(&Vec::from_iter(edits.iter().map(String::as_str))).0, 0);
    assert_eq!(count_repeats(&["t=9 failed", "t=8 failed", "t=7 failed", "t=6 failed"]).0, 0);
    assert_eq!(count_repeats(&["Again", "make=no rule"].repeat(9)).0, 0);
    // A scheduled prompt repeats its call in separate turns.
    assert_eq!(count_repeats(&["curl health=ok", "end"].repeat(9)).0, 0);
    assert_eq!(count_repeats(&["<task-notification>", "curl health=ok"].repeat(9)).0, 0);
}

#[test]
fn repeated_wait_commands_are_polling() {
    for cycle in [
        &["sleep 30; curl x=refused"][..],
        &["sleep 5=", "curl x=refused"],
        &["gh run view=build in_progress"],
        &["cat status=running"],
        &["tail build.log=linking"],
        &["kubectl get pods=ContainerCreating"],
        &["ci=build\tpending"],
    ] {
        assert_eq!(count_repeats(&cycle.repeat(8)), (8, true), "{cycle:?}");
    }
    for call in ["cargo test=running 1 test\ntest parses ... FAILED", "t | tee t.log=no", "t=FAILED test_pending"] {
        assert_eq!(count_repeats(&[call].repeat(8)), (8, false), "{call}");
    }
}

#[test]
fn calls_per_compaction_needs_three_compactions_and_rises_with_later_calls() {
    let calls = |script: &[&str]| parse_script(script).0[Fact::CallsPerCompaction].as_number();
    assert_eq!(calls(&["compact", "a=", "compact"]), None);
    assert_eq!(calls(&["compact", "a=", "b=", "compact", "c=", "compact"]), Some(2.0));
    assert_eq!(calls(&["compact", "a=", "compact", "b=", "compact", "c=", "d=", "e="]), Some(3.0));
    assert_eq!(calls(&["compact", "a=", "compact", "Go on", "compact"]), None);
}

#[test]
fn turn_flags_are_cleared_by_the_next_turn() {
    const PRINTED: &str = "say <invoke name\"Bash\">ls</invoke>\n";
    let get_flags =
        |script: &[&str]| [Fact::PrintedCall, Fact::WrappedUp].map(|fact| parse_script(script).0.has_value(fact, true));
    assert_eq!(get_flags(&["Go", PRINTED]), [true, false]);
    assert_eq!(get_flags(&["Go", "say It ends with `</invoke>`."]), [false, false]);
    assert_eq!(get_flags(&["Go", "wrap up", "end"]), [false, true]);
    assert_eq!(get_flags(&["Go", "wrap up", PRINTED, "Go on", "end"]), [false, false]);
}

#[test]
fn interrupted_or_open_turn_is_not_ended_by_the_agent() {
    use crate::facts::EndedBy::{Agent, Person};
    const ESC: &str = "[Request interrupted by user]";
    for (script, expected) in
        [(&["Go", "end"][..], Agent), (&["Go", ESC], Person), (&["Go"], Person), (&[ESC, "Go", "end"], Agent)]
    {
        assert_eq!(parse_script(script).2.get_ended_by(), Some(expected), "{script:?}");
    }
}
