//! Erases the animation that a client draws in the empty cells of its input box.

use super::canvas::{CellColour, ScreenCanvas, ScreenLine, is_border};
use super::text::{is_rule, starts_with_any};
use crate::rules::agent::{InputBoxShape, ScreenLayout};

/// Parses the capture `ansi`, with a space in place of each decorative character.
pub fn parse_without_decoration(layout: &ScreenLayout, ansi: &str) -> ScreenCanvas {
    let mut canvas = ScreenCanvas::new(ansi);
    // The other layouts also give typed text a colour.
    if layout.shape == InputBoxShape::Box {
        let offsets = find_decoration(layout, &canvas);
        canvas.erase_characters(&offsets);
    }
    canvas
}

fn is_braille(character: char) -> bool {
    ('\u{2800}'..='\u{28ff}').contains(&character)
}

/// Returns the byte offsets of the decorative characters, in ascending order. These are symbols with a colour that no
/// adjacent text has. Typed text has the default colour.
fn find_decoration(layout: &ScreenLayout, canvas: &ScreenCanvas) -> Vec<usize> {
    let lines = canvas.split_lines();
    let is_prompt = |line: &ScreenLine| line.is_unindented() && starts_with_any(line.text, &layout.prompt);
    let Some(prompt_row) = lines.iter().rposition(is_prompt).filter(|&row| row > 0) else { return Vec::new() };
    let prompt_offset = lines[prompt_row].offset;
    let background = canvas.get_style(prompt_offset).background;
    let bottom_rule = lines[prompt_row..].iter().find(|line| is_rule(layout, line));
    let bottom_rule = bottom_rule.filter(|_| is_rule(layout, &lines[prompt_row - 1]));
    let is_in_box = |offset: usize| match bottom_rule {
        Some(rule) => (prompt_offset..rule.offset).contains(&offset),
        None => background != CellColour::Default && canvas.get_style(offset).background == background,
    };

    let is_decorative = |line: &ScreenLine, index: usize, character: char| {
        let offset = line.offset + index;
        let colour = canvas.get_style(offset).colour;
        if is_braille(character) {
            return colour != CellColour::Default || canvas.is_plain();
        }
        let is_symbol = !(character.is_ascii() || character.is_alphanumeric() || character.is_whitespace());
        let shares_colour = |(index, character): (usize, char)| {
            character.is_alphanumeric() && canvas.get_style(line.offset + index).colour == colour
        };
        ((is_symbol && !is_border(character)) || matches!(character, '*' | '.' | '+'))
            && colour != CellColour::Default
            && offset != prompt_offset
            && is_in_box(offset)
            && !line.text.char_indices().any(shares_colour)
    };
    let has_text = |line: &ScreenLine| line.text.contains(|character| character != ' ' && !is_braille(character));
    let top = lines[..prompt_row - 1].iter().rposition(has_text).map_or(0, |row| row + 1);
    let mut offsets = Vec::new();
    for line in &lines[top..] {
        let characters = line.text.char_indices().filter(|(_, character)| !character.is_ascii_alphanumeric());
        let decorative =
            characters.filter(|&(index, character)| !is_border(character) && is_decorative(line, index, character));
        offsets.extend(decorative.map(|(index, _)| line.offset + index));
    }
    offsets
}
