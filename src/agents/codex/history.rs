//! Reads the parts of a Codex conversation that are not in its rollout.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::agents::client::{HistoryBase, LoggedPrompt, is_conversation_id, read_first_row};
use crate::os::file::{list_directory, open_regular};

/// Returns Codex's home directory. A rollout is below it, in `sessions/YEAR/MONTH/DAY` or in `archived_sessions`.
fn find_home(transcript: &Path) -> Option<&Path> {
    transcript.ancestors().find(|directory| directory.join("sessions").is_dir())
}

/// Reads the prompts of `conversation` from `history.jsonl`. A message that the user sends during a turn is logged
/// there at once, and is in the rollout only after it has reached the model.
pub fn read_logged_prompts(transcript: &Path, conversation: &str) -> Option<Vec<LoggedPrompt>> {
    #[derive(Deserialize)]
    struct PromptLogEntry {
        session_id: String,
        ts: i64,
        text: String,
    }
    let log = BufReader::new(open_regular(&find_home(transcript)?.join("history.jsonl")).ok()?);
    let log_entries =
        log.lines().map_while(Result::ok).filter_map(|line| serde_json::from_str::<PromptLogEntry>(&line).ok());
    let prompts = log_entries.filter(|entry| entry.session_id == conversation && !entry.text.starts_with(['/', '!']));
    Some(prompts.map(|entry| LoggedPrompt { unix_seconds: entry.ts, text: entry.text }).collect())
}

/// Returns the earlier rollout that `transcript` continues. After a backtrack or a fork, Codex starts a rollout that
/// only refers to a prefix of an earlier one.
pub fn find_history_base(transcript: &Path) -> Option<HistoryBase> {
    let header = read_first_row(transcript)?;
    let base = &header["payload"]["history_base"];
    let file_suffix = format!("{}.jsonl", base["thread_id"].as_str().filter(|id| is_conversation_id(id))?);
    let home = find_home(transcript)?;
    let months = list_directory(&home.join("sessions")).flat_map(|year| list_directory(&year));
    let directories = months.flat_map(|month| list_directory(&month)).chain([home.join("archived_sessions")]);
    let is_base = |path: &PathBuf| path.to_string_lossy().ends_with(&file_suffix);
    let path = directories.flat_map(|directory| list_directory(&directory)).find(is_base)?;
    Some(HistoryBase { path, length: base["end_byte_offset"].as_u64()? })
}
