//! Tracks the jobs that an agent has scheduled for itself. They can be anywhere in a transcript, so the whole file is
//! read incrementally.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::tail::get_transcript_config;
use crate::agents::transcript::lines;
use crate::agents::transcript::row::{ParseDetail, RowEffect, TranscriptRow};
use crate::facts::{SignedDuration, Time};
use crate::rules::AgentConfig;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleTracker {
    offset: u64,
    /// The latest read reached the end of the file.
    #[serde(rename = "caught_up")]
    is_caught_up: bool,
    /// Cron jobs by id, each with the time of its last run if that is known.
    jobs: BTreeMap<String, Option<Time>>,
    /// The ids of deleted jobs whose creation has not been read yet.
    #[serde(rename = "deleted")]
    deleted_ids: Vec<String>,
    /// The time of the next wake-up. Each wake-up replaces the previous one.
    wake_at: Option<Time>,
    /// The previous transcript of the process was read to its end.
    #[serde(rename = "inherited")]
    has_read_previous: bool,
    /// The start time of a transcript whose predecessor was not read. Jobs outlive their conversation, so earlier jobs
    /// are unknown.
    #[serde(rename = "blind_before")]
    unknown_before: Option<Time>,
}

impl ScheduleTracker {
    /// Reads up to `scan_bytes` more bytes of `file`.
    pub fn advance(&mut self, agent: &AgentConfig, file: &mut (impl Read + Seek)) -> io::Result<()> {
        let end = file.seek(SeekFrom::End(0))?;
        if end < self.offset {
            self.offset = 0;
        }
        let (limits, client) = get_transcript_config(agent)?;
        let Some(max_bytes) = limits.scan_bytes else {
            self.is_caught_up = true;
            return Ok(());
        };
        let length = (end - self.offset).min(max_bytes.get());
        let reaches_end = self.offset + length == end;
        self.is_caught_up = false;
        file.seek(SeekFrom::Start(self.offset))?;
        let complete_bytes =
            lines::for_each_line(BufReader::with_capacity(lines::CHUNK_BYTES, file.take(length)), |line| {
                client.may_schedule(line)
                    && client.parse_row(line, ParseDetail::All).map(|row| self.add_row(&row)).is_some()
            })?;
        // A row that fills a whole read is a tool's output or an image, so it is skipped.
        self.offset += if complete_bytes == 0 && !reaches_end { length } else { complete_bytes };
        self.is_caught_up = reaches_end;
        Ok(())
    }

    /// Resets the offset and keeps the jobs, for the next conversation of the same process.
    pub fn start_next_file(&mut self) {
        self.offset = 0;
        self.has_read_previous = self.is_caught_up;
        self.is_caught_up = false;
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    /// Whether a job or a wake-up is still to run. Returns `None` until the whole file has been read.
    pub fn is_pending(&self, agent: &AgentConfig, launched_at: Option<Time>, now: Time) -> Option<bool> {
        let grace: SignedDuration = agent.records.as_ref()?.schedule_grace;
        let is_due = |run_at: Time| now - run_at < grace;
        let has_pending_job =
            self.wake_at.is_some_and(is_due) || self.jobs.values().any(|last| last.is_none_or(is_due));
        (self.is_caught_up && (has_pending_job || self.unknown_before <= launched_at)).then_some(has_pending_job)
    }

    fn add_row(&mut self, row: &TranscriptRow) {
        for effect in &row.effects {
            match effect {
                RowEffect::FollowsClear if !self.has_read_previous => self.unknown_before = row.parse_time(),
                RowEffect::JobScheduled(id, _) if self.deleted_ids.contains(id) => {
                    self.deleted_ids.retain(|deleted_id| deleted_id != id)
                }
                RowEffect::JobScheduled(id, last_run) => {
                    self.jobs.insert(id.clone(), *last_run);
                }
                RowEffect::WakeScheduled(wake_at) => self.wake_at = *wake_at,
                RowEffect::JobDeleted(id) if self.jobs.remove(id).is_none() && !self.deleted_ids.contains(id) => {
                    self.deleted_ids.push(id.clone());
                }
                _ => {}
            }
        }
    }
}
