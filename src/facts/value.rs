//! Typed values, and the set of them that describes one session.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use super::{CountId, CutOff, Fact, SessionCount};

pub type Time = jiff::Timestamp;
/// A duration that can be negative, because a reset time may be in the past.
pub use jiff::SignedDuration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Bool,
    Number,
    Duration,
    Time,
    Text,
    /// Text that is one of these variants.
    Enum(&'static [&'static str]),
}

impl ValueType {
    pub fn name(self) -> &'static str {
        match self {
            ValueType::Bool => "boolean",
            ValueType::Number => "number",
            ValueType::Duration => "duration",
            ValueType::Time => "time",
            ValueType::Text | ValueType::Enum(_) => "text",
        }
    }

    /// Returns the type's name with its article, for error messages.
    pub fn describe_type(self) -> String {
        match self {
            ValueType::Bool => "a condition".into(),
            ValueType::Text | ValueType::Enum(_) => "text".into(),
            other => format!("a {}", other.name()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
pub enum FactValue {
    #[default]
    Unknown,
    Bool(bool),
    Number(f64),
    Duration(SignedDuration),
    Time(Time),
    Text(SmolStr),
}

impl FactValue {
    pub fn is_known(&self) -> bool {
        *self != FactValue::Unknown
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let FactValue::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_number(&self) -> Option<f64> {
        if let FactValue::Number(number) = self { Some(*number) } else { None }
    }

    pub fn as_duration(&self) -> Option<SignedDuration> {
        if let FactValue::Duration(duration) = self { Some(*duration) } else { None }
    }

    pub fn as_time(&self) -> Option<Time> {
        if let FactValue::Time(time) = self { Some(*time) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let FactValue::Text(text) = self { Some(text) } else { None }
    }

    /// Parses the value of an enum fact as a `Variant`.
    pub fn parse_variant<Variant: std::str::FromStr>(&self) -> Option<Variant> {
        self.as_text()?.parse().ok()
    }

    /// Formats the value as a literal of the condition language, with text in quotes.
    pub fn to_literal(&self) -> String {
        match self {
            FactValue::Text(text) => format!("{text:?}"),
            other => other.to_string(),
        }
    }
}

macro_rules! impl_from_for_value {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for FactValue {
            fn from(value: $source) -> Self {
                FactValue::$variant(value.into())
            }
        }
    )*};
}
impl_from_for_value!(bool => Bool, f64 => Number, u32 => Number, SignedDuration => Duration, Time => Time, &str => Text, String => Text);

impl<T: Into<FactValue>> From<Option<T>> for FactValue {
    fn from(value: Option<T>) -> Self {
        value.map_or(FactValue::Unknown, Into::into)
    }
}

/// Parses a duration such as `45s` or `1h30m`. Rejects one of over a century, so that adding it to a time cannot
/// overflow.
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    // humantime parses `5M` as five months, which is never intended in a rule.
    let duration = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))?;
    SignedDuration::try_from(duration).ok().filter(|duration| duration.as_hours() <= 36_500 * 24)
}

/// Formats `duration` in the syntax of rule files, such as `1h30m`. Milliseconds appear only below one second.
pub fn format_duration(duration: SignedDuration) -> String {
    let sign = if duration < SignedDuration::ZERO { "-" } else { "" };
    let mut seconds = duration.as_secs().abs();
    if seconds == 0 && duration.as_millis() != 0 {
        return format!("{}ms", duration.as_millis());
    }
    let mut text = String::new();
    for (unit, size) in [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)] {
        if seconds >= size || (size == 1 && text.is_empty()) {
            text += &format!("{}{unit}", seconds / size);
            seconds %= size;
        }
    }
    format!("{sign}{text}")
}

pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `names` as `a, b and c`. Those beyond `max_count` are only counted.
pub fn format_name_list(names: &[String], max_count: usize) -> String {
    match names {
        [_, _, ..] if names.len() > max_count.max(1) => {
            let (shown, rest) = names.split_at(max_count.max(1));
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// Formats `duration` with its two largest units.
pub fn format_approximate_duration(duration: SignedDuration) -> String {
    let unit = match duration.as_secs().abs() {
        ..600 => 1,
        600..86_400 => 60,
        _ => 3_600,
    };
    format_duration(SignedDuration::from_secs(duration.as_secs() / unit * unit))
}

pub fn format_time(time: Time) -> String {
    format!("{time:.0}")
}

impl fmt::Display for FactValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FactValue::Unknown => formatter.write_str("unknown"),
            FactValue::Bool(value) => value.fmt(formatter),
            FactValue::Number(number) => ((number * 100.0).round() / 100.0).fmt(formatter),
            FactValue::Duration(duration) => formatter.write_str(&format_duration(*duration)),
            FactValue::Time(time) => formatter.write_str(&format_time(*time)),
            FactValue::Text(text) => formatter.write_str(text),
        }
    }
}

