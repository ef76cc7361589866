//! A genesis process that is suspended, killed, replaced or holding a lock does not block other genesis processes.

use std::fs::File;

use serde_json::json;

use crate::support::hooks::GENESIS;
use crate::support::process::{self, Signal};
use crate::support::{
    ChildProcess, CommandOutput, FakeAnswer, FakeClient, IMMEDIATE_RULES, LIVE_RULES, RESTART_RULES, TestContext,
    build_session_rule,
};

fn spawn_idle_watch(context: &TestContext) -> ChildProcess {
    context.write_rules("rare", "[settings]\nwatch_interval = '1h'");
    let watch = context.spawn_genesis(&["watch"]);
    context.wait_until("watch has completed its first pass", || {
        context.count_listeners() == 1 && !watch.read_stdout().is_empty()
    });
    watch
}

#[test]
fn suspended_watch_loses_no_wake_up_and_continues_after_sigcont() {
    for signal in [Signal::TSTP, Signal::STOP] {
        let context = TestContext::with_rules(LIVE_RULES);
        let watch = spawn_idle_watch(&context);
        process::send_signal(watch.get_pid(), signal);
        context.wait_until("watch is suspended", || process::is_stopped(watch.get_pid()));

        let agent = context.build_fake_client("api").with_hooks().start();
        agent.report_context_usage(55);
        context.wait_for_row("context-warning", "confirmed", 1);

        process::send_signal(watch.get_pid(), Signal::CONT);
        process::send_signal(watch.get_pid(), Signal::USR1);
        context.wait_until("watch lists the session", || watch.read_stdout().contains("api"));
    }
}

#[test]
fn watch_suspended_mid_pass_blocks_no_command_and_discards_its_stale_observation() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let [wedged, other] = ["wedged", "other"].map(|name| context.build_fake_client(name).start());
    wedged.inject_wedge();
    let marker_path = context.get_path_string("once");
    let script = format!(
        "'{}' \"$@\"; [ -e '{marker_path}' ] || [ $3 != if-shell ] || {{ : > '{marker_path}'; kill -STOP $PPID; }}",
        context.get_path_string("bin/tmux")
    );
    context.write_script("wrappers/tmux", &script);
    let watch =
        ChildProcess::spawn(context.build_command(&["watch"]).env("PATH", context.get_path_string("wrappers")), "");
    context.wait_until("watch is suspended during its observation", || process::is_stopped(watch.get_pid()));

    context.tick_until_audited("wedged", "recovered");
    context.run_genesis(&["pause", "other"]).assert_success();

    process::send_signal(watch.get_pid(), Signal::CONT);
    context.wait_until("watch has completed its pass", || watch.read_stdout().contains("paused"));
    assert_eq!(
        context.read_audit().filter_by_session("wedged").list_kinds(),
        ["detected", "confirmed", "acted", "recovered"]
    );
    other.assert_untouched();
}

#[test]
fn sigtstp_waits_for_a_running_job_and_sigstop_during_one_is_reported() {
    for signal in [Signal::TSTP, Signal::STOP] {
        let context = TestContext::with_rules(&build_session_rule("work", &["api"], &["slow"]));
        let _agent = context.build_fake_client("api").start();
        let gate = context.declare_blocking_action("slow");
        let watch = spawn_idle_watch(&context);
        gate.wait_for_start();

        process::send_signal(watch.get_pid(), signal);
        if signal == Signal::TSTP {
            context.wait_until("watch reports that it is waiting", || watch.read_stderr().contains("Waiting"));
            gate.release();
        }
        context.wait_until("watch is suspended", || process::is_stopped(watch.get_pid()));

        context.run_genesis(&["pause"]).assert_success();
        context.run_tick();
        let audit = context.read_audit();
        assert_eq!(
            (audit.has_kind("acted"), audit.has_kind("fault")),
            (signal == Signal::TSTP, signal == Signal::STOP)
        );
    }
}

#[test]
fn locked_export_blocks_no_process_and_catches_up_later() {
    let context = TestContext::with_rules("let.heartbeat_every = 1");
    let agent = context.build_fake_client("api").with_hooks().start();
    let lock = File::create(context.get_path("state/export.lock")).unwrap();
    lock.lock().unwrap();

    agent.run_turn("Work", FakeAnswer::Busy);
    agent.call_tool();
    context.run_tick();

    lock.unlock().unwrap();
    context.tick_until("the export has the row", || context.get_path("state/events.jsonl").exists());
    assert!(context.read_file("state/events.jsonl").contains("heartbeat"));
}

