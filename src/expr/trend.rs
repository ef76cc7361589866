//! Predicts when time alone changes the value of an expression. A prediction may be early, and is never late.

use std::cmp::Ordering;

use super::eval::select_branch;
use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator};
use crate::facts::{FactValue, Facts, SignedDuration, Trend};

impl Expr {
    /// Returns the time after which this condition may have another value. Returns `None` if only a new observation can
    /// change it.
    pub fn find_next_change(&self, facts: &Facts) -> Option<SignedDuration> {
        self.root.get_trend(facts).to_valid_duration()
    }

    /// Returns the time after which `elapsed`, which grows with the clock, may reach or exceed this duration. Returns
    /// `None` if it has exceeded it for good, or never will.
    pub fn find_expiry(&self, elapsed: SignedDuration, facts: &Facts) -> Option<SignedDuration> {
        let timer = TrendingValue { value: Some(elapsed.as_secs_f64()), trend: Trend::ELAPSING };
        compare_trends(timer, self.root.get_trending_value(facts), Ordering::is_gt).to_valid_duration()
    }
}

/// A number, or a duration or a time in seconds, with its trend. `value` is `None` if it is unknown or not numeric.
#[derive(Clone, Copy)]
struct TrendingValue {
    value: Option<f64>,
    trend: Trend,
}

impl ExprNode {
    fn get_trend(&self, facts: &Facts) -> Trend {
        match &self.term {
            ExprTerm::Literal(_) | ExprTerm::Probed(_) | ExprTerm::Name(_) | ExprTerm::List(_) => Trend::CONSTANT,
            // `decide` predicts the change of a count from its condition in each session.
            ExprTerm::Count(_) => Trend::CONSTANT,
            ExprTerm::Fact(fact) => facts.get_trend(*fact),
            ExprTerm::Let(definition) => definition.root.get_trend(facts),
            ExprTerm::Not(inner) | ExprTerm::Matches(inner, _) => inner.get_trend(facts),
            ExprTerm::Negate(inner) => {
                let trend = inner.get_trend(facts);
                Trend { rate: -trend.rate, ..trend }
            }
            ExprTerm::Binary(operator, left, right) => get_binary_trend(*operator, left, right, facts),
            ExprTerm::Call(function, arguments) => get_call_trend(*function, arguments, facts),
        }
    }

    fn get_trending_value(&self, facts: &Facts) -> TrendingValue {
        self.evaluate_with_trend(self.get_trend(facts), facts)
    }

    fn evaluate_with_trend(&self, trend: Trend, facts: &Facts) -> TrendingValue {
        let value = match self.evaluate(facts) {
            FactValue::Number(number) => Some(number),
            FactValue::Duration(duration) => Some(duration.as_secs_f64()),
            FactValue::Time(time) => Some(time.as_duration().as_secs_f64()),
            FactValue::Unknown | FactValue::Bool(_) | FactValue::Text(_) => None,
        };
        TrendingValue { value, trend }
    }
}

fn get_binary_trend(operator: Operator, left: &ExprNode, right: &ExprNode, facts: &Facts) -> Trend {
    if let (Operator::In, ExprTerm::List(items)) = (operator, &right.resolve_lets().term) {
        let item_trends = items.iter().map(|item| get_binary_trend(Operator::Equal, left, item, facts));
        return item_trends.fold(Trend::CONSTANT, |trend, item_trend| trend.with_limit(item_trend.valid_seconds));
    }
    let operands = [left, right].map(|operand| (operand, operand.get_trend(facts)));
    // This is the usual case, and it evaluates nothing.
    if operands.iter().all(|(_, trend)| *trend == Trend::CONSTANT) {
        return Trend::CONSTANT;
    }
    if let Operator::And | Operator::Or = operator {
        return get_logical_trend(operator == Operator::Or, operands, facts);
    }
    if operator == Operator::Coalesce {
        let [(_, value_trend), (_, default_trend)] = operands;
        let trend = if left.evaluate(facts).is_known() { value_trend } else { default_trend };
        return trend.with_limit(value_trend.valid_seconds);
    }
    let [left, right] = operands.map(|(operand, trend)| operand.evaluate_with_trend(trend, facts));
    match operator.to_ordering_predicate() {
        Some(predicate) => compare_trends(left, right, predicate),
        None => get_arithmetic_trend(operator, left, right),
    }
}

