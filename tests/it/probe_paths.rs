//! Templates in the path of a probe.

use serde_json::{Value, json};

use crate::support::TestContext;

fn build_probe(file: &str) -> String {
    format!("[probe.p]\nfile = '{file}'\nkeys = {{ value = 'number' }}\n")
}

#[test]
fn each_session_reads_its_own_file() {
    let rules = "[let]\ndirectory = '\"build/status\"'\n[probe.flag]\nexists = '{session.cwd}/{session.name}.flag'\n\
        [rule.high]\nwhen = 'probe.p.value == 2'\ndo = ['flush', 'escalate']\nstage = 'live'\nmessage = 'value {probe.p.value}'\n";
    let context = TestContext::with_fake_system(&(build_probe("{directory}/{session.name}.yaml") + rules));
    let _agents = ["api", "web"].map(|name| context.build_fake_client(name).start());
    context.write_file("project/build/status/api.yaml", "value: 1");
    context.write_file("project/build/status/web.yaml", "value: 2");
    context.write_file("project/api.flag", "");

    context.tick_until_audited("web", "escalated");

    let read_values = |name| ["probe.p.value", "probe.flag.exists"].map(|fact| context.read_facts(name)[fact].clone());
    assert_eq!(json!([read_values("api"), read_values("web")]), json!([[1, true], [2, false]]));
    assert_eq!(context.read_audit().count_kind("escalated"), 1);
}

#[test]
fn observed_text_cannot_select_another_directory() {
    let context = TestContext::with_fake_system(&build_probe("status/{session.name}"));
    let _agent = context.build_fake_client("private/key").start();
    context.write_file("project/status/private/key", r#"{"value": 1}"#);

    context.run_tick();

    assert_eq!(context.read_facts("private/key")["probe.p.value"], Value::Null);
    let fault = context.read_audit().filter_by_kind("fault").0.remove(0);
    assert!(fault["detail"].as_str().unwrap().contains("needs a file name"), "{fault}");
}

#[test]
fn path_without_a_placeholder_is_literal() {
    let context = TestContext::with_fake_system("");
    let _agent = context.build_fake_client("api").start();
    for (value, file) in
        ["{name}/a.json", "{{cookiecutter.name}}/a.json", " ${HOME} {a.b} ", "../a.json"].iter().enumerate()
    {
        context.write_rules("probe", &build_probe(file));
        context.write_file(&format!("project/{file}"), json!({"value": value}).to_string());

        assert_eq!(context.read_facts("api")["probe.p.value"], value, "{file}");
    }
}

#[test]
fn misspelt_or_unavailable_fact_is_rejected() {
    for (file, expected) in
        [("{session.nme}", "did you mean `session.name`"), ("{error.text}", "cannot use `error.text`")]
    {
        let context = TestContext::new();
        context.write_rules("probe", &build_probe(file));

        let output = context.run_genesis(&["check", "--rules-only", "--json"]).assert_exit_code(1);

        assert!(output.stdout.contains(expected), "{output:?}");
    }
}
