//! Finds a dialog that replaces the input box, and reads the text and the kind of any dialog.

use super::block::{is_output_row, is_summary_row};
use super::canvas::{ScreenLine, is_border};
use super::hints::{self, HintRow};
use super::menu::{self, DialogMenu};
use super::output::ScreenError;
use super::text::{contains_any, is_in_margin, is_rule, join_masked_lines, starts_with_any};
use crate::rules::SecretMasker;
use crate::rules::agent::{InputBoxShape, ScreenLayout};

/// The label of the only menu item of a dialog that has an entry in `close_keys`.
const CLOSE_LABEL: &str = "Close";

pub struct ScreenDialog<'a> {
    /// The index of the dialog's first row.
    pub top: usize,
    lines: Vec<ScreenLine<'a>>,
    /// The dialog's text, joined into one line.
    text: String,
}

impl<'a> ScreenDialog<'a> {
    pub fn new(top: usize, lines: impl Into<Vec<ScreenLine<'a>>>) -> Self {
        let lines = lines.into();
        ScreenDialog { top, text: join_without_borders(lines.iter().map(|line| line.text)), lines }
    }

    /// Finds a dialog on a screen that has no input box. A footer may follow its bottom border.
    pub fn find(layout: &ScreenLayout, lines: &[ScreenLine<'a>]) -> Option<Self> {
        const MAX_FOOTER_ROWS: usize = 4;
        let end = lines.iter().rposition(|line| !line.is_blank())? + 1;
        let find_above_footer = || {
            let bottom = (end.saturating_sub(MAX_FOOTER_ROWS + 1)..end).rfind(|&row| match layout.shape {
                InputBoxShape::Rules => is_rule(layout, &lines[row]),
                _ => is_corner(layout, &lines[row], '╰') && !lines[row + 1..].iter().any(ScreenLine::is_unindented),
            })?;
            Self::find_at_end(layout, &lines[..=bottom])
        };
        find_above_footer().or_else(|| Self::find_at_end(layout, &lines[..end]))
    }

    fn find_at_end(layout: &ScreenLayout, lines: &[ScreenLine<'a>]) -> Option<Self> {
        let is_hint = |line: &ScreenLine| HintRow::parse(layout, line).indicates_dialog();
        // Any other text in the first column is output, a menu's cursor, or was written after the client exited.
        let is_foreign = |line: &ScreenLine| {
            (line.is_unindented() && !line.text.starts_with(is_border) && !is_rule(layout, line) && !is_hint(line))
                || is_output_row(layout, line)
        };
        let last_foreign = lines.iter().rposition(is_foreign);
        let own_lines = &lines[last_foreign.map_or(0, |row| row + 1)..];

        let body_end = lines
            .iter()
            .rposition(|line| line.has_content() && !is_rule(layout, line) && !is_hint(line))
            .map_or(0, |row| row + 1);
        let hints_start = (body_end..lines.len()).find(|&row| lines[row].has_content()).unwrap_or(body_end);
        let border = find_top_border(layout, &lines[..body_end], lines);
        let menu_start = last_foreign.max(border).unwrap_or(0);
        let menu = menu::find_cursor_menu(layout, &lines[menu_start..]);
        let bare_cursor = last_foreign.filter(|&row| lines[row].strip_marker(&layout.menu_cursor).is_some());
        let top = match menu.as_ref().map(|menu| menu_start + menu.row_index).or(bare_cursor) {
            Some(cursor) => find_top(layout, lines, cursor).min(cursor),
            None if layout.shape == InputBoxShape::Line => lines.len() - 1,
            None if layout.shape == InputBoxShape::Bar => find_top(layout, lines, lines.len().min(hints_start + 1)),
            None if is_rule(layout, &lines[lines.len() - 1]) => find_top(layout, lines, hints_start).min(hints_start),
            None => find_top(layout, lines, body_end).min(hints_start),
        };

        let has_menu = menu.is_some_and(|menu| {
            menu.is_numbered || border == Some(top) || menu::has_question(&lines[top..menu_start + menu.row_index])
        });
        let has_hints = match layout.shape {
            InputBoxShape::Line => lines.last().is_some_and(is_hint),
            _ => hints::ends_with_key_hints(layout, own_lines),
        };
        (has_menu || has_hints || has_known_keys(layout, lines, top)).then(|| ScreenDialog::new(top, &lines[top..]))
    }

    /// Returns the kind of a dialog that only displays text, and the menu that closes it. Only the key hints identify
    /// it, because the text above them may be the conversation.
    pub fn classify_viewer(&self, layout: &ScreenLayout) -> Option<(String, DialogMenu)> {
        let hint_rows = hints::parse_last_rows(layout, &self.lines).take_while(|(_, row)| row.has_hint());
        let text = join_without_borders(hint_rows.map(|(line, _)| line.text)).to_lowercase();
        let is_open = |kind: &String| layout.dialogs.get(kind).is_some_and(|phrases| contains_any(&text, phrases));
        let (kind, key) = layout.close_keys.iter().find(|(kind, _)| is_open(kind))?;
        let menu = DialogMenu { labels: vec![CLOSE_LABEL.into()], keys: vec![key.clone()], ..DialogMenu::default() };
        Some((kind.clone(), menu))
    }

    pub fn classify_kind(&self, layout: &ScreenLayout) -> Option<String> {
        let text = self.text.to_lowercase();
        let mut kinds = layout.dialogs.iter().filter(|(kind, _)| !layout.close_keys.contains_key(*kind));
        kinds.find(|(_, phrases)| contains_any(&text, phrases)).map(|(kind, _)| kind.clone())
    }

    pub fn read_menu(&self, layout: &ScreenLayout) -> Option<DialogMenu> {
        menu::read_menu(layout, &self.lines)
    }

    /// Returns the masked text as one line. If it is too long, the last question and what follows it take precedence.
    pub fn read_text(&self, secrets: &SecretMasker) -> String {
        const MAX_TEXT_BYTES: usize = 600;
        const MIN_PREAMBLE_BYTES: usize = 150;
        let masked = join_masked_lines(secrets, &self.lines);
        let rows = Vec::from_iter(masked.lines());
        let is_question = |row: &&str| row.trim_end_matches(is_border_or_space).ends_with('?');
        let (preamble, question) = rows.split_at(rows.iter().rposition(is_question).unwrap_or(0));
        let [preamble, question] = [preamble, question].map(|rows| {
            let words = rows.iter().flat_map(|row| row.split(is_border_or_space)).filter(|word| !word.is_empty());
            Vec::from_iter(words).join(" ")
        });

        let question = elide_middle(&question, MAX_TEXT_BYTES - preamble.len().min(MIN_PREAMBLE_BYTES) - 1);
        let preamble = elide_middle(&preamble, MAX_TEXT_BYTES - question.len() - 1);
        format!("{preamble} {question}").trim_start().into()
    }

    /// Returns the error that the dialog asks about, without the menu.
    pub fn parse_error(&self, layout: &ScreenLayout, secrets: &SecretMasker) -> Option<ScreenError> {
        let text = starts_with_any(&self.text, &layout.dialog_errors)
            .then(|| join_without_borders(join_masked_lines(secrets, &self.lines).lines()))?;
        let before_menu = text.split(" 1. ").next()?;
        let text = layout.menu_cursor.iter().find_map(|cursor| before_menu.strip_suffix(cursor)).unwrap_or(before_menu);
        Some(ScreenError { text: text.trim_end().into(), is_certain: true, follows_prompt: false })
    }
}

/// Whether one of `dialog_keys` is at the end of `lines`, in the dialog that would start at the row `top`.
fn has_known_keys(layout: &ScreenLayout, lines: &[ScreenLine], top: usize) -> bool {
    const KEY_HINT_ROWS: usize = 8;
    let last = lines.len() - 1;
    let window_start = lines.len().saturating_sub(KEY_HINT_ROWS);
    let start = match layout.shape {
        _ if !layout.blocks.is_empty() => window_start,
        InputBoxShape::Line | InputBoxShape::Rules | InputBoxShape::Bar => last,
        InputBoxShape::Panel if is_corner(layout, &lines[last], '╰') => top,
        InputBoxShape::Panel => return false,
        InputBoxShape::Box => {
            let indented_start = lines.iter().rposition(ScreenLine::is_unindented).map_or(0, |row| row + 1);
            indented_start.min(last).max(window_start)
        }
    };
    contains_any(&join_without_borders(lines[start..].iter().map(|line| line.text)).to_lowercase(), &layout.dialog_keys)
}

pub fn is_corner(layout: &ScreenLayout, line: &ScreenLine, corner: char) -> bool {
    is_in_margin(layout, line) && line.text.starts_with(corner)
}

/// Returns the index of the last row of `body`, a prefix of `lines`, at which a frame starts.
fn find_top_border(layout: &ScreenLayout, body: &[ScreenLine], lines: &[ScreenLine]) -> Option<usize> {
    let has_bar = |line: &ScreenLine| layout.shape == InputBoxShape::Bar && starts_with_any(line.text, &layout.prompt);
    if body.last().is_some_and(has_bar) {
        return Some(body.iter().rposition(|line| !has_bar(line)).map_or(0, |row| row + 1));
    }
    // A horizontal rule can also separate two rows of a menu.
    let is_top_rule =
        |row: usize| is_rule(layout, &lines[row]) && !menu::continues_numbered_list(layout, &lines[row + 1..]);
    let row = (0..body.len())
        .rfind(|&row| is_top_rule(row) || ['╭', '╰'].iter().any(|&corner| is_corner(layout, &lines[row], corner)))?;
    Some(row + usize::from(lines[row].text.starts_with('╰')))
}

/// Returns the index of the first row of the dialog whose body includes the row before `end`. That is its border, or
/// else the first row after the last output.
pub fn find_top(layout: &ScreenLayout, lines: &[ScreenLine], end: usize) -> usize {
    let border = find_top_border(layout, &lines[..end], lines);
    let output = lines[..end].iter().rposition(|line| is_output_row(layout, line) || is_summary_row(layout, line));
    match output.filter(|&row| Some(row) >= border) {
        Some(row) if is_summary_row(layout, &lines[row]) => row + 1,
        Some(row) => (row..lines.len()).find(|&row| lines[row].is_blank()).unwrap_or(row + 1),
        None => border.unwrap_or(0),
    }
}

/// Returns `text` with its middle replaced by an ellipsis, if it is longer than `max_bytes`.
fn elide_middle(text: &str, max_bytes: usize) -> String {
    const ELLIPSIS: &str = " … ";
    if text.len() <= max_bytes {
        return text.into();
    }
    let half_length = max_bytes.saturating_sub(ELLIPSIS.len()) / 2;
    let prefix = &text[..text.floor_char_boundary(half_length)];
    [prefix, ELLIPSIS, &text[text.ceil_char_boundary(text.len() - half_length)..]].concat()
}

fn is_border_or_space(character: char) -> bool {
    character.is_whitespace() || is_border(character)
}

fn join_without_borders<'t>(lines: impl Iterator<Item = &'t str>) -> String {
    let rows = lines.map(|line| line.trim_matches(is_border_or_space));
    rows.filter(|row| !row.is_empty()).collect::<Vec<_>>().join(" ")
}
