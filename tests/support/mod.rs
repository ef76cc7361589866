//! Shared test support: an isolated context for genesis, and fake and real clients to run in it.

pub mod actions;
mod audit;
mod blocking_action;
#[path = "../fake_client/model/mod.rs"]
pub mod client_model;
mod command;
mod context;
pub mod database;
pub mod debian;
pub mod doctor;
pub mod failing_agent;
mod fake_client;
pub mod fake_system;
pub mod fleet_failure;
mod git;
pub mod headless;
pub mod hooks;
pub mod instructions;
mod launch_method;
mod machine;
pub mod mock_api;
pub mod namespace;
pub mod notify;
pub mod other_clients;
pub mod outcomes;
pub mod permissions;
pub mod prerequisites;
pub mod process;
pub mod random_text;
pub mod real;
pub mod recipes;
pub mod recorded_fleet;
pub mod rules;
pub mod scheduler;
pub mod secrets;
pub mod sessions;
pub mod timeouts;
mod tmux;
pub mod transcript;
pub mod vetoes;

pub use audit::AuditLog;
pub use client_model::protocol;
pub use command::{ChildProcess, CommandOutput};
pub use context::{TestContext, extract_code_blocks, get_fixture_path, parse_json_lines, poll_until};
pub use fake_client::{FakeClient, WEDGE_ERROR};
pub use launch_method::LaunchMethod;
pub use machine::FakeMachine;
pub use protocol::{ClearBehavior, FakeAnswer, FakeCommand};
pub use tmux::{PaneLauncher, TestTmuxServer};

/// Builds a live rule that runs `actions` once, in the first conversation of each session in `names`.
pub fn build_session_rule(id: &str, names: &[&str], actions: &[&str]) -> String {
    format!(
        "[rule.{id}]\nwhen = 'session.name in {names:?} and session.generation == 1'\ndo = {actions:?}\nstage = 'live'\n"
    )
}

/// Builds rules that disable every built-in veto.
pub fn build_no_veto_rules() -> String {
    genesis::rules::Rules::load_built_in().vetoes.keys().map(|id| format!("[veto.{id}]\nenabled = false\n")).collect()
}

/// Rules under which every built-in `canary` rule is live.
pub const LIVE_RULES: &str = "[let]\ncanary = true\n";
/// Like `LIVE_RULES`, but a wedge gets a fresh respawn without a rewind first.
pub const LIVE_FRESH_RULES: &str = "[let]\ncanary = true\n[rule.wedge]\ndo = ['respawn-fresh']\n";
/// Like `LIVE_RULES`, but a wedge is confirmed at its first observation.
pub const IMMEDIATE_RULES: &str = "[let]\ncanary = true\n[rule.wedge]\nconfirm = '0s'\n";
/// Like `IMMEDIATE_RULES`, but a wedge gets a fresh respawn without a rewind first.
pub const IMMEDIATE_FRESH_RULES: &str = "[let]\ncanary = true\n[rule.wedge]\nconfirm = '0s'\ndo = ['respawn-fresh']\n";
/// Rules under which a fresh respawn restarts the agent's process.
pub const RESTART_RULES: &str = "[action.respawn-fresh]\nrestart = true\n";

/// An initial prompt that tests search for in handoffs.
pub const INITIAL_PROMPT: &str = "Teach the parser to accept empty input";
/// The path of Claude Code's user settings, relative to the test directory.
pub const CLAUDE_SETTINGS_PATH: &str = "home/.claude/settings.json";
