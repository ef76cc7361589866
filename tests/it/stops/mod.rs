//! No stop is silent: an agent works again, has finished, or its user is told what it needs.

mod errors;
mod generated;
mod replies;
mod reports;

use std::time::Duration;

use genesis::driver::PassSchedule;
use genesis::facts::SignedDuration;
use serde_json::json;

use crate::support::{FakeAnswer, FakeClient, TestContext};

/// Makes the sessions whose name starts with `auto` autonomous. The fake system cannot run `up`.
const AUTONOMY_RULES: &str = "[let]\nis_autonomous = 'session.name matches \"^auto\"'\n";

/// Starts a managed agent that has completed one turn.
fn start_agent<'a>(context: &'a TestContext, name: &str) -> FakeClient<'a> {
    let agent = context.build_fake_client(name).env("GENESIS_MANAGED", "1").start();
    agent.run_successful_turn();
    agent
}

fn build_error(status: u16, text: &str) -> FakeAnswer {
    FakeAnswer::new_error(&format!("API Error: {status} {text}"), json!({"error": "unknown", "apiErrorStatus": status}))
}

/// Runs `watch` for at least `minutes` on the virtual clock. A pass runs at each deadline, and every two minutes.
fn watch_for(context: &TestContext, minutes: u64) {
    let schedule = PassSchedule::Watch { interval: Some(SignedDuration::from_mins(2)), adjacent_pane: None };
    context.fake_system().run_schedule(&schedule, Duration::from_mins(minutes));
}
