//! Headless runs recover from errors, crashes, hangs, loops and a full context.

use serde_json::{Value, json};

use super::{
    PIPED_INPUT, SHORT_DELAYS, assert_has_initial_prompt, build_overload_error, get_last_request, start_run,
    wait_for_requests,
};
use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClientKind, POISON_REPLY};
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE};
use crate::support::{ChildProcess, CommandOutput, INITIAL_PROMPT, parse_json_lines};

#[test]
fn claude_recovers_from_an_overload_and_a_wedge_and_prints_one_result() {
    real::run_isolated(CLAUDE, |fixture| {
        let steps = vec![
            ApiResponse::from_bash_command("true"),
            build_overload_error(),
            ApiResponse::from_bash_command("ls"),
            ApiResponse::Wedge,
            ApiResponse::from_text("All done."),
        ];
        let (claude, run) = start_run(fixture, "", &["claude", "-p", "--output-format", "json"], steps);

        let run = run.wait_with_output().assert_success();

        assert_eq!(run.parse_json()["result"], "All done.");
        assert_has_initial_prompt(&get_last_request(&claude));
        assert!(!get_last_request(&claude).contains("Session recovery"));
        assert!(
            ["529", "Resumed the run", "Rewound"].iter().all(|expected| run.stderr.contains(expected)),
            "{}",
            run.stderr
        );
        fixture.context.wait_until("the session has ended", || {
            fixture.context.read_audit().filter_by_session("api").has_kind("ended")
        });
        assert_eq!(
            ["transient", "wedge"].map(|rule| fixture
                .context
                .read_audit()
                .filter_by_rule(rule)
                .count_kind("recovered")),
            [1, 1]
        );
    });
}

#[test]
fn codex_recovers_from_an_overload_and_a_wedge_and_streams_one_final_event() {
    use other_clients::OtherClientResponse::{Overloaded, Reply, Shell};
    OtherClientKind::Codex.run_isolated(|fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let codex = OtherClientKind::Codex.prepare_client(
            fixture,
            false,
            vec![Shell("true"), Overloaded, Reply(POISON_REPLY), Shell("touch done")],
        );
        let exec =
            ["--until", "test -e done", "codex", "exec", "--json", "--skip-git-repo-check", "--yolo", INITIAL_PROMPT];

        let run = ChildProcess::spawn(
            &mut fixture.build_run_command(&codex.list_variables(), &[&exec[..], &NO_CODEX_RETRIES].concat()),
            PIPED_INPUT,
        )
        .wait_with_output()
        .assert_success();

        let events: Vec<Value> = parse_json_lines(&run.stdout);
        let final_events =
            events.iter().filter(|event| event["type"] == "turn.completed" || event["type"] == "turn.failed");
        assert_eq!(Vec::from_iter(final_events), [events.last().unwrap()]);
        assert_eq!(events.last().unwrap()["type"], "turn.completed");
        assert!(run.stdout.contains(POISON_REPLY) && run.stdout.contains("Carrying on."), "{}", run.stdout);
        assert_has_initial_prompt(&codex.list_histories().pop().unwrap().to_string());
        assert_eq!(
            ["transient", "wedge"].map(|rule| fixture
                .context
                .read_audit()
                .filter_by_rule(rule)
                .count_kind("recovered")),
            [1, 1]
        );
    });
}

#[test]
fn a_stream_continues_through_two_crashes_and_a_hang() {
    real::run_isolated(CLAUDE, |fixture| {
        let build_tool_step = || ApiResponse::from_bash_command("sleep 600 & echo $! > tool; wait");
        let steps = vec![
            build_tool_step(),
            ApiResponse::from_bash_command("true"),
            ApiResponse::Hang,
            ApiResponse::from_bash_command("ls"),
            ApiResponse::Hang,
        ];
        let (claude, run) =
            start_run(fixture, "", &["claude", "-p", "--verbose", "--output-format", "stream-json"], steps);
        claude.api.set_default_response(ApiResponse::from_text("All done."));
        let context = &fixture.context;
        let read_tool_pid =
            || std::fs::read_to_string(context.get_path("project/tool")).ok()?.trim().parse::<u32>().ok();
        context.wait_until("the tool runs, and the stream shows it", || {
            read_tool_pid().is_some() && run.read_stdout().contains("sleep 600")
        });
        claude.wait_until_recorded(INITIAL_PROMPT);

        process::send_signal(wait_for_requests(fixture, &claude, 1), Signal::KILL);
        context.tick_until("the first crash is recovered", || {
            context.read_audit().filter_by_rule("crash").has_kind("recovered")
        });
        assert!(!process::is_alive(read_tool_pid().unwrap()));
        process::send_signal(wait_for_requests(fixture, &claude, 3), Signal::KILL);
        wait_for_requests(fixture, &claude, 5);
        assert_eq!(context.read_facts("api")["session.crashes"], 1);
        context.write_rules("then", "[let]\nhang_after = '4s'\ntool_hang_after = '4s'\n");
        context
            .tick_until("the rule `hang` has acted", || context.read_audit().filter_by_rule("hang").has_kind("acted"));

        let events: Vec<Value> = parse_json_lines(&run.wait_with_output().assert_success().stdout);
        let results = events.iter().filter(|event| event["type"] == "result").map(|event| &event["result"]);
        assert_eq!(Vec::from_iter(results), ["All done."]);
        assert_has_initial_prompt(&get_last_request(&claude));
    });
}

