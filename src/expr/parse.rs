//! Builds the syntax tree of a condition by precedence climbing.

use std::ops::Range;

use strum::VariantNames;

use super::lex::{SpannedToken, Token, tokenize};
use super::{BuiltinFunction, ExprNode, ExprTerm, LazyRegex, Operator, SourceError};
use crate::facts::FactValue;

const MAX_NESTING: usize = 32;
const NOT_PRECEDENCE: u8 = 3;
const COMPARISON_PRECEDENCE: u8 = 4;
const COALESCE_PRECEDENCE: u8 = 5;
const NEGATION_PRECEDENCE: u8 = 8;
pub(super) const COMPARISON_DEFAULT_HELP: &str =
    "to give a comparison a default, put it in parentheses: `(a > b) ?? false`";

/// An expression whose names are not yet resolved.
#[derive(Debug)]
pub struct ParsedExpr {
    pub(super) source: String,
    pub(super) root: ExprNode,
}

impl ParsedExpr {
    pub fn new(source: &str) -> Result<ParsedExpr, SourceError> {
        let mut tokens = tokenize(source)?;
        tokens.reverse();
        let mut parser = ExprParser { source, tokens, depth: 0 };
        let root = parser.parse_expression(0)?;
        match parser.next_token() {
            (Token::End, _) => Ok(ParsedExpr { source: source.to_owned(), root }),
            (_, span) => {
                Err(parser.build_expected_error("an operator", span).with_help("join conditions with `and` or `or`"))
            }
        }
    }

    /// Returns the names that the expression uses, with their byte ranges.
    pub fn list_names(&self) -> Vec<(&str, Range<usize>)> {
        let mut names = Vec::new();
        self.root.visit_nodes(&mut |node| {
            if let ExprTerm::Name(name) = &node.term {
                names.push((name.as_str(), node.span.clone()));
            }
        });
        names
    }
}

impl Operator {
    fn get_precedence(self) -> u8 {
        match self {
            Operator::Or => 1,
            Operator::And => 2,
            Operator::Coalesce => COALESCE_PRECEDENCE,
            Operator::Add | Operator::Subtract => 6,
            Operator::Multiply | Operator::Divide | Operator::Remainder => 7,
            _ => COMPARISON_PRECEDENCE,
        }
    }
}

struct ExprParser<'a> {
    source: &'a str,
    /// The remaining tokens, in reverse order.
    tokens: Vec<SpannedToken<'a>>,
    depth: usize,
}

