//! Headless runs of fake clients: conditions that cannot be enforced, and the handling of stdin and stdout.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::support::headless::{build_fake_run, wait_for_pids};
use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, CommandOutput, TestContext};

#[test]
fn a_run_that_cannot_enforce_until_does_not_start() {
    for (is_state_usable, command, expected_cause) in [
        (false, &["claude", "-p", "go"][..], "state"),
        (true, &["claude", "-p", "--no-session-persistence", "go"], "can be resumed"),
        (true, &["codex", "exec", "--ephemeral", "go"], "can be resumed"),
        (true, &["gemini", "-p", "go"], "can be resumed"),
        (true, &["claude", "go"], "in a terminal"),
    ] {
        let context = TestContext::new();
        if !is_state_usable {
            context.write_file("state", "not a directory");
        }
        let args = [&["--until", "false", "--"], command].concat();

        let run = CommandOutput::from_command(&mut build_fake_run(&context, command[0], "echo started", &args))
            .assert_exit_code(2);

        assert_eq!(run.stdout, "");
        assert!(run.stderr.contains("`--until` cannot be enforced") && run.stderr.contains(expected_cause), "{run:?}");
    }
}

#[test]
fn a_run_whose_named_rules_do_not_load_does_not_start() {
    let context = TestContext::new();
    context.write_file("strict/budget.toml", "[let]\nbudget = ");
    let args = ["--rules", &context.get_path_string("strict"), "claude", "-p", "go"];

    let run =
        CommandOutput::from_command(&mut build_fake_run(&context, "claude", "echo started", &args)).assert_exit_code(2);

    assert!(run.stdout.is_empty() && run.stderr.contains("budget.toml"), "{run:?}");
}

#[test]
fn the_budget_applies_to_a_run_that_cannot_be_resumed() {
    let context = TestContext::new();
    context.write_rules("budget", "[let]\nbudget = 2");
    let args = ["claude", "-p", "--no-session-persistence", "go"];

    let run =
        CommandOutput::from_command(&mut build_fake_run(&context, "claude", r#"echo "$@""#, &args)).assert_success();

    assert_eq!(run.stdout, "--max-budget-usd=2 -p --no-session-persistence go\n");
}

#[test]
fn a_child_that_inherits_stdout_delays_neither_the_result_nor_the_exit() {
    let context = TestContext::new();
    let script = "mkfifo gate; (read -r _ < gate; echo late) & echo result";

    let mut run = ChildProcess::spawn(&mut build_fake_run(&context, "claude", script, &["claude", "-p", "go"]), "");

    context.wait_until("the run has exited", || run.has_exited());
    assert_eq!((run.read_stdout().as_str(), run.has_succeeded()), ("result\n", Some(true)));
    context.write_file("project/gate", "\n");
    context.wait_until("the child's output follows", || run.read_stdout() == "result\nlate\n");
}

#[test]
fn sigterm_ends_a_run_whose_stdout_is_not_read() {
    // `text` output is retained as the result, and `stream-json` output is forwarded while the client runs.
    for format in ["text", "stream-json"] {
        let context = TestContext::new();
        context.write_rules("grace", "[settings]\nterm_grace = '100ms'");
        let args = ["claude", "-p", "--output-format", format];
        let mut command = build_fake_run(&context, "claude", "exec seq 200000", &args);
        let mut run = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = run.stdout.take().unwrap();
        context.wait_until("output has begun", || rustix::io::ioctl_fionread(&stdout).unwrap() > 0);

        process::send_signal(run.id(), Signal::TERM);

        context.wait_until("the run has exited", || run.try_wait().unwrap().is_some());
        assert_eq!(run.wait().unwrap().code(), Some(143));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_stream_that_cannot_be_written_fails_the_run() {
    let context = TestContext::new();
    let mut command =
        build_fake_run(&context, "codex", r#"echo '{"type":"turn.started"}'"#, &["codex", "exec", "--json"]);

    let output = command.stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();

    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot be printed"), "{output:?}");
}

#[test]
fn a_process_with_several_turns_is_streamed_as_it_runs() {
    let context = TestContext::new();
    let [started, completed, failed] =
        ["started", "completed", "failed"].map(|event| format!("{{\"type\":\"turn.{event}\"}}\n"));
    let first_events = [&started[..], &completed, &started].concat();
    let script = format!("mkfifo gate; printf '{first_events}'; read -r _ < gate; printf '{failed}'; exit 1");

    let run = ChildProcess::spawn(&mut build_fake_run(&context, "codex", &script, &["codex", "exec", "--json"]), "");

    context.wait_until("the second turn is streamed", || run.read_stdout() == first_events);
    context.write_file("project/gate", "\n");
    assert_eq!(run.wait_with_output().assert_exit_code(1).stdout, first_events + &failed);
}

#[test]
fn a_nonblocking_stdin_is_read_to_its_end() {
    let context = TestContext::new();
    let (mut writer, reader) = UnixStream::pair().unwrap();
    reader.set_nonblocking(true).unwrap();
    writer.write_all(b"first\n").unwrap();
    let mut command =
        build_fake_run(&context, "claude", "read -r line; echo $$ > pid; echo $line; cat", &["claude", "-p"]);
    let run = command.stdin(std::os::fd::OwnedFd::from(reader)).stdout(Stdio::piped()).spawn().unwrap();
    wait_for_pids(&context, "pid", 1);

    writer.write_all(b"second\n").unwrap();
    drop(writer);

    assert_eq!(String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap(), "first\nsecond\n");
}
