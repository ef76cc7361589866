//! One run of genesis on the fake system, into which a test can inject a fault.
//!
//! A killed process unwinds out of each call to its clock, process table or host. Every transaction reads the clock,
//! so from the kill on it sends no input or signal and commits nothing, as if it had received SIGKILL.

use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use genesis::cli::{self, InjectedServices};
use genesis::driver::{Driver, PassSchedule, Paths, SchedulerExit};
use genesis::engine::Decision;
use genesis::facts::ProcessId;
use genesis::host::{HostError, Hosts};
use genesis::os::System;
use genesis::os::clock::Clock;
use genesis::os::signals::SignalListener;
use genesis::os::wakeup::WakeupPipe;
use jiff::Timestamp;

use super::FakeSystem;
use super::host::FakeHost;
use super::pane::ExitCause;
use super::state::{INIT_PID, ProcessSpec, SystemState};
use crate::support::CommandOutput;

/// The commands that reach the machine only through the injected services and the paths on their command line. The
/// others use the test process's own `HOME`, terminal or stdin.
const IN_PROCESS_COMMANDS: [&str; 11] =
    ["check", "do", "history", "log", "may-reap", "metrics", "pause", "resume", "rollout", "status", "tick"];
const HOST_LATENCY: Duration = Duration::from_millis(2);
const HOST_TIMEOUT: Duration = Duration::from_secs(5);

/// Each index counts from 0 within one genesis process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedFault {
    /// The process is killed after this many effects. An effect is a commit, a change to a file, a signal, or a host
    /// call that changes a pane.
    Kill { effect_count: usize },
    /// The process is killed after this one of the host calls that change a pane.
    KillAfterWrite { write_index: usize },
    /// This host call times out without an effect.
    LostRequest { call_index: usize },
    /// This one of the host calls that change a pane takes effect, and then times out.
    LostResponse { write_index: usize },
    /// This host call and all later ones time out without an effect.
    Outage { call_index: usize },
}

/// The payload with which a killed process unwinds.
struct ProcessKilled;

/// The number of changes to the fake system, and the path, inode and length of each file.
type EffectSnapshot = (u64, Vec<(PathBuf, u64, u64)>);

pub(super) struct GenesisProcess {
    pub system: FakeSystem,
    pub id: ProcessId,
    fault: Option<InjectedFault>,
    has_fault_occurred: AtomicBool,
    call_count: AtomicUsize,
    write_count: AtomicUsize,
    /// The number of effects so far, and the snapshot after the latest.
    effects: Mutex<(usize, EffectSnapshot)>,
    main_thread: ThreadId,
    /// While it unwinds, the main thread joins workers that may be asleep, so the clock must advance without it.
    is_main_thread_unregistered: AtomicBool,
}

impl FakeSystem {
    /// Runs `genesis ARGS` on the calling thread. Also returns whether the process reached the point of `fault`.
    pub fn run_genesis(&self, args: &[&str], fault: Option<InjectedFault>) -> (CommandOutput, bool) {
        assert!(IN_PROCESS_COMMANDS.contains(&args[0]), "`genesis {}` cannot run on the fake system", args[0]);
        let process = self.spawn_genesis_process(fault);
        let result = panic::catch_unwind(AssertUnwindSafe(|| {
            cli::run_with_services(&self.build_argv(args), build_services(&process))
        }));
        if process.is_main_thread_unregistered.load(Ordering::SeqCst) {
            self.clock.register_thread();
        }
        self.lock_state().exit_process(process.id.pid, ExitCause::Code(0));

        let command = format!("genesis {}", args.join(" "));
        let output = match result {
            _ if process.is_killed() => {
                CommandOutput { command, exit_code: None, stdout: String::new(), stderr: String::new() }
            }
            Ok(cli::CapturedOutput { exit_code, stdout, stderr }) => {
                CommandOutput { command, exit_code: Some(exit_code.into()), stdout, stderr }
            }
            Err(payload) => panic::resume_unwind(payload),
        };
        (output, process.has_fault_occurred.load(Ordering::SeqCst))
    }

