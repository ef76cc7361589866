//! A fake Claude Code that starts in a millisecond and fails on request. Tests run it through a symlink named `claude`,
//! and control it as `model::protocol` describes.

mod model;
mod terminal;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use jiff::Timestamp;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use model::protocol::{self, FakeCommand};
use model::{ClientFlags, ClientProcess, ClientRuntime, FakeAgent, FakeScreen};
use terminal::RawTerminal;

/// The only argument of the child process that `FakeCommand::SpawnChild` starts.
const CHILD_FLAG: &str = "--as-child";

fn main() -> ExitCode {
    let argv: Vec<String> = std::env::args().collect();
    if argv[1..] == [CHILD_FLAG] {
        exec_child();
    }
    let flags = ClientFlags::parse();
    let signals = Signals::new([SIGTERM, SIGHUP, SIGINT, SIGWINCH]).unwrap();
    let process = ClientProcess {
        pid: std::process::id(),
        start_time: read_start_ticks(),
        argv,
        environment: std::env::vars().collect(),
        cwd: std::env::current_dir().unwrap(),
    };
    let agent = match FakeAgent::new(flags, process, Arc::new(ProcessRuntime)) {
        Ok(agent) => agent,
        Err(message) => {
            eprintln!("{message}");
            return ExitCode::FAILURE;
        }
    };
    std::env::set_current_dir(&agent.process.cwd).unwrap();
    // Truncate the command file, because pids are reused in a long run.
    let commands_path = protocol::get_commands_path(&agent.directory, agent.process.pid);
    std::fs::write(&commands_path, "").unwrap();
    EventLoop { agent, signals, commands_path, executed_command_count: 0, terminal: RawTerminal::open() }.run();
    ExitCode::SUCCESS
}

/// Replaces this process with a shell that has its own process session and ignores SIGTERM.
fn exec_child() -> ! {
    let directory = PathBuf::from(std::env::var_os(protocol::DIRECTORY_VARIABLE).unwrap());
    rustix::process::setsid().unwrap();
    let script = r#"trap '' TERM HUP; echo "{\"ChildStarted\":$$}" >> "$1"; while [ -d "$0" ]; do sleep 0.1; done"#;
    let error =
        Command::new("sh").args(["-c", script]).arg(&directory).arg(directory.join(protocol::EVENTS_FILE)).exec();
    panic!("cannot execute sh: {error}");
}

/// Reads the process start time, which is field 22 of `/proc/self/stat`. Returns `None` without `/proc`.
fn read_start_ticks() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

/// Passes keys, signals and the test's commands to the agent.
struct EventLoop {
    agent: FakeAgent,
    terminal: RawTerminal,
    signals: Signals,
    commands_path: PathBuf,
    executed_command_count: usize,
}

impl EventLoop {
    fn run(mut self) {
        let startup_lock = self.lock_event_log();
        self.agent.start();
        drop(startup_lock);
        while self.agent.directory.exists() && self.process_input().is_continue() {}
        let _shutdown_lock = self.lock_event_log();
        self.agent.shut_down();
        drop(self.terminal);
    }

    fn process_input(&mut self) -> ControlFlow<()> {
        // The commands are read first, so that keys and signals sent before a command are handled before it.
        let commands: Vec<FakeCommand> = protocol::read_rows(&self.commands_path);
        let has_new_commands = commands.len() > self.executed_command_count;
        let poll_interval = Duration::from_millis(if self.agent.config.polls_slowly { 1000 } else { 20 });
        let keys = self.terminal.read_keys(if has_new_commands { Duration::ZERO } else { poll_interval });
        for signal in self.signals.pending() {
            match signal {
                SIGWINCH => self.agent.draw_screen(),
                _ => self.agent.handle_signal(signal)?,
            }
        }
        let Some(keys) = keys else { return ControlFlow::Break(()) };
        let _lock = (!keys.is_empty() || has_new_commands).then(|| self.lock_event_log());
        self.agent.handle_keys(keys)?;
        for command in commands.into_iter().skip(self.executed_command_count) {
            self.agent.execute_command(command)?;
            self.executed_command_count += 1;
        }
        ControlFlow::Continue(())
    }

    fn lock_event_log(&self) -> Option<File> {
        let file = protocol::open_event_log_lock(&self.agent.directory)?;
        file.lock_shared().unwrap();
        Some(file)
    }
}

struct ProcessRuntime;

impl ClientRuntime for ProcessRuntime {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn draw_screen(&self, screen: &FakeScreen) {
        terminal::draw_screen(screen);
    }

    fn set_title(&self, title: &str) {
        terminal::write_output(&format!("\x1b]0;{title}\x07"));
    }

    fn spawn_child(&self) {
        // The symlink is resolved, because the child would otherwise be named `claude` too.
        let mut command = Command::new(std::env::current_exe().unwrap().canonicalize().unwrap());
        let mut child =
            command.arg(CHILD_FLAG).env("CLAUDECODE", "1").stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        std::thread::spawn(move || child.wait());
    }

    fn run_hook_command(&self, command: &str, payload: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).env("CLAUDE_PID", std::process::id().to_string());
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A hook need not read its input.
        if let Err(error) = child.stdin.take().unwrap().write_all(payload.as_bytes()) {
            assert_eq!(error.kind(), ErrorKind::BrokenPipe, "cannot write the payload of `{command}`");
        }
        child.wait_with_output().unwrap()
    }
}
