//! Finds the session file of a Pi process, among the files of its working directory that were written since its start.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::agents::client::{TranscriptLocation, TranscriptOwner, is_conversation_id, read_first_row};
use crate::agents::peers::find_peer_processes;
use crate::agents::transcript::lines::{find_last_lines_offset, read_rows};
use crate::agents::transcript::row::{ParseDetail, RowParser};
use crate::facts::AgentState;
use crate::os::file::{get_modified_time, list_directory, open_regular};

/// The number of files that are compared with the screen, newest first.
const MAX_CANDIDATES: usize = 16;
/// The number of entries that are read from the end of each file.
const COMPARED_ROWS: usize = 6;
const MAX_READ_BYTES: u64 = 1 << 20;

pub fn find_session(parser: &dyn RowParser, owner: TranscriptOwner) -> Option<TranscriptLocation> {
    let screen = owner.screen.filter(|screen| !screen.is_empty_conversation)?;
    let cwd = owner.processes.read_cwd(owner.process.pid)?;
    let candidates = list_candidates(owner, &cwd);
    let screen_text = keep_alphanumerics(&screen.tail);
    let count_matches = |path: &Path| count_shown_messages(parser, path, &screen_text).unwrap_or(0);
    let known = owner.known_transcript.filter(|known| candidates.iter().any(|path| path == known));
    // While Pi works or shows a dialog, the last recorded message may be out of view.
    let is_idle = screen.state == Some(AgentState::Idle);
    let is_alone = LazyCell::new(|| find_peer_processes(owner, &cwd).is_empty());

    let newest = candidates.first()?;
    if known == Some(newest) && (!is_idle || count_matches(newest) > 0) {
        return read_header(newest);
    }
    if *is_alone {
        return read_header(candidates.iter().find(|path| !is_idle || count_matches(path) > 0)?);
    }
    // Another Pi writes to the same directory, and one short message could be on both screens.
    let match_counts: Vec<usize> = candidates.iter().map(|path| count_matches(path)).collect();
    let max_count = match_counts.iter().copied().max()?;
    let best: Vec<&PathBuf> =
        candidates.iter().zip(match_counts).filter(|(_, count)| *count == max_count).map(|(path, _)| path).collect();
    match best[..] {
        [only] if max_count > 1 => read_header(only),
        _ => read_header(known.filter(|known| !is_idle || (max_count > 0 && best.iter().any(|path| path == known)))?),
    }
}

fn list_candidates(owner: TranscriptOwner, cwd: &Path) -> Vec<PathBuf> {
    let name = cwd.to_string_lossy().trim_start_matches('/').replace(['/', '\\', ':'], "-");
    let directory = owner.directory.join("sessions").join(format!("--{name}--"));
    let mut files: Vec<_> = list_directory(&directory)
        .filter_map(|path| Some((get_modified_time(&path.metadata().ok()?), path)))
        .filter(|(modified_at, _)| *modified_at >= owner.launched_at)
        .collect();
    files.sort_by_key(|(modified_at, _)| Reverse(*modified_at));
    files.into_iter().take(MAX_CANDIDATES).map(|(_, path)| path).collect()
}

fn read_header(path: &Path) -> Option<TranscriptLocation> {
    let conversation = read_first_row(path)?["id"].as_str().filter(|id| is_conversation_id(id))?.into();
    Some(TranscriptLocation { path: path.into(), conversation })
}

/// Counts the consecutive messages at the end of the file at `path` that `screen_text` shows.
fn count_shown_messages(parser: &dyn RowParser, path: &Path, screen_text: &str) -> Option<usize> {
    let mut file = open_regular(path).ok()?;
    let end = file.seek(SeekFrom::End(0)).ok()?;
    let start = find_last_lines_offset(&mut file, COMPARED_ROWS, end.saturating_sub(MAX_READ_BYTES), end).ok()?;
    file.seek(SeekFrom::Start(start)).ok()?;
    let mut messages = Vec::new();
    read_rows(parser, ParseDetail::Turns, file, |row| messages.push(keep_alphanumerics(&row.text))).ok()?;
    messages.retain(|message| !message.is_empty());
    Some(messages.iter().rev().take_while(|message| is_shown(message, screen_text)).count())
}

/// Whether `screen_text` has at least three quarters of the end of `message`. Markdown rendering and masking change the
/// rest.
fn is_shown(message: &str, screen_text: &str) -> bool {
    const CHUNK_CHARS: usize = 6;
    const COMPARED_CHUNKS: usize = 12;
    let chars: Vec<char> = message.chars().collect();
    let chunks: Vec<String> = chars.rchunks(CHUNK_CHARS).take(COMPARED_CHUNKS).map(String::from_iter).collect();
    let shown_count = chunks.iter().filter(|chunk| screen_text.contains(chunk.as_str())).count();
    shown_count * 4 >= chunks.len() * 3
}

fn keep_alphanumerics(text: &str) -> String {
    text.chars().filter(|character| character.is_alphanumeric()).collect()
}
