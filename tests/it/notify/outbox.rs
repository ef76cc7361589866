//! Tests of the outbox: coalescing, retries, channel locks and limits.

use std::assert_matches;

use crate::support::notify::{
    IMMEDIATE_DELIVERY, INVALID_KEY_MESSAGE, MockWebhook, OK_RESPONSE, get_audit_details, start_agent_with_invalid_key,
};
use crate::support::{FakeAnswer, TestContext, build_session_rule};

#[test]
fn alert_stays_in_status_during_a_pause_and_the_rule_retries_after_it() {
    let context = TestContext::with_fake_system("[rule.wedge]\nconfirm = '0s'");
    context.build_fake_client("api").start().inject_wedge();
    context.tick_until_audited("api", "escalated");

    context.run_genesis(&["pause"]).assert_success();
    context.run_tick();
    assert_eq!(context.run_genesis(&["status", "--json"]).parse_json()["sessions"][0]["needs_person"], true);

    context.run_genesis(&["pause", "--for", "1ms"]).assert_success();
    context.tick_until("it has been tried again", || context.read_audit().count_kind("dry-run") == 2);
}

#[test]
fn single_tick_waits_for_the_gather_window_and_routes_by_severity() {
    let context = TestContext::with_fake_system("");
    let (all, urgent) = (MockWebhook::start(), MockWebhook::start());
    let rules = "[delivery]\ngather = '1s'\n[rule.needs-person]\nseverity = 'caution'\n";
    context.write_rules(
        "notify",
        &format!(
            "{rules}{}{}severity = 'critical'",
            all.format_channel_config("all"),
            urgent.format_channel_config("urgent")
        ),
    );
    start_agent_with_invalid_key(&context, "api");

    context.run_tick();

    assert_eq!(
        (all.list_message_texts(), urgent.list_message_texts()),
        (vec![format!("api {INVALID_KEY_MESSAGE}")], vec![])
    );
}

#[test]
fn retry_waits_for_the_backoff_or_the_retry_after_delay() {
    let context = TestContext::with_fake_system("");
    let [header, body, backoff] = [(); 3].map(|()| MockWebhook::start());
    header.set_response(Some(("429 Too Many Requests\r\nRetry-After: 600", "")));
    body.set_response(Some(("429 Too Many Requests", r#"{"ok":false,"parameters":{"retry_after":600}}"#)));
    backoff.set_response(Some(("500 Internal Server Error", "")));
    context.write_rules(
        "notify",
        &[
            IMMEDIATE_DELIVERY.into(),
            header.format_channel_config("a"),
            body.format_channel_config("b"),
            backoff.format_channel_config("c"),
        ]
        .concat(),
    );
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();

    context.write_rules("slower", "[delivery]\nfirst_retry = '2m'\n");
    context.run_tick();
    context.run_tick();

    assert_eq!([header, body, backoff].map(|webhook| webhook.get_requests().len()), [1, 1, 2]);
}

#[test]
fn the_outbox_is_bounded_in_size_and_age() {
    let context = TestContext::with_fake_system("");
    context.write_rules(
        "notify",
        &format!("{IMMEDIATE_DELIVERY}keep_messages = 1\n[notify.down]\nkind = 'command'\ncommand = ['false']"),
    );
    for name in ["first", "second"] {
        start_agent_with_invalid_key(&context, name);
        context.run_tick();
    }
    context.write_rules("short", "[delivery]\nkeep_for = '0s'\n");
    context.run_tick();

    let dropped = get_audit_details(&context, "down", "suppressed");
    assert!(
        dropped.len() == 2 && dropped[0].contains("too many") && dropped[1].contains("second cannot"),
        "{dropped:?}"
    );
}

#[test]
fn notification_omits_the_stderr_of_a_failed_command() {
    let context = TestContext::with_fake_system("");
    let webhook = MockWebhook::start();
    let action = "[action.leak]\nkind = 'run'\ncommand = ['sh', '-c', 'echo private >&2; exit 1']\n";
    context.write_rules(
        "notify",
        &[
            IMMEDIATE_DELIVERY,
            action,
            &webhook.format_channel_config("hook"),
            &build_session_rule("work", &["api"], &["leak"]),
        ]
        .concat(),
    );
    context.build_fake_client("api").start();

    context.run_tick();

    assert_matches!(&webhook.list_message_texts()[..], [text] if text.contains("leak failed") && !text.contains("private"));
}

#[test]
fn rejected_message_does_not_block_later_messages() {
    let context = TestContext::with_fake_system("");
    let webhook = MockWebhook::start();
    webhook.set_response(Some(("400 Bad Request", "")));
    context.write_rules("notify", &format!("{IMMEDIATE_DELIVERY}{}", webhook.format_channel_config("hook")));
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();
    context
        .build_fake_client("other")
        .start()
        .run_turn("Make the tea", FakeAnswer::new_unknown_error("API Error: 402"));

    webhook.set_response(OK_RESPONSE);
    context.run_tick();

    let texts = webhook.list_message_texts();
    assert_eq!(texts.iter().map(|text| text.split(' ').next().unwrap()).collect::<Vec<_>>(), ["api", "other", "api"]);
}
