//! Recorded and generated dialogs, and output that only quotes one.

use fastrand::Rng;

use super::*;

const CLIENTS: [&str; 6] = ["claude", "codex", "gemini", "pi", "opencode", "copilot"];
const WORDS: [&str; 8] = ["amber", "brook", "cedar", "dune", "ember", "fjord", "grove", "heath"];
const SEED_COUNT: u64 = 60;

/// A dialog with random words, cursor and key hints.
struct RandomDialog {
    question: String,
    rows: Vec<String>,
}

impl RandomDialog {
    fn generate(seed: u64) -> RandomDialog {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let question = format!("Use {} for {}?", pick(&WORDS), pick(&WORDS));
        let cursor = pick(&["❯", "›", "▶", "➜", ">", "◆", "☞"]);
        let selected_index = seed as usize % 3;
        let is_numbered = pick(&["numbered", "plain"]) == "numbered";
        let menu = Vec::from_iter((0..3).map(|index| {
            let number = if is_numbered { format!("{}. ", index + 1) } else { String::new() };
            format!("{} {number}Take {}", if index == selected_index { cursor } else { " " }, pick(&WORDS))
        }));
        let hints = format!(
            "{} {}{}{}{} {}",
            pick(&["Enter", "↵", "[return]", "space"]),
            pick(&["to ", ""]),
            pick(&WORDS),
            pick(&[" · ", "   ", " | ", ", "]),
            pick(&["Esc", "q", "<escape>"]),
            pick(&WORDS)
        );
        let rows = match seed % 5 {
            0 => [vec![question.clone()], menu].concat(),
            1 => [vec![question.clone()], menu, vec![String::new(), hints]].concat(),
            2 => vec![question.clone(), String::new(), hints],
            3 => vec![format!("{question} {}", pick(&["[y/N]", "(Y/n)", "(yes/no):"]))],
            _ => vec![question.clone(), format!("Press {} to {}", pick(&["Enter", "any key"]), pick(&WORDS))],
        };
        RandomDialog { question, rows }
    }

    fn render_with_prefix(&self, prefix: &str) -> String {
        self.rows.iter().map(|row| format!("{prefix}{row}\n")).collect()
    }

    fn render_in_box(&self) -> String {
        let border = "─".repeat(62);
        format!("╭{border}╮\n{}╰{border}╯\n", String::from_iter(self.rows.iter().map(|row| format!("│ {row:60} │\n"))))
    }
}

/// The parts of a client's screen.
struct ScreenParts {
    /// A prompt and the first row of a reply.
    turn: &'static str,
    reply_prefix: &'static str,
    summary: &'static str,
    input_box: String,
}

fn build_screen_parts(client: &str) -> ScreenParts {
    let (turn, reply_prefix, summary, input_box) = match client {
        "claude" => ("❯ Go\n\n● It says:\n", "  ", "\n✻ Brewed for 4s\n", "RULE\n❯\u{a0}\nRULE\n  ? for shortcuts\n"),
        "codex" => ("› Go\n\n• It says:\n", "  ", "\n  Worked for 4s • 00:50\n", "RULE\n›\nRULE\n  ? for shortcuts\n"),
        "gemini" => (" > Go\n\n✦ It says:\n", "  ", "", "RULE\n YOLO Ctrl+Y\n\n >\n\n /project\n"),
        "pi" => (" Go\n\n It says:\n", " ", "", "RULE\n\nRULE\n/project\n"),
        "opencode" => (
            "  ┃\n  ┃  Go\n  ┃\n\n     It says:\n",
            "     ",
            "\n     ▣  Build · Opus · 4.4s\n",
            "  ┃\n  ┃\n  ┃\n  ┃  Build · Opus\n  ╹▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀▀\n   ctrl+p commands\n",
        ),
        _ => (" ❯ Go\n\n ● It says:\n", "   ", "", " /project\nRULE\n❯\nRULE\n Interactive · tab next tab\n"),
    };
    ScreenParts { turn, reply_prefix, summary, input_box: input_box.replace("RULE", &"─".repeat(80)) }
}

