//! Queries git about an agent's working directory.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::agents::GitCommit;
use crate::facts::{Time, format_time};
use crate::os::command;

/// Returns the output of `git status` and the commits after `since`, or the last five. Returns an empty list if git is
/// missing or times out, or if `directory` is not in a repository.
pub fn describe_repository(directory: &Path, since: Option<Time>, timeout: Duration) -> Vec<String> {
    let status = read_git_output(directory, &["status", "--short", "--branch", "--ignore-submodules=dirty"], timeout);
    status.map(|status| vec![status, read_commit_log(directory, since, timeout).join("\n")]).unwrap_or_default()
}

/// Returns one line for each commit after `since`, or for the last five, newest first.
pub fn read_commit_log(directory: &Path, since: Option<Time>, timeout: Duration) -> Vec<String> {
    let range = since.map_or("-5".into(), |at| format!("--since={}", format_time(at)));
    let log = read_git_output(
        directory,
        &["log", "--oneline", "--no-decorate", "--no-show-signature", "--no-color", &range],
        timeout,
    );
    log.unwrap_or_default().lines().map(String::from).collect()
}

/// Returns the commits since `start` on `HEAD` and on every local branch, newest first.
pub fn list_commits(directory: &Path, start: Time, timeout: Duration) -> Vec<GitCommit> {
    let since_flag = format!("--since=@{}", start.as_second());
    let arguments =
        ["log", "--format=%H %h %at %ct %s", "--no-show-signature", &since_flag, "--branches", "HEAD", "--"];
    let parse_time = |seconds: &str| Time::from_second(seconds.parse().ok()?).ok();
    let parse_commit = |line: &str| {
        let mut fields = line.splitn(5, ' ');
        Some(GitCommit {
            hash: fields.next()?.to_owned(),
            abbreviated_hash: fields.next()?.to_owned(),
            authored_at: parse_time(fields.next()?)?,
            committed_at: parse_time(fields.next()?)?,
            subject: fields.next()?.to_owned(),
        })
    };
    read_git_output(directory, &arguments, timeout).unwrap_or_default().lines().filter_map(parse_commit).collect()
}

/// Returns the id of the committed tree, and the modified and untracked files. Returns `None` outside a repository.
/// Fails only on a timeout.
pub fn list_changes(directory: &Path, timeout: Duration) -> io::Result<Option<(String, Vec<PathBuf>)>> {
    let Some(root) = run_git(directory, &["rev-parse", "--show-toplevel"], timeout)? else { return Ok(None) };
    let root = Path::new(root.trim_end_matches('\n'));
    let arguments =
        ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"];
    let Some(status) = run_git(directory, &arguments, timeout)? else { return Ok(None) };
    let files = status.split('\0').filter_map(|entry| Some(root.join(entry.get(3..)?))).collect();
    Ok(Some((run_git(directory, &["rev-parse", "HEAD^{tree}"], timeout)?.unwrap_or_default(), files)))
}

fn read_git_output(directory: &Path, arguments: &[&str], timeout: Duration) -> Option<String> {
    run_git(directory, arguments, timeout).ok()?
}

/// Returns git's stdout, or `None` if git is missing or fails. Fails only on a timeout.
fn run_git(directory: &Path, arguments: &[&str], timeout: Duration) -> io::Result<Option<String>> {
    let path = std::env::var_os("PATH").unwrap_or(command::STANDARD_PATH.into());
    // With a bare program name and a changed `PATH`, `Command` would fork instead of using the faster `posix_spawn`.
    let Some(program) = command::find_executable("git".as_ref(), &path, directory) else { return Ok(None) };
    let mut git = Command::new(program);
    // A hook may inherit variables such as `GIT_DIR`, which would point git at another repository.
    git.env_clear().envs(["HOME", "XDG_CONFIG_HOME"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    git.env("PATH", path);
    // Take no lock that could conflict with the agent's git commands, and start no file system monitor.
    git.current_dir(directory).args([
        "--no-optional-locks",
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.quotePath=false",
    ]);
    match command::run_with_timeout(git.args(arguments), &[], timeout) {
        Ok(output) if output.status.success() => Ok(Some(String::from_utf8_lossy_owned(output.stdout))),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(error),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "tmux tier: it waits in real time"]
    fn hanging_git_command_times_out() {
        let directory = tempfile::tempdir().unwrap();
        let run_shell =
            |line| Command::new("sh").env_clear().current_dir(&directory).args(["-c", line]).status().unwrap();
        assert!(
            run_shell("git init -q").success()
                && !describe_repository(directory.path(), None, Duration::from_mins(1)).is_empty()
        );
        assert!(run_shell("mkfifo .git/index").success());
        assert!(describe_repository(directory.path(), None, Duration::from_millis(100)).is_empty());
    }
}
