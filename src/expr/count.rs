//! `count(condition)`. An expression only reads the count from its facts, so its cost does not depend on the number of
//! sessions. `decide` evaluates the condition.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Expr, ExprNode, ExprTerm, ExprType, Operator};
use crate::facts::{CountId, FactValue, Facts, ValueType, format_name_list, hash_json};

/// The maximum number of session names in the explanation of a count.
const MAX_EXPLAINED_NAMES: usize = 5;

#[derive(Debug)]
pub struct CountTerm {
    pub id: CountId,
    /// The term on one line, such as `count(is_idle)`.
    pub text: String,
    /// Its source and spans are those of the enclosing expression.
    pub condition: Expr,
}

impl CountTerm {
    /// `root` is the type-checked argument, within `source`.
    pub(super) fn new(source: &str, root: ExprNode) -> CountTerm {
        let argument = &source[root.span.clone()];
        let mut fingerprint = hash_json(argument);
        let mut term_count = 0;
        root.visit_nodes(&mut |node| {
            term_count += 1;
            if let ExprTerm::Let(definition) = &node.term {
                fingerprint = hash_json((fingerprint, definition.fingerprint));
            }
        });
        let expr_type = ExprType::Scalar(ValueType::Bool);
        CountTerm {
            id: CountId(fingerprint),
            text: format!("count({})", Vec::from_iter(argument.split_whitespace()).join(" ")),
            condition: Expr { source: source.to_owned(), root, expr_type, term_count, fingerprint },
        }
    }

    pub(super) fn evaluate(&self, facts: &Facts) -> FactValue {
        facts.get_count(self.id).map(|count| count.bounds.to_value()).into()
    }

    /// Formats the term as `count(condition) = 2 (api and web)`.
    pub(super) fn format_value(&self, facts: &Facts) -> String {
        let Some(count) = facts.get_count(self.id) else { return format!("{} = unknown", self.text) };
        let names = format_name_list(&count.names, MAX_EXPLAINED_NAMES);
        let suffix = if names.is_empty() { names } else { format!(" ({names})") };
        format!("{} = {}{suffix}", self.text, count.bounds)
    }
}

impl Expr {
    /// Returns the `count()` terms, including those of every `[let]`, without duplicates.
    pub fn list_counts(&self) -> Vec<&Arc<CountTerm>> {
        self.root.list_counts()
    }

    /// Returns the name of the first fact or probe value outside `count()` that only a session has.
    pub fn find_session_fact(&self) -> Option<&str> {
        let mut first_name = None;
        self.root.visit_nodes(&mut |node| match &node.term {
            ExprTerm::Fact(fact) if !fact.is_fleet_wide() => first_name = first_name.or(Some(fact.name())),
            ExprTerm::Probed(name) => first_name = first_name.or(Some(name.as_str())),
            _ => {}
        });
        first_name
    }

    /// Formats the value for a template. A count that is not exact becomes `at least N`.
    pub(super) fn format_value(&self, facts: &Facts) -> String {
        match (self.evaluate(facts), self.root.compute_bounds(facts)) {
            (FactValue::Unknown, Some([min, _])) => format!("at least {}", FactValue::Number(min)),
            (value, _) => value.to_string(),
        }
    }
}

impl ExprNode {
    pub(super) fn list_counts(&self) -> Vec<&Arc<CountTerm>> {
        let mut counts: Vec<&Arc<CountTerm>> = Vec::new();
        self.visit_nodes(&mut |node| match &node.term {
            ExprTerm::Count(count) if counts.iter().all(|listed| listed.id != count.id) => counts.push(count),
            _ => {}
        });
        counts
    }

    /// Returns the minimum and the maximum of a count, or of arithmetic on counts and numbers.
    fn compute_bounds(&self, facts: &Facts) -> Option<[f64; 2]> {
        match &self.resolve_lets().term {
            ExprTerm::Count(term) => {
                facts.get_count(term.id).map(|count| [count.bounds.min, count.bounds.max].map(f64::from))
            }
            ExprTerm::Literal(_) | ExprTerm::Fact(_) | ExprTerm::Probed(_) => {
                self.evaluate(facts).as_number().map(|number| [number; 2])
            }
            ExprTerm::Binary(operator, left, right) => {
                let ([left_min, left_max], [right_min, right_max]) =
                    (left.compute_bounds(facts)?, right.compute_bounds(facts)?);
                let apply: fn(f64, f64) -> f64 = match operator {
                    Operator::Add => std::ops::Add::add,
                    Operator::Subtract => std::ops::Sub::sub,
                    Operator::Multiply => std::ops::Mul::mul,
                    Operator::Divide if right_min > 0.0 || right_max < 0.0 => std::ops::Div::div,
                    _ => return None,
                };
                let corners = [left_min, left_max].map(|left| [apply(left, right_min), apply(left, right_max)]);
                let corners = corners.into_iter().flatten();
                let bounds = [corners.clone().reduce(f64::min)?, corners.reduce(f64::max)?];
                bounds.iter().all(|bound| bound.is_finite()).then_some(bounds)
            }
            _ => None,
        }
    }
}

