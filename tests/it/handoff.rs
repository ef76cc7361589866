//! Which session receives a handoff, and how a long one is delivered.

use crate::support::{FakeAnswer, TestContext};

#[test]
fn a_rule_runs_once_for_each_handoff() {
    let context = TestContext::with_fake_system("");
    let command = format!(
        "['sh', '-c', 'echo \"$1 $2\" >> \"$0\"', '{}', '{{event.source}}', '{{handoff.path}}']",
        context.get_path_string("noted")
    );
    let rule = "[rule.note]\non = ['handoff']\ndo = ['flush', 'note']\nstage = 'live'";
    context.write_rules("note", &format!("{rule}\n[action.note]\nkind = 'run'\ncommand = {command}"));
    let agent = context.build_fake_client("api").start();
    agent.run_turn("Port the parser", FakeAnswer::Done);

    context.run_genesis(&["do", "flush", "api"]).assert_success();

    assert_eq!(
        context.read_file("noted"),
        format!("flush {}\n", context.get_path_string("state/sessions/api/session_1_handoff.md"))
    );
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    context
        .tick_until("the `note` action has run for the respawn", || context.read_file("noted").contains("respawn /"));
    assert_eq!(context.read_file("noted").lines().count(), 2);
}
