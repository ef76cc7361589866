//! The `before_respawn` event, and the cookbook's recipe for git checkpoints.

use std::fs;

use crate::support::recipes::read_checkpoint_recipe;
use crate::support::{FakeAnswer, IMMEDIATE_FRESH_RULES, TestContext};

fn create_context() -> TestContext {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    context.write_rules("checkpoint", read_checkpoint_recipe());
    context
}

/// Returns the kind and the action of each audit row of a step that has run.
fn list_steps(context: &TestContext) -> Vec<String> {
    let rows = context.read_audit().0.into_iter().filter(|row| row["kind"] == "acted" || row["kind"] == "failed");
    rows.map(|row| format!("{} {}", row["kind"].as_str().unwrap(), row["action"].as_str().unwrap())).collect()
}

#[test]
fn checkpoint_saves_tracked_changes_within_its_size_limit_and_changes_nothing_else() {
    let context = create_context();
    context.create_repository();
    let odd_name = "-a 'b\"\n*.txt";
    context.commit_files(&["a.bin", "b.bin", "deleted", "staged", "src/lib.rs", odd_name].map(|name| (name, "old")));
    context.write_file("project/staged", "staged");
    context.run_git("project", &["add", "staged"]);
    for name in ["staged", "src/lib.rs", "untracked", odd_name] {
        context.write_file(&format!("project/{name}"), "new");
    }
    for name in ["a.bin", "b.bin"] {
        context.write_file(&format!("project/{name}"), vec![0; 6_000_000]);
    }
    fs::remove_file(context.get_path("project/deleted")).unwrap();
    let read_project = || {
        let mut files = context.read_files("project");
        files.retain(|path, _| {
            !["/objects/", "/refs/checkpoints/"].iter().any(|part| path.to_str().unwrap().contains(part))
        });
        files
    };
    let files_before = read_project();
    let agent = context.build_fake_client("api").cwd(context.get_path("project/src")).start();

    agent.inject_wedge_and_await_recovery();

    assert_eq!(list_steps(&context), ["acted checkpoint", "acted respawn-fresh"]);
    let [checkpoint] = &context.list_checkpoints()[..] else { panic!("expected one checkpoint") };
    assert_eq!(
        context.run_git("project", &["diff", "-z", "--name-status", "main", checkpoint]),
        format!("M\0{odd_name}\0M\0a.bin\0D\0deleted\0M\0src/lib.rs\0M\0staged\0")
    );
    assert_eq!(context.run_git("project", &["show", &format!("{checkpoint}:staged")]), "new");
    assert_eq!(context.run_git("project", &["log", "--format=%s", checkpoint]), "api\nAdd files");
    assert_eq!(context.read_audit().filter_by_action("checkpoint").0[0]["command"]["output"], "Skipped b.bin");
    assert!(read_project() == files_before, "the index, the branch or a file has changed");
}

#[test]
fn checkpoint_in_a_linked_worktree_deletes_the_oldest_of_fifty() {
    let context = create_context();
    context.create_repository();
    context.commit_files(&[("lib.rs", "old")]);
    let head = context.run_git("project", &["rev-parse", "HEAD"]);
    for index in 10..60 {
        context.write_file(&format!("project/.git/refs/checkpoints/20200101-0000{index}-1"), &head);
    }
    context.run_git("project", &["worktree", "add", "../linked"]);
    context.write_file("linked/lib.rs", "new");
    let _agent = context.build_fake_client("api").cwd(context.get_path("linked")).start();

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert_eq!(list_steps(&context), ["acted checkpoint", "acted respawn-fresh"]);
    let checkpoints = context.list_checkpoints();
    assert_eq!((checkpoints.len(), checkpoints[0].as_str()), (50, "refs/checkpoints/20200101-000011-1"));
    assert_eq!(context.run_git("project", &["show", &format!("{}:lib.rs", checkpoints[49])]), "new");
    assert_eq!(context.run_git("linked", &["status", "--short"]), " M lib.rs");
}

