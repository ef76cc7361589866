//! Loads the rules from the text of the files: merges, lowers, verifies and lints them.

use std::cmp::Reverse;
use std::sync::Arc;

use toml::de::DeTable;

use super::attribution::Overrides;
use super::key_synonyms::build_unknown_key_error;
use super::loader::{RuleLoader, ValidationLevel};
use super::{
    AgentConfig, HandoffConfig, RepeatConfig, RuleDiagnostic, RuleFile, Rules, SecretMasker, Settings, SourceMap,
    compute_fingerprint, merge,
};
use crate::expr::{LetScope, SourceError};
use crate::facts::{RuleId, ValueType};

const TOP_LEVEL_TABLES: &[&str] = &[
    "let",
    "signature",
    "http_status",
    "rule",
    "action",
    "veto",
    "limit",
    "agent",
    "probe",
    "rollout",
    "settings",
    "defaults",
    "handoff",
    "recovery",
    "repeats",
    "notify",
    "delivery",
    "lint",
];

impl Rules {
    pub fn load(user_files: &[RuleFile], validation_level: ValidationLevel) -> Result<Rules, Vec<RuleDiagnostic>> {
        let sources = SourceMap::new(user_files);
        let locate_all = |errors| RuleDiagnostic::locate_all(&sources, errors);
        let merged = merge::merge_files(&sources).map_err(locate_all)?;
        let result = load_tables(&sources, merged, validation_level, &LetScope::new());
        let has_built_in_span =
            |diagnostics: &[SourceError]| diagnostics.iter().any(|error| sources.is_built_in(error.span.start));
        let (mut rules, warnings) = match result {
            Err(errors) if has_built_in_span(&errors) => {
                return Err(locate_all(attribute_errors(&sources, validation_level)));
            }
            Err(errors) => return Err(locate_all(errors)),
            Ok((rules, warnings)) if has_built_in_span(&warnings) => (rules, attribute_warnings(&sources, warnings)),
            Ok(loaded) => loaded,
        };
        rules.lints = locate_all(warnings).into_iter().map(RuleDiagnostic::into_warning).collect();
        rules.fingerprint = compute_fingerprint(user_files);
        Ok(rules)
    }

    /// Loads only the built-in rules.
    pub fn load_built_in() -> Rules {
        Rules::load(&[], ValidationLevel::Quick).expect("the built-in rule files are valid")
    }
}

/// Returns the rules with their warnings, or the errors.
fn load_tables(
    sources: &SourceMap,
    merged: DeTable<'_>,
    validation_level: ValidationLevel,
    built_in_lets: &LetScope,
) -> Result<(Rules, Vec<SourceError>), Vec<SourceError>> {
    let mut loader = RuleLoader::new(sources, &merged, validation_level);
    loader.built_in_lets = built_in_lets.clone();
    let rules = lower_tables(&mut loader, merged).inspect(|rules| loader.verify_event_actions(rules));
    let Some(mut rules) = rules.filter(|_| loader.errors.is_empty()) else { return Err(loader.errors) };
    rules.remove_unused_hook_events();
    let warnings =
        if validation_level == ValidationLevel::Quick { Vec::new() } else { loader.collect_warnings(&rules) };
    Ok((rules, warnings))
}

/// Returns the errors of `sources`, located in the user's files. An override of a `[let]` value with another type is
/// reported as such, and its uses are not.
fn attribute_errors(sources: &SourceMap, validation_level: ValidationLevel) -> Vec<SourceError> {
    let built_in_sources = SourceMap::new(&[]);
    let overrides = Overrides::new(sources, &built_in_sources);
    let mut built_in_loader = RuleLoader::new(sources, &overrides.built_in, ValidationLevel::Quick);
    lower_tables(&mut built_in_loader, overrides.built_in.clone());
    overrides.attribute_errors(|tables| {
        load_tables(sources, tables, validation_level, &built_in_loader.scope).err().unwrap_or_default()
    })
}

fn attribute_warnings(sources: &SourceMap, warnings: Vec<SourceError>) -> Vec<SourceError> {
    Overrides::new(sources, &SourceMap::new(&[])).attribute_warnings(warnings, |tables| {
        let result = load_tables(sources, tables, ValidationLevel::Full, &LetScope::new());
        result.map(|(_, warnings)| warnings).unwrap_or_default()
    })
}

