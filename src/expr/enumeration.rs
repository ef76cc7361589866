//! Finds text that is compared with a fact, and is not one of that fact's values.

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexSet;

use super::{BuiltinFunction, Expr, ExprNode, ExprTerm, Operator, SourceError};
use crate::facts::{Fact, FactValue};

/// The values of each text fact that has a set of them.
pub type Enumerations = BTreeMap<Fact, Enumeration>;

#[derive(Clone, Debug, Default)]
pub struct Enumeration {
    pub values: IndexSet<String>,
    /// A client may report other values, so only a misspelling of one of `values` is an error.
    pub is_open: bool,
}

impl Enumeration {
    pub fn new(values: impl IntoIterator<Item = impl Into<String>>) -> Enumeration {
        Enumeration { values: values.into_iter().map(Into::into).collect(), is_open: false }
    }

    /// Returns the values for display, with the empty text as `""`.
    pub fn list_display_values(&self) -> Vec<&str> {
        self.values.iter().map(|value| if value.is_empty() { "\"\"" } else { value }).collect()
    }

    /// Returns an error at `span` unless the fact can have the value `text`.
    pub fn validate_value(&self, text: &str, span: Range<usize>) -> Result<(), SourceError> {
        if self.values.contains(text) || (self.is_open && !self.has_similar_value(text)) {
            return Ok(());
        }
        Err(SourceError::from_unknown_name("unknown-value", span, "value", text, &self.list_display_values()))
    }

    /// Returns whether `text` differs from a value in at most one of four characters, ignoring case.
    fn has_similar_value(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let mut candidates = self.values.iter().filter(|value| text.len() <= 2 * value.len());
        candidates.any(|value| strsim::normalized_damerau_levenshtein(&text, &value.to_lowercase()) >= 0.75)
    }
}

/// What one side of a comparison can evaluate to.
#[derive(Default)]
struct OperandValues<'a> {
    /// The union of its facts' enumerations.
    enumeration: Option<Enumeration>,
    /// Its text literals. The span of one in a `[let]` is that of the reference.
    literals: Vec<(&'a str, Range<usize>)>,
    can_be_any_text: bool,
}

impl Expr {
    /// Returns the errors in the expression's own comparisons. Those in a `[let]` are reported at its definition.
    pub fn find_unknown_values(&self, enumerations: &Enumerations) -> Vec<SourceError> {
        let mut errors = Vec::new();
        let mut pending_nodes = vec![&self.root];
        while let Some(node) = pending_nodes.pop() {
            if let ExprTerm::Binary(Operator::Equal | Operator::Unequal | Operator::In, left, right) = &node.term {
                let [left, right] = [left, right].map(|operand| {
                    let mut values = OperandValues::default();
                    values.add_node(operand, None, enumerations);
                    values
                });
                errors.extend(left.find_errors(&right).into_iter().chain(right.find_errors(&left)));
            }
            if let ExprTerm::Count(count) = &node.term {
                pending_nodes.push(&count.condition.root);
            }
            pending_nodes.extend(node.list_children());
        }
        errors
    }
}

impl<'a> OperandValues<'a> {
    fn add_node(&mut self, node: &'a ExprNode, reference_span: Option<&Range<usize>>, enumerations: &Enumerations) {
        let span = reference_span.unwrap_or(&node.span);
        let alternatives = match &node.term {
            ExprTerm::Literal(FactValue::Text(text)) => return self.literals.push((text, span.clone())),
            ExprTerm::Let(definition) => return self.add_node(&definition.root, Some(span), enumerations),
            ExprTerm::Fact(fact) if let Some(Enumeration { values, is_open }) = enumerations.get(fact) => {
                let union = self.enumeration.get_or_insert_default();
                union.values.extend(values.iter().cloned());
                union.is_open |= is_open;
                return;
            }
            ExprTerm::List(_) | ExprTerm::Binary(Operator::Coalesce, ..) => node.list_children(),
            ExprTerm::Call(BuiltinFunction::If | BuiltinFunction::Case, arguments) => {
                arguments.iter().skip(1).step_by(2).chain(arguments.last()).collect()
            }
            _ => {
                self.can_be_any_text = true;
                return;
            }
        };
        for alternative in alternatives {
            self.add_node(alternative, reference_span, enumerations);
        }
    }

    /// Checks the literals of both sides against this side's facts. A literal that only `other` has can never be equal.
    /// One that only this side has is a default, which may be any text that is not a misspelt value.
    fn find_errors(&self, other: &OperandValues) -> Vec<SourceError> {
        let Some(enumeration) = self.enumeration.as_ref().filter(|_| !self.can_be_any_text) else { return Vec::new() };
        let compared = other.literals.iter().filter(|(text, _)| !self.has_literal(text));
        let defaults =
            self.literals.iter().filter(|(text, _)| !other.has_literal(text) && enumeration.has_similar_value(text));
        compared
            .chain(defaults)
            .filter_map(|(text, span)| enumeration.validate_value(text, span.clone()).err())
            .collect()
    }

    fn has_literal(&self, text: &str) -> bool {
        self.literals.iter().any(|(literal, _)| *literal == text)
    }
}
