//! The real clients, installed from npm. They run only with made-up keys, in a network namespace that has only
//! loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::mock_api::MockApi;
use super::namespace::rerun_test_under;
use super::prerequisites::{self, Prerequisite};
use super::{CommandOutput, PaneLauncher, TestContext};

/// The environment variable that is set for the copy of a test that runs inside the namespace.
const ISOLATED_VARIABLE: &str = "GENESIS_TEST_ISOLATED";
const MIN_NODE_VERSION: u32 = 26;
/// Claude Code identifies an approved API key by its last 20 characters.
const API_KEY_SUFFIX: &str = "not-a-real-key-00000";

#[derive(Debug, Clone, Copy)]
pub struct NpmClient {
    package: &'static str,
    version: &'static str,
}

pub const CLAUDE: NpmClient = NpmClient { package: "@anthropic-ai/claude-code", version: "2.1.361" };
pub const OLD_CLAUDE: NpmClient = NpmClient { version: "2.1.148", ..CLAUDE };
pub const CODEX: NpmClient = NpmClient { package: "@openai/codex", version: "0.183.0" };
pub const OLD_CODEX: NpmClient = NpmClient { version: "0.177.4", ..CODEX };
pub const GEMINI: NpmClient = NpmClient { package: "@google/gemini-cli", version: "0.72.0" };
pub const PI: NpmClient = NpmClient { package: "@earendil-works/pi-coding-agent", version: "1.12.0" };
pub const OPENCODE: NpmClient = NpmClient { package: "opencode-ai", version: "1.19.6" };
pub const COPILOT: NpmClient = NpmClient { package: "@github/copilot", version: "1.0.102" };

/// A test context that exists only inside the isolated namespace, with the client installed.
pub struct RealClientFixture {
    pub context: TestContext,
    /// The directory that contains the client's executable.
    pub bin_directory: PathBuf,
}

/// Runs the calling test again in a new namespace, and calls `test` there. The mock API, the tmux server and genesis
/// all inherit that namespace.
pub fn run_isolated(client: NpmClient, test: impl FnOnce(&RealClientFixture)) {
    run_isolated_with_clients(&[client], || {
        // Real clients drop pastes and delay their exit, so recoveries depend on the built-in timeouts expiring.
        test(&RealClientFixture {
            context: TestContext::with_built_in_recovery_timeouts(),
            bin_directory: client.get_bin_directory(),
        })
    });
}

/// Like `run_isolated`, for several `clients`. The test also gets its own mount namespace.
pub fn run_isolated_with_clients(clients: &[NpmClient], test: impl FnOnce()) {
    if std::env::var_os(ISOLATED_VARIABLE).is_some() {
        let links =
            CommandOutput::from_command(Command::new(find_ip_program().unwrap()).args(["-json", "link", "show", "up"]))
                .assert_success()
                .parse_json();
        let names: Vec<_> = links.as_array().unwrap().iter().filter_map(|link| link["ifname"].as_str()).collect();
        assert_eq!(names, ["lo"], "a real client must not reach the network");
        return test();
    }
    let command = prerequisites::require(prepare_isolation(clients));
    rerun_test_under(command, ISOLATED_VARIABLE);
}

fn prepare_isolation(clients: &[NpmClient]) -> Prerequisite<Command> {
    prerequisites::run_setup_command(build_namespace_command()?.arg("true"))
        .map_err(|reason| format!("the client cannot be isolated: {reason}"))?;
    prerequisites::TMUX.clone()?;
    clients.iter().try_for_each(|client| client.install())?;
    build_namespace_command()
}

