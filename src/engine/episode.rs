//! An episode: one rule matching one session, from detection to its end.
//!
//! ```text
//! Pending ──▶ Ready ──▶ Waiting ──▶ Ready …  ──▶ Spent      Waiting, Spent ──▶ GaveUp      any ──▶ Paused
//! ```

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::facts::{JobId, ProcessId, RuleId, Time, hash_json};
use crate::rules::{BUILT_IN_HASH, Rule, Rules, Severity, Stage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub state: EpisodeState,
    /// Never `canary`, which is resolved when the episode opens.
    pub stage: Stage,
    pub severity: Severity,
    pub(super) opened_at: Time,
    /// When the episode entered its current state.
    #[serde(rename = "since")]
    pub entered_at: Time,
    /// The index of the next level.
    #[serde(rename = "rung")]
    pub(crate) level_index: usize,
    /// The hash of the rule and its stage. `None` is filled in at the next observation.
    pub(super) fingerprint: Option<u64>,
    /// The hash of the built-in rule files with which `fingerprint` was computed.
    #[serde(default)]
    pub(super) built_in_hash: u64,
    /// The session's epoch when the episode opened. Evidence about one process or conversation does not apply to the
    /// next.
    pub(super) epoch: u64,
    pub(crate) generation: u32,
    pub(crate) reason: String,
    #[serde(rename = "carry_on")]
    pub(super) should_continue: bool,
    #[serde(rename = "acted")]
    pub(crate) last_intervention: Option<InterventionRecord>,
    #[serde(rename = "escalated")]
    pub is_escalated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EpisodeState {
    /// In the confirm window. `when` was last true at `last_true_at`.
    Pending {
        #[serde(rename = "seen")]
        last_true_at: Time,
    },
    /// Its job is running or blocked.
    Ready {
        job: JobId,
    },
    /// Waiting for its next level.
    Waiting,
    /// It has no more levels.
    Spent,
    GaveUp,
    /// A pause has ended it. It remains for the duration of the pause only because it was escalated.
    Paused,
}

/// The episode's latest intervention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InterventionRecord {
    #[serde(rename = "job", default)]
    pub job_id: JobId,
    #[serde(rename = "at")]
    pub started_at: Time,
    /// When the episode's first intervention started.
    #[serde(rename = "first_at", default)]
    pub first_started_at: Time,
    /// The ids of the episode's interventions so far.
    #[serde(rename = "tried", default)]
    pub tried_actions: IndexSet<String>,
    #[serde(rename = "prompted")]
    pub has_prompted: bool,
    #[serde(rename = "reaped")]
    pub has_reaped: bool,
    /// The index of the level whose step was a rewind, until its fallback has run.
    #[serde(rename = "rewound_at", default)]
    pub rewind_level_index: Option<usize>,
    /// The session's generation after the step.
    pub generation: u32,
    /// The process in which a fresh respawn found the error, and the error's signature.
    #[serde(rename = "replaced")]
    pub replaced_error: Option<(ProcessId, String)>,
}

impl Episode {
    pub(super) fn reset_timers(&mut self, now: Time) {
        self.entered_at = now;
        if let Some(intervention) = &mut self.last_intervention {
            intervention.started_at = intervention.started_at.min(now);
            intervention.first_started_at = now;
        }
    }

    /// Returns the index of the level whose step was a rewind, once.
    pub(super) fn take_rewind_level(&mut self) -> Option<usize> {
        self.last_intervention.as_mut()?.rewind_level_index.take()
    }

    /// Records that `when` is still true. `restarts_window` restarts the confirm window.
    pub(super) fn record_match(&mut self, restarts_window: bool, now: Time) {
        self.state = EpisodeState::Pending { last_true_at: now };
        if restarts_window {
            self.entered_at = now;
        }
    }

    pub(super) fn start_job(&mut self, job_id: JobId, now: Time) {
        self.set_state(EpisodeState::Ready { job: job_id }, now);
    }

    /// Makes the current level due again, after its job was withdrawn.
    pub(super) fn retry_level(&mut self) {
        self.state = EpisodeState::Waiting;
    }

    /// Moves to the next level, or to `Spent` if there is none or `rule` is `None`.
    pub(super) fn advance_level(&mut self, rule: Option<&Rule>, now: Time) {
        self.level_index += 1;
        let has_next = rule.is_some_and(|rule| rule.get_level(self.level_index).is_some());
        self.set_state(if has_next { EpisodeState::Waiting } else { EpisodeState::Spent }, now);
    }

    pub(super) fn give_up(&mut self, now: Time) {
        self.set_state(EpisodeState::GaveUp, now);
    }

    fn set_state(&mut self, state: EpisodeState, entered_at: Time) {
        self.state = state;
        self.entered_at = entered_at;
    }

    /// Returns whether an upcoming pass may have work to do for this episode.
    pub(crate) fn has_pending_work(&self) -> bool {
        match self.state {
            EpisodeState::GaveUp | EpisodeState::Paused => false,
            EpisodeState::Spent => self.last_intervention.is_some(),
            _ => true,
        }
    }

    /// Returns whether the user has not edited `rule` since the episode opened. An upgrade that changes the built-in
    /// files is no edit: withdrawing the episode would repeat its notifications and restart its levels.
    pub(crate) fn matches_rule(&self, rule: &Rule) -> bool {
        self.built_in_hash != BUILT_IN_HASH || self.fingerprint.is_none_or(|stored| stored == compute_fingerprint(rule))
    }

    /// Returns whether the episode is live, and its rule `rule_id` has an intervention.
    pub(super) fn is_live_intervention(&self, rules: &Rules, rule_id: &RuleId) -> bool {
        self.stage == Stage::Live && rules.rules.get(rule_id).is_some_and(|rule| rules.has_intervention(rule))
    }

    pub(crate) fn owns_job(&self, job: &Job) -> bool {
        self.state == EpisodeState::Ready { job: job.id }
    }
}

pub(super) fn compute_fingerprint(rule: &Rule) -> u64 {
    hash_json((rule.fingerprint, rule.stage))
}
