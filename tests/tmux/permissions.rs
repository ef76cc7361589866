//! A restarted agent never has wider permissions than the user last chose.

use crate::support::permissions::select_plan_mode;
use crate::support::{FakeAnswer, INITIAL_PROMPT, TestContext, process};

#[test]
fn a_session_without_prompts_is_restored_in_its_mode_behind_a_wrapper() {
    let context = TestContext::with_tmux();
    let mut agent =
        context.build_fake_client("api").start_with_up(&[&context.write_script("wrapper", "claude --verbose")]);
    select_plan_mode(&context, &agent);
    context.run_tick();
    context.simulate_power_failure();

    context.run_genesis(&["restore"]).assert_success();

    agent.wait_for_successor(1);
    agent.update_pane();
    assert!(agent.capture_screen().contains("plan mode on"), "{}", agent.capture_screen());
    assert_eq!(agent.get_first_input(1), None);
}

#[test]
fn a_new_process_whose_mode_cannot_be_restored_is_stopped() {
    let rules = "[agent.claude.handover]\nmode_key = 'F9'\n[settings]\ntyping_timeout = '1s'\n";
    let context = TestContext::with_rules(rules);
    let agent = context.build_fake_client("api").start_with_up(&[&context.write_script("wrapper", "claude --verbose")]);
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
    select_plan_mode(&context, &agent);

    context.run_genesis(&["do", "respawn-resume", "api"]);

    assert!(!process::is_alive(agent.get_pid()), "{}", agent.capture_screen());
    assert_eq!(agent.list_launches().len(), 2, "the conversation is not reopened in the wrong mode");
    let escalations = context.read_audit().filter_by_kind("escalated").0;
    assert!(escalations.iter().any(|row| row["detail"].to_string().contains("mode plan")), "{escalations:?}");
}
