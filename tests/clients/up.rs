//! `genesis up`: starting a managed session in tmux.

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE};
use crate::support::sessions::{list_tmux_sessions, run_up};

#[test]
fn real_claude_under_up_runs_hooks_without_init() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_file(
            "project/.claude/settings.json",
            r#"{"statusLine": {"type": "command", "command": "echo mine"}}"#,
        );
        context.write_file("state/sessions/api/session_1_handoff.md", "Teach the parser to yodel");
        let claude = fixture.start_claude_with("api", |variables| {
            let variables: Vec<_> = variables
                .iter()
                .filter_map(|variable| variable.split_once('='))
                .map(|(name, value)| (name, value.into()))
                .collect();
            run_up(context, &["api", "--continue"], &variables).assert_success();
            context.tmux().expand_format("=api:", "#{pane_id}")
        });
        claude.api.queue_responses([ApiResponse::from_text("Yodelling.")]);
        claude.run_turn("Go on", "Yodelling.");

        claude.wait_for_text("mine · context");
        context.wait_until("the context is known", || context.read_facts("api")["context.used"].is_number());
        assert_eq!(context.read_facts("api")["session.hooked"], true);
        assert!(claude.api.list_requests().pop().unwrap().format_messages().contains("Teach the parser to yodel"));

        context.tmux().start_shell_session("other", &context.get_path(""));
        context.tmux().type_text(&claude.pane, "/exit");
        claude.wait_for_text("❯\u{a0}/exit");
        context.tmux().press_key(&claude.pane, "Enter");
        context.wait_until("the session has closed", || list_tmux_sessions(context) == "other");
    });
}
