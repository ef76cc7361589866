//! Starts one real client, and simulates user input and crashes.

use std::process::Command;
use std::sync::{Mutex, OnceLock};

use serde_json::json;
use tiny_http::Server;

use super::schedule::{NightClient, NightHost};
use crate::support::hooks::GENESIS;
use crate::support::process::{self, Signal};
use crate::support::{ChildProcess, CommandOutput, TestContext, TestTmuxServer, poll_until, real};

pub struct NightAgent<'a> {
    pub name: String,
    pub client: NightClient,
    pub host: NightHost,
    pub api: Server,
    pub context: &'a TestContext,
    pub tmux: &'a TestTmuxServer,
    /// Environment variables, as `NAME=VALUE`.
    variables: Vec<String>,
    /// The process of a headless run.
    pub headless_process: OnceLock<Mutex<ChildProcess>>,
}

pub const CLIENTS: [real::NpmClient; 3] = [real::CLAUDE, real::CODEX, real::GEMINI];

impl<'a> NightAgent<'a> {
    /// Gives the agent its own directory, API and account. The client's retries are disabled, as if each outage
    /// outlasted them.
    pub fn new(
        context: &'a TestContext,
        tmux: &'a TestTmuxServer,
        name: &str,
        client: NightClient,
        host: NightHost,
    ) -> NightAgent<'a> {
        let api = Server::http("127.0.0.1:0").unwrap();
        let home = format!("homes/{name}");
        let url = format!("http://{}", api.server_addr());
        let directory = context.create_directory(&format!("project/{name}"));
        if let Some(kind) = client.to_kind() {
            kind.write_config(context, &home, &url, directory.to_str().unwrap());
        }
        let client_variables = match client {
            NightClient::Claude => {
                let (_, variables) = real::configure_claude(context, json!({}), name, &url);
                // Only a subscription has usage limits.
                let subscription_variables =
                    variables.iter().map(|variable| variable.replace("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"));
                subscription_variables.chain(["CLAUDE_CODE_MAX_RETRIES=0".into()]).collect()
            }
            NightClient::Codex => vec!["MOCK_KEY=not-a-key".into()],
            NightClient::Gemini => vec!["GEMINI_API_KEY=not-a-key".into(), format!("GOOGLE_GEMINI_BASE_URL={url}")],
        };
        let path_variables = vec![
            format!("HOME={}", context.create_directory(&home).display()),
            format!("GENESIS_TMUX_SOCKET={}", tmux.socket.display()),
            format!("GENESIS_RULES={}", context.get_path_string("rules")),
            format!("GENESIS_STATE={}", context.get_path_string("state")),
            format!("NIGHT_AGENT={}", directory.display()),
            "LANG=C.UTF-8".into(),
        ];
        let variables = [
            real::build_common_variables(context, &CLIENTS[client as usize].get_bin_directory()),
            path_variables,
            client_variables,
        ]
        .concat();
        NightAgent { name: name.into(), client, host, api, context, tmux, variables, headless_process: OnceLock::new() }
    }

    fn build_command(&self, argv: &[&str]) -> Command {
        let mut command = self.context.build_program_command(argv[0]);
        command.args(&argv[1..]).envs(self.variables.iter().filter_map(|variable| variable.split_once('=')));
        command.current_dir(self.context.get_path(&self.get_file_path("")));
        command
    }

    /// Returns the path of the project file `name`, relative to the test directory.
    pub fn get_file_path(&self, name: &str) -> String {
        format!("project/{}/{name}", self.name)
    }

    pub fn install_hooks(&self) {
        CommandOutput::from_command(&mut self.build_command(&[GENESIS, "init", "--yes", "--schedule", "none"]))
            .assert_success();
    }

    /// Starts the client with `prompt`. `genesis_options` holds the options of `up` or `run`. If it is `None`, the
    /// client runs without genesis.
    pub fn start(&self, genesis_options: Option<&[&str]>, prompt: &str) {
        let command_line = match (self.client, self.host) {
            (NightClient::Claude, NightHost::Headless) => "claude --model claude-opus-4-6 -p",
            (NightClient::Claude, _) => "claude --model claude-opus-4-6",
            (NightClient::Codex, NightHost::Headless) => "codex exec --skip-git-repo-check",
            (NightClient::Codex, _) => "codex --no-daemon",
            (NightClient::Gemini, _) => "gemini --yolo -i",
        };
        let codex_flags = "--yolo --dangerously-bypass-hook-trust -c model_providers.mock.request_max_retries=0 \
                        -c model_providers.mock.stream_max_retries=0";
        let flags = codex_flags.split(' ').filter(|_| self.client == NightClient::Codex);
        let subcommand: &[&str] = if self.host == NightHost::Tmux { &["up", "--detach"] } else { &["run", "--name"] };
        let prefix = genesis_options.map(|options| [&[GENESIS], subcommand, &[&self.name], options, &["--"]].concat());
        let argv =
            Vec::from_iter(prefix.into_iter().flatten().chain(command_line.split(' ')).chain(flags).chain([prompt]));
        match self.host {
            NightHost::Headless => {
                self.headless_process.get_or_init(|| ChildProcess::spawn(&mut self.build_command(&argv), "").into());
            }
            NightHost::Tmux if genesis_options.is_some() => {
                CommandOutput::from_command(&mut self.build_command(&argv)).assert_success();
            }
            // For `run`, the pane is only the user's terminal.
            host => {
                let unset_flags = ["-u", "TMUX", "-u", "TMUX_PANE"].into_iter().filter(|_| host == NightHost::Run);
                let env_argv = Vec::from_iter(unset_flags.chain(self.variables.iter().map(String::as_str)).chain(argv));
                self.tmux.start_session(&self.name, &self.context.get_path(&self.get_file_path("")), &env_argv);
            }
        }
    }

    fn get_pane_target(&self) -> String {
        format!("={}:.0", self.name)
    }

    pub fn capture_screen(&self) -> String {
        self.tmux.try_command(&["capture-pane", "-pt", &self.get_pane_target()])
    }

    pub fn type_text(&self, text: &str) {
        self.tmux.type_text(&self.get_pane_target(), text);
        assert!(
            poll_until(|| self.capture_screen().contains(text)),
            "{} does not show {text:?}:\n{}",
            self.name,
            self.capture_screen()
        );
    }

    pub fn send_prompt(&self, text: &str) {
        self.type_text(text);
        // Some clients treat an Enter that arrives with the text as part of a paste.
        std::thread::sleep(std::time::Duration::from_millis(400));
        self.tmux.press_key(&self.get_pane_target(), "Enter");
    }

    /// Returns the pid of the client's outermost process, while it runs.
    pub fn find_pid(&self) -> Option<u32> {
        let processes = process::find_by_variable(&format!(
            "NIGHT_AGENT={}",
            self.context.get_path_string(&format!("project/{}", self.name))
        ));
        let program = format!("{:?}", self.client).to_lowercase();
        let is_client = |argv: &[String]| {
            argv.iter().take(2).any(|argument| argument.rsplit('/').next() == Some(&program))
                && !argv[0].ends_with("genesis")
        };
        processes.into_iter().find(|(_, argv)| is_client(argv)).map(|(pid, _)| pid)
    }

    /// Kills the client as the kernel's OOM killer does.
    pub fn kill_client(&self) {
        let Some(pid) = self.find_pid() else { return };
        match self.client {
            NightClient::Claude => process::send_signal(pid, Signal::KILL),
            _ => process::kill_tree(pid),
        }
    }

    /// Returns the agent's output, audit log and facts, for a failure report.
    pub fn format_diagnostics(&self) -> String {
        let output = self
            .headless_process
            .get()
            .map(|mutex| mutex.lock().unwrap())
            .map(|process| process.read_stdout() + &process.read_stderr());
        let output = output.unwrap_or_else(|| self.capture_screen());
        let log = self.context.run_genesis(&["log", "--all", "--session", &self.name]).stdout;
        let take_last_lines = |text: &str| {
            Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()))
                .rchunks(30)
                .next()
                .unwrap_or_default()
                .join("\n")
        };
        let status =
            self.context.run_genesis(&["status", "--json", "--tmux-socket", self.tmux.socket.to_str().unwrap()]);
        let sessions = status.parse_json()["sessions"].take();
        let facts = sessions
            .as_array()
            .into_iter()
            .flatten()
            .find(|session| session["name"] == self.name)
            .map(|session| &session["facts"]);
        let facts = facts.and_then(|facts| facts.as_object()).into_iter().flatten();
        let facts = facts.filter(|(name, value)| {
            !value.is_null() && **value != false && **value != "" && **value != 0 && *name != "screen.tail"
        });
        let facts = String::from_iter(facts.map(|(name, value)| format!("{name}={value} ")));
        format!(
            "--- {} ({:?})\n{}\n{}\n{facts}\n",
            self.name,
            self.client,
            take_last_lines(&output),
            take_last_lines(&log)
        )
    }
}
