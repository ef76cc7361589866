//! Resolves names and checks types.

use std::ops::Range;
use std::sync::Arc;

use super::lex::build_too_large_error;
use super::parse::COMPARISON_DEFAULT_HELP;
use super::{
    BuiltinFunction, CountTerm, Expr, ExprNode, ExprTerm, ExprType, LetScope, MAX_TERMS, Operator, ParsedExpr,
    SourceError, suggest_name,
};
use crate::facts::{Fact, FactValue, ValueType, hash_json};

impl Expr {
    /// Parses `source` as an expression of the type `expected`. The error list is empty if the cause is an invalid
    /// `[let]`, which has its own error.
    pub fn new(source: &str, expected: ValueType, scope: &LetScope) -> Result<Expr, Vec<SourceError>> {
        ParsedExpr::new(source).map_err(|error| vec![error])?.check_types(Some(expected), scope)
    }
}

impl ParsedExpr {
    pub fn check_types(self, expected: Option<ValueType>, scope: &LetScope) -> Result<Expr, Vec<SourceError>> {
        let ParsedExpr { source, mut root } = self;
        let mut checker =
            TypeChecker { source: &source, scope, errors: Vec::new(), term_count: 0, fingerprint: hash_json(&source) };
        let expr_type = match expected {
            Some(expected) => checker.expect_type(&mut root, expected).map(ExprType::Scalar),
            None => checker.infer_type(&mut root),
        };
        let TypeChecker { mut errors, term_count, fingerprint, .. } = checker;
        if term_count > MAX_TERMS {
            errors.push(build_too_large_error(root.span.clone()));
        }
        match expr_type {
            Some(expr_type) if errors.is_empty() => Ok(Expr { source, root, expr_type, term_count, fingerprint }),
            _ => Err(errors),
        }
    }
}

/// Each method returns `None` for an invalid subexpression, so that each error is reported once.
struct TypeChecker<'a> {
    source: &'a str,
    scope: &'a LetScope,
    errors: Vec<SourceError>,
    term_count: usize,
    fingerprint: u64,
}