/// An operand that has `dominant_value` determines the result for as long as it keeps that value.
fn get_logical_trend(dominant_value: bool, operands: [(&ExprNode, Trend); 2], facts: &Facts) -> Trend {
    let [first, second] = operands;
    let ((stable_operand, stable_trend), (_, volatile_trend)) =
        if first.1.valid_seconds >= second.1.valid_seconds { (first, second) } else { (second, first) };
    if stable_operand.evaluate(facts).as_bool() == Some(dominant_value) { stable_trend } else { volatile_trend }
}

/// Returns the trend of a comparison, which is constant until the operands cross or one of their trends ends.
fn compare_trends(left: TrendingValue, right: TrendingValue, predicate: fn(Ordering) -> bool) -> Trend {
    let trend = Trend::CONSTANT.with_limit(left.trend.valid_seconds).with_limit(right.trend.valid_seconds);
    let (Some(left_value), Some(right_value)) = (left.value, right.value) else { return trend };
    let relative_rate = left.trend.rate - right.trend.rate;
    if relative_rate == 0.0 {
        return trend;
    }
    let crossing_seconds = (right_value - left_value) / relative_rate;
    let changes_on_separation = predicate(Ordering::Equal) != predicate(relative_rate.total_cmp(&0.0));
    if crossing_seconds > 0.0 || (crossing_seconds == 0.0 && changes_on_separation) {
        trend.with_limit(crossing_seconds)
    } else {
        trend
    }
}

fn get_arithmetic_trend(operator: Operator, left: TrendingValue, right: TrendingValue) -> Trend {
    let trend = Trend::CONSTANT.with_limit(left.trend.valid_seconds).with_limit(right.trend.valid_seconds);
    let (Some(left_value), Some(right_value)) = (left.value, right.value) else { return trend };
    let [left_rate, right_rate] = [left.trend.rate, right.trend.rate];
    match operator {
        Operator::Add => Trend { rate: left_rate + right_rate, ..trend },
        Operator::Subtract => Trend { rate: left_rate - right_rate, ..trend },
        Operator::Multiply if left_rate == 0.0 || right_rate == 0.0 => {
            Trend { rate: left_rate * right_value + right_rate * left_value, ..trend }
        }
        Operator::Divide | Operator::Remainder if right_rate == 0.0 && (left_rate == 0.0 || right_value == 0.0) => {
            trend
        }
        Operator::Divide if right_rate == 0.0 => Trend { rate: left_rate / right_value, ..trend },
        Operator::Remainder if right_rate == 0.0 => {
            let offset = left_value.rem_euclid(right_value);
            let distance_to_multiple = if left_rate > 0.0 { right_value.abs() - offset } else { offset };
            Trend { rate: left_rate, ..trend.with_limit(distance_to_multiple / left_rate.abs()) }
        }
        // The result is not linear, so nothing is predicted.
        _ => trend.with_limit(0.0),
    }
}

fn get_call_trend(function: BuiltinFunction, arguments: &[ExprNode], facts: &Facts) -> Trend {
    match (function, arguments) {
        (BuiltinFunction::Known, [argument]) => Trend { rate: 0.0, ..argument.get_trend(facts) },
        (BuiltinFunction::If | BuiltinFunction::Case, _) => {
            let (evaluated_branches, value) = select_branch(arguments, facts);
            let trend = value.map_or(Trend::CONSTANT, |value| value.get_trend(facts));
            let condition_trends = evaluated_branches.iter().map(|[condition, _]| condition.get_trend(facts));
            condition_trends.fold(trend, |trend, condition_trend| trend.with_limit(condition_trend.valid_seconds))
        }
        _ => {
            let direction = if function == BuiltinFunction::Min { Ordering::Less } else { Ordering::Greater };
            let values = arguments.iter().map(|argument| argument.get_trending_value(facts));
            values
                .reduce(|left, right| select_extreme(direction, left, right))
                .map_or(Trend::CONSTANT, |extreme| extreme.trend)
        }
    }
}

