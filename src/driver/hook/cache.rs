//! The subset of the rules that a hook needs. It is cached in the database, because loading the rules takes longer than
//! the rest of a hook call.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::database::Database;
use crate::driver::loaded_rules::{LoadedRules, load_last_valid_files, read_effective_files};
use crate::driver::paths::Paths;
use crate::rules::agent::HooksConfig;
use crate::rules::{HookTriggers, compute_fingerprint};

const DATABASE_KEY: &str = "hook_rules";

#[derive(Serialize, Deserialize)]
pub(super) struct HookRuleCache {
    /// The fingerprint of the rule files that the cache was built from.
    fingerprint: u64,
    pub hooks: BTreeMap<String, HooksConfig>,
    pub triggers: HookTriggers,
    pub pass_overdue_seconds: i64,
    pub has_broken_rules: bool,
}

impl HookRuleCache {
    pub fn new(loaded_rules: &LoadedRules) -> HookRuleCache {
        let rules = &loaded_rules.rules;
        HookRuleCache {
            fingerprint: compute_fingerprint(&loaded_rules.files),
            hooks: rules.agents.iter().filter_map(|(id, agent)| Some((id.clone(), agent.hooks.clone()?))).collect(),
            triggers: HookTriggers::new(rules.rules.values(), &rules.settings),
            pass_overdue_seconds: rules.settings.pass_overdue.as_secs(),
            has_broken_rules: !loaded_rules.diagnostics.is_empty(),
        }
    }

    /// Returns `None` if no cache matches the current rule files, or if another version wrote one that cannot be
    /// parsed.
    pub fn load(paths: &Paths, database: &Database) -> Option<HookRuleCache> {
        let (files, _) =
            read_effective_files(paths, || load_last_valid_files(database).unwrap_or_default()).unwrap_or_default();
        let current_fingerprint = compute_fingerprint(&files);
        database
            .get_value::<HookRuleCache>(DATABASE_KEY)
            .ok()
            .flatten()
            .filter(|cache| cache.fingerprint == current_fingerprint)
    }

    pub fn save(&self, database: &Database) -> Result<()> {
        database.set_value(DATABASE_KEY, self)
    }
}
