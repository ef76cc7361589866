//! The source lines that a diagnostic quotes, limited in size and without control characters.

use std::ops::Range;

use console::{measure_text_width, truncate_str};
use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

/// A longer source line is not quoted, because it would obscure the message.
const MAX_LINE_BYTES: usize = 400;
const MAX_LINE_COUNT: usize = 8;

/// Whole source lines, split at the start and the end of the highlighted span.
#[derive(Clone, Debug)]
pub(super) struct SourceSnippet {
    prefix: String,
    highlight: String,
    suffix: String,
}

impl SourceSnippet {
    /// Extracts the lines of `text` that `span` covers, up to `MAX_LINE_COUNT` or the first that exceeds
    /// `MAX_LINE_BYTES`. Returns `None` if the first line does.
    pub fn extract(text: &str, span: Range<usize>) -> Option<SourceSnippet> {
        let span_start = text.floor_char_boundary(span.start);
        let start = text[..span_start].rfind('\n').map_or(0, |newline| newline + 1);
        let mut end = None;
        let mut line_start = start;
        for line in text[start..].split('\n').take(MAX_LINE_COUNT).take_while(|line| line.len() <= MAX_LINE_BYTES) {
            end = Some(line_start + line.len());
            line_start += line.len() + 1;
            if line_start >= span.end {
                break;
            }
        }
        let end = end?;
        let span_end = text.ceil_char_boundary(span.end).clamp(span_start, end);
        Some(SourceSnippet {
            prefix: sanitize_text(&text[start..span_start]),
            highlight: sanitize_text(&text[span_start..span_end]),
            suffix: sanitize_text(&text[span_end..end]),
        })
    }

    /// Elides the ends of a single line that is wider than `max_width`, because the terminal would otherwise wrap it
    /// away from its underline. The start of the highlight stays visible.
    pub fn truncate_to_width(&mut self, max_width: usize) {
        let highlight_width = measure_text_width(&self.highlight);
        let total_width = measure_text_width(&self.prefix) + highlight_width + measure_text_width(&self.suffix);
        if total_width <= max_width || self.highlight.contains('\n') {
            return;
        }
        // One column is reserved for the ellipsis of the suffix.
        let max_width = max_width.saturating_sub(1);
        let max_prefix_width = max_width.saturating_sub(highlight_width).max(max_width / 3);
        self.prefix = truncate_start(&self.prefix, max_prefix_width);
        let remaining_width = max_width.saturating_sub(measure_text_width(&self.prefix));
        if highlight_width > remaining_width {
            self.highlight = truncate_end(&self.highlight, remaining_width);
            self.suffix.clear();
        } else {
            self.suffix = truncate_end(&self.suffix, remaining_width - highlight_width + 1);
        }
    }

    /// Returns the snippet as miette's source code for `file`, where the highlight is at `line` and `column`.
    pub fn to_source_code(&self, file: String, line: usize, column: usize) -> SnippetSourceCode {
        SnippetSourceCode {
            file,
            line_index: line - 1,
            column_index: column - 1,
            // Without the newline, miette omits an empty span at the end of the line.
            text: format!("{}{}{}\n", self.prefix, self.highlight, self.suffix),
            highlight_span: (self.prefix.len(), self.highlight.len()).into(),
        }
    }
}

/// A snippet with its position in the file. miette's own source types need the whole file, quote adjacent lines of any
/// length, and count columns in bytes.
#[derive(Debug)]
pub(super) struct SnippetSourceCode {
    file: String,
    line_index: usize,
    column_index: usize,
    text: String,
    pub highlight_span: SourceSpan,
}

impl SourceCode for SnippetSourceCode {
    /// Returns the whole snippet, because the only span that miette requests is `highlight_span`.
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        Ok(Box::new(MietteSpanContents::new_named(
            self.file.clone(),
            self.text.as_bytes(),
            (0, self.text.len()).into(),
            self.line_index,
            self.column_index,
            self.text.lines().count(),
        )))
    }
}

/// Replaces the end of `text` with `…` if it is wider than `max_width`.
pub(super) fn truncate_end(text: &str, max_width: usize) -> String {
    if measure_text_width(text) <= max_width { text.into() } else { truncate_str(text, max_width, "…").into() }
}

/// Replaces the start of `text`, which must have no escape sequence, with `…` if it is wider than `max_width`.
pub(super) fn truncate_start(text: &str, max_width: usize) -> String {
    let reverse = |text: &str| text.chars().rev().collect::<String>();
    reverse(&truncate_end(&reverse(text), max_width))
}

/// Expands tabs, and replaces bidirectional overrides and control characters other than newlines with U+FFFD.
pub(super) fn sanitize_text(text: &str) -> String {
    let is_unsafe = |character: char| {
        (character.is_control() && character != '\n')
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace('\t', "    ").replace(is_unsafe, "\u{fffd}")
}
