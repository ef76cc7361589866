//! The caller's input reaches the model in full, or the run fails.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use super::get_last_request;
use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{ChildProcess, CommandOutput, INITIAL_PROMPT};

fn build_log(line_count: usize) -> String {
    (0..line_count).map(|number| format!("{number:05} FATAL the disk of this server is full again\n")).collect()
}

/// Runs `claude -p` with `input` on stdin.
fn run_with_input<'a>(
    fixture: &'a RealClientFixture,
    input: &str,
    steps: Vec<ApiResponse>,
) -> (RealClaude<'a>, CommandOutput) {
    let (claude, variables) = fixture.prepare_claude(json!({}), "api");
    claude.api.queue_responses(steps);
    let mut command =
        fixture.build_run_command(&variables, &["claude", "-p", "--model", "claude-opus-4-6", "List every FATAL line"]);
    (claude, ChildProcess::spawn(&mut command, input).wait_with_output())
}

#[test]
fn an_input_that_the_provider_refuses_is_not_shortened() {
    real::run_isolated(CLAUDE, |fixture| {
        for (line_count, steps, expected_stdout) in
            [(20_000, vec![], "Prompt is too long"), (10, vec![ApiResponse::Wedge], "API Error: 400")]
        {
            let (claude, run) = run_with_input(fixture, &build_log(line_count), steps);

            let run = run.assert_exit_code(1);
            assert!(run.stdout.starts_with(expected_stdout) && run.stderr.contains("does not shorten it"), "{run:?}");
            assert_eq!(claude.api.count_compactions(), 0);
        }
    });
}

#[test]
fn a_run_fails_if_stdin_arrives_after_the_client_has_stopped_waiting_for_it() {
    real::run_isolated(CLAUDE, |fixture| {
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        claude.api.queue_responses([
            ApiResponse::from_bash_command("until [ -e released ]; do sleep 0.1; done"),
            ApiResponse::from_text("A summary."),
        ]);
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = fixture.build_run_command(&variables, &["claude", "-p", "Summarize"]);
        let child = command.stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        fixture.context.wait_until("the client has sent its prompt", || !claude.api.list_requests().is_empty());

        writer.write_all(b"The late input").unwrap();
        drop(writer);
        fixture.context.write_file("project/released", "");

        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"A summary.\n"[..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains("did not use stdin"));
    });
}

#[test]
fn a_new_conversation_gets_the_whole_input() {
    real::run_isolated(CLAUDE, |fixture| {
        let log = build_log(5_000);
        let steps = vec![
            ApiResponse::from_bash_command("true"),
            ApiResponse::ContextFull { can_compact: false },
            ApiResponse::from_text("All listed."),
        ];

        let (claude, run) = run_with_input(fixture, &log, steps);

        assert_eq!(run.assert_success().stdout, "All listed.\n");
        let request = get_last_request(&claude);
        assert!(request.contains("# Handoff") && !request.contains("Read the whole handoff in"));
        assert_eq!(request.matches("FATAL the disk").count(), 5_000);
    });
}

#[test]
fn a_run_whose_handoff_may_be_too_long_stays_in_its_conversation() {
    real::run_isolated(CLAUDE, |fixture| {
        for (input, flags) in [(build_log(2_000), &[][..]), (String::new(), &["--continue"])] {
            let (claude, variables) = fixture.prepare_claude(json!({}), "api");
            claude.api.queue_responses([
                ApiResponse::SetTokenCount(144_000),
                ApiResponse::from_bash_command("until test -e go; do sleep 0.1; done; rm go"),
            ]);
            claude.api.queue_responses([ApiResponse::from_bash_command("true"), ApiResponse::from_text("All done.")]);
            let args = [&["claude", "-p", "--model", "claude-opus-4-6", INITIAL_PROMPT], flags].concat();
            let flush_count = fixture.context.read_audit().filter_by_rule("context-flush").count_kind("acted");
            let run = ChildProcess::spawn(&mut fixture.build_run_command(&variables, &args), &input);

            fixture.context.tick_until("the full context has been noticed", || {
                fixture.context.read_audit().filter_by_rule("context-flush").count_kind("acted") > flush_count
            });
            fixture.context.write_file("project/go", "");

            assert_eq!(run.wait_with_output().assert_success().stdout, "All done.\n");
            assert!(!fixture.context.read_audit().filter_by_rule("context-respawn").has_kind("detected"));
            fixture.context.wait_until("the session has ended", || fixture.context.read_facts("api").is_null());
        }
    });
}

#[test]
fn the_unabridged_handoff_is_readable_after_a_compaction() {
    const NOTICE: &str = "Read the whole handoff in ";
    real::run_isolated(CLAUDE, |fixture| {
        fixture.context.write_rules("budget", "handoff.budget_bytes = 5000");
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        claude.api.queue_responses([
            ApiResponse::from_bash_command("true"),
            ApiResponse::SetTokenCount(195_000),
            ApiResponse::from_bash_command("ls"),
        ]);
        claude.api.queue_responses([ApiResponse::from_bash_command("until test -e go; do sleep 0.1; done")]);
        let mut command =
            fixture.build_run_command(&variables, &["claude", "-p", "--model", "claude-opus-4-6", INITIAL_PROMPT]);
        let run = ChildProcess::spawn(&mut command, &build_log(500));
        let find_path = || {
            let request = claude.api.list_requests().pop()?.format_messages();
            Some(request.split_once(NOTICE)?.1.split_once('\\')?.0.to_owned())
        };
        fixture.context.wait_until("the abridged handoff has arrived", || find_path().is_some());

        claude.api.queue_responses([ApiResponse::Tool("Read", json!({"file_path": find_path()}))]);
        fixture.context.write_file("project/go", "");

        run.wait_with_output().assert_success();
        let request = claude.api.list_requests().pop().unwrap().body;
        let messages = request["messages"].as_array().unwrap();
        let read_result = messages.iter().rfind(|message| message["role"] == "user").unwrap().to_string();
        assert!(read_result.contains("00250 FATAL"), "{read_result}");
    });
}