    /// Runs the driver's scheduler, and stops it at the first pass after `max_duration`. Returns the time from the start
    /// to the end of each pass, and why the scheduler exited.
    pub fn run_schedule(&self, schedule: &PassSchedule, max_duration: Duration) -> (Vec<Duration>, SchedulerExit) {
        let process = self.spawn_genesis_process(None);
        let InjectedServices { system, create_hosts, compile_rules } = build_services(&process);
        let paths = Paths {
            rules: self.root.join("rules"),
            is_rules_path_explicit: true,
            state_directory: self.root.join("state"),
            socket: Some(self.root.join("tmux.sock")),
            system,
            injected_hosts: Some(create_hosts),
            compile_rules,
        };
        let started_at = self.clock.monotonic_now();
        let mut pass_times = Vec::new();
        let mut record_pass = |result: anyhow::Result<Decision>, _| {
            result?;
            let elapsed = self.clock.monotonic_now() - started_at;
            pass_times.push(elapsed);
            Ok(if elapsed < max_duration { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        let exit =
            Driver::open(&paths).unwrap().run_schedule_with_callback(schedule, &mut record_pass, &|| {}).unwrap();
        self.lock_state().exit_process(process.id.pid, ExitCause::Code(0));
        (pass_times, exit)
    }

    fn spawn_genesis_process(&self, fault: Option<InjectedFault>) -> Arc<GenesisProcess> {
        let id = self.begin_action().spawn_process(INIT_PID, None, ProcessSpec::from_argv(&["genesis"]));
        Arc::new(GenesisProcess {
            system: self.clone(),
            id,
            fault,
            has_fault_occurred: false.into(),
            call_count: 0.into(),
            write_count: 0.into(),
            effects: Mutex::new((0, if fault.is_some() { self.take_snapshot() } else { EffectSnapshot::default() })),
            main_thread: thread::current().id(),
            is_main_thread_unregistered: false.into(),
        })
    }

    fn build_argv(&self, args: &[&str]) -> Vec<String> {
        let paths = [("rules", "rules"), ("state", "state"), ("tmux-socket", "tmux.sock")];
        let path_flags = paths.map(|(flag, name)| format!("--{flag}={}", self.root.join(name).display()));
        ["genesis".into()].into_iter().chain(path_flags).chain(args.iter().map(ToString::to_string)).collect()
    }

    fn take_snapshot(&self) -> EffectSnapshot {
        let change_count = self.lock_state().change_count;
        // Another thread of genesis may remove a file during the walk.
        let entries =
            ["state", "home"].into_iter().flat_map(|name| walkdir::WalkDir::new(self.root.join(name))).flatten();
        let files = entries.filter(|entry| !entry.file_type().is_dir()).filter_map(|entry| {
            let metadata = entry.path().symlink_metadata().ok()?;
            Some((entry.into_path(), metadata.ino(), metadata.len()))
        });
        (change_count, files.collect())
    }
}

fn build_services(process: &Arc<GenesisProcess>) -> InjectedServices {
    let system = System {
        clock: process.clone(),
        processes: process.clone(),
        injected_signals: Some(Arc::new(SignalListener::new().unwrap())),
    };
    let process = Arc::clone(process);
    InjectedServices {
        system,
        create_hosts: Arc::new(move || Hosts::from_hosts(vec![Box::new(FakeHost(Arc::clone(&process)))])),
        compile_rules: super::rule_cache::compile_rules,
    }
}

impl GenesisProcess {
    fn is_killed(&self) -> bool {
        matches!(self.fault, Some(InjectedFault::Kill { .. } | InjectedFault::KillAfterWrite { .. }))
            && self.has_fault_occurred.load(Ordering::SeqCst)
    }

    /// Unwinds if the process has been killed, unless a destructor calls this while the thread already unwinds.
    pub fn unwind_if_killed(&self) {
        if !self.is_killed() {
            return;
        }
        if thread::current().id() == self.main_thread && !self.is_main_thread_unregistered.swap(true, Ordering::SeqCst)
        {
            self.system.clock.unregister_thread();
        }
        if !thread::panicking() {
            panic::resume_unwind(Box::new(ProcessKilled));
        }
    }

    /// Counts an effect if anything has changed since the previous call, and kills the process if its fault is due.
    fn check_kill_point(&self) {
        if let Some(InjectedFault::Kill { effect_count }) = self.fault
            && !self.is_killed()
        {
            let (count, previous_snapshot) = &mut *self.effects.lock().unwrap();
            let snapshot = self.system.take_snapshot();
            *count += usize::from(snapshot != *previous_snapshot);
            *previous_snapshot = snapshot;
            self.has_fault_occurred.fetch_or(*count >= effect_count, Ordering::SeqCst);
        }
        self.unwind_if_killed();
    }

    /// Applies `change` as one effect, with a kill point before and after it.
    pub fn apply_effect<T>(&self, change: impl FnOnce(&mut SystemState) -> T) -> T {
        self.check_kill_point();
        let mut state = self.system.lock_state();
        state.change_count += 1;
        let result = change(&mut state);
        drop(state);
        self.check_kill_point();
        result
    }

    /// Makes a host call that changes nothing.
    pub fn read_host<T>(&self, read: impl FnOnce(&mut SystemState) -> Result<T, HostError>) -> Result<T, HostError> {
        self.send_request()?;
        read(&mut self.system.lock_state())
    }

    /// Makes a host call that may change a pane.
    pub fn write_host<T>(&self, write: impl FnOnce(&mut SystemState) -> Result<T, HostError>) -> Result<T, HostError> {
        self.send_request()?;
        let result = self.apply_effect(write);
        let write_index = self.write_count.fetch_add(1, Ordering::SeqCst);
        if self.fault == Some(InjectedFault::KillAfterWrite { write_index }) {
            self.has_fault_occurred.store(true, Ordering::SeqCst);
            self.unwind_if_killed();
        }
        if self.fault == Some(InjectedFault::LostResponse { write_index }) {
            return Err(self.time_out());
        }
        result
    }

    fn send_request(&self) -> Result<(), HostError> {
        self.check_kill_point();
        self.sleep(HOST_LATENCY);
        let index = self.call_count.fetch_add(1, Ordering::SeqCst);
        match self.fault {
            Some(InjectedFault::LostRequest { call_index }) if index == call_index => Err(self.time_out()),
            Some(InjectedFault::Outage { call_index }) if index >= call_index => Err(self.time_out()),
            _ => Ok(()),
        }
    }

    fn time_out(&self) -> HostError {
        self.has_fault_occurred.store(true, Ordering::SeqCst);
        self.sleep(HOST_TIMEOUT);
        HostError("the host did not answer".into())
    }

    /// Calls `wait`, which blocks on the virtual clock and so needs a registered thread.
    fn block_on_clock(&self, wait: impl FnOnce(&dyn Clock)) {
        self.unwind_if_killed();
        let is_unregistered = thread::current().id() == self.main_thread
            && self.is_main_thread_unregistered.swap(false, Ordering::SeqCst);
        if is_unregistered {
            self.system.clock.register_thread();
        }
        wait(&*self.system.clock);
        self.unwind_if_killed();
    }
}

impl Clock for GenesisProcess {
    fn now(&self) -> Timestamp {
        self.check_kill_point();
        self.system.clock.now()
    }

    fn monotonic_now(&self) -> Instant {
        self.unwind_if_killed();
        self.system.clock.monotonic_now()
    }

    fn sleep(&self, duration: Duration) {
        self.block_on_clock(|clock| clock.sleep(duration));
    }

    fn wait_for_wakeup(&self, pipe: &WakeupPipe, timeout: Duration) {
        self.block_on_clock(|clock| clock.wait_for_wakeup(pipe, timeout));
    }

    fn register_thread(&self) {
        self.system.clock.register_thread();
    }

    fn unregister_thread(&self) {
        self.system.clock.unregister_thread();
    }
}
