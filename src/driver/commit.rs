//! Runs `decide` inside a database transaction.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::loaded_rules::LoadedRules;
use super::paths::Paths;
use super::{effects, inbox, pauses, quarantine};
use crate::act;
use crate::audit::{AuditKind, AuditRow};
use crate::database::{Database, LoadedState};
use crate::decide::decide;
use crate::engine::{Decision, DecisionInput, DecisionTrigger, EngineState};
use crate::facts::{Fault, JobId, ProcessId};
use crate::os::System;
use crate::os::panic::catch_panic;
use crate::os::process::ProcessTable;
use crate::os::{self};

/// The database connection that all decisions of one process share.
pub(super) struct DatabaseHandle {
    state_directory: PathBuf,
    system: System,
    pub database: Database,
    pub loaded_state: LoadedState,
    /// The ids of the jobs whose step this process is running, until the result is committed.
    pub running_jobs: BTreeSet<JobId>,
}

/// A user command must wait until no other process is running a job for its sessions.
#[derive(Debug, thiserror::Error)]
#[error("a job is running")]
pub(super) struct JobRunningError;

impl DatabaseHandle {
    pub fn new(paths: &Paths, database: Database) -> DatabaseHandle {
        DatabaseHandle {
            state_directory: paths.state_directory.clone(),
            system: paths.system.clone(),
            database,
            loaded_state: LoadedState::default(),
            running_jobs: BTreeSet::new(),
        }
    }

    /// Reloads the engine state if the database has changed, and returns it.
    pub fn load_state(&mut self) -> Result<&EngineState> {
        self.database.load_state(&mut self.loaded_state)?;
        Ok(&self.loaded_state.state)
    }

    /// Decides on `trigger`, and commits the new state and the audit rows. `in_transaction` runs in the same transaction.
    pub fn commit(
        &mut self,
        loaded_rules: &LoadedRules,
        mut decision_input: DecisionInput,
        trigger: &DecisionTrigger,
        in_transaction: impl FnOnce(&Database, &Decision) -> Result<()>,
    ) -> Result<Decision> {
        let rules = &loaded_rules.rules;
        let DatabaseHandle { state_directory, system, database, loaded_state, running_jobs } = self;
        let processes = &*system.processes;
        let mut inbox_paths = Vec::new();
        let mut has_effects = false;
        let decision = database.commit_decision(loaded_state, rules, |engine_state| {
            if has_running_job(engine_state, trigger, processes) {
                return Err(JobRunningError.into());
            }
            // The time and the pauses are read inside the transaction, so that no later commit has older values.
            let now = system.clock.now();
            if engine_state.fleet.last_job_id == JobId(0) && engine_state.fleet.last_pass_at.is_none() {
                // Plan files outlive the database, and are named by job id, so a new database must not reuse an id.
                engine_state.fleet.last_job_id = act::find_last_planned_job(state_directory);
                pauses::create_pause_directory(state_directory)?;
            }
            // Retries the effects that failed, or whose process was killed after its commit. A hook leaves them to a
            // pass.
            let effect_faults = match trigger {
                DecisionTrigger::Hook { .. } => Vec::new(),
                _ => effects::apply_effects(state_directory, database, engine_state, now, processes)?,
            };
            decision_input.pause_expires_at =
                pauses::set_paused_facts(state_directory, &mut decision_input.snapshot, now);
            decision_input.snapshot.faults.extend(loaded_rules.skipped_entries.iter().cloned().map(Fault::from));
            if let DecisionTrigger::Tick { .. } = trigger {
                decision_input.queued_deliveries = database.list_recallable_deliveries(rules)?;
            }
            let completed_job = if let DecisionTrigger::Outcome { job, .. } = trigger { Some(job) } else { None };
            let complete_input = |decision_input: DecisionInput, engine_state: &EngineState| DecisionInput {
                utc_offset: os::get_utc_offset(now),
                runner: processes.get_current_id(),
                busy_worker_count: running_jobs.iter().filter(|job| Some(*job) != completed_job).count(),
                abandoned_jobs: find_abandoned_jobs(engine_state, running_jobs, processes),
                rules_error: loaded_rules.summarize_first_error(),
                ..decision_input
            };
            let mut inbox_decision = Decision::default();
            for report in inbox::take_reports(state_directory, database, &mut inbox_paths)? {
                let decide_on_report = |engine_state: &mut EngineState| {
                    let decision_input = DecisionInput {
                        hook_report: Some(report.clone()),
                        is_inside_agent: true,
                        ..DecisionInput::default()
                    };
                    decide(
                        rules,
                        complete_input(decision_input, engine_state),
                        engine_state,
                        &DecisionTrigger::Hook { is_late: true },
                        now,
                    )
                };
                // A report that causes a panic would stay in the inbox, and fail every later transaction.
                match catch_panic(|| {
                    decide_on_report(&mut quarantine::extract_session(engine_state, &report.identity.key))
                }) {
                    Ok(_) => inbox_decision.extend(decide_on_report(engine_state)),
                    Err(panic) => {
                        let error = loaded_rules.rules.secrets.mask_text(&panic.to_string());
                        inbox_decision.audit_rows.push(AuditRow::new(
                            now,
                            AuditKind::Fault,
                            format!("A hook's report is discarded: {error}."),
                        ));
                    }
                }
            }
            let mut decision = decide(rules, complete_input(decision_input, engine_state), engine_state, trigger, now);
            std::mem::swap(&mut inbox_decision.audit_rows, &mut decision.audit_rows);
            decision.extend(inbox_decision);

            // The pause is copied before the commit, so that no pass sees the moved session unpaused. After a rollback
            // no session has `new_key`.
            if let Some((old_key, new_key)) = &decision.moved_session {
                pauses::copy_pause(state_directory, old_key, new_key, now)?;
            }
            decision.audit_rows.extend(effect_faults);
            has_effects = effects::enqueue_effects(database, &decision)?;
            in_transaction(database, &decision)?;
            Ok((decision, now))
        })?;
        inbox::remove_reports(inbox_paths);
        if has_effects {
            // The decision is committed, so its step requests must be returned. After an error the effects stay
            // pending.
            let result = database.commit_decision(loaded_state, rules, |engine_state| {
                let now = system.clock.now();
                let audit_rows = effects::apply_effects(state_directory, database, engine_state, now, processes)?;
                Ok((Decision { audit_rows, ..Decision::default() }, now))
            });
            if let Err(error) = result {
                tracing::warn!("cannot apply the pending file effects: {error:#}");
            }
        }
        if let DecisionTrigger::Outcome { job, .. } = trigger {
            running_jobs.remove(job);
        }
        running_jobs.extend(decision.step_requests.iter().map(|request| request.job_id));
        Ok(decision)
    }
}

