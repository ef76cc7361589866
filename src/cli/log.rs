//! `genesis log`: prints the audit log.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::incident_log::IncidentFormatter;
use super::output::{self, BOLD, DIM, apply_style, sanitize_line};
use super::width;
use crate::audit::{AuditKind, AuditRow};
use crate::database::{AuditFilter, Database};
use crate::driver::{LoadedRules, Paths};
use crate::facts::{RuleId, SignedDuration};

const DEFAULT_ROW_COUNT: u32 = 50;
/// The number of audit rows to read for each line of the incident log, which omits routine rows.
const AUDIT_ROWS_PER_LINE: u32 = 100;
/// Below this terminal width, rows are printed without seconds, column alignment and the directories of paths.
const MIN_ALIGNED_WIDTH: usize = 72;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct LogArgs {
    /// Keep printing new rows
    #[arg(short, long)]
    follow: bool,
    /// Show every row of the audit log, routine ones too. --rule, --kind and --json imply it.
    #[arg(short, long)]
    all: bool,
    /// Only the latest N rows [default: 50, or all with --json or --since]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u32>,
    /// Only rows within this duration of now, such as 10h
    #[arg(long, value_name = "DURATION", value_parser = super::output::parse_duration_argument)]
    since: Option<SignedDuration>,
    /// Only this session's rows
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only this rule's rows
    #[arg(long, value_name = "ID")]
    rule: Option<RuleId>,
    /// Only rows of this kind
    #[arg(long, value_parser = PossibleValuesParser::new(AuditKind::VARIANTS).try_map(|kind| kind.parse::<AuditKind>()))]
    kind: Option<AuditKind>,
    /// One JSON object per line, oldest first
    #[arg(long)]
    json: bool,
    /// For `up`: lines to print before the log
    #[arg(long, hide = true, value_name = "TEXT")]
    opening: Option<String>,
}

pub fn run(paths: &Paths, args: &LogArgs) -> Result<u8> {
    let mut max_rows = args.last.or((!args.json && args.since.is_none()).then_some(DEFAULT_ROW_COUNT));
    let is_incident_log = !(args.all || args.json || args.rule.is_some() || args.kind.is_some());
    let mut filter = AuditFilter {
        after_seq: 0,
        since: args.since.map(|since| paths.system.clock.now() - since),
        session: args.session.clone(),
        rule: args.rule.clone(),
        kind: args.kind,
        max_count: max_rows
            .map(|row_count| if is_incident_log { row_count.saturating_mul(AUDIT_ROWS_PER_LINE) } else { row_count }),
    };
    let loaded = is_incident_log
        .then(|| LoadedRules::load(paths, &Database::open_read_only(&paths.state_directory)?))
        .transpose()?;
    let mut stdout = output::lock_stdout();
    let mut formatter = IncidentFormatter::default();
    for line in args.opening.iter().flat_map(|text| text.lines()) {
        stdout.write_all(width::wrap_text(&sanitize_line(line), width::get_output_width(), 2).as_bytes())?;
    }
    loop {
        // The database is reopened on each iteration, because it may not exist yet.
        let database = Database::open_read_only(&paths.state_directory)?;
        let mut latest_sequence = database.get_last_seq()?;
        // A recreated database restarts its sequence numbers.
        if latest_sequence < filter.after_seq {
            filter.after_seq = 0;
        }
        let mut row_count = 0;
        let mut incident_rows = Vec::new();
        database.for_each_audit_row(&filter, |record| {
            latest_sequence = latest_sequence.max(record.seq);
            row_count += 1;
            match &loaded {
                Some(loaded) => incident_rows.extend(formatter.format_row(&loaded.rules, record.row)),
                None if args.json => writeln!(stdout, "{}", serde_json::to_string(&record)?)?,
                None => stdout.write_all(format_row(&record.row).as_bytes())?,
            }
            Ok(())
        })?;
        let omitted_count = max_rows.map_or(0, |max_rows| incident_rows.len().saturating_sub(max_rows as usize));
        incident_rows.drain(..omitted_count);
        let note = match row_count {
            _ if args.json || args.follow => None,
            0 => Some(if is_incident_log && args.since.is_none() {
                "Nothing has happened yet."
            } else {
                "The audit log has no such rows."
            }),
            _ if is_incident_log && incident_rows.is_empty() => {
                Some("Nothing has needed a step. `genesis log --all` shows the routine.")
            }
            _ if args.last.is_none() && (omitted_count > 0 || filter.max_count == Some(row_count)) => {
                Some("These are the latest. `genesis log --since 1d` goes further back.")
            }
            _ => None,
        };
        stdout.write_all(align_rows(incident_rows).as_bytes())?;
        if let Some(note) = note {
            stdout.write_all(width::wrap_to_terminal(&apply_style(DIM, note)).as_bytes())?;
        }
        stdout.flush()?;
        if !args.follow {
            return Ok(0);
        }
        drop(database);
        filter.after_seq = latest_sequence;
        filter.max_count = None;
        max_rows = None;
        paths.system.clock.sleep(FOLLOW_INTERVAL);
    }
}

