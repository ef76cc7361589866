//! Finds the transcripts below a directory.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

const MAX_SEARCH_DEPTH: usize = 6;

/// Lists the `.jsonl` files up to `MAX_SEARCH_DEPTH` levels below `directory`. It skips `subagents`, whose transcripts
/// belong to no session.
pub fn list_transcripts(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).min_depth(1).max_depth(MAX_SEARCH_DEPTH).follow_links(true).into_iter();
    let mut transcripts = Vec::new();
    for entry in entries.filter_entry(|entry| entry.file_name() != "subagents") {
        match entry {
            Ok(entry) if entry.file_type().is_file() && entry.path().extension() == Some("jsonl".as_ref()) => {
                transcripts.push(entry.into_path())
            }
            Ok(_) => {}
            // The directory of a client that is not installed does not exist.
            Err(error) => tracing::debug!("skipping an entry of {}: {error}", directory.display()),
        }
    }
    transcripts
}
