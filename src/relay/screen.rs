//! A model of the agent's screen. It does not respond to terminal queries, because the real terminal does.

mod limits;

use alacritty_terminal::event::VoidListener;
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::term::{Config, Term, TermMode};
use alacritty_terminal::vte::ansi::{Color, Processor, Timeout};

use crate::os::panic::catch_panic;
use limits::{BoundedHandler, OscFilter};

/// Disables the modes that a dead agent may have left enabled, and that no shell needs: synchronized output, mouse and
/// focus reports, bracketed paste, theme reports, modified keys, a scrolling region, a hidden cursor, and colours.
const RESET_SEQUENCE: &str = "\x1b[?2026l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?2031l\
    \x1b[>4m\x1b[?1l\x1b>\x1b[?7h\x1b7\x1b[r\x1b8\x1b[?25h\x1b[m";

#[derive(Clone, Copy, PartialEq)]
pub struct ScreenSize {
    pub columns: usize,
    pub rows: usize,
}

impl ScreenSize {
    /// A terminal that reports no size is treated as 80x24, as programs in it assume.
    pub fn new(columns: u16, rows: u16) -> ScreenSize {
        const MAX_DIMENSION: u16 = 2000;
        let clamp_dimension =
            |length: u16, default| usize::from(if length < 2 { default } else { length.min(MAX_DIMENSION) });
        ScreenSize { columns: clamp_dimension(columns, 80), rows: clamp_dimension(rows, 24) }
    }
}

impl Dimensions for ScreenSize {
    fn total_lines(&self) -> usize {
        self.rows
    }

