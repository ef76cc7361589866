//! Determines which of the collected instructions have not been withdrawn, and adds to each the context that it
//! answers.

use std::collections::HashSet;

use super::segments::{HistorySegment, InstructionHistory, SegmentEntry, SegmentState};
use crate::agents::client::LoggedPrompt;
use crate::agents::handoff::instruction::{Instruction, format_label, merge_instructions};
use crate::agents::handoff::screen_tail::{RecordedTurn, ScreenTail};
use crate::agents::handoff::text::{sanitize_text, truncate_middle};
use crate::agents::transcript::row::RowEvent;
use crate::facts::{Time, hash_json, hash_text, hash_without_whitespace};

/// The screen is compared with at most this number of the latest turns.
const MAX_SCREEN_TURNS: usize = 100;

/// Evidence about the conversation's current state, from sources other than its transcript.
#[derive(Default)]
pub struct LiveEvidence<'a> {
    pub screen: Option<ScreenTail<'a>>,
    /// genesis interrupted the latest turn, so the user has not withdrawn its prompt.
    pub is_interrupted_by_genesis: bool,
    /// The prompt on the client's command line, if this is the conversation that the client started with.
    pub launch_prompt: Option<&'a str>,
    /// When the client started, if that command line reopened an earlier conversation.
    pub resumed_at: Option<Time>,
    /// The prompts in the client's own log of its input, if the client has ended.
    pub logged_prompts: &'a [LoggedPrompt],
}

/// The result of reading a transcript.
pub struct ResolvedHistory {
    pub instructions: Vec<Instruction>,
    /// The last reply of each turn, oldest first.
    pub replies: Vec<String>,
    pub has_unrecorded_withdrawal: bool,
}

