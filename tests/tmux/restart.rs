//! Respawns that start a new process: what the launch preserves, what it drops, and when a restart is refused.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::process::{self, Signal};
use crate::support::sessions::assert_restart_refused;
use crate::support::timeouts::retry_with_longer_timeouts;
use crate::support::{
    FakeAnswer, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, PaneLauncher, RESTART_RULES, TestContext, hooks, prerequisites,
};

const METACHARACTERS: &str = "it's \"$HOME\" `id` #{pid}; 100% naïve \\";
const CONVERSATION_ID: &str = "0b6f2c1e-58a3-4d7e-9c41-7f3a2d9e8b10";
/// A successor gets the permission mode explicitly, because the client's default may be more permissive.
const DEFAULT_MODE_ARGS: [&str; 2] = ["--permission-mode", "default"];

/// Creates a test context in which a wedge is respawned immediately, in a new process.
fn create_live_context() -> TestContext {
    TestContext::with_rules(&[IMMEDIATE_FRESH_RULES, RESTART_RULES].concat())
}

#[test]
fn restart_preserves_directory_flags_and_environment() {
    let context = create_live_context();
    let preserved_args =
        ["--model", "opus", "--append-system-prompt", METACHARACTERS, "--verbose", "--add-dir", "/usr", "/tmp"];
    let builder = context.build_fake_client("api").cwd(context.create_directory("my project's folder"));
    let agent = builder
        .env("TEAM", METACHARACTERS)
        .args(&[INITIAL_PROMPT, "--session-id", CONVERSATION_ID])
        .args(&preserved_args)
        .start();
    let old = agent.list_launches().remove(0);

    let new = agent.inject_wedge_and_await_recovery();

    assert!(!process::is_alive(old.pid));
    assert_eq!(agent.list_signals(), [Signal::TERM.as_raw()]);
    assert_eq!(new.argv[1..], [&preserved_args[..], &DEFAULT_MODE_ARGS].concat(), "the handoff must not be in argv");
    assert_eq!(new.cwd, old.cwd);
    for (name, value) in &old.environment {
        assert_eq!(new.environment.get(name), Some(value), "{name}");
    }
    assert_ne!(new.conversation, CONVERSATION_ID);
    assert!(
        agent.wait_for_first_prompt(1).contains(&format!("> {INITIAL_PROMPT}")),
        "the handoff must quote the initial prompt"
    );
    assert_eq!(context.read_facts("api")["session.generation"], 2);
}

#[test]
fn restart_is_refused_if_a_parent_shell_or_script_would_continue() {
    let context = TestContext::with_tmux();
    let in_list = context.build_fake_client("list").start_in_shell("claude; touch deployed");
    let in_loop = context.build_fake_client("loop").start_in_shell("for task in one two; do claude; touch $task; done");
    let in_script = context.build_fake_client("script").launcher(PaneLauncher::Script).start();

    assert_restart_refused(&context, "list", &in_list, "a shell runs the agent");
    assert_restart_refused(&context, "loop", &in_loop, "a shell runs the agent");
    assert_restart_refused(&context, "script", &in_script, "a script or another program started agent process");

    assert!(context.read_files("project").is_empty());
}

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Changes the owner of the test directory to the user `nobody`. This needs root, and a genesis that `nobody` can execute.
fn grant_access_to_nobody(context: &TestContext) {
    let script = format!("{AS_NOBODY} test -x \"$1\" && chown -R 65534 \"$0\"");
    let mut command = Command::new("sh");
    command.args(["-c", &script, &context.get_path_string(""), hooks::GENESIS]);
    prerequisites::require(prerequisites::run_setup_command(&mut command));
}

