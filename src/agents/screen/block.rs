//! Splits the conversation above the input box into blocks, such as a prompt, a reply or a tool result.

use super::canvas::{ScreenCanvas, ScreenLine, estimate_pane_width};
use super::styled::StyledBlocks;
use super::text::{contains_any, is_in_margin, starts_with_any};
use crate::rules::agent::{BlockKind, InputBoxShape, ScreenLayout};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputBlockKind {
    Prompt,
    /// A reply or a tool call.
    Reply,
    Notice,
    /// A tool result or a message that is attached to the block above.
    Result,
    /// The spinner, or the summary line that replaces it when the turn ends.
    Status,
    Task,
    /// A tool call that has a style of its own.
    Tool,
    /// Indented text with no marker: a further paragraph, a summary of tool calls, a hint.
    Indented,
    /// Any other text in the first column.
    Unrecognised,
}

pub struct OutputBlock<'a> {
    pub kind: OutputBlockKind,
    /// The first line, after its marker.
    pub head: ScreenLine<'a>,
    /// The first line, with its marker.
    pub first_row: ScreenLine<'a>,
    pub lines: &'a [ScreenLine<'a>],
}

/// Joins wrapped `rows` into one line. Clients break a word only if it is longer than a row.
pub fn unwrap_rows<'t>(rows: impl Iterator<Item = &'t str> + Clone) -> String {
    let count_chars = |text: &str| text.chars().count();
    let width = rows.clone().map(count_chars).max().unwrap_or(0);
    let mut text = String::from_iter(rows.clone().take(1));
    for (above, row) in rows.clone().zip(rows.skip(1)) {
        let word_length =
            above.rsplit(' ').next().map_or(0, count_chars) + row.split(' ').next().map_or(0, count_chars);
        if count_chars(above) < width || word_length <= width {
            text.push(' ');
        }
        text.push_str(row);
    }
    text
}

impl<'a> OutputBlock<'a> {
    /// Returns the rows of the block, without the marker.
    pub fn iter_rows(&self) -> impl Iterator<Item = &ScreenLine<'a>> + Clone {
        [&self.head].into_iter().chain(&self.lines[1..])
    }

    pub fn has_marker(&self) -> bool {
        self.first_row.offset != self.head.offset
    }

    pub fn to_unwrapped_text(&self) -> String {
        unwrap_rows(self.iter_rows().map(|row| row.text))
    }

    pub fn is_turn_summary(&self) -> bool {
        self.kind == OutputBlockKind::Status && is_turn_summary(self.head.text)
    }
}

/// Whether the text of a `status` row has the form `Worked for 12s`.
pub fn is_turn_summary(status: &str) -> bool {
    let first = status.split('·').next().unwrap_or_default();
    let is_time = |text: &str| text.trim_start_matches('<').starts_with(|character: char| character.is_ascii_digit());
    let has_duration = first.split_once(" for ").is_some_and(|(_, time)| is_time(time));
    has_duration && !first.contains(['…', '('])
}

/// Whether `line` is the summary of a finished turn.
pub fn is_summary_row(layout: &ScreenLayout, line: &ScreenLine) -> bool {
    let status = line.strip_marker(&layout.spinner).filter(|_| line.is_unindented());
    status.is_some_and(|status| is_turn_summary(status.text) && line.strip_marker(&layout.reply).is_none())
        || (line.indent <= 2 && starts_with_any(line.text, &layout.summaries))
}

/// Whether `line` starts with the marker of a prompt, a reply, a notice or the spinner.
pub fn is_output_row(layout: &ScreenLayout, line: &ScreenLine) -> bool {
    let has_marker = |markers: &[String]| line.strip_marker(markers).is_some();
    if layout.blocks.is_empty() {
        let markers = [&layout.prompt, &layout.reply, &layout.notice, &layout.spinner];
        is_in_margin(layout, line) && markers.iter().any(|markers| has_marker(markers))
    } else {
        let mut styles = layout.blocks.iter().filter(|style| !style.is_bar);
        styles.any(|style| line.indent == layout.margin + style.indent && has_marker(&style.marks))
    }
}

/// Splits `lines` into blocks by the markers at the start of each line.
pub fn split_by_marker<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    lines: &'a [ScreenLine<'a>],
) -> Vec<OutputBlock<'a>> {
    let mut blocks: Vec<OutputBlock> = Vec::new();
    let mut start = 0;
    let width = (layout.shape == InputBoxShape::Line).then(|| estimate_pane_width(lines));
    for (row, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_blank()) {
        let (kind, head) = classify_line(layout, canvas, line);
        let continues = |block: &OutputBlock| match (kind, width) {
            (OutputBlockKind::Indented, _) => true,
            (OutputBlockKind::Reply, Some(width)) => {
                block.kind == OutputBlockKind::Reply || lines[row - 1].fills_width(width)
            }
            _ => block.kind == OutputBlockKind::Notice && layout.notices_wrap_flush,
        };
        match blocks.last_mut() {
            Some(block) if start + block.lines.len() == row && continues(block) => {
                block.lines = &lines[start..=row];
            }
            _ => {
                start = row;
                blocks.push(OutputBlock { kind, head, first_row: *line, lines: &lines[row..=row] });
            }
        }
    }
    blocks
}

