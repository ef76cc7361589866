//! Measures, truncates and wraps styled text to the terminal's width.

use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};

/// The width of a pipe or a file, in which text is neither truncated nor wrapped.
pub const UNLIMITED: usize = usize::MAX;

/// The width that indentation leaves for the text of a continuation line.
const MIN_WRAPPED_TEXT_WIDTH: usize = 20;

pub fn get_output_width() -> usize {
    super::output::get_terminal_size().map_or(UNLIMITED, |(columns, _)| columns)
}

pub fn measure_text(text: &str) -> usize {
    console::measure_text_width(text)
}

pub fn truncate_text(text: &str, width: usize) -> String {
    if measure_text(text) <= width { text.into() } else { console::truncate_str(text, width, "…").into() }
}

/// Wraps `text` to `width`, indents every line but the first by `indent` spaces, and appends a newline.
pub fn wrap_text(text: &str, width: usize, indent: usize) -> String {
    if measure_text(text) <= width {
        return format!("{}\n", text.trim_end());
    }
    let indent = " ".repeat(indent.min(width.saturating_sub(MIN_WRAPPED_TEXT_WIDTH)));
    let options = Options::new(width)
        .subsequent_indent(&indent)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    // textwrap measures single characters, so it would miss the column that an emoji presentation selector adds.
    textwrap::fill(&text.replace('\u{fe0f}', ""), options) + "\n"
}

/// Wraps each line of `text` to the terminal's width. Continuation lines are indented by four more spaces than their
/// first line.
pub fn wrap_to_terminal(text: &str) -> String {
    let columns = get_output_width();
    text.lines().map(|line| wrap_text(line, columns, line.len() - line.trim_start().len() + 4)).collect()
}

/// Formats a table whose last column wraps within the column or, if that is too narrow, below its row.
pub fn format_wrapped_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    const MIN_LAST_COLUMN_WIDTH: usize = 30;
    let rows = Vec::from_iter(rows);
    let max_width = get_output_width();
    let last_cell_widths =
        Vec::from_iter(rows.iter().map(|row| row.last().map_or(0, |cell| measure_text(cell.trim_end()))));
    let wrap_row = |(line, last_cell_width): (&str, usize)| {
        let last_column_offset = measure_text(line).saturating_sub(last_cell_width);
        wrap_text(
            line,
            max_width,
            if max_width.saturating_sub(last_column_offset) < MIN_LAST_COLUMN_WIDTH {
                line.len() - line.trim_start().len() + 2
            } else {
                last_column_offset
            },
        )
    };
    super::output::format_table(rows).lines().zip(last_cell_widths).map(wrap_row).collect()
}

/// Replaces the directory of each absolute path in `text` with `…`, because a full path would fill several lines of a
/// narrow column.
pub fn strip_directories(text: &str) -> String {
    let shorten_path = |word: &str| match word.rsplit_once('/') {
        Some((directory, file)) if directory.len() > 1 && directory.starts_with('/') => format!("…/{file}"),
        _ => word.to_owned(),
    };
    text.split(' ').map(shorten_path).collect::<Vec<_>>().join(" ")
}

/// Strips the directories from the paths in `text` if the terminal is narrow. For the last column of a table.
pub fn shorten_paths_to_fit(text: &str) -> String {
    const MIN_WIDTH_FOR_FULL_PATHS: usize = 120;
    if get_output_width() < MIN_WIDTH_FOR_FULL_PATHS { strip_directories(text) } else { text.into() }
}