#[test]
#[cfg(target_os = "linux")]
fn restart_is_refused_if_it_would_drop_the_agents_confinement() {
    let context = TestContext::with_tmux();
    let confinements = [
        ("nobody", format!("exec unshare --net {AS_NOBODY}"), "net namespace, set of capabilities, user"),
        ("limit", "ulimit -n 77; exec".to_owned(), "limit on open files"),
        ("privileges", "exec setpriv --no-new-privs".to_owned(), "sandbox"),
    ];
    for (name, confinement_prefix, cause) in confinements {
        let agent =
            context.build_fake_client(name).start_with_shell_line(&format!("{confinement_prefix} claude"), |line| {
                grant_access_to_nobody(&context);
                context.tmux().start_session(name, &context.get_path("project"), &["sh", "-c", line])
            });

        assert_restart_refused(&context, name, &agent, cause);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn agent_under_another_users_shell_is_respawned_in_place_and_never_restarted() {
    let context = TestContext::with_rules(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").start_with_shell_line("claude", |line| {
        grant_access_to_nobody(&context);
        let pane = context.type_into_shell("api", &context.get_path("project"), &format!("{AS_NOBODY} sh -i; exit"));
        context.wait_until("the other shell prompts", || context.tmux().capture_screen(&pane).contains("\n$"));
        context.tmux().submit_line(&pane, line);
        pane
    });
    assert_restart_refused(&context, "api", &agent, "a shell runs the agent");
    assert_eq!(agent.inject_wedge_and_await_recovery().pid, agent.list_launches()[0].pid);

    agent.terminate_with(Signal::KILL);
    context.tick_until("the crash is escalated", || context.read_audit().filter_by_rule("crash").has_kind("escalated"));

    assert!(
        context.read_audit().filter_by_rule("crash").filter_by_kind("failed").0[0]["detail"]
            .as_str()
            .unwrap()
            .contains("user")
    );
    assert_eq!(agent.list_launches().len(), 2);
}

#[test]
fn teammate_started_by_a_versioned_path_is_detected_and_not_restarted() {
    let context = TestContext::with_tmux();
    let program = context.create_directory("home/.local/share/claude/versions").join("2.1.358");
    let line = format!("ln -s \"$(command -v claude)\" {0}; exec {0} --agent-id tester@team", program.display());
    let start_session =
        |line: &str| context.tmux().start_session("mate", &context.get_path("project"), &["sh", "-c", line]);
    let agent = context.build_fake_client("mate").start_with_shell_line(&line, start_session);

    assert_restart_refused(&context, "mate", &agent, "--agent-id");
}

#[test]
fn restart_reruns_the_full_up_command_including_its_wrapper() {
    let context = create_live_context();
    let wrapper =
        context.write_script("wrapper", "echo $$ >> starts; ulimit -n 77\nclaude --hidden x \"$@\"\ntouch deployed");
    let agent = context.build_fake_client("api").start_with_up(&[&wrapper, "--verbose"]);
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
    let first = agent.list_launches().remove(0);

    context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();
    assert_eq!(agent.wait_for_successor(2).conversation, first.conversation);
    let fresh = agent.inject_wedge_and_await_recovery();

    assert!(
        fresh.conversation != first.conversation && fresh.argv[1..4] == ["--hidden", "x", "--verbose"],
        "{fresh:?}"
    );
    assert!(agent.wait_for_first_prompt(3).contains(INITIAL_PROMPT));
    let wrappers_alive: Vec<bool> =
        context.read_file("project/starts").lines().map(|pid| process::is_alive(pid.parse().unwrap())).collect();
    assert_eq!(wrappers_alive, [false, false, true]);
    assert!(!context.get_path("project/deployed").exists());
}

#[test]
fn launcher_script_that_outlives_its_agent_is_not_a_new_agent() {
    let context = TestContext::with_tmux();
    let launcher = context.write_script("launcher/claude", "claude\nread -r _");
    let agent = context.build_fake_client("api").start_in_shell(&launcher);
    agent.run_successful_turn();
    context.run_tick();
    assert_eq!(context.read_facts("api")["session.pid"], agent.get_pid());

    agent.terminate_with(Signal::KILL);
    context.run_tick();

    let facts = context.read_facts("api");
    assert_eq!(facts["session.state"], "exited", "{facts:#}");
}

#[test]
fn repeated_restarts_neither_repeat_the_initial_prompt_nor_increment_the_generation() {
    let context = TestContext::with_tmux();
    let settings = shlex::try_quote(&hooks::build_hook_settings().to_string()).unwrap().into_owned();
    let wrapper = context.write_script("wrapper", &format!("claude --settings {settings} \"$@\"; true"));
    let agent = context.build_fake_client("api").start_with_up(&[&wrapper, INITIAL_PROMPT]);
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    agent.run_turn("Now the lexer", FakeAnswer::Done);

    for _ in 0..3 {
        context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();
    }

    assert_eq!(agent.list_launches().iter().filter(|launch| launch.initial_prompt.is_some()).count(), 1);
    assert_eq!(agent.wait_for_successor(7).conversation, agent.list_launches()[1].conversation);
    let hook_output = agent.get_last_hook_output("SessionStart");
    assert!(
        hook_output.contains("generation 2") && hook_output.contains(&format!(r"first request\n\n> {INITIAL_PROMPT}")),
        "{hook_output}"
    );
}

#[test]
fn conversation_and_mode_are_restored_by_keys_if_the_wrapper_drops_flags() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start_with_up(&[&context.write_script("wrapper", "claude --verbose")]);
    context.tmux().press_key(&agent.pane, "BTab");
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"));
    let first = agent.list_launches().remove(0);

    context.run_genesis(&["do", "respawn-resume", "api"]).assert_success();

    assert_eq!(agent.wait_for_successor(2).conversation, first.conversation);
    assert_eq!(agent.get_first_input(1), None, "the intermediate conversation must get no input");
    assert!(agent.get_first_input(2).is_some_and(|(text, mode)| text.contains("carry on") && mode == "acceptEdits"));
    assert_eq!(context.read_facts("api")["session.generation"], 1);
}