/// Converts the blocks of a client whose table describes them by style, and removes their outer blank lines.
pub fn convert_styled_blocks<'a>(styled: &'a StyledBlocks<'a>) -> Vec<OutputBlock<'a>> {
    let build_block = |(kind, rows): &(Option<BlockKind>, std::ops::Range<usize>)| {
        let lines = &styled.lines[rows.clone()];
        let first = lines.iter().position(|line| !line.is_blank())?;
        let lines = &lines[first..=lines.iter().rposition(|line| !line.is_blank())?];
        let kind = match kind {
            Some(BlockKind::Prompt) => OutputBlockKind::Prompt,
            Some(BlockKind::Reply) => OutputBlockKind::Reply,
            Some(BlockKind::Error) => OutputBlockKind::Notice,
            Some(BlockKind::Status) => OutputBlockKind::Status,
            Some(BlockKind::Hint | BlockKind::More) => OutputBlockKind::Indented,
            Some(BlockKind::Tool) => OutputBlockKind::Tool,
            None => OutputBlockKind::Unrecognised,
        };
        Some(OutputBlock { kind, head: lines[0], first_row: styled.marked_lines[rows.start + first], lines })
    };
    styled.blocks.iter().filter_map(build_block).collect()
}

fn classify_line<'a>(
    layout: &ScreenLayout,
    canvas: &ScreenCanvas,
    line: &ScreenLine<'a>,
) -> (OutputBlockKind, ScreenLine<'a>) {
    if starts_with_any(line.text, &layout.hints) {
        let error = layout.extract_error(line.text).filter(|_| line.is_unindented());
        return error.map_or((OutputBlockKind::Indented, *line), |text| {
            (OutputBlockKind::Notice, ScreenLine { text, ..*line })
        });
    }
    if line.indent <= 2 && starts_with_any(line.text, &layout.summaries) {
        return (OutputBlockKind::Status, *line);
    }
    let (kind, head) = classify_by_marker(layout, line);
    let kind = match kind {
        // If a reply and the spinner share a marker, the reply's marker is dim.
        OutputBlockKind::Reply
            if line.strip_marker(&layout.spinner).is_some() && !canvas.get_style(line.offset).is_dim =>
        {
            if contains_any(head.text, &layout.busy) || head.text.ends_with('…') {
                OutputBlockKind::Status
            } else {
                kind
            }
        }
        // A client without a marker for errors or replies writes them unindented.
        OutputBlockKind::Unrecognised if layout.notice.is_empty() && starts_with_any(line.text, &layout.errors) => {
            OutputBlockKind::Notice
        }
        OutputBlockKind::Unrecognised if layout.reply.is_empty() && contains_any(line.text, &layout.busy) => {
            OutputBlockKind::Unrecognised
        }
        OutputBlockKind::Unrecognised if layout.reply.is_empty() => OutputBlockKind::Reply,
        _ => kind,
    };
    (kind, head)
}

/// Classifies `line` by its marker. Only the client draws in the first column, because it indents all quoted text.
fn classify_by_marker<'a>(layout: &ScreenLayout, line: &ScreenLine<'a>) -> (OutputBlockKind, ScreenLine<'a>) {
    let (markers, default_kind): (&[(OutputBlockKind, &[String])], OutputBlockKind) = match line.indent {
        0 => (
            &[
                (OutputBlockKind::Prompt, &layout.prompt),
                (OutputBlockKind::Reply, &layout.reply),
                (OutputBlockKind::Notice, &layout.notice),
                (OutputBlockKind::Status, &layout.spinner),
            ],
            OutputBlockKind::Unrecognised,
        ),
        1 if layout.shape == InputBoxShape::Panel => {
            (&[(OutputBlockKind::Prompt, &layout.prompt)], OutputBlockKind::Indented)
        }
        1..=2 => (
            &[
                (OutputBlockKind::Result, &layout.result),
                (OutputBlockKind::Task, &layout.open_task),
                (OutputBlockKind::Task, &layout.done_task),
            ],
            OutputBlockKind::Indented,
        ),
        _ => (&[], OutputBlockKind::Indented),
    };
    markers
        .iter()
        .find_map(|(kind, markers)| Some((*kind, line.strip_marker(markers)?)))
        .unwrap_or((default_kind, *line))
}