fn align_rows(rows: Vec<Vec<String>>) -> String {
    /// A fixed minimum, so that rows which `--follow` prints separately are also aligned.
    const MIN_LABEL_WIDTH: usize = 15;
    let max_width = width::get_output_width();
    if max_width < MIN_ALIGNED_WIDTH {
        return rows.iter().map(|row| width::wrap_text(&row.join(" "), max_width, 2)).collect();
    }
    width::format_wrapped_table(rows.into_iter().map(|mut row| {
        let padding = MIN_LABEL_WIDTH.saturating_sub(width::measure_text(&row[2]));
        row[2] += &" ".repeat(padding);
        row
    }))
}

/// Formats `row` as one line, which wraps with a hanging indent if the terminal is too narrow.
pub fn format_row(row: &AuditRow) -> String {
    format_row_to_width(row, width::get_output_width())
}

fn format_row_to_width(row: &AuditRow, max_width: usize) -> String {
    let is_narrow = max_width < MIN_ALIGNED_WIDTH;
    let time = output::format_time(row.ts);
    let kind = row.kind.to_string();
    let (time, kind) = match time.rsplit_once(':').filter(|_| is_narrow) {
        Some((without_seconds, _)) => (without_seconds, kind),
        None => (time.as_str(), format!("{kind:12}")),
    };
    let subject = [
        row.session.as_ref().map(|session| apply_style(BOLD, session)),
        row.rule.as_ref().map(sanitize_line),
        row.action.as_ref().map(sanitize_line),
    ];
    let subject: String = subject.into_iter().flatten().map(|field| field + " ").collect();
    let prefix = format!("{} {} ", apply_style(DIM, time), apply_style(output::get_audit_style(row.kind), kind));
    let indent = if is_narrow { 2 } else { width::measure_text(&prefix) };
    let detail = if is_narrow { width::strip_directories(&row.detail) } else { row.detail.clone() };
    width::wrap_text(&format!("{prefix}{subject}{}", apply_style(DIM, detail)), max_width, indent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_wraps_with_a_hanging_indent_on_a_terminal_but_not_in_a_pipe() {
        let detail = "Started a new conversation with the handoff of the one that failed on every request.";
        let row =
            AuditRow { session: Some("api".into()), ..AuditRow::new(jiff::Timestamp::now(), AuditKind::Acted, detail) };
        for (max_width, indent) in [(24, 2), (80, 22)] {
            let text = output::strip_styles(&format_row_to_width(&row, max_width));
            assert!(text.lines().all(|line| width::measure_text(line) <= max_width), "{text}");
            assert!(text.lines().skip(1).all(|line| line.find(|c| c != ' ') == Some(indent)), "{text}");
            assert!(text.split_whitespace().collect::<Vec<_>>().join(" ").ends_with(detail), "{text}");
        }
        assert_eq!(width::strip_directories("Wrote /state/api/LATEST.md, 1/2."), "Wrote …/LATEST.md, 1/2.");
        assert_eq!(format_row_to_width(&row, width::UNLIMITED).lines().count(), 1);
    }
}
