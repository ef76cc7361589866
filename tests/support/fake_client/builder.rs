//! Configures and starts a fake client.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::FakeClient;
use crate::support::protocol::{self, FakeAnswer, FakeClientConfig};
use crate::support::{CommandOutput, PaneLauncher, TestContext, hooks, parse_json_lines};

/// The path of the fake client's executable. It is built here, because `cargo test NAME` builds no examples.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--example=fake-client", "--message-format=json"]);
    // If cargo inherited the variables that it set for this test, it would rebuild some dependencies.
    let is_cargo_test_variable =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|prefix| name.starts_with(prefix));
    for (name, _) in std::env::vars().filter(|(name, _)| is_cargo_test_variable(name)) {
        cargo.env_remove(name);
    }
    let is_release_build = env!("CARGO_BIN_EXE_genesis").ends_with("/release/genesis");
    let output = cargo.args(is_release_build.then_some("--release")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages: Vec<Value> = parse_json_lines(&String::from_utf8_lossy(&output.stdout));
    messages
        .iter()
        .find_map(|message| message["executable"].as_str())
        .expect("cargo reports the executable's path")
        .into()
});

/// The configuration of a fake client that has not been started yet.
pub struct FakeClientBuilder<'a> {
    context: &'a TestContext,
    name: String,
    config: FakeClientConfig,
    launcher: PaneLauncher,
    cwd: PathBuf,
    variables: Vec<String>,
    args: Vec<String>,
    sets_title: bool,
}

impl TestContext {
    /// Configures a fake client in a new tmux session. By default it is healthy, writes client files, and is its pane's
    /// root process.
    pub fn build_fake_client(&self, name: &str) -> FakeClientBuilder<'_> {
        let config = FakeClientConfig::default();
        let launcher = PaneLauncher::Pane;
        let cwd = self.get_path("project");
        let (variables, args) = Default::default();
        FakeClientBuilder {
            context: self,
            name: name.to_owned(),
            config,
            launcher,
            cwd,
            variables,
            args,
            sets_title: true,
        }
    }
}

impl<'a> FakeClientBuilder<'a> {
    pub fn screen_only(mut self) -> Self {
        self.config.is_screen_only = true;
        self
    }

    pub fn ignoring_term(mut self) -> Self {
        self.config.ignores_term = true;
        self
    }

    /// For an agent whose terminal is not the pane itself. Only `send_command` can control it.
    pub fn without_title_sync(self) -> Self {
        Self { sets_title: false, ..self }
    }

    /// Polls for commands rarely, as a member of a large fleet must. Only `send_command` returns quickly.
    pub fn with_slow_polling(mut self) -> Self {
        self.config.polls_slowly = true;
        self.without_title_sync()
    }

    /// Makes the agent known to `supervisor` only through its hooks. The builder's own context only provides the
    /// terminal.
    pub fn with_hooks_only_for(self, supervisor: &TestContext) -> Self {
        let paths = [("GENESIS_STATE", "state"), ("GENESIS_RULES", "rules"), ("GENESIS_TMUX_SOCKET", "tmux.sock")];
        let builder = self.with_hooks().env("TMUX", "").env("TMUX_PANE", "");
        paths.iter().fold(builder, |builder, (name, path)| builder.env(name, &supervisor.get_path_string(path)))
    }

    /// Installs genesis as the client's hook and status line.
    pub fn with_hooks(self) -> Self {
        self.args(&["--settings", &hooks::build_hook_settings().to_string()])
    }

    pub fn launcher(self, launcher: PaneLauncher) -> Self {
        Self { launcher, ..self }
    }

    pub fn cwd(self, cwd: PathBuf) -> Self {
        Self { cwd, ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push(format!("{name}={value}"));
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Starts the agent through `start`, which receives the agent's environment variables and returns the pane id.
    pub fn start_with(self, start: impl FnOnce(&[(&str, String)]) -> String) -> FakeClient<'a> {
        let directory = tempfile::tempdir_in(self.context.create_directory("fake-clients")).unwrap().keep();
        // On the fake system the file is never executed, but genesis checks that it could be.
        let program = if self.context.fake_system.is_some() { Path::new("/usr/bin/false") } else { &PROGRAM };
        symlink(program, directory.join("claude")).unwrap();
        let mut agent = FakeClient { context: self.context, directory, config: self.config, pane: String::new() };
        agent.set_successor_answer(FakeAnswer::Done);

        // Only this agent's `PATH` contains its executable, so a respawn that loses the environment fails to start.
        let path = format!("{}:{}", agent.directory.display(), self.context.build_system_path());
        agent.pane = start(&[
            ("PATH", path),
            (protocol::DIRECTORY_VARIABLE, agent.directory.display().to_string()),
            (protocol::TMUX_VARIABLE, format!("{}:@0.%0", self.name)),
        ]);
        self.context.wait_until(&format!("{} has started", self.name), || agent.list_launches().len() == 1);
        if self.sets_title {
            agent.wait_for_output();
        }
        agent
    }

    /// Starts the agent by running `command` through `genesis up`.
    pub fn start_with_up(self, command: &[&str]) -> FakeClient<'a> {
        self.start_with_up_options(&[], command)
    }

    pub fn start_with_up_options(self, options: &[&str], command: &[&str]) -> FakeClient<'a> {
        let context = self.context;
        let name = self.name.clone();
        self.start_with(|variables| {
            let mut up = context.build_command(&[&["up", "--detach", &name], options, &["--"], command].concat());
            CommandOutput::from_command(
                up.current_dir(context.get_path("project")).envs(variables.iter().cloned()).env("LANG", "C.UTF-8"),
            )
            .assert_success();
            context.tmux().expand_format(&format!("={name}:"), "#{pane_id}")
        })
    }

    /// Passes `start` a shell line that exports the agent's variables and then runs `line`. `start` returns the pane
    /// id.
    pub fn start_with_shell_line(self, line: &str, start: impl FnOnce(&str) -> String) -> FakeClient<'a> {
        self.start_with(|variables| {
            let assignments: Vec<String> = variables.iter().map(|(name, value)| format!("{name}='{value}'")).collect();
            start(&format!("export {}; {line}", assignments.join(" ")))
        })
    }

    /// Starts the agent by typing `line` into a new interactive shell.
    pub fn start_in_shell(self, line: &str) -> FakeClient<'a> {
        let context = self.context;
        let name = self.name.clone();
        self.start_with_shell_line(line, |line| context.type_into_shell(&name, &context.get_path("project"), line))
    }

    /// Starts the agent, and returns once it is ready for input.
    pub fn start(self) -> FakeClient<'a> {
        let context = self.context;
        let name = self.name.clone();
        let launcher = self.launcher;
        let cwd = self.cwd.clone();
        let remaining_args = [&self.variables[..], &["claude".into()], &self.args].concat();
        self.start_with(|variables| {
            let args: Vec<String> =
                variables.iter().map(|(name, value)| format!("{name}={value}")).chain(remaining_args).collect();
            let argv: Vec<&str> = ["env"].into_iter().chain(args.iter().map(String::as_str)).collect();
            context.launch_session(&name, launcher, &cwd, &argv)
        })
    }
}
