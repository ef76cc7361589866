//! Facts with a set of values: how they are listed, and what an upgrade does to a file that misspells one.

use serde_json::{Value, json};

use crate::support::database::execute_sql;
use crate::support::{CommandOutput, FakeMachine, IMMEDIATE_RULES, TestContext};

#[test]
fn facts_lists_the_values_that_the_rule_files_define() {
    let context = TestContext::new();
    context.write_rules("mine", "agent.claude.screen.dialogs.billing = ['add credit']");

    let facts = context.run_genesis(&["facts", "--json"]).assert_success().parse_json();

    let find_fact = |name: &str| facts.as_array().unwrap().iter().find(|fact| fact["name"] == name).unwrap();
    let has_value = |name: &str, value: &str| find_fact(name)["values"].as_array().unwrap().contains(&json!(value));
    assert!(["billing", "permission", "dialog", ""].iter().all(|value| has_value("session.waiting_for", value)));
    assert!(has_value("session.agent", "codex") && has_value("session.state", "idle"));
    assert_eq!(find_fact("event.source")["is_open"], true);
    assert_eq!(find_fact("session.waiting_for")["is_open"], Value::Null);
    assert_eq!(find_fact("session.cwd")["values"], Value::Null);
    assert!(context.run_genesis(&["facts"]).assert_success().stdout.contains("viewer, billing, "));
}

#[test]
fn misspelt_event_source_in_a_scenario_is_an_error() {
    let context = TestContext::new();
    let timeline = "[{ at: 0s, hook: { event: start, source: resum } }]";
    let sessions = "[{ name: api, like: healthy }]";
    context.write_file(
        "case.yaml",
        format!("name: a\nrule: recover\nsessions: {sessions}\ntimeline: {timeline}\nforbid: [{{ kind: acted }}]"),
    );

    let output = context.run_genesis(&["test", "case.yaml"]);

    assert!(output.exit_code != Some(0) && format!("{output:?}").contains("did you mean `resume`?"), "{output:?}");
}

#[test]
fn misspelt_value_that_an_earlier_release_accepted_is_reported_and_stops_no_recovery() {
    let rules = format!("{IMMEDIATE_RULES}\n[rule.mine]\nwhen = 'session.waiting_for == \"permission\"'\ndo = []");
    let context = TestContext::with_fake_system("");
    context.write_rules("mine", &rules);
    let agent = context.build_fake_client("api").start();
    context.run_tick();
    // An earlier release has stored the misspelt file as the last valid one.
    context.write_rules("mine", &rules.replace("permission", "permision"));
    execute_sql(
        &context,
        "UPDATE singletons SET value = replace(value, 'permission', 'permision') WHERE key = 'good_rules'",
    );

    agent.inject_wedge();

    context.tick_until_audited("api", "recovered");
    assert!(context.run_genesis(&["check"]).assert_exit_code(1).stderr.contains("did you mean `permission`?"));
    let mut doctor = FakeMachine::new(&context).build_command(&["doctor"]);
    doctor.env("GENESIS_RULES", context.get_path("rules")).env("GENESIS_STATE", context.get_path("state"));
    let diagnosis = CommandOutput::from_command(&mut doctor).assert_exit_code(1).stdout;
    assert!(diagnosis.contains("unknown value `permision`"), "{diagnosis}");
}
