//! The threads that execute jobs. The engine requests at most one step for each worker, and queues the other sessions.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Error, Result};
use indexmap::IndexSet;

use super::commit::lock_mutex;
use super::cycle;
use super::instance::Driver;
use super::live::LiveRuntime;
use crate::audit::AuditKind;
use crate::engine::{Decision, DecisionTrigger, PassScope};
use crate::facts::{SessionKey, Time};
use crate::os::clock::ThreadRegistration;
use crate::os::panic::catch_panic;
use crate::os::signals::SignalListener;
use crate::step::StepRequest;

pub(super) struct WorkerPool<'a> {
    driver: &'a Driver,
    scope: PassScope,
    signals: &'a SignalListener,
    state: Mutex<WorkerPoolState>,
}

#[derive(Default)]
struct WorkerPoolState {
    /// These are based on a fresh observation, so each starts immediately.
    requests: Vec<StepRequest>,
    /// Session keys. Each session is observed again when a worker takes it.
    queue: IndexSet<SessionKey>,
    sessions_in_review: BTreeSet<SessionKey>,
    busy_count: usize,
    fault: Option<Error>,
    /// When a worker last committed an audit row.
    progress_at: Option<Instant>,
    has_new_results: bool,
    /// The earliest deadline of the decisions since the last `take_deadline`.
    deadline: Option<Time>,
}

enum WorkerTask {
    Execute(Box<StepRequest>),
    Review(SessionKey),
}

impl<'a> WorkerPool<'a> {
    pub fn new(driver: &'a Driver, scope: PassScope, signals: &'a SignalListener) -> Self {
        WorkerPool { driver, scope, signals, state: Mutex::default() }
    }

    pub fn enqueue_work(&self, requests: Vec<StepRequest>, queued: Vec<SessionKey>) {
        if !requests.is_empty() || !queued.is_empty() {
            let mut state = lock_mutex(&self.state);
            state.requests.extend(requests);
            state.queue.extend(
                queued.into_iter().filter(|key| !matches!(&self.scope, PassScope::One(scope_key) if scope_key != key)),
            );
            self.signals.wakeup_pipe.notify();
        }
    }

    /// Starts a thread for each step request, and for as many queued sessions as `settings.workers` allows.
    pub fn spawn_workers<'s>(&'s self, threads: &'s thread::Scope<'s, '_>) {
        let max_workers = self.driver.get_loaded_rules().rules.settings.workers.get();
        let mut state = lock_mutex(&self.state);
        let mut tasks: Vec<WorkerTask> =
            state.requests.drain(..).map(|request| WorkerTask::Execute(request.into())).collect();
        let WorkerPoolState { queue, sessions_in_review, busy_count, .. } = &mut *state;
        let free_count = max_workers.saturating_sub(*busy_count + tasks.len());
        tasks.extend(
            queue.extract_if(.., |key| sessions_in_review.insert(key.clone())).take(free_count).map(WorkerTask::Review),
        );
        *busy_count += tasks.len();
        for task in tasks {
            // Dropping the registration wakes the scheduler.
            let registration = ThreadRegistration::new(&self.driver.paths.system.clock, &self.signals.wakeup_pipe);
            threads.spawn(move || {
                let _registration = registration;
                self.run_worker(task);
            });
        }
    }

    fn run_worker(&self, task: WorkerTask) {
        let key = if let WorkerTask::Review(key) = &task { Some(key.clone()) } else { None };
        let result = catch_panic(|| Ok((self.run_task(task)?, self.driver.paths.system.clock.monotonic_now())));
        let mut state = lock_mutex(&self.state);
        match result.unwrap_or_else(|error| Err(error.into())) {
            Ok((decision, finished_at)) => {
                state.deadline = state.deadline.into_iter().chain(decision.deadline).min();
                if !decision.audit_rows.is_empty() {
                    state.progress_at = Some(finished_at);
                }
                state.has_new_results |=
                    decision.has_audit_row(AuditKind::Acted) || decision.has_audit_row(AuditKind::Recovered);
            }
            Err(fault) => {
                state.fault.get_or_insert(fault);
            }
        }
        if let Some(key) = &key {
            state.sessions_in_review.remove(key);
        }
        state.busy_count -= 1;
    }

    fn run_task(&self, task: WorkerTask) -> Result<Decision> {
        let dispatch_work = |requests, queued| self.enqueue_work(requests, queued);
        let mut runtime = LiveRuntime::new(self.driver, &dispatch_work);
        let decision = match task {
            WorkerTask::Execute(request) => {
                cycle::execute_requests(&mut runtime, Decision { step_requests: vec![*request], ..Decision::default() })
            }
            WorkerTask::Review(session) => cycle::run_cycle(&mut runtime, &DecisionTrigger::Review { session }),
        }?;
        self.driver.publish_commits().map(|()| decision)
    }

    pub fn is_idle(&self) -> bool {
        let state = lock_mutex(&self.state);
        state.busy_count == 0 && state.requests.is_empty() && state.queue.is_empty()
    }

    pub fn clear_queue(&self) {
        lock_mutex(&self.state).queue.clear();
    }

    pub fn take_fault(&self) -> Option<Error> {
        lock_mutex(&self.state).fault.take()
    }

    /// Returns whether a step has completed or a session has recovered since the last call.
    pub fn take_has_new_results(&self) -> bool {
        std::mem::take(&mut lock_mutex(&self.state).has_new_results)
    }

    pub fn take_deadline(&self) -> Option<Time> {
        lock_mutex(&self.state).deadline.take()
    }

    pub fn progress_at(&self) -> Option<Instant> {
        lock_mutex(&self.state).progress_at
    }
}
