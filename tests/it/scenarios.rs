//! `genesis test`, the built-in scenarios, and the scenarios in the manual.

use std::assert_matches;
use std::path::Path;

use serde_json::Value;

use crate::support::{IMMEDIATE_RULES, TestContext, extract_code_blocks};

fn list_built_in_keys() -> Vec<Value> {
    TestContext::new().run_genesis(&["rules", "--json"]).assert_success().parse_json().as_array().unwrap().clone()
}

fn has_failing_scenario(rules: &str, args: &[&str]) -> bool {
    let context = TestContext::new();
    context.write_rules("broken", rules);
    let output = context.run_genesis(&[&["test", "--json"], args].concat());
    let has_failure = output.parse_json()["failed"].as_u64().unwrap() > 0;
    output.assert_exit_code(has_failure.into());
    has_failure
}

/// Runs `genesis test` on the YAML text `scenario`.
fn run_scenario(scenario: &str) -> crate::support::CommandOutput {
    let context = TestContext::new();
    context.write_file("case.yaml", scenario);
    context.run_genesis(&["test", "case.yaml"])
}

#[test]
fn built_in_scenarios_pass() {
    assert!(!has_failing_scenario("", &[]));
}

#[test]
fn user_thresholds_apply_to_user_scenarios_but_not_to_built_in_ones() {
    let context = TestContext::new();
    context.write_rules("mine", "[let]\nrespawn_at = 55\nhang_after = '5m'\n[settings]\nresult_within = '1m'");
    let merged = "sessions: [&a { name: a, like: healthy, facts: { context.used: 55 } }, { <<: *a, name: b }]";
    context.write_file(
        "rules/mine.yaml",
        format!("rule: context-respawn\n{merged}\nexpect: [{{ kind: confirmed, session: b }}]"),
    );

    assert!(context.run_genesis(&["test"]).assert_success().stdout.ends_with(" 0 failed\n"));
}

/// `cargo test-slow` runs these.
mod slow {
    use super::*;

    #[test]
    #[ignore = "takes too long for the default tier"]
    fn built_in_scenarios_pass_at_any_stage_and_are_skipped_for_disabled_rules() {
        for rules in ["let.canary = true\nrule.reaper.stage = 'live'", "let.canary = false\nrule.hang.stage = 'detect'"]
        {
            assert!(!has_failing_scenario(rules, &[]), "{rules}");
        }
        let context = TestContext::new();
        context.write_rules("off", "rule.wedge.enabled = false\nrule.hang.stage = 'off'");
        assert!(context.run_genesis(&["test"]).assert_success().stdout.contains(" skipped"));
    }

    #[test]
    #[ignore = "takes a minute"]
    fn mutating_the_condition_of_any_built_in_rule_fails_a_scenario() {
        let stages = list_built_in_keys().into_iter().filter(|key| key["key"] == "stage");
        for id in stages.map(|key| key["table"].as_str().unwrap().trim_start_matches("rule.").to_owned()) {
            // `backup` has no condition but its event.
            let always_matching = if id == "backup" { "on = ['stop', 'compact']" } else { "when = true" };
            for mutation in ["when = false", always_matching] {
                assert!(
                    has_failing_scenario(&format!("[rule.{id}]\n{mutation}"), &["--rule", &id]),
                    "{id}: {mutation}"
                );
            }
        }
    }

    #[test]
    #[ignore = "takes minutes"]
    fn mutating_any_built_in_threshold_fails_a_scenario() {
        let is_threshold =
            |value: &Value| value.is_number() || value.as_str().is_some_and(|text| text.starts_with(char::is_numeric));
        let can_be_scaled = |value: &Value| is_threshold(value) && *value != 0 && value != "0s";
        for key in list_built_in_keys().iter().filter(|key| key["table"] == "let" && can_be_scaled(&key["value"])) {
            let name = key["key"].as_str().unwrap();
            let value = key["value"].to_string().replace('"', "");
            // The scenario file with the name of the threshold's rule file runs first, which saves most of the time.
            let file = key["file"].as_str().unwrap().replace("shipped:", "").replace(".toml", ".yaml");
            let scenario_path = Path::new(env!("CARGO_MANIFEST_DIR")).join("rules/scenarios").join(file);
            for mutation in ["* 2", "/ 5"] {
                let rules = format!("let.{name} = '{value} {mutation}'");
                let fails_own_scenario =
                    scenario_path.exists() && has_failing_scenario(&rules, &[scenario_path.to_str().unwrap()]);
                assert!(
                    fails_own_scenario
                        || has_failing_scenario(&rules, &[scenario_path.parent().unwrap().to_str().unwrap()]),
                    "{name} {mutation}"
                );
            }
        }
    }
}

