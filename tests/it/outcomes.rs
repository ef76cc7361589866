//! `log`, `rollout`, `metrics`, `status` and the digest agree on what is recovered and what is finished.

use crate::support::outcomes::count_recoveries;
use crate::support::rules::IMMEDIATE_WORK_RULES;
use crate::support::{FakeAnswer, TestContext};

#[test]
fn a_reply_after_an_error_is_a_recovery_in_every_report() {
    let context = TestContext::with_fake_system(IMMEDIATE_WORK_RULES);
    context.build_fake_client("api").start().run_turn("Port the parser", FakeAnswer::new_overloaded_error());
    context.tick_until_audited("api", "recovered");
    assert_eq!(count_recoveries(&context, "transient"), [1; 4]);
}
