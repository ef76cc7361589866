//! Ordinary `claude -p` and `codex exec` command lines give the same stdout and exit code with and without `genesis run`.

use regex::Regex;
use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{OtherClientKind, OtherClientResponse as CodexStep};
use crate::support::real::{self, CLAUDE, RealClientFixture};
use crate::support::{CommandOutput, TestContext};

const SESSION_ID: &str = "11111111-2222-4333-8444-555555555555";

/// A bash command line in which `$run` precedes the client, its expected exit code, expected text in its stdout, and
/// the model's script.
type DifferentialCase<'a, S> = (&'a str, i32, &'a str, fn() -> Vec<S>);

/// Replaces ids, timestamps and durations.
fn normalize_output(stdout: &str) -> String {
    let patterns = [
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        r"\d{4}-\d\d-\d\dT[\d:.]+Z",
        r#""\w*(_ms|Ms)":[\d.]+"#,
        r"/\d+\.sock",
    ];
    Regex::new(&patterns.join("|")).unwrap().replace_all(stdout, "_").into_owned()
}

/// Runs `line` without and with genesis. `prepare_client` starts a new mock API and returns the client's variables.
fn compare_runs<T>(
    context: &TestContext,
    (line, expected_code, expected_text): (&str, i32, &str),
    prepare_client: impl Fn() -> (T, Vec<String>),
) {
    let [plain, supervised] = ["", &format!("{} run --", env!("CARGO_BIN_EXE_genesis"))].map(|prefix| {
        for directory in ["project", "claude-api", "home/.codex"] {
            let path = context.get_path(directory);
            if path.exists() {
                std::fs::remove_dir_all(path).unwrap();
            }
        }
        context.write_file("project/schema.json", r#"{"type": "object"}"#);
        let (_api, variables) = prepare_client();
        let mut bash = context.build_program_command("bash");
        bash.args(["-o", "pipefail", "-c", line]).current_dir(context.get_path("project")).env("run", prefix);
        CommandOutput::from_command(bash.envs(variables.iter().filter_map(|variable| variable.split_once('='))))
    });
    assert!(plain.exit_code == Some(expected_code) && plain.stdout.contains(expected_text), "{plain:#?}");
    assert_eq!(supervised.exit_code, plain.exit_code, "{supervised:#?}");
    assert_eq!(normalize_output(&supervised.stdout), normalize_output(&plain.stdout), "{line}");
}

fn compare_claude_runs(fixture: &RealClientFixture, cases: &[DifferentialCase<ApiResponse>]) {
    for (line, expected_code, expected_text, build_steps) in cases {
        compare_runs(&fixture.context, (line, *expected_code, expected_text), || {
            let (claude, mut variables) = fixture.prepare_claude(json!({}), "api");
            claude.api.queue_responses(build_steps());
            variables.extend(["ANTHROPIC_MODEL=claude-opus-4-6", "CLAUDE_CODE_MAX_RETRIES=0"].map(String::from));
            (claude, variables)
        });
    }
}

fn build_tool_steps() -> Vec<ApiResponse> {
    vec![
        ApiResponse::from_bash_command("echo one"),
        ApiResponse::from_bash_command("echo two"),
        ApiResponse::from_text("Both ran."),
    ]
}

fn build_task_steps() -> Vec<ApiResponse> {
    vec![
        ApiResponse::Tool("TaskCreate", json!({"subject": "Port the lexer", "description": "All"})),
        ApiResponse::from_text("The plan."),
    ]
}

#[test]
fn claude_output_is_unchanged_for_each_format_and_input() {
    let structured = || vec![ApiResponse::Tool("StructuredOutput", json!({"tea": "made"}))];
    let markup = || vec![ApiResponse::from_text("<invoke name=\"example\"></invoke>")];
    let resume = format!("claude -p one --session-id {SESSION_ID} && $run claude -p two --resume {SESSION_ID}");
    real::run_isolated(CLAUDE, |fixture| {
        compare_claude_runs(
            fixture,
            &[
                ("$run claude -p hello", 0, "Done.", Vec::new),
                ("$run claude -p go --output-format json", 0, "Both ran.", build_tool_steps),
                ("$run claude -p go --output-format json --verbose", 0, "echo two", build_tool_steps),
                ("$run claude -p go --output-format stream-json --verbose", 0, "echo two", build_tool_steps),
                (
                    "$run claude -p go --output-format=stream-json --verbose --include-partial-messages",
                    0,
                    "text_delta",
                    Vec::new,
                ),
                ("$run claude -p go --json-schema \"$(cat schema.json)\"", 0, "tea", structured),
                ("echo 'The prompt' | $run claude -p", 0, "Done.", Vec::new),
                ("$run claude --print 'Explain this file' < schema.json", 0, "Done.", Vec::new),
                ("$run claude -p 'Only make a task list. Do not start.'", 0, "The plan.", build_task_steps),
                ("$run claude -p 'Show an example of the markup'", 0, "</invoke>", markup),
                ("claude -p one && $run claude -p --continue two", 0, "Done.\nDone.", Vec::new),
                (&resume, 0, "Done.\nDone.", Vec::new),
                ("$run claude -p hello --no-session-persistence", 0, "Done.", Vec::new),
            ],
        );
    });
}

#[test]
fn claude_output_is_unchanged_for_limits_and_failures() {
    let invalid_key =
        || vec![ApiResponse::Error { status: 401, kind: "authentication_error", message: "invalid x-api-key".into() }];
    let stopping_hook = r#"$run claude -p go --settings '{"hooks": {"PostToolUse": [{"hooks":
        [{"type": "command", "command": "echo {\\\"continue\\\": false}"}]}]}}'"#;
    real::run_isolated(CLAUDE, |fixture| {
        compare_claude_runs(
            fixture,
            &[
                ("$run claude -p go --max-turns 1", 1, "max turns", build_tool_steps),
                ("$run claude -p go --max-turns 3", 0, "Both ran.", build_tool_steps),
                ("$run claude -p go --max-budget-usd 0.00001", 1, "Exceeded USD budget", build_tool_steps),
                (stopping_hook, 0, "", build_tool_steps),
                ("$run claude -p go --no-such-flag", 1, "", Vec::new),
                ("$run claude -p", 1, "", Vec::new),
                (&format!("$run claude -p go --resume {SESSION_ID}"), 1, "", Vec::new),
                ("$run claude -p go", 1, "Invalid API key", invalid_key),
                ("seq 200000 | $run claude -p 'List every line'", 1, "Prompt is too long", Vec::new),
            ],
        );
    });
}

