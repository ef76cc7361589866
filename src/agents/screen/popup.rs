//! Finds a dialog that leaves the input box visible: above it, below it, or over the output. A dialog that the output
//! only quotes does not count.

use unicode_width::UnicodeWidthStr;

use super::block::{is_output_row, is_summary_row};
use super::canvas::{ScreenCanvas, ScreenLine};
use super::dialog::{ScreenDialog, find_top, is_corner};
use super::frame::InputFrame;
use super::hints::{self, HintRow};
use super::menu;
use super::text::{contains_any, is_in_margin, is_rule, starts_with_any};
use crate::rules::agent::{InputBoxShape, ScreenLayout};

/// Without styles, only its distance from the left edge distinguishes an overlay from a quotation.
const MIN_OVERLAY_COLUMN: usize = 10;

pub fn find_popup<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    lines: &[ScreenLine<'a>],
    frame: &InputFrame<'a>,
) -> Option<ScreenDialog<'a>> {
    let above = match layout.shape {
        InputBoxShape::Line => return None,
        // The status row has key hints of its own.
        InputBoxShape::Panel => frame.above,
        _ => &lines[..frame.top],
    };
    find_closed_panel(layout, above)
        .or_else(|| find_open_panel(layout, above))
        .or_else(|| find_overlay(layout, canvas, above))
        .or_else(|| find_in_footer(layout, canvas, frame))
}

/// Whether `body`, which the client has drawn itself, has a menu or the key hints of a dialog.
fn is_dialog_body(layout: &ScreenLayout, body: &[ScreenLine], has_border: bool) -> bool {
    /// A transient hint is right-aligned.
    const MAX_INDENT: usize = 4;
    let menu = menu::find_cursor_menu(layout, body);
    let has_cursor = menu.is_some() || body.iter().any(|line| line.strip_marker(&layout.menu_cursor).is_some());
    let is_key_hint = |(line, row): (&ScreenLine, HintRow)| {
        if has_border || has_cursor {
            row.indicates_dialog() || contains_any(&line.text.to_lowercase(), &layout.dialog_keys)
        } else {
            line.indent <= MAX_INDENT && (row.offers_choice() || row.demands_key())
        }
    };
    menu.is_some_and(|menu| menu.is_numbered || menu::has_question(&body[..menu.row_index]))
        || hints::parse_last_rows(layout, body).any(is_key_hint)
}

/// Finds a dialog between two borders at the end of `lines`. One more row, such as a hint, may follow it.
fn find_closed_panel<'a>(layout: &ScreenLayout, lines: &[ScreenLine<'a>]) -> Option<ScreenDialog<'a>> {
    let mut last_rows = (0..lines.len()).rev().filter(|&row| !lines[row].is_blank()).take(2);
    let bottom = last_rows
        .by_ref()
        .take_while(|&row| !is_output_row(layout, &lines[row]))
        .find(|&row| is_rule(layout, &lines[row]) || is_corner(layout, &lines[row], '╰'))?;
    let is_outside = |line: &ScreenLine| {
        is_corner(layout, line, '╭')
            || (line.is_unindented() && !line.text.starts_with('│') && line.strip_marker(&layout.menu_cursor).is_none())
    };
    let top = lines[..bottom].iter().rposition(is_outside)?;
    let body = &lines[top + 1..bottom];

    let has_border = is_rule(layout, &lines[top]) || is_corner(layout, &lines[top], '╭');
    let title = body.iter().find(|line| line.has_content())?.strip_borders();
    let is_output = title.strip_marker(&layout.framed_output).is_some();
    (has_border && !is_output && is_dialog_body(layout, body, true))
        .then(|| ScreenDialog::new(top, &lines[top..bottom]))
}

/// Finds a dialog that ends `lines` without a bottom border. Quoted text is indented below the marker of its block, so
/// rows that follow a border, a turn summary or unmarked text in the first column are the client's own.
fn find_open_panel<'a>(layout: &ScreenLayout, lines: &[ScreenLine<'a>]) -> Option<ScreenDialog<'a>> {
    let last = lines.iter().rposition(|line| !line.is_blank())?;
    let end = if is_rule(layout, &lines[last]) { last } else { last + 1 };
    let lines = &lines[..end];
    let is_start = |line: &ScreenLine| {
        (is_in_margin(layout, line) && !line.is_blank()) || is_output_row(layout, line) || is_summary_row(layout, line)
    };
    let start = lines.iter().rposition(is_start)?;
    let first = &lines[start];

    let follows_blank_row = lines[..start].last().is_some_and(ScreenLine::is_blank);
    let (top, is_dialog) = if is_rule(layout, first) {
        // If replies have no marker, the rule may be the bottom border of a notice above them.
        (start, layout.shape != InputBoxShape::Rules && is_dialog_body(layout, &lines[start + 1..], true))
    } else if is_summary_row(layout, first) {
        (start + 1, is_dialog_body(layout, &lines[start + 1..], false))
    } else if first.strip_marker(&layout.menu_cursor).is_some() {
        // A past prompt may have the same marker, but the output that follows it has no key hints.
        let has_menu = menu::find_cursor_menu(layout, &lines[start..]).is_some_and(|menu| menu.row_index == 0);
        let has_hints = HintRow::parse(layout, lines.last()?).offers_choice();
        let has_result = lines[start..].iter().any(|line| line.strip_marker(&layout.result).is_some());
        (find_top(layout, lines, start).min(start), has_menu && has_hints && !has_result)
    } else {
        let is_unmarked = first.is_unindented() && first.text.starts_with(char::is_alphabetic) && follows_blank_row;
        (start, is_unmarked && is_dialog_body(layout, &lines[start..], false))
    };
    is_dialog.then(|| ScreenDialog::new(top, &lines[top..]))
}

