//! Tests of the outbox: coalescing, retries, channel locks and limits.

use std::assert_matches;

use crate::support::notify::{
    IMMEDIATE_DELIVERY, INVALID_KEY_MESSAGE, MockWebhook, OK_RESPONSE, SECRET, get_audit_details,
    start_agent_with_invalid_key,
};
use crate::support::rules::NOTIFY_UNKNOWN_ERROR_RULES;
use crate::support::{CommandOutput, FakeAnswer, TestContext, build_session_rule};

#[test]
fn identical_escalations_are_coalesced_and_a_different_one_is_sent_separately() {
    let context = TestContext::with_tmux();
    context.write_rules("unknown", NOTIFY_UNKNOWN_ERROR_RULES);
    let webhook = MockWebhook::start();
    let set_gather_window = |duration| {
        context.write_rules("notify", &format!("{}gather = '{duration}'\n", webhook.format_channel_config("hook")))
    };
    let start_failing_agents = |numbers: std::ops::Range<u32>| {
        for index in numbers {
            start_agent_with_invalid_key(&context, &format!("s{index}"));
        }
    };
    set_gather_window("1h");
    let watch = context.spawn_genesis(&["watch", "--json", "--interval", "200ms"]);
    for (numbers, count) in [(10..15, 5), (15..22, 12)] {
        start_failing_agents(numbers);
        context.wait_until("they are escalated", || context.read_audit().count_kind("escalated") == count);
    }
    drop(watch);
    assert!(webhook.get_requests().is_empty());

    set_gather_window("0s");
    let ticks: Vec<_> = (0..4).map(|_| context.spawn_genesis(&["tick"])).collect();
    for tick in ticks {
        tick.wait_with_output().assert_success();
    }

    let expected =
        format!("Each of s10, s11, s12, s13, s14, s15, s16, s17, s18, s19, s20 and s21 {INVALID_KEY_MESSAGE}");
    assert_eq!(
        (webhook.list_message_texts(), get_audit_details(&context, "hook", "sent")),
        (vec![expected.clone()], vec![expected])
    );
    assert_eq!(get_audit_details(&context, "tmux", "suppressed"), ["no tmux client is attached"]);

    start_agent_with_invalid_key(&context, "late");
    context
        .build_fake_client("other")
        .start()
        .run_turn("Make the tea", FakeAnswer::new_unknown_error("API Error: 418 teapot"));
    context.run_tick();
    assert_matches!(&webhook.list_message_texts()[1..], [text] if text.starts_with("other ") && !text.contains("teapot"));

    context.write_rules("soon", "[delivery]\nrepeat_after = '1ms'\n");
    context.run_tick();
    assert_eq!(webhook.list_message_texts()[2..], [format!("late {INVALID_KEY_MESSAGE}")], "it was only delayed");
    assert_eq!(get_audit_details(&context, "hook", "suppressed"), [""; 0]);
}

#[test]
fn duplicate_escalation_for_one_session_is_suppressed() {
    let context = TestContext::with_tmux();
    let webhook = MockWebhook::start();
    context.write_rules("notify", &format!("{IMMEDIATE_DELIVERY}{}", webhook.format_channel_config("hook")));
    let agent = start_agent_with_invalid_key(&context, "api");
    context.run_tick();
    agent.run_turn("Try again", FakeAnswer::Done);
    context.run_tick();

    agent.run_turn("And again", FakeAnswer::new_unknown_error("Invalid API key · Fix external API key"));
    context.run_tick();

    assert_eq!((webhook.list_message_texts().len(), get_audit_details(&context, "hook", "suppressed").len()), (1, 1));
    assert_eq!(get_audit_details(&context, "desktop", "suppressed"), ["there is no desktop here"]);
}

#[test]
fn unavailable_channel_retains_messages_and_is_audited_once() {
    let context = TestContext::with_tmux();
    context.write_rules("unknown", NOTIFY_UNKNOWN_ERROR_RULES);
    let webhook = MockWebhook::start();
    webhook.set_response(Some(("503 Service Unavailable", "")));
    context.write_rules("notify", &format!("{IMMEDIATE_DELIVERY}{}", webhook.format_channel_config("hook")));
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();
    context
        .build_fake_client("other")
        .start()
        .run_turn("Make the tea", FakeAnswer::new_unknown_error("API Error: 418"));
    context.tick_until("it has been tried again", || webhook.get_requests().len() == 3);
    let checks = context.run_genesis(&["doctor", "--json"]).assert_exit_code(1).stdout;
    assert!(checks.contains("hook (json, warning and above) has 2 unsent: the server answered 503"), "{checks}");

    webhook.set_response(OK_RESPONSE);
    context.run_tick();
    context.run_tick();

    assert_eq!((webhook.get_requests().len(), get_audit_details(&context, "hook", "fault").len()), (5, 1));
    assert_eq!(get_audit_details(&context, "hook", "sent"), webhook.list_message_texts()[3..]);
}

#[test]
fn hanging_channel_blocks_no_other_work_and_its_message_survives_a_kill() {
    let context = TestContext::with_tmux();
    let (slow, fast) = (MockWebhook::start(), MockWebhook::start());
    slow.set_response(None);
    context.write_rules(
        "notify",
        &format!(
            "{IMMEDIATE_DELIVERY}timeout = '1h'\n{}{}",
            slow.format_channel_config("slow"),
            fast.format_channel_config("quick")
        ),
    );
    start_agent_with_invalid_key(&context, "api");
    let mut first = context.spawn_genesis(&["tick"]);
    context.wait_until("both are called", || {
        slow.get_requests().len() == 1 && get_audit_details(&context, "quick", "sent").len() == 1
    });

    context.write_rules("work", &build_session_rule("work", &["api"], &["flush"]));
    context.run_tick();
    assert!(
        context.read_audit().filter_by_rule("work").has_kind("acted")
            && !first.has_exited()
            && slow.get_requests().len() == 1
    );

    drop(first);
    slow.set_response(OK_RESPONSE);
    context.run_tick();
    assert_eq!((get_audit_details(&context, "slow", "sent").len(), fast.get_requests().len()), (1, 1));
}

#[test]
fn message_stays_queued_until_a_pass_has_the_token_variable() {
    let context = TestContext::with_tmux();
    let webhook = MockWebhook::start();
    context.write_rules(
        "notify",
        &format!("[delivery]\ngather = '0s'\n{}token_env = 'TOKEN'", webhook.format_channel_config("hook")),
    );
    start_agent_with_invalid_key(&context, "api");
    context.run_tick();
    assert!(webhook.get_requests().is_empty() && !context.read_audit().has_kind("fault"));

    CommandOutput::from_command(context.build_command(&["tick"]).env("TOKEN", SECRET)).assert_success();

    assert!(webhook.get_requests()[0].head.contains(&format!("authorization: Bearer {SECRET}")));
}

#[test]
fn hook_escalation_is_sent_by_the_pass_that_the_hook_starts() {
    let context = TestContext::with_tmux();
    let webhook = MockWebhook::start();
    let rule = "[rule.tell]\non = ['tool']\nwhen = 'true'\ndo = ['escalate']\nstage = 'live'\nmessage = '{session.name} is busy.'\n";
    context.write_rules("notify", &[IMMEDIATE_DELIVERY, rule, &webhook.format_channel_config("hook")].concat());

    context.build_fake_client("api").with_hooks().start().call_tool();

    context.wait_until("it is sent", || webhook.list_message_texts().iter().any(|text| text.ends_with("is busy.")));
}
