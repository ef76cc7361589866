//! Errors, limits and signals that end a headless run.

use super::{start_run, wait_for_requests};
use crate::support::mock_api::ApiResponse;
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE};

#[test]
fn an_unrecoverable_error_or_a_caller_limit_ends_the_run_immediately() {
    real::run_isolated(CLAUDE, |fixture| {
        let message = "Your credit balance is too low to access the Anthropic API.".into();
        let billing = ApiResponse::Error { status: 400, kind: "invalid_request_error", message };
        let build_work_steps =
            || (0..9).map(|index| ApiResponse::from_bash_command(&format!("echo {index}"))).collect();
        let cases = [
            ("", &["claude", "-p"][..], vec![billing], "a billing reason", 1),
            (
                "",
                &["--until", "false", "claude", "-p", "--max-turns", "1"],
                build_work_steps(),
                "before the agent had finished",
                1,
            ),
            ("", &["claude", "-p", "--no-such-flag"], vec![], "unknown option", 0),
            ("budget = 0.25", &["claude", "-p"], build_work_steps(), "has passed its budget", 3),
            ("unfinished_tries = 1", &["--until", "echo red; false", "claude", "-p"], vec![], "is stuck", 2),
        ];
        for (overrides, arguments, steps, cause, request_count) in cases {
            let (claude, run) = start_run(fixture, overrides, arguments, steps);
            let stderr = run.wait_with_output().assert_exit_code(1).stderr;
            assert!(
                stderr.contains(cause) && claude.api.list_requests().len() == request_count,
                "{arguments:?}: {stderr}"
            );
        }
    });
}

#[test]
fn the_agent_ends_with_the_run_and_is_not_started_again() {
    real::run_isolated(CLAUDE, |fixture| {
        for (signal, is_for_run, code) in
            [(Signal::TERM, true, Some(143)), (Signal::KILL, true, None), (Signal::TERM, false, Some(143))]
        {
            let (claude, run) = start_run(fixture, "", &["claude", "-p"], vec![ApiResponse::Hang]);
            let agent = wait_for_requests(fixture, &claude, 1);
            process::send_signal(if is_for_run { run.get_pid() } else { agent }, signal);
            assert_eq!((run.wait_with_output().exit_code, claude.api.list_requests().len()), (code, 1));
            fixture.context.wait_until("the agent has ended", || !process::is_alive(agent));
        }
    });
}

#[test]
fn the_limits_of_the_command_line_cover_crashed_processes() {
    real::run_isolated(CLAUDE, |fixture| {
        // Each reply costs $0.40.
        for (limit, expected_cause) in [("--max-budget-usd=1", "its budget is $1"), ("--max-turns=3", "--max-turns 3")]
        {
            let tools = (0..9).map(|number| ApiResponse::from_bash_command(&format!("sleep 60{number}")));
            let steps = [ApiResponse::SetTokenCount(80_000)].into_iter().chain(tools).collect();
            let (claude, run) = start_run(fixture, "", &["claude", "-p", limit], steps);
            for crash_count in 1..=3 {
                let client_pid = wait_for_requests(fixture, &claude, crash_count);
                let has_reply = |text: &String| text.contains(&format!("sleep 60{}", crash_count - 1));
                let is_over_budget = || !process::is_alive(client_pid);
                fixture.context.wait_until("the reply is recorded", || {
                    is_over_budget() || fixture.context.read_files("claude-api/projects").values().any(has_reply)
                });
                if !is_over_budget() {
                    process::send_signal(client_pid, Signal::KILL);
                }
            }

            let run = run.wait_with_output();

            assert!(run.exit_code != Some(0) && claude.api.list_requests().len() == 3, "{run:?}");
            assert!(run.stderr.contains(expected_cause) || run.stdout.contains("Exceeded USD budget"), "{run:?}");
            std::fs::remove_dir_all(&claude.config_directory).unwrap();
        }
    });
}
