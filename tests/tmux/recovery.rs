//! The recovery context, heartbeats and backups.

use std::assert_matches;

use serde_json::json;

use crate::support::process::Signal;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, INITIAL_PROMPT, PaneLauncher, TestContext, hooks};

fn respawn_agent(context: &TestContext, agent: &FakeClient) {
    let launch_count = agent.list_launches().len();
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    agent.wait_for_successor(launch_count);
}

fn restart_from_shell(context: &TestContext, agent: &FakeClient) {
    let launch_count = agent.list_launches().len();
    context.tmux().submit_line(&agent.pane, "!!");
    agent.wait_for_successor(launch_count);
}

#[test]
fn recovery_context_includes_the_handoff_notes_heartbeat_and_events() {
    let context = TestContext::with_tmux();
    context.write_rules("long", "[let]\nheartbeat_every = 1\n[handoff.sections.mission]\nchars = 20000");
    context.write_file(
        "project/MEMORY.md",
        "# Notes\nprivate\n## WAR ROOM STATUS\n🚨 the build is red\n## Other\nunrelated\n",
    );
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn(&format!("{INITIAL_PROMPT} {}", "🦀".repeat(900)), FakeAnswer::Busy);
    agent.call_tool();
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));

    respawn_agent(&context, &agent);

    let [recovery_context] = &agent.list_injected_contexts("SessionStart")[..] else {
        panic!("{:?}", agent.list_injected_contexts("SessionStart"))
    };
    let parts = ["generation 2", INITIAL_PROMPT, "🚨 the build is red", "tool_calls = 1", "acted heartbeat"];
    for expected in parts {
        assert!(
            recovery_context.contains(expected),
            "{expected:?} is missing from {}",
            recovery_context.replace('🦀', "")
        );
    }
    assert!(!recovery_context.contains("private") && !recovery_context.contains("unrelated"));
    assert_eq!(agent.get_first_input(1), None, "an agent that had finished its turn must get no prompt");
}

#[test]
fn manual_restart_gets_recovery_context_after_a_crash_but_not_after_an_exit() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().launcher(PaneLauncher::Shell).start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    agent.terminate_with(Signal::KILL);
    restart_from_shell(&context, &agent);
    assert_matches!(&agent.list_injected_contexts("SessionStart")[..], [recovery_context] if recovery_context.contains(INITIAL_PROMPT));

    agent.run_turn("Go on", FakeAnswer::Done);
    agent.exit();
    restart_from_shell(&context, &agent);
    assert_eq!(
        (agent.list_injected_contexts("SessionStart").len(), context.read_audit().count_kind("session-recovery")),
        (1, 1)
    );
}

#[test]
fn unobserved_successor_is_classified_by_its_own_exit() {
    let context = TestContext::with_tmux();
    // While this lock is held, no hook starts a pass.
    let wake_lock = std::fs::File::create(context.write_file("state/listening/lock", "")).unwrap();
    wake_lock.lock().unwrap();
    let agent = context.build_fake_client("api").with_hooks().launcher(PaneLauncher::Shell).start();
    let has_crashed = || {
        context.run_tick();
        context.read_facts("api")["session.crashed"] == true
    };
    context.run_tick();
    agent.terminate_with(Signal::KILL);
    assert!(has_crashed());

    restart_from_shell(&context, &agent);
    agent.exit();
    assert!(!has_crashed());

    restart_from_shell(&context, &agent);
    agent.terminate_with(Signal::KILL);
    assert!(has_crashed());
}

#[test]
fn handoff_from_the_environment_is_delivered_only_to_the_first_conversation() {
    let context = TestContext::with_tmux();
    context.write_file("earlier.md", "The lexer comes next.");
    let builder = context.build_fake_client("api").with_hooks().launcher(PaneLauncher::Shell);
    let agent = builder.env("GENESIS_HANDOFF", &context.get_path_string("earlier.md")).start();
    agent.run_turn("Go on", FakeAnswer::Done);
    agent.exit();
    restart_from_shell(&context, &agent);

    assert_matches!(&agent.list_injected_contexts("SessionStart")[..], [recovery_context] if recovery_context.contains("The lexer comes next."));
}

