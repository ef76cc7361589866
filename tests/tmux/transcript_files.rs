//! Transcripts that are not regular files.

use serde_json::json;

use crate::support::{CommandOutput, TestContext};

#[test]
fn fifo_as_transcript_does_not_block_a_pass() {
    let context = TestContext::with_tmux();
    let terminal = TestContext::with_tmux();
    let agent = terminal.build_fake_client("api").screen_only().with_hooks_only_for(&context).start();
    CommandOutput::from_command(context.build_program_command("mkfifo").arg("pipe")).assert_success();
    context.write_rules("work", "[rule.save]\nwhen = 'true'\ndo = ['flush']\nstage = 'live'");

    agent.fire_hook("PreCompact", json!({"trigger": "auto", "transcript_path": context.get_path("pipe")}));

    context.tick_until("both steps have failed", || context.read_audit().count_kind("failed") == 2);
    assert!(
        context
            .read_audit()
            .filter_by_kind("failed")
            .0
            .iter()
            .all(|row| row["detail"].as_str().unwrap().contains("not a regular file"))
    );
}
