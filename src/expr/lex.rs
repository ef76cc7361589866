//! Splits a condition into tokens.

use std::ops::Range;

use winnow::combinator::{alt, delimited, preceded, repeat};
use winnow::error::EmptyError;
use winnow::token::{any, none_of, one_of, take_while};
use winnow::{Parser, Result};

use super::{MAX_TERMS, SourceError};
use crate::facts::{FactValue, parse_duration};

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Literal(FactValue),
    /// A name or a keyword.
    Word(&'a str),
    Symbol(&'a str),
    End,
}

pub type SpannedToken<'a> = (Token<'a>, Range<usize>);

pub fn tokenize(source: &str) -> Result<Vec<SpannedToken<'_>>, SourceError> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        let start = source.len() - rest.len();
        if tokens.len() == MAX_TERMS {
            return Err(build_too_large_error(0..source.len()));
        }
        let token = parse_token(&mut rest).map_err(|_| build_invalid_token_error(source, start))?;
        let span = start..source.len() - rest.len();
        tokens.push((convert_literal(token, &span)?, span));
        rest = rest.trim_start();
    }
    let end = source.trim_end().len();
    tokens.push((Token::End, end..end));
    Ok(tokens)
}

pub fn build_too_large_error(span: Range<usize>) -> SourceError {
    SourceError::new(
        "too-large",
        span,
        format!("the expression has more than {MAX_TERMS} terms after every `[let]` is inlined"),
    )
    .with_help("simplify it")
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

fn parse_token<'a>(input: &mut &'a str) -> Result<Token<'a>, EmptyError> {
    let symbol = alt(("==", "!=", "<=", ">=", "??", one_of(b"<>+-*/%()[],").take()));
    alt((
        parse_spaced_duration.map(Token::Word),
        take_while(1.., is_name_char).map(Token::Word),
        alt((build_string_parser('"'), build_string_parser('\''))).map(|text| Token::Literal(text.into())),
        symbol.map(Token::Symbol),
    ))
    .parse_next(input)
}

/// Parses the longest sequence of words that forms one duration, such as `1m 30s` or `2 minutes`.
fn parse_spaced_duration<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    const MAX_WORD_COUNT: usize = 8;
    let text = Some(*input).filter(|text| text.starts_with(|c: char| c.is_ascii_digit())).ok_or(EmptyError)?;
    let words = text.split(|c| !is_name_char(c) && c != ' ').next().unwrap_or_default();
    let ends = words.match_indices(' ').map(|(index, _)| index).chain([words.len()]).take(MAX_WORD_COUNT).skip(1);
    let longest =
        ends.map(|end| words[..end].trim_end()).filter(|candidate| parse_duration(candidate).is_some()).last();
    let duration = longest.ok_or(EmptyError)?;
    *input = &text[duration.len()..];
    Ok(duration)
}

/// Parses a string delimited by `quote`. A backslash escapes only the quote and itself, so `"\d+"` needs no double
/// escaping.
fn build_string_parser<'a>(quote: char) -> impl Parser<&'a str, String, EmptyError> {
    let character = alt((preceded('\\', one_of([quote, '\\'])), none_of(quote)));
    delimited(quote, repeat(0.., character), any)
}

fn convert_literal<'a>(token: Token<'a>, span: &Range<usize>) -> Result<Token<'a>, SourceError> {
    let value = match token {
        Token::Word("true") => FactValue::Bool(true),
        Token::Word("false") => FactValue::Bool(false),
        Token::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
            parse_quantity(word).ok_or_else(|| {
                SourceError::new("syntax", span.clone(), format!("`{word}` is neither a number nor a duration"))
                    .with_help("write a duration as 45s, 10m, 1h30m or 2d")
            })?
        }
        other => return Ok(other),
    };
    Ok(Token::Literal(value))
}

fn parse_quantity(word: &str) -> Option<FactValue> {
    match word.replace('_', "").parse::<f64>() {
        Ok(number) => number.is_finite().then_some(FactValue::Number(number)),
        Err(_) => parse_duration(word).map(FactValue::Duration),
    }
}

fn build_invalid_token_error(source: &str, start: usize) -> SourceError {
    let rest = &source[start..];
    let suggestions = [
        ("&&", "write `and`"),
        ("||", "write `or`"),
        ("=~", "write `matches`"),
        ("!", "write `not`"),
        ("?", "write `if(condition, a, b)` to choose a value, or `a ?? b` for a default"),
        ("=", "write `==` to compare"),
        ("“", "use straight quotes"),
        ("‘", "use straight quotes"),
    ];
    if rest.starts_with(['"', '\'']) {
        return SourceError::new("syntax", start..source.len(), "unterminated string")
            .with_help("add the closing quote");
    }
    let first = &rest[..rest.chars().next().map_or(0, char::len_utf8)];
    let (text, help) = suggestions.into_iter().find(|(text, _)| rest.starts_with(text)).unwrap_or((first, "remove it"));
    SourceError::new("syntax", start..start + text.len(), format!("unexpected token `{text}`")).with_help(help)
}
