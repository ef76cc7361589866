//! Detects a tool call, or a short cycle of calls, that repeats with the same result.
//!
//! Most calls do not repeat. The result is compared, and the description is stored, only for a call that does.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::agents::transcript::row::{RowEffect, RowEvent, ToolCall, ToolResult, TranscriptRow};
use crate::facts::{Fact, Facts, hash_json, hash_text};
use crate::rules::AgentConfig;

/// The number of ids that are kept of calls without a result, and of results that a client may write again.
const MAX_TRACKED_IDS: usize = 16;
const MAX_DESCRIPTION_CHARS: usize = 200;
/// The number of compactions that are needed to detect a pattern.
const TRACKED_COMPACTIONS: usize = 3;

/// The hashes have 32 bits, because the tracker is stored after each pass over a busy session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RepeatTracker {
    /// The latest finished calls, newest first.
    #[serde(rename = "recent")]
    recent_calls: Vec<TrackedCall>,
    /// For each cycle length, the number of consecutive calls that equalled the call that many positions earlier.
    #[serde(rename = "runs")]
    run_lengths: Vec<u32>,
    #[serde(rename = "running")]
    running_calls: Vec<(u32, TrackedCall)>,
    #[serde(rename = "finished")]
    finished_ids: Vec<u32>,
    /// A turn has ended, and neither genesis nor a hook has started the next one.
    #[serde(rename = "has_rested")]
    has_turn_ended: bool,
    #[serde(rename = "new_calls")]
    new_call_count: u32,
    /// The number of calls after each of the latest compactions, newest first.
    #[serde(rename = "after_compactions")]
    calls_after_compactions: Vec<u32>,
    #[serde(rename = "compactions")]
    pub compaction_count: u32,
    /// The number of consecutive replies of this turn that reached the output limit without a tool call.
    truncated_reply_count: u32,
    /// The latest row is a part of such a reply. A client may write one row for each block of a reply.
    is_in_truncated_reply: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct TrackedCall(u32, Option<RepeatedCall>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct RepeatedCall {
    #[serde(rename = "words")]
    description: String,
    #[serde(rename = "result")]
    result_hash: u32,
    #[serde(rename = "polls")]
    is_polling: bool,
}

impl RepeatTracker {
    /// Updates the tracker with `row`. `is_user_prompt` is true if the row is a prompt that genesis did not send.
    pub fn add_row(&mut self, agent: &AgentConfig, row: &TranscriptRow, is_user_prompt: bool) {
        match row.event {
            RowEvent::Prompt if is_user_prompt => {
                *self = RepeatTracker { compaction_count: self.compaction_count, ..RepeatTracker::default() }
            }
            RowEvent::Prompt => self.has_turn_ended = false,
            RowEvent::TurnEnded | RowEvent::Wake => self.has_turn_ended = true,
            RowEvent::ForcedContinuation => {
                self.has_turn_ended = false;
                let description = agent.repeats.sent_back.clone();
                self.push_call(agent, TrackedCall(0, Some(RepeatedCall { description, ..RepeatedCall::default() })));
            }
            RowEvent::Compacted => {
                self.compaction_count += 1;
                self.calls_after_compactions.insert(0, 0);
                self.calls_after_compactions.truncate(TRACKED_COMPACTIONS);
            }
            _ => {}
        }
        self.count_truncated_replies(row);
        for call in &row.calls {
            self.start_call(agent, call);
        }
        for result in &row.results {
            self.finish_call(agent, result);
        }
    }

    fn count_truncated_replies(&mut self, row: &TranscriptRow) {
        let is_truncated = row.effects.iter().any(|effect| matches!(effect, RowEffect::ReplyTruncated));
        if is_truncated {
            self.truncated_reply_count += u32::from(!self.is_in_truncated_reply);
            self.new_call_count = 0;
        } else if matches!(row.event, RowEvent::Prompt | RowEvent::Wake | RowEvent::Reply { .. }) {
            self.truncated_reply_count = 0;
        }
        self.is_in_truncated_reply = is_truncated;
    }

    fn start_call(&mut self, agent: &AgentConfig, call: &ToolCall) {
        let id = hash_text(call.id) as u32;
        if self.finished_ids.contains(&id) || self.running_calls.iter().any(|(known, _)| *known == id) {
            return;
        }
        // After a turn has ended, a schedule or a background task notification is a valid reason to repeat a call.
        if std::mem::take(&mut self.has_turn_ended) {
            self.recent_calls.clear();
            self.run_lengths.clear();
        }
        let hash = (hash_text(call.tool).rotate_left(1) ^ hash_text(&call.input)) as u32;
        let repeated = self.recent_calls.iter().any(|recent| recent.0 == hash).then(|| {
            let masked_call = agent.secrets.mask_text(&format!("{}: {}", call.tool, call.input));
            let description =
                Vec::from_iter(masked_call.split_whitespace()).join(" ").chars().take(MAX_DESCRIPTION_CHARS).collect();
            RepeatedCall { description, result_hash: 0, is_polling: agent.repeats.waits.is_match(&masked_call) }
        });
        self.running_calls.insert(0, (id, TrackedCall(hash, repeated)));
        self.running_calls.truncate(MAX_TRACKED_IDS);
    }

    fn finish_call(&mut self, agent: &AgentConfig, result: &ToolResult) {
        let id = hash_text(result.id) as u32;
        let Some((_, mut tracked)) = self.running_calls.extract_if(.., |(known, _)| *known == id).next() else {
            return;
        };
        self.finished_ids.insert(0, id);
        self.finished_ids.truncate(MAX_TRACKED_IDS);
        if let Some(repeated) = &mut tracked.1 {
            if agent.repeats.cancelled.iter().any(|phrase| result.output.contains(phrase)) {
                return;
            }
            repeated.result_hash = agent.repeats.hash_output(result.output) as u32;
            repeated.is_polling |= agent.repeats.is_in_progress(result.output);
        }
        self.new_call_count += 1;
        if let Some(call_count) = self.calls_after_compactions.first_mut() {
            *call_count += 1;
        }
        self.push_call(agent, tracked);
    }

    fn push_call(&mut self, agent: &AgentConfig, tracked: TrackedCall) {
        self.run_lengths.resize(self.recent_calls.len(), 0);
        for (run, earlier) in self.run_lengths.iter_mut().zip(&self.recent_calls) {
            let results = tracked.1.as_ref().zip(earlier.1.as_ref());
            let is_same = tracked.0 == earlier.0 && results.is_none_or(|(new, old)| new.result_hash == old.result_hash);
            *run = if is_same { run.saturating_add(1) } else { 0 };
        }
        self.recent_calls.insert(0, tracked);
        self.recent_calls.truncate(agent.repeats.longest_cycle);
        if !self.find_cycle().0.is_empty() {
            self.new_call_count = 0;
        }
    }

    /// Returns the calls of the shortest cycle with the most repetitions, newest first, and the number of repetitions.
    /// Returns no calls if nothing has repeated.
    fn find_cycle(&self) -> (&[TrackedCall], u32) {
        let rounds = self.run_lengths.iter().zip(1..).map(|(run, length)| (run / length + 1, length));
        match rounds.min_by_key(|(rounds, _)| Reverse(*rounds)) {
            Some((rounds @ 2.., length)) => {
                (&self.recent_calls[..self.recent_calls.len().min(length as usize)], rounds)
            }
            _ => (&[], 0),
        }
    }

    /// Returns a hash of the cycle's calls that is independent of their rotation, and the number of repetitions.
    pub fn summarize_cycle(&self) -> (u32, u32) {
        let (calls, rounds) = self.find_cycle();
        (hash_json(calls.iter().fold(0_u32, |sum, tracked| sum.wrapping_add(tracked.0))) as u32, rounds)
    }

    pub fn set_facts(&self, facts: &mut Facts) {
        let repeated = || self.find_cycle().0.iter().rev().filter_map(|tracked| tracked.1.as_ref());
        facts
            .set(Fact::RepeatedCalls, Vec::from_iter(repeated().map(|call| call.description.as_str())).join(", then "));
        facts.set(Fact::Polling, repeated().any(|call| call.is_polling));
        facts.set(Fact::NewCalls, self.new_call_count);
        facts.set(Fact::Continuations, self.truncated_reply_count);
        let max_call_count = self.calls_after_compactions.iter().copied().max();
        facts.set(
            Fact::CallsPerCompaction,
            max_call_count.filter(|_| self.calls_after_compactions.len() == TRACKED_COMPACTIONS),
        );
    }

    /// Whether a loop rule may be about to match.
    pub fn may_be_looping(&self) -> bool {
        !self.find_cycle().0.is_empty()
            || self.truncated_reply_count > 0
            || self.calls_after_compactions.first() == Some(&0)
    }
}
