//! Warnings about definitions that are valid but probably unintended.

use std::sync::Arc;

use jiff::civil::DateTime;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::loader::{RawExpression, RuleLoader};
use super::merge::SpannedValue;
use super::schema_parts::ExpressionSchema;
use super::{ErrorSignature, Rate, RateLimitConfig, Rule, Rules, Stage, ValidationLevel};
use crate::expr::{FixedFacts, SourceError, suggest_name};
use crate::facts::{Fact, Facts, HookEvent, RuleId, SignedDuration, ValueType};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LintTable {
    /// A condition on `[let]` values. It cannot use facts.
    #[schemars(with = "ExpressionSchema")]
    when: RawExpression,
    /// The warning's message.
    #[schemars(with = "String")]
    message: Spanned<String>,
    /// The suggested fix.
    fix: String,
}

impl RuleLoader<'_> {
    /// Evaluates a `[lint.NAME]` table. The outer `None` means that it is invalid, and the inner that it has no
    /// warning. A warning points at the value that the user has overridden.
    pub(super) fn evaluate_lint_table(&mut self, item: SpannedValue<'_>) -> Option<Option<SourceError>> {
        let span = item.span();
        let facts = Facts::default();
        let LintTable { when, message, fix } = self.deserialize_item(item)?;
        let when = self.compile_expression(&when, ValueType::Bool)?;
        let message = self.compile_template(&message)?;
        let is_user_defined = |span: &&std::ops::Range<usize>| !self.sources.is_built_in(span.start);
        let clauses = when.explain_clauses(&facts);
        let true_clauses = clauses.iter().filter(|clause| clause.holds == Some(true));
        let override_span = true_clauses
            .flat_map(|clause| clause.text.split(' '))
            .find_map(|token| self.let_value_spans.get(token).filter(is_user_defined));
        let warning = SourceError::new("threshold", override_span.cloned().unwrap_or(span), message.render(&facts))
            .with_help(fix);
        Some((when.evaluate_condition(&facts) == Some(true)).then_some(warning))
    }

    pub(super) fn collect_warnings(&self, rules: &Rules) -> Vec<SourceError> {
        // A built-in rule may be inactive until a `[let]` value enables it.
        let is_inactive = |rule: &Rule| {
            self.sources.is_built_in(rule.span.start) && rule.when.evaluate_condition(&Facts::default()) == Some(false)
        };
        let active = rules.rules.iter().filter(|(_, rule)| rule.stage != Stage::Off && !is_inactive(rule));
        let rule_warnings = active.flat_map(|(id, rule)| {
            [
                lint_unsatisfiable_rule(id, rule),
                lint_impossible_schedule(id, rule),
                lint_ineffective_rule_limit(id, rule),
            ]
        });
        let limit_warnings = rules.limits.iter().map(|(id, limit)| self.lint_ineffective_limit(rules, id, limit));
        let table_warnings = self.warnings.iter().cloned();
        rule_warnings
            .chain(limit_warnings)
            .flatten()
            .chain(table_warnings)
            .chain(self.lint_unused_lets())
            .chain(self.lint_shadowed_signatures(rules))
            .collect()
    }

    fn lint_unused_lets(&self) -> Vec<SourceError> {
        // A binding is unused if the scope holds the only reference to it.
        let is_unused = |name: &String| {
            self.scope.get(name).and_then(Option::as_ref).is_some_and(|value| Arc::strong_count(value) == 1)
        };
        let user_keys = self.let_keys.iter().filter(|key| !self.sources.is_built_in(key.span().start));
        let build_warning = |key: &toml::Spanned<String>| {
            let used_names = self.scope.keys().filter(|name| !is_unused(name)).map(String::as_str);
            let fix = suggest_name(key.get_ref(), used_names).unwrap_or("use it, or remove it".into());
            SourceError::new("unused-let", key.span(), format!("nothing uses `{}`", key.get_ref())).with_help(fix)
        };
        user_keys.filter(|key| is_unused(key.get_ref())).map(build_warning).collect()
    }

    fn lint_ineffective_limit(&self, rules: &Rules, id: &str, limit: &RateLimitConfig) -> Option<SourceError> {
        let build_warning = |message: String, fix: &str| {
            Some(
                SourceError::new("idle-limit", limit.span.clone(), format!("the limit `{id}` {message}"))
                    .with_help(fix),
            )
        };
        let is_counted = |(id, rule): (&RuleId, &Rule)| {
            !limit.exempt_rules.contains(id) && rules.has_action_kind(rule, |kind| limit.kinds.contains(&kind))
        };
        if !self.sources.is_built_in(limit.span.start) && !rules.rules.iter().any(is_counted) {
            return build_warning("counts nothing that a rule does".into(), "check its `kinds`");
        }
        // `get_rates` lists the scopes from narrowest to widest. A rate for a wider scope also limits each narrower
        // one.
        let get_rates = |limit: &RateLimitConfig| [limit.per_session, limit.per_account, limit.per_fleet];
        let is_superset = |other: &RateLimitConfig| {
            limit.kinds.iter().all(|kind| other.kinds.contains(kind))
                && other.exempt_rules.iter().all(|rule| limit.exempt_rules.contains(rule))
                && other.when.is_none()
        };
        let find_stricter_rate = |scope_index: usize, rate: Rate| {
            let others = rules.limits.iter().filter(|(_, other)| is_superset(other));
            let mut wider_rates = others.flat_map(|(id, other)| {
                get_rates(other).into_iter().skip(scope_index).flatten().map(move |other_rate| (id, other_rate))
            });
            wider_rates.find(|(_, other)| other.compute_max_count(rate.period) < rate.count)
        };
        let (rate, (other, stricter_rate)) =
            get_rates(limit).into_iter().enumerate().find_map(|(scope_index, rate)| {
                let rate = rate?;
                Some((rate, find_stricter_rate(scope_index, rate)?))
            })?;
        build_warning(
            format!("never reaches {rate}: `{other}` stops at {stricter_rate} first"),
            "lower this limit, or raise the stricter one",
        )
    }

    /// Warns about a signature whose pattern or examples an earlier one matches, because only the first match is used.
    fn lint_shadowed_signatures(&self, rules: &Rules) -> Vec<SourceError> {
        let is_user_defined = |signature: &ErrorSignature| !self.sources.is_built_in(signature.span.start);
        let mut warnings = Vec::new();
        for (index, (id, later)) in rules.signatures.iter().enumerate() {
            // For an agent with several providers, their built-in signatures are expected to match the same messages.
            let has_common_agent = |signature: &ErrorSignature| {
                let mut agents = rules.agents.iter().filter(|(_, agent)| {
                    agent.providers.len() < 2 || is_user_defined(later) || is_user_defined(signature)
                });
                agents.any(|(id, agent)| {
                    signature.applies_to_agent(id, Some(agent)) && later.applies_to_agent(id, Some(agent))
                })
            };
            let matches_all_examples = |signature: &ErrorSignature| {
                let has_examples = !later.examples.is_empty();
                signature
                    .pattern
                    .as_ref()
                    .zip(later.pattern.as_ref())
                    .is_some_and(|(first, second)| first.source() == second.source())
                    || (has_examples && later.examples.iter().all(|text| signature.matches_message(text.get_ref())))
            };
            let mut earlier = rules.signatures.iter().take(index).filter(|(_, signature)| {
                self.validation_level == ValidationLevel::Exhaustive
                    || is_user_defined(signature)
                    || is_user_defined(later)
            });
            if let Some((other, first)) =
                earlier.find(|(_, signature)| has_common_agent(signature) && matches_all_examples(signature))
            {
                let span = if is_user_defined(later) { later } else { first }.span.clone();
                let message = format!("the signature `{other}` is tried first and matches the errors of `{id}`");
                warnings.push(
                    SourceError::new("shadowed", span, message)
                        .with_help(format!("narrow `{other}`, or disable `{id}`")),
                );
            }
        }
        warnings
    }
}

