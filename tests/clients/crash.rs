//! The built-in `crash` rule.

use crate::support::mock_api::ApiResponse;
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE};
use crate::support::sessions::wait_until_exit_observed;
use crate::support::{LIVE_RULES, PaneLauncher};

#[test]
fn real_claude_is_resumed_after_sigkill_but_not_after_sigterm() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", &format!("{LIVE_RULES}crash_backoff = '0s'"));
        let mut claude = fixture.start_claude("api", PaneLauncher::Shell, &["--model", "claude-opus-4-6"]);
        let get_pid = || u32::try_from(context.read_facts("api")["session.pid"].as_u64().unwrap()).unwrap();
        claude.api.queue_responses([ApiResponse::from_text("The parser is fixed.")]);
        claude.run_turn("Fix the parser", "The parser is fixed.");
        context.tick_until("the reply is in the transcript", || {
            context.read_facts("api")["session.replied_at"].is_string()
        });

        process::send_signal(get_pid(), Signal::KILL);
        context.tick_until_audited("api", "resolved");
        claude.pane = context.tmux().expand_format("=api:{end}", "#{pane_id}");
        context.tmux().run_command(&["set-option", "-p", "-t", &claude.pane, "remain-on-exit", "on"]);
        claude.submit_prompt("What is left?");

        let request = claude.api.list_requests().pop().unwrap();
        assert!(
            request.body["model"] == "claude-opus-4-6" && request.format_messages().contains("The parser is fixed.")
        );
        process::send_signal(get_pid(), Signal::TERM);
        wait_until_exit_observed(context, "api");
        assert_eq!(context.read_audit().filter_by_rule("crash").count_kind("detected"), 1);
    });
}
