//! The processes and panes of the fake system, and how signals, input and exits change them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clap::Parser;
use genesis::facts::{ProcessId, TerminalId};
use genesis::host::TerminalInput;
use genesis::os::clock::{Clock, VirtualClock};
use genesis::os::process::{ProcessStat, Signal};

use super::pane::{ExitCause, FakePane, RemainOnExit, encode_input};
use crate::support::PaneLauncher;
use crate::support::client_model::protocol::{FakeCommand, FakeEvent, log_event};
use crate::support::client_model::{ClientFlags, ClientProcess, FakeAgent};

/// Above the largest pid of Linux and macOS, so that no fake pid can name a real process.
const FIRST_PID: u32 = 5_000_000;
pub(super) const INIT_PID: u32 = 1;
/// The time from the start of `genesis launch` to its claim of the plan.
const LAUNCHER_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub(super) struct ProcessSpec {
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub cwd: PathBuf,
}

impl ProcessSpec {
    pub fn from_argv(argv: &[&str]) -> ProcessSpec {
        ProcessSpec { argv: argv.iter().map(ToString::to_string).collect(), ..ProcessSpec::default() }
    }

    fn get_program_name(&self) -> String {
        self.argv[0].rsplit('/').next().unwrap().into()
    }
}

enum FakeProgram {
    Client(Box<FakeAgent>),
    /// `genesis launch PLAN`, before it has claimed the plan.
    Launcher,
    /// A tool of the client, which ignores SIGTERM and SIGHUP.
    Tool,
    /// A program that does nothing until a signal terminates it.
    Idle,
}

pub(super) struct FakeProcess {
    pub stat: ProcessStat,
    pub spec: ProcessSpec,
    pub started_at: Instant,
    /// The id of the pane that is the process's controlling terminal.
    pub pane: Option<String>,
    program: FakeProgram,
    /// The signals that arrived while it was stopped.
    pending_signals: Vec<Signal>,
}

pub(super) struct SystemState {
    pub processes: BTreeMap<u32, FakeProcess>,
    pub panes: Vec<FakePane>,
    /// Like a tmux server, it starts with the first pane and exits with the last.
    pub server: Option<ProcessId>,
    /// The server's options for `Host::write_backup`.
    pub backups: BTreeMap<String, String>,
    /// Increases with every change that genesis causes.
    pub change_count: u64,
    pub socket: PathBuf,
    clock: Arc<VirtualClock>,
    next_pid: u32,
    next_pane_number: u32,
}

impl SystemState {
    pub fn new(clock: Arc<VirtualClock>, socket: PathBuf) -> SystemState {
        SystemState {
            processes: BTreeMap::new(),
            panes: Vec::new(),
            server: None,
            backups: BTreeMap::new(),
            change_count: 0,
            socket,
            clock,
            next_pid: FIRST_PID,
            next_pane_number: 0,
        }
    }

    pub fn find_pane(&mut self, id: &str) -> Option<&mut FakePane> {
        self.panes.iter_mut().find(|pane| pane.id == id)
    }

    #[track_caller]
    pub fn get_pane(&mut self, id: &str) -> &mut FakePane {
        self.find_pane(id).unwrap_or_else(|| panic!("pane {id} does not exist"))
    }

    pub fn get_terminal_id(&self, pane: &str) -> TerminalId {
        TerminalId { socket: self.socket.clone(), server: self.server.expect("a pane has a server"), id: pane.into() }
    }

    pub fn list_agent_pids(&self) -> Vec<u32> {
        self.select_pids(|process| matches!(process.program, FakeProgram::Client(_)))
    }

    pub fn select_pids(&self, predicate: impl Fn(&FakeProcess) -> bool) -> Vec<u32> {
        self.processes.values().filter(|process| predicate(process)).map(|process| process.stat.id.pid).collect()
    }

    fn get_process(&mut self, pid: u32) -> &mut FakeProcess {
        self.processes.get_mut(&pid).unwrap_or_else(|| panic!("process {pid} is not running"))
    }

