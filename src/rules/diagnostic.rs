//! Errors and warnings in rule files, with their source locations.

use std::fmt::Display;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, Severity};
use schemars::JsonSchema;
use serde::Serialize;

use super::SourceMap;
use super::snippet::{SnippetSourceCode, SourceSnippet, sanitize_text, truncate_end, truncate_start};
use crate::expr::SourceError;

pub(super) const MAX_DIAGNOSTICS: usize = 50;
/// The maximum length of a rendered message or fix, which can quote a value of any length.
const MAX_MESSAGE_CHARS: usize = 1000;
/// The maximum length of the message for a source line that is too long to quote.
const MAX_UNQUOTED_MESSAGE_CHARS: usize = 200;
/// The width of miette's gutter without the line number.
const GUTTER_WIDTH: usize = 4;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RuleDiagnostic {
    pub code: &'static str,
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub cause: String,
    pub fix: Option<String>,
    #[serde(skip)]
    is_warning: bool,
    #[serde(skip)]
    snippet: Option<SourceSnippet>,
}

impl RuleDiagnostic {
    /// Creates the diagnostic for a file or directory that cannot be read.
    pub fn from_read_error(file: String, cause: impl Display, fix: &str) -> Self {
        let cause = format!("cannot read {file}: {cause}");
        RuleDiagnostic {
            code: "unreadable",
            file,
            line: 1,
            column: 1,
            cause,
            fix: Some(fix.into()),
            is_warning: false,
            snippet: None,
        }
    }

    pub(super) fn locate_all(sources: &SourceMap, mut errors: Vec<SourceError>) -> Vec<RuleDiagnostic> {
        errors.sort_by_key(|error| error.span.start);
        errors.dedup();
        errors.into_iter().take(MAX_DIAGNOSTICS).map(|error| RuleDiagnostic::locate(sources, error)).collect()
    }

    fn locate(sources: &SourceMap, SourceError { code, span, mut message, help }: SourceError) -> RuleDiagnostic {
        let (file, span) = sources.locate_span(&span);
        let before = file.text.get(..span.start).unwrap_or_default();
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = before.matches('\n').count() + 1;
        let column = before[line_start..].chars().count() + 1;
        let snippet = SourceSnippet::extract(&file.text, span);
        if snippet.is_none() {
            let truncated: String = message.chars().take(MAX_UNQUOTED_MESSAGE_CHARS).collect();
            message = format!("{}:{line}:{column}: {truncated}", file.name);
        }
        RuleDiagnostic {
            code,
            file: file.name.to_string(),
            line,
            column,
            cause: message,
            fix: help,
            is_warning: false,
            snippet,
        }
    }

    pub(super) fn into_warning(self) -> RuleDiagnostic {
        RuleDiagnostic { is_warning: true, ..self }
    }

    /// Formats the location and the cause as one line.
    pub fn format_summary(&self) -> String {
        match self.snippet {
            Some(_) => format!("{}:{}:{}: {}", self.file, self.line, self.column, self.cause),
            None => self.cause.clone(),
        }
    }

    /// Renders the diagnostic in colour, with its source lines and suggested fix. `max_width` is the terminal's width,
    /// or `None` for a pipe or a file, in which nothing is wrapped.
    pub fn render_report(&self, max_width: Option<usize>) -> String {
        let (severity, label) =
            if self.is_warning { (Severity::Warning, "warning") } else { (Severity::Error, "error") };
        let mut diagnostic = MietteDiagnostic::new(sanitize_message(&self.cause))
            .with_code(format!("{label}[{}]", self.code))
            .with_severity(severity);
        diagnostic.help = self.fix.as_deref().map(sanitize_message);
        let report = match self.build_source_code(max_width) {
            Some(source) => miette::Report::new(diagnostic.with_label(LabeledSpan::underline(source.highlight_span)))
                .with_source_code(source),
            None => miette::Report::new(diagnostic),
        };

        // Only a word that is longer than a line is split, so that paths and rule ids can be copied.
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode())
            .with_wrap_lines(max_width.is_some())
            .with_width(max_width.unwrap_or_default())
            .with_break_words(true)
            .with_word_separator(textwrap::WordSeparator::AsciiSpace)
            .with_word_splitter(textwrap::WordSplitter::NoHyphenation);
        let mut text = String::new();
        handler
            .render_report(&mut text, report.as_ref())
            .expect("neither reading the snippet nor writing to a `String` can fail");
        // miette wraps neither the source lines of a multi-line span nor its own frame.
        let Some(max_width) = max_width else { return text };
        text.lines().map(|line| truncate_end(line, max_width) + "\n").collect()
    }

    fn build_source_code(&self, max_width: Option<usize>) -> Option<SnippetSourceCode> {
        let mut snippet = self.snippet.clone()?;
        let mut file = sanitize_text(&self.file).replace('\n', " ");
        if let Some(max_width) = max_width {
            let source_width = max_width.saturating_sub(GUTTER_WIDTH + self.line.to_string().len());
            snippet.truncate_to_width(source_width);
            file =
                truncate_start(&file, source_width.saturating_sub(format!("[:{}:{}]", self.line, self.column).len()));
        }
        Some(snippet.to_source_code(file, self.line, self.column))
    }
}

