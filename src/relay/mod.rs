//! The `genesis run` process between the user's terminal and the agent's pseudo-terminal.
//!
//! It forwards bytes, maintains a model of the screen, and serves the requests of `host::run`. It opens neither the
//! rules nor the database.

mod agent;
mod console;
mod keyboard;
mod leader;
mod output;
mod requests;
mod screen;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::PollFlags;
use rustix::process::{Signal, kill_current_process_group};
use rustix::stdio::stdin;

use agent::PtyAgent;
use console::Console;
use keyboard::InputMultiplexer;
pub use leader::run_session_leader;
use output::OutputQueue;
use screen::{ScreenModel, ScreenSize};

use crate::facts::{JobId, TerminalId, Time};
use crate::host::protocol::TerminalClaim;
use crate::host::protocol::{HostRequest, HostResponse};
use crate::host::run::{PassLauncher, RunEvents, TERMINATING_SIGNALS};
use crate::os::clock::Clock;

/// An agent that stops within this time after a key is assumed to have been suspended by that key.
const MAX_SUSPEND_DELAY: Duration = Duration::from_secs(5);
/// If a restart takes longer than this, `RESTART_PENDING_MESSAGE` is printed.
const RESTART_MESSAGE_DELAY: Duration = Duration::from_secs(2);
const RESTART_PENDING_MESSAGE: &str =
    "\r\ngenesis: the agent has died, and is to be started again. Ctrl-C gives up on it.\r\n";
const RESTART_CANCELLED_MESSAGE: &str = "genesis: the restart was cancelled. `genesis log` shows the reason.\r\n";
const CTRL_C: u8 = 3;
/// With this much input queued, the user's terminal is not read.
const MAX_INPUT_QUEUE_BYTES: usize = 1 << 20;
/// With this much output pending, the agent's is not read, so it blocks as it would on the terminal itself.
const MAX_PENDING_BYTES: usize = 64 << 10;
/// The limit after a terminating signal, so that an agent that prints while it shuts down can exit.
const MAX_PENDING_BYTES_AFTER_SIGNAL: usize = 4 << 20;
/// How long pending output delays a suspension, or the exit after a terminating signal.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Relay {
    clock: Arc<dyn Clock>,
    terminal: TerminalId,
    name: String,
    console: Console,
    output: OutputQueue,
    /// Declared before `passes` so that it is dropped first, and the final pass finds the socket removed.
    events: RunEvents<HostRequest, HostResponse>,
    passes: PassLauncher,
    agent: PtyAgent,
    /// Set once the agent has exited.
    agent_exit: Option<AgentExit>,
    screen: ScreenModel,
    keyboard: InputMultiplexer,
    output_at: Time,
    key_at: Option<Time>,
    owner: Option<TerminalClaim>,
    /// The job id and the position of the last input sent under a claim.
    last_sent: Option<(JobId, u32)>,
    is_exiting: bool,
    has_hung_up: bool,
    /// A terminating signal has been forwarded to the agent.
    is_signalled: bool,
    may_be_stopped: bool,
}

struct AgentExit {
    status: u8,
    last_screen: String,
    message_due_at: Option<Instant>,
}

/// Runs `command` until its session ends, and returns the exit status of the last agent process.
pub fn run_relay(
    clock: Arc<dyn Clock>,
    terminal: TerminalId,
    name: &str,
    interval: Duration,
    scrollback_rows: usize,
    command: &[OsString],
) -> Result<u8> {
    // A panic message from the screen model would corrupt the agent's screen.
    crate::os::panic::silence_panics();
    let signals =
        [&TERMINATING_SIGNALS[..], &[Signal::CHILD, Signal::WINCH, Signal::CONT, leader::SUSPENDED_SIGNAL]].concat();
    let console = Console::open()?;
    let events = RunEvents::new(terminal.socket.clone(), &signals, Arc::clone(&clock))?;
    // The agent runs even without the socket, and each pass retries the bind.
    if let Err(error) = events.ensure_listening() {
        tracing::warn!("cannot bind {}: {error}", terminal.socket.display());
    }
    let output = OutputQueue::new()?;
    console.enable_raw_mode();
    let agent = PtyAgent::spawn(command, &console, &terminal.socket)?;
    Relay {
        passes: PassLauncher::new(terminal.socket.clone(), interval, Arc::clone(&clock)),
        screen: ScreenModel::new(get_screen_size(&console), scrollback_rows),
        terminal,
        name: name.into(),
        console,
        output,
        events,
        agent,
        agent_exit: None,
        keyboard: InputMultiplexer::default(),
        output_at: clock.now(),
        clock,
        key_at: None,
        owner: None,
        last_sent: None,
        is_exiting: false,
        has_hung_up: false,
        is_signalled: false,
        may_be_stopped: false,
    }
    .run_event_loop()
}

