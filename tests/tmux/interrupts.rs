//! An interrupt is the user's only if a key can have caused it.

use crate::support::hooks::GENESIS;
use crate::support::rules::IMMEDIATE_WORK_RULES;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, TestContext};

fn assert_only_a_keyless_interrupt_is_continued(context: &TestContext, agent: &FakeClient) {
    agent.run_command(FakeCommand::SetAnswer(FakeAnswer::Busy));
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    agent.run_command(FakeCommand::CallTool);

    agent.run_command(FakeCommand::InterruptTurn);

    context.tick_until("the nudge is audited", || context.read_audit().list_actions().contains(&"nudge-early-stop"));
    let nudge = agent.list_submitted_prompts().pop().unwrap();
    assert!(nudge.contains("interrupted, and not by the user"), "{nudge}");

    agent.run_turn("Port the lexer", FakeAnswer::Busy);
    agent.run_command(FakeCommand::CallTool);
    agent.press_key("Escape");

    context.tick_until("the turn is interrupted", || context.read_facts("api")["session.state"] == "idle");
    assert_eq!(context.read_facts("api")["session.turn_ended_by"], "person");
    assert_eq!(agent.list_submitted_prompts().len(), 1);
}

#[test]
fn run_continues_only_a_keyless_interrupt() {
    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    let line = format!("{GENESIS} run --name api --autonomous -- claude");
    let agent = context.build_fake_client("terminal").start_in_shell(&line);

    assert_only_a_keyless_interrupt_is_continued(&context, &agent);
}

#[test]
#[cfg(target_os = "linux")]
fn up_continues_only_a_keyless_interrupt() {
    use std::fs::{File, FileTimes};
    use std::time::SystemTime;

    use rustix::fs::{Mode, OFlags, open};

    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    let agent = context.build_fake_client("api").start_with_up_options(&["--autonomous"], &["claude"]);
    // A terminal's access time is that of its last input, and starts at its creation.
    let terminal = open(format!("/proc/{}/fd/0", agent.get_pid()), OFlags::NOCTTY, Mode::empty()).unwrap();
    File::from(terminal).set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).unwrap();

    assert_only_a_keyless_interrupt_is_continued(&context, &agent);
}
