//! Deals out random stops, and checks the outcome of each after a bounded virtual time.
//!
//! `STOP_SEEDS=FIRST..END` selects other seeds.

use fastrand::Rng;
use strum::VariantArray;

use super::{AUTONOMY_RULES, build_error, watch_for};
use crate::support::random_text::generate_words;
use crate::support::{FakeAnswer, FakeClient, FakeCommand, TestContext};

/// The slowest notification is that of a blocked step, after `held_too_long`. A hang takes as long.
const TIME_BOUND_MINUTES: u64 = 36;

#[derive(Clone, Copy, Debug, VariantArray)]
enum Stop {
    PassingError,
    HistoryError,
    LastingError,
    Refusal,
    Dialog,
    UnreadableScreen,
    ErrorUnderUnreadableScreen,
    Silence,
    Announcement,
    Question,
    Completion,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// genesis has intervened, and the work has finished.
    Recovered,
    /// The work has finished, and genesis has typed nothing.
    Finished,
    /// The user has a notification with this text. If the flag is false, genesis has typed nothing.
    Notified(String, bool),
}

struct StoppedSession<'a> {
    name: String,
    agent: FakeClient<'a>,
    expected: Outcome,
}

fn start_stopped_session<'a>(context: &'a TestContext, stop: Stop, random: &mut Rng) -> StoppedSession<'a> {
    let is_autonomous = random.bool();
    let name = format!("{}-{stop:?}", if is_autonomous { "auto" } else { "manual" });
    let words = generate_words(random, 4);
    let status = random.choice([400, 404, 409, 422, 500, 502]).unwrap();
    // Without a transcript, a conversation cannot be reopened, so only an error that is unlike an outage replaces it.
    let is_screen_only = match stop {
        Stop::UnreadableScreen => true,
        Stop::ErrorUnderUnreadableScreen => false,
        Stop::HistoryError => status < 500 && random.bool(),
        _ => random.bool(),
    };
    let account = if matches!(stop, Stop::Refusal | Stop::PassingError) { "shared" } else { &name };
    let builder = context.build_fake_client(&name).env("GENESIS_MANAGED", "1").env("AWS_PROFILE", account);
    let agent = if is_screen_only { builder.screen_only() } else { builder }.start();
    agent.run_successful_turn();
    let error = build_error(status, &words);
    let reply = |text: String| agent.run_turn("Go on", FakeAnswer::Reply(text));
    let show_random_rows = || agent.run_command(FakeCommand::ShowRows(words.split(' ').map(String::from).collect()));
    let expected = match stop {
        Stop::PassingError => {
            agent.start_outage(error, random.u32(..3));
            Outcome::Recovered
        }
        Stop::HistoryError => {
            agent.reject_conversation(error);
            Outcome::Recovered
        }
        Stop::LastingError => {
            agent.start_outage(error, u32::MAX);
            Outcome::Notified(words, true)
        }
        Stop::Refusal => {
            agent.start_outage(build_error(random.choice([401, 402]).unwrap(), &words), u32::MAX);
            Outcome::Notified(words, false)
        }
        Stop::Dialog => {
            agent.run_command(FakeCommand::ShowMenu(vec![words.clone(), generate_words(random, 2)]));
            Outcome::Notified(words, false)
        }
        Stop::UnreadableScreen => {
            show_random_rows();
            Outcome::Notified("cannot read".into(), false)
        }
        Stop::ErrorUnderUnreadableScreen => {
            agent.start_outage(error, 0);
            show_random_rows();
            Outcome::Notified(words, false)
        }
        Stop::Silence => {
            agent.run_turn("Go on", FakeAnswer::Busy);
            Outcome::Recovered
        }
        Stop::Announcement => {
            reply(format!("Next I will {words}."));
            if is_autonomous { Outcome::Recovered } else { Outcome::Finished }
        }
        Stop::Question => {
            reply(format!("Which is right, {words}?"));
            Outcome::Notified(words, false)
        }
        Stop::Completion => {
            reply(format!("The {words} passes."));
            Outcome::Finished
        }
    };
    StoppedSession { name, agent, expected }
}

fn assert_no_silent_stop(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let context = TestContext::with_fake_system(AUTONOMY_RULES);
    let sessions =
        Vec::from_iter(Stop::VARIANTS.iter().map(|stop| start_stopped_session(&context, *stop, &mut random)));

    watch_for(&context, TIME_BOUND_MINUTES);

    let audit = context.read_audit();
    let status = context.run_genesis(&["status", "--json"]).assert_success().parse_json();
    for StoppedSession { name, agent, expected } in &sessions {
        let rows = audit.clone().filter_by_session(name);
        let label = format!("seed {seed}, {name}, {expected:?}: {rows:#?}\n{}", agent.capture_screen());
        let entry = status["sessions"].as_array().unwrap().iter().find(|entry| entry["name"] == **name).unwrap();
        if let Outcome::Notified(text, _) = expected {
            assert!(rows.list_notifications().iter().any(|detail| detail.contains(text)), "{label}");
        } else {
            assert_eq!(entry["facts"]["session.last_reply"] == "Done.", *expected == Outcome::Recovered, "{label}");
            assert_eq!(entry["needs_person"], false, "{label}");
        }
        if matches!(expected, Outcome::Finished | Outcome::Notified(_, false)) {
            agent.assert_untouched();
        }
    }
}

#[test]
fn every_random_stop_is_recovered_finished_or_notified() {
    let range = std::env::var("STOP_SEEDS").unwrap_or("0..3".into());
    let (first, end) = range.split_once("..").expect("STOP_SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert_no_silent_stop(seed);
    }
}
