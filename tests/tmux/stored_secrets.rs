//! No copy of a secret from the user's settings outlives the session that needed it.

use std::path::PathBuf;

use crate::support::process::Signal;
use crate::support::secrets::{PASSWORD, build_settings, find_secret_copies, wait_until_deleted};
use crate::support::{FakeAnswer, TestContext};

#[test]
fn up_retains_its_settings_for_a_restart_and_a_restore_and_then_deletes_them() {
    let context = TestContext::with_tmux();
    let settings_path = context.write_file("settings.json", build_settings(PASSWORD));
    let agent =
        context.build_fake_client("api").start_with_up(&["claude", "--settings", settings_path.to_str().unwrap()]);
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    context.tick_until("the launch is saved", || context.read_facts("api")["session.state"] == "busy");
    // This session's start and end both delete unused files.
    let other = context.build_fake_client("other").start_with_up(&["claude"]);
    other.exit();
    agent.set_successor_answer(FakeAnswer::Busy);
    agent.terminate_with(Signal::KILL);
    agent.wait_for_first_prompt(1);
    context.tick_until_audited("api", "acted");
    context.simulate_power_failure();
    context.run_genesis(&["restore", "api"]).assert_success();
    agent.wait_for_first_prompt(2);
    let argv = agent.list_launches().pop().unwrap().argv;
    let settings_index = argv.iter().position(|argument| argument == "--settings").unwrap() + 1;
    assert!(std::fs::read_to_string(&argv[settings_index]).unwrap().contains(PASSWORD));

    agent.exit();
    context.tick_until("the session has ended", || context.read_audit().filter_by_session("api").has_kind("ended"));
    wait_until_deleted(&context);
}

#[test]
fn a_failed_start_leaves_no_settings() {
    let context = TestContext::with_tmux();
    context
        .run_genesis(&["up", "api", "--continue", "--", "claude", "--settings", &build_settings(PASSWORD)])
        .assert_exit_code(2);
    assert_eq!(find_secret_copies(&context, "state"), [""; 0].map(PathBuf::from));
}
