//! The runtime for this machine, used by a pass over all sessions and by a worker for one session.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;

use super::commit::lock_mutex;
use super::context::DriverStepContext;
use super::cycle::Runtime;
use super::hook::faults;
use super::inspection::preview_session_names;
use super::instance::Driver;
use super::loaded_rules::LoadedRules;
use super::quarantine;
use crate::act;
use crate::database::JsonTable;
use crate::decide::decide;
use crate::engine::{Decision, DecisionInput, DecisionTrigger, EngineState};
use crate::facts::{Fact, Fault, FleetSnapshot, SessionIdentity, SessionKey, Time};
use crate::observe::{ObservationHints, Observer, ObserverCache, ObserverCaches, ProbeMode, ProbeRunner, SessionNames};
use crate::os::panic::catch_panic;
use crate::step::{StepOutcome, StepRequest};

const EMPTY_TERMINALS_KEY: &str = "vacant_terminals";

/// The runtime of one thread.
pub(super) struct LiveRuntime<'a> {
    driver: &'a Driver,
    loaded_rules: Arc<LoadedRules>,
    /// Receives the step requests that this thread does not execute itself, and the keys of the queued sessions.
    dispatch_work: &'a (dyn Fn(Vec<StepRequest>, Vec<SessionKey>) + Sync),
    cache_table: JsonTable<SessionKey, ObserverCache>,
    caches: ObserverCaches,
    hints: ObservationHints,
    /// The sessions that were known before the observation.
    known_sessions: Vec<SessionIdentity>,
    /// The step request whose result has not been committed yet.
    pending_request: Option<StepRequest>,
    /// The value of `DecisionInput::skips_deadline` for a pass.
    pub skips_deadline: bool,
}

/// A snapshot of all hosts, with the fleet's `epoch` and `last_pass_at` from before it was taken.
struct FleetObservation {
    snapshot: FleetSnapshot,
    epoch: u64,
    last_pass_at: Option<Time>,
}

impl<'a> LiveRuntime<'a> {
    pub fn new(driver: &'a Driver, dispatch_work: &'a (dyn Fn(Vec<StepRequest>, Vec<SessionKey>) + Sync)) -> Self {
        LiveRuntime {
            driver,
            loaded_rules: driver.get_loaded_rules(),
            dispatch_work,
            cache_table: JsonTable::default(),
            caches: ObserverCaches::default(),
            hints: ObservationHints::default(),
            known_sessions: Vec::new(),
            pending_request: None,
            skips_deadline: false,
        }
    }

    fn get_cache(&mut self, key: &SessionKey) -> &mut ObserverCache {
        self.caches
            .entry(key.clone())
            .or_insert_with(|| lock_mutex(&self.driver.database_handle).database.load_cache(key))
    }

    /// Observes all sessions, and adds the facts of probes. If `is_manual`, the observer skips nothing.
    fn observe_all(&mut self, is_manual: bool) -> Result<DecisionInput> {
        // A pass holds no lock, so one that hangs blocks no other. Its observation is stale if another pass has
        // committed meanwhile.
        let mut observation = self.observe_hosts(is_manual)?;
        if self.driver.read_state(|_, engine_state| Ok(engine_state.fleet.last_pass_at))? != observation.last_pass_at {
            observation = self.observe_hosts(is_manual)?;
        }
        let FleetObservation { mut snapshot, epoch, last_pass_at } = observation;
        let Driver { paths, probe_threads, .. } = self.driver;
        let rules = &self.loaded_rules.rules;
        let now = paths.system.clock.now();
        if let Some((fault, _)) =
            faults::read_recent_fault(rules, &paths.state_directory, rules.settings.pass_overdue, now)
        {
            snapshot.faults.push(Fault { summary: format!("A hook failed: {}", fault.summary), ..fault });
        }
        act::mark_autonomous_sessions(&paths.state_directory, &mut snapshot);
        let names = self.read_session_names(&snapshot)?;
        let running_probes = ProbeRunner::new(rules, &paths.system, &paths.state_directory, ProbeMode::Background)
            .add_probe_facts(&mut snapshot, &names);
        lock_mutex(probe_threads).retain(|thread| !thread.is_finished());
        lock_mutex(probe_threads).extend(running_probes);
        let is_first_pass_of_hour =
            last_pass_at.is_none_or(|pass_at| pass_at.as_second() / 3600 != now.as_second() / 3600);
        if is_first_pass_of_hour {
            self.prune_expired_files(now)?;
        }
        Ok(DecisionInput {
            snapshot,
            epoch,
            is_inside_agent: self.driver.is_inside_agent,
            skips_deadline: self.skips_deadline,
            ..DecisionInput::default()
        })
    }

