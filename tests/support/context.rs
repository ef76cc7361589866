//! An isolated environment for one test, with its own home, rules and state, and a tmux server or a fake system.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;

use super::fake_system::FakeSystem;
use super::timeouts::{ALL_TIMEOUTS, IO_TIMEOUTS, REAL_TIME_TIMEOUTS, format_long_timeouts};
use super::{AuditLog, ChildProcess, CommandOutput, PaneLauncher, TestTmuxServer, prerequisites, process};

/// Longer than the timeouts that `format_long_timeouts` sets. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_mins(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct TestContext {
    tmux: Option<TestTmuxServer>,
    pub(super) fake_system: Option<FakeSystem>,
    root: PathBuf,
    _directory: TempDir,
}

/// Kills the test's processes before their directory is removed. A pass started by a hook is not a descendant of the
/// tmux server, so it is killed separately.
impl Drop for TestContext {
    fn drop(&mut self) {
        if self.tmux.take().is_some() {
            poll_until(|| {
                let pids = self.list_background_passes();
                for pid in &pids {
                    process::kill_tree(*pid);
                }
                pids.is_empty()
            });
        }
    }
}

impl Default for TestContext {
    fn default() -> Self {
        Self::new()
    }
}

impl TestContext {
    /// Creates a context without tmux, for tests that start no session.
    pub fn new() -> Self {
        let directory = TempDir::with_prefix("genesis-").unwrap();
        let context = Self {
            tmux: None,
            fake_system: None,
            root: directory.path().canonicalize().unwrap(),
            _directory: directory,
        };
        for name in ["home", "rules", "project", "bin"] {
            context.create_directory(name);
        }
        // Hides any real client that is installed on this machine.
        symlink("/usr/bin/false", context.get_path("bin/claude")).unwrap();
        context
    }

    /// Creates a context with `ALL_TIMEOUTS` raised and a private tmux server, which starts with its first session.
    pub fn with_tmux() -> Self {
        let context = Self::with_built_in_timeouts();
        context.raise_timeouts();
        context
    }

    /// Raises `ALL_TIMEOUTS` in a file that every other user rule file overrides.
    pub fn raise_timeouts(&self) {
        self.write_rules("0-timeouts", &format_long_timeouts(ALL_TIMEOUTS));
    }

    /// Like `with_tmux`, with only `IO_TIMEOUTS` raised, for tests in which a recovery waits for a timeout to expire.
    pub fn with_built_in_recovery_timeouts() -> Self {
        let context = Self::with_built_in_timeouts();
        context.write_rules("0-timeouts", &format_long_timeouts(IO_TIMEOUTS));
        context
    }

    /// Like `with_tmux`, with no timeout raised. The benchmarks use this.
    pub fn with_built_in_timeouts() -> Self {
        let program = prerequisites::require(prerequisites::TMUX.clone());
        let mut context = Self::new();
        symlink(&program, context.get_path("bin/tmux")).unwrap();
        context.tmux = Some(context.create_tmux_server("tmux.sock"));
        context
    }

    /// Creates a tmux server at `socket`. A genesis process in its panes uses only that server.
    pub fn create_tmux_server(&self, socket: &str) -> TestTmuxServer {
        let server_variables = vec![("LANG", "C.UTF-8".into()), ("GENESIS_TMUX_SOCKET", self.get_path_string(socket))];
        TestTmuxServer::new(
            &prerequisites::TMUX.clone().unwrap(),
            self.get_path(socket),
            [self.build_cron_environment(), server_variables].concat(),
        )
    }

    /// Like `with_tmux`, with `toml` as a user rule file.
    pub fn with_rules(toml: &str) -> Self {
        let context = Self::with_tmux();
        context.write_rules("live", toml);
        context
    }

    /// Creates a context whose sessions and genesis commands run in this process on a virtual clock, with `toml` as a
    /// user rule file.
    pub fn with_fake_system(toml: &str) -> Self {
        let mut context = Self::new();
        context.fake_system = Some(FakeSystem::new(&context.root));
        symlink("/usr/bin/true", context.get_path("bin/genesis")).unwrap();
        // The desktop channel would use the test process's own display.
        let rules = format_long_timeouts(REAL_TIME_TIMEOUTS) + "notify.desktop.enabled = false";
        context.write_rules("0-fake-system", &rules);
        if !toml.is_empty() {
            context.write_rules("live", toml);
        }
        context
    }

    pub fn fake_system(&self) -> &FakeSystem {
        self.fake_system.as_ref().expect("this test needs TestContext::with_fake_system")
    }

    /// Returns the time on the clock that genesis and the fake clients use.
    pub fn now(&self) -> Timestamp {
        self.fake_system.as_ref().map_or_else(Timestamp::now, FakeSystem::now)
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.fake_system.as_ref().map_or_else(|| process::is_alive(pid), |system| system.is_alive(pid))
    }