#[test]
fn codex_exec_output_is_unchanged() {
    use CodexStep::{Reply, Shell, Tool};
    let tool = || vec![Shell("echo one"), Reply("It ran.")];
    let plan =
        || vec![Tool("update_plan", json!({"plan": [{"step": "Port it", "status": "pending"}]})), Reply("The plan.")];
    let goal = || {
        let complete = Tool("goals.update_goal", json!({"status": "complete"}));
        vec![
            Tool("goals.create_goal", json!({"objective": "Port it"})),
            Reply("First turn."),
            complete,
            Reply("Second turn."),
        ]
    };
    let cases: [DifferentialCase<CodexStep>; 10] = [
        ("git init -q && $run codex exec hello", 0, "Carrying on.", Vec::new),
        ("git init -q && $run codex exec --json --yolo go", 0, "echo one", tool),
        ("git init -q && echo 'The prompt' | $run codex exec -", 0, "Carrying on.", Vec::new),
        ("git init -q && $run codex exec -o last.txt go < schema.json && cat last.txt", 0, "on.\nCarrying", Vec::new),
        ("git init -q && $run codex exec -m gpt-5.5 'Only make a plan'", 0, "The plan.", plan),
        ("git init -q && $run codex exec -m gpt-5.5 --json 'Set a goal'", 0, "Second turn.", goal),
        ("git init -q && codex exec one && $run codex exec resume --last two", 0, "on.\nCarrying", Vec::new),
        ("git init -q && $run codex exec --ephemeral hello", 0, "Carrying on.", Vec::new),
        ("$run codex exec --no-such-flag", 2, "", Vec::new),
        ("git init -q && MOCK_KEY= $run codex exec --json hello", 1, "turn.failed", Vec::new),
    ];
    OtherClientKind::Codex.run_isolated(|fixture| {
        for (line, expected_code, expected_text, build_steps) in cases {
            compare_runs(&fixture.context, (line, expected_code, expected_text), || {
                let codex = OtherClientKind::Codex.prepare_client(fixture, false, build_steps());
                let variables = codex.list_variables();
                (codex, variables)
            });
        }
    });
}
