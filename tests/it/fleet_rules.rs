//! `count()` and `scope = "fleet"` in the commands, and the cookbook's recipe for two stuck agents.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::notify::{IMMEDIATE_DELIVERY, MockWebhook};
use crate::support::protocol::FakeCommand;
use crate::support::recipes::read_stuck_agents_recipe;
use crate::support::{FakeClient, TestContext, WEDGE_ERROR};

const PAGE_TEXT: &str = "Several agents are stuck. Counted: api and web.";

/// Starts `api` and `web` at permission prompts, and the healthy `docs`.
fn start_fleet(context: &TestContext) -> [FakeClient<'_>; 3] {
    let agents = ["api", "web", "docs"].map(|name| context.build_fake_client(name).start());
    for agent in &agents[..2] {
        agent.run_command(FakeCommand::ShowDialog);
    }
    agents
}

fn run_minutes(context: &TestContext, minutes: u32) {
    for _ in 0..minutes {
        context.fake_system().advance_clock(Duration::from_mins(1));
        context.run_tick();
    }
}

#[test]
fn recipe_sends_one_page_that_every_report_shows_until_it_is_resolved() {
    let context = TestContext::with_fake_system(read_stuck_agents_recipe());
    let webhook = MockWebhook::start();
    context.write_rules("pager", &(IMMEDIATE_DELIVERY.to_owned() + &webhook.format_channel_config("pager")));
    let alertmanager = MockWebhook::start();
    context.write_rules("alerts", &format!("[notify.alerts]\nkind = 'alertmanager'\nurl = '{}'", alertmanager.url));
    let [api, ..] = &start_fleet(&context);
    let read_output = |args: &[&str]| context.run_genesis(args).assert_success().stdout;
    context.run_tick();

    let forecast = read_output(&["check"]);
    assert_eq!(forecast.matches("agents-stuck matches").count(), 1, "{forecast}");
    assert!(forecast.contains("= 2 (api and web)") && forecast.contains(PAGE_TEXT), "{forecast}");
    context.write_file("saved.json", read_output(&["check", "--json"]));
    assert!(read_output(&["check", &context.get_path_string("saved.json")]).contains(PAGE_TEXT));
    assert!(read_output(&["status"]).contains("(fleet) agents-stuck: escalate in "));

    run_minutes(&context, 7);

    assert_eq!(webhook.list_message_texts(), [PAGE_TEXT]);
    assert_eq!(webhook.get_requests()[0].body["sessions"], json!(["api", "web"]));
    let alerts = alertmanager.get_requests().remove(0).body;
    assert!(alerts.as_array().unwrap().len() == 1 && alerts[0]["labels"].get("session").is_none(), "{alerts}");
    assert!(read_output(&["status"]).contains("(fleet) agents-stuck: escalated, and waits for you"));
    let status = context.run_genesis(&["status", "--json"]).parse_json();
    assert_eq!(status["fleet_episodes"][0]["rule"], "agents-stuck");
    assert!(read_output(&["status", "--since", "1h"]).contains(PAGE_TEXT));
    assert!(read_output(&["log"]).contains(PAGE_TEXT));
    assert_eq!(context.read_history_entries("(fleet)")[0]["steps"][0]["detail"], PAGE_TEXT);
    let series = "\ngenesis_fleet_episode{rule=\"agents-stuck\",standing=\"spent\"} 1\n";
    assert!(read_output(&["metrics"]).contains(series));

    api.press_key("Enter");
    run_minutes(&context, 1);

    let kinds = ["detected", "confirmed", "escalated", "resolved"];
    assert_eq!(context.read_audit().filter_by_rule("agents-stuck").list_kinds(), kinds);
    assert!(!read_output(&["status"]).contains("(fleet)"));
}