    /// Starts an idle process that leads its own process group.
    pub fn spawn_process(&mut self, parent_pid: u32, pane: Option<&str>, spec: ProcessSpec) -> ProcessId {
        let id = ProcessId { pid: self.next_pid, start_time: self.next_pid.into() };
        self.next_pid += 1;
        let stat = ProcessStat {
            id,
            parent_pid,
            group_id: id.pid,
            name: spec.get_program_name(),
            is_sleeping: true,
            ..ProcessStat::default()
        };
        let process = FakeProcess {
            stat,
            spec,
            started_at: self.clock.monotonic_now(),
            pane: pane.map(String::from),
            program: FakeProgram::Idle,
            pending_signals: Vec::new(),
        };
        self.processes.insert(id.pid, process);
        id
    }

    /// Creates a dead pane in a new window of the session `session_name`, and returns its id.
    pub fn create_pane(&mut self, session_name: &str) -> String {
        if self.server.is_none() {
            self.server = Some(self.spawn_process(INIT_PID, None, ProcessSpec::from_argv(&["tmux"])));
            self.next_pane_number = 0;
        }
        let id = format!("%{}", self.next_pane_number);
        self.next_pane_number += 1;
        let session_panes = self.panes.iter().filter(|pane| pane.session_name == session_name);
        let window_index = session_panes.map(|pane| pane.window_index + 1).max().unwrap_or(0);
        self.panes.push(FakePane::new(id.clone(), session_name, window_index, &self.clock));
        id
    }

    pub fn start_session(&mut self, name: &str, launcher: PaneLauncher, spec: ProcessSpec) -> String {
        let pane = self.create_pane(name);
        let root_spec = match launcher {
            PaneLauncher::Pane => spec.clone(),
            PaneLauncher::Shell => ProcessSpec::from_argv(&["bash", "--noprofile", "--norc"]),
            PaneLauncher::Script => ProcessSpec::from_argv(&["sh", "start.sh"]),
        };
        let root_pid = self.spawn_root_process(&pane, root_spec);
        let pid = match launcher {
            PaneLauncher::Pane => root_pid,
            PaneLauncher::Shell | PaneLauncher::Script => self.spawn_process(root_pid, Some(&pane), spec.clone()).pid,
        };
        // Only an interactive shell gives its child a process group.
        let group_id = if launcher == PaneLauncher::Shell { pid } else { root_pid };
        self.get_process(pid).stat.group_id = group_id;
        self.get_pane(&pane).foreground_group = group_id;
        self.exec_program(pid, spec);
        pane
    }

    /// Starts `genesis launch PLAN` in the dead pane `pane_id`.
    pub fn start_launcher(&mut self, pane_id: &str, argv: Vec<String>) {
        let pid = self.spawn_root_process(pane_id, ProcessSpec { argv, ..ProcessSpec::default() });
        self.get_process(pid).program = FakeProgram::Launcher;
    }

    fn spawn_root_process(&mut self, pane_id: &str, spec: ProcessSpec) -> u32 {
        let pid = self.spawn_process(self.get_terminal_id(pane_id).server.pid, Some(pane_id), spec).pid;
        self.get_process(pid).stat.is_session_leader = true;
        let pane = self.get_pane(pane_id);
        pane.root_pid = pid;
        pane.foreground_group = pid;
        pane.exit_cause = None;
        pane.runtime.replace_screen(String::new());
        pid
    }

    /// Lets each launcher whose `LAUNCHER_DELAY` has elapsed claim its plan, with genesis's own code.
    pub fn run_due_launchers(&mut self) {
        let now = self.clock.monotonic_now();
        let is_due = |process: &FakeProcess| {
            matches!(process.program, FakeProgram::Launcher) && process.started_at + LAUNCHER_DELAY <= now
        };
        for pid in self.select_pids(is_due) {
            let launcher = &self.processes[&pid];
            let plan = Path::new(launcher.spec.argv.last().unwrap());
            match genesis::act::claim_plan(plan, launcher.stat.id) {
                Ok(claimed) => self.exec_program(pid, convert_command(&claimed.command)),
                Err(error) => self.exit_with_error(pid, format!("{error:#}")),
            }
        }
    }