    fn observe_hosts(&mut self, is_manual: bool) -> Result<FleetObservation> {
        let Driver { paths, database_handle, prefetched_listing, cache_table, .. } = self.driver;
        let rules = &self.loaded_rules.rules;
        let clock = &paths.system.clock;
        let (epoch, last_pass_at, suspended_pid) = self.driver.read_state(|database, engine_state| {
            self.cache_table = std::mem::take(&mut lock_mutex(cache_table));
            self.known_sessions = engine_state.list_identities();
            self.caches = database.load_caches(&mut self.cache_table);
            self.hints = ObservationHints::default();
            if !is_manual {
                self.hints.empty_terminals = database.get_value(EMPTY_TERMINALS_KEY).ok().flatten().unwrap_or_default();
                self.hints.working_sessions = engine_state.find_undisturbed_sessions(rules, clock.now());
            }
            let runners =
                engine_state.iter_jobs().filter_map(|job| paths.system.processes.find_process(job.get_runner()?));
            let suspended_pid = runners.filter(|runner| runner.is_stopped).map(|runner| runner.id.pid).min();
            Ok((engine_state.fleet.epoch, engine_state.fleet.last_pass_at, suspended_pid))
        })?;
        let prefetched_listing = lock_mutex(prefetched_listing)
            .take()
            .filter(|(version, _)| lock_mutex(database_handle).loaded_state.version == Some(*version));
        let hosts = &paths.create_hosts_with_listing(rules, prefetched_listing.map(|(_, listing)| listing));
        let observer = Observer { rules, hosts, system: &paths.system };
        let mut snapshot = observer.observe_all(&self.known_sessions, &mut self.caches, &mut self.hints, clock.now());
        if let Some(pid) = suspended_pid {
            snapshot.faults.push(
                format!("A job is blocked because its genesis process is suspended: `kill -CONT {pid}` resumes it.")
                    .into(),
            );
        }
        Ok(FleetObservation { snapshot, epoch, last_pass_at })
    }

    fn read_session_names(&self, snapshot: &FleetSnapshot) -> Result<SessionNames> {
        let rules = &self.loaded_rules.rules;
        if !rules.has_probe_template() {
            return Ok(SessionNames::new());
        }
        self.driver.read_state(|_, engine_state| Ok(preview_session_names(rules, engine_state, snapshot)))
    }

    /// Removes the backups and handoff records whose retention period has ended.
    fn prune_expired_files(&self, now: Time) -> Result<()> {
        let rules = &self.loaded_rules.rules;
        let state_directory = &self.driver.paths.state_directory;
        act::prune_backups(rules, state_directory);
        let inherited_handoffs: Vec<_> = self.driver.read_state(|_, engine_state| {
            let sessions = engine_state.sessions.values();
            Ok(sessions.filter_map(|session| session.tracked.build_work_source(now).inherits).collect())
        })?;
        act::flush::prune_records(rules, state_directory, &inherited_handoffs);
        Ok(())
    }

    fn observe_one(&mut self, key: &SessionKey) -> Result<DecisionInput> {
        // A rule edit during a step applies to the next step.
        self.loaded_rules = self.driver.reload_if_changed()?;
        let paths = &self.driver.paths;
        let loaded_rules = Arc::clone(&self.loaded_rules);
        // After a step the probes' commands run first, because the observation must immediately precede the next step.
        let working_directory = self.pending_request.as_ref().map(|request| request.facts[Fact::Cwd].as_text());
        let probe_runner = ProbeRunner::new(
            &loaded_rules.rules,
            &paths.system,
            &paths.state_directory,
            if working_directory.is_some() { ProbeMode::Blocking } else { ProbeMode::CacheOnly },
        );
        let samples = working_directory.map(|directory| probe_runner.run_commands(directory).0);
        let read_session = |_: &_, engine_state: &EngineState| {
            Ok((
                engine_state.fleet.epoch,
                engine_state.sessions.get(key).map(|session| session.tracked.identity.clone()),
            ))
        };
        let (epoch, Some(session)) = self.driver.read_state(read_session)? else { return Ok(DecisionInput::default()) };
        let observer = Observer {
            rules: &loaded_rules.rules,
            hosts: &paths.create_hosts(&loaded_rules.rules),
            system: &paths.system,
        };
        let mut snapshot = observer.observe_session(&session, self.get_cache(key), paths.system.clock.now());
        act::mark_autonomous_sessions(&paths.state_directory, &mut snapshot);
        let names = self.read_session_names(&snapshot)?;
        match samples {
            Some(samples) => probe_runner.apply_results(&samples, &mut snapshot, &names),
            // `ProbeMode::CacheOnly` starts no thread.
            None => {
                probe_runner.add_probe_facts(&mut snapshot, &names);
            }
        }
        Ok(DecisionInput { snapshot, epoch, is_inside_agent: self.driver.is_inside_agent, ..DecisionInput::default() })
    }