#[test]
fn a_failure_shows_the_timeline_and_the_clause_that_differed() {
    let scenario = "rule: wedge\nsessions: [{name: api, like: healthy, facts: {error.class: poisoned}}]\n\
        timeline: [{at: 20s, facts: {session.state: busy}}]\nexpect: [{kind: acted, at: 45s}]";
    let report = run_scenario(scenario).assert_exit_code(1).stdout;
    for expected in [
        "expected `acted` by wedge at 45s",
        "false  session.state == \"idle\"",
        "20s  api  wedge  false-alarm",
        "0 passed, 1 failed",
    ] {
        assert!(report.contains(expected), "{expected}:\n{report}");
    }
}

#[test]
fn user_scenario_replaces_the_built_in_one_with_the_same_name() {
    let context = TestContext::new();
    context.write_rules("mine", "rule.context-warning.when = 'context.used >= 40'");
    context.run_genesis(&["test", "--rule", "context-warning"]).assert_exit_code(1);
    let user_scenario = "name: half a context is a warning\nrule: context-warning\n\
        sessions: [{name: a, like: healthy, facts: {context.used: 40}}]\nexpect: [{kind: confirmed}]";
    context.write_file("rules/tests/mine.yml", format!("\u{feff}{}", user_scenario.replace('\n', "\r\n")));
    context.run_genesis(&["test", "--rule", "context-warning"]).assert_success();
}

