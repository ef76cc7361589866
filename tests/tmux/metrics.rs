//! `genesis metrics`, and the alert rules, against the real `promtool`.

use std::process::Command;

use crate::support::debian::unpack_debian_package;
use crate::support::{ChildProcess, CommandOutput, FakeAnswer, IMMEDIATE_RULES, TestContext, prerequisites};

fn build_promtool_command(context: &TestContext) -> Command {
    let mut command =
        Command::new(prerequisites::require(unpack_debian_package("prometheus")).join("usr/bin/promtool"));
    command.env_clear().env("HOME", context.get_path("home")).env("TMPDIR", context.create_directory("tmp"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples"));
    command
}

fn has_line(metrics: &str, expected: &str) -> bool {
    metrics.lines().any(|line| line == expected)
}

#[test]
fn metrics_pass_promtool_and_counters_survive_audit_pruning() {
    let context = TestContext::with_tmux();
    let mut promtool = build_promtool_command(&context);
    context.write_rules("live", &format!("{IMMEDIATE_RULES}[settings]\nkeep_audit_rows = 1\nresult_within = '1s'"));
    let wedged = context.build_fake_client("api").start();
    let healthy = context.build_fake_client("web").with_hooks().start();
    context.tmux().run_command(&["rename-session", "-t", "web", "w\"é}b"]);
    healthy.run_turn("Go", FakeAnswer::Done);
    healthy.report_context_usage(42);
    wedged.set_successor_answer(FakeAnswer::new_wedge_error());
    wedged.inject_wedge();
    let get_metrics = || context.run_genesis(&["metrics"]).assert_success().stdout;
    context.tick_until("the rule gives up", || has_line(&get_metrics(), r#"genesis_episodes{standing="gave-up"} 1"#));
    context.run_genesis(&["pause", "w\"é}b"]).assert_success();

    let metrics = get_metrics();
    for line in [
        r#"genesis_session_episode{session="api",rule="wedge",standing="gave-up"} 1"#,
        r#"genesis_outcomes_total{rule="wedge",outcome="acted"} 1"#,
        r#"genesis_outcomes_total{rule="wedge",outcome="recovered"} 0"#,
        r#"genesis_session_context_ratio{session="w\"é}b"} 0.42"#,
        r#"genesis_session_paused{session="api"} 0"#,
        r#"genesis_session_paused{session="w\"é}b"} 1"#,
        r#"genesis_session_needs_person{session="api"} 1"#,
        r#"genesis_sessions{state="idle"} 2"#,
        "genesis_paused 0",
        "genesis_fleet_stops 1",
    ] {
        assert!(has_line(&metrics, line), "{line} is not in\n{metrics}");
    }
    assert!(!has_line(&metrics, "genesis_last_pass_timestamp_seconds 0") && !context.read_audit().has_kind("acted"));
    ChildProcess::spawn(promtool.args(["check", "metrics"]), &metrics).wait_with_output().assert_success();
}

#[test]
fn the_alert_rules_pass_their_tests_and_use_only_metrics_that_exist() {
    let context = TestContext::new();
    for args in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        let mut promtool = build_promtool_command(&context);
        CommandOutput::from_command(promtool.args(args)).assert_success();
    }
    let metrics = context.run_genesis(&["metrics"]).assert_success().stdout;
    for name in regex::Regex::new(r"genesis_\w+").unwrap().find_iter(include_str!("../../docs/examples/alerts.yml")) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "{name:?}");
    }
}
