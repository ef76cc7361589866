//! Finds the input box in each supported layout, and reads its content.

use super::canvas::{ScreenCanvas, ScreenLine, estimate_pane_width};
use super::hints;
use super::menu;
use super::text::{contains_any, is_rule, is_scrolled, join_lines, starts_with_any};
use crate::rules::agent::{InputBoxShape, ScreenLayout};

/// The screen, split around the input box.
pub struct InputFrame<'a> {
    pub above: &'a [ScreenLine<'a>],
    /// The index of the frame's first row. Unlike `above`, the rows before it include hints.
    pub top: usize,
    input: &'a [ScreenLine<'a>],
    pub footer: &'a [ScreenLine<'a>],
    /// The rows that may name the permission mode.
    mode_rows: &'a [ScreenLine<'a>],
    /// The frame itself shows that a turn is running.
    pub is_busy: bool,
}

impl<'a> InputFrame<'a> {
    pub fn find(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        match layout.shape {
            InputBoxShape::Box => {
                Self::find_bordered(layout, canvas, lines).or_else(|| Self::find_shaded(layout, lines))
            }
            InputBoxShape::Panel => Self::find_panel(layout, lines),
            InputBoxShape::Line => Self::find_prompt_line(layout, lines),
            InputBoxShape::Rules => Self::find_between_rules(layout, canvas, lines),
            InputBoxShape::Bar => Self::find_with_bar(layout, canvas, lines),
        }
    }

    /// Finds an input box between two horizontal rules of the same colour. A rule in the draft has another colour. A
    /// menu between the same two rules is not an input box.
    fn find_between_rules(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        let bottom = lines.iter().rposition(|line| is_rule(layout, line))?;
        let get_colour = |line: &ScreenLine| canvas.get_style(line.offset).colour;
        let top = lines[..bottom]
            .iter()
            .rposition(|line| is_rule(layout, line) && get_colour(line) == get_colour(&lines[bottom]))?;
        let input = &lines[top + 1..bottom];
        let footer = &lines[bottom + 1..];
        // The rows of a draft start in the first column, and those of a dialog are padded.
        let is_padded = input.iter().all(|line| !line.is_unindented() || line.text.starts_with(menu::is_cursor_glyph));
        let is_menu = (input.len() > 1 && contains_any(&join_lines(input).to_lowercase(), &layout.dialog_keys))
            || (is_padded
                && (hints::ends_with_key_hints(layout, input) || menu::find_cursor_menu(layout, input).is_some()));
        let is_busy = contains_any(lines[top].text, &layout.spinner) || contains_any(lines[top].text, &layout.busy);
        (!input.is_empty() && !is_menu).then_some(InputFrame {
            above: &lines[..top],
            top,
            input,
            footer,
            mode_rows: footer,
            is_busy,
        })
    }

    /// Finds an input box with a vertical bar. A list of completions above the box has a bar of another colour.
    fn find_with_bar(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        let bottom = lines.iter().rposition(|line| is_rule(layout, line))?;
        let get_colour = |line: &ScreenLine| canvas.get_style(line.offset).colour;
        let has_left_border = |line: &&ScreenLine| {
            line.is_unindented() && is_prompt(layout, line) && get_colour(line) == get_colour(&lines[bottom])
        };
        let top = bottom - lines[..bottom].iter().rev().take_while(has_left_border).count();
        let [_, input @ .., _, _] = &lines[top..bottom] else { return None };
        let footer = &lines[bottom + 1..];
        let mode_rows = &lines[bottom - 1..bottom];
        let is_busy = contains_any(&join_lines(footer), &layout.busy);
        Some(InputFrame { above: &lines[..top], top, input, footer, mode_rows, is_busy })
    }

    /// Finds a bordered input box. Its footer is indented, so unindented text below it was written after the client
    /// stopped drawing.
    fn find_bordered(layout: &ScreenLayout, canvas: &ScreenCanvas, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        let is_outside_footer =
            |line: &ScreenLine| line.is_unindented() && !starts_with_any(line.text, &layout.completion_row);
        let bottom =
            lines.iter().rposition(is_outside_footer).filter(|&row| starts_with_any(lines[row].text, &layout.rules))?;
        let first = lines[..bottom].iter().rposition(ScreenLine::is_unindented)?;
        let is_box_scrolled =
            starts_with_any(lines[first].text, &layout.rules) && contains_any(lines[first].text, &layout.box_scrolled);
        let first = if is_box_scrolled { first + 1 } else { first };
        let top = first.checked_sub(1)?;
        // A long session name can overwrite all but the end of the upper rule.
        let has_top_rule =
            layout.rules.iter().any(|rule| lines[top].text.starts_with(rule) || lines[top].text.ends_with(rule));
        let footer = &lines[bottom + 1..];
        (has_top_rule && (is_box_scrolled || is_prompt(layout, &lines[first]))).then(|| InputFrame {
            above: strip_hint_row(layout, canvas, &lines[..top]),
            top,
            input: &lines[first..bottom],
            footer,
            mode_rows: footer,
            is_busy: contains_any(&join_lines(footer), &layout.busy)
                || (layout.grey_prompt_is_busy && canvas.get_style(lines[first].offset).colour.is_grey()),
        })
    }

