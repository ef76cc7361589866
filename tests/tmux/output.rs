//! Output for a terminal: the status line, and tables that fit its width.

use crate::support::{FakeAnswer, IMMEDIATE_FRESH_RULES, TestContext};

#[test]
fn the_status_line_of_a_successor_has_no_warning_even_before_the_next_pass() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Make the tea", FakeAnswer::Done);
    agent.report_context_usage(55);
    context.tick_until_audited("api", "confirmed");
    assert!(agent.report_context_usage(56).contains('⚠'));

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert!(!agent.report_context_usage(5).contains('⚠'));
}

#[test]
fn status_log_and_history_fit_80_columns_and_lose_no_word() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    context.build_fake_client("api").start().inject_wedge();
    context.build_fake_client("web").start().run_turn("Make the tea", FakeAnswer::new_unknown_error("API Error: 402"));
    context.tick_until_audited("api", "recovered");
    let script = r#"stty cols 80; for it in status log history; do "$0" $it; done; echo the end; exec cat"#;

    let pane = context.tmux().start_session(
        "viewer",
        &context.get_path(""),
        &["sh", "-c", script, env!("CARGO_BIN_EXE_genesis")],
    );

    context.wait_until("all three commands have printed their output", || {
        context.tmux().capture_screen(&pane).contains("the end")
    });
    let screen = context.tmux().run_command(&["capture-pane", "-pJS-", "-t", &pane]);
    assert!(screen.lines().all(|line| line.trim_end().chars().count() <= 80), "{screen}");
    let unwrapped_text = Vec::from_iter(screen.split_whitespace()).join(" ");
    assert!(
        unwrapped_text.contains("escalated, and waits for you") && unwrapped_text.contains("…/session_1_handoff.md"),
        "{screen}"
    );
}
