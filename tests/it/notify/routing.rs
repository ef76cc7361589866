//! Tests `when` and `mute_when` of a channel together with the outbox, the schedulers and the commands.

use std::assert_matches;
use std::time::Duration;

use genesis::driver::PassSchedule;
use genesis::facts::SignedDuration;
use jiff::Timestamp;

use crate::support::headless::build_fake_run;
use crate::support::notify::{
    IMMEDIATE_DELIVERY, INVALID_KEY_MESSAGE, MockWebhook, OK_RESPONSE, get_audit_details, start_agent_with_invalid_key,
};
use crate::support::{CommandOutput, FakeMachine, TestContext};

/// Advances the clock to the start of a minute. Returns a `mute_when` key that is false only in the tenth minute after
/// it, in each hour.
fn start_mute(context: &TestContext) -> String {
    let elapsed = Duration::from_millis(context.now().as_millisecond() as u64 % 60_000);
    context.fake_system().advance_clock(Duration::from_mins(1) - elapsed);
    let minute = jiff::tz::Offset::UTC.to_datetime(context.now() + genesis::os::get_utc_offset(context.now())).minute();
    format!("mute_when = 'clock.minute != {}'\n", (minute + 10) % 60)
}

/// Adds the channel `phone`, with the further keys `keys`.
fn add_phone_channel(context: &TestContext, webhook: &MockWebhook, keys: &str) {
    context.write_rules("phone", &format!("{IMMEDIATE_DELIVERY}{}{keys}", webhook.format_channel_config("phone")));
}

fn read_output(context: &TestContext, args: &[&str]) -> String {
    collapse_whitespace(&context.run_genesis(args).stdout)
}