#[test]
fn a_full_context_is_handed_over_unless_the_work_is_finished() {
    real::run_isolated(CLAUDE, |fixture| {
        let steps = vec![ApiResponse::SetTokenCount(144_000), ApiResponse::from_bash_command("true")];
        let (claude, run) = start_run(fixture, "", &["claude", "-p"], steps);
        claude.api.set_default_response(ApiResponse::from_bash_command("sleep 0.2"));
        let last_request_contains = |text: &str| {
            claude.api.list_requests().pop().is_some_and(|request| request.format_messages().contains(text))
        };
        fixture.context.wait_until("the agent is asked to stop", || {
            last_request_contains("a new conversation is about to take over")
        });
        claude.api.queue_responses([
            ApiResponse::from_text("The step is done."),
            ApiResponse::SetTokenCount(150_000),
            ApiResponse::from_text("All done."),
        ]);

        assert_eq!(run.wait_with_output().assert_success().stdout, "All done.\n");
        assert!(
            last_request_contains("# Handoff")
                && last_request_contains("The step is done.")
                && !last_request_contains("greet the user")
        );
        assert_has_initial_prompt(&get_last_request(&claude));
    });
}

#[test]
fn a_loop_ends_in_failure_after_a_notice_and_a_handover() {
    real::run_isolated(CLAUDE, |fixture| {
        let (claude, run) = start_run(fixture, "", &["claude", "-p"], vec![]);
        claude.api.set_default_response(ApiResponse::from_bash_command("cat missing"));

        assert!(run.wait_with_output().assert_exit_code(1).stderr.contains("is in a loop"));
        assert!(get_last_request(&claude).contains("was stuck in a loop"));
    });
}

#[test]
fn a_structured_answer_finishes_the_run_and_a_piped_argument_serves_every_turn() {
    real::run_isolated(CLAUDE, |fixture| {
        let wrapper = r#"exec "$@" --mcp-config <(echo '{"mcpServers": {}}') --json-schema '{"type": "object"}'"#;
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        let answer = ApiResponse::Tool("StructuredOutput", json!({"tea": "made"}));
        claude.api.queue_responses([
            build_overload_error(),
            ApiResponse::from_bash_command("true"),
            ApiResponse::Wedge,
            answer,
        ]);
        let run = fixture.build_run_command(&variables, &["--until", "true", "claude", "-p", INITIAL_PROMPT]);
        let mut bash = fixture.context.build_program_command("bash");
        bash.args(["-c", wrapper, "bash"]).arg(run.get_program()).args(run.get_args());
        bash.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("CLAUDE_CODE_MAX_RETRIES", "0");

        let run = ChildProcess::spawn(bash.current_dir(fixture.context.get_path("project")), "")
            .wait_with_output()
            .assert_success();

        assert_eq!(run.parse_json(), json!({"tea": "made"}));
    });
}

const NO_CODEX_RETRIES: [&str; 4] =
    ["-c", "model_providers.mock.request_max_retries=0", "-c", "model_providers.mock.stream_max_retries=0"];

#[test]
fn codex_recovers_with_flags_that_resume_refuses() {
    use other_clients::OtherClientResponse::{Overloaded, Shell};
    OtherClientKind::Codex.run_isolated(|fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let exec = ["codex", "exec", "--skip-git-repo-check", "--yolo", "--service-tier", "fast", "--no-subagents"];
        let args = [&exec[..], &["--no-read-memories", INITIAL_PROMPT], &NO_CODEX_RETRIES].concat();
        for is_flag_known in [true, false] {
            if !is_flag_known {
                fixture.context.write_rules(
                    "unknown",
                    "[agent.codex.headless.replaced_on_resume]\n--no-subagents = ['--no-subagents']",
                );
            }
            let codex = OtherClientKind::Codex.prepare_client(fixture, false, vec![Shell("true"), Overloaded]);

            let run = ChildProcess::spawn(&mut fixture.build_run_command(&codex.list_variables(), &args), PIPED_INPUT)
                .wait_with_output()
                .assert_success();

            assert_eq!(run.stdout, "Carrying on.\n");
            let (_, request) = codex.get_latest_request();
            assert_has_initial_prompt(&request.to_string());
            assert_eq!(request["service_tier"], "priority");
            assert_eq!(request.to_string().contains("# Handoff"), !is_flag_known);
        }
    });
}

#[test]
fn a_goal_that_an_error_has_interrupted_must_be_met() {
    use other_clients::OtherClientResponse::{Overloaded, Reply, Tool};
    OtherClientKind::Codex.run_isolated(|fixture| {
        fixture.context.write_rules("soon", SHORT_DELAYS);
        let create_goal = Tool("goals.create_goal", json!({"objective": "Port it"}));
        let complete_goal = Tool("goals.update_goal", json!({"status": "complete"}));
        let steps =
            vec![create_goal, Reply("First turn."), Overloaded, Reply("Not yet."), complete_goal, Reply("It is met.")];
        let codex = OtherClientKind::Codex.prepare_client(fixture, false, steps);
        let exec = ["codex", "exec", "--skip-git-repo-check", "-m", "gpt-5.5", INITIAL_PROMPT];

        let run = CommandOutput::from_command(
            &mut fixture.build_run_command(&codex.list_variables(), &[&exec[..], &NO_CODEX_RETRIES].concat()),
        );

        assert_eq!(run.assert_success().stdout, "It is met.\n");
    });
}
