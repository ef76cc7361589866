//! The facts of the wall clock and of the fleet.

use jiff::civil::DateTime;

use crate::facts::{Fact, Facts, SignedDuration, Time, Weekday};

/// The facts that are the same for every session.
#[derive(Clone, Copy)]
pub struct FleetFacts {
    pub now: Time,
    pub utc_offset: SignedDuration,
    pub session_count: u32,
}

impl FleetFacts {
    pub fn fill_facts(&self, facts: &mut Facts) {
        let wall_time = to_wall_time(self.now, self.utc_offset);
        facts.set_if_unknown(Fact::FleetSessions, self.session_count);
        facts.set_if_unknown(Fact::Now, self.now);
        facts.set_if_unknown(Fact::Hour, f64::from(wall_time.hour()));
        facts.set_if_unknown(Fact::Minute, f64::from(wall_time.minute()));
        facts.set_if_unknown(Fact::Day, f64::from(wall_time.day()));
        facts.set_if_unknown(Fact::Month, f64::from(wall_time.month()));
        facts.set_if_unknown(Fact::Weekday, Weekday::from(wall_time.weekday()));
    }
}

pub fn to_wall_time(now: Time, utc_offset: SignedDuration) -> DateTime {
    jiff::tz::Offset::UTC.to_datetime(now).saturating_add(utc_offset)
}
