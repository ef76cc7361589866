//! `[probe.NAME]` and `schedule`.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::TestContext;

#[test]
fn invalid_probe_source_is_unknown_and_reported_once() {
    let context = TestContext::with_fake_system("");
    context.write_rules("p", "[probe.p]\nfile = 'p.json'\nmax_age = '1h'\nkeys = { 'a.b-c' = 'number' }");
    let _agent = context.build_fake_client("api").start();
    let assert_probe_after_ticks = |value: Value, fault_count: usize| {
        for _ in 0..2 {
            context.run_tick();
        }
        assert_eq!(
            (&context.read_facts("api")["probe.p.a.b_c"], context.read_audit().count_kind("fault")),
            (&value, fault_count)
        );
    };

    assert_probe_after_ticks(Value::Null, 1);
    let file = context.write_file("project/p.json", "\u{feff}{\r\n\t\"a\": {\"b-c\": \"7\"}}\r\n");
    assert_probe_after_ticks(json!(7), 1);
    fs::File::options()
        .write(true)
        .open(&file)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(7200))
        .unwrap();
    assert_probe_after_ticks(Value::Null, 2);
    for (fault_count, text) in
        (3..).zip(["{\"a\": ".into(), r#"{"a": {"b-c": "many"}}"#.into(), "{}".into(), " ".repeat(2 << 20)])
    {
        context.write_file("project/p.json", text);
        assert_probe_after_ticks(Value::Null, fault_count);
    }
    assert_eq!(context.read_audit().count_kind("escalated"), 0);
}

#[test]
fn a_schedule_runs_once_in_its_minute() {
    let context = TestContext::with_fake_system("");
    context.write_rules("job", "[rule.job]\nschedule = '* * * * *'\ndo = ['flush']\nstage = 'live'");
    let _agent = context.build_fake_client("api").start();
    let get_current_minute = || context.now().as_second() / 60;

    let start_minute = get_current_minute();
    for _ in 0..4 {
        context.run_tick();
    }

    let run_count = context.read_audit().filter_by_rule("job").count_kind("acted") as i64;
    assert!((1..=1 + get_current_minute() - start_minute).contains(&run_count), "{run_count}");
}

#[test]
fn yaml_probe_supports_merge_keys_and_rejects_alias_bombs() {
    let context = TestContext::with_fake_system("");
    context.write_rules("p", "[probe.p]\nfile = 'p.yaml'\nkeys = { 'branch.name' = 'text' }");
    let _agent = context.build_fake_client("api").start();
    context.write_file("project/p.yaml", "base: &base {name: main}\nbranch:\n  <<: *base");
    assert_eq!(context.read_facts("api")["probe.p.branch.name"], "main");

    context.write_file("project/p.yaml", format!("[&a {}, {}]", "x".repeat(500_000), "*a,".repeat(900)));
    assert!(
        context
            .run_genesis(&["check"])
            .assert_success()
            .stdout
            .contains("not one valid YAML document within the limits")
    );
}
