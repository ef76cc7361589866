//! Notifications on the status line of every attached tmux client.

use std::path::PathBuf;

use super::{DeliveryError, Notification};
use crate::facts::SignedDuration;
use crate::host::tmux::{TmuxError, TmuxServer};

pub(super) fn show_notification(
    sockets: &[PathBuf],
    message: &Notification,
    timeout: SignedDuration,
) -> Result<(), DeliveryError> {
    // The host name is omitted, because the status line is short and the user is on that host.
    let text = format!("genesis: {}", message.text);
    let results: Vec<_> =
        sockets.iter().map(|socket| TmuxServer::new(socket, timeout).display_message(&text)).collect();
    if results.iter().any(|result| matches!(result, Ok(1..))) {
        Ok(())
    } else if results.contains(&Err(TmuxError::TimedOut)) {
        Err(DeliveryError::from_cause(TmuxError::TimedOut.to_string()))
    } else {
        Err(DeliveryError::NoDisplay("no tmux client is attached"))
    }
}
