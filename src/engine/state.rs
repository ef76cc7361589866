//! The engine's state between decisions. It is stored as JSON, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::counter_key::CounterKey;
use super::rate_limiter::RateLimiter;
use super::schedule::ScheduleCursor;
use super::{Decision, Episode, Job};
use crate::audit::NotificationBacklog;
use crate::derive::{
    ActiveSteps, CountSample, HookState, IdentityChange, RestartRequests, SessionHistory, TrackedSession,
};
use crate::facts::{AgentState, JobId, ProcessId, RuleId, SessionIdentity, SessionKey, Time};
use crate::rules::{ActionKind, Rules, Stage};
use crate::step::PendingReply;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EngineState {
    pub fleet: FleetState,
    pub sessions: BTreeMap<SessionKey, SessionState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetState {
    /// The time of the latest pass over all sessions.
    #[serde(rename = "last_pass")]
    pub last_full_pass_at: Option<Time>,
    /// The time of the latest pass of any scope.
    #[serde(rename = "last_look")]
    pub last_pass_at: Option<Time>,
    #[serde(rename = "clock")]
    pub(super) schedule_cursor: Option<ScheduleCursor>,
    /// Counts the changes of process or conversation, in all sessions.
    pub epoch: u64,
    /// The id of the latest job.
    #[serde(rename = "jobs")]
    pub last_job_id: JobId,
    #[serde(rename = "passes")]
    pub(super) last_pass_id: u64,
    #[serde(rename = "ledger")]
    pub rate_limiter: RateLimiter,
    /// By session key: the fleet counters in which a slot is reserved for the session's upcoming intervention.
    #[serde(rename = "reserved")]
    pub(super) reservations: BTreeMap<SessionKey, Vec<CounterKey>>,
    /// By rule id: the rules that are stopped for all sessions, because their respawn did not help.
    #[serde(rename = "stopped")]
    pub stopped_rules: BTreeMap<RuleId, RuleStop>,
    #[serde(rename = "restarts", skip_serializing_if = "RestartRequests::is_empty")]
    pub(crate) restart_requests: RestartRequests,
    /// The episodes, jobs and limits of the rules with `scope = "fleet"`. `None` while there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_state: Option<Box<SessionState>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) count_samples: BTreeMap<SessionKey, CountSample>,
    /// The current faults, by summary.
    pub faults: BTreeMap<String, FaultState>,
    #[serde(skip_serializing_if = "NotificationBacklog::is_empty")]
    pub notifications: NotificationBacklog,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleStop {
    /// The key of the session whose fresh conversation failed too.
    pub(super) session: SessionKey,
    #[serde(rename = "since")]
    pub(super) stopped_at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultState {
    #[serde(rename = "since")]
    pub detected_at: Time,
    #[serde(rename = "escalated")]
    pub is_escalated: bool,
    /// The `Fault::detail` at detection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredSession")]
pub struct SessionState {
    #[serde(flatten)]
    pub tracked: TrackedSession,
    /// `FleetState::epoch` at the session's latest change of process or conversation.
    pub(crate) epoch: u64,
    #[serde(rename = "pending", skip_serializing_if = "Vec::is_empty")]
    pub(crate) pending_replies: Vec<PendingReply>,
    /// By rule id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub episodes: BTreeMap<RuleId, Episode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    #[serde(rename = "ledger", skip_serializing_if = "RateLimiter::is_empty")]
    pub rate_limiter: RateLimiter,
    /// The latest `FailureKey` or dry-run notice of each rule, which is not reported again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) failures: BTreeMap<RuleId, String>,
    /// `session.recovering` after the latest decision, for a hook that has not loaded the rules.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_recovering: bool,
    /// When a rule last needed a screen capture that the pass had skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) screen_needed_at: Option<Time>,
}

/// The flat row of a `SessionState`. Deserializing through `flatten` would buffer every row, which slows each pass.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredSession {
    identity: SessionIdentity,
    name: String,
    history: SessionHistory,
    hooks: HookState,
    faults: BTreeSet<String>,
    #[serde(with = "crate::facts::stored_path")]
    handoff: Option<(PathBuf, Time)>,
    #[serde(with = "crate::facts::stored_path")]
    inherits: Option<PathBuf>,
    handoff_is_typed: bool,
    launch_saved: Option<ProcessId>,
    epoch: u64,
    pending: Vec<PendingReply>,
    episodes: BTreeMap<RuleId, Episode>,
    jobs: Vec<Job>,
    ledger: RateLimiter,
    failures: BTreeMap<RuleId, String>,
    is_recovering: bool,
    screen_needed_at: Option<Time>,
}

impl From<StoredSession> for SessionState {
    fn from(row: StoredSession) -> SessionState {
        SessionState {
            tracked: TrackedSession {
                identity: row.identity,
                name: row.name,
                history: row.history,
                hooks: row.hooks,
                faults: row.faults,
                handoff: row.handoff,
                inherited_handoff: row.inherits,
                is_handoff_typed: row.handoff_is_typed,
                saved_launch_process: row.launch_saved,
            },
            epoch: row.epoch,
            pending_replies: row.pending,
            episodes: row.episodes,
            jobs: row.jobs,
            rate_limiter: row.ledger,
            failures: row.failures,
            is_recovering: row.is_recovering,
            screen_needed_at: row.screen_needed_at,
        }
    }
}

/// The rate limit counters that stay full until `genesis resume`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Latches {
    fleet: BTreeSet<CounterKey>,
    sessions: Vec<(SessionIdentity, BTreeSet<CounterKey>)>,
}

impl EngineState {
    pub fn collect_latches(&self) -> Latches {
        let latched = self.sessions.values().filter(|session| !session.rate_limiter.latched.is_empty());
        let sessions =
            latched.map(|session| (session.tracked.identity.clone(), session.rate_limiter.latched.clone())).collect();
        Latches { fleet: self.fleet.rate_limiter.latched.clone(), sessions }
    }

    pub fn restore_latches(&mut self, latches: Latches) {
        self.fleet.rate_limiter.latched.extend(latches.fleet);
        for (identity, latched) in latches.sessions {
            let entry = self.sessions.entry(identity.key.clone());
            let session = entry.or_insert_with(|| TrackedSession::new(identity).into());
            session.rate_limiter.latched.extend(latched);
        }
    }
}

impl FleetState {
    pub(super) fn next_epoch(&mut self) -> u64 {
        self.epoch += 1;
        self.epoch
    }

    /// Returns the id of the decision's pass in the history, and allocates it on the first call.
    pub(crate) fn open_pass(&mut self, output: &mut Decision) -> u64 {
        *output.pass_id.get_or_insert_with(|| {
            self.last_pass_id += 1;
            self.last_pass_id
        })
    }
}

impl SessionState {
    /// Returns whether an upcoming pass may have work to do for this session.
    pub fn has_pending_work(&self) -> bool {
        !self.jobs.is_empty() || self.episodes.values().any(Episode::has_pending_work)
    }

    /// Returns whether a live rule is still trying to restart the agent.
    pub fn is_awaiting_respawn(&self, rules: &Rules) -> bool {
        let respawns = |id| {
            rules.rules.get(id).is_some_and(|rule| rules.has_action_kind(rule, |kind| kind == ActionKind::Respawn))
        };
        self.episodes.iter().any(|(id, episode)| respawns(id) && episode.stage == Stage::Live && !episode.is_escalated)
    }

    /// Returns whether the agent has exited, and no rule or job is about to restart it.
    pub fn has_ended(&self, rules: &Rules) -> bool {
        self.tracked.has_state(AgentState::Exited) && !self.is_awaiting_respawn(rules) && !self.has_active_step()
    }

    /// Returns whether the session has an escalated episode or a latched rate limit.
    pub fn has_open_alert(&self) -> bool {
        self.episodes.values().any(|episode| episode.is_escalated) || !self.rate_limiter.latched.is_empty()
    }

    pub(crate) fn has_active_step(&self) -> bool {
        self.jobs.iter().any(|job| job.get_active_step().is_some())
    }

    /// Returns whether an open episode or a job has an intervention other than `reap`.
    pub(super) fn has_recovery_action(&self, rules: &Rules) -> bool {
        let is_recovery_action = |kind: ActionKind| kind.is_intervention() && kind != ActionKind::Reap;
        let mut open_rules = self.episodes.keys().filter_map(|id| rules.rules.get(id));
        let mut job_steps = self.jobs.iter().flat_map(|job| job.iter_kinds(rules));
        open_rules.any(|rule| rules.has_action_kind(rule, is_recovery_action)) || job_steps.any(is_recovery_action)
    }

    /// Returns whether a step is changing the agent's state.
    pub(crate) fn has_active_intervention(&self) -> bool {
        let mut steps = self.jobs.iter().filter_map(Job::get_active_step);
        steps.any(|step| step.uses_keyboard() || step.is_irreversible())
    }

    /// Returns since when the session's longest-waiting job has waited.
    pub(crate) fn get_wait_start(&self) -> Option<Time> {
        self.jobs.iter().filter_map(Job::get_wait_start).min()
    }

    /// Summarizes the active steps for `derive`. `abandoned_jobs` are the ids of the jobs whose runner has died.
    pub(crate) fn summarize_active_steps(&self, abandoned_jobs: &BTreeSet<JobId>) -> ActiveSteps {
        let mut summary = ActiveSteps::default();
        for job in &self.jobs {
            let Some(step) = job.get_active_step() else { continue };
            summary.is_in_transition |= step.is_irreversible();
            summary.is_resuming |= step.is_irreversible() && step.is_resume;
            if abandoned_jobs.contains(&job.id) && step.uses_keyboard() && step.had_no_user_draft {
                summary.abandoned_typing_at = summary.abandoned_typing_at.max(Some(step.started_at));
            }
        }
        summary
    }

    /// Invalidates the state that applied to the previous process or conversation.
    pub(crate) fn apply_identity_change(&mut self, change: IdentityChange, fleet: &mut FleetState) {
        if change.is_replaced {
            self.epoch = fleet.next_epoch();
        }
        if change.is_new_generation {
            self.failures.clear();
            self.pending_replies.clear();
        }
    }
}

impl From<TrackedSession> for SessionState {
    fn from(tracked: TrackedSession) -> SessionState {
        SessionState { tracked, ..SessionState::default() }
    }
}

impl AsRef<TrackedSession> for SessionState {
    fn as_ref(&self) -> &TrackedSession {
        &self.tracked
    }
}

impl AsMut<TrackedSession> for SessionState {
    fn as_mut(&mut self) -> &mut TrackedSession {
        &mut self.tracked
    }
}
