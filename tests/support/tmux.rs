//! A private tmux server. It starts with its first session, and is killed on drop with all its descendants.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{CommandOutput, process};

/// The kind of parent process that starts the agent in its pane.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PaneLauncher {
    Pane,
    Shell,
    Script,
}

pub struct TestTmuxServer {
    program: PathBuf,
    pub socket: PathBuf,
    /// The complete environment of the server, which its panes inherit.
    environment: Vec<(&'static str, String)>,
}

impl TestTmuxServer {
    pub(super) fn new(program: &Path, socket: PathBuf, environment: Vec<(&'static str, String)>) -> Self {
        Self { program: program.to_owned(), socket, environment }
    }

    /// Runs a tmux command that must succeed, and returns its stdout without trailing newlines.
    #[track_caller]
    pub fn run_command(&self, args: &[&str]) -> String {
        CommandOutput::from_command(&mut self.build_command(args))
            .assert_success()
            .stdout
            .trim_end_matches('\n')
            .to_owned()
    }

    /// Starts a session with `argv` as its pane's root process, and returns the pane id.
    pub fn start_session(&self, name: &str, directory: &Path, argv: &[&str]) -> String {
        let new_session =
            ["new-session", "-dP", "-F#{pane_id}", "-x100", "-y40", "-s", name, "-c", directory.to_str().unwrap()];
        // `env` is prepended because tmux would pass a single argument to a shell.
        self.run_command(&[&new_session[..], &["env"], argv].concat())
    }

    /// Starts a session with an interactive shell, and returns the pane id.
    pub fn start_shell_session(&self, name: &str, directory: &Path) -> String {
        self.start_session(name, directory, &["bash", "--noprofile", "--norc"])
    }

    /// Expands a format such as `#{pane_pid}`.
    pub fn expand_format(&self, pane: &str, format: &str) -> String {
        self.run_command(&["display-message", "-p", "-t", pane, format])
    }

    pub fn capture_screen(&self, pane: &str) -> String {
        self.run_command(&["capture-pane", "-p", "-t", pane])
    }

    /// Types `text` without submitting it.
    pub fn type_text(&self, pane: &str, text: &str) {
        self.run_command(&["send-keys", "-t", pane, "-l", "--", text]);
    }

    pub fn press_key(&self, pane: &str, key: &str) {
        self.run_command(&["send-keys", "-t", pane, key]);
    }

    pub fn press_enter_until(&self, pane: &str, is_accepted: impl Fn() -> bool) -> bool {
        self.press_key_until(pane, "Enter", is_accepted)
    }

    /// Presses `key` until `is_accepted` returns true. A client may ignore a key that comes too early, and may accept
    /// both of two keys in quick succession.
    pub fn press_key_until(&self, pane: &str, key: &str, is_accepted: impl Fn() -> bool) -> bool {
        const RETRY_INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);
        let mut pressed_at = None::<std::time::Instant>;
        super::context::poll_until(|| {
            let is_accepted = is_accepted();
            if !is_accepted && pressed_at.is_none_or(|at| at.elapsed() > RETRY_INTERVAL) {
                self.press_key(pane, key);
                pressed_at = Some(std::time::Instant::now());
            }
            is_accepted
        })
    }

    pub fn submit_line(&self, pane: &str, line: &str) {
        self.type_text(pane, line);
        self.press_key(pane, "Enter");
    }

    /// Attaches a real tmux client to `session` from inside another pane, and returns that pane's id. Its screen is
    /// what a user would see.
    pub fn attach_client(&self, session: &str) -> String {
        let (program, socket) = (self.program.to_str().unwrap(), self.socket.to_str().unwrap());
        let client = ["-u", "TMUX", program, "-u", "-S", socket, "attach-session", "-t", &format!("={session}")];
        self.start_session(&format!("viewer-of-{session}"), Path::new("/"), &client)
    }

    /// Kills the server, and returns once its process has exited.
    pub fn kill_server(&self) {
        let server = self.run_command(&["display-message", "-p", "#{pid}"]).parse().unwrap();
        self.run_command(&["kill-server"]);
        assert!(
            super::context::poll_until(|| !super::process::is_alive(server)),
            "the tmux server {server} is still running"
        );
    }

    pub fn has_panes(&self) -> bool {
        !self.try_command(&["list-panes", "-a"]).is_empty()
    }

    /// Formats every pane's screen, for a failing test to print.
    pub fn format_panes(&self) -> String {
        let panes = self.try_command(&["list-panes", "-a", "-F", "#{pane_id} #{session_name} #{pane_current_command}"]);
        let format_pane = |pane: &str| {
            let screen = self.try_command(&["capture-pane", "-p", "-t", pane.split(' ').next().unwrap()]);
            format!("--- pane {pane}\n{}\n", screen.trim_end())
        };
        panes.lines().map(format_pane).collect()
    }

    /// Runs a tmux command and returns its stdout, which is empty if no server is running.
    pub fn try_command(&self, args: &[&str]) -> String {
        CommandOutput::from_command(&mut self.build_command(args)).stdout
    }

    fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(self.environment.clone());
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(args);
        command
    }
}

impl Drop for TestTmuxServer {
    fn drop(&mut self) {
        if let Ok(server) = self.try_command(&["display-message", "-p", "#{pid}"]).trim().parse() {
            process::kill_tree(server);
        }
    }
}