/// Runs `genesis doctor ARGS` as a real process, because the fake system does not support that command.
fn read_doctor_output(context: &TestContext, args: &[&str]) -> String {
    let mut doctor = FakeMachine::new(context).build_command(&[&["doctor"], args].concat());
    doctor.env("GENESIS_RULES", context.get_path("rules")).env("GENESIS_STATE", context.get_path("state"));
    collapse_whitespace(&CommandOutput::from_command(&mut doctor).stdout)
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn mute_longer_than_keep_for_ends_with_one_batch_of_the_open_problems() {
    let context = TestContext::with_fake_system("");
    let (phone, alertmanager) = (MockWebhook::start(), MockWebhook::start());
    let mute = start_mute(&context);
    let alertmanager_table = format!("[notify.alerts]\nkind = 'alertmanager'\nurl = '{}'\n", alertmanager.url);
    add_phone_channel(&context, &phone, &format!("{mute}{alertmanager_table}{mute}"));
    let [_, _, recovering] = ["api", "web", "docs"].map(|name| start_agent_with_invalid_key(&context, name));
    context.run_tick();
    recovering.run_successful_turn();
    context.fake_system().advance_clock(Duration::from_hours(60));
    context.run_tick();

    assert_eq!((phone.get_requests().len(), alertmanager.get_requests().len()), (0, 0));
    assert!(read_output(&context, &["status"]).contains("The channel phone has 2 muted notifications"));
    assert!(read_doctor_output(&context, &[]).contains("phone (json, warning and above) has 0 unsent and 2 muted."));
    let log = read_output(&context, &["log"]);
    assert!(
        log.contains("api muted notify.phone") && log.contains("docs suppressed notify.phone: the problem resolved")
    );

    context.fake_system().advance_clock(Duration::from_mins(10));
    context.run_tick();
    context.run_tick();

    let expected_start = format!("Each of api and web {INVALID_KEY_MESSAGE} This message was delayed");
    assert_matches!(&phone.list_message_texts()[..], [text] if text.starts_with(&expected_start));
    let [request] = &alertmanager.get_requests()[..] else { panic!("{:?}", alertmanager.get_requests()) };
    let alerts = request.body.as_array().unwrap();
    assert_eq!(Vec::from_iter(alerts.iter().map(|alert| &alert["labels"]["session"])), ["api", "web"]);
    assert!(alerts[0]["endsAt"].as_str().unwrap().parse::<Timestamp>().unwrap() > context.now());
    assert!(!read_output(&context, &["status"]).contains("muted"));
}

#[test]
fn watch_delivers_at_the_end_of_the_mute_without_waiting_for_its_interval() {
    let context = TestContext::with_fake_system("");
    let phone = MockWebhook::start();
    add_phone_channel(&context, &phone, &start_mute(&context));
    let started_at = context.now();
    start_agent_with_invalid_key(&context, "api");
    let schedule = PassSchedule::Watch { interval: Some(SignedDuration::from_mins(14)), adjacent_pane: None };

    context.fake_system().run_schedule(&schedule, Duration::from_mins(11));

    let sent_rows = context.read_audit().filter_by_kind("sent").0;
    let sent_at = sent_rows.iter().find(|row| row["channel"] == "phone").unwrap()["ts"].as_str().unwrap();
    assert_eq!(sent_at.parse::<Timestamp>().unwrap().duration_since(started_at).as_secs(), 600);
    assert_eq!(phone.get_requests().len(), 1);
}

#[test]
fn notification_that_failed_before_the_mute_is_not_retried_during_it() {
    let context = TestContext::with_fake_system("");
    let phone = MockWebhook::start();
    phone.set_response(Some(("500 Internal Server Error", "")));
    add_phone_channel(&context, &phone, &start_mute(&context));
    context.fake_system().advance_clock(Duration::from_mins(10));
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();
    phone.set_response(OK_RESPONSE);

    context.fake_system().advance_clock(Duration::from_mins(1));
    context.run_tick();
    assert_eq!((phone.get_requests().len(), get_audit_details(&context, "phone", "muted").len()), (1, 1));

    context.fake_system().advance_clock(Duration::from_mins(59));
    context.run_tick();
    assert_eq!((phone.get_requests().len(), get_audit_details(&context, "phone", "sent").len()), (2, 1));
}

#[test]
fn invalid_rules_neither_end_a_mute_nor_notify_once_they_are_fixed() {
    let context = TestContext::with_fake_system("");
    let phone = MockWebhook::start();
    let mute = start_mute(&context);
    add_phone_channel(&context, &phone, &mute);
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();

    add_phone_channel(&context, &phone, "mute_when = 'clock.hours < 7'");
    context.run_genesis(&["tick"]).assert_exit_code(1);
    assert_eq!((phone.get_requests().len(), get_audit_details(&context, "phone", "muted").len()), (0, 2));

    add_phone_channel(&context, &phone, &mute);
    context.fake_system().advance_clock(Duration::from_mins(10));
    context.run_tick();
    assert_matches!(&phone.list_message_texts()[..], [text] if text.starts_with("api cannot sign in"));
}

#[test]
fn last_run_delivers_its_muted_notification_without_a_schedule() {
    let context = TestContext::new();
    let phone = MockWebhook::start();
    let rule = "[rule.started]\nwhen = 'host.headless'\ndo = ['escalate']\nstage = 'live'\ngood_news = true\n\
                message = '{session.name} has run.'";
    context.raise_timeouts();
    context.write_rules("run", &format!("settings.run_interval = '200ms'\n{rule}"));
    add_phone_channel(&context, &phone, "mute_when = 'session.cwd contains \"/project\"'");
    let args = ["--name", "api", "claude", "-p", "go"];
    CommandOutput::from_command(&mut build_fake_run(&context, "claude", "echo done", &args)).assert_success();
    context.wait_until("a process waits for the mute's end", || context.get_path("state/unmute.lock").exists());
    assert_eq!(phone.get_requests().len(), 0);

    context.write_rules("unmute", "notify.phone.mute_when = false");

    context.wait_until("that process has exited", || context.list_background_passes().is_empty());
    assert_eq!(phone.list_message_texts(), ["api has run."]);
}

#[test]
fn check_forecasts_the_channels_and_doctor_bypasses_their_conditions() {
    let context = TestContext::with_fake_system("");
    let (phone, team) = (MockWebhook::start(), MockWebhook::start());
    let team_table = format!("{}when = 'session.name == \"web\"'", team.format_channel_config("team"));
    add_phone_channel(&context, &phone, &format!("mute_when = 'session.name == \"api\"'\n{team_table}"));
    start_agent_with_invalid_key(&context, "api");

    let forecast = read_output(&context, &["check", "--explain"]);

    for expected in ["muted notify.phone", "sent notify.tmux", "`when` of the channel team is false"] {
        assert!(forecast.contains(expected), "{expected}: {forecast}");
    }
    assert!(!forecast.contains("notify.team") && phone.get_requests().is_empty(), "{forecast}");
    assert!(read_doctor_output(&context, &["--notify", "team"]).contains("regardless of its conditions"));
    assert_eq!(team.get_requests().len(), 1);
}

#[test]
fn check_reports_a_condition_that_would_lose_notifications() {
    let context = TestContext::new();
    for (rules, expected_exit_code, expected_message) in [
        (r#"notify.desktop.when = 'notification.severity == "critcal"'"#, 1, "critical"),
        (r#"notify.desktop.when = 'notification.rule == "needs-persn"'"#, 1, "needs-person"),
        (r#"notify.desktop.when = 'event.tool == "Bash"'"#, 1, "never known"),
        ("notify.desktop.mute_when = 'clock.hour'", 1, "a condition"),
        (r#"notify.desktop.when = 'notification.severity == "info"'"#, 0, "never true"),
        ("notify.desktop.mute_when = 'clock.hour >= 22 and clock.hour < 7'", 0, "never true"),
        ("[rule.page]\nwhen = 'notification.good_news'\ndo = ['escalate']", 0, "can never fire"),
    ] {
        context.write_rules("routing", rules);

        let run = context.run_genesis(&["check", "--rules-only"]).assert_exit_code(expected_exit_code);

        assert!(run.stderr.contains(expected_message), "{rules}: {}", run.stderr);
    }
}

#[test]
fn scenario_asserts_the_channel_and_the_time_across_daylight_saving() {
    const SCENARIO: &str = "
name: the night on which the clock goes forward is an hour shorter
rule: needs-person
now: 2027-03-27T22:00:00Z
zone: Europe/Berlin
every: 10m
until: 9h
sessions: [{ name: api, like: healthy, facts: { error.class: auth } }]
expect: [{ kind: muted, channel: desktop }, { kind: sent, channel: desktop, at: 7h }]
forbid: [{ kind: sent, channel: desktop, before: 7h }, { session: api, after: 1h }]";
    let context = TestContext::new();
    context.write_file("night.yaml", SCENARIO);
    context.run_genesis(&["test", "night.yaml"]).assert_exit_code(1);

    context.write_rules("night", "notify.desktop.mute_when = 'clock.hour >= 22 or clock.hour < 7'");

    context.run_genesis(&["test", "night.yaml"]).assert_success();
    context.write_file("night.yaml", SCENARIO.replace("desktop", "dektop"));
    let run = context.run_genesis(&["test", "night.yaml"]).assert_exit_code(2);
    assert!((run.stdout + &run.stderr).contains("unknown channel `dektop`"));
}
