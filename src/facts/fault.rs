//! A condition that keeps genesis from observing or acting.

use std::fmt;

/// The fault is audited and escalated once for as long as passes report the same `summary`.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The deduplication key, which must be stable for as long as the cause lasts.
    pub summary: String,
    /// Text that may differ between passes, such as the message of a panic.
    pub detail: Option<String>,
}

impl From<String> for Fault {
    fn from(summary: String) -> Fault {
        Fault { summary, detail: None }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.summary)?;
        self.detail.as_ref().map_or(Ok(()), |detail| write!(formatter, ": {detail}"))
    }
}
