//! The built-in `reaper` rule and `genesis may-reap`.

use serde_json::{Value, json};

use crate::support::rules::{LIVE_REAPER_RULES, LOW_MEMORY_RULES};
use crate::support::{FakeAnswer, FakeClient, FakeCommand, LIVE_RULES, TestContext};

#[test]
fn reaper_requires_low_memory_and_the_corresponding_idle_time() {
    let context = TestContext::new();
    let cases = [(50, "9h", false), (10, "44m", false), (10, "45m", true), (4, "14m", false), (4, "15m", true)];
    for (free_percent, idle_time, should_match) in cases {
        let session = json!({"state": "idle", "launcher": "pane", "state_for": idle_time, "quiet_for": idle_time});
        let facts = json!({"session": session, "error.class": "none", "host.memory_free": free_percent});
        context.write_file("facts.yaml", json!({"sessions": [{"name": "api", "facts": facts}]}).to_string());
        let report = context.run_genesis(&["check", "facts.yaml", "--json"]).assert_success().parse_json();
        let reaper = report["sessions"][0]["rules"].as_array().unwrap().iter().find(|rule| rule["id"] == "reaper");
        assert_eq!(reaper.unwrap()["matched"], should_match, "{free_percent}% free, idle for {idle_time}");
    }
}

fn start_idle_agent<'a>(context: &'a TestContext, name: &str) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).start();
    agent.run_turn("Make the tea", FakeAnswer::Done);
    agent
}

#[track_caller]
fn get_reap_vetoes(context: &TestContext, name: &str) -> Value {
    let run = context.run_genesis(&["may-reap", name, "--json"]);
    let expected_exit_code = i32::from(run.parse_json()["vetoes"] != json!([]));
    run.assert_exit_code(expected_exit_code).parse_json()["vetoes"].take()
}

#[test]
fn reaper_is_dry_run_by_default() {
    let context = TestContext::with_fake_system("");
    context.write_rules("memory", &format!("{LOW_MEMORY_RULES}canary = true"));
    let agent = start_idle_agent(&context, "api");

    context.run_tick();

    assert_eq!(context.read_audit().filter_by_rule("reaper").list_kinds(), ["detected", "confirmed", "dry-run"]);
    agent.assert_untouched();
}

#[test]
fn live_reaper_writes_handoffs_and_closes_sessions_up_to_its_rate_limit() {
    let context = TestContext::with_fake_system("");
    context.write_rules("memory", &[LOW_MEMORY_RULES, LIVE_REAPER_RULES].concat());
    let names = ["a", "b", "c", "d"];
    let agents = names.map(|name| start_idle_agent(&context, name));

    context.run_tick();
    context.run_tick();

    let (alive, closed): (Vec<_>, Vec<_>) =
        names.iter().zip(&agents).partition(|(_, agent)| context.is_alive(agent.get_pid()));
    assert_eq!(closed.len(), 3);
    for (name, _) in closed {
        assert!(context.read_file(&format!("state/sessions/{name}/session_1_handoff.md")).contains("Make the tea"));
        assert_eq!(
            context.read_audit().filter_by_session(name).list_kinds(),
            ["detected", "confirmed", "acted", "resolved", "ended"]
        );
    }
    alive[0].1.assert_untouched();
    assert!(context.read_audit().filter_by_session(alive[0].0).has_kind("rate-limited"));
}

#[test]
fn a_session_whose_handoff_cannot_be_written_is_not_closed() {
    let context = TestContext::with_fake_system("");
    context.write_rules("memory", &[LOW_MEMORY_RULES, LIVE_REAPER_RULES].concat());
    let agent = start_idle_agent(&context, "api");
    context.write_file("state/sessions/api", "a file at the path of a directory");

    context.run_tick();

    assert_eq!(context.read_audit().filter_by_action("reap").list_kinds(), ["failed"]);
    agent.assert_untouched();
}

