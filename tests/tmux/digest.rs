//! The digest that `genesis status --since` prints.

use std::fs;

use serde_json::json;

use crate::support::{FakeAnswer, TestContext};

#[test]
fn digest_reports_recoveries_respawns_and_context_usage() {
    let context = TestContext::with_tmux();
    context.write_rules("live", "let.canary = 'session.name == \"api\"'\nrule.wedge.confirm = '0s'");
    let project = context.create_directory("my project");
    let live = context.build_fake_client("api").cwd(project.clone()).start();
    let dry = context.build_fake_client("dry").start();
    let hooked_agent = context.build_fake_client("web").with_hooks().start();
    hooked_agent.report_context_usage(10);
    hooked_agent.run_turn("Go", FakeAnswer::Done);
    for percent in [10, 10, 45, 20] {
        hooked_agent.report_context_usage(percent);
        context.run_tick();
    }
    live.inject_wedge();
    dry.inject_wedge();
    let old_conversation = context.read_facts("api")["session.conversation"].as_str().unwrap().to_owned();
    context.tick_until_audited("api", "recovered");

    let digest = context.run_genesis(&["status", "--since", "10h", "--json"]).assert_success().parse_json();
    let schema = context.run_genesis(&["schema", "status"]).assert_success().parse_json();
    assert!(jsonschema::is_valid(&schema, &digest));
    assert_eq!(digest["needs_person"][0]["session"], "dry");
    assert_eq!(digest["dry_run"][0]["latest"]["action"], "respawn-fresh");
    assert!(digest["recovered"][0]["session"] == "api" && digest["recovered"][0]["took"].is_i64());
    let [respawn] = &digest["respawns"].as_array().unwrap()[..] else { panic!("{digest:#}") };
    let reopen_command = format!("cd '{}' && claude --resume {old_conversation}", project.display());
    assert_eq!(respawn["reopen"], reopen_command);
    assert!(fs::read_to_string(respawn["handoff"].as_str().unwrap()).unwrap().contains("How is this looking?"));
    let context_usage = digest["context"].as_array().unwrap().iter().find(|entry| entry["session"] == "web").unwrap();
    let used: Vec<_> = context_usage["samples"].as_array().unwrap().iter().map(|sample| &sample["used"]).collect();
    assert_eq!(used, [10, 45, 20]);

    let output = context.run_genesis(&["status", "--since", "10h"]).assert_success().stdout;
    for expected in ["1 session needs you, 1 stall recovered.", "·▄   20%  peak  45%", &reopen_command] {
        assert!(output.contains(expected), "{expected} is not in\n{output}");
    }
    let empty_digest = context.run_genesis(&["status", "--since", "0s", "--json"]).assert_success().parse_json();
    assert_eq!((&empty_digest["respawns"], &empty_digest["needs_person"][0]["session"]), (&json!([]), &json!("dry")));
}