impl TypeChecker<'_> {
    fn report_error<T>(&mut self, error: SourceError) -> Option<T> {
        self.errors.push(error);
        None
    }

    fn infer_type(&mut self, node: &mut ExprNode) -> Option<ExprType> {
        self.term_count += 1;
        let span = node.span.clone();
        let actual = match &mut node.term {
            ExprTerm::Name(name) => {
                node.term = self.resolve_name(name, span)?;
                return self.infer_type(node);
            }
            ExprTerm::Let(definition) => {
                self.term_count += definition.term_count;
                self.fingerprint = hash_json((self.fingerprint, definition.fingerprint));
                return Some(definition.expr_type);
            }
            ExprTerm::List(items) if items.is_empty() => return Some(ExprType::List(None)),
            ExprTerm::List(items) => return self.unify_types(items.iter_mut()).map(|item| ExprType::List(Some(item))),
            ExprTerm::Literal(FactValue::Bool(_)) => ValueType::Bool,
            ExprTerm::Literal(FactValue::Number(_)) => ValueType::Number,
            ExprTerm::Literal(FactValue::Duration(_)) => ValueType::Duration,
            ExprTerm::Literal(_) => ValueType::Text,
            ExprTerm::Fact(fact) => fact.get_type(),
            ExprTerm::Probed(_) | ExprTerm::Count(_) => return None,
            ExprTerm::Call(BuiltinFunction::Count, arguments) if arguments.len() == 1 => {
                node.term = self.check_count(arguments.remove(0))?;
                ValueType::Number
            }
            ExprTerm::Not(inner) => self.expect_type(inner, ValueType::Bool)?,
            ExprTerm::Negate(inner) => {
                let actual = self.infer_scalar_type(inner)?;
                self.check_arithmetic(Operator::Multiply, actual, ValueType::Number, span)?
            }
            ExprTerm::Matches(text, _) => self.expect_type(text, ValueType::Text).map(|_| ValueType::Bool)?,
            ExprTerm::Binary(operator, left, right) => self.check_binary(*operator, left, right)?,
            ExprTerm::Call(function, arguments) => self.check_call(*function, arguments, span)?,
        };
        Some(ExprType::Scalar(actual))
    }

    fn check_count(&mut self, mut condition: ExprNode) -> Option<ExprTerm> {
        self.expect_type(&mut condition, ValueType::Bool)?;
        if !condition.list_counts().is_empty() {
            let error = SourceError::new("type", condition.span, "`count` cannot contain another `count`");
            return self.report_error(error.with_help("move the inner one out: `count(a) > 0 and count(b) > 0`"));
        }
        Some(ExprTerm::Count(Arc::new(CountTerm::new(self.source, condition))))
    }

    fn resolve_name(&mut self, name: &str, span: Range<usize>) -> Option<ExprTerm> {
        if let Some(fact) = Fact::from_name(name) {
            return Some(ExprTerm::Fact(fact));
        }
        if let Some(definition) = self.scope.get(name) {
            return definition.clone().map(ExprTerm::Let);
        }
        let is_variant = Fact::ALL
            .iter()
            .any(|fact| matches!(fact.get_type(), ValueType::Enum(variants) if variants.contains(&name)));
        let known_names = Fact::ALL.iter().map(|fact| fact.name()).chain(self.scope.keys().map(String::as_str));
        let help =
            if is_variant { Some(format!("text needs quotes: \"{name}\"")) } else { suggest_name(name, known_names) };
        let help = help.unwrap_or_else(|| "`genesis facts` lists the facts; text needs quotes of its own".into());
        let noun = if name.contains('.') { "fact" } else { "name" };
        self.report_error(SourceError::new("unknown-fact", span, format!("unknown {noun} `{name}`")).with_help(help))
    }

    fn infer_scalar_type(&mut self, node: &mut ExprNode) -> Option<ValueType> {
        match self.infer_type(node)? {
            ExprType::Scalar(actual) => Some(actual),
            ExprType::List(_) => self.report_error(
                SourceError::new("type", node.span.clone(), "expected a single value, found a list")
                    .with_help("a list goes after `in`"),
            ),
        }
    }

    fn expect_type(&mut self, node: &mut ExprNode, expected: ValueType) -> Option<ValueType> {
        let actual = self.infer_scalar_type(node)?;
        self.check_compatible(node, actual, expected)
    }

    fn check_compatible(&mut self, node: &ExprNode, actual: ValueType, expected: ValueType) -> Option<ValueType> {
        let text = &self.source[node.span.clone()];
        if actual.name() != expected.name() {
            let help = match (actual, expected) {
                (ValueType::Number, ValueType::Duration) if text.parse::<f64>().is_ok() => {
                    // A number that is the whole expression may be unquoted in TOML, unlike a duration.
                    let quote = if text == self.source.trim() { "\"" } else { "" };
                    format!("give it a unit, such as `{quote}{text}s{quote}` or `{quote}{text}m{quote}`")
                }
                (ValueType::Number, ValueType::Duration) => {
                    "give it a unit, such as `45s`, or multiply it by `1s`".into()
                }
                (ValueType::Text, _) if text.starts_with(['"', '\'']) => "remove the inner quotes".into(),
                (_, ValueType::Bool) => "compare it with something".into(),
                _ => format!("write {} here", expected.describe_type()),
            };
            let message =
                format!("`{text}` is {}, but {} is expected", actual.describe_type(), expected.describe_type());
            return self.report_error(SourceError::new("type", node.span.clone(), message).with_help(help));
        }
        Some(actual)
    }

    /// Returns the common type of `nodes`, and reports those that differ.
    fn unify_types<'n>(&mut self, nodes: impl IntoIterator<Item = &'n mut ExprNode>) -> Option<ValueType> {
        let typed: Vec<_> =
            nodes.into_iter().map(|node| self.infer_scalar_type(node).map(|actual| (&*node, actual))).collect();
        let typed: Vec<_> = typed.into_iter().collect::<Option<_>>()?;
        // A literal is more likely to be wrong than a fact, so the first non-literal determines the type.
        let (_, expected) = *typed
            .iter()
            .find(|(node, _)| !matches!(node.resolve_lets().term, ExprTerm::Literal(_)))
            .or(typed.first())?;
        let compatible_count =
            typed.iter().filter_map(|(node, actual)| self.check_compatible(node, *actual, expected)).count();
        (compatible_count == typed.len()).then_some(expected)
    }

    fn unify_ordered_types<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n mut ExprNode>,
        span: Range<usize>,
    ) -> Option<ValueType> {
        match self.unify_types(nodes)? {
            actual @ (ValueType::Number | ValueType::Duration | ValueType::Time) => Some(actual),
            actual => self.report_error(
                SourceError::new("type", span, format!("{} has no order", actual.describe_type()))
                    .with_help("use `==`, `!=` or `in`"),
            ),
        }
    }

    fn check_binary(&mut self, operator: Operator, left: &mut ExprNode, right: &mut ExprNode) -> Option<ValueType> {
        use Operator::*;
        let span = left.span.start..right.span.end;
        let checked = match operator {
            And | Or => self.expect_type(left, ValueType::Bool).and(self.expect_type(right, ValueType::Bool)),
            Contains | Matches => self.expect_type(left, ValueType::Text).and(self.expect_type(right, ValueType::Text)),
            Equal | Unequal => self.unify_types([left, right]),
            Less | AtMost | More | AtLeast => self.unify_ordered_types([left, right], span),
            In => match self.infer_scalar_type(left).zip(self.infer_type(right))? {
                (expected, ExprType::List(actual)) => {
                    self.check_compatible(right, actual.unwrap_or(expected), expected)
                }
                _ => self.report_error(
                    SourceError::new("type", right.span.clone(), "`in` takes a list")
                        .with_help("write `[a, b]`, or use `contains` for part of a text"),
                ),
            },
            Coalesce => return self.check_coalesce(left, right),
            Add | Subtract | Multiply | Divide | Remainder => {
                let (left, right) = self.infer_scalar_type(left).zip(self.infer_scalar_type(right))?;
                return self.check_arithmetic(operator, left, right, span);
            }
        };
        checked.map(|_| ValueType::Bool)
    }

    fn check_coalesce(&mut self, value: &mut ExprNode, default: &mut ExprNode) -> Option<ValueType> {
        let (expected, actual) = self.infer_scalar_type(value).zip(self.infer_scalar_type(default))?;
        let checked = self.check_compatible(default, actual, expected);
        if checked.is_none() && actual == ValueType::Bool {
            self.errors.last_mut()?.help = Some(COMPARISON_DEFAULT_HELP.into());
        }
        checked
    }

    /// Checks the arguments of `if` or `case`: conditions that alternate with values, and then the default.
    fn check_branches(&mut self, arguments: &mut [ExprNode]) -> Option<ValueType> {
        let (branches, default) = arguments.as_chunks_mut::<2>();
        let mut are_conditions_valid = true;
        for [condition, _] in branches.iter_mut() {
            are_conditions_valid &= self.expect_type(condition, ValueType::Bool).is_some();
        }
        let values = branches.iter_mut().map(|[_, value]| value).chain(default);
        self.unify_types(values).filter(|_| are_conditions_valid)
    }

    fn check_arithmetic(
        &mut self,
        operator: Operator,
        left: ValueType,
        right: ValueType,
        span: Range<usize>,
    ) -> Option<ValueType> {
        use {Operator::*, ValueType::*};
        match (left, operator, right) {
            (Number, _, Number) | (Duration, Divide, Duration) => Some(Number),
            (Duration, Add | Subtract | Remainder, Duration)
            | (Duration, Multiply | Divide, Number)
            | (Number, Multiply, Duration)
            | (Time, Subtract, Time) => Some(Duration),
            (Time, Add | Subtract, Duration) => Some(Time),
            _ => {
                let message =
                    format!("`{operator}` does not work on {} and {}", left.describe_type(), right.describe_type());
                let lacks_unit = matches!((left, right), (Number, Duration | Time) | (Duration | Time, Number));
                let help =
                    if lacks_unit { "give the number a unit, such as `45s`" } else { "use numbers or durations" };
                self.report_error(SourceError::new("type", span, message).with_help(help))
            }
        }
    }

    fn check_call(
        &mut self,
        function: BuiltinFunction,
        arguments: &mut [ExprNode],
        span: Range<usize>,
    ) -> Option<ValueType> {
        let usage = match (function, arguments) {
            (BuiltinFunction::Known, [value]) => return self.infer_scalar_type(value).map(|_| ValueType::Bool),
            (BuiltinFunction::If, arguments @ [_, _, _]) => return self.check_branches(arguments),
            (BuiltinFunction::Case, arguments @ [_, _, _, ..]) if arguments.len() % 2 == 1 => {
                return self.check_branches(arguments);
            }
            (BuiltinFunction::Min | BuiltinFunction::Max, values @ [_, _, ..]) => {
                return self.unify_ordered_types(values, span);
            }
            (BuiltinFunction::Known, _) => "known(fact)",
            (BuiltinFunction::If, _) => "if(condition, then, otherwise)",
            (BuiltinFunction::Case, _) => "case(condition, value, …, default)",
            (BuiltinFunction::Min, _) => "min(a, b)",
            (BuiltinFunction::Max, _) => "max(a, b)",
            (BuiltinFunction::Count, _) => "count(condition)",
        };
        self.report_error(
            SourceError::new("type", span, "wrong number of arguments").with_help(format!("write `{usage}`")),
        )
    }
}