/// Returns the result of a comparison with an inexact count, if it is the same for every value of that count. Each of
/// `operands` is a node and its value.
pub(super) fn compare_bounds(
    predicate: fn(Ordering) -> bool,
    operands: [(&ExprNode, &FactValue); 2],
    facts: &Facts,
) -> Option<bool> {
    if !facts.has_counts() {
        return None;
    }
    let [left, right] = operands
        .map(|(node, value)| value.as_number().map(|number| [number; 2]).or_else(|| node.compute_bounds(facts)));
    let ([left_min, left_max], [right_min, right_max]) = left.zip(right)?;
    let orderings = [
        (Ordering::Less, left_min < right_max),
        (Ordering::Equal, left_min <= right_max && right_min <= left_max),
        (Ordering::Greater, left_max > right_min),
    ];
    let mut results = orderings.into_iter().filter(|(_, is_possible)| *is_possible).map(|(order, _)| predicate(order));
    results.next().filter(|first| results.all(|result| result == *first))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::{LetScope, ParsedExpr, Template};
    use crate::facts::{CountBounds, SessionCount};

    fn build_scope() -> LetScope {
        let count = ParsedExpr::new("count(session.attended)").unwrap().check_types(None, &LetScope::new()).unwrap();
        LetScope::from([("attended_count".to_owned(), Some(Arc::new(count)))])
    }

    /// Returns facts in which `count(session.attended)` is between `min` and `max`.
    fn build_facts(min: u32, max: u32) -> Facts {
        let id = build_scope()["attended_count"].as_ref().unwrap().list_counts()[0].id;
        let names = ["api".to_owned(), "web".to_owned()].into();
        let mut facts = Facts::default();
        facts.set_counts(vec![(id, SessionCount { bounds: CountBounds { min, max }, names, ..Default::default() })]);
        facts
    }

    fn compile_condition(source: &str) -> Expr {
        Expr::new(source, ValueType::Bool, &build_scope()).unwrap()
    }

    #[test]
    fn comparison_has_a_value_only_if_every_possible_count_gives_it() {
        for operand in ["attended_count", "10 - attended_count * 2", "count(session.attended) / 2 + 1"] {
            for operator in ["<", "<=", "==", "!=", ">=", ">"] {
                for threshold in 0..8 {
                    let source = format!("{operand} {operator} {threshold}");
                    let condition = compile_condition(&source);
                    let exact_results = [2, 3, 4].map(|count| condition.evaluate_condition(&build_facts(count, count)));
                    let is_unanimous = exact_results.iter().all(|result| *result == exact_results[0]);
                    let actual = condition.evaluate_condition(&build_facts(2, 4));
                    assert!(exact_results[0].is_some(), "{source}");
                    if operator.contains(['<', '>']) || actual.is_some() {
                        assert_eq!(actual, exact_results[0].filter(|_| is_unanimous), "{source}");
                    }
                }
            }
        }
    }

    #[test]
    fn count_without_a_value_or_with_a_possibly_zero_divisor_is_unknown() {
        assert_eq!(compile_condition("attended_count >= 0").evaluate_condition(&Facts::default()), None);
        assert_eq!(compile_condition("1 / attended_count > 0").evaluate_condition(&build_facts(0, 1)), None);
    }

    #[test]
    fn template_and_explanation_show_an_inexact_count_as_such() {
        let source = "{attended_count}, {count(session.attended)}, {{count(x)}}";
        let template = Template::new(source, &build_scope()).unwrap();
        assert_eq!(template.render(&build_facts(2, 2)), "2, 2, {count(x)}");
        assert_eq!(template.render(&build_facts(2, 3)), "at least 2, at least 2, {count(x)}");
        assert!(template.find_unknown_placeholder(&build_facts(2, 3)).is_some());
        assert_eq!(
            compile_condition("count( session.attended ) > 1").format_fact_values(&build_facts(2, 3)),
            ["count(session.attended) = 2 to 3 (api and web)"]
        );
    }

    #[test]
    fn invalid_count_has_one_error() {
        for (source, expected_message) in [
            ("count(count(session.attended) > 1) > 1", "cannot contain another `count`"),
            ("count(attended_count > 1) > 1", "cannot contain another `count`"),
            ("count(session.shells) > 1", "a condition is expected"),
            ("count() > 1", "wrong number of arguments"),
            ("count(session.attended)", "is a number"),
        ] {
            let errors = Expr::new(source, ValueType::Bool, &build_scope()).unwrap_err();
            assert!(errors.len() == 1 && errors[0].message.contains(expected_message), "{source}: {errors:?}");
        }
    }
}
