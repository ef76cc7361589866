//! A fake user machine for `init` and `doctor`. Its `PATH` is a single scratch directory, so no real scheduler can be
//! run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::timeouts::{ALL_TIMEOUTS, format_long_timeouts};
use super::{CommandOutput, TestContext};

pub struct FakeMachine<'a> {
    pub context: &'a TestContext,
    pub program: PathBuf,
    pub home: PathBuf,
}

impl<'a> FakeMachine<'a> {
    /// Creates a machine with a fake `crontab` program, which stores its table in the context's file `crontab`.
    pub fn new(context: &'a TestContext) -> Self {
        let machine =
            FakeMachine { context, program: env!("CARGO_BIN_EXE_genesis").into(), home: context.get_path("home") };
        let body = r#"case $1 in
            -l) [ -f crontab ] || { echo "no crontab for you" >&2; exit 1; }; /bin/cat crontab ;;
            -r) /bin/rm crontab ;;
            -) /bin/cat > crontab ;;
            *) exit 2 ;;
        esac"#;
        machine.install_fake_program("crontab", body);
        machine
    }

    /// Installs the script `body` as `name` on `PATH`. It runs in the context's root directory, and appends its
    /// arguments to the file `calls`.
    pub fn install_fake_program(&self, name: &str, body: &str) {
        let script =
            format!("#!/bin/sh\ncd '{}'\necho {name} \"$@\" >> calls\n{body}\n", self.context.get_path_string(""));
        let path = self.context.write_file(&format!("bin/{name}"), script);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Copies genesis into `directory` in the context, and uses that copy for later commands.
    pub fn install_genesis_in(&mut self, directory: &str) {
        let program = self.context.create_directory(directory).join("genesis");
        // `cp` does the copy, because a file that this process has open for writing cannot be executed while another
        // thread's child inherits the descriptor.
        CommandOutput::from_command(Command::new("cp").arg(&self.program).arg(&program)).assert_success();
        self.program = program;
    }

    /// Builds a genesis command that uses the default rules and state directories under `home`.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(self.context.get_path("")).env_clear();
        command.env("HOME", &self.home).env("PATH", self.context.get_path("bin"));
        command.env("GENESIS_TMUX_SOCKET", self.context.get_path("tmux.sock"));
        command
    }

    #[track_caller]
    pub fn run_genesis(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(args))
    }

    pub fn read_claude_settings(&self) -> Value {
        let text = fs::read_to_string(self.home.join(".claude/settings.json")).unwrap();
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
    }

    /// Raises `ALL_TIMEOUTS` in the default rules directory.
    pub fn raise_timeouts(&self) {
        let directory = self.home.join(".config/genesis/rules");
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("0-timeouts.toml"), format_long_timeouts(ALL_TIMEOUTS)).unwrap();
    }

    pub fn read_crontab(&self) -> Option<String> {
        fs::read_to_string(self.context.get_path("crontab")).ok()
    }

    pub fn is_home_empty(&self) -> bool {
        fs::read_dir(&self.home).unwrap().next().is_none()
    }
}
