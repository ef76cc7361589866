//! Which session receives a handoff, and how a long one is delivered.

use crate::support::{FakeAnswer, IMMEDIATE_RULES, PaneLauncher, RESTART_RULES, TestContext};

#[test]
fn manually_restarted_agent_receives_the_pending_handoff() {
    let context = TestContext::with_tmux();
    context.write_rules("live", &format!("{IMMEDIATE_RULES}{RESTART_RULES}[action.respawn-rewind]\nrestart = true"));
    let old = context.build_fake_client("api").launcher(PaneLauncher::Script).with_hooks().start();
    old.run_turn("Never touch migrations/", FakeAnswer::Done);
    old.inject_wedge();
    context.tick_until_audited("api", "failed");
    let concurrent = context.build_fake_client("beside").with_hooks().start();
    old.exit();
    let in_other_directory =
        context.build_fake_client("elsewhere").cwd(context.create_directory("other")).with_hooks().start();

    let new = context.build_fake_client("new").with_hooks().start();
    let later = context.build_fake_client("later").with_hooks().start();

    assert!(
        new.list_injected_contexts("SessionStart").concat().contains("> Never touch migrations/"),
        "{:?}",
        new.list_injected_contexts("SessionStart")
    );
    assert_eq!(
        [concurrent, in_other_directory, later].map(|agent| agent.list_injected_contexts("SessionStart").len()),
        [0; 3]
    );
}

#[test]
fn long_handoff_is_typed_even_if_hooks_are_installed() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn(&format!("{}The end.", "Port the parser.\n".repeat(2000)), FakeAnswer::Done);

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert!(
        agent.wait_for_first_prompt(1).contains("> The end.")
            && !agent.list_injected_contexts("SessionStart").concat().contains("Port the")
    );
}
