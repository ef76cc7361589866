//! Collects the user's instructions from one transcript, by segment.

use std::collections::HashSet;

use crate::agents::handoff::instruction::{Instruction, format_label};
use crate::agents::handoff::queue::PromptQueue;
use crate::agents::handoff::reference::RecordStore;
use crate::agents::handoff::text::{sanitize_text, truncate_middle};
use crate::agents::transcript::branches::BranchTree;
use crate::agents::transcript::row::{PromptAttachment, RowEffect, RowEvent, TranscriptRow};
use crate::facts::{Time, hash_json, hash_text, hash_without_whitespace};
use crate::rules::Rules;

/// The number of the latest segments whose replies are not truncated.
const WHOLE_REPLY_COUNT: usize = 16;
/// The maximum size of an older reply, which is needed only as a proposal.
const MAX_OLD_REPLY_BYTES: usize = 16 << 10;

pub(super) enum SegmentEntry {
    Instruction(Instruction),
    /// The instructions of a handoff that the conversation received.
    Handoff(Vec<Instruction>),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SegmentState {
    #[default]
    Open,
    Completed,
    Interrupted,
    Failed,
}

/// A row that starts a step of the conversation, with the rows that follow it. See `BranchTree`.
#[derive(Default)]
pub(super) struct HistorySegment {
    pub(super) row_id: Option<u64>,
    pub(super) event: RowEvent,
    pub(super) started_at: Option<Time>,
    /// The start of the segment's prompt, from the user or from genesis.
    pub(super) prompt_prefix: String,
    pub(super) entries: Vec<SegmentEntry>,
    /// The text of the segment's last reply.
    pub(super) reply: String,
    /// A proposed plan, which the next prompt answers.
    pub(super) plan: Option<String>,
    has_model_output: bool,
    pub(super) state: SegmentState,
    pub(super) is_withdrawn: bool,
}

impl HistorySegment {
    pub(super) fn is_prompt(&self) -> bool {
        matches!(self.event, RowEvent::Prompt | RowEvent::Queued)
    }
}

pub struct InstructionHistory<'a> {
    pub(super) rules: &'a Rules,
    store: &'a dyn RecordStore,
    pub(super) branches: BranchTree<'a>,
    /// The segments in file order. There is always at least one.
    pub(super) segments: Vec<HistorySegment>,
    pub(super) queue: PromptQueue,
    last_prompt: Option<Instruction>,
    /// `hash_without_whitespace` of each recorded prompt, withdrawn or not.
    pub(super) prompt_hashes: HashSet<u64>,
    /// The client started this transcript for `/clear`.
    pub(super) follows_clear: bool,
    instruction_count: usize,
    pub(super) unconfirmed_prompts: Vec<Instruction>,
    /// The index of the first segment since `RowEffect::RewriteStarted`.
    rewrite_start: Option<usize>,
    /// The index of the latest segment that an interrupt has withdrawn.
    pub(super) interrupted_index: Option<usize>,
    /// The index of the first segment whose reply is not in an inherited record.
    pub(super) own_start: usize,
}

impl<'a> InstructionHistory<'a> {
    pub fn new(rules: &'a Rules, store: &'a dyn RecordStore) -> Self {
        InstructionHistory {
            rules,
            store,
            branches: BranchTree::new(&rules.handoff.marker),
            segments: vec![HistorySegment::default()],
            queue: PromptQueue::default(),
            last_prompt: None,
            prompt_hashes: HashSet::new(),
            follows_clear: false,
            instruction_count: 0,
            unconfirmed_prompts: Vec::new(),
            rewrite_start: None,
            interrupted_index: None,
            own_start: 0,
        }
    }

    pub(super) fn get_current_segment(&mut self) -> &mut HistorySegment {
        self.segments.last_mut().expect("there is always a segment")
    }

    pub fn add_row(&mut self, row: &TranscriptRow) {
        self.branches.insert(row);
        let queued_id =
            matches!(row.event, RowEvent::Prompt | RowEvent::Queued).then(|| self.resolve_queue(row)).flatten();
        if row.starts_segment() {
            self.start_segment(row);
        }
        match row.event {
            RowEvent::Prompt | RowEvent::Queued => self.add_prompt(row, queued_id),
            RowEvent::Reply { ends_turn } => self.add_reply(row.text.trim(), ends_turn),
            RowEvent::Failed { .. } | RowEvent::Notice { .. }
                if self.get_current_segment().state == SegmentState::Open =>
            {
                self.get_current_segment().state = SegmentState::Failed;
            }
            RowEvent::TurnEnded if self.get_current_segment().state == SegmentState::Open => {
                self.get_current_segment().state = SegmentState::Completed;
            }
            _ => {}
        }
        for effect in &row.effects {
            self.apply_effect(row, effect);
        }
    }

