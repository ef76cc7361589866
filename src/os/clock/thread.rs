//! Threads that may wait on a clock. A virtual clock must know of them, so that it does not advance while one runs.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Clock;
use crate::os::wakeup::WakeupPipe;

/// Registers a thread with a clock until dropped. The parent creates it before the spawn, and moves it to the thread.
pub struct ThreadRegistration {
    clock: Arc<dyn Clock>,
    exit_pipe: WakeupPipe,
}

impl ThreadRegistration {
    /// `exit_pipe` is notified on drop, also if the thread panics.
    pub fn new(clock: &Arc<dyn Clock>, exit_pipe: &WakeupPipe) -> ThreadRegistration {
        clock.register_thread();
        ThreadRegistration { clock: Arc::clone(clock), exit_pipe: exit_pipe.clone() }
    }
}

impl Drop for ThreadRegistration {
    fn drop(&mut self) {
        self.exit_pipe.notify();
        self.clock.unregister_thread();
    }
}

/// A registered thread that can be joined while it sleeps on a virtual clock.
pub struct TrackedThread<T> {
    handle: JoinHandle<T>,
    clock: Arc<dyn Clock>,
    exit_pipe: WakeupPipe,
}

impl<T: Send + 'static> TrackedThread<T> {
    pub fn spawn(clock: &Arc<dyn Clock>, body: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let exit_pipe = WakeupPipe::new()?;
        let registration = ThreadRegistration::new(clock, &exit_pipe);
        let handle = thread::Builder::new().spawn(move || {
            let _registration = registration;
            body()
        })?;
        Ok(TrackedThread { handle, clock: Arc::clone(clock), exit_pipe })
    }

    pub fn is_finished(&self) -> bool {
        self.exit_pipe.poll_readable(Duration::ZERO)
    }

    pub fn join(self) -> thread::Result<T> {
        self.clock.wait_for_wakeup(&self.exit_pipe, Duration::MAX);
        self.handle.join()
    }
}
