//! Caches an agent's session file and transcript, and reads them again only when they change.

use std::fs::{self, Metadata};
use std::io::{BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agents::{
    self, Client, ClientStatus, ScheduleTracker, TranscriptOwner, TranscriptTail, TurnStatus, find_client,
};
use crate::facts::{AgentState, ConversationId, SignedDuration, Time, hash_json};
use crate::os::file::{get_age, get_modified_time, list_directory, open_regular, read_bytes};
use crate::rules::AgentConfig;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientFiles {
    pub status: Option<ClientStatus>,
    status_stamp: Option<u64>,
    pub transcript: Option<CachedTranscript>,
    #[serde(rename = "agenda")]
    pub scheduled_work: ScheduledWork,
    /// The conversation is known to have no transcript, as before its first prompt.
    #[serde(rename = "is_blank")]
    is_transcript_absent: bool,
}

/// The scheduled work of one process, which persists across its conversations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduledWork {
    schedule: ScheduleTracker,
    /// The path and inode of the transcript that is being scanned.
    #[serde(default, with = "crate::facts::stored_path")]
    source: Option<(PathBuf, u64)>,
    /// The change stamp of `source` when it was last read to its end.
    stamp: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CachedTranscript {
    #[serde(with = "crate::facts::stored_path")]
    pub path: PathBuf,
    pub tail: TranscriptTail,
    conversation: ConversationId,
    inode: u64,
    stamp: Option<u64>,
}

impl ClientFiles {
    /// Reads the files that have changed. `has_activity` means that the agent has been active, so a missing transcript
    /// is searched for again.
    pub fn refresh(&mut self, owner: TranscriptOwner, has_activity: bool) {
        let Some(client) = find_client(owner.agent) else { return };
        if let Some(path) = client.get_status_path(owner.directory, owner.own_pid) {
            let has_activity = self.refresh_status(&*client, &path, owner) || has_activity;
            return self.refresh_transcript_from_status(&*client, owner, has_activity);
        }
        let mut transcript = self.transcript.take();
        if has_activity && owner.processes.is_alive(owner.process) {
            transcript = client.find_transcript(owner, None, true).map(|found| {
                let cached = transcript.filter(|cached| cached.path == found.path);
                cached.unwrap_or_else(|| CachedTranscript::new(found.path, found.conversation))
            });
        }
        self.transcript = transcript.and_then(|transcript| transcript.read_new_rows(owner.agent));
    }

    /// Reads the rows appended to the known transcript. After a read error the cached transcript is unchanged.
    pub fn advance_transcript(&mut self, agent: &AgentConfig) {
        if let Some(advanced) = self.transcript.clone().and_then(|transcript| transcript.read_new_rows(agent)) {
            self.transcript = Some(advanced);
        }
    }

    /// Sets `status` and reads `transcript`, both of which the caller has located.
    pub fn refresh_from(&mut self, agent: &AgentConfig, status: ClientStatus, transcript: Option<&Path>) {
        let cached = self.transcript.take().filter(|cached| Some(cached.path.as_path()) == transcript);
        let create_unread = || Some(CachedTranscript::new(transcript?.into(), status.conversation.clone()));
        self.transcript = cached.or_else(create_unread).and_then(|transcript| transcript.read_new_rows(agent));
        self.status = Some(status);
    }

    pub fn get_conversation(&self) -> Option<&str> {
        let from_status = self.status.as_ref().map(|status| status.conversation.as_str());
        from_status.or(self.transcript.as_ref().map(|transcript| transcript.conversation.as_str()))
    }

    fn refresh_transcript_from_status(&mut self, client: &dyn Client, owner: TranscriptOwner, has_activity: bool) {
        // A client removes its session file when it shuts down. The cached transcript remains valid for that
        // conversation.
        let Some(status) = &self.status else { return };
        let cached = self.transcript.take().filter(|cached| cached.conversation == status.conversation);
        self.is_transcript_absent = cached.is_none() && self.is_transcript_absent;
        self.transcript = cached.and_then(|cached| cached.read_new_rows(owner.agent)).or_else(|| {
            let found = client.find_transcript(owner, Some(status), has_activity);
            self.is_transcript_absent = found.is_none() && (has_activity || self.is_transcript_absent);
            found.and_then(|found| CachedTranscript::new(found.path, found.conversation).read_new_rows(owner.agent))
        });
        self.scheduled_work.scan_transcripts(owner.agent, self.transcript.as_ref());
    }

    /// Returns whether the latest turn is open or has failed.
    pub fn is_working(&self) -> Option<bool> {
        let turn = self.transcript.as_ref().and_then(|transcript| transcript.tail.turn);
        match &self.status {
            Some(status) => Some(status.state? != AgentState::Idle || turn == Some(TurnStatus::Failed)),
            None => Some(turn? != TurnStatus::Ended),
        }
    }

    /// Returns the time of the turn's latest progress, if the session file reports that the agent is busy.
    pub fn get_last_progress_time(&self) -> Option<Time> {
        self.status.as_ref().filter(|status| status.state == Some(AgentState::Busy) && !status.is_detached)?;
        self.transcript.as_ref().filter(|transcript| transcript.tail.turn == Some(TurnStatus::Open))?.tail.progressed_at
    }

    /// Reads the session file at `path` if it has changed, and returns whether it had.
    fn refresh_status(&mut self, client: &dyn Client, path: &Path, owner: TranscriptOwner) -> bool {
        let Some(metadata) = stat_regular_file(path) else {
            self.status = None;
            self.status_stamp = None;
            return false;
        };
        let stamp = compute_change_stamp(&metadata);
        if stamp.is_some() && stamp == self.status_stamp {
            return false;
        }
        // If the file is partially written, the previous status is retained.
        if let Some(status) = read_status(client, path) {
            self.status = Some(status).filter(|status| is_written_by(status, &metadata, owner));
            self.status_stamp = stamp;
        }
        true
    }

    /// Returns whether the conversation, or the project in which it runs, has scheduled work.
    pub fn has_scheduled_work(&self, agent: &AgentConfig, launched_at: Time, now: Time) -> Option<bool> {
        let config = agent.records.as_ref()?;
        let Some(max_bytes) = config.scan_bytes else { return Some(false) };
        let status = self.status.as_ref()?;
        let in_conversation = match (&self.transcript, &self.scheduled_work.source) {
            (None, _) if !self.is_transcript_absent => None,
            (None, None) => Some(false),
            _ => self.scheduled_work.schedule.is_pending(agent, Some(launched_at), now),
        };
        let Some(jobs_path) = config.jobs_in_project.as_ref().map(|relative_path| status.cwd.join(relative_path))
        else {
            return in_conversation;
        };
        let has_project_jobs = |_| {
            find_client(agent)?
                .has_durable_jobs(&mut BufReader::new(open_regular(&jobs_path).ok()?.take(max_bytes.get())))
        };
        match (in_conversation, stat_regular_file(&jobs_path).map_or(Some(false), has_project_jobs)) {
            (Some(true), _) | (_, Some(true)) => Some(true),
            (in_conversation, in_project) => in_conversation.and(in_project),
        }
    }

    /// Returns whether the conversation has moved to the client's daemon, so that these files no longer reflect it.
    pub fn is_detached(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_detached)
    }

    pub fn list_idle_teammates(
        &self,
        TranscriptOwner { agent, directory, .. }: TranscriptOwner,
    ) -> Option<Vec<String>> {
        let teams_directory = directory.join(agent.records.as_ref()?.teams_in.as_ref()?);
        Some(find_client(agent)?.list_idle_teammates(&teams_directory, self.status.as_ref()?))
    }

    /// Returns the total size in bytes of the transcripts of the conversation's subagents.
    pub fn count_subagent_bytes(&self, agent: &AgentConfig) -> u64 {
        let directory = self
            .transcript
            .as_ref()
            .and_then(|transcript| find_client(agent)?.get_subagents_directory(&transcript.path));
        directory
            .iter()
            .flat_map(|directory| list_directory(directory))
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }
}

