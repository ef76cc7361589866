//! Reads `/proc` one process at a time, which is much cheaper than loading the whole process table.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::{Confinement, ControllingTerminal, ProcessStat};
use crate::facts::ProcessId;

/// Returns `None` if the process has exited, even if it is an unreaped zombie.
pub fn read_stat(pid: u32) -> Option<ProcessStat> {
    let read_once = || {
        let mut line = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut line).ok()?;
        parse_stat(pid, &String::from_utf8_lossy(&line[..length]))
    };
    // An `exec` in a secondary thread terminates the main thread and takes over its id, so a single read can see the
    // exiting thread.
    read_once().or_else(read_once)
}

fn parse_stat(pid: u32, line: &str) -> Option<ProcessStat> {
    // The name may contain spaces and parentheses.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
    let mut tokens = rest.split(' ');
    let fields: [&str; 26] = std::array::from_fn(|_| tokens.next().unwrap_or_default());
    let [state, parent, group, session, terminal, foreground, .., started, _, pages, _, _, _, stack] = fields;
    // `state` describes the main thread, which other threads may outlive.
    let thread_count = fields[17];
    if matches!(state, "Z" | "X") && matches!(thread_count, "0" | "1") {
        return None;
    }
    Some(ProcessStat {
        id: ProcessId { pid, start_time: started.parse().ok()? },
        parent_pid: parent.parse().ok()?,
        group_id: group.parse().ok()?,
        is_session_leader: session.parse() == Ok(pid),
        name: name.into(),
        image_id: stack.parse().unwrap_or_default(),
        is_sleeping: state == "S",
        is_stopped: matches!(state, "T" | "t"),
        cpu_time: convert_ticks_to_duration(fields[11..15].iter().filter_map(|field| field.parse::<u64>().ok()).sum()),
        resident_bytes: pages.parse::<u64>().unwrap_or_default().saturating_mul(rustix::param::page_size() as u64),
        terminal: terminal
            .parse()
            .ok()
            .filter(|device| *device != 0)
            .map(|id| ControllingTerminal { id, is_foreground: foreground == group }),
    })
}

/// Returns the exit status of a process that its parent has not reaped yet.
pub fn read_zombie_status(pid: u32) -> Option<ExitStatus> {
    let line = read_lossy(pid, "stat")?;
    let status = line.rsplit_once(") ")?.1.strip_prefix("Z ")?.split_whitespace().nth(48)?;
    status.parse().ok().map(ExitStatus::from_raw)
}

/// Reads `/proc/PID/FILE`. A process name or a cgroup path in it need not be UTF-8.
fn read_lossy(pid: u32, file: &str) -> Option<String> {
    fs::read(format!("/proc/{pid}/{file}")).ok().map(String::from_utf8_lossy_owned)
}

fn convert_ticks_to_duration(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second())
}

/// Returns whether `process` is in the foreground process group of its terminal.
pub fn is_foreground(process: &ProcessStat) -> bool {
    process.terminal.is_some_and(|terminal| terminal.is_foreground)
}

/// Returns an identifier of the controlling terminal of `process`.
pub fn get_terminal_id(process: &ProcessStat) -> Option<u64> {
    process.terminal.map(|terminal| terminal.id)
}

fn read_status_fields(pid: u32) -> Option<Confinement> {
    let text = read_lossy(pid, "status")?;
    Some(
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(key, value)| (key.into(), value.trim().into()))
            .collect(),
    )
}

/// Returns the process's pid as the process itself sees it, which differs from `pid` inside a pid namespace.
pub fn read_namespace_pid(pid: u32) -> u32 {
    read_status_fields(pid)
        .and_then(|fields| fields.get("NSpid")?.split_whitespace().next_back()?.parse().ok())
        .unwrap_or(pid)
}

pub fn read_umask(pid: u32) -> Option<u32> {
    u32::from_str_radix(read_status_fields(pid)?.get("Umask")?, 8).ok()
}

/// Returns whether this process was started with `signal` ignored, as under `nohup`.
pub fn is_signal_ignored(signal: super::Signal) -> bool {
    let read_ignored_mask = || u64::from_str_radix(read_status_fields(std::process::id())?.get("SigIgn")?, 16).ok();
    read_ignored_mask().is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

/// Requests SIGTERM for this process when its parent dies. The request survives an `exec`.
pub fn terminate_on_parent_death() {
    if let Err(error) = rustix::process::set_parent_process_death_signal(Some(super::Signal::TERM)) {
        tracing::warn!("cannot set the parent death signal: {error}");
    }
}

/// Returns the path by which this process reaches the file that process `pid` sees at the absolute `path`. A sandbox
/// may have different files at that path.
pub fn translate_path(pid: u32, path: PathBuf) -> PathBuf {
    let translated = Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(&path));
    let get_file_id = |path: &Path| fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino())).ok();
    let nearest = translated
        .ancestors()
        .zip(path.ancestors())
        .find_map(|(translated, local)| Some((get_file_id(translated)?, get_file_id(local))));
    if nearest.is_some_and(|(translated_id, local_id)| Some(translated_id) != local_id) { translated } else { path }
}

