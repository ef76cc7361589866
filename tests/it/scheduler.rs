//! Tests when the driver runs its passes, on the virtual clock.

use std::time::Duration;

use genesis::driver::{PassSchedule, SchedulerExit};
use genesis::engine::PassScope;
use genesis::facts::SignedDuration;
use jiff::Timestamp;

use crate::support::TestContext;

/// Fires 20 seconds after the agent has become idle, and again 7 seconds later.
const TIMED_RULE: &str = "[rule.timed]\nwhen = 'session.state_for >= 20s'\nstage = 'live'\n\
                          do = ['flush']\nthen = [{ after = '7s', do = ['backup'] }]";

fn build_watch_schedule(interval: Option<SignedDuration>) -> PassSchedule {
    PassSchedule::Watch { interval, adjacent_pane: None }
}

/// Returns the whole seconds from `started_at` to each `acted` row.
fn list_action_seconds(context: &TestContext, started_at: Timestamp) -> Vec<i64> {
    let rows = context.read_audit().filter_by_kind("acted").0;
    let times = rows.iter().map(|row| row["ts"].as_str().unwrap().parse::<Timestamp>().unwrap());
    times.map(|time| time.duration_since(started_at).as_secs()).collect()
}

#[test]
fn idle_watch_runs_only_its_regular_passes() {
    let context = TestContext::with_fake_system("");
    context.build_fake_client("api").start().run_successful_turn();

    let (pass_times, _) = context.fake_system().run_schedule(&build_watch_schedule(None), Duration::from_mins(2));

    let pass_seconds = Vec::from_iter(pass_times.iter().map(Duration::as_secs));
    assert_eq!(pass_seconds, Vec::from_iter((0..=120).step_by(5)));
}

#[test]
fn watch_acts_when_a_pause_expires_without_waiting_for_its_interval() {
    let context = TestContext::with_fake_system(
        "[rule.idle]\nwhen = 'session.state == \"idle\"'\nstage = 'live'\ndo = ['nudge']",
    );
    context.build_fake_client("api").start().run_successful_turn();
    context.run_genesis(&["pause", "--for", "10s"]).assert_success();
    let started_at = context.now();

    context
        .fake_system()
        .run_schedule(&build_watch_schedule(Some(SignedDuration::from_mins(5))), Duration::from_mins(1));

    // The pause started shortly before `started_at`, and the step takes a moment.
    std::assert_matches!(list_action_seconds(&context, started_at)[..], [9..=11, ..]);
}

#[test]
fn watch_acts_at_each_deadline_without_waiting_for_its_interval() {
    let context = TestContext::with_fake_system(TIMED_RULE);
    context.build_fake_client("api").start().run_successful_turn();
    let started_at = context.now();
    let schedule = build_watch_schedule(Some(SignedDuration::from_mins(5)));

    let (pass_times, _) = context.fake_system().run_schedule(&schedule, Duration::from_mins(1));

    assert_eq!(list_action_seconds(&context, started_at), [20, 27]);
    // Each change is followed by one pass, which computes the next deadline.
    assert_eq!(Vec::from_iter(pass_times.iter().map(Duration::as_secs)), [0, 20, 21, 27, 28, 328]);
}

#[test]
fn attend_exits_without_pending_work_and_returns_the_deadline() {
    let context = TestContext::with_fake_system(TIMED_RULE);
    context.build_fake_client("api").start().run_successful_turn();
    let started_at = context.now();

    let (pass_times, exit) =
        context.fake_system().run_schedule(&PassSchedule::Attend(PassScope::All), Duration::from_mins(1));

    let SchedulerExit::Finished { deadline: Some(deadline) } = exit else { panic!("attend returned no deadline") };
    assert_eq!(deadline.duration_since(started_at).as_secs(), 20);
    assert!(pass_times.iter().all(|time| time.as_secs() < 2), "{pass_times:?}");
}
