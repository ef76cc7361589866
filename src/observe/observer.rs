//! Finds the sessions in the locations that the hosts list, and observes each.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::cache::{ObservedSession, ObserverCache};
use super::context::ObserverContext;
use crate::facts::{
    AgentState, ClosedSession, Fact, Fault, FleetSnapshot, Launcher, Observation, SessionIdentity, SessionKey, Time,
    hash_json,
};
use crate::host::{HeadlessLocation, Host, HostListing, Hosts, SessionLocation};
use crate::os::panic::{CaughtPanic, catch_panic};
use crate::os::process::ProcessStat;
use crate::os::{self, System, filter_map_parallel};
use crate::rules::Rules;

/// Indexed by session key.
pub type ObserverCaches = BTreeMap<SessionKey, ObserverCache>;

pub struct Observer<'a> {
    pub rules: &'a Rules,
    pub hosts: &'a Hosts,
    pub system: &'a System,
}

/// Hints that let a pass skip work. With the default value nothing is skipped.
#[derive(Default)]
pub struct ObservationHints {
    /// The result of `compute_empty_stamp` for each terminal in which the previous pass found no agent.
    pub empty_terminals: BTreeSet<u64>,
    /// The keys of the sessions whose screen need not be captured while their transcript shows progress.
    pub working_sessions: HashSet<SessionKey>,
}

/// A location that contains a session.
struct LocatedSession<'a> {
    location: SessionLocation,
    cache: &'a mut ObserverCache,
    known: Option<&'a SessionIdentity>,
    /// `None` if the agent has exited.
    process: Option<ProcessStat>,
    /// The observation, if it could be made without a screen capture.
    file_observation: Option<Observation>,
}

