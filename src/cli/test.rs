//! `genesis test`: runs scenarios against the rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Serialize;
use walkdir::WalkDir;

use super::check;
use super::output::EXIT_REFUSED;
use super::output::{self, BOLD, DIM, ERROR, SUCCESS, apply_style, sanitize_line};
use crate::driver::Paths;
use crate::driver::loaded_rules::read_user_files;
use crate::facts::{RuleId, format_duration};
use crate::os::file::{read_argument, read_text};
use crate::rules::{RuleFile, Rules, ValidationLevel, build_threshold_reset_file};
use crate::sim::scenario::{self, AssertionFailure, MAX_FILE_BYTES, Scenario, ScenarioResult};

const MAX_PRINTED_ROWS: usize = 40;
const MAX_SEARCH_DEPTH: usize = 3;

#[derive(clap::Args)]
pub struct TestArgs {
    /// Scenario files or directories [default: the built-in scenarios, and yours under the rules directory]
    #[arg(value_name = "FILE.yaml")]
    files: Vec<PathBuf>,
    /// Only scenarios that test this rule
    #[arg(long, value_name = "ID")]
    rule: Option<RuleId>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
struct ScenarioReport {
    file: String,
    name: String,
    #[serde(flatten)]
    result: ScenarioResult,
}

#[derive(Serialize, JsonSchema)]
pub struct TestReport {
    passed: usize,
    failed: usize,
    skipped: usize,
    scenarios: Vec<ScenarioReport>,
}

pub fn run(paths: &Paths, args: &TestArgs) -> Result<u8> {
    // Built-in scenarios run with the built-in thresholds, because their times and values depend on them.
    let load_rule_sets = |files: Vec<RuleFile>| {
        let rules = Rules::load(&files, ValidationLevel::Full)?;
        let default_threshold_files = [&files[..], &[build_threshold_reset_file(&files)]].concat();
        Ok([(rules, files), (Rules::load(&default_threshold_files, ValidationLevel::Quick)?, default_threshold_files)])
    };
    let [mut user_rules, mut default_threshold_rules] = match read_user_files(paths).and_then(load_rule_sets) {
        Ok(rule_sets) => rule_sets,
        Err(diagnostics) => {
            output::print_rule_errors(&diagnostics);
            return Ok(EXIT_REFUSED);
        }
    };
    let mut scenarios = load_scenarios(paths, &args.files)?;
    if let Some(id) = &args.rule {
        scenarios.retain(|(_, scenario)| scenario.rule.as_ref() == Some(id));
    }
    anyhow::ensure!(!scenarios.is_empty(), "no scenario matches the given paths and `--rule`");
    let run_scenario = |(file, scenario): (String, Scenario)| {
        let format_location =
            || if scenario.name.is_empty() { file.clone() } else { format!("{file}: in `{}`", scenario.name) };
        let (rules, files) = if file.starts_with("shipped:") { &mut default_threshold_rules } else { &mut user_rules };
        let result = scenario.run_test(files, rules).with_context(format_location)?;
        Ok(ScenarioReport { file, name: scenario.name, result })
    };
    let scenarios: Vec<ScenarioReport> = scenarios.into_iter().map(run_scenario).collect::<Result<_>>()?;

    let count_results =
        |predicate: fn(&ScenarioResult) -> bool| scenarios.iter().filter(|report| predicate(&report.result)).count();
    let passed = count_results(|result| matches!(result, ScenarioResult::Passed));
    let skipped = count_results(|result| matches!(result, ScenarioResult::Skipped));
    let report = TestReport { passed, skipped, failed: scenarios.len() - passed - skipped, scenarios };
    if args.json {
        output::print_json(&report)
    } else {
        output::print_text(&super::width::wrap_to_terminal(&render_report(&report)))
    }?;
    Ok(if report.failed == 0 { 0 } else { EXIT_REFUSED })
}

/// Returns each scenario in `requested_paths` with its file name. Without paths, returns the built-in scenarios and the
/// user's.
fn load_scenarios(paths: &Paths, requested_paths: &[PathBuf]) -> Result<Vec<(String, Scenario)>> {
    let parse_file = |file: String, text: &str| -> Result<Vec<(String, Scenario)>> {
        let scenarios = scenario::parse_scenarios(text).with_context(|| format!("{file} cannot be read"))?;
        Ok(scenarios.into_iter().map(|scenario| (file.clone(), scenario)).collect())
    };
    let rules_directory = [paths.rules.clone()];
    let roots = if requested_paths.is_empty() && paths.rules.is_dir() { &rules_directory } else { requested_paths };
    let mut user_scenarios = Vec::new();
    for path in roots.iter().flat_map(|root| list_yaml_files(root)) {
        let name = path.display();
        anyhow::ensure!(path.exists(), "there is no file {name}; for the scenarios of a rule, use `--rule`");
        anyhow::ensure!(
            path.extension().is_none_or(|extension| extension != "toml"),
            "{name} is a rule file, and `test` takes scenarios in YAML; `--rules` names other rules"
        );
        let read_file = if requested_paths.contains(&path) { read_argument } else { read_text };
        let text = read_file(&path, MAX_FILE_BYTES).with_context(|| format!("{} cannot be read", path.display()))?;
        user_scenarios.extend(parse_file(path.display().to_string(), &text)?);
    }
    let mut scenarios = Vec::new();
    for (file, text) in scenario::BUILTIN_SCENARIOS.iter().filter(|_| requested_paths.is_empty()) {
        scenarios.extend(parse_file(format!("shipped:{file}"), text)?);
    }
    scenarios
        .retain(|(_, built_in)| user_scenarios.iter().all(|(_, user_scenario)| user_scenario.name != built_in.name));
    scenarios.extend(user_scenarios);
    Ok(scenarios)
}

/// Returns `root` if it is not a directory, and otherwise the YAML files up to `MAX_SEARCH_DEPTH` levels below it,
/// sorted by name. Hidden entries are skipped.
fn list_yaml_files(root: &Path) -> Vec<PathBuf> {
    if !root.is_dir() {
        return vec![root.into()];
    }
    let is_yaml = |path: &Path| {
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml"))
    };
    let is_hidden =
        |path: &Path| path != root && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let entries = WalkDir::new(root).min_depth(1).max_depth(MAX_SEARCH_DEPTH).follow_links(true);
    let mut paths = Vec::new();
    for entry in entries.into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_yaml(entry.path()) => paths.push(entry.into_path()),
            Ok(_) => {}
            // An unreadable directory or a dangling link to a scenario is listed, so that the caller reports it.
            Err(error) => match error.path() {
                Some(path) if error.io_error().is_some() && !is_hidden(path) && (path.is_dir() || is_yaml(path)) => {
                    paths.push(path.into())
                }
                _ => tracing::debug!("skipping an entry of {}: {error}", root.display()),
            },
        }
    }
    paths.sort();
    paths
}

