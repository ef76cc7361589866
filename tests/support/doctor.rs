//! Runs `genesis doctor`, and inspects its findings.

use serde_json::Value;

use super::{CommandOutput, FakeMachine, TestContext};

/// Returns the findings of `doctor` for `session`, or for the machine if it is `None`.
pub fn get_findings(context: &TestContext, session: Option<&str>) -> Vec<Value> {
    let report = context.run_genesis(&["doctor", "--json"]).parse_json();
    let Some(session) = session else { return report["checks"].as_array().unwrap().clone() };
    let groups = report["sessions"].as_array().unwrap().iter();
    let session_groups = groups.filter(|group| group["names"].as_array().unwrap().contains(&session.into()));
    session_groups.flat_map(|group| group["findings"].as_array().unwrap().clone()).collect()
}

pub fn find_rule_finding(context: &TestContext, session: &str, rule: &str) -> Option<Value> {
    let names_rule = |finding: &Value| finding["rules"].as_array().is_some_and(|rules| rules.contains(&rule.into()));
    get_findings(context, Some(session)).into_iter().find(names_rule)
}

#[track_caller]
pub fn assert_finding(finding: Option<Value>, expected_detail: &str, expected_fix: &str) {
    let finding = finding.unwrap_or_else(|| panic!("no finding for {expected_detail:?}"));
    let detail = finding["detail"].as_str().unwrap();
    let fix = finding["cure"].as_str().unwrap();
    assert!(detail.contains(expected_detail) && fix.contains(expected_fix), "{finding:#}");
}

pub fn run_init(context: &TestContext) {
    let mut init = FakeMachine::new(context).build_command(&["init", "--yes", "--schedule", "none"]);
    CommandOutput::from_command(
        init.env("GENESIS_RULES", context.get_path("rules")).env("GENESIS_STATE", context.get_path("state")),
    )
    .assert_success();
}
