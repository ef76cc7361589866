//! `genesis schema`, and the files in `schemas/`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use genesis::facts::Fact;
use genesis::facts::yaml::parse_documents;
use genesis::rules::Rules;
use indexmap::IndexMap;
use jsonschema::Validator;
use serde_json::Value;

use crate::support::{IMMEDIATE_RULES, TestContext, get_fixture_path, parse_json_lines};

fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn get_schema(name: &str) -> Value {
    TestContext::new().run_genesis(&["schema", name]).assert_success().parse_json()
}

fn build_validator(name: &str) -> Validator {
    jsonschema::validator_for(&get_schema(name)).unwrap()
}

fn assert_valid(validator: &Validator, value: &Value, label: &str) {
    let errors: Vec<_> =
        validator.iter_errors(value).map(|error| format!("{}: {error}", error.instance_path())).collect();
    assert!(errors.is_empty(), "{label}: {errors:#?}");
}

fn read_files(directory: &str, extension: &str) -> Vec<(String, String)> {
    let paths = fs::read_dir(resolve_repository_path(directory)).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|actual| actual == extension));
    let files: Vec<_> = paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect();
    assert!(!files.is_empty(), "{directory}");
    files
}

fn assert_up_to_date(path: &str, generated: &str) {
    if env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(resolve_repository_path(path), generated).unwrap();
    }
    let is_up_to_date = fs::read_to_string(resolve_repository_path(path)).is_ok_and(|committed| committed == generated);
    assert!(is_up_to_date, "{path} is stale: run `UPDATE_SCHEMAS=1 cargo test --test it schemas`");
}

#[test]
fn facts_page_is_up_to_date() {
    let mut page = "# Facts\n\n<!-- Generated from src/facts/catalogue.rs: UPDATE_SCHEMAS=1 cargo test --test it schemas -->\n\n\
        What [conditions and templates](rules.md) can use. Any fact can be unknown. `genesis facts` lists the same, with\n\
        your own [probes](probes.md). A [hook](hooks.md) knows only those that are marked.\n\n\
        A fact whose type is a list of values is an enumeration, and [comparing it with other text](rules.md#conditions) is an\n\
        error. Your own agents, dialogs, signatures and rules add values. After `…`, a client may report others.\n"
        .to_owned();
    let mut groups = IndexMap::<&str, String>::new();
    let enumerations = Rules::load_built_in().enumerations;
    for fact in Fact::ALL {
        let type_name = enumerations.get(fact).map_or(fact.get_type().name().into(), |enumeration| {
            format!(
                "`{}`{}",
                enumeration.list_display_values().join("`, `"),
                if enumeration.is_open { ", …" } else { "" }
            )
        });
        let in_hooks = if fact.is_known_to_hooks() { "yes" } else { "" };
        let row = format!(
            "| `{}` | {type_name} | {in_hooks} | {} |\n",
            fact.name(),
            fact.get_description().replace('|', r"\|")
        );
        groups.entry(fact.name().split('.').next().unwrap()).or_default().push_str(&row);
    }
    for (group, rows) in groups {
        page += &format!("\n## {group}\n\n| Fact | Type | In hooks | Meaning |\n|---|---|---|---|\n{rows}");
    }
    assert_up_to_date("docs/facts.md", &page);
}

#[test]
fn committed_schemas_are_up_to_date() {
    let context = TestContext::new();
    let names = context.run_genesis(&["schema"]).assert_success().stdout;
    for name in names.lines() {
        assert_up_to_date(
            &format!("schemas/{name}.json"),
            &context.run_genesis(&["schema", name]).assert_success().stdout,
        );
    }
    assert_eq!(read_files("schemas", "json").len(), names.lines().count(), "schemas/ has a file that is not generated");
}

