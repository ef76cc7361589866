//! Surveys and model switches.

use crate::support::rules::IMMEDIATE_WORK_RULES;
use crate::support::{FakeAnswer, FakeCommand, TestContext};

#[test]
fn the_survey_is_dismissed_before_any_nudge() {
    let context = TestContext::with_fake_system(IMMEDIATE_WORK_RULES);
    let agent = context.build_fake_client("api").start();
    agent.run_turn("Work", FakeAnswer::new_overloaded_error());
    agent.run_command(FakeCommand::ShowSurvey);

    context.tick_until("the `transient` episode has recovered", || {
        context.read_audit().filter_by_rule("transient").has_kind("recovered")
    });

    let acted = context.read_audit().filter_by_kind("acted").0;
    assert_eq!(Vec::from_iter(acted.iter().map(|row| &row["action"])), ["dismiss", "nudge"]);
    assert_eq!((agent.count_answered_dialogs(), agent.list_submitted_prompts().len()), (0, 1));
}

#[test]
fn respawn_can_switch_the_model() {
    let rules = "[action.switch]\nkind = 'respawn'\nresume = true\nmodel = 'sonnet'";
    let context = TestContext::with_fake_system(rules);
    let agent = context.build_fake_client("api").args(&["--model", "opus"]).start();
    agent.run_turn("Work", FakeAnswer::Done);

    context.run_genesis(&["do", "switch", "api"]).assert_success();

    let old = agent.list_launches().remove(0);
    let new = agent.wait_for_successor(1);
    assert!(new.conversation == old.conversation && new.argv.join(" ").contains("--model sonnet"), "{new:?}");
}
