//! Installs genesis in the clients' settings and in a scheduler, and diagnoses the installation.

mod alias;
pub mod blockers;
pub mod capabilities;
pub mod change;
pub mod client_settings;
pub mod doctor;
mod invocation;
pub mod json;
pub mod layers;
pub mod managed;
mod patch;
pub mod plan;
mod receipt;
pub mod schedule;
pub mod up;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

pub use invocation::GenesisInvocation;

use crate::os::command;

const TOOL_TIMEOUT: Duration = Duration::from_secs(30);

/// The user's home and configuration directories.
pub struct UserDirectories {
    pub home_directory: PathBuf,
    config_directory: PathBuf,
}

impl UserDirectories {
    pub fn from_environment() -> Result<UserDirectories> {
        let directories =
            etcetera::base_strategy::Xdg::new().context("cannot determine the home directory: set HOME")?;
        Ok(UserDirectories {
            home_directory: directories.home_dir().into(),
            config_directory: directories.config_dir(),
        })
    }

    /// Formats `path` with the home directory abbreviated as `~`.
    pub fn format_path(&self, path: &Path) -> String {
        path.strip_prefix(&self.home_directory)
            .map_or_else(|_| path.display().to_string(), |relative_path| format!("~/{}", relative_path.display()))
    }
}

/// Finds `program` on `PATH` only, so that `PATH` determines which schedulers genesis can use.
fn find_on_path(program: &str) -> Option<PathBuf> {
    command::find_executable(program.as_ref(), &env::var_os("PATH")?, Path::new("/"))
}

fn capture_tool_output(argv: &[&str], stdin: &str) -> Result<Output> {
    let program = find_on_path(argv[0]).with_context(|| format!("`{}` is not on PATH", argv[0]))?;
    command::run_with_timeout(Command::new(program).args(&argv[1..]).env("LC_ALL", "C"), stdin.as_bytes(), TOOL_TIMEOUT)
        .with_context(|| format!("`{}` could not be run", argv.join(" ")))
}

fn run_tool(argv: &[&str], stdin: &str) -> Result<()> {
    ensure_success(argv, &capture_tool_output(argv, stdin)?)
}

fn ensure_success(argv: &[&str], output: &Output) -> Result<()> {
    let stderr = String::from_utf8_lossy(output.stderr.trim_ascii());
    ensure!(output.status.success(), "`{}` failed ({}): {stderr}", argv.join(" "), output.status);
    Ok(())
}
