//! `genesis doctor`.

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE};
use crate::support::{CLAUDE_SETTINGS_PATH, FakeMachine, PaneLauncher};

#[test]
fn doctor_finds_no_problem_with_real_claude_after_init() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let mut machine = FakeMachine::new(context);
        machine.raise_timeouts();
        machine.install_genesis_in("it's 100% here");
        context.write_file(
            CLAUDE_SETTINGS_PATH,
            r#"{"statusLine": {"type": "command", "command": "echo \"mine, isn't it\""}}"#,
        );
        machine.run_genesis(&["init", "--yes"]).assert_success();

        let claude = fixture.start_claude(
            "api",
            PaneLauncher::Pane,
            &["--settings", &context.get_path_string(CLAUDE_SETTINGS_PATH)],
        );
        claude.api.queue_responses([ApiResponse::from_text("The tea is made.")]);
        claude.run_turn("Make the tea", "The tea is made.");

        claude.wait_for_text("mine, isn't it · context");
        context.wait_until("doctor reports that every rule can fire", || {
            machine.run_genesis(&["doctor"]).stdout.contains("Every rule can fire")
        });
        machine.run_genesis(&["doctor"]).assert_success();
    });
}
