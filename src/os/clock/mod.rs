//! The injected clock. `clippy.toml` denies reading the time or sleeping in any other way.
//!
//! Waits for the kernel itself use real time on any clock: for a child process, a file lock or the database.

mod thread;
mod virtual_clock;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

pub use thread::{ThreadRegistration, TrackedThread};
pub use virtual_clock::VirtualClock;

use super::wakeup::WakeupPipe;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub trait Clock: Send + Sync {
    /// Returns the wall-clock time, which can jump in both directions.
    fn now(&self) -> Timestamp;

    fn monotonic_now(&self) -> Instant;

    fn sleep(&self, duration: Duration);

    /// Blocks until `pipe` has been notified or `timeout` has elapsed. It may return earlier, and does not clear `pipe`.
    fn wait_for_wakeup(&self, pipe: &WakeupPipe, timeout: Duration);

    /// Counts one more thread that may wait on this clock. Callers use [`ThreadRegistration`].
    fn register_thread(&self) {}

    fn unregister_thread(&self) {}
}

impl dyn Clock + '_ {
    pub fn elapsed_since(&self, instant: Instant) -> Duration {
        self.monotonic_now().saturating_duration_since(instant)
    }

    /// Returns zero for a `time` in the future.
    pub fn elapsed_since_wall_time(&self, time: SystemTime) -> Duration {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        super::to_timeout(self.now().as_duration()).saturating_sub(since_epoch)
    }

    /// Polls `probe` until it returns a value or `timeout` has elapsed. This is for changes for which the system
    /// provides no notification.
    pub fn wait_for<T>(&self, timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
        let started_at = self.monotonic_now();
        loop {
            if let Some(value) = probe() {
                return Some(value);
            }
            let elapsed = self.elapsed_since(started_at);
            if elapsed >= timeout {
                return None;
            }
            self.sleep((elapsed / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL).min(timeout - elapsed));
        }
    }

    /// Returns whether `condition` became true within `timeout`.
    pub fn wait_until(&self, timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
        self.wait_for(timeout, || condition().then_some(())).is_some()
    }
}

/// The operating system's clock. Code outside `os` gets it from `System::real`.
pub(super) struct SystemClock;

#[allow(clippy::disallowed_methods, reason = "this is the implementation that other code is given")]
impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn monotonic_now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn wait_for_wakeup(&self, pipe: &WakeupPipe, timeout: Duration) {
        pipe.poll_readable(timeout);
    }
}

/// The clock for the functions of `os` that wait for the kernel, or compare with its timestamps.
pub(super) const REAL_CLOCK: &dyn Clock = &SystemClock;
