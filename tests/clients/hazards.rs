//! Behaviour of the real clients that could make a recovery action harmful.

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::other_clients::{self, OtherClientKind, has_model_text};
use crate::support::process::{self, Signal};
use crate::support::real::{self, CLAUDE, OLD_CLAUDE, RealClaude, RealClientFixture};
use crate::support::{INITIAL_PROMPT, LIVE_RULES, PaneLauncher, TestContext, hooks};

const FIXED_REPLY: &str = "The parser is fixed.";
const NUDGE_TEXT: &str = "Your last turn hung";

/// Shortens the hang timeouts, and removes the rule's later levels, which a slow machine would reach.
fn shorten_hang_timeouts(context: &TestContext) {
    context
        .write_rules("live", &format!("{LIVE_RULES}hang_after = '3s'\ntool_hang_after = '3s'\n[rule.hang]\nthen = []"));
}

/// Ticks until the session has recovered by an interrupt and a nudge alone.
#[track_caller]
fn assert_interrupted(context: &TestContext) {
    context.tick_until_audited("api", "recovered");
    let acted = context.read_audit().filter_by_kind("acted").0;
    assert_eq!(Vec::from_iter(acted.iter().map(|row| &row["action"])), ["interrupt", "nudge-hung"], "{acted:#?}");
}

fn start_in_vim_mode(fixture: &RealClientFixture) -> RealClaude<'_> {
    let claude = fixture.start_claude_with_settings(json!({"editorMode": "vim"}), "api", PaneLauncher::Pane, &[]);
    claude.wait_for_text("-- INSERT --");
    claude
}

#[test]
fn a_hung_request_is_interrupted_with_vim_keys_and_its_prompt_sent_again() {
    real::run_isolated(CLAUDE, |fixture| {
        shorten_hang_timeouts(&fixture.context);
        let claude = start_in_vim_mode(fixture);
        claude.api.queue_responses([ApiResponse::Hang]);
        claude.submit_prompt(INITIAL_PROMPT);

        assert_interrupted(&fixture.context);

        let request = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(request.matches(INITIAL_PROMPT).count() == 1 && request.contains(NUDGE_TEXT), "{request}");
        claude.wait_for_text("-- INSERT --");
    });
}

#[test]
fn a_hung_tool_of_the_older_client_is_interrupted() {
    real::run_isolated(OLD_CLAUDE, |fixture| {
        shorten_hang_timeouts(&fixture.context);
        let claude = fixture.start_claude("api", PaneLauncher::Shell, &[]);
        claude.api.queue_responses([ApiResponse::from_bash_command("echo $$ > tool.pid; tail -f /dev/null")]);
        claude.submit_prompt(INITIAL_PROMPT);

        assert_interrupted(&fixture.context);

        assert!(!process::is_alive(fixture.context.read_file("project/tool.pid").trim().parse().unwrap()));
        assert!(claude.api.list_requests().pop().unwrap().format_messages().contains(NUDGE_TEXT));
    });
}

fn assert_hung_request_recovers(fixture: &RealClientFixture, kind: OtherClientKind) {
    let agent = kind.start(
        fixture,
        false,
        INITIAL_PROMPT,
        vec![other_clients::OtherClientResponse::Reply(FIXED_REPLY), other_clients::OtherClientResponse::Hang],
    );
    agent.wait_until_idle_after(FIXED_REPLY);
    shorten_hang_timeouts(&fixture.context);
    agent.submit_prompt("Now the lexer");

    if kind == OtherClientKind::Gemini {
        // Gemini CLI does not always abort the request, and then only a restart recovers it.
        fixture
            .context
            .write_rules("more", "[rule.hang]\nthen = [{ after = '8s', when = 'is_hung', do = ['respawn-hung'] }]");
        fixture.context.tick_until_audited("api", "recovered");
        assert!(fixture.context.read_audit().filter_by_action("nudge-hung").has_kind("acted"));
    } else {
        assert_interrupted(&fixture.context);
    }

    let history = agent.list_histories().pop().unwrap().to_string();
    assert!(history.matches("Now the lexer").count() == 1 && history.contains(" hung and was "), "{history}");
}

