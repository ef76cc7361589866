//! Runs a user-defined command, with the notification as JSON on its stdin.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::Command;

use super::{DeliveryEnvironment, DeliveryError, Notification};
use crate::facts::{SignedDuration, format_duration};
use crate::os::{self, command};

pub(super) fn send_to_command(
    argv: &[String],
    inherited_variables: &[String],
    variables: &DeliveryEnvironment,
    message: &Notification,
    timeout: SignedDuration,
) -> Result<(), DeliveryError> {
    let (program, arguments) = argv.split_first().ok_or_else(|| DeliveryError::from_cause("the command is empty"))?;
    let mut process = Command::new(program);
    process.args(arguments).current_dir("/").env_clear().env("PATH", build_search_path()).env("LANG", "C.UTF-8");
    let names = ["HOME", "LANG"].into_iter().chain(inherited_variables.iter().map(String::as_str));
    process.envs(names.filter_map(|name| Some((name, variables.get(name)?))));
    run_command(&mut process, &format!("{}\n", message.to_json()), timeout)
}

pub(super) fn build_search_path() -> OsString {
    let current_path = env::var_os("PATH").filter(|path| !path.is_empty());
    Vec::from_iter(current_path.into_iter().chain([command::STANDARD_PATH.into()])).join(":".as_ref())
}

/// Runs `process` with `stdin`. The error omits its output, which may contain a secret.
pub(super) fn run_command(process: &mut Command, stdin: &str, timeout: SignedDuration) -> Result<(), DeliveryError> {
    let cause = match command::run_with_watchdog(process, stdin.as_bytes(), os::to_timeout(timeout)) {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!("failed ({})", output.status),
        Err(error) if error.kind() == ErrorKind::TimedOut => format!("was stopped after {}", format_duration(timeout)),
        Err(error) => format!("could not be started: {error}"),
    };
    Err(DeliveryError::from_cause(format!("`{}` {cause}", process.get_program().display())))
}
