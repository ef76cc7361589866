//! `genesis watch`: its output, rule reloading and shutdown.

use serde_json::Value;

use crate::support::process::{self, Signal};
use crate::support::{
    ChildProcess, FakeAnswer, IMMEDIATE_RULES, PaneLauncher, TestContext, build_session_rule, parse_json_lines,
};

const SHORT_INTERVAL_RULES: &str = "[settings]\nwatch_interval = '100ms'";

fn spawn_watch(context: &TestContext, args: &[&str]) -> ChildProcess {
    context.write_rules("often", SHORT_INTERVAL_RULES);
    context.spawn_genesis(&[&["watch"], args].concat())
}

/// Waits until `watch --json` has started and completed another pass.
fn wait_for_next_pass(context: &TestContext, watch: &ChildProcess) {
    let line_count = watch.read_stdout().lines().count();
    context.wait_until("watch has run a pass", || watch.read_stdout().lines().count() > line_count + 1);
}

#[test]
fn in_a_terminal_the_table_is_redrawn_in_place_until_ctrl_c() {
    let context = TestContext::with_tmux();
    context.write_rules("often", SHORT_INTERVAL_RULES);
    let agent = context.build_fake_client("api").start();
    let tmux = context.tmux();
    let pane = context.launch_session(
        "watch",
        PaneLauncher::Shell,
        &context.get_path(""),
        &[env!("CARGO_BIN_EXE_genesis"), "watch"],
    );
    let shows_state =
        |state: &str| tmux.capture_screen(&pane).lines().any(|line| line.starts_with("api") && line.contains(state));
    context.wait_until("the agent shows as idle", || shows_state("idle"));

    agent.run_turn("Go on", FakeAnswer::Busy);
    context.wait_until("the table shows the agent as busy and not as idle", || {
        shows_state("busy") && !shows_state("idle")
    });

    tmux.press_key(&pane, "C-c");
    context.wait_until("the terminal modes are restored", || {
        tmux.expand_format(&pane, "#{alternate_on}#{cursor_flag}#{wrap_flag}") == "011"
    });
    tmux.submit_line(&pane, "echo exit code $?");
    context.wait_until("watch has exited 0", || tmux.capture_screen(&pane).contains("exit code 0"));
}

#[test]
fn a_pipe_gets_plain_text_and_only_changes() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start();
    let watch = spawn_watch(&context, &[]);
    context.wait_until("the table is printed", || watch.read_stdout().contains("idle"));
    let get_last_pass =
        || context.run_genesis(&["status", "--json"]).assert_success().parse_json()["last_pass"].clone();
    let first_pass = get_last_pass();
    context.wait_until("another pass has run", || get_last_pass() != first_pass);

    agent.run_turn("Go on", FakeAnswer::Busy);
    context.wait_until("the change is printed", || watch.read_stdout().contains("busy"));
    process::send_signal(watch.get_pid(), Signal::TERM);

    let stdout = watch.wait_with_output().assert_success().stdout;
    assert!(stdout.matches("SESSION").count() == 2 && !stdout.contains('\x1b'), "{stdout}");
}

#[test]
fn watch_reloads_rules_and_invalid_rules_block_interventions_with_one_alert() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start();
    let watch = spawn_watch(&context, &["--json"]);
    context.write_rules("live", IMMEDIATE_RULES);
    wait_for_next_pass(&context, &watch);
    context.write_rules("typo", "[rule.wedge]\nstage = 'of'");
    wait_for_next_pass(&context, &watch);

    agent.inject_wedge();
    wait_for_next_pass(&context, &watch);
    wait_for_next_pass(&context, &watch);

    agent.assert_untouched();
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
    let status: Value = parse_json_lines(&watch.read_stdout()).pop().unwrap();
    assert!(status["faults"][0].as_str().unwrap().contains("typo.toml"), "{status}");

    context.write_rules("typo", "");
    context.wait_until("the wedge is recovered", || context.read_audit().has_kind("recovered"));
    agent.wait_for_successor(1);
}

#[test]
fn passes_continue_during_a_job_and_sigterm_waits_for_it() {
    let context = TestContext::with_tmux();
    let [_slow_agent, other_agent] = ["a", "b"].map(|name| context.build_fake_client(name).start());
    let gate = context.declare_blocking_action("slow");
    context.write_rules("work", &(build_session_rule("work", &["a"], &["slow"]) + IMMEDIATE_RULES));
    let mut watch = spawn_watch(&context, &[]);
    gate.wait_for_start();
    other_agent.inject_wedge();
    context.wait_until("session b has recovered", || context.read_audit().filter_by_session("b").has_kind("recovered"));

    process::send_signal(watch.get_pid(), Signal::TERM);
    context.wait_until("watch reports that it is waiting", || watch.read_stderr().to_lowercase().contains("waiting"));
    assert!(!watch.has_exited());
    gate.release();

    watch.wait_with_output().assert_success();
    assert_eq!((gate.count_starts(), context.read_audit().filter_by_action("slow").list_kinds()), (1, vec!["acted"]));
}

#[test]
fn ctrl_c_in_the_terminal_does_not_reach_a_running_command() {
    let context = TestContext::with_tmux();
    let _slow_agent = context.build_fake_client("a").start();
    let gate = context.declare_blocking_action("slow");
    let tmux = context.tmux();
    context.write_rules("work", &build_session_rule("work", &["a"], &["slow"]));
    let pane = context.launch_session(
        "watch",
        PaneLauncher::Shell,
        &context.get_path(""),
        &[env!("CARGO_BIN_EXE_genesis"), "watch"],
    );
    gate.wait_for_start();

    tmux.press_key(&pane, "C-c");
    context.wait_until("watch reports that it is waiting", || {
        tmux.capture_screen(&pane).to_lowercase().contains("waiting")
    });
    gate.release();

    context.wait_until("the step has ended", || !context.read_audit().filter_by_action("slow").0.is_empty());
    assert_eq!(context.read_audit().filter_by_action("slow").list_kinds(), ["acted"]);
}
