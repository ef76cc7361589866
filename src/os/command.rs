//! Runs a command with a timeout and bounded output.

use super::clock::REAL_CLOCK;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// Large enough for the screens of a few thousand panes.
const MAX_STDOUT_BYTES: usize = 64 << 20;
const MAX_STDERR_BYTES: usize = 64 << 10;

/// Standard program directories, which cron's `PATH` may not include.
pub const STANDARD_PATH: &str = "/usr/local/bin:/opt/homebrew/bin:/opt/local/bin:/usr/bin:/bin";

/// Runs `command` until it exits, and returns the start of its stdout and the end of its stderr.
///
/// After `timeout` its process group is killed and the error is [`ErrorKind::TimedOut`]. Background processes that
/// outlive the command are neither awaited nor killed.
pub fn run_with_timeout(command: &mut Command, stdin: &[u8], timeout: Duration) -> io::Result<Output> {
    RunningCommand::spawn(command)?.wait_with_output(stdin, timeout)
}

/// Like [`run_with_timeout`], but a watchdog shell in the command's process group enforces `timeout` even if this
/// process is killed.
pub fn run_with_watchdog(command: &mut Command, stdin: &[u8], timeout: Duration) -> io::Result<Output> {
    run_with_timeout_guard(timeout, |group| {
        RunningCommand::spawn_in_group(command, group)?.wait_with_output(stdin, timeout)
    })
}

/// Like [`run_with_watchdog`], but returns the end of stdout and stderr as one stream, also after a timeout.
pub fn run_with_merged_output(
    command: &mut Command,
    stdin: &[u8],
    timeout: Duration,
) -> (io::Result<ExitStatus>, Vec<u8>) {
    let mut buffers = [Vec::new(), Vec::new()];
    let status = run_with_timeout_guard(timeout, |group| {
        let (reader, writer) = io::pipe()?;
        let mut running = RunningCommand::spawn_redirected(command.stdout(writer.try_clone()?).stderr(writer), group)?;
        running.child.stderr = Some(OwnedFd::from(reader).into());
        running.wait_for_exit(stdin, timeout, &|| true, &mut buffers)
    });
    let [_, output] = buffers;
    (status, output)
}

fn run_with_timeout_guard<T>(timeout: Duration, run: impl FnOnce(Option<Pid>) -> io::Result<T>) -> io::Result<T> {
    const GUARD_SCRIPT: &str = r#"sleep "$0" & if read -r _; then kill -KILL $!; wait; else wait; kill -KILL 0; fi"#;
    run_with_guard(&[GUARD_SCRIPT, &timeout.as_secs().saturating_add(1).to_string()], run)
}

/// Like [`run_with_timeout`], but the command's process group is killed as soon as the command exits or this process
/// dies. Once `is_needed` returns false the command is killed, and the error is [`ErrorKind::Interrupted`].
pub fn run_scoped(command: &mut Command, timeout: Duration, is_needed: &dyn Fn() -> bool) -> io::Result<Output> {
    // The command may signal its own group, as `trap 'kill 0' EXIT` does.
    const GUARD_SCRIPT: &str = "trap '' HUP INT TERM; read -r _; kill -KILL 0";
    run_with_guard(&[GUARD_SCRIPT], |group| {
        RunningCommand::spawn_in_group(command, group)?.wait_with_output_while(b"", timeout, is_needed)
    })
}

/// Calls `run` with the process group of a shell that is started with `-c` and `guard_arguments`. That shell reads a
/// line after `run` has returned, or end of file if this process dies first.
fn run_with_guard<T>(guard_arguments: &[&str], run: impl FnOnce(Option<Pid>) -> io::Result<T>) -> io::Result<T> {
    let mut guard = Command::new("/bin/sh");
    guard.arg("-c").args(guard_arguments).env_clear().env("PATH", STANDARD_PATH);
    let mut guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
    let output = run(Some(Pid::from_child(&guard)));
    if let Some(mut pipe) = guard.stdin.take()
        && let Err(error) = pipe.write_all(b"done\n")
    {
        // After a timeout the guard has been killed with the process group.
        tracing::debug!("cannot notify the guard shell {}: {error}", guard.id());
    }
    guard.wait().and(output)
}

/// A command that runs concurrently with its caller. It is killed on drop unless it has been awaited.
pub struct RunningCommand {
    child: Child,
    group: Pid,
    has_exited: bool,
}

impl RunningCommand {
    pub fn spawn(command: &mut Command) -> io::Result<RunningCommand> {
        RunningCommand::spawn_in_group(command, None)
    }

