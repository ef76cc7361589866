//! Reports that could not be committed because the database was busy. A hook must not block its agent, so it writes its
//! report to a file, which the next transaction of any process applies first.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::database::Database;
use crate::facts::{HookReport, SessionKey, Time};
use crate::os::file;

const DIRECTORY_NAME: &str = "inbox";
const EXTENSION: &str = "report";
/// The database key for the names of the files that have been applied, in case a kill prevented their removal.
const APPLIED_FILES_KEY: &str = "inbox";
const MAX_FILE_COUNT: usize = 10_000;

fn list_report_files(state_directory: &Path) -> impl Iterator<Item = PathBuf> {
    file::list_directory(&state_directory.join(DIRECTORY_NAME))
        .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
}

pub fn write_report(state_directory: &Path, report: &HookReport, now: Time) -> Result<()> {
    ensure!(
        list_report_files(state_directory).count() < MAX_FILE_COUNT,
        "the database is locked, and {MAX_FILE_COUNT} reports are waiting for it"
    );
    let name = format!("{}.{}.{}.{EXTENSION}", now.as_microsecond(), std::process::id(), report.identity.key);
    file::create_private_directory(&state_directory.join(DIRECTORY_NAME))?;
    Ok(file::replace_atomically(&state_directory.join(DIRECTORY_NAME).join(name), |file| {
        file.write_all(&serde_json::to_vec(report)?)
    })?)
}

/// Returns whether the inbox has a report of the session `key`. A later report must not be applied before it.
pub fn has_report(state_directory: &Path, key: &SessionKey) -> bool {
    list_report_files(state_directory)
        .any(|path| path.with_extension("").extension().is_some_and(|extension| extension == key.as_str()))
}

/// Reads the unapplied reports, oldest first, inside a transaction. Appends to `paths` the files to remove after the
/// commit.
pub fn take_reports(state_directory: &Path, database: &Database, paths: &mut Vec<PathBuf>) -> Result<Vec<HookReport>> {
    paths.extend(list_report_files(state_directory));
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    paths.sort();
    let names: Vec<String> = paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect();
    let applied_names: Vec<String> = database.get_value(APPLIED_FILES_KEY)?.unwrap_or_default();
    database.set_value(APPLIED_FILES_KEY, &names)?;
    let unapplied = paths.iter().zip(&names).filter(|(_, name)| applied_names.binary_search(name).is_err());
    Ok(unapplied.filter_map(|(path, _)| file::read_json(path).ok()).collect())
}

pub fn remove_reports(paths: Vec<PathBuf>) {
    for path in paths {
        if let Err(error) = fs::remove_file(&path) {
            tracing::debug!("cannot remove the applied report {}: {error}", path.display());
        }
    }
}