impl InstructionHistory<'_> {
    /// Marks the segments that the user has withdrawn. Returns whether the screen shows the withdrawal of a prompt that
    /// the transcript still has.
    fn mark_withdrawn_segments(&mut self, evidence: &LiveEvidence) -> bool {
        let abandoned_rows = self.branches.find_abandoned_rows();
        for segment in &mut self.segments {
            segment.is_withdrawn |= segment.row_id.is_some_and(|id| abandoned_rows.contains(&id));
        }
        if evidence.is_interrupted_by_genesis {
            if self.interrupted_index == Some(self.segments.len() - 1) {
                self.get_current_segment().is_withdrawn = false;
            }
        } else if let Some(start) =
            evidence.screen.as_ref().and_then(|screen| self.find_first_withdrawn_on_screen(screen))
        {
            for segment in &mut self.segments[start..] {
                segment.is_withdrawn = true;
            }
            return true;
        }
        false
    }

    /// Returns the index of the first segment that the transcript has and `screen` shows to be withdrawn.
    fn find_first_withdrawn_on_screen(&self, screen: &ScreenTail) -> Option<usize> {
        let live = self.segments.iter().enumerate().rev().filter(|(_, segment)| !segment.is_withdrawn);
        let since_compaction = live.take_while(|(_, segment)| segment.event != RowEvent::Compacted);
        let mut prompts: Vec<_> = since_compaction.filter(|(_, segment)| segment.is_prompt()).collect();
        prompts.truncate(MAX_SCREEN_TURNS);
        prompts.reverse();
        let turns: Vec<_> = prompts
            .iter()
            .map(|(_, segment)| RecordedTurn { prompt: &segment.prompt_prefix, reply: &segment.reply })
            .collect();
        let (index, first_unshown) = prompts.get(screen.count_remaining_turns(&turns)?)?;
        let is_in_period = first_unshown.started_at.is_some_and(|time| screen.period.contains(&time));
        (is_in_period && first_unshown.event == RowEvent::Prompt).then_some(*index)
    }

    /// Gives `prompt` the plan, reply or question of `previous` that it answers.
    fn add_context(&self, prompt: &mut Instruction, previous: &HistorySegment) {
        let config = &self.rules.handoff;
        let secrets = &self.rules.secrets;
        let last_paragraph = previous.reply.rsplit("\n\n").next().unwrap_or_default();
        let question = last_paragraph.ends_with(['?', '？']).then_some(last_paragraph);
        let is_short_answer = || !previous.reply.is_empty() && config.acceptance.is_match(&prompt.text);
        if let Some(plan) = &previous.plan {
            prompt.subject = Some(format_label(&config.labels.proposal, &sanitize_text(secrets, plan)));
        } else if question != Some(&previous.reply) && is_short_answer() {
            prompt.proposal =
                Some(truncate_middle(config, &sanitize_text(secrets, &previous.reply), config.proposal_bytes));
        } else {
            prompt.subject =
                question.map(|question| format_label(&config.labels.question, &sanitize_text(secrets, question)));
        }
    }

    /// Returns the instructions and replies that still apply. `inherited` is used only if the transcript has no
    /// handoff.
    pub fn finish(mut self, inherited: Vec<Instruction>, evidence: &LiveEvidence) -> ResolvedHistory {
        let has_unrecorded_withdrawal = self.mark_withdrawn_segments(evidence);
        let is_handoff = |entry: &SegmentEntry| matches!(entry, SegmentEntry::Handoff(_));
        let has_handoff = self.segments.iter().flat_map(|segment| &segment.entries).any(is_handoff);
        // A rewind to the first row removes genesis's prompt, but withdraws none of the earlier instructions in its
        // handoff.
        if let Some(first) = self.segments.iter_mut().find(|segment| !segment.entries.is_empty()) {
            first.is_withdrawn &= !first.entries.iter().all(is_handoff);
        }
        let mut excluded_ids = self.find_withdrawn_ids();
        let mut instructions = self.collect_instructions();
        if self.prompt_hashes.is_empty() {
            let marker = &self.rules.handoff.marker;
            instructions.extend(self.unconfirmed_prompts.drain(..).filter(|prompt| !prompt.text.starts_with(marker)));
        }
        instructions.extend(self.collect_undelivered(evidence));
        if !has_handoff {
            instructions = merge_instructions(inherited, instructions);
        }
        // Inserting each id also removes the duplicates of a row that was recorded twice.
        instructions.retain(|instruction| {
            let is_empty = instruction.text.is_empty() && instruction.attachments.is_empty();
            !is_empty && excluded_ids.insert(instruction.id)
        });
        let own_segments = self.segments.drain(self.own_start..).filter(|segment| !segment.is_withdrawn);
        let replies = own_segments.map(|segment| segment.reply).filter(|reply| !reply.is_empty()).collect();
        ResolvedHistory { instructions, replies, has_unrecorded_withdrawal }
    }

    /// Returns the prompts that the client accepted and never recorded as sent.
    fn collect_undelivered(&mut self, evidence: &LiveEvidence) -> Vec<Instruction> {
        let is_unrecorded = |text: &str| !self.prompt_hashes.contains(&hash_without_whitespace(text));
        let last_prompt = self.segments.iter().rfind(|segment| segment.is_prompt());
        let may_lack_launch_prompt = last_prompt.is_none_or(|prompt| prompt.started_at < evidence.resumed_at);
        let launch_prompt =
            evidence.launch_prompt.filter(|text| may_lack_launch_prompt && !self.follows_clear && is_unrecorded(text));
        let mut prompts = Vec::from_iter(launch_prompt.map(|text| Instruction::new(hash_text(text), text.trim())));
        // The log also has prompts that were withdrawn, which cannot be true of one from a turn that is still open.
        let open_turn =
            self.segments.last().filter(|segment| segment.state == SegmentState::Open && !segment.is_withdrawn);
        if let Some(started_at) = open_turn.and_then(|segment| segment.started_at) {
            let logged = evidence.logged_prompts.iter().filter(|prompt| prompt.unix_seconds >= started_at.as_second());
            let logged = logged.filter(|prompt| is_unrecorded(&prompt.text) && Some(&*prompt.text) != launch_prompt);
            prompts.extend(
                logged.map(|prompt| Instruction::new(hash_json((prompt.unix_seconds, &prompt.text)), &prompt.text)),
            );
        }
        prompts.extend(self.queue.drain_prompts());
        prompts.retain(|prompt| !prompt.text.starts_with(&self.rules.handoff.marker));
        prompts.into_iter().map(|prompt| Instruction { is_undelivered: true, ..prompt }).collect()
    }

    /// Returns the ids of the instructions that the user has withdrawn. An earlier handoff may still have them.
    fn find_withdrawn_ids(&self) -> HashSet<u64> {
        let mut ids = self.queue.withdrawn_ids.clone();
        for segment in &self.segments {
            for entry in &segment.entries {
                match entry {
                    SegmentEntry::Instruction(instruction) if segment.is_withdrawn => ids.insert(instruction.id),
                    SegmentEntry::Instruction(instruction) => ids.remove(&instruction.id),
                    SegmentEntry::Handoff(_) => false,
                };
            }
        }
        ids
    }

    /// Moves the instructions out of the live segments, in order.
    fn collect_instructions(&mut self) -> Vec<Instruction> {
        let mut instructions = Vec::new();
        let mut previous_index = 0;
        for index in 0..self.segments.len() {
            if self.segments[index].is_withdrawn {
                continue;
            }
            let entries = std::mem::take(&mut self.segments[index].entries);
            let segment = &self.segments[index];
            for (position, entry) in entries.into_iter().enumerate() {
                match entry {
                    SegmentEntry::Handoff(inherited) => instructions = merge_instructions(inherited, instructions),
                    SegmentEntry::Instruction(mut instruction) => {
                        if position == 0 && segment.is_prompt() && instruction.subject.is_none() {
                            self.add_context(&mut instruction, &self.segments[previous_index]);
                        }
                        instructions.push(instruction);
                    }
                }
            }
            if segment.is_prompt() || segment.plan.is_some() || !segment.reply.is_empty() {
                previous_index = index;
            }
        }
        instructions
    }
}
