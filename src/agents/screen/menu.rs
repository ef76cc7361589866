//! Parses the rows of an open menu.

use super::block::{is_output_row, is_summary_row};
use super::canvas::{ScreenLine, is_border};
use super::text::starts_with_any;
use crate::rules::agent::ScreenLayout;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DialogMenu {
    /// The label of each item, including its wrapped lines.
    pub labels: Vec<String>,
    /// The text in the second column, beside the labels.
    pub notes: String,
    pub selected_index: usize,
    /// The key of each row, if the menu has no cursor.
    pub keys: Vec<String>,
}

/// One line of a dialog.
struct MenuRow<'a> {
    has_cursor: bool,
    number: Option<usize>,
    /// The column at which `text` starts.
    column: usize,
    text: &'a str,
}

impl<'a> MenuRow<'a> {
    fn new(cursors: &[String], line: &ScreenLine<'a>) -> Self {
        let unboxed = line.strip_borders().text;
        let after_cursor = cursors.iter().find_map(|cursor| unboxed.strip_prefix(cursor.as_str()));
        let rest = after_cursor.unwrap_or(unboxed).trim_start();
        let numbered = rest
            .split_once(' ')
            .and_then(|(number, text)| Some((number.strip_suffix(['.', ')'])?.parse().ok()?, text)));
        let text = numbered.map_or(rest, |(_, text)| text.trim_start());
        let column = line.indent + line.text[..text.as_ptr().addr() - line.text.as_ptr().addr()].chars().count();
        MenuRow { has_cursor: after_cursor.is_some(), number: numbered.map(|(number, _)| number), column, text }
    }
}

impl DialogMenu {
    fn add_row(&mut self, row: &MenuRow, starts_item: bool) {
        let (label, note) = row.text.split_once("  ").unwrap_or((row.text, ""));
        if !note.is_empty() {
            self.notes.extend([note.trim_start(), "\n"]);
        }
        if row.has_cursor {
            self.selected_index = self.labels.len();
        }
        match self.labels.last_mut().filter(|_| !starts_item) {
            Some(last) => *last += &format!(" {label}"),
            None => self.labels.push(label.into()),
        }
    }
}

/// The position of a menu that was recognised by its structure alone.
pub struct CursorMenu {
    /// The index of the row with the cursor.
    pub row_index: usize,
    pub is_numbered: bool,
    cursor: String,
}

/// Whether `character` can be a menu's cursor by itself.
pub fn is_cursor_glyph(character: char) -> bool {
    character == '>'
        || !(character.is_ascii() || character.is_alphanumeric() || character.is_whitespace() || is_border(character))
}

/// Finds the last row of `lines` that is the only one of several aligned rows to start with a symbol.
pub fn find_cursor_menu(layout: &ScreenLayout, lines: &[ScreenLine]) -> Option<CursorMenu> {
    const MAX_CURSOR_CHARS: usize = 3;
    lines.iter().enumerate().rev().find_map(|(row_index, line)| {
        let (symbol, _) = line.strip_borders().text.split_once(' ')?;
        let is_symbol = symbol.chars().count() <= MAX_CURSOR_CHARS
            && symbol.chars().all(|character| is_cursor_glyph(character) || "*-=()[]".contains(character));
        let is_in = |markers: &[String]| markers.iter().any(|marker| marker == symbol);
        let is_known = is_in(&layout.menu_cursor);
        let is_marker = [&layout.result, &layout.open_task, &layout.done_task, &layout.agent_row]
            .iter()
            .any(|markers| is_in(markers));
        if !is_known && (!is_symbol || is_marker || is_output_row(layout, line)) {
            return None;
        }

        let cursors = [symbol.to_owned()];
        let rows = parse_rows(&cursors, lines);
        let is_numbered = rows[row_index].number.is_some();
        let is_bullet = !is_known && is_in(&layout.dialog_syntax.bullets);
        let menu =
            if is_numbered { read_numbered_menu(&rows) } else { read_unnumbered_menu(&rows).filter(|_| !is_bullet) };
        let [cursor] = cursors;
        (menu?.labels.len() > 1).then_some(CursorMenu { row_index, is_numbered, cursor })
    })
}

/// Whether one of `lines`, which precede a menu's cursor, asks for a choice.
pub fn has_question(lines: &[ScreenLine]) -> bool {
    lines.iter().any(|line| line.strip_borders().text.ends_with(['?', '？', ':']))
}

/// Parses the last list that is numbered from 1, or else the rows that are aligned with the cursor's row. A menu has
/// exactly one cursor.
pub fn read_menu(layout: &ScreenLayout, lines: &[ScreenLine]) -> Option<DialogMenu> {
    let read_with_cursors = |cursors: &[String]| {
        let rows = parse_rows(cursors, lines);
        if rows.iter().any(|row| row.number.is_some()) {
            read_numbered_menu(&rows)
        } else {
            read_unnumbered_menu(&rows)
        }
    };
    read_with_cursors(&layout.menu_cursor).or_else(|| read_with_cursors(&[find_cursor_menu(layout, lines)?.cursor]))
}

