//! File access with private permissions, atomic replacement, and no unbounded blocking.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, OFlags, access};
use serde::de::DeserializeOwned;

use super::clock::REAL_CLOCK;
use super::process::OS_PROCESSES;

/// The name of a temporary file is this prefix, its writer's pid, a dash and a random suffix.
const TEMPORARY_PREFIX: &str = ".genesis-draft-";

/// The size limit for reading a file that genesis has written.
pub const MAX_STATE_BYTES: u64 = 64 << 20;

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens `path` for reading and appending, and creates it with mode 0600 if it is missing.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o600).open(path)
}

/// Lists the paths in `directory`. The list is empty if the directory cannot be read.
pub fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the file's modification time.
pub fn get_modified_time(metadata: &fs::Metadata) -> jiff::Timestamp {
    metadata.modified().ok().and_then(|at| at.try_into().ok()).unwrap_or_default()
}

/// Returns the time since the file was modified. This is real time, because the kernel sets the timestamp.
pub fn get_age(metadata: &fs::Metadata) -> jiff::SignedDuration {
    REAL_CLOCK.now().duration_since(get_modified_time(metadata))
}

/// Sets the modification time of `file` to the current real time.
pub fn touch(file: &File) -> io::Result<()> {
    file.set_modified(std::time::UNIX_EPOCH + REAL_CLOCK.now().as_duration().unsigned_abs())
}

/// Returns whether the current user owns `path`, so that its owner can read the files that genesis writes next to it.
pub fn is_owned_by_current_user(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|metadata| metadata.uid() == rustix::process::geteuid().as_raw())
}

/// Returns whether `path` is on a network file system.
#[cfg(target_os = "linux")]
pub fn is_remote(path: &Path) -> bool {
    /// The magic numbers of NFS, SMB (two versions), AFS, Ceph, Lustre and GPFS.
    const REMOTE_FILE_SYSTEMS: [u32; 7] =
        [0x6969, 0xfe53_4d42, 0xff53_4d42, 0x5346_414f, 0x00c3_6400, 0x0bd0_0bd0, 0x4750_4653];
    rustix::fs::statfs(path).is_ok_and(|file_system| REMOTE_FILE_SYSTEMS.contains(&(file_system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_remote(path: &Path) -> bool {
    const MNT_LOCAL: u32 = 0x1000;
    rustix::fs::statfs(path).is_ok_and(|file_system| file_system.f_flags & MNT_LOCAL == 0)
}

/// Opens a regular file for reading, and rejects any other type. Opening a FIFO can block forever, and reading a device
/// need not end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)?;
    ensure_regular(&file.metadata()?)?;
    Ok(file)
}

/// Returns an error that names the file's type unless it is a regular file.
pub fn ensure_regular(metadata: &fs::Metadata) -> io::Result<()> {
    let type_name = match metadata.file_type() {
        file_type if file_type.is_file() => return Ok(()),
        file_type if file_type.is_dir() => "directory",
        file_type if file_type.is_fifo() => "FIFO",
        file_type if file_type.is_socket() => "socket",
        _ => "device",
    };
    Err(io::Error::other(format!("it is a {type_name}, not a regular file")))
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(OFlags::DIRECTORY.bits() as i32).open(path)
}

/// Opens a path that the user gave on the command line. It may be a pipe, such as `/dev/stdin` or `<(command)`.
pub fn open_argument(path: &Path) -> io::Result<File> {
    File::options().read(true).open(path)
}

/// Reads a regular file of at most `max_bytes`.
pub fn read_bytes(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    read_limited(open_regular(path)?, max_bytes)
}

/// Reads a regular UTF-8 file of at most `max_bytes`.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    decode_utf8(read_bytes(path, max_bytes)?)
}

/// Reads a regular JSON file of at most `MAX_STATE_BYTES`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_bytes(path, MAX_STATE_BYTES)?)?)
}

/// `read_text` for a path that `open_argument` accepts.
pub fn read_argument(path: &Path, max_bytes: u64) -> io::Result<String> {
    decode_utf8(read_limited(open_argument(path)?, max_bytes)?)
}

fn read_limited(file: File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = file.metadata()?.len();
    // The length of a pipe is 0, and a file can grow while it is read.
    if length > max_bytes || file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

fn decode_utf8(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes)
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, format!("it is not UTF-8 ({error})")))
}