/// Returns the ids of the jobs whose runner process has died, or is this process while the id is not in `own_jobs`.
pub(super) fn find_abandoned_jobs(
    engine_state: &EngineState,
    own_jobs: &BTreeSet<JobId>,
    processes: &dyn ProcessTable,
) -> BTreeSet<JobId> {
    let own_pid = processes.get_current_id().pid;
    let is_running =
        |runner: ProcessId, job| processes.is_alive(runner) && (runner.pid != own_pid || own_jobs.contains(&job));
    engine_state
        .iter_jobs()
        .filter(|job| job.get_runner().is_some_and(|runner| !is_running(runner, job.id)))
        .map(|job| job.id)
        .collect()
}

/// Returns whether `trigger` is a user command for whose sessions another process is running a job. A suspended process
/// does not count.
pub(super) fn has_running_job(
    engine_state: &EngineState,
    trigger: &DecisionTrigger,
    processes: &dyn ProcessTable,
) -> bool {
    let session_key = match trigger {
        DecisionTrigger::Do { session, .. } => Some(session),
        DecisionTrigger::Pause { session, .. } | DecisionTrigger::Resume { session } => session.as_ref(),
        _ => return false,
    };
    let sessions =
        engine_state.sessions.iter().filter(|(key, _)| session_key.is_none_or(|session_key| session_key == *key));
    let mut runners =
        sessions.flat_map(|(_, session)| &session.jobs).filter_map(|job| processes.find_process(job.get_runner()?));
    let own_pid = processes.get_current_id().pid;
    runners.any(|runner| !runner.is_stopped && runner.id.pid != own_pid)
}

/// Locks `mutex` and ignores poisoning, because the database has rolled back the transaction of a thread that panicked.
pub(super) fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
