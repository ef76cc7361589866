//! Loads the current status, together with the database, rules and engine state that it is derived from.

use anyhow::Result;

use super::table::StatusReport;
use crate::database::Database;
use crate::driver::{Inspection, LoadedRules, Paths};
use crate::engine::EngineState;
use crate::sim;

pub struct StatusSource {
    pub database: Database,
    pub loaded_rules: LoadedRules,
    pub engine_state: EngineState,
    pub status: StatusReport,
}

impl StatusSource {
    pub fn load(paths: &Paths) -> Result<StatusSource> {
        let database = Database::open_read_only(&paths.state_directory)?;
        let loaded_rules = LoadedRules::load(paths, &database)?;
        let rule_stats = database.load_rule_stats()?;
        let rules = &loaded_rules.rules;
        let inspection = Inspection::observe_sessions(paths, &loaded_rules.rules, &database)?;
        let mut status =
            StatusReport::new(paths, rules, &inspection.engine_state, sim::preview_facts(rules, &inspection));
        let rules_error =
            loaded_rules.summarize_first_error().map(|error| format!("The rule files do not load: {error}"));
        status.faults = inspection
            .snapshot
            .faults
            .iter()
            .map(ToString::to_string)
            .chain(rules_error)
            .chain(loaded_rules.skipped_entries.clone())
            .collect();
        status.notes.extend(rules.rules.keys().filter_map(|id| {
            let next =
                rule_stats.assess_readiness(rules, id, inspection.now).filter(|readiness| readiness.earned)?.next;
            Some(format!("{id} has earned the stage {next}: `genesis rollout promote {id}`."))
        }));
        Ok(StatusSource { database, loaded_rules, engine_state: inspection.engine_state, status })
    }
}