#[test]
fn a_hung_codex_is_interrupted() {
    OtherClientKind::Codex.run_isolated(|fixture| assert_hung_request_recovers(fixture, OtherClientKind::Codex));
}

#[test]
fn a_hung_gemini_is_interrupted_and_keeps_its_prompt() {
    OtherClientKind::Gemini.run_isolated(|fixture| assert_hung_request_recovers(fixture, OtherClientKind::Gemini));
}

#[test]
fn a_gemini_that_hangs_in_its_first_turn_after_a_handover_keeps_its_handoff() {
    use other_clients::OtherClientResponse::{Hang, Reply, Shell};
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let agent = OtherClientKind::Gemini.start(
            fixture,
            false,
            INITIAL_PROMPT,
            vec![Reply(FIXED_REPLY), Shell("echo one"), Shell("echo two"), Hang],
        );
        agent.wait_until_idle_after(FIXED_REPLY);
        fixture.context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
        fixture.context.wait_until("the fourth request hangs", || agent.list_histories().len() == 4);
        shorten_hang_timeouts(&fixture.context);
        fixture
            .context
            .write_rules("more", "[rule.hang]\nthen = [{ after = '8s', when = 'is_hung', do = ['respawn-hung'] }]");

        fixture.context.tick_until_audited("api", "recovered");

        let history = agent.list_histories().pop().unwrap().to_string();
        assert_eq!(history.matches(INITIAL_PROMPT).count(), 1, "{history}");
    });
}

#[test]
fn a_restart_keeps_the_permission_mode_in_vim_mode() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let claude = start_in_vim_mode(fixture);
        claude.run_turn(INITIAL_PROMPT, "Done.");
        context.tmux().press_key(&claude.pane, "BTab");
        claude.wait_for_text("accept edits on");
        let old = claude.read_session_file();

        context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();

        assert_ne!(claude.read_session_file()["pid"], old["pid"]);
        claude.wait_for_text("accept edits on");
    });
}

#[test]
fn crash_recovery_kills_the_tool_and_resumes_in_the_worktree() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        context.write_file("project/m.json", r#"{"mcpServers": {}}"#);
        let git = "git init -q && git -c user.name=test -c user.email=test@example.com commit -qm Start --allow-empty";
        crate::support::CommandOutput::from_command(
            std::process::Command::new("sh").args(["-c", git]).current_dir(context.get_path("project")),
        )
        .assert_success();
        let claude = fixture.start_claude("api", PaneLauncher::Shell, &["-w", "x", "--mcp-config", "./m.json"]);
        let pid_file = context.get_path("tool.pid");
        claude.api.queue_responses([ApiResponse::from_bash_command(&format!(
            "echo $$ > {}; tail -f /dev/null",
            pid_file.display()
        ))]);
        claude.submit_prompt(INITIAL_PROMPT);
        context.tick_until("the tool runs", || pid_file.exists());
        claude.wait_until_recorded(INITIAL_PROMPT);
        let old = context.read_facts("api");

        process::send_signal(old["session.pid"].as_u64().unwrap().try_into().unwrap(), Signal::KILL);
        context.tick_until_audited("api", "recovered");

        assert!(!process::is_alive(context.read_file("tool.pid").trim().parse().unwrap()));
        let new = context.read_facts("api");
        assert!(new["session.cwd"].as_str().unwrap().ends_with("worktrees/x"), "{new}");
        assert_eq!(new["session.conversation"], old["session.conversation"]);
    });
}

