//! The warnings of `check`.

use crate::support::TestContext;

fn list_warnings(rules: &str) -> Vec<String> {
    let context = TestContext::new();
    context.write_rules("mine", rules);
    let report = context.run_genesis(&["check", "--rules-only", "--json"]).assert_success().parse_json();
    let format_warning = |warning: &serde_json::Value| {
        format!("{} {}", warning["cause"].as_str().unwrap(), warning["fix"].as_str().unwrap())
    };
    report["warnings"].as_array().unwrap().iter().map(format_warning).collect()
}

fn build_rule(keys: &str) -> String {
    format!("[rule.mine]\ndo = ['flush']\n{keys}\n")
}

#[test]
fn ineffective_rules_produce_warnings() {
    for (rules, expected) in [
        (build_rule("when = 'session.state == \"idle\" and session.state == \"busy\"'"), "`when` is never true"),
        (build_rule("when = 'session.age > 1h and session.age < 30m'"), "`when` is never true"),
        (
            build_rule("when = 'session.managed and not session.managed and session.cwd contains \"a\"'"),
            "`when` is never true",
        ),
        ("let.warn_at = 150".into(), "`context-warning` can never fire"),
        (build_rule("when = 'context.used > 50'\nuntil = 'context.used > 40'"), "`until` is true whenever"),
        (build_rule("on = ['tool']\nwhen = 'error.class == \"auth\"'"), "a hook cannot see"),
        (build_rule("when = 'event.tool == \"Bash\"'"), "add `on`"),
        (
            build_rule("on = ['before_tool']\nwhen = 'event.command contains \"rm\" and session.attended'"),
            "a hook cannot see",
        ),
        (build_rule("on = ['stop']\nwhen = 'event.command contains \"rm\"'"), "its events have no tool call"),
        ("notify.desktop.mute_when = 'clock.hour >= 22 and clock.hour < 7'".into(), "needs `or`"),
        ("notify.desktop.when = 'notification.severity == \"info\"'".into(), "lower the channel's `severity`"),
        (build_rule("schedule = '0 0 31 2,4 *'"), "matches no date"),
        (build_rule("when = true\nconfirm = '10m'\nlimit = '10/1h'"), "can never trip"),
        ("limit.respawn.per_session = '50/10m'".into(), "never reaches 50 in 10m"),
        ("limit.mine = { kinds = ['run'], per_fleet = '1/1m' }".into(), "counts nothing"),
        ("let.respawn_at = 0.6".into(), "is a percentage"),
        ("let.respawn_at = 85".into(), "`respawn_at` (85) is not below `critical_at` (80)"),
        ("let.respawn_att = 60".into(), "nothing uses `respawn_att` did you mean `respawn_at`?"),
        (
            "signature.mine = { class = 'transient', pattern = 'API Error' }".into(),
            "`mine` is tried first and matches the errors of",
        ),
    ] {
        let warnings = list_warnings(&rules);
        assert!(warnings.iter().any(|warning| warning.contains(expected)), "{rules}\n{warnings:?}");
    }
}

#[test]
fn satisfiable_rules_produce_no_warnings() {
    for rules in [
        String::new(),
        "let.budget = 5".into(),
        "[let]\nrespawn_at = 85\ncritical_at = 90".into(),
        "let.respawn_at = 'if(session.managed, 60, 70)'".into(),
        build_rule("when = 'context.used > 50 and context.used < 50.5'"),
        build_rule("when = 'not known(context.used) and session.state != \"idle\"'"),
        build_rule("when = 'known(context.tokens) and context.tokens % 7 == 3'"),
        build_rule("when = 'context.used > context.free and error.resets_in < -1h'"),
        build_rule("when = 'session.name not in [\"a\", \"b\"] and clock.now - error.at > 1h'"),
        build_rule("on = ['tool']\nwhen = 'event.tool == \"Bash\" and clock.hour == 23'"),
        build_rule("when = 'error.signature in [\"\", \"server-error\"]'"),
        build_rule("schedule = '0 0 29 2 *'"),
        build_rule("when = 'probe.p.exists'") + "[probe.p]\nexists = 'flag'",
        "let.mine = 3\nrule.wedge.message = '{mine}'".into(),
    ] {
        assert_eq!(list_warnings(&rules), [""; 0], "{rules}");
    }
}