fn parse_rows<'a>(cursors: &[String], lines: &[ScreenLine<'a>]) -> Vec<MenuRow<'a>> {
    lines.iter().map(|line| MenuRow::new(cursors, line)).collect()
}

fn read_numbered_menu(rows: &[MenuRow]) -> Option<DialogMenu> {
    let first = rows.iter().rposition(|row| row.number == Some(1))?;
    let mut menu = DialogMenu::default();
    let mut cursor_count = 0;
    let mut label_column = None;
    for row in &rows[first..] {
        if row.number == Some(menu.labels.len() + 1) {
            menu.add_row(row, true);
            cursor_count += usize::from(row.has_cursor);
            label_column = Some(row.column);
        } else if label_column == Some(row.column) && !row.text.is_empty() && !row.has_cursor {
            menu.add_row(row, false);
        } else {
            label_column = None;
        }
    }
    (cursor_count == 1).then_some(menu)
}

/// Parses a menu without numbers. A wrapped label is parsed as two items: a step detects that when it moves the cursor,
/// and selects nothing.
fn read_unnumbered_menu(rows: &[MenuRow]) -> Option<DialogMenu> {
    let cursor = rows.iter().rposition(|row| row.has_cursor)?;
    let is_aligned = |row: &MenuRow| row.column == rows[cursor].column && !row.text.is_empty();
    let first = rows[..cursor].iter().rposition(|row| !is_aligned(row)).map_or(0, |above| above + 1);
    let mut menu = DialogMenu::default();
    for row in rows[first..].iter().take_while(|row| is_aligned(row)) {
        menu.add_row(row, true);
    }
    let cursor_count = rows[first..first + menu.labels.len()].iter().filter(|row| row.has_cursor).count();
    (cursor_count == 1).then_some(menu)
}

/// Whether `lines` continue a numbered list that started above them.
pub fn continues_numbered_list(layout: &ScreenLayout, lines: &[ScreenLine]) -> bool {
    lines
        .iter()
        .find(|line| !line.is_blank())
        .is_some_and(|line| MenuRow::new(&layout.menu_cursor, line).number > Some(1))
}

/// A question at the end of the output that is answered with one key.
pub struct KeyQuestion {
    /// The index of its first row.
    pub top: usize,
    pub menu: DialogMenu,
    pub is_survey: bool,
}

/// Parses a question with items such as `0: Dismiss`. It has the marker of a reply, so it must be a known survey or
/// follow a turn summary.
pub fn read_key_question(layout: &ScreenLayout, lines: &[ScreenLine]) -> Option<KeyQuestion> {
    let top = lines.iter().rposition(ScreenLine::is_unindented)?;
    let is_survey = starts_with_any(lines[top].strip_marker(&layout.reply)?.text, &layout.surveys);
    let follows_turn =
        lines[..top].iter().rfind(|line| line.is_unindented()).is_some_and(|line| is_summary_row(layout, line));
    let mut menu = DialogMenu::default();
    for cell in lines[top + 1..].iter().flat_map(|line| line.text.split("  ")) {
        if let Some((key, label)) = cell.trim().split_once(": ").filter(|(key, _)| key.len() == 1) {
            menu.keys.push(key.into());
            menu.labels.push(label.into());
        }
    }
    let is_question = if is_survey { !menu.keys.is_empty() } else { follows_turn && menu.keys.len() > 1 };
    is_question.then_some(KeyQuestion { top, menu, is_survey })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::read_screen;
    use crate::rules::Rules;

    #[test]
    fn reads_the_last_menu_with_its_wrapped_labels() {
        let claude = &Rules::load_built_in().agents["claude"];
        let screen = "● Steps:\n  1. Upgrade\n  2. Go\n▔▔▔\n    1. Upgrade\n  ❯ 2. Stop and wait for\n       limit to reset\n  enter to confirm\n";
        let labels = vec!["Upgrade".into(), "Stop and wait for limit to reset".into()];
        assert_eq!(
            read_screen(claude, screen).menu,
            Some(DialogMenu { labels, selected_index: 1, ..DialogMenu::default() })
        );
        assert_eq!(read_screen(claude, &screen.replace('❯', " ")).menu, None);
    }

    #[test]
    fn label_excludes_its_note_and_may_be_unnumbered() {
        let rules = Rules::load_built_in();
        for (agent, case, dialog, row, label) in [
            ("codex", "codex-model-offer", "model-offer", 1, "Keep current model"),
            ("claude", "spend-menu-unnumbered", "limit", 1, "Wait for limit to reset"),
            ("claude", "survey-after-529", "survey", 3, "Dismiss"),
            ("claude", "question-with-inner-rule", "question", 3, "Chat about this"),
            ("claude", "plan-cursor-on-last-row", "permission", 1, "Yes, manually approve edits"),
        ] {
            let path = format!("{}/tests/fixtures/reports/{case}/screen.txt", env!("CARGO_MANIFEST_DIR"));
            let screen = read_screen(&rules.agents[agent], &std::fs::read_to_string(path).unwrap());
            assert_eq!((screen.dialog.as_deref(), screen.menu.unwrap().labels[row].as_str()), (Some(dialog), label));
        }
    }
}
