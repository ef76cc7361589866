//! Screens and transcripts that resemble a stall or an idle agent, and must not be classified as one.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestContext, get_fixture_path};

/// Returns the facts for the fixture `screen`, using the adjacent `transcript.jsonl` if it exists.
fn read_facts(agent: &str, screen: &str) -> Value {
    let screen = get_fixture_path(screen);
    let context = TestContext::new();
    let transcript = screen.with_file_name("transcript.jsonl");
    let mut args = vec!["check", "--json", "--agent", agent, "--screen", screen.to_str().unwrap()];
    args.extend(["--now", "2027-01-02T01:00:00Z"]);
    if transcript.exists() {
        args.extend(["--transcript", transcript.to_str().unwrap()]);
    }
    context.run_genesis(&args).assert_success().parse_json()["sessions"][0]["facts"].take()
}

#[test]
fn every_report_fixture_has_its_expected_facts() {
    let table = fs::read_to_string(get_fixture_path("reports/expect.tsv")).unwrap();
    let mut rows = table.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let fact_names = rows.next().unwrap();
    for row in rows {
        let facts = read_facts(row[1], &format!("reports/{}/screen.txt", row[0]));
        for (name, expected) in
            fact_names.iter().zip(&row).filter(|(name, expected)| name.contains('.') && **expected != "*")
        {
            let actual = facts[name].as_str().unwrap_or("null");
            assert!(
                expected.split('|').any(|alternative| alternative == actual),
                "{}: {name} is {actual}, not {expected}",
                row[0]
            );
        }
    }
}

#[test]
fn gemini_safety_stop_is_classified_as_a_policy_error() {
    let context = TestContext::new();
    let path = "recordings/gemini-0.72.0/safety_stop/w120.ansi";
    let screen_without_transcript = context.write_file("screen.ansi", fs::read(get_fixture_path(path)).unwrap());
    for (screen, is_verified) in [(path, true), (screen_without_transcript.to_str().unwrap(), false)] {
        let facts = read_facts("gemini", screen);
        assert_eq!([&facts["error.class"], &facts["error.verified"]], [&json!("policy"), &json!(is_verified)]);
    }
}

/// Returns the facts for a Claude Code screen that has `output` above an empty input box.
fn read_claude_facts(output: &str) -> Value {
    let context = TestContext::new();
    let border = "─".repeat(60);
    let screen =
        context.write_file("screen.txt", format!("{output}\n\n{border}\n❯\u{a0}\n{border}\n  ? for shortcuts\n"));
    read_facts("claude", screen.to_str().unwrap())
}

#[test]
fn only_a_new_turn_clears_an_error() {
    const ERROR: &str = "❯ Run the tests\n  ⎿  API Error: 529 Overloaded\n\n✻ Churned for 3s\n\n";
    for (later_output, class) in [
        ("● Background command \"Build\" completed (exit code 0)", "transient"),
        ("● Agent \"Check\" finished · 3s\n\n✻ Brewed for 4s", "transient"),
        ("∷ Goal paused · the last turn could not finish · send a message to continue", "transient"),
        ("※ recap: The tests were about to run.\n  Next: run them.", "transient"),
        ("❯ /usage\n  ⎿  Settings dialog dismissed", "transient"),
        ("❯ /review\n\n● It looks fine.\n\n✻ Brewed for 4s", "none"),
        ("● Agent \"Check\" finished · 3s\n\n● The tests pass.\n\n✻ Brewed for 4s", "none"),
    ] {
        assert_eq!(read_claude_facts(&format!("{ERROR}{later_output}"))["error.class"], class, "{later_output}");
    }
}

#[test]
fn survey_is_a_dialog_unless_it_is_quoted_in_a_reply() {
    const SURVEY: &str = "● How is Claude doing this session? (optional)\n  1: Bad    2: Fine   3: Good   0: Dismiss";
    assert_eq!(
        read_claude_facts(&format!("❯ Go\n\n● Done.\n\n✻ Brewed for 4s\n\n{SURVEY}"))["session.waiting_for"],
        "survey"
    );
    assert_eq!(read_claude_facts(&format!("❯ Quote it\n\n{SURVEY}\n\n✻ Brewed for 4s"))["session.state"], "idle");
}

#[test]
fn wrap_up_notice_applies_only_to_its_own_turn() {
    let turn = "❯ Go\n\n⏺ Approaching your 5-hour usage limit — Claude will wrap up the current step.\n\n\
        ⏺ What is left: the lexer.\n\n✻ Brewed for 4s";
    let facts = read_claude_facts(turn);
    assert_eq!([&facts["session.wrapped_up"], &facts["session.turn_ended_by"]], [&json!(true), &json!("agent")]);
    assert_eq!(
        read_claude_facts(&format!("{turn}\n\n❯ Go on\n\n⏺ Done.\n\n✻ Brewed for 4s"))["session.wrapped_up"],
        false
    );
}

