//! A private tmux server for tests, with its own home directory and a cleared environment.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::server::{TMUX_PATH, TmuxServer};
use crate::facts::TerminalState;
use crate::os::command::{self, STANDARD_PATH};
use crate::os::wait_until;

#[path = "../../../tests/support/prerequisites.rs"]
mod prerequisites;

pub const TEST_TIMEOUT: Duration = Duration::from_mins(1);

const INSIDE_SERVER_VARIABLE: &str = "GENESIS_SCRATCH_SERVER";

pub struct ScratchServer {
    pub home: PathBuf,
    pub socket: PathBuf,
    _directory: tempfile::TempDir,
}

impl ScratchServer {
    /// Panics if tmux is unavailable. A test that calls this belongs to the tmux tier, so it is `#[ignore]`d.
    pub fn new() -> ScratchServer {
        prerequisites::require(prerequisites::TMUX.clone());
        // Some tests run this binary in a pane, where a corrupted command line could start the whole suite recursively.
        assert!(std::env::var_os(INSIDE_SERVER_VARIABLE).is_none());
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        ScratchServer { socket: home.join("socket"), home, _directory: directory }
    }

    pub fn to_server(&self) -> TmuxServer<'_> {
        TmuxServer { socket: &self.socket, timeout: TEST_TIMEOUT }
    }

    pub fn get_tmux_path() -> &'static Path {
        TMUX_PATH.as_deref().expect("these tests need tmux")
    }

    fn build_command(&self) -> Command {
        let mut tmux = Command::new(Self::get_tmux_path());
        tmux.env_clear()
            .env("HOME", &self.home)
            .env("PATH", STANDARD_PATH)
            .env("SHELL", "/bin/sh")
            .env(INSIDE_SERVER_VARIABLE, "1");
        tmux.current_dir(&self.home).args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket);
        tmux
    }

    pub fn run_tmux(&self, args: &[&str]) -> String {
        let output = self.build_command().args(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    /// Writes an executable shell script into the home directory, and returns its path.
    pub fn write_script(&self, name: &str, body: &str) -> String {
        let path = self.home.join(name).to_str().unwrap().to_owned();
        // A child writes the file. Otherwise a process that another test is spawning could inherit the descriptor, and
        // cause `ETXTBSY`.
        let mut write = Command::new("sh");
        write.args(["-c", "cat > \"$0\" && chmod +x \"$0\"", &path]);
        assert!(
            command::run_with_timeout(&mut write, format!("#!/bin/sh\n{body}\n").as_bytes(), TEST_TIMEOUT)
                .unwrap()
                .status
                .success()
        );
        path
    }

    /// Starts a session and returns its pane's id.
    pub fn start_session(&self, name: &str, command: &[&str]) -> String {
        self.run_tmux(
            &[&["new-session", "-dP", "-F", "#{pane_id}", "-x", "120", "-y", "30", "-s", name], command].concat(),
        )
    }

    /// Attaches a client to `session` on the server `other`, as a user would. Returns the id of the pane that is the
    /// user's terminal.
    pub fn attach_to(&self, other: &ScratchServer, session: &str) -> String {
        let (tmux, socket) = (Self::get_tmux_path().to_str().unwrap(), other.socket.to_str().unwrap());
        let terminal = self.start_session("person", &[tmux, "-uS", socket, "attach", "-t", session]);
        assert!(wait_until(TEST_TIMEOUT, || !other.run_tmux(&["list-clients"]).is_empty()));
        terminal
    }

    pub fn get_pane_state(&self, id: &str) -> TerminalState {
        self.to_server().list_panes().unwrap().panes[id].clone()
    }

    pub fn wait_for_text(&self, id: &str, text: &str) {
        let capture_screen = || self.run_tmux(&["capture-pane", "-pJ", "-t", id]);
        assert!(wait_until(TEST_TIMEOUT, || capture_screen().contains(text)), "no {text:?} in:\n{}", capture_screen());
    }
}

impl Drop for ScratchServer {
    fn drop(&mut self) {
        if let Err(error) = self.build_command().arg("kill-server").output() {
            tracing::warn!("cannot run `tmux kill-server`: {error:#}");
        }
    }
}