    fn spawn_in_group(command: &mut Command, group: Option<Pid>) -> io::Result<RunningCommand> {
        RunningCommand::spawn_redirected(command.stdout(Stdio::piped()).stderr(Stdio::piped()), group)
    }

    /// Spawns `command`, whose stdout and stderr the caller has set.
    fn spawn_redirected(command: &mut Command, group: Option<Pid>) -> io::Result<RunningCommand> {
        let child = command.stdin(Stdio::piped()).process_group(Pid::as_raw(group)).spawn()?;
        Ok(RunningCommand { group: group.unwrap_or(Pid::from_child(&child)), child, has_exited: false })
    }

    /// Writes `stdin` and waits for the command to exit, as [`run_with_timeout`] does.
    pub fn wait_with_output(self, stdin: &[u8], timeout: Duration) -> io::Result<Output> {
        self.wait_with_output_while(stdin, timeout, &|| true)
    }

    fn wait_with_output_while(
        self,
        stdin: &[u8],
        timeout: Duration,
        is_needed: &dyn Fn() -> bool,
    ) -> io::Result<Output> {
        let mut buffers = [Vec::new(), Vec::new()];
        let status = self.wait_for_exit(stdin, timeout, is_needed, &mut buffers)?;
        let [stdout, stderr] = buffers;
        Ok(Output { status, stdout, stderr })
    }

    /// Reads stdout and stderr into `buffers` until the command exits.
    fn wait_for_exit(
        mut self,
        stdin: &[u8],
        timeout: Duration,
        is_needed: &dyn Fn() -> bool,
        buffers: &mut [Vec<u8>; 2],
    ) -> io::Result<ExitStatus> {
        communicate_with_child(&mut self.child, stdin, timeout, is_needed, buffers)?;
        self.has_exited = true;
        self.child.wait()
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if self.has_exited {
            return;
        }
        if let Err(error) = kill_process_group(self.group, Signal::KILL) {
            tracing::debug!("cannot kill process group {}: {error}", self.group);
        }
        // The child may have left its process group.
        if let Err(error) = self.child.kill() {
            tracing::warn!("cannot kill process {}: {error}", self.child.id());
        }
        if let Err(error) = self.child.wait() {
            tracing::warn!("cannot reap process {}: {error}", self.child.id());
        }
    }
}

/// Returns the `PATH` for commands from the user's rules.
pub fn build_user_path() -> OsString {
    let inherited_path = env::var_os("PATH").filter(|path| !path.is_empty());
    Vec::from_iter(inherited_path.into_iter().chain([STANDARD_PATH.into()])).join(OsStr::new(":"))
}

/// Builds a command from the user's rules. It inherits only `HOME`, `LANG`, `PATH` and the named `variables` from this
/// process's environment.
pub fn build_user_command(argv: &[String], directory: &Path, variables: &[String]) -> Command {
    let inherited_names = ["HOME", "LANG"].into_iter().chain(variables.iter().map(String::as_str));
    let mut command = Command::new(argv.first().map(String::as_str).unwrap_or_default());
    command
        .args(argv.iter().skip(1))
        .current_dir(directory)
        .env_clear()
        .env("PATH", build_user_path())
        .env("LANG", "C.UTF-8");
    command.envs(inherited_names.filter_map(|name| Some((name, env::var_os(name)?))));
    command
}

/// Returns the executable that a shell would run for `program`, with `path` as its `PATH` and `directory` as its
/// working directory.
pub fn find_executable(program: &OsStr, path: &OsStr, directory: &Path) -> Option<PathBuf> {
    let is_executable = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(directory.join(program)).filter(is_executable);
    }
    std::env::split_paths(path).map(|entry| directory.join(entry).join(program)).find(is_executable)
}

