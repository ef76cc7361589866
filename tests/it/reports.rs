//! The output of `status`, `log` and `check` for running sessions.

use serde_json::{Value, json};

use crate::support::{CommandOutput, IMMEDIATE_RULES, PaneLauncher, TestContext, parse_json_lines};

#[test]
fn no_tmux_server_means_no_sessions() {
    let context = TestContext::with_tmux();
    assert_no_sessions(|args| context.run_genesis(args));
    assert!(!context.tmux().socket.exists(), "genesis started a server");

    // A server that was killed leaves its socket behind.
    drop(std::os::unix::net::UnixListener::bind(&context.tmux().socket).unwrap());
    assert_no_sessions(|args| context.run_genesis(args));
}

#[test]
fn no_tmux_program_means_no_sessions() {
    let context = TestContext::new();
    assert_no_sessions(|args| {
        CommandOutput::from_command(context.build_command(args).env("PATH", context.create_directory("empty")))
    });
}

fn assert_no_sessions(run_genesis: impl Fn(&[&str]) -> CommandOutput) {
    let tick = run_genesis(&["tick"]).assert_success();
    assert_eq!((tick.stdout.as_str(), tick.stderr.as_str()), ("", ""));
    for command in ["status", "check"] {
        assert_eq!(run_genesis(&[command, "--json"]).assert_success().parse_json()["sessions"], json!([]), "{command}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn executable_is_position_independent() {
    const POSITION_INDEPENDENT: [u8; 2] = 3_u16.to_ne_bytes();
    assert_eq!(std::fs::read(crate::support::hooks::GENESIS).unwrap()[16..18], POSITION_INDEPENDENT);
}

#[test]
fn status_reports_session_identity_and_directory() {
    let context = TestContext::with_fake_system("");
    let agent = context
        .build_fake_client("café")
        .launcher(PaneLauncher::Shell)
        .cwd(context.create_directory("naïve folder"))
        .start();
    context.run_tick();

    let facts = context.read_facts("café");
    let expected = json!({
        "session.agent": "claude", "session.cwd": context.get_path("naïve folder"), "session.launcher": "shell",
        "session.conversation": agent.list_launches()[0].conversation, "session.generation": 1,
        "session.managed": false, "error.age": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(facts.get(name), Some(value), "{name}");
    }
    assert!(context.run_genesis(&["status"]).assert_success().stdout.contains("café"));
}

#[test]
fn export_equals_the_log_and_idle_ticks_add_no_rows() {
    let context = TestContext::with_fake_system("");
    context.write_rules("live", IMMEDIATE_RULES);
    context.build_fake_client("api").start().inject_wedge();
    context.tick_until_audited("api", "recovered");
    let log = context.run_genesis(&["log", "--json"]).assert_success().stdout;

    let idle_tick = context.run_tick();

    assert_eq!((idle_tick.stdout.as_str(), idle_tick.stderr.as_str()), ("", ""));
    assert_eq!(context.read_file("state/events.jsonl"), log);
    let rows: Vec<Value> = parse_json_lines(&log);
    assert_eq!(rows.iter().map(|row| &row["seq"]).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert!(rows.iter().map(|row| row["ts"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()).is_sorted());
    assert_eq!(["session", "rule", "action"].map(|field| &rows[2][field]), ["api", "wedge", "respawn-fresh"]);
}

#[test]
fn check_does_not_modify_an_open_episode() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").screen_only().start();
    agent.inject_wedge();
    context.run_tick();
    agent.run_successful_turn();

    context.run_genesis(&["check"]).assert_success();
    assert_eq!(context.read_audit().list_kinds(), ["detected"]);

    context.run_tick();
    assert_eq!(context.read_audit().list_kinds(), ["detected", "false-alarm"]);
}
