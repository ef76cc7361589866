//! Stores the `--until` command, and runs it with no more permissions than the agent has.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::launch_file::exclude_terminal_variables;
use crate::agents::{self, AgentLaunch, HeadlessCommand};
use crate::facts::{SessionIdentity, SessionKey, format_duration};
use crate::host::Hosts;
use crate::os::process::isolation::{self, FileId};
use crate::os::process::{self, OS_PROCESSES, ProcessEnvironment, Signal};
use crate::os::{self, command, to_timeout};
use crate::rules::Rules;
use crate::step::step_failure;

/// The name of the file in the session's launch directory that stores the command.
pub const UNTIL_FILE: &str = "until.json";
/// The environment variable that contains the session key. It identifies descendants of the command that left its
/// process group.
const CHECK_VARIABLE: &str = "GENESIS_CHECK";
/// Runs the command line in the user's shell, whose syntax it uses. All output goes to stderr, which preserves its
/// order.
const SHELL_SCRIPT: &str = r#"cd "$1" && exec "${SHELL:-/bin/sh}" -c "$0" >&2"#;

/// The command whose success means that the work is complete.
#[derive(Clone, Serialize, Deserialize)]
pub struct UntilCommand {
    pub line: String,
    #[serde(default)]
    pub options: UntilOptions,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UntilOptions {
    /// `--until-unsandboxed` was given.
    is_unsandboxed: bool,
    /// The agent's command line, and the directory in which it was started.
    agent_argv: Vec<String>,
    start_directory: Option<OsString>,
    /// The stdout and stderr of `run` or `up`.
    output_ids: Vec<FileId>,
}

/// The contents of `UNTIL_FILE`.
#[derive(Serialize, Deserialize)]
pub struct UntilFile {
    #[serde(flatten)]
    pub command: UntilCommand,
    /// The environment of `run` or `up`.
    pub environment: ProcessEnvironment,
}

impl UntilCommand {
    /// Fails if `agent_argv` starts the agent in a sandbox in which `line` cannot be run, unless `is_unsandboxed`.
    pub fn new(rules: &Rules, line: &str, is_unsandboxed: bool, agent_argv: &[String]) -> Result<UntilCommand> {
        let directory = std::env::current_dir()?;
        let environment = std::env::vars_os().collect();
        let launch = AgentLaunch::new(rules, agent_argv, None, &environment, &directory);
        if let Some(cause) = launch.find_inaccessible_sandbox().filter(|_| !is_unsandboxed) {
            return Err(build_sandbox_error(&cause));
        }
        let outputs = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let metadata = outputs.into_iter().filter_map(|output| File::from(output.ok()?).metadata().ok());
        let options = UntilOptions {
            is_unsandboxed,
            agent_argv: agent_argv.to_vec(),
            start_directory: Some(directory.into()),
            output_ids: metadata.map(|metadata| isolation::get_file_id(&metadata)).collect(),
        };
        Ok(UntilCommand { line: line.into(), options })
    }
}

impl UntilFile {
    /// Returns a predicate for files that are output of the run or of the client, and therefore not the agent's work.
    pub fn build_output_filter(&self, rules: &Rules, agent_id: &str) -> impl Fn(&Path, FileId) -> bool + use<> {
        let options = &self.command.options;
        let start_directory = Path::new(options.start_directory.as_deref().unwrap_or_default());
        let mut paths = Vec::new();
        if let Some(command) = HeadlessCommand::parse(rules, &options.agent_argv) {
            let values = command.table.output_flags.iter().filter_map(|flag| command.get_flag_value(flag));
            paths.extend(values.map(|path| start_directory.join(path)));
        }
        let get_variable = |name: &str| process::get_variable(&self.environment, name)?.to_str();
        let client_directory =
            rules.agents.get(agent_id).and_then(|agent| agents::get_client_directory(agent, get_variable));
        paths.extend(client_directory.map(|path| start_directory.join(path)));
        // The project may itself be inside the client's directory.
        let canonical_paths = paths.iter().filter_map(|path| path.canonicalize().ok());
        let paths: Vec<_> = canonical_paths.filter(|path| !start_directory.starts_with(path)).collect();
        let output_ids = options.output_ids.clone();
        move |path, id| output_ids.contains(&id) || paths.iter().any(|output| path.starts_with(output))
    }

