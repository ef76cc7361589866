//! The progress check of `check-work`, when git times out.

use crate::support::{FakeAnswer, FakeCommand, TestContext};

#[test]
fn a_git_timeout_is_not_progress() {
    let rules = "rule.unfinished.enabled = false\nhandoff.git_timeout = '200ms'";
    let context = TestContext::with_rules(rules);
    context.write_script("bin/git", "exec sleep 600");
    let agent = context.build_fake_client("api").start();

    for build_number in ["1", "2"] {
        agent.run_turn("[genesis] Go on", FakeAnswer::Busy);
        agent.run_command(FakeCommand::CallTool);
        context.write_file("project/ignored-build-output", build_number);
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
        context.run_genesis(&["do", "check-work", "api"]).assert_success();
    }

    assert_eq!(context.read_facts("api")["work.stalls"], 1);
}
