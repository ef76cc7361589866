//! Finds the tool calls in a transcript that created git commits.

use std::io::{self, Read};
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::lines::read_rows;
use super::row::{ParseDetail, RowEvent, RowParser, TranscriptRow};
use crate::facts::{SignedDuration, Time};

/// git truncates its timestamps to whole seconds.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// The line that git prints for a new commit, such as `[main (root-commit) 1a2b3c4] Subject`.
static SUMMARY_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[[^\[\]]{1,200} ([0-9a-f]{4,64})\] ").expect("the pattern is valid"));

/// What can precede or follow the subject in a commit command.
static SUBJECT_DELIMITER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"["'\n;&]|\\n| -[a-z]*m| --message"#).expect("the pattern is valid"));

pub struct GitCommit {
    pub hash: String,
    pub abbreviated_hash: String,
    pub subject: String,
    pub authored_at: Time,
    pub committed_at: Time,
}

/// How a tool call is linked to a commit, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommitEvidence {
    /// A commit command with the commit's subject was running when the commit was created.
    Subject,
    /// git printed the commit's summary line.
    SummaryLine,
}

/// A tool call that may have created a commit.
#[derive(Default)]
pub struct CommitCall {
    /// Identifies the call in every copy of its transcript, together with `started_at`.
    pub id: String,
    pub started_at: Option<Time>,
    /// The time of the first row after its result that shows that the tool has returned.
    ended_at: Option<Time>,
    has_result: bool,
    /// The call's input, if that contains a commit command: split at each `SUBJECT_DELIMITER`, and normalized.
    command: Option<Vec<String>>,
    printed_hashes: Vec<String>,
}

impl CommitCall {
    pub fn find_evidence(&self, commit: &GitCommit) -> Option<CommitEvidence> {
        let was_running_at = |time: &Time| {
            self.started_at.is_some_and(|start| start - *time <= CLOCK_TOLERANCE)
                && self.ended_at.is_some_and(|end| *time <= end)
        };
        // A rebase changes the hash and the commit time, and preserves the author time.
        let was_running = [commit.authored_at, commit.committed_at].iter().any(was_running_at);
        let has_printed_hash = self.printed_hashes.iter().any(|hash| commit.hash.starts_with(hash));
        if has_printed_hash && (was_running || self.command.is_some()) {
            return Some(CommitEvidence::SummaryLine);
        }
        let command = self.command.as_ref().filter(|_| was_running)?;
        let subject = normalize_text(&commit.subject);
        (!subject.is_empty() && contains_whole_text(command, &subject)).then_some(CommitEvidence::Subject)
    }

    fn is_relevant(&self) -> bool {
        self.command.is_some() || !self.printed_hashes.is_empty()
    }
}

/// Whether consecutive `fragments` spell `text` exactly. A subject may itself contain a delimiter.
fn contains_whole_text(fragments: &[String], text: &str) -> bool {
    (0..fragments.len()).any(|start| {
        let mut remainders = fragments[start..].iter().scan(text, |remainder, fragment| {
            *remainder = remainder.strip_prefix(fragment.as_str())?;
            Some(*remainder)
        });
        remainders.any(str::is_empty)
    })
}

/// Removes everything but letters and digits, so that shell and JSON quoting do not affect a comparison.
fn normalize_text(text: &str) -> String {
    text.chars().filter(|character| character.is_alphanumeric()).collect()
}

/// Returns the calls in `transcript` that have a commit command or printed a commit's summary line.
pub fn read_commit_calls(parser: &dyn RowParser, transcript: impl Read) -> io::Result<Vec<CommitCall>> {
    let mut open_calls = IndexMap::<String, CommitCall>::new();
    let mut calls = Vec::new();
    let mut latest_time = None;
    read_rows(parser, ParseDetail::Turns, transcript, |row| {
        // Some clients give a result the timestamp of its call, so only a later reply or turn bounds the call's end.
        let ends_turn = matches!(row.event, RowEvent::Prompt | RowEvent::TurnEnded | RowEvent::Failed { .. });
        let time = row.parse_time();
        if time > latest_time && (ends_turn || matches!(row.event, RowEvent::Reply { .. })) {
            for (id, call) in open_calls.extract_if(.., |_, call| call.has_result || ends_turn) {
                if call.is_relevant() {
                    let ended_at = if row.event == RowEvent::Prompt { latest_time } else { time };
                    calls.push(CommitCall { id, ended_at, ..call });
                }
            }
        }
        if row.event != RowEvent::Other {
            latest_time = latest_time.max(time);
        }
        record_row(row, time, &mut open_calls);
    })?;
    let remaining_calls = open_calls.into_iter().filter(|(_, call)| call.is_relevant());
    calls.extend(remaining_calls.map(|(id, call)| CommitCall { id, ended_at: latest_time, ..call }));
    Ok(calls)
}

/// Adds the calls and results of `row` to `open_calls`. A result may precede its call.
fn record_row(row: &TranscriptRow, time: Option<Time>, open_calls: &mut IndexMap<String, CommitCall>) {
    for call in &row.calls {
        let open_call = open_calls.entry(call.id.to_owned()).or_default();
        open_call.started_at = open_call.started_at.or(time);
        if call.input.contains("git") && call.input.contains(" commit") {
            open_call.command = Some(SUBJECT_DELIMITER.split(&call.input).map(normalize_text).collect());
        }
    }
    for result in &row.results {
        let open_call = open_calls.entry(result.id.to_owned()).or_default();
        open_call.has_result = true;
        open_call.printed_hashes = SUMMARY_LINE.captures_iter(result.output).map(|line| line[1].to_owned()).collect();
    }
}
