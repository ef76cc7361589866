//! Kills a real genesis process, and checks that later passes complete its step. `tests/it/kills.rs` covers every
//! effect of every kind of recovery on the fake system.

mod child_processes;
mod concurrent_ticks;
mod signals;
mod tmux_calls;

use std::process::Command;

use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, CommandOutput, TestContext};

/// Builds a `tick` command for which `program` is replaced by the shell `script`. In the script, `real` runs the
/// original program and `$PPID` is genesis.
fn build_tick_with_wrapper(context: &TestContext, program: &str, script: &str) -> Command {
    let path = format!("{}:/usr/bin:/bin", context.get_path_string("bin"));
    context.write_script(
        &format!("wrappers/{program}"),
        &format!("PATH='{path}'\nreal() {{ {program} \"$@\"; }}\n{script}"),
    );
    let mut tick = context.build_command(&["tick"]);
    tick.env("PATH", format!("{}:{path}", context.get_path_string("wrappers")));
    tick
}

fn kill_tick(tick: ChildProcess) -> CommandOutput {
    process::send_signal(tick.get_pid(), Signal::KILL);
    tick.wait_with_output()
}

/// Creates a context with the built-in recovery timeouts, because a takeover waits out `term_grace`, `typing_timeout` or
/// `launch_timeout` for a signal or input that the killed process may have sent.
fn create_takeover_context() -> TestContext {
    TestContext::with_built_in_recovery_timeouts().with_recovery_rules()
}
