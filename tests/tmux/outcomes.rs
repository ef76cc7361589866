//! `log`, `rollout`, `metrics`, `status` and the digest agree on what is recovered and what is finished.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::outcomes::{
    count_recoveries, find_entry, get_commit_subjects, get_digest, init_repository, run_shell,
};
use crate::support::protocol::append_row;
use crate::support::rules::IMMEDIATE_WORK_RULES;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, LIVE_RULES, TestContext, build_session_rule};

/// Asserts that the digest reports each session as stopped early and as needing the user, for the expected cause.
#[track_caller]
fn assert_stopped_early(context: &TestContext, expected_causes: &[(&str, &str)]) {
    let digest = get_digest(context);
    for (session, expected_cause) in expected_causes {
        let work = find_entry(&digest["work"], session);
        assert_eq!(work["standing"], "stopped_early", "{work:#}");
        assert!(work["cause"].as_str().unwrap().contains(expected_cause), "{work:#}");
        find_entry(&digest["needs_person"], session);
    }
    assert_eq!(digest["needs_person"].as_array().unwrap().len(), expected_causes.len(), "{digest:#}");
}

fn exit_all(context: &TestContext, agents: &[&FakeClient]) {
    // Without this pane the tmux server would exit too, and the sessions would count as cut off.
    context.tmux().start_shell_session("shell", &context.get_path(""));
    for agent in agents {
        agent.exit();
    }
    context.tick_until("all sessions have ended", || context.read_audit().count_kind("ended") == agents.len());
}

#[test]
fn a_stop_by_a_budget_or_a_rule_is_not_finished() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}budget = 20"));
    let [costly, stopped] = ["costly", "stopped"].map(|name| context.build_fake_client(name).with_hooks().start());
    for agent in [&costly, &stopped] {
        agent.run_turn("Port the parser", FakeAnswer::Busy);
    }
    context.write_rules("stop", &build_session_rule("stop", &["stopped"], &["end-turn"]));
    costly.run_status_line(json!({"cost": {"total_cost_usd": 25}}));
    for agent in [&costly, &stopped] {
        context.tick_until("a hook ends the turn", || agent.call_tool());
    }
    for name in ["costly", "stopped"] {
        context.tick_until("the agent is idle", || context.read_facts(name)["session.state"] == "idle");
    }

    let expected_causes = [("costly", "budget"), ("stopped", "a rule")];
    assert_stopped_early(&context, &expected_causes);
    exit_all(&context, &[&costly, &stopped]);
    assert_stopped_early(&context, &expected_causes);
}

#[test]
fn final_reply_with_a_question_needs_the_user() {
    let context = TestContext::with_tmux();
    let [asking, answered] = ["asking", "answered"].map(|name| context.build_fake_client(name).start());
    let without_transcript = context.build_fake_client("screen").screen_only().start();
    for agent in [&asking, &answered, &without_transcript] {
        agent.run_turn("Port the parser", FakeAnswer::Reply("The lexer is ported. Shall I go on?".into()));
    }
    answered.run_turn("Yes", FakeAnswer::Reply("The parser is ported.".into()));
    context.run_tick();

    assert_stopped_early(&context, &[("asking", "asks"), ("screen", "asks")]);
    assert_eq!(find_entry(&get_digest(&context)["work"], "answered")["standing"], "finished");
    let metrics = context.run_genesis(&["metrics"]).assert_success().stdout;
    for series in [r#"needs_person{session="asking"} 1"#, r#"needs_person{session="answered"} 0"#] {
        assert!(metrics.contains(series), "{metrics}");
    }

    without_transcript.exit();
    exit_all(&context, &[&asking, &answered]);
    assert_stopped_early(&context, &[("asking", "asks")]);
    let output = context.run_genesis(&["status", "--since", "1h"]).assert_success().stdout;
    assert!(output.contains("1 stopped early, 1 finished, 1 session needs you"), "{output}");
}

#[test]
fn a_session_that_ended_before_its_until_command_passed_is_not_finished() {
    let context = TestContext::with_tmux();
    let agent = context.build_fake_client("api").start_with_up_options(&["--until", "false"], &["claude"]);
    agent.run_turn("Port the parser", FakeAnswer::Done);
    context.run_tick();
    exit_all(&context, &[&agent]);
    assert_stopped_early(&context, &[("api", "--until")]);
}

#[test]
fn unfinished_work_is_recovered_only_by_a_tool_call() {
    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    let agent = context.build_fake_client("api").start_with_up_options(&["--until", "false"], &["claude"]);
    agent.run_turn("Port the parser", FakeAnswer::Done);
    context.tick_until("three nudges have had no effect", || {
        context.read_audit().filter_by_rule("unfinished-stuck").has_kind("escalated")
    });
    assert_eq!(count_recoveries(&context, "unfinished"), [0; 4]);
    assert_eq!(get_digest(&context)["in_vain"].as_array().unwrap().len(), 3);

    agent.run_command(FakeCommand::SetAnswer(FakeAnswer::Busy));
    agent.run_turn("Try again", FakeAnswer::Done);
    context.tick_until("the fourth nudge is sent", || agent.list_submitted_prompts().len() == 4);
    agent.run_command(FakeCommand::CallTools(1));
    context.tick_until_audited("api", "recovered");
    assert_eq!(count_recoveries(&context, "unfinished"), [1; 4]);
}

/// Runs `command`, and appends it to `transcript` as a tool call of Claude Code with its result.
fn record_tool_call(context: &TestContext, transcript: &Path, command: &str) {
    let append_row = |role: &str, block: Value| {
        let message = json!({"role": role, "content": [block]});
        append_row(transcript, &json!({"type": role, "timestamp": jiff::Timestamp::now(), "message": message}));
    };
    let id = format!("toolu_{}", fastrand::u64(..));
    append_row("assistant", json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}));
    append_row("user", json!({"type": "tool_result", "tool_use_id": id, "content": run_shell(context, command)}));
}

#[test]
fn a_commit_is_credited_only_to_the_session_that_made_it() {
    let context = TestContext::with_tmux();
    init_repository(&context);
    let [lexer, parser, reader] = ["lexer", "parser", "reader"].map(|name| context.build_fake_client(name).start());
    for agent in [&lexer, &parser, &reader] {
        agent.run_turn("Start", FakeAnswer::Busy);
    }
    context.write_file("project/commit.sh", "git commit --allow-empty -m 'Port the lexer'");
    record_tool_call(&context, &lexer.find_transcript(), "sh commit.sh");
    record_tool_call(&context, &parser.find_transcript(), r#"git commit -q --allow-empty -m "Port the \"parser\"""#);
    record_tool_call(&context, &reader.find_transcript(), "git log --oneline");
    // The user commits "wip" while the agent's own commit command fails.
    context.write_file("project/user.sh", "git commit -q --allow-empty -m wip");
    record_tool_call(
        &context,
        &reader.find_transcript(),
        "sh user.sh; git commit -qm 'wip parser fix' -- missing; true",
    );
    for agent in [&lexer, &parser, &reader] {
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
    }
    context.run_tick();
    exit_all(&context, &[&reader]);
    run_shell(&context, "git commit -q --allow-empty -m 'Update the license'");

    let digest = get_digest(&context);
    assert_eq!(get_commit_subjects(&digest, "reader"), [""; 0]);
    assert_eq!(get_commit_subjects(&digest, "lexer"), ["Port the lexer"]);
    assert_eq!(get_commit_subjects(&digest, "parser"), [r#"Port the "parser""#]);
}