    /// Adds the user's `text` from a `row` that is not a prompt. `label` is the label and the subject of what `text`
    /// answers.
    pub fn add_remark(&mut self, row: &TranscriptRow, label: Option<(&str, &str)>, text: &str) {
        if !text.trim().is_empty() {
            let subject =
                label.map(|(label, subject)| format_label(label, &sanitize_text(&self.rules.secrets, subject)));
            let id = hash_json((self.identify_row(row), &subject, text));
            let instruction = Instruction { subject, ..Instruction::new(id, text.trim()) };
            self.get_current_segment().entries.push(SegmentEntry::Instruction(instruction));
        }
    }

    /// Adds the instructions of a handoff. `covers_replies` is true if its record also has this transcript's replies
    /// so far, as the record of a rewound conversation does.
    pub fn add_handoff(&mut self, instructions: Vec<Instruction>, covers_replies: bool) {
        self.get_current_segment().entries.push(SegmentEntry::Handoff(instructions));
        if covers_replies {
            self.own_start = self.segments.len() - 1;
        }
    }

    /// Whether no instruction and no handoff has been added.
    pub fn is_empty(&self) -> bool {
        self.segments.iter().all(|segment| segment.entries.is_empty())
    }

    pub fn record_scheduled_prompt(&mut self, text: &str) {
        self.queue.record_scheduled_prompt(text);
    }

    /// Returns the instruction id for `row`. A row without an id is identified by its position, because only
    /// transcripts with ids are copied.
    fn identify_row(&mut self, row: &TranscriptRow) -> u64 {
        self.instruction_count += 1;
        row.id.map_or_else(|| hash_json((row.timestamp, self.instruction_count, &row.text)), hash_text)
    }

    /// Returns the id of the queued message that the prompt in `row` delivers, if any.
    fn resolve_queue(&mut self, row: &TranscriptRow) -> Option<u64> {
        let source_id = row.effects.iter().find_map(|effect| match effect {
            RowEffect::DeliveredFromQueue(id) => Some(id.as_str()),
            _ => None,
        });
        let id = source_id.or(row.id).map(hash_text).unwrap_or_default();
        let queued_id = self.queue.remove_delivered(id, row.text.trim());
        // A running client sends its queue first, so this prompt is from a later process.
        if queued_id.is_none() && row.event == RowEvent::Prompt {
            self.queue.discard_dequeued();
            let marker = &self.rules.handoff.marker;
            let prompts = self.queue.drain_prompts().into_iter().filter(|prompt| !prompt.text.starts_with(marker));
            self.get_current_segment().entries.extend(prompts.map(SegmentEntry::Instruction));
        }
        queued_id
    }

    fn start_segment(&mut self, row: &TranscriptRow) {
        const MAX_PREFIX_BYTES: usize = 1000;
        if let Some(old) = self.segments.iter_mut().nth_back(WHOLE_REPLY_COUNT) {
            old.reply = truncate_middle(&self.rules.handoff, &old.reply, MAX_OLD_REPLY_BYTES);
        }
        self.segments.push(HistorySegment {
            row_id: row.id.map(hash_text),
            event: row.event.clone(),
            started_at: row.parse_time(),
            prompt_prefix: row.text[..row.text.floor_char_boundary(MAX_PREFIX_BYTES)].into(),
            ..HistorySegment::default()
        });
    }

    fn add_prompt(&mut self, row: &TranscriptRow, queued_id: Option<u64>) {
        let marker = &self.rules.handoff.marker;
        let text = row.text.trim();
        self.prompt_hashes.insert(hash_without_whitespace(text));
        if text.starts_with(marker) {
            return;
        }
        // If genesis's interrupt restores a prompt to the input box, genesis sends that prompt again, followed by a
        // nudge.
        let is_resent = |earlier: &Instruction| {
            text.strip_prefix(&earlier.text).is_some_and(|suffix| suffix.trim_start().starts_with(marker))
        };
        let instruction = match self.last_prompt.take().filter(is_resent) {
            Some(earlier) => earlier,
            None => Instruction::new(queued_id.unwrap_or_else(|| self.identify_row(row)), text),
        };
        self.last_prompt = Some(instruction.clone());
        self.get_current_segment().entries.push(SegmentEntry::Instruction(instruction));
    }