impl Rate {
    /// Returns the maximum number of steps that this rate allows in any interval of length `duration`.
    fn compute_max_count(self, duration: SignedDuration) -> usize {
        let periods = (duration.as_millis() as u64).div_ceil(self.period.as_millis() as u64);
        self.count.saturating_mul(periods as usize)
    }
}

fn lint_unsatisfiable_rule(id: &str, rule: &Rule) -> Option<SourceError> {
    let runs_in_hooks = !rule.hook_events.is_empty();
    let has_own_event = rule.hook_events.iter().any(|event| event.is_raised_by_genesis());
    let runs_in_passes = rule.hook_events.is_empty() || rule.schedule.is_some() || has_own_event;
    let is_notification_fact = |fact: Fact| fact.name().starts_with("notification.");
    let has_tool_event = rule.hook_events.iter().any(|event| matches!(event, HookEvent::BeforeTool | HookEvent::Tool));
    let lacks_tool_call =
        |fact: Fact| !has_tool_event && matches!(fact, Fact::EventToolKind | Fact::EventPath | Fact::EventCommand);
    let is_available = |fact: Fact| {
        let is_known_to_passes = !fact.name().starts_with("event.") && !is_notification_fact(fact);
        (runs_in_hooks && fact.is_known_to_hooks() && !lacks_tool_call(fact)) || (runs_in_passes && is_known_to_passes)
    };
    // `is_satisfiable` assumes that any clause next to a `contains` or a `matches` can be true.
    let unavailable_facts = Vec::from_iter(Fact::ALL.iter().copied().filter(|fact| !is_available(*fact)));
    let has_its_facts = rule.when.can_be_true(&FixedFacts { fixed: &unavailable_facts, values: &Facts::default() });
    let (message, fix) = if has_its_facts && rule.when.is_satisfiable(rule.until.as_ref(), is_available) {
        return None;
    } else if !rule.when.is_satisfiable(None, |_| true) {
        ("its `when` is never true", "look for clauses that contradict each other, or a threshold out of range")
    } else if has_its_facts && rule.when.is_satisfiable(None, is_available) {
        ("its `until` is true whenever its `when` is", "change `until`")
    } else if rule.when.list_facts().into_iter().any(is_notification_fact) {
        ("only a channel's conditions know `notification.*`", "move that clause to `when` in `[notify.NAME]`")
    } else if runs_in_hooks && rule.when.list_facts().into_iter().any(lacks_tool_call) {
        ("its events have no tool call", "add `before_tool` or `tool` to `on`")
    } else if runs_in_hooks {
        (
            "its `when` needs a fact that a hook cannot see",
            "a hook sees neither the screen nor the transcript: remove that clause, or `on`",
        )
    } else {
        ("only a rule with `on` has an event", "add `on`")
    };
    Some(
        SourceError::new("never-fires", rule.span.clone(), format!("the rule `{id}` can never fire: {message}"))
            .with_help(fix),
    )
}

fn lint_impossible_schedule(id: &str, rule: &Rule) -> Option<SourceError> {
    if rule.schedule.as_ref()?.find_next_after(DateTime::default()).is_some() {
        return None;
    }
    let message = format!("the schedule of `{id}` matches no date");
    Some(
        SourceError::new("never-comes", rule.span.clone(), message).with_help("none of the listed months has that day"),
    )
}

fn lint_ineffective_rule_limit(id: &str, rule: &Rule) -> Option<SourceError> {
    let rate = rule.limit?;
    let window = rule.confirm.as_ref()?.evaluate(&Facts::default()).as_duration()?;
    let is_ineffective =
        rule.confirm_unless.is_none() && window.checked_mul(rate.count.try_into().ok()?)? >= rate.period;
    let message = format!("the limit of `{id}` can never trip: its confirm window lets fewer than {rate} through");
    is_ineffective
        .then(|| SourceError::new("idle-limit", rule.span.clone(), message).with_help("lower the limit, or remove it"))
}
