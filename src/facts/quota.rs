//! The time windows of a subscription's usage limits, and the facts that describe each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Fact;

/// The time window of a subscription's usage limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum QuotaWindow {
    #[serde(rename = "5h")]
    FiveHours,
    #[serde(rename = "7d")]
    SevenDays,
}

impl QuotaWindow {
    /// A session's readings are stored in this order.
    pub const ALL: [QuotaWindow; 2] = [QuotaWindow::FiveHours, QuotaWindow::SevenDays];

    /// Returns the facts of the used percentage and of the reset time.
    pub fn get_facts(self) -> (Fact, Fact) {
        match self {
            QuotaWindow::FiveHours => (Fact::FiveHourUsed, Fact::FiveHourResetsAt),
            QuotaWindow::SevenDays => (Fact::SevenDayUsed, Fact::SevenDayResetsAt),
        }
    }
}
