//! Finds the original of a forked transcript. A fork of a compacted conversation starts at the compaction, so only the
//! original has the earlier prompts.

use std::cmp::Reverse;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use memchr::memmem::Finder;

use crate::agents::client::HistoryBase;
use crate::agents::transcript::row::{ParseDetail, RowEvent, RowParser};
use crate::os::file::{get_modified_time, list_directory, open_regular};

/// The first row with an id is within this number of bytes.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// At most this number of the most recently written transcripts are searched for the original.
const MAX_CANDIDATE_COUNT: usize = 50;

/// Returns the transcript that `transcript` was forked from, if `transcript` starts with a compaction.
pub fn find_history_base(parser: &dyn RowParser, transcript: &Path) -> Option<HistoryBase> {
    let boundary_id = find_initial_boundary(parser, transcript)?;
    let mut candidates: Vec<_> = list_directory(transcript.parent()?).collect();
    candidates.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    candidates.sort_by_cached_key(|path| Reverse(path.metadata().ok().map(|metadata| get_modified_time(&metadata))));
    let originals = candidates.into_iter().take(MAX_CANDIDATE_COUNT);
    let mut originals = originals.filter(|path| find_initial_boundary(parser, path).as_ref() != Some(&boundary_id));
    originals.find_map(|path| Some(HistoryBase { length: find_row_offset(&path, &boundary_id)?, path }))
}

/// Returns the id of the first row of `transcript`, if that row is the boundary of a compaction.
fn find_initial_boundary(parser: &dyn RowParser, transcript: &Path) -> Option<String> {
    let lines = BufReader::new(open_regular(transcript).ok()?.take(MAX_HEADER_BYTES)).split(b'\n');
    let (id, event) = lines.map_while(Result::ok).find_map(|line| {
        let row = parser.parse_row(&line, ParseDetail::Turns)?;
        Some((row.id?.to_owned(), row.event))
    })?;
    (event == RowEvent::Compacted).then_some(id)
}

fn find_row_offset(transcript: &Path, id: &str) -> Option<u64> {
    let field = format!(r#""uuid":"{id}""#);
    let finder = Finder::new(&field);
    let mut offset = 0;
    for line in BufReader::new(open_regular(transcript).ok()?).split(b'\n').map_while(Result::ok) {
        if finder.find(&line).is_some() {
            return Some(offset);
        }
        offset += line.len() as u64 + 1;
    }
    None
}