#[test]
fn checkpoint_can_save_untracked_files_in_a_repository_without_a_commit() {
    let context = create_context();
    context.write_rules(
        "checkpoint",
        &read_checkpoint_recipe().replace("--modified", "--modified --others --exclude-standard"),
    );
    context.create_repository();
    context.write_file("project/.gitignore", "ignored");
    context.write_file("project/ignored", "");
    let _agent = context.build_fake_client("api").start();

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert_eq!(context.run_git("project", &["ls-tree", "--name-only", &context.list_checkpoints()[0]]), ".gitignore");
    assert!(!context.get_path("project/.git/index").exists());
}

#[test]
fn respawn_runs_outside_a_repository_and_after_a_failed_checkpoint() {
    let context = create_context();
    let _agent = context.build_fake_client("api").start();
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    context.create_repository();
    context.write_file("project/.git/index", "damaged");

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert_eq!(
        list_steps(&context),
        ["acted checkpoint", "acted respawn-fresh", "failed checkpoint", "acted respawn-fresh"]
    );
    assert_eq!(context.read_audit().filter_by_rule("checkpoint").count_kind("escalated"), 1);
}

#[test]
fn checkpoint_waits_until_the_respawn_is_unblocked_and_precedes_it_with_one_worker() {
    let context = create_context();
    let second_rule = "[rule.second]\non = ['before_respawn']\ndo = ['flush']\nstage = 'live'";
    context.write_rules("serial", &format!("settings.workers = 1\n{second_rule}"));
    let agent = context.build_fake_client("api").start();
    agent.run_turn("Work", FakeAnswer::Busy);
    context.run_genesis(&["do", "respawn-fresh", "api", "--park"]).assert_success();
    context.run_tick();
    assert_eq!(list_steps(&context), [""; 0]);

    agent.run_command(crate::support::FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until("the agent is respawned", || list_steps(&context).len() >= 3);

    assert_eq!(list_steps(&context), ["acted checkpoint", "acted flush", "acted respawn-fresh"]);
}

#[test]
fn checkpoint_precedes_every_respawn_in_the_built_in_scenarios() {
    use genesis::audit::AuditKind;
    use genesis::rules::{ActionKind, RuleFile, Rules, ValidationLevel};

    let files = [RuleFile { name: "checkpoint.toml".into(), text: read_checkpoint_recipe().into() }];
    let rules = Rules::load(&files, ValidationLevel::Quick).unwrap();
    let scenarios = genesis::sim::scenario::BUILTIN_SCENARIOS.iter();
    let scenarios = scenarios.flat_map(|(_, text)| genesis::sim::scenario::parse_scenarios(text).unwrap());
    let mut respawning_rules = std::collections::BTreeSet::new();
    for scenario in scenarios {
        let mut previous_actions = std::collections::BTreeMap::new();
        for row in scenario.collect_audit_rows(&rules).unwrap().into_iter().filter(|row| row.kind == AuditKind::Acted) {
            let action = row.action.unwrap();
            let previous_action = previous_actions.insert(row.session, action.clone());
            if rules.get_action_kind(&action) == Some(ActionKind::Respawn) {
                assert_eq!(previous_action.as_deref(), Some("checkpoint"), "{}", scenario.name);
                respawning_rules.extend(row.rule);
            }
        }
    }
    for id in ["wedge", "crash", "restore", "hang", "loop", "bloat", "context-respawn", "context-critical"] {
        assert!(respawning_rules.iter().any(|rule| rule.as_str() == id), "no scenario has a respawn by {id}");
    }
}

#[test]
fn event_rule_with_an_action_that_its_event_does_not_allow_is_rejected() {
    for (keys, expected_cause) in [
        ("on = ['before_respawn']\ndo = ['respawn-fresh']", "about to be respawned"),
        ("on = ['tool']\ndo = ['refuse']", "has not run"),
        ("when = true\ndo = ['refuse']", "has not run"),
    ] {
        let context = TestContext::new();
        context.write_rules("own", &format!("[action.refuse]\nkind = 'deny'\ntext = 'No.'\n[rule.own]\n{keys}"));

        let output = context.run_genesis(&["check", "--rules-only", "--json"]).assert_exit_code(1);

        assert!(output.stdout.contains(expected_cause), "{output:?}");
    }
}