#[test]
fn command_of_a_fleet_rule_runs_once_and_not_during_a_pause() {
    let context = TestContext::with_fake_system(
        r#"
        action.record = { kind = "run", command = ["sh", "-c", 'echo "$1" >> counts', "sh", "{waiting_count}"] }
        let.waiting_count = 'count(session.state == "waiting")'
        rule.record = { scope = "fleet", when = "waiting_count >= 2", do = ["record", "escalate"], stage = "live" }
        "#,
    );
    let _agents = start_fleet(&context);
    context.run_genesis(&["pause"]).assert_success();
    run_minutes(&context, 1);
    assert!(!context.get_path("state/counts").exists());

    context.run_genesis(&["resume"]).assert_success();
    run_minutes(&context, 2);

    assert_eq!(context.read_file("state/counts"), "2\n");
    let audit = context.read_audit();
    assert!(!audit.has_kind("fault"), "{audit:#?}");
    assert_eq!(audit.filter_by_rule("record").list_kinds(), ["detected", "confirmed", "acted", "escalated"]);
}

#[test]
fn invalid_fleet_rule_has_one_error_that_names_the_cause() {
    let context = TestContext::new();
    let tables = "[probe.lock]\nexists = 'lock'\n[action.save]\nkind = 'run'\ncommand = ['save', '{session.cwd}']";
    for (keys, expected) in [
        ("when = 'session.attended'\ndo = []", "`session.attended` is a fact of one session"),
        ("when = 'probe.lock.exists'\ndo = []", "`probe.lock.exists` is a fact of one session"),
        ("when = 'true'\nuntil = 'over_budget'\ndo = []", "`session.cost` is a fact of one session"),
        ("when = 'true'\ndo = []\nmessage = '{session.name}'", "`session.name` is a fact of one session"),
        ("when = 'true'\ndo = ['nudge']", "the action `nudge` needs a session, because its kind is `nudge`"),
        ("when = 'true'\ndo = []\nthen = [{ do = ['save'] }]", "because its command uses `session.cwd`"),
        ("when = 'count(session.state == \"bussy\") > 1'\ndo = []", "unknown value `bussy`"),
        ("when = 'count(error.text matches \"(\") > 1'\ndo = []", "bad-regex"),
        ("on = ['tool']\ndo = []", "`on` needs a session"),
        ("when = 'true'\nends_on_prompt = true\ndo = []", "`ends_on_prompt` needs a session"),
        ("when = 'true'\ndo = []\n[let]\ncools_provider = 'count(true) > 1'", "`cools_provider` cannot use `count`"),
    ] {
        context.write_rules("mine", &format!("{tables}\n[rule.page]\nscope = 'fleet'\n{keys}"));
        let report = context.run_genesis(&["check", "--rules-only", "--json"]).assert_exit_code(1).parse_json();
        let problems = report["problems"].as_array().unwrap();
        assert!(problems.len() == 1 && problems[0].to_string().contains(expected), "{keys}: {report}");
    }
}

#[test]
fn replay_fires_a_fleet_rule_only_while_stalls_overlap() {
    let context = TestContext::new();
    context.write_rules("recipe", read_stuck_agents_recipe());
    let to_time = |minutes| "2027-01-04T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
    for (name, failed_minute, replied_minute) in [("a", 10, 60), ("b", 30, 90), ("c", 88, 150)] {
        let build_message =
            |text| json!({"model": "m", "stop_reason": "end_turn", "content": [{"type": "text", "text": text}]});
        let build_prompt =
            |minute| json!({"type": "user", "timestamp": to_time(minute), "message": {"content": "Go on"}});
        let rows = [
            build_prompt(failed_minute - 1),
            json!({"type": "assistant", "timestamp": to_time(failed_minute), "isApiErrorMessage": true, "error": "unknown", "message": build_message(WEDGE_ERROR)}),
            build_prompt(replied_minute - 1),
            json!({"type": "assistant", "timestamp": to_time(replied_minute), "message": build_message("Done.")}),
        ];
        context.write_file(&format!("past/{name}.jsonl"), rows.map(|row| format!("{row}\n")).concat());
    }

    let report = context.run_genesis(&["replay", "--json", "past"]).assert_success().parse_json();

    let [firing] = &report["fleet"]["fired"].as_array().unwrap()[..] else { panic!("{report}") };
    let fired_at: Timestamp = firing["at"].as_str().unwrap().parse().unwrap();
    assert!((to_time(35)..to_time(36)).contains(&fired_at), "{firing}");
    assert!(!report["transcripts"].to_string().contains("agents-stuck"));
    assert!(context.run_genesis(&["replay", "past"]).stdout.contains("(fleet)"));
}