/// Writes `text` in place, which unlike `replace_atomically` creates no temporary file. A FIFO at `path` would block,
/// so any entry that is not a regular file is removed first.
pub fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        fs::remove_file(path)?;
    }
    fs::write(path, text)
}

/// Replaces `path` with a file that `write_contents` fills, so that a reader sees either the old file or the new one.
/// The new file has mode 0600, unless `write_contents` changes it.
pub fn replace_atomically(path: &Path, write_contents: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let directory = std::path::absolute(path)?.with_file_name("");
    let parse_writer_pid =
        |name: OsString| name.to_str()?.strip_prefix(TEMPORARY_PREFIX)?.split_once('-')?.0.parse().ok();
    let is_abandoned = |temporary: &PathBuf| {
        temporary
            .file_name()
            .and_then(|name| parse_writer_pid(name.into()))
            .is_some_and(|pid| OS_PROCESSES.read_stat(pid).is_none())
    };
    for abandoned in list_directory(&directory).filter(is_abandoned) {
        // Another writer may have removed the file first.
        if let Err(error) = fs::remove_file(&abandoned) {
            tracing::debug!("cannot remove the abandoned temporary file {}: {error}", abandoned.display());
        }
    }
    // The error is rebuilt without the temporary file's random name, which would defeat deduplication.
    let mut temporary =
        tempfile::NamedTempFile::with_prefix_in(format!("{TEMPORARY_PREFIX}{}-", std::process::id()), &directory)
            .map_err(|error| error.kind())?;
    write_contents(temporary.as_file_mut())?;
    temporary.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Replaces one of the user's files with `text`, or removes it if `text` is `None`. The owner and mode are preserved,
/// and so is a dotfile manager's symlink to the file, even while the file is missing.
pub fn edit_user_file(path: &Path, text: Option<&str>) -> io::Result<()> {
    const MAX_LINKS: usize = 40;
    let follow_link = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let path = std::iter::successors(Some(path.to_owned()), follow_link).take(MAX_LINKS).last().unwrap_or_default();
    let Some(text) = text else { return fs::remove_file(path) };
    let old_metadata = fs::metadata(&path).ok();
    if old_metadata.is_some() && access(&path, Access::WRITE_OK).is_err() {
        return Err(io::Error::other("it is read-only"));
    }
    create_private_directory(&path.with_file_name(""))?;
    replace_atomically(&path, |file| {
        if let Some(old_metadata) = old_metadata {
            // Only root may change a file's owner, and only root can be writing another user's file.
            if let Err(error) = fchown(&file, Some(old_metadata.uid()), Some(old_metadata.gid())) {
                tracing::debug!("cannot preserve the owner of {}: {error}", path.display());
            }
            file.set_permissions(old_metadata.permissions())?;
        }
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    })?;
    sync_to_disk(&path)
}

/// Flushes the file and its directory entry to disk, so that they survive a power failure.
pub fn sync_to_disk(path: &Path) -> io::Result<()> {
    open_regular(path)?.sync_all()?;
    open_directory(&path.with_file_name("."))?.sync_all()
}

/// An exclusive file lock, which is released on drop or when the process exits.
pub struct FileLock(File);

impl FileLock {
    /// Locks `path`. Returns `None` if another process holds the lock for longer than `timeout`.
    pub fn acquire(path: &Path, timeout: Duration) -> io::Result<Option<FileLock>> {
        let file = open_private_file(path)?;
        Ok(REAL_CLOCK.wait_until(timeout, || file.try_lock().is_ok()).then(|| FileLock(file)))
    }
}

impl Drop for FileLock {
    /// Unlocks explicitly. Closing the file is not enough while a child that another thread has just forked shares the
    /// descriptor.
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock() {
            tracing::warn!("cannot release a file lock: {error}");
        }
    }
}
