//! The injected process table: listing, inspecting and signalling processes.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::{Confinement, ProcessEnvironment, ProcessStat, Signal};
use crate::facts::{ProcessId, Time};

/// The processes of a machine. A query returns `None` or an empty list for a process that has exited, and for one whose
/// details the system does not report.
pub trait ProcessTable: Send + Sync {
    fn get_current_id(&self) -> ProcessId;

    /// Returns the path at which another instance of this program can be started.
    fn get_current_executable(&self) -> io::Result<PathBuf>;

    fn list_pids(&self) -> Vec<u32>;

    fn list_children(&self, pid: u32) -> Vec<u32>;

    /// An unreaped zombie counts as exited.
    fn read_stat(&self, pid: u32) -> Option<ProcessStat>;

    /// Returns whether `process` is in the foreground process group of its terminal.
    fn is_foreground(&self, process: &ProcessStat) -> bool;

    /// Returns an identifier of the controlling terminal of `process`.
    fn get_terminal_id(&self, process: &ProcessStat) -> Option<u64>;

    /// Returns an upper bound of the time at which process `pid` last read from the terminal that is its stdin.
    fn read_input_time(&self, pid: u32) -> Option<Time>;

    fn get_age(&self, id: ProcessId) -> Duration;

    /// Returns `None` for a process that is exiting, too.
    fn read_argv(&self, pid: u32) -> Option<Vec<OsString>>;

    fn read_environment(&self, pid: u32) -> Option<ProcessEnvironment>;

    fn read_cwd(&self, pid: u32) -> Option<PathBuf>;

    fn read_executable_path(&self, pid: u32) -> Option<PathBuf>;

    fn list_open_files(&self, pid: u32) -> Vec<PathBuf>;

    /// Returns the pid as the process itself sees it, which differs from `pid` inside a pid namespace.
    fn read_namespace_pid(&self, pid: u32) -> u32;

    fn read_umask(&self, pid: u32) -> Option<u32>;

    fn read_confinement(&self, pid: u32) -> Option<Confinement>;

    /// Returns the path by which this process reaches the file that process `pid` sees at the absolute `path`.
    fn translate_path(&self, pid: u32, path: PathBuf) -> PathBuf;

    /// Returns the percentage of the machine's memory that is available.
    fn read_free_memory_percent(&self) -> Option<f64>;

    /// Returns an identifier that changes when the machine or the container is restarted.
    fn get_boot_id(&self) -> u64;

    /// Sends `signal` to the process `id` unless it has exited or its pid has been reused. Returns whether the signal
    /// was sent.
    fn send_signal(&self, id: ProcessId, signal: Signal) -> bool;
}

impl dyn ProcessTable + '_ {
    /// Returns the state of the process `id`, or `None` if it has exited, even if its pid has been reused.
    pub fn find_process(&self, id: ProcessId) -> Option<ProcessStat> {
        self.read_stat(id.pid).filter(|stat| stat.id == id)
    }

    pub fn is_alive(&self, id: ProcessId) -> bool {
        self.find_process(id).is_some()
    }

    /// Iterates lazily over the process `pid` and its ancestors.
    pub fn iter_ancestors(&self, mut pid: u32) -> impl Iterator<Item = ProcessStat> {
        std::iter::from_fn(move || {
            let process = self.read_stat(pid)?;
            pid = process.parent_pid;
            Some(process)
        })
    }

    /// Lists the descendants of `pid`, parents first. A process for which `predicate` is false is omitted with its
    /// whole subtree.
    pub fn list_descendants(&self, pid: u32, predicate: impl Fn(&ProcessStat) -> bool) -> Vec<ProcessStat> {
        let list_matching_children =
            |pid| self.list_children(pid).into_iter().filter_map(|child| self.read_stat(child)).filter(&predicate);
        let mut descendants: Vec<ProcessStat> = list_matching_children(pid).collect();
        let mut index = 0;
        while let Some(parent) = descendants.get(index) {
            descendants.extend(list_matching_children(parent.id.pid));
            index += 1;
        }
        descendants
    }

    /// Returns the command line with invalid UTF-8 replaced, so it is suitable for parsing but not for running again.
    pub fn read_argv_lossy(&self, pid: u32) -> Vec<String> {
        self.read_argv(pid).unwrap_or_default().iter().map(|arg| arg.to_string_lossy().into()).collect()
    }
}
