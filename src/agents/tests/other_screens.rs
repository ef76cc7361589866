//! Screens of the clients other than Claude Code, beyond what their labels cover.

use super::*;

fn load_codex_screen(recording: &str) -> (&'static AgentConfig, String) {
    (&RULES.agents["codex"], read_recording(&format!("codex-0.177.4/{recording}")))
}

fn load_gemini_screen(recording: &str) -> (&'static AgentConfig, String) {
    (&RULES.agents["gemini"], read_recording(&format!("gemini-0.72.0/{recording}")))
}

fn parse_screen((agent, ansi): (&AgentConfig, String)) -> ParsedScreen {
    read_screen(agent, &ansi)
}

#[test]
fn multiline_draft_is_read_completely() {
    let draft = |load_screen: fn(&str) -> (&'static AgentConfig, String)| {
        parse_screen(load_screen("multiline_draft/w50.ansi")).draft
    };
    assert_eq!(draft(load_codex_screen), "first line of a draft which is long enough to\nwrap around\n\n> third\n! x");
    assert_eq!(draft(load_gemini_screen), "first line of a draft which is long enough\nto wrap around\n\n> third\n! x");
}

#[test]
fn dialog_kind_does_not_depend_on_quoted_text() {
    for ((agent, ansi), kind) in [
        (load_codex_screen("approval_dialog/w40.ansi"), "permission"),
        (load_codex_screen("startup_with_new_hooks/w120.txt"), "trust"),
        (load_gemini_screen("approval_dialog/w80.ansi"), "permission"),
        (load_gemini_screen("dialog_trust/w60.ansi"), "trust"),
        (load_gemini_screen("err_429_daily_quota/w80.ansi"), "limit"),
    ] {
        let screen = read_screen(agent, &ansi.replace("build.stamp", "Usage limit reached"));
        assert_eq!((screen.dialog.as_deref(), screen.error.is_some()), (Some(kind), kind == "limit"));
    }
    let (agent, ansi) = load_gemini_screen("err_429_daily_quota/w80.ansi");
    assert_eq!(read_screen(agent, &ansi).menu.unwrap().labels, ["Switch to gemini-3-flash-preview", "Stop"]);
}

#[test]
fn stale_frame_above_a_shell_prompt_has_no_state() {
    let (agent, shaded) = load_codex_screen("shaded_error/w70.ansi");
    assert_eq!(read_screen(agent, &format!("{shaded}\ndev@host:~$ ")).state, None);
    for recording in ["idle_half_typed/w80.ansi", "approval_dialog/w80.ansi"] {
        for (agent, ansi) in [load_codex_screen(recording), load_gemini_screen(recording)] {
            assert_eq!(read_screen(agent, &format!("{ansi}\ndev@host:~$ ")).state, None, "{ansi}");
        }
    }
}

#[test]
fn reply_that_resembles_the_spinner_is_not_busy() {
    let (agent, ansi) = load_codex_screen("idle_half_typed/w80.ansi");
    let decoy = ansi.replace("Done. The parser now handles empty input.", "Working (3s • esc to interrupt)");
    assert_eq!(read_screen(agent, &decoy).state, Some(AgentState::Idle));
}

#[test]
fn gemini_is_busy_while_it_compresses() {
    let (agent, ansi) = load_gemini_screen("idle_after_reply/w80.ansi");
    let compressing =
        ansi.replace('✦', "⠴").replace("Done. The parser now handles empty input.", "Compressing chat history");
    assert_eq!(read_screen(agent, &compressing).state, Some(AgentState::Busy));
}

#[test]
fn spinner_animation_is_not_progress() {
    for (agent, ansi) in [load_codex_screen("working/w80.txt"), load_gemini_screen("working/w80.ansi")] {
        let later = ansi.replace('◦', "•").replace('⠴', "⠦").replace("Thinking", "Musing");
        assert_ne!(ansi, later);
        assert_eq!(read_screen(agent, &ansi), read_screen(agent, &later));
    }
}

#[test]
fn running_tools_and_permission_modes_are_detected() {
    assert!(parse_screen(load_codex_screen("tool_running/w40.ansi")).is_tool_running);
    assert!(parse_screen(load_gemini_screen("true_colour_tool_running/w60.ansi")).is_tool_running);
    assert!(!parse_screen(load_gemini_screen("working/w80.ansi")).is_tool_running);
    for (recording, mode) in [
        ("working/w80.ansi", "default"),
        ("err_503_retrying/w80.ansi", "auto_edit"),
        ("plan_mode/w40.ansi", "plan"),
        ("true_colour_error/w60.ansi", "yolo"),
    ] {
        assert_eq!(parse_screen(load_gemini_screen(recording)).permission_mode.as_deref(), Some(mode));
    }
}

fn parse_styled_screens(recording: &str) -> [ParsedScreen; 3] {
    ["pi-0.73.1", "opencode-1.19.5", "copilot-1.0.102"].map(|client| {
        read_screen(&RULES.agents[client.split('-').next().unwrap()], &read_recording(&format!("{client}/{recording}")))
    })
}

#[test]
fn user_prompts_are_read_from_the_screen_without_a_transcript() {
    for screen in parse_styled_screens("idle_after_reply/w100.ansi") {
        assert_eq!(screen.prompts, ["Teach the parser to accept empty input"]);
        assert!(screen.has_turn_summary && screen.reply_hash.is_some());
    }
    for screen in parse_styled_screens("wedge/w160.ansi") {
        assert!(
            screen
                .prompts
                .ends_with(&["Teach the parser 解析器 to accept empty input".into(), "How is this looking?".into()]),
            "{screen:?}"
        );
    }
    // Only the end of this prompt is visible, and genesis sent it.
    assert!(parse_styled_screens("long_prompt/w100.ansi").iter().all(|screen| screen.prompts.is_empty()));
}

#[test]
fn fresh_screen_has_no_reply_and_an_interrupted_turn_has_no_summary() {
    for screen in parse_styled_screens("idle_fresh/w100.ansi") {
        assert!(screen.shows_start && !screen.has_turns && screen.reply_hash.is_none(), "{screen:?}");
    }
    assert_eq!(parse_styled_screens("interrupted/w50.ansi").map(|screen| screen.has_turn_summary), [false; 3]);
    assert_eq!(
        parse_styled_screens("interrupted/w50.ansi")
            .map(|screen| screen.permission_mode)
            .map(Option::unwrap_or_default),
        ["", "plan", "interactive"]
    );
}
