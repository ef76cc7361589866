//! Records how an agent was started. The agent's environment is stored only in its launch directory.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::autonomy::Autonomy;
use super::cleanup::remove_directory_or_warn;
use super::until::{UntilCommand, UntilOptions};
use crate::facts::{ProcessId, SessionIdentity, SessionKey};
use crate::host::TERMINAL_VARIABLES;
use crate::os::process::{self, Confinement, OS_PROCESSES, ProcessEnvironment, ProcessTable};
use crate::os::shell::{self, ProcessOrigin};
use crate::os::{command, file};
use crate::step::step_failure;

pub const LAUNCH_FILE: &str = "launch.json";
/// The name prefix of each file that the command line of a headless run refers to.
pub const ARGUMENT_FILE_PREFIX: &str = "argument-";

#[derive(Serialize, Deserialize)]
pub struct LaunchRecord {
    pub process: ProcessId,
    pub origin: ProcessOrigin,
    /// Empty until an agent has been observed.
    pub argv: Vec<OsString>,
    executable: Option<OsString>,
    #[serde(rename = "folder")]
    directory: OsString,
    /// The environment of `original_command` if there is one, and otherwise that of the agent.
    environment: ProcessEnvironment,
    #[serde(default)]
    #[serde(rename = "given")]
    pub original_command: Option<OriginalCommand>,
    #[serde(default)]
    confinement: Option<Confinement>,
    /// The confinement of the terminal's server process.
    #[serde(default)]
    server_confinement: Option<Confinement>,
    #[serde(default)]
    umask: Option<u32>,
}

/// The command that was passed to `up` or `run`, including any wrapper.
#[derive(Serialize, Deserialize)]
pub struct OriginalCommand {
    /// The terminal's root process, which runs the command.
    pub root: ProcessId,
    pub argv: Vec<String>,
    #[serde(with = "crate::facts::stored_path")]
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    #[serde(default)]
    pub until: Option<String>,
    #[serde(default)]
    pub until_options: UntilOptions,
    #[serde(default)]
    pub is_autonomous: bool,
}

/// Copies each pipe in `argv` to a file, and substitutes the file's path. A shell's `<(command)` can be read only once,
/// but each turn of a headless run needs it.
pub fn save_piped_arguments(state_dir: &Path, key: &SessionKey, argv: &mut [String]) -> Result<()> {
    for argument in argv {
        let value = argument.rsplit('=').next().unwrap_or_default().to_owned();
        let Some(descriptor) = ["/dev/fd/", "/proc/self/fd/"].iter().find_map(|prefix| value.strip_prefix(prefix))
        else {
            continue;
        };
        let is_pipe = fs::metadata(&value).is_ok_and(|metadata| metadata.file_type().is_fifo());
        if is_pipe && descriptor != "0" && fs::symlink_metadata(&value)?.permissions().readonly() {
            let directory = PrivateDirectory::for_launch(state_dir, key)?;
            let name = format!("{ARGUMENT_FILE_PREFIX}{descriptor}");
            directory
                .write_with(&name, |copy| std::io::copy(&mut file::open_argument(value.as_ref())?, copy).map(drop))?;
            *argument = argument.replace(&value, &directory.0.join(name).to_string_lossy());
        }
    }
    Ok(())
}

pub(super) fn exclude_terminal_variables(
    environment: &ProcessEnvironment,
) -> impl Iterator<Item = (OsString, OsString)> {
    environment.iter().filter(|(name, _)| !TERMINAL_VARIABLES.iter().any(|variable| name == variable)).cloned()
}

/// Saves how the running agent was started, so that it can be restarted after a crash.
pub fn save_launch(state_dir: &Path, session: &SessionIdentity, processes: &dyn ProcessTable) -> Result<()> {
    let launch = read_live_launch(state_dir, session, processes)?;
    // Such a record would never be used, and it contains the agent's credentials.
    if launch.original_command.is_none() && launch.origin == ProcessOrigin::Script {
        return Ok(());
    }
    PrivateDirectory::for_launch(state_dir, &session.key)?.write_json(LAUNCH_FILE, &launch)
}

pub fn read_live_launch(
    state_dir: &Path,
    session: &SessionIdentity,
    processes: &dyn ProcessTable,
) -> Result<LaunchRecord> {
    let launch = LaunchRecord::from_session(session, processes).with_context(|| {
        step_failure!(
            LaunchUnknown,
            "cannot read the command line and environment of agent process {}",
            session.process.pid
        )
    })?;
    // An agent that the user starts from an interactive shell under `up` does not belong to the original command.
    let is_ancestor_of_agent = |original: &OriginalCommand| {
        processes
            .iter_ancestors(session.process.pid)
            .take_while(|ancestor| !shell::is_interactive(ancestor, processes))
            .any(|ancestor| ancestor.id == original.root)
    };
    let saved = PrivateDirectory::for_launch(state_dir, &session.key)?.read_json::<LaunchRecord>(LAUNCH_FILE);
    Ok(match saved.ok().flatten() {
        Some(LaunchRecord { original_command: Some(original), environment, .. }) if is_ancestor_of_agent(&original) => {
            LaunchRecord { original_command: Some(original), environment, ..launch }
        }
        _ => launch,
    })
}

