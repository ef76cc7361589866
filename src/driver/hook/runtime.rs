//! The loop's runtime inside a hook call.

use std::sync::Mutex;

use anyhow::Result;

use super::EXTENDED_BUSY_TIMEOUT;
use super::cache::HookRuleCache;
use crate::database::Database;
use crate::driver::commit::{DatabaseHandle, lock_mutex};
use crate::driver::context::DriverStepContext;
use crate::driver::cycle::Runtime;
use crate::driver::loaded_rules::LoadedRules;
use crate::driver::paths::Paths;
use crate::engine::{Decision, DecisionInput, DecisionTrigger, SessionState};
use crate::facts::{ClosedSession, Fact, FleetSnapshot, HookEventSource, HookReport};
use crate::host::Hosts;
use crate::observe::{self, Observer};
use crate::step::{StepOutcome, StepRequest};

/// The runtime of a hook call. Its only observation is `report`.
pub(super) struct HookRuntime<'a> {
    pub paths: &'a Paths,
    pub loaded_rules: &'a LoadedRules,
    pub database_handle: Mutex<DatabaseHandle>,
    pub report: &'a HookReport,
    pub new_cache: Option<&'a HookRuleCache>,
    /// Whether `report` has been committed.
    pub is_report_committed: bool,
}

impl Runtime for HookRuntime<'_> {
    fn observe(&mut self, _: &DecisionTrigger) -> Result<DecisionInput> {
        // A new session may have the name of an ended session that no pass has removed yet.
        let is_dead_with_same_name = |session: &&SessionState| {
            self.report.facts.has_value(Fact::Name, session.tracked.name.as_str())
                && !self.paths.system.processes.is_alive(session.tracked.identity.process)
        };
        let to_closed_session =
            |session: &SessionState| ClosedSession { key: session.tracked.identity.key.clone(), is_unclean: false };
        let closed_sessions = lock_mutex(&self.database_handle)
            .load_state()?
            .sessions
            .values()
            .filter(is_dead_with_same_name)
            .map(to_closed_session)
            .collect();
        let snapshot = FleetSnapshot { closed_sessions, ..FleetSnapshot::default() };
        Ok(DecisionInput {
            snapshot,
            hook_report: Some(self.report.clone()),
            is_inside_agent: true,
            ..DecisionInput::default()
        })
    }

    fn commit(&mut self, decision_input: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision> {
        let save_cache =
            |database: &Database, _: &_| self.new_cache.take().map_or(Ok(()), |cache| cache.save(database));
        let decision =
            lock_mutex(&self.database_handle).commit(self.loaded_rules, decision_input, trigger, save_cache)?;
        self.is_report_committed = true;
        lock_mutex(&self.database_handle).database.set_busy_timeout(EXTENDED_BUSY_TIMEOUT)?;
        Ok(decision)
    }

    fn execute_step(&mut self, request: &StepRequest) -> StepOutcome {
        // The transcript does not contain the compaction yet, so only the screen shows a rewind just before it.
        let rules = &self.loaded_rules.rules;
        let needs_screen = request.facts.has_value(Fact::EventSource, HookEventSource::Compact);
        let hosts = if needs_screen { self.paths.create_hosts(rules) } else { Hosts::empty() };
        let mut cache = observe::ObserverCache::default();
        let context = DriverStepContext {
            paths: self.paths,
            observer: Observer { rules, hosts: &hosts, system: &self.paths.system },
            cache: (&mut cache).into(),
            database_handle: Some(&self.database_handle),
        };
        context.build_executor().execute_step(request)
    }
}