#[test]
fn unknown_dialog_is_recognised_wherever_it_is_drawn() {
    let rule = "─".repeat(80);
    let mut failures = Vec::new();
    for client in CLIENTS {
        let ScreenParts { turn, summary, input_box, .. } = build_screen_parts(client);
        for dialog in (0..SEED_COUNT).map(RandomDialog::generate) {
            let indented = dialog.render_with_prefix("  ");
            let boxed = dialog.render_in_box();
            let bottoms = match client {
                "claude" | "codex" => vec![
                    format!("{rule}\n{indented}"),
                    format!("{rule}\n{indented}{input_box}"),
                    format!("{indented}\n{input_box}"),
                    format!("{boxed}\n{input_box}"),
                    indented,
                    boxed,
                ],
                "pi" => vec![
                    format!("{rule}\n{indented}{rule}\n/project\n"),
                    format!("{rule}\n{indented}{rule}\n{input_box}"),
                ],
                "opencode" => vec![dialog.render_with_prefix("  ┃  ")],
                _ => vec![format!("{boxed}{input_box}"), format!("{rule}\n{indented}"), boxed],
            };
            for bottom in bottoms {
                let capture = format!("{turn}{summary}\n{bottom}");
                let screen = read_screen(&RULES.agents[client], &capture);
                let text = screen.dialog_text.unwrap_or_default();
                let is_unknown_dialog = screen.state == Some(AgentState::Waiting) && screen.dialog.is_none();
                if !is_unknown_dialog || !text.starts_with(&dialog.question) || text.contains(['\n', '│', '─', '┃'])
                {
                    failures.push(format!("{client}: {:?} with the text {text:?} on\n{capture}", screen.state));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures[..failures.len().min(8)].join("\n"));
}

#[test]
fn quoted_dialog_leaves_the_agent_idle() {
    for client in CLIENTS {
        let ScreenParts { turn, reply_prefix, summary, input_box } = build_screen_parts(client);
        for dialog in (0..SEED_COUNT).map(RandomDialog::generate) {
            let quote = dialog.render_with_prefix(reply_prefix);
            let boxed_quote =
                String::from_iter(dialog.render_in_box().lines().map(|row| format!("{reply_prefix}{row}\n")));
            let tool_output = match client {
                "claude" => format!("● Bash(cat log)\n  ⎿  log\n{}", dialog.render_with_prefix("             ")),
                "gemini" => format!("╭───╮\n│ ✓  Shell cat log\n│\n{}╰───╯\n", dialog.render_with_prefix("│ ")),
                "pi" => format!("───\n $ cat log\n{quote}───\n"),
                "opencode" => format!("  ┃  $ cat log\n{}", dialog.render_with_prefix("  ┃  ")),
                _ => dialog.render_with_prefix("      "),
            };
            for output in [format!("{quote}{summary}"), format!("{boxed_quote}{summary}"), quote, tool_output] {
                let capture = format!("{turn}\n{output}\n{input_box}");
                assert_eq!(read_screen(&RULES.agents[client], &capture).state, Some(AgentState::Idle), "{capture}");
            }
        }
    }
}

#[test]
fn overlay_with_unknown_cursor_and_hints_is_read_without_the_output_beside_it() {
    let overlay = "› third           Use amber?\n\n• Permission se \x1b[7m▶ Take brook\x1b[0m\n                  Take cedar\n\n\
        › fourth          ↵ pick · q leave\n\n• Done.\n\n";
    let screen = read_screen(&RULES.agents["codex"], &format!("{overlay}{}", build_screen_parts("codex").input_box));
    assert_eq!(screen.dialog_text.as_deref(), Some("Use amber? ▶ Take brook Take cedar ↵ pick · q leave"));
}

#[test]
fn harmless_dialog_has_its_kind_and_an_item_that_dismiss_chooses() {
    let crate::rules::Action::Choose { labels } = &RULES.actions["dismiss"] else { panic!("not a `choose` action") };
    for (client, path, kind, label, key) in [
        ("claude", "../reports/auto-mode-setup-dialog/screen.txt", "offer", "Not now", None),
        ("claude", "../reports/resume-from-summary-dialog/screen.txt", "resume", "Resume full session as-is", None),
        ("claude", "claude-2.1.361/pager/w100.ansi", "pager", "Close", Some("q")),
        ("claude", "claude-2.1.361/usage/w100.ansi", "viewer", "Close", Some("Escape")),
        ("codex", "../reports/codex-transcript-pager/screen.txt", "pager", "Close", Some("q")),
        ("codex", "codex-0.183.0/pager/w100.ansi", "pager", "Close", Some("q")),
        ("codex", "codex-0.183.0/browsing_transcript/w100.ansi", "viewer", "Close", Some("Escape")),
        ("copilot", "copilot-1.0.102/help/w100.ansi", "viewer", "Close", Some("Escape")),
    ] {
        // The conversation must not decide the kind.
        let capture = read_recording(path).replace("Done.", "Would you like to proceed? home/end to jump");
        let screen = read_screen(&RULES.agents[client], &capture);
        let menu = screen.menu.unwrap_or_else(|| panic!("{path} has no menu"));
        let chosen = labels.iter().find(|label| menu.labels.contains(label)).map(String::as_str);
        let actual = (screen.dialog.as_deref(), chosen, menu.keys.first().map(String::as_str));
        assert_eq!(actual, (Some(kind), Some(label), key), "{path}");
    }
}

#[test]
fn dialog_text_has_the_question_and_the_options() {
    for (client, path, start, part) in [
        (
            "claude",
            "claude-2.1.358/permission_prompt/w80.ansi",
            "Bash command",
            "touch notes.txt Do you want to proceed? ❯ 1. Yes",
        ),
        ("claude", "../reports/survey-after-529/screen.txt", "● How is Claude doing", "0: Dismiss"),
        ("codex", "codex-0.183.0/overlay_dialog/w100.ansi", "Enable full access?", "2. Cancel"),
        ("gemini", "gemini-0.72.0/approval_dialog/w80.ansi", "? Shell touch build.stamp", "3. No, suggest changes"),
        ("copilot", "copilot-1.0.102/approval_dialog/w100.ansi", "Run it echo", "run this command? ❯ 1. Yes"),
        ("opencode", "opencode-1.19.5/approval_dialog/w100.ansi", "△ Permission required", "Allow always Reject"),
        ("opencode", "opencode-1.19.6/palette_over_reply/w100.ansi", "Commands esc Search Suggested", "New session"),
        ("pi", "pi-1.12.0/settings/w100.ansi", "> → Auto-compact", "Type to search"),
    ] {
        let text = read_screen(&RULES.agents[client], &read_recording(path)).dialog_text.unwrap();
        assert!(text.starts_with(start) && text.contains(part) && text.len() <= 600, "{path}: {text}");
    }
}

#[test]
fn long_dialog_is_masked_and_keeps_its_question() {
    const API_KEY: &str = "sk-ant-api03-Zq8XvB2nLm5TcR7yWd4KpH9sJf6GaE3uNo1iMb0xQw";
    let body = format!("  export KEY={API_KEY} # Änderung\n").repeat(40);
    let capture = format!("────\n  Edit file\n{body}\n  Apply it?\n  ❯ 1. Yes\n    2. No\n");

    let text = read_screen(get_claude_agent(), &capture).dialog_text.unwrap();

    assert!(text.starts_with("Edit file") && text.ends_with("Apply it? ❯ 1. Yes 2. No"), "{text}");
    assert!(text.len() <= 600 && !text.contains("Zq8X") && !text.contains("0xQw"), "{text}");
}

#[test]
fn unknown_one_key_question_after_a_turn_is_a_dialog() {
    let question = "● May we read this session?\n  y: Yes    n: No";
    let screen = read_screen(get_claude_agent(), &render_screen(&format!("● Done.\n\n✻ Brewed for 4s\n\n{question}")));
    assert_eq!((screen.state, screen.dialog), (Some(AgentState::Waiting), None));
    let reply = read_screen(get_claude_agent(), &render_screen(&format!("❯ Quote it\n\n{question}")));
    assert_eq!(reply.state, Some(AgentState::Idle));
}
