//! Reads JSON lines of any length in bounded memory.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::row::{ParseDetail, RowEffect, RowEvent, RowParser, TranscriptRow};
use crate::os::panic::{catch_panic, join_or_resume};

/// The size of one read.
pub const CHUNK_BYTES: usize = 128 << 10;
/// The size of a read that two threads parse in parallel.
const PARALLEL_CHUNK_BYTES: usize = 2 << 20;
/// The size to which each string is truncated in a line that spans reads. It exceeds the largest prompt that a client
/// accepts.
const MAX_STRING_BYTES: usize = 2 << 20;
/// Replaces `MAX_STRING_BYTES` once the line has reached half of `MAX_LINE_BYTES`.
const MAX_LATE_STRING_BYTES: usize = 64 << 10;
const TRUNCATION_MARKER: &str = " […]";
/// A line that is still longer than this is dropped.
const MAX_LINE_BYTES: usize = 12 << 20;

/// Calls `visit` with each row of the main conversation in `input`. Returns the number of bytes that need not be read
/// again.
pub fn read_rows(
    parser: &dyn RowParser,
    detail: ParseDetail,
    input: impl Read,
    mut visit: impl FnMut(&TranscriptRow),
) -> io::Result<u64> {
    // `ParseDetail::All` is used only for whole transcripts, which benefit from parallel parsing.
    let chunk_bytes = if detail == ParseDetail::All { PARALLEL_CHUNK_BYTES } else { CHUNK_BYTES };
    for_each_block(BufReader::with_capacity(chunk_bytes, input), |block| {
        let (first_part, second_part) =
            block.split_at(if block.len() > CHUNK_BYTES { find_split_offset(block) } else { block.len() });
        let mut has_row = false;
        std::thread::scope(|threads| {
            let worker = (!second_part.is_empty())
                .then(|| threads.spawn(|| catch_panic(|| Vec::from_iter(parse_rows(parser, detail, second_part)))));
            let worker_rows = worker.into_iter().flat_map(join_or_resume);
            for row in parse_rows(parser, detail, first_part).chain(worker_rows) {
                has_row = true;
                visit(&row);
            }
        });
        has_row
    })
}

fn parse_rows<'a>(
    parser: &dyn RowParser,
    detail: ParseDetail,
    block: &'a [u8],
) -> impl Iterator<Item = TranscriptRow<'a>> {
    split_lines(block).filter_map(move |line| parser.parse_row(line.trim_prefix("\u{feff}".as_bytes()), detail))
}

fn split_lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', block).chain([block.len()]);
    ends.map(move |end| &block[std::mem::replace(&mut start, end + 1)..end]).filter(|line| !line.is_empty())
}

/// Returns the end of a line slightly before the middle of `block`, because the first thread also visits all rows.
fn find_split_offset(block: &[u8]) -> usize {
    memchr::memrchr(b'\n', &block[..block.len() / 9 * 4]).unwrap_or(block.len())
}

/// Returns the latest prompt, if the client has removed it from the history.
pub fn find_withdrawn_prompt(parser: &dyn RowParser, input: impl Read) -> io::Result<Option<String>> {
    let mut latest = None::<(String, String)>;
    let mut is_withdrawn = false;
    read_rows(parser, ParseDetail::All, input, |row| {
        if row.event == RowEvent::Prompt {
            latest = row.id.map(|id| (id.to_owned(), row.text.to_string()));
            is_withdrawn = false;
        }
        let Some((latest_id, _)) = &latest else { return };
        let removes_latest =
            |effect: &RowEffect| matches!(effect, RowEffect::RowsRemoved(ids) if ids.contains(latest_id));
        is_withdrawn |= row.effects.iter().any(removes_latest);
    })?;
    Ok(latest.filter(|_| is_withdrawn).map(|(_, text)| text))
}

