//! Differences between tmux versions, and pane listings that cannot be parsed. These tests run on any tmux.

use std::fs;

use crate::support::process::Signal;
use crate::support::sessions::{list_faults, start_observed_agent};
use crate::support::{IMMEDIATE_RULES, LIVE_RULES, TestContext};

/// Makes the `tmux` that genesis runs expand `#{pane_pid}` to the empty string where the format `condition` is true.
/// tmux 3.8 does so for every pane whose pseudo-terminal is closed.
fn emulate_empty_pane_pid(context: &TestContext, condition: &str) {
    let tmux = fs::read_link(context.get_path("bin/tmux")).unwrap();
    fs::remove_file(context.get_path("bin/tmux")).unwrap();
    let variables = format!("old='#{{pane_pid}}'; new='#{{?{condition},,#{{pane_pid}}}}'");
    let substitution = r#"for argument; do
        shift
        case $argument in *"$old"*) argument=${argument%%"$old"*}$new${argument#*"$old"};; esac
        set -- "$@" "$argument"
    done"#;
    context.write_script("bin/tmux", &format!("{variables}\n{substitution}\nexec {tmux:?} \"$@\""));
}

fn wait_until_pane_is_dead(context: &TestContext, pane: &str) {
    context.wait_until("the pane is dead", || context.tmux().expand_format(pane, "#{pane_dead}") == "1");
    // tmux can miss a SIGCHLD, and without a pid genesis cannot read the zombie. Another child makes tmux reap both.
    context.tmux().run_command(&["run-shell", "true"]);
}

#[test]
fn a_dead_pane_without_a_pid_hides_no_other_session() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    emulate_empty_pane_pid(&context, "pane_dead");
    let agent = context.build_fake_client("api").start();
    let pane = context.tmux().start_session("finished", &context.get_path("project"), &["cat"]);
    context.tmux().run_command(&["set-option", "-p", "-t", &pane, "remain-on-exit", "on"]);
    context.tmux().press_key(&pane, "C-d");
    wait_until_pane_is_dead(&context, &pane);

    context.run_tick();

    assert_eq!(list_faults(&context), [""; 0]);
    agent.inject_wedge_and_await_recovery();
}

#[test]
fn the_signal_of_a_dead_pane_without_a_pid_decides_whether_its_agent_crashed() {
    let context = TestContext::with_rules(LIVE_RULES);
    emulate_empty_pane_pid(&context, "pane_dead");
    // Without a status file, the signal is the only evidence of the crash.
    let agent = context.build_fake_client("api").screen_only().start();
    context.tmux().run_command(&["set-option", "-p", "-t", &agent.pane, "remain-on-exit", "on"]);
    context.run_tick();

    agent.terminate_with(Signal::KILL);
    wait_until_pane_is_dead(&context, &agent.pane);

    assert_eq!(context.read_facts("api")["session.crashed"], true);
    context.tick_until_audited("api", "acted");
    agent.wait_for_successor(1);
}

#[test]
fn the_signal_of_a_later_command_in_the_pane_is_not_attributed_to_the_agent() {
    let context = TestContext::with_rules(LIVE_RULES);
    emulate_empty_pane_pid(&context, "pane_dead");
    let agent = start_observed_agent(&context, "api");
    agent.exit();
    wait_until_pane_is_dead(&context, &agent.pane);
    context.run_tick();

    context.tmux().run_command(&["respawn-pane", "-t", &agent.pane, "kill -KILL $$"]);
    wait_until_pane_is_dead(&context, &agent.pane);
    context.run_tick();

    assert_eq!(context.read_facts("api")["session.crashed"], false);
    assert_eq!(agent.list_launches().len(), 1);
}

/// tmux 3.8 lists a pane this way between the hangup of its terminal and the exit status of its process.
#[test]
fn a_pane_without_a_pid_that_is_not_yet_dead_is_locked() {
    let context = TestContext::with_rules(LIVE_RULES);
    let agent = start_observed_agent(&context, "api");
    emulate_empty_pane_pid(&context, "pane_id");

    context.run_tick();

    assert_eq!(context.read_facts("api")["session.pane_locked"], true);
    assert_eq!(list_faults(&context), [""; 0]);
    agent.assert_untouched();
}

#[test]
fn an_unparsable_pane_line_makes_only_that_pane_unknown() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let [unparsable, closed, wedged] = ["a", "b", "c"].map(|name| start_observed_agent(&context, name));
    context.tmux().run_command(&["set-option", "-p", "-t", &unparsable.pane, "@genesis", "two\nlines"]);
    closed.exit();
    context.tmux().run_command(&["kill-pane", "-t", &closed.pane]);

    context.run_tick();

    let faults = list_faults(&context);
    assert!(faults.len() == 1 && faults[0].contains(&format!("pane {} ", unparsable.pane)), "{faults:?}");
    assert!(context.read_audit().filter_by_session("b").has_kind("ended"));
    wedged.inject_wedge_and_await_recovery();
    assert!(!context.read_audit().filter_by_session("a").has_kind("ended"));
}

/// tmux 3.7 to 3.8b refuse `send-keys` if its target client is read-only, and the default target is an attached client.
#[test]
fn keys_are_sent_while_a_read_only_client_is_attached() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let (tmux, agent) = (context.tmux(), start_observed_agent(&context, "api"));
    context.write_rules("unattended", "settings.attended_for = '0s'");
    let viewer = context.create_tmux_server("viewer.sock");
    let attach =
        ["-u", "TMUX", "tmux", "-S", &context.get_path_string("tmux.sock"), "attach-session", "-r", "-t", "=api"];
    viewer.start_session("viewer", &context.get_path("project"), &attach);
    context.wait_until("the client is attached", || tmux.run_command(&["list-clients", "-F#{client_readonly}"]) == "1");
    tmux.run_command(&["set-option", "-s", "message-limit", "100000"]);

    agent.inject_wedge_and_await_recovery();

    // Every version that has `-c` is given it, so the command log shows a regression on versions that do not refuse.
    let has_client_flag = tmux.run_command(&["list-commands", "send-keys"]).contains("-c target-client");
    let log = tmux.run_command(&["show-messages"]);
    let commands: Vec<&str> = log.lines().filter(|line| line.contains("command: send-keys ")).collect();
    assert!(!commands.is_empty(), "{log}");
    assert!(commands.iter().all(|command| command.contains(" -c ") == has_client_flag), "{commands:#?}");
}
