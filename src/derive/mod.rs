//! Derives facts from a session's history: ages, generations, turns, repeats, context usage, cost, names and cooldowns.
//!
//! The module is pure, and does not import the engine. Its inputs are observations, hook reports, the results of steps,
//! and an `ActiveSteps` summary. Its state is one `TrackedSession` for each session, and the fleet's `RestartRequests`.
//!
//! A function over all sessions takes any map whose values contain a `TrackedSession`, so that the caller can store its
//! own state in the same row.

mod cooldown;
mod count_sample;
mod cut_off;
mod failure_streak;
mod fleet_facts;
mod history;
mod hook_report;
mod hook_state;
mod last_turn;
mod manual_restart;
mod name;
mod observation;
mod recovery;
mod session;
mod spending;
mod steps;
mod turn_tracker;
mod usage;
mod work_progress;

pub use cooldown::Cooldowns;
pub use count_sample::{CountSample, SessionVersion};
pub use cut_off::filter_cut_off_sessions;
pub use fleet_facts::{FleetFacts, to_wall_time};
pub use history::SessionHistory;
pub use hook_report::{AppliedReport, apply_hook_report};
pub use hook_state::HookState;
pub use last_turn::{LastTurn, WorkSource};
pub use manual_restart::RestartRequests;
pub use name::assign_names;
pub use recovery::{RecoveryEvidence, is_ready_for_input};
pub use session::{IdentityChange, TrackedSession};
pub use steps::{ReplacedConversation, has_no_user_draft};

use crate::facts::{FleetSnapshot, Time};
use crate::rules::Rules;

/// The inputs that are the same for every session.
#[derive(Clone, Copy)]
pub struct DeriveInput<'a> {
    pub rules: &'a Rules,
    /// Only its closed sessions are read.
    pub snapshot: &'a FleetSnapshot,
    pub now: Time,
}

/// The properties of a session's active steps that affect the interpretation of an observation or a hook report.
#[derive(Clone, Copy, Debug, Default)]
pub struct ActiveSteps {
    /// A step is ending or replacing the process or the conversation, so observations of the terminal are unreliable.
    pub is_in_transition: bool,
    /// That step reopens the conversation or a copy. Any other conversation that the agent opens is not the session's.
    pub is_resuming: bool,
    /// The start time of the latest keyboard step that found no draft of the user's, and whose runner has died.
    pub abandoned_typing_at: Option<Time>,
}
