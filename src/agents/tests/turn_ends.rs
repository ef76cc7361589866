//! How the latest turn ends on the screen alone, and the input box below it.

use super::*;

fn parse_recording(client: &str, path: &str) -> ParsedScreen {
    read_screen(&RULES.agents[client], &read_recording(path))
}

fn read_reply_text(client: &str, capture: &str) -> Option<String> {
    read_screen(&RULES.agents[client], capture).last_reply.map(|reply| reply.text)
}

#[test]
fn last_reply_is_the_final_text_of_the_turn() {
    const DONE: Option<&str> = Some("Done. The parser now handles empty input.");
    const PARAGRAPHS: Option<&str> = Some(
        "The parser is half done.\n\nSecond paragraph, which is long enough to be wrapped by the client, since it goes \
         on and on past the edge.",
    );
    const PRINTED_CALL: &str = "<invoke name=\"bash\">\n<parameter name=\"command\">cargo test</parameter>\n</invoke>";
    for (client, path, expected) in [
        ("claude", "claude-2.1.358/idle_after_reply/w80.ansi", DONE),
        ("claude", "claude-2.1.358/decoy_tool_output_verbose/w80.ansi", Some("I read the log.")),
        ("claude", "../reports/stop-after-recap/screen.txt", Some("The lexer is done. Next I will run the tests.")),
        ("codex", "codex-0.177.4/idle_after_reply/w80.txt", DONE),
        ("gemini", "gemini-0.72.0/idle_after_reply/w80.ansi", DONE),
        ("pi", "pi-1.12.0/idle_after_reply/w100.ansi", DONE),
        ("pi", "pi-0.73.1/tool_printed_error/w100.ansi", Some("Done.")),
        ("opencode", "opencode-1.19.5/idle_after_reply/w100.ansi", PARAGRAPHS),
        ("opencode", "../reports/opencode-printed-tool-call/screen.txt", Some(PRINTED_CALL)),
        ("copilot", "copilot-1.0.102/idle_after_reply/w100.ansi", PARAGRAPHS),
    ] {
        assert_eq!(read_reply_text(client, &read_recording(path)).as_deref(), expected, "{path}");
        assert!(parse_recording(client, path).has_turn_summary, "{path}");
    }
}

#[test]
fn turn_that_was_interrupted_or_failed_has_no_last_reply() {
    let scenes = [
        "/interrupted",
        "/idle_fresh",
        "/err_",
        "/wedge/",
        "/billing",
        "/overloaded",
        "/safety_stop",
        "/ends_after_tool",
    ];
    let labels = read_recording("labels.tsv");
    let rows = labels.lines().map(|line| Vec::from_iter(line.split('\t')));
    let rows = Vec::from_iter(
        rows.filter(|row| scenes.iter().any(|scene| row[0].contains(scene)) && !row[0].contains("self_healed")),
    );
    assert!(rows.len() > 50);
    for row in rows {
        assert_eq!(parse_recording(row[1], row[0]).last_reply, None, "{}", row[0]);
    }
    let cancelled = read_recording("gemini-0.72.0/idle_after_reply/w80.ansi").replace('✦', "ℹ Request cancelled.\n✦");
    assert_eq!(read_reply_text("gemini", &cancelled), None);
}

#[test]
fn last_reply_is_read_after_its_first_rows_have_scrolled_off() {
    for (client, version) in [("codex", "0.183.0"), ("opencode", "1.19.6"), ("copilot", "1.0.102")] {
        let capture = read_recording(&format!("{client}-{version}/markdown_reply/w100.ansi"));
        let text = read_reply_text(client, &capture).unwrap();
        assert!(text.trim_prefix("# ").starts_with("Title\n\nBold start") && text.ends_with("Last line"), "{text}");

        let header = if client == "copilot" { " [Current]  Sessions\n" } else { "" };
        let rows = Vec::from_iter(capture.lines().skip_while(|row| !row.contains("Bold start")));
        let text = read_reply_text(client, &format!("{header}\n{}", rows.join("\n"))).unwrap();
        assert!(text.starts_with("Bold start") && text.ends_with("Last line"), "{text}");
    }
    let read_claude_reply =
        |output: &str| read_reply_text("claude", &render_screen(&format!("{output}\n\n✻ Brewed for 4s")));
    assert_eq!(read_claude_reply("  the end.\n\n  Shall I go on?").as_deref(), Some("the end.\n\nShall I go on?"));
    assert_eq!(read_claude_reply("     test result: ok"), None);
}

