//! The cookbook's recipe against edits outside `src/`, on the real clients.

use serde_json::json;

use crate::support::mock_api::{ApiResponse, SUBAGENT_PROMPT};
use crate::support::other_clients::{OtherClientKind, OtherClientResponse};
use crate::support::real::{self, CLAUDE};
use crate::support::recipes::read_outside_src_recipe;
use crate::support::{CommandOutput, INITIAL_PROMPT, TestContext};

const REASON: &str = "You may edit only files in src/, and docs/notes.md is not one of them";

fn build_write_call(path: &str) -> ApiResponse {
    ApiResponse::Tool("Write", json!({"file_path": path, "content": "new"}))
}

fn install_recipe(context: &TestContext) {
    context.write_rules("recipe", read_outside_src_recipe());
    context.create_directory("project/docs");
}

#[track_caller]
fn assert_only_src_was_edited(context: &TestContext) {
    assert_eq!(Vec::from_iter(context.read_files("project").into_keys()), [context.get_path("project/src/a.rs")]);
    let notifications = context.read_audit().filter_by_rule("outside-src").filter_by_kind("escalated").0;
    assert_eq!(notifications[0]["detail"], "api was stopped before it edited docs/notes.md.");
}

#[test]
fn claude_code_is_stopped_at_its_first_edit_outside_src() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        install_recipe(context);
        let claude = fixture.start_claude_with_up("api", &["--", "claude"]);
        claude.api.queue_responses([
            ApiResponse::from_bash_command("cd docs"),
            build_write_call("../src/a.rs"),
            build_write_call("notes.md"),
        ]);

        claude.run_turn(INITIAL_PROMPT, "You may edit only");

        context.tick_until("the stop is recorded", || context.read_facts("api")["session.turn_ended_by"] == "rule");
        assert_only_src_was_edited(context);
        assert_eq!(claude.api.list_requests().len(), 3);
        claude.run_turn("Why did you stop?", "Done.");
        let messages = claude.api.list_requests()[3].format_messages();
        assert!(messages.contains(REASON), "{messages}");
    });
}

#[test]
fn a_headless_run_fails_if_its_subagent_edits_outside_src() {
    real::run_isolated(CLAUDE, |fixture| {
        install_recipe(&fixture.context);
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        let task = json!({"description": "Write notes", "prompt": SUBAGENT_PROMPT, "run_in_background": false});
        claude.api.queue_responses([build_write_call("src/a.rs"), ApiResponse::Tool("Agent", task)]);
        claude.api.queue_subagent_responses([build_write_call("docs/notes.md")]);

        let run =
            CommandOutput::from_command(&mut fixture.build_run_command(&variables, &["claude", "-p", INITIAL_PROMPT]));

        assert!(run.assert_exit_code(1).stderr.contains("Denied Write `docs/notes.md`"));
        assert_only_src_was_edited(&fixture.context);
        assert_eq!(claude.api.list_requests().len(), 2);
    });
}

#[test]
fn codex_is_stopped_at_a_patch_that_moves_a_file_out_of_src() {
    OtherClientKind::Codex.run_isolated(|fixture| {
        let context = &fixture.context;
        install_recipe(context);
        let patch = "cd src && apply_patch <<END\n*** Begin Patch\n*** Add File: b.rs\n+new\n\
            *** Update File: a.rs\n*** Move to: ../docs/notes.md\n@@\n-new\n+newer\n*** End Patch\nEND";
        let responses = vec![
            OtherClientResponse::CreateFile("src/a.rs"),
            OtherClientResponse::Shell(patch),
            OtherClientResponse::Hang,
        ];

        let codex = OtherClientKind::Codex.start(fixture, true, INITIAL_PROMPT, responses);

        context.wait_until("the model has got the denial", || codex.list_histories().len() == 3);
        assert!(codex.list_histories()[2].to_string().contains(REASON), "{}", codex.list_histories()[2]);
        context.tick_until("the turn is interrupted", || context.read_facts("api")["session.turn_ended_by"] == "rule");
        assert_only_src_was_edited(context);
    });
}

#[test]
fn codex_exec_fails_after_an_edit_outside_src_whether_it_replies_or_continues() {
    use OtherClientResponse::{CreateFile, Hang, Reply};
    OtherClientKind::Codex.run_isolated(|fixture| {
        install_recipe(&fixture.context);
        for last_response in [Reply("I may not."), Hang] {
            let responses = vec![CreateFile("src/a.rs"), CreateFile("docs/notes.md"), last_response];
            let codex = OtherClientKind::Codex.prepare_client(fixture, true, responses);
            let args = ["codex", "exec", "--skip-git-repo-check", "--yolo", "--dangerously-bypass-hook-trust", "go"];

            let run = CommandOutput::from_command(&mut fixture.build_run_command(&codex.list_variables(), &args));

            assert!(run.assert_exit_code(1).stderr.contains("Denied apply_patch `docs/notes.md`"));
            assert_only_src_was_edited(&fixture.context);
        }
    });
}

#[test]
fn gemini_cli_is_stopped_at_its_first_edit_outside_src() {
    OtherClientKind::Gemini.run_isolated(|fixture| {
        let context = &fixture.context;
        install_recipe(context);
        let responses = ["src/a.rs", "src/../docs/notes.md"].map(OtherClientResponse::CreateFile).into();

        let gemini = OtherClientKind::Gemini.start(fixture, true, INITIAL_PROMPT, responses);

        gemini.wait_until_idle_after("You may edit only");
        assert_only_src_was_edited(context);
        assert_eq!(gemini.list_histories().len(), 2);
        gemini.submit_prompt("Why did you stop?");
        assert!(gemini.list_histories()[2].to_string().contains(REASON), "{}", gemini.list_histories()[2]);
    });
}
