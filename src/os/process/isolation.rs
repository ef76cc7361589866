//! Detects whether a process runs in a sandbox, and which files other processes have open for writing.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// The device and the inode of a file.
pub type FileId = (u64, u64);

pub fn get_file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Returns whether `pid` has another user, root directory, namespace or security policy than `ancestor_pid`.
/// Returns false if the system does not report that.
pub fn is_isolated(pid: u32, ancestor_pid: u32) -> bool {
    const ASPECTS: [&str; 6] = ["user", "sandbox", "root folder", "mnt namespace", "net namespace", "user namespace"];
    let Some((own, inherited)) =
        super::platform::read_confinement(pid).zip(super::platform::read_confinement(ancestor_pid))
    else {
        return false;
    };
    ASPECTS.iter().any(|aspect| own.get(*aspect) != inherited.get(*aspect))
}

/// Returns the files that some process has open for writing. Only Linux reports them.
pub fn list_files_open_for_writing() -> HashSet<FileId> {
    let descriptors = super::platform::list_pids()
        .into_iter()
        .flat_map(|pid| crate::os::file::list_directory(format!("/proc/{pid}/fd").as_ref()));
    // The permissions of the link are the access mode of the descriptor.
    let writable = descriptors.filter(|link| link.symlink_metadata().is_ok_and(|link| !link.permissions().readonly()));
    writable.filter_map(|link| Some(get_file_id(&link.metadata().ok()?))).collect()
}
