//! Compares the audit rows of a scenario's run with its `expect` and `forbid` patterns.

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Serialize;

use super::runner::ScenarioRun;
use super::{RowPattern, Scenario, build_unknown_name_error};
use crate::audit::{AuditKind, AuditRow};
use crate::expr::Clause;
use crate::facts::{Fact, Facts, RuleId, SessionKey, SignedDuration, Time, TimeSchema};
use crate::rules::{RuleDiagnostic, RuleFile, RuleScope, Rules, Stage, ValidationLevel};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "result", rename_all = "lowercase")]
pub enum ScenarioResult {
    Passed,
    /// The rule under test is disabled or off.
    Skipped,
    Failed {
        #[schemars(with = "TimeSchema")]
        start: Time,
        failures: Vec<AssertionFailure>,
        /// All audit rows of the run.
        rows: Vec<AuditRow>,
    },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AssertionFailure {
    pub what: String,
    /// The rule's conditions when the row was written or, for a missing row, when they were closest to being true.
    pub evidence: Option<RuleEvaluation>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct RuleEvaluation {
    pub rule: RuleId,
    pub session: String,
    #[schemars(with = "TimeSchema")]
    pub at: Time,
    pub clauses: Vec<Clause>,
    /// The rule's delays and additional conditions, such as `confirm = 45s`.
    pub settings: Vec<String>,
}

impl Scenario {
    /// Runs the scenario against the user's rule `files`, from which `loaded` was loaded. An error means that the
    /// scenario is invalid.
    pub fn run_test(&self, files: &[RuleFile], loaded: &mut Rules) -> Result<ScenarioResult> {
        let join_diagnostics = |diagnostics: Vec<RuleDiagnostic>| {
            anyhow!(diagnostics.iter().map(RuleDiagnostic::format_summary).collect::<Vec<_>>().join("; "))
        };
        let load_with_overrides = |text: &String| {
            Rules::load(&[files, &[RuleFile::new("its `rules`", text)]].concat(), ValidationLevel::Full)
        };
        let mut overridden_rules =
            self.rules.as_ref().map(load_with_overrides).transpose().map_err(join_diagnostics)?;
        let rules = overridden_rules.as_mut().unwrap_or(loaded);
        let Some(id) = &self.rule else { return self.evaluate_assertions(rules) };
        let stage = match rules.rules.get_mut(id) {
            Some(rule) if rule.stage != Stage::Off => std::mem::replace(&mut rule.stage, Stage::Live),
            None if !rules.disabled_rules.contains(id) => {
                return Err(build_unknown_name_error("rule", id, rules.rules.keys().map(RuleId::as_str)));
            }
            _ => return Ok(ScenarioResult::Skipped),
        };
        let result = self.evaluate_assertions(rules);
        rules.rules[id].stage = stage;
        result
    }

    fn evaluate_assertions(&self, rules: &Rules) -> Result<ScenarioResult> {
        self.check_ids(rules)?;
        ensure!(
            !self.expect.is_empty() || !self.forbid.is_empty(),
            "the scenario has neither `expect` nor `forbid`, so it cannot fail"
        );

        let run = self.run_timeline(rules, |_, _| {})?;
        let explain = |(message, pattern, at): (String, RowPattern, Option<Time>)| {
            Ok(AssertionFailure { what: message, evidence: self.explain_mismatch(rules, &pattern, &run, at)? })
        };
        let failures: Vec<AssertionFailure> =
            self.find_mismatches(&run).into_iter().map(explain).collect::<Result<_>>()?;
        Ok(if failures.is_empty() {
            ScenarioResult::Passed
        } else {
            ScenarioResult::Failed { start: run.started_at, failures, rows: run.rows }
        })
    }

    /// Returns each failed assertion: its message, its pattern, and the time of the unexpected row, if any.
    fn find_mismatches(&self, run: &ScenarioRun) -> Vec<(String, RowPattern, Option<Time>)> {
        let apply_default_rule = |pattern: &RowPattern| {
            let is_rule_kind = pattern.kind.is_none_or(|kind| kind.is_rule_event());
            RowPattern { rule: pattern.rule.clone().or(self.rule.clone().filter(|_| is_rule_kind)), ..pattern.clone() }
        };
        let mut mismatches = Vec::new();
        let mut rest = run.rows.as_slice();
        for pattern in self.expect.iter().map(apply_default_rule) {
            let matching: Vec<&AuditRow> = run.rows.iter().filter(|row| pattern.matches(row, run)).collect();
            let (message, at) = match (pattern.count, rest.iter().position(|row| pattern.matches(row, run))) {
                (Some(count), _) if count == matching.len() => continue,
                (Some(count), _) => (
                    format!("expected {count} of {pattern}, and got {}", matching.len()),
                    matching.get(count).map(|row| row.ts),
                ),
                (None, Some(index)) => {
                    rest = &rest[index + 1..];
                    continue;
                }
                (None, None) if matching.is_empty() => {
                    let untimed = RowPattern { at: None, after: None, before: None, ..pattern.clone() };
                    let other = run.rows.iter().find(|row| untimed.matches(row, run));
                    let actual_time =
                        other.map(|row| format!("came at {}", crate::facts::format_duration(row.ts - run.started_at)));
                    (format!("expected {pattern}, which {}", actual_time.as_deref().unwrap_or("never came")), None)
                }
                (None, None) => (format!("expected {pattern} after the row before it, and it came earlier"), None),
            };
            mismatches.push((message, pattern, at));
        }
        for pattern in self.forbid.iter().map(apply_default_rule) {
            if let Some(row) = run.rows.iter().find(|row| pattern.matches(row, run)) {
                let message = format!(
                    "forbade {pattern}, which came at {}",
                    crate::facts::format_duration(row.ts - run.started_at)
                );
                mismatches.push((
                    message,
                    RowPattern { session: row.session.clone(), rule: row.rule.clone(), ..pattern },
                    Some(row.ts),
                ));
            }
        }
        mismatches
    }

    /// Evaluates the rule of `pattern` to explain a failure. This runs the scenario again, because only a failure needs
    /// the data.
    fn explain_mismatch(
        &self,
        rules: &Rules,
        pattern: &RowPattern,
        run: &ScenarioRun,
        at: Option<Time>,
    ) -> Result<Option<RuleEvaluation>> {
        let Some((id, rule)) = pattern.rule.as_ref().and_then(|id| rules.rules.get_key_value(id)) else {
            return Ok(None);
        };
        let target = at.or(pattern.at.map(|at| run.started_at + at.0));
        let mut best: Option<((bool, SignedDuration, usize), Time, Facts)> = None;
        self.run_timeline(rules, |now, facts| {
            let matches_trigger = rule.hook_events.is_empty() != facts[Fact::EventName].is_known();
            let matches_scope = facts[Fact::Name].is_known() == (rule.scope == RuleScope::Session);
            if matches_trigger
                && matches_scope
                && pattern.session.as_ref().is_none_or(|name| facts.has_value(Fact::Name, name.as_str()))
            {
                let true_count =
                    rule.when.explain_clauses(facts).iter().filter(|clause| clause.holds == Some(true)).count();
                let score = (
                    target.is_none() && rule.when.evaluate_condition(facts) == Some(true),
                    target.map_or(SignedDuration::ZERO, |target| -(now - target).abs()),
                    true_count,
                );
                if best.as_ref().is_none_or(|(best_score, ..)| score > *best_score) {
                    best = Some((score, now, facts.clone()));
                }
            }
        })?;
        Ok(best.map(|(_, at, facts)| {
            let keys = [("confirm", &rule.confirm), ("confirm_unless", &rule.confirm_unless), ("until", &rule.until)];
            let settings =
                keys.into_iter().filter_map(|(key, expr)| Some(format!("{key} = {}", expr.as_ref()?.evaluate(&facts))));
            let session =
                facts[Fact::Name].as_text().map_or_else(|| SessionKey::for_fleet().to_string(), str::to_owned);
            let clauses = rule.when.explain_clauses(&facts);
            RuleEvaluation { rule: id.clone(), session, at, clauses, settings: settings.collect() }
        }))
    }
}

impl RowPattern {
    fn matches(&self, row: &AuditRow, run: &ScenarioRun) -> bool {
        let field_matches =
            |expected: &Option<String>, actual: &Option<String>| expected.is_none() || expected == actual;
        let time = row.ts - run.started_at;
        // A pattern must name these rows, so that adding a channel cannot fail a scenario about a rule.
        let is_routing_row = matches!(row.kind, AuditKind::Muted | AuditKind::Sent | AuditKind::Suppressed);
        self.kind.map_or(!is_routing_row || self.channel.is_some(), |kind| kind == row.kind)
            && field_matches(&self.channel, &row.channel)
            && field_matches(&self.session, &row.session)
            && (self.rule.is_none() || self.rule == row.rule)
            && field_matches(&self.action, &row.action)
            && (self.severity.is_none() || self.severity == row.severity)
            && self.detail.as_ref().is_none_or(|part| row.detail.contains(part))
            && self.at.is_none_or(|at| (at.0..at.0 + run.interval).contains(&time))
            && self.after.is_none_or(|after| time >= after.0)
            && self.before.is_none_or(|before| time < before.0)
    }
}

impl std::fmt::Display for RowPattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            Some(self.kind.map_or("any row".into(), |kind| format!("`{kind}`"))),
            self.action.clone(),
            self.rule.as_ref().map(|rule| format!("by {rule}")),
            self.session.as_ref().map(|session| format!("on {session}")),
            self.channel.as_ref().map(|channel| format!("in the channel {channel}")),
            self.severity.map(|severity| format!("as {severity}")),
            self.detail.as_ref().map(|part| format!("saying {part:?}")),
            self.at.map(|time| format!("at {time}")),
            self.after.map(|time| format!("from {time}")),
            self.before.map(|time| format!("before {time}")),
        ];
        formatter.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
