//! Restoring sessions that were lost with their tmux server.

use crate::support::process::Signal;
use crate::support::{CommandOutput, FakeAnswer, FakeClient, FakeCommand, TestContext};

fn start_managed_agent<'a>(context: &'a TestContext, name: &str, answer: FakeAnswer) -> FakeClient<'a> {
    let agent =
        context.build_fake_client(name).env("GENESIS_MANAGED", "1").args(&["--model", "opus"]).with_hooks().start();
    agent.run_turn("Port the parser", answer);
    context.run_tick();
    agent
}

/// Changes the boot id in the cached observations, as if the machine had rebooted since.
fn simulate_reboot(context: &TestContext) {
    let connection = rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap();
    connection.execute("UPDATE caches SET value = json_set(value, '$.state.boot', 1)", []).unwrap();
}

fn list_restorable_sessions(context: &TestContext) -> Vec<String> {
    let list = context.run_genesis(&["restore", "--list"]).assert_success().stdout;
    list.lines()
        .filter(|line| line.contains(" was ") && !line.starts_with("No "))
        .map(|line| line.split(' ').take(1).collect())
        .collect()
}

#[test]
fn managed_sessions_are_restored_sequentially_after_a_reboot() {
    let context = TestContext::with_tmux();
    let busy = start_managed_agent(&context, "api", FakeAnswer::Busy);
    let idle = start_managed_agent(&context, "web", FakeAnswer::Done);
    let closed = start_managed_agent(&context, "closed", FakeAnswer::Busy);
    let quit = start_managed_agent(&context, "quit", FakeAnswer::Done);
    let unmanaged = context.build_fake_client("own").start();
    unmanaged.run_turn("Port the lexer", FakeAnswer::Busy);
    context.tmux().run_command(&["kill-session", "-t=closed"]);
    context.tick_until_audited("closed", "ended");
    context.wait_until("no pass runs", || context.list_background_passes().is_empty());
    quit.fire_hook("SessionEnd", serde_json::json!({"reason": "prompt_input_exit"}));
    context.simulate_power_failure();
    simulate_reboot(&context);

    context.tick_until("both managed sessions are restored", || {
        context.read_audit().filter_by_rule("restore").count_kind("acted") == 2
    });

    for agent in [&busy, &idle] {
        let launches = agent.list_launches();
        assert_eq!((launches.len(), &launches[1].conversation), (2, &launches[0].conversation));
        assert!(launches[1].argv.join(" ").contains("--model opus"), "{:?}", launches[1].argv);
    }
    assert!(
        busy.list_submitted_prompts()[0].contains("went down in the middle of your work")
            && idle.list_submitted_prompts().is_empty()
    );
    assert_eq!(context.read_audit().filter_by_rule("restore").count_kind("rate-limited"), 1);
    assert_eq!([&closed, &quit, &unmanaged].map(|agent| agent.list_launches().len()), [1; 3]);
    assert_eq!(context.tmux().run_command(&["list-sessions", "-F#{session_name}"]), "api\nweb");
    assert_eq!(
        (
            list_restorable_sessions(&context),
            context.read_audit().filter_by_rule("cut-off").filter_by_session("own").count_kind("escalated")
        ),
        (vec!["own".into()], 1)
    );

    // The launch of the unmanaged session was never saved, so `restore` prints the command for the user.
    let stdout = context.run_genesis(&["restore"]).assert_exit_code(2).stdout;
    assert!(stdout.contains(&format!("claude --resume {}", unmanaged.list_launches()[0].conversation)), "{stdout}");
    context.run_genesis(&["restore", "--forget", "own"]).assert_success();
    assert_eq!(list_restorable_sessions(&context), [""; 0]);
}

#[test]
fn server_lost_before_the_reboot_requires_a_manual_restore() {
    let context = TestContext::with_tmux();
    let agent = start_managed_agent(&context, "api", FakeAnswer::Busy);
    context.tmux().kill_server();
    context.tick_until_audited("api", "escalated");
    simulate_reboot(&context);
    context.run_tick();

    assert_eq!((agent.list_launches().len(), list_restorable_sessions(&context)), (1, vec!["api".into()]));
    let status = context.run_genesis(&["status"]).assert_success().stdout;
    assert!(status.contains("cut off") && status.contains("genesis restore"), "{status}");
    assert!(
        context.run_genesis(&["restore", "apo"]).assert_exit_code(2).stderr.contains("no session `apo` was cut off")
    );
    context.run_genesis(&["restore", "api"]).assert_success();
    assert_eq!(agent.wait_for_successor(1).conversation, agent.list_launches()[0].conversation);
}

#[test]
fn conversation_that_the_user_has_resumed_is_not_restored() {
    let context = TestContext::with_tmux();
    let agent = start_managed_agent(&context, "api", FakeAnswer::Busy);
    context.simulate_power_failure();
    simulate_reboot(&context);
    let first = agent.list_launches().remove(0);
    let variables = first
        .environment
        .iter()
        .filter(|(name, _)| !name.starts_with("TMUX"))
        .map(|(name, value)| format!("{name}={value}"));
    let argv: Vec<String> = ["env".into()]
        .into_iter()
        .chain(variables)
        .chain([first.argv[0].clone(), "--resume".into(), first.conversation])
        .collect();
    context.tmux().start_session("mine", &first.cwd, &Vec::from_iter(argv.iter().map(String::as_str)));
    agent.wait_for_successor(1);

    context.tick_until_audited("api", "ended");

    assert_eq!((agent.list_launches().len(), list_restorable_sessions(&context)), (2, vec![]));
}

fn start_agent_with_up(context: &TestContext) -> FakeClient<'_> {
    let agent = context.build_fake_client("api").start_with_up(&["claude", "--model", "opus"]);
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    context.run_tick();
    agent
}

#[test]
fn up_continue_reuses_the_previous_command() {
    let context = TestContext::with_tmux();
    let agent = start_agent_with_up(&context);
    context.simulate_power_failure();

    CommandOutput::from_command(
        context.build_command(&["up", "api", "--continue"]).current_dir(context.get_path("project")),
    )
    .assert_success();

    let first = agent.list_launches().remove(0);
    let second = agent.wait_for_successor(1);
    assert!(second.conversation == first.conversation && second.argv.join(" ").contains("--model opus"), "{second:?}");
    assert_eq!(context.tmux().run_command(&["list-panes", "-st=api:", "-F#{@genesis}"]), "agent\nwatch\nlog");

    // The restored session is still supervised.
    context.run_tick();
    agent.send_command(&FakeCommand::FinishTurn(FakeAnswer::Done));
    agent.terminate_with(Signal::KILL);
    assert_eq!(agent.wait_for_successor(2).conversation, first.conversation);
}

#[test]
fn session_killed_by_the_user_is_not_restored_even_without_a_schedule() {
    let context = TestContext::with_tmux();
    let agent = start_agent_with_up(&context);
    context.wait_until("the watch pane shows the agent as busy", || {
        context.tmux().capture_screen("=api:.1").contains("busy")
    });
    context.tmux().run_command(&["kill-session", "-t=api"]);
    context.wait_until("a final pass has observed the closed session", || {
        context.read_audit().has_kind("escalated") || context.read_audit().has_kind("ended")
    });
    context.wait_until("no background pass is running", || context.list_background_passes().is_empty());
    simulate_reboot(&context);

    context.run_tick();

    assert!(agent.list_launches().len() == 1 && !context.read_audit().filter_by_rule("restore").has_kind("detected"));
}
