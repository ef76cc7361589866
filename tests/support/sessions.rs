//! Starts sessions, also with `genesis up`, and waits for their state.

use super::{CommandOutput, FakeAnswer, FakeClient, INITIAL_PROMPT, TestContext};

pub fn wait_until_exit_observed(context: &TestContext, name: &str) {
    context.tick_until("the exit is observed", || {
        let facts = context.read_facts(name);
        facts["session.state"] == "exited" && facts["session.pane_locked"] == false
    });
    context.run_tick();
}

pub const SECRET: &str = "open-sesame";

pub fn run_up(context: &TestContext, args: &[&str], variables: &[(&str, String)]) -> CommandOutput {
    context.write_rules("often", "[settings]\nwatch_interval = '200ms'");
    let mut command = context.build_command(&[&["up"], args].concat());
    command.current_dir(context.get_path("project")).envs(variables.iter().cloned());
    CommandOutput::from_command(command.env("API_KEY", SECRET).env("SSH_AUTH_SOCK", SECRET))
}

pub fn list_tmux_sessions(context: &TestContext) -> String {
    context.tmux().run_command(&["list-sessions", "-F#{session_name}"])
}

/// Starts an agent that a pass has observed, in a pane that remains after the agent exits.
pub fn start_observed_agent<'a>(context: &'a TestContext, name: &str) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).start();
    agent.keep_pane_open();
    agent.run_turn("Fix the parser", FakeAnswer::Done);
    context.run_tick();
    agent
}

/// Returns the `detail` of each `fault` row in the audit.
pub fn list_faults(context: &TestContext) -> Vec<String> {
    context
        .read_audit()
        .filter_by_kind("fault")
        .0
        .iter()
        .map(|row| row["detail"].as_str().unwrap().to_owned())
        .collect()
}

/// Requests a restart of session `name`. Asserts that it is refused for `cause` before anything is stopped, and that
/// the output has the command for a manual resume.
#[track_caller]
pub fn assert_restart_refused(context: &TestContext, name: &str, agent: &FakeClient, cause: &str) {
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
    let stdout = context.run_genesis(&["do", "respawn-resume", name]).stdout;
    agent.assert_untouched();
    let command = format!("claude --resume {}", agent.list_launches()[0].conversation);
    assert!(stdout.contains(cause) && stdout.contains(&command), "{stdout}");
    assert!(context.read_file(&format!("state/sessions/{name}/session_1_handoff.md")).contains(INITIAL_PROMPT));
}