#[test]
fn watch_restarts_agents_and_reexecutes_after_its_binary_is_replaced() {
    let context =
        TestContext::with_rules(&format!("{IMMEDIATE_RULES}{RESTART_RULES}[settings]\nwatch_interval = '1h'"));
    let install_binary = || {
        CommandOutput::from_command(
            context.build_program_command("install").arg(GENESIS).arg(context.get_path("genesis")),
        )
        .assert_success()
    };
    install_binary();
    let agent = context.build_fake_client("api").start();
    let watch =
        ChildProcess::spawn(context.build_program_command(&context.get_path_string("genesis")).arg("watch"), "");
    let count_passes = || watch.read_stdout().matches("GENESIS").count();
    context.wait_until("watch has completed its first pass", || count_passes() == 1);
    agent.inject_wedge();

    install_binary();
    process::send_signal(watch.get_pid(), Signal::USR1);

    assert!(agent.wait_for_first_prompt(1).contains("End of the handoff"));
    let read_executable_path = || std::fs::read_link(format!("/proc/{}/exe", watch.get_pid())).ok();
    context.wait_until("watch runs the new executable", || {
        !cfg!(target_os = "linux") || read_executable_path() == Some(context.get_path("genesis"))
    });
    context.wait_for_row("wedge", "recovered", 1);
}

#[test]
fn command_timeout_is_enforced_after_genesis_is_killed() {
    // The command kills genesis itself, so that genesis cannot enforce the timeout first. A timeout that expires before
    // the command has done so proves nothing, so a longer one is tried.
    let script =
        "until [ -s genesis.pid ]; do sleep 0.01; done; echo $$ > pid; kill -KILL $(cat genesis.pid); exec sleep 600";
    for timeout in ["2s", "15s", "1m"] {
        let action = format!("[action.slow]\nkind = 'run'\ncommand = ['sh', '-c', '{script}']\ntimeout = '{timeout}'");
        let context = TestContext::with_rules(&(build_session_rule("work", &["api"], &["slow"]) + &action));
        let _agent = context.build_fake_client("api").start();

        let tick = context.spawn_genesis(&["tick"]);
        context.write_file("project/genesis.pid", tick.get_pid().to_string());

        if tick.wait_with_output().exit_code.is_none() {
            let command_pid = context.read_file("project/pid").trim().parse().unwrap();
            return context.wait_until("the command has been stopped", || !process::is_alive(command_pid));
        }
    }
    panic!("the command did not kill genesis within a minute");
}

#[test]
fn remain_on_exit_is_restored_after_the_pane_owner_is_killed() {
    let context = TestContext::with_rules(&format!("{IMMEDIATE_RULES}{RESTART_RULES}[settings]\nterm_grace = '1h'"));
    let agent = context.build_fake_client("api").ignoring_term().start();
    let read_options = || context.tmux().run_command(&["show-options", "-pt", &agent.pane]);
    context.tmux().run_command(&["set-option", "-pt", &agent.pane, "remain-on-exit", "failed"]);
    agent.inject_wedge();
    let tick = context.spawn_genesis(&["tick"]);
    context.wait_until("the agent has received SIGTERM", || !agent.list_signals().is_empty());
    process::send_signal(tick.get_pid(), Signal::KILL);
    tick.wait_with_output();
    assert!(read_options().contains("remain-on-exit on"));

    // Deleting the state directory removes every record of the respawn.
    std::fs::remove_dir_all(context.get_path("state")).unwrap();
    agent.run_successful_turn();
    context.run_tick();

    assert_eq!(read_options(), "remain-on-exit failed");
}

/// Calls `body` while another connection holds the database's write lock.
fn run_with_locked_database(context: &TestContext, body: impl FnOnce()) {
    let connection = rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    body();
}

fn get_injected_text(agent: &FakeClient) -> String {
    ["SessionStart", "UserPromptSubmit", "PostToolUse"]
        .map(|event| agent.list_injected_contexts(event).concat())
        .concat()
}

#[test]
fn handoff_is_delivered_at_the_next_hook_if_the_database_was_locked() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start_in_shell(&format!(
        "again() {{ claude --settings '{}'; }}; again",
        crate::support::hooks::build_hook_settings()
    ));
    agent.run_turn("Port the parser to Rust", FakeAnswer::Busy);
    agent.terminate_with(Signal::KILL);

    run_with_locked_database(&context, || {
        context.tmux().submit_line(&agent.pane, "again");
        agent.wait_for_successor(1);
    });
    assert_eq!(get_injected_text(&agent), "");
    agent.run_turn("Go on", FakeAnswer::Busy);

    context.wait_until("a hook has delivered the handoff", || {
        agent.call_tool();
        !get_injected_text(&agent).is_empty()
    });
    assert_eq!(
        get_injected_text(&agent).matches("> Port the parser to Rust").count(),
        1,
        "{}",
        get_injected_text(&agent)
    );
}

#[test]
fn hook_events_during_a_database_lock_are_applied_once_and_in_order() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Work", FakeAnswer::Busy);

    run_with_locked_database(&context, || {
        for _ in 0..3 {
            assert!(!agent.call_tool());
        }
        agent.run_status_line(json!({"cost": {"total_cost_usd": 2.5}}));
        agent.fire_hook("SessionStart", json!({"source": "clear", "session_id": "another"}));
        agent.fire_hook("PostToolUse", json!({"tool_use_id": "first", "session_id": "another"}));
    });
    let line = agent.run_status_line(json!({"cost": {"total_cost_usd": 0.25}, "session_id": "another"}));

    assert!(line.contains("$2.75") && line.contains("generation"), "{line}");
}
