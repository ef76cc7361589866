//! What is needed to assess a session's work after it has ended: its files, and the state of its last turn.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TrackedSession;
use super::turn_tracker::is_turn_stopped_at;
use crate::facts::{EndedBy, Fact, Facts, Time, TimeSchema, TranscriptActivity, UntilResult};
use crate::rules::Settings;

/// The files that record a session's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkSource {
    pub agent: String,
    pub cwd: Option<String>,
    #[serde(serialize_with = "crate::facts::stored_path::serialize_lossy")]
    pub transcript: Option<PathBuf>,
    /// The handoff that its last conversation started with.
    #[serde(serialize_with = "crate::facts::stored_path::serialize_lossy")]
    pub inherits: Option<PathBuf>,
    pub cost: Option<f64>,
    #[serde(default)]
    pub last_turn: LastTurn,
}

/// The state of a session's last turn that its transcript does not record. It is stored in the `ended` audit row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LastTurn {
    /// On whose behalf genesis last ended a turn, and when.
    #[schemars(with = "Option<(EndedBy, TimeSchema)>")]
    stop: Option<(EndedBy, Time)>,
    /// Who ended the last turn that a pass saw end, and the time of that turn's last row.
    #[schemars(with = "Option<(EndedBy, TimeSchema)>")]
    observed_end: Option<(EndedBy, Time)>,
    has_until: bool,
    is_autonomous: bool,
    /// The time of the reply after which the `--until` command passed.
    #[schemars(with = "Option<TimeSchema>")]
    until_passed_after: Option<Time>,
    /// Open tasks inherited from earlier conversations.
    carried_task_count: usize,
    is_headless: bool,
}

impl TrackedSession {
    pub fn build_work_source(&self, now: Time) -> WorkSource {
        WorkSource {
            agent: self.identity.agent.clone(),
            cwd: self.history.cwd.clone(),
            transcript: self.identity.transcript.clone(),
            inherits: self.inherited_handoff.clone(),
            cost: self.build_stored_facts(now)[Fact::Cost].as_number(),
            last_turn: self.get_last_turn(),
        }
    }

    fn get_last_turn(&self) -> LastTurn {
        let history = &self.history;
        LastTurn {
            stop: history.turn_tracker.last_stop,
            observed_end: history.turn_tracker.ended_by.zip(history.turn_tracker.activity.turn_progressed_at),
            has_until: history.has_until,
            is_autonomous: history.is_autonomous,
            until_passed_after: history.work.get_passing_reply_time(),
            carried_task_count: history.carried_tasks.len(),
            is_headless: self.identity.is_headless(),
        }
    }
}

impl LastTurn {
    /// Returns who ended the turn that `activity` describes, if genesis observed its end or ended it itself.
    pub fn find_ended_by(&self, activity: &TranscriptActivity, settings: &Settings) -> Option<EndedBy> {
        let stop = self.stop.filter(|(_, stopped_at)| is_turn_stopped_at(activity, *stopped_at, settings));
        let observed_end =
            self.observed_end.filter(|(_, progressed_at)| activity.turn_progressed_at == Some(*progressed_at));
        observed_end.or(stop).map(|(ended_by, _)| ended_by)
    }

    /// Completes `facts`, which were read from the transcript alone.
    pub fn fill_facts(&self, facts: &mut Facts) {
        let until_result = match self.until_passed_after {
            Some(replied_at) if facts.has_value(Fact::RepliedAt, replied_at) => UntilResult::Passed,
            _ if self.has_until => UntilResult::Unchecked,
            _ => UntilResult::None,
        };
        facts.set(Fact::UntilResult, until_result);
        facts.set(Fact::Headless, self.is_headless);
        facts.set(Fact::Autonomous, self.is_autonomous || self.has_until);
        if let Some(own_task_count) = facts[Fact::TasksOpen].as_number() {
            facts.set(Fact::TasksOpen, own_task_count + self.carried_task_count as f64);
        }
    }
}
