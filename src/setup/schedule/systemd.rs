//! Schedules `tick` with a systemd user timer and its service.

use std::path::PathBuf;

use anyhow::Result;

use super::{MARKER, TickCommand};
use crate::setup::{UserDirectories, run_tool};

pub const SERVICE_UNIT: &str = "genesis-tick.service";
pub const TIMER_UNIT: &str = "genesis-tick.timer";
/// systemd rejects an executable path that contains a quote or a backslash, but accepts it as an argument.
const EXEC_START_PREFIX: &str = r#"ExecStart=/bin/sh -c 'exec "$$0" "$$@"' "#;

pub fn get_unit_path(home: &UserDirectories, unit: &str) -> PathBuf {
    home.config_directory.join("systemd/user").join(unit)
}

pub fn run_systemctl(arguments: &[&str]) -> Result<()> {
    run_tool(&[&["systemctl", "--user"], arguments].concat(), "")
}

pub fn format_service(tick: &TickCommand) -> String {
    let format_variable =
        |(name, value): &(&str, String)| format!("Environment={}\n", quote_argument(&format!("{name}={value}")));
    let variables: String = tick.environment.iter().map(format_variable).collect();
    let arguments: Vec<String> = tick.argv.iter().map(|argument| quote_argument(argument).replace('$', "$$")).collect();
    format!(
        "# {MARKER}\n[Unit]\nDescription=One pass of genesis\n\n[Service]\nType=oneshot\n\
         # What a pass starts must outlive it.\nKillMode=process\n{variables}{EXEC_START_PREFIX}{}\n",
        arguments.join(" ")
    )
}

pub fn format_timer() -> String {
    format!(
        "# {MARKER}\n[Unit]\nDescription=A pass of genesis every minute\n\n\
         [Timer]\nOnCalendar=minutely\nAccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
    )
}

fn quote_argument(argument: &str) -> String {
    format!("\"{}\"", argument.replace('\\', r"\\").replace('"', r#"\""#).replace('%', "%%"))
}

pub fn parse_argv(service: &str) -> Option<Vec<String>> {
    shlex::split(
        &service.lines().find_map(|line| line.strip_prefix(EXEC_START_PREFIX))?.replace("%%", "%").replace("$$", "$"),
    )
}
