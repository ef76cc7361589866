//! The session leader, which provides job control for the agent as a shell would. In an orphaned process group, the
//! kernel would ignore the agent's Ctrl-Z.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, kill_process_group, waitpid};
use rustix::stdio::stdin;
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// The signal that tells the relay that the agent has been suspended.
pub const SUSPENDED_SIGNAL: Signal = Signal::USR1;

/// Runs `command` as the foreground process group, and returns its exit status in the shell's convention.
pub fn run_session_leader(command: &[OsString]) -> io::Result<u8> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let relay = getppid();
    let agent = Pid::from_child(&Command::new(program).args(arguments).process_group(0).spawn()?);
    tcsetpgrp(stdin(), agent)?;
    loop {
        let status = match waitpid(Some(agent), WaitOptions::UNTRACED) {
            Ok(Some((_, status))) => status,
            Ok(None) | Err(Errno::INTR) => continue,
            Err(error) => return Err(error.into()),
        };
        let Some(signal) = status.stopping_signal() else {
            return Ok(
                status.exit_status().or(status.terminating_signal().map(|signal| signal + 128)).unwrap_or(1) as u8
            );
        };
        let is_background_io_stop = [Signal::TTIN, Signal::TTOU].map(Signal::as_raw).contains(&signal);
        if is_background_io_stop && tcgetpgrp(stdin()) == Ok(agent) {
            if let Err(error) = kill_process_group(agent, Signal::CONT) {
                tracing::debug!("cannot send SIGCONT to the agent: {error:#}");
            }
        } else if let Some(relay) = relay.filter(|_| getppid() == relay)
            && let Err(error) = kill_process(relay, SUSPENDED_SIGNAL)
        {
            tracing::debug!("cannot tell the relay that the agent is suspended: {error}");
        }
    }
}
