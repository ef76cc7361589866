//! Selects a permission mode, and checks it after a restart.

use super::{FakeClient, TestContext};

/// Cycles from the default mode to plan mode.
pub fn select_plan_mode(context: &TestContext, agent: &FakeClient) {
    for footer in ["accept edits on", "plan mode on"] {
        agent.press_key("BTab");
        context.wait_until("the mode has changed", || agent.capture_screen().contains(footer));
    }
}
