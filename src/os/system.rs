//! The operating system services that are injected, so that tests can replace them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::clock::{Clock, SystemClock};
use super::process::{OsProcessTable, ProcessTable};
use super::signals::SignalListener;
use crate::facts::ProcessId;

#[derive(Clone)]
pub struct System {
    pub clock: Arc<dyn Clock>,
    pub processes: Arc<dyn ProcessTable>,
    /// If set, a scheduler receives only the signals that are raised on this listener, and installs no handlers.
    pub injected_signals: Option<Arc<SignalListener>>,
}

impl System {
    /// Returns the services of this machine. `cli` calls this once.
    pub fn real() -> System {
        System { clock: Arc::new(SystemClock), processes: Arc::new(OsProcessTable), injected_signals: None }
    }

    /// Returns whether all processes in `ids` exited within `timeout`.
    pub fn wait_for_exit(&self, ids: &[ProcessId], timeout: Duration) -> bool {
        self.clock.wait_until(timeout, || !ids.iter().any(|id| self.processes.is_alive(*id)))
    }

    pub fn listen_for_signals(&self) -> io::Result<Arc<SignalListener>> {
        match &self.injected_signals {
            Some(listener) => Ok(Arc::clone(listener)),
            None => SignalListener::install().map(Arc::new),
        }
    }
}
