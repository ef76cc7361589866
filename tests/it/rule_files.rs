//! Rule files: merging and diagnostics.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestContext, get_fixture_path};

fn list_problems(context: &TestContext) -> Vec<Value> {
    context.run_genesis(&["check", "--rules-only", "--json"]).assert_exit_code(1).parse_json()["problems"]
        .as_array()
        .unwrap()
        .clone()
}

fn get_merged_key(context: &TestContext, table: &str, key: &str) -> Value {
    let keys = context.run_genesis(&["rules", "--json"]).assert_success().parse_json();
    keys.as_array().unwrap().iter().find(|entry| entry["table"] == table && entry["key"] == key).unwrap().clone()
}

/// The expected diagnostics of each `NAME.toml` are in an adjacent snapshot. `INSTA_UPDATE=always` rewrites the
/// snapshots.
#[test]
fn each_invalid_rule_file_matches_its_diagnostic_snapshot() {
    let directory = get_fixture_path("diagnostics");
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        let context = TestContext::new();
        context.write_rules("mine", &fs::read_to_string(&path).unwrap());
        let report = context.run_genesis(&["check", "--rules", "rules"]).assert_exit_code(1).stderr;
        assert!(report.contains("rules/mine.toml:") && report.contains("help:"), "{report}");
        insta::with_settings!({ snapshot_path => &directory, prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), report);
        });
    }
}

#[test]
fn number_out_of_range_is_reported_with_its_lower_bound() {
    for (rules, minimum) in
        [("settings.workers = -1", 1), ("settings.workers = 0", 1), ("delivery.keep_messages = -1", 0)]
    {
        let context = TestContext::new();
        context.write_rules("mine", rules);

        let report = Value::from(list_problems(&context)).to_string();

        assert!(report.contains(&format!("\"write a whole number, {minimum} or more\"")), "{report}");
    }
}

#[test]
fn one_run_reports_every_error_in_every_file() {
    let context = TestContext::new();
    context.write_rules("a", "[rule.wedge]\nstge = 'live'\nlimit = 6\nwhen = 'eror.class == 1 or sesion.name == 2'\n");
    context.write_rules("b", "[settings]\nterm_grace = 3\n[signature.x]\nclass = 'auth'\npattern = '('\n");

    let locations: Vec<_> = list_problems(&context)
        .iter()
        .map(|problem| json!([problem["code"], problem["line"], problem["column"]]))
        .collect();
    let expected = json!([
        ["unknown-key", 2, 1],
        ["type", 3, 9],
        ["unknown-fact", 4, 9],
        ["unknown-fact", 4, 28],
        ["type", 2, 14],
        ["bad-regex", 5, 11]
    ]);
    assert_eq!(json!(locations), expected);
}

#[test]
fn oversized_or_deeply_nested_rules_are_rejected_with_a_cause() {
    let build_rule = |condition: String| format!("[rule.x]\ndo = []\nwhen = '{condition}'\n");
    let build_let_table = |count: usize, format_line: fn(usize) -> String| {
        format!("[let]\nv0 = 1\n{}", (1..count).map(format_line).collect::<String>())
    };
    for (text, cause) in [
        (build_rule(format!("{}true{}", "(".repeat(500), ")".repeat(500))), "nested more than"),
        (build_rule("not ".repeat(100_000) + "true"), "more than 2000 terms"),
        (build_rule("true or ".repeat(1_800) + "true"), "more than 2000 terms"),
        (build_let_table(30, |index| format!("v{index} = 'v{0} + v{0}'\n", index - 1)), "more than 2000 terms"),
        (build_let_table(5_000, |index| format!("v{index} = 'v{}'\n", index - 1)), "nested more than"),
        (format!("[let]\nx = {}1{}", "[".repeat(100_000), "]".repeat(100_000)), "nested too deeply"),
        (format!("{}b = 1", "a.".repeat(100_000)), "nested too deeply"),
        ("#".repeat(5 << 20), "larger than 4 MiB"),
    ] {
        let context = TestContext::new();
        context.write_rules("big", &text);
        let problems = list_problems(&context);
        assert!(
            problems.iter().any(|problem| problem["cause"].as_str().unwrap().contains(cause)),
            "{cause}: {problems:?}"
        );
    }
}

#[test]
fn bom_crlf_and_alternative_toml_syntax_parse_identically() {
    let clean = "[rule.wedge]\nstage = \"live\"\nmessage = \"\"\"\nTwo\nlines\"\"\"\n";
    for text in [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        "rule.wedge.stage = 'live'\nrule.wedge.message = \"Two\\nlines\"".to_owned(),
        "[rule]\n\twedge = { stage = \"live\", message = \"Two\\nlines\" }".to_owned(),
    ] {
        let context = TestContext::new();
        context.write_rules("mine", &text);
        for editor_file in ["rules/._mine.toml", "rules/mine.toml~", "rules/.mine.toml.swp"] {
            context.write_file(editor_file, b"\x00\xff");
        }
        assert_eq!(get_merged_key(&context, "rule.wedge", "stage")["value"], "live", "{text}");
        assert_eq!(get_merged_key(&context, "rule.wedge", "message")["value"], "Two\nlines", "{text}");
    }
}

#[test]
fn unreadable_rule_file_is_named_in_the_error() {
    let context = TestContext::new();
    context.write_file("rules/latin.toml", b"# caf\xe9\n");
    assert!(context.run_genesis(&["check"]).assert_exit_code(1).stderr.contains("latin.toml: it is not UTF-8"));
    assert!(
        context
            .run_genesis(&["check", "--rules", "no-such"])
            .assert_exit_code(1)
            .stderr
            .contains("cannot read no-such")
    );
}

#[test]
fn later_files_override_individual_keys_and_replace_arrays() {
    let context = TestContext::new();
    context.write_rules("20-second", "\n[rule.wedge]\npriority = 2\n");
    context.write_rules("10-first", "[rule.wedge]\npriority = 1\ndo = ['flush']\n");

    let priority = get_merged_key(&context, "rule.wedge", "priority");
    assert_eq!((&priority["value"], &priority["line"]), (&json!(2), &json!(3)));
    assert!(priority["file"].as_str().unwrap().ends_with("20-second.toml"));
    assert_eq!(get_merged_key(&context, "rule.wedge", "do")["value"], json!(["flush"]));
    assert_eq!(get_merged_key(&context, "rule.wedge", "when")["file"], "shipped:wedge.toml");
}

#[test]
fn merged_rules_output_round_trips_as_a_rule_file() {
    let context = TestContext::new();
    let list_values = || {
        let keys = context.run_genesis(&["rules", "--json"]).assert_success().parse_json();
        keys.as_array()
            .unwrap()
            .iter()
            .map(|entry| json!([entry["table"], entry["key"], entry["value"]]))
            .collect::<Vec<_>>()
    };
    let built_in_values = list_values();
    context.write_rules("copy", &context.run_genesis(&["rules"]).assert_success().stdout);
    assert_eq!(list_values(), built_in_values);
    context.run_genesis(&["check", "--rules-only"]).assert_success();
}
