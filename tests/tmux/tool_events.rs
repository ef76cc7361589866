//! The facts of a tool call, and the `deny` action, through the real hook.

use serde_json::{Value, json};

use crate::support::recipes::read_outside_src_recipe;
use crate::support::secrets::{PASSWORD, find_secret_copies};
use crate::support::{CLAUDE_SETTINGS_PATH, CommandOutput, FakeAnswer, FakeClient, FakeMachine, TestContext};

fn start_busy_agent(context: &TestContext) -> FakeClient<'_> {
    let agent = context.build_fake_client("api").with_hooks().start();
    agent.run_turn("Work", FakeAnswer::Busy);
    agent
}

/// Fires `PreToolUse` with `fields`, and returns the reason if the hook denies the call.
fn read_denial(agent: &FakeClient, fields: Value) -> Option<String> {
    agent.fire_hook("PreToolUse", fields);
    let response: Value = serde_json::from_str(&agent.list_hook_calls("PreToolUse").pop().unwrap().stdout).ok()?;
    assert_eq!(response["hookSpecificOutput"]["permissionDecision"], "deny");
    response["hookSpecificOutput"]["permissionDecisionReason"].as_str().map(String::from)
}

fn build_write_call(path: &str) -> Value {
    json!({"tool_name": "Write", "tool_input": {"file_path": path, "content": "new"}})
}

#[test]
fn only_an_edit_outside_src_is_denied() {
    let context = TestContext::with_rules(read_outside_src_recipe());
    let agent = start_busy_agent(&context);
    let docs_directory = context.create_directory("project/docs");
    let with_field = |mut call: Value, key: &str, value: Value| {
        call[key] = value;
        call
    };
    for (call, expected_path) in [
        (build_write_call(&context.get_path_string("project/src/a.rs")), None),
        (json!({"tool_name": "Read", "tool_input": {"file_path": "README.md"}}), None),
        (json!({"tool_name": "Bash", "tool_input": {"command": "ls"}}), None),
        (json!({"tool_name": "Write", "tool_input": {"file_path": 7}}), None),
        (with_field(build_write_call("../src/a.rs"), "cwd", json!(docs_directory)), None),
        (with_field(build_write_call("src/a.rs"), "cwd", json!(docs_directory)), Some("docs/src/a.rs")),
        (build_write_call("src/../Cargo.toml"), Some("Cargo.toml")),
        (json!({"tool_name": "NotebookEdit", "tool_input": {"notebook_path": "a.ipynb"}}), Some("a.ipynb")),
        (with_field(build_write_call("subagent.md"), "agent_id", json!("a1")), Some("subagent.md")),
    ] {
        let expected =
            expected_path.map(|path| format!("You may edit only files in src/, and {path} is not one of them."));
        assert_eq!(read_denial(&agent, call.clone()), expected, "{call}");
    }
    assert_eq!(context.read_audit().filter_by_action("deny-edit").count_kind("acted"), 4);
    assert_eq!(context.read_facts("api")["session.tool_calls"], 0);
}

#[test]
fn call_is_denied_despite_a_blocked_job_a_locked_or_damaged_database_or_invalid_rules() {
    let context = TestContext::with_rules(&read_outside_src_recipe().replace("end_turn = true", ""));
    context.write_rules("quiet", "[veto.quiet]\nwhen = true\nblocks = ['escalate']");
    let agent = start_busy_agent(&context);
    context.run_tick();
    let assert_denied = |path: &str| assert!(read_denial(&agent, build_write_call(path)).is_some(), "{path}");

    assert_denied("first");
    assert_denied("during-a-blocked-job");
    let connection = rusqlite::Connection::open(context.get_path("state/genesis.db")).unwrap();
    connection.busy_timeout(std::time::Duration::from_mins(1)).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_denied("during-a-lock");
    assert_eq!(read_denial(&agent, build_write_call("src/a.rs")), None);
    drop(connection);
    context.tick_until("every denial is logged", || context.read_audit().filter_by_action("deny-edit").0.len() == 3);
    let broken_file = context.write_rules("broken", "[rule");
    assert_denied("with-invalid-rules");
    std::fs::remove_file(broken_file).unwrap();

    let context = TestContext::with_rules(read_outside_src_recipe());
    context.write_file("state/genesis.db", "no database ".repeat(999));
    assert!(read_denial(&start_busy_agent(&context), build_write_call("a.md")).is_some());
}

#[test]
fn dry_run_pause_and_veto_let_the_call_through() {
    let context = TestContext::with_rules(read_outside_src_recipe());
    let agent = start_busy_agent(&context);
    for (rules, expected_kind) in [
        ("rule.outside-src.stage = 'dry-run'", "dry-run"),
        ("[veto.open]\nwhen = true\nblocks = ['deny']", "withdrawn"),
    ] {
        context.write_rules("override", rules);
        assert_eq!(read_denial(&agent, build_write_call("a.md")), None);
        assert!(context.read_audit().filter_by_action("deny-edit").has_kind(expected_kind), "{rules}");
    }
    context.write_rules("override", "");
    context.run_genesis(&["pause"]).assert_success();
    assert_eq!(read_denial(&agent, build_write_call("a.md")), None);
    assert!(context.run_genesis(&["do", "deny-edit", "api"]).assert_exit_code(2).stderr.contains("before_tool"));
}

#[test]
fn masked_command_reaches_the_condition_and_a_later_step() {
    let rules = r#"
        [rule.secret]
        on = ["tool"]
        when = 'known(event.command) and event.command contains "[masked]"'
        do = ["note"]
        stage = "live"
        [action.note]
        kind = "run"
        command = ["echo", "{event.tool_kind}", "{event.command}"]"#;
    let context = TestContext::with_rules(rules);
    let agent = start_busy_agent(&context);

    for command in ["ls".into(), format!("login --password {PASSWORD}")] {
        agent.fire_hook("PostToolUse", json!({"tool_name": "Bash", "tool_input": {"command": command}}));
    }

    context.wait_for_row("secret", "acted", 1);
    let rows = context.read_audit().filter_by_rule("secret").0;
    assert_eq!((rows.len(), &rows[0]["command"]["output"]), (1, &json!("shell login --password [masked]")));
    assert!(find_secret_copies(&context, "state").is_empty());
}

#[test]
fn hook_before_a_tool_call_is_installed_only_for_a_rule() {
    let context = TestContext::new();
    let machine = FakeMachine::new(&context);
    let run_command = |args: &[&str]| {
        CommandOutput::from_command(machine.build_command(args).env("GENESIS_RULES", context.get_path("rules")))
    };
    let has_hook_after_init = || {
        run_command(&["init", "--yes", "--schedule", "none"]).assert_success();
        context.read_file(CLAUDE_SETTINGS_PATH).contains("PreToolUse")
    };
    assert!(!has_hook_after_init());

    context.write_rules("recipe", read_outside_src_recipe());

    assert!(run_command(&["doctor", "--json"]).stdout.contains("has no hook for PreToolUse"));
    assert!(has_hook_after_init());
}