    /// Replaces the program of the process `pid`, which must be in a pane.
    fn exec_program(&mut self, pid: u32, mut spec: ProcessSpec) {
        let pane_id = self.get_process(pid).pane.clone().unwrap();
        let server_pid = self.get_terminal_id(&pane_id).server.pid;
        spec.environment.insert("TMUX".into(), format!("{},{server_pid},0", self.socket.display()));
        spec.environment.insert("TMUX_PANE".into(), pane_id.clone());
        let runtime = Arc::clone(&self.get_pane(&pane_id).runtime);
        let process = self.get_process(pid);
        process.stat.name = spec.get_program_name();
        process.stat.image_id += 1;
        process.spec = spec.clone();
        process.program = FakeProgram::Idle;
        if process.stat.name != "claude" {
            return;
        }
        let ProcessSpec { argv, environment, cwd } = spec;
        let flags = ClientFlags::try_parse_from(&argv).map_err(|error| error.to_string());
        let client_process =
            ClientProcess { pid, start_time: Some(process.stat.id.start_time), argv, environment, cwd };
        match flags.and_then(|flags| FakeAgent::new(flags, client_process, runtime)) {
            Ok(mut agent) => {
                agent.start();
                process.spec.cwd.clone_from(&agent.process.cwd);
                process.program = FakeProgram::Client(Box::new(agent));
            }
            Err(message) => self.exit_with_error(pid, message),
        }
    }

    pub fn execute_command(&mut self, pid: u32, command: FakeCommand) {
        self.update_agent(pid, |agent| agent.execute_command(command));
    }

    /// Calls `update` on the client in the process `pid`, and then exits the process or starts children as it asks.
    fn update_agent(&mut self, pid: u32, update: impl FnOnce(&mut FakeAgent) -> ControlFlow<()>) {
        let process = self.get_process(pid);
        let FakeProgram::Client(agent) = &mut process.program else { panic!("process {pid} is not a fake client") };
        let is_exiting = update(agent).is_break();
        if is_exiting {
            agent.shut_down();
        }
        let directory = agent.directory.clone();
        let mut tool_spec =
            ProcessSpec { argv: ["sh", "-c", "make; make test"].map(String::from).into(), ..process.spec.clone() };
        tool_spec.environment.insert("CLAUDECODE".into(), "1".into());
        if let Some(runtime) = self.find_runtime(pid) {
            for _ in 0..runtime.requested_child_count.swap(0, Ordering::Relaxed) {
                let tool_pid = self.spawn_process(pid, None, tool_spec.clone()).pid;
                let tool = self.get_process(tool_pid);
                tool.stat.is_session_leader = true;
                tool.program = FakeProgram::Tool;
                log_event(&directory, &FakeEvent::ChildStarted(tool_pid));
            }
            if is_exiting {
                // The client leaves the alternate screen.
                runtime.replace_screen(String::new());
            }
        }
        if is_exiting {
            self.exit_process(pid, ExitCause::Code(0));
        }
    }

    /// Returns `None` if the pane of the process `pid` has been closed.
    fn find_runtime(&mut self, pid: u32) -> Option<Arc<super::pane::PaneRuntime>> {
        let pane_id = self.get_process(pid).pane.clone()?;
        Some(Arc::clone(&self.find_pane(&pane_id)?.runtime))
    }

    pub fn send_input(&mut self, pane_id: &str, input: &TerminalInput) {
        for bytes in encode_input(input) {
            self.write_input(pane_id, bytes);
        }
    }

    pub fn write_input(&mut self, pane_id: &str, bytes: Vec<u8>) {
        // An earlier key may have made the agent exit, which closes its pane.
        let Some(pane) = self.find_pane(pane_id) else { return };
        let foreground_group = pane.foreground_group;
        let reader =
            self.list_agent_pids().into_iter().find(|pid| self.processes[pid].stat.group_id == foreground_group);
        match reader {
            None => self.get_pane(pane_id).stray_input += &String::from_utf8_lossy(&bytes),
            Some(pid) if self.processes[&pid].stat.is_stopped => self.get_pane(pane_id).pending_input.push(bytes),
            Some(pid) => {
                let keys = self.get_pane(pane_id).decoder.decode_keys(&bytes);
                self.update_agent(pid, |agent| agent.handle_keys(keys));
            }
        }
    }

