//! Helpers for running genesis as a client's hook and status line.

use serde_json::{Map, Value, json};

use super::TestContext;

pub const GENESIS: &str = env!("CARGO_BIN_EXE_genesis");

/// Builds client settings that install genesis as the status line, and as the hook for each event in the built-in
/// rules.
pub fn build_hook_settings() -> Value {
    let build_command =
        |subcommand| json!({"type": "command", "command": shlex::try_join([GENESIS, subcommand]).unwrap()});
    let rules: toml::Table = toml::from_str(include_str!("../../rules/claude.toml")).unwrap();
    let events = rules["agent"]["claude"]["hooks"]["events"].as_table().unwrap().keys();
    let hooks: Map<_, _> = events.map(|event| (event.clone(), json!([{"hooks": [build_command("hook")]}]))).collect();
    json!({"hooks": hooks, "statusLine": build_command("statusline")})
}

impl TestContext {
    /// Waits until the audit has `count` rows of `kind` for `rule`, without running a pass.
    #[track_caller]
    pub fn wait_for_row(&self, rule: &str, kind: &str, count: usize) {
        self.wait_until(&format!("{rule} has {count} `{kind}` rows"), || {
            self.read_audit().filter_by_rule(rule).count_kind(kind) >= count
        });
    }

    /// Kills the tmux server and all its descendants at once, after any pass started by a hook has finished.
    pub fn simulate_power_failure(&self) {
        self.wait_until("no pass runs", || self.list_background_passes().is_empty());
        let server = self.tmux().run_command(&["display-message", "-p", "#{pid}"]).parse().unwrap();
        super::process::kill_tree(server);
        self.wait_until("the server has gone", || !super::process::is_alive(server));
    }

    /// Returns the number of hook processes that are listening for a wake-up.
    pub fn count_listeners(&self) -> usize {
        let files = std::fs::read_dir(self.get_path("state/listening")).into_iter().flatten().flatten();
        files.filter(|file| file.path().extension().is_some()).count()
    }

    /// Lists the pids of the running passes that this context's hooks and relays have started.
    pub fn list_background_passes(&self) -> Vec<u32> {
        let attend_pids = super::process::find_by_arguments(&["attend", "--state", &self.get_path_string("state")]);
        [
            super::process::find_by_arguments(&["tick", "--woken", "--state", &self.get_path_string("state")]),
            attend_pids,
        ]
        .concat()
    }
}
