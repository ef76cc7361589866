//! The input and output types of `decide`.

use std::collections::BTreeSet;

use super::state::SessionState;
use crate::audit::{AuditKind, AuditRow, Delivery, HistoryEntry};
use crate::facts::{
    Facts, FleetSnapshot, HookReport, JobId, ProcessId, RunEndRequest, SessionIdentity, SessionKey, SignedDuration,
    Time,
};
use crate::rules::ActionKind;
use crate::step::{HookReply, StepOutcome, StepRequest};

/// Everything outside the engine's state that a decision depends on.
#[derive(Debug, Default)]
pub struct DecisionInput {
    pub snapshot: FleetSnapshot,
    /// `FleetState::epoch` from before the snapshot. The observation of a session that has changed since is outdated.
    pub epoch: u64,
    /// How far the wall clock is ahead of UTC.
    pub utc_offset: SignedDuration,
    /// The process that will perform the step requests.
    pub runner: ProcessId,
    /// The number of its `settings.workers` that have other work.
    pub busy_worker_count: usize,
    /// The ids of the jobs with an active step whose runner has died.
    pub abandoned_jobs: BTreeSet<JobId>,
    /// The error with which the user's rule files fail to load. The rules in use are then the last valid ones.
    pub rules_error: Option<String>,
    /// The report of the hook or status line call in which this decision is made. It replaces the observations.
    pub hook_report: Option<HookReport>,
    /// The runner is in the agent's own process tree, where no intervention may run.
    pub is_inside_agent: bool,
    /// The earliest time at which a pause expires.
    pub pause_expires_at: Option<Time>,
    /// The caller does not wait for `Decision::deadline`, so it is not computed.
    pub skips_deadline: bool,
    /// The outbox of the channels that have a `mute_when`, with each entry's id.
    pub queued_deliveries: Vec<(i64, Delivery)>,
}

/// The event that causes a decision. `session` is a session key, and `None` means every session.
#[derive(Clone, Debug, strum::IntoStaticStr)]
pub enum DecisionTrigger {
    /// A pass. One that the user requested (`is_manual`) is kept in the history even if it does nothing.
    Tick {
        is_manual: bool,
        scope: PassScope,
    },
    /// One session's part of a pass, after an observation of that session alone.
    Review {
        session: SessionKey,
    },
    Outcome {
        session: SessionKey,
        job: JobId,
        outcome: StepOutcome,
    },
    /// `DecisionInput::hook_report` is new. If it `is_late`, its hook has returned, and can neither run a step nor
    /// deliver a reply.
    Hook {
        is_late: bool,
    },
    /// The user's `genesis do`. Unless it `can_wait`, any blocker rejects it.
    Do {
        session: SessionKey,
        action: String,
        can_wait: bool,
    },
    Pause {
        session: Option<SessionKey>,
        until: Option<Time>,
    },
    Resume {
        session: Option<SessionKey>,
    },
    /// The user declines to restore a session that was cut off.
    Forget {
        session: SessionKey,
    },
}

impl DecisionTrigger {
    /// A scheduled pass over all sessions.
    pub const TICK: DecisionTrigger = DecisionTrigger::Tick { is_manual: false, scope: PassScope::All };

    /// Returns the key of the only session that is observed for this trigger. Other triggers observe the whole fleet,
    /// or nothing.
    pub fn get_observed_session(&self) -> Option<&SessionKey> {
        match self {
            DecisionTrigger::Outcome { session, .. } | DecisionTrigger::Review { session } => Some(session),
            _ => None,
        }
    }
}

/// The sessions on which a pass acts. It observes all of them regardless.
#[derive(Clone, Debug, PartialEq)]
pub enum PassScope {
    All,
    /// The sessions that can have woken the pass.
    Woken,
    One(SessionKey),
}

impl PassScope {
    pub fn includes(&self, session: &SessionState) -> bool {
        match self {
            _ if session.tracked.identity.key.is_fleet() => true,
            PassScope::All => true,
            PassScope::Woken => {
                session.tracked.has_hook_reports()
                    || session.tracked.is_cut_off()
                    || session.jobs.iter().any(|job| job.rule.is_none())
            }
            PassScope::One(key) => session.tracked.identity.key == *key,
        }
    }
}

#[derive(Debug, Default)]
pub struct Decision {
    pub audit_rows: Vec<AuditRow>,
    /// The notifications to add to the outbox.
    pub deliveries: Vec<Delivery>,
    /// The ids of the `DecisionInput::queued_deliveries` that are now muted, and must leave the outbox.
    pub recalled_outbox_ids: Vec<i64>,
    /// The steps to perform once the decision is committed.
    pub step_requests: Vec<StepRequest>,
    /// The keys of the sessions whose job lacks only a worker, in queue order. Each needs a `DecisionTrigger::Review`.
    pub queued_sessions: Vec<SessionKey>,
    /// The id of the pass that this decision opened in the history.
    pub pass_id: Option<u64>,
    /// The user requested that pass.
    pub is_manual: bool,
    /// The history entries that changed.
    pub history_entries: Vec<HistoryEntry>,
    /// The key and derived facts of each observed session.
    pub observed_sessions: Vec<(SessionKey, Facts)>,
    /// The facts on which the rules with `scope = "fleet"` were evaluated, if they were.
    pub fleet_facts: Option<Facts>,
    /// The agents that a live rule would restart after a crash, and whose launch file must therefore be saved.
    pub launches_to_save: Vec<SessionIdentity>,
    /// The terminals that a respawn has left owned, each with its recorded owner.
    pub terminals_to_release: Vec<(SessionIdentity, String)>,
    /// The headless runs that have ended.
    pub ended_runs: Vec<(SessionIdentity, RunEndRequest)>,
    /// The keys of the sessions that were removed from the state.
    pub removed_sessions: Vec<SessionKey>,
    /// The old and the new key of a session that has moved to another terminal.
    pub moved_session: Option<(SessionKey, SessionKey)>,
    /// The keys of the sessions that have changed since the observation started.
    pub outdated_sessions: Vec<SessionKey>,
    /// Why `DecisionTrigger::Do` was rejected.
    pub refusal: Option<String>,
    /// The kind of the step whose outcome this is, if it has written a handoff.
    pub handoff_step_kind: Option<ActionKind>,
    /// The replies for the calling hook's response.
    pub replies: Vec<HookReply>,
    /// The reasons for which the calling hook denies its tool call.
    pub denials: Vec<HookReply>,
    /// A pass should observe the calling hook's session soon.
    pub should_wake: bool,
    /// Before this time a pass has no effect, unless an observation changes. `None` means that time alone has none.
    pub deadline: Option<Time>,
}

impl Decision {
    pub fn has_audit_row(&self, kind: AuditKind) -> bool {
        self.audit_rows.iter().any(|row| row.kind == kind)
    }

    /// Appends the effects of the `later` decision. `observed_sessions` keeps its first value.
    pub fn extend(&mut self, later: Decision) {
        self.audit_rows.extend(later.audit_rows);
        self.deliveries.extend(later.deliveries);
        self.step_requests.extend(later.step_requests);
        self.queued_sessions.extend(later.queued_sessions);
        self.history_entries.extend(later.history_entries);
        self.replies.extend(later.replies);
        self.denials.extend(later.denials);
        self.should_wake |= later.should_wake;
        self.deadline = self.deadline.into_iter().chain(later.deadline).min();
    }
}
