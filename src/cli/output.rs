//! Terminal output. Observed text passes through `sanitize_line`, so that it cannot inject escape sequences.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use console::{Alignment, measure_text_width, pad_str};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::in_process::{OutputStream, is_output_captured, select_writer};
use crate::audit::AuditKind;
use crate::facts::{SignedDuration, Time, format_count, parse_duration};
use crate::rules::RuleDiagnostic;

/// The exit status for invalid rules, a failed test or a veto.
pub const EXIT_REFUSED: u8 = 1;
/// The exit status for a usage error or a runtime error.
pub const EXIT_ERROR: u8 = 2;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const SUCCESS: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const ERROR: Style = AnsiColor::Red.on_default();
pub const ACTIVE: Style = AnsiColor::Cyan.on_default();
pub const PLAIN: Style = Style::new();

pub const NO_SESSIONS_MESSAGE: &str =
    "No agent is running in tmux. `genesis check --example` shows what genesis does when one stalls.";

/// Returns a buffered stdout that strips colours unless it is a terminal with colour enabled.
pub fn lock_stdout() -> impl Write {
    BufWriter::new(select_writer(OutputStream::Stdout, || Box::new(anstream::stdout().lock())))
}

/// Returns an unbuffered stdout that passes escape sequences through.
fn lock_raw_stdout() -> impl Write {
    select_writer(OutputStream::Stdout, || Box::new(io::stdout().lock()))
}

pub fn print_text(text: &str) -> Result<()> {
    let mut stdout = lock_stdout();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(lock_raw_stdout(), "{}", serde_json::to_string(value)?)?)
}

pub fn print_error(message: &str) {
    print_to_stderr(&format_error(message));
}

/// Like `print_error`, but wraps the message to the terminal's width.
pub fn print_wrapped_error(message: &str) {
    print_wrapped_to_stderr(&format_error(message));
}

fn format_error(message: &str) -> String {
    format!("{} {}", apply_style(ERROR.bold(), "genesis:"), sanitize_line(message))
}

fn print_wrapped_to_stderr(line: &str) {
    match query_window_size(io::stderr()) {
        Some((columns, _)) => print_to_stderr(super::width::wrap_text(line, columns, 2).trim_end()),
        None => print_to_stderr(line),
    }
}

pub fn print_waiting_notice() {
    print_to_stderr("Waiting for a running job…");
}

/// Prints `text` and a newline. Unlike `eprintln!`, it does not panic if stderr is closed.
fn print_to_stderr(text: &str) {
    let mut stderr = select_writer(OutputStream::Stderr, || Box::new(anstream::stderr()));
    if let Err(error) = writeln!(stderr, "{text}") {
        tracing::debug!("cannot write to stderr: {error}");
    }
}

/// Writes `text` to stdout without stripping its escape sequences.
pub fn print_raw(text: &str) -> Result<()> {
    let mut stdout = lock_raw_stdout();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// Strips the colours from `text` unless stdout has colour enabled. For text that is passed to `print_raw`.
pub fn apply_colour_choice(text: &str) -> String {
    let is_colour_enabled = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    if is_colour_enabled { text.to_owned() } else { strip_styles(text) }
}

pub fn strip_styles(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// Returns the column and row counts of stdout, or `None` if it is not a terminal.
pub fn get_terminal_size() -> Option<(usize, usize)> {
    query_window_size(io::stdout())
}

fn query_window_size(stream: impl AsFd) -> Option<(usize, usize)> {
    if is_output_captured() {
        return None;
    }
    let size = rustix::termios::tcgetwinsize(stream).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

pub fn print_rule_errors(diagnostics: &[RuleDiagnostic]) {
    print_diagnostics(diagnostics, "error");
}

pub fn print_diagnostics(diagnostics: &[RuleDiagnostic], noun: &str) {
    let max_width = query_window_size(io::stderr()).map(|(columns, _)| columns);
    for diagnostic in diagnostics {
        print_to_stderr(&diagnostic.render_report(max_width));
    }
    print_wrapped_to_stderr(&format!("The rule files have {}.", format_count(diagnostics.len(), noun)));
}

/// Replaces each whitespace character with a space, and each other control character with U+FFFD.
pub fn sanitize_line(text: impl Display) -> String {
    text.to_string()
        .chars()
        .map(|c| {
            if c.is_whitespace() {
                ' '
            } else if c.is_control() {
                '\u{fffd}'
            } else {
                c
            }
        })
        .collect()
}

pub fn apply_style(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", sanitize_line(text))
}

/// Formats `rows` with aligned columns.
pub fn format_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = rows.into_iter().collect();
    // The last cell of a row does not count towards its column's width, because no cell follows it.
    let measure_column = |column: usize| {
        rows.iter().filter(|row| column + 1 < row.len()).map(|row| measure_text_width(row[column].as_str())).max()
    };
    let widths: Vec<usize> = (0..).map_while(measure_column).chain([0]).collect();
    let pad_cell = |(cell, width): (&String, &usize)| pad_str(cell, width + 2, Alignment::Left, None).into_owned();
    rows.iter()
        .map(|row| row.iter().zip(&widths).map(pad_cell).collect::<String>().trim_end().to_owned() + "\n")
        .collect()
}

pub fn format_headings(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|title| apply_style(DIM, title)).collect()
}

pub fn to_local_time(time: Time) -> DateTime {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(crate::os::get_local_time_zone);
    ZONE.to_datetime(time)
}

/// Formats `time` in the local time zone, with the date unless it is today.
#[allow(clippy::disallowed_methods, reason = "the reader's own date decides whether the date is shown")]
pub fn format_time(time: Time) -> String {
    let [local, now] = [time, Time::now()].map(to_local_time);
    local.strftime(if local.date() == now.date() { "%H:%M:%S" } else { "%b %e %H:%M:%S" }).to_string()
}

pub fn get_audit_style(kind: AuditKind) -> Style {
    use AuditKind::*;
    match kind {
        Recovered | SessionRecovery => SUCCESS,
        Acted | DryRun => ACTIVE,
        Failed | GaveUp | Escalated | Fault => ERROR,
        Detected | Confirmed | Parked | RateLimited => WARNING,
        FalseAlarm | Withdrawn | Ended | Resolved | Promoted | Demoted | Paused | Resumed | Muted | Sent
        | Suppressed => DIM,
    }
}

/// Parses a duration argument, as a clap value parser.
pub fn parse_duration_argument(text: &str) -> Result<SignedDuration, &'static str> {
    parse_duration(text).ok_or("write a duration such as 45s, 10m, 1h30m or 2d")
}
