//! Keeps running passes after a `genesis run` has ended, until the muted notifications are delivered. A machine without
//! a schedule would otherwise have no pass when the mute ends.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use super::instance::Driver;
use super::schedule::PassSchedule;
use crate::database;
use crate::engine::Decision;
use crate::facts::SessionKey;
use crate::os::file::FileLock;

impl Driver {
    /// Returns when no notification is muted, another process waits for them, or a signal has arrived. The passes act
    /// only on `ended_session`.
    pub fn deliver_muted_notifications(&self, ended_session: &SessionKey) -> Result<()> {
        // Checked again after the lock is released, because another run may have ended while it was held.
        while self.has_muted_notifications()? {
            let lock_path = self.paths.state_directory.join("unmute.lock");
            let Some(_lock) = FileLock::acquire(&lock_path, Duration::ZERO)? else { break };
            let mut is_drained = false;
            let mut stop_if_drained = |pass: Result<Decision>, _| {
                match pass {
                    Ok(_) => is_drained = !self.has_muted_notifications()?,
                    Err(error) if database::is_busy(&error) => tracing::debug!("retrying the pass later: {error:#}"),
                    Err(error) => return Err(error),
                }
                Ok(if is_drained { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            };
            let schedule = PassSchedule::AwaitUnmute(ended_session.clone());
            self.run_schedule_with_callback(&schedule, &mut stop_if_drained, &|| {})?;
            if !is_drained {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether a channel has a notification that is muted, or that was muted and is still in the outbox.
    fn has_muted_notifications(&self) -> Result<bool> {
        let rules = &self.get_loaded_rules().rules;
        self.read_state(|database, state| {
            let queued = database.list_recallable_deliveries(rules)?;
            Ok(rules.channels.keys().any(|name| state.fleet.notifications.count_muted(name) > 0)
                || queued.iter().any(|(_, delivery)| delivery.notification.unmuted_at.is_some()))
        })
    }
}
