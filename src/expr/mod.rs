//! Conditions and `{fact}` templates: parsing, type checking and evaluation.

mod check;
mod count;
mod enumeration;
mod eval;
mod explain;
mod lex;
mod parse;
mod pattern;
mod reachable;
mod satisfiability;
mod template;
#[cfg(test)]
mod tests;
mod trend;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use count::CountTerm;
pub use enumeration::{Enumeration, Enumerations};
pub use explain::Clause;
pub use parse::ParsedExpr;
pub use pattern::LazyRegex;
pub use reachable::FixedFacts;
pub use template::Template;

use crate::facts::{Fact, FactValue, ValueType};

/// Maximum number of terms in an expression after every `[let]` is inlined. It bounds evaluation time and stack depth.
const MAX_TERMS: usize = 2_000;

#[cfg(test)]
thread_local! {
    /// The number of nodes that this thread has evaluated.
    pub static EVALUATION_COUNT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// The `[let]` values in scope. `None` marks an invalid value, whose error has already been reported.
pub type LetScope = BTreeMap<String, Option<Arc<Expr>>>;

/// A type-checked expression.
#[derive(Clone, Debug)]
pub struct Expr {
    source: String,
    root: ExprNode,
    expr_type: ExprType,
    term_count: usize,
    fingerprint: u64,
}

impl Expr {
    /// Creates the expression for the probe fact `name`.
    pub fn from_probe_fact(name: String, ty: ValueType) -> Expr {
        let root = ExprNode { span: 0..name.len(), term: ExprTerm::Probed(name.clone()) };
        Expr {
            fingerprint: crate::facts::hash_json(&name),
            source: name,
            root,
            expr_type: ExprType::Scalar(ty),
            term_count: 1,
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the expression's type, or `None` for a list.
    pub fn get_scalar_type(&self) -> Option<ValueType> {
        if let ExprType::Scalar(value_type) = self.expr_type { Some(value_type) } else { None }
    }

    pub fn has_screen_fact(&self) -> bool {
        self.root.has_screen_fact()
    }

    /// Compiles the expression's own patterns, which takes far longer than all other checks.
    pub fn compile_patterns(&self) -> Result<(), SourceError> {
        self.root.compile_patterns()
    }

    /// Returns a hash of the source and of every `[let]` that the expression uses.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ExprType {
    Scalar(ValueType),
    /// The element type is `None` for the empty list.
    List(Option<ValueType>),
}

#[derive(Clone, Debug)]
struct ExprNode {
    term: ExprTerm,
    span: Range<usize>,
}

#[derive(Clone, Debug)]
enum ExprTerm {
    Literal(FactValue),
    /// An unresolved name. Type checking replaces it with `Fact` or `Let`.
    Name(String),
    Fact(Fact),
    /// A probe's fact. It is always the root of the expression in a `Let`.
    Probed(String),
    Let(Arc<Expr>),
    /// A checked call of `count`. Its condition is not a child, because it is evaluated on other facts.
    Count(Arc<CountTerm>),
    List(Vec<ExprNode>),
    Not(Box<ExprNode>),
    Negate(Box<ExprNode>),
    Binary(Operator, Box<ExprNode>, Box<ExprNode>),
    Matches(Box<ExprNode>, LazyRegex),
    Call(BuiltinFunction, Vec<ExprNode>),
}

impl ExprNode {
    fn list_children(&self) -> Vec<&ExprNode> {
        match &self.term {
            ExprTerm::List(items) | ExprTerm::Call(_, items) => items.iter().collect(),
            ExprTerm::Not(inner) | ExprTerm::Negate(inner) | ExprTerm::Matches(inner, _) => vec![inner],
            ExprTerm::Binary(_, left, right) => vec![left, right],
            ExprTerm::Literal(_)
            | ExprTerm::Name(_)
            | ExprTerm::Fact(_)
            | ExprTerm::Probed(_)
            | ExprTerm::Let(_)
            | ExprTerm::Count(_) => Vec::new(),
        }
    }

    /// Calls `visit` on this node and its descendants, including those of every `[let]`.
    fn visit_nodes<'a>(&'a self, visit: &mut impl FnMut(&'a ExprNode)) {
        visit(self);
        if let ExprTerm::Let(definition) = &self.term {
            definition.root.visit_nodes(visit);
        }
        for child in self.list_children() {
            child.visit_nodes(visit);
        }
    }

    fn compile_patterns(&self) -> Result<(), SourceError> {
        self.list_children().into_iter().try_for_each(ExprNode::compile_patterns)?;
        match &self.term {
            ExprTerm::Matches(_, pattern) => pattern.validate_syntax(),
            ExprTerm::Count(count) => count.condition.compile_patterns(),
            _ => Ok(()),
        }
    }

    fn has_screen_fact(&self) -> bool {
        let mut found = false;
        self.visit_nodes(&mut |node| {
            found |= matches!(node.term, ExprTerm::Fact(fact) if Fact::SCREEN_DEPENDENT.contains(&fact))
        });
        found
    }

    /// Follows `[let]` references, and returns the node that they resolve to.
    fn resolve_lets(&self) -> &ExprNode {
        if let ExprTerm::Let(definition) = &self.term { definition.root.resolve_lets() } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Operator {
    Or,
    And,
    #[strum(serialize = "==")]
    Equal,
    #[strum(serialize = "!=")]
    Unequal,
    #[strum(serialize = "<")]
    Less,
    #[strum(serialize = "<=")]
    AtMost,
    #[strum(serialize = ">")]
    More,
    #[strum(serialize = ">=")]
    AtLeast,
    In,
    Contains,
    Matches,
    #[strum(serialize = "+")]
    Add,
    #[strum(serialize = "-")]
    Subtract,
    #[strum(serialize = "*")]
    Multiply,
    #[strum(serialize = "/")]
    Divide,
    #[strum(serialize = "%")]
    Remainder,
    #[strum(serialize = "??")]
    Coalesce,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum BuiltinFunction {
    Known,
    If,
    Case,
    Min,
    Max,
    Count,
}

/// An error in a source text, with its byte range and a suggested fix.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceError {
    pub code: &'static str,
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl SourceError {
    pub fn new(code: &'static str, span: Range<usize>, message: impl Into<String>) -> Self {
        SourceError { code, span, message: message.into(), help: None }
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        SourceError { help: Some(help.into()), ..self }
    }

    /// Creates the error for a `name` that is not in `known_names`.
    pub fn from_unknown_name(
        code: &'static str,
        span: Range<usize>,
        noun: &str,
        name: &str,
        known_names: &[&str],
    ) -> Self {
        let list_names = || format!("use one of: {}", known_names.join(", "));
        let help = suggest_name(name, known_names.iter().copied()).unwrap_or_else(list_names);
        SourceError::new(code, span, format!("unknown {noun} `{name}`")).with_help(help)
    }
}

/// Suggests the entry of `known_names` that is most similar to `name`, if one is similar enough.
pub fn suggest_name<'a>(name: &str, known_names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let name: String = name.to_lowercase().chars().take(80).collect();
    let compute_similarity = |other: &str| {
        let is_part = other.split(['.', '-']).any(|part| part == name);
        strsim::normalized_damerau_levenshtein(&name, other).max(if is_part { 0.7 } else { 0.0 })
    };
    let best = known_names
        .into_iter()
        .map(|other| (compute_similarity(other), other))
        .reduce(|a, b| if b.0 > a.0 { b } else { a });
    best.filter(|(score, _)| *score >= 0.6).map(|(_, other)| format!("did you mean `{other}`?"))
}