fn get_screen_size(console: &Console) -> ScreenSize {
    let size = console.get_size();
    ScreenSize::new(size.ws_col, size.ws_row)
}

impl Relay {
    fn run_event_loop(mut self) -> Result<u8> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let write_flags = if self.keyboard.queue.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            let is_output_full = self.is_output_full();
            let agent_events = if is_output_full { write_flags } else { PollFlags::IN | write_flags };
            let is_agent_polled = self.agent_exit.is_none() && !self.agent.is_closed && !agent_events.is_empty();
            let is_flushing = self.is_exiting && self.agent_exit.is_some();
            let files = [
                (!self.has_hung_up && self.keyboard.queue.len() < MAX_INPUT_QUEUE_BYTES)
                    .then_some((stdin(), PollFlags::IN)),
                is_agent_polled.then(|| (self.agent.pty.as_fd(), agent_events)),
                (is_output_full || is_flushing).then(|| (self.output.get_progress_fd(), PollFlags::IN)),
            ];
            let timers = self
                .keyboard
                .deferred_until
                .into_iter()
                .chain(self.agent_exit.as_ref().and_then(|exit| exit.message_due_at));
            let ([has_input, has_output, has_progress], has_events) =
                self.events.wait_for_readiness(files, timers.fold(self.passes.get_due_at(), Instant::min));
            if has_progress {
                self.output.clear_progress();
            }
            if has_input {
                self.forward_input(&mut buffer);
            }
            if has_output {
                self.forward_output(&mut buffer);
            }
            if has_events {
                for signal in self.events.take_signals() {
                    self.handle_signal(signal, &mut buffer);
                }
                while let Some((request, send_response)) = self.events.take_request() {
                    send_response(self.handle_request(request));
                }
            }
            self.handle_timers(self.clock.monotonic_now());
            self.agent.write_input(&mut self.keyboard.queue);
            let may_exit = self.is_exiting && (self.is_signalled || self.output.get_pending_bytes() == 0);
            if let Some(exit) = self.agent_exit.as_ref().filter(|_| may_exit) {
                self.flush_output();
                return Ok(exit.status);
            }
        }
    }

    fn is_output_full(&self) -> bool {
        let limit = if self.is_signalled { MAX_PENDING_BYTES_AFTER_SIGNAL } else { MAX_PENDING_BYTES };
        self.output.get_pending_bytes() >= limit
    }

    fn flush_output(&self) {
        self.clock.wait_until(FLUSH_TIMEOUT, || self.output.get_pending_bytes() == 0);
    }

    fn forward_input(&mut self, buffer: &mut [u8]) {
        let Some(bytes) = self.console.read_input(buffer) else {
            self.has_hung_up = true;
            return self.start_shutdown(Signal::HUP);
        };
        if self.keyboard.forward_user_input(bytes, self.clock.monotonic_now()) {
            self.key_at = Some(self.clock.now());
            if bytes.contains(&b'\r') {
                self.passes.record_prompt();
            }
            // If another process has stopped the agent, the user's terminal would otherwise be unresponsive.
            if std::mem::take(&mut self.may_be_stopped) && self.agent.is_stopped() {
                self.keyboard.clear();
                return self.suspend_relay(buffer);
            }
        }
        if self.agent_exit.is_some() {
            self.is_exiting |= bytes.contains(&CTRL_C);
            self.keyboard.clear();
        }
    }

    /// Forwards one read of the agent's output. Returns whether there was any.
    fn forward_output(&mut self, buffer: &mut [u8]) -> bool {
        let bytes = self.agent.read_output(buffer);
        if !bytes.is_empty() {
            self.output.push(bytes);
            self.screen.process_output(bytes);
            self.passes.record_output();
            self.output_at = self.clock.now();
        }
        !bytes.is_empty()
    }

    /// Forwards the output that the agent has written so far. The read count is bounded, because an orphaned child may
    /// write indefinitely.
    fn drain_output(&mut self, buffer: &mut [u8]) {
        const MAX_READ_COUNT: usize = 256;
        for _ in 0..MAX_READ_COUNT {
            if !self.forward_output(buffer) {
                break;
            }
        }
    }

    fn handle_timers(&mut self, now: Instant) {
        self.keyboard.flush_deferred_keys_if_due(now);
        if self.passes.get_due_at() <= now {
            let is_pass_requested = self.events.ensure_listening().is_ok() && self.passes.request_pass();
            self.is_exiting |= !is_pass_requested && self.agent_exit.is_some();
        }
        if self.agent_exit.as_mut().and_then(|exit| exit.message_due_at.take_if(|due_at| *due_at <= now)).is_some() {
            self.output.push(RESTART_PENDING_MESSAGE.as_bytes());
        }
    }

    fn handle_signal(&mut self, signal: Signal, buffer: &mut [u8]) {
        match signal {
            Signal::CHILD => {
                self.passes.reap_child();
                if let Some(status) = self.agent.poll_exit_status().filter(|_| self.agent_exit.is_none()) {
                    self.drain_output(buffer);
                    self.handle_agent_exit(status);
                }
                if self.agent_exit.is_some() {
                    // A pass of another process may decide whether the agent is restarted, so this one keeps checking.
                    self.passes.record_output();
                }
                // If the passes keep failing, nothing will restart the agent.
                self.is_exiting |=
                    self.passes.has_failed_repeatedly() && self.agent_exit.is_some() && self.owner.is_none();
            }
            Signal::WINCH => self.handle_resize(),
            Signal::CONT => {
                self.console.enable_raw_mode();
                self.handle_resize();
            }
            leader::SUSPENDED_SIGNAL if self.keyboard.had_key_within(MAX_SUSPEND_DELAY, self.clock.monotonic_now()) => {
                self.suspend_relay(buffer)
            }
            leader::SUSPENDED_SIGNAL => self.may_be_stopped = true,
            _ if TERMINATING_SIGNALS.contains(&signal) => self.start_shutdown(signal),
            _ => {}
        }
    }

    fn suspend_relay(&mut self, buffer: &mut [u8]) {
        self.drain_output(buffer);
        self.flush_output();
        self.console.restore_mode();
        // The call returns after `fg`, or immediately if there is no shell with job control.
        if let Err(error) = kill_current_process_group(Signal::TSTP) {
            tracing::warn!("cannot suspend the relay with SIGTSTP: {error:#}");
        }
        self.handle_signal(Signal::CONT, buffer);
        self.agent.send_signal(Signal::CONT);
    }

    fn start_shutdown(&mut self, signal: Signal) {
        self.is_exiting = true;
        self.is_signalled = true;
        self.agent.send_signal(signal);
        self.agent.send_signal(Signal::CONT);
    }

    fn handle_resize(&mut self) {
        self.screen.resize(get_screen_size(&self.console));
        self.agent.resize_pty(&self.console);
    }

    fn handle_agent_exit(&mut self, status: u8) {
        let last_screen = self.screen.capture();
        if status > 128 || self.screen.has_disruptive_modes() {
            self.output.push((self.screen.build_reset_sequence() + "\r\n").as_bytes());
        }
        self.agent_exit = Some(AgentExit {
            status,
            last_screen,
            message_due_at: Some(self.clock.monotonic_now() + RESTART_MESSAGE_DELAY),
        });
        self.keyboard.clear();
        self.is_exiting |= status == 0 && self.owner.is_none();
        self.passes.schedule_early_pass();
    }
}
