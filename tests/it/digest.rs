//! The digest that `genesis status --since` prints.

use crate::support::process::Signal;
use crate::support::{FakeAnswer, FakeCommand, TestContext, build_session_rule};

#[test]
fn digest_without_a_database_is_one_line() {
    let context = TestContext::with_tmux();
    let output = context.run_genesis(&["status", "--since", "10h"]).assert_success().stdout;
    assert!(output.ends_with("no session needs you, 0 stalls recovered.\n") && output.lines().count() == 1, "{output}");
    assert!(!context.get_path("state").exists());
}

#[test]
fn digest_reports_the_work_status_of_each_session() {
    let context = TestContext::with_fake_system("");
    context.write_rules("nudge", &(build_session_rule("poke", &["nudged", "revived"], &["nudge"]) + "limit = '1/1h'"));
    let names = ["closed", "done", "failed", "killed", "nudged", "revived", "unused", "working"];
    let [closed, done, failed, killed, nudged, revived, _, working] =
        names.map(|name| context.build_fake_client(name).start());
    closed.run_turn("Port the lexer", FakeAnswer::Reply("The lexer is ported.".into()));
    done.run_turn("Port the parser", FakeAnswer::Reply("The parser\nis ported.\x1b[2J".into()));
    failed.run_turn("Go", FakeAnswer::new_unknown_error("API Error: 418 I am a teapot"));
    for agent in [&killed, &working] {
        agent.run_turn("Go", FakeAnswer::Busy);
    }
    for agent in [&nudged, &revived] {
        agent.run_turn("Go", FakeAnswer::Done);
    }
    revived.run_command(FakeCommand::SetAnswer(FakeAnswer::Busy));
    context.tick_until("the agent is nudged", || !revived.list_submitted_prompts().is_empty());
    revived.run_command(FakeCommand::CallTools(1));
    context.tick_until("both nudged agents have replied", || context.read_audit().count_kind("recovered") == 2);
    context.write_rules("nudge", "");
    nudged.run_turn("Go on", FakeAnswer::Busy);
    nudged.run_command(FakeCommand::CallTools(1));
    nudged.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    closed.exit();
    killed.terminate_with(Signal::KILL);
    context.tick_until("both sessions have ended", || context.read_audit().count_kind("ended") == 2);

    let digest = context.run_genesis(&["status", "--since", "1h", "--json"]).assert_success().parse_json();

    let work =
        digest["work"].as_array().unwrap().iter().map(|entry| format!("{} {}", entry["session"], entry["standing"]));
    let expected = "killed cut_off, failed stopped_early, revived working, working working, done finished, nudged finished, closed finished";
    assert_eq!(Vec::from_iter(work).join(", ").replace('"', ""), expected);
    assert_eq!(digest["recovered"].as_array().unwrap().len(), 2);
    let output = context.run_genesis(&["status", "--since", "1h"]).assert_success().stdout;
    for expected in [
        "1 cut off, 1 stopped early, 2 still working, 3 finished",
        "said: The parser is ported.\n",
        "said: The lexer is ported.",
    ] {
        assert!(output.contains(expected), "{expected} is not in\n{output}");
    }
}
