//! `doctor` and `up` name the rules that cannot fire in a session, with the real cause and its fix.

use serde_json::Value;

use crate::support::doctor::{assert_finding, find_rule_finding, get_findings, run_init};
use crate::support::{FakeAnswer, LIVE_RULES, PaneLauncher, TestContext};

#[test]
fn doctor_reports_user_rules_whose_facts_or_events_are_unavailable() {
    let rules = r#"
        rule.costly = { when = 'known(session.cost) and session.cost > 5 and session.age > session.state_for', do = ["escalate"] }
        rule.elsewhere = { when = 'session.name == "web" and session.cost > 5', do = ["escalate"] }
        rule.either = { when = 'session.cost > 5 or session.age > 9h', do = ["escalate"] }
        rule.goal = { when = 'session.goal_open', do = ["escalate"] }
        rule.compacted = { on = ["compact"], do = ["escalate"] }
        rule.impossible = { when = 'context.used > 150', do = ["escalate"] }
    "#;
    let context = TestContext::with_rules(&format!("{rules}\n{LIVE_RULES}"));
    context.launch_session(
        "api",
        PaneLauncher::Pane,
        &context.get_path("project"),
        &[&context.write_script("opencode", "read _")],
    );
    context.write_rules("opencode", "[agent.opencode]\ninterpreters = ['sh']");
    context.wait_until("the agent is listed", || context.read_facts("api")["session.agent"] == "opencode");

    assert_finding(find_rule_finding(&context, "api", "costly"), "`session.cost`", "session.agent");
    assert_finding(find_rule_finding(&context, "api", "goal"), "`session.goal_open`", "session.agent");
    assert_finding(find_rule_finding(&context, "api", "compacted"), "no hooks", "session.agent");
    for rule in ["elsewhere", "cost-cap"] {
        assert_eq!(find_rule_finding(&context, "api", rule), None);
    }
    // The condition of `either` is unknown now, and becomes true once the session is old enough.
    assert_eq!(find_rule_finding(&context, "api", "either").unwrap()["level"], "note");
    let is_about_impossible = |finding: &Value| finding["detail"].as_str().unwrap().contains("`impossible`");
    assert_finding(get_findings(&context, None).into_iter().find(is_about_impossible), "never fire", "threshold");
}

#[test]
fn doctor_reports_the_setting_that_disables_hooks() {
    let context = TestContext::with_rules(LIVE_RULES);
    run_init(&context);
    let project = context.create_directory("other project");
    context.write_file("other project/.claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    for builder in [
        context.build_fake_client("project").cwd(project),
        context.build_fake_client("flag").args(&["--settings", r#"{"disableAllHooks": true}"#]),
        context.build_fake_client("variable").env("CLAUDE_CODE_SAFE_MODE", "1"),
    ] {
        builder.start().run_turn("Port the parser", FakeAnswer::Done);
    }
    for (session, cause) in
        [("project", "settings.local.json"), ("flag", "`--settings`"), ("variable", "CLAUDE_CODE_SAFE_MODE")]
    {
        assert_finding(find_rule_finding(&context, session, "recover"), cause, "Remove");
    }
}
