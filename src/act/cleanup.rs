//! Deletes files whose removal must not fail the caller. Errors are logged.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

pub(super) fn remove_file_or_warn(path: &Path) {
    log_removal_error(path, fs::remove_file(path));
}

pub(super) fn remove_directory_or_warn(path: &Path) {
    log_removal_error(path, fs::remove_dir_all(path));
}

fn log_removal_error(path: &Path, result: io::Result<()>) {
    if let Err(error) = result
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(%error, path = %path.display(), "cannot remove the path");
    }
}