    fn screen_lines(&self) -> usize {
        self.rows
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

/// Disables synchronized output, so that an unfinished frame hides nothing.
#[derive(Default)]
struct NoSyncTimeout;

impl Timeout for NoSyncTimeout {
    fn set_timeout(&mut self, _: std::time::Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

pub struct ScreenModel {
    term: Term<VoidListener>,
    parser: Processor<NoSyncTimeout>,
    osc_filter: OscFilter,
    pub size: ScreenSize,
    /// The number of scrollback rows.
    pub scrollback_rows: usize,
}

impl ScreenModel {
    pub fn new(size: ScreenSize, scrollback_rows: usize) -> ScreenModel {
        let config = Config { scrolling_history: scrollback_rows, kitty_keyboard: true, ..Config::default() };
        ScreenModel {
            term: Term::new(config, &size, VoidListener),
            parser: Processor::new(),
            osc_filter: OscFilter::default(),
            size,
            scrollback_rows,
        }
    }

    pub fn process_output(&mut self, bytes: &[u8]) {
        // The parser can drop bytes that follow the continuation bytes of a split UTF-8 character, unless those are
        // passed separately.
        let (continuation_bytes, remaining_bytes) =
            bytes.split_at(bytes.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count());
        self.update_or_reset(|ScreenModel { term, parser, osc_filter, .. }| {
            for part in [continuation_bytes, remaining_bytes] {
                osc_filter.filter_bytes(part, |run| parser.advance(&mut BoundedHandler(term), run));
            }
        });
    }

    pub fn resize(&mut self, size: ScreenSize) {
        self.size = size;
        self.update_or_reset(|screen| screen.term.resize(size));
    }

    /// Applies `update` to the model. If it panics, the model is reset and the agent is unaffected.
    fn update_or_reset(&mut self, update: impl FnOnce(&mut ScreenModel)) {
        if catch_panic(|| update(self)).is_err() {
            *self = ScreenModel::new(self.size, self.scrollback_rows);
        }
    }

    pub fn has_bracketed_paste(&self) -> bool {
        self.term.mode().contains(TermMode::BRACKETED_PASTE)
    }

    pub fn has_application_cursor(&self) -> bool {
        self.term.mode().contains(TermMode::APP_CURSOR)
    }

    /// Returns whether the agent has left a terminal mode enabled that would disturb a shell.
    pub fn has_disruptive_modes(&self) -> bool {
        let harmless = TermMode::default() | TermMode::SGR_MOUSE | TermMode::UTF8_MOUSE;
        !harmless.contains(*self.term.mode()) || !self.term.mode().contains(TermMode::SHOW_CURSOR)
    }

    /// Returns the bytes that restore the terminal to the state that a shell expects.
    pub fn build_reset_sequence(&mut self) -> String {
        // CAN terminates a truncated escape sequence. The primary and the alternate screen each have their own key
        // protocol.
        let mut bytes = String::from("\x18");
        self.process_output(bytes.as_bytes());
        let keys = (TermMode::KITTY_KEYBOARD_PROTOCOL, "\x1b[<u");
        for (mode, disable_sequence) in [keys, (TermMode::ALT_SCREEN, "\x1b[?1049l"), keys] {
            if self.term.mode().intersects(mode) {
                self.process_output(disable_sequence.as_bytes());
                bytes += disable_sequence;
            }
        }
        // Moves the cursor below the agent's last non-empty row.
        let grid = self.term.grid();
        let rows = 0..self.term.screen_lines() as i32;
        let last_row = rows.rev().find(|row| grid[Line(*row)][..].iter().any(|cell| cell.c != ' ')).unwrap_or(0);
        bytes + RESET_SEQUENCE + &"\n".repeat((last_row - grid.cursor.point.line.0).max(0) as usize)
    }

    /// Captures the screen as tmux would, with the styles that the screen parsers use.
    pub fn capture(&self) -> String {
        self.capture_from(0)
    }

    pub fn capture_scrollback(&self) -> String {
        self.capture_from(-(self.term.history_size() as i32))
    }

    fn capture_from(&self, first_row: i32) -> String {
        let get_style = |cell: &Cell| ([cell.fg, cell.bg], cell.flags & (Flags::BOLD | Flags::DIM | Flags::INVERSE));
        let mut text = String::new();
        let mut current_style = get_style(&Cell::default());
        for row in first_row..self.term.screen_lines() as i32 {
            let cells = &self.term.grid()[Line(row)][..];
            let last_column = cells.iter().rposition(|cell| cell.c != ' ' || cell.flags.contains(Flags::INVERSE));
            let is_spacer =
                |cell: &&Cell| cell.flags.intersects(Flags::WIDE_CHAR_SPACER | Flags::LEADING_WIDE_CHAR_SPACER);
            for cell in cells[..last_column.map_or(0, |last| last + 1)].iter().filter(|cell| !is_spacer(cell)) {
                if std::mem::replace(&mut current_style, get_style(cell)) != current_style {
                    write_style(&mut text, current_style);
                }
                text.push(if cell.c == '\t' { ' ' } else { cell.c });
                text.extend(cell.zerowidth().into_iter().flatten());
            }
            text.push('\n');
        }
        text
    }
}

fn write_style(text: &mut String, (colours, flags): ([Color; 2], Flags)) {
    text.push_str("\x1b[0");
    let codes = [(Flags::BOLD, ";1"), (Flags::DIM, ";2"), (Flags::INVERSE, ";7")];
    text.extend(codes.iter().filter(|entry| flags.contains(entry.0)).map(|entry| entry.1));
    for (code, colour) in [38, 48].into_iter().zip(colours) {
        match colour {
            Color::Spec(rgb) => *text += &format!(";{code};2;{};{};{}", rgb.r, rgb.g, rgb.b),
            Color::Indexed(index) => *text += &format!(";{code};5;{index}"),
            Color::Named(name) if (name as usize) < 16 => *text += &format!(";{code};5;{}", name as usize),
            Color::Named(_) => {}
        }
    }
    text.push('m');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents;
    use crate::rules::Rules;

    #[test]
    fn every_recorded_screen_parses_the_same_as_its_tmux_capture() {
        let rules = Rules::load_built_in();
        let mut count = 0;
        let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/recordings");
        let labels = std::fs::read_to_string(directory.join("labels.tsv")).unwrap();
        for path in labels.lines().skip(1).filter_map(|line| line.split('\t').next()) {
            let agent = path.split('-').next().unwrap();
            let ansi = std::fs::read_to_string(directory.join(path)).unwrap();
            let mut screen = ScreenModel::new(ScreenSize::new(250, ansi.lines().count() as u16 + 1), 0);
            for part in ansi.replace('\n', "\r\n").as_bytes().chunks(7) {
                screen.process_output(part);
            }
            let [actual, expected] =
                [&screen.capture(), &ansi].map(|capture| agents::read_screen(&rules.agents[agent], capture));
            assert_eq!(actual, expected, "{path}");
            count += 1;
        }
        assert!(count > 100, "{count}");
    }

    #[test]
    fn a_reset_undoes_the_modes_of_both_screens() {
        let (mut model, mut real) =
            (ScreenModel::new(ScreenSize::new(80, 24), 0), ScreenModel::new(ScreenSize::new(80, 24), 0));
        assert!(!real.has_disruptive_modes());
        let unfinished_output =
            b"kept\x1b[>1u\x1b[?1049h\x1b[>5u\x1b[?1003h\x1b[?1004h\x1b[?2004h\x1b[?25l\x1b[?2026hlost\x1b]0;tit";
        model.process_output(unfinished_output);
        real.process_output(unfinished_output);
        assert!(real.has_disruptive_modes() && real.capture().contains("lost"));
        real.process_output(model.build_reset_sequence().as_bytes());
        assert!(!real.has_disruptive_modes());
        assert_eq!(real.capture().trim(), "kept");

        real.process_output(b"\r\nbox\r\nfooter\x1b[A");
        let reset = real.build_reset_sequence();
        real.process_output(format!("{reset}\r\n$").as_bytes());
        assert_eq!(real.capture().trim(), "kept\nbox\nfooter\n$");
    }
}