/// Finds a menu that is drawn over the middle of the output: a highlighted cursor, and below it a key hint in the same
/// columns.
fn find_overlay<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    lines: &[ScreenLine<'a>],
) -> Option<ScreenDialog<'a>> {
    const CURSOR_WIDTH: usize = 2;
    let find_cursor_column = |line: &ScreenLine| {
        let mut glyphs = line.text.rmatch_indices(menu::is_cursor_glyph);
        glyphs.find_map(|(offset, glyph)| {
            let style = canvas.get_style(line.offset + offset);
            let is_highlighted = style.is_inverse || style.is_bold;
            if !(is_highlighted || canvas.is_plain()) || !line.text[offset + glyph.len()..].starts_with(' ') {
                return None;
            }
            let column = line.indent + line.text[..offset].width();
            let is_known_cursor = is_highlighted && column > 0 && layout.menu_cursor.iter().any(|known| known == glyph);
            (is_known_cursor || column >= MIN_OVERLAY_COLUMN).then_some(column)
        })
    };
    lines.iter().enumerate().find_map(|(cursor_row, line)| {
        let column = find_cursor_column(line)?;
        let crop_row = |row: usize| lines[row].skip_to_column(column);
        let is_aligned = |row: usize| !crop_row(row).is_blank() && crop_row(row).indent <= column + CURSOR_WIDTH;
        let is_key_hint = |row: usize| {
            let cropped = crop_row(row);
            starts_with_any(&cropped.text.to_lowercase(), &layout.dialog_keys)
                || HintRow::parse(layout, &cropped).offers_choice()
        };
        let hint_row = (cursor_row + 1..lines.len()).find(|&row| is_aligned(row) && is_key_hint(row))?;
        if is_in_tool_output(layout, &lines[..=cursor_row]) && is_in_tool_output(layout, &lines[..=hint_row]) {
            return None;
        }

        let is_inside = |&row: &usize| crop_row(row).is_blank() || crop_row(row).indent >= column + CURSOR_WIDTH;
        let paragraph_end = (0..cursor_row).rfind(|&row| !crop_row(row).is_blank()).map_or(0, |row| row + 1);
        let title_rows = (0..paragraph_end).rev().take_while(|row| is_inside(row) && !crop_row(*row).is_blank());
        let top = title_rows.last().unwrap_or(paragraph_end.saturating_sub(1));
        Some(ScreenDialog::new(top, Vec::from_iter((top..=hint_row).map(crop_row))))
    })
}

/// Whether the last of `lines` is part of a tool's result, or of a frame that starts in the first column.
fn is_in_tool_output(layout: &ScreenLayout, lines: &[ScreenLine]) -> bool {
    let is_result = |line: &ScreenLine| line.strip_marker(&layout.result).is_some();
    let head = lines.iter().rfind(|line| line.is_unindented() || is_result(line) || is_summary_row(layout, line));
    head.is_some_and(|head| is_result(head) || head.text.starts_with(['│', '┃']))
}

/// Finds a dialog that has taken the keyboard from an empty input box, and is drawn below it.
fn find_in_footer<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    frame: &InputFrame<'a>,
) -> Option<ScreenDialog<'a>> {
    let is_dialog = hints::parse_last_rows(layout, frame.footer).any(|(_, row)| row.offers_choice())
        || menu::find_cursor_menu(layout, frame.footer).is_some_and(|menu| menu.is_numbered);
    (is_dialog && !frame.is_busy && frame.read_draft(layout, canvas)?.is_empty())
        .then(|| ScreenDialog::new(frame.above.len(), frame.footer))
}

/// Finds a dialog whose title row matches `modal`. It may cover the input box.
pub fn find_modal<'a>(layout: &ScreenLayout, canvas: &'a ScreenCanvas) -> Option<ScreenDialog<'a>> {
    let pattern = layout.modal.as_ref()?.get_regex().ok()?;
    let lines = canvas.split_lines();
    lines.iter().enumerate().find_map(|(top, line)| {
        let found = pattern.find(line.text)?;
        let title_offset = line.text[..found.start()].rfind("  ").map_or(0, |offset| offset + 2);
        let left = line.indent + line.text[..title_offset].width();
        let right = line.indent + line.text[..found.end()].trim_end().width();
        let is_title = match canvas.is_plain() {
            true => left >= MIN_OVERLAY_COLUMN,
            false => canvas.get_style(line.offset + found.start()).is_bold,
        };

        let rows = Vec::from_iter(lines[top..].iter().map(|line| line.truncate_at_column(right).skip_to_column(left)));
        let end = rows.windows(2).position(|pair| pair.iter().all(ScreenLine::is_blank)).unwrap_or(rows.len());
        is_title.then(|| ScreenDialog::new(top, &rows[..end]))
    })
}