#[test]
fn draft_is_detected_when_the_prompt_marker_is_scrolled_out() {
    let context = TestContext::new();
    let screen = context.write_file(
        "screen.txt",
        "● Done.\n\n─── ↑ 2 more ─────\n  and so on\n  and on\n────────\n  ⏸ manual mode on\n",
    );
    let facts = read_facts("claude", screen.to_str().unwrap());
    assert_eq!([&facts["session.state"], &facts["session.input"]], ["idle", "draft"]);
}

#[test]
fn turn_without_an_end_marker_is_finished_when_the_screen_is_idle() {
    for (agent, screen) in [
        ("gemini", "reports/gemini-will-overflow/screen.txt"),
        ("gemini", "reports/gemini-loop-halt/screen.txt"),
        ("gemini", "reports/gemini-safety-stop/screen.txt"),
        ("gemini", "recordings/gemini-0.72.0/compressed/w120.ansi"),
        ("claude", "reports/null-stop-reason-stop-hook/screen.txt"),
    ] {
        assert_eq!(read_facts(agent, screen)["session.state"], "idle", "{screen}");
    }
}

#[test]
fn replay_detects_no_hang_after_a_turn_without_an_end_marker() {
    let context = TestContext::new();
    let build_later_prompt =
        |content: Value| json!({"type": "user", "timestamp": "2027-01-02T09:00:00Z", "message": {"content": content}});
    let replay_fired_rules = |agent: &str, rows: String| {
        context.write_file("t.jsonl", rows);
        context.run_genesis(&["replay", "--json", "--agent", agent, "t.jsonl"]).assert_success().parse_json()["transcripts"][0]["fired"]
            .to_string()
    };
    let claude_transcript =
        fs::read_to_string(get_fixture_path("reports/null-stop-reason-stop-hook/transcript.jsonl")).unwrap();
    let take_rows = |count| claude_transcript.lines().take(count).map(|row| format!("{row}\n")).collect::<String>();
    for (row_count, is_hung) in [(7, false), (5, false), (4, true)] {
        let fired =
            replay_fired_rules("claude", format!("{}{}\n", take_rows(row_count), build_later_prompt(json!("Next"))));
        assert_eq!(fired.contains("hang"), is_hung, "{row_count} rows: {fired}");
    }
    let gemini_transcript = fs::read_to_string(get_fixture_path("reports/gemini-loop-halt/transcript.jsonl")).unwrap();
    let next_prompt = json!({"type": "user", "timestamp": "2027-01-02T09:00:00Z", "content": "Next"});
    assert!(!replay_fired_rules("gemini", format!("{gemini_transcript}{next_prompt}\n")).contains("hang"));
}

#[test]
fn state_is_unknown_in_a_scrolled_view_or_side_chat() {
    for (agent, screen) in [
        ("claude", "reports/scrolled-up-old-wedge/screen.txt"),
        ("claude", "recordings/claude-2.1.358/scrolled_up/w120.ansi"),
        ("claude", "recordings/claude-2.1.358/scrolled_up_new_message/w120.ansi"),
        ("codex", "recordings/codex-0.177.4/scrolled_up/w120.ansi"),
        ("codex", "recordings/codex-0.177.4/side_chat/w80.ansi"),
        ("codex", "recordings/codex-0.177.4/side_chat/w120.ansi"),
    ] {
        let facts = read_facts(agent, screen);
        assert_eq!([&facts["session.state"], &facts["error.class"]], [&Value::Null; 2], "{screen}");
        assert_eq!(facts["session.input"].is_null(), screen.contains("side_chat"), "{screen}");
    }
}

#[test]
fn only_running_background_tasks_are_counted() {
    for (screen, count) in [
        ("reports/mcp-task/screen.txt", 1),
        ("recordings/claude-2.1.358/teammate_working/w120.ansi", 1),
        ("recordings/claude-2.1.358/teammate_finished/w120.ansi", 0),
    ] {
        assert_eq!(read_facts("claude", screen)["session.background"], count, "{screen}");
    }
}

#[test]
fn permission_mode_is_parsed_in_vim_mode_and_unknown_when_a_hint_covers_it() {
    let context = TestContext::new();
    for (footer, mode) in [
        ("-- INSERT -- ⏵⏵ accept edits on (shift+tab to cycle)", json!("acceptEdits")),
        ("-- INSERT --", json!("default")),
        ("paste again to expand", Value::Null),
    ] {
        let screen = context.write_file("screen.txt", format!("● Done.\n\n────────\n❯\u{a0}\n────────\n  {footer}\n"));
        assert_eq!(read_facts("claude", screen.to_str().unwrap())["session.permission_mode"], mode, "{footer}");
    }
    assert_eq!(read_facts("codex", "recordings/codex-0.177.4/plan_mode/w80.ansi")["session.permission_mode"], "plan");
}
