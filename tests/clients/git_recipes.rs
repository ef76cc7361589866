//! The cookbook's recipes for checkpoints and for a list of tasks, on the real Claude Code.

use std::fs;

use serde_json::json;

use crate::support::mock_api::ApiResponse;
use crate::support::real::{self, CLAUDE};
use crate::support::recipes::{read_checkpoint_recipe, run_task_list};
use crate::support::{CommandOutput, INITIAL_PROMPT};

#[test]
fn a_checkpoint_has_the_work_that_the_successor_overwrites() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("recipe", read_checkpoint_recipe());
        context.create_repository();
        context.commit_files(&[("parser.rs", "original")]);
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        claude.api.queue_responses([
            ApiResponse::from_bash_command("echo first > parser.rs; touch untracked"),
            ApiResponse::Wedge,
            ApiResponse::from_bash_command("git for-each-ref refs/checkpoints; echo second > parser.rs"),
        ]);

        CommandOutput::from_command(&mut fixture.build_run_command(&variables, &["claude", "-p", INITIAL_PROMPT]))
            .assert_success();

        let [checkpoint] = &context.list_checkpoints()[..] else { panic!("expected one checkpoint") };
        assert_eq!(context.run_git("project", &["show", &format!("{checkpoint}:parser.rs")]), "first");
        assert_eq!(context.read_file("project/parser.rs"), "second\n");
        assert_eq!(
            context.run_git("project", &["status", "--short", "--branch"]),
            "## main\n M parser.rs\n?? untracked"
        );
        let messages = claude.api.list_requests().pop().unwrap().format_messages();
        assert!(messages.contains(INITIAL_PROMPT) && messages.contains(checkpoint), "{messages}");
    });
}

#[test]
fn a_list_of_tasks_is_worked_off_two_at_a_time() {
    real::run_isolated(CLAUDE, |fixture| {
        let context = &fixture.context;
        context.write_rules("soon", "[let]\nunfinished_tries = 1");
        context.create_repository();
        context.commit_files(&[("parser.rs", "")]);
        let (claude, variables) = fixture.prepare_claude(json!({}), "api");
        // Each of the first two agents gets this command, which ends only once both are running it.
        let barrier = "ls .. > work; until [ $(ls ../*/work | wc -l) = 2 ]; do sleep 0.1; done";
        claude.api.queue_responses([barrier, barrier].map(ApiResponse::from_bash_command));
        let prompt = "--don't expand $HOME or `id` in 'quotes'";
        let tasks = format!(
            "parser\ttest -e work\t{prompt}\nimpossible\techo 'two tests fail'; false\tFix the tests\n\
             retried\ttest -e checked || ! touch checked\tWrite the docs\n"
        );

        let (output, directory) = run_task_list(context, &variables, &tasks);

        let output = output.assert_exit_code(1);
        let mut results = Vec::from_iter(output.stdout.lines());
        results.sort();
        assert_eq!(results, ["done parser", "done retried", "failed impossible"]);
        let read_file = |path: &str| fs::read_to_string(directory.join(path)).unwrap();
        assert!(!(read_file("parser/work") + &read_file("impossible/work")).contains("retried.log"));
        assert!(read_file("impossible.log").contains("is stuck") && read_file("parser.log").contains("Done."));
        assert_eq!(context.run_git("project", &["status", "--short"]), "");
        let histories = Vec::from_iter(claude.api.list_requests().iter().map(|request| request.format_messages()));
        let list_tasks =
            |history: &String| [prompt, "Fix the tests", "Write the docs"].map(|task| history.contains(task));
        assert!(histories.iter().all(|history| list_tasks(history).iter().filter(|has_task| **has_task).count() == 1));
        assert!(histories.iter().any(|history| list_tasks(history)[1] && history.contains("> two tests fail")));
        context.wait_until("the last pass has ended", || context.list_background_passes().is_empty());
        let digest = context.run_genesis(&["status", "--since", "12h", "--json"]).assert_success().parse_json();
        let work = digest["work"].as_array().unwrap().iter();
        let mut standings = Vec::from_iter(work.map(|entry| format!("{} {}", entry["session"], entry["standing"])));
        standings.sort();
        assert_eq!(
            standings.join(", ").replace('"', ""),
            "impossible stopped_early, parser finished, retried finished"
        );
    });
}
