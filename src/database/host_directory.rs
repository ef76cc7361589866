//! Gives each machine its own state directory. Two machines cannot share a SQLite database, and a pid is valid on only
//! one.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::facts::hash_text;
use crate::os::file;

const OWNER_FILE: &str = "host";
const HOSTS_DIRECTORY: &str = "hosts";

/// Returns `state_directory` or, if another machine owns that, this machine's subdirectory of it.
pub fn resolve_for_host(state_directory: PathBuf) -> PathBuf {
    match file::read_text(&state_directory.join(OWNER_FILE), file::MAX_STATE_BYTES)
        .map(|owner| (owner, get_host_id(&state_directory)))
    {
        Ok((owner, host_id)) if owner != host_id => state_directory.join(HOSTS_DIRECTORY).join(host_id),
        _ => state_directory,
    }
}

/// Returns the path that `resolve_for_host` maps to each machine's own directory, for use in files that machines share.
pub fn get_shared_path(state_directory: &Path) -> &Path {
    let root = state_directory.parent().filter(|parent| parent.ends_with(HOSTS_DIRECTORY)).and_then(Path::parent);
    root.filter(|root| resolve_for_host(root.into()) == state_directory).unwrap_or(state_directory)
}

pub(super) fn claim_directory(state_directory: &Path) -> io::Result<()> {
    let path = state_directory.join(OWNER_FILE);
    let host_id = get_host_id(state_directory);
    if !path.exists() {
        let mut temporary_file = tempfile::NamedTempFile::new_in(state_directory)?;
        temporary_file.write_all(host_id.as_bytes()).and_then(|()| temporary_file.as_file().sync_all())?;
        // The first process to create the file owns the directory.
        if let Err(error) = temporary_file.persist_noclobber(&path) {
            tracing::debug!("cannot create {}: {error}", path.display());
        }
    }
    let owner_id = file::read_text(&path, file::MAX_STATE_BYTES)?;
    if owner_id != host_id {
        let message = format!("another machine, with host id {owner_id}, has claimed {}", state_directory.display());
        return Err(io::Error::new(ErrorKind::ResourceBusy, message));
    }
    Ok(())
}

/// Returns an id of this machine. A laptop's hostname changes with its network, so the hostname is used only if the
/// machine id is missing or the directory is remote: machines that mount one home directory often share an image, and
/// so a machine id.
fn get_host_id(state_directory: &Path) -> String {
    let id = file::read_text("/etc/machine-id".as_ref(), file::MAX_STATE_BYTES).unwrap_or_default();
    let needs_name = file::is_remote(state_directory) || (cfg!(target_os = "linux") && id.is_empty());
    let name = needs_name.then(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    format!("{:016x}", hash_text(&(id + &name.unwrap_or_default())))
}
