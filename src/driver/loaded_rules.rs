//! Reads the user's rule files, and falls back to the last valid ones while they have errors.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustix::io::Errno;

use super::paths::Paths;
use crate::database::Database;
use crate::os::file::{ensure_regular, read_argument, read_text};
use crate::rules::{RuleDiagnostic, RuleFile, Rules, ValidationLevel};

pub(super) const MAX_FILE_BYTES: u64 = 4 << 20;
const LAST_VALID_RULES_KEY: &str = "good_rules";

pub struct LoadedRules {
    pub rules: Arc<Rules>,
    /// The errors in the user's files. If there are any, `rules` are the last valid ones.
    pub diagnostics: Vec<RuleDiagnostic>,
    /// A fault message for each entry of the rules directory that has no contents, such as a FIFO.
    pub skipped_entries: Vec<String>,
    pub(super) files: Vec<RuleFile>,
    /// Whether `files` are valid and not yet saved in the database.
    is_unsaved: bool,
}

impl LoadedRules {
    pub fn load(paths: &Paths, database: &Database) -> Result<LoadedRules> {
        let last_valid_files = load_last_valid_files(database)?;
        let (files, skipped, load_result) = match read_effective_files(paths, || last_valid_files.clone()) {
            Ok((files, skipped)) => {
                let load_result = (paths.compile_rules)(
                    &files,
                    if files == last_valid_files { ValidationLevel::Quick } else { ValidationLevel::Full },
                );
                (files, skipped, load_result)
            }
            Err(problems) => (Vec::new(), Vec::new(), Err(problems)),
        };
        Ok(match load_result {
            Ok(rules) => LoadedRules {
                rules,
                diagnostics: Vec::new(),
                skipped_entries: skipped,
                is_unsaved: files != last_valid_files,
                files,
            },
            Err(problems) => {
                let rules = (paths.compile_rules)(&last_valid_files, ValidationLevel::Quick)
                    .unwrap_or_else(|_| Arc::new(Rules::load_built_in()));
                LoadedRules { rules, diagnostics: problems, skipped_entries: skipped, files, is_unsaved: false }
            }
        })
    }

    pub(super) fn save_if_new(&self, database: &Database) -> Result<()> {
        if self.is_unsaved { database.set_value(LAST_VALID_RULES_KEY, &self.files) } else { Ok(()) }
    }

    pub(super) fn is_outdated(&self, paths: &Paths) -> bool {
        let is_unchanged =
            |(files, skipped): (Vec<RuleFile>, Vec<String>)| self.files == files && self.skipped_entries == skipped;
        !self.diagnostics.is_empty() || !read_effective_files(paths, || self.files.clone()).is_ok_and(is_unchanged)
    }

    /// Returns the warnings and errors that `load` skips for files that have loaded before. Such files can have errors
    /// after an upgrade.
    pub fn list_lints(&self) -> Vec<RuleDiagnostic> {
        match Rules::load(&self.files, ValidationLevel::Full) {
            Ok(rules) => rules.lints,
            Err(errors) if self.diagnostics.is_empty() => errors,
            Err(_) => Vec::new(),
        }
    }

    pub fn summarize_first_error(&self) -> Option<String> {
        self.diagnostics.first().map(RuleDiagnostic::format_summary)
    }
}

pub(super) fn load_last_valid_files(database: &Database) -> Result<Vec<RuleFile>> {
    Ok(database.get_value(LAST_VALID_RULES_KEY)?.unwrap_or_default())
}

/// Reads the `*.toml` files of the rules directory, in name order. Hidden files are ignored, because editors and the
/// system create them.
pub fn read_user_files(paths: &Paths) -> Result<Vec<RuleFile>, Vec<RuleDiagnostic>> {
    let RuleEntries { files, mut unreadable, contentless } = read_entries(paths);
    unreadable.extend(contentless);
    if unreadable.is_empty() { Ok(files) } else { Err(unreadable) }
}

