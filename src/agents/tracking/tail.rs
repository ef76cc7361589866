//! Tracks the state of a conversation from bounded reads of the end of its transcript.

use std::io::{self, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::order::RowOrder;
use super::repeats::RepeatTracker;
use crate::agents::client::Client;
use crate::agents::last_reply::LastReply;
use crate::agents::registry::find_client;
use crate::agents::transcript::lines::{self, read_rows};
use crate::agents::transcript::row::{ParseDetail, RowEffect, RowEvent, TranscriptRow};
use crate::agents::transcript::tasks::TaskList;
use crate::facts::{EndedBy, Fact, Facts, TaskChanges, Time, TranscriptActivity, hash_leading_letters, hash_text};
use crate::rules::AgentConfig;
use crate::rules::agent::ClientFilesConfig;

/// The number of bytes before `offset` that are hashed, to detect whether the file has only been appended to.
const CHECKED_BYTES: u64 = 1024;
/// The maximum length of an error's text in characters, because a gateway may respond with a whole web page.
const MAX_ERROR_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TurnStatus {
    Open,
    Ended,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedError {
    pub text: String,
    pub code: Option<String>,
    pub status: Option<u16>,
    #[serde(rename = "at")]
    pub occurred_at: Option<Time>,
    /// The reset time of a usage limit, if the row has it as a separate field.
    pub resets_at: Option<Time>,
    /// The number of consecutive turns that ended with this error and had no tool result.
    #[serde(rename = "repeats")]
    pub repeat_count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptTail {
    /// The end of the last complete row that was read.
    pub offset: u64,
    #[serde(rename = "last_bytes")]
    last_bytes_hash: u64,
    /// The status of the latest turn, if any turn was read.
    pub turn: Option<TurnStatus>,
    /// When the latest turn last made progress. The client's retries do not count.
    #[serde(rename = "moved_at")]
    pub progressed_at: Option<Time>,
    /// The latest error, until a turn succeeds. It ended the latest turn only if `turn` is `Failed`.
    pub failure: Option<RecordedError>,
    pub replied_at: Option<Time>,
    #[serde(rename = "tokens")]
    pub context_tokens: Option<u32>,
    #[serde(rename = "window")]
    pub context_window: Option<u32>,
    pub model: Option<String>,
    /// When the user last ran `/model`.
    pub model_chosen_at: Option<Time>,
    pub permission_mode: Option<String>,
    /// The time of the row that gave `permission_mode`.
    pub permission_mode_at: Option<Time>,
    /// A hash of the start of the model's last reply.
    #[serde(rename = "said")]
    pub(in crate::agents) reply_prefix_hash: Option<u64>,
    #[serde(rename = "running")]
    running_call_ids: Vec<String>,
    /// The ids of this turn's results whose call has not been read.
    #[serde(rename = "answered")]
    unmatched_result_ids: Vec<String>,
    order: RowOrder,
    tasks: TaskList,
    pub repeats: RepeatTracker,
    /// The time of the user's latest prompt.
    prompted_at: Option<Time>,
    #[serde(rename = "began_at")]
    turn_started_at: Option<Time>,
    #[serde(rename = "worked_at")]
    last_tool_result_at: Option<Time>,
    has_goal: bool,
    #[serde(rename = "is_sent_back")]
    is_continuation_forced: bool,
    has_stop_notice: bool,
    /// This field and all that follow describe the latest turn.
    is_interrupted: bool,
    /// The interrupt is of the kind that Esc causes, as opposed to a paused goal.
    is_aborted: bool,
    has_printed_call: bool,
    is_wrapping_up: bool,
    last_reply: Option<LastReply>,
    /// Replaces `last_reply` once it is masked. That is deferred, because a tool call follows most texts.
    #[serde(skip)]
    unmasked_reply: Option<String>,
}

pub fn read_tail(agent: &AgentConfig, file: &mut (impl Read + Seek)) -> io::Result<TranscriptTail> {
    let (limits, _) = get_transcript_config(agent)?;
    let end = file.seek(SeekFrom::End(0))?;
    let min_offset = end.saturating_sub(limits.tail_bytes);
    let mut tail = TranscriptTail::default();
    for &row_count in &limits.tail_rows {
        let start = if end < limits.whole_below_bytes {
            0
        } else {
            lines::find_last_lines_offset(file, row_count, min_offset, end)?
        };
        tail = TranscriptTail { offset: start, ..TranscriptTail::default() };
        tail.tasks.is_complete = start == 0;
        tail.read_to_offset(agent, file, end)?;
        if (tail.model.is_some() && tail.replied_at.is_some()) || start <= min_offset {
            break;
        }
    }
    Ok(tail)
}

pub(super) fn get_transcript_config(agent: &AgentConfig) -> io::Result<(&ClientFilesConfig, Box<dyn Client + '_>)> {
    let config = agent.records.as_ref().zip(find_client(agent));
    config.ok_or_else(|| io::Error::other("the agent's table has no `records`, so it has no transcript"))
}

/// Whether `row` is a message from the user, also one that arrived during a turn.
fn is_user_input(row: &TranscriptRow, agent: &AgentConfig) -> bool {
    let is_from_user = |text: &str| !text.trim_start().starts_with(&agent.marker);
    (matches!(row.event, RowEvent::Prompt | RowEvent::Queued) && is_from_user(&row.text))
        || row.effects.iter().any(|effect| matches!(effect, RowEffect::UnconfirmedPrompt(text) if is_from_user(text)))
}

/// Returns a hash of the `CHECKED_BYTES` bytes before `end`.
fn hash_bytes_before(file: &mut (impl Read + Seek), end: u64) -> io::Result<u64> {
    let mut bytes = vec![0; end.min(CHECKED_BYTES) as usize];
    file.seek(SeekFrom::Start(end - bytes.len() as u64))?;
    file.read_exact(&mut bytes).map(|()| hash_text(&String::from_utf8_lossy(&bytes)))
}

impl TranscriptTail {
    /// Reads the rows that were appended to `file`. If it was rewritten, or grew by more than `tail_bytes`, its tail is
    /// read again.
    pub fn advance(&mut self, agent: &AgentConfig, file: &mut (impl Read + Seek)) -> io::Result<()> {
        let end = file.seek(SeekFrom::End(0))?;
        let (limits, _) = get_transcript_config(agent)?;
        match end
            .checked_sub(self.offset)
            .filter(|appended_bytes| self.offset > 0 && *appended_bytes <= limits.tail_bytes)
        {
            Some(_) if hash_bytes_before(file, self.offset)? == self.last_bytes_hash => {
                self.read_to_offset(agent, file, end)?
            }
            _ => *self = read_tail(agent, file)?,
        }
        Ok(())
    }

    fn read_to_offset(&mut self, agent: &AgentConfig, file: &mut (impl Read + Seek), end: u64) -> io::Result<()> {
        file.seek(SeekFrom::Start(self.offset))?;
        let (_, client) = get_transcript_config(agent)?;
        let unread = file.take(end - self.offset);
        self.offset += read_rows(&*client, ParseDetail::Turns, unread, |row| self.add_row(row, agent))?;
        self.last_bytes_hash = hash_bytes_before(file, self.offset)?;
        // The tail is stored, so its texts must be masked and short.
        self.tasks.mask_and_truncate(&agent.secrets);
        self.mask_reply(agent);
        Ok(())
    }

    /// Updates `last_reply` from the rows that were added.
    pub fn mask_reply(&mut self, agent: &AgentConfig) {
        if let Some(text) = self.unmasked_reply.take() {
            self.last_reply = Some(LastReply::new(agent, &agent.secrets.mask_text(&text)));
        }
    }

    fn replace_reply(&mut self, reply: Option<LastReply>) {
        self.last_reply = reply;
        self.unmasked_reply = None;
    }

    /// Updates the tail with one row.
    pub fn add_row(&mut self, row: &TranscriptRow, agent: &AgentConfig) {
        let is_late = self.order.check_is_late(row);
        // A client may write the notice that it has stopped a reply before it writes the partial reply.
        if self.has_stop_notice && row.event == (RowEvent::Reply { ends_turn: true }) {
            return;
        }
        if let Some(mode) = row.permission_mode.filter(|_| !is_late || self.permission_mode.is_none()) {
            self.permission_mode = Some(mode.into());
            self.permission_mode_at = row.parse_time().or(self.progressed_at);
        }
        self.tasks.add_row_with_expiry(row, is_user_input(row, agent), is_late);
        self.track_activity(row, agent, is_late);
        // A late row adds its model and token counts, and does not change the turn's status.
        if !(is_late && matches!(row.event, RowEvent::Reply { .. }) && row.parse_time() <= self.replied_at) {
            self.record_usage(row);
        }
        let turn = match &row.event {
            RowEvent::ModelChosen => {
                self.model_chosen_at = row.parse_time();
                return;
            }
            _ if is_late && self.turn == Some(TurnStatus::Open) => {
                self.pair_calls(row);
                return;
            }
            _ if is_late => return,
            RowEvent::Prompt | RowEvent::Wake | RowEvent::ForcedContinuation => {
                self.running_call_ids.clear();
                TurnStatus::Open
            }
            RowEvent::Reply { ends_turn } => {
                self.pair_calls(row);
                if *ends_turn { TurnStatus::Ended } else { TurnStatus::Open }
            }
            RowEvent::ToolResults => {
                self.pair_calls(row);
                self.turn.unwrap_or(TurnStatus::Open)
            }
            RowEvent::Failed { code, status, resets_at } => {
                let text = row.text.as_ref();
                let code = code.clone();
                let status = *status;
                let resets_at = *resets_at;
                self.record_error(
                    agent,
                    RecordedError {
                        text: text.into(),
                        code,
                        status,
                        occurred_at: row.parse_time(),
                        resets_at,
                        repeat_count: 1,
                    },
                )
            }
            RowEvent::Notice { is_error } => match agent.screen.extract_error(&row.text) {
                None if !(*is_error && self.turn == Some(TurnStatus::Open) && !self.is_tool_running()) => {
                    match self.turn {
                        Some(TurnStatus::Failed) => return,
                        _ => TurnStatus::Ended,
                    }
                }
                known_error => {
                    let text = known_error.unwrap_or(&row.text).into();
                    self.record_error(
                        agent,
                        RecordedError {
                            text,
                            occurred_at: row.parse_time(),
                            repeat_count: 1,
                            ..RecordedError::default()
                        },
                    )
                }
            },
            RowEvent::StopHooksRan if self.is_continuation_forced => return,
            RowEvent::TurnEnded | RowEvent::StopHooksRan if self.turn != Some(TurnStatus::Failed) => TurnStatus::Ended,
            RowEvent::Compacted => {
                // The token count and the error belonged to the history that the compaction replaced.
                self.context_tokens = None;
                if self.turn == Some(TurnStatus::Open) { TurnStatus::Open } else { TurnStatus::Ended }
            }
            RowEvent::TurnEnded | RowEvent::StopHooksRan | RowEvent::Queued | RowEvent::Other => return,
        };
        if turn == TurnStatus::Ended {
            self.failure = None;
        }
        if turn != TurnStatus::Open {
            self.running_call_ids.clear();
            self.unmatched_result_ids.clear();
        }
        self.turn = Some(turn);
        self.is_continuation_forced = row.event == RowEvent::ForcedContinuation;
        self.has_stop_notice = turn == TurnStatus::Failed && row.event == RowEvent::Notice { is_error: false };
        self.progressed_at = row.parse_time();
    }

    fn record_error(&mut self, agent: &AgentConfig, mut error: RecordedError) -> TurnStatus {
        error.text = agent.secrets.mask_text(&error.text).chars().take(MAX_ERROR_CHARS).collect();
        let is_repeat = |last: &RecordedError| {
            last.code == error.code
                && hash_leading_letters(&last.text) == hash_leading_letters(&error.text)
                && self.last_tool_result_at <= last.occurred_at
        };
        error.repeat_count += self.failure.take().filter(is_repeat).map_or(0, |last| last.repeat_count);
        self.failure = Some(error);
        TurnStatus::Failed
    }

    /// Records who prompted or interrupted the agent, and its tool calls and replies in between.
    fn track_activity(&mut self, row: &TranscriptRow, agent: &AgentConfig, is_late: bool) {
        let is_user_prompt = row.event == RowEvent::Prompt && !row.text.trim_start().starts_with(&agent.marker);
        if is_user_prompt {
            self.prompted_at = self.prompted_at.max(row.parse_time());
        }
        if !row.results.is_empty() {
            self.last_tool_result_at = self.last_tool_result_at.max(row.parse_time());
        }
        self.repeats.add_row(agent, row, is_user_prompt && !is_late);
        let is_reply = matches!(row.event, RowEvent::Reply { .. });
        if matches!(row.event, RowEvent::Prompt | RowEvent::Wake) && !is_late {
            self.turn_started_at = row.parse_time();
            self.is_interrupted = false;
            self.has_printed_call = false;
            self.is_wrapping_up = false;
            self.is_aborted = false;
            self.replace_reply(None);
        } else if is_reply && !is_late {
            let mut call_suffixes = agent.records.iter().flat_map(|config| &config.printed_calls);
            self.has_printed_call =
                row.calls.is_empty() && call_suffixes.any(|suffix| row.text.trim_end().ends_with(suffix));
            if !row.calls.is_empty() {
                self.replace_reply(Some(LastReply::default()));
            } else if !row.text.trim().is_empty() {
                self.unmasked_reply = Some(row.text.to_string());
            } else {
                self.last_reply.get_or_insert_default();
            }
        }
        for effect in &row.effects {
            match effect {
                RowEffect::GoalSet(_) | RowEffect::GoalEnded => self.has_goal = matches!(effect, RowEffect::GoalSet(_)),
                // The model may pause a goal by itself.
                RowEffect::Interrupted if !is_reply && !is_late => {
                    self.is_aborted = row.event == RowEvent::TurnEnded && (self.is_aborted || !self.is_interrupted);
                    self.is_interrupted = true;
                }
                RowEffect::FinalReply(text) => self.unmasked_reply = Some(text.clone()),
                // A proposed plan awaits the user's approval, so the turn does not lack a reply.
                RowEffect::EndedAfterTool | RowEffect::PlanProposed(_) => self.replace_reply(None),
                RowEffect::WrapUp => self.is_wrapping_up = true,
                _ => {}
            }
        }
    }

    /// Returns who ended the latest turn, given that the agent is idle. Esc can leave a turn open permanently.
    pub fn get_ended_by(&self) -> Option<EndedBy> {
        Some(if self.is_interrupted || self.turn? == TurnStatus::Open { EndedBy::Person } else { EndedBy::Agent })
    }

    /// Sets the facts that need no screen, and returns the activity from which further facts are derived.
    pub fn set_facts(&self, facts: &mut Facts) -> TranscriptActivity {
        facts.set(Fact::GoalOpen, self.has_goal);
        facts.set(Fact::PrintedCall, self.has_printed_call);
        LastReply::set_facts(self.last_reply.as_ref(), facts);
        facts.set(Fact::WrappedUp, self.is_wrapping_up);
        facts.set(Fact::Tasks, self.tasks.format_subjects());
        self.repeats.set_facts(facts);
        TranscriptActivity {
            prompted_at: self.prompted_at,
            turn_started_at: self.turn_started_at,
            turn_progressed_at: self.progressed_at,
            tool_result_at: self.last_tool_result_at,
            call_cycle: self.repeats.summarize_cycle(),
            compaction_count: self.repeats.compaction_count,
            is_aborted: self.is_aborted,
        }
    }

    /// Pairs calls with their results, whichever is read first.
    fn pair_calls(&mut self, row: &TranscriptRow) {
        let pair = |id: &str, others: &mut Vec<String>, unpaired: &mut Vec<String>| {
            // A client may write a call again each time that the status of its batch changes.
            if others.extract_if(.., |other| other == id).count() == 0
                && !unpaired.iter().any(|unpaired_id| unpaired_id == id)
            {
                unpaired.push(id.to_owned());
            }
        };
        for call in &row.calls {
            pair(call.id, &mut self.unmatched_result_ids, &mut self.running_call_ids);
        }
        for result in &row.results {
            pair(result.id, &mut self.running_call_ids, &mut self.unmatched_result_ids);
        }
    }

    fn record_usage(&mut self, row: &TranscriptRow) {
        self.model = row.model.map(String::from).or(self.model.take());
        self.context_tokens = row.context_tokens.or(self.context_tokens);
        self.context_window = row.context_window.or(self.context_window);
        if let RowEvent::Reply { .. } = row.event {
            self.replied_at = row.parse_time();
            self.reply_prefix_hash =
                (!row.text.is_empty()).then(|| hash_leading_letters(&row.text)).or(self.reply_prefix_hash);
        }
    }

    pub fn prompted_at(&self) -> Option<Time> {
        self.prompted_at
    }

    pub fn get_turn_started_at(&self) -> Option<Time> {
        self.turn_started_at
    }

    /// Whether the latest turn ends with text from the model.
    pub fn has_final_text(&self) -> bool {
        self.last_reply.as_ref().is_some_and(|reply| !reply.text.is_empty())
    }

    pub fn is_tool_running(&self) -> bool {
        !self.running_call_ids.is_empty()
    }

    /// Returns the changes to the task list, or `None` unless the whole list is known.
    pub fn get_task_changes(&self) -> Option<TaskChanges> {
        self.tasks.is_complete.then(|| self.tasks.get_changes())
    }

    /// The number of open tasks that were created or updated after the user's latest prompt. It is a lower bound, and
    /// `None` in place of 0, if the rows that were read include neither that prompt nor the whole list.
    pub fn count_open_tasks(&self) -> Option<u32> {
        (self.tasks.is_complete || !self.tasks.open.is_empty()).then_some(self.tasks.open.len() as u32)
    }
}
