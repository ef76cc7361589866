//! Three-valued evaluation. Unknown propagates, unless `??` replaces it, or the other operand of `and` or `or`
//! determines the result.

use std::cmp::Ordering;

use super::count::compare_bounds;
use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator};
use crate::facts::{FactValue, Facts, SignedDuration};

impl Expr {
    pub fn evaluate(&self, facts: &Facts) -> FactValue {
        self.root.evaluate(facts)
    }

    /// Evaluates the expression as a condition. Returns `None` if it is unknown.
    pub fn evaluate_condition(&self, facts: &Facts) -> Option<bool> {
        self.evaluate(facts).as_bool()
    }
}

impl ExprNode {
    pub(super) fn evaluate(&self, facts: &Facts) -> FactValue {
        #[cfg(test)]
        super::EVALUATION_COUNT.with(|count| count.update(|count| count + 1));
        match &self.term {
            ExprTerm::Count(count) => count.evaluate(facts),
            ExprTerm::Literal(value) => value.clone(),
            ExprTerm::Fact(fact) => facts[*fact].clone(),
            ExprTerm::Probed(name) => facts.get_probe_value(name),
            ExprTerm::Let(definition) => definition.evaluate(facts),
            ExprTerm::Not(inner) => inner.evaluate(facts).as_bool().map(|is_true| !is_true).into(),
            ExprTerm::Negate(inner) => {
                evaluate_arithmetic(Operator::Multiply, inner.evaluate(facts), FactValue::Number(-1.0))
            }
            ExprTerm::Matches(text, pattern) => {
                text.evaluate(facts).as_text().map(|text| pattern.is_match(text)).into()
            }
            ExprTerm::Binary(operator, left, right) => evaluate_binary(*operator, left, right, facts),
            ExprTerm::Call(BuiltinFunction::Known, _) if facts.lacks_screen() && self.has_screen_fact() => {
                FactValue::Unknown
            }
            ExprTerm::Call(function, arguments) => evaluate_call(*function, arguments, facts),
            ExprTerm::Name(_) | ExprTerm::List(_) => FactValue::Unknown,
        }
    }
}

impl Operator {
    /// Returns the test that a comparison applies to the ordering of its operands, or `None` for another operator.
    pub(super) fn to_ordering_predicate(self) -> Option<fn(Ordering) -> bool> {
        Some(match self {
            Operator::Equal => Ordering::is_eq,
            Operator::Unequal => Ordering::is_ne,
            Operator::Less => Ordering::is_lt,
            Operator::AtMost => Ordering::is_le,
            Operator::More => Ordering::is_gt,
            Operator::AtLeast => Ordering::is_ge,
            _ => return None,
        })
    }
}

fn evaluate_binary(operator: Operator, left: &ExprNode, right: &ExprNode, facts: &Facts) -> FactValue {
    let evaluate_operands = || [left, right].into_iter().map(|operand| operand.evaluate(facts).as_bool());
    if let Some(predicate) = operator.to_ordering_predicate() {
        let (left_value, right_value) = (left.evaluate(facts), right.evaluate(facts));
        let result = compare_values(&left_value, &right_value).map(predicate);
        return result
            .or_else(|| compare_bounds(predicate, [(left, &left_value), (right, &right_value)], facts))
            .into();
    }
    match operator {
        Operator::And => short_circuit(false, evaluate_operands()),
        Operator::Or => short_circuit(true, evaluate_operands()),
        Operator::Coalesce => match left.evaluate(facts) {
            // The value may be known on the screen that was not captured, so the default does not apply yet.
            FactValue::Unknown if facts.lacks_screen() && left.has_screen_fact() => FactValue::Unknown,
            FactValue::Unknown => right.evaluate(facts),
            value => value,
        },
        Operator::In => {
            let ExprTerm::List(items) = &right.resolve_lets().term else { return FactValue::Unknown };
            let value = left.evaluate(facts);
            short_circuit(
                true,
                items.iter().map(|item| compare_values(&value, &item.evaluate(facts)).map(Ordering::is_eq)),
            )
        }
        Operator::Contains => {
            let haystack = left.evaluate(facts);
            let needle = right.evaluate(facts);
            haystack.as_text().zip(needle.as_text()).map(|(haystack, needle)| haystack.contains(needle)).into()
        }
        _ => evaluate_arithmetic(operator, left.evaluate(facts), right.evaluate(facts)),
    }
}