impl ScheduledWork {
    /// Scans new transcript rows. The transcript of a previous conversation is read to its end before `current` is
    /// started.
    fn scan_transcripts(&mut self, agent: &AgentConfig, current: Option<&CachedTranscript>) {
        let is_read = |transcript: &CachedTranscript| transcript.stamp.is_some() && transcript.stamp == self.stamp;
        if current.is_some_and(is_read) {
            return;
        }
        self.stamp = None;
        let is_done = self.scan_source(agent);
        let Some(current) = current.filter(|_| is_done) else { return };
        let source = Some((current.path.clone(), current.inode));
        if self.source != source {
            if self.source.is_some() {
                self.schedule.start_next_file();
            }
            self.source = source;
            self.scan_source(agent);
        }
        self.stamp = current.stamp.filter(|_| self.schedule.is_caught_up());
    }

    /// Scans more of `source`. Returns true if nothing more can be read from it.
    fn scan_source(&mut self, agent: &AgentConfig) -> bool {
        let Some((path, inode)) = &self.source else { return true };
        let file =
            stat_regular_file(path).filter(|metadata| metadata.ino() == *inode).and_then(|_| open_regular(path).ok());
        file.is_none_or(|mut file| self.schedule.advance(agent, &mut file).is_err() || self.schedule.is_caught_up())
    }
}

