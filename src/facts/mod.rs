//! The catalogue of facts, their values, and the result of observing a session.

mod catalogue;
mod count;
mod fault;
mod hash;
mod ids;
mod observation;
mod quota;
mod saved_facts;
pub mod schema;
mod severity;
pub mod stored_path;
mod terminal;
mod trend;
mod value;
pub mod yaml;

pub use catalogue::{
    AgentState, CutOff, DialogKind, EndedBy, ErrorClass, Fact, HookEvent, HookEventSource, InputBox, Launcher,
    ToolKind, UntilResult, Weekday,
};
pub use count::{CountBounds, CountId, SessionCount};
pub use fault::Fault;
pub use hash::{hash_bytes, hash_json, hash_leading_letters, hash_text, hash_without_whitespace};
pub use ids::{ConversationId, JobId, RuleId, SessionKey};
pub use observation::{
    ClosedSession, FleetSnapshot, HookReport, Observation, ProcessId, SessionIdentity, TaskChanges, TranscriptActivity,
};
pub use quota::QuotaWindow;
pub use saved_facts::SavedFacts;
pub use schema::TimeSchema;
pub use severity::Severity;
pub use terminal::{HeadlessRun, RunEndRequest, TerminalId, TerminalState};
pub use trend::Trend;
pub use value::{
    FactValue, Facts, SignedDuration, Time, ValueType, format_approximate_duration, format_count, format_duration,
    format_name_list, format_time, parse_duration,
};