#[test]
fn invalid_or_oversized_scenario_is_rejected_with_a_cause() {
    let build_scenario = |extra_keys: &str| format!("sessions: [{{name: api}}]\n{extra_keys}");
    let alias_bomb: String =
        (1..12).map(|level| format!("  l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9))).collect();
    for (scenario, cause) in [
        (build_scenario("forbid: [{rule: wege}]"), "did you mean `wedge`?"),
        (build_scenario("forbid: [{session: apo}]"), "did you mean `api`?"),
        (build_scenario("forbid: [{kind: actd}]"), "unknown variant `actd`"),
        (build_scenario("forbid: [{at: soon}]"), "a duration such as"),
        (build_scenario(""), "cannot fail"),
        (build_scenario("forbid: [{}]\nevery: 1ms\nuntil: 30d"), "increase `every`"),
        (build_scenario("forbid: [{}]\nzone: Mars/Olympus"), "Mars/Olympus"),
        (
            format!("sessions:\n- name: a\n  facts:\n   l0: &l0 x\n{}", alias_bomb.replace("  l", "   l")),
            "with its aliases",
        ),
        (build_scenario(&format!("faults: [&a {}, {}]", "x".repeat(1 << 20), "*a,".repeat(900))), "with its aliases"),
        (build_scenario(&format!("faults: [&a [{}], {}]", "[],".repeat(9_000), "*a,".repeat(900))), "with its aliases"),
        (build_scenario("faults: &a [*a]"), "inside its own anchor"),
        (build_scenario(&format!("faults:\n{}x", "- ".repeat(1_000_000))), "nested more than 100"),
        (build_scenario(&format!("faults: {}", "[']',".repeat(500_000))), "nested more than 100"),
        (build_scenario("timeline:\n- error: API Error: 400"), "needs quotes"),
        (build_scenario("timeline: [{error: API Error: 400}]"), "needs quotes"),
        (build_scenario(&format!("expect: {}", "[".repeat(1_000_000))), "nested more than"),
        ("#".repeat(5 << 20), "larger than 4 MiB"),
    ] {
        let error = run_scenario(&scenario).assert_exit_code(2).stderr;
        assert!(error.contains("case.yaml") && error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn daylight_saving_transition_neither_skips_nor_repeats_a_scheduled_run() {
    for (date, schedule, run_count) in
        [("03-28", "30 2 * * *", 1), ("10-31", "30 2 * * *", 1), ("10-31", "30 * * * *", 4), ("03-28", "30 * * * *", 4)]
    {
        let scenario = format!(
            "rule: job\nrules: \"rule.job = {{ schedule = '{schedule}', do = ['flush'] }}\"\nzone: Europe/Berlin\n\
             now: 2027-{date}T00:00:00Z\nevery: 47s\nuntil: 4h\nsessions: [{{name: a, like: healthy}}]\n\
             expect: [{{kind: acted, count: {run_count}}}]"
        );
        run_scenario(&scenario).assert_success();
    }
}

#[test]
fn every_recipe_of_the_cookbook_passes_its_scenario_and_only_with_its_rules() {
    let page = include_str!("../../docs/cookbook.md");
    let rules = extract_code_blocks(page, "toml");
    let scenarios = extract_code_blocks(page, "yaml");
    assert_eq!(rules.len(), scenarios.len());
    for (rules, scenario) in rules.iter().zip(&scenarios) {
        let context = TestContext::new();
        context.write_file("recipe.yaml", scenario);
        // Without the rules, the scenario fails (1) or names an unknown rule (2). A panic must not count as a failure.
        assert_matches!(context.run_genesis(&["test", "recipe.yaml"]).exit_code, Some(1 | 2), "{scenario}");
        context.write_rules("recipe", rules);
        context.run_genesis(&["test", "recipe.yaml"]).assert_success();
        assert_eq!(context.run_genesis(&["check", "--rules-only"]).assert_success().stderr, "");
    }
}

#[test]
fn check_save_writes_a_scenario_that_passes_until_the_rules_change() {
    let context = TestContext::with_tmux();
    context.write_rules("live", IMMEDIATE_RULES);
    let wedged = context.build_fake_client("stuck").start();
    let healthy = context.build_fake_client("well").start();
    wedged.inject_wedge();
    healthy.type_draft("export API_KEY=hunter2hunter2");

    context.run_genesis(&["check", "--save", "saved.yaml"]).assert_success();

    let saved = context.read_file("saved.yaml");
    assert!(saved.contains("cannot be modified") && !saved.contains("hunter2"), "{saved}");
    context.run_genesis(&["test", "saved.yaml"]).assert_success();
    assert_eq!(
        context.run_genesis(&["check", "saved.yaml", "--json"]).assert_success().parse_json()["sessions"][0]["facts"]["error.class"],
        "poisoned"
    );
    assert!(context.run_genesis(&["check", "--save", "saved.yaml"]).assert_exit_code(2).stderr.contains("exists"));
    context.write_rules("live", "rule.wedge.when = false");
    context.run_genesis(&["test", "saved.yaml"]).assert_exit_code(1);
    wedged.assert_untouched();
}

#[test]
fn brackets_and_asterisks_in_a_screen_scalar_are_not_yaml_syntax() {
    let screen = "[ { *bold, *a [[ ".repeat(2_000);
    for scalar in [format!("'{screen}'"), format!("|\n    {screen}")] {
        run_scenario(&format!("forbid: [{{kind: acted}}]\nsessions:\n- name: a\n  like: healthy\n  screen: {scalar}"))
            .assert_success();
    }
}

#[test]
fn forbidden_or_mistimed_step_is_reported_with_its_actual_time() {
    let wedged = "rule: wedge\nsessions: [{name: a, like: healthy, facts: {error.class: poisoned}}]";
    for assertion in ["forbid: [{kind: acted}]", "expect: [{kind: acted, at: 2m}]"] {
        let report = run_scenario(&format!("{wedged}\n{assertion}")).assert_exit_code(1).stdout;
        assert!(report.contains("which came at 45s"), "{report}");
    }
    run_scenario(&format!("{wedged}\nforbid: [{{kind: acted}}]\nuntil: 30s")).assert_success();
}

#[test]
fn wrong_file_type_error_suggests_the_matching_option() {
    let context = TestContext::new();
    context.write_file("mine.toml", "[let]");
    context.write_file("pane.txt", "\x1b[1mhello");
    for (args, option) in [
        (["test", "wedge"], "`--rule`"),
        (["test", "mine.toml"], "`--rules`"),
        (["check", "mine.toml"], "`--rules`"),
        (["check", "pane.txt"], "`--screen`"),
    ] {
        assert!(context.run_genesis(&args).assert_exit_code(2).stderr.contains(option), "{args:?}");
    }
}

#[test]
fn null_yaml_value_is_treated_as_empty() {
    run_scenario("sessions:\n- name: api\n  like: healthy\n  facts:\ntimeline:\nexpect:\nforbid: [{}]\n---\n")
        .assert_success();
}