#[test]
fn remain_on_exit_is_restored() {
    for setting in [None, Some("on"), Some("off")] {
        let context = create_live_context();
        let agent = context.build_fake_client("api").start();
        if let Some(value) = setting {
            context.tmux().run_command(&["set-option", "-p", "-t", &agent.pane, "remain-on-exit", value]);
        }
        let read_options =
            || ["-p", "-w", "-gw"].map(|scope| context.tmux().run_command(&["show-options", scope, "-t", &agent.pane]));
        let options_before = read_options();

        agent.inject_wedge_and_await_recovery();

        assert_eq!(read_options(), options_before, "{setting:?}");
    }
}

#[test]
fn an_agent_that_ignores_term_is_killed_with_its_children() {
    // `term_grace` must expire after the agent has logged SIGTERM.
    let signals = retry_with_longer_timeouts(|term_grace| {
        let context = create_live_context();
        context.write_rules("quick", &format!("[settings]\nterm_grace = '{term_grace}'"));
        let other_agent = context.build_fake_client("bystander").start();
        let agent = context.build_fake_client("api").ignoring_term().start();
        let agent_pids = [agent.get_pid(), agent.spawn_child(), agent.spawn_child()];
        let other_child_pid = other_agent.spawn_child();

        agent.inject_wedge_and_await_recovery();

        assert_eq!(agent_pids.map(process::is_alive), [false; 3]);
        assert!(process::is_alive(other_child_pid));
        other_agent.assert_untouched();
        Some(agent.list_signals()).filter(|signals| !signals.is_empty())
    });
    assert_eq!(signals, [Signal::TERM.as_raw()]);
}

#[test]
fn agent_secrets_are_stored_in_at_most_one_private_file_and_not_in_tmux() {
    let context = create_live_context();
    let secret = "made-up-secret-7f3a2d9e";
    let agent = context.build_fake_client("api").env("ANTHROPIC_API_KEY", secret).start();

    assert_eq!(agent.inject_wedge_and_await_recovery().environment["ANTHROPIC_API_KEY"], secret);

    let get_mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(get_mode(&context.get_path("state")), 0o700);
    let files_with_secret: Vec<_> =
        context.read_files("state").into_iter().filter(|(_, text)| text.contains(secret)).collect();
    assert!(
        files_with_secret.len() <= 1 && files_with_secret.iter().all(|(path, _)| get_mode(path) == 0o600),
        "{files_with_secret:?}"
    );
    assert!(!context.tmux().expand_format(&agent.pane, "#{pane_start_command}").contains(secret));
}

#[test]
fn restart_does_not_kill_a_tmux_server_that_descends_from_the_agent() {
    let context = create_live_context();
    let socket = context.get_path_string("inner.sock");
    let agent = context.build_fake_client("api").start_with(|variables| {
        let variables: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let script = r#"tmux -D -f /dev/null -S "$0" </dev/null & exec claude"#;
        let argv: Vec<_> = variables.iter().map(String::as_str).chain(["sh", "-c", script, &socket]).collect();
        context.launch_session("api", PaneLauncher::Pane, &context.get_path("project"), &argv)
    });
    context.wait_until("the server runs", || context.get_path("inner.sock").exists());
    let server_pid = process::find_by_arguments(&["-D", &socket])[0];

    agent.inject_wedge_and_await_recovery();

    assert!(process::is_alive(server_pid));
    process::kill_tree(server_pid);
}
