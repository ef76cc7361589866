//! The audit row of a `run` action.

use serde_json::{Value, json};

use crate::support::TestContext;
use crate::support::actions::start_failing_agent;
use crate::support::secrets::{PASSWORD, find_secret_copies};
use crate::support::timeouts::retry_with_longer_timeouts;

/// Runs `script` with a password among its arguments, and returns the step's audit row.
fn run_script(context: &TestContext, script: &str, timeout: &str) -> Value {
    context.write_file("project/script.sh", script);
    let command = json!(["sh", "script.sh", "{session.name}", "--password", PASSWORD]);
    let action = format!("[action.script]\nkind = 'run'\ncommand = {command}\ntimeout = '{timeout}'");
    start_failing_agent(context, "script", &action);
    context.tick_until("the step has ended", || !context.read_audit().filter_by_action("script").0.is_empty());
    context.read_audit().filter_by_action("script").0.remove(0)
}

#[test]
fn row_has_the_masked_arguments_the_result_and_the_end_of_the_output() {
    for (last_line, kind, exit_code, signal, expected_result) in [
        ("true", "acted", Some(0), None, "exited with code 0"),
        ("exit 3", "failed", Some(3), None, "exited with code 3"),
        ("kill -TERM $$", "failed", None, Some(15), "was killed (signal: 15 (SIGTERM))"),
    ] {
        let context = TestContext::with_fake_system("");
        let script = format!("seq 50000; echo TOKEN=$3 >&2; printf '\\033[31mlast words\\n'; {last_line}");

        let row = run_script(&context, &script, "1m");

        let command = &row["command"];
        assert_eq!(command["argv"], json!(["sh", "script.sh", "api", "--password", "[masked]"]));
        assert_eq!(
            [&row["kind"], &command["exit_code"], &command["signal"]],
            [&json!(kind), &json!(exit_code), &json!(signal)]
        );
        let output = command["output"].as_str().unwrap();
        assert!(output.len() == 1000 && output.ends_with("50000\nTOKEN=[masked]\nlast words"), "{output}");
        for args in [&["log"][..], &["log", "--all"]] {
            let log = context.run_genesis(args).assert_success().stdout;
            assert!(log.contains(&format!("`sh script.sh api --password [masked]` {expected_result}: ")), "{log}");
            assert!(log.contains("50000 TOKEN=[masked] last words"), "{log}");
        }
        let notifications = context.read_audit().filter_by_rule("odd").filter_by_kind("escalated").0;
        assert_eq!(notifications.len(), usize::from(kind == "failed"));
        assert!(!json!(notifications).to_string().contains("last words"), "{notifications:?}");
        // The database has a copy of the rule file, and so of the password in it.
        assert!(!json!(context.read_history()).to_string().contains(PASSWORD));
        assert!(!find_secret_copies(&context, "state").contains(&context.get_path("state/events.jsonl")));
    }
}

#[test]
fn row_of_a_timeout_has_the_output_so_far() {
    // The timeout must expire after the script has printed.
    let (row, timeout) = retry_with_longer_timeouts(|timeout| {
        let row = run_script(&TestContext::with_fake_system(""), "echo waiting for the lock; sleep 600", timeout);
        (row["command"]["output"] == "waiting for the lock").then_some((row, timeout))
    });

    assert_eq!((&row["failure"]["code"], &row["command"]["exit_code"]), (&json!("command-timed-out"), &Value::Null));
    let expected_end = format!("timed out after {timeout}: waiting for the lock");
    assert!(row["detail"].as_str().unwrap().ends_with(&expected_end), "{row}");
}

#[test]
fn repeated_failure_has_its_own_row_and_no_second_notification() {
    let context = TestContext::with_fake_system("");
    run_script(&context, "echo disk full; exit 3", "1m");
    context.write_file("project/script.sh", "echo no route; exit 4");
    context.write_rules("repeat", "rule.odd.repeat = '0s'");
    let read_rows = || context.read_audit().filter_by_rule("odd").filter_by_kind("failed").0;

    context.tick_until("the command has failed again", || read_rows().len() > 1);

    assert_eq!(read_rows()[1]["command"]["output"], "no route");
    assert_eq!(context.read_audit().filter_by_rule("odd").count_kind("escalated"), 1);
}
