//! Abstract evaluation: the values that an expression can take when only some facts can change.

use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator};
use crate::facts::{Fact, Facts};

/// An over-approximation of a node's values.
#[derive(Clone, Copy)]
struct ValueSet {
    /// The node has the same value, possibly unknown, whatever the variable facts are.
    is_constant: bool,
    can_be_known: bool,
    can_be_true: bool,
    can_be_false: bool,
}

const ANY_VALUE: ValueSet = ValueSet { is_constant: false, can_be_known: true, can_be_true: true, can_be_false: true };
const UNKNOWN: ValueSet = ValueSet { is_constant: true, can_be_known: false, can_be_true: false, can_be_false: false };

impl ValueSet {
    /// Returns the values of a node that evaluates to one of `self` and `other`.
    fn union(self, other: ValueSet) -> ValueSet {
        ValueSet {
            is_constant: false,
            can_be_known: self.can_be_known || other.can_be_known,
            can_be_true: self.can_be_true || other.can_be_true,
            can_be_false: self.can_be_false || other.can_be_false,
        }
    }
}

/// Facts that cannot change. A fact in `fixed` that `values` leaves unknown is never known.
pub struct FixedFacts<'a> {
    pub fixed: &'a [Fact],
    pub values: &'a Facts,
}

impl Expr {
    /// Returns `false` only if the condition is never true under `facts`.
    pub fn can_be_true(&self, facts: &FixedFacts) -> bool {
        facts.evaluate_node(&self.root).can_be_true
    }

    /// Returns `false` only if the expression is always unknown under `facts`.
    pub fn can_be_known(&self, facts: &FixedFacts) -> bool {
        facts.evaluate_node(&self.root).can_be_known
    }
}

impl FixedFacts<'_> {
    fn evaluate_node(&self, node: &ExprNode) -> ValueSet {
        let node = node.resolve_lets();
        let operands: Vec<ValueSet> = node.list_children().into_iter().map(|child| self.evaluate_node(child)).collect();
        match (&node.term, operands.as_slice()) {
            (ExprTerm::Fact(fact), _) if !self.fixed.contains(fact) => ANY_VALUE,
            (ExprTerm::Probed(_) | ExprTerm::Count(_), _) => ANY_VALUE,
            (ExprTerm::List(_), _) => {
                ValueSet { is_constant: operands.iter().all(|item| item.is_constant), ..ANY_VALUE }
            }
            _ if operands.iter().all(|operand| operand.is_constant) => self.evaluate_constant(node),
            (ExprTerm::Not(_), [inner]) => {
                ValueSet { can_be_true: inner.can_be_false, can_be_false: inner.can_be_true, ..*inner }
            }
            (ExprTerm::Binary(Operator::And, ..), [left, right]) => {
                build_boolean(left.can_be_true && right.can_be_true, left.can_be_false || right.can_be_false)
            }
            (ExprTerm::Binary(Operator::Or, ..), [left, right]) => {
                build_boolean(left.can_be_true || right.can_be_true, left.can_be_false && right.can_be_false)
            }
            (ExprTerm::Call(BuiltinFunction::Known, _), [inner]) => build_boolean(inner.can_be_known, true),
            (ExprTerm::Call(BuiltinFunction::If | BuiltinFunction::Case, _), [branches @ .., default]) => {
                branches.as_chunks().0.iter().rfold(*default, |otherwise, [condition, then]| {
                    let then = if condition.can_be_true { *then } else { UNKNOWN };
                    let otherwise = if condition.can_be_false { otherwise } else { UNKNOWN };
                    let is_constant = condition.is_constant && then.is_constant && otherwise.is_constant;
                    ValueSet { is_constant, ..then.union(otherwise) }
                })
            }
            (ExprTerm::Binary(Operator::Coalesce, ..), [value, default]) => match value {
                ValueSet { can_be_known: false, .. } => *default,
                ValueSet { is_constant: true, .. } => *value,
                _ => value.union(*default),
            },
            // `x in []` is false even if `x` is unknown.
            (ExprTerm::Binary(Operator::In, ..), [item, _]) => build_boolean(item.can_be_known, true),
            // Every other operator propagates an unknown operand.
            _ if operands.iter().all(|operand| operand.can_be_known) => ANY_VALUE,
            _ => UNKNOWN,
        }
    }

    fn evaluate_constant(&self, node: &ExprNode) -> ValueSet {
        let value = node.evaluate(self.values);
        ValueSet {
            is_constant: true,
            can_be_known: value.is_known(),
            can_be_true: value.as_bool() == Some(true),
            can_be_false: value.as_bool() == Some(false),
        }
    }
}

fn build_boolean(can_be_true: bool, can_be_false: bool) -> ValueSet {
    ValueSet { is_constant: false, can_be_known: can_be_true || can_be_false, can_be_true, can_be_false }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{RuleFile, Rules, ValidationLevel};

    #[test]
    fn condition_is_unreachable_only_if_the_fixed_facts_exclude_it() {
        let mut values = Facts::default();
        values.set(Fact::GoalOpen, false);
        let facts = FixedFacts { fixed: &[Fact::Cost, Fact::GoalOpen], values: &values };
        for (condition, expected) in [
            ("session.cost > 5", false),
            ("not (session.cost > 5)", false),
            ("known(session.cost)", false),
            ("known(session.cost + session.memory)", false),
            ("session.cost > 5 and session.age > session.state_for", false),
            ("max(session.cost, session.memory) in [1, 2]", false),
            ("if(session.goal_open, true, session.cost > 5)", false),
            ("if(session.cost > 5, true, true)", false),
            ("session.goal_open and session.attended", false),
            ("session.cost ?? 0 > 5", false),
            ("(session.cost > session.memory) ?? false", false),
            ("session.goal_open ?? session.attended", false),
            ("case(session.attended, false, session.cost > 5, true, true)", false),
            ("case(session.goal_open, true, session.attended, true, false)", true),
            ("session.cost ?? session.memory > 5", true),
            ("(session.attended and false) ?? true", true),
            ("not known(session.cost) and session.attended", true),
            ("session.cost > 5 or session.attended", true),
            ("not (session.cost > 5 and session.attended)", true),
            ("if(known(session.cost), session.cost, session.memory) > 5", true),
            ("if(session.attended, session.cost, 9) > 5", true),
            ("5 in [session.cost, session.memory]", true),
        ] {
            let file = RuleFile::new("test", &format!("[rule.test]\nwhen = '{condition}'\ndo = []"));
            let rules = Rules::load(&[file], ValidationLevel::Quick).unwrap();
            assert_eq!(rules.rules["test"].when.can_be_true(&facts), expected, "{condition}");
        }
    }
}
