//! In-place respawns, which start a new conversation in the running client: each silent failure of a step.

use std::assert_matches;

use crate::support::process::Signal;
use crate::support::{
    ClearBehavior, FakeAnswer, FakeCommand, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, PaneLauncher, TestContext,
};

fn get_last_detail(context: &TestContext, kind: &str) -> String {
    context.read_audit().filter_by_kind(kind).0.pop().unwrap()["detail"].as_str().unwrap().to_owned()
}

#[test]
fn clear_command_overridden_by_the_project_is_not_used() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    context.write_file("project/.claude/commands/clear.md", "Delete the build folder");
    let agent = context.build_fake_client("api").start();
    let pid = agent.get_pid();

    assert_eq!(agent.inject_wedge_and_await_recovery().pid, pid);

    assert_eq!(agent.get_first_input(0), None);
}

#[test]
fn client_that_ignores_the_clear_command_is_restarted() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    agent.run_command(FakeCommand::SetClearBehavior(ClearBehavior::Ignore));

    agent.inject_wedge_and_await_recovery();

    assert_eq!(agent.list_signals(), [Signal::TERM.as_raw()]);
    assert!(agent.get_first_input(0).is_none() && agent.wait_for_first_prompt(1).contains(INITIAL_PROMPT));
    assert!(get_last_detail(&context, "acted").contains("`/clear` started no new conversation"));
}

#[test]
fn failed_clear_without_a_possible_restart_is_escalated_with_empty_input() {
    for client_command in [FakeCommand::SetClearBehavior(ClearBehavior::Ignore), FakeCommand::IgnoreEnter(true)] {
        let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
        let agent = context.build_fake_client("api").launcher(PaneLauncher::Shell).args(&[INITIAL_PROMPT]).start();
        agent.run_command(client_command);
        agent.inject_wedge();

        context.tick_until_audited("api", "escalated");

        let detail = get_last_detail(&context, "escalated");
        assert!(detail.contains("`/clear`") && detail.contains("session_1_handoff.md"), "{detail}");
        assert!(!detail.contains("--resume"), "the escalation suggests resuming the wedged conversation: {detail}");
        assert_eq!(context.read_facts("api")["session.input"], "empty");
        agent.assert_untouched();
    }
}

#[test]
fn a_command_that_is_queued_behind_a_turn_is_waited_for_and_never_sent_twice() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    agent.run_command(FakeCommand::SetClearBehavior(ClearBehavior::Queue));
    agent.inject_wedge();
    context.run_tick();
    context.run_tick();
    assert!(agent.capture_screen().contains("A scheduled prompt"));
    agent.assert_untouched();

    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until_audited("api", "recovered");

    assert!(
        agent.wait_for_successor(1).pid == agent.list_launches()[0].pid
            && agent.wait_for_first_prompt(1).contains(INITIAL_PROMPT)
    );
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted", "recovered"]);
}

#[test]
fn lost_paste_is_retried() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    agent.run_command(FakeCommand::SetClearBehavior(ClearBehavior::DropPaste));

    agent.inject_wedge_and_await_recovery();

    assert_matches!(&agent.list_submitted_prompts()[..], [prompt] if prompt.starts_with("[genesis]") && prompt.contains(INITIAL_PROMPT));
}

#[test]
fn clear_command_is_not_typed_into_the_usage_limit_menu() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    context.write_rules("bold", &crate::support::build_no_veto_rules());
    agent.run_command(FakeCommand::ShowMenu(vec!["Buy more usage".into(), "Stop and wait for limit to reset".into()]));

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    agent.assert_untouched();
}

#[test]
fn failed_flush_preserves_the_conversation() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").start();
    context.run_tick();
    // A file at the directory's path makes the write fail even for root.
    context.write_file("state/sessions/api", "");
    agent.inject_wedge();

    context.tick_until_audited("api", "failed");
    context.run_tick();

    let failures = context.read_audit().filter_by_kind("failed").0;
    assert_eq!(failures.len(), 1);
    assert!(failures[0]["detail"].as_str().unwrap().contains("sessions/api"), "{failures:?}");
    agent.assert_untouched();
}

#[test]
fn built_in_rate_limit_blocks_the_sixth_respawn() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    let mut prompts = Vec::new();
    for launch_index in 1..=5 {
        agent.inject_wedge_and_await_recovery();
        prompts.push(agent.wait_for_first_prompt(launch_index));
    }
    agent.inject_wedge();

    context.tick_until_audited("api", "rate-limited");
    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("respawn-fresh").count_kind("acted"), 5);
    assert_eq!(context.read_audit().count_kind("rate-limited"), 1);
    assert_eq!(agent.list_launches().len(), 6);
    let occurrence_counts: Vec<_> = prompts.iter().map(|prompt| prompt.matches(INITIAL_PROMPT).count()).collect();
    assert_eq!(occurrence_counts, [1; 5], "each handoff must contain the initial prompt exactly once: {}", prompts[4]);
}

#[test]
fn fleet_rate_limit_is_enforced_within_one_pass() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    context.write_rules("limit", "[limit.respawn]\nper_fleet = '2/10m'\nrefund = false");
    let agents = ["a", "b", "c"].map(|name| context.build_fake_client(name).start());
    for agent in &agents {
        agent.inject_wedge();
    }

    context.tick_until("two sessions have recovered", || context.read_audit().count_kind("recovered") == 2);

    assert_eq!(context.read_audit().count_kind("rate-limited"), 1);
    assert_eq!(agents.iter().filter(|agent| agent.list_launches().len() == 1).count(), 1);
}

#[test]
fn a_transcript_that_the_client_may_delete_is_backed_up() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    context.write_rules("careless", "[agent.claude]\ndeletes_transcripts = true\n");
    let agent = context.build_fake_client("api").start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);

    agent.inject_wedge_and_await_recovery();

    assert!(context.read_files("state/sessions/api/backups").values().any(|copy| copy.contains(INITIAL_PROMPT)));
}
