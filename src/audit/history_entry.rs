//! The history entry of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AuditKind;
use crate::facts::{JobId, RuleId, Time, TimeSchema};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    pub job: JobId,
    /// The pass that started the job, which may end in a later one.
    pub pass: u64,
    pub session: String,
    /// `None` for the user's `genesis do`.
    pub rule: Option<RuleId>,
    pub dry_run: bool,
    #[schemars(with = "TimeSchema")]
    pub started_at: Time,
    /// When the job was first blocked, and its pass stopped waiting for it.
    #[schemars(with = "Option<TimeSchema>")]
    pub left_pass_at: Option<Time>,
    /// The names of its current blockers.
    pub held_by: Vec<String>,
    #[schemars(with = "Option<TimeSchema>")]
    pub finished_at: Option<Time>,
    pub steps: Vec<StepRecord>,
    pub state_before: Option<String>,
    pub state_after: Option<String>,
    pub error: Option<String>,
    /// The same failure had been reported before.
    pub already_reported: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepRecord {
    pub action: String,
    #[schemars(with = "TimeSchema")]
    pub at: Time,
    pub outcome: AuditKind,
    pub detail: String,
}
