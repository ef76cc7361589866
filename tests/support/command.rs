//! Runs a program and captures its output.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::context::poll_until;
use super::process;

/// The exit code and output of a program that has exited.
#[derive(Debug)]
pub struct CommandOutput {
    pub command: String,
    /// `None` if a signal terminated the program.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        ChildProcess::spawn(command, "").wait_with_output()
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_exit_code(self, expected_code: i32) -> Self {
        assert_eq!(
            self.exit_code,
            Some(expected_code),
            "{}\nstdout:\n{}\nstderr:\n{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// A running program, which is killed on drop. Its output goes to files, so a process that outlives it cannot block a
/// reader.
pub struct ChildProcess {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl ChildProcess {
    pub fn spawn(command: &mut Command, stdin: &str) -> Self {
        let mut input: File = tempfile::tempfile().unwrap();
        input.write_all(stdin.as_bytes()).unwrap();
        input.rewind().unwrap();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(input).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let argv = std::iter::once(command.get_program()).chain(command.get_args());
        let line = argv.map(|arg| arg.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Self { command: line, child, stdout, stderr }
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Returns `None` while the program is running.
    pub fn has_succeeded(&mut self) -> Option<bool> {
        self.child.try_wait().unwrap().map(|status| status.success())
    }

    /// Returns the program's stdout so far.
    pub fn read_stdout(&self) -> String {
        read_lossy(&self.stdout)
    }

    pub fn read_stderr(&self) -> String {
        read_lossy(&self.stderr)
    }

    #[track_caller]
    pub fn wait_with_output(mut self) -> CommandOutput {
        assert!(
            poll_until(|| self.has_exited()),
            "{} did not exit in time; its stdout:\n{}",
            self.command,
            self.read_stdout()
        );
        let exit_code = self.child.wait().unwrap().code();
        CommandOutput {
            command: self.command.clone(),
            exit_code,
            stdout: self.read_stdout(),
            stderr: self.read_stderr(),
        }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        if !self.has_exited() {
            process::kill_tree(self.get_pid());
            if let Err(error) = self.child.wait() {
                eprintln!("cannot reap `{}`: {error}", self.command);
            }
        }
    }
}

fn read_lossy(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}
