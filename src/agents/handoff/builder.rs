//! Adds the rows of one transcript to a `HandoffSummary`, in a single pass.

use std::io::{self, Read};
use std::mem::take;
use std::path::Path;

use indexmap::IndexSet;

use super::budget::limit_instructions;
use super::history::{InstructionHistory, LiveEvidence};
use super::instruction::Instruction;
use super::reference::{EmptyRecordStore, RecordStore, find_reference, parse_instructions};
use super::summary::{BackgroundWork, BackgroundWorkKind, FailedCommand, HandoffSummary};
use super::text::{sanitize_text, truncate_middle};
use crate::agents::transcript::read_rows;
use crate::agents::transcript::row::{ParseDetail, RowEffect, RowEvent, RowParser, ToolOutcome, TranscriptRow};
use crate::facts::Time;
use crate::rules::Rules;

/// The maximum length of a list whose section sets no limit.
const MAX_ITEMS: usize = 1000;
/// A closing reply below this size, such as "Noted.", is kept together with the replies of the preceding turns.
const MIN_CLOSING_REPLY_BYTES: usize = 200;
const MAX_CLOSING_REPLIES: usize = 4;

pub struct SummaryBuilder<'r> {
    rules: &'r Rules,
    store: &'r dyn RecordStore,
    transcript: Option<&'r Path>,
    summary: HandoffSummary,
    history: InstructionHistory<'r>,
    /// The instructions that apply if the transcript names no predecessor.
    inherited_instructions: Vec<Instruction>,
    has_timestamped_row: bool,
    /// Rows up to this time are already in the summary. See `LegacySummaryFields::read_position`.
    known_until: Option<Time>,
    files: IndexSet<String>,
    pending_calls: Vec<PendingToolCall>,
    /// The results whose call has not been read: a client can write the rows of a short turn out of order.
    unmatched_results: Vec<(String, ToolOutcome)>,
}

/// A tool call whose result has not been read.
struct PendingToolCall {
    id: String,
    description: Option<String>,
    changed_path: Option<String>,
    polled_handle: Option<String>,
}

impl<'r> SummaryBuilder<'r> {
    /// `inherited` is the summary that the conversation is known to have started from. A reference in the transcript,
    /// which is at the path `transcript`, takes precedence over it.
    pub fn new(
        rules: &'r Rules,
        store: &'r dyn RecordStore,
        inherited: HandoffSummary,
        transcript: Option<&'r Path>,
    ) -> Self {
        let mut builder = SummaryBuilder {
            rules,
            store,
            transcript,
            summary: HandoffSummary::default(),
            history: InstructionHistory::new(rules, store),
            inherited_instructions: Vec::new(),
            has_timestamped_row: false,
            known_until: None,
            files: IndexSet::new(),
            pending_calls: Vec::new(),
            unmatched_results: Vec::new(),
        };
        builder.inherited_instructions = builder.continue_from(inherited.migrate());
        builder
    }

    /// Replaces the state of the work with that of `predecessor`, and returns the predecessor's instructions.
    fn continue_from(&mut self, predecessor: HandoffSummary) -> Vec<Instruction> {
        self.summary = predecessor;
        self.summary.task_list.mark_inherited();
        self.summary.has_own_rows = false;
        self.files = take(&mut self.summary.files).into_iter().collect();
        take(&mut self.summary.instructions)
    }

    pub fn add_row(&mut self, row: &TranscriptRow) {
        let has_content = row.event != RowEvent::Other || !row.effects.is_empty();
        let timestamp = has_content.then(|| row.parse_time()).flatten();
        if !self.has_timestamped_row && timestamp.is_some() {
            self.has_timestamped_row = true;
            self.summary.started_at = self.summary.started_at.or(timestamp);
            let copied =
                self.summary.legacy.read_position.take().filter(|(first_id, _)| Some(first_id.as_str()) == row.id);
            self.known_until = copied.and_then(|(_, last_time)| last_time);
        }
        if timestamp.is_some() && timestamp <= self.known_until {
            return;
        }
        self.history.add_row(row);
        if !has_content {
            return;
        }
        match row.event {
            RowEvent::Prompt | RowEvent::Queued if row.text.trim_start().starts_with(&self.rules.handoff.marker) => {
                self.add_handoff(&row.text);
            }
            RowEvent::Prompt => {
                for failure in &mut self.summary.failures {
                    failure.is_old = true;
                }
            }
            RowEvent::TurnEnded | RowEvent::Notice { .. } | RowEvent::Failed { .. } => {
                self.pending_calls.clear();
                self.unmatched_results.clear();
            }
            _ => {}
        }
        self.summary.has_own_rows |= matches!(row.event, RowEvent::Prompt | RowEvent::Reply { .. });
        self.summary.task_list.add_row(row);
        if matches!(row.event, RowEvent::Prompt | RowEvent::Wake) {
            self.summary.is_interrupted = false;
            self.summary.last_turn_at = timestamp;
        }
        for effect in &row.effects {
            self.apply_effect(row, effect);
        }
        self.pair_calls(row);
    }

