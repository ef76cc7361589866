//! The rule interpreter: episodes, levels, jobs, vetoes and limits. It is pure, without I/O or a clock.
//!
//! It evaluates the rules on facts that `derive` has completed, and asks a session's `TrackedSession` for any other
//! evidence from its history. Its only caller is `decide`.

mod advance;
mod before_respawn;
mod blocker;
mod command;
mod context;
mod counter_key;
mod deny;
mod effects;
mod end_turn;
mod episode;
mod event;
mod failure;
mod fleet;
mod interface;
mod job;
mod job_history;
mod levels;
mod lifecycle;
mod limit;
mod outcome;
mod rate_limiter;
mod request;
mod schedule;
mod state;
mod takeover;

pub use blocker::list_vetoes;
pub(crate) use command::apply_pause_or_resume;
pub(crate) use context::{DecideContext, Freshness, SessionContext};
pub use episode::{Episode, EpisodeState};
pub use interface::{Decision, DecisionInput, DecisionTrigger, PassScope};
pub use job::Job;
pub(crate) use schedule::find_due_rules;
pub use state::{EngineState, FaultState, FleetState, Latches, SessionState};
