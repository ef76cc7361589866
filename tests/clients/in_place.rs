//! The real clients recover within their existing process, regardless of how they were launched.

use serde_json::{Value, json};

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClient, OtherClientKind, POISON_REPLY, has_model_text};
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClientFixture};
use crate::support::{
    INITIAL_PROMPT, LIVE_FRESH_RULES, LIVE_RULES, LaunchMethod, PaneLauncher, TestContext, hooks, process,
};

/// Calls `cause_wedge`, ticks until the session `api` has recovered, and asserts that its process is unchanged. Returns
/// its facts.
#[track_caller]
fn recover_in_place(context: &TestContext, launch_method: LaunchMethod, cause_wedge: impl FnOnce()) -> Value {
    context.run_tick();
    let before = context.read_facts("api");
    cause_wedge();
    context.tick_until_audited("api", "recovered");
    let after = context.read_facts("api");
    let mut audit = context.read_audit();
    // An observation can capture a partially drawn frame, which is unreadable until the next observation.
    audit
        .0
        .retain(|row| !(row["rule"] == "needs-person" && (row["kind"] == "detected" || row["kind"] == "false-alarm")));
    assert_eq!(
        audit.list_kinds_except_parked(),
        ["detected", "confirmed", "acted", "recovered"],
        "{launch_method:?}: {audit:#?}"
    );
    assert!(
        audit.filter_by_kind("acted").0[0]["detail"].as_str().unwrap().contains("transcript shows"),
        "{launch_method:?}"
    );
    assert_eq!(
        (&after["session.pid"], &after["session.generation"]),
        (&before["session.pid"], &json!(2)),
        "{launch_method:?}"
    );
    assert!(!context.get_path("project/deployed").exists());
    after
}

fn assert_claude_recovers(fixture: &RealClientFixture, launch_method: LaunchMethod) {
    let context = &fixture.context;
    context.write_rules("live", LIVE_FRESH_RULES);
    let claude =
        fixture.start_claude_with("api", |variables| launch_method.start(fixture, "api", variables, &["claude"]));
    claude.submit_line("/model claude-sonnet-4-6");
    claude.wait_for_text("Set model to");
    context.tmux().press_key(&claude.pane, "BTab");
    claude.wait_for_text("accept edits on");
    claude.api.queue_responses([ApiResponse::from_text(POISON_REPLY), ApiResponse::Wedge]);
    claude.run_turn(INITIAL_PROMPT, POISON_REPLY);

    let after = recover_in_place(context, launch_method, || claude.run_turn("How is this looking?", "API Error: 400"));

    let request = claude.api.list_requests().pop().unwrap();
    assert!(
        request.format_messages().contains(INITIAL_PROMPT) && !request.list_roles().contains(&"assistant"),
        "{}",
        request.format_messages()
    );
    assert_eq!([&request.body["model"], &after["session.permission_mode"]], ["claude-sonnet-4-6", "acceptEdits"]);
}

/// Starts an agent whose next turn, and every later one, fails.
fn start_poisoned(fixture: &RealClientFixture, kind: OtherClientKind, launch_method: LaunchMethod) -> OtherClient<'_> {
    fixture.context.write_rules("live", LIVE_RULES);
    let agent = kind.start_with_launch_method(
        Some(launch_method),
        fixture,
        false,
        INITIAL_PROMPT,
        vec![other_clients::OtherClientResponse::Reply(POISON_REPLY)],
    );
    agent.wait_until_idle_after(POISON_REPLY);
    agent
}

fn assert_starts_with_initial_prompt(agent: &OtherClient) {
    let history = agent.list_histories().pop().unwrap();
    assert!(history.to_string().contains(INITIAL_PROMPT) && !has_model_text(&history, ""), "{history}");
}

fn assert_codex_recovers(fixture: &RealClientFixture, launch_method: LaunchMethod) {
    let agent = start_poisoned(fixture, OtherClientKind::Codex, launch_method);
    fixture.context.tmux().press_key(&agent.pane, "BTab");
    agent.wait_for_text("Plan mode");
    agent.submit_command("/model gpt-5.5 --reasoning=high ", "Model changed to gpt-5.5");

    let after = recover_in_place(&fixture.context, launch_method, || agent.submit_prompt("How is this looking"));

    assert_starts_with_initial_prompt(&agent);
    let request = agent.get_latest_request().1;
    assert_eq!([&request["model"], &request["reasoning"]["effort"]], ["gpt-5.5", "high"]);
    assert!(after["session.permission_mode"] == "plan" && request.to_string().contains("Plan Mode"));
}