/// Returns the operand that is further in `direction`, with a trend that ends when the other overtakes it.
fn select_extreme(direction: Ordering, left: TrendingValue, right: TrendingValue) -> TrendingValue {
    let ordering = (left.value, left.trend.rate).partial_cmp(&(right.value, right.trend.rate));
    let extreme = if ordering == Some(direction) { left } else { right };
    let crossing = compare_trends(left, right, |_| true);
    TrendingValue {
        value: left.value.and(right.value).and(extreme.value),
        trend: extreme.trend.with_limit(crossing.valid_seconds),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use crate::expr::{Expr, LetScope, ParsedExpr};
    use crate::facts::{Fact, Facts, SignedDuration};

    fn compile_source(source: &str) -> Expr {
        ParsedExpr::new(source).unwrap().check_types(None, &LetScope::new()).unwrap()
    }

    fn build_facts() -> Facts {
        let mut facts = Facts::default();
        facts.set(Fact::QuietFor, SignedDuration::from_secs(10));
        facts.set(Fact::StateFor, SignedDuration::from_secs(25));
        facts.set(Fact::ResetsIn, SignedDuration::from_secs(70));
        facts.set(Fact::Managed, true);
        facts
    }

    #[test]
    fn next_change_is_exact_for_linear_conditions() {
        for (source, expected_seconds) in [
            ("session.quiet_for >= 1m", Some(50)),
            ("session.quiet_for >= 10s", None),
            ("session.quiet_for > 10s", Some(0)),
            ("session.state_for > session.quiet_for", None),
            ("error.resets_in + 30s <= 0s", Some(100)),
            ("error.resets_in < session.quiet_for", Some(30)),
            ("session.quiet_for * 2 > 1m", Some(20)),
            ("session.quiet_for / 1m >= 2", Some(110)),
            ("session.quiet_for in [5s, 20s, 1m]", Some(10)),
            ("min(session.state_for, session.quiet_for) >= 30s", Some(20)),
            ("session.quiet_for >= if(session.managed, 15s, 1h)", Some(5)),
            ("session.quiet_for >= 20s and session.state_for >= 1m", Some(35)),
            ("session.quiet_for >= 20s or session.state_for >= 1m", Some(10)),
            ("not session.managed and session.quiet_for >= 20s", None),
            ("error.age >= 1m or known(session.quiet_for)", None),
            ("session.quiet_for ?? 0s >= 1m", Some(50)),
            ("error.age ?? session.state_for >= 1m", Some(35)),
            ("(error.age >= 1m) ?? false", None),
            ("case(session.quiet_for >= 1m, true, session.managed, false, session.state_for >= 30s)", Some(50)),
            ("case(not session.managed, true, session.state_for >= 30s, true, false)", Some(5)),
        ] {
            let next_change = compile_source(source).find_next_change(&build_facts());
            assert_eq!(next_change, expected_seconds.map(SignedDuration::from_secs), "{source}");
        }
    }

    fn generate_comparison(duration: BoxedStrategy<String>) -> impl Strategy<Value = String> {
        let operator = select(&["<", "<=", "==", "!=", ">=", ">"][..]);
        (duration.clone(), operator, duration)
            .prop_map(|(left, operator, right)| format!("({left} {operator} {right})"))
    }

    fn generate_condition() -> impl Strategy<Value = String> {
        let leaves = ["session.quiet_for", "session.state_for", "error.resets_in", "error.age", "25s", "40s", "90s"];
        let duration = select(leaves.map(String::from).to_vec()).prop_recursive(3, 8, 2, |inner| {
            let templates = [
                "(A + B)",
                "(A - B)",
                "(A * 3)",
                "(A / 2)",
                "(-A)",
                "(A % 25s)",
                "min(A, B)",
                "max(A, B)",
                "(A * (B / 5s))",
                "if(A > 50s, A, B)",
                "case(A > 80s, B, B < 30s, A, 45s)",
                "(min(A, 1h) ?? B)",
            ];
            (select(templates.to_vec()), inner.clone(), inner)
                .prop_map(|(template, left, right)| template.replace('A', &left).replace('B', &right))
        });
        generate_comparison(duration.boxed()).prop_recursive(2, 4, 2, |inner| {
            (inner.clone(), select(&["and", "or", "and not"][..]), inner)
                .prop_map(|(left, operator, right)| format!("({left} {operator} {right})"))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn condition_keeps_its_value_until_the_next_change(source in generate_condition()) {
            let condition = compile_source(&source);
            let facts = build_facts();
            let next_change = condition.find_next_change(&facts).unwrap_or(SignedDuration::MAX);
            for elapsed in (1..200).map(SignedDuration::from_secs).take_while(|elapsed| *elapsed < next_change) {
                let later_value = condition.evaluate(&facts.with_elapsed_time(elapsed));
                prop_assert_eq!(later_value, condition.evaluate(&facts), "{} after {:?}", source, elapsed);
            }
        }
    }
}