impl<'a> ExprParser<'a> {
    fn next_token(&mut self) -> SpannedToken<'a> {
        self.tokens.pop().unwrap_or((Token::End, self.source.len()..self.source.len()))
    }

    /// Returns the text of the word or symbol `offset` tokens ahead, or an empty string for any other token.
    fn peek_text(&self, offset: usize) -> &'a str {
        match self.tokens.iter().nth_back(offset) {
            Some((Token::Word(text) | Token::Symbol(text), _)) => text,
            _ => "",
        }
    }

    fn build_expected_error(&self, expected: &str, span: Range<usize>) -> SourceError {
        match &self.source[span.clone()] {
            "" => SourceError::new("syntax", span, format!("expected {expected}, found the end of the expression")),
            found => SourceError::new("syntax", span, format!("expected {expected}, found `{found}`")),
        }
    }

    fn is_operand_missing(&self) -> bool {
        matches!(self.tokens.last(), None | Some((Token::End, _)))
            || matches!(self.peek_text(0), ")" | "," | "and" | "or")
    }

    fn expect_closing_bracket(&mut self, bracket: &str) -> Result<usize, SourceError> {
        match self.next_token() {
            (Token::Symbol(found), span) if found == bracket => Ok(span.end),
            (_, span) => {
                Err(self.build_expected_error(&format!("`{bracket}`"), span).with_help("check the brackets and commas"))
            }
        }
    }

    fn parse_expression(&mut self, min_precedence: u8) -> Result<ExprNode, SourceError> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let message = format!("this is nested more than {MAX_NESTING} levels deep");
            return Err(
                SourceError::new("too-deep", self.next_token().1, message).with_help("name its parts in `[let]`")
            );
        }
        let mut left = self.parse_operand()?;
        let mut is_comparison = false;
        loop {
            let is_negated = self.peek_text(0) == "not";
            let operator = self.peek_text(usize::from(is_negated)).parse::<Operator>().ok();
            let is_allowed = |operator: &Operator| {
                !is_negated || matches!(operator, Operator::In | Operator::Contains | Operator::Matches)
            };
            let Some(operator) =
                operator.filter(is_allowed).filter(|operator| operator.get_precedence() >= min_precedence)
            else {
                break;
            };
            if is_negated {
                self.next_token();
            }
            let (_, span) = self.next_token();
            let was_comparison = is_comparison;
            is_comparison = operator.get_precedence() == COMPARISON_PRECEDENCE;
            if was_comparison && is_comparison {
                return Err(SourceError::new("syntax", span, "comparisons cannot be chained")
                    .with_help("write `a < b and b < c`"));
            }
            if operator == Operator::Remainder && self.is_operand_missing() {
                return Err(
                    SourceError::new("syntax", span, "a number takes no `%`").with_help("write a percentage as `70`")
                );
            }
            let right = self.parse_expression(operator.get_precedence() + 1)?;
            left = build_binary_node(operator, left, right)?;
            if is_negated {
                left = ExprNode { span: left.span.clone(), term: ExprTerm::Not(Box::new(left)) };
            }
        }
        self.depth -= 1;
        Ok(left)
    }

    fn parse_operand(&mut self) -> Result<ExprNode, SourceError> {
        let (token, span) = self.next_token();
        let (term, end) = match token {
            Token::Literal(value) => (ExprTerm::Literal(value), span.end),
            Token::Word("not") => self.parse_prefix_operand(NOT_PRECEDENCE, ExprTerm::Not)?,
            Token::Symbol("-") => self.parse_prefix_operand(NEGATION_PRECEDENCE, ExprTerm::Negate)?,
            Token::Symbol("(") => (self.parse_expression(0)?.term, self.expect_closing_bracket(")")?),
            Token::Symbol("[") => (ExprTerm::List(self.parse_items("]")?), self.expect_closing_bracket("]")?),
            Token::Word(name) if name.parse::<Operator>().is_ok() => {
                return Err(self.build_expected_error("a value", span));
            }
            Token::Word(name) if self.peek_text(0) == "(" => {
                let function = name.parse().map_err(|_| build_unknown_function_error(name, span.clone()))?;
                self.next_token();
                (ExprTerm::Call(function, self.parse_items(")")?), self.expect_closing_bracket(")")?)
            }
            Token::Word(name) => (ExprTerm::Name(name.to_owned()), span.end),
            Token::Symbol(_) | Token::End => {
                return Err(self
                    .build_expected_error("a value", span)
                    .with_help("write a fact, a number, a duration or text in quotes"));
            }
        };
        Ok(ExprNode { term, span: span.start..end })
    }

    fn parse_prefix_operand(
        &mut self,
        precedence: u8,
        wrap: fn(Box<ExprNode>) -> ExprTerm,
    ) -> Result<(ExprTerm, usize), SourceError> {
        let inner = self.parse_expression(precedence)?;
        let end = inner.span.end;
        Ok((wrap(Box::new(inner)), end))
    }

    fn parse_items(&mut self, bracket: &str) -> Result<Vec<ExprNode>, SourceError> {
        let mut items = Vec::new();
        while self.peek_text(0) != bracket {
            items.push(self.parse_expression(0)?);
            if self.peek_text(0) != "," {
                break;
            }
            self.next_token();
        }
        Ok(items)
    }
}

fn build_unknown_function_error(name: &str, span: Range<usize>) -> SourceError {
    let error = SourceError::from_unknown_name("unknown-function", span, "function", name, BuiltinFunction::VARIANTS);
    match name {
        "coalesce" | "default" | "ifnull" => error.with_help("write `a ?? b`"),
        "absent" => error.with_help("write `not known(x)`"),
        _ => error,
    }
}

/// Rejects the forms of `left ?? right` that do not mean what they seem to, such as `a ?? 0 + b` and `a > 5 ?? false`.
fn validate_coalesce(left: &ExprNode, right: &ExprNode) -> Result<(), SourceError> {
    // The span of a parenthesized node starts before that of its first operand.
    let is_bare_arithmetic = |node: &ExprNode| {
        matches!(&node.term, ExprTerm::Binary(operator, first, _)
            if operator.get_precedence() > COALESCE_PRECEDENCE && first.span.start == node.span.start)
    };
    let (message, help) = if is_bare_arithmetic(left) || is_bare_arithmetic(right) {
        ("`??` next to arithmetic is ambiguous", "add parentheses, as in `(a ?? 0) + b` or `a ?? (b + 1)`")
    } else if matches!(left.term, ExprTerm::Literal(_)) {
        ("the value before `??` is never unknown", COMPARISON_DEFAULT_HELP)
    } else {
        return Ok(());
    };
    Err(SourceError::new("syntax", left.span.start..right.span.end, message).with_help(help))
}

fn build_binary_node(operator: Operator, left: ExprNode, right: ExprNode) -> Result<ExprNode, SourceError> {
    let span = left.span.start..right.span.end;
    if operator == Operator::Coalesce {
        validate_coalesce(&left, &right)?;
    }
    let term = match (operator, &right.term) {
        (Operator::Matches, ExprTerm::Literal(FactValue::Text(source))) => {
            ExprTerm::Matches(Box::new(left), LazyRegex::new(source.as_str(), right.span))
        }
        (Operator::Matches, _) => {
            return Err(SourceError::new("type", right.span, "`matches` takes a pattern in quotes")
                .with_help("write the pattern as a literal"));
        }
        _ => ExprTerm::Binary(operator, Box::new(left), Box::new(right)),
    };
    Ok(ExprNode { term, span })
}