#[test]
fn each_veto_protects_its_session_and_is_listed_by_may_reap() {
    let context = TestContext::with_fake_system("");
    context.write_rules(
        "memory",
        &format!("{LOW_MEMORY_RULES}protected = 'session.name == \"main\"'\n{LIVE_REAPER_RULES}"),
    );
    let names = ["main", "paused", "draft", "busy", "wedged", "free"];
    let [main, paused, draft, busy, wedged, reapable] = names.map(|name| start_idle_agent(&context, name));
    let screen_only = context.build_fake_client("blind").screen_only().start();
    context.write_file("cron/.claude/scheduled_tasks.json", r#"{"tasks": [{"id": "1", "cron": "7 3 * * *"}]}"#);
    let cron = context.build_fake_client("cron").cwd(context.get_path("cron")).start();
    draft.type_draft("half a thought");
    busy.run_turn("Go on", FakeAnswer::Busy);
    wedged.inject_wedge();
    let shell = start_idle_agent(&context, "shell");
    shell.run_command(FakeCommand::ReportBackgroundShell);
    context.run_genesis(&["pause", "paused"]).assert_success();

    let protected_sessions = [
        ("main", main, "protected"),
        ("paused", paused, "protected"),
        ("draft", draft, "person"),
        ("busy", busy, "turn"),
        ("wedged", wedged, "recovering"),
        ("blind", screen_only, "work"),
        ("cron", cron, "work"),
        ("shell", shell, "work"),
    ];
    context.run_tick();

    assert!(!context.is_alive(reapable.get_pid()));
    for (name, agent, veto) in protected_sessions {
        assert_eq!(get_reap_vetoes(&context, name), json!([veto]), "{name}");
        agent.assert_untouched();
    }
}

#[test]
fn may_reap_works_without_a_pass_or_low_memory() {
    let context = TestContext::with_fake_system("");
    let _agent = start_idle_agent(&context, "api");
    assert!(context.run_genesis(&["may-reap", "api"]).assert_exit_code(1).stdout.contains("young"));

    context.write_rules("old", "[let]\nyoung = '0s'");
    assert_eq!(get_reap_vetoes(&context, "api"), json!([]));

    context.write_rules("typo", "[let");
    assert!(get_reap_vetoes(&context, "api").as_array().unwrap().contains(&json!("broken-rules")));
}

#[test]
fn a_wedge_is_not_reaped_in_its_confirm_window() {
    let context = TestContext::with_fake_system("");
    context.write_rules("live", &format!("{LIVE_RULES}young = '0s'\nwedge_settle = '1h'\nwedge_window = '1h'"));
    let agent = start_idle_agent(&context, "api");
    agent.inject_wedge();
    assert_eq!(get_reap_vetoes(&context, "api"), json!(["recovering"]));
    context.run_tick();

    assert_eq!(context.read_audit().list_kinds(), ["detected"]);
    assert_eq!(get_reap_vetoes(&context, "api"), json!(["recovering"]));
    assert!(context.run_genesis(&["do", "reap", "api"]).assert_exit_code(1).stderr.contains("recovering"));

    agent.run_successful_turn();
    assert_eq!(get_reap_vetoes(&context, "api"), json!([]));
}

#[test]
fn agent_reaped_with_sigkill_is_not_restarted_as_a_crash() {
    let context = TestContext::with_fake_system("");
    context.write_rules(
        "memory",
        &format!("{LOW_MEMORY_RULES}canary = true\n{LIVE_REAPER_RULES}[settings]\nterm_grace = '100ms'"),
    );
    let agent = context.build_fake_client("api").ignoring_term().start();
    agent.keep_pane_open();

    context.tick_until_audited("api", "resolved");
    context.run_tick();

    assert!(!context.is_alive(agent.get_pid()));
    assert_eq!(context.read_audit().list_kinds(), ["detected", "confirmed", "acted", "resolved"]);
}