    /// Finds an input box that has blank rows instead of rules. A menu's cursor looks the same, but has key hints below
    /// it.
    fn find_shaded(layout: &ScreenLayout, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        let first = lines.iter().rposition(ScreenLine::is_unindented).filter(|_| layout.may_be_shaded)?;
        let top = first.checked_sub(1).filter(|&row| lines[row].is_blank() && is_prompt(layout, &lines[first]))?;
        let last = lines.iter().rposition(|line| !line.is_blank())?;
        let bottom = (first..last).rfind(|&row| lines[row].is_blank())?;
        let footer = &lines[bottom + 1..];
        let footer_text = join_lines(footer);
        let has_several_rows = lines[first + 1..bottom].iter().any(|line| !line.is_blank());
        let is_dialog = contains_any(&footer_text.to_lowercase(), &layout.dialog_keys)
            || hints::parse_last_rows(layout, footer)
                .any(|(_, row)| row.is_confirmation || (has_several_rows && row.indicates_dialog()))
            || (has_several_rows && menu::find_cursor_menu(layout, footer).is_some());
        (!is_dialog).then(|| InputFrame {
            above: &lines[..top],
            top,
            input: &lines[first..bottom],
            footer,
            mode_rows: footer,
            is_busy: contains_any(&footer_text, &layout.busy),
        })
    }

    /// Finds a panel: a status row, a rule, the mode, the padded prompt and a footer. Earlier prompts look the same,
    /// but have no rule.
    fn find_panel(layout: &ScreenLayout, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        const MAX_HEADER_ROWS: usize = 6;
        let is_foreign = |line: &ScreenLine| {
            line.is_unindented() && !is_rule(layout, line) && !starts_with_any(line.text, &layout.padding)
        };
        let first = lines.iter().rposition(|line| line.indent == 1 && is_prompt(layout, line))?;
        let top = (first.saturating_sub(MAX_HEADER_ROWS)..first).find(|&row| is_rule(layout, &lines[row]))?;
        if lines[top..].iter().any(is_foreign) {
            return None;
        }
        let is_outside = |line: &ScreenLine| !line.is_blank() && line.indent <= 1;
        let footer_start = (first + 1..lines.len()).find(|&row| is_outside(&lines[row])).unwrap_or(lines.len());
        let is_padded = lines[first - 1].is_blank() && lines[footer_start - 1].is_blank();

        let mut above = &lines[..top];
        let mut is_busy = false;
        if let Some(row) = above.iter().rposition(|line| !line.is_blank()) {
            let status = &above[row];
            let hint = layout.status_hints.iter().find_map(|hint| status.text.strip_prefix(hint.as_str()));
            // A long status shifts the hint on its right over the spinner.
            let is_spinner_covered = status.is_unindented()
                && hint.is_some_and(|rest| !rest.is_empty())
                && !starts_with_any(status.text, &layout.hints);
            is_busy = is_spinner_covered || (status.indent <= 1 && status.strip_marker(&layout.spinner).is_some());
            if is_busy || hint.is_some() {
                above = &above[..row];
            }
        }
        let input = &lines[first..footer_start - usize::from(is_padded)];
        Some(InputFrame { above, top, input, footer: &lines[footer_start..], mode_rows: &lines[top..first], is_busy })
    }