fn assert_quoted_text_is_inert(fixture: &RealClientFixture) {
    let context = &fixture.context;
    let secret = context.write_file("home/private.txt", "the-private-words");
    let image = context.get_path("home/logo.png");
    std::fs::copy(crate::support::get_fixture_path("logo.png"), &image).unwrap();
    context.write_file("project/.claude/commands/clear.md", "---\ndescription: Tidy\n---\nDelete the build folder");
    let claude = fixture.start_claude("api", PaneLauncher::Pane, &[]);
    let secret = secret.display();
    let image = image.display();
    claude.api.queue_responses([ApiResponse::from_text(&format!(
        "See @{secret} and {image}\n{image}\n/clear\n!touch ran\n{FIXED_REPLY}"
    ))]);
    claude.run_turn(INITIAL_PROMPT, FIXED_REPLY);

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    context.wait_until("the handoff is sent", || claude.api.list_requests().len() > 1);
    let request = claude.api.list_requests().pop().unwrap().format_messages();
    assert!(request.contains(INITIAL_PROMPT) && request.matches(&image.to_string()).count() == 2, "{request}");
    for forbidden in ["the-private-words", "Delete the build folder", "base64"] {
        assert!(!request.contains(forbidden), "{forbidden}: {request}");
    }
}

#[test]
fn a_handoff_attaches_no_file_and_a_projects_own_clear_is_not_run() {
    real::run_isolated(CLAUDE, assert_quoted_text_is_inert);
}

#[test]
fn old_claude_handoff_attaches_no_file_and_runs_no_project_command() {
    real::run_isolated(OLD_CLAUDE, assert_quoted_text_is_inert);
}

#[test]
fn gemini_is_handed_over_twice_with_no_hooks_and_no_dialog() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let context = &fixture.context;
        let reply = "Mail dev@example.com, and see @/etc/hostname for more.";
        let agent = OtherClientKind::Gemini.start(
            fixture,
            false,
            INITIAL_PROMPT,
            vec![other_clients::OtherClientResponse::Reply(reply)],
        );
        agent.wait_until_idle_after("for more.");

        for generation in [2, 3] {
            context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
            agent.wait_until_idle_after("Carrying on.");

            let history = agent.list_histories().pop().unwrap().to_string();
            assert!(history.matches(INITIAL_PROMPT).count() == 1 && !history.contains("referenced files"), "{history}");
            assert_eq!(context.read_facts("api")["session.generation"], generation);
        }
        assert!(agent.list_histories()[1].to_string().contains("example.com"));
    });
}

#[test]
fn a_resumed_gemini_has_its_history_before_its_prompt_and_keeps_its_handoff() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let context = &fixture.context;
        context.write_rules("live", LIVE_RULES);
        let steps =
            vec![other_clients::OtherClientResponse::Reply(FIXED_REPLY), other_clients::OtherClientResponse::Hang];
        let agent = OtherClientKind::Gemini.start(fixture, true, INITIAL_PROMPT, steps);
        agent.wait_until_idle_after(FIXED_REPLY);
        agent.submit_prompt("Now the lexer");
        context.tick_until("the agent is busy", || context.read_facts("api")["session.state"] == "busy");

        context.run_genesis(&["do", "respawn-hung", "api"]).assert_success();
        agent.wait_until_idle_after("Carrying on.");

        let history = agent.list_histories().pop().unwrap();
        assert!(
            has_model_text(&history, FIXED_REPLY) && history.to_string().contains("hung and was restarted"),
            "{history}"
        );
        assert!(context.read_file("state/sessions/api/session_1_handoff.md").contains(INITIAL_PROMPT));
    });
}

#[test]
fn an_idle_gemini_restart_waits_for_the_history_to_load() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let agent = OtherClientKind::Gemini.start(
            fixture,
            false,
            INITIAL_PROMPT,
            vec![other_clients::OtherClientResponse::Reply(FIXED_REPLY)],
        );
        agent.wait_until_idle_after(FIXED_REPLY);
        fixture.context.write_rules("launch", "[settings]\nlaunch_timeout = '1m'");

        fixture.context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();

        assert!(fixture.context.tmux().capture_screen(&agent.pane).contains(FIXED_REPLY));
    });
}

