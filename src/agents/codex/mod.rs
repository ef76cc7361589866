//! The Codex client. A process keeps the rollout of its conversation open.

mod history;
mod permissions;
mod row;
mod sandbox;
mod trust;

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use super::client::{
    Client, ClientStatus, HistoryBase, LoggedPrompt, RecordedPermissions, SandboxPolicy, TranscriptLocation,
    TranscriptOwner, is_conversation_id, read_first_row,
};
use super::transcript::row::{ParseDetail, RowParser, TranscriptRow};
use crate::facts::Time;
use crate::os::file::read_bytes;
pub use trust::is_hook_trusted;

pub struct CodexClient;

impl RowParser for CodexClient {
    fn parse_row<'a>(&self, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>> {
        row::parse_row(line, detail)
    }
}

impl Client for CodexClient {
    /// Searches only the agent's process group, because the shared daemon, which has its own group, keeps every
    /// session's rollout open.
    fn find_transcript(&self, owner: TranscriptOwner, _: Option<&ClientStatus>, _: bool) -> Option<TranscriptLocation> {
        if !cfg!(target_os = "linux") {
            return read_rollout_header(owner.known_transcript?.into());
        }
        let agent = owner.processes.find_process(owner.process)?;
        let children =
            owner.processes.list_children(agent.id.pid).into_iter().filter_map(|pid| owner.processes.read_stat(pid));
        let group_pids =
            children.filter(|child| child.group_id == agent.group_id).map(|child| child.id.pid).chain([agent.id.pid]);
        let open_rollouts = select_rollouts(group_pids.flat_map(|pid| owner.processes.list_open_files(pid)).collect())
            .into_iter()
            .filter_map(read_rollout_header);
        open_rollouts.max_by_key(|rollout| rollout.path.metadata().and_then(|metadata| metadata.modified()).ok())
    }

    /// A rollout is in `sessions/YEAR/MONTH/DAY`, and the titles are in `session_index.jsonl`, beside `sessions`.
    fn read_title(&self, transcript: &Path) -> Option<String> {
        const MAX_INDEX_BYTES: u64 = 64 << 20;
        let id = read_rollout_header(transcript.into())?.conversation;
        let index = read_bytes(&transcript.ancestors().nth(5)?.join("session_index.jsonl"), MAX_INDEX_BYTES).ok()?;
        let latest = index.lines().map_while(Result::ok).filter(|line| line.contains(id.as_str())).last()?;
        Some(serde_json::from_str::<serde_json::Value>(&latest).ok()?["thread_name"].as_str()?.into())
    }

    fn records_context_window(&self) -> bool {
        true
    }

    fn read_sandbox_policy(&self, transcript: &Path) -> Option<SandboxPolicy> {
        sandbox::read_policy(transcript)
    }

    fn find_history_base(&self, transcript: &Path) -> Option<HistoryBase> {
        history::find_history_base(transcript)
    }

    fn read_logged_prompts(&self, transcript: &Path) -> Vec<LoggedPrompt> {
        let conversation = read_rollout_header(transcript.into()).map(|located| located.conversation);
        conversation.and_then(|id| history::read_logged_prompts(transcript, &id)).unwrap_or_default()
    }

    fn read_permissions(&self, transcript: &Path, since: Option<Time>) -> io::Result<Option<RecordedPermissions>> {
        permissions::read_permissions(transcript, since)
    }

    fn is_side_transcript(&self, transcript: &Path) -> bool {
        transcript.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && read_rollout_header(transcript.into()).is_none()
    }
}

/// Reads the conversation id of the rollout at `path`. Returns `None` for the rollout of a subagent or a side chat.
fn read_rollout_header(path: PathBuf) -> Option<TranscriptLocation> {
    let header = &read_first_row(&path)?["payload"];
    let is_main = !header["source"].is_object() && header["attached_thread"] != true;
    Some(TranscriptLocation {
        conversation: header["id"].as_str().filter(|id| is_main && is_conversation_id(id))?.into(),
        path,
    })
}

/// Returns the rollouts among `open_files`. The result is empty after `/new`, when the old rollout is still open and
/// the new thread has only a lock file.
pub(super) fn select_rollouts(open_files: Vec<PathBuf>) -> Vec<PathBuf> {
    let get_stem = |path: &PathBuf| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let (rollouts, others): (Vec<_>, Vec<_>) =
        open_files.into_iter().partition(|path| get_stem(path).starts_with("rollout-"));
    let locks =
        others.iter().filter(|path| path.parent().is_some_and(|directory| directory.ends_with("thread-writer-locks")));
    // A thread id starts with its creation time, so the greatest id is the latest thread.
    let has_latest_rollout =
        locks.map(get_stem).max().is_none_or(|thread| rollouts.iter().any(|path| get_stem(path).contains(&thread)));
    if has_latest_rollout { rollouts } else { Vec::new() }
}
