//! Classifies the background and scheduled work in a summary. The successor is instructed to restart work only if there
//! is evidence that it was still running.

use crate::agents::handoff::{BackgroundWork, BackgroundWorkKind, HandoffContext, HandoffSummary};
use crate::facts::{Fact, ProcessId, SignedDuration, Time};
use crate::os::System;
use crate::step::{StepOperation, StepRequest, needs_restart};

/// A process's age and a row's time come from different clocks.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum BackgroundWorkStatus {
    /// The work continues to run for the successor.
    Continuing,
    /// The work was running, and terminates with the agent's process.
    Terminated,
    Unknown,
    /// The work has finished or is no longer relevant.
    Finished,
}

struct WorkEvidence<'a> {
    system: &'a System,
    is_agent_alive: bool,
    /// The successor runs in the agent's current process.
    keeps_process: bool,
    launched_at: Option<Time>,
    has_turn_since_launch: bool,
    /// The number of background jobs that the running client displays.
    displayed_count: Option<usize>,
    /// The number of background jobs that have no completion row in the transcript.
    recorded_count: usize,
}

/// Returns a time shortly before the start of `process`.
pub fn estimate_launch_time(process: ProcessId, system: &System) -> Option<Time> {
    system.clock.now().checked_sub(system.processes.get_age(process)).ok().map(|time| time - CLOCK_TOLERANCE)
}

impl WorkEvidence<'_> {
    fn is_from_this_process(&self, work: &BackgroundWork) -> bool {
        work.started_at.is_none() || work.started_at >= self.launched_at
    }

    fn get_work_status(&self, work: &BackgroundWork) -> BackgroundWorkStatus {
        let running =
            if self.keeps_process { BackgroundWorkStatus::Continuing } else { BackgroundWorkStatus::Terminated };
        match work.kind {
            BackgroundWorkKind::Schedule { until: Some(until), .. } if until < self.system.clock.now() => {
                BackgroundWorkStatus::Finished
            }
            BackgroundWorkKind::Schedule { is_durable: true, .. } => BackgroundWorkStatus::Continuing,
            BackgroundWorkKind::Schedule { is_own, .. } if is_own || self.is_from_this_process(work) => running,
            BackgroundWorkKind::Schedule { .. } => BackgroundWorkStatus::Terminated,
            // An earlier process started the work, which is only relevant to the first turn after that process.
            _ if !self.is_from_this_process(work) && self.has_turn_since_launch => BackgroundWorkStatus::Finished,
            BackgroundWorkKind::Background if !self.is_from_this_process(work) => BackgroundWorkStatus::Terminated,
            _ if !self.is_from_this_process(work) => BackgroundWorkStatus::Unknown,
            BackgroundWorkKind::Process(pid) if self.system.processes.read_stat(pid).is_some() => running,
            BackgroundWorkKind::Process(_) if self.is_agent_alive => BackgroundWorkStatus::Finished,
            // Work can end without a transcript row, for example when the user stops it.
            _ if self.displayed_count == Some(0) => BackgroundWorkStatus::Finished,
            BackgroundWorkKind::Background => running,
            BackgroundWorkKind::Polled if self.displayed_count >= Some(self.recorded_count) => running,
            BackgroundWorkKind::Polled | BackgroundWorkKind::Process(_) => BackgroundWorkStatus::Unknown,
        }
    }
}

/// Groups the work in `summary` by status, and retains in `summary` only the work that can outlive this handoff.
pub fn classify_work(request: &StepRequest, summary: &mut HandoffSummary, system: &System) -> HandoffContext {
    let agent = request.target.process;
    let facts = &request.facts;
    let is_agent_alive = system.processes.is_alive(agent);
    let ends_process = match &request.operation {
        StepOperation::Respawn(respawn) => {
            needs_restart(&respawn.action, facts, respawn.is_resumable) || respawn.refusal.is_some()
        }
        operation => matches!(operation, StepOperation::Reap(_)),
    };
    let launched_at = estimate_launch_time(agent, system);
    let displayed_count = facts[Fact::Shells].as_number().zip(facts[Fact::Background].as_number());
    let is_job = |work: &&BackgroundWork| {
        !matches!(work.kind, BackgroundWorkKind::Schedule { .. }) && work.started_at >= launched_at
    };
    let evidence = WorkEvidence {
        system,
        is_agent_alive,
        keeps_process: is_agent_alive && !ends_process,
        launched_at,
        has_turn_since_launch: summary.last_turn_at >= launched_at,
        displayed_count: displayed_count.filter(|_| is_agent_alive).map(|(shells, agents)| (shells + agents) as usize),
        recorded_count: summary.work.iter().filter(is_job).count(),
    };

    let mut circumstances = HandoffContext::default();
    summary.work.retain(|work| {
        let status = evidence.get_work_status(work);
        let list = match (status, work.kind) {
            (BackgroundWorkStatus::Finished, _) => return false,
            (BackgroundWorkStatus::Continuing, BackgroundWorkKind::Schedule { .. }) => &mut circumstances.schedules,
            (BackgroundWorkStatus::Continuing, _) => &mut circumstances.background,
            (BackgroundWorkStatus::Terminated, _) => &mut circumstances.ended,
            (BackgroundWorkStatus::Unknown, _) => &mut circumstances.uncertain,
        };
        list.push(format!("[{}] {}", work.id, work.description));
        status == BackgroundWorkStatus::Continuing
            || (status == BackgroundWorkStatus::Unknown && evidence.keeps_process)
    });
    let running_count = evidence.displayed_count.filter(|_| evidence.keeps_process).unwrap_or_default();
    let unnamed_count = running_count.saturating_sub(circumstances.background.len());
    if unnamed_count > 0 {
        circumstances.background.push(format!("[{unnamed_count} that the records do not name]"));
    }
    circumstances
}
