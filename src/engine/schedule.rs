//! Finds the rules whose schedule is due.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::context::DecideContext;
use super::{DecisionTrigger, FleetState, PassScope};
use crate::derive::to_wall_time;
use crate::facts::{RuleId, SignedDuration, Time};
use crate::rules::CronSchedule;

/// A wall clock that goes back by more than this was set manually, and not by daylight saving time.
const MAX_DST_SHIFT: SignedDuration = SignedDuration::from_hours(3);

/// The time up to which schedules have been evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ScheduleCursor {
    #[serde(rename = "at")]
    evaluated_at: Time,
    /// The latest wall-clock time that was seen.
    #[serde(rename = "furthest")]
    max_wall_time: DateTime,
}

/// Returns the ids of the rules whose schedule has fired since the last full pass. As with cron, times missed during
/// sleep are skipped.
pub(crate) fn find_due_rules(ctx: DecideContext<'_>, fleet: &mut FleetState) -> Vec<RuleId> {
    let DecideContext { rules, trigger: DecisionTrigger::Tick { scope: PassScope::All, .. }, now, .. } = ctx else {
        return Vec::new();
    };
    let wall_time = to_wall_time(now, ctx.input.utc_offset);
    let last = fleet.schedule_cursor.filter(|last| {
        now - last.evaluated_at <= rules.settings.max_gap
            && last.max_wall_time.duration_since(wall_time) <= MAX_DST_SHIFT
    });
    // Without a previous pass, the current minute counts.
    let interval_start = wall_time
        - last.map_or(SignedDuration::from_secs(i64::from(wall_time.second()) + 1), |last| now - last.evaluated_at);
    let fixed_time_start = last.map_or(interval_start, |last| last.max_wall_time);
    fleet.schedule_cursor = Some(ScheduleCursor {
        evaluated_at: last.map_or(now, |last| now.max(last.evaluated_at)),
        max_wall_time: wall_time.max(fixed_time_start),
    });

    let is_due = |schedule: &CronSchedule| {
        schedule
            .find_next_after(if schedule.is_at_fixed_times { fixed_time_start } else { interval_start })
            .is_some_and(|next| next <= wall_time)
    };
    let due_rules = rules.rules.iter().filter(|(_, rule)| rule.schedule.as_ref().is_some_and(is_due));
    due_rules.map(|(id, _)| id.clone()).collect()
}
