//! An in-process replacement for tmux, the process table and the clock. genesis's own commands run against it with a
//! real database and real files, and the fake client's model runs in its panes. No timeout takes real time.
//!
//! It has no hooks, relays or headless runs, and only one genesis process runs at a time.

mod genesis_process;
mod host;
mod pane;
mod process_table;
mod rule_cache;
mod state;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use genesis::host::TerminalInput;
use genesis::os::clock::{Clock, VirtualClock};
use genesis::os::process::Signal;
pub use genesis_process::InjectedFault;
use jiff::Timestamp;
pub use pane::{FakePane, RemainOnExit};
use state::{ProcessSpec, SystemState};

use super::{FakeCommand, PaneLauncher};

/// The virtual time that passes before each action of a test, so that no two of them have the same timestamp.
const ACTION_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct FakeSystem {
    /// The root directory of the test's context.
    root: PathBuf,
    clock: Arc<VirtualClock>,
    state: Arc<Mutex<SystemState>>,
}

impl FakeSystem {
    pub(super) fn new(root: &Path) -> FakeSystem {
        let clock = Arc::new(VirtualClock::new(Timestamp::now()));
        let state = SystemState::new(Arc::clone(&clock), root.join("tmux.sock"));
        FakeSystem { root: root.into(), clock, state: Arc::new(Mutex::new(state)) }
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn advance_clock(&self, duration: Duration) {
        self.clock.sleep(duration);
    }

    /// Polls `condition` on the virtual clock, and returns whether it became true within `timeout`.
    pub(super) fn poll_until(&self, timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let started_at = self.clock.monotonic_now();
        loop {
            // A launcher that is due starts its agent when the state is locked.
            drop(self.lock_state());
            if condition() {
                return true;
            }
            let elapsed = self.clock.monotonic_now() - started_at;
            if elapsed > timeout {
                return false;
            }
            // A poll often runs a pass, which costs real time, so the interval grows quickly.
            self.advance_clock((elapsed / 2).max(Duration::from_millis(250)));
        }
    }

    /// Starts `argv` in a new session through `launcher`, and returns the pane id. A program named `claude` is the fake
    /// client, and any other program only waits.
    pub fn start_session(
        &self,
        name: &str,
        launcher: PaneLauncher,
        cwd: &Path,
        argv: &[&str],
        environment: BTreeMap<String, String>,
    ) -> String {
        let argv = argv.iter().map(ToString::to_string).collect();
        self.begin_action().start_session(name, launcher, ProcessSpec { argv, environment, cwd: cwd.into() })
    }

    /// Starts a session without an agent, which keeps the server running after the other panes have closed.
    pub fn start_idle_session(&self, name: &str) -> String {
        self.start_session(name, PaneLauncher::Pane, &self.root, &["cat"], BTreeMap::new())
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.lock_state().processes.contains_key(&pid)
    }

    pub fn send_signal(&self, pid: u32, signal: Signal) {
        self.begin_action().send_signal(pid, signal);
    }

    pub(super) fn send_command(&self, pid: u32, command: FakeCommand) {
        self.begin_action().execute_command(pid, command);
    }

    pub fn type_text(&self, pane: &str, text: &str) {
        self.begin_action().write_input(pane, text.into());
    }

    /// Presses the key that tmux calls `key`, such as `Enter` or `C-u`.
    pub fn press_key(&self, pane: &str, key: &str) {
        self.begin_action().send_input(pane, &TerminalInput::Keys(&[key]));
    }

    /// Returns the text of the pane's screen, without styles.
    pub fn capture_screen(&self, pane: &str) -> String {
        self.inspect_pane(pane, FakePane::capture_plain_text)
    }

    pub fn inspect_pane<T>(&self, pane: &str, read: impl FnOnce(&FakePane) -> T) -> T {
        read(self.lock_state().get_pane(pane))
    }

    /// Changes a pane's settings, as a user's tmux command would.
    pub fn update_pane(&self, pane: &str, update: impl FnOnce(&mut FakePane)) {
        update(self.begin_action().get_pane(pane));
    }

    pub fn list_panes(&self) -> Vec<String> {
        self.lock_state().panes.iter().map(|pane| pane.id.clone()).collect()
    }

    pub fn close_pane(&self, pane: &str) {
        self.begin_action().close_pane(pane);
    }

    /// Lists the pids of the fake clients that are running.
    pub fn list_agent_pids(&self) -> Vec<u32> {
        self.lock_state().list_agent_pids()
    }

    /// Formats every pane's screen, for a failing test to print.
    pub(super) fn format_panes(&self) -> String {
        let format_pane = |pane: &FakePane| {
            format!("--- pane {} {}\n{}\n", pane.id, pane.session_name, pane.capture_plain_text().trim_end())
        };
        self.lock_state().panes.iter().map(format_pane).collect()
    }

    fn begin_action(&self) -> MutexGuard<'_, SystemState> {
        self.advance_clock(ACTION_INTERVAL);
        self.lock_state()
    }

    /// Locks the state, after bringing it up to the clock's time.
    fn lock_state(&self) -> MutexGuard<'_, SystemState> {
        let mut state = self.state.lock().expect("the fake system has panicked");
        state.run_due_launchers();
        state
    }
}