    pub fn send_signal(&self, pid: u32, signal: process::Signal) {
        match &self.fake_system {
            Some(system) => system.send_signal(pid, signal),
            None => process::send_signal(pid, signal),
        }
    }

    pub fn tmux(&self) -> &TestTmuxServer {
        self.tmux.as_ref().expect("this test needs TestContext::with_tmux")
    }

    /// Returns a path in the context's root, which contains `home`, `rules`, `project` and, once genesis has created
    /// it, `state`.
    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.root.join(relative_path)
    }

    /// Like `get_path`, as a string for a command line.
    pub fn get_path_string(&self, relative_path: &str) -> String {
        self.get_path(relative_path).to_str().unwrap().to_owned()
    }

    pub fn create_directory(&self, relative_path: &str) -> PathBuf {
        fs::create_dir_all(self.get_path(relative_path)).unwrap();
        self.get_path(relative_path)
    }

    pub fn write_file(&self, relative_path: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.get_path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read_file(&self, relative_path: &str) -> String {
        fs::read_to_string(self.get_path(relative_path)).unwrap_or_else(|error| panic!("{relative_path}: {error}"))
    }

    /// Reads every file under the directory `relative_path`.
    pub fn read_files(&self, relative_path: &str) -> BTreeMap<PathBuf, String> {
        let entries = walkdir::WalkDir::new(self.get_path(relative_path)).into_iter().map(Result::unwrap);
        let read_entry = |path: PathBuf| (path.clone(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| read_entry(entry.into_path())).collect()
    }

    /// Writes the user's rule file `NAME.toml`.
    pub fn write_rules(&self, name: &str, toml: &str) -> PathBuf {
        self.write_file(&format!("rules/{name}.toml"), toml)
    }

    /// Builds a genesis command that runs in the context's root, with a minimal environment like cron's.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = self.build_program_command(env!("CARGO_BIN_EXE_genesis"));
        command.args(args);
        command
    }

    /// Like `build_command`, for another `program`.
    pub fn build_program_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear().envs(self.build_cron_environment());
        command
    }

    #[track_caller]
    pub fn run_genesis(&self, args: &[&str]) -> CommandOutput {
        match &self.fake_system {
            Some(system) => system.run_genesis(args, None).0,
            None => self.spawn_genesis(args).wait_with_output(),
        }
    }

    #[track_caller]
    pub fn run_genesis_with_stdin(&self, args: &[&str], stdin: &str) -> CommandOutput {
        ChildProcess::spawn(&mut self.build_command(args), stdin).wait_with_output()
    }

    /// Starts genesis without waiting for it.
    pub fn spawn_genesis(&self, args: &[&str]) -> ChildProcess {
        ChildProcess::spawn(&mut self.build_command(args), "")
    }

    #[track_caller]
    pub fn run_tick(&self) -> CommandOutput {
        self.run_genesis(&["tick"]).assert_success()
    }

    #[track_caller]
    pub fn read_audit(&self) -> AuditLog {
        AuditLog(parse_json_lines(&self.run_genesis(&["log", "--json"]).assert_success().stdout))
    }

    /// Returns the passes in `history --json`, newest first.
    pub fn read_history(&self) -> Vec<Value> {
        serde_json::from_value(self.run_genesis(&["history", "--json"]).assert_success().parse_json()).unwrap()
    }

    /// Returns the history entries of `session`, newest first.
    pub fn read_history_entries(&self, session: &str) -> Vec<Value> {
        let entries = self.read_history().into_iter().flat_map(|pass| pass["entries"].as_array().unwrap().clone());
        entries.filter(|entry| entry["session"] == session).collect()
    }

    /// Returns the facts of `session` in `status --json`, or null if it is not listed.
    pub fn read_facts(&self, session: &str) -> Value {
        let status = self.run_genesis(&["status", "--json"]).assert_success().parse_json();
        let sessions = status["sessions"].as_array().expect("status lists sessions");
        sessions.iter().find(|entry| entry["name"] == session).map(|entry| entry["facts"].clone()).unwrap_or_default()
    }

    /// Polls `condition` until it is true. On a timeout it fails the test, and prints the audit and the panes.
    #[track_caller]
    pub fn wait_until(&self, description: &str, condition: impl FnMut() -> bool) {
        let is_true = match &self.fake_system {
            Some(system) => system.poll_until(TIMEOUT, condition),
            None => poll_until(condition),
        };
        assert!(is_true, "timed out waiting until {description}\n{}", self.format_diagnostics());
    }

    #[track_caller]
    pub fn press_enter_until(&self, pane: &str, is_accepted: impl Fn() -> bool) {
        assert!(
            self.tmux().press_enter_until(pane, is_accepted),
            "the client did not accept Enter\n{}",
            self.format_diagnostics()
        );
    }

    /// Runs passes until `condition` is true.
    #[track_caller]
    pub fn tick_until(&self, description: &str, mut condition: impl FnMut() -> bool) {
        self.wait_until(description, || {
            self.run_tick();
            condition()
        });
    }

    /// Ticks until the audit has a row of `kind` for `session`.
    #[track_caller]
    pub fn tick_until_audited(&self, session: &str, kind: &str) {
        self.tick_until(&format!("{session} has a `{kind}` row"), || {
            self.read_audit().filter_by_session(session).has_kind(kind)
        });
    }

    /// Starts `argv` in a new session of tmux or the fake system through `launcher`, and returns the pane id.
    pub fn launch_session(&self, session: &str, launcher: PaneLauncher, cwd: &Path, argv: &[&str]) -> String {
        if let Some(system) = &self.fake_system {
            let assignments = argv.iter().skip(1).map_while(|arg| arg.split_once('=')).filter(|_| argv[0] == "env");
            let variables: Vec<_> = assignments.map(|(name, value)| (name, value.to_owned())).collect();
            let command = if argv[0] == "env" { &argv[1 + variables.len()..] } else { argv };
            let environment = self.build_cron_environment().into_iter().chain(variables);
            return system.start_session(
                session,
                launcher,
                cwd,
                command,
                environment.map(|(name, value)| (name.into(), value)).collect(),
            );
        }
        let line = shlex::try_join(argv.iter().copied()).unwrap();
        match launcher {
            PaneLauncher::Pane => self.tmux().start_session(session, cwd, argv),
            PaneLauncher::Shell => self.type_into_shell(session, cwd, &line),
            PaneLauncher::Script => {
                let script =
                    self.write_file(&format!("scripts/{session}.sh"), format!("{line}\necho finished\nread -r _\n"));
                self.tmux().start_session(session, cwd, &["sh", script.to_str().unwrap()])
            }
        }
    }

    /// Starts a session with an interactive shell that runs `line`, and returns the pane id.
    pub fn type_into_shell(&self, session: &str, cwd: &Path, line: &str) -> String {
        let pane = self.tmux().start_shell_session(session, cwd);
        // Until the shell prompts, the terminal is in canonical mode and would truncate a long line.
        self.wait_until("the shell prompts", || self.tmux().capture_screen(&pane).contains("bash"));
        self.tmux().submit_line(&pane, line);
        pane
    }

    /// Writes an executable shell script, and returns its path.
    pub fn write_script(&self, relative_path: &str, body: &str) -> String {
        // Another process copies the file. If a thread of this process forked while the file was open for writing,
        // executing it would fail with ETXTBSY.
        let source = self.write_file(&format!("{relative_path}.source"), format!("#!/bin/sh\n{body}\n"));
        CommandOutput::from_command(Command::new("install").arg(source).arg(self.get_path(relative_path)))
            .assert_success();
        self.get_path_string(relative_path)
    }

    /// Returns the `PATH` of the context's cron-like environment.
    pub fn build_system_path(&self) -> String {
        format!("{}:/usr/bin:/bin", self.get_path_string("bin"))
    }

    fn build_cron_environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("HOME", self.get_path_string("home")),
            ("PATH", self.build_system_path()),
            ("SHELL", "/bin/sh".into()),
            ("GENESIS_RULES", self.get_path_string("rules")),
            ("GENESIS_STATE", self.get_path_string("state")),
            ("GENESIS_TMUX_SOCKET", self.get_path_string("tmux.sock")),
        ]
    }

    pub fn format_diagnostics(&self) -> String {
        let log = self.run_genesis(&["log", "--json"]);
        let panes = match &self.fake_system {
            Some(system) => system.format_panes(),
            None => self.tmux.as_ref().map(TestTmuxServer::format_panes).unwrap_or_default(),
        };
        format!("--- audit\n{}{}{panes}", log.stdout, log.stderr)
    }
}

/// Polls `condition`, and returns whether it became true within `TIMEOUT`.
pub fn poll_until(mut condition: impl FnMut() -> bool) -> bool {
    let started_at = Instant::now();
    loop {
        let polled_at = Instant::now();
        if condition() {
            return true;
        }
        if started_at.elapsed() > TIMEOUT {
            return false;
        }
        // An expensive condition is polled less often, so that it does not starve the process that it waits for.
        let max_interval = (polled_at.elapsed() * 3).clamp(POLL_INTERVAL, POLL_INTERVAL * 5);
        std::thread::sleep((started_at.elapsed() / 4).clamp(Duration::from_millis(1), max_interval));
    }
}

/// Parses each complete line of `text` as JSON. A last line that is still being written is ignored.
pub fn parse_json_lines<T: serde::de::DeserializeOwned>(text: &str) -> Vec<T> {
    let complete_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    complete_lines.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}

/// Returns a path under `tests/fixtures`.
pub fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(relative_path)
}

/// Extracts the fenced code blocks in `language` from the Markdown `page`.
pub fn extract_code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}