fn sanitize_message(message: &str) -> String {
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((offset, _)) => sanitize_text(&message[..offset]) + "…",
        None => sanitize_text(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{RuleFile, Rules, ValidationLevel};

    fn load_first_error(text: &str) -> RuleDiagnostic {
        Rules::load(&[RuleFile::new("mine.toml", text)], ValidationLevel::Full).unwrap_err().remove(0)
    }

    fn render_plain(diagnostic: &RuleDiagnostic, max_width: Option<usize>) -> String {
        anstream::adapter::strip_str(&diagnostic.render_report(max_width)).to_string()
    }

    /// Returns the source text above the underline of a single-line `report` whose characters have width 1.
    fn extract_underlined_text(report: &str) -> String {
        let lines: Vec<&str> = report.lines().collect();
        let index = lines.iter().position(|line| line.trim_start().starts_with('·')).unwrap();
        let columns = lines[index - 1].chars().zip(lines[index].chars());
        columns.filter(|(_, marker)| *marker == '─').map(|(character, _)| character).collect()
    }

    #[test]
    fn column_counts_characters_and_underline_follows_tabs() {
        let report = render_plain(&load_first_error("[rule.wedge]\n\twhen = '\"éé\" == eror.class'"), None);
        assert!(report.contains("[mine.toml:2:18]"), "{report}");
        assert_eq!(extract_underlined_text(&report), "eror.class", "{report}");
    }

    #[test]
    fn control_characters_in_the_file_name_source_and_message_are_replaced() {
        for text in ["[rule.wedge]\n\"\\u001b[2J\\u009b\\u202e\" = 1", "x = \x1b[2J\r\u{9b}\u{202e}"] {
            let diagnostic = RuleDiagnostic { file: "\x1b[2J.toml".into(), ..load_first_error(text) };
            let report = diagnostic.render_report(None);
            assert!(!report.contains("\x1b[2J") && !report.contains(['\r', '\u{9b}', '\u{202e}']), "{report:?}");
            assert!(report.matches("\u{fffd}[2J").count() >= 2, "{report:?}");
        }
    }

    #[test]
    fn report_fits_the_terminal_and_is_not_wrapped_in_a_pipe() {
        let clauses = "true and ".repeat(15);
        let source_line = format!("when = '{clauses}eror.class and {clauses}true'");
        let mut diagnostic = load_first_error(&format!("[rule.wedge]\n{source_line}"));
        diagnostic.cause = "a long message ".repeat(10);
        for max_width in [30, 80, 120] {
            let report = render_plain(&diagnostic, Some(max_width));
            assert!(report.lines().all(|line| console::measure_text_width(line) <= max_width), "{report}");
            assert_eq!(extract_underlined_text(&report), "eror.class", "{report}");
        }
        let report = render_plain(&diagnostic, None);
        assert!(report.contains(&source_line) && report.contains(&diagnostic.cause), "{report}");
    }

    #[test]
    fn report_size_is_bounded_for_huge_lines_and_values() {
        let huge_line = "x".repeat(100_000);
        let many_lines = "x\n".repeat(50_000);
        for text in [
            format!("[rule.wedge]\nstage = '{huge_line}'"),
            format!("[rule.wedge]\nstage = \"\"\"\n{huge_line}\"\"\""),
            format!("[rule.wedge]\npriority = \"\"\"\n{many_lines}\"\"\""),
            format!("[rule.wedge] # {huge_line}\nstage = 'x'\n# {huge_line}"),
        ] {
            let report = render_plain(&load_first_error(&text), None);
            assert!(report.len() < 2000, "the report has {} bytes", report.len());
            assert!(report.contains("mine.toml:2:"), "{report}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_span_renders_at_any_width(
            text in "[a日é\t\n\r\x1b ]{0,40}",
            start in 0..60_usize,
            length in 0..60_usize,
            max_width in proptest::option::of(1..40_usize),
        ) {
            let snippet = SourceSnippet::extract(&text, start..start + length);
            let diagnostic = RuleDiagnostic { snippet, ..RuleDiagnostic::from_read_error("f".into(), &text, "y") };
            let report = render_plain(&diagnostic, max_width);
            let max_width = max_width.unwrap_or(usize::MAX);
            assert!(report.lines().all(|line| console::measure_text_width(line) <= max_width), "{report}");
            assert!(report.contains("[f:1:1]") || max_width < "   ╭─[f:1:1]".chars().count(), "{report}");
        }
    }
}
