//! FIFOs, devices, sockets, directories, broken symlinks and oversized files at paths that genesis reads.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use crate::support::hooks::GENESIS;
use crate::support::sessions::{list_faults, start_observed_agent};
use crate::support::{CommandOutput, IMMEDIATE_RULES, TestContext};

const STOP_HOOK: &str = r#"{"hook_event_name":"Stop","session_id":"a"}"#;

fn create_fifo(path: &Path) {
    if path.exists() {
        fs::remove_file(path).unwrap();
    }
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    CommandOutput::from_command(Command::new("mkfifo").arg(path)).assert_success();
}

#[test]
fn special_files_among_the_rules_are_reported_and_the_other_rules_apply() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let get_path = |name: &str| context.get_path(&format!("rules/{name}.toml"));
    create_fifo(&get_path("fifo"));
    UnixListener::bind(get_path("socket")).unwrap();
    fs::create_dir(get_path("directory")).unwrap();
    symlink("/dev/zero", get_path("device")).unwrap();
    symlink("missing", get_path("dangling")).unwrap();
    symlink("loop.toml", get_path("loop")).unwrap();
    let agent = context.build_fake_client("api").start();

    agent.inject_wedge_and_await_recovery();

    context.run_genesis_with_stdin(&["hook"], STOP_HOOK).assert_success();
    let (faults, check) = (list_faults(&context), context.run_genesis(&["check", "--rules-only"]).assert_exit_code(1));
    let (status, doctor) = (context.run_genesis(&["status", "--json"]), context.run_genesis(&["doctor", "--json"]));
    for name in ["fifo", "socket", "directory", "device", "dangling", "loop"].map(|name| format!("{name}.toml")) {
        assert_eq!(faults.iter().filter(|fault| fault.contains(&name)).count(), 1, "{name}: {faults:#?}");
        for output in [&check.stderr, &status.stdout, &doctor.stdout] {
            assert!(output.contains(&name), "{name}: {output}");
        }
    }
}

#[test]
fn a_fifo_in_the_state_directory_blocks_no_command() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let agent = start_observed_agent(&context, "api");
    let names = [
        "safeguards.json",
        "hook.fault",
        "variables.json",
        "paused/other",
        "inbox/1.1.other.report",
        "launch/other/launch.json",
    ];
    for name in names {
        create_fifo(&context.get_path(&format!("state/{name}")));
    }

    agent.inject_wedge_and_await_recovery();

    context.run_genesis_with_stdin(&["hook"], "not JSON").assert_success();
    context.run_genesis(&["status"]).assert_success();
    create_fifo(&context.get_path("state/paused/all"));
    context.run_genesis(&["pause"]).assert_success();
}

#[test]
fn an_unwritable_export_is_reported_after_every_session_has_been_served() {
    let context = TestContext::with_rules(&format!("{IMMEDIATE_RULES}[settings]\nworkers = 1\n"));
    let agents = ["a", "b"].map(|name| start_observed_agent(&context, name));
    create_fifo(&context.get_path("state/events.jsonl"));
    context.write_rules("note", &crate::support::build_session_rule("note", &["a", "b"], &["flush"]));

    let tick = context.run_genesis(&["tick"]).assert_exit_code(2);

    assert!(tick.stderr.contains("events.jsonl") && tick.stderr.contains("FIFO"), "{tick:?}");
    assert_eq!(context.read_audit().count_kind("acted"), agents.len());
}

#[test]
fn oversized_files_of_one_agent_are_not_read_into_memory() {
    let context = TestContext::with_rules(IMMEDIATE_RULES);
    let create_sparse_file = |path: &Path| File::create(path).unwrap().set_len(1 << 30).unwrap();
    let oversized = context.build_fake_client("oversized").start();
    create_sparse_file(&context.get_path(&format!("home/.claude/sessions/{}.json", oversized.get_pid())));
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();

    let watch = context.spawn_genesis(&["watch", "--json", "--interval", "100ms"]);
    context.wait_until("the agent has recovered", || context.read_audit().has_kind("recovered"));

    if let Ok(status) = fs::read_to_string(format!("/proc/{}/status", watch.get_pid())) {
        let peak_kib: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak_kib < 256 << 10, "peak RSS is {peak_kib} KiB");
    }
}

#[test]
fn a_pipe_on_the_command_line_is_read() {
    let context = TestContext::with_tmux();
    let check = format!("{GENESIS} check --rules-only --rules <(echo 'settings.no_such_key = 1')");
    let output =
        CommandOutput::from_command(context.build_program_command("bash").args(["-c", &check])).assert_exit_code(1);
    assert!(output.stderr.contains("no_such_key"), "{output:?}");

    let line = format!(r#"{GENESIS} run -- claude --settings <(echo '{{"theme": "from-a-pipe"}}')"#);
    let agent = context.build_fake_client("terminal").start_in_shell(&line);

    assert!(agent.list_launches()[0].environment.contains_key("GENESIS_MANAGED"), "{}", agent.capture_screen());
    let settings_path =
        agent.list_launches().remove(0).argv.into_iter().skip_while(|arg| arg != "--settings").nth(1).unwrap();
    assert!(fs::read_to_string(settings_path).unwrap().contains("from-a-pipe"));
}
