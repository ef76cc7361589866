//! Inspects other processes, and signals them without the risk of pid reuse.

pub mod isolation;
mod os_table;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
#[allow(clippy::disallowed_methods, reason = "the kernel generates the files in /proc")]
mod platform;
mod table;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use os_table::OS_PROCESSES;
pub(super) use os_table::OsProcessTable;
pub use platform::{is_signal_ignored, read_zombie_status, terminate_on_parent_death};
pub use rustix::process::Signal;
pub use table::ProcessTable;

use crate::facts::ProcessId;

/// A snapshot of a live process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessStat {
    pub id: ProcessId,
    pub parent_pid: u32,
    pub group_id: u32,
    /// The process is a session leader.
    pub is_session_leader: bool,
    /// The kernel's short name for the process.
    pub name: String,
    /// A value that changes when the process calls `exec`. It is 0 where the system provides none.
    pub image_id: u64,
    /// The process is blocked, and is neither running nor stopped.
    pub is_sleeping: bool,
    /// The process has been suspended by a signal.
    pub is_stopped: bool,
    /// The CPU time used, including that of reaped children where the system reports it.
    pub cpu_time: Duration,
    /// The resident set size.
    pub resident_bytes: u64,
    /// Set where the system reports it together with the other fields. Callers use `ProcessTable::is_foreground` and
    /// `ProcessTable::get_terminal_id`.
    pub terminal: Option<ControllingTerminal>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ControllingTerminal {
    pub id: u64,
    /// The process is in the terminal's foreground process group.
    pub is_foreground: bool,
}

/// The environment variables that a process was started with, in their original order.
pub type ProcessEnvironment = Vec<(OsString, OsString)>;

/// The restrictions on a process, by aspect: its user, namespaces and resource limits. A child inherits them unless it
/// changes them.
pub type Confinement = BTreeMap<String, String>;

/// Returns the path from which this program was started. After an upgrade that path has the new executable, while the
/// system reports the deleted one.
pub fn get_executable_path() -> io::Result<PathBuf> {
    let path = std::env::current_exe()
        .map_err(|error| io::Error::other(format!("the path of the genesis executable is unknown: {error}")))?;
    Ok(path
        .as_os_str()
        .as_bytes()
        .strip_suffix(b" (deleted)")
        .map_or(path.clone(), |bytes| OsStr::from_bytes(bytes).into()))
}

/// The inode of the executable from which this process was started.
pub struct ExecutableInode(Option<u64>);

impl ExecutableInode {
    pub fn read_current() -> ExecutableInode {
        ExecutableInode(get_executable_path().and_then(std::fs::metadata).ok().map(|file| file.ino()))
    }

    /// Returns whether the executable's path now has a different file, which runs successfully.
    pub fn is_replaced(&self) -> bool {
        let run_version =
            |path| super::command::run_with_timeout(Command::new(path).arg("--version"), b"", Duration::from_secs(5));
        ExecutableInode::read_current().0.is_some_and(|inode| Some(inode) != self.0)
            && get_executable_path().and_then(run_version).is_ok_and(|output| output.status.success())
    }
}

/// Returns whether the last of `args` looks like `NAME=value`. On macOS, `sysinfo` drops each empty argument and pads
/// the list with the first environment variables.
pub fn has_trailing_variable(args: &[String]) -> bool {
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    args.last().and_then(|arg| arg.split_once('=')).is_some_and(|(name, _)| is_name(name))
}

pub fn get_variable<'a>(environment: &'a ProcessEnvironment, name: &str) -> Option<&'a OsStr> {
    environment.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::wait_for;

    const TIMEOUT: Duration = Duration::from_mins(1);

    #[test]
    fn process_is_inspected_and_a_reused_pid_is_not_signalled() {
        let directory = tempfile::tempdir().unwrap();
        let args = ["-c", "sleep 60; :", "", "two words"];
        let mut child =
            Command::new("/bin/sh").args(args).env("ODD", "a=b\nc").current_dir(&directory).spawn().unwrap();
        let sleep =
            wait_for(TIMEOUT, || OS_PROCESSES.list_descendants(child.id(), |stat| stat.name == "sleep").pop()).unwrap();
        let shell = OS_PROCESSES.read_stat(child.id()).unwrap();

        assert_eq!((shell.parent_pid, sleep.parent_pid), (OS_PROCESSES.get_current_id().pid, child.id()));
        assert_eq!(OS_PROCESSES.read_argv(child.id()).unwrap()[1..], args);
        assert_eq!(get_variable(&OS_PROCESSES.read_environment(child.id()).unwrap(), "ODD").unwrap(), "a=b\nc");
        assert_eq!(OS_PROCESSES.read_cwd(child.id()), directory.path().canonicalize().ok());
        assert!(
            OS_PROCESSES.get_age(shell.id)
                <= OS_PROCESSES.get_age(OS_PROCESSES.get_current_id()) + Duration::from_secs(1)
        );

        let previous_owner = ProcessId { start_time: shell.id.start_time - 1, ..shell.id };
        assert!(!OS_PROCESSES.is_alive(previous_owner) && !OS_PROCESSES.send_signal(previous_owner, Signal::KILL));
        assert!(OS_PROCESSES.send_signal(shell.id, Signal::KILL) && OS_PROCESSES.send_signal(sleep.id, Signal::KILL));
        assert!(
            crate::os::System::real().wait_for_exit(&[shell.id, sleep.id], TIMEOUT),
            "a zombie must count as exited"
        );
        let zombie_status = read_zombie_status(child.id());
        assert_eq!(zombie_status, cfg!(target_os = "linux").then_some(child.wait().unwrap()));
    }

    #[test]
    fn trailing_variable_is_distinguished_from_an_argument() {
        let last_args = ["SHELL=/bin/zsh", "_=/bin/env", "--model=opus", "model=o3", "Set A=1", "opus"];
        assert_eq!(last_args.map(|arg| has_trailing_variable(&[arg.into()])), [true, true, false, false, false, false]);
    }

    #[test]
    fn free_memory_is_between_0_and_100_percent() {
        assert!((0.0..=100.0).contains(&OS_PROCESSES.read_free_memory_percent().unwrap()));
    }
}