fn communicate_with_child(
    child: &mut Child,
    mut unsent: &[u8],
    timeout: Duration,
    is_needed: &dyn Fn() -> bool,
    buffers: &mut [Vec<u8>; 2],
) -> io::Result<()> {
    const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(200);
    let started_at = REAL_CLOCK.monotonic_now();
    let exit_pipe = create_exit_pipe(child)?;
    let mut input = child.stdin.take();
    if let Some(pipe) = &input {
        ioctl_fionbio(pipe, true)?;
    }
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)]
        .map(|pipe| pipe.map(PipeReader::from));
    loop {
        if let Some(pipe) = &mut input {
            match pipe.write(unsent) {
                Ok(sent_bytes) => unsent = &unsent[sent_bytes..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // A command need not read its input.
                Err(_) => unsent = &[],
            }
        }
        if unsent.is_empty() {
            input = None;
        }

        let poll_timeout = timeout
            .checked_sub(REAL_CLOCK.elapsed_since(started_at))
            .ok_or(ErrorKind::TimedOut)?
            .min(CANCELLATION_POLL_INTERVAL);
        is_needed().ok_or(ErrorKind::Interrupted)?;
        let readers = pipes.iter().flatten().chain([&exit_pipe]).map(|pipe| PollFd::new(pipe, PollFlags::IN));
        let writer = input.iter().map(|pipe| PollFd::from_borrowed_fd(pipe.as_fd(), PollFlags::OUT));
        let mut descriptors: Vec<_> = readers.chain(writer).collect();
        match poll(&mut descriptors, Timespec::try_from(poll_timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut ready =
            descriptors.iter().map(|descriptor| !descriptor.revents().is_empty()).collect::<Vec<_>>().into_iter();

        let readable = pipes.each_ref().map(|pipe| pipe.is_some() && ready.next() == Some(true));
        let has_exited = ready.next() == Some(true);
        for ((slot, buffer), is_readable) in pipes.iter_mut().zip(&mut *buffers).zip(readable) {
            if let Some(pipe) = slot.as_ref().filter(|_| is_readable || has_exited) {
                // Read only the bytes that are available now, because a grandchild may keep the pipe open indefinitely.
                if pipe.take(ioctl_fionread(pipe)?).read_to_end(buffer)? == 0 {
                    *slot = None;
                }
            }
        }
        let [stdout, stderr] = &mut *buffers;
        stdout.truncate(MAX_STDOUT_BYTES);
        stderr.drain(..stderr.len().saturating_sub(MAX_STDERR_BYTES));
        if has_exited {
            return Ok(());
        }
    }
}

/// Returns a pipe that closes when `child` exits. The child is not reaped, so its pid cannot be reused before it is
/// signalled.
fn create_exit_pipe(child: &Child) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    let pid = Pid::from_child(child);
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)) {
            // After a timeout another thread may have reaped the child.
            tracing::debug!("cannot wait for process {pid}: {error}");
        }
        drop(writer);
    })?;
    Ok(reader)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::process::OS_PROCESSES;

    const TIMEOUT: Duration = Duration::from_mins(1);

    fn run_script(script: &str, stdin: &[u8], timeout: Duration) -> io::Result<Output> {
        run_with_timeout(Command::new("sh").args(["-c", script]), stdin, timeout)
    }

    #[test]
    fn input_and_output_larger_than_the_pipe_buffer_are_transferred() {
        let input = vec![b'x'; 1 << 20];
        let output = run_script("cat; echo oops >&2; exit 3", &input, TIMEOUT).unwrap();
        assert!(output.stdout == input);
        assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(3), b"oops\n".as_slice()));
    }

    #[test]
    fn long_stderr_is_truncated_at_the_start_and_unread_stdin_does_not_block() {
        let output = run_script("head -c 300000 /dev/zero >&2; echo end >&2", &vec![0; 1 << 20], TIMEOUT).unwrap();
        assert_eq!(output.stderr.len(), MAX_STDERR_BYTES);
        assert!(output.stderr.ends_with(b"end\n"));
    }

    #[test]
    fn grandchild_that_inherits_stdout_does_not_block_completion() {
        let output = run_script("sleep 600 & echo $!", b"", TIMEOUT).unwrap();
        let grandchild =
            OS_PROCESSES.read_stat(String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()).unwrap();
        assert!(OS_PROCESSES.send_signal(grandchild.id, Signal::KILL));
    }

    #[test]
    #[ignore = "tmux tier: it waits in real time"]
    fn timeout_kills_the_whole_process_group() {
        // A timeout that expires before the script has started its child proves nothing, so a longer one is tried.
        for timeout in [Duration::from_secs(1), Duration::from_secs(10), TIMEOUT] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let script = format!("sleep 600 & echo $! > '{}'; wait", file.path().display());
            assert_eq!(run_script(&script, b"", timeout).unwrap_err().kind(), ErrorKind::TimedOut);
            if let Ok(pid) = std::fs::read_to_string(file.path()).unwrap().trim().parse() {
                return assert!(crate::os::wait_until(TIMEOUT, || OS_PROCESSES.read_stat(pid).is_none()));
            }
        }
        panic!("the script did not start its child within {TIMEOUT:?}");
    }
}
