//! Patterns that ignore how a message is wrapped, escaped or capitalized.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::expr::LazyRegex;

/// A list of regular expressions that ignore case and word separators, so that `invalid api key` also matches
/// `InvalidApiKey` and `INVALID_API_KEY`. `…` matches any letters and digits, and so stays within a clause.
#[derive(Clone, Debug)]
pub struct PhraseList {
    phrases: Spanned<Vec<String>>,
    regex: OnceLock<LazyRegex>,
}

impl PhraseList {
    pub fn span(&self) -> Range<usize> {
        self.phrases.span()
    }

    /// Returns one regex for the whole list, or `None` if the list is empty.
    pub(super) fn get_regex(&self) -> Option<&LazyRegex> {
        let phrases = self.phrases.get_ref();
        let build_regex = || {
            let alternatives = strip_pattern(&phrases.join("|").to_lowercase(), is_separator);
            LazyRegex::new(alternatives.replace('…', "[a-z0-9]*"), self.span())
        };
        (!phrases.is_empty()).then(|| self.regex.get_or_init(build_regex))
    }

    pub fn is_match(&self, text: &str) -> bool {
        let text = text.to_lowercase().replace(|character| is_separator(character) || character == '\\', "");
        self.get_regex().is_some_and(|regex| regex.is_match(&text))
    }
}

impl<'de> Deserialize<'de> for PhraseList {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(PhraseList { phrases: Spanned::deserialize(input)?, regex: OnceLock::new() })
    }
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, '_' | '-' | '\'' | '’' | '`')
}

/// Replaces each `\s` in `pattern`, and each character for which `is_ignored` is true, with an empty group, so that a
/// following quantifier does not apply to the preceding item. Character classes are left as they are.
pub(super) fn strip_pattern(pattern: &str, is_ignored: impl Fn(char) -> bool) -> String {
    let mut stripped = String::with_capacity(pattern.len() * 2);
    let mut class_depth = 0_u32;
    let mut chars = pattern.chars();
    while let Some(character) = chars.next() {
        let escaped = if character == '\\' { chars.next() } else { None };
        if class_depth == 0 && (escaped == Some('s') || is_ignored(escaped.unwrap_or(character))) {
            stripped.push_str("(?:)");
            continue;
        }
        match character {
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            _ => {}
        }
        stripped.push(character);
        stripped.extend(escaped);
    }
    stripped
}
