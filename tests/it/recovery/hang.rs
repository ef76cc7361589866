//! The built-in `hang` rule and the `interrupt` action.

use std::assert_matches;

use serde_json::json;

use crate::support::process::Signal;
use crate::support::{FakeAnswer, FakeCommand, INITIAL_PROMPT, LIVE_RULES, PaneLauncher, TestContext};

const NUDGE_PREFIX: &str = "[genesis] Your last turn hung";

fn create_live_context() -> TestContext {
    TestContext::with_fake_system(&format!("{LIVE_RULES}hang_after = '1s'\ntool_hang_after = '1s'"))
}

fn list_completed_actions(context: &TestContext) -> Vec<String> {
    context
        .read_audit()
        .filter_by_kind("acted")
        .0
        .iter()
        .map(|row| row["action"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_hung_turn_is_interrupted_and_nudged_in_the_same_process() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").launcher(PaneLauncher::Shell).start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    agent.run_command(FakeCommand::CallTool);

    context.tick_until_audited("api", "recovered");

    assert_eq!(list_completed_actions(&context), ["interrupt", "nudge-hung"]);
    assert_matches!(&agent.list_submitted_prompts()[..], [nudge] if nudge.starts_with(NUDGE_PREFIX));
    assert_eq!((agent.count_interruptions(), agent.list_launches().len(), agent.list_signals()), (1, 1, vec![]));
}

#[test]
fn prompt_restored_by_an_interrupt_is_resubmitted() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);

    context.tick_until_audited("api", "recovered");

    let submitted = agent.list_submitted_prompts();
    assert_matches!(&submitted[..], [prompt] if prompt.starts_with(&format!("{INITIAL_PROMPT} {NUDGE_PREFIX}")));
}

#[test]
fn interrupt_preempted_by_a_dialog_does_not_advance_the_level() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    agent.run_command(FakeCommand::DialogAtEscape);

    context.tick_until("the dialog is open", || context.read_facts("api")["session.state"] == "waiting");

    assert_eq!((list_completed_actions(&context), agent.count_answered_dialogs()), (vec![], 0));
}

#[test]
fn interrupted_prompt_is_continued_in_a_new_conversation() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);

    for action in ["interrupt", "respawn-fresh"] {
        context.run_genesis(&["do", action, "api"]).assert_success();
    }

    let prompt = agent.wait_for_first_prompt(1);
    assert!(prompt.contains("carry on with the task") && prompt.contains(INITIAL_PROMPT), "{prompt}");
}

#[test]
fn agent_that_ignores_escape_is_resumed_in_a_new_process() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").start();
    agent.run_command(FakeCommand::IgnoreEscape);
    agent.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);

    context.tick_until_audited("api", "recovered");

    assert_eq!(list_completed_actions(&context), ["interrupt", "respawn-hung"]);
    assert_eq!(agent.list_signals(), [Signal::TERM.as_raw()]);
    assert_eq!(agent.wait_for_successor(1).conversation, agent.list_launches()[0].conversation);
    assert!(agent.wait_for_first_prompt(1).contains("hung and was restarted"));
}

#[test]
fn interrupt_sends_no_key_to_an_idle_agent_a_dialog_or_a_draft() {
    let context = TestContext::with_fake_system(&crate::support::build_no_veto_rules());
    let [idle, asking, drafting] = ["idle", "asking", "drafting"].map(|name| context.build_fake_client(name).start());
    asking.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    asking.run_command(FakeCommand::ShowDialog);
    drafting.run_turn(INITIAL_PROMPT, FakeAnswer::Busy);
    drafting.type_draft("an unfinished draft");

    for (name, agent) in [("idle", idle), ("asking", asking), ("drafting", drafting)] {
        context.run_genesis(&["do", "interrupt", name]).assert_success();
        agent.assert_untouched();
    }
}

#[test]
fn lead_agent_is_idle_when_its_teammates_have_finished() {
    let context = create_live_context();
    // The row of a teammate in a separate pane still shows its timer, and only the team's config file marks it as
    // inactive.
    let leads = [("one", "tester  check    idle"), ("other", "tester  check    19s")].map(|(name, row)| {
        let agent = context.build_fake_client(name).start();
        agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);
        agent.run_command(FakeCommand::ShowTeammate(row.into()));
        (name, agent)
    });
    let members = json!([{"name": "tester", "isActive": false}]);
    let team = json!({"leadSessionId": leads[1].1.list_launches()[0].conversation, "members": members});
    context.write_file("home/.claude/teams/t/config.json", team.to_string());

    context.tick_until("`session.quiet_for` exceeds the hang threshold", || {
        context.read_facts("one")["session.quiet_for"].as_f64() > Some(2.0)
    });
    context.run_tick();

    assert_eq!(context.read_audit().list_kinds(), [""; 0]);
    for (name, agent) in leads {
        assert_eq!(context.read_facts(name)["session.state"], "idle");
        agent.assert_untouched();
    }
}
