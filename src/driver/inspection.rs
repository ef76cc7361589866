//! A read-only observation of the live sessions.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::context::DriverStepContext;
use super::paths::Paths;
use super::{commit, pauses};
use crate::database::{Database, JsonTable, LoadedState};
use crate::engine::EngineState;
use crate::expr::suggest_name;
use crate::facts::{Fact, FleetSnapshot, JobId, SessionIdentity, SessionKey, Time};
use crate::observe::{Observer, ObserverCaches, ProbeMode, ProbeRunner, SessionNames};
use crate::os::process::ProcessTable;
use crate::rules::Rules;
use crate::step::{StepOutcome, StepPhase, StepRequest};

/// Returns the names that the next decision will give the sessions in `snapshot`, if a probe's path is a template.
pub(super) fn preview_session_names(rules: &Rules, state: &EngineState, snapshot: &FleetSnapshot) -> SessionNames {
    if !rules.has_probe_template() {
        return SessionNames::new();
    }
    let mut sessions = state.sessions.clone();
    crate::derive::assign_names(&mut sessions, snapshot, &snapshot.observations);
    sessions.into_iter().map(|(key, session)| (key, session.tracked.name)).collect()
}

#[derive(Default)]
pub struct Inspection {
    pub engine_state: EngineState,
    pub snapshot: FleetSnapshot,
    pub now: Time,
    pub caches: ObserverCaches,
    /// The ids of the running jobs whose runner process has died.
    pub abandoned_jobs: BTreeSet<JobId>,
}

impl Inspection {
    pub fn observe_sessions(paths: &Paths, rules: &Rules, database: &Database) -> Result<Inspection> {
        Inspection::with_probes(paths, rules, database, ProbeMode::CacheOnly)
    }

    pub fn with_probes(paths: &Paths, rules: &Rules, database: &Database, probe_mode: ProbeMode) -> Result<Inspection> {
        let mut loaded_state = LoadedState::default();
        database.load_state(&mut loaded_state)?;
        let mut caches = database.load_caches(&mut JsonTable::default());
        let observer = Observer { rules, hosts: &paths.create_hosts(rules), system: &paths.system };
        let mut snapshot = observer.observe_all(
            &loaded_state.state.list_identities(),
            &mut caches,
            &mut Default::default(),
            paths.system.clock.now(),
        );
        let names = preview_session_names(rules, &loaded_state.state, &snapshot);
        ProbeRunner::new(rules, &paths.system, &paths.state_directory, probe_mode)
            .add_probe_facts(&mut snapshot, &names);
        crate::act::mark_autonomous_sessions(&paths.state_directory, &mut snapshot);
        let now = paths.system.clock.now();
        pauses::set_paused_facts(&paths.state_directory, &mut snapshot, now);
        let abandoned_jobs =
            commit::find_abandoned_jobs(&loaded_state.state, &BTreeSet::new(), &*paths.system.processes);
        Ok(Inspection { abandoned_jobs, engine_state: loaded_state.state, snapshot, now, caches })
    }

    /// Captures the screen of the session `key`, with its colour codes.
    pub fn capture_screen(&self, paths: &Paths, rules: &Rules, key: &SessionKey) -> Option<String> {
        let observation = self.snapshot.observations.iter().find(|observation| observation.identity.key == *key)?;
        paths.create_hosts(rules).get_terminal(&observation.identity)?.capture_screen()
    }

    /// Runs the preflight checks of `request`. Returns the result with which the step would fail on this machine, if
    /// any.
    pub fn run_preflight(&self, paths: &Paths, rules: &Rules, request: &StepRequest) -> Option<StepOutcome> {
        let mut cache =
            self.caches.get(&request.target.key).filter(|_| request.get_phase() != StepPhase::Finish)?.clone();
        let observer = Observer { rules, hosts: &paths.create_hosts(rules), system: &paths.system };
        let context = DriverStepContext { paths, observer, cache: (&mut cache).into(), database_handle: None };
        context.build_executor().check_preconditions(request)
    }

    /// Returns the key of the session whose name or terminal id is `name`.
    pub fn find_session_key(&self, name: &str) -> Result<SessionKey> {
        let stored_sessions = self
            .engine_state
            .sessions
            .values()
            .filter(|session| !self.snapshot.is_closed(&session.tracked.identity.key));
        let observed_sessions =
            self.snapshot.observations.iter().map(|observation| {
                (observation.facts[Fact::Name].as_text().unwrap_or_default(), &observation.identity)
            });
        let sessions: Vec<(&str, &SessionIdentity)> = stored_sessions
            .map(|session| (session.tracked.name.as_str(), &session.tracked.identity))
            .chain(observed_sessions)
            .collect();
        let by_name = sessions.iter().find(|(session_name, _)| *session_name == name);
        let by_terminal = || {
            sessions.iter().find(|(_, identity)| identity.terminal.as_ref().is_some_and(|terminal| terminal.id == name))
        };
        let Some((_, identity)) = by_name.or_else(by_terminal) else {
            let hint = suggest_name(name, sessions.iter().map(|(session_name, _)| *session_name));
            bail!("there is no session `{name}`; {}", hint.as_deref().unwrap_or("`genesis status` lists them"));
        };
        Ok(identity.key.clone())
    }

    /// Returns the key of the session whose agent is an ancestor of this process.
    pub fn find_enclosing_session(&self, processes: &dyn ProcessTable) -> Option<SessionKey> {
        let mut ancestors = processes.iter_ancestors(processes.get_current_id().pid);
        let find_observation =
            |id| self.snapshot.observations.iter().find(|observation| observation.identity.process == id);
        ancestors.find_map(|ancestor| find_observation(ancestor.id)).map(|observation| observation.identity.key.clone())
    }
}
