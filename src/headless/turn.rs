//! One client process of a headless run.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::HeadlessLaunch;
use super::input::TurnInput;
use super::output::{OutputReader, TurnOutput};
use crate::act::stop;
use crate::agents::{HeadlessCommand, ProcessUsage, UsageQuery, find_client};
use crate::facts::{ProcessId, TerminalId};
use crate::host::run;
use crate::observe::TurnClientFiles;
use crate::os::System;
use crate::os::process::{self, OS_PROCESSES, Signal};
use crate::os::to_timeout;
use crate::rules::Rules;

/// The subcommand that executes the client.
pub const TURN_SUBCOMMAND: &str = "turn";
/// A turn can finish in a fraction of a second, and its conversation can be identified only while its process exists.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct TurnProcess<'r> {
    rules: &'r Rules,
    system: &'r System,
    pub command: HeadlessCommand<'r>,
    pub input: TurnInput,
    pub process: ProcessId,
    pub files: TurnClientFiles,
    child: Child,
    output: OutputReader,
    /// The turn's process and its descendants, which may outlive it.
    process_tree: Vec<ProcessId>,
    /// When to terminate `process_tree` forcibly. Set once the turn has been interrupted.
    kill_at: Option<Instant>,
    /// The exit code as a shell reports it: 128 plus the number of a fatal signal.
    exit_code: Option<u8>,
}

pub struct FinishedTurn<'r> {
    pub exit_code: u8,
    pub has_crashed: bool,
    pub was_interrupted: bool,
    pub output: TurnOutput,
    pub usage: ProcessUsage,
    pub files: TurnClientFiles,
    /// The turn's command and input, if its prompt did not reach the transcript.
    pub unrecorded_prompt: Option<(HeadlessCommand<'r>, TurnInput)>,
}

/// Replaces this process with the client `command`. The client dies with its parent, so that a `kill -9` of the run, as
/// on a caller's timeout, does not leave it running.
pub fn exec_client(command: &[OsString]) -> io::Error {
    process::terminate_on_parent_death();
    match command.split_first() {
        Some((program, arguments)) => Command::new(program).args(arguments).exec(),
        None => io::ErrorKind::InvalidInput.into(),
    }
}

impl<'r> TurnProcess<'r> {
    pub fn start(
        launch: &HeadlessLaunch<'r>,
        command: HeadlessCommand<'r>,
        input: TurnInput,
        directory: &Path,
    ) -> Result<TurnProcess<'r>> {
        // Paths on the command line are relative to the directory in which the run started.
        let resolve_path = |path: &str| {
            let absolute_path = std::path::absolute(path)
                .ok()
                .filter(|absolute_path| absolute_path.exists() && !directory.join(path).exists());
            Ok(absolute_path.map_or(path.into(), |absolute_path| absolute_path.to_string_lossy().into()))
        };
        let argv = crate::agents::resolve_flag_paths(command.agent, &command.to_argv(), resolve_path)
            .map_err(anyhow::Error::msg)?;
        let files = TurnClientFiles::new(launch.system.clock.now());
        let mut client_command = Command::new(process::get_executable_path()?);
        client_command
            .args([TURN_SUBCOMMAND, "--"])
            .args(argv)
            .current_dir(directory)
            .env_clear()
            .envs(launch.environment.clone());
        client_command.env(run::SOCKET_VARIABLE, &launch.terminal.socket).stdout(Stdio::piped());
        let mut child = client_command.stdin(input.open_stdio()?).spawn()?;

        if let Some(pipe) = child.stdin.take() {
            input.spawn_writer(pipe);
        }
        let pipe = OwnedFd::from(child.stdout.take().context("the client process has no stdout pipe")?);
        let result_types = if command.is_stream() { command.table.results.clone() } else { Vec::new() };
        let output = OutputReader::spawn(pipe.into(), result_types, launch.system.clock.clone())?;
        let process =
            OS_PROCESSES.read_stat(child.id()).map_or(ProcessId { pid: child.id(), start_time: 0 }, |stat| stat.id);

