//! The input that reaches the real Claude Code from a rule that nudges every session.

use serde_json::{Value, json};

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{PaneLauncher, build_no_veto_rules};

/// Returns a rule that sends `text` once to every session. Each text gets its own rule id.
fn format_nudge_rule(text: &str) -> String {
    let action = format!("[action.say]\nkind = 'nudge'\ntext = {}\n", json!(text));
    format!("{action}[rule.all-{}]\nwhen = 'true'\ndo = ['say']\nlimit = '1/1h'\nstage = 'live'\n", text.len())
}

fn has_received(claude: &RealClaude, text: &str) -> bool {
    let has_text = |message: &Value| {
        let mut blocks = message["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        message["content"] == text
            || blocks.any(|block| block.as_str().is_some_and(|block_text| block_text.trim_end() == text))
    };
    claude.api.list_requests().iter().any(|request| request.body["messages"].as_array().unwrap().iter().any(has_text))
}

#[test]
fn a_nudge_arrives_verbatim() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = fixture.start_claude("api", PaneLauncher::Shell, &[]);
        let long_text = "Go on with the parser, and mind the tests. ".repeat(17) + "Thanks.";
        for text in [
            r##"Say "yes" and 'no'! Then $(touch ran) `touch ran`; #S \n C-c Enter ~ \"##,
            "-t café, 日本語 and 🙂 → naïve;",
            "? Read @notes and /help",
            &long_text,
        ] {
            fixture.context.write_rules("all", &format_nudge_rule(text));
            fixture.context.tick_until(&format!("the model has received {text}"), || has_received(&claude, text));
            claude.wait_until_idle();
        }
        assert!(!fixture.context.read_audit().has_kind("failed"), "{:#?}", fixture.context.read_audit());
        assert!(!fixture.context.get_path("project/ran").exists());
    });
}

#[test]
fn nothing_is_typed_into_drafts_dialogs_copy_mode_or_shells() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let tmux = fixture.context.tmux();
        let start_claude = |name| fixture.start_claude(name, PaneLauncher::Shell, &[]);
        let [draft, permission, question, copying, shell, shell_mode] =
            ["draft", "permission", "question", "copying", "shell", "bang"].map(start_claude);
        // This pass records the session of `shell` while it still has an agent.
        context.run_tick();

        tmux.type_text(&draft.pane, "half a thought");
        draft.wait_for_text("half a thought");
        permission.api.queue_responses([ApiResponse::Tool(
            "Read",
            json!({"file_path": context.write_file("elsewhere/notes", "hello")}),
        )]);
        permission.submit_prompt("Read the notes");
        permission.wait_for_text("1. Yes");
        let options = ["Red", "Blue"].map(|label| json!({"label": label, "description": label}));
        let question_input =
            json!({"question": "Which colour?", "header": "Colour", "multiSelect": false, "options": options});
        question.api.queue_responses([ApiResponse::Tool("AskUserQuestion", json!({"questions": [question_input]}))]);
        question.submit_prompt("Ask me");
        question.wait_for_text("Which colour?");
        tmux.run_command(&["copy-mode", "-t", &copying.pane]);
        shell.submit_line("/exit");
        context
            .wait_until("the shell is back", || tmux.expand_format(&shell.pane, "#{pane_current_command}") == "bash");
        tmux.type_text(&shell_mode.pane, "!");
        shell_mode.wait_for_text("shell mode");

        let agents = [&draft, &permission, &question, &copying, &shell, &shell_mode];
        for (round, vetoes) in [String::new(), build_no_veto_rules()].iter().enumerate() {
            let name = format!("control{round}");
            context.write_rules("all", &(format_nudge_rule("Carry on") + vetoes));
            let control = fixture.start_claude(&name, PaneLauncher::Pane, &[]);
            context.tick_until_audited(&name, "recovered");
            assert!(has_received(&control, "Carry on"));
            assert_no_nudge(fixture, &agents);
        }
        draft.wait_for_text("❯\u{a0}half a thought");
        permission.wait_for_text("1. Yes");
        question.wait_for_text("Which colour?");
        assert_eq!(tmux.expand_format(&copying.pane, "#{pane_in_mode}"), "1");
        assert_eq!(agents.map(|claude| claude.api.list_requests().len()), [0, 1, 1, 0, 0, 0]);
    });
}

fn assert_no_nudge(fixture: &RealClientFixture, agents: &[&RealClaude]) {
    for claude in agents {
        let screen = fixture.context.tmux().capture_screen(&claude.pane);
        assert!(!screen.contains("Carry on"), "{screen}");
    }
}

#[test]
fn a_long_unsent_nudge_in_the_input_box_is_replaced() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &[]);
        let first_text = "Go on with the parser, and mind the tests. ".repeat(6) + "Thanks.";
        context
            .write_rules("all", &(format_nudge_rule(&first_text) + "[agent.claude.typing]\npause_before_enter = '1h'"));
        let tick_process = context.spawn_genesis(&["tick"]);
        claude.wait_for_text("Thanks.");
        drop(tick_process);

        context.write_rules("all", &format_nudge_rule("Carry on"));
        context.tick_until("the model has received the new text", || has_received(&claude, "Carry on"));

        assert_eq!(claude.api.list_requests().len(), 1);
    });
}
