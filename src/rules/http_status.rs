//! `[http_status]`: finds the HTTP status in the text of an error.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::expr::LazyRegex;

pub(super) const ERROR_STATUSES: RangeInclusive<u16> = 400..=599;

/// The patterns see the text in lower case, without whitespace and backslashes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpStatusConfig {
    /// Regular expressions that capture a status, from the outermost form to the innermost.
    #[schemars(with = "Vec<String>")]
    pub patterns: Vec<LazyRegex>,
    /// A regular expression for the text after a number that is not a status, such as a unit.
    #[schemars(with = "String")]
    pub not_before: LazyRegex,
}

impl HttpStatusConfig {
    /// Returns the innermost status in `text`: the one that is nested deepest in JSON, then the one of the last pattern,
    /// then the last one.
    pub fn find_status(&self, text: &str) -> Option<u16> {
        let text = &normalize_text(text);
        let regexes = self.patterns.iter().filter_map(|pattern| pattern.get_regex().ok());
        let candidates = regexes.enumerate().flat_map(|(pattern_index, regex)| {
            regex.captures_iter(text).filter_map(move |captures| {
                let digits = captures.iter().skip(1).flatten().next()?;
                let status = digits.as_str().parse().ok().filter(|status| ERROR_STATUSES.contains(status))?;
                let (before, after) = (&text[..digits.start()], &text[digits.end()..]);
                let depth = before.matches('{').count().saturating_sub(before.matches('}').count());
                (!self.not_before.is_match(after)).then_some((depth, pattern_index, digits.start(), status))
            })
        });
        candidates.max().map(|(.., status)| status)
    }
}

/// Converts `text` to lower case, and removes whitespace and backslashes. Whitespace between digits may be a line break
/// inside a status, so it becomes `;` only after three digits.
fn normalize_text(text: &str) -> String {
    text.to_lowercase().replace('\\', "").split_whitespace().fold(String::new(), |joined, token| {
        let digit_count = joined.bytes().rev().take_while(u8::is_ascii_digit).take(3).count();
        let starts_new_number = digit_count == 3 && token.starts_with(|character: char| character.is_ascii_digit());
        joined + if starts_new_number { ";" } else { "" } + token
    })
}
