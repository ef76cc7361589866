//! Work supervision: `--until` and the budget.

use std::assert_matches;

use serde_json::{Value, json};

use crate::support::process::Signal;
use crate::support::rules::IMMEDIATE_WORK_RULES;
use crate::support::{CommandOutput, FakeAnswer, FakeClient, FakeCommand, LIVE_RULES, TestContext};

fn start_agent_with_until<'a>(context: &'a TestContext, command: &str) -> FakeClient<'a> {
    context.build_fake_client("api").start_with_up_options(&["--until", command], &["claude"])
}

fn list_escalations(context: &TestContext) -> Vec<Value> {
    context.read_audit().filter_by_kind("escalated").0.into_iter().map(|mut row| row["detail"].take()).collect()
}

#[test]
fn until_command_has_the_user_environment_and_survives_a_crash_and_a_lost_server() {
    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    let agent = start_agent_with_until(
        &context,
        "basename $(command -v claude) >&2; echo TOKEN=hunter2; echo last words; test -e done",
    );
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    context.tick_until("the agent's launch is saved", || context.read_facts("api")["session.state"] == "busy");
    agent.set_successor_answer(FakeAnswer::Busy);
    agent.terminate_with(Signal::KILL);
    agent.wait_for_first_prompt(1);
    context.tick_until_audited("api", "acted");
    context.simulate_power_failure();
    context.run_genesis(&["restore"]).assert_success();
    agent.wait_for_first_prompt(2);

    agent.send_command(&FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until("the agent is nudged", || {
        agent.list_submitted_prompts().iter().any(|prompt| prompt.contains("You have stopped"))
    });
    let nudge = agent.list_submitted_prompts().pop().unwrap();
    assert!(nudge.ends_with("> claude\n> TOKEN=[masked]\n> last words"), "{nudge}");
    context.write_file("project/done", "");
    agent.send_command(&FakeCommand::FinishTurn(FakeAnswer::Done));
    context.tick_until("the `finished` rule has escalated", || {
        context.read_audit().filter_by_rule("finished").has_kind("escalated")
    });
}

#[test]
fn until_command_survives_a_respawn_and_its_last_line_is_escalated() {
    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    let agent = start_agent_with_until(&context, "carg test");
    agent.run_turn("Port the parser", FakeAnswer::Done);
    context.run_genesis(&["do", "respawn-fresh", "api"]).assert_success();
    context.tick_until("the `unfinished-stuck` rule has escalated", || {
        context.read_audit().filter_by_rule("unfinished-stuck").has_kind("escalated")
    });
    assert!(
        list_escalations(&context)[0].as_str().unwrap().contains("carg: not found"),
        "{:?}",
        list_escalations(&context)
    );
    let digest = context.run_genesis(&["status", "--since", "1h", "--json"]).assert_success().parse_json();
    assert_eq!(digest["work"][0]["standing"], "stopped_early", "{digest}");
}

#[test]
fn finished_work_is_logged_as_done_and_a_second_until_is_rejected() {
    let context = TestContext::with_rules(IMMEDIATE_WORK_RULES);
    start_agent_with_until(&context, "true").run_turn("Port the parser", FakeAnswer::Done);
    context.tick_until("the `finished` rule has escalated", || {
        context.read_audit().filter_by_rule("unfinished").has_kind("resolved")
            && context.read_audit().has_kind("escalated")
    });

    let log = context.run_genesis(&["log"]).assert_success().stdout;
    let labels: Vec<_> = log.lines().filter_map(|line| line.split_whitespace().nth(2)).collect();
    assert_eq!(labels, ["unfinished", "acted", "done"], "{log}");
    assert!(
        context
            .run_genesis(&["up", "api", "--until", "false"])
            .assert_exit_code(2)
            .stderr
            .contains("is for a new session")
    );
}

#[test]
fn until_command_that_times_out_counts_as_failed() {
    let context = TestContext::with_rules(&format!("{IMMEDIATE_WORK_RULES}[action.check-work]\ntimeout = '200ms'"));
    let agent = start_agent_with_until(&context, "sleep 600");
    agent.run_turn("Port the parser", FakeAnswer::Done);

    context.tick_until_audited("api", "escalated");

    assert_matches!(&list_escalations(&context)[..], [message] if message.as_str().unwrap().contains("is stuck"));
    assert_matches!(&agent.list_submitted_prompts()[..], [nudge, _, _] if nudge.contains("stopped at its time limit"));
}

#[test]
fn only_changed_file_contents_count_as_progress() {
    let context = TestContext::with_rules("rule.unfinished.enabled = false");
    let agent = context.build_fake_client("api").start();
    let count_stalls_after = |script: &str| {
        agent.run_turn("[genesis] Go on", FakeAnswer::Busy);
        agent.run_command(FakeCommand::CallTool);
        CommandOutput::from_command(
            context.build_program_command("/bin/sh").args(["-ec", script]).current_dir(context.get_path("project")),
        )
        .assert_success();
        agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done));
        context.run_genesis(&["do", "check-work", "api"]).assert_success();
        context.read_facts("api")["work.stalls"].as_u64().unwrap()
    };
    let commit = "git -c user.name=test -c user.email=test@example.com commit -qam work --allow-empty";
    for (script, expected_stalls) in [
        ("mkdir src; echo 1 > src/a", 0),
        ("echo 1 > src/a; touch .cache", 1),
        ("echo 2 > src/a", 0),
        ("echo 1 > src/a", 1),
        (&format!("git init -q; echo build > .gitignore; git add -A; {commit}"), 0),
        (&format!("touch build src/a; {commit}"), 1),
        ("echo 1 > 'src/new file'", 0),
        ("echo 2 > 'src/new file'", 0),
        ("rm src/a", 0),
    ] {
        assert_eq!(count_stalls_after(script), expected_stalls, "{script}");
    }
}

#[test]
fn budget_is_enforced_while_the_database_is_locked_and_lifted_by_a_pause() {
    let context = TestContext::with_rules(&format!("{LIVE_RULES}budget = 5"));
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Port the parser", FakeAnswer::Busy);
    let resets_at = jiff::Timestamp::now().as_second() + 3600;
    let limits = json!({
        "five_hour": {"used_percentage": 91, "resets_at": resets_at}, "seven_day": {"used_percentage": 100, "resets_at": 1},
    });
    agent.run_status_line(json!({"cost": {"total_cost_usd": 4.0}, "rate_limits": limits}));
    assert!(!agent.call_tool());
    agent.run_status_line(json!({"cost": {"total_cost_usd": 5.0}}));
    context.wait_for_row("cost-cap", "escalated", 1);
    let facts = context.read_facts("api");
    let names = ["session.cost_per_hour", "provider.five_hour_used", "provider.seven_day_used"];
    assert_eq!(names.map(|name| facts[name].as_f64()), [6.0, 91.0, 0.0].map(Some));
    assert_eq!(facts["provider.five_hour_resets_at"], json!(jiff::Timestamp::from_second(resets_at).unwrap()));

    let connection = rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap();
    context.wait_until("the database's write lock is acquired", || connection.execute_batch("BEGIN IMMEDIATE").is_ok());
    assert!(agent.call_tool());
    drop(connection);

    context.run_genesis(&["pause", "api"]).assert_success();
    agent.run_turn("Go on", FakeAnswer::Busy);
    assert!(!agent.call_tool());
}
