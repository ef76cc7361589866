//! Waits until a pass is due or an event arrives, runs the pass, and starts the workers that execute its step requests.
//! A pass never waits for a worker.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::commit::{self, JobRunningError};
use super::instance::Driver;
use super::live::LiveRuntime;
use super::wake::WakeRegistration;
use super::workers::WorkerPool;
use super::{cycle, repair};
use crate::engine::{Decision, DecisionTrigger, EngineState, PassScope};
use crate::facts::{SessionKey, SignedDuration, Time};
use crate::observe::FailureWatcher;
use crate::os::clock::Clock;
use crate::os::process::ExecutableInode;
use crate::os::signals::{ReceivedSignal, SignalListener};
use crate::os::to_timeout;
use crate::timer::{self, PassTimer};

pub enum PassSchedule {
    /// One pass or user command, and the jobs that it starts.
    Once(DecisionTrigger),
    /// Passes while these sessions have pending work, for up to `stay_for` after the latest wake-up.
    Attend(PassScope),
    /// Passes for this session, which has ended, at each deadline and at `run_interval`.
    AwaitUnmute(SessionKey),
    /// Passes at each deadline, and at `interval` or else `watch_interval`, continuing after errors. A failure of the
    /// agent in `adjacent_pane` triggers a pass immediately.
    Watch { interval: Option<SignedDuration>, adjacent_pane: Option<String> },
}

#[derive(PartialEq)]
pub enum SchedulerExit {
    /// No further pass is scheduled. Time alone has no effect on the sessions before `deadline`.
    Finished { deadline: Option<Time> },
    /// A signal or the `PassCallback` has stopped the scheduler.
    Interrupted,
    /// The executable has been replaced by a new installation.
    ExecutableReplaced,
}

impl PassSchedule {
    fn get_scope(&self) -> PassScope {
        match self {
            PassSchedule::Once(DecisionTrigger::Tick { scope, .. }) | PassSchedule::Attend(scope) => scope.clone(),
            PassSchedule::Once(DecisionTrigger::Do { session, .. }) | PassSchedule::AwaitUnmute(session) => {
                PassScope::One(session.clone())
            }
            PassSchedule::Once(_) | PassSchedule::Watch { .. } => PassScope::All,
        }
    }
}

/// Called with the result of each pass and with each error, and with whether any job is running. Returning an error or
/// `Break` stops the scheduler.
pub type PassCallback<'a> = &'a mut dyn FnMut(Result<Decision>, bool) -> Result<ControlFlow<()>>;

impl Driver {
    /// Runs `schedule` to completion, and returns the decision of the first pass.
    pub fn run_schedule(&self, schedule: &PassSchedule, on_wait: &dyn Fn()) -> Result<Decision> {
        let mut first_decision = None;
        let mut keep_first = |decision: Result<Decision>, _| {
            first_decision.get_or_insert(decision?);
            Ok(ControlFlow::Continue(()))
        };
        self.run_schedule_with_callback(schedule, &mut keep_first, on_wait)?;
        Ok(first_decision.unwrap_or_default())
    }

    /// Runs `schedule`, and returns once no job of this process is running. `on_wait` is called if the user has to wait
    /// for a job.
    pub fn run_schedule_with_callback(
        &self,
        schedule: &PassSchedule,
        on_pass: PassCallback,
        on_wait: &dyn Fn(),
    ) -> Result<SchedulerExit> {
        let signals = self.paths.system.listen_for_signals()?;
        let clock = &*self.paths.system.clock;
        let workers = WorkerPool::new(self, schedule.get_scope(), &signals);
        let now = clock.monotonic_now();
        let mut timer = PassTimer::new(now);
        timer.force_pass(now);
        if let PassSchedule::Attend(scope) = schedule {
            // A pass for one session is requested after its output has settled, so it need not be repeated.
            timer.record_wake(now, !matches!(scope, PassScope::One(_)));
        }
        std::thread::scope(|threads| {
            let mut scheduler = Scheduler {
                driver: self,
                clock,
                schedule,
                signals: &signals,
                workers: &workers,
                spawn_workers: &|| workers.spawn_workers(threads),
                on_wait,
                timer,
                deadline: None,
                is_first_pass: true,
                next_result_poll_at: now,
                wake_registration: None,
                failure_watcher: FailureWatcher::default(),
                deferred_error: None,
            };
            let exit = scheduler.run_until_finished(on_pass);
            scheduler.wake_registration = None;
            let exit = scheduler.finish_jobs(false).and(exit)?;
            scheduler.deferred_error.map_or(Ok(exit), Err)
        })
    }
}

