//! No copy of a secret from the user's settings outlives the session that needed it.

use std::path::PathBuf;

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE};
use crate::support::secrets::{PASSWORD, build_settings, find_secret_copies, wait_until_deleted};
use crate::support::{ChildProcess, CommandOutput, process};

#[test]
fn headless_runs_of_the_real_claude_code_leave_no_secret_even_after_a_kill() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        let build_command = |password: &str| {
            let settings = build_settings(password);
            let mut run = fixture.build_run_command(
                &variables,
                &["--until", "true", "--", "claude", "-p", "Go", "--settings", &settings],
            );
            run.env("API_TOKEN", PASSWORD);
            run
        };
        claude.api.queue_responses([ApiResponse::Hang]);
        let killed_run = ChildProcess::spawn(&mut build_command(&format!("{PASSWORD}-old")), "");
        context.wait_until("the API has a request", || !claude.api.list_requests().is_empty());
        process::kill_tree(killed_run.get_pid());
        killed_run.wait_with_output();

        claude.api.queue_responses([
            ApiResponse::from_bash_command("echo $DB_PASSWORD > password.txt"),
            ApiResponse::from_text("Done."),
        ]);
        CommandOutput::from_command(&mut build_command(PASSWORD)).assert_success();

        assert_eq!(context.read_file("project/password.txt").trim(), PASSWORD);
        wait_until_deleted(context);
        assert_eq!(find_secret_copies(context, "tmp"), [""; 0].map(PathBuf::from));
    });
}