impl CachedTranscript {
    fn new(path: PathBuf, conversation: ConversationId) -> CachedTranscript {
        CachedTranscript { path, tail: TranscriptTail::default(), conversation, inode: 0, stamp: None }
    }

    fn read_new_rows(mut self, agent: &AgentConfig) -> Option<CachedTranscript> {
        let metadata = stat_regular_file(&self.path)?;
        let stamp = compute_change_stamp(&metadata);
        if stamp.is_none() || stamp != self.stamp {
            let mut file = open_regular(&self.path).ok()?;
            if metadata.ino() == self.inode {
                self.tail.advance(agent, &mut file).ok()?;
            } else {
                self.tail = agents::read_tail(agent, &mut file).ok()?;
            }
            self.inode = metadata.ino();
            self.stamp = stamp;
        }
        Some(self)
    }
}

/// Returns whether a dead process left its session file behind. A process whose conversation had moved to the daemon
/// does not count, because no work was lost.
pub fn has_stale_session_file(owner: TranscriptOwner) -> Option<bool> {
    let client = find_client(owner.agent)?;
    let path = client.get_status_path(owner.directory, owner.own_pid)?;
    let status = read_status(&*client, &path)?;
    Some(is_written_by(&status, &stat_regular_file(&path)?, owner) && !status.is_detached)
}

fn stat_regular_file(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(Metadata::is_file)
}

pub fn read_status(client: &dyn Client, path: &Path) -> Option<ClientStatus> {
    const MAX_STATUS_BYTES: u64 = 1 << 20;
    client.parse_status(&read_bytes(path, MAX_STATUS_BYTES).ok()?)
}

/// Returns whether `status` was written by `owner`'s process. A killed client leaves its session file behind, and a
/// later process may reuse the pid.
fn is_written_by(status: &ClientStatus, metadata: &Metadata, owner: TranscriptOwner) -> bool {
    // Process start times and file modification times come from different clocks.
    const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);
    match status.process_start_time {
        Some(start_time) => start_time == owner.process.start_time,
        None => owner.launched_at - get_modified_time(metadata) <= CLOCK_TOLERANCE,
    }
}

/// Returns a hash that changes when the file does. Returns `None` while the file is so new that another write could get
/// the same modification time.
fn compute_change_stamp(metadata: &Metadata) -> Option<u64> {
    const MTIME_RESOLUTION: SignedDuration = SignedDuration::from_millis(20);
    let modified = metadata.modified().ok()?;
    let is_recent = (SignedDuration::ZERO..MTIME_RESOLUTION).contains(&get_age(metadata));
    (!is_recent).then(|| hash_json((metadata.ino(), metadata.len(), modified, metadata.ctime(), metadata.ctime_nsec())))
}
