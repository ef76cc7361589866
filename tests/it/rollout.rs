//! `genesis rollout`: rule statistics, promotion and demotion.

use serde_json::{Value, json};

use crate::support::{IMMEDIATE_RULES, PaneLauncher, RESTART_RULES, TestContext};

fn get_rule_report(context: &TestContext, id: &str) -> Value {
    let report = context.run_genesis(&["rollout", "--json"]).assert_success().parse_json();
    report["rules"].as_array().unwrap().iter().find(|rule| rule["id"] == id).unwrap().clone()
}

#[test]
fn rule_becomes_promotable_after_recoveries_and_a_failure_resets_it() {
    let context = TestContext::with_tmux();
    context.write_rules("a", IMMEDIATE_RULES);
    for name in ["a", "b", "c"] {
        context.build_fake_client(name).start().inject_wedge();
        context.tick_until_audited(name, "recovered");
    }
    let wedge = get_rule_report(&context, "wedge");
    assert_eq!(json!([wedge["confirmed"], wedge["acted"], wedge["recovered"], wedge["gave_up"]]), json!([3, 3, 3, 0]));
    let table = context.run_genesis(&["rollout"]).assert_success().stdout;
    assert!(
        table.contains("3 confirmed, 3 acted, 3 recovered") && table.lines().all(|line| line.len() <= 80),
        "{table}"
    );
    assert!(wedge["time_to_recovery"].is_number());
    assert_eq!(
        json!([wedge["readiness"]["sessions"], wedge["readiness"]["earned"]]),
        json!([3, false]),
        "7 days have not passed"
    );
    assert!(
        context.run_genesis(&["rollout", "promote", "--all"]).assert_success().stdout.contains("No rule has earned")
    );

    context.write_rules("b", "rollout.over = '0s'");
    assert!(context.run_genesis(&["status"]).assert_success().stdout.contains("wedge has earned the stage live"));
    context.run_tick();
    assert_eq!(get_rule_report(&context, "wedge")["stage"], "canary", "a pass must not promote a rule");

    context.write_rules("c", RESTART_RULES);
    context.build_fake_client("scripted").launcher(PaneLauncher::Script).start().inject_wedge();
    context.tick_until_audited("scripted", "failed");
    assert_eq!(get_rule_report(&context, "wedge")["readiness"]["sessions"], 0);
}

#[test]
fn promote_and_demote_edit_one_key_and_never_copy_a_built_in_stage() {
    let context = TestContext::new();
    let user_rules = "# Mine\r\n[rule.wedge] # why\r\npriority = 5\r\n";
    context.write_rules("mine", user_rules);

    assert!(
        context
            .run_genesis(&["rollout", "promote", "wedge"])
            .assert_success()
            .stdout
            .contains("It has not met the criteria")
    );
    assert_eq!(context.read_file("rules/mine.toml"), format!("{user_rules}stage = \"live\"\r\n"));
    assert!(
        context.run_genesis(&["rollout", "promote", "wedge"]).assert_exit_code(2).stderr.contains("cannot be promoted")
    );
    context.run_genesis(&["rollout", "demote", "wedge"]).assert_success();
    assert_eq!(context.read_file("rules/mine.toml"), user_rules);

    let audit = context.read_audit().filter_by_rule("wedge");
    assert_eq!((audit.count_kind("promoted"), audit.count_kind("demoted")), (1, 1));
    assert!(
        context
            .run_genesis(&["rollout", "demote", "wege"])
            .assert_exit_code(2)
            .stderr
            .contains("did you mean `wedge`?")
    );
}

#[test]
fn demote_all_affects_interventions_but_not_passive_rules() {
    let context = TestContext::new();
    context.run_genesis(&["rollout", "demote", "--all"]).assert_success();

    let stages = ["wedge", "transient", "context-respawn", "reaper", "needs-person", "recover"]
        .map(|id| get_rule_report(&context, id)["stage"].clone());
    assert_eq!(stages, ["dry-run", "dry-run", "dry-run", "dry-run", "live", "live"]);
    assert!(!context.read_file("rules/stages.toml").contains("reaper"));
}