fn assert_gemini_recovers(fixture: &RealClientFixture, launch_method: LaunchMethod) {
    let agent = start_poisoned(fixture, OtherClientKind::Gemini, launch_method);
    agent.submit_command("/model set gemini-2.5-flash ", "Model set to");
    fixture.context.tmux().press_key(&agent.pane, "BTab");
    fixture.context.wait_until("the mode has changed", || {
        fixture.context.read_facts("api")["session.permission_mode"] == "auto_edit"
    });

    let after = recover_in_place(&fixture.context, launch_method, || agent.submit_prompt("How is this looking"));

    assert_starts_with_initial_prompt(&agent);
    let path = agent.get_latest_request().0;
    assert!(path.contains("flash") && after["session.permission_mode"] == "auto_edit", "{path} {after}");
}

/// Runs `test` for each launch method, in a new test context each time.
fn run_for_each_launch_method(client: real::NpmClient, test: fn(&RealClientFixture, LaunchMethod)) {
    real::run_isolated(client, |base_fixture| {
        for launch_method in LaunchMethod::ALL {
            let context = TestContext::with_tmux();
            test(&RealClientFixture { context, bin_directory: base_fixture.bin_directory.clone() }, launch_method);
        }
    });
}

#[test]
fn claude_keeps_its_prompt_mode_and_model_with_each_launch_method() {
    run_for_each_launch_method(CLAUDE, assert_claude_recovers);
}

#[test]
fn old_claude_keeps_its_prompt_mode_and_model_in_a_sandbox() {
    real::run_isolated(OLD_CLAUDE, |fixture| assert_claude_recovers(fixture, LaunchMethod::Sandbox));
}

#[test]
fn codex_keeps_its_prompt_mode_and_model_with_each_launch_method() {
    run_for_each_launch_method(real::CODEX, assert_codex_recovers);
}

#[test]
fn gemini_keeps_its_prompt_mode_and_model_with_each_launch_method() {
    run_for_each_launch_method(real::GEMINI, assert_gemini_recovers);
}

#[test]
fn a_background_shell_and_a_loop_outlive_a_context_handover() {
    real::run_isolated(CLAUDE, |fixture| {
        const LOOP_PROMPT: &str = "Look at the build";
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        let claude = fixture.start_claude_with_settings(
            hooks::build_hook_settings(),
            "api",
            PaneLauncher::Shell,
            &["--model", "claude-opus-4-6"],
        );
        claude.api.queue_responses([
            ApiResponse::Tool("Bash", json!({"command": "echo $$ > server.pid; sleep 600", "run_in_background": true})),
            ApiResponse::Tool("CronCreate", json!({"cron": "* * * * *", "prompt": LOOP_PROMPT, "recurring": true})),
            ApiResponse::SetTokenCount(150_000),
            ApiResponse::from_text("The loop is set."),
        ]);
        claude.submit_prompt(&format!("/loop 1m {LOOP_PROMPT}"));
        context.wait_for_row("context-respawn", "acted", 1);
        let old_conversation = claude.api.list_requests()[0].get_conversation().to_owned();

        let has_loop_fired = || {
            let mut new_requests =
                claude.api.list_requests().into_iter().filter(|request| request.get_conversation() != old_conversation);
            new_requests.any(|request| request.body["messages"].to_string().contains(&format!(r#""{LOOP_PROMPT}""#)))
        };
        // The loop fires at each full minute, and may be some seconds late.
        let started_at = jiff::Timestamp::now();
        context.wait_until("half a minute has passed", || {
            has_loop_fired() || (jiff::Timestamp::now() - started_at).as_secs() > 30
        });
        context.wait_until("the loop fires in the new conversation", has_loop_fired);

        assert!(process::is_alive(context.read_file("project/server.pid").trim().parse().unwrap()));
        let facts = context.read_facts("api");
        assert_eq!(json!([facts["session.scheduled"], facts["session.generation"]]), json!([true, 2]));
    });
}
