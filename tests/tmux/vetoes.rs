//! A veto blocks a job without delaying other sessions.

use serde_json::json;

use crate::support::vetoes::VetoedSession;
use crate::support::{TestContext, build_session_rule};

#[test]
fn reply_during_a_job_ends_the_cooldown_in_the_same_tick() {
    let context = TestContext::with_tmux();
    let vetoed = VetoedSession::new("provider", &context);
    let gate = context.declare_blocking_action("slow");
    context.write_rules("probe", &build_session_rule("probe", &["limited"], &["slow"]));
    let tick = context.spawn_genesis(&["tick"]);
    gate.wait_for_start();
    assert_eq!(context.read_history_entries("a")[0]["held_by"], json!(["provider"]));

    vetoed.lift_veto();
    gate.release();
    tick.wait_with_output().assert_success();

    vetoed.agent.wait_for_successor(1);
}

#[test]
fn attached_tmux_client_blocks_a_respawn_only_while_typing() {
    let context = TestContext::with_tmux();
    let [typing, watching] = ["typing", "watching"].map(|name| context.build_fake_client(name).start());
    let tmux = context.tmux();
    let typing_viewer = tmux.attach_client("typing");
    tmux.attach_client("watching");
    context.wait_until("both tmux clients are attached", || tmux.run_command(&["list-clients"]).lines().count() == 2);
    // Attaching counts as a key press, so the test waits until that one has expired and a typed one has not.
    let short_window = context.write_rules("window", "[settings]\nattended_for = '3s'");
    context.wait_until("only the session with key presses is attended", || {
        tmux.press_key(&typing_viewer, "C-a");
        ["typing", "watching"].map(|name| context.read_facts(name)["session.attended"].clone()) == [true, false]
    });

    context.write_rules("restart", &build_session_rule("restart", &["watching"], &["respawn-fresh"]));
    context.tick_until("the session without key presses is respawned", || watching.list_launches().len() == 2);

    std::fs::remove_file(short_window).unwrap();
    context.write_rules("restart", &build_session_rule("restart", &["typing"], &["respawn-fresh"]));
    tmux.press_key(&typing_viewer, "C-a");
    context.run_tick();
    assert_eq!(context.read_history_entries("typing")[0]["held_by"], json!(["person"]));
    typing.assert_untouched();
}
