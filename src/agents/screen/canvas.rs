//! Parses the output of `tmux capture-pane -e` into plain lines, with the style at each byte offset.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::rules::agent::ColourClass;

const MIN_CHANNEL_DIFFERENCE: u16 = 60;

/// Whether `character` is a line or a block, of which clients draw frames.
pub fn is_border(character: char) -> bool {
    ('─'..='▟').contains(&character)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CellColour {
    #[default]
    Default,
    Indexed(u16),
    Rgb([u16; 3]),
}

impl CellColour {
    pub fn is_grey(self) -> bool {
        match self {
            CellColour::Default => false,
            CellColour::Indexed(index) => index >= 232,
            CellColour::Rgb([red, green, blue]) => red == green && green == blue,
        }
    }

    /// Returns the approximate red, green and blue channels. All shades of the grey ramp are black.
    fn to_channels(self) -> Option<[u16; 3]> {
        let to_intensity = |step: u16| if step == 0 { 0 } else { 55 + 40 * step };
        Some(match self {
            CellColour::Default => return None,
            CellColour::Indexed(index @ ..16) => [1, 2, 4].map(|bit| if index & bit == 0 { 0 } else { 200 }),
            CellColour::Indexed(index @ ..232) => [36, 6, 1].map(|divisor| to_intensity((index - 16) / divisor % 6)),
            CellColour::Indexed(_) => [0; 3],
            CellColour::Rgb(parts) => parts,
        })
    }

    pub fn is_green(self) -> bool {
        self.to_channels()
            .is_some_and(|[red, green, blue]| green >= red.max(blue).saturating_add(MIN_CHANNEL_DIFFERENCE))
    }

    pub fn matches_tint(self, tint: ColourClass) -> bool {
        let Some([red, green, blue]) = self.to_channels() else { return tint == ColourClass::None };
        match tint {
            ColourClass::None => false,
            // More green would make the colour orange, and more blue would make it magenta.
            ColourClass::Red => {
                red >= green.max(blue).saturating_add(MIN_CHANNEL_DIFFERENCE)
                    && green <= blue.saturating_add(MIN_CHANNEL_DIFFERENCE / 2)
            }
            ColourClass::Vivid => red.max(green).max(blue) - red.min(green).min(blue) >= MIN_CHANNEL_DIFFERENCE,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CellStyle {
    pub colour: CellColour,
    pub background: CellColour,
    pub is_bold: bool,
    pub is_dim: bool,
    pub is_inverse: bool,
}

impl CellStyle {
    /// Whether the text is dim or mid-grey, unlike the text of a reply in a dark or a light theme.
    pub fn is_muted(&self) -> bool {
        self.is_dim
            || match self.colour {
                CellColour::Default => false,
                CellColour::Indexed(index) => matches!(index, 8 | 240..=249),
                CellColour::Rgb([red, ..]) => self.colour.is_grey() && (88..=178).contains(&red),
            }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ScreenLine<'a> {
    /// The text of the line, without leading or trailing whitespace.
    pub text: &'a str,
    pub indent: usize,
    /// The byte offset of `text` in the canvas.
    pub offset: usize,
}

impl<'a> ScreenLine<'a> {
    pub fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    /// Whether the line has text in the first column.
    pub fn is_unindented(&self) -> bool {
        self.indent == 0 && !self.is_blank()
    }

    /// Whether the line has more than borders.
    pub fn has_content(&self) -> bool {
        self.text.contains(|character: char| !character.is_whitespace() && !is_border(character))
    }

    /// Returns the line without the vertical borders at its ends.
    pub fn strip_borders(&self) -> ScreenLine<'a> {
        let is_edge = |character: char| matches!(character, '│' | '┃' | '║') || character.is_whitespace();
        let rest = self.skip_bytes(self.text.len() - self.text.trim_start_matches(is_edge).len());
        ScreenLine { text: rest.text.trim_end_matches(is_edge), ..rest }
    }

    fn skip_bytes(&self, length: usize) -> ScreenLine<'a> {
        let (skipped, text) = self.text.split_at(length);
        ScreenLine { text, indent: self.indent + skipped.width(), offset: self.offset + length }
    }

    /// Returns the part of the line from `column` on.
    pub fn skip_to_column(&self, column: usize) -> ScreenLine<'a> {
        let rest = self.text[self.truncate_at_column(column).text.len()..].trim_start();
        self.skip_bytes(self.text.len() - rest.len())
    }

    pub fn count_columns(&self) -> usize {
        self.indent + self.text.chars().count()
    }

    /// Whether the line reaches the right edge of a pane of `width` columns. A space in the last column is not
    /// captured.
    pub fn fills_width(&self, width: usize) -> bool {
        self.count_columns() + 1 >= width
    }

    /// Returns the part of the line before `column`.
    pub fn truncate_at_column(&self, column: usize) -> ScreenLine<'a> {
        let mut end_column = self.indent;
        let is_beyond = |character: char| {
            end_column += character.width().unwrap_or_default();
            end_column > column
        };
        ScreenLine { text: self.text[..self.text.find(is_beyond).unwrap_or(self.text.len())].trim_end(), ..*self }
    }

    /// Returns the rest of the line, if it starts with one of `markers` as a separate token.
    pub fn strip_marker(&self, markers: &[String]) -> Option<ScreenLine<'a>> {
        let rest = markers.iter().find_map(|marker| self.text.strip_prefix(marker.trim_ascii_end()))?;
        let text = rest.trim_start();
        let skipped = &self.text[..self.text.len() - text.len()];
        let line =
            ScreenLine { text, indent: self.indent + skipped.chars().count(), offset: self.offset + skipped.len() };
        (rest.is_empty() || text.len() < rest.len()).then_some(line)
    }
}

