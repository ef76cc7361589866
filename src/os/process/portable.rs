//! Process inspection through `sysinfo`, for systems without Linux's `/proc`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant, UNIX_EPOCH};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Confinement, ProcessStat};
use crate::facts::ProcessId;
use crate::os::clock::REAL_CLOCK;
use crate::os::command;

fn read_process<T>(
    pid: u32,
    refresh_kind: ProcessRefreshKind,
    extract: impl FnOnce(&Process) -> Option<T>,
) -> Option<T> {
    let mut system = System::new().ok()?;
    let pid = Pid::from_u32(pid);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, refresh_kind);
    extract(system.process(pid)?)
}

/// Returns `None` if the process has exited, even if it is an unreaped zombie.
pub fn read_stat(pid: u32) -> Option<ProcessStat> {
    let group = rustix::process::getpgid(Some(rustix::process::Pid::from_raw(pid.try_into().ok()?)?)).ok()?;
    read_process(pid, ProcessRefreshKind::nothing().with_cpu().with_memory(), |process| {
        (!matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)).then(|| ProcessStat {
            id: ProcessId { pid, start_time: process.start_time() },
            parent_pid: process.parent().map_or(0, Pid::as_u32),
            group_id: group.as_raw_pid().unsigned_abs(),
            is_session_leader: process.session_id() == Some(process.pid()),
            name: process.name().to_string_lossy().into(),
            image_id: 0,
            // macOS reports a blocked process as runnable.
            is_stopped: process.status() == ProcessStatus::Stop,
            is_sleeping: process.status() != ProcessStatus::Stop,
            cpu_time: Duration::from_millis(process.accumulated_cpu_time()),
            resident_bytes: process.memory(),
            terminal: None,
        })
    })
}

/// Returns `None`, because only its parent can read the exit status of a process.
pub fn read_zombie_status(_pid: u32) -> Option<std::process::ExitStatus> {
    None
}

struct PsRow {
    pid: u32,
    parent_pid: u32,
    is_foreground: bool,
    terminal_id: Option<u64>,
}

/// Calls `query` with the output of `ps`, which is cached for `MAX_CACHE_AGE`. `sysinfo` does not report a terminal's
/// foreground process group.
fn query_ps_table<T>(query: impl FnOnce(&[PsRow]) -> T) -> T {
    const MAX_CACHE_AGE: Duration = Duration::from_millis(50);
    const PS_TIMEOUT: Duration = Duration::from_secs(5);
    static TABLE: Mutex<Option<(Vec<PsRow>, Instant)>> = Mutex::new(None);
    let mut table = TABLE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if table.as_ref().is_some_and(|(_, read_at)| REAL_CLOCK.elapsed_since(*read_at) > MAX_CACHE_AGE) {
        *table = None;
    }
    let (rows, _) = table.get_or_insert_with(|| {
        let listing =
            command::run_with_timeout(Command::new("/bin/ps").args(["-axo", "pid=,ppid=,stat=,tty="]), b"", PS_TIMEOUT);
        let parse_row = |line: &str| {
            let mut columns = line.split_whitespace();
            let pid = columns.next()?.parse().ok()?;
            let parent_pid = columns.next()?.parse().ok()?;
            let is_foreground = columns.next()?.contains('+');
            let terminal_id = columns.next().filter(|name| !name.starts_with('?')).map(crate::facts::hash_json);
            Some(PsRow { pid, parent_pid, is_foreground, terminal_id })
        };
        let rows =
            listing.map(|output| String::from_utf8_lossy(&output.stdout).lines().filter_map(parse_row).collect());
        (rows.unwrap_or_default(), REAL_CLOCK.monotonic_now())
    });
    query(rows)
}

/// Returns whether `process` is in the foreground process group of its terminal.
pub fn is_foreground(process: &ProcessStat) -> bool {
    query_ps_table(|rows| rows.iter().any(|row| row.pid == process.id.pid && row.is_foreground))
}

/// Returns an identifier of the controlling terminal of `process`.
pub fn get_terminal_id(process: &ProcessStat) -> Option<u64> {
    query_ps_table(|rows| rows.iter().find(|row| row.pid == process.id.pid)?.terminal_id)
}

pub fn read_namespace_pid(pid: u32) -> u32 {
    pid
}

/// Returns `None`, because the system does not report another process's umask.
pub fn read_umask(_pid: u32) -> Option<u32> {
    None
}

pub fn is_signal_ignored(_signal: super::Signal) -> bool {
    false
}

pub fn terminate_on_parent_death() {}

pub fn translate_path(_pid: u32, path: PathBuf) -> PathBuf {
    path
}

/// Returns only the user and group ids, because the system reports no other restrictions.
pub fn read_confinement(pid: u32) -> Option<Confinement> {
    read_process(pid, ProcessRefreshKind::nothing().with_user(UpdateKind::Always), |process| {
        let user = (process.user_id()?, process.effective_user_id(), process.group_id(), process.effective_group_id());
        Some(Confinement::from([("user".into(), format!("{user:?}"))]))
    })
}

pub fn list_children(pid: u32) -> Vec<u32> {
    query_ps_table(|rows| rows.iter().filter(|row| row.parent_pid == pid).map(|row| row.pid).collect())
}

pub fn list_pids() -> Vec<u32> {
    query_ps_table(|rows| rows.iter().map(|row| row.pid).collect())
}

/// Returns an empty list, because the system has no cheap way to list open files.
pub fn list_open_files(_pid: u32) -> Vec<PathBuf> {
    Vec::new()
}

pub fn get_age(id: ProcessId) -> Duration {
    REAL_CLOCK.elapsed_since_wall_time(UNIX_EPOCH + Duration::from_secs(id.start_time))
}

pub fn read_argv(pid: u32) -> Option<Vec<OsString>> {
    let refresh_kind = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    read_process(pid, refresh_kind, |process| Some(process.cmd().to_vec())).filter(|argv| !argv.is_empty())
}

pub fn read_environ(pid: u32) -> Option<Vec<OsString>> {
    read_process(pid, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always), |process| {
        Some(process.environ().to_vec())
    })
}

pub fn read_cwd(pid: u32) -> Option<PathBuf> {
    read_process(pid, ProcessRefreshKind::nothing().with_cwd(UpdateKind::Always), |process| {
        process.cwd().map(Into::into)
    })
}

pub fn read_executable_path(pid: u32) -> Option<PathBuf> {
    read_process(pid, ProcessRefreshKind::nothing().with_exe(UpdateKind::Always), |process| {
        process.exe().map(Into::into)
    })
}

/// Returns the percentage of the machine's memory that is available.
pub fn read_free_memory_percent() -> Option<f64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    // On macOS, `available_memory` also includes the pages that are in active use.
    (system.total_memory() > 0).then(|| 100.0 * (1.0 - system.used_memory() as f64 / system.total_memory() as f64))
}

/// Returns an identifier that changes when the machine is restarted. A clock adjustment changes the boot time, but not
/// the start time of `init`.
pub fn get_boot_id() -> u64 {
    read_stat(1).map_or(0, |init| init.id.start_time)
}
