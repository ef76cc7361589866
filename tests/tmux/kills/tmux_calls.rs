//! Kills genesis before and after each tmux call. tmux's pane options and window names must record how far it got.

use super::{build_tick_with_wrapper, create_takeover_context};
use crate::support::failing_agent::{FailingAgent, RecoveryKind, assert_recovered_once};
use crate::support::{CommandOutput, TestContext};

/// Runs a tick that is killed at kill point number `point`. There is one point before and one after each tmux call.
fn run_tick_killed_at(context: &TestContext, point: usize) -> CommandOutput {
    let counter_path = context.write_file("points", "0");
    let script = format!(
        "point() {{ read -r n < '{0}'; echo $((n + 1)) > '{0}'; [ $((n + 1)) != {point} ] || {{ kill -9 $PPID; exit; }}; }}\n\
         point; real \"$@\"; status=$?; point; exit $status",
        counter_path.display()
    );
    CommandOutput::from_command(&mut build_tick_with_wrapper(context, "tmux", &script))
}

/// Kills a respawn at every kill point. Each step of a respawn is a tmux call or lies between two.
fn assert_survives_kills_around_tmux_calls(recovery: RecoveryKind) {
    let context = create_takeover_context();
    let mut subjects = [FailingAgent::start(&context, recovery)];
    let mut kills_after_launch = 0;
    for point in 1.. {
        subjects[0].inject_failure();
        let tick = run_tick_killed_at(&context, point);
        let had_launched = subjects[0].has_received_prompt();
        assert_recovered_once(&context, &subjects, &format!("killed at point {point}"));
        if tick.exit_code.is_some() {
            tick.assert_success();
            break;
        }
        kills_after_launch += usize::from(had_launched);
    }
    assert!(kills_after_launch > 0, "the kills did not reach the end of the respawn");
}

#[test]
fn handover_in_place_survives_a_kill_around_every_tmux_call() {
    assert_survives_kills_around_tmux_calls(RecoveryKind::InPlace);
}

#[test]
fn restart_survives_a_kill_around_every_tmux_call() {
    assert_survives_kills_around_tmux_calls(RecoveryKind::Restart);
}

#[test]
fn move_to_a_new_window_survives_a_kill_around_every_tmux_call() {
    assert_survives_kills_around_tmux_calls(RecoveryKind::NewWindow);
}
