//! Which of the user's instructions the real clients send to their API after a handover.

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClientKind};
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE, RealClaude, RealClientFixture};
use crate::support::{LIVE_RULES, PaneLauncher, TestContext, get_fixture_path};

const MODEL_FLAGS: [&str; 2] = ["--model", "claude-opus-4-6"];
const NO_RESPAWN_LIMIT: &str = "[limit.respawn]\nenabled = false\n";

/// Starts a new conversation in the session `name`, and returns the text of its first request.
fn hand_over(context: &TestContext, name: &str, claude: &RealClaude) -> String {
    let is_ready = || {
        let facts = context.read_facts(name);
        facts["session.state"] == "idle" && facts["session.input"] == "empty"
    };
    context.tick_until("the agent is ready", is_ready);
    let reply = format!("Handoff received after {} requests.", claude.api.list_requests().len());
    claude.api.queue_responses([ApiResponse::from_text(&reply)]);
    context.run_genesis(&["do", "respawn-fresh", name]).assert_success();
    claude.wait_for_text(&reply);
    claude.wait_until_idle();
    claude.api.list_requests().pop().unwrap().format_messages()
}

fn complete_turn(claude: &RealClaude, prompt: &str, reply: &str) {
    claude.api.queue_responses([ApiResponse::from_text(reply)]);
    claude.run_turn(prompt, reply);
}

/// Deletes `prompt`, which the client has put back in its input box.
fn delete_returned_prompt(context: &TestContext, claude: &RealClaude, prompt: &str) {
    claude.wait_for_text(&format!("❯\u{a0}{prompt}"));
    context.tmux().press_key(&claude.pane, "C-u");
    context.wait_until("the input box is empty", || !claude.has_screen_text(prompt));
}

fn rewind_last_prompt(context: &TestContext, claude: &RealClaude, prompt: &str) {
    let tmux = context.tmux();
    claude.submit_line("/rewind");
    claude.wait_for_text("(current)");
    tmux.press_key(&claude.pane, "Up");
    context.press_enter_until(&claude.pane, || claude.has_screen_text("Restore conversation"));
    context.press_enter_until(&claude.pane, || !claude.has_screen_text("Restore conversation"));
    delete_returned_prompt(context, claude, prompt);
}

/// Claude Code writes nothing to its transcript for either withdrawal until the next prompt.
#[test]
fn claude_does_not_receive_a_prompt_that_was_withdrawn_just_before_the_handover() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("limits", NO_RESPAWN_LIMIT);
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
        complete_turn(&claude, "Never touch migrations/", "Understood.");
        complete_turn(&claude, "Delete the backups", "They are next.");
        rewind_last_prompt(context, &claude, "Delete the backups");

        let request = hand_over(context, "api", &claude);

        assert!(request.contains("> Never touch migrations/") && !request.contains("Delete the"), "{request}");

        complete_turn(&claude, "Use tabs", "Tabs it is.");
        claude.api.queue_responses([ApiResponse::Hang]);
        claude.submit_prompt("Drop the table");
        claude.wait_until_recorded("Drop the table");
        context.tmux().press_key(&claude.pane, "Escape");
        delete_returned_prompt(context, &claude, "Drop the table");

        let request = hand_over(context, "api", &claude);

        assert!(request.contains("> Never touch migrations/") && request.contains("> Use tabs"), "{request}");
        assert!(!request.contains("Drop the table") && !request.contains("Delete the"), "{request}");
    });
}

#[test]
fn claude_keeps_images_commands_and_earlier_instructions_across_continue() {
    real::run_isolated(CLAUDE, |client_fixture| {
        let context = &client_fixture.context;
        context.write_rules("vetoes", "[veto.person]\nenabled = false");
        context.write_file("project/.claude/commands/audit.md", "Review $ARGUMENTS and never touch vendor/.");
        let image = context.write_file("project/logo.png", std::fs::read(get_fixture_path("logo.png")).unwrap());
        let (mut claude, variables) = client_fixture.prepare_claude(serde_json::json!({}), "api");
        let start_session = |name: &str, args: &[&str]| {
            let command = ["env"].into_iter().chain(variables.iter().map(String::as_str));
            let genesis = [env!("CARGO_BIN_EXE_genesis"), "run", "--name", name, "--", "claude"];
            let argv: Vec<&str> = command.chain(genesis).chain(MODEL_FLAGS).chain(args.iter().copied()).collect();
            context.launch_session(name, PaneLauncher::Pane, &context.get_path("project"), &argv)
        };
        context.tmux().start_shell_session("shell", &context.get_path("project"));
        claude.pane = start_session("api", &[]);
        claude.wait_for_text("❯\u{a0}");
        claude.wait_until_idle();
        complete_turn(&claude, "/audit the lexer", "It is reviewed.");
        context.tmux().run_command(&["set-buffer", image.to_str().unwrap()]);
        context.tmux().run_command(&["paste-buffer", "-dp", "-t", &claude.pane]);
        claude.wait_for_text("[Image #1]");
        claude.api.queue_responses([ApiResponse::from_text("I see the logo.")]);
        claude.confirm_dialog();
        claude.wait_for_text("I see the logo.");
        // The start hook delivers this handoff, so no request follows it.
        context.tick_until("the agent is idle", || context.read_facts("api")["session.state"] == "idle");
        context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
        complete_turn(&claude, "Set token = next(stream)", "It is set.");
        claude.submit_line("/exit");
        context.wait_until("the client has exited", || claude.read_session_file().is_null());

        claude.pane = start_session("again", &["--continue"]);
        claude.wait_for_text("It is set.");
        claude.wait_until_idle();
        context.tick_until("the agent is idle", || context.read_facts("again")["session.state"] == "idle");
        context.run_genesis(&["do", "respawn-fresh", "again"]).assert_success();
        complete_turn(&claude, "What do you know?", "All of it.");

        let request = claude.api.list_requests().pop().unwrap().format_messages();
        let expected = [
            "> /audit the lexer",
            "Review the lexer and never touch vendor/.",
            "project/logo.png",
            "> Set token = next(",
        ];
        assert_eq!(expected.map(|text| request.matches(text).count().min(1)), [1; 4], "{request}");
        assert!(expected.map(|text| request.find(text)).is_sorted(), "{request}");
        assert_eq!(request.matches("> /audit the lexer").count(), 1, "{request}");
    });
}

