//! Tracks the client files of one turn of a headless run. The turn's process may exit before any pass observes it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::agent_process::AgentProcess;
use super::client_files::ClientFiles;
use super::context::ObserverContext;
use crate::agents::{self, ClientStatus, ParseDetail, TranscriptTail};
use crate::facts::{ConversationId, ProcessId, Time};
use crate::os::file::open_regular;
use crate::os::process::{OS_PROCESSES, ProcessStat, isolation};
use crate::os::shell;
use crate::rules::{AgentConfig, Rules};

pub struct TurnClientFiles {
    pub started_at: Time,
    agent: Option<AgentProcess>,
    client_files: ClientFiles,
    /// The latest content of the process's session file, which the client removes on exit.
    status: Option<ClientStatus>,
    is_confined: bool,
}

impl TurnClientFiles {
    pub fn new(started_at: Time) -> TurnClientFiles {
        TurnClientFiles {
            started_at,
            agent: None,
            client_files: ClientFiles::default(),
            status: None,
            is_confined: false,
        }
    }

    /// Finds the agent among `root` and its descendants, and refreshes its client files.
    pub fn observe_agent(&mut self, rules: &Rules, agent_id: &str, root: ProcessId) {
        let is_agent = |stat: &ProcessStat| {
            agents::identify_process(rules, &stat.name, &OS_PROCESSES.read_argv_lossy(stat.id.pid))
                .is_some_and(|recognized| recognized.0 == agent_id)
        };
        let processes =
            OS_PROCESSES.find_process(root).into_iter().chain(OS_PROCESSES.list_descendants(root.pid, |_| true));
        let agent_stat = processes.filter(is_agent).min_by_key(shell::is_shell);
        self.is_confined |=
            agent_stat.as_ref().is_some_and(|stat| isolation::is_isolated(stat.id.pid, std::process::id()));
        let found = agent_stat
            .and_then(|stat| AgentProcess::from_process(ObserverContext::with_os_processes(rules), agent_id, &stat));
        self.agent = found.filter(|agent| agent.client_directory.is_some()).or(self.agent.take());
        if let Some(owner) = self
            .agent
            .as_ref()
            .and_then(|agent| agent.to_file_owner(ObserverContext::with_os_processes(rules), self.started_at, None))
        {
            self.client_files.refresh(owner, true);
            self.status = self.client_files.status.clone().or(self.status.take());
        }
    }

    /// Reads the transcript after the process has exited.
    pub fn read_final_transcript(&mut self, rules: &Rules, agent: &AgentConfig) {
        let owner = self.agent.as_ref().and_then(|process| {
            process.to_file_owner(ObserverContext::with_os_processes(rules), self.started_at, None)
        });
        let find_transcript =
            || Some(agents::find_client(agent)?.find_transcript(owner?, self.status.as_ref(), true)?.path);
        let path = self.get_transcript_path().map(PathBuf::from).or_else(find_transcript);
        if let Some(conversation) = self.get_conversation().map(ConversationId::from) {
            self.client_files.refresh_from(
                agent,
                ClientStatus { conversation, ..ClientStatus::default() },
                path.as_deref(),
            );
        }
    }

    /// Returns whether a wrapper has put the agent in a sandbox that this process is not in.
    pub fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// Returns whether the transcript begins before this turn, as it does with `--continue`.
    pub fn has_earlier_rows(&self, agent: &AgentConfig) -> bool {
        let file = self.get_transcript_path().and_then(|path| open_regular(path).ok());
        let Some((client, file)) = agents::find_client(agent).zip(file) else { return false };
        let mut lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        let first_time = lines.find_map(|line| client.parse_row(&line, ParseDetail::Turns)?.parse_time());
        first_time.is_some_and(|time| time < self.started_at)
    }

    pub fn has_seen_agent(&self) -> bool {
        self.agent.is_some()
    }

    pub fn get_conversation(&self) -> Option<&str> {
        self.status.as_ref().map(|status| status.conversation.as_str()).or(self.client_files.get_conversation())
    }

    pub fn get_transcript_path(&self) -> Option<&Path> {
        self.client_files.transcript.as_ref().map(|transcript| transcript.path.as_path())
    }

    pub fn get_transcript_tail(&self) -> Option<&TranscriptTail> {
        self.client_files.transcript.as_ref().map(|transcript| &transcript.tail)
    }

    /// Returns the working directory in the session file, which changes when the agent enters a worktree.
    pub fn get_reported_directory(&self) -> Option<&Path> {
        self.status.as_ref().map(|status| status.cwd.as_path())
    }

    /// Returns the working directory that the agent's command line names.
    pub fn get_argument_directory(&self) -> Option<&Path> {
        self.agent.as_ref()?.working_directory.as_deref()
    }
}
