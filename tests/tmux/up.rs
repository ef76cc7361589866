//! `genesis up`: starting a managed session in tmux.

use serde_json::{Value, json};

use crate::support::process::Signal;
use crate::support::sessions::{SECRET, list_tmux_sessions, run_up};
use crate::support::{CommandOutput, FakeAnswer, FakeClient, PaneLauncher, TestContext};

const GENESIS: &str = env!("CARGO_BIN_EXE_genesis");

/// Starts a fake client in the session `api`, with `genesis up api ARGS`.
fn start_agent<'a>(context: &'a TestContext, args: &[&str]) -> FakeClient<'a> {
    context.build_fake_client("api").start_with(|variables| {
        run_up(context, &[&["api"], args].concat(), variables).assert_success();
        context.tmux().expand_format("=api:", "#{pane_id}")
    })
}

fn list_pane_roles(context: &TestContext) -> String {
    context.tmux().run_command(&["list-panes", "-st", "=api:", "-F#{@genesis}"]).replace('\n', " ")
}

#[test]
fn the_agent_has_the_callers_environment_and_tmux_does_not() {
    let context = TestContext::with_tmux();
    let agent = start_agent(&context, &[]);
    let tmux = context.tmux();

    let launch = agent.list_launches().remove(0);
    let variables = ["API_KEY", "GENESIS_MANAGED", "GENESIS_SESSION", "GENESIS_STATE", "TMUX_PANE"];
    assert_eq!(
        variables.map(|name| &*launch.environment[name]),
        [SECRET, "1", "api", &context.get_path_string("state"), &agent.pane]
    );
    assert_eq!(launch.cwd, context.get_path("project"));
    assert_eq!(context.read_facts("api")["session.launcher"], "pane");
    for tmux_args in [&["showenv", "-g"][..], &["showenv", "-t=api"], &["list-panes", "-aF#{pane_start_command}"]] {
        assert!(!tmux.run_command(tmux_args).contains(SECRET), "{tmux_args:?}");
    }

    assert_eq!(list_pane_roles(&context), "agent watch log");
    context.wait_until("watch shows the agent", || tmux.capture_screen("=api:.1").contains("idle"));
    context.wait_until("the log pane lists the active rules", || tmux.capture_screen("=api:.2").contains("hand over"));
    assert_eq!(tmux.expand_format(&agent.pane, "#{pane_width}/#{window_width}"), "55/80");

    tmux.run_command(&["kill-pane", "-t=api:.1"]);
    assert!(run_up(&context, &["api"], &[]).assert_success().stdout.contains("attach -t api"));
    assert_eq!(list_pane_roles(&context), "agent watch log");
    agent.assert_untouched();
}

#[test]
fn a_crash_is_resumed_and_a_clean_exit_closes_the_session() {
    let context = TestContext::with_tmux();
    context.tmux().start_shell_session("other", &context.get_path(""));
    let agent = start_agent(&context, &[]);
    agent.run_turn("Fix the parser", FakeAnswer::Done);
    context.run_tick();

    agent.terminate_with(Signal::KILL);
    assert_eq!(agent.wait_for_successor(1).environment["API_KEY"], SECRET);
    context.wait_until("the respawn has completed", || context.read_audit().filter_by_rule("crash").has_kind("acted"));
    assert_eq!(list_pane_roles(&context), "agent watch log");

    agent.exit();
    context.wait_until("the session has closed", || list_tmux_sessions(&context) == "other");
    assert!(!run_up(&context, &["api", "--", "cat"], &[]).assert_success().stdout.contains("handoff"));
}

#[test]
fn slow_starting_agent_is_observed_before_the_next_watch_interval() {
    let context = TestContext::with_tmux();
    context.write_rules("seldom", "[settings]\nwatch_interval = '1d'");
    let delayed_start_script =
        r#"until "$0" status --json | grep -q '"last_pass": *"'; do sleep 0.05; done; exec claude"#;
    let agent = context.build_fake_client("api").start_with(|variables| {
        let mut command = context.build_command(&["up", "api", "--", "sh", "-c", delayed_start_script, GENESIS]);
        CommandOutput::from_command(command.current_dir(context.get_path("project")).envs(variables.iter().cloned()))
            .assert_success();
        context.tmux().expand_format("=api:", "#{pane_id}")
    });

    let pid_field = format!("\"pid\":{},", agent.get_pid());
    context.wait_until("the agent's launch is saved", || {
        context
            .read_files("state")
            .iter()
            .any(|(path, contents)| path.ends_with("launch.json") && contents.contains(&pid_field))
    });
}