#[test]
fn late_reports_of_an_old_conversation_are_ignored_and_costs_accumulate() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    let report_usage = |id: &str, used: u32, cost: f64| {
        let window = json!({"context_window_size": 200_000, "used_percentage": used});
        agent.run_status_line(json!({"session_id": id, "context_window": window, "cost": {"total_cost_usd": cost}}))
    };
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
    let old_conversation = agent.list_launches().remove(0).conversation;
    report_usage(&old_conversation, 40, 3.0);
    respawn_agent(&context, &agent);
    let new_conversation = agent.list_launches().remove(1).conversation;
    report_usage(&new_conversation, 10, 0.5);

    report_usage(&old_conversation, 90, 3.0);
    agent.fire_hook("SessionEnd", json!({"session_id": old_conversation, "reason": "other"}));

    assert_eq!(context.read_facts("api")["context.used"], 10);
    let line = report_usage(&new_conversation, 11, 0.75);
    assert!(["context 11%", "$3.75", "generation 2"].iter().all(|part| line.contains(part)), "{line}");
}

#[test]
fn every_call_counts_once_towards_a_heartbeat_with_the_hook_installed_twice() {
    let context = TestContext::with_tmux();
    let mut settings = hooks::build_hook_settings();
    for groups in settings["hooks"].as_object_mut().unwrap().values_mut() {
        *groups = json!([groups[0], groups[0]]);
    }
    let agent = context.build_fake_client("api").args(&["--settings", &settings.to_string()]).start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    for id in 0..24 {
        agent.fire_hook(["PostToolUse", "PostToolUseFailure"][id % 2], json!({"tool_use_id": id.to_string()}));
    }
    agent.fire_hook("PostToolUse", json!({"tool_use_id": "22"}));
    agent.fire_hook("PostToolUse", json!({"tool_use_id": "of a subagent", "agent_id": "a58ae"}));
    assert!(!context.get_path("state/sessions/api/LATEST.md").exists());

    agent.run_command(FakeCommand::CallTool);
    assert!(context.read_file("state/sessions/api/LATEST.md").contains(INITIAL_PROMPT));
    assert_eq!(context.read_audit().filter_by_rule("heartbeat").list_kinds(), ["acted"]);

    agent.fire_hook("PreCompact", json!({"trigger": "auto"}));
    agent.fire_hook("SessionStart", json!({"source": "compact"}));
    assert_eq!(
        (context.read_files("state/sessions/api/backups").len(), agent.list_injected_contexts("SessionStart").len()),
        (1, 1)
    );
}

#[test]
fn only_the_latest_backups_and_snapshots_are_retained() {
    let context = TestContext::with_tmux();
    context.write_rules("few", "[let]\nheartbeat_every = 1\n[action.heartbeat]\nkeep = 3\n[action.backup]\nkeep = 2");
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    for _ in 0..5 {
        agent.call_tool();
        agent.fire_hook("PreCompact", json!({"trigger": "auto"}));
    }

    let backups: Vec<_> = context.read_files("state/sessions/api/backups").into_values().collect();
    assert_eq!((backups.len(), &backups[1]), (2, &std::fs::read_to_string(agent.find_transcript()).unwrap()));
    let parse_tool_call_count =
        |text: String| serde_json::from_str::<serde_json::Value>(&text).unwrap()["session.tool_calls"].clone();
    assert_eq!(
        context.read_files("state/sessions/api/snapshots").into_values().map(parse_tool_call_count).collect::<Vec<_>>(),
        [3, 4, 5]
    );
}

#[test]
fn cost_is_counted_once_whether_or_not_clear_resets_the_client_total() {
    for (after_clear, total) in [([0.0, 0.5], "$10.50"), ([10.0, 10.5], "$10.50")] {
        let context = TestContext::with_tmux();
        let agent = context.build_fake_client("api").with_hooks().start();
        let report_cost = |cost: f64| agent.run_status_line(json!({"cost": {"total_cost_usd": cost}}));
        assert!([10.0, 9.95].map(report_cost).iter().all(|line| line.contains("$10.00")));

        context.tmux().submit_line(&agent.pane, "/clear");
        agent.wait_for_successor(1);

        assert!(after_clear.map(report_cost)[1].contains(total), "{after_clear:?}");
    }
}