/// Returns the width of the longest of `lines`, which is the pane's width if the terminal has wrapped any of them.
pub fn estimate_pane_width(lines: &[ScreenLine]) -> usize {
    const MIN_PANE_WIDTH: usize = 40;
    lines.iter().map(ScreenLine::count_columns).fold(MIN_PANE_WIDTH, usize::max)
}

pub struct ScreenCanvas {
    text: String,
    /// Each style, with the byte offset from which it applies.
    styles: Vec<(usize, CellStyle)>,
}

impl ScreenCanvas {
    pub fn new(ansi: &str) -> ScreenCanvas {
        let mut canvas = ScreenCanvas { text: String::with_capacity(ansi.len()), styles: Vec::with_capacity(64) };
        let mut parser = Parser::<DefaultCharAccumulator>::new();
        let mut tracker = StyleTracker::default();
        let mut rest = ansi;
        // Text is copied in slices. Only escape sequences go through the parser, which processes one byte at a time.
        while let Some(escape) = memchr::memchr(0x1b, rest.as_bytes()) {
            canvas.text.push_str(&rest[..escape]);
            let last = rest[escape..].bytes().position(|byte| {
                parser.advance(&mut tracker, byte);
                std::mem::take(&mut tracker.has_sequence_ended)
            });
            rest = last.and_then(|last| rest.get(escape + last + 1..)).unwrap_or_default();
            canvas.styles.push((canvas.text.len(), tracker.style));
        }
        canvas.text.push_str(rest);
        canvas
    }

    /// Replaces the character at each of the ascending byte `offsets` with a space.
    pub fn erase_characters(&mut self, offsets: &[usize]) {
        for &offset in offsets.iter().rev() {
            let end = self.text.ceil_char_boundary(offset + 1);
            self.text.replace_range(offset..end, " ");
            for (start, _) in self.styles.iter_mut().rev().take_while(|(start, _)| *start > offset) {
                *start -= end - offset - 1;
            }
        }
    }

    pub fn split_lines(&self) -> Vec<ScreenLine<'_>> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', self.text.as_bytes()).chain([self.text.len()]);
        ends.map(|end| {
            let untrimmed = self.text[start..end].trim_end();
            let text = untrimmed.trim_ascii_start();
            let indent = untrimmed.len() - text.len();
            let offset = start + indent;
            start = end + 1;
            ScreenLine { text, indent, offset }
        })
        .collect()
    }

    pub fn get_style(&self, offset: usize) -> CellStyle {
        let change_count = self.styles.partition_point(|(start, _)| *start <= offset);
        self.styles[..change_count].last().map(|(_, style)| *style).unwrap_or_default()
    }

    pub fn is_plain(&self) -> bool {
        self.styles.is_empty()
    }
}

#[derive(Default)]
struct StyleTracker {
    style: CellStyle,
    has_sequence_ended: bool,
}

impl Perform for StyleTracker {
    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        self.has_sequence_ended = true;
        let mut codes = params.iter().filter(|_| action == b'm').map(|param| (param[0], param.len()));
        while let Some((code, part_count)) = codes.next() {
            let style = &mut self.style;
            match code {
                0 => *style = CellStyle::default(),
                1 => style.is_bold = true,
                2 => style.is_dim = true,
                22 => {
                    style.is_bold = false;
                    style.is_dim = false;
                }
                7 | 27 => style.is_inverse = code == 7,
                30..=37 => style.colour = CellColour::Indexed(code - 30),
                90..=97 => style.colour = CellColour::Indexed(code - 82),
                40..=47 => style.background = CellColour::Indexed(code - 40),
                100..=107 => style.background = CellColour::Indexed(code - 92),
                49 => style.background = CellColour::Default,
                39 => style.colour = CellColour::Default,
                38 | 48 | 58 if part_count == 1 => {
                    let mut next_code = || codes.next().map_or(0, |(code, _)| code);
                    let colour = if next_code() == 2 {
                        CellColour::Rgb([next_code(), next_code(), next_code()])
                    } else {
                        CellColour::Indexed(next_code())
                    };
                    match code {
                        38 => style.colour = colour,
                        48 => style.background = colour,
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], bell_terminated: bool) {
        self.has_sequence_ended = bell_terminated;
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.has_sequence_ended = true;
    }
}
