//! Triggers the passes for the session of a `genesis run`. They run in another process, so that their errors cannot
//! affect the terminal.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::facts::Time;
use crate::os::clock::Clock;
use crate::os::process::{self, ProcessEnvironment};
use crate::timer::PassTimer;

/// One failure is not enough to give up, because a busy database can fail a pass.
const MAX_FAILURE_COUNT: u32 = 3;

pub struct PassLauncher {
    socket: PathBuf,
    max_interval: Duration,
    clock: Arc<dyn Clock>,
    timer: PassTimer,
    /// Added to the environment of the process that runs the passes.
    environment: ProcessEnvironment,
    child: Option<Child>,
    /// Whether `child` has been signalled. It may have missed the signal while starting or exiting.
    was_woken: bool,
    failure_count: u32,
}

impl PassLauncher {
    pub fn new(socket: PathBuf, max_interval: Duration, clock: Arc<dyn Clock>) -> PassLauncher {
        let now = clock.monotonic_now();
        let mut timer = PassTimer::new(now);
        timer.record_delegated_pass(now, max_interval);
        PassLauncher {
            socket,
            max_interval,
            clock,
            timer,
            environment: ProcessEnvironment::new(),
            child: None,
            was_woken: false,
            failure_count: 0,
        }
    }

    pub fn set_environment(&mut self, environment: ProcessEnvironment) {
        self.environment = environment;
    }

    pub fn record_output(&mut self) {
        self.timer.record_output(self.clock.monotonic_now());
    }

    pub fn record_prompt(&mut self) {
        self.timer.record_prompt(self.clock.monotonic_now());
    }

    pub fn set_deadline(&mut self, deadline: Time) {
        self.timer.set_deadline(deadline, self.clock.now(), self.clock.monotonic_now());
    }

    /// Makes a pass due now, subject to the throttle only if passes are already running.
    pub fn schedule_early_pass(&mut self) {
        let now = self.clock.monotonic_now();
        if self.is_running() { self.timer.request_pass(now) } else { self.timer.force_pass(now) }
    }

    pub fn get_due_at(&self) -> Instant {
        self.timer.get_due_at().expect("`record_delegated_pass` always schedules the next pass")
    }

    /// Starts the process that runs the passes, or signals the running one. Returns whether one is running.
    pub fn request_pass(&mut self) -> bool {
        self.reap_child();
        self.timer.record_delegated_pass(self.clock.monotonic_now(), self.max_interval);
        self.was_woken =
            self.child.as_ref().is_some_and(|child| kill_process(Pid::from_child(child), Signal::USR1).is_ok());
        self.child = self.child.take().or_else(|| self.spawn_child());
        self.child.is_some()
    }

    pub fn reap_child(&mut self) {
        let Some(status) = self.child.as_mut().and_then(|child| child.try_wait().ok()?) else { return };
        let was_woken = std::mem::take(&mut self.was_woken);
        self.child = None;
        self.failure_count = if status.success() { 0 } else { self.failure_count + u32::from(!was_woken) };
        if was_woken || (1..MAX_FAILURE_COUNT).contains(&self.failure_count) {
            self.record_output();
        }
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    pub fn has_failed_repeatedly(&self) -> bool {
        self.failure_count >= MAX_FAILURE_COUNT
    }

    fn spawn_child(&self) -> Option<Child> {
        let mut command = Command::new(process::get_executable_path().ok()?);
        command.args(["attend", "--state"]).arg(self.socket.ancestors().nth(2)?).arg(&self.socket).process_group(0);
        command.envs(self.environment.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
    }
}

/// Starts a final pass, which observes that the session has ended.
impl Drop for PassLauncher {
    fn drop(&mut self) {
        self.spawn_child();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::protocol::{HeadlessRequest, HostRequest};
    use crate::os::clock::VirtualClock;

    #[test]
    fn deadline_request_advances_the_next_pass_of_a_relay_or_a_headless_run() {
        let clock: Arc<dyn Clock> = Arc::new(VirtualClock::new(Time::UNIX_EPOCH));
        // Dropping it would start a pass.
        let mut passes =
            std::mem::ManuallyDrop::new(PassLauncher::new(PathBuf::new(), Duration::from_secs(30), Arc::clone(&clock)));
        clock.sleep(Duration::from_hours(1));
        passes.timer.record_delegated_pass(clock.monotonic_now(), Duration::from_secs(30));
        let message = serde_json::to_string(&HostRequest::Deadline(clock.now() + Duration::from_secs(7))).unwrap();
        let Ok(HeadlessRequest::Deadline(deadline)) = serde_json::from_str(&message) else { panic!("{message}") };

        passes.set_deadline(deadline);

        assert_eq!((passes.get_due_at() - clock.monotonic_now()).as_secs(), 7);
    }
}
