//! `genesis check` on saved screens, transcripts and snapshots.

use serde_json::{Value, json};

use crate::support::{TestContext, get_fixture_path};

const WEDGE_RECORDING: &str = "recordings/claude-2.1.358/wedge_thinking_x1";

fn find_rule<'a>(session: &'a Value, id: &str) -> Option<&'a Value> {
    session["rules"].as_array().unwrap().iter().find(|rule| rule["id"] == id)
}

fn check_single_session(context: &TestContext, args: &[&str]) -> Value {
    context.run_genesis(&[&["check", "--json"], args].concat()).assert_success().parse_json()["sessions"][0].clone()
}

#[test]
fn saved_screen_is_confirmed_after_the_window_or_immediately_with_a_transcript() {
    let context = TestContext::new();
    let [screen, transcript] =
        ["w80.ansi", "transcript.jsonl"].map(|file| get_fixture_path(WEDGE_RECORDING).join(file).display().to_string());
    let get_confirmed_at = |args: &[&str]| {
        let session = check_single_session(&context, &[&["--now", "2027-01-02T08:00:00Z"], args].concat());
        let wedge = find_rule(&session, "wedge").unwrap();
        assert_eq!(
            json!([wedge["matched"], wedge["stage"], wedge["actions"]]),
            json!([true, "dry-run", ["respawn-rewind"]])
        );
        session["would"].as_array().unwrap().iter().find(|row| row["kind"] == "confirmed").unwrap()["ts"].clone()
    };
    assert_eq!(get_confirmed_at(&["--screen", &screen]), "2027-01-02T08:00:45Z");
    assert_eq!(get_confirmed_at(&["--screen", &screen, "--transcript", &transcript]), "2027-01-02T08:00:00Z");
}

#[test]
fn check_without_agents_suggests_an_example_that_explains_its_forecast() {
    let context = TestContext::new();
    for first_command in [&["check"][..], &["tick", "--report"]] {
        assert!(context.run_genesis(first_command).assert_success().stdout.contains("genesis check --example"));
    }
    let report = context.run_genesis(&["check", "--example"]).assert_success().stdout;
    for expected in [
        "wedge matches (live)",
        "would run respawn-rewind",
        "session.managed = false",
        "in 45s",
        "Nothing would happen",
    ] {
        assert!(report.contains(expected), "{expected}:\n{report}");
    }
}

#[test]
fn facts_missing_from_a_snapshot_are_unknown_in_explain_output() {
    let context = TestContext::new();
    context.write_file(
        "now.yaml",
        "\u{feff}sessions:\r\n- name: api\r\n  facts:\r\n    error: {class: poisoned}\r\n    session.age: 90\r\n",
    );
    let session = check_single_session(&context, &["now.yaml", "--explain"]);

    assert_eq!((&session["facts"]["session.age"], &session["facts"]["session.state"]), (&json!(90), &Value::Null));
    let wedge = find_rule(&session, "wedge").unwrap();
    assert_eq!(
        json!([wedge["matched"], wedge["clauses"][0]["holds"], wedge["clauses"][1]["holds"]]),
        json!([null, true, null])
    );
    assert!(session["would"].as_array().unwrap().iter().all(|row| row["rule"] != "wedge"));
}

#[test]
fn check_json_output_is_a_valid_snapshot() {
    let context = TestContext::new();
    let first = context.run_genesis(&["check", "--example", "--json"]).assert_success();
    context.write_file("saved.json", &first.stdout);
    assert_eq!(check_single_session(&context, &["saved.json"])["facts"], first.parse_json()["sessions"][0]["facts"]);
}

#[test]
fn invalid_snapshot_error_names_the_file_session_and_cause() {
    let context = TestContext::new();
    for (facts, cause) in [
        ("session.stat: idle", "did you mean `session.state`?"),
        ("session.state: idel", "`session.state`: unknown value `idel`; did you mean `idle`?"),
        ("session.state: 5", "expected one of starting, busy, idle"),
        ("session.waiting_for: permision", "did you mean `permission`?"),
        ("session.agent: cursor", "use one of: claude, codex"),
        ("error.signature: server_error", "did you mean `server-error`?"),
        ("session.age: soon", "a duration such as"),
    ] {
        context.write_file("now.yaml", format!("sessions: [{{name: api, facts: {{{facts}}}}}]"));
        let error = context.run_genesis(&["check", "now.yaml"]).assert_exit_code(2).stderr;
        assert!(error.contains("now.yaml") && error.contains("`api`") && error.contains(cause), "{error}");
    }
}

#[test]
fn new_rule_defaults_to_dry_run_and_disabled_rule_is_omitted() {
    let context = TestContext::new();
    context.write_rules("mine", "[rule.wedge]\nenabled = false\n[rule.mine]\nwhen = true\ndo = ['flush']\n");
    let session = check_single_session(&context, &["--example"]);
    assert_eq!(find_rule(&session, "wedge"), None);
    assert_eq!(find_rule(&session, "mine").unwrap()["stage"], "dry-run");
}

#[test]
fn control_characters_in_observed_text_are_replaced() {
    let context = TestContext::new();
    context.write_file("now.yaml", r#"sessions: [{name: "a\e]0;title\a\nb", facts: {session.state: idle}}]"#);
    let mut command = context.build_command(&["check", "now.yaml"]);
    let report =
        crate::support::CommandOutput::from_command(command.env("CLICOLOR_FORCE", "1")).assert_success().stdout;
    assert!(report.contains("a\u{fffd}]0;title\u{fffd} b"), "{report:?}");
}

/// `cargo test-slow` runs these.
mod slow {
    use super::*;

    #[test]
    #[ignore = "takes too long for the default tier"]
    fn labelled_screens_are_classified_correctly_with_and_without_transcripts() {
        let context = TestContext::new();
        let labels = std::fs::read_to_string(get_fixture_path("recordings/labels.tsv")).unwrap();
        // This samples every seventh label. A unit test covers all labels.
        for row in labels.lines().skip(1).step_by(7) {
            let [screen, agent, state, input, class, decided_by] = row.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{row}")
            };
            let screen = get_fixture_path("recordings").join(screen);
            let transcript = screen.with_file_name("transcript.jsonl");
            let screen_args = ["--agent", agent, "--screen", screen.to_str().unwrap()];
            let transcript_args = [&screen_args[..], &["--transcript", transcript.to_str().unwrap()]].concat();
            let runs = [(&screen_args[..], decided_by == "screen"), (&transcript_args, transcript.exists())];
            for (args, _) in runs.into_iter().filter(|(_, applies)| *applies) {
                let facts = &check_single_session(&context, args)["facts"];
                for (fact, label) in [("session.state", state), ("session.input", input), ("error.class", class)] {
                    let actual = facts[fact].as_str().unwrap_or("null");
                    assert!(
                        label == "*" || label.split('|').any(|expected| expected == actual),
                        "{fact} is {actual} for {args:?}"
                    );
                }
            }
        }
    }
}
