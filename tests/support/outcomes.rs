//! Reads recoveries and commits from the reports of genesis.

use serde_json::Value;

use super::{CommandOutput, TestContext};

pub fn get_digest(context: &TestContext) -> Value {
    context.run_genesis(&["status", "--since", "1h", "--json"]).assert_success().parse_json()
}

#[track_caller]
pub fn find_entry<'a>(entries: &'a Value, session: &str) -> &'a Value {
    let entry = entries.as_array().unwrap().iter().find(|entry| entry["session"] == session);
    entry.unwrap_or_else(|| panic!("no entry for {session} in {entries:#}"))
}

/// Returns the recovery counts of `rule` in `log`, `rollout`, `metrics` and the digest.
pub fn count_recoveries(context: &TestContext, rule: &str) -> [usize; 4] {
    let rollout = context.run_genesis(&["rollout", "--json"]).assert_success().parse_json();
    let record = rollout["rules"].as_array().unwrap().iter().find(|record| record["id"] == rule).unwrap();
    let metrics = context.run_genesis(&["metrics"]).assert_success().stdout;
    let series = format!(r#"genesis_outcomes_total{{rule="{rule}",outcome="recovered"}} "#);
    [
        context.read_audit().filter_by_rule(rule).count_kind("recovered"),
        record["recovered"].as_u64().unwrap() as usize,
        metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap(),
        get_digest(context)["recovered"].as_array().unwrap().iter().filter(|row| row["rule"] == rule).count(),
    ]
}

/// Runs `command` in the project and returns its stdout.
pub fn run_shell(context: &TestContext, command: &str) -> String {
    CommandOutput::from_command(
        context.build_program_command("sh").args(["-c", command]).current_dir(context.get_path("project")),
    )
    .assert_success()
    .stdout
}

pub fn init_repository(context: &TestContext) {
    run_shell(context, "git init -q && git config user.name Test && git config user.email test@example.invalid");
}

/// Returns the subjects of the commits that `digest` credits to `session`.
pub fn get_commit_subjects(digest: &Value, session: &str) -> Vec<String> {
    let commits = find_entry(&digest["work"], session)["commits"].as_array().unwrap();
    commits.iter().map(|commit| commit.as_str().unwrap().split_once(' ').unwrap().1.to_owned()).collect()
}

pub fn get_last_escalation(context: &TestContext) -> String {
    context.read_audit().filter_by_kind("escalated").0.pop().map(|row| row["detail"].to_string()).unwrap_or_default()
}