#[test]
fn every_table_and_key_of_a_rule_file_is_described() {
    fn find_undescribed_keys(schema: &Value, path: &str) -> Vec<String> {
        let mut key_paths = Vec::new();
        for (name, key) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            key_paths.extend(find_undescribed_keys(key, &path));
            if key["description"].is_null() {
                key_paths.push(path);
            }
        }
        let alternatives = schema["anyOf"].as_array().into_iter().flatten();
        for inner in alternatives.chain(schema.get("additionalProperties")).chain(schema.get("items")) {
            key_paths.extend(find_undescribed_keys(inner, path));
        }
        key_paths
    }
    assert_eq!(find_undescribed_keys(&get_schema("rule-file"), ""), [""; 0], "these keys need a doc comment");
}

#[test]
fn rule_file_schema_accepts_valid_files_and_rejects_typos() {
    let validator = build_validator("rule-file");
    for (path, text) in [read_files("rules", "toml"), read_files("docs/examples", "toml")].concat() {
        assert_valid(&validator, &toml::from_str(&text).unwrap(), &path);
    }
    for (text, is_valid) in [
        ("rule.wedge.stage = 'live'", true),
        ("rule.wedge.stage = 'alive'", false),
        ("rule.wedge.confrim = '1m'", false),
        ("rule.wedge.then = [{ after = '1m' }]", false),
        ("rules.wedge.confirm = '1m'", false),
        ("let = { a = 1, b = true, c = ['x'], d = 'a > 1' }", true),
        ("agent.claude.command.model.flag = '-m'", true),
        ("agent.claude.screen.promt = ['>']", false),
        ("agent.codex.enabled = false\nnotify.tmux.enabled = false\naction.reap.enabled = false", true),
        ("action.a = { kind = 'nudge', text = 'Go on' }", true),
        ("action.a = { kind = 'reap', text = 'Go on' }", false),
        ("notify.a = { kind = 'telegram', chat = 1 }", true),
        ("notify.a = { kind = 'slack', chat = 1 }", false),
        ("settings.term_grace = 3", false),
    ] {
        assert_eq!(validator.is_valid(&toml::from_str(text).unwrap()), is_valid, "{text}");
    }
}

#[test]
fn scenario_schema_accepts_valid_files_and_rejects_typos() {
    let validator = build_validator("scenario");
    for (path, text) in read_files("rules/scenarios", "yaml") {
        for document in parse_documents(&text).unwrap() {
            assert_valid(&validator, &document, &path);
        }
    }
    for (keys, is_valid) in [
        ("facts: {session: {state: idle}, error.age: 5m, probe.ci.red: true}", true),
        ("facts: {session.stat: idle}", false),
        ("facts: {session: {state: asleep}}", false),
        ("fact: {}", false),
    ] {
        let scenario = parse_documents(&format!("sessions: [{{name: a, {keys}}}]")).unwrap().remove(0);
        assert_eq!(validator.is_valid(&scenario), is_valid, "{keys}");
    }
}

#[test]
fn each_json_report_matches_its_schema() {
    let context = TestContext::with_tmux();
    let validate_output = |args: &[&str]| {
        let run = context.run_genesis(&[args, &["--json"]].concat());
        let validator = build_validator(args[0]);
        let reports = parse_json_lines::<Value>(&run.stdout);
        assert!(!reports.is_empty(), "{args:?}: {}", run.stderr);
        for report in &reports {
            assert_valid(&validator, report, args[0]);
        }
        assert!(!validator.is_valid(&serde_json::json!({})), "{args:?}");
    };
    context.write_rules("a", IMMEDIATE_RULES);
    let agent = context.build_fake_client("api").start();
    agent.inject_wedge();
    validate_output(&["check", "--explain"]);
    validate_output(&["tick"]);
    context.tick_until_audited("api", "recovered");
    for command in ["tick", "history", "log", "status", "rules", "facts", "test", "rollout", "doctor"] {
        validate_output(&[command]);
    }
    validate_output(&["check", "--rules-only"]);
    validate_output(&["do", "flush", "api"]);
    validate_output(&["may-reap", "api"]);
    validate_output(&["replay", get_fixture_path("recordings").to_str().unwrap()]);
    validate_output(&["rollout", "demote", "wedge"]);
    context.write_rules("b", "rule.wedge.confrim = '1m'");
    validate_output(&["check"]);
}
