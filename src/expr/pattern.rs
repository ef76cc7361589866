//! A regular expression that is compiled on first use, because most invocations use none.

use std::ops::Range;
use std::sync::OnceLock;

use regex::Regex;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::SourceError;

#[derive(Clone, Debug, Default)]
pub struct LazyRegex {
    source: String,
    /// The byte range of the pattern in its condition or, outside a condition, in the rule files.
    span: Range<usize>,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl LazyRegex {
    pub fn new(source: impl Into<String>, span: Range<usize>) -> Self {
        LazyRegex { source: source.into(), span, compiled: OnceLock::new() }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Returns the compiled regex. Rules with an invalid pattern are rejected on load, so later callers may treat an
    /// error as no match.
    pub fn get_regex(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| Regex::new(&self.source)).as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.get_regex().is_ok_and(|regex| regex.is_match(text))
    }

    /// Compiles the pattern, and reports a syntax error.
    pub fn validate_syntax(&self) -> Result<(), SourceError> {
        self.get_regex().map(drop).map_err(|error| {
            let report = error.to_string();
            let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let help = if self.source.starts_with('*') {
                r"this is not a glob: for `*.lock`, write `\.lock$`"
            } else {
                "put a backslash before any of ( ) [ ] { } . * + ? | that should stand for itself"
            };
            SourceError::new("bad-regex", self.span(), format!("bad regular expression: {cause}")).with_help(help)
        })
    }
}

impl<'de> Deserialize<'de> for LazyRegex {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let source = Spanned::<String>::deserialize(input)?;
        let span = source.span();
        Ok(LazyRegex::new(source.into_inner(), span))
    }
}
