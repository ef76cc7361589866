//! Bounds the memory of the screen model. The parser buffers an OSC sequence whole, and a cell accepts any number of
//! combining characters. The user's terminal still gets every byte.

use alacritty_terminal::event::VoidListener;
use alacritty_terminal::term::Term;
use alacritty_terminal::term::cell::Flags;
use alacritty_terminal::vte::ansi::{
    Attr, CharsetIndex, ClearMode, Handler, KeyboardModes, KeyboardModesApplyBehavior, LineClearMode, Mode,
    PrivateMode, StandardCharset, TabulationClearMode,
};
use unicode_width::UnicodeWidthChar;

/// The limit for one cell. The longest emoji sequence, a subdivision flag, has 6.
const MAX_ZERO_WIDTH_CHARS: usize = 8;

const BEL: u8 = 0x07;
const CAN: u8 = 0x18;
const SUB: u8 = 0x1a;
const ESC: u8 = 0x1b;

/// Removes the payload of OSC sequences: titles, hyperlinks, palettes and the clipboard, none of which is captured.
/// Its transitions are those of the parser.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OscFilter {
    #[default]
    Outside,
    AfterEscape,
    InPayload,
}

impl OscFilter {
    /// Calls `emit` with each run of `bytes` that is outside a payload.
    pub fn filter_bytes(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        let mut run_start = 0;
        for (index, &byte) in bytes.iter().enumerate() {
            let previous = *self;
            *self = match (previous, byte) {
                (_, ESC) => OscFilter::AfterEscape,
                (_, CAN | SUB) | (OscFilter::InPayload, BEL) => OscFilter::Outside,
                (OscFilter::AfterEscape, b']') => OscFilter::InPayload,
                (OscFilter::AfterEscape, b' '..=b'~') => OscFilter::Outside,
                _ => previous,
            };
            if (previous, *self) == (OscFilter::InPayload, OscFilter::InPayload) {
                if run_start < index {
                    emit(&bytes[run_start..index]);
                }
                run_start = index + 1;
            }
        }
        emit(&bytes[run_start..]);
    }
}

/// Applies the operations that affect a capture or a mode, and ignores queries, titles and cursor styles.
pub struct BoundedHandler<'a>(pub &'a mut Term<VoidListener>);

impl BoundedHandler<'_> {
    /// Returns the number of zero-width characters in the cell to which the next one would be appended.
    fn count_zero_width_chars(&self) -> usize {
        let grid = self.0.grid();
        let row = &grid[grid.cursor.point.line][..];
        let mut column = grid.cursor.point.column.0.saturating_sub(usize::from(!grid.cursor.input_needs_wrap));
        if row[column].flags.contains(Flags::WIDE_CHAR_SPACER) {
            column = column.saturating_sub(1);
        }
        row[column].zerowidth().map_or(0, <[char]>::len)
    }
}

macro_rules! delegate_methods {
    ($($method:ident($($parameter:ident: $type:ty),*);)*) => {
        $(fn $method(&mut self, $($parameter: $type),*) {
            Handler::$method(self.0, $($parameter),*);
        })*
    };
}

impl Handler for BoundedHandler<'_> {
    fn input(&mut self, character: char) {
        if character.width() != Some(0) || self.count_zero_width_chars() < MAX_ZERO_WIDTH_CHARS {
            self.0.input(character);
        }
    }

    delegate_methods! {
        backspace();
        carriage_return();
        clear_line(mode: LineClearMode);
        clear_screen(mode: ClearMode);
        clear_tabs(mode: TabulationClearMode);
        configure_charset(index: CharsetIndex, charset: StandardCharset);
        decaln();
        delete_chars(count: usize);
        delete_lines(count: usize);
        erase_chars(count: usize);
        goto(line: i32, column: usize);
        goto_col(column: usize);
        goto_line(line: i32);
        insert_blank(count: usize);
        insert_blank_lines(count: usize);
        linefeed();
        move_backward(count: usize);
        move_backward_tabs(count: u16);
        move_down(count: usize);
        move_down_and_cr(count: usize);
        move_forward(count: usize);
        move_forward_tabs(count: u16);
        move_up(count: usize);
        move_up_and_cr(count: usize);
        newline();
        pop_keyboard_modes(count: u16);
        push_keyboard_mode(mode: KeyboardModes);
        put_tab(count: u16);
        reset_state();
        restore_cursor_position();
        reverse_index();
        save_cursor_position();
        scroll_down(count: usize);
        scroll_up(count: usize);
        set_active_charset(index: CharsetIndex);
        set_horizontal_tabstop();
        set_keyboard_mode(mode: KeyboardModes, behavior: KeyboardModesApplyBehavior);
        set_keypad_application_mode();
        set_mode(mode: Mode);
        set_private_mode(mode: PrivateMode);
        set_scrolling_region(top: usize, bottom: Option<usize>);
        terminal_attribute(attribute: Attr);
        unset_keypad_application_mode();
        unset_mode(mode: Mode);
        unset_private_mode(mode: PrivateMode);
    }
}

#[cfg(test)]
mod tests {
    use alacritty_terminal::vte::ansi::Processor;
    use proptest::prelude::*;

    use super::super::{NoSyncTimeout, ScreenModel, ScreenSize};

    /// Fragments of text and of control sequences, which also combine to malformed sequences.
    const FRAGMENTS: [&str; 22] = [
        "text",
        "界",
        "\r\n",
        "\n",
        "\t",
        "\x08",
        "\x07",
        "\x18",
        "\x1b",
        "]",
        "[",
        "\x1b]0;",
        "\x1b]8;;link",
        "\x1b\\",
        "\x1b7",
        "\x1b8",
        "\x1bM",
        "\x1bH",
        "\x1b(0",
        "\x1b[?1049h",
        "\x1b[4h",
        "\x1b[>1u",
    ];

    proptest! {
        #[test]
        fn the_capture_and_the_modes_equal_those_of_the_unbounded_model(
            fragments in prop::collection::vec(prop_oneof![
                prop::sample::select(&FRAGMENTS[..]).prop_map(String::from),
                "\x1b\\[[0-7]?(;[0-7])?[@-Zb-u]",
            ], 0..60),
        ) {
            let (mut bounded, mut unbounded) = (ScreenModel::new(ScreenSize::new(20, 6), 10), ScreenModel::new(ScreenSize::new(20, 6), 10));
            for fragment in &fragments {
                bounded.process_output(fragment.as_bytes());
            }
            Processor::<NoSyncTimeout>::new().advance(&mut unbounded.term, fragments.concat().as_bytes());
            prop_assert_eq!(bounded.capture_scrollback(), unbounded.capture_scrollback());
            prop_assert_eq!(bounded.term.mode(), unbounded.term.mode());
        }
    }

    #[test]
    fn a_cell_keeps_its_first_combining_characters_wherever_the_cursor_has_been() {
        for base in ["e", "界"] {
            let mut screen = ScreenModel::new(ScreenSize::new(20, 2), 0);
            screen.process_output(format!("{base}\x1b7{}", "\x1b[2Hx\x1b8\u{301}".repeat(100)).as_bytes());
            assert_eq!(screen.capture(), format!("{base}{}\nx\n", "\u{301}".repeat(super::MAX_ZERO_WIDTH_CHARS)));
        }
    }
}
