//! A sleep that is interrupted by a signal, or by a notification from a worker thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGWINCH};
use signal_hook::{flag, low_level};

use super::clock::Clock;
use super::wakeup::WakeupPipe;

#[derive(Clone, Copy)]
pub enum ReceivedSignal {
    Stop,
    /// Ctrl-Z. The process continues to run until it calls `SignalListener::suspend_process`.
    Suspend,
    Wake,
}

pub struct SignalListener {
    /// Notified by each signal, and by a worker that has new work or has finished.
    pub wakeup_pipe: WakeupPipe,
    is_stop_requested: Arc<AtomicBool>,
    is_suspend_requested: Arc<AtomicBool>,
    is_wake_requested: Arc<AtomicBool>,
}

impl SignalListener {
    /// Creates a listener without signal handlers, which receives only what `raise_signal` sends.
    pub fn new() -> io::Result<SignalListener> {
        Ok(SignalListener {
            wakeup_pipe: WakeupPipe::new()?,
            is_stop_requested: Arc::default(),
            is_suspend_requested: Arc::default(),
            is_wake_requested: Arc::default(),
        })
    }

    /// Installs the signal handlers. A second SIGINT terminates the process immediately.
    pub(super) fn install() -> io::Result<SignalListener> {
        use ReceivedSignal::{Stop, Suspend, Wake};
        let listener = SignalListener::new()?;
        flag::register_conditional_default(SIGINT, Arc::clone(&listener.is_stop_requested))?;
        for (number, signal) in
            [(SIGINT, Stop), (SIGTERM, Stop), (SIGHUP, Stop), (SIGTSTP, Suspend), (SIGUSR1, Wake), (SIGWINCH, Wake)]
        {
            flag::register(number, Arc::clone(listener.get_flag(signal)))?;
            listener.wakeup_pipe.notify_on_signal(number)?;
        }
        Ok(listener)
    }

    fn get_flag(&self, signal: ReceivedSignal) -> &Arc<AtomicBool> {
        match signal {
            ReceivedSignal::Stop => &self.is_stop_requested,
            ReceivedSignal::Suspend => &self.is_suspend_requested,
            ReceivedSignal::Wake => &self.is_wake_requested,
        }
    }

    pub fn raise_signal(&self, signal: ReceivedSignal) {
        self.get_flag(signal).store(true, Ordering::SeqCst);
        self.wakeup_pipe.notify();
    }

    /// Waits for a signal. Returns `None` if `timeout` has elapsed or a worker has notified `wakeup_pipe`.
    pub fn wait_for_signal(&self, clock: &dyn Clock, timeout: Duration) -> Option<ReceivedSignal> {
        self.take_pending_signal().or_else(|| {
            self.wait_for_worker(clock, timeout);
            self.take_pending_signal()
        })
    }

    /// Returns the most urgent pending signal. `Stop` stays pending.
    fn take_pending_signal(&self) -> Option<ReceivedSignal> {
        if self.is_stop_requested.load(Ordering::SeqCst) {
            return Some(ReceivedSignal::Stop);
        }
        let take_flag = |signal: &ReceivedSignal| self.get_flag(*signal).swap(false, Ordering::SeqCst);
        [ReceivedSignal::Suspend, ReceivedSignal::Wake].into_iter().find(take_flag)
    }

    /// Waits until a worker notifies `wakeup_pipe` or `timeout` has elapsed. A signal also ends the wait, and stays
    /// pending for `wait_for_signal`.
    pub fn wait_for_worker(&self, clock: &dyn Clock, timeout: Duration) {
        clock.wait_for_wakeup(&self.wakeup_pipe, timeout);
        self.wakeup_pipe.clear();
    }

    /// Suspends this process, and returns once it has been continued.
    pub fn suspend_process(&self) {
        if let Err(error) = low_level::emulate_default_handler(SIGTSTP) {
            tracing::warn!("cannot suspend the process with SIGTSTP: {error}");
        }
    }
}