impl Observer<'_> {
    fn get_context(&self) -> ObserverContext<'_> {
        ObserverContext { rules: self.rules, processes: &*self.system.processes }
    }

    /// Observes every session, and drops the caches of those that are neither observed nor in `known`.
    pub fn observe_all(
        &self,
        known: &[SessionIdentity],
        caches: &mut ObserverCaches,
        hints: &mut ObservationHints,
        now: Time,
    ) -> FleetSnapshot {
        let mut snapshot = FleetSnapshot::default();
        let previously_empty = std::mem::take(&mut hints.empty_terminals);
        let started_at = self.system.clock.now();
        let known_by_key: HashMap<&str, &SessionIdentity> =
            known.iter().map(|session| (session.key.as_str(), session)).collect();
        let mut names = HashSet::new();
        let mut all_headless_runs = Vec::new();
        let is_shutting_down = LazyCell::new(os::is_shutting_down);
        for (host, host_sessions) in self.hosts.partition_sessions(known) {
            let HostListing { mut locations, headless_runs, closed_keys, faults } =
                catch_panic(|| host.list_locations(&host_sessions)).unwrap_or_else(|panic| {
                    snapshot.faults.push(build_panic_fault(
                        self.rules,
                        "The sessions of one host cannot be listed",
                        &panic,
                    ));
                    HostListing::default()
                });
            let get_empty_stamp = |location: &SessionLocation| {
                self.compute_empty_stamp(location, started_at)
                    .filter(|_| !known_by_key.contains_key(location.key.as_str()))
            };
            locations.retain(|location| {
                !get_empty_stamp(location)
                    .is_some_and(|stamp| previously_empty.contains(&stamp) && hints.empty_terminals.insert(stamp))
            });
            snapshot.faults.extend(faults.into_iter().map(Fault::from));
            for key in closed_keys {
                let session = known_by_key[key.as_str()];
                let cache = caches.entry(key).or_default();
                if let Err(error) =
                    catch_panic(|| self.add_closed_session(host, session, cache, || *is_shutting_down, &mut snapshot))
                {
                    snapshot.faults.push(build_session_fault(self.rules, &session.key, &error));
                }
            }
            let mut host_caches: Vec<_> = locations
                .iter()
                .map(|location| (location.key.clone(), caches.remove(&location.key).unwrap_or_default()))
                .collect();
            let mut sessions = Vec::new();
            for (location, (key, cache)) in locations.into_iter().zip(&mut host_caches) {
                let empty_stamp = get_empty_stamp(&location);
                let known = known_by_key.get(key.as_str()).copied();
                match catch_panic(move || self.locate_session(location, cache, known)) {
                    Ok(Some(session)) => sessions.push(session),
                    Ok(None) => hints.empty_terminals.extend(empty_stamp),
                    Err(error) => snapshot.faults.push(build_session_fault(self.rules, key, &error)),
                }
            }
            names.extend(list_reserved_names(&headless_runs, caches));
            all_headless_runs.extend(headless_runs);
            assign_plain_names(&mut sessions, &mut names);
            self.observe_located_sessions(host, sessions, &hints.working_sessions, now, &mut snapshot);
            caches.extend(host_caches.into_iter().filter(|(_, cache)| cache.is_used()));
        }
        self.observe_headless_runs(all_headless_runs, caches, &mut names, now, &mut snapshot);
        let observed_keys: HashSet<&str> =
            snapshot.observations.iter().map(|observation| observation.identity.key.as_str()).collect();
        caches.retain(|key, _| observed_keys.contains(key.as_str()) || known_by_key.contains_key(key.as_str()));
        snapshot
    }

    /// Observes the headless runs at `locations`. A new run gets its plain name unless that is in `assigned_names`.
    fn observe_headless_runs(
        &self,
        locations: Vec<HeadlessLocation>,
        caches: &mut ObserverCaches,
        assigned_names: &mut HashSet<String>,
        now: Time,
        snapshot: &mut FleetSnapshot,
    ) {
        if locations.is_empty() {
            return;
        }
        let mut runs = Vec::new();
        for location in locations {
            let key = location.id.to_session_key();
            let mut cache = caches.remove(&key).unwrap_or_default();
            cache.has_plain_name.get_or_insert_with(|| assigned_names.insert(location.session_name.clone()));
            runs.push((key, cache, location));
        }
        let memory_free = self.system.processes.read_free_memory_percent();
        let observe_isolated = |(key, mut cache, location): (SessionKey, ObserverCache, HeadlessLocation)| {
            let result = catch_panic(|| cache.observe_headless(self.get_context(), location, memory_free, now));
            Some((key, cache, result))
        };
        for (key, cache, result) in filter_map_parallel(runs, observe_isolated) {
            match result {
                Ok(observation) => snapshot.observations.extend(observation),
                Err(error) => snapshot.faults.push(build_session_fault(self.rules, &key, &error)),
            }
            caches.insert(key, cache);
        }
    }

    /// Returns a hash that is constant as long as no agent can have started in the terminal, because a starting agent
    /// produces output. Returns `None` if more output could arrive without changing `output_at`.
    fn compute_empty_stamp(&self, location: &SessionLocation, listed_at: Time) -> Option<u64> {
        const MAX_AGE_SECONDS: i64 = 600;
        let (_, state) = location.terminal.as_ref().filter(|(_, state)| state.output_at < listed_at.as_second())?;
        Some(hash_json((
            &location.key,
            state.pid,
            state.output_at,
            self.rules.fingerprint,
            listed_at.as_second() / MAX_AGE_SECONDS,
        )))
    }

    /// Observes one session, always with a new screen capture.
    pub fn observe_session(&self, session: &SessionIdentity, cache: &mut ObserverCache, now: Time) -> FleetSnapshot {
        let Some(host) = self.hosts.find_host(session) else { return FleetSnapshot::default() };
        let captured_at = self.system.clock.now();
        let HostListing { locations, mut headless_runs, closed_keys, faults } = host.inspect_session(session);
        let mut snapshot =
            FleetSnapshot { faults: faults.into_iter().map(Fault::from).collect(), ..FleetSnapshot::default() };
        if !closed_keys.is_empty() {
            self.add_closed_session(host, session, cache, os::is_shutting_down, &mut snapshot);
        }
        if let Some(location) = headless_runs.pop() {
            snapshot.observations.extend(cache.observe_headless(
                self.get_context(),
                location,
                self.system.processes.read_free_memory_percent(),
                now,
            ));
        }
        cache.invalidate_screen();
        let located =
            locations.into_iter().next().and_then(|location| self.locate_session(location, cache, Some(session)));
        let observation = located.and_then(|located| {
            self.observe_located_session(located, captured_at, self.system.processes.read_free_memory_percent(), now)
        });
        snapshot.observations.extend(observation);
        snapshot
    }

    /// Adds a session whose terminal no longer exists to `snapshot`. If the terminal was lost with its server, the user
    /// did not close it, so the session may be restored.
    fn add_closed_session(
        &self,
        host: &dyn Host,
        session: &SessionIdentity,
        cache: &mut ObserverCache,
        is_shutting_down: impl Fn() -> bool,
        snapshot: &mut FleetSnapshot,
    ) {
        if host.can_reopen()
            && session.terminal.as_ref().is_some_and(|terminal| !self.system.processes.is_alive(terminal.server))
        {
            snapshot.observations.extend(cache.observe_cut_off(self.get_context(), session, is_shutting_down));
            return;
        }
        cache.sync_process(session);
        let has_died = session.terminal.is_some() && !self.system.processes.is_alive(session.process);
        snapshot.closed_sessions.push(ClosedSession {
            key: session.key.clone(),
            is_unclean: has_died && cache.has_crashed(self.get_context(), None),
        });
    }

    /// Like `observe_session`, but returns the view that a running step needs.
    pub fn view_session(
        &self,
        session: &SessionIdentity,
        cache: &mut ObserverCache,
        now: Time,
    ) -> Option<ObservedSession> {
        self.observe_session(session, cache, now).observations.pop().map(|observation| cache.build_view(observation))
    }

    fn locate_session<'s>(
        &self,
        location: SessionLocation,
        cache: &'s mut ObserverCache,
        known: Option<&'s SessionIdentity>,
    ) -> Option<LocatedSession<'s>> {
        let process = match &location.terminal {
            Some((terminal, state)) => cache.find_agent(self.get_context(), state, terminal.server),
            None => Some(self.system.processes.find_process(known?.process)?),
        };
        // A process that is alive but no longer recognized as an agent must not be reported as exited.
        (process.is_some() || !self.system.processes.is_alive(known?.process)).then_some(LocatedSession {
            location,
            cache,
            known,
            process,
            file_observation: None,
        })
    }

    /// Observes `sessions`, after capturing in one host call the screens that may have changed.
    fn observe_located_sessions(
        &self,
        host: &dyn Host,
        mut sessions: Vec<LocatedSession>,
        working_sessions: &HashSet<SessionKey>,
        now: Time,
        snapshot: &mut FleetSnapshot,
    ) {
        let is_stale = |session: &&mut LocatedSession| {
            let has_changed =
                session.location.terminal.as_ref().is_some_and(|(_, state)| !session.cache.has_screen_of(state));
            session.process.is_some() && has_changed && session.file_observation.is_none()
        };
        filter_map_parallel(
            sessions
                .iter_mut()
                .filter(is_stale)
                .filter(|session| working_sessions.contains(&session.location.key))
                .collect(),
            |session| {
                let ((terminal, state), process) = session.location.terminal.as_ref().zip(session.process.as_ref())?;
                // After a panic the session is captured and observed in full, which reports the panic.
                session.file_observation = catch_panic(|| {
                    session.cache.observe_from_client_files(self.get_context(), terminal, state, process, now)
                })
                .ok()?;
                Some(())
            },
        );
        // A host timestamps output with the real clock, regardless of `now`.
        let captured_at = self.system.clock.now();
        let capture_errors =
            host.capture_screens(sessions.iter_mut().filter(is_stale).map(|session| &mut session.location).collect());
        snapshot.faults.extend(capture_errors.into_iter().map(Fault::from));
        let memory_free = self.system.processes.read_free_memory_percent();
        let observe_isolated = |session: LocatedSession| {
            let key = session.location.key.clone();
            let result = catch_panic(|| self.observe_located_session(session, captured_at, memory_free, now));
            result.map_err(|error| build_session_fault(self.rules, &key, &error)).transpose()
        };
        for result in filter_map_parallel(sessions, observe_isolated) {
            match result {
                Ok(observation) => snapshot.observations.push(observation),
                Err(fault) => snapshot.faults.push(fault),
            }
        }
    }

    fn observe_located_session(
        &self,
        session: LocatedSession,
        captured_at: Time,
        memory_free: Option<f64>,
        now: Time,
    ) -> Option<Observation> {
        let LocatedSession { location, cache, known, process, file_observation } = session;
        let rules = self.rules;
        let mut observation = match (&location.terminal, &process) {
            _ if file_observation.is_some() => file_observation,
            (Some((terminal, state)), Some(process)) => {
                let transcript =
                    known.filter(|known| known.process == process.id).and_then(|known| known.transcript.as_deref());
                let capture = location.screen.as_deref().map(|ansi| (ansi, captured_at));
                cache.observe_live(self.get_context(), terminal.clone(), state, (process, transcript), capture, now)
            }
            (Some((_, state)), None) => cache.observe_exited(self.get_context(), known?, state),
            (None, process) => cache.observe_without_terminal(self.get_context(), known?, process.as_ref()?, now),
        }?;
        let Observation { facts, identity, terminal, .. } = &mut observation;
        let state = location.terminal.map(|(_, state)| state);
        let is_managed = state.as_ref().is_some_and(|state| state.is_managed);
        let is_idle_shell =
            facts.has_value(Fact::Launcher, Launcher::Shell) && facts.has_value(Fact::State, AgentState::Exited);
        let last_key_at = state.as_ref().and_then(|state| cache.update_last_key_time(state));
        let name = state.as_ref().map_or_else(
            || derive_name_from_directory(facts[Fact::Cwd].as_text(), identity),
            |state| cache.format_session_name(&state.session_name, &state.location),
        );
        facts.set(Fact::Name, name);
        facts.set(Fact::Agent, identity.agent.as_str());
        facts.set(Fact::Attended, last_key_at.is_some_and(|at| now - at < rules.settings.attended_for));
        facts.set(Fact::Attached, state.as_ref().map(|state| state.is_attached));
        facts.set(Fact::CanType, state.is_some());
        facts.set(
            Fact::CanWake,
            state.is_none() && self.hosts.find_host(identity).is_some_and(|host| host.can_wake(identity)),
        );
        facts.set(Fact::CanRestart, is_managed || is_idle_shell || facts.has_value(Fact::Launcher, Launcher::Pane));
        facts.set(Fact::MemoryFree, memory_free);
        // A wrapper may have removed `GENESIS_MANAGED` from the agent's environment.
        if is_managed {
            facts.set(Fact::Managed, true);
        }
        *terminal = state;
        super::interrupt::attribute_interrupt(self.get_context(), &mut observation, last_key_at);
        Some(observation)
    }
}