    fn pair_calls(&mut self, row: &TranscriptRow) {
        for call in row.calls.iter().cloned() {
            let call = PendingToolCall {
                id: call.id.into(),
                description: call.description,
                changed_path: call.changed_path,
                polled_handle: call.polled_handle,
            };
            match self
                .unmatched_results
                .iter()
                .position(|(id, _)| *id == call.id)
                .map(|index| self.unmatched_results.swap_remove(index))
            {
                Some((_, outcome)) => self.finish_call(row, call, outcome),
                None => self.pending_calls.push(call),
            }
        }
        for result in row.results.iter().cloned() {
            match self
                .pending_calls
                .iter()
                .rposition(|call| call.id == result.id)
                .map(|index| self.pending_calls.swap_remove(index))
            {
                Some(call) => self.finish_call(row, call, result.outcome),
                None => self.unmatched_results.push((result.id.into(), result.outcome)),
            }
        }
    }

    /// Applies the handoff in `text`, a message from genesis, if it has one.
    fn add_handoff(&mut self, text: &str) {
        match find_reference(text).and_then(|name| self.store.load_record(name)) {
            // After a compaction or a resume, a conversation receives its own handoff.
            Some(record)
                if record.transcript_paths.last().map(Path::new).is_some_and(|path| Some(path) == self.transcript) =>
            {
                self.history.add_handoff(record.instructions, false);
            }
            Some(record) => {
                let instructions = self.continue_from(record);
                self.history.add_handoff(instructions, true);
            }
            None if self.inherited_instructions.is_empty() && self.history.is_empty() => {
                self.inherited_instructions = parse_instructions(&self.rules.handoff, text);
            }
            None => {}
        }
    }

    fn apply_effect(&mut self, row: &TranscriptRow, effect: &RowEffect) {
        let summary = &mut self.summary;
        let config = &self.rules.handoff;
        match effect {
            RowEffect::CommandRan(command) => {
                summary.commands.retain(|earlier| earlier != command);
                summary.commands.push(command.clone());
                retain_latest(&mut summary.commands, config.sections.commands.items);
                // If the command fails again, a later effect records that.
                summary.failures.retain(|failure| failure.command != *command);
            }
            RowEffect::CommandFailed { command, output } => self.record_failure(command.clone(), output.clone()),
            RowEffect::FileChanged(path) => self.record_changed_file(path.clone()),
            RowEffect::Summarised(text) if !text.trim().is_empty() => summary.compaction_summary = vec![text.clone()],
            RowEffect::BackgroundEnded(id) | RowEffect::JobDeleted(id) => summary.work.retain(|work| work.id != *id),
            RowEffect::HookContext(text) if text.contains(&config.marker) => self.add_handoff(text),
            // A client records a goal again at each check, and genesis sets it again in each generation.
            RowEffect::GoalSet(goal) if summary.goal.as_deref() != Some(goal.trim()) => {
                summary.goal = Some(goal.trim().into());
                summary.is_interrupted = false;
                self.history.add_remark(row, Some((&config.labels.goal, "")), goal);
            }
            RowEffect::GoalEnded => summary.goal = None,
            RowEffect::Interrupted => summary.is_interrupted = true,
            RowEffect::Titled(title) => summary.title = Some(title.clone()),
            _ => {}
        }
    }

    fn record_changed_file(&mut self, path: String) {
        if self.files.insert(path) && self.files.len() > MAX_ITEMS {
            self.files.shift_remove_index(0);
        }
    }

    fn record_failure(&mut self, command: String, output: String) {
        // The limit is above what a handoff shows, so that masking sees whole secrets, and far below what a tool can
        // print.
        const MAX_OUTPUT_BYTES: usize = 64 << 10;
        let output = truncate_middle(&self.rules.handoff, &output, MAX_OUTPUT_BYTES);
        self.summary.failures.retain(|failure| failure.command != command);
        self.summary.failures.push(FailedCommand { command, output, is_old: false });
        retain_latest(&mut self.summary.failures, self.rules.handoff.sections.failures.items);
    }