/// Deletes the launch file and the plans of the closed session `key`.
pub fn delete_launch(state_dir: &Path, key: &SessionKey) {
    if let Ok(directory) = PrivateDirectory::for_launch(state_dir, key) {
        remove_directory_or_warn(&directory.0);
    }
    super::settings_files::delete_unused_settings(state_dir);
}

impl LaunchRecord {
    /// Creates the record of a program that a terminal will start in the current directory.
    pub fn from_command(
        argv: &[String],
        environment: ProcessEnvironment,
        Autonomy { is_autonomous, until }: Autonomy,
    ) -> Result<LaunchRecord> {
        let (until, until_options) = until.map(|until| (Some(until.line), until.options)).unwrap_or_default();
        let process = OS_PROCESSES.get_current_id();
        let directory = env::current_dir().context("cannot read the current directory")?;
        Ok(LaunchRecord {
            process,
            origin: ProcessOrigin::Pane,
            argv: Vec::new(),
            executable: None,
            directory: directory.clone().into(),
            environment,
            original_command: Some(OriginalCommand {
                root: process,
                argv: argv.to_vec(),
                directory,
                until,
                until_options,
                is_autonomous,
            }),
            confinement: None,
            server_confinement: None,
            umask: None,
        })
    }

    fn from_session(session: &SessionIdentity, processes: &dyn ProcessTable) -> Option<LaunchRecord> {
        let stat = processes.find_process(session.process)?;
        let pid = session.process.pid;
        // The kernel names a script's process after the script, and prepends the interpreter to `argv`. Remove the
        // interpreter, so that a restart does the same.
        let mut argv = processes.read_argv(pid)?;
        let matches_process_name =
            |argument: &OsString| Path::new(argument).file_name().is_some_and(|name| name == stat.name.as_str());
        let script_index = argv.iter().take(3).position(matches_process_name).unwrap_or(0);
        let launch = LaunchRecord {
            process: session.process,
            origin: session.terminal.as_ref().map_or(ProcessOrigin::Script, |terminal| {
                ProcessOrigin::from_process(&stat, terminal.server, processes)
            }),
            argv: argv.split_off(script_index),
            executable: processes.read_executable_path(pid).filter(|_| script_index == 0).map(Into::into),
            directory: processes.read_cwd(pid)?.into(),
            environment: processes.read_environment(pid)?,
            original_command: None,
            confinement: processes.read_confinement(pid),
            server_confinement: session
                .terminal
                .as_ref()
                .and_then(|terminal| processes.read_confinement(terminal.server.pid)),
            umask: processes.read_umask(pid),
        };
        // An exiting process yields empty values, which must not replace a valid file.
        let is_running = processes.read_argv(pid).is_some() && processes.is_alive(session.process);
        is_running.then_some(launch)
    }

    /// Returns the agent's working directory.
    pub fn directory(&self) -> &Path {
        self.directory.as_ref()
    }

    pub fn get_variable(&self, name: &str) -> Option<&OsStr> {
        process::get_variable(&self.environment, name)
    }

    /// Fails unless a child of `parent` would have the agent's user, namespaces and limits.
    pub fn ensure_same_confinement(&self, parent: ProcessId, processes: &dyn ProcessTable) -> Result<()> {
        ensure_equal_confinement(self.confinement.as_ref(), processes.read_confinement(parent.pid).as_ref(), &[])
    }

    /// Like `ensure_same_confinement`, where `parent` replaces a server that has exited.
    pub fn ensure_restorable(&self, parent: ProcessId, processes: &dyn ProcessTable) -> Result<()> {
        /// Attributes that differ between logins and boots, and do not confine an agent.
        const LOGIN_ATTRIBUTES: [&str; 8] = [
            "control group",
            "limit on locked memory",
            "limit on msgqueue size",
            "limit on nice priority",
            "limit on open files",
            "limit on pending signals",
            "limit on processes",
            "limit on realtime priority",
        ];
        let server = self.server_confinement.as_ref();
        if self.original_command.is_none() {
            ensure_equal_confinement(self.confinement.as_ref(), server, &[])?;
        }
        ensure_equal_confinement(server, processes.read_confinement(parent.pid).as_ref(), &LOGIN_ATTRIBUTES)
    }

