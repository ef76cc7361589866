//! The real Claude Code recovers from each stall that typed input can fix.

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_RULES, PaneLauncher};

const NUDGE_TEXT: &str = "[genesis] Your last turn was cut short";

fn list_actions(fixture: &RealClientFixture, rule: &str) -> Vec<String> {
    fixture.context.read_audit().filter_by_rule(rule).list_actions().into_iter().map(String::from).collect()
}

#[test]
fn a_nudge_recovers_from_an_overload() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("live", &format!("{LIVE_RULES}first_retry = '1s'"));
        let claude = fixture.start_claude_with_settings(
            json!({"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}),
            "api",
            PaneLauncher::Pane,
            &[],
        );
        claude.api.set_default_response(ApiResponse::Error {
            status: 529,
            kind: "overloaded_error",
            message: "Overloaded".into(),
        });
        claude.run_turn(INITIAL_PROMPT, "529");
        claude.api.set_default_response(ApiResponse::from_text("Back at work."));
        let pid = claude.read_session_file()["pid"].clone();

        fixture.context.tick_until_audited("api", "recovered");

        assert_eq!(list_actions(fixture, "transient"), ["nudge"]);
        let request = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(request.contains(INITIAL_PROMPT) && request.contains(NUDGE_TEXT), "{request}");
        assert_eq!(claude.read_session_file()["pid"], pid);
    });
}

/// Fills the context and waits for recovery. Auto-compaction is disabled, because the client would otherwise compact by
/// itself.
fn recover_from_full_context(fixture: &RealClientFixture, can_compact: bool) -> RealClaude<'_> {
    fixture.context.write_rules("live", LIVE_RULES);
    let claude = fixture.start_claude_with_settings(
        json!({"env": {"DISABLE_AUTO_COMPACT": "1"}}),
        "api",
        PaneLauncher::Pane,
        &[],
    );
    claude.api.queue_responses([
        ApiResponse::from_bash_command("echo 12 tests pass"),
        ApiResponse::from_text("Half done."),
        ApiResponse::ContextFull { can_compact },
    ]);
    claude.run_turn(INITIAL_PROMPT, "Half done.");
    claude.run_turn("Go on", "Context limit reached");
    assert_eq!(claude.api.count_compactions(), 0);
    fixture.context.tick_until_audited("api", "recovered");
    assert!(!fixture.context.read_audit().has_kind("escalated"), "{:#?}", fixture.context.read_audit());
    claude
}

#[test]
fn a_full_context_is_compacted() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = recover_from_full_context(fixture, true);
        assert_eq!(list_actions(fixture, "context-wall"), ["compact", "nudge"]);
        let request = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(request.contains("Some work was done.") && request.contains(NUDGE_TEXT), "{request}");
        assert_eq!(fixture.context.read_facts("api")["session.generation"], 1);
    });
}

#[test]
fn a_full_context_that_will_not_compact_is_handed_over() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = recover_from_full_context(fixture, false);
        assert_eq!(list_actions(fixture, "context-wall"), ["compact", "nudge", "respawn-fresh"]);
        assert!(claude.api.count_compactions() > 0);
        let request = claude.api.list_requests().pop().unwrap();
        assert!(
            request.format_messages().contains(INITIAL_PROMPT) && !request.list_roles().contains(&"assistant"),
            "{}",
            request.format_messages()
        );
    });
}

#[test]
fn the_wait_option_is_selected_in_the_weekly_limit_menu() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        let claude = fixture.start_claude_with("api", |variables| {
            let subscription_variables =
                variables.iter().map(|variable| variable.replace("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"));
            let subscription_variables: Vec<String> = subscription_variables.collect();
            let argv: Vec<&str> = subscription_variables.iter().map(String::as_str).chain(["claude"]).collect();
            context.tmux().start_session("api", &context.get_path("project"), &argv)
        });
        let reset = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * 3);
        claude.api.set_default_response(ApiResponse::WeeklyLimit(reset.as_second()));
        claude.submit_prompt(INITIAL_PROMPT);
        claude.wait_for_text("Stop and wait for limit to reset");
        // Move the cursor to an option that must not be selected.
        context.tmux().press_key(&claude.pane, "Down");
        claude.wait_for_text("❯ 2.");
        let request_count = claude.api.list_requests().len();

        context.tick_until_audited("api", "acted");
        context.tick_until("the long wait is escalated", || {
            context.read_audit().filter_by_rule("usage-limit-long").has_kind("escalated")
        });

        assert_eq!(
            context.read_audit().filter_by_kind("acted").0[0]["detail"],
            r#"Chose "Stop and wait for limit to reset"."#
        );
        context.tick_until("the menu has closed", || context.read_facts("api")["session.state"] == "idle");
        let resets_at = format!("{reset:.0}");
        assert_eq!(context.read_facts("api")["error.resets_at"], resets_at);
        assert_eq!(list_actions(fixture, "usage-limit"), ["wait-for-reset"]);
        assert_eq!(claude.api.list_requests().len(), request_count);
    });
}

#[test]
fn an_agent_that_uses_too_much_memory_is_resumed_between_turns() {
    real::run_isolated(CLAUDE, |fixture| {
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &[]);
        claude.run_turn(INITIAL_PROMPT, "Done.");
        let old = claude.read_session_file();
        let memory = fixture.context.read_facts("api")["session.memory"].as_f64().unwrap();
        assert!((0.05..2.0).contains(&memory), "{memory}");

        fixture.context.write_rules("live", &format!("{LIVE_RULES}bloat_above = 0.05"));
        fixture.context.tick_until_audited("api", "acted");

        claude.wait_until_idle();
        let new = claude.read_session_file();
        assert!(new["sessionId"] == old["sessionId"] && new["pid"] != old["pid"], "{new}");
        assert_eq!(
            (list_actions(fixture, "bloat"), claude.api.list_requests().len()),
            (vec!["respawn-resume".into()], 1)
        );
    });
}
