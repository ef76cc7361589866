//! The fake system's processes, as a genesis process sees them.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use genesis::facts::{ProcessId, hash_json};
use genesis::os::clock::Clock;
use genesis::os::process::{Confinement, ProcessEnvironment, ProcessStat, ProcessTable, Signal};

use super::genesis_process::GenesisProcess;
use super::state::FakeProcess;

impl GenesisProcess {
    fn read_process<T>(&self, pid: u32, read: impl FnOnce(&FakeProcess) -> T) -> Option<T> {
        self.unwind_if_killed();
        self.system.lock_state().processes.get(&pid).map(read)
    }

    fn select_pids(&self, predicate: impl Fn(&FakeProcess) -> bool) -> Vec<u32> {
        self.unwind_if_killed();
        self.system.lock_state().select_pids(predicate)
    }
}

impl ProcessTable for GenesisProcess {
    fn get_current_id(&self) -> ProcessId {
        self.id
    }

    /// A script that does nothing, so that a background pass that genesis starts cannot race with the test.
    fn get_current_executable(&self) -> io::Result<PathBuf> {
        Ok(self.system.root.join("bin/genesis"))
    }

    fn list_pids(&self) -> Vec<u32> {
        self.select_pids(|_| true)
    }

    fn list_children(&self, pid: u32) -> Vec<u32> {
        self.select_pids(|process| process.stat.parent_pid == pid)
    }

    fn read_stat(&self, pid: u32) -> Option<ProcessStat> {
        self.read_process(pid, |process| process.stat.clone())
    }

    fn is_foreground(&self, process: &ProcessStat) -> bool {
        let Some(Some(pane_id)) = self.read_process(process.id.pid, |process| process.pane.clone()) else {
            return false;
        };
        self.system.lock_state().find_pane(&pane_id).is_some_and(|pane| pane.foreground_group == process.group_id)
    }

    fn get_terminal_id(&self, process: &ProcessStat) -> Option<u64> {
        self.read_process(process.id.pid, |process| process.pane.as_ref().map(hash_json))?
    }

    /// Like a system without `/proc`.
    fn read_input_time(&self, _pid: u32) -> Option<jiff::Timestamp> {
        None
    }

    fn get_age(&self, id: ProcessId) -> Duration {
        let now = self.monotonic_now();
        self.read_process(id.pid, |process| now.saturating_duration_since(process.started_at)).unwrap_or_default()
    }

    fn read_argv(&self, pid: u32) -> Option<Vec<OsString>> {
        self.read_process(pid, |process| process.spec.argv.iter().map(Into::into).collect())
    }

    fn read_environment(&self, pid: u32) -> Option<ProcessEnvironment> {
        self.read_process(pid, |process| {
            process.spec.environment.iter().map(|(name, value)| (name.into(), value.into())).collect()
        })
    }

    fn read_cwd(&self, pid: u32) -> Option<PathBuf> {
        self.read_process(pid, |process| process.spec.cwd.clone())
    }

    /// A fake process has no executable file, so a restart must find its program on `PATH`.
    fn read_executable_path(&self, _pid: u32) -> Option<PathBuf> {
        None
    }

    fn list_open_files(&self, _pid: u32) -> Vec<PathBuf> {
        Vec::new()
    }

    fn read_namespace_pid(&self, pid: u32) -> u32 {
        pid
    }

    fn read_umask(&self, pid: u32) -> Option<u32> {
        self.read_process(pid, |_| 0o022)
    }

    fn read_confinement(&self, pid: u32) -> Option<Confinement> {
        self.read_process(pid, |_| Confinement::from([("user".into(), "test".into())]))
    }

    fn translate_path(&self, _pid: u32, path: PathBuf) -> PathBuf {
        path
    }

    fn read_free_memory_percent(&self) -> Option<f64> {
        Some(50.0)
    }

    fn get_boot_id(&self) -> u64 {
        1
    }

    fn send_signal(&self, id: ProcessId, signal: Signal) -> bool {
        let is_alive = self.read_process(id.pid, |process| process.stat.id) == Some(id);
        if is_alive {
            self.apply_effect(|state| state.send_signal(id.pid, signal));
        }
        is_alive
    }
}
