//! An agent that stops with work open, on the real Claude Code.

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};

const INITIAL_PROMPT: &str = "Write all four parts";
const SHORT_DELAYS: &str = "[let]\nunfinished_after = '0s'\n[settings]\nwatch_interval = '500ms'";
/// An `--until` command that mentions a file that the client would attach, writes a file, and prints different output
/// on each run.
const UNTIL_COMMAND: &str =
    "date +%N > report; echo \"@parts has $(wc -l < parts) of 4, in 0.$RANDOM s\"; test $(wc -l < parts) = 4";

fn count_nudges(claude: &RealClaude) -> usize {
    claude.api.list_requests().pop().unwrap().format_messages().matches("[genesis] You have stopped").count()
}

fn list_escalations(fixture: &RealClientFixture, session: &str) -> Vec<String> {
    let rows = fixture.context.read_audit().filter_by_session(session);
    rows.list_notifications().into_iter().map(String::from).collect()
}

/// Waits for an escalation of `session`, runs one more pass, and returns all its escalations.
fn wait_for_escalation(fixture: &RealClientFixture, session: &str) -> Vec<String> {
    fixture.context.wait_until("the session is escalated", || !list_escalations(fixture, session).is_empty());
    fixture.context.run_tick();
    list_escalations(fixture, session)
}

#[test]
fn an_agent_that_stops_early_three_times_is_nudged_to_completion() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let claude = fixture.start_claude_with_up("api", &["--until", UNTIL_COMMAND]);
        let part = [
            ApiResponse::from_bash_command("echo a-part-of-the-work >> parts"),
            ApiResponse::from_text("That should do."),
        ];
        claude.api.queue_responses(part.iter().cycle().take(8).cloned());
        claude.submit_prompt(INITIAL_PROMPT);

        assert_eq!(wait_for_escalation(fixture, "api"), ["api is done: its `--until` command passes."]);
        assert_eq!((count_nudges(&claude), fixture.context.read_file("project/parts").lines().count()), (3, 4));
        let request = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(
            request.contains("parts has 3 of 4") && request.matches("a-part-of-the-work").count() == 4,
            "{request}"
        );
        let status = fixture.context.run_genesis(&["status", "--json"]).assert_success().parse_json();
        assert_eq!(status["sessions"][0]["needs_person"], false);
    });
}

#[test]
fn an_agent_that_makes_no_progress_is_escalated() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let claude = fixture.start_claude_with_up("api", &["--until", UNTIL_COMMAND]);
        let idle_steps =
            [ApiResponse::from_bash_command("echo the-same > parts"), ApiResponse::from_text("I am on it.")];
        claude.api.queue_responses(idle_steps.iter().cycle().take(20).cloned());
        claude.submit_prompt(INITIAL_PROMPT);

        let escalations = wait_for_escalation(fixture, "api");
        assert!(
            matches!(&escalations[..], [only] if only.starts_with("api is stuck: 3 nudges in a row brought no")),
            "{escalations:?}"
        );
        assert_eq!(count_nudges(&claude), 3);

        // A prompt from the user resets the nudge count.
        claude.submit_prompt("Try the other way");
        fixture.context.wait_until("the agent is nudged again", || count_nudges(&claude) > 3);
    });
}

#[test]
fn open_tasks_are_nudged_unless_completed_or_the_user_pressed_escape() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let [done, stopped, open] = ["done", "stopped", "open"].map(|name| {
            let claude =
                fixture.start_claude_with_up(name, &["--autonomous", "--", "claude", "--model", "claude-opus-4-6"]);
            claude.api.queue_responses([ApiResponse::Tool(
                "TaskCreate",
                json!({"subject": "Port the lexer", "description": "All of it"}),
            )]);
            claude
        });
        let close = ApiResponse::Tool("TaskUpdate", json!({"taskId": "1", "status": "completed"}));
        done.api.queue_responses([close.clone(), ApiResponse::from_text("All is done.")]);
        done.run_turn(INITIAL_PROMPT, "All is done.");
        stopped.api.queue_responses([ApiResponse::from_bash_command("touch begun; sleep 600")]);
        stopped.submit_prompt(INITIAL_PROMPT);
        fixture.context.wait_until("the command runs", || fixture.context.get_path("project/begun").exists());
        fixture.context.tmux().press_key(&stopped.pane, "Escape");
        stopped.wait_until_idle();
        open.api.queue_responses([ApiResponse::from_text("So much for now."), close]);
        open.submit_prompt(INITIAL_PROMPT);

        assert_eq!(wait_for_escalation(fixture, "open"), ["open is done: nothing is open any more."]);
        let nudge = open.api.list_requests().pop().unwrap().format_messages();
        assert!(nudge.contains("tasks are still open") && nudge.contains("> Port the lexer"), "{nudge}");
        assert_eq!([&open, &done, &stopped].map(count_nudges), [1, 0, 0]);
        assert_eq!(fixture.context.read_audit().count_kind("escalated"), 1);
        let facts = fixture.context.read_facts("stopped");
        assert_eq!([&facts["session.turn_ended_by"], &facts["session.tasks_open"]], [&json!("person"), &json!(1)]);
    });
}

#[test]
fn a_goal_that_the_client_has_paused_is_resumed() {
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("soon", &format!("{SHORT_DELAYS}\n[rule.loop]\nenabled = false"));
        let claude = fixture.start_claude_with_up("api", &["--autonomous"]);
        claude.submit_prompt("/goal all four parts are written");

        fixture.context.wait_until("the agent is nudged", || count_nudges(&claude) > 0);
        claude.api.set_goal_met(true);

        assert_eq!(wait_for_escalation(fixture, "api"), ["api is done: nothing is open any more."]);
        assert!(claude.api.list_requests().pop().unwrap().format_messages().contains("but the goal is not met"));
    });
}
