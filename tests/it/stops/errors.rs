//! An outage costs no conversation, and a bad history is replaced.

use super::{build_error, start_agent, watch_for};
use crate::support::fake_system::InjectedFault;
use crate::support::{FakeAnswer, TestContext};

const ERROR_TEXT: &str = "The flux is out of order";
/// Removes the waits before the history is tested.
const IMMEDIATE_RETRIES: &str = "[let]\nfirst_retry = '1s'\ndoubtful_tries = 1\n";

#[test]
fn an_outage_of_any_length_costs_no_conversation() {
    for (status, request_count_to_notification) in [(400, 5), (500, 7)] {
        let context = TestContext::with_fake_system("");
        // Each session has its own account, and so no evidence from the others.
        let agents = Vec::from_iter((0..=request_count_to_notification).map(|retry_count| {
            let name = format!("api-{retry_count}");
            let agent = context.build_fake_client(&name).env("GENESIS_MANAGED", "1").env("AWS_PROFILE", &name).start();
            agent.run_successful_turn();
            agent.start_outage(build_error(status, ERROR_TEXT), retry_count);
            (name, agent)
        }));

        watch_for(&context, 50);

        let audit = context.read_audit();
        for (retry_count, (name, agent)) in (0..).zip(&agents) {
            let rows = audit.clone().filter_by_session(name);
            assert_eq!(agent.get_conversation(), agent.list_launches()[0].conversation, "{status}: {rows:#?}");
            let expected_counts = [1, usize::from(retry_count == request_count_to_notification)];
            assert_eq!([rows.count_kind("recovered"), rows.count_kind("escalated")], expected_counts, "{rows:#?}");
            assert!(rows.list_notifications().iter().all(|text| text.contains(ERROR_TEXT)), "{rows:#?}");
        }
    }
}

#[test]
fn a_history_that_fails_around_a_successful_trial_is_rewound() {
    for status in [400, 500] {
        let context = TestContext::with_fake_system("");
        let agent = start_agent(&context, "api");
        agent.reject_conversation(build_error(status, ERROR_TEXT));

        watch_for(&context, 20);

        let audit = context.read_audit();
        let expected_actions = ["nudge", "respawn-trial", "respawn-reopen", "respawn-rewind"];
        assert!(audit.list_actions().ends_with(&expected_actions), "{audit:#?}");
        assert_eq!([audit.count_kind("recovered"), audit.count_kind("escalated")], [1, 0], "{audit:#?}");
        let trial_prompt = agent.wait_for_first_prompt(1);
        assert!(trial_prompt.contains("only tests whether the provider replies"), "{trial_prompt}");
        assert!(
            trial_prompt.trim_end().ends_with("_handoff.md") && !trial_prompt.contains(ERROR_TEXT),
            "{trial_prompt}"
        );
    }
}

#[test]
fn a_conversation_that_cannot_be_reopened_is_replaced_only_if_its_error_is_unlike_an_outage() {
    let context = TestContext::with_fake_system("");
    let [rejected, failing] = [("rejected", 400), ("failing", 500)].map(|(name, status)| {
        let agent =
            context.build_fake_client(name).screen_only().env("GENESIS_MANAGED", "1").env("AWS_PROFILE", name).start();
        agent.reject_conversation(build_error(status, ERROR_TEXT));
        agent
    });

    watch_for(&context, 20);

    let audit = context.read_audit();
    assert_eq!([rejected.list_launches().len(), failing.list_launches().len()], [2, 1], "{audit:#?}");
    assert!(audit.clone().filter_by_session("rejected").has_kind("recovered"), "{audit:#?}");
    assert!(audit.filter_by_session("failing").has_kind("escalated"));
}

#[test]
fn replies_that_each_end_in_an_error_are_no_recovery() {
    let context = TestContext::with_fake_system("");
    let agent = start_agent(&context, "api");
    let FakeAnswer::Fail(failure) = build_error(500, ERROR_TEXT) else { unreachable!() };
    agent.start_outage(FakeAnswer::FailAfterReply(failure), u32::MAX);

    watch_for(&context, 20);

    let audit = context.read_audit();
    assert_eq!([audit.count_kind("recovered"), audit.count_kind("escalated")], [0, 1], "{audit:#?}");
}

#[test]
fn a_prompt_of_the_user_keeps_the_trial_conversation() {
    let context = TestContext::with_fake_system(&format!("{IMMEDIATE_RETRIES}trial_settle = '1m'"));
    let agent = start_agent(&context, "api");
    agent.reject_conversation(build_error(400, ERROR_TEXT));
    context.tick_until("the trial has started", || agent.list_launches().len() == 2);

    agent.run_turn("Do something else", FakeAnswer::Done);
    watch_for(&context, 5);

    assert_eq!(agent.list_launches().len(), 2, "{}", context.format_diagnostics());
    assert_eq!(context.read_facts("api")["session.in_trial"], false);
}

/// `cargo test-slow` runs these.
mod slow {
    use super::*;

    #[test]
    #[ignore = "takes too long for the default tier"]
    fn ten_sessions_continue_in_their_own_conversations_after_two_hours_of_outage() {
        for status in [400, 503] {
            let context = TestContext::with_fake_system("");
            let agents = Vec::from_iter((0..10).map(|index| start_agent(&context, &format!("api-{index}"))));
            for agent in &agents {
                agent.start_outage(build_error(status, ERROR_TEXT), u32::MAX);
            }
            watch_for(&context, 120);
            assert_eq!(context.read_audit().count_kind("recovered"), 0);

            for agent in &agents {
                agent.end_outage();
            }
            watch_for(&context, 34);

            let audit = context.read_audit();
            assert_eq!([audit.count_kind("recovered"), audit.count_kind("escalated")], [10, 10], "{audit:#?}");
            for agent in &agents {
                assert_eq!(agent.get_conversation(), agent.list_launches()[0].conversation, "{status}: {audit:#?}");
            }
        }
    }

    #[test]
    #[ignore = "takes too long for the default tier"]
    fn a_kill_after_any_effect_of_a_trial_or_of_the_return_from_it_costs_no_conversation() {
        for launch_count_before_kill in [1, 2] {
            for effect_count in 1.. {
                let context = TestContext::with_fake_system(IMMEDIATE_RETRIES);
                let agent = start_agent(&context, "api");
                let retry_count = 1;
                agent.start_outage(build_error(400, ERROR_TEXT), retry_count);
                context.tick_until("the previous step has run", || {
                    context.read_audit().list_actions().len() == launch_count_before_kill
                });
                if launch_count_before_kill == 2 {
                    context.fake_system().advance_clock(std::time::Duration::from_secs(3));
                }

                let (_, was_killed) =
                    context.fake_system().run_genesis(&["tick"], Some(InjectedFault::Kill { effect_count }));
                context.tick_until_audited("api", "recovered");

                let label = format!("killed after {effect_count} effects\n{}", context.format_diagnostics());
                assert_eq!(agent.get_conversation(), agent.list_launches()[0].conversation, "{label}");
                assert!(!context.read_audit().has_kind("escalated"), "{label}");
                if !was_killed {
                    assert!(effect_count > 5, "the tick ran no respawn: {label}");
                    break;
                }
            }
        }
    }
}
