//! Finds the other processes of the same client, whose transcripts are in the same directory as a session's.

use std::path::Path;

use super::client::TranscriptOwner;
use super::command::identify_process;
use crate::os::process::ProcessStat;

/// Returns the processes of `owner`'s client that run in `cwd`, except `owner` itself and its children.
pub fn find_peer_processes(owner: TranscriptOwner, cwd: &Path) -> Vec<ProcessStat> {
    let get_client = |stat: &ProcessStat| {
        Some(identify_process(owner.rules, &stat.name, &owner.processes.read_argv_lossy(stat.id.pid))?.0)
    };
    let own_client = owner.processes.find_process(owner.process).and_then(|stat| get_client(&stat));
    let pids =
        owner.processes.list_pids().into_iter().filter(|pid| owner.processes.read_cwd(*pid).as_deref() == Some(cwd));
    let others = pids
        .filter_map(|pid| owner.processes.read_stat(pid))
        .filter(|stat| ![stat.id.pid, stat.parent_pid].contains(&owner.process.pid));
    others.filter(|stat| get_client(stat) == own_client).collect()
}
