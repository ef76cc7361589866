//! Explains the value of a condition, clause by clause.

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::eval::select_branch;
use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator};
use crate::facts::{Fact, Facts};

/// One operand of an `and` or `or`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Clause {
    pub text: String,
    /// The value of the clause. `None` is unknown.
    pub holds: Option<bool>,
    /// The facts and `[let]` values that the clause read, as `name = value`.
    pub because: Vec<String>,
}

impl Expr {
    pub fn explain_clauses(&self, facts: &Facts) -> Vec<Clause> {
        self.explain_node(&self.root, facts)
    }

    /// Returns the values read by only those clauses that determine the condition's value. They explain why a veto is
    /// active.
    pub fn list_causes(&self, facts: &Facts) -> Vec<String> {
        let clauses = self.find_deciding_clauses(&self.root, facts).into_iter();
        let causes =
            clauses.flat_map(|clause| if clause.because.is_empty() { vec![clause.text] } else { clause.because });
        Vec::from_iter(IndexSet::<String>::from_iter(causes))
    }

    fn find_deciding_clauses(&self, node: &ExprNode, facts: &Facts) -> Vec<Clause> {
        let operands: Vec<&ExprNode> = match &node.term {
            ExprTerm::Binary(Operator::And | Operator::Or, ..) => {
                let value = node.evaluate(facts);
                node.list_children().into_iter().filter(|operand| operand.evaluate(facts) == value).collect()
            }
            ExprTerm::Binary(Operator::Coalesce, value, _) if value.evaluate(facts).is_known() => vec![value],
            ExprTerm::Call(BuiltinFunction::If | BuiltinFunction::Case, arguments) => {
                let (evaluated_branches, value) = select_branch(arguments, facts);
                let conditions = evaluated_branches.iter().map(|[condition, _]| condition);
                let deciding = conditions.clone().find(|condition| condition.evaluate(facts).as_bool() != Some(false));
                let conditions = deciding.map_or_else(|| conditions.collect(), |condition| vec![condition]);
                conditions
                    .into_iter()
                    .chain(value.filter(|value| !matches!(value.term, ExprTerm::Literal(_))))
                    .collect()
            }
            ExprTerm::Not(inner) if !matches!(inner.resolve_lets().term, ExprTerm::Literal(_)) => vec![inner],
            ExprTerm::Let(definition) if !matches!(definition.root.term, ExprTerm::Literal(_)) => {
                return definition.find_deciding_clauses(&definition.root, facts);
            }
            _ => return vec![self.build_clause(node, facts)],
        };
        operands.into_iter().flat_map(|operand| self.find_deciding_clauses(operand, facts)).collect()
    }

    fn explain_node(&self, node: &ExprNode, facts: &Facts) -> Vec<Clause> {
        match &node.term {
            ExprTerm::Binary(Operator::And | Operator::Or, left, right) => {
                [self.explain_node(left, facts), self.explain_node(right, facts)].concat()
            }
            ExprTerm::Let(definition) if !matches!(definition.root.term, ExprTerm::Literal(_)) => {
                definition.explain_clauses(facts)
            }
            _ => vec![self.build_clause(node, facts)],
        }
    }

    fn build_clause(&self, node: &ExprNode, facts: &Facts) -> Clause {
        let mut inputs = format_node_facts(node, facts);
        let defaulted_operands = match &node.term {
            ExprTerm::Binary(Operator::Coalesce, value, _) => value.list_children(),
            _ => Vec::new(),
        };
        for operand in defaulted_operands.into_iter().chain(node.list_children()) {
            let value = operand.evaluate(facts);
            if matches!(operand.term, ExprTerm::Let(_))
                && !matches!(operand.resolve_lets().term, ExprTerm::Probed(_))
                && value.is_known()
            {
                inputs.push(format!("{} = {}", &self.source[operand.span.clone()], value.to_literal()));
            }
        }
        let text = self.source[node.span.clone()].split_whitespace().collect::<Vec<_>>().join(" ");
        Clause { text, holds: node.evaluate(facts).as_bool(), because: inputs }
    }

    /// Returns the source with every `[let]` inlined, so that it can be parsed with an empty scope.
    pub fn expand_lets(&self) -> String {
        fn splice_lets(source: &str, node: &ExprNode, offset: &mut usize, text: &mut String) {
            if let ExprTerm::Let(definition) = &node.term {
                *text += &format!("{}({})", &source[*offset..node.span.start], definition.expand_lets());
                *offset = node.span.end;
            }
            if let ExprTerm::Count(count) = &node.term {
                splice_lets(source, &count.condition.root, offset, text);
            }
            for child in node.list_children() {
                splice_lets(source, child, offset, text);
            }
        }
        let mut offset = 0;
        let mut text = String::new();
        splice_lets(&self.source, &self.root, &mut offset, &mut text);
        text + &self.source[offset..]
    }

    /// Formats each fact that the expression refers to, including probe facts, as `name = value`.
    pub fn format_fact_values(&self, facts: &Facts) -> Vec<String> {
        format_node_facts(&self.root, facts)
    }

    /// Returns the facts that the expression refers to, without duplicates.
    pub fn list_facts(&self) -> Vec<Fact> {
        collect_facts(&self.root)
    }
}

fn collect_facts(node: &ExprNode) -> Vec<Fact> {
    let mut facts = Vec::new();
    node.visit_nodes(&mut |node| match node.term {
        ExprTerm::Fact(fact) if !facts.contains(&fact) => facts.push(fact),
        _ => {}
    });
    facts
}

fn format_node_facts(node: &ExprNode, facts: &Facts) -> Vec<String> {
    let mut entries = IndexSet::new();
    node.visit_nodes(&mut |node| match &node.term {
        ExprTerm::Fact(fact) => {
            entries.insert(facts.format_fact(*fact));
        }
        ExprTerm::Count(count) => {
            entries.insert(count.format_value(facts));
        }
        ExprTerm::Probed(name) => {
            entries.insert(format!("{name} = {}", facts.get_probe_value(name).to_literal()));
        }
        _ => {}
    });
    entries.into_iter().collect()
}