    /// Applies the `outcome` of `call`. `row` is the later of the call's row and the result's row.
    fn finish_call(&mut self, row: &TranscriptRow, mut call: PendingToolCall, outcome: ToolOutcome) {
        if let Some(handle) = &call.polled_handle {
            if matches!(outcome, ToolOutcome::Running { .. }) {
                return;
            }
            let ended = self.summary.work.extract_if(.., |work| work.handle.as_ref() == Some(handle));
            call.description = ended.last().map(|work| work.description);
        }
        let (id, kind, handle) = match outcome {
            ToolOutcome::Succeeded => {
                if let Some(path) = call.changed_path {
                    self.record_changed_file(path);
                }
                return;
            }
            ToolOutcome::Failed(output) => {
                if let Some(command) = call.description {
                    self.record_failure(command, output);
                }
                return;
            }
            ToolOutcome::Refused(reason) => {
                let subject = call.description.or(call.changed_path).unwrap_or_default();
                self.summary.commands.retain(|command| *command != subject);
                return self.history.add_remark(row, Some((&self.rules.handoff.labels.refusal, &subject)), &reason);
            }
            ToolOutcome::Started(id) => (id, BackgroundWorkKind::Background, None),
            ToolOutcome::Running { handle } => (call.id, BackgroundWorkKind::Polled, Some(handle)),
            ToolOutcome::Spawned(pid) => (pid.to_string(), BackgroundWorkKind::Process(pid), None),
            ToolOutcome::Scheduled { id, until, is_durable } => {
                if let Some((_, prompt)) =
                    call.description.as_ref().and_then(|description| description.split_once("): "))
                {
                    self.history.record_scheduled_prompt(prompt);
                }
                (id, BackgroundWorkKind::Schedule { until, is_durable, is_own: true }, None)
            }
        };
        self.summary.work.retain(|work| work.id != id);
        self.summary.work.extend(call.description.map(|description| BackgroundWork {
            id,
            description,
            started_at: row.parse_time(),
            kind,
            handle,
        }));
        retain_latest(&mut self.summary.work, None);
    }

    pub fn finish(self, evidence: &LiveEvidence) -> HandoffSummary {
        let SummaryBuilder { rules, mut summary, history, inherited_instructions, files, .. } = self;
        let resolved_history = history.finish(inherited_instructions, evidence);
        summary.instructions = resolved_history.instructions;
        summary.has_unrecorded_withdrawal = resolved_history.has_unrecorded_withdrawal;
        summary.dropped_instruction_count += limit_instructions(&rules.handoff, &mut summary.instructions);
        let mut replies = resolved_history.replies;
        retain_latest(&mut replies, Some(MAX_CLOSING_REPLIES));
        replies.drain(..replies.iter().rposition(|reply| reply.len() >= MIN_CLOSING_REPLY_BYTES).unwrap_or(0));
        replies.dedup();
        summary.last_reply = replies.last().map(|reply| sanitize_text(&rules.secrets, reply)).or(summary.last_reply);
        summary.closing_replies.extend(Some(replies.join("\n\n")).filter(|reply| !reply.is_empty()));
        retain_latest(&mut summary.closing_replies, None);
        summary.files = files.into_iter().collect();

        let HandoffSummary {
            closing_replies,
            compaction_summary,
            files,
            commands,
            failures,
            work,
            title,
            task_list,
            ..
        } = &mut summary;
        let texts = [closing_replies, compaction_summary, files, commands].into_iter().flatten().chain(title);
        let texts = texts.chain(failures.iter_mut().flat_map(|failure| [&mut failure.command, &mut failure.output]));
        let texts = texts.chain(task_list.open.iter_mut().flat_map(|task| [&mut task.subject, &mut task.details]));
        for text in texts.chain(work.iter_mut().map(|work| &mut work.description)) {
            *text = sanitize_text(&rules.secrets, text);
        }
        task_list.discard_unmatched();
        // Database format 1 stored tasks only as text, which is kept until a transcript has a task list.
        if task_list.has_list {
            let open =
                task_list.open.iter().map(|task| format!("[{}] {}\n{}", task.status, task.subject, task.details));
            summary.tasks = open.map(|task| task.trim_end().into()).collect();
        }
        summary
    }
}

impl HandoffSummary {
    /// Adds `transcript` to this summary of the earlier conversations, without any evidence from other sources.
    pub fn extend(self, rules: &Rules, parser: &dyn RowParser, transcript: impl Read) -> io::Result<HandoffSummary> {
        let mut builder = SummaryBuilder::new(rules, &EmptyRecordStore, self, None);
        read_rows(parser, ParseDetail::All, transcript, |row| builder.add_row(row))?;
        Ok(builder.finish(&LiveEvidence::default()))
    }
}

fn retain_latest<T>(items: &mut Vec<T>, max_count: Option<usize>) {
    items.drain(..items.len().saturating_sub(max_count.unwrap_or(MAX_ITEMS)));
}
