//! The schedulers that can run `tick` every minute.

pub(super) mod cron;
mod launchd;
mod systemd;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::change::ChangeTarget;
use super::invocation::format_absolute_path;
use super::{GenesisInvocation, UserDirectories, find_on_path, run_tool};
use crate::notify::DeliveryEnvironment;
use crate::os::command::STANDARD_PATH;

/// Distinguishes genesis's line or file from the user's.
const MARKER: &str = "written by genesis init";
/// The variables that a pass reads from its environment, besides `PATH`. None is a secret, because a crontab line is
/// visible in `ps`.
const INHERITED_VARIABLES: [&str; 6] =
    ["HOME", "TZ", "TMUX_TMPDIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"];
/// Limits `PATH`, so that the whole crontab line stays within cron's limit.
const MAX_PATH_BYTES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum SystemScheduler {
    Cron,
    Launchd,
    Systemd,
    None,
}

/// The scheduled `genesis tick` command.
pub(super) struct TickCommand<'a> {
    environment: Vec<(&'static str, String)>,
    argv: Vec<&'a str>,
}

impl<'a> TickCommand<'a> {
    pub fn new(genesis: &'a GenesisInvocation) -> TickCommand<'a> {
        let is_single_line = |value: &String| !value.is_empty() && !value.contains(char::is_control);
        let inherited_variables = INHERITED_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, env::var(name).ok().filter(is_single_line)?)));
        TickCommand {
            environment: [("PATH", build_search_path())].into_iter().chain(inherited_variables).collect(),
            argv: genesis.build_argv(&["tick"]),
        }
    }
}

/// Returns the directories of `PATH` that fit in `MAX_PATH_BYTES`, and always that of tmux. genesis searches the
/// standard directories anyway.
fn build_search_path() -> String {
    let tmux = find_on_path("tmux");
    let mut directories: Vec<String> = Vec::new();
    for directory in env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|directory| directory.is_absolute() && directory.is_dir())
    {
        let Some(text) = format_absolute_path(&directory).ok().filter(|text| !directories.contains(text)) else {
            continue;
        };
        let is_within_limit =
            directories.iter().map(|directory| directory.len() + 1).sum::<usize>() + text.len() <= MAX_PATH_BYTES;
        if is_within_limit || tmux.as_deref().and_then(Path::parent) == Some(&directory) {
            directories.push(text);
        }
    }
    if directories.is_empty() { STANDARD_PATH.into() } else { directories.join(":") }
}

impl SystemScheduler {
    /// In order of preference. macOS also has cron, but its jobs can access neither the desktop nor protected
    /// directories.
    const CANDIDATES: [SystemScheduler; 3] =
        [SystemScheduler::Launchd, SystemScheduler::Cron, SystemScheduler::Systemd];

    /// Returns the scheduler that already runs `tick`, or else the first one available on this machine.
    pub fn detect_default(home: &UserDirectories) -> SystemScheduler {
        let find_available =
            || SystemScheduler::CANDIDATES.into_iter().find(|scheduler| scheduler.ensure_available().is_ok());
        SystemScheduler::find_installed(home)
            .map(|(scheduler, _)| scheduler)
            .or_else(find_available)
            .unwrap_or(SystemScheduler::None)
    }

    /// Returns the scheduler that `init` has configured, with the argv of its command.
    pub(super) fn find_installed(home: &UserDirectories) -> Option<(SystemScheduler, Vec<String>)> {
        let read_genesis_file =
            |file| ChangeTarget::File(file).read_text().ok()?.filter(|text| SystemScheduler::is_genesis_file(text));
        let read_argv = |scheduler| match scheduler {
            SystemScheduler::Cron => cron::parse_argv(&cron::read_crontab().ok()??),
            SystemScheduler::Launchd => launchd::parse_argv(&read_genesis_file(launchd::get_plist_path(home))?),
            SystemScheduler::Systemd => {
                systemd::parse_argv(&read_genesis_file(systemd::get_unit_path(home, systemd::SERVICE_UNIT))?)
            }
            SystemScheduler::None => None,
        };
        SystemScheduler::CANDIDATES.into_iter().find_map(|scheduler| Some((scheduler, read_argv(scheduler)?)))
    }

    /// Returns the variables that this scheduler's passes have.
    pub(super) fn read_variables(self, state_directory: &Path) -> DeliveryEnvironment {
        let crontab = if self == SystemScheduler::Cron { cron::read_crontab().unwrap_or_default() } else { None };
        DeliveryEnvironment::load_for_scheduled_pass(state_directory)
            .with_variables(cron::parse_variables(&crontab.unwrap_or_default()))
    }

    pub(super) fn is_genesis_file(text: &str) -> bool {
        text.contains(MARKER)
    }

    pub(super) fn ensure_available(self) -> Result<()> {
        let program = match self {
            SystemScheduler::Cron => "crontab",
            SystemScheduler::Launchd => "launchctl",
            SystemScheduler::Systemd => "systemctl",
            SystemScheduler::None => return Ok(()),
        };
        ensure!(find_on_path(program).is_some(), "`{program}` is not on PATH: choose another --schedule");
        Ok(())
    }

    /// Returns the path and contents of each file that genesis writes for this scheduler.
    pub(super) fn build_files(self, home: &UserDirectories, tick: &TickCommand) -> Vec<(PathBuf, String)> {
        match self {
            SystemScheduler::Launchd => vec![(launchd::get_plist_path(home), launchd::format_plist(tick))],
            SystemScheduler::Systemd => vec![
                (systemd::get_unit_path(home, systemd::SERVICE_UNIT), systemd::format_service(tick)),
                (systemd::get_unit_path(home, systemd::TIMER_UNIT), systemd::format_timer()),
            ],
            SystemScheduler::Cron | SystemScheduler::None => Vec::new(),
        }
    }

    pub(super) fn is_started(self) -> bool {
        match self {
            SystemScheduler::Launchd => run_tool(&["launchctl", "print", &launchd::get_service_target()], "").is_ok(),
            SystemScheduler::Systemd => systemd::run_systemctl(&["is-active", "--quiet", systemd::TIMER_UNIT]).is_ok(),
            SystemScheduler::Cron | SystemScheduler::None => true,
        }
    }

    pub(super) fn start(self, home: &UserDirectories) -> Result<()> {
        match self {
            SystemScheduler::Launchd => {
                // launchd reads a job's file only when it loads the job.
                self.stop()?;
                run_tool(
                    &[
                        "launchctl",
                        "bootstrap",
                        &launchd::get_domain(),
                        &format_absolute_path(&launchd::get_plist_path(home))?,
                    ],
                    "",
                )
            }
            SystemScheduler::Systemd => {
                systemd::run_systemctl(&["daemon-reload"])?;
                systemd::run_systemctl(&["enable", "--now", systemd::TIMER_UNIT])
            }
            SystemScheduler::Cron | SystemScheduler::None => Ok(()),
        }
    }

    pub(super) fn stop(self) -> Result<()> {
        let result = match self {
            SystemScheduler::Launchd => run_tool(&["launchctl", "bootout", &launchd::get_service_target()], ""),
            SystemScheduler::Systemd => systemd::run_systemctl(&["disable", "--now", systemd::TIMER_UNIT]),
            SystemScheduler::Cron | SystemScheduler::None => Ok(()),
        };
        result.or_else(|error| if self.is_started() { Err(error) } else { Ok(()) })
    }
}
