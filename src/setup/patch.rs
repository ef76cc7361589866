//! Stores a text as its difference from a base text, so that shared content, such as a secret, is not copied.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use serde::{Deserialize, Serialize};

/// Replacements in a base text, in ascending order. Each range counts tokens of the base.
#[derive(Debug, Serialize, Deserialize)]
pub struct TextPatch(Vec<(Range<usize>, String)>);

/// Splits `text` into alphanumeric runs and single other characters.
fn split_tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut remaining = text;
    while let Some(first) = remaining.chars().next() {
        let run_length = remaining.find(|character: char| !character.is_alphanumeric()).unwrap_or(remaining.len());
        let (token, rest) = remaining.split_at(run_length.max(first.len_utf8()));
        tokens.push(token);
        remaining = rest;
    }
    tokens
}

impl TextPatch {
    /// Returns the patch that turns `base` into `target`.
    pub fn compute(base: &str, target: &str) -> TextPatch {
        let target_tokens = split_tokens(target);
        let mut input = InternedInput::default();
        input.update_before(split_tokens(base).into_iter());
        input.update_after(target_tokens.iter().copied());
        let convert_range = |range: Range<u32>| range.start as usize..range.end as usize;
        let diff = Diff::compute(Algorithm::MyersMinimal, &input);
        let replacements =
            diff.hunks().map(|hunk| (convert_range(hunk.before), target_tokens[convert_range(hunk.after)].concat()));
        TextPatch(replacements.collect())
    }

    /// Returns the target text, or `None` if the patch does not fit `base`.
    pub fn apply(&self, base: &str) -> Option<String> {
        let base_tokens = split_tokens(base);
        let mut text = String::new();
        let mut index = 0;
        for (range, replacement) in &self.0 {
            text += &base_tokens.get(index..range.start)?.concat();
            text += replacement;
            index = range.end;
        }
        Some(text + &base_tokens.get(index..)?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_patch_restores_its_target(base in "[abé \n{]{0,30}", target in "[abé \n{]{0,30}") {
            assert_eq!(TextPatch::compute(&base, &target).apply(&base), Some(target));
        }
    }
}
