//! The `check` action: hashes the work tree and runs the `--until` command.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::git;
use super::launch_file::PrivateDirectory;
use super::until::{UNTIL_FILE, UntilFile};
use crate::agents::handoff::sanitize_text;
use crate::facts::{Fact, SessionIdentity, SignedDuration, UntilResult, format_duration, hash_bytes, hash_json};
use crate::host::Hosts;
use crate::os::file::{get_modified_time, list_directory, read_bytes};
use crate::os::process::isolation::{self, FileId};
use crate::os::to_timeout;
use crate::rules::Rules;
use crate::step::{StepEffect, StepRequest, StepResult, UntilRun, WorkCheckResult, step_failure};

/// Maximum size of the tail of the command's output that is reported.
const MAX_OUTPUT_BYTES: usize = 3000;
/// Maximum number of files that are hashed in a directory outside a git repository.
const MAX_FILE_COUNT: usize = 20_000;
/// Maximum total size of the hashed contents. Further files are hashed by size and modification time.
const MAX_HASHED_BYTES: u64 = 64 << 20;

pub fn check_work(
    rules: &Rules,
    hosts: &Hosts,
    state_dir: &Path,
    request: &StepRequest,
    timeout: SignedDuration,
) -> Result<StepResult> {
    let directory = Path::new(request.facts[Fact::Cwd].as_text().with_context(|| {
        step_failure!(
            DirectoryUnknown,
            "the working directory of agent process {} is unknown",
            request.target.process.pid
        )
    })?);
    let until = PrivateDirectory::for_launch(state_dir, &request.target.key)?.read_json::<UntilFile>(UNTIL_FILE)?;
    let expects_until =
        request.facts[Fact::UntilResult].parse_variant().is_some_and(|result: UntilResult| result != UntilResult::None);
    ensure!(
        until.is_some() || !expects_until,
        step_failure!(UntilCommandDeleted, "the `--until` command has been deleted from {}", state_dir.display())
    );
    let hash_tree = || {
        // The agent is idle, so a file that is open for writing is a log, such as that of `tee`.
        let open_files = isolation::list_files_open_for_writing();
        let is_output = until.as_ref().map(|until| until.build_output_filter(rules, &request.target.agent));
        let is_ignored = |path: &Path, id: FileId| {
            path.starts_with(state_dir)
                || open_files.contains(&id)
                || is_output.as_ref().is_some_and(|is_output| is_output(path, id))
        };
        hash_work_tree(directory, &is_ignored, to_timeout(rules.handoff.git_timeout)).ok()
    };
    let hash_before = hash_tree();
    let until =
        until.as_ref().map(|until| run_until(rules, hosts, until, &request.target, directory, timeout)).transpose()?;
    let detail = match &until {
        Some(run) => format!("`{}` {}.", run.command, if run.has_passed { "passes" } else { "fails" }),
        None => "Recorded the state of the work tree.".into(),
    };
    let check = WorkCheckResult {
        replied_at: request.facts[Fact::RepliedAt].as_time(),
        open_task_count: request.facts[Fact::TasksOpen].as_number().map(|count| count as u32),
        tree_hashes: [hash_before, if until.is_some() { hash_tree() } else { hash_before }],
        until,
    };
    Ok(StepResult { detail, effect: StepEffect::Checked(check.into()) })
}

fn run_until(
    rules: &Rules,
    hosts: &Hosts,
    until: &UntilFile,
    session: &SessionIdentity,
    directory: &Path,
    timeout: SignedDuration,
) -> Result<UntilRun> {
    let (status, output) = match until.run_command(rules, hosts, session, directory, to_timeout(timeout))? {
        Ok(output) => (Some(output.status.into_raw()), String::from_utf8_lossy_owned(output.stderr)),
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            (None, format!("It was stopped at its time limit of {}.", format_duration(timeout)))
        }
        Err(error) if error.kind() == ErrorKind::Interrupted => (None, "It was stopped with its session.".into()),
        Err(error) => {
            return Err(error).with_context(|| {
                step_failure!(CommandNotStarted, "cannot start the `--until` command in {}", directory.display())
            });
        }
    };
    let output = sanitize_text(&rules.secrets, &output);
    Ok(UntilRun {
        command: rules.secrets.mask_text(&until.command.line),
        has_passed: status == Some(0),
        hash: hash_json((status, rules.repeats.hash_output(&output))),
        output: output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..].into(),
    })
}

/// Returns a hash of the contents of the files in `directory`, except those that git or `is_ignored` ignores. Fails if
/// git does not finish within `timeout`.
fn hash_work_tree(directory: &Path, is_ignored: &dyn Fn(&Path, FileId) -> bool, timeout: Duration) -> io::Result<u64> {
    let changes = git::list_changes(directory, timeout)?;
    let (head, mut files) = changes.unwrap_or_else(|| (String::new(), list_visible_files(directory)));
    files.retain(|file| {
        !fs::symlink_metadata(file).is_ok_and(|metadata| is_ignored(file, isolation::get_file_id(&metadata)))
    });
    files.sort();
    let mut remaining_bytes = MAX_HASHED_BYTES;
    let hash_file = |file: &PathBuf| {
        let metadata = fs::symlink_metadata(file).ok().filter(fs::Metadata::is_file)?;
        if let Some(remaining) = remaining_bytes.checked_sub(metadata.len()) {
            remaining_bytes = remaining;
            if let Ok(bytes) = read_bytes(file, metadata.len()) {
                return Some(hash_bytes(&bytes));
            }
        }
        Some(hash_json((metadata.len(), get_modified_time(&metadata))))
    };
    let contents: Vec<_> = files.iter().map(hash_file).collect();
    Ok(hash_json((head, Vec::from_iter(files.iter().map(|path| path.to_string_lossy())), contents)))
}

/// Lists up to about `MAX_FILE_COUNT` non-hidden paths below `directory`, breadth first.
fn list_visible_files(directory: &Path) -> Vec<PathBuf> {
    let is_visible = |path: &PathBuf| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."));
    let mut paths = vec![directory.to_owned()];
    let mut index = 0;
    while let Some(path) = paths.get(index).filter(|_| paths.len() < MAX_FILE_COUNT) {
        let is_directory = index == 0 || fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir());
        if is_directory {
            let children = list_directory(path);
            paths.extend(children.filter(is_visible).take(MAX_FILE_COUNT));
        }
        index += 1;
    }
    paths
}