    /// Runs the command in `directory`, then kills its remaining processes. The inner error is `TimedOut` after
    /// `timeout`, and `Interrupted` if the session has ended. The outer error means that the command is not allowed to
    /// run.
    pub fn run_command(
        &self,
        rules: &Rules,
        hosts: &Hosts,
        session: &SessionIdentity,
        directory: &Path,
        timeout: Duration,
    ) -> Result<io::Result<Output>> {
        let options = &self.command.options;
        let mut argv = if options.is_unsandboxed {
            Vec::new()
        } else {
            self.get_sandbox_prefix(rules, hosts, session, directory)?
        };
        // The client's program may be a path relative to where it was started.
        let start_directory = options.start_directory.as_ref().map(Path::new).filter(|_| !argv.is_empty());
        argv.extend(["/bin/sh", "-c", SHELL_SCRIPT, &self.command.line].map(String::from));
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).arg(directory).current_dir(start_directory.unwrap_or(directory)).env_clear();
        command.envs(exclude_terminal_variables(&self.environment)).env(CHECK_VARIABLE, session.key.as_str());

        // If genesis was killed during the previous check, that check's processes may still be running.
        if !kill_check_processes(rules, &session.key) {
            bail!(step_failure!(
                ProcessSurvivedKill,
                "a process of the previous `--until` command is still running {} after SIGKILL",
                format_duration(rules.settings.launch_timeout)
            ));
        }
        let has_host = || session.terminal.as_ref().is_none_or(|terminal| OS_PROCESSES.is_alive(terminal.server));
        let output = command::run_scoped(&mut command, timeout, &has_host);
        kill_check_processes(rules, &session.key);
        Ok(output)
    }

    /// The sandbox is looked up for each check, because the user can enable or change it during the session.
    fn get_sandbox_prefix(
        &self,
        rules: &Rules,
        hosts: &Hosts,
        session: &SessionIdentity,
        directory: &Path,
    ) -> Result<Vec<String>> {
        let argv = &self.command.options.agent_argv;
        let agent = rules.agents.get(&session.agent);
        let launch = AgentLaunch::new(rules, argv, agent, &self.environment, directory);
        if let Some(cause) = launch.find_inaccessible_sandbox() {
            return Err(build_sandbox_error(&cause));
        }
        if is_confined_by_wrapper(hosts, session)? {
            return Err(build_sandbox_error("a wrapper"));
        }
        let prefix = launch.build_sandbox_prefix(session.transcript.as_deref());
        prefix.ok_or_else(|| build_sandbox_error("a policy that its transcript does not show"))
    }
}

fn build_sandbox_error(cause: &str) -> anyhow::Error {
    step_failure!(
        SandboxInaccessible,
        "the agent is sandboxed by {cause}, and genesis cannot run the `--until` command in that sandbox. The command \
         may execute code that the agent wrote. To run it outside the sandbox, add `--until-unsandboxed`"
    )
    .into()
}

fn is_confined_by_wrapper(hosts: &Hosts, session: &SessionIdentity) -> Result<bool> {
    if let Some(runner) = hosts.get_turn_runner(session) {
        return Ok(runner.read_run()?.is_sandboxed);
    }
    let host_pid = session.terminal.as_ref().map(|terminal| terminal.server.pid);
    Ok(host_pid.is_some_and(|host_pid| isolation::is_isolated(session.process.pid, host_pid)))
}

/// Kills the processes that a check of the session `key` has started. Returns whether none remains.
#[allow(clippy::disallowed_methods, reason = "the command is a real child process on any clock")]
fn kill_check_processes(rules: &Rules, key: &SessionKey) -> bool {
    let is_from_check = |pid: &u32| {
        let environment = OS_PROCESSES.read_environment(*pid).unwrap_or_default();
        process::get_variable(&environment, CHECK_VARIABLE).is_some_and(|value| value == key.as_str())
    };
    os::wait_until(to_timeout(rules.settings.launch_timeout), || {
        let processes =
            OS_PROCESSES.list_pids().into_iter().filter(is_from_check).filter_map(|pid| OS_PROCESSES.read_stat(pid));
        processes.filter(|stat| OS_PROCESSES.send_signal(stat.id, Signal::KILL)).count() == 0
    })
}
