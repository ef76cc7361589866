//! Desktop notifications through `notify-send`, or `osascript` on macOS.

use std::path::PathBuf;
use std::process::Command;

use super::message::escape_markup;
use super::{DeliveryEnvironment, DeliveryError, Notification, program};
use crate::facts::SignedDuration;
use crate::os::command;

const IS_MAC: bool = cfg!(target_os = "macos");

pub(super) fn find_notifier(variables: &DeliveryEnvironment) -> Result<PathBuf, DeliveryError> {
    // An SSH login has a D-Bus session too, but no display.
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| variables.get(name).is_some());
    let name = if IS_MAC { Some("osascript") } else { has_display.then_some("notify-send") };
    let path =
        name.and_then(|name| command::find_executable(name.as_ref(), &program::build_search_path(), "/".as_ref()));
    path.ok_or(DeliveryError::NoDisplay("there is no desktop here"))
}

pub(super) fn show_notification(
    message: &Notification,
    variables: &DeliveryEnvironment,
    timeout: SignedDuration,
) -> Result<(), DeliveryError> {
    let mut process = Command::new(find_notifier(variables)?);
    process.env_clear().envs(&variables.0);
    if IS_MAC {
        // The title and the text are passed as arguments, so they are never parsed as script.
        let script = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";
        process.args(["-e", script, &message.format_title(), &message.text]);
    } else {
        // notify-send reads backslash escapes in the body.
        let body = escape_markup(&message.text).replace('\\', "\\\\");
        process.args(["--app-name=genesis", "--", &message.format_title(), &body]);
    }
    program::run_command(&mut process, "", timeout)
}
