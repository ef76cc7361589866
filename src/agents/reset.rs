//! Parses the reset time of a usage limit from the text of its error.

use std::sync::LazyLock;

use jiff::civil::{self, Date};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};
use regex::{Captures, Regex};

use crate::facts::{SignedDuration, Time};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// A month's English name. The word for another month may start with the same letters, such as Finnish `marraskuu`.
const MONTH_PATTERN: &str = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|\
                             sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?";
/// The names of each unit, longest first, and its length in seconds.
const UNITS: [(&[&str], f64); 6] = [
    (&["weeks", "week"], 604_800.0),
    (&["days", "day", "d"], 86_400.0),
    (&["hours", "hour", "hrs", "hr", "h"], 3600.0),
    (&["milliseconds", "ms"], 0.001),
    (&["minutes", "minute", "mins", "min", "m"], 60.0),
    (&["seconds", "second", "secs", "sec", "s"], 1.0),
];
/// The time zone abbreviations that Gemini uses, with their offsets from UTC in hours.
const ZONE_ABBREVIATIONS: [(&str, i8); 11] = [
    ("edt", -4),
    ("est", -5),
    ("cdt", -5),
    ("cst", -6),
    ("mdt", -6),
    ("mst", -7),
    ("pdt", -7),
    ("pst", -8),
    ("akdt", -8),
    ("akst", -9),
    ("hst", -10),
];

/// These patterns match lowercase text without whitespace, so that line wrapping has no effect.
static RESET_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r#"(?:reset(?:s|ting)?|tryagain|retry|availableagain|regainaccess|until|reached\|)(?:_?(?:(?<instant>at|on)|in|after))?[":~]*"#,
    )
});
static DURATION_COUNT: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"^(?:,|and|about|lessthan)*(an?|[0-9]+(?:\.[0-9]+)?)"));
/// The text after a time of day, if it has a date. That order is not read.
static TRAILING_DATE: LazyLock<Regex> = LazyLock::new(|| {
    let (months, weekdays) = (MONTHS.join("|"), WEEKDAYS.join("|"));
    compile_pattern(&format!(
        r"(?x)^ (?: \([^)]*\) | utc | [a-z]{{1,3}}t )? ,? (?: on(?:the)? | next | le | el | am | ngày )?
        (?: [0-9][0-9,]* (?: [-/.][0-9] | st | nd | rd | th | de | \.?(?:{months}) ) | {months} | {weekdays} | tomorrow )"
    ))
});
/// The text after a date without a time, if it may have a time.
static TRAILING_TIME: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"^[^(]{0,8}[0-9]"));
/// The text after a time of day, if it has a time zone or a half of the day that is not read.
static UNKNOWN_QUALIFIER: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?x)^[(（]?(?: [\u{370}-\u{1fff}\u{3040}-\u{d7ff}] | [a-z]+time | [ef]\.?m\. | (?:ch|sa|pt|et|ct|mt)(?:$|[^a-z])
            | (?:[cew]es?|[abhijkn]s|[an]d|sg|hk|br|a[cew][sd]|nz[sd]|sas|ic|ph|pk|my|tr)t | msk | wib )",
    )
});
static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let weekday = WEEKDAYS.join("|");
    compile_pattern(&format!(
        r"(?x)^
        (?: (?<weekday> today|tomorrow|{weekday}) (?:[a-z]{{0,3}}day)? ,? )?
        (?: (?<iso> [0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}) t?
          | (?: (?<month> {MONTH_PATTERN}) \.? (?<day> [0-9]{{1,2}}) (?:st|nd|rd|th|,|at|$|[.(])
              | (?<day_first> [0-9]{{1,2}}) (?:st|nd|rd|th)? (?<month_last> {MONTH_PATTERN}) \.? )
            ,? (?<year> 20[0-9]{{2}})? )?
        ,? (?:at)?
        (?: (?<hour> [0-9]{{1,2}})
            (?: :(?<minute> [0-9]{{2}}) (?: :(?<second> [0-9]{{2}}) (?:\.[0-9]+)? )? )?
            (?: (?<half> [ap]) \.?m\.? )? )?"
    ))
});
static UTC_OFFSET: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"^(?:(?:utc|gmt)?([-+−])([0-9]{1,2}):?([0-9]{2})?(?:$|[^0-9])|utc|gmt|z)"));

fn compile_pattern(source: &str) -> Regex {
    Regex::new(source).expect("the regex literal is valid")
}