#[test]
fn last_reply_is_empty_only_if_the_turn_has_ended_after_a_tool_call() {
    for call in ["● Bash(make)\n  ⎿  built", "  \x1b[38;5;248mRan 1 shell command\x1b[39m"] {
        let output = format!("❯ Go\n\n● Let me look.\n\n{call}");
        assert_eq!(read_reply_text("claude", &render_screen(&output)), None, "{call}");
        assert_eq!(
            read_reply_text("claude", &render_screen(&format!("{output}\n\n✻ Brewed for 4s"))).as_deref(),
            Some("")
        );
    }
    let opencode =
        read_recording("opencode-1.19.6/markdown_reply/w100.ansi").replace("Last line", "\x1b[38;5;8m→ Read a.txt");
    assert_eq!(read_reply_text("opencode", &opencode).as_deref(), Some(""));
    let copilot = read_recording("copilot-1.0.102/tool_printed_error/w100.ansi")
        .replace("\x1b[34m●\x1b[39m Done.", "\x1b[32m●\x1b[39m \x1b[1mRead\x1b[0m a.txt");
    assert_eq!(read_reply_text("copilot", &copilot).as_deref(), Some(""));
}

#[test]
fn continuations_are_counted_back_to_the_last_tool_call() {
    let count_continuations = |capture: &str| read_screen(&RULES.agents["copilot"], capture).continuation_count;
    let announced = read_recording("../reports/copilot-autopilot-loop/screen.txt");
    assert_eq!(count_continuations(&announced), 7);
    assert_eq!(
        count_continuations(&announced.replacen("\x1b[34m●\x1b[39m This task is finished.", "$ Shell make", 5)),
        2
    );

    let unannounced = read_recording("copilot-1.0.102/autopilot/w100.ansi");
    assert_eq!(count_continuations(&unannounced), 5);
    assert_eq!(count_continuations(&unannounced.replace("Autopilot", "Plan")), 0);
}

#[test]
fn error_in_unknown_words_is_certain_by_its_style() {
    const RED: &str = "\x1b[38;5;211m";
    const GREY: &str = "\x1b[38;5;248m";
    for (output, expected) in [
        (format!("❯ Go\n\n● Partly\n\n{RED}∷ The dune has moved"), true),
        (format!("❯ Go\n{GREY}  ⎿  {RED}The dune has moved"), true),
        (format!("❯ Go\n\n{RED}● The dune has moved"), true),
        ("❯ Go\n  ⎿  The dune has moved\n\n✻ Churned for 3s".into(), true),
        (format!("❯ Go\n\n\x1b[38;5;220m∷ {GREY}The dune has moved"), false),
        (format!("❯ Go\n\n{RED}●\x1b[39m Bash(make)\n{GREY}  ⎿  {RED}Error: Exit code 1"), false),
        (format!("❯ Go\n\n  {GREY}Ran 1 shell command\n  ⎿  {RED}Error: Exit code 1"), false),
        (format!("❯ /add-dir dune\n{GREY}  ⎿  {RED}The dune has moved"), false),
        (format!("❯ Go\n{GREY}  ⎿  {RED}Interrupted by user"), false),
    ] {
        let screen = read_screen(get_claude_agent(), &render_screen(&format!("{output}\x1b[0m")));
        assert_eq!(screen.error.is_some_and(|error| error.is_certain), expected, "{output}");
    }
    for (text, expected) in [("Response was truncated before completion.", true), ("-12 removed line", false)] {
        let capture = read_recording("pi-1.12.0/interrupted/w100.ansi").replace("Operation aborted", text);
        assert_eq!(read_screen(&RULES.agents["pi"], &capture).error.is_some_and(|error| error.is_certain), expected);
    }
    for (marker, expected) in [("✕", true), ("⚠", false), ("ℹ", false)] {
        let capture = read_recording("gemini-0.72.0/idle_after_reply/w80.ansi").replace('✦', marker);
        let screen = read_screen(&RULES.agents["gemini"], &capture);
        assert_eq!(screen.error.is_some_and(|error| error.is_certain), expected, "{marker}");
    }
}

#[test]
fn animation_in_the_input_box_is_neither_a_draft_nor_part_of_one() {
    const PLACEHOLDER: &str = "\x1b[2mAsk Codex to do anything\x1b[22m";
    const DRAFT: &str = "[genesis] Go on → ⠋ * now.";
    let recorded = read_recording("../reports/codex-composer-animation/screen.txt");
    let other_glyphs = recorded.replace('⠁', "✦").replace('⢀', "*").replace('⠠', "❄");
    for capture in [&recorded, &other_glyphs, &anstream::adapter::strip_str(&recorded).to_string()] {
        let screen = read_screen(&RULES.agents["codex"], capture);
        assert_eq!((screen.state, screen.input), (Some(AgentState::Idle), Some(InputBox::Empty)), "{capture}");
        assert!(screen.error.unwrap().text.ends_with("try a different model."));
    }
    for capture in [recorded, other_glyphs] {
        assert_eq!(read_screen(&RULES.agents["codex"], &capture.replace(PLACEHOLDER, DRAFT)).draft, DRAFT);
    }
}