struct Scheduler<'a> {
    driver: &'a Driver,
    clock: &'a dyn Clock,
    schedule: &'a PassSchedule,
    signals: &'a SignalListener,
    workers: &'a WorkerPool<'a>,
    spawn_workers: &'a dyn Fn(),
    on_wait: &'a dyn Fn(),
    timer: PassTimer,
    /// The earliest deadline of the last pass and of the workers' decisions since.
    deadline: Option<Time>,
    is_first_pass: bool,
    /// When the sessions whose results other jobs wait for are next observed.
    next_result_poll_at: Instant,
    wake_registration: Option<WakeRegistration>,
    failure_watcher: FailureWatcher,
    /// The first error of a worker or of the export. It is returned at the end, so that every queued session is still
    /// served.
    deferred_error: Option<anyhow::Error>,
}

impl Scheduler<'_> {
    fn run_until_finished(&mut self, on_pass: PassCallback) -> Result<SchedulerExit> {
        let executable = ExecutableInode::read_current();
        loop {
            let is_pass_due = self.timer.is_due(self.clock.monotonic_now());
            for result in self.collect_results(is_pass_due) {
                if on_pass(result, !self.workers.is_idle())?.is_break() {
                    return Ok(SchedulerExit::Interrupted);
                }
            }
            // Read before the awaited sessions, because a worker that finishes in between may add one.
            let is_idle = self.workers.is_idle();
            let is_awaiting_results = self.review_awaited_sessions();
            (self.spawn_workers)();
            self.apply_worker_results(is_idle);
            if is_idle && is_pass_due && self.is_watch() && executable.is_replaced() {
                return Ok(SchedulerExit::ExecutableReplaced);
            }
            let is_finished =
                is_idle && self.timer.get_due_at().is_none() && !is_awaiting_results && self.workers.is_idle();
            if is_finished {
                // From here on a hook starts another process. A wake-up that was sent just before is still received
                // below.
                self.wake_registration = None;
            }
            let timeout = if is_finished { Duration::ZERO } else { self.get_wait_timeout(is_awaiting_results) };
            match self.wait_for_event(timeout) {
                Some(ReceivedSignal::Stop) => return self.finish_jobs(true).map(|()| SchedulerExit::Interrupted),
                Some(ReceivedSignal::Suspend) => self.suspend_process()?,
                Some(ReceivedSignal::Wake) if !matches!(self.schedule, PassSchedule::Once(_)) => {
                    self.timer.record_wake(self.clock.monotonic_now(), true);
                }
                _ if is_finished => {
                    let exit = SchedulerExit::Finished { deadline: self.deadline };
                    return self.workers.take_fault().map_or(Ok(exit), Err);
                }
                _ => {}
            }
        }
    }

    fn is_watch(&self) -> bool {
        matches!(self.schedule, PassSchedule::Watch { .. })
    }

    fn get_stay_duration(&self) -> Duration {
        to_timeout(self.driver.get_loaded_rules().rules.settings.stay_for)
    }

    /// Runs a pass if `is_pass_due`, and starts the workers. Returns the results and errors for the `PassCallback`.
    fn collect_results(&mut self, is_pass_due: bool) -> Vec<Result<Decision>> {
        let mut results = Vec::new();
        if is_pass_due {
            results.push(self.run_pass());
        }
        (self.spawn_workers)();
        let mut errors = Vec::from_iter(self.workers.take_fault());
        if is_pass_due {
            self.schedule_next_pass();
            errors.extend(self.driver.publish_commits().and(self.driver.back_up_safeguards()).err());
        }
        if self.is_watch() {
            results.extend(errors.into_iter().map(Err));
        } else if self.deferred_error.is_none() {
            self.deferred_error = errors.into_iter().next();
        }
        results
    }

    fn run_pass(&mut self) -> Result<Decision> {
        let paths = &self.driver.paths;
        let started_at = self.clock.monotonic_now();
        // This pass supersedes the deadlines of earlier decisions.
        self.workers.take_deadline();
        let tick = DecisionTrigger::Tick { is_manual: false, scope: self.schedule.get_scope() };
        let result = match self.schedule {
            PassSchedule::Once(trigger) if self.is_first_pass => self.run_after_running_jobs(trigger),
            PassSchedule::Watch { .. } => {
                if !self.wake_registration.as_ref().is_some_and(WakeRegistration::is_current) {
                    self.wake_registration = None;
                    self.wake_registration = WakeRegistration::register_watch(paths);
                }
                repair::run_with_repair(paths, || self.run_cycle(&tick))
            }
            // The user did not start this process, so it must not recreate a state directory that was removed.
            PassSchedule::Attend(_) | PassSchedule::AwaitUnmute(_) if !paths.state_directory.exists() => {
                Err(anyhow!("the state directory {} has been removed", paths.state_directory.display()))
            }
            PassSchedule::Attend(PassScope::Woken) if self.wake_registration.is_none() => {
                self.wake_registration = WakeRegistration::register_woken_pass(paths);
                self.run_cycle(&tick)
            }
            _ => self.run_cycle(&tick),
        };
        self.is_first_pass = false;
        self.timer.record_pass(started_at, self.clock.monotonic_now());
        self.deadline = result.as_ref().ok().and_then(|decision| decision.deadline);
        result
    }

    fn run_cycle(&self, trigger: &DecisionTrigger) -> Result<Decision> {
        if !self.is_first_pass || self.is_watch() {
            self.driver.reload_if_changed()?;
        }
        let dispatch_work = |requests, queued| self.workers.enqueue_work(requests, queued);
        let mut runtime = LiveRuntime::new(self.driver, &dispatch_work);
        runtime.skips_deadline = matches!(self.schedule, PassSchedule::Once(_));
        cycle::run_cycle(&mut runtime, trigger)
    }

    /// Runs a user command after every running job of its sessions, including any job that starts while it waits.
    fn run_after_running_jobs(&self, trigger: &DecisionTrigger) -> Result<Decision> {
        let mut has_waited = false;
        loop {
            match self.run_cycle(trigger) {
                Err(error) if error.is::<JobRunningError>() => {}
                result => return result,
            }
            if !std::mem::replace(&mut has_waited, true) {
                (self.on_wait)();
            }
            while self.driver.read_state(|_, engine_state| {
                Ok(commit::has_running_job(engine_state, trigger, &*self.driver.paths.system.processes))
            })? {
                match self.signals.wait_for_signal(self.clock, timer::MIN_POLL_INTERVAL) {
                    Some(ReceivedSignal::Stop) => bail!("interrupted while waiting for a running job"),
                    Some(ReceivedSignal::Suspend) => self.signals.suspend_process(),
                    _ => {}
                }
            }
        }
    }

    /// Returns `read` of the engine state, or the default value if that cannot be loaded. A pass reports such an error.
    fn query_state<T: Default>(driver: &Driver, read: impl FnOnce(&EngineState) -> T) -> T {
        driver.read_state(|_, engine_state| Ok(read(engine_state))).unwrap_or_else(|error| {
            tracing::debug!("cannot load the engine state between passes: {error:#}");
            T::default()
        })
    }

    /// Sets the regular interval and the polls that follow a pass.
    fn schedule_next_pass(&mut self) {
        let driver = self.driver;
        let settings = &driver.get_loaded_rules().rules.settings;
        let now = self.clock.monotonic_now();
        let scope = self.schedule.get_scope();
        let has_pending_work = |engine_state: &EngineState| {
            engine_state.sessions.values().any(|session| scope.includes(session) && session.has_pending_work())
        };
        self.timer.poll_after_wake(now, to_timeout(settings.stay_for), || Self::query_state(driver, has_pending_work));
        if let PassSchedule::AwaitUnmute(_) = self.schedule {
            self.timer.set_interval(to_timeout(settings.run_interval));
        }
        let PassSchedule::Watch { interval, adjacent_pane } = self.schedule else { return };
        self.timer.set_interval(to_timeout(interval.unwrap_or(settings.watch_interval)));
        let Some(pane) = adjacent_pane else { return };
        self.failure_watcher.session = Self::query_state(driver, |engine_state| {
            Some(driver.paths.find_session_in_pane(pane, engine_state)?.tracked.identity.clone())
        });
        // An agent can be restarted only after a pass has observed it, so that must not wait for the interval.
        if self.failure_watcher.session.is_none() && self.timer.get_age(now) < to_timeout(settings.launch_timeout) {
            self.timer.request_poll(timer::AGENT_POLL_INTERVAL);
        }
    }

    /// Advances the next pass for the deadline, and for a job's result that may have unblocked other jobs.
    fn apply_worker_results(&mut self, is_idle: bool) {
        let now = self.clock.monotonic_now();
        let may_continue = match self.schedule {
            PassSchedule::Once(DecisionTrigger::Tick { .. }) => self.timer.get_age(now) < self.get_stay_duration(),
            PassSchedule::Once(_) => false,
            PassSchedule::Attend(_) | PassSchedule::AwaitUnmute(_) | PassSchedule::Watch { .. } => true,
        };
        if is_idle
            && self.workers.take_has_new_results()
            && may_continue
            && Self::query_state(self.driver, EngineState::has_blocked_jobs)
        {
            self.timer.request_pass(now);
        }
        self.deadline = self.deadline.into_iter().chain(self.workers.take_deadline()).min();
        let wall_now = self.clock.now();
        // A deadline never keeps the process running. One that has expired waits for the workers, whose steps a pass
        // over a large fleet would delay.
        if let Some(deadline) = self.deadline
            && self.timer.get_due_at().is_some()
            && (is_idle || deadline > wall_now)
        {
            self.timer.set_deadline(deadline, wall_now, now);
        }
    }

    /// Queues a review of the sessions whose results other jobs wait for, if one is due. Returns whether there are any.
    fn review_awaited_sessions(&mut self) -> bool {
        let stay_for = self.driver.get_loaded_rules().rules.settings.stay_for;
        let Some(progress_at) = self.workers.progress_at() else { return false };
        let elapsed = self.clock.elapsed_since(progress_at);
        if elapsed >= to_timeout(stay_for) || matches!(self.schedule.get_scope(), PassScope::One(_)) {
            return false;
        }
        let awaited_keys =
            Self::query_state(self.driver, |state| state.find_awaited_sessions(stay_for, self.clock.now()));
        if awaited_keys.is_empty() {
            return false;
        }
        let now = self.clock.monotonic_now();
        let poll_at = now + timer::get_result_poll_interval(elapsed);
        if self.next_result_poll_at <= now {
            self.workers.enqueue_work(Vec::new(), awaited_keys);
            self.next_result_poll_at = poll_at;
        }
        self.next_result_poll_at = self.next_result_poll_at.min(poll_at);
        true
    }

    /// Returns the time until the next pass, review or check of the adjacent agent.
    fn get_wait_timeout(&self, is_awaiting_results: bool) -> Duration {
        let now = self.clock.monotonic_now();
        let poll_at = is_awaiting_results.then_some(self.next_result_poll_at);
        let agent_poll_at = self.failure_watcher.session.as_ref().map(|_| now + timer::AGENT_POLL_INTERVAL);
        let wake_at = [self.timer.get_due_at(), poll_at, agent_poll_at].into_iter().flatten().min();
        wake_at.map_or(timer::POLL_INTERVAL, |wake_at| wake_at.saturating_duration_since(now))
    }

    /// Waits for a signal or a worker. A new failure of the adjacent agent counts as a wake-up.
    fn wait_for_event(&mut self, timeout: Duration) -> Option<ReceivedSignal> {
        self.signals.wait_for_signal(self.clock, timeout).or_else(|| {
            let has_failed = self.failure_watcher.poll_new_failure(&self.driver.get_loaded_rules().rules);
            has_failed.then_some(ReceivedSignal::Wake)
        })
    }

    fn suspend_process(&mut self) -> Result<()> {
        // After this the process holds no job or lock that another genesis process needs.
        self.finish_jobs(true).and(self.driver.outbox.close())?;
        self.signals.suspend_process();
        if self.timer.get_due_at().is_some() {
            self.timer.force_pass(self.clock.monotonic_now());
        }
        Ok(())
    }

    /// Waits for the running jobs to finish, and starts no queued job. `is_user_waiting` enables the `on_wait`
    /// callback.
    fn finish_jobs(&self, is_user_waiting: bool) -> Result<()> {
        if is_user_waiting && !self.workers.is_idle() {
            (self.on_wait)();
        }
        while !self.workers.is_idle() {
            self.workers.clear_queue();
            (self.spawn_workers)();
            self.signals.wait_for_worker(self.clock, timer::POLL_INTERVAL);
        }
        self.workers.take_fault().map_or(Ok(()), Err)
    }
}