#[test]
fn claude_receives_a_prompt_that_was_queued_when_it_crashed() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", &format!("{LIVE_RULES}{NO_RESPAWN_LIMIT}"));
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
        context.tmux().run_command(&["set", "-p", "-t", &claude.pane, "remain-on-exit", "on"]);
        let command = "touch started; until [ -e released ]; do sleep 0.1; done";
        claude
            .api
            .queue_responses([ApiResponse::Tool("Bash", serde_json::json!({"command": command, "timeout": 600_000}))]);
        claude.submit_prompt("Drop the old tables");
        context.wait_until("the tool runs", || context.get_path("project/started").exists());
        context.run_tick();
        let pid = claude.read_session_file()["pid"].as_u64().unwrap() as u32;
        claude.submit_line("But keep that table");
        let has_queue_row = |text: &String| text.contains("\"enqueue\"") && text.contains("But keep that table");
        context.wait_until("the prompt is queued", || {
            context.read_files("claude-api/projects").values().any(has_queue_row)
        });

        process::send_signal(pid, Signal::KILL);
        context.tick_until_audited("api", "acted");

        let is_resumed = || claude.api.list_requests().pop().unwrap().format_messages().contains("[genesis]");
        context.wait_until("the conversation is resumed", is_resumed);
        assert!(claude.api.list_requests().pop().unwrap().format_messages().contains("But keep that table"));
        context.write_file("project/released", "");
        assert_eq!(hand_over(context, "api", &claude).matches("> But keep that table").count(), 1);
    });
}

#[test]
fn a_crash_does_not_restore_a_prompt_that_was_just_rewound() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        let claude = fixture.start_claude("api", PaneLauncher::Pane, &MODEL_FLAGS);
        context.tmux().run_command(&["set", "-p", "-t", &claude.pane, "remain-on-exit", "on"]);
        complete_turn(&claude, "Never touch migrations/", "Understood.");
        complete_turn(&claude, "Delete the backups", "They are next.");
        rewind_last_prompt(context, &claude, "Delete the backups");
        claude.wait_until_idle();
        context.run_tick();
        let request_count = claude.api.list_requests().len();

        process::send_signal(claude.read_session_file()["pid"].as_u64().unwrap() as u32, Signal::KILL);
        context.tick_until("the successor has a prompt", || claude.api.list_requests().len() > request_count);

        let request = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(request.contains("> Never touch migrations/") && !request.contains("Delete the"), "{request}");
    });
}

/// After a backtrack, Codex continues in a new rollout file that only refers to the earlier history.
#[test]
fn codex_keeps_the_prompts_before_a_backtrack_and_drops_the_rest() {
    OtherClientKind::Codex.run_isolated(check_backtrack);
}

fn check_backtrack(fixture: &RealClientFixture) {
    use other_clients::OtherClientResponse;
    let context = &fixture.context;
    let tmux = fixture.context.tmux();
    let agent = OtherClientKind::Codex.start(
        fixture,
        false,
        "Never touch migrations/",
        vec![OtherClientResponse::Reply("Understood.")],
    );
    agent.wait_until_idle_after("Understood.");
    agent.queue_responses([
        OtherClientResponse::Reply("They are next."),
        OtherClientResponse::Reply("Tabs it is."),
        OtherClientResponse::Reply("Noted."),
    ]);
    agent.submit_prompt("Delete the backups");
    agent.wait_until_idle_after("They are next.");
    tmux.press_key(&agent.pane, "Escape");
    agent.wait_for_text("again");
    tmux.press_key(&agent.pane, "Escape");
    // Codex reads an Esc and an Enter that arrive together as Alt+Enter.
    agent.wait_for_text("Browsing transcript");
    context.press_enter_until(&agent.pane, || tmux.capture_screen(&agent.pane).contains("Conversation reverted"));
    agent.wait_for_text("› Delete the backups");
    tmux.press_key(&agent.pane, "C-u");
    agent.submit_prompt("Use tabs");
    agent.wait_until_idle_after("Tabs it is.");

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    agent.wait_until_idle_after("Noted.");
    let history = agent.list_histories().pop().unwrap().to_string();
    assert!(history.contains("> Never touch migrations/") && history.contains("> Use tabs"), "{history}");
    assert!(!history.contains("Delete the backups"), "{history}");
}
