//! One agent process, on its own pseudo-terminal.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Stdio};

use pty_process::blocking::{Command, Pty};
use rustix::io::Errno;
use rustix::process::{Signal, kill_process_group};
use rustix::termios::{OptionalActions, tcgetpgrp, tcsetattr, tcsetwinsize};

use super::console::Console;
use crate::host::run;
use crate::os::process::{self, OS_PROCESSES};

pub struct PtyAgent {
    pub pty: Pty,
    leader: Child,
    /// Whether every descriptor of the pseudo-terminal's slave side is closed.
    pub is_closed: bool,
}

impl PtyAgent {
    pub fn spawn(command: &[OsString], console: &Console, socket: &Path) -> anyhow::Result<PtyAgent> {
        let (pty, pts) = pty_process::blocking::open()?;
        tcsetattr(&pts, OptionalActions::Now, &console.original_mode)?;
        tcsetwinsize(&pty, console.get_size())?;
        rustix::io::ioctl_fionbio(&pty, true)?;
        let mut leader = Command::new(process::get_executable_path()?)
            .args(["lead", "--"])
            .args(command)
            .env(run::SOCKET_VARIABLE, socket);
        if !io::stderr().is_terminal() {
            leader = leader.stderr(Stdio::inherit());
        }
        Ok(PtyAgent { leader: leader.spawn(pts)?, pty, is_closed: false })
    }

    pub fn get_leader_pid(&self) -> u32 {
        self.leader.id()
    }

    /// Reads the agent's available output into `buffer` without blocking. The result is empty if there is none.
    pub fn read_output<'b>(&mut self, buffer: &'b mut [u8]) -> &'b [u8] {
        let result = rustix::io::retry_on_intr(|| rustix::io::read(&self.pty, &mut *buffer));
        self.is_closed = !matches!(result, Ok(1..) | Err(Errno::AGAIN));
        &buffer[..result.unwrap_or(0)]
    }

    /// Writes as much of `queue` as the pseudo-terminal accepts, and removes those bytes from it.
    pub fn write_input(&self, queue: &mut VecDeque<u8>) {
        if !queue.is_empty() {
            let written = rustix::io::write(&self.pty, queue.make_contiguous());
            queue.drain(..written.unwrap_or(0));
        }
    }

    pub fn resize_pty(&self, console: &Console) {
        if let Err(error) = tcsetwinsize(&self.pty, console.get_size()) {
            tracing::debug!("cannot resize the agent's pseudo-terminal: {error:#}");
        }
    }

    /// Sends `signal` to the foreground process group, as a terminal would.
    pub fn send_signal(&self, signal: Signal) {
        if let Err(error) = tcgetpgrp(&self.pty).and_then(|group| kill_process_group(group, signal)) {
            tracing::debug!("cannot send {signal:?} to the agent: {error}");
        }
    }

    pub fn is_stopped(&self) -> bool {
        OS_PROCESSES
            .list_children(self.get_leader_pid())
            .into_iter()
            .filter_map(|pid| OS_PROCESSES.read_stat(pid))
            .any(|child| child.is_stopped)
    }

    /// Returns the exit status in the shell's convention, or `None` while the agent is running.
    pub fn poll_exit_status(&mut self) -> Option<u8> {
        let status = self.leader.try_wait().ok()??;
        Some(status.code().or(status.signal().map(|signal| signal + 128))? as u8)
    }
}
