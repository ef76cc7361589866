//! Budget enforcement on the real Claude Code.

use std::process::Command;

use serde_json::json;

use crate::support::mock_api::{ApiResponse, SUBAGENT_PROMPT};
use crate::support::real::{self, CLAUDE};
use crate::support::{CommandOutput, INITIAL_PROMPT, LIVE_RULES, PaneLauncher, hooks};

const STOP_MESSAGE: &str = "has passed its budget";

#[test]
fn a_session_over_budget_stays_stopped_until_the_budget_is_raised() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", &format!("{LIVE_RULES}budget = 3"));
        let [under_budget, claude] = ["thrifty", "api"].map(|name| {
            fixture.start_claude_with_settings(
                hooks::build_hook_settings(),
                name,
                PaneLauncher::Pane,
                &["--model", "claude-opus-4-6"],
            )
        });
        // The client runs its status line only between bursts of activity.
        let work = ApiResponse::from_bash_command("sleep 0.5");
        under_budget.api.queue_responses([
            work.clone(),
            work.clone(),
            work.clone(),
            ApiResponse::from_text("All is done."),
        ]);
        under_budget.submit_prompt(INITIAL_PROMPT);
        let format_wait_command = |file: &str| format!("until [ -e {file} ]; do sleep 0.1; done");
        let shell = json!({"command": format_wait_command("built"), "description": "Build", "run_in_background": true});
        let subagent = json!({"prompt": SUBAGENT_PROMPT, "description": "Help", "run_in_background": true});
        claude.api.queue_subagent_responses([
            ApiResponse::from_bash_command(&format_wait_command("helped")),
            ApiResponse::from_bash_command("touch spent"),
        ]);
        claude.api.queue_responses([
            ApiResponse::SetTokenCount(90_000),
            ApiResponse::Tool("Bash", shell),
            ApiResponse::Tool("Agent", subagent),
        ]);
        claude.api.set_default_response(work);
        claude.submit_prompt(INITIAL_PROMPT);

        context.wait_for_row("cost-cap", "escalated", 1);
        claude.wait_for_text(STOP_MESSAGE);
        context.wait_until("the handoff is written again", || {
            context.run_tick();
            context.read_audit().filter_by_rule("cost-cap").filter_by_action("flush").count_kind("acted") == 2
        });
        assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains(INITIAL_PROMPT));
        let request_count = claude.api.list_requests().len();
        let facts = context.read_facts("api");
        assert!(facts["session.cost_per_hour"].as_f64() > facts["session.cost"].as_f64(), "{facts}");

        // Finished background work prompts the agent, as a schedule does. The terminal's access time shows no recent
        // user input.
        let terminal = context.tmux().expand_format(&claude.pane, "#{pane_tty}");
        CommandOutput::from_command(Command::new("touch").args(["-a", "-d", "1 hour ago", &terminal])).assert_success();
        context.write_file("project/built", "");
        context.write_file("project/helped", "");
        let count_blocked_prompts =
            || context.tmux().capture_screen(&claude.pane).matches("Operation stopped by hook").count();
        context.wait_until("both prompts are blocked", || count_blocked_prompts() == 2);
        claude.wait_until_idle();
        assert_eq!(claude.api.list_requests().len(), request_count);
        assert!(!context.get_path("project/spent").exists());

        // A prompt from the user is still answered.
        claude.api.queue_responses([ApiResponse::from_text("It is half done.")]);
        claude.run_turn("Where do we stand?", "It is half done.");

        context.write_rules("live", &format!("{LIVE_RULES}budget = 100"));
        claude.api.queue_responses([
            ApiResponse::from_bash_command("true"),
            ApiResponse::from_bash_command("true"),
            ApiResponse::from_text("Now all is done."),
        ]);
        claude.run_turn("Go on", "Now all is done.");
        under_budget.wait_for_text("All is done.");
        assert_eq!(context.read_audit().filter_by_session("thrifty").list_kinds(), [""; 0]);
        assert_eq!(context.read_audit().count_kind("escalated"), 1);
    });
}