/// Builds a command that runs its remaining arguments in a network namespace with only loopback.
fn build_namespace_command() -> Prerequisite<Command> {
    if !cfg!(target_os = "linux") {
        return Err("isolating a real client takes Linux's network namespaces".into());
    }
    let mut command = Command::new(prerequisites::find_or_install_program("unshare", "util-linux", "util-linux")?);
    command.args(["--net", "--mount"]).args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    command.args(["sh", "-c", r#""$0" link set lo up && exec "$@""#]).arg(find_ip_program()?);
    Ok(command)
}

fn find_ip_program() -> Prerequisite<PathBuf> {
    prerequisites::find_or_install_program("ip", "iproute2", "iproute2")
}

fn find_node_program() -> Prerequisite<PathBuf> {
    let node = prerequisites::find_or_install_program("node", "nodejs", "node")?;
    let version_check = format!("process.exit(parseInt(process.versions.node) >= {MIN_NODE_VERSION} ? 0 : 1)");
    prerequisites::run_setup_command(Command::new(&node).args(["-e", &version_check]))
        .map(|()| node)
        .map_err(|_| format!("the real clients are tested on Node.js {MIN_NODE_VERSION} or later"))
}

impl NpmClient {
    fn format_versioned_name(self) -> String {
        format!("{}-{}", self.package.rsplit('/').next().unwrap(), self.version)
    }

    fn get_install_prefix(self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients").join(self.format_versioned_name())
    }

    /// Returns the directory that contains the client's executable.
    pub fn get_bin_directory(self) -> PathBuf {
        self.get_install_prefix().join("node_modules/.bin")
    }

    fn install(self) -> Prerequisite<()> {
        let (_lock, node) = (prerequisites::acquire_lock(&self.format_versioned_name()), find_node_program()?);
        // The marker is written last, so that an interrupted installation is repeated.
        let marker_path = self.get_install_prefix().join("installed");
        if !marker_path.exists() {
            let mut npm = Command::new(prerequisites::find_or_install_program("npm", "npm", "node")?);
            let package = format!("{}@{}", self.package, self.version);
            prerequisites::print_uncaptured(&format!(
                "installing {package} in {}",
                self.get_install_prefix().display()
            ));
            prerequisites::run_setup_command(
                npm.args(["install", "--no-audit", "--no-fund", &package, "--prefix"]).arg(self.get_install_prefix()),
            )?;
            std::fs::write(marker_path, "").unwrap();
        }
        // Without this link, a context's `PATH` would resolve to the system's `node`, which may be older.
        let link = self.get_bin_directory().join("node");
        if std::fs::read_link(&link).ok().as_ref() != Some(&node) {
            if link.is_symlink() {
                std::fs::remove_file(&link).unwrap();
            }
            std::os::unix::fs::symlink(node, link).unwrap();
        }
        Ok(())
    }
}

/// A real Claude Code process and its successors, with their own mock API and configuration.
pub struct RealClaude<'a> {
    context: &'a TestContext,
    pub api: MockApi,
    pub pane: String,
    pub config_directory: PathBuf,
}

impl RealClientFixture {
    /// Starts Claude Code in a new tmux session, in `project`, and waits for its input box.
    pub fn start_claude(&self, name: &str, launcher: PaneLauncher, args: &[&str]) -> RealClaude<'_> {
        self.start_claude_with_settings(json!({}), name, launcher, args)
    }

    /// Like `start_claude`, with additional user `settings`.
    pub fn start_claude_with_settings(
        &self,
        settings: Value,
        name: &str,
        launcher: PaneLauncher,
        args: &[&str],
    ) -> RealClaude<'_> {
        self.configure_and_start_claude(settings, name, |variables| {
            let argv = [&["env"], variables, &["claude"], args].concat();
            self.context.launch_session(name, launcher, &self.context.get_path("project"), &argv)
        })
    }

    /// Starts Claude Code through `start`, which receives the client's variables as `NAME=VALUE` and returns the pane
    /// id.
    pub fn start_claude_with(&self, name: &str, start: impl FnOnce(&[&str]) -> String) -> RealClaude<'_> {
        self.configure_and_start_claude(json!({}), name, start)
    }

    /// Starts Claude Code through `genesis up NAME`, with the additional arguments `args`.
    pub fn start_claude_with_up(&self, name: &str, args: &[&str]) -> RealClaude<'_> {
        self.start_claude_with(name, |variables| {
            let mut up = self.context.build_command(&[&["up", name], args].concat());
            up.envs(variables.iter().filter_map(|variable| variable.split_once('=')))
                .current_dir(self.context.get_path("project"));
            CommandOutput::from_command(&mut up).assert_success();
            self.context.tmux().expand_format(&format!("={name}:"), "#{pane_id}")
        })
    }

    fn configure_and_start_claude(
        &self,
        settings: Value,
        name: &str,
        start: impl FnOnce(&[&str]) -> String,
    ) -> RealClaude<'_> {
        let (mut claude, variables) = self.prepare_claude(settings, name);
        claude.pane = start(&Vec::from_iter(variables.iter().map(String::as_str)));
        claude.wait_for_text("❯\u{a0}");
        claude.wait_until_idle();
        claude
    }

    /// Builds a `genesis run` command in `project`, with `variables` (`NAME=VALUE`) in its environment.
    pub fn build_run_command(&self, variables: &[String], args: &[&str]) -> Command {
        let mut command = self.context.build_command(&[&["run", "--name", "api"], args].concat());
        command
            .envs(variables.iter().filter_map(|variable| variable.split_once('=')))
            .current_dir(self.context.get_path("project"));
        command
    }

    /// Configures Claude Code without starting it. Also returns the variables that point it to its mock API and
    /// configuration.
    pub fn prepare_claude(&self, settings: Value, name: &str) -> (RealClaude<'_>, Vec<String>) {
        let (context, api) = (&self.context, MockApi::start());
        let (config_directory, claude_variables) = configure_claude(context, settings, name, &api.get_url());
        (
            RealClaude { context, api, pane: String::new(), config_directory },
            [build_common_variables(context, &self.bin_directory), claude_variables].concat(),
        )
    }
}

