//! A restarted agent never has wider permissions than the user last chose.

use crate::support::permissions::select_plan_mode;
use crate::support::process::Signal;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, INITIAL_PROMPT, LIVE_RULES, TestContext};

fn assert_restarts_in_plan_mode(context: &TestContext, agent: &FakeClient) {
    agent.terminate_with(Signal::KILL);
    context.tick_until("the agent is restarted", || agent.list_launches().len() > 1);
    let argv = agent.wait_for_successor(1).argv;
    assert!(argv.windows(2).any(|pair| pair == ["--permission-mode", "plan"]), "{argv:?}");
}

#[test]
fn a_mode_selected_after_the_last_pass_survives_a_crash() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.keep_pane_open();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    context.run_tick();

    select_plan_mode(&context, &agent);

    assert_restarts_in_plan_mode(&context, &agent);
}

#[test]
fn an_older_mode_in_the_transcript_does_not_replace_one_that_a_dialog_hides() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.keep_pane_open();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    select_plan_mode(&context, &agent);
    context.run_tick();

    agent.run_command(FakeCommand::ShowDialog);
    context.run_tick();

    assert_restarts_in_plan_mode(&context, &agent);
}
