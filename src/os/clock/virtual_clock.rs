//! A discrete-event clock, on which timeouts take no real time and real work takes no virtual time.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Clock, REAL_CLOCK};
use crate::os::wakeup::WakeupPipe;

/// Advances only when every registered thread is waiting, and then to the earliest deadline. The thread that creates it
/// is registered, and advances it by calling `sleep`.
pub struct VirtualClock {
    wall_origin: Timestamp,
    monotonic_origin: Instant,
    state: Mutex<VirtualClockState>,
    waiter_resumed: Condvar,
}

struct VirtualClockState {
    elapsed: Duration,
    /// The number of registered threads that are not in `waiters`.
    running_count: usize,
    waiters: Vec<WaitingThread>,
}

struct WaitingThread {
    id: ThreadId,
    /// The value of `elapsed` at which the wait times out. `Duration::MAX` means that it has no timeout.
    deadline: Duration,
    pipe: Option<WakeupPipe>,
}

impl VirtualClock {
    pub fn new(start: Timestamp) -> VirtualClock {
        VirtualClock {
            wall_origin: start,
            monotonic_origin: REAL_CLOCK.monotonic_now(),
            state: Mutex::new(VirtualClockState { elapsed: Duration::ZERO, running_count: 1, waiters: Vec::new() }),
            waiter_resumed: Condvar::new(),
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, VirtualClockState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn block_thread(&self, pipe: Option<&WakeupPipe>, timeout: Duration) {
        let id = thread::current().id();
        let mut state = self.lock_state();
        let deadline = state.elapsed.saturating_add(timeout);
        state.waiters.push(WaitingThread { id, deadline, pipe: pipe.cloned() });
        self.stop_running(&mut state);
        while state.waiters.iter().any(|waiter| waiter.id == id) {
            state = self.waiter_resumed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Records that a thread has blocked or exited. If it was the last one running, resumes one waiter.
    fn stop_running(&self, state: &mut VirtualClockState) {
        assert!(state.running_count > 0, "a thread that is not registered waits on the virtual clock");
        state.running_count -= 1;
        if state.running_count > 0 {
            return;
        }
        let get_resume_time = |waiter: &WaitingThread| match &waiter.pipe {
            Some(pipe) if pipe.poll_readable(Duration::ZERO) => state.elapsed,
            _ => waiter.deadline,
        };
        let earliest = state.waiters.iter().map(get_resume_time).zip(0..).min();
        if let Some((resume_time, index)) = earliest.filter(|(resume_time, _)| *resume_time < Duration::MAX) {
            state.elapsed = resume_time;
            state.waiters.remove(index);
            state.running_count = 1;
            self.waiter_resumed.notify_all();
        }
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.wall_origin + self.lock_state().elapsed
    }

    fn monotonic_now(&self) -> Instant {
        self.monotonic_origin + self.lock_state().elapsed
    }

    fn sleep(&self, duration: Duration) {
        self.block_thread(None, duration);
    }

    fn wait_for_wakeup(&self, pipe: &WakeupPipe, timeout: Duration) {
        // The caller may hold a mutex that a running thread waits for, as when it joins a thread that has finished.
        if !pipe.poll_readable(Duration::ZERO) {
            self.block_thread(Some(pipe), timeout);
        }
    }

    fn register_thread(&self) {
        self.lock_state().running_count += 1;
    }

    fn unregister_thread(&self) {
        self.stop_running(&mut self.lock_state());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::os::clock::TrackedThread;

    const HOUR: Duration = Duration::from_hours(1);

    fn create_clock() -> Arc<dyn Clock> {
        Arc::new(VirtualClock::new(Timestamp::UNIX_EPOCH))
    }

    #[test]
    fn concurrent_sleeps_overlap_and_each_ends_at_its_own_deadline() {
        let clock = create_clock();
        let spawn_sleeper = |hour_count| {
            let thread_clock = Arc::clone(&clock);
            let sleep = move || {
                thread_clock.sleep(HOUR * hour_count);
                thread_clock.now().as_second() / 3600
            };
            TrackedThread::spawn(&clock, sleep).unwrap()
        };

        let threads = [3, 1, 2].map(spawn_sleeper);

        assert_eq!(threads.map(|thread| thread.join().unwrap()), [3, 1, 2]);
        assert_eq!(clock.now(), Timestamp::UNIX_EPOCH + HOUR * 3);
    }

    #[test]
    fn notification_ends_a_wait_at_the_time_at_which_it_is_sent() {
        let clock = create_clock();
        let pipe = WakeupPipe::new().unwrap();
        let (thread_clock, thread_pipe) = (Arc::clone(&clock), pipe.clone());
        let notify_after_an_hour = move || {
            thread_clock.sleep(HOUR);
            thread_pipe.notify();
        };
        let thread = TrackedThread::spawn(&clock, notify_after_an_hour).unwrap();

        clock.wait_for_wakeup(&pipe, HOUR * 5);

        assert_eq!(clock.now(), Timestamp::UNIX_EPOCH + HOUR);
        thread.join().unwrap();
    }

    #[test]
    fn wait_until_returns_false_exactly_at_the_timeout() {
        let clock = create_clock();
        let started_at = clock.monotonic_now();

        assert!(!clock.wait_until(Duration::from_secs(10), || false));

        assert_eq!(clock.elapsed_since(started_at), Duration::from_secs(10));
    }
}