/// Builds the variables that every client needs, as `NAME=VALUE`.
pub fn build_common_variables(context: &TestContext, bin_directory: &Path) -> Vec<String> {
    vec![
        format!("PATH={}:{}", bin_directory.display(), context.build_system_path()),
        format!("TMPDIR={}", context.create_directory("tmp").display()),
        "SHELL=/bin/bash".into(),
    ]
}

/// Writes a configuration for the API at `url`. Returns its directory, and the variables that point to both.
pub fn configure_claude(context: &TestContext, mut settings: Value, name: &str, url: &str) -> (PathBuf, Vec<String>) {
    let config_directory = context.create_directory(&format!("claude-{name}"));
    let onboarding_state = json!({
        "hasCompletedOnboarding": true,
        "hasSeenAutoDefaultNudge": true,
        "customApiKeyResponses": {"approved": [API_KEY_SUFFIX], "rejected": []},
        "projects": {context.get_path_string("project"): {"hasTrustDialogAccepted": true}},
    });
    settings["permissions"] = json!({"defaultMode": "default", "allow": ["Bash", "Write"]});
    std::fs::write(config_directory.join(".claude.json"), onboarding_state.to_string()).unwrap();
    std::fs::write(config_directory.join("settings.json"), settings.to_string()).unwrap();
    let variables = vec![
        format!("CLAUDE_CONFIG_DIR={}", config_directory.display()),
        format!("ANTHROPIC_API_KEY={name}-{API_KEY_SUFFIX}"),
        format!("ANTHROPIC_BASE_URL={url}"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1".into(),
        "DISABLE_AUTOUPDATER=1".into(),
    ];
    (config_directory, variables)
}

impl RealClaude<'_> {
    /// Types `line`, such as a slash command, and submits it.
    pub fn submit_line(&self, line: &str) {
        self.context.tmux().type_text(&self.pane, line);
        self.wait_for_text(&format!("❯\u{a0}{line}"));
        self.context.tmux().press_key(&self.pane, "Enter");
    }

    /// Submits a short `prompt`, and returns once the API has received it.
    pub fn submit_prompt(&self, prompt: &str) {
        let request_count = self.api.list_requests().len();
        self.submit_line(prompt);
        self.context.wait_until("the API has received the prompt", || self.api.list_requests().len() > request_count);
    }

    /// Like `submit_prompt`, for a prompt that is so long that the client collapses it.
    pub fn submit_long_prompt(&self, prompt: &str) {
        let (tmux, request_count) = (self.context.tmux(), self.api.list_requests().len());
        tmux.run_command(&["load-buffer", self.context.write_file("paste.txt", prompt).to_str().unwrap()]);
        tmux.run_command(&["paste-buffer", "-dp", "-t", &self.pane]);
        self.wait_for_text("❯\u{a0}[Pasted text");
        tmux.press_key(&self.pane, "Enter");
        self.context.wait_until("the API has received the prompt", || self.api.list_requests().len() > request_count);
    }

    /// Confirms the selected row of a dialog. Enter is repeated, because a dialog that has just opened ignores it.
    pub fn confirm_dialog(&self) {
        let request_count = self.api.list_requests().len();
        self.context.press_enter_until(&self.pane, || self.api.list_requests().len() > request_count);
    }

    /// Moves a menu's cursor down to the row that starts with `label`.
    pub fn select_menu_row(&self, label: &str) {
        let tmux = self.context.tmux();
        self.wait_for_text(&format!(". {label}"));
        let screen = tmux.capture_screen(&self.pane);
        let (preceding_text, _) = screen.rsplit_once(&format!(". {label}")).unwrap();
        let row_number: usize = preceding_text[preceding_text.len() - 1..].parse().unwrap();
        for row in 2..=row_number {
            tmux.press_key(&self.pane, "Down");
            self.wait_for_text(&format!("❯ {row}. "));
        }
    }

    /// Submits `prompt`, and waits until its turn has ended with `expected_text` on the screen.
    pub fn run_turn(&self, prompt: &str, expected_text: &str) {
        self.submit_prompt(prompt);
        self.wait_for_text(expected_text);
        self.wait_until_idle();
    }

    /// Waits until the transcript has a user row with `text`. The client writes its transcript with a delay, and a kill
    /// before that loses the text.
    pub fn wait_until_recorded(&self, text: &str) {
        let is_matching_row = |line: &str| line.contains(r#""type":"user""#) && line.contains(text);
        let has_matching_row = |file: walkdir::DirEntry| {
            std::fs::read_to_string(file.path()).is_ok_and(|content| content.lines().any(is_matching_row))
        };
        let list_files = || walkdir::WalkDir::new(self.config_directory.join("projects")).into_iter().flatten();
        self.context.wait_until("the text is in the transcript", || list_files().any(has_matching_row));
    }

    pub fn has_screen_text(&self, text: &str) -> bool {
        self.context.tmux().capture_screen(&self.pane).contains(text)
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        self.context.wait_until(&format!("{text:?} shows"), || self.has_screen_text(text));
    }

    /// Reads the session file of the running client, which has `pid`, `sessionId` and `status`. Returns null if there
    /// is none.
    pub fn read_session_file(&self) -> Value {
        let files = std::fs::read_dir(self.config_directory.join("sessions")).into_iter().flatten().flatten();
        let files =
            files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let mut sessions = files.filter_map(|path| serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok());
        // A client that has crashed leaves its session file behind.
        sessions
            .find(|session| session["pid"].as_u64().is_some_and(|pid| super::process::is_alive(pid as u32)))
            .unwrap_or_default()
    }

    pub fn wait_until_idle(&self) {
        self.context.wait_until("the client is idle", || self.read_session_file()["status"] == "idle");
    }
}