/// Calls `visit` with each line of `input`. `visit` returns whether the line was complete. Returns the number of bytes
/// that need not be read again.
pub fn for_each_line(input: impl BufRead, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<u64> {
    for_each_block(input, |block| split_lines(block).filter(|line| visit(line)).count() > 0)
}

/// Like `for_each_line`, but passes all the complete lines of one read together.
fn for_each_block(mut input: impl BufRead, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<u64> {
    let mut partial = TruncatingLineBuffer::default();
    let mut read_bytes = 0;
    let mut complete_bytes = 0;
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(if visit(&partial.line) { read_bytes } else { complete_bytes });
        }
        let mut start = 0;
        if let Some((first, last)) = memchr::memchr(b'\n', chunk).zip(memchr::memrchr(b'\n', chunk)) {
            if !partial.line.is_empty() {
                partial.extend(&chunk[..first]);
                visit(&std::mem::take(&mut partial).line);
                start = first;
            }
            visit(&chunk[start..last]);
            start = last + 1;
            complete_bytes = read_bytes + start as u64;
        }
        partial.extend(&chunk[start..]);
        let length = chunk.len();
        read_bytes += length as u64;
        input.consume(length);
    }
}

/// Returns the offset of the last `count` lines before `end`, or `min_offset` if that is later.
pub fn find_last_lines_offset(
    file: &mut (impl Read + Seek),
    count: usize,
    min_offset: u64,
    end: u64,
) -> io::Result<u64> {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut chunk_end = end;
    let mut newline_count = 0;
    while chunk_end > min_offset {
        let chunk_start = chunk_end.saturating_sub(CHUNK_BYTES as u64).max(min_offset);
        let chunk = &mut buffer[..(chunk_end - chunk_start) as usize];
        file.seek(SeekFrom::Start(chunk_start))?;
        file.read_exact(chunk)?;
        for offset in memchr::memrchr_iter(b'\n', chunk) {
            if newline_count == count {
                return Ok(chunk_start + offset as u64 + 1);
            }
            newline_count += 1;
        }
        chunk_end = chunk_start;
    }
    Ok(min_offset)
}

/// A JSON line that is read in pieces. Its long strings are truncated, so that it stays valid and small.
#[derive(Default)]
struct TruncatingLineBuffer {
    line: Vec<u8>,
    /// The offset at which the unterminated string starts.
    string_start: Option<usize>,
    ends_in_escape: bool,
}

impl TruncatingLineBuffer {
    fn extend(&mut self, piece: &[u8]) {
        if piece.is_empty() || self.line.len() > MAX_LINE_BYTES {
            return;
        }
        let mut start = 0;
        for quote in memchr::memchr_iter(b'"', piece) {
            if self.string_start.is_some() && self.is_escaped(&piece[..quote]) {
                continue;
            }
            self.append_within_limit(&piece[start..quote]);
            match self.string_start.take() {
                Some(string_start) if self.line.len() >= get_string_limit(string_start) => {
                    self.finish_truncated_string()
                }
                Some(_) => {}
                None => self.string_start = Some(self.line.len() + 1),
            }
            self.line.push(b'"');
            start = quote + 1;
        }
        self.append_within_limit(&piece[start..]);
        self.ends_in_escape = self.is_escaped(piece);
    }

    /// Whether the byte after `before`, a prefix of the current piece, follows an odd number of backslashes.
    fn is_escaped(&self, before: &[u8]) -> bool {
        let backslash_count = before.iter().rev().take_while(|byte| **byte == b'\\').count();
        (backslash_count % 2 == 1) != (backslash_count == before.len() && self.ends_in_escape)
    }

    fn append_within_limit(&mut self, bytes: &[u8]) {
        let capacity = self
            .string_start
            .map_or(usize::MAX, |string_start| get_string_limit(string_start).saturating_sub(self.line.len()));
        self.line.extend_from_slice(&bytes[..bytes.len().min(capacity)]);
    }

    /// Removes an escape sequence or a UTF-8 character that the truncation may have split, and appends
    /// `TRUNCATION_MARKER`.
    fn finish_truncated_string(&mut self) {
        let last_escape = self.line.len() - r"\u0000".len();
        if let Some(offset) = memchr::memrchr(b'\\', &self.line[last_escape..]) {
            self.line.truncate(last_escape + offset);
            while self.line.pop_if(|byte| *byte == b'\\').is_some() {}
        } else {
            while self.line.pop_if(|byte| (0x80..0xc0).contains(byte)).is_some() {}
            self.line.pop_if(|byte| *byte >= 0xc0);
        }
        self.line.extend(TRUNCATION_MARKER.bytes());
    }
}

/// Returns the offset at which a string that starts at `string_start` is truncated.
fn get_string_limit(string_start: usize) -> usize {
    string_start + if string_start < MAX_LINE_BYTES / 2 { MAX_STRING_BYTES } else { MAX_LATE_STRING_BYTES }
}
