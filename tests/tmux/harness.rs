//! Tests of the test harness. If these failed, other tests could pass for the wrong reason.

use crate::support::process::{self, Signal};
use crate::support::{FakeCommand, PaneLauncher, TestContext};

#[test]
fn fake_client_logs_input_and_signals() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").ignoring_term().start();
    let tmux = context.tmux();

    agent.type_draft("typed,");
    tmux.run_command(&["set-buffer", " pasted\nin two lines"]);
    tmux.run_command(&["paste-buffer", "-p", "-t", &agent.pane]);
    tmux.press_key(&agent.pane, "Enter");
    context.wait_until("the prompt is sent", || agent.list_submitted_prompts() == ["typed, pasted\nin two lines"]);

    agent.run_command(FakeCommand::ShowDialog);
    tmux.press_key(&agent.pane, "Enter");
    context.wait_until("the dialog is answered", || agent.count_answered_dialogs() == 1);

    process::send_signal(agent.get_pid(), Signal::TERM);
    context.wait_until("the signal is logged", || agent.list_signals() == [Signal::TERM.as_raw()]);
    assert!(process::is_alive(agent.get_pid()));
}

#[test]
fn fake_client_leaves_its_session_file_only_after_sigkill() {
    let context = TestContext::with_tmux();
    for (name, signal, is_file_expected) in [("termed", Signal::TERM, false), ("killed", Signal::KILL, true)] {
        let pid = context.build_fake_client(name).launcher(PaneLauncher::Shell).start().get_pid();
        process::send_signal(pid, signal);
        context.wait_until("the agent has ended", || !process::is_alive(pid));
        assert_eq!(context.get_path(&format!("home/.claude/sessions/{pid}.json")).exists(), is_file_expected, "{name}");
    }
}

#[test]
fn dropping_the_test_context_removes_its_processes_and_directory() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").ignoring_term().launcher(PaneLauncher::Script).start();
    let server_pid = context.tmux().expand_format(&agent.pane, "#{pid}").parse().unwrap();
    let pids = [server_pid, agent.get_pid(), agent.spawn_child()];
    let directory = context.get_path("");
    assert!(pids.into_iter().all(process::is_alive));

    drop(context);

    TestContext::new()
        .wait_until("the processes of the test context have exited", || !pids.into_iter().any(process::is_alive));
    assert!(!directory.exists());
}
