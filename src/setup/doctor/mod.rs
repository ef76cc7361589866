//! Diagnoses what prevents genesis from working, and suggests fixes. It changes nothing.

mod channels;
mod gaps;
mod sessions;
mod system;

use std::cmp::Reverse;

use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::capabilities::list_requested_rules;
use super::{GenesisInvocation, UserDirectories};
use crate::database::Database;
use crate::driver::{Inspection, LoadedRules, Paths};
use crate::facts::RuleId;
use crate::sim;
pub use channels::send_test_message;
use system::SystemChecker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FindingLevel {
    Ok,
    /// The finding limits genesis, but may be intentional.
    Note,
    /// The finding needs a fix.
    Problem,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Finding {
    pub subject: &'static str,
    pub level: FindingLevel,
    pub detail: String,
    pub cure: Option<String>,
    /// The rules that the finding prevents from acting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleId>,
}

/// The findings that exactly these sessions share.
#[derive(Serialize, JsonSchema)]
pub struct SessionFindings {
    pub names: Vec<String>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    pub problems: usize,
    pub checks: Vec<Finding>,
    pub sessions: Vec<SessionFindings>,
}

impl Diagnosis {
    fn new(checks: Vec<Finding>, sessions: Vec<SessionFindings>) -> Diagnosis {
        let findings = checks.iter().chain(sessions.iter().flat_map(|group| &group.findings));
        Diagnosis {
            problems: findings.filter(|finding| finding.level == FindingLevel::Problem).count(),
            checks,
            sessions,
        }
    }
}

impl Finding {
    fn new_ok(subject: &'static str, detail: impl Into<String>) -> Finding {
        Finding { subject, level: FindingLevel::Ok, detail: detail.into(), cure: None, rules: Vec::new() }
    }

    fn new_note(subject: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: FindingLevel::Note, cure: Some(fix.into()), ..Finding::new_ok(subject, detail) }
    }

    fn new_problem(subject: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: FindingLevel::Problem, ..Finding::new_note(subject, detail, fix) }
    }

    fn downgrade_if(self, is_harmless: bool) -> Finding {
        if is_harmless { Finding { level: FindingLevel::Note, ..self } } else { self }
    }
}

pub fn run_diagnostics(paths: &Paths) -> Result<Diagnosis> {
    let inspect_system = |database: Database| -> Result<_> {
        let loaded = LoadedRules::load(paths, &database)?;
        Ok((
            Inspection::observe_sessions(paths, &loaded.rules, &database)?,
            channels::check_channels(paths, &loaded.rules, &database)?,
            loaded,
        ))
    };
    let ((inspection, channels, loaded), database_error) =
        match Database::open_read_only(&paths.state_directory).and_then(inspect_system) {
            Ok(result) => (result, None),
            Err(error) => (inspect_system(Database::open_in_memory()?)?, Some(error)),
        };
    let home = UserDirectories::from_environment()?;
    let genesis = GenesisInvocation::from_paths(paths)?;
    let rules = &loaded.rules;
    let system =
        SystemChecker { paths, home: &home, genesis: &genesis, loaded_rules: &loaded, inspection: &inspection };
    let mut checks = system.list_findings(database_error);
    let is_initialized = system.is_initialized();
    let requested_rule_ids = &list_requested_rules(rules);
    checks.extend(system.list_impossible_rules());
    checks.extend(system.list_unsupported_rules(requested_rule_ids));
    checks.extend(channels);

    let Inspection { engine_state, snapshot, .. } = &inspection;
    let identities: Vec<_> = snapshot.observations.iter().map(|observation| &observation.identity).collect();
    let mut checkers: Vec<_> = sim::preview_facts(rules, &inspection)
        .into_iter()
        .filter_map(|(key, facts)| {
            let identity = identities.iter().find(|identity| identity.key == key)?;
            Some(sessions::SessionChecker {
                rules,
                identity,
                session: engine_state.sessions.get(&key),
                facts,
                is_initialized,
                genesis: &genesis,
                requested_rule_ids,
            })
        })
        .collect();
    checkers.sort_by_key(sessions::SessionChecker::get_name);
    Ok(Diagnosis::new(checks, group_findings(&checkers)))
}

/// Groups sessions by finding, with the most widespread finding first and the sessions without findings last.
fn group_findings(checkers: &[sessions::SessionChecker]) -> Vec<SessionFindings> {
    let mut names_by_finding: IndexMap<Option<Finding>, Vec<String>> = IndexMap::new();
    for session in checkers {
        let findings = session.list_findings();
        let empty_marker = findings.is_empty().then_some(None);
        for finding in findings.into_iter().map(Some).chain(empty_marker) {
            names_by_finding.entry(finding).or_default().push(session.get_name());
        }
    }
    names_by_finding.sort_by_key(|finding, names| (finding.is_none(), Reverse(names.len())));
    let mut groups: IndexMap<Vec<String>, Vec<Finding>> = IndexMap::new();
    for (finding, names) in names_by_finding {
        groups.entry(names).or_default().extend(finding);
    }
    groups.into_iter().map(|(names, findings)| SessionFindings { names, findings }).collect()
}