    /// Has no effect if the process `pid` has exited.
    pub fn send_signal(&mut self, pid: u32, signal: Signal) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match (signal, &process.program) {
            (Signal::KILL, _) => self.exit_process(pid, ExitCause::Signal(signal.as_raw())),
            (Signal::STOP, _) => process.stat.is_stopped = true,
            (Signal::CONT, _) => self.continue_process(pid),
            _ if process.stat.is_stopped => process.pending_signals.push(signal),
            (Signal::TERM | Signal::HUP | Signal::INT, FakeProgram::Client(_)) => {
                self.update_agent(pid, |agent| agent.handle_signal(signal.as_raw()));
            }
            (Signal::TERM | Signal::HUP, FakeProgram::Tool) => {}
            _ => self.exit_process(pid, ExitCause::Signal(signal.as_raw())),
        }
    }

    fn continue_process(&mut self, pid: u32) {
        let process = self.get_process(pid);
        process.stat.is_stopped = false;
        let pane_id = process.pane.clone().unwrap_or_default();
        for signal in std::mem::take(&mut process.pending_signals) {
            self.send_signal(pid, signal);
        }
        let pending_input = self.find_pane(&pane_id).map(|pane| std::mem::take(&mut pane.pending_input));
        for bytes in pending_input.unwrap_or_default() {
            self.write_input(&pane_id, bytes);
        }
    }

    fn exit_with_error(&mut self, pid: u32, message: String) {
        if let Some(runtime) = self.find_runtime(pid) {
            runtime.replace_screen(message);
        }
        self.exit_process(pid, ExitCause::Code(1));
    }

    pub fn exit_process(&mut self, pid: u32, cause: ExitCause) {
        let Some(process) = self.processes.remove(&pid) else { return };
        for child in self.processes.values_mut().filter(|child| child.stat.parent_pid == pid) {
            child.stat.parent_pid = INIT_PID;
        }
        let Some(pane) = process.pane.as_ref().and_then(|pane_id| self.find_pane(pane_id)) else { return };
        pane.pending_input.clear();
        if pane.root_pid != pid {
            pane.foreground_group = pane.root_pid;
            return;
        }
        pane.exit_cause = Some(cause);
        let pane_id = pane.id.clone();
        match (pane.remain_on_exit, cause) {
            (RemainOnExit::Off, _) | (RemainOnExit::Failed, ExitCause::Code(0)) => self.close_pane(&pane_id),
            _ => self.hang_up(&pane_id),
        }
    }

    pub fn close_pane(&mut self, pane_id: &str) {
        self.panes.retain(|pane| pane.id != pane_id);
        self.hang_up(pane_id);
        if self.panes.is_empty()
            && let Some(server) = self.server.take()
        {
            self.backups.clear();
            self.exit_process(server.pid, ExitCause::Code(0));
        }
    }

    /// Sends SIGHUP to the processes whose terminal is `pane_id`, and detaches them from it.
    fn hang_up(&mut self, pane_id: &str) {
        for pid in self.select_pids(|process| process.pane.as_deref() == Some(pane_id)) {
            self.get_process(pid).pane = None;
            self.send_signal(pid, Signal::HUP);
        }
    }
}

/// `Command` does not expose its `arg0`, so the program's file name is used, as for a program found on `PATH`.
fn convert_command(command: &std::process::Command) -> ProcessSpec {
    let to_string = |text: &OsStr| text.to_str().expect("the fake system has only UTF-8 arguments").to_owned();
    let program_name = Path::new(command.get_program()).file_name().unwrap();
    ProcessSpec {
        argv: std::iter::once(program_name).chain(command.get_args()).map(to_string).collect(),
        environment: command
            .get_envs()
            .filter_map(|(name, value)| Some((to_string(name), to_string(value?))))
            .collect(),
        cwd: command.get_current_dir().expect("a launch has a working directory").into(),
    }
}
