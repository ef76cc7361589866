//! Discarding a conversation is transactional, and never starts while the user may be reading a reply.

use crate::support::outcomes::get_last_escalation;
use crate::support::{ClearBehavior, FakeAnswer, FakeCommand, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, TestContext};

#[test]
fn a_pause_between_the_command_and_the_handoff_is_escalated() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    agent.run_command(FakeCommand::SetClearBehavior(ClearBehavior::Queue));
    agent.inject_wedge();
    context.tick_until("the command is queued", || agent.capture_screen().contains("A scheduled prompt"));

    context.run_genesis(&["pause"]).assert_success();
    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.run_tick();
    context.run_tick();

    assert_eq!(context.read_audit().count_kind("escalated"), 1, "{:#?}", context.read_audit());
    assert!(get_last_escalation(&context).contains("session_1_handoff.md"));
    assert_eq!(agent.get_first_input(1), None);

    context.run_genesis(&["resume"]).assert_success();
    context.run_tick();
    assert!(agent.wait_for_first_prompt(1).contains(INITIAL_PROMPT));
}
