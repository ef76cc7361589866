//! A session whose respawn is blocked by a veto.

use jiff::SignedDuration;

use super::{FakeAnswer, FakeClient, FakeCommand, TestContext, build_session_rule};

/// The session `a`, whose respawn is blocked by a veto.
pub struct VetoedSession<'a> {
    pub agent: FakeClient<'a>,
    /// For the `provider` veto, a second agent that has hit a usage limit on the same account.
    pub limited_agent: Option<FakeClient<'a>>,
}

impl<'a> VetoedSession<'a> {
    pub fn new(veto: &str, context: &'a TestContext) -> Self {
        context.write_rules("restart", &build_session_rule("restart", &["a", "b"], &["respawn-fresh"]));
        let start_agent = |name| context.build_fake_client(name).env("ANTHROPIC_API_KEY", "made-up").start();
        let vetoed = VetoedSession {
            agent: start_agent("a"),
            limited_agent: (veto == "provider").then(|| start_agent("limited")),
        };
        match &vetoed.limited_agent {
            Some(limited) => limited
                .run_turn("Go on", FakeAnswer::new_usage_limit_error(context.now() + SignedDuration::from_hours(3))),
            None => vetoed.agent.run_turn("Go on", FakeAnswer::Busy),
        }
        vetoed
    }

    pub fn lift_veto(&self) {
        match &self.limited_agent {
            Some(limited) => limited.run_successful_turn(),
            None => self.agent.run_command(FakeCommand::FinishTurn(FakeAnswer::Done)),
        }
    }
}
