//! Starts an agent whose error triggers a given action.

use super::{FakeAnswer, FakeClient, TestContext};

/// An error text with metacharacters of the shell, of tmux formats and of strftime.
pub const METACHARACTER_ERROR: &str = "API Error: 418 $(id) #{pid} #[bold] #(id) %H ##;";

/// Starts an agent that fails with `METACHARACTER_ERROR`, under a live rule that runs `action`.
pub fn start_failing_agent<'a>(context: &'a TestContext, action: &str, extra_rules: &str) -> FakeClient<'a> {
    let rule = "[rule.odd]\nwhen = 'error.class == \"other\"'\nstage = 'live'\nmessage = '{error.text}'";
    context.write_rules("odd", &format!("{rule}\ndo = ['{action}']\n{extra_rules}"));
    let agent = context.build_fake_client("api").env("ANTHROPIC_API_KEY", "made-up").start();
    agent.run_turn("Make the tea", FakeAnswer::new_unknown_error(METACHARACTER_ERROR));
    agent
}

/// Returns TOML that declares the action `script`, which runs `body` with the error text as `$1`.
pub fn declare_script_action(context: &TestContext, body: &str) -> String {
    let path = context.write_file("script.sh", format!("cd '{}'\n{body}\n", context.create_directory("out").display()));
    format!("[action.script]\nkind = 'run'\ncommand = ['sh', '{}', '{{error.text}}']\n", path.display())
}
