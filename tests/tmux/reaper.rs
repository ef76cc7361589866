//! The built-in `reaper` rule and `genesis may-reap`.

use crate::support::rules::{LIVE_REAPER_RULES, LOW_MEMORY_RULES};
use crate::support::{FakeAnswer, TestContext};

#[test]
fn agent_under_a_shell_is_not_reaped_because_the_shell_would_continue() {
    let context = TestContext::with_rules(&[LOW_MEMORY_RULES, LIVE_REAPER_RULES].concat());
    let agent = context.build_fake_client("api").start_in_shell("claude; touch deployed");
    agent.run_turn("Make the tea", FakeAnswer::Done);

    context.run_tick();

    agent.assert_untouched();
}
