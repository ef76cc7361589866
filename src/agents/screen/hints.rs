//! Recognises a row that says which keys to press, such as `enter to select · esc back`, in any words.

use super::block::is_output_row;
use super::canvas::ScreenLine;
use super::text::{contains_any, starts_with_any};
use crate::rules::agent::{DialogSyntax, ScreenLayout};

/// The key hints of one row.
#[derive(Default)]
pub struct HintRow {
    hints: Vec<KeyHint>,
    /// The row also has text that is not a hint.
    has_other_text: bool,
    /// The row ends with a choice such as `[y/N]`.
    pub is_confirmation: bool,
}

#[derive(Clone, Copy, Default)]
struct KeyHint {
    confirms: bool,
    cancels: bool,
    is_letter: bool,
    /// The key is followed by "to".
    has_preposition: bool,
    /// The key is preceded by "press".
    is_imperative: bool,
}

impl KeyHint {
    /// Parses the lowercase `item`, which has the form `[press] KEY [to] VERB` or `VERB: KEY`.
    fn parse(syntax: &DialogSyntax, item: &str) -> Option<KeyHint> {
        const MAX_DESCRIPTION_WORDS: usize = 8;
        let imperative = ["press ", "hit "].iter().find_map(|verb| item.strip_prefix(verb));
        let item = imperative.unwrap_or(item);
        let (key, description) = item.trim_prefix("any ").split_once(' ').unwrap_or((item.trim_prefix("any "), ""));
        let parse_leading_key = || {
            let hint = KeyHint::parse_key(syntax, key)?;
            let verb = description.trim_prefix("to ").trim_start_matches(['-', '–', '=', ':', ' ']);
            let is_action = verb.starts_with(char::is_alphabetic)
                && verb.split(' ').count() <= MAX_DESCRIPTION_WORDS
                && !starts_with_any(verb, &syntax.footer_verbs);
            (is_action || (imperative.is_some() && verb.is_empty())).then_some(KeyHint {
                has_preposition: description.starts_with("to "),
                is_imperative: imperative.is_some(),
                ..hint
            })
        };
        let parse_trailing_key = || {
            let (verb, key) = item.split_once(": ").or_else(|| item.split_once(" ("))?;
            KeyHint::parse_key(syntax, key)
                .filter(|hint| hint.is_answer() && !starts_with_any(verb, &syntax.footer_verbs))
        };
        parse_leading_key().or_else(parse_trailing_key)
    }

    /// Parses the name of a key, or several names that are separated by slashes.
    fn parse_key(syntax: &DialogSyntax, text: &str) -> Option<KeyHint> {
        let mut hint = KeyHint::default();
        for name in text.trim_matches(['[', ']', '<', '>', '(', ')', ':', '.', '…', '\'', '"']).split('/') {
            let is_in = |names: &[String]| names.iter().any(|candidate| candidate == name);
            let is_letter = name.len() == 1 && name.starts_with(|character: char| character.is_ascii_lowercase());
            let is_arrow = !name.is_empty() && name.chars().all(|character| ('←'..='⇿').contains(&character));
            let is_function_key = name.strip_prefix('f').is_some_and(|number| number.parse::<u8>().is_ok());
            let confirms = is_in(&syntax.confirm_keys);
            let cancels = is_in(&syntax.cancel_keys);
            let is_other_key = is_in(&syntax.other_keys) || starts_with_any(name, &syntax.modifiers);
            if !(confirms || cancels || is_other_key || is_letter || is_arrow || is_function_key) {
                return None;
            }
            hint.confirms |= confirms;
            hint.cancels |= cancels;
            hint.is_letter |= is_letter;
        }
        Some(hint)
    }

    fn is_answer(&self) -> bool {
        self.confirms || self.cancels
    }
}

impl HintRow {
    pub fn parse(layout: &ScreenLayout, line: &ScreenLine) -> HintRow {
        let is_task = [&layout.open_task, &layout.done_task].iter().any(|marks| line.strip_marker(marks).is_some());
        if is_task || is_output_row(layout, line) || contains_any(line.text, &layout.busy) {
            return HintRow::default();
        }
        let syntax = &layout.dialog_syntax;
        let text = line.strip_borders().text.to_lowercase();
        let last_words = text.trim_end_matches(|character: char| !character.is_alphanumeric());
        let is_confirmation = syntax.confirmations.iter().any(|choice| last_words.ends_with(choice));
        let separated = ["  ", ". ", "? ", " or "].iter().fold(text, |text, separator| text.replace(separator, "·"));

        let mut row = HintRow { is_confirmation, ..HintRow::default() };
        for item in separated.split(['·', '•', '|', ',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
            match KeyHint::parse(syntax, item.trim_prefix('(')) {
                Some(hint) => row.hints.push(hint),
                None => row.has_other_text = true,
            }
        }
        row
    }

    pub fn has_hint(&self) -> bool {
        !self.hints.is_empty()
    }

    /// Whether the row belongs to a dialog, given that it is neither output nor the footer of an input box.
    pub fn indicates_dialog(&self) -> bool {
        let is_explicit = |hint: &KeyHint| hint.has_preposition || hint.is_imperative;
        let has_several = self.hints.len() > 1;
        let is_key_list = has_several && !self.has_other_text;
        self.is_confirmation
            || self.hints.iter().any(|hint| hint.is_answer() && (has_several || is_explicit(hint)))
            || (is_key_list && self.hints.iter().any(|hint| hint.is_letter || is_explicit(hint)))
    }

    /// Whether the row offers both to accept and to decline, which the footer of an active input box never does.
    pub fn offers_choice(&self) -> bool {
        self.is_confirmation
            || (self.hints.iter().any(|hint| hint.confirms && !hint.cancels)
                && self.hints.iter().any(|hint| hint.cancels))
    }

    /// Whether the row has an instruction such as `Press Enter to continue`.
    pub fn demands_key(&self) -> bool {
        self.hints.iter().any(|hint| hint.is_imperative && hint.confirms)
    }
}

/// Parses the last rows of `lines` that have text, where a dialog has its key hints, from the bottom up.
pub fn parse_last_rows<'a>(
    layout: &ScreenLayout,
    lines: &'a [ScreenLine<'a>],
) -> impl Iterator<Item = (&'a ScreenLine<'a>, HintRow)> {
    const KEY_HINT_ROWS: usize = 3;
    lines
        .iter()
        .rev()
        .filter(|line| line.has_content())
        .take(KEY_HINT_ROWS)
        .map(|line| (line, HintRow::parse(layout, line)))
}

pub fn ends_with_key_hints(layout: &ScreenLayout, lines: &[ScreenLine]) -> bool {
    parse_last_rows(layout, lines).any(|(_, row)| row.indicates_dialog())
}
