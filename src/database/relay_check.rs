//! Prevents a migration that would leave the session of a running `genesis run` unsupervised.
//!
//! A relay runs its passes by starting the file at its own program's path, and an older genesis cannot open a newer
//! format. So the relay's session survives a migration only if this genesis has been installed at that path.

use std::io;
use std::path::Path;

use anyhow::{Result, bail};

use crate::host::run::{get_socket_directory, parse_relay_process};
use crate::os::file::{list_directory, read_bytes};
use crate::os::process::{self, OS_PROCESSES};

/// Fails if a relay in `state_directory` would start a program other than this one for its next pass.
pub(super) fn ensure_relays_are_upgraded(state_directory: &Path) -> Result<()> {
    let relays = list_directory(&get_socket_directory(state_directory)).filter_map(|path| parse_relay_process(&path));
    for relay in relays.filter(|relay| OS_PROCESSES.is_alive(*relay)) {
        // On Linux, the path that is reported for a replaced or deleted program does not exist.
        let Some(program) = OS_PROCESSES.read_executable_path(relay.pid).filter(|path| path.exists()) else { continue };
        if !has_same_content(&program, &process::get_executable_path()?)? {
            bail!(
                "the database needs a new format, which the `genesis run` with pid {} could not read; \
                 install this version as {}, or end that session",
                relay.pid,
                program.display()
            );
        }
    }
    Ok(())
}

fn has_same_content(first: &Path, second: &Path) -> io::Result<bool> {
    if first == second {
        return Ok(true);
    }
    let size = first.metadata()?.len();
    Ok(size == second.metadata()?.len() && read_bytes(first, size)? == read_bytes(second, size)?)
}
