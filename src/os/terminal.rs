//! Determines which process receives the keys that are typed into a terminal.

use rustix::fd::AsFd;
use rustix::termios::{QueueSelector, tcflush};
use std::fs;

use super::clock::REAL_CLOCK;
use super::process::{ProcessStat, ProcessTable};
use crate::facts::{SignedDuration, Time};

/// The kernel updates the access time of a terminal in steps of this size.
pub(super) const ACCESS_TIME_RESOLUTION: SignedDuration = SignedDuration::from_secs(8);

/// Returns whether `process` shares the terminal of its ancestor `root_pid`, or has a terminal from one of the programs
/// in `relays`, which forward every key. That is not the case inside an editor or a multiplexer.
pub fn is_connected(process: &ProcessStat, root_pid: u32, relays: &[String], processes: &dyn ProcessTable) -> bool {
    list_key_readers(process, root_pid, relays, processes).is_some()
}

/// Returns whether keys typed now into the terminal of `root_pid` reach `process`.
pub fn has_keyboard(process: &ProcessStat, root_pid: u32, relays: &[String], processes: &dyn ProcessTable) -> bool {
    let is_foreground =
        |reader: &ProcessStat| processes.get_terminal_id(reader).is_none() || processes.is_foreground(reader);
    list_key_readers(process, root_pid, relays, processes).is_some_and(|readers| readers.iter().all(is_foreground))
}

/// Lists `process` and each relay between it and `root_pid`. Returns `None` if another kind of program owns a terminal
/// in between.
fn list_key_readers(
    process: &ProcessStat,
    root_pid: u32,
    relays: &[String],
    processes: &dyn ProcessTable,
) -> Option<Vec<ProcessStat>> {
    let mut readers = vec![process.clone()];
    let mut child = process.clone();
    while child.id.pid != root_pid {
        let parent = processes.read_stat(child.parent_pid)?;
        if processes.get_terminal_id(&parent) != processes.get_terminal_id(&child) {
            if !relays.contains(&parent.name) {
                return None;
            }
            readers.push(parent.clone());
        }
        child = parent;
    }
    Some(readers)
}

/// Discards the unread input of `terminal`. It has no effect on a descriptor that is not a terminal.
pub fn discard_typeahead(terminal: impl AsFd) {
    if let Err(error) = tcflush(terminal, QueueSelector::IFlush) {
        tracing::debug!("cannot discard the terminal's pending input: {error}");
    }
}

/// Returns the access time of the stdin of process `pid`, or `None` without `/proc`.
pub(super) fn read_access_time(pid: u32) -> Option<Time> {
    fs::metadata(format!("/proc/{pid}/fd/0")).and_then(|metadata| metadata.accessed()).ok()?.try_into().ok()
}

/// Returns whether `process` has read a key in the last 10 s.
pub fn has_recent_input(process: &ProcessStat) -> bool {
    read_access_time(process.id.pid).is_some_and(|read_at| REAL_CLOCK.now() - read_at < SignedDuration::from_secs(10))
}
