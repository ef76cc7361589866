//! Rule schedules in crontab syntax, evaluated by the `cron` crate.
//!
//! The crate has its own dialect: it has a field for seconds, numbers the weekdays from 1, requires both day fields to
//! match, and rejects ranges and steps that crontab accepts, such as `SAT-SUN` and `*/60`. This module translates.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::str::FromStr;

use chrono::Utc;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// The name and the valid values of one crontab field.
#[derive(PartialEq)]
struct CrontabField {
    name: &'static str,
    min: u32,
    max: u32,
    /// The names of the values, starting at `min`.
    value_names: &'static [&'static str],
}

const MINUTE: CrontabField = CrontabField { name: "minute", min: 0, max: 59, value_names: &[] };
const HOUR: CrontabField = CrontabField { name: "hour", min: 0, max: 23, value_names: &[] };
const DAY: CrontabField = CrontabField { name: "day", min: 1, max: 31, value_names: &[] };
const MONTH: CrontabField = CrontabField {
    name: "month",
    min: 1,
    max: 12,
    value_names: &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"],
};
/// Both 0 and 7 are Sunday.
const WEEKDAY: CrontabField =
    CrontabField { name: "weekday", min: 0, max: 7, value_names: &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"] };

/// A set of wall-clock times. It has no time zone: the engine accounts for daylight saving.
#[derive(Debug)]
pub struct CronSchedule {
    /// A time is scheduled if any of these includes it. There are two if both day fields are restricted.
    alternatives: Vec<cron::Schedule>,
    /// Whether the minute and the hour are fixed. Such a schedule runs once in an hour that daylight saving repeats.
    pub is_at_fixed_times: bool,
}

impl FromStr for CronSchedule {
    type Err = String;

    fn from_str(expression: &str) -> Result<Self, String> {
        let fields: Vec<&str> = expand_shortcut(expression)?.split_whitespace().collect();
        let [minute, hour, day, month, weekday] = fields[..] else {
            return Err(format!("expected 5 fields in the schedule, found {}", fields.len()));
        };
        let minutes = MINUTE.translate_list(minute)?;
        let hours = HOUR.translate_list(hour)?;
        let days = DAY.translate_list(day)?;
        let months = MONTH.translate_list(month)?;
        let weekdays = WEEKDAY.translate_list(weekday)?;
        let build_schedule = |days: &str, weekdays: &str| {
            cron::Schedule::try_from(format!("0 {minutes} {hours} {days} {months} {weekdays}"))
                .map_err(|error| error.to_string())
        };

        // As in crontab, a field that starts with `*` counts as unrestricted, even if it has a step.
        let is_restricted = |field: &str| !field.starts_with('*');
        let alternatives = if is_restricted(day) && is_restricted(weekday) {
            vec![build_schedule(&days, "*")?, build_schedule("*", &weekdays)?]
        } else {
            vec![build_schedule(&days, &weekdays)?]
        };
        Ok(CronSchedule { alternatives, is_at_fixed_times: is_restricted(minute) && is_restricted(hour) })
    }
}

impl CronSchedule {
    /// Returns whether the minute that contains `time` is scheduled.
    pub fn matches_minute(&self, time: DateTime) -> bool {
        let minute_start = to_chrono(time.date().at(time.hour(), time.minute(), 0, 0));
        minute_start.is_some_and(|start| self.alternatives.iter().any(|schedule| schedule.includes(start)))
    }

    /// Returns the first scheduled time after `time`, or `None` if there is none up to the year 2100.
    pub fn find_next_after(&self, time: DateTime) -> Option<DateTime> {
        let time = to_chrono(time)?;
        let next = self.alternatives.iter().filter_map(|schedule| schedule.after(&time).next()).min()?;
        Some(Offset::UTC.to_datetime(jiff::Timestamp::from_second(next.timestamp()).ok()?))
    }
}

/// Represents the wall-clock `time` as UTC, so that the `cron` crate applies no daylight-saving rule of its own.
fn to_chrono(time: DateTime) -> Option<chrono::DateTime<Utc>> {
    chrono::DateTime::from_timestamp(Offset::UTC.to_timestamp(time).ok()?.as_second(), 0)
}

/// Returns the five fields of an `@` shortcut, and any other `expression` unchanged.
fn expand_shortcut(expression: &str) -> Result<&str, String> {
    match expression.trim().to_lowercase().as_str() {
        "@hourly" => Ok("0 * * * *"),
        "@daily" | "@midnight" => Ok("0 0 * * *"),
        "@weekly" => Ok("0 0 * * 0"),
        "@monthly" => Ok("0 0 1 * *"),
        "@yearly" | "@annually" => Ok("0 0 1 1 *"),
        shortcut if shortcut.starts_with('@') => Err(format!("unsupported schedule shortcut `{shortcut}`")),
        _ => Ok(expression),
    }
}

impl CrontabField {
    /// Translates the comma-separated crontab `list` to a list of the `cron` crate's ordinals.
    fn translate_list(&self, list: &str) -> Result<String, String> {
        let mut ordinals = BTreeSet::new();
        for item in list.split(',') {
            let Some(values) = self.expand_item(item) else {
                let CrontabField { name, min, max, .. } = self;
                return Err(format!("the {name} `{item}` is not a number or an ascending range from {min} to {max}"));
            };
            ordinals.extend(values.map(|value| if *self == WEEKDAY { value % 7 + 1 } else { value }));
        }
        Ok(ordinals.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }

    /// Returns the values of `*`, `A` or `A-B`, each with an optional `/STEP`. `A/STEP` ends at `max`.
    fn expand_item(&self, item: &str) -> Option<impl Iterator<Item = u32>> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step.parse::<NonZeroUsize>().ok()?.get())),
            None => (item, None),
        };
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => self.order_range(self.parse_value(first)?, self.parse_value(last)?)?,
            None if range == "*" => (self.min, self.max),
            None => {
                let first = self.parse_value(range)?;
                (first, if step.is_some() { self.max } else { first })
            }
        };
        Some((first..=last).step_by(step.unwrap_or(1)))
    }

    /// Returns the bounds of an ascending range. Sunday is renumbered only if the range would otherwise descend.
    fn order_range(&self, first: u32, last: u32) -> Option<(u32, u32)> {
        match (first, last) {
            _ if first <= last => Some((first, last)),
            (7, _) if *self == WEEKDAY => Some((0, last)),
            (_, 0) if *self == WEEKDAY => Some((first, 7)),
            _ => None,
        }
    }

    fn parse_value(&self, text: &str) -> Option<u32> {
        let named_value = (self.min..).zip(self.value_names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        let value = named_value.map(|(value, _)| value).or_else(|| text.parse().ok())?;
        (self.min..=self.max).contains(&value).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;
    use jiff::civil::date;
    use proptest::collection::btree_set;

    use super::*;

    /// Noon on Friday 1 January 2027.
    const START: DateTime = date(2027, 1, 1).at(12, 0, 0, 0);

    fn format_next_times(expression: &str, count: usize) -> String {
        let schedule: CronSchedule = expression.parse().unwrap();
        let times = std::iter::successors(schedule.find_next_after(START), |time| schedule.find_next_after(*time));
        times.take(count).map(|time| time.strftime("%a %-d %-H:%M").to_string()).collect::<Vec<_>>().join(", ")
    }

    /// Returns the weekdays that `field` selects, with Sunday as 0.
    fn list_weekdays(field: &str) -> Vec<i8> {
        let schedule: CronSchedule = format!("0 3 * * {field}").parse().unwrap();
        (0..7).filter(|weekday| schedule.matches_minute(date(2027, 1, 3 + weekday).at(3, 0, 59, 0))).collect()
    }

    #[test]
    fn expressions_have_their_crontab_meaning() {
        for (expression, expected) in [
            ("0 3 * * 1-5", "Mon 4 3:00, Tue 5 3:00, Wed 6 3:00, Thu 7 3:00, Fri 8 3:00, Mon 11 3:00"),
            ("0 3 * * 0", "Sun 3 3:00, Sun 10 3:00"),
            ("0 3 * * 7", "Sun 3 3:00, Sun 10 3:00"),
            ("0 3 * * SUN-SUN", "Sun 3 3:00, Sun 10 3:00"),
            ("0 3 * * 5-7", "Sat 2 3:00, Sun 3 3:00, Fri 8 3:00"),
            ("0 3 * jan sat-SUN", "Sat 2 3:00, Sun 3 3:00, Sat 9 3:00"),
            ("0 0 5 * MON", "Mon 4 0:00, Tue 5 0:00, Mon 11 0:00"),
            ("0 0 */2 * MON", "Mon 11 0:00, Mon 25 0:00"),
            ("0 0 * * */3", "Sat 2 0:00, Sun 3 0:00, Wed 6 0:00"),
            ("*/25 12,14 * * *", "Fri 1 12:25, Fri 1 12:50, Fri 1 14:00"),
            ("*/60 */24 * * *", "Sat 2 0:00, Sun 3 0:00"),
            ("50/5 12 * * *", "Fri 1 12:50, Fri 1 12:55, Sat 2 12:50"),
            ("0 0 1 2-MAR,OCT/2 *", "Mon 1 0:00, Mon 1 0:00, Fri 1 0:00, Wed 1 0:00"),
            ("0 0 29 2 *", "Tue 29 0:00, Sun 29 0:00"),
            ("@hourly", "Fri 1 13:00, Fri 1 14:00"),
            ("@daily", "Sat 2 0:00, Sun 3 0:00"),
            (" @Midnight ", "Sat 2 0:00, Sun 3 0:00"),
            ("@weekly", "Sun 3 0:00, Sun 10 0:00"),
            ("@monthly", "Mon 1 0:00, Mon 1 0:00, Thu 1 0:00"),
            ("@yearly", "Sat 1 0:00, Mon 1 0:00"),
            ("@annually", "Sat 1 0:00, Mon 1 0:00"),
        ] {
            assert_eq!(format_next_times(expression, expected.split(',').count()), expected, "{expression}");
        }
        assert_eq!(format_next_times("0 0 30 2 *", 1), "");
    }

    #[test]
    fn weekday_range_selects_the_same_days_by_name_and_by_number() {
        let names = WEEKDAY.value_names;
        for first in 0..7 {
            for last in first..7 {
                let expected: Vec<i8> = (first as i8..=last as i8).collect();
                for start in [names[first].to_owned(), first.to_string()] {
                    for end in [names[last].to_owned(), last.to_string()] {
                        assert_eq!(list_weekdays(&format!("{start}-{end}")), expected, "{start}-{end}");
                    }
                }
            }
        }
    }

    #[test]
    fn sunday_can_start_or_end_a_range() {
        for field in ["7-7", "7-0", "7-SUN", "SUN-SUN/2"] {
            assert_eq!(list_weekdays(field), [0], "{field}");
        }
        for field in ["FRI-SUN", "FRI-7", "5-0", "5-SUN"] {
            assert_eq!(list_weekdays(field), [0, 5, 6], "{field}");
        }
        assert_eq!(list_weekdays("7-TUE"), [0, 1, 2]);
        assert_eq!(list_weekdays("MON-SUN/2"), [0, 1, 3, 5]);
        assert_eq!(list_weekdays("0-7"), [0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn parse_error_names_the_invalid_field() {
        for (expression, expected) in [
            ("0 0 3 * * *", "found 6"),
            ("60 * * * *", "the minute `60`"),
            ("*/0 * * * *", "the minute `*/0`"),
            ("1, * * * *", "the minute ``"),
            ("0 22-6 * * *", "the hour `22-6`"),
            ("0 7-0 * * *", "the hour `7-0`"),
            ("0 0 ? * *", "the day `?`"),
            ("0 0 * 0 *", "the month `0`"),
            ("0 0 * * MOM", "the weekday `MOM`"),
            ("0 0 * * FRI-MON", "the weekday `FRI-MON`"),
            ("0 0 * * 8", "the weekday `8`"),
            ("@reboot", "unsupported schedule shortcut `@reboot`"),
        ] {
            let error = expression.parse::<CronSchedule>().unwrap_err();
            assert!(error.contains(expected), "{expression}: {error}");
        }
    }

    /// An empty set is formatted as `*`.
    fn format_field(values: &BTreeSet<i8>) -> String {
        if values.is_empty() { "*".into() } else { values.iter().map(i8::to_string).collect::<Vec<_>>().join(",") }
    }

    proptest::proptest! {
        #[test]
        fn next_time_equals_that_of_an_exhaustive_search(
            minutes in btree_set(0..60_i8, 0..3),
            hours in btree_set(0..24_i8, 0..3),
            days in btree_set(1..32_i8, 0..3),
            months in btree_set(1..13_i8, 0..3),
            weekdays in btree_set(0..8_i8, 0..3),
            offset_seconds in 0..4 * 366 * 86_400_i64,
        ) {
            let expression = [&minutes, &hours, &days, &months, &weekdays].map(format_field).join(" ");
            let start = START + offset_seconds.seconds();
            let allows = |values: &BTreeSet<i8>, value| values.is_empty() || values.contains(&value);
            let mut dates = start.date().series(1.day()).take(5 * 366).filter(|date| {
                let is_day = days.contains(&date.day());
                let is_weekday = weekdays.iter().any(|weekday| weekday % 7 == date.weekday().to_sunday_zero_offset());
                allows(&months, date.month()) && (is_day || is_weekday || (days.is_empty() && weekdays.is_empty()))
            });
            let expected = dates.find_map(|date| {
                let mut times = (0..24).flat_map(|hour| (0..60).map(move |minute| date.at(hour, minute, 0, 0)));
                times.find(|time| *time > start && allows(&hours, time.hour()) && allows(&minutes, time.minute()))
            });

            let schedule: CronSchedule = expression.parse().unwrap();
            assert_eq!(schedule.find_next_after(start), expected, "`{expression}` after {start}");
            assert!(expected.is_none_or(|time| schedule.matches_minute(time)), "`{expression}` at {expected:?}");
        }
    }
}
