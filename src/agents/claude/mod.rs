//! The Claude Code client. Each process has a session file, which names its conversation.

mod files;
mod history;
mod input;
mod line;
mod rewind;
mod row;
mod settings;
mod tools;
mod usage;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::client::{
    Client, ClientStatus, HistoryBase, ProcessUsage, RewindRequest, RewindResult, TranscriptLocation, TranscriptOwner,
    UsageQuery,
};
use super::transcript::row::{ParseDetail, RowParser, TranscriptRow};
use crate::os::file::list_directory;
use crate::rules::AgentConfig;
pub use settings::allow_permission;

pub struct ClaudeClient<'r> {
    pub agent: &'r AgentConfig,
}

impl RowParser for ClaudeClient<'_> {
    fn parse_row<'a>(&self, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>> {
        row::parse_row(self.agent, line, detail)
    }
}

impl Client for ClaudeClient<'_> {
    /// Searches the other project directories too, because the client truncates a long directory name, and a
    /// conversation stays in the project directory in which it started.
    fn find_transcript(
        &self,
        owner: TranscriptOwner,
        status: Option<&ClientStatus>,
        may_search: bool,
    ) -> Option<TranscriptLocation> {
        let ClientStatus { cwd, conversation, .. } = status?;
        let projects = owner.directory.join("projects");
        let name = format!("{conversation}.jsonl");
        let mut path = projects.join(files::encode_project_name(&cwd.to_string_lossy())).join(&name);
        if !path.exists() {
            if !may_search {
                return None;
            }
            path = list_directory(&projects).map(|directory| directory.join(&name)).find(|path| path.exists())?;
        }
        Some(TranscriptLocation { path, conversation: conversation.clone() })
    }

    fn get_status_path(&self, directory: &Path, own_pid: u32) -> Option<PathBuf> {
        Some(directory.join(format!("sessions/{own_pid}.json")))
    }

    fn parse_status(&self, json: &[u8]) -> Option<ClientStatus> {
        files::parse_session_file(json)
    }

    fn may_schedule(&self, line: &[u8]) -> bool {
        row::may_schedule(line)
    }

    fn has_durable_jobs(&self, file: &mut dyn Read) -> Option<bool> {
        files::has_durable_jobs(file)
    }

    fn list_idle_teammates(&self, teams_directory: &Path, status: &ClientStatus) -> Vec<String> {
        list_directory(teams_directory)
            .flat_map(|team| files::read_idle_teammates(&team.join("config.json"), status))
            .collect()
    }

    fn copy_tasks(&self, transcript: &Path, conversation: &str) {
        if let Err(error) = files::copy_tasks(transcript, conversation) {
            tracing::warn!("cannot copy the tasks of {} to conversation {conversation}: {error}", transcript.display());
        }
    }

    fn write_rewound_copy(
        &self,
        request: RewindRequest,
        on_cut: &mut dyn FnMut(&TranscriptRow),
    ) -> io::Result<Option<RewindResult>> {
        rewind::write_copy(self, request, on_cut)
    }

    fn read_usage(&self, query: UsageQuery) -> ProcessUsage {
        usage::read_usage(query, self.get_subagents_directory(query.transcript).as_deref())
    }

    fn find_history_base(&self, transcript: &Path) -> Option<HistoryBase> {
        history::find_history_base(self, transcript)
    }

    fn get_subagents_directory(&self, transcript: &Path) -> Option<PathBuf> {
        Some(transcript.with_extension("").join("subagents"))
    }
}