    fn add_reply(&mut self, text: &str, ends_turn: bool) {
        self.rewrite_start = None;
        self.queue.discard_dequeued();
        let segment = self.get_current_segment();
        segment.has_model_output = true;
        if segment.state != SegmentState::Failed {
            segment.state = if ends_turn { SegmentState::Completed } else { SegmentState::Open };
        }
        if !text.is_empty() {
            text.clone_into(&mut segment.reply);
        }
    }

    fn apply_effect(&mut self, row: &TranscriptRow, effect: &RowEffect) {
        let labels = &self.rules.handoff.labels;
        match effect {
            RowEffect::Answered { question, answer } => {
                self.add_remark(row, Some((&labels.question, question)), answer)
            }
            RowEffect::UserRemark(text) => self.add_remark(row, None, text),
            RowEffect::PlanApproved(plan) => {
                self.add_remark(row, Some((&labels.approval, "")), &sanitize_text(&self.rules.secrets, plan));
            }
            RowEffect::PlanProposed(plan) => self.get_current_segment().plan = Some(plan.clone()),
            RowEffect::Interrupted => self.get_current_segment().state = SegmentState::Interrupted,
            RowEffect::Queue(operation) => self.queue.apply_operation(operation, row.timestamp),
            RowEffect::Attached(attachment) => self.add_attachment(attachment),
            RowEffect::UnconfirmedPrompt(text) if self.prompt_hashes.is_empty() => {
                let id = hash_json((row.timestamp, self.unconfirmed_prompts.len(), text));
                self.unconfirmed_prompts.push(Instruction::new(id, text.trim()));
            }
            RowEffect::LocalCommand => self.queue.discard_dequeued(),
            RowEffect::FollowsClear => self.follows_clear = true,
            RowEffect::RewriteStarted => self.rewrite_start = Some(self.segments.len()),
            RowEffect::RowsRemoved(ids) if !ids.is_empty() => self.remove_rows(ids),
            RowEffect::RolledBack(count) => {
                let segments = self.segments.iter_mut().rev().filter(|segment| !segment.is_withdrawn);
                let mut remaining_count = *count;
                for segment in segments {
                    if remaining_count == 0 {
                        break;
                    }
                    segment.is_withdrawn = true;
                    remaining_count -= usize::from(segment.is_prompt());
                }
            }
            _ => {}
        }
    }

    /// Adds `attachment` to the prompt of the current segment, unless the model has replied since.
    fn add_attachment(&mut self, attachment: &PromptAttachment) {
        let labels = &self.rules.handoff.labels;
        let store = self.store;
        let segment = self.get_current_segment();
        let is_after_prompt = segment.is_prompt() && !segment.has_model_output;
        let Some(SegmentEntry::Instruction(prompt)) = segment.entries.first_mut().filter(|_| is_after_prompt) else {
            return;
        };
        let annotation = match attachment {
            PromptAttachment::Image { media_type, base64 } => store
                .save_image(media_type, base64)
                .map(|path| format_label(&labels.image_copy, &path.to_string_lossy())),
            PromptAttachment::ImagePath(path) => Some(format_label(&labels.image, path)),
            PromptAttachment::Expansion(text) if prompt.text.starts_with('/') || prompt.text.contains('$') => {
                Some(format_label(&labels.expansion, text))
            }
            PromptAttachment::Expansion(_) => None,
        };
        prompt.attachments.extend(annotation);
    }

    /// Applies the removal of the rows with `ids` from the client's history. The client also removes rows when it
    /// compresses the history and when a turn fails, and neither withdraws a prompt.
    fn remove_rows(&mut self, ids: &[String]) {
        let ids: HashSet<u64> = ids.iter().map(|id| hash_text(id)).collect();
        let is_removed =
            |segment: &HistorySegment| segment.is_prompt() && segment.row_id.is_some_and(|id| ids.contains(&id));
        let rewrite_start = self.rewrite_start.take();
        let Some(first) = self.segments.iter().position(is_removed) else { return };
        let withdrawn_start = match (rewrite_start, self.segments[first].state) {
            // The prompts since then repeat earlier ones.
            (Some(start), _) if first < start => start,
            _ if self.segments[first..].iter().any(|segment| segment.event == RowEvent::Compacted) => return,
            (_, SegmentState::Completed) => first,
            (_, SegmentState::Interrupted) if !self.segments[first].has_model_output => {
                self.interrupted_index = Some(first);
                first
            }
            _ => return,
        };
        for segment in &mut self.segments[withdrawn_start..] {
            segment.is_withdrawn = true;
        }
    }
}
