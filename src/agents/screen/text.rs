//! Joins and searches the lines of a screen.

use super::canvas::ScreenLine;
use crate::rules::SecretMasker;
use crate::rules::agent::{InputBoxShape, ScreenLayout};

/// Joins `lines` with their indentation, and masks secrets.
pub fn join_masked_lines<'a>(secrets: &SecretMasker, lines: impl IntoIterator<Item = &'a ScreenLine<'a>>) -> String {
    let mut text = String::new();
    for line in lines {
        text.extend(std::iter::repeat_n(' ', line.indent));
        text.extend([line.text, "\n"]);
    }
    text.pop();
    secrets.mask_screen(&text)
}

pub fn join_lines(lines: &[ScreenLine]) -> String {
    lines.iter().filter(|line| !line.is_blank()).map(|line| line.text).collect::<Vec<_>>().join(" ")
}

pub fn starts_with_any(text: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

pub fn contains_any(text: &str, phrases: &[String]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Returns the largest number that precedes one of `nouns` in `text`, such as the 2 in `2 shells`, or 0.
pub fn parse_count_before(text: &str, nouns: &[String]) -> u32 {
    let matches = nouns.iter().filter(|noun| text.contains(*noun)).flat_map(|noun| text.match_indices(noun));
    matches.filter_map(|(offset, _)| text[..offset].split_whitespace().next_back()?.parse().ok()).max().unwrap_or(0)
}

/// Whether the last of the lines `above` the input box say that the view is scrolled up.
pub fn is_scrolled(layout: &ScreenLayout, above: &[ScreenLine]) -> bool {
    let mut last = above.iter().rev().filter(|line| !line.is_blank()).take(2);
    last.any(|line| layout.scrolled.iter().any(|phrases| phrases.iter().all(|phrase| line.text.contains(phrase))))
}

pub fn is_rule(layout: &ScreenLayout, line: &ScreenLine) -> bool {
    line.is_unindented() && starts_with_any(line.text, &layout.rules)
}

/// Whether `line` starts in a column in which the client never draws quoted text.
pub fn is_in_margin(layout: &ScreenLayout, line: &ScreenLine) -> bool {
    line.indent <= usize::from(layout.shape == InputBoxShape::Panel)
}