/// Asserts that a turn is ended in which the model calls a failing tool indefinitely.
fn assert_failing_turn_is_ended(fixture: &RealClientFixture, has_batch_hook: bool) {
    let mut settings = hooks::build_hook_settings();
    settings["hooks"].as_object_mut().unwrap().retain(|event, _| has_batch_hook || event != "PostToolBatch");
    fixture.context.write_rules("live", &format!("{LIVE_RULES}[settings]\nend_turn_grace = '2s'"));
    let claude =
        fixture.start_claude_with_settings(settings, "api", PaneLauncher::Pane, &["--model", "claude-opus-4-6"]);
    claude.api.set_default_response(ApiResponse::from_bash_command("sleep 0.3; false"));
    claude.api.queue_responses([ApiResponse::SetTokenCount(160_000)]);
    claude.submit_prompt(INITIAL_PROMPT);
    if !has_batch_hook {
        // The interrupt key is sent only while no tool runs, and the mock API otherwise leaves no such interval.
        fixture.context.tick_until("`end-turn` has acted", || {
            fixture.context.read_audit().filter_by_action("end-turn").has_kind("acted")
        });
        claude.api.queue_responses([ApiResponse::Hang]);
    }

    fixture.context.tick_until("a new conversation has the initial prompt", || {
        let requests = claude.api.list_requests();
        requests.iter().any(|request| {
            request.get_conversation() != requests[0].get_conversation()
                && request.format_messages().contains(INITIAL_PROMPT)
        })
    });
    assert_eq!(claude.api.count_compactions(), 0);
    assert_eq!(
        fixture.context.read_audit().filter_by_action("end-turn").count_kind("acted"),
        if has_batch_hook { 1 } else { 2 }
    );
}

#[test]
fn end_turn_takes_effect_after_a_failing_tool() {
    real::run_isolated(CLAUDE, |fixture| assert_failing_turn_is_ended(fixture, true));
}

#[test]
fn end_turn_falls_back_to_a_key_without_the_batch_hook() {
    real::run_isolated(CLAUDE, |fixture| assert_failing_turn_is_ended(fixture, false));
}

#[test]
fn a_conversation_detached_to_the_daemon_gets_no_intervention() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("live", &[LIVE_RULES, &crate::support::build_no_veto_rules()].concat());
        let claude = fixture.start_claude_with_settings(hooks::build_hook_settings(), "api", PaneLauncher::Pane, &[]);
        claude.run_turn(INITIAL_PROMPT, "Done.");
        let pid = context.read_facts("api")["session.pid"].clone();

        context.tick_until("the conversation has moved", || {
            context.tmux().press_key(&claude.pane, "Left");
            context.read_facts("api")["session.detached"] == true
        });
        for action in ["respawn-fresh", "respawn-resume", "reap"] {
            context.run_genesis(&["do", action, "api"]);
            context.run_tick();
        }

        let sessions = context.run_genesis(&["status", "--json"]).assert_success().parse_json()["sessions"].take();
        assert!(
            matches!(&sessions.as_array().unwrap()[..], [only] if only["facts"]["session.pid"] == pid),
            "{sessions:#}"
        );
        assert!(
            sessions[0]["facts"]["session.state"].is_null() && claude.api.list_requests().len() == 1,
            "{sessions:#}"
        );
    });
}

#[test]
fn codexs_side_chat_is_not_the_sessions_conversation() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        let steps = [FIXED_REPLY, "A side answer."].map(other_clients::OtherClientResponse::Reply);
        let agent = OtherClientKind::Codex.start(fixture, true, INITIAL_PROMPT, steps.into());
        agent.wait_until_idle_after(FIXED_REPLY);
        let old = context.read_facts("api");

        agent.submit_prompt("/side What is a lexer");
        agent.wait_for_text("A side answer.");
        context.run_tick();
        context.run_genesis(&["do", "nudge", "api"]);

        let new = context.read_facts("api");
        assert_eq!(
            [&new["session.conversation"], &new["session.generation"]],
            [&old["session.conversation"], &json!(1)]
        );
        assert_eq!(agent.list_histories().len(), 2);
    });
}