impl Serialize for FactValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            FactValue::Unknown => serializer.serialize_none(),
            FactValue::Bool(value) => serializer.serialize_bool(*value),
            FactValue::Number(number) if (*number as i64) as f64 == *number => serializer.serialize_i64(*number as i64),
            FactValue::Number(number) => serializer.serialize_f64(*number),
            FactValue::Duration(duration) => FactValue::Number(duration.as_millis() as f64 / 1e3).serialize(serializer),
            FactValue::Time(_) | FactValue::Text(_) => serializer.collect_str(self),
        }
    }
}

/// The value of every fact for one session. Each is initially unknown.
#[derive(Clone, PartialEq)]
pub struct Facts {
    catalogue_values: Vec<FactValue>,
    /// The values of the user's probes, by fact name.
    probe_values: BTreeMap<SmolStr, FactValue>,
    /// The values of the rules' `count()` terms.
    counts: Vec<(CountId, SessionCount)>,
    lacks_screen: bool,
}

impl Fact {
    /// The facts that can depend on the screen of a busy agent.
    pub const SCREEN_DEPENDENT: [Fact; 10] = {
        use Fact::*;
        [Input, OwnDraft, Background, Shells, ToolRunning, Retrying, PermissionMode, TasksOpen, WrappedUp, ScreenTail]
    };
}

impl Default for Facts {
    fn default() -> Self {
        Facts {
            catalogue_values: vec![FactValue::Unknown; Fact::ALL.len()],
            probe_values: BTreeMap::new(),
            counts: Vec::new(),
            lacks_screen: false,
        }
    }
}

impl Facts {
    /// Marks the observation as made without a screen. The screen-dependent facts become unknown, and so does `known()`
    /// of them.
    pub fn mark_screen_skipped(&mut self) {
        self.lacks_screen = true;
        for fact in Fact::SCREEN_DEPENDENT {
            self.set(fact, FactValue::Unknown);
        }
    }

    pub fn lacks_screen(&self) -> bool {
        self.lacks_screen
    }

    pub fn is_cut_off(&self) -> bool {
        self[Fact::CutOff].parse_variant().is_some_and(|cause: CutOff| cause != CutOff::No)
    }

    /// Returns the facts as they will be after `elapsed`, if nothing else changes.
    pub fn with_elapsed_time(&self, elapsed: SignedDuration) -> Facts {
        let mut facts = self.clone();
        for fact in Fact::AGES {
            facts.set(fact, self[fact].as_duration().map(|age| age + elapsed));
        }
        facts.set(Fact::ResetsIn, self[Fact::ResetsIn].as_duration().map(|remaining| remaining - elapsed));
        facts
    }

    pub fn set(&mut self, fact: Fact, value: impl Into<FactValue>) {
        self.catalogue_values[fact as usize] = value.into();
    }

    pub fn set_probe_value(&mut self, name: &str, value: FactValue) {
        self.probe_values.insert(name.into(), value);
    }

    pub fn get_probe_value(&self, name: &str) -> FactValue {
        self.probe_values.get(name).cloned().unwrap_or_default()
    }

    pub fn set_counts(&mut self, counts: Vec<(CountId, SessionCount)>) {
        self.counts = counts;
    }

    pub fn has_counts(&self) -> bool {
        !self.counts.is_empty()
    }

    pub fn get_count(&self, id: CountId) -> Option<&SessionCount> {
        self.counts.iter().find(|(count_id, _)| *count_id == id).map(|(_, count)| count)
    }

    /// Makes each session with an intervention in progress unknown to every count.
    pub fn use_stable_counts(&mut self) {
        for (_, count) in &mut self.counts {
            count.bounds = count.stable_bounds;
        }
    }

    /// Iterates over the name and value of every fact, including those of probes.
    pub fn iter_by_name(&self) -> impl Iterator<Item = (&str, &FactValue)> {
        self.iter()
            .map(|(fact, value)| (fact.name(), value))
            .chain(self.probe_values.iter().map(|(name, value)| (&**name, value)))
    }

    /// Sets the fact unless it is known already.
    pub fn set_if_unknown(&mut self, fact: Fact, value: impl Into<FactValue>) {
        if !self[fact].is_known() {
            self.set(fact, value);
        }
    }

    pub fn has_value(&self, fact: Fact, value: impl Into<FactValue>) -> bool {
        self[fact] == value.into()
    }

    /// Formats `fact` as `name = value`.
    pub fn format_fact(&self, fact: Fact) -> String {
        format!("{} = {}", fact.name(), self[fact].to_literal())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Fact, &FactValue)> {
        Fact::ALL.iter().copied().zip(&self.catalogue_values)
    }

    pub fn iter_known(&self) -> impl Iterator<Item = (Fact, &FactValue)> {
        self.iter().filter(|(_, value)| value.is_known())
    }
}

impl Index<Fact> for Facts {
    type Output = FactValue;

    fn index(&self, fact: Fact) -> &FactValue {
        &self.catalogue_values[fact as usize]
    }
}

impl Serialize for Facts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter_by_name())
    }
}

impl fmt::Debug for Facts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter_known().map(|(fact, value)| (fact.name(), value.to_literal()))).finish()
    }
}
