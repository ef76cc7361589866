//! Draws Claude Code's full-screen layout, with its markers and colours.

use super::client_files::VERSION;

const GREY: &str = "\x1b[38;5;248m";
const PINK: &str = "\x1b[38;5;211m";
const WHITE: &str = "\x1b[38;5;231m";
const BLUE: &str = "\x1b[38;5;153m";
const ORANGE: &str = "\x1b[38;5;174m";
const RESET: &str = "\x1b[0m";

pub const PERMISSION_MODES: [(&str, &str); 3] =
    [("default", "⏸ manual mode on"), ("acceptEdits", "⏵⏵ accept edits on"), ("plan", "⏸ plan mode on")];

#[derive(Clone, Copy, PartialEq, Default)]
pub enum FakeStatus {
    #[default]
    Idle,
    Busy,
    Dialog,
}

pub enum HistoryBlock {
    Survey,
    Prompt(String),
    Tool,
    Reply(String),
    Failure(String),
}

#[derive(Default)]
pub struct FakeScreen {
    pub history: Vec<HistoryBlock>,
    pub status: FakeStatus,
    pub draft: String,
    pub menu: Vec<String>,
    pub selected_index: usize,
    /// An index into `PERMISSION_MODES`.
    pub mode_index: usize,
    pub teammate: Option<String>,
    /// If there are any, they replace the whole screen.
    pub fixed_rows: Vec<String>,
}

impl FakeScreen {
    /// Renders the `height` rows that are visible in a terminal with `width` columns.
    pub fn render_rows(&self, width: usize, height: usize) -> Vec<String> {
        if !self.fixed_rows.is_empty() {
            return self.fixed_rows.iter().cloned().chain(std::iter::repeat(String::new())).take(height).collect();
        }
        let bottom = match self.status {
            FakeStatus::Dialog => render_dialog(width),
            _ if !self.menu.is_empty() => self.render_limit_menu(width),
            _ => self.render_input_box(width),
        };
        let mut rows =
            vec![String::new(), format!("{ORANGE} ▐▛███▛█{RESET}   \x1b[1mClaude Code{RESET} {GREY}v{VERSION}")];
        rows.extend(self.history.iter().flat_map(|block| block.render_rows(width)));
        rows.push(String::new());
        if self.status == FakeStatus::Busy {
            rows.push(format!("{ORANGE}✻ Computing…"));
        }
        rows.resize(rows.len().max(height.saturating_sub(bottom.len())), String::new());
        rows.extend(bottom);
        rows[rows.len() - height..].iter().map(|row| format!("{row}{RESET}")).collect()
    }

    fn render_limit_menu(&self, width: usize) -> Vec<String> {
        let get_cursor = |index| if index == self.selected_index { '❯' } else { ' ' };
        let rows =
            self.menu.iter().enumerate().map(|(index, row)| format!("  {} {}. {row}", get_cursor(index), index + 1));
        let top = ["▔".repeat(width), "  What do you want to do?".into()];
        top.into_iter().chain(rows).chain(["  enter to confirm · esc to cancel".into()]).collect()
    }

    fn render_input_box(&self, width: usize) -> Vec<String> {
        let border = format!("\x1b[38;5;244m{}", "─".repeat(width));
        let mut draft_rows = wrap_with_marker("❯\u{a0}", "", &self.draft, width);
        draft_rows.last_mut().unwrap().push_str("\x1b[7m ");
        let hint = if self.status == FakeStatus::Busy && self.draft.is_empty() { " · esc to interrupt" } else { "" };
        let teammate_rows = self.teammate.iter().map(|row| format!("  ◯ {row}")).collect();
        [
            vec![border.clone()],
            draft_rows,
            vec![border, format!("  {GREY}{}{hint}", PERMISSION_MODES[self.mode_index].1)],
            teammate_rows,
        ]
        .concat()
    }
}

impl HistoryBlock {
    fn render_rows(&self, width: usize) -> Vec<String> {
        let gap = vec![String::new()];
        let render_error = |text| wrap_with_marker(&format!("{PINK}∷{RESET} "), &format!("\x1b[3m{PINK}"), text, width);
        match self {
            Self::Prompt(text) => [gap, wrap_with_marker("\x1b[48;5;236m❯ ", WHITE, text, width)].concat(),
            Self::Survey => {
                ["", "● How is Claude doing this session? (optional)", "  1: Bad    2: Fine   3: Good   0: Dismiss"]
                    .map(String::from)
                    .into()
            }
            Self::Tool => [gap, vec![format!("  {GREY}Ran 1 shell command")]].concat(),
            Self::Failure(text) if text.starts_with("API Error") => [gap, render_error(text)].concat(),
            Self::Failure(text) => wrap_with_marker(&format!("{GREY}  ⎿  "), PINK, text, width - 3),
            Self::Reply(text) => {
                // The real client also renders a reply that starts with "API Error" as an error.
                let reply_rows = match text.starts_with("API Error") {
                    true => render_error(text),
                    false => wrap_with_marker(&format!("{WHITE}●{RESET} "), "", text, width),
                };
                [gap.clone(), reply_rows, gap, vec![format!("{GREY}✻ Worked for 0s · done 7:03 AM")]].concat()
            }
        }
    }
}

fn render_dialog(width: usize) -> Vec<String> {
    vec![
        format!("{BLUE}{}", "─".repeat(width)),
        format!(" \x1b[1m{BLUE}Bash command"),
        String::new(),
        " touch notes.txt".into(),
        String::new(),
        " Do you want to proceed?".into(),
        format!(" {BLUE}❯ {GREY}1. {BLUE}Yes"),
        format!("   {GREY}2. {RESET}No"),
        String::new(),
        format!(" {GREY}tab to amend · esc to cancel"),
    ]
}

/// Wraps `text` with a hanging indent after the two-column `marker`.
fn wrap_with_marker(marker: &str, style: &str, text: &str, width: usize) -> Vec<String> {
    let get_prefix = |index| if index == 0 { marker } else { "  " };
    textwrap::wrap(text, textwrap::Options::new(width - 3).word_separator(textwrap::WordSeparator::AsciiSpace))
        .iter()
        .enumerate()
        .map(|(index, row)| format!("{}{style}{row}", get_prefix(index)))
        .collect()
}
