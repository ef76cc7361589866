//! Kills genesis, or suspends tmux, between the SIGTERM and the SIGKILL of a restart.

use super::kill_tick;
use crate::support::failing_agent::{FailingAgent, RecoveryKind, assert_recovered_once};
use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, FakeClient, TestContext, poll_until};

/// Starts a restart with the lines `settings` in its `[settings]` table, and returns while it waits for an agent that
/// has ignored SIGTERM. Returns `None` if the tick exits without sending that signal.
fn start_restart_until_sigterm<'a>(
    context: &'a TestContext,
    settings: &str,
) -> Option<(FailingAgent<'a>, ChildProcess)> {
    context.write_rules("3-grace", &format!("[settings]\nterm_grace = '1m'\n{settings}"));
    let agent = context.build_fake_client("Restart").ignoring_term().start();
    let mut subject = FailingAgent::from_client(context, agent, RecoveryKind::Restart);
    subject.inject_failure();
    let mut tick = context.spawn_genesis(&["tick"]);
    let has_received_signal = || !subject.agent.list_signals().is_empty();
    context.wait_until("the agent has received SIGTERM or the tick has exited", || {
        has_received_signal() || tick.has_exited()
    });
    context.write_rules("3-grace", "[settings]\nterm_grace = '50ms'");
    has_received_signal().then_some((subject, tick))
}

#[test]
fn restart_killed_between_sigterm_and_sigkill_is_completed() {
    let context = TestContext::with_tmux().with_recovery_rules();
    let (subject, tick) = start_restart_until_sigterm(&context, "").expect("the tick exited without sending SIGTERM");
    assert_eq!(kill_tick(tick).exit_code, None);
    assert_recovered_once(&context, &[subject], "killed after TERM");
}

/// Sends SIGCONT to the process with this pid on drop.
struct ContinueGuard(u32);

impl Drop for ContinueGuard {
    fn drop(&mut self) {
        process::send_signal(self.0, Signal::CONT);
    }
}

#[test]
fn respawn_survives_a_tmux_server_suspended_after_the_signal() {
    // One tick has one `tmux_timeout`, which must expire after the signal. If it expires before, the attempt is repeated.
    let has_tested = poll_until(|| {
        let context = TestContext::with_tmux().with_recovery_rules();
        let Some((subject, tick)) = start_restart_until_sigterm(&context, "tmux_timeout = '1s'\nlaunch_timeout = '2s'")
        else {
            return false;
        };
        assert_restart_survives_suspended_server(&context, &subject.agent, tick);
        true
    });
    assert!(has_tested, "every tick exited without sending SIGTERM");
}

/// Suspends the tmux server while `tick` waits for `agent` to exit, and asserts that a later pass completes the restart.
fn assert_restart_survives_suspended_server(context: &TestContext, agent: &FakeClient, tick: ChildProcess) {
    // Each call to the suspended server, including a notification, must wait for its timeout.
    let short_timeouts =
        context.write_rules("4-timeouts", "[settings]\ntmux_timeout = '1s'\n[delivery]\ntimeout = '1s'");
    let server = ContinueGuard(context.tmux().expand_format(&agent.pane, "#{pid}").parse().unwrap());
    process::send_signal(server.0, Signal::STOP);
    process::send_signal(agent.get_pid(), Signal::KILL);
    tick.wait_with_output().assert_success();
    let failures = context.read_audit().filter_by_kind("failed").0;
    assert!(failures[0]["detail"].as_str().unwrap().contains("tmux did not answer"), "{failures:?}");
    assert_eq!(agent.list_launches().len(), 1);

    drop(server);
    std::fs::remove_file(short_timeouts).unwrap();
    context.tick_until_audited("Restart", "recovered");

    assert!(process::is_alive(agent.wait_for_successor(1).pid));
    assert_eq!(["failed", "escalated", "acted"].map(|kind| context.read_audit().count_kind(kind)), [1; 3]);
    assert_eq!(context.tmux().run_command(&["show-options", "-pqv", "-t", &agent.pane, "remain-on-exit"]), "");
}
