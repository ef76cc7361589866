//! A session's cost per hour, and the latest reading of each of its subscription's quotas.

use serde::{Deserialize, Serialize};

use crate::facts::{Fact, Facts, QuotaWindow, SignedDuration, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SpendingTracker {
    /// The start time and cost of the current period and of the previous one.
    periods: Option<[(Time, f64); 2]>,
    /// The length of a period.
    #[serde(rename = "seconds")]
    period_seconds: i64,
    /// The used percentage and reset time in each window of `QuotaWindow::ALL`.
    #[serde(rename = "limits")]
    quotas: [Option<(f64, Option<Time>)>; QuotaWindow::ALL.len()],
}

impl SpendingTracker {
    pub fn is_empty(&self) -> bool {
        *self == SpendingTracker::default()
    }

    pub fn add_cost(&mut self, dollars: f64, period: SignedDuration, now: Time) {
        self.period_seconds = period.as_secs().max(1);
        let [current, previous] = self.get_periods(now);
        self.periods = Some([(current.0, current.1 + dollars), previous]);
    }

    fn get_periods(&self, now: Time) -> [(Time, f64); 2] {
        let length = SignedDuration::from_secs(self.period_seconds);
        match self.periods {
            Some(both @ [(started_at, _), _]) if (SignedDuration::ZERO..length).contains(&(now - started_at)) => both,
            Some([last @ (started_at, _), _]) if (length..length * 2).contains(&(now - started_at)) => {
                [(started_at + length, 0.0), last]
            }
            _ => [(now, 0.0); 2],
        }
    }

    /// Retains each quota that `metrics` reports. The others keep their previous reading.
    pub fn update_quotas(&mut self, metrics: &Facts) {
        for (quota, window) in self.quotas.iter_mut().zip(QuotaWindow::ALL) {
            let (used_fact, resets_at_fact) = window.get_facts();
            if let Some(used) = metrics[used_fact].as_number() {
                *quota = Some((used, metrics[resets_at_fact].as_time()));
            }
        }
    }

    pub fn fill_facts(&self, facts: &mut Facts, now: Time) {
        if self.periods.is_some() {
            let [(_, current_cost), (started_at, previous_cost)] = self.get_periods(now);
            let hours = (now - started_at).as_secs().max(self.period_seconds) as f64 / 3600.0;
            facts.set_if_unknown(Fact::CostPerHour, (100.0 * (current_cost + previous_cost) / hours).round() / 100.0);
        }
        for (quota, window) in self.quotas.iter().zip(QuotaWindow::ALL) {
            let Some((used, resets_at)) = *quota else { continue };
            let (used_fact, resets_at_fact) = window.get_facts();
            let has_reset = resets_at.is_some_and(|resets_at| resets_at <= now);
            facts.set_if_unknown(used_fact, if has_reset { 0.0 } else { used });
            facts.set_if_unknown(resets_at_fact, resets_at);
        }
    }
}