fn render_report(report: &TestReport) -> String {
    let mut text = String::new();
    for ScenarioReport { file, name, result } in &report.scenarios {
        let ScenarioResult::Failed { start, failures, rows } = result else { continue };
        text += &format!("{} {} {}\n", apply_style(ERROR, "FAILED"), apply_style(BOLD, name), apply_style(DIM, file));
        for AssertionFailure { what, evidence } in failures {
            text += &format!("  It {}.\n", sanitize_line(what));
            if let Some(evidence) = evidence {
                let settings = if evidence.settings.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", evidence.settings.join(", "))
                };
                text += &format!(
                    "  {}\n",
                    sanitize_line(format!(
                        "{} on {} at {}{settings}:",
                        evidence.rule,
                        evidence.session,
                        format_duration(evidence.at - *start)
                    ))
                );
                text += &check::render_clauses(&evidence.clauses);
            }
        }
        text += if rows.is_empty() { "  Nothing happened.\n" } else { "  What happened:\n" };
        text += &output::format_table(rows.iter().take(MAX_PRINTED_ROWS).map(|row| {
            let [session, rule, action] = [row.session.as_deref(), row.rule.as_deref(), row.action.as_deref()]
                .map(|field| sanitize_line(field.unwrap_or_default()));
            let time = format!("    {}", format_duration(row.ts - *start));
            vec![
                time,
                session,
                rule,
                apply_style(output::get_audit_style(row.kind), row.kind),
                action,
                apply_style(DIM, &row.detail),
            ]
        }));
        if rows.len() > MAX_PRINTED_ROWS {
            text += &format!("    … and {} more, which --json has\n", rows.len() - MAX_PRINTED_ROWS);
        }
        if file.starts_with("shipped:") {
            text += "  If you meant to change this, write a scenario of the same name: it replaces the built-in one.\n";
        }
        text.push('\n');
    }
    let TestReport { passed, failed, skipped, .. } = report;
    let skipped = if *skipped == 0 { String::new() } else { format!(", {skipped} skipped") };
    text + &apply_style(
        if *failed == 0 { SUCCESS } else { ERROR },
        format!("{passed} passed, {failed} failed{skipped}"),
    ) + "\n"
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn scenario_search_follows_links_and_skips_hidden_and_deep_entries() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("rules");
        for name in
            ["z.yml", "a/b/c.YAML", "a/b/c/deep.yaml", ".hidden.yaml", ".git/x.yaml", "x.toml", "../other/o.yaml"]
        {
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        for (target, link) in
            [("../other", "linked"), (".", "loop"), ("none", "dangling.yaml"), ("none", ".#lock.yaml")]
        {
            symlink(target, root.join(link)).unwrap();
        }

        let expected = ["a/b/c.YAML", "dangling.yaml", "linked/o.yaml", "z.yml"].map(|name| root.join(name));
        assert_eq!(list_yaml_files(&root), expected);
    }
}
