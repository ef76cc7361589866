//! How a value changes when time passes and nothing else happens.

use super::{ErrorClass, Fact, Facts, SignedDuration};

/// A value that changes linearly for some time. Durations and times are measured in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    /// The change per second.
    pub rate: f64,
    /// The number of seconds for which `rate` applies. It may be infinite.
    pub valid_seconds: f64,
}

impl Trend {
    pub const CONSTANT: Trend = Trend { rate: 0.0, valid_seconds: f64::INFINITY };
    /// The trend of an age, and of the current time.
    pub const ELAPSING: Trend = Trend { rate: 1.0, ..Trend::CONSTANT };

    /// Returns this trend, ending after `seconds` at the latest.
    pub fn with_limit(self, seconds: f64) -> Trend {
        Trend { valid_seconds: self.valid_seconds.min(seconds), ..self }
    }

    /// Returns `valid_seconds`, rounded to a millisecond, or `None` if it is infinite.
    pub fn to_valid_duration(self) -> Option<SignedDuration> {
        const MAX_MILLISECONDS: f64 = 1e13;
        let milliseconds = (self.valid_seconds * 1e3).round();
        (milliseconds < MAX_MILLISECONDS).then(|| SignedDuration::from_millis(milliseconds as i64))
    }
}

impl Fact {
    /// The durations that count from an event.
    pub(super) const AGES: [Fact; 6] =
        [Fact::Age, Fact::StateFor, Fact::QuietFor, Fact::ErrorAge, Fact::HandoffAge, Fact::NoticeAge];
}

impl Facts {
    /// Returns how `fact` changes with time alone. Facts that only an observation updates count as constant, and so
    /// does `session.cost_per_hour`, which is not linear.
    pub fn get_trend(&self, fact: Fact) -> Trend {
        let constant_until = |seconds: Option<f64>| Trend::CONSTANT.with_limit(seconds.unwrap_or(f64::INFINITY));
        match fact {
            _ if !self[fact].is_known() => Trend::CONSTANT,
            _ if Fact::AGES.contains(&fact) => Trend::ELAPSING,
            Fact::Now => Trend::ELAPSING,
            Fact::ResetsIn => Trend { rate: -1.0, ..Trend::CONSTANT },
            Fact::FailingFor if self.is_failing() => Trend::ELAPSING,
            Fact::Minute => constant_until(self.get_seconds_to_next_minute()),
            // These change only on the hour, also when the UTC offset does.
            Fact::Hour | Fact::Weekday | Fact::Day | Fact::Month => constant_until(self.get_seconds_to_next_hour()),
            Fact::FiveHourUsed => constant_until(self.get_seconds_until(Fact::FiveHourResetsAt)),
            Fact::SevenDayUsed => constant_until(self.get_seconds_until(Fact::SevenDayResetsAt)),
            _ => Trend::CONSTANT,
        }
    }

    fn is_failing(&self) -> bool {
        let has_error =
            self[Fact::ErrorClass].parse_variant().is_some_and(|class: ErrorClass| class != ErrorClass::None);
        has_error || !self.has_value(Fact::FailingFor, SignedDuration::ZERO)
    }

    fn get_seconds_to_next_minute(&self) -> Option<f64> {
        Some((60_000 - self[Fact::Now].as_time()?.as_millisecond().rem_euclid(60_000)) as f64 / 1e3)
    }

    fn get_seconds_to_next_hour(&self) -> Option<f64> {
        Some((59.0 - self[Fact::Minute].as_number()?) * 60.0 + self.get_seconds_to_next_minute()?)
    }

    /// Returns `None` unless the time `fact` is in the future.
    fn get_seconds_until(&self, fact: Fact) -> Option<f64> {
        let remaining = self[fact].as_time()?.duration_since(self[Fact::Now].as_time()?);
        remaining.is_positive().then(|| remaining.as_secs_f64())
    }
}