/// Returns the reset time in `text`, for an error that occurred at `occurred_at` in an agent whose `TZ` is `zone`.
///
/// A time that cannot be read for certain is `None`. A time of day means its next occurrence, unless it passed at most
/// `slack` before the error.
pub fn parse_reset_time(text: &str, occurred_at: Time, zone: Option<&str>, slack: SignedDuration) -> Option<Time> {
    let parser = ResetTimeParser { occurred_at: Timestamp::from_second(occurred_at.as_second()).ok()?, zone, slack };
    let text = text.to_lowercase().replace('\\', "");
    // Only a space separates the day from the hour in `Jan 5 7am`, so the second attempt keeps a separator between
    // digits.
    let reset = ["", ","].into_iter().find_map(|between_digits| {
        let joined = JoinedText::new(&text, between_digits);
        RESET_PHRASE.captures_iter(&joined.text).find_map(|phrase| {
            let offset = phrase.get_match().end();
            let rest = &joined.text[offset..];
            parse_unix_timestamp(rest)
                .or_else(|| parser.parse_relative_time(&joined, offset).filter(|_| phrase.name("instant").is_none()))
                .or_else(|| parser.parse_calendar_time(&DATE_TIME.captures(rest)?, rest))
        })
    })?;
    Time::from_second(reset.as_second()).ok()
}

/// A text without its whitespace.
#[derive(Default)]
struct JoinedText {
    text: String,
    /// The offsets in `text` at which whitespace was removed.
    gap_offsets: Vec<usize>,
}

impl JoinedText {
    fn new(text: &str, between_digits: &str) -> Self {
        let is_digit = |character: char| character.is_ascii_digit();
        let mut joined = JoinedText::default();
        for token in text.split_whitespace() {
            if joined.text.ends_with(is_digit) && token.starts_with(is_digit) {
                joined.text.push_str(between_digits);
            }
            joined.gap_offsets.push(joined.text.len());
            joined.text.push_str(token);
        }
        joined
    }

    /// Returns the name and the seconds of the unit that starts at `offset` and ends at a word boundary.
    fn find_unit(&self, offset: usize) -> Option<(&'static str, f64)> {
        let has_gap = |offset| self.gap_offsets.binary_search(&offset).is_ok();
        UNITS.into_iter().find_map(|(names, seconds)| {
            let is_whole_word = |name: &&str| {
                self.text[offset..].strip_prefix(*name).is_some_and(|rest| {
                    // A single letter between two gaps may be the start of a word that a line break has split.
                    !rest.starts_with(char::is_alphabetic)
                        || (has_gap(offset + name.len()) && (name.len() > 1 || !has_gap(offset)))
                })
            };
            Some((names.iter().copied().find(is_whole_word)?, seconds))
        })
    }
}

/// Parses a Unix timestamp, in seconds or milliseconds, at the start of `text`.
fn parse_unix_timestamp(text: &str) -> Option<Timestamp> {
    let digits = text
        .split(|character: char| !character.is_ascii_digit())
        .next()
        .filter(|digits| matches!(digits.len(), 10 | 13))?;
    Timestamp::from_second(digits[..10].parse().ok()?).ok()
}

struct ResetTimeParser<'a> {
    occurred_at: Timestamp,
    zone: Option<&'a str>,
    slack: SignedDuration,
}

