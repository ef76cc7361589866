//! Respawns that start a new process: which arguments and conversation it gets, and when a restart is refused.

use crate::support::sessions::assert_restart_refused;
use crate::support::{FakeAnswer, FakeCommand, IMMEDIATE_FRESH_RULES, INITIAL_PROMPT, RESTART_RULES, TestContext};

const CONVERSATION_ID: &str = "0b6f2c1e-58a3-4d7e-9c41-7f3a2d9e8b10";

/// A successor gets the permission mode explicitly, because the client's default may be more permissive.
const DEFAULT_MODE_ARGS: [&str; 2] = ["--permission-mode", "default"];

/// Creates a test context in which a wedge is respawned immediately, in a new process.
fn create_live_context() -> TestContext {
    TestContext::with_fake_system(&[IMMEDIATE_FRESH_RULES, RESTART_RULES].concat())
}

#[test]
fn transcript_determines_whether_the_argument_after_an_unknown_flag_is_the_prompt() {
    let context = TestContext::with_fake_system("");
    for (name, args, preserved_count) in [("value", ["--hidden", "x"], 2), ("prompt", ["--hidden-switch", "deploy"], 1)]
    {
        let agent = context.build_fake_client(name).args(&args).start();
        agent.run_turn(INITIAL_PROMPT, FakeAnswer::Done);

        context.run_genesis(&["do", "respawn-resume", name]).assert_success();

        let new = agent.wait_for_successor(1);
        assert_eq!(
            (new.argv[1..=preserved_count].join(" "), new.initial_prompt),
            (args[..preserved_count].join(" "), None)
        );
    }
    let ambiguous = context.build_fake_client("unclear").args(&["--hidden", "two words"]).start();
    assert_restart_refused(&context, "unclear", &ambiguous, "`--hidden`");
}

#[test]
fn restart_is_refused_if_a_path_argument_no_longer_exists() {
    let context = TestContext::with_fake_system("");
    let config = context.write_file("project/m.json", "{}");
    let agent = context.build_fake_client("api").args(&["--mcp-config", "./m.json"]).start();
    std::fs::remove_file(config).unwrap();

    assert_restart_refused(&context, "api", &agent, "./m.json");
}

#[test]
fn killed_background_commands_are_reported_to_the_successor_and_the_audit() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").args(&[INITIAL_PROMPT]).start();
    agent.run_command(FakeCommand::ReportBackgroundShell);

    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();

    assert!(agent.wait_for_first_prompt(1).contains("ackground commands"), "{}", agent.wait_for_first_prompt(1));
    assert!(
        context.read_audit().filter_by_kind("acted").0[0]["detail"]
            .as_str()
            .unwrap()
            .contains("background commands ended")
    );
}

#[test]
fn a_resume_keeps_the_conversation_and_a_later_fresh_start_drops_it() {
    let context = create_live_context();
    let agent = context.build_fake_client("api").args(&["--model", "opus", INITIAL_PROMPT]).start();
    let conversation = agent.list_launches().remove(0).conversation;
    let rule = "[rule.restart]\nwhen = 'error.class == \"other\"'\ndo = ['respawn-resume']\nstage = 'live'";
    context.write_rules("restart", rule);
    agent.run_turn("Go on", FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"));

    context.tick_until_audited("api", "recovered");
    let resumed = agent.wait_for_successor(1);
    assert_eq!(resumed.conversation, conversation);
    assert!(resumed.argv.windows(2).any(|pair| pair == ["--model", "opus"]));
    assert!(resumed.initial_prompt.is_none() && !agent.wait_for_first_prompt(1).contains(INITIAL_PROMPT));
    assert_eq!(context.read_facts("api")["session.generation"], 1);

    let fresh = agent.inject_wedge_and_await_recovery();
    assert_ne!(fresh.conversation, conversation);
    assert_eq!(fresh.argv[1..], [["--model", "opus"], DEFAULT_MODE_ARGS].concat());
}

#[test]
fn a_poisoned_conversation_is_never_resumed() {
    let context = create_live_context();
    context.write_rules("resume", "[rule.wedge]\ndo = ['respawn-resume']");
    let agent = context.build_fake_client("api").args(&["--session-id", CONVERSATION_ID, INITIAL_PROMPT]).start();

    assert_ne!(agent.inject_wedge_and_await_recovery().conversation, CONVERSATION_ID);
}
