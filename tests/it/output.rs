//! Human-readable output: `log`, the next step in `status`, `thresholds`, and the summary of `init`.

use serde_json::{Value, json};

use crate::support::{FakeAnswer, FakeMachine, IMMEDIATE_FRESH_RULES, LIVE_RULES, TestContext};

#[test]
fn every_threshold_is_listed_with_its_meaning_and_value() {
    let context = TestContext::new();
    context.write_rules("mine", "[let]\nbudget = 25");

    let thresholds: Vec<Value> =
        serde_json::from_value(context.run_genesis(&["thresholds", "--json"]).assert_success().parse_json()).unwrap();

    let find_threshold = |table: &Value, key: &Value| {
        let threshold = thresholds.iter().find(|threshold| threshold["table"] == *table && threshold["key"] == *key);
        threshold.unwrap_or_else(|| panic!("the threshold {table}.{key} is not listed"))
    };
    for key in context.run_genesis(&["rules", "--json"]).assert_success().parse_json().as_array().unwrap() {
        let is_quantity =
            key["value"].is_number() || key["value"].as_str().is_some_and(|text| text.starts_with(char::is_numeric));
        if is_quantity && (key["table"] == "let" || key["table"] == "settings") {
            find_threshold(&key["table"], &key["key"]);
        }
    }
    for threshold in &thresholds {
        assert_ne!(threshold["meaning"], "", "the threshold has no comment: {threshold}");
    }
    let term_grace = find_threshold(&json!("settings"), &json!("term_grace"));
    assert_eq!(term_grace["meaning"], "the wait between TERM and KILL");
    assert_eq!(term_grace["value"], r#""3s""#);
    let budget = find_threshold(&json!("let"), &json!("budget"));
    assert!(budget["value"] == "25" && budget["shipped"] == "0");
    let text = context.run_genesis(&["thresholds"]).assert_success().stdout;
    let rows: Vec<String> = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert!(rows.contains(&r#"term_grace = "3s" the wait between TERM and KILL"#.into()), "{text}");
    let budget_row = rows.iter().find(|row| row.starts_with("budget = 25 ")).expect(&text);
    assert!(budget_row.contains(&format!("{} (default: 0; set in ", budget["meaning"].as_str().unwrap())), "{text}");
    assert!(text.contains("[settings]\n") && text.contains("per_session = "), "{text}");
}

#[test]
fn init_prints_a_summary_and_creates_the_given_rules_directory() {
    let context = TestContext::new();

    let stdout =
        FakeMachine::new(&context).run_genesis(&["init", "--yes", "--rules", "new/rules"]).assert_success().stdout;

    let summary = stdout.split("\n\n").next().unwrap();
    assert!(summary.lines().count() == 4 && summary.contains("a pass every minute"), "{stdout}");
    assert!(context.get_path("new/rules").is_dir());
}

#[test]
fn log_prints_a_recovery_in_three_aligned_lines() {
    let context = TestContext::with_fake_system(IMMEDIATE_FRESH_RULES);
    context.build_fake_client("api").start().inject_wedge();
    context.tick_until_audited("api", "recovered");

    let log = context.run_genesis(&["log"]).assert_success().stdout;

    let messages = ["api fails on every request", "The agent began a new conversation", "the model replied"];
    let offsets = Vec::from_iter(log.lines().zip(messages).map(|(line, message)| line.find(message)));
    assert!(
        log.lines().count() == 3 && offsets.iter().all(|offset| offset.is_some() && *offset == offsets[0]),
        "{log}"
    );
    assert_eq!(
        context.run_genesis(&["log", "--all"]).assert_success().stdout.lines().count(),
        context.read_audit().0.len()
    );
    assert_eq!(context.run_genesis(&["log", "-n1"]).assert_success().stdout.lines().next(), log.lines().last());
}

#[test]
fn status_shows_the_next_action_and_its_delay() {
    let context = TestContext::with_fake_system(&format!(
        "{LIVE_RULES}wedge_window = '3h 30m'\nwedge_settle = '150 minutes'\nprobe_every = '90 m'"
    ));
    context.build_fake_client("api").start().inject_wedge();
    context
        .build_fake_client("web")
        .start()
        .run_turn("Make the tea", FakeAnswer::new_unknown_error("You've hit your limit"));
    context.run_tick();

    let status = context.run_genesis(&["status"]).assert_success().stdout;

    assert!(status.contains("wedge: respawn-rewind in 2h") && status.contains("usage-limit: nudge in 1h"), "{status}");
}

#[test]
fn a_veto_names_each_fact_once() {
    let veto = "[veto.mine]\nwhen = 'session.age >= 0s and session.age < 1d'\nblocks = ['reap']";
    let context = TestContext::with_fake_system(veto);
    context.build_fake_client("api").start();

    let stdout = context.run_genesis(&["may-reap", "api"]).assert_exit_code(1).stdout;

    assert_eq!(
        stdout.lines().find(|line| line.contains("mine")).unwrap().matches("session.age").count(),
        1,
        "{stdout}"
    );
}