/// Returns the files that supervision uses, and `LoadedRules::skipped_entries`. An entry without contents cannot
/// contain a new veto, so it does not suspend interventions. If `get_last_valid_files` returns a file of its name, that
/// text still applies.
pub(super) fn read_effective_files(
    paths: &Paths,
    get_last_valid_files: impl FnOnce() -> Vec<RuleFile>,
) -> Result<(Vec<RuleFile>, Vec<String>), Vec<RuleDiagnostic>> {
    let RuleEntries { mut files, unreadable, contentless } = read_entries(paths);
    if !unreadable.is_empty() {
        return Err(unreadable);
    }
    let mut last_valid_files = if contentless.is_empty() { Vec::new() } else { get_last_valid_files() };
    let mut skipped = Vec::new();
    for RuleDiagnostic { file: name, cause, .. } in contentless {
        match last_valid_files.extract_if(.., |file| file.name == name).next() {
            Some(file) => {
                files.insert(files.partition_point(|other| other.name < file.name), file);
                skipped.push(format!("genesis {cause}. Its last valid contents stay in force."));
            }
            None => skipped.push(format!("genesis {cause}. The other rule files apply without it.")),
        }
    }
    Ok((files, skipped))
}

#[derive(Default)]
struct RuleEntries {
    files: Vec<RuleFile>,
    /// Entries whose contents exist, or may exist, but cannot be read.
    unreadable: Vec<RuleDiagnostic>,
    /// Special files, directories, and dangling or looping symlinks.
    contentless: Vec<RuleDiagnostic>,
}

fn read_entries(paths: &Paths) -> RuleEntries {
    let is_rule_file = |path: &Path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut entries = RuleEntries::default();
    match fs::read_dir(&paths.rules) {
        Ok(directory) => {
            let mut file_paths: Vec<_> = directory.flatten().map(|entry| entry.path()).collect();
            file_paths.sort();
            for path in file_paths.iter().filter(|path| is_rule_file(path)) {
                entries.add_directory_entry(path);
            }
        }
        Err(error) if error.kind() == ErrorKind::NotFound && !paths.is_rules_path_explicit => {}
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            let read_file = if paths.is_rules_path_explicit { read_argument } else { read_text };
            entries.add_file(&paths.rules, read_file(&paths.rules, MAX_FILE_BYTES));
        }
        Err(error) => entries.add_file(&paths.rules, Err(error)),
    }
    entries
}

impl RuleEntries {
    fn add_directory_entry(&mut self, path: &Path) {
        let text = read_text(path, MAX_FILE_BYTES);
        match text.is_err().then(|| explain_missing_contents(path)).flatten() {
            Some(cause) => {
                let fix = "remove it, or replace it with a regular file";
                self.contentless.push(RuleDiagnostic::from_read_error(path.display().to_string(), cause, fix));
            }
            None => self.add_file(path, text),
        }
    }

    fn add_file(&mut self, path: &Path, text: io::Result<String>) {
        let name = path.display().to_string();
        match text {
            Ok(text) => self.files.push(RuleFile::new(name, &text)),
            Err(error) => {
                let fix = match error.kind() {
                    ErrorKind::InvalidData => "save it as UTF-8",
                    ErrorKind::FileTooLarge => "split it into several files",
                    _ => "check the path and its permissions",
                };
                self.unreadable.push(RuleDiagnostic::from_read_error(name, error, fix));
            }
        }
    }
}

/// Returns why `path` has no contents. Returns `None` if it resolves to a regular file, or if that cannot be
/// determined.
fn explain_missing_contents(path: &Path) -> Option<String> {
    match fs::metadata(path) {
        Ok(metadata) => ensure_regular(&metadata).err().map(|error| error.to_string()),
        Err(error) => match Errno::from_io_error(&error)? {
            Errno::NOENT | Errno::NOTDIR => Some("it is a dangling symlink".into()),
            Errno::LOOP => Some("it is a symlink loop".into()),
            _ => None,
        },
    }
}
