//! The process table of this machine.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Pid;

use super::{Confinement, ProcessEnvironment, ProcessStat, ProcessTable, Signal, platform};
use crate::facts::{ProcessId, Time};
use crate::os::terminal;

/// For code that can only concern real processes: the hosts, a relay, a headless run and a hook. Other code uses
/// `System::processes`.
pub const OS_PROCESSES: &dyn ProcessTable = &OsProcessTable;

pub(in crate::os) struct OsProcessTable;

impl ProcessTable for OsProcessTable {
    fn get_current_id(&self) -> ProcessId {
        let pid = std::process::id();
        self.read_stat(pid).map_or(ProcessId { pid, start_time: 0 }, |stat| stat.id)
    }

    fn get_current_executable(&self) -> io::Result<PathBuf> {
        super::get_executable_path()
    }

    fn list_pids(&self) -> Vec<u32> {
        platform::list_pids()
    }

    fn list_children(&self, pid: u32) -> Vec<u32> {
        platform::list_children(pid)
    }

    fn read_stat(&self, pid: u32) -> Option<ProcessStat> {
        platform::read_stat(pid)
    }

    fn is_foreground(&self, process: &ProcessStat) -> bool {
        platform::is_foreground(process)
    }

    fn get_terminal_id(&self, process: &ProcessStat) -> Option<u64> {
        platform::get_terminal_id(process)
    }

    fn read_input_time(&self, pid: u32) -> Option<Time> {
        Some(terminal::read_access_time(pid)? + terminal::ACCESS_TIME_RESOLUTION)
    }

    fn get_age(&self, id: ProcessId) -> Duration {
        platform::get_age(id)
    }

    fn read_argv(&self, pid: u32) -> Option<Vec<OsString>> {
        platform::read_argv(pid)
    }

    fn read_environment(&self, pid: u32) -> Option<ProcessEnvironment> {
        let split_entry = |entry: &OsString| {
            let bytes = entry.as_bytes();
            let separator_index = memchr::memchr(b'=', bytes)?;
            Some((
                OsStr::from_bytes(&bytes[..separator_index]).into(),
                OsStr::from_bytes(&bytes[separator_index + 1..]).into(),
            ))
        };
        Some(platform::read_environ(pid)?.iter().filter_map(split_entry).collect())
    }

    fn read_cwd(&self, pid: u32) -> Option<PathBuf> {
        platform::read_cwd(pid)
    }

    fn read_executable_path(&self, pid: u32) -> Option<PathBuf> {
        platform::read_executable_path(pid)
    }

    fn list_open_files(&self, pid: u32) -> Vec<PathBuf> {
        platform::list_open_files(pid)
    }

    fn read_namespace_pid(&self, pid: u32) -> u32 {
        platform::read_namespace_pid(pid)
    }

    fn read_umask(&self, pid: u32) -> Option<u32> {
        platform::read_umask(pid)
    }

    fn read_confinement(&self, pid: u32) -> Option<Confinement> {
        platform::read_confinement(pid)
    }

    fn translate_path(&self, pid: u32, path: PathBuf) -> PathBuf {
        platform::translate_path(pid, path)
    }

    fn read_free_memory_percent(&self) -> Option<f64> {
        platform::read_free_memory_percent()
    }

    fn get_boot_id(&self) -> u64 {
        platform::get_boot_id()
    }

    fn send_signal(&self, id: ProcessId, signal: Signal) -> bool {
        let Some(pid) = i32::try_from(id.pid).ok().and_then(Pid::from_raw) else { return false };
        // A pidfd that is opened before the liveness check cannot refer to a later process with the same pid.
        #[cfg(target_os = "linux")]
        if let Ok(pidfd) = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()) {
            return OS_PROCESSES.is_alive(id) && rustix::process::pidfd_send_signal(pidfd, signal).is_ok();
        }
        OS_PROCESSES.is_alive(id) && rustix::process::kill_process(pid, signal).is_ok()
    }
}
