//! Tests whether a condition is satisfiable.
//!
//! If a fact is only compared with constants, a few samples represent all of its values: each constant, and one value
//! on each side of it.

use std::collections::BTreeMap;

use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator};
use crate::facts::{Fact, FactValue, Facts, SignedDuration, ValueType};

const MAX_COMBINATIONS: usize = 20_000;

#[derive(Default)]
struct FactUsage {
    /// The constants that each fact is compared with.
    constants: BTreeMap<Fact, Vec<FactValue>>,
    /// Facts that are used in any other way. They remain unknown, and their clauses are assumed to be satisfiable.
    computed_facts: Vec<Fact>,
    /// Facts that `known()` or `??` tests, for which unknown is a value like any other.
    known_arguments: Vec<Fact>,
    is_undecidable: bool,
}

impl Expr {
    /// Returns `false` only if `self` is certainly never true while `unless` is not true. Only facts that satisfy
    /// `is_available` can be known.
    pub fn is_satisfiable(&self, unless: Option<&Expr>, is_available: impl Fn(Fact) -> bool) -> bool {
        self.is_satisfiable_with(&Facts::default(), unless, is_available)
    }

    /// Like `is_satisfiable`, but the facts that are known in `fixed` have those values.
    pub fn is_satisfiable_with(
        &self,
        fixed: &Facts,
        unless: Option<&Expr>,
        is_available: impl Fn(Fact) -> bool,
    ) -> bool {
        let is_available = |fact: Fact| is_available(fact) && !fixed[fact].is_known();
        let mut usage = FactUsage::default();
        for expr in [self].into_iter().chain(unless) {
            usage.record_node(&expr.root);
        }
        usage.computed_facts.retain(|fact| is_available(*fact));
        if usage.is_undecidable || usage.computed_facts.iter().any(|fact| usage.known_arguments.contains(fact)) {
            return true;
        }
        let has_unsampled_facts = !usage.computed_facts.is_empty() || self.has_probe_fact();
        let free_facts =
            usage.constants.iter().filter(|(fact, _)| is_available(**fact) && !usage.computed_facts.contains(fact));
        let choices: Vec<(Fact, Vec<FactValue>)> = free_facts
            .map(|(fact, constants)| (*fact, generate_samples(*fact, constants, usage.known_arguments.contains(fact))))
            .collect();
        let combination_count =
            choices.iter().try_fold(1_usize, |product, (_, values)| product.checked_mul(values.len()));
        let mut facts = fixed.clone();
        combination_count.filter(|count| *count <= MAX_COMBINATIONS).is_none_or(|count| {
            (0..count).any(|mut index| {
                for (fact, values) in &choices {
                    facts.set(*fact, values[index % values.len()].clone());
                    index /= values.len();
                }
                self.evaluate_condition(&facts).unwrap_or(has_unsampled_facts)
                    && unless.is_none_or(|exception| exception.evaluate_condition(&facts) != Some(true))
            })
        })
    }

    fn has_probe_fact(&self) -> bool {
        let mut found = false;
        self.root.visit_nodes(&mut |node| found |= matches!(node.term, ExprTerm::Probed(_)));
        found
    }
}

impl FactUsage {
    fn record_node(&mut self, node: &ExprNode) {
        use Operator::*;
        let node = node.resolve_lets();
        let as_fact =
            |node: &ExprNode| if let ExprTerm::Fact(fact) = node.resolve_lets().term { Some(fact) } else { None };
        match &node.term {
            ExprTerm::Fact(fact) if fact.get_type() == ValueType::Bool => {
                self.constants.entry(*fact).or_default();
            }
            ExprTerm::Fact(fact) => self.computed_facts.push(*fact),
            ExprTerm::Count(_) => self.is_undecidable = true,
            ExprTerm::Call(BuiltinFunction::Known, inner) => match inner.first().and_then(as_fact) {
                Some(fact) => {
                    self.constants.entry(fact).or_default();
                    self.known_arguments.push(fact);
                }
                None => self.is_undecidable = true,
            },
            ExprTerm::Binary(Coalesce, value, default) => {
                self.record_defaulted_value(value);
                self.record_node(value);
                self.record_node(default);
            }
            ExprTerm::Binary(Equal | Unequal | Less | AtMost | More | AtLeast | In, left, right) => {
                for (operand, other) in [(left, right), (right, left)] {
                    match evaluate_constants(other) {
                        Some(constants) => self.record_comparison(operand, &constants),
                        None => self.record_node(operand),
                    }
                }
            }
            _ => {
                for child in node.list_children() {
                    self.record_node(child);
                }
            }
        }
    }

    fn record_comparison(&mut self, operand: &ExprNode, constants: &[FactValue]) {
        match &operand.resolve_lets().term {
            ExprTerm::Fact(fact) if fact.get_type() != ValueType::Time => {
                self.constants.entry(*fact).or_default().extend_from_slice(constants);
            }
            ExprTerm::Binary(Operator::Coalesce, value, default) => {
                self.record_defaulted_value(value);
                self.record_comparison(value, constants);
                self.record_comparison(default, constants);
            }
            _ => self.record_node(operand),
        }
    }

    /// Records the left operand of `??`. A probe is never sampled, so the default would always replace it.
    fn record_defaulted_value(&mut self, value: &ExprNode) {
        value.visit_nodes(&mut |node| match node.term {
            ExprTerm::Fact(fact) => self.known_arguments.push(fact),
            ExprTerm::Probed(_) => self.is_undecidable = true,
            _ => {}
        });
    }
}

/// Returns the value of `node`, or the values of a list. Returns `None` if the node refers to a fact.
fn evaluate_constants(node: &ExprNode) -> Option<Vec<FactValue>> {
    let mut is_constant = true;
    node.visit_nodes(&mut |node| {
        is_constant &= !matches!(node.term, ExprTerm::Fact(_) | ExprTerm::Probed(_) | ExprTerm::Count(_))
    });
    let items = if let ExprTerm::List(items) = &node.resolve_lets().term { items.iter().collect() } else { vec![node] };
    is_constant.then(|| items.iter().map(|item| item.evaluate(&Facts::default())).collect())
}

fn generate_samples(fact: Fact, constants: &[FactValue], with_unknown: bool) -> Vec<FactValue> {
    let (min, max) = fact.get_range();
    let sample_around = |numbers: Vec<f64>| {
        let neighbors = numbers.into_iter().flat_map(|number| [number - 0.002, number, number + 0.002]);
        neighbors.filter(|number| (min..=max).contains(number)).chain([min.max(-1e9), max.min(1e9)]).collect::<Vec<_>>()
    };
    let to_seconds = |value: &FactValue| value.as_duration().map(|duration| duration.as_secs_f64());
    let mut values: Vec<FactValue> = match fact.get_type() {
        ValueType::Bool => vec![true.into(), false.into()],
        ValueType::Enum(variants) => variants.iter().map(|variant| (*variant).into()).collect(),
        ValueType::Text => constants.iter().cloned().chain(["\0".into()]).collect(),
        ValueType::Number => sample_around(constants.iter().filter_map(FactValue::as_number).collect())
            .into_iter()
            .map(FactValue::from)
            .collect(),
        ValueType::Duration => {
            let numbers = sample_around(constants.iter().filter_map(to_seconds).collect());
            numbers
                .into_iter()
                .map(|seconds| SignedDuration::from_millis((seconds * 1e3).round() as i64).into())
                .collect()
        }
        ValueType::Time => vec![crate::facts::Time::default().into()],
    };
    if with_unknown {
        values.push(FactValue::Unknown);
    }
    values
}
