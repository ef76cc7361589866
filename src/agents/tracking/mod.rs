//! The state of a running conversation, which is updated incrementally as its transcript grows.

mod order;
mod repeats;
mod schedule;
mod tail;

pub use schedule::ScheduleTracker;
pub use tail::{RecordedError, TranscriptTail, TurnStatus, read_tail};