fn lower_tables(loader: &mut RuleLoader<'_>, mut merged: DeTable<'_>) -> Option<Rules> {
    for name in merged.keys().filter(|name| !TOP_LEVEL_TABLES.contains(&name.get_ref().as_ref())) {
        let error = build_unknown_key_error(name.span(), "table", name.get_ref(), TOP_LEVEL_TABLES);
        let has_key =
            |table: &&str| merged.get(*table).is_some_and(|keys| keys.get_ref().get(&**name.get_ref()).is_some());
        loader.errors.push(match ["let", "settings"].into_iter().find(has_key) {
            Some(table) => error.with_help(format!("put it under `[{table}]`")),
            None => error,
        });
    }
    let lets = loader.require_table(merged.remove("let")?, "let")?;
    let find_span = |name| lets.get(name).map(toml::Spanned::span).unwrap_or_default();
    let required_conditions =
        ["canary", "cools_provider", "run_is_over", "run_has_finished"].map(|name| (name, find_span(name)));
    let cooldown_span = find_span("cools_provider");
    let budget_span = find_span("budget");
    let stop_cause_span = find_span("stop_cause");
    let stop_needs_user_span = find_span("stop_needs_user");
    let mut probes = loader.load_entries(&mut merged, "probe", RuleLoader::load_probe);
    loader.declare_probe_facts(&probes);
    loader.load_lets(lets);
    for path in probes.values_mut().filter_map(|probe| probe.source.get_path_mut()) {
        loader.compile_probe_path(path);
    }
    let [canary, cools_provider, run_is_over, run_has_finished] =
        required_conditions.map(|(name, span)| loader.require_let(name, ValueType::Bool, span));
    loader.check_cooldown_condition(cools_provider.as_ref(), cooldown_span);
    let budget = loader.require_let("budget", ValueType::Number, budget_span);
    let stop_cause = loader.require_let("stop_cause", ValueType::Text, stop_cause_span);
    let stop_needs_user = loader.require_let("stop_needs_user", ValueType::Bool, stop_needs_user_span);

    let settings: Option<Settings> = loader.deserialize_item(merged.remove("settings")?);
    let handoff: Option<HandoffConfig> = loader.deserialize_item(merged.remove("handoff")?);
    let recovery = loader.deserialize_item(merged.remove("recovery")?);
    let repeats = Arc::new(loader.deserialize_item::<RepeatConfig>(merged.remove("repeats")?).unwrap_or_default());
    let rollout = loader.deserialize_item(merged.remove("rollout")?);
    let defaults = loader.deserialize_item(merged.remove("defaults")?);
    let actions =
        loader.load_entries(&mut merged, "action", |loader, item| loader.load_action(item, defaults.as_ref()?));
    let mut rules = loader.load_entries(&mut merged, "rule", |loader, item| loader.load_rule(item, &actions));
    rules.sort_by_key(|_, rule| Reverse(rule.priority));
    let vetoes = loader.load_entries(&mut merged, "veto", RuleLoader::load_veto);
    let limits = loader.load_entries(&mut merged, "limit", RuleLoader::load_limit);
    let secrets = handoff.as_ref().map(SecretMasker::new).unwrap_or_default();
    let mut agents = loader.load_entries(&mut merged, "agent", RuleLoader::deserialize_item::<AgentConfig>);
    let marker = handoff.as_ref().map(|handoff| handoff.marker.clone()).unwrap_or_default();
    let dialog_syntax = Arc::new(settings.as_ref().map(|settings| settings.dialogs.clone()).unwrap_or_default());
    for agent in agents.values_mut() {
        agent.screen.dialog_syntax = dialog_syntax.clone();
        agent.secrets = secrets.clone();
        agent.repeats = repeats.clone();
        agent.marker = marker.clone();
        agent.request_phrases = settings.as_ref().map(|settings| settings.request_phrases.clone()).unwrap_or_default();
    }
    super::agent::inherit_format_keys(&mut agents);
    let delivery = loader.deserialize_item(merged.remove("delivery")?);
    let channels =
        loader.load_entries(&mut merged, "notify", |loader, item| loader.load_channel(item, delivery.as_ref()?));
    let mut signatures = loader.load_entries(&mut merged, "signature", RuleLoader::load_signature);
    signatures.sort_by_key(|_, signature| (signature.tier, loader.sources.is_built_in(signature.span.start)));
    let http_status = loader.deserialize_item(merged.remove("http_status")?);
    if loader.validation_level != ValidationLevel::Quick {
        let lint_warnings = loader.load_entries(&mut merged, "lint", RuleLoader::evaluate_lint_table);
        loader.warnings.extend(lint_warnings.into_values().flatten());
        loader.verify_patterns(&signatures, http_status.as_ref(), &agents, handoff.as_ref(), &repeats);
    }
    Some(Rules {
        disabled_rules: loader.entry_ids["rule"]
            .iter()
            .filter(|(_, enabled)| !**enabled)
            .map(|(id, _)| RuleId::from(id.as_str()))
            .collect(),
        rules: rules.into_iter().map(|(id, rule)| (RuleId::from(id), rule)).collect(),
        counts: std::mem::take(&mut loader.counts),
        actions,
        vetoes,
        limits,
        signatures,
        http_status: http_status?,
        agents,
        channels,
        delivery: delivery?,
        settings: settings?,
        handoff: handoff?,
        secrets,
        recovery: recovery?,
        repeats,
        probes,
        enumerations: std::mem::take(&mut loader.enumerations),
        rollout: rollout?,
        lints: Vec::new(),
        canary: canary?,
        cools_provider: cools_provider?,
        run_is_over: run_is_over?,
        run_has_finished: run_has_finished?,
        stop_cause: stop_cause?,
        stop_needs_user: stop_needs_user?,
        budget: budget?,
        fingerprint: 0,
    })
}
