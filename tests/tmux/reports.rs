//! The output of `status`, `log` and `check` for running sessions.

use crate::support::TestContext;

#[test]
fn trace_log_is_opt_in_and_contains_no_conversation_text() {
    let context = TestContext::with_rules(crate::support::IMMEDIATE_RULES);
    assert_eq!(context.run_tick().stderr, "");
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();

    let log = crate::support::CommandOutput::from_command(context.build_command(&["tick"]).env("GENESIS_LOG", "trace"))
        .assert_success()
        .stderr;

    assert!(["confirmed", "respawn-fresh", "Perform", "tmux"].iter().all(|expected| log.contains(expected)), "{log}");
    assert!(!log.contains("How is this looking"), "{log}");
}
