//! The built-in `crash` rule.

use std::process::Command;

use crate::support::process::{self, Signal};
use crate::support::sessions::wait_until_exit_observed;
use crate::support::{
    CommandOutput, FakeAnswer, FakeClient, FakeCommand, IMMEDIATE_RULES, LIVE_RULES, PaneLauncher, RESTART_RULES,
    TestContext, prerequisites,
};

const FLAGS: [&str; 3] = ["--model", "claude-opus-4-6", "--verbose"];

/// Starts an agent in a pane with `remain-on-exit`, and runs a pass that observes it.
fn start_observed_agent<'a>(context: &'a TestContext, name: &str, launcher: PaneLauncher) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).launcher(launcher).args(&FLAGS).env("TEAM", "it's $core").start();
    agent.keep_pane_open();
    agent.run_turn("Make the tea", FakeAnswer::Done);
    context.run_tick();
    agent
}

#[test]
fn a_killed_agent_is_resumed_with_its_flags_and_environment() {
    for launcher in [PaneLauncher::Shell, PaneLauncher::Pane] {
        let context = TestContext::with_tmux();
        context.write_rules("live", LIVE_RULES);
        let agent = start_observed_agent(&context, "api", launcher);

        agent.terminate_with(Signal::KILL);
        context.tick_until_audited("api", "acted");

        let new = agent.wait_for_successor(1);
        let old = agent.list_launches().remove(0);
        assert_eq!((&new.conversation, &new.cwd), (&old.conversation, &old.cwd));
        assert!(new.argv.windows(3).any(|args| args == FLAGS), "{:?}", new.argv);
        assert_eq!(new.environment["TEAM"], "it's $core");
        context.tick_until_audited("api", "resolved");
        assert_eq!(
            (new.initial_prompt, agent.get_first_input(1)),
            (None, None),
            "an agent that had finished its turn must get no prompt"
        );
        assert_eq!(new.environment["TMUX_PANE"] == agent.pane, launcher == PaneLauncher::Pane);
    }
}

#[test]
fn nothing_is_typed_into_the_shell_after_a_crash() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}relaunch_patience = '0s'"));
    let tmux = context.tmux();
    for (name, keys, expected_echo) in [
        ("unfinished", "touch ran \\\n", "\n>"),
        ("question", "read -p 'Go on? [Y/n] ' answer; touch ran\n", "\nGo on? [Y/n]"),
        ("half-typed", "touch ran", "touch ran"),
    ] {
        let mut agent = start_observed_agent(&context, name, PaneLauncher::Shell);
        let old_pane = agent.pane.clone();
        agent.terminate_with(Signal::KILL);
        context.wait_until("the shell is in the foreground again", || agent.capture_screen().contains("Killed"));
        tmux.type_text(&old_pane, keys);
        context.wait_until("the typed keys are on the screen", || agent.capture_screen().contains(expected_echo));
        let screen_before = agent.capture_screen();

        context.tick_until_audited(name, "resolved");

        agent.update_pane();
        assert_ne!(agent.pane, old_pane);
        assert_eq!(
            tmux.expand_format(&agent.pane, "#{session_name} #{window_active} #{window_name}"),
            format!("{name} 0 claude")
        );
        assert_eq!(tmux.capture_screen(&old_pane), screen_before);
        assert_eq!(context.read_facts(name)["session.pid"], agent.get_pid());
    }
    assert!(context.read_files("project").is_empty() && !context.read_audit().has_kind("escalated"));
    assert_eq!(
        context.get_path("state/launch").read_dir().unwrap().count(),
        3,
        "the launch file of an old pane was not removed"
    );
}

#[test]
fn nothing_is_typed_into_a_parent_editor_after_a_crash() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}relaunch_patience = '0s'"));
    let vim = prerequisites::require(prerequisites::find_or_install_program("vim", "vim", "vim"));
    let line = format!("{} --clean -n notes.txt -c 'terminal ++close bash --norc -c claude\\;true'", vim.display());
    let agent = context.build_fake_client("api").without_title_sync().start_in_shell(&line);
    agent.send_command(&FakeCommand::RunTurn("Make the tea".into(), FakeAnswer::Done));
    context.tick_until("the turn is observed", || context.read_facts("api")["session.replied_at"].is_string());

    agent.terminate_with(Signal::KILL);
    context
        .wait_until("vim shows its buffer instead of the agent", || !agent.capture_screen().contains("Make the tea"));
    context.tick_until_audited("api", "escalated");

    context.tmux().submit_line(&agent.pane, ":write");
    context.wait_until("the file is written", || context.get_path("project/notes.txt").exists());
    assert_eq!((context.read_file("project/notes.txt").as_str(), agent.list_launches().len()), ("", 1));
}

#[test]
fn crashed_agent_is_not_restarted_if_its_pane_already_runs_another() {
    let context = TestContext::with_rules(LIVE_RULES);
    let agent = context.build_fake_client("api").start_in_shell("while :; do claude; read -r _ < go; done");
    agent.run_turn("Make the tea", FakeAnswer::Done);
    CommandOutput::from_command(Command::new("mkfifo").arg(context.get_path("project/go"))).assert_success();
    context.run_tick();

    agent.terminate_with(Signal::KILL);
    context.write_file("project/go", "\n");
    agent.wait_for_successor(1);
    context.tick_until("the new agent process is observed", || {
        context.read_facts("api")["session.pid"] == agent.get_pid()
    });
    context.run_tick();

    assert_eq!(
        (agent.list_launches().len(), context.tmux().expand_format(&agent.pane, "#{session_windows}")),
        (2, "1".into())
    );
}

#[test]
fn child_of_a_crashed_agent_is_killed_before_the_successor_starts() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}[settings]\nterm_grace = '100ms'"));
    let [agent, other_agent] =
        ["api", "bystander"].map(|name| start_observed_agent(&context, name, PaneLauncher::Pane));
    let [tool_pid, other_tool_pid] = [&agent, &other_agent].map(FakeClient::spawn_child);

    agent.terminate_with(Signal::KILL);
    let tick = context.spawn_genesis(&["tick"]);
    agent.wait_for_successor(1);

    assert_eq!([tool_pid, other_tool_pid].map(process::is_alive), [false, true]);
    tick.wait_with_output().assert_success();
}

#[test]
fn clean_exit_is_not_a_crash_after_the_predecessor_got_sigkill() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{IMMEDIATE_RULES}{RESTART_RULES}[settings]\nterm_grace = '100ms'"));
    let agent = context.build_fake_client("api").ignoring_term().start();
    agent.keep_pane_open();
    agent.inject_wedge();
    context.run_tick();
    agent.wait_for_successor(1);

    agent.exit();
    wait_until_exit_observed(&context, "api");

    assert!(context.read_audit().filter_by_rule("crash").0.is_empty());
    agent.wait_for_successor(1);
}

#[test]
fn crash_that_closes_its_pane_is_escalated_once_and_a_clean_exit_is_not() {
    let context = TestContext::with_tmux();
    context.write_rules("live", LIVE_RULES);
    let [crashing, closing, _running] =
        ["crashing", "closing", "staying"].map(|name| context.build_fake_client(name).start());
    context.run_tick();

    crashing.terminate_with(Signal::KILL);
    closing.exit();
    context.tick_until_audited("crashing", "escalated");
    context.run_tick();

    let alerts = context.read_audit().filter_by_kind("escalated").0;
    assert!(alerts.len() == 1 && alerts[0]["detail"].as_str().unwrap().contains("pane is gone"), "{alerts:?}");
}
