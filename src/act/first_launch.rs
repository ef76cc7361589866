//! Starts a program in a new terminal, without exposing its environment to the terminal's host.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::autonomy::Autonomy;
use super::cleanup::{remove_directory_or_warn, remove_file_or_warn};
use super::launch_file::{LAUNCH_FILE, LaunchRecord, PrivateDirectory};
use super::settings_files::delete_unused_settings;
use crate::host;
use crate::os::file::{list_directory, read_json};
use crate::os::process::{self, OS_PROCESSES, ProcessEnvironment};

pub(super) const EXTENSION: &str = "start";
const DIRECTORY_PREFIX: &str = "up-";
/// The name of the launch plan whose command is retained for restarts.
pub const AGENT_PLAN_NAME: &str = "agent";

/// A launch file that the terminal's process deletes after reading it. Dropping the plan deletes an unread file.
pub struct LaunchPlan(PathBuf);

impl LaunchPlan {
    /// Writes a plan to run `argv` in the current directory. Fails immediately if `exec` would fail.
    pub fn write(
        state_dir: &Path,
        name: &str,
        argv: &[String],
        environment: ProcessEnvironment,
        autonomy: Autonomy,
    ) -> Result<LaunchPlan> {
        let launch = LaunchRecord::from_command(argv, environment, autonomy)?;
        launch.build_command(argv, None).ok().with_context(|| {
            format!(
                "`{}` is not an executable program: check its name and your PATH",
                argv[..argv.len().min(1)].concat()
            )
        })?;
        let directory = PrivateDirectory::for_launch(state_dir, &format!("{DIRECTORY_PREFIX}{}", std::process::id()))?;
        delete_stale_launches(state_dir);
        let file_name = format!("{name}.{EXTENSION}");
        directory.write_json(&file_name, &launch)?;
        Ok(LaunchPlan(directory.0.join(file_name)))
    }

    /// Returns the command line that the terminal must run.
    pub fn build_argv(&self) -> Result<Vec<OsString>> {
        let genesis = process::get_executable_path()?;
        Ok(vec![genesis.into(), "launch".into(), self.0.clone().into()])
    }

    pub fn is_consumed(&self) -> bool {
        !self.0.exists()
    }
}

impl Drop for LaunchPlan {
    fn drop(&mut self) {
        remove_file_or_warn(&self.0);
        // The directory may still contain other plans.
        if let Some(directory) = self.0.parent()
            && let Err(error) = fs::remove_dir(directory)
        {
            tracing::debug!(%error, directory = %directory.display(), "cannot remove the plan directory");
        }
    }
}

/// Deletes the launch files of commands that never became a session, because their `up` process was killed or they
/// exited. Then deletes the settings files that no session needs.
pub fn delete_stale_launches(state_dir: &Path) {
    for directory in list_directory(&state_dir.join("launch")).map(PrivateDirectory) {
        let writer_pid =
            directory.0.file_name().and_then(|name| name.to_str()?.strip_prefix(DIRECTORY_PREFIX)?.parse().ok());
        let read_unused_command = || {
            directory
                .read_json::<LaunchRecord>(LAUNCH_FILE)
                .ok()?
                .filter(|launch| launch.argv.is_empty())?
                .original_command
        };
        // A session under `genesis run` is never restored, so its files are not needed once that process is dead.
        let run_terminal = host::run::parse_socket_path(directory.0.clone()).filter(host::run::is_run_terminal);
        if run_terminal.is_some_and(|terminal| !OS_PROCESSES.is_alive(terminal.server))
            || writer_pid.is_some_and(|pid| OS_PROCESSES.read_stat(pid).is_none())
            || read_unused_command().is_some_and(|command| !OS_PROCESSES.is_alive(command.root))
        {
            remove_directory_or_warn(&directory.0);
        }
    }
    delete_unused_settings(state_dir);
}

pub(super) fn exec_program(path: &Path) -> Result<!> {
    let mut launch: LaunchRecord = read_json(path)?;
    fs::remove_file(path)?;
    let command =
        launch.build_command(launch.original_command.as_ref().map_or(&[], |original| &original.argv), None)?;
    let state_dir = path.ancestors().nth(3).filter(|_| path.file_stem().is_some_and(|stem| stem == AGENT_PLAN_NAME));
    let directory = state_dir
        .zip(host::find_own_terminal())
        .and_then(|(state_dir, terminal)| PrivateDirectory::for_launch(state_dir, &terminal.to_session_key()).ok());
    if let Some(directory) = &directory {
        launch.save_with_root(OS_PROCESSES.get_current_id(), directory)?;
    }
    Err(launch.exec(command))
}