fn short_circuit(dominant_value: bool, operands: impl Iterator<Item = Option<bool>>) -> FactValue {
    let mut result = Some(!dominant_value);
    for operand in operands {
        if operand == Some(dominant_value) {
            return dominant_value.into();
        }
        result = result.and(operand);
    }
    result.into()
}

fn compare_values(left: &FactValue, right: &FactValue) -> Option<Ordering> {
    left.partial_cmp(right).filter(|_| left.is_known() && right.is_known())
}

/// Applies an arithmetic `operator`. Division by zero and overflow yield unknown.
fn evaluate_arithmetic(operator: Operator, left: FactValue, right: FactValue) -> FactValue {
    use FactValue::{Duration, Number, Time};
    let apply = |a: f64, b: f64| {
        let result = match operator {
            Operator::Add => a + b,
            Operator::Subtract => a - b,
            Operator::Multiply => a * b,
            Operator::Divide => a / b,
            _ => a % b,
        };
        result.is_finite().then_some(result)
    };
    let to_millis = |duration: SignedDuration| duration.as_millis() as f64;
    let to_duration = |millis: Option<f64>| {
        millis.filter(|millis| millis.abs() < 1e13).map(|millis| SignedDuration::from_millis(millis as i64)).into()
    };
    match (left, right) {
        (Number(a), Number(b)) => apply(a, b).into(),
        (Duration(a), Duration(b)) if operator == Operator::Divide => apply(to_millis(a), to_millis(b)).into(),
        (Duration(a), Duration(b)) => to_duration(apply(to_millis(a), to_millis(b))),
        (Duration(a), Number(b)) | (Number(b), Duration(a)) => to_duration(apply(to_millis(a), b)),
        (Time(a), Time(b)) => (a - b).into(),
        (Time(a), Duration(b)) if operator == Operator::Add => a.checked_add(b).ok().into(),
        (Time(a), Duration(b)) => a.checked_sub(b).ok().into(),
        _ => FactValue::Unknown,
    }
}

/// Evaluates the conditions in the `arguments` of `if` or `case`, up to the first that is not false. Returns the
/// branches whose conditions were evaluated, and the selected value, which is `None` after an unknown condition.
pub(super) fn select_branch<'n>(
    arguments: &'n [ExprNode],
    facts: &Facts,
) -> (&'n [[ExprNode; 2]], Option<&'n ExprNode>) {
    let (branches, default) = arguments.as_chunks::<2>();
    for (index, [condition, value]) in branches.iter().enumerate() {
        let is_true = condition.evaluate(facts).as_bool();
        if is_true != Some(false) {
            return (&branches[..=index], is_true.map(|_| value));
        }
    }
    (branches, default.first())
}

fn evaluate_call(function: BuiltinFunction, arguments: &[ExprNode], facts: &Facts) -> FactValue {
    let find_extreme = |direction: Ordering| {
        let values = arguments.iter().map(|argument| argument.evaluate(facts));
        values
            .reduce(|a, b| {
                compare_values(&a, &b).map_or(FactValue::Unknown, |ordering| if ordering == direction { a } else { b })
            })
            .unwrap_or_default()
    };
    match (function, arguments) {
        (BuiltinFunction::Known, [value]) => value.evaluate(facts).is_known().into(),
        (BuiltinFunction::If | BuiltinFunction::Case, _) => {
            select_branch(arguments, facts).1.map(|value| value.evaluate(facts)).into()
        }
        (BuiltinFunction::Min, _) => find_extreme(Ordering::Less),
        (BuiltinFunction::Max, _) => find_extreme(Ordering::Greater),
        _ => FactValue::Unknown,
    }
}