        Ok(TurnProcess {
            rules: launch.rules,
            system: launch.system,
            command,
            input,
            process,
            files,
            child,
            output,
            process_tree: Vec::new(),
            kill_at: None,
            exit_code: None,
        })
    }

    pub fn has_exited(&self) -> bool {
        self.exit_code.is_some()
    }

    pub fn interrupt(&mut self) {
        if self.kill_at.is_none() {
            self.update_process_tree();
            self.kill_at = Some(self.system.clock.monotonic_now() + to_timeout(self.rules.settings.term_grace));
            OS_PROCESSES.send_signal(self.process, Signal::INT);
        }
    }

    fn update_process_tree(&mut self) {
        self.process_tree =
            stop::list_process_trees(self.rules, &[&[self.process], &self.process_tree[..]].concat(), OS_PROCESSES);
    }

    fn terminate_process_tree(&self) {
        if let Err(error) = stop::terminate_processes(&self.process_tree, self.process, self.rules, self.system) {
            tracing::warn!("cannot terminate the process tree of client pid {}: {error:#}", self.process.pid);
        }
    }

    /// Returns when `poll_completion` should be called again, unless a signal arrives first.
    pub fn get_next_deadline(&self) -> Option<Instant> {
        let needs_polling = self.files.get_transcript_path().is_none() || self.exit_code.is_some();
        let poll_interval = (OS_PROCESSES.get_age(self.process) / 100).max(MIN_POLL_INTERVAL);
        needs_polling.then(|| self.system.clock.monotonic_now() + poll_interval).into_iter().chain(self.kill_at).min()
    }

    pub fn poll_completion(&mut self, terminal: &TerminalId) -> bool {
        if self.exit_code.is_none() && self.files.get_transcript_path().is_none() {
            self.files.observe_agent(self.rules, self.command.id, self.process);
            self.update_process_tree();
        }
        if self.exit_code.is_none()
            && let Ok(Some(status)) = self.child.try_wait()
        {
            self.exit_code = status.code().or(status.signal().map(|signal| signal + 128)).map(|code| code as u8);
            self.output.notify_exit();
            if self.has_crashed() {
                self.process_tree.extend(stop::find_orphaned_tools(
                    self.command.agent,
                    self.process,
                    terminal,
                    OS_PROCESSES,
                ));
                self.terminate_process_tree();
            }
        }
        if let Some(kill_at) = &mut self.kill_at
            && *kill_at <= self.system.clock.monotonic_now()
        {
            *kill_at += to_timeout(self.rules.settings.term_grace);
            self.terminate_process_tree();
        }
        self.exit_code.is_some() && self.output.is_finished()
    }

    /// Returns whether the process died of a signal, other than a termination signal, which is deliberate.
    fn has_crashed(&self) -> bool {
        let is_deliberate = |signal| {
            run::TERMINATING_SIGNALS.iter().chain([&Signal::PIPE]).any(|deliberate| deliberate.as_raw() == signal)
        };
        let signal = self.exit_code.map(|code| i32::from(code) - 128).filter(|signal| (1..32).contains(signal));
        self.kill_at.is_none() && signal.is_some_and(|signal| !is_deliberate(signal))
    }

    pub fn into_finished(mut self) -> FinishedTurn<'r> {
        self.files.read_final_transcript(self.rules, self.command.agent);
        let tail = self.files.get_transcript_tail();
        let started_at = self.files.started_at;
        let is_recorded = tail.is_some_and(|tail| tail.progressed_at >= Some(started_at));
        // A process that ran for a while and recorded nothing keeps its transcript elsewhere, so it may have done any
        // amount of work.
        let is_early =
            self.files.has_seen_agent() && self.system.clock.now() - started_at < self.rules.settings.launch_timeout;
        let exit_code = self.exit_code.unwrap_or(1);
        let usage =
            find_client(self.command.agent).zip(self.files.get_transcript_path()).map(|(client, transcript)| {
                let prices = &self.command.table.prices;
                client.read_usage(UsageQuery { transcript, started_at, was_killed: exit_code > 128, prices })
            });
        FinishedTurn {
            exit_code,
            has_crashed: self.has_crashed() && (is_recorded || is_early),
            was_interrupted: self.kill_at.is_some(),
            usage: usage.unwrap_or_default(),
            output: self.output.join(),
            files: self.files,
            unrecorded_prompt: (!is_recorded).then_some((self.command, self.input)),
        }
    }
}