pub fn read_confinement(pid: u32) -> Option<Confinement> {
    const NAMESPACES: [&str; 8] = ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"];
    // Language runtimes raise these soft limits at startup, up to the hard limit.
    const RUNTIME_ADJUSTED_LIMITS: [&str; 3] = ["open files", "stack size", "core file size"];
    let status = read_status_fields(pid)?;
    let read_file = |file| read_lossy(pid, file).unwrap_or_default();
    let join_status_fields =
        |keys: &[&str]| keys.iter().filter_map(|key| status.get(*key)).cloned().collect::<Vec<_>>().join(" ");
    let read_link =
        |name: &str| fs::read_link(format!("/proc/{pid}/{name}")).map(|target| target.display().to_string());
    let mut confinement = Confinement::from([
        ("user".into(), join_status_fields(&["Uid", "Gid", "Groups"])),
        ("set of capabilities".into(), join_status_fields(&["CapInh", "CapPrm", "CapBnd", "CapAmb"])),
        (
            "sandbox".into(),
            join_status_fields(&["NoNewPrivs", "Seccomp", "Seccomp_filters"]) + &read_file("attr/current"),
        ),
        ("set of processors".into(), join_status_fields(&["Cpus_allowed_list"])),
        ("priority".into(), read_file("stat").rsplit_once(") ")?.1.split(' ').nth(16)?.into()),
        ("root folder".into(), read_link("root").ok()?),
    ]);
    confinement.extend(
        NAMESPACES.map(|name| (format!("{name} namespace"), read_link(&format!("ns/{name}")).unwrap_or_default())),
    );
    for line in read_file("limits").lines().skip(1) {
        let mut columns = line.split("  ").map(str::trim).filter(|column| !column.is_empty());
        let (name, soft, hard) = (columns.next()?.trim_start_matches("Max "), columns.next()?, columns.next()?);
        confinement.insert(
            format!("limit on {name}"),
            format!("{} {hard}", if RUNTIME_ADJUSTED_LIMITS.contains(&name) { "" } else { soft }),
        );
    }
    // Under systemd, tmux creates a separate scope for each pane.
    let control_groups = read_file("cgroup");
    if !control_groups.contains("/tmux-spawn-") {
        confinement.insert("control group".into(), control_groups);
    }
    Some(confinement)
}

pub fn get_age(id: ProcessId) -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime))
        .unwrap_or_default()
        .saturating_sub(convert_ticks_to_duration(id.start_time))
}

pub fn list_children(pid: u32) -> Vec<u32> {
    static HAS_CHILDREN_FILE: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*HAS_CHILDREN_FILE {
        return list_numeric_entries("/proc")
            .filter(|&other_pid| read_stat(other_pid).is_some_and(|stat| stat.parent_pid == pid))
            .collect();
    }
    let mut children = Vec::new();
    for thread in list_numeric_entries(&format!("/proc/{pid}/task")) {
        let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
        children.extend(list.split(' ').filter_map(|token| token.parse::<u32>().ok()));
    }
    children
}

pub fn list_pids() -> Vec<u32> {
    list_numeric_entries("/proc").collect()
}

pub fn list_open_files(pid: u32) -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| fs::read_link(link.path()).ok()).collect()
}

fn list_numeric_entries(directory: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn read_argv(pid: u32) -> Option<Vec<OsString>> {
    read_nul_separated(pid, "cmdline").filter(|argv| !argv.is_empty())
}

pub fn read_environ(pid: u32) -> Option<Vec<OsString>> {
    read_nul_separated(pid, "environ")
}

fn read_nul_separated(pid: u32, file: &str) -> Option<Vec<OsString>> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    let entries = bytes.split_inclusive(|&byte| byte == 0);
    Some(entries.map(|entry| OsStr::from_bytes(entry.trim_suffix(b"\0")).into()).collect())
}

pub fn read_cwd(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

pub fn read_executable_path(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// Returns the percentage of the machine's memory that is available.
pub fn read_free_memory_percent() -> Option<f64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let parse_size = |label: &str| table.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok();
    Some(100.0 * parse_size("MemAvailable:")? / parse_size("MemTotal:")?)
}

/// Returns an identifier that changes when the machine or the container is restarted.
pub fn get_boot_id() -> u64 {
    let kernel_boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    crate::facts::hash_json((kernel_boot_id, read_stat(1).map(|init| init.id.start_time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parentheses_in_a_process_name_do_not_shift_later_fields() {
        let stat = parse_stat(7, "7 (a) Z 1 (b) S 3 7 7 34816 7 0 0 0 0 0 1 2 3 4 20 0 1 0 555 0 0\n").unwrap();
        assert_eq!((stat.name.as_str(), stat.parent_pid, stat.id.start_time), ("a) Z 1 (b", 3, 555));
        assert_eq!((stat.cpu_time, is_foreground(&stat)), (convert_ticks_to_duration(10), true));
    }
}