#[test]
fn up_offers_an_existing_handoff_and_replaces_a_dead_agent() {
    let context = TestContext::with_tmux();
    assert!(run_up(&context, &["api", "--continue"], &[]).assert_exit_code(2).stderr.contains("has left a handoff"));
    let handoff = context.write_file("state/sessions/api/session_3_handoff.md", "Fix the parser");

    let stdout = run_up(&context, &["api", "--", "false"], &[]).assert_success().stdout;
    assert!(stdout.contains("session_3_handoff.md") && stdout.contains("for a wrapper"), "{stdout}");
    context.wait_until("the command has failed", || context.tmux().expand_format("=api:", "#{pane_dead}") == "1");

    let launch = start_agent(&context, &["--continue"]).list_launches().remove(0);
    assert_eq!(launch.environment["GENESIS_HANDOFF"], handoff.to_str().unwrap());
    assert_eq!(list_pane_roles(&context), "agent watch log");
}

#[test]
fn interactive_up_prompts_and_attaches() {
    let context = TestContext::with_tmux();
    context.write_file("state/sessions/my-app-v2/LATEST.md", "Fix the parser");
    let command = ["env", "-u", "TMUX", "TERM=xterm", GENESIS, "up", "--", "cat"];
    let tmux = context.tmux();
    let terminal =
        context.launch_session("terminal", PaneLauncher::Pane, &context.create_directory("my app.v2"), &command);
    context.wait_until("up asks whether to continue", || tmux.capture_screen(&terminal).contains("Continue from it?"));

    tmux.submit_line(&terminal, "y");

    context.wait_until("the attached client shows the handoff message", || {
        tmux.capture_screen(&terminal).contains("handoff of")
    });
    // tmux 3.2 has no hook for a window resize.
    if !tmux.expand_format(&terminal, "#{version}").starts_with("3.2") {
        tmux.run_command(&["resize-window", "-t=terminal:", "-x200"]);
        context.wait_until("the agent is 70% wide", || tmux.expand_format("=my-app-v2:", "#{pane_width}") == "140");
    }
}

#[test]
fn settings_are_merged_and_nothing_is_added_twice() {
    let context = TestContext::with_tmux();
    let build_status_line = |command| json!({"type": "command", "command": command});
    let installed = json!({"Stop": [{"hooks": [{"type": "command", "command": format!("{GENESIS} hook")}]}]});
    context.write_file(
        "home/.claude/settings.json",
        json!({"hooks": installed, "statusLine": build_status_line("users")}).to_string(),
    );
    context
        .write_file("project/.claude/settings.json", json!({"statusLine": build_status_line("projects")}).to_string());

    let agent = start_agent(&context, &["--", "claude", "--settings", r#"{"model": "opus"}"#, "--verbose"]);

    let argv = agent.list_launches().remove(0).argv;
    assert_eq!(argv, ["claude", "--settings", &argv[2], "--verbose"]);
    let settings: Value = serde_json::from_str(&std::fs::read_to_string(&argv[2]).unwrap()).unwrap();
    assert_eq!(settings["model"], "opus");
    assert!(settings["statusLine"]["command"].as_str().unwrap().ends_with("statusline --wrap projects"));
    assert_eq!(["Stop", "SessionStart"].map(|event| settings["hooks"][event].as_array().unwrap().len()), [0, 1]);
}

#[test]
fn invalid_arguments_are_rejected_before_a_session_is_created() {
    let context = TestContext::with_tmux();
    context.tmux().start_shell_session("mine", &context.get_path(""));
    for (args, cause) in [
        (&["a.b"][..], "try `a-b`"),
        (&["a:b c'"], "try `a-b-c`"),
        (&["#(true)"], "try `true`"),
        (&["mine"], "genesis did not create"),
        (&["api", "--", "no-such-agent"], "`no-such-agent` is not an executable program"),
        (&["api", "--", "claude", "--settings", "gone.json"], "gone.json does not exist"),
    ] {
        let stderr = run_up(&context, args, &[]).assert_exit_code(2).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
    assert_eq!(list_tmux_sessions(&context), "mine");
}

#[test]
fn up_inside_tmux_switches_the_client_and_a_user_pane_outlives_the_agent() {
    let context = TestContext::with_tmux();
    let agent = start_agent(&context, &[]);
    let tmux = context.tmux();
    let shell = tmux.start_shell_session("desk", &context.get_path(""));
    tmux.attach_client("desk");
    let get_attached_session = || tmux.run_command(&["list-clients", "-F#{session_name}"]);
    context.wait_until("a client is attached", || get_attached_session() == "desk");

    tmux.submit_line(&shell, &format!("'{GENESIS}' up api"));
    context.wait_until("the client has switched", || get_attached_session() == "api");

    tmux.run_command(&["split-window", "-dt", &agent.pane, "cat"]);
    agent.terminate_with(Signal::TERM);
    context.wait_until("only the user's pane is left", || {
        tmux.expand_format("=api:", "#{window_panes}#{@genesis}") == "1"
    });
}