    /// Resolves the command-line argument `path` so that it is valid in the agent's working directory. That can differ
    /// from the start directory, for example after a move into a worktree.
    pub fn resolve_path(&self, path: &str) -> Result<String, String> {
        let start_directory = self
            .original_command
            .as_ref()
            .map(|original| original.directory.as_path())
            .or(self.get_variable("PWD").map(Path::new));
        let other_directory = start_directory.filter(|directory| {
            directory.is_absolute() && directory.canonicalize().is_ok_and(|canonical| canonical != self.directory())
        });
        match other_directory.map(|directory| directory.join(path)).filter(|candidate| candidate.exists()) {
            Some(found) => Ok(found.to_string_lossy().into()),
            None if path.starts_with('~') || self.directory().join(path).exists() => Ok(path.into()),
            None => Err(format!("its command line names {path}, which a new agent would not find")),
        }
    }

    /// Builds the command that starts the agent as before, but with `argv`. Fails if `exec` would certainly fail.
    pub fn build_command(&self, argv: &[String], directory: Option<&Path>) -> Result<Command> {
        let (name, arguments) =
            argv.split_first().with_context(|| step_failure!(LaunchUnknown, "the agent's command line is empty"))?;
        let directory = directory.unwrap_or(self.directory());
        ensure!(
            directory.is_dir(),
            step_failure!(DirectoryMissing, "the agent's directory {} does not exist", directory.display())
        );
        // The name is tried first, because an update may have replaced the executable that was running.
        let path = self.get_variable("PATH").unwrap_or(command::STANDARD_PATH.as_ref());
        let old_executable = self.executable.as_ref().filter(|_| self.original_command.is_none());
        let program = command::find_executable(name.as_ref(), path, directory)
            .or_else(|| command::find_executable(old_executable?, path, directory))
            .with_context(|| step_failure!(ProgramMissing, "cannot find the agent's program `{name}`"))?;
        let mut command = Command::new(program);
        command.arg0(name).args(arguments).current_dir(directory).env_clear();
        command.envs(exclude_terminal_variables(&self.environment));
        Ok(command)
    }

    /// Saves this record in `directory` with `root` as the process of its original command. Does nothing if it has no
    /// original command.
    pub fn save_with_root(&mut self, root: ProcessId, directory: &PrivateDirectory) -> Result<()> {
        let Some(original) = &mut self.original_command else { return Ok(()) };
        original.root = root;
        let until = original.until.clone().map(|line| UntilCommand { line, options: original.until_options.clone() });
        Autonomy { is_autonomous: original.is_autonomous, until }.save(directory, &self.environment)?;
        // Without the file the agent still runs, but can only be restarted from its own command line.
        if let Err(error) = directory.write_json(LAUNCH_FILE, self) {
            tracing::warn!(%error, "cannot save the launch file");
        }
        Ok(())
    }

    /// Replaces this process with `command`, and returns only on failure.
    pub fn exec(&self, mut command: Command) -> anyhow::Error {
        if let Some(umask) = self.umask.filter(|_| self.original_command.is_none()) {
            rustix::process::umask(rustix::fs::Mode::from_bits_truncate(umask as _));
        }
        command.envs(TERMINAL_VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?)))).exec().into()
    }
}

fn ensure_equal_confinement(old: Option<&Confinement>, new: Option<&Confinement>, ignored: &[&str]) -> Result<()> {
    let (old, new) =
        old.zip(new).with_context(|| step_failure!(ConfinementDiffers, "the agent's user and limits are unknown"))?;
    let differing = old
        .iter()
        .filter(|(attribute, value)| new.get(*attribute) != Some(value))
        .map(|(attribute, _)| attribute.as_str());
    let differing: Vec<&str> = differing.filter(|attribute| !ignored.contains(attribute)).collect();
    ensure!(
        differing.is_empty(),
        step_failure!(ConfinementDiffers, "a new agent would not have this one's {}", differing.join(", "))
    );
    Ok(())
}

/// A directory that only its owner can access, for a session's launch file and plans or for its handoffs.
pub struct PrivateDirectory(pub PathBuf);

impl PrivateDirectory {
    pub fn for_launch(state_dir: &Path, key: &str) -> Result<PrivateDirectory> {
        ensure!(
            Path::new(key).file_name().is_some_and(|name| name == key),
            "invalid session key `{key}`: expected a single path component"
        );
        // The path is absolute because the terminal that opens a plan has a different working directory.
        Ok(PrivateDirectory(std::path::absolute(state_dir)?.join("launch").join(key)))
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(name);
        match file::read_json(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.with_context(|| format!("{} cannot be read", path.display())),
        }
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write_bytes(name, &serde_json::to_vec(value)?)
    }

    /// Atomically replaces the file `name`, with mode 0600.
    pub fn write_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.write_with(name, |file| file.write_all(bytes))
    }

    pub fn write_with(&self, name: &str, write_contents: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
        let path = self.0.join(name);
        let result =
            file::create_private_directory(&self.0).and_then(|()| file::replace_atomically(&path, write_contents));
        result.with_context(|| format!("{} cannot be written", path.display()))
    }

    pub fn sync_file(&self, name: &str) -> Result<()> {
        file::sync_to_disk(&self.0.join(name))
            .with_context(|| format!("{} cannot be synced", self.0.join(name).display()))
    }
}