/// Returns the fault for `panic`, whose effect `consequence` describes. The panic's message is masked, and is not part
/// of the deduplication key.
pub fn build_panic_fault(rules: &Rules, consequence: &str, panic: &CaughtPanic) -> Fault {
    Fault {
        summary: format!("{consequence}: {}", panic.format_summary()),
        detail: Some(rules.secrets.mask_text(&panic.message)),
    }
}

fn build_session_fault(rules: &Rules, key: &SessionKey, panic: &CaughtPanic) -> Fault {
    build_panic_fault(rules, &format!("The session with key {key} cannot be observed"), panic)
}

/// Returns the name of a session whose host provides none: the last component of `cwd`, or else the agent's id.
pub(super) fn derive_name_from_directory(cwd: Option<&str>, session: &SessionIdentity) -> String {
    cwd.map(Path::new)
        .and_then(Path::file_name)
        .map_or_else(|| session.agent.clone(), |name| name.to_string_lossy().into())
}

/// Returns the names that the headless runs at `locations` already have without a suffix.
fn list_reserved_names(locations: &[HeadlessLocation], caches: &ObserverCaches) -> Vec<String> {
    let has_plain_name = |location: &&HeadlessLocation| {
        caches.get(&location.id.to_session_key()).is_some_and(|cache| cache.has_plain_name == Some(true))
    };
    locations.iter().filter(has_plain_name).map(|location| location.session_name.clone()).collect()
}

/// Assigns each name that several terminals share to one of their agents. The current holder has priority, so that
/// names do not move between agents.
fn assign_plain_names(sessions: &mut [LocatedSession], assigned_names: &mut HashSet<String>) {
    for priority in [Some(true), None] {
        for LocatedSession { cache, location, .. } in
            sessions.iter_mut().filter(|session| session.cache.has_plain_name == priority)
        {
            cache.has_plain_name =
                location.terminal.as_ref().map(|(_, state)| assigned_names.insert(state.session_name.clone()));
        }
    }
}
