//! Inspects and signals the processes that a test has started, always by pid.

pub use rustix::process::Signal;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// Returns whether `pid` is running. A zombie counts as dead, because in a container it may never be reaped.
pub fn is_alive(pid: u32) -> bool {
    let pid = Pid::from_u32(pid);
    load_process_table(ProcessesToUpdate::Some(&[pid]))
        .process(pid)
        .is_some_and(|process| process.status() != ProcessStatus::Zombie)
}

pub fn is_stopped(pid: u32) -> bool {
    let pid = Pid::from_u32(pid);
    load_process_table(ProcessesToUpdate::Some(&[pid]))
        .process(pid)
        .is_some_and(|process| process.status() == ProcessStatus::Stop)
}

/// Sends `signal` to `pid`. It has no effect if the process has already exited.
pub fn send_signal(pid: u32, signal: Signal) {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).expect("a process id is not 0");
    match rustix::process::kill_process(pid, signal) {
        Ok(()) | Err(rustix::io::Errno::SRCH) => {}
        Err(error) => eprintln!("cannot send {signal:?} to process {pid}: {error}"),
    }
}

pub fn kill_tree(root_pid: u32) {
    let system = load_process_table(ProcessesToUpdate::All);
    let mut pending = vec![Pid::from_u32(root_pid)];
    while let Some(parent) = pending.pop() {
        pending.extend(
            system.processes().values().filter(|process| process.parent() == Some(parent)).map(|process| process.pid()),
        );
        send_signal(parent.as_u32(), Signal::KILL);
    }
}

/// Lists the processes whose command line contains each of `args`.
pub fn find_by_arguments(args: &[&str]) -> Vec<u32> {
    let system =
        load_process_table_with(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always));
    let matching = system
        .processes()
        .values()
        .filter(|process| args.iter().all(|expected| process.cmd().iter().any(|actual| actual == expected)));
    matching.map(|process| process.pid().as_u32()).collect()
}

/// Lists the processes whose environment contains `variable` (`NAME=VALUE`), with their arguments, oldest first.
pub fn find_by_variable(variable: &str) -> Vec<(u32, Vec<String>)> {
    let refresh_kind = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).with_environ(UpdateKind::Always);
    let system = load_process_table_with(ProcessesToUpdate::All, refresh_kind);
    let mut processes = Vec::from_iter(
        system.processes().values().filter(|process| process.environ().iter().any(|entry| entry == variable)),
    );
    processes.sort_by_key(|process| (process.start_time(), process.pid()));
    let get_args =
        |process: &sysinfo::Process| process.cmd().iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    processes.into_iter().map(|process| (process.pid().as_u32(), get_args(process))).collect()
}

/// Returns the environment of `pid`, with one variable per line.
pub fn read_environment(pid: u32) -> String {
    let (pid, refresh_kind) = (Pid::from_u32(pid), ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
    let system = load_process_table_with(ProcessesToUpdate::Some(&[pid]), refresh_kind);
    system.process(pid).expect("the process runs").environ().join("\n".as_ref()).to_string_lossy().into_owned()
}

fn load_process_table(processes: ProcessesToUpdate) -> System {
    load_process_table_with(processes, ProcessRefreshKind::nothing())
}

fn load_process_table_with(processes: ProcessesToUpdate, refresh_kind: ProcessRefreshKind) -> System {
    let mut system = System::new().unwrap();
    system.refresh_processes_specifics(processes, true, refresh_kind.without_tasks());
    system
}