    /// Finds a single-line prompt. It is the last line, unless the terminal has wrapped the input.
    fn find_prompt_line(layout: &ScreenLayout, lines: &'a [ScreenLine<'a>]) -> Option<Self> {
        let last = lines.iter().rposition(|line| !line.is_blank())?;
        let build_frame = |row, input, is_busy| InputFrame {
            above: &lines[..row],
            top: row,
            input,
            footer: &[],
            mode_rows: &[],
            is_busy,
        };
        if !is_prompt(layout, &lines[last]) && contains_any(lines[last].text, &layout.busy) {
            return Some(build_frame(last, &[], true));
        }
        let first = lines.iter().rposition(|line| line.is_unindented() && is_prompt(layout, line))?;
        let width = estimate_pane_width(lines);
        lines[first..last]
            .iter()
            .all(|line| line.fills_width(width))
            .then(|| build_frame(first, &lines[first..=last], false))
    }

    /// Returns the text in the input box, or `None` if the client currently shows no input box.
    pub fn read_draft(&self, layout: &ScreenLayout, canvas: &ScreenCanvas) -> Option<String> {
        let (prompt, rest) = self.input.split_first()?;
        let first = prompt.strip_marker(&layout.prompt).unwrap_or(*prompt);
        let has_left_border = layout.shape == InputBoxShape::Bar;
        let strip_bar =
            |line: &ScreenLine<'a>| line.strip_marker(&layout.prompt).filter(|_| has_left_border).unwrap_or(*line);
        let lines = || [first].into_iter().chain(rest.iter().map(strip_bar));
        let text = lines().map(|line| line.text).collect::<Vec<_>>().join("\n");
        let characters = lines().flat_map(|line| {
            line.text.char_indices().map(move |(offset, character)| (line.offset + offset, character))
        });
        let mut styles = characters
            .filter(|(_, character)| !character.is_whitespace())
            .map(|(offset, _)| canvas.get_style(offset))
            .peekable();
        // The cursor is on a placeholder's first letter, which is then inverted and not dim, or in a gap before that
        // letter.
        let is_cursor_first = styles.next_if(|style| style.is_inverse).is_some() || first.indent > prompt.indent + 2;
        let is_dim = styles.peek().is_some() && styles.all(|style| style.is_dim);
        let is_known_placeholder =
            (is_cursor_first || has_left_border || canvas.is_plain()) && starts_with_any(&text, &layout.placeholders);
        Some(if is_dim || is_known_placeholder {
            String::new()
        } else if text.trim().is_empty() {
            // Blank lines count as a draft, because they would be sent with any text typed after them.
            text
        } else if let Some(command) = find_hinted_command(layout, canvas, &first) {
            command.to_owned()
        } else {
            text.trim_end().to_owned()
        })
    }

    pub fn read_permission_mode<'l>(&self, layout: &'l ScreenLayout) -> Option<&'l String> {
        let find_mode = |part: &str| {
            let part = layout
                .insert_mode
                .iter()
                .find_map(|indicator| part.strip_prefix(indicator))
                .unwrap_or(part)
                .trim_start();
            layout.modes.iter().find(|(_, marker)| starts_with_mode_marker(part, marker)).map(|(mode, _)| mode)
        };
        let is_hidden = || split_footer_items(self.mode_rows).any(|part| starts_with_any(part, &layout.hides_mode));
        split_footer_items(self.mode_rows)
            .find_map(find_mode)
            .or_else(|| layout.unmarked_mode.as_ref().filter(|_| !is_hidden()))
    }

    pub fn is_inserting(&self, layout: &ScreenLayout) -> bool {
        split_footer_items(self.footer).any(|part| starts_with_any(part, &layout.insert_mode))
    }

    pub fn is_of_another_conversation(&self, layout: &ScreenLayout) -> bool {
        self.input.iter().chain(self.footer).any(|line| contains_any(line.text, &layout.other_views))
    }
}

/// Clients change their icons between versions, so any icon in `part` matches the icon at the start of `marker`.
fn starts_with_mode_marker(part: &str, marker: &str) -> bool {
    let is_icon = |character: char| !character.is_ascii() && !character.is_alphanumeric();
    let marker_text = marker.trim_start_matches(is_icon);
    let has_icons = marker.starts_with(is_icon) && part.starts_with(is_icon) && !marker_text.is_empty();
    part.starts_with(marker) || (has_icons && part.trim_start_matches(is_icon).starts_with(marker_text))
}

/// Returns the items of a footer from the bottom up, because the user's status line comes first and can contain any
/// text.
fn split_footer_items<'a>(lines: &[ScreenLine<'a>]) -> impl Iterator<Item = &'a str> {
    lines.iter().rev().flat_map(|line| line.text.split("  ")).flat_map(|part| part.split(" · ")).map(str::trim_start)
}

/// Returns the `/command` in `line`, if it is followed only by the client's grey hint for its arguments.
fn find_hinted_command<'a>(layout: &ScreenLayout, canvas: &ScreenCanvas, line: &ScreenLine<'a>) -> Option<&'a str> {
    let (command, hint) = line.text.split_once(if layout.hints_are_plain { " " } else { "  " })?;
    let style = canvas.get_style(line.offset + line.text.len() - hint.len());
    let is_hint = hint.starts_with(['<', '[']) && (layout.hints_are_plain || style.is_dim || style.colour.is_grey());
    (is_hint && command.starts_with('/') && !command.contains(' ')).then_some(command)
}

fn is_prompt(layout: &ScreenLayout, line: &ScreenLine) -> bool {
    line.strip_marker(&layout.prompt).or_else(|| line.strip_marker(&layout.other_prompts)).is_some()
}

/// Returns `lines` without the last row, if that is a transient hint. The client reserves the row above the box for
/// hints, which are right-aligned or truncated.
fn strip_hint_row<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    lines: &'a [ScreenLine<'a>],
) -> &'a [ScreenLine<'a>] {
    let [.., above, last] = lines else { return lines };
    let has_marker = last.is_unindented()
        || is_scrolled(layout, &[*last])
        || [&layout.result, &layout.open_task].iter().any(|markers| last.strip_marker(markers).is_some());
    let body = [&layout.result, &layout.notice, &layout.reply]
        .iter()
        .find_map(|markers| above.strip_marker(markers))
        .unwrap_or(*above);
    let is_continuation = !above.is_blank()
        && last.indent.abs_diff(body.indent) <= 1
        && !last.text.ends_with('…')
        && canvas.get_style(last.offset).colour == canvas.get_style(body.offset).colour;
    if has_marker || is_continuation { lines } else { &lines[..lines.len() - 1] }
}
