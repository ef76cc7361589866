//! How genesis types into an agent that loses, delays or rejects its input.

use crate::support::{ClearBehavior, FakeAnswer, FakeCommand, LIVE_RULES, TestContext, build_no_veto_rules};

const NUDGE_ALL_RULES: &str =
    "[action.nudge]\ntext = 'Carry on'\n[rule.all]\nwhen = 'true'\ndo = ['nudge']\nlimit = '1/1h'\nstage = 'live'\n";

const WAIT_LABEL: &str = "Stop and wait for limit to reset";

#[test]
fn leftover_nudge_text_is_submitted_once_unless_the_user_edited_it() {
    let context = TestContext::with_fake_system("");
    let [unedited, edited] = ["own", "shared"].map(|name| context.build_fake_client(name).start());
    for agent in [&unedited, &edited] {
        agent.run_command(FakeCommand::IgnoreEnter(true));
    }
    context.write_rules("all", NUDGE_ALL_RULES);
    context.tick_until("both nudges have failed", || context.read_audit().count_kind("failed") == 2);
    for agent in [&unedited, &edited] {
        agent.run_command(FakeCommand::IgnoreEnter(false));
    }
    edited.type_draft(" with the lexer");

    context.write_rules("all", &NUDGE_ALL_RULES.replace("rule.all", "rule.again"));
    context.tick_until_audited("own", "recovered");

    assert_eq!(unedited.list_submitted_prompts(), ["Carry on"]);
    assert!(context.read_audit().filter_by_session("shared").has_kind("parked"));
    edited.assert_untouched();
}

#[test]
fn lost_nudge_paste_is_retried() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.run_command(FakeCommand::SetClearBehavior(ClearBehavior::DropPaste));
    agent.type_draft("/clear");
    agent.press_key("Enter");
    agent.wait_for_successor(1);
    context.write_rules("all", NUDGE_ALL_RULES);

    context.tick_until_audited("api", "recovered");

    assert_eq!(
        (agent.list_submitted_prompts(), context.read_audit().count_kind("failed")),
        (vec!["Carry on".into()], 0)
    );
}

#[test]
fn lost_enter_key_is_retried() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.run_command(FakeCommand::DropEnter);
    context.write_rules("all", NUDGE_ALL_RULES);

    context.tick_until_audited("api", "recovered");

    assert_eq!(
        (agent.list_submitted_prompts(), context.read_audit().count_kind("failed")),
        (vec!["Carry on".into()], 0)
    );
}

#[test]
fn nudge_preempted_by_a_turn_stays_in_the_input_box_without_failing() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.run_command(FakeCommand::BusyAtPaste);
    context.write_rules("all", NUDGE_ALL_RULES);
    context.tick_until("the turn has begun", || context.read_facts("api")["session.state"] == "busy");
    assert_eq!(context.read_audit().count_kind("failed"), 0);

    agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until_audited("api", "recovered");

    assert_eq!(agent.list_submitted_prompts(), ["Carry on"]);
}

#[test]
fn step_after_an_interrupt_runs_for_a_failed_turn_but_not_a_finished_one() {
    let context = TestContext::with_fake_system("");
    let [failed, finished] = ["failed", "finished"].map(|name| context.build_fake_client(name).start());
    failed.run_turn("Work", FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"));
    finished.run_turn("Work", FakeAnswer::Done);
    context.write_rules("all", &NUDGE_ALL_RULES.replace("['nudge']", "['interrupt', 'nudge']"));

    context.tick_until_audited("failed", "recovered");

    assert!(
        failed.list_submitted_prompts().contains(&"Carry on".into())
            && !finished.list_submitted_prompts().contains(&"Carry on".into())
    );
    assert_eq!(
        context.read_audit().filter_by_session("finished").filter_by_action("interrupt").list_kinds(),
        ["acted"]
    );
}

#[test]
fn nudge_text_with_a_shell_escape_is_refused() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    context.write_rules("all", &NUDGE_ALL_RULES.replace("Carry on", " !touch ran"));
    context.tick_until_audited("api", "failed");
    assert!(!agent.capture_screen().contains("touch"));
    agent.assert_untouched();
}

#[test]
fn a_menu_row_is_chosen_by_its_label_alone() {
    let context = TestContext::with_fake_system(LIVE_RULES);
    let start_agent_at_menu = |name, rows: &[&str]| {
        let agent = context.build_fake_client(name).start();
        agent.run_turn("Work", FakeAnswer::new_usage_limit_error(context.now() + jiff::SignedDuration::from_hours(2)));
        agent.run_command(FakeCommand::ShowMenu(rows.iter().map(ToString::to_string).collect()));
        agent
    };
    let reordered = start_agent_at_menu("reordered", &["Upgrade your plan", "Stop and upgrade", WAIT_LABEL]);
    let reworded = start_agent_at_menu("reworded", &["Upgrade your plan", &format!("{WAIT_LABEL}, then buy more")]);

    context.tick_until_audited("reordered", "acted");
    context.tick_until_audited("reworded", "escalated");

    assert_eq!(reordered.list_submitted_prompts(), [WAIT_LABEL]);
    reworded.assert_untouched();
}

#[test]
fn choose_never_answers_a_permission_prompt() {
    let context = TestContext::with_fake_system("");
    let agent = context.build_fake_client("api").start();
    agent.run_command(FakeCommand::ShowDialog);
    let approve =
        "[action.yes]\nkind = 'choose'\nlabels = ['Yes']\n[rule.yes]\nwhen = 'true'\ndo = ['yes']\nstage = 'live'";
    context.write_rules("yes", &(build_no_veto_rules() + approve));
    context.tick_until_audited("api", "failed");
    agent.assert_untouched();
}