impl ResetTimeParser<'_> {
    /// Parses a duration such as `4 days 20 hours` or `2h3m4.5s` at `offset` in `text`, and adds it to `occurred_at`.
    fn parse_relative_time(&self, text: &JoinedText, mut offset: usize) -> Option<Timestamp> {
        let mut seconds = None;
        while let Some(part) = DURATION_COUNT.captures(&text.text[offset..]) {
            let unit_offset = offset + part[0].len();
            let count = part[1].parse::<f64>().ok();
            match (text.find_unit(unit_offset), count) {
                // A number with an unknown unit leaves the whole duration unknown.
                (None, Some(_)) => return None,
                (Some((name, unit_seconds)), _) if count.is_some() || name.len() > 2 => {
                    *seconds.get_or_insert(0.0) += count.unwrap_or(1.0) * unit_seconds;
                    offset = unit_offset + name.len();
                }
                _ => break,
            }
        }
        self.occurred_at.checked_add(SignedDuration::try_from_secs_f64(f64::ceil(seconds?)).ok()?).ok()
    }

    fn parse_calendar_time(&self, captures: &Captures, text: &str) -> Option<Timestamp> {
        let get_group = |name| captures.name(name).map(|group| group.as_str());
        // A numeric date with a time comes from a server, whose time zone is not the agent's.
        let is_server_time = get_group("iso").is_some() && get_group("hour").is_some();
        let has_date = ["iso", "month", "month_last"].into_iter().any(|name| get_group(name).is_some());
        let has_time = get_group("hour").is_some();
        // Without a time, the match may include the punctuation after the date.
        let matched = if has_time { &captures[0] } else { captures[0].trim_end_matches(['(', '.', ',']) };
        let rest = &text[matched.len()..];
        let is_partly_read = match (has_date, has_time) {
            (true, true) => false,
            (true, false) => rest.starts_with(char::is_alphabetic) || TRAILING_TIME.is_match(rest),
            (false, _) => TRAILING_DATE.is_match(rest),
        };
        if is_partly_read {
            return None;
        }
        let zone = self.parse_time_zone(rest, is_server_time)?;
        let today = zone.to_datetime(self.occurred_at).date();
        let time = if has_time { Some(parse_time_of_day(captures)?) } else { None };
        // If the time is ambiguous because daylight saving time ends, the later instant is the safe one.
        let to_timestamp =
            |date: Date| zone.to_ambiguous_timestamp(date.to_datetime(time.unwrap_or_default())).later().ok();

        if let Some(date) = get_group("iso") {
            return to_timestamp(date.parse().ok()?);
        }
        if let Some(month) = get_group("month").or(get_group("month_last")) {
            let (_, month) = MONTHS.iter().zip(1..).find(|(name, _)| month.starts_with(*name))?;
            let day = get_group("day").or(get_group("day_first"))?.parse().ok()?;
            let in_year = |year| to_timestamp(Date::new(year, month, day).ok()?);
            return match get_group("year") {
                Some(year) => in_year(year.parse().ok()?),
                None => (-1..=1)
                    .filter_map(|shift| in_year(today.year() + shift))
                    .min_by_key(|candidate| candidate.duration_since(self.occurred_at).abs()),
            };
        }
        time?;
        let matches_weekday = |date: &Date| match get_group("weekday") {
            Some("today") => *date == today,
            Some("tomorrow") => *date > today,
            Some(name) => WEEKDAYS[usize::from(date.weekday().to_monday_zero_offset().unsigned_abs())] == name,
            None => true,
        };
        let earliest = self.occurred_at.checked_sub(self.slack).ok()?;
        today
            .yesterday()
            .ok()?
            .series(1.day())
            .take(9)
            .filter(matches_weekday)
            .filter_map(to_timestamp)
            .find(|candidate| *candidate >= earliest)
    }

    /// Returns the time zone at the start of `text`, or else the agent's, unless `is_required`. `Etc/GMT+5` is west of
    /// Greenwich, and `GMT+5` is east.
    fn parse_time_zone(&self, text: &str, is_required: bool) -> Option<TimeZone> {
        let bracketed = text.strip_prefix('(');
        let name = bracketed.map_or(text, |rest| rest.split(')').next().unwrap_or(rest));
        if let Some(captures) = UTC_OFFSET.captures(name) {
            let parse_group = |group| captures.get(group).map_or(Some(0), |digits| digits.as_str().parse::<i32>().ok());
            let sign = if captures.get(1).is_some_and(|sign| sign.as_str() == "+") { 1 } else { -1 };
            return Some(
                Offset::from_seconds(sign * (parse_group(2)? * 3600 + parse_group(3)? * 60)).ok()?.to_time_zone(),
            );
        }
        match ZONE_ABBREVIATIONS.iter().find(|(abbreviation, _)| name.starts_with(abbreviation)) {
            _ if bracketed.is_some() && name.contains('/') => TimeZone::get(name).ok(),
            Some((_, hours)) => Some(Offset::from_hours(*hours).ok()?.to_time_zone()),
            None => {
                crate::os::resolve_time_zone(self.zone).filter(|_| !is_required && !UNKNOWN_QUALIFIER.is_match(text))
            }
        }
    }
}

/// Returns the time of day in `captures`. A number without minutes, `am` or `pm` is not a time.
fn parse_time_of_day(captures: &Captures) -> Option<civil::Time> {
    let parse_group = |name| captures.name(name).and_then(|digits| digits.as_str().parse::<i8>().ok());
    let hour = match (parse_group("hour")?, captures.name("half").map(|half| half.as_str())) {
        (hour @ 1..=12, Some(half)) => hour % 12 + if half == "p" { 12 } else { 0 },
        (hour, None) if parse_group("minute").is_some() => hour,
        _ => return None,
    };
    civil::Time::new(hour, parse_group("minute").unwrap_or(0), parse_group("second").unwrap_or(0), 0).ok()
}