    fn commit_decision(&mut self, decision_input: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision> {
        let is_worker = trigger.get_observed_session().is_some();
        lock_mutex(&self.driver.database_handle).commit(
            &self.loaded_rules,
            decision_input,
            trigger,
            |database, decision| {
                // A session that moved during the observation was observed twice, and its old terminal would keep
                // its name.
                let is_new =
                    |key: &SessionKey| !is_worker && self.known_sessions.iter().all(|identity| identity.key != *key);
                let has_moved_in = |key: &SessionKey| decision.outdated_sessions.contains(key) && is_new(key);
                self.caches.retain(|key, _| !decision.removed_sessions.contains(key) && !has_moved_in(key));
                // A worker saves its cache too: a successor may exit before the next pass, which must know that it ran.
                database.save_caches(&mut self.cache_table, &self.caches)?;
                if is_worker { Ok(()) } else { database.set_value(EMPTY_TERMINALS_KEY, &self.hints.empty_terminals) }
            },
        )
    }

    /// Repeats a pass whose decision panicked. That transaction has been rolled back.
    fn commit_without_panicking_sessions(&mut self, trigger: &DecisionTrigger) -> Result<Decision> {
        let mut decision_input = self.observe(trigger)?;
        self.driver.read_state(|_, engine_state| {
            quarantine::exclude_panicking_sessions(
                &self.loaded_rules.rules,
                &mut decision_input,
                engine_state,
                |trial, engine_state| {
                    decide(
                        &self.loaded_rules.rules,
                        trial,
                        engine_state,
                        trigger,
                        self.driver.paths.system.clock.now(),
                    );
                },
            );
            Ok(())
        })?;
        catch_panic(|| self.commit_decision(decision_input, trigger))?
    }
}

impl Runtime for LiveRuntime<'_> {
    fn observe(&mut self, trigger: &DecisionTrigger) -> Result<DecisionInput> {
        match trigger.get_observed_session() {
            Some(key) => self.observe_one(key),
            None => {
                let mut decision_input =
                    self.observe_all(!matches!(trigger, DecisionTrigger::Tick { is_manual: false, .. }))?;
                if !matches!(trigger, DecisionTrigger::Do { .. }) {
                    self.driver.paths.exclude_runs_with_other_rules(&mut decision_input.snapshot);
                }
                Ok(decision_input)
            }
        }
    }

    fn commit(&mut self, decision_input: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision> {
        let is_worker = trigger.get_observed_session().is_some();
        let mut decision = match catch_panic(|| self.commit_decision(decision_input, trigger)) {
            Ok(result) => result?,
            Err(error) if is_worker => return Err(error.into()),
            Err(_) => self.commit_without_panicking_sessions(trigger)?,
        };
        if !is_worker {
            *lock_mutex(&self.driver.cache_table) = std::mem::take(&mut self.cache_table);
        }
        self.pending_request = None;
        let own_request = decision.step_requests.pop_if(|_| is_worker);
        (self.dispatch_work)(
            std::mem::replace(&mut decision.step_requests, Vec::from_iter(own_request)),
            std::mem::take(&mut decision.queued_sessions),
        );
        for (session, owner) in &decision.terminals_to_release {
            let terminal = self.driver.paths.create_hosts(&self.loaded_rules.rules).get_terminal(session);
            if let Some(terminal) = terminal
                && let Err(error) = terminal.release_claim(Some(owner))
            {
                tracing::debug!("cannot release the terminal of session {}: {error}", session.key);
            }
        }
        for (session, end) in std::mem::take(&mut decision.ended_runs) {
            let runner = self.driver.paths.create_hosts(&self.loaded_rules.rules).get_turn_runner(&session);
            if let Some(runner) = runner
                && let Err(error) = runner.end_run(end)
            {
                tracing::debug!("cannot end the headless run {}: {error:#}", session.key);
            }
        }
        if !decision.step_requests.is_empty() && !decision.audit_rows.is_empty() {
            // An alert must not wait for the job's next step. A persistent error is reported when the job ends.
            if let Err(error) = self.driver.publish_commits() {
                tracing::warn!("cannot publish the commits between two steps: {error:#}");
            }
        }
        Ok(decision)
    }

    fn execute_step(&mut self, request: &StepRequest) -> StepOutcome {
        self.pending_request = Some(request.clone());
        let Driver { paths, database_handle, .. } = self.driver;
        let loaded_rules = Arc::clone(&self.loaded_rules);
        let observer = Observer {
            rules: &loaded_rules.rules,
            hosts: &paths.create_hosts(&loaded_rules.rules),
            system: &paths.system,
        };
        let cache = RefCell::new(self.get_cache(&request.target.key));
        let context = DriverStepContext { paths, observer, cache, database_handle: Some(database_handle) };
        context.build_executor().execute_step(request)
    }
}

impl Drop for LiveRuntime<'_> {
    fn drop(&mut self) {
        if let Some(request) = &self.pending_request {
            lock_mutex(&self.driver.database_handle).running_jobs.remove(&request.job_id);
        }
    }
}
