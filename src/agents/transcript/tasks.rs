//! Tracks the agent's task list through its tool calls, whose rows may be out of order.

use serde::{Deserialize, Serialize};

use super::row::{AgentTask, RowEffect, TaskUpdate, TranscriptRow};
use crate::facts::{TaskChanges, Time};
use crate::rules::SecretMasker;

/// The maximum number of open tasks, and of updates of unknown tasks. Above it, the oldest are dropped.
const MAX_OPEN_TASKS: usize = 200;
/// The maximum number of subjects in `format_subjects`.
const MAX_LISTED_SUBJECTS: usize = 20;
const MAX_SUBJECT_CHARS: usize = 120;

fn is_open(status: &str) -> bool {
    !matches!(status, "completed" | "deleted" | "cancelled")
}

fn is_task_change(effect: &RowEffect) -> bool {
    matches!(effect, RowEffect::TaskListReplaced(_) | RowEffect::TaskUpdated(_) | RowEffect::TaskCreated(_))
}

/// The tasks that are not done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskList {
    pub open: Vec<AgentTask>,
    /// Tasks that are not done, and were last changed before the user's latest prompt. See `expire_tasks`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stale: Vec<AgentTask>,
    /// The rows that were read have created a list, even if all of its tasks are done.
    #[serde(rename = "seen")]
    pub has_list: bool,
    /// No task can be missing: reading started at the first row, or a row replaced the whole list, or `expire_tasks`
    /// emptied it.
    #[serde(rename = "whole")]
    pub is_complete: bool,
    #[serde(rename = "written_at")]
    replaced_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changed_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prompted_at: Option<Time>,
    /// Updates of tasks that are not on the list, each with its time.
    #[serde(rename = "early")]
    unmatched_updates: Vec<(Option<Time>, TaskUpdate)>,
    /// The subjects and details of tasks that are not on the list yet.
    #[serde(skip)]
    pending_descriptions: Vec<(String, String)>,
    /// The list has text that `mask_and_truncate` has not processed.
    #[serde(skip)]
    has_unmasked_text: bool,
}

impl TaskList {
    pub fn add_row(&mut self, row: &TranscriptRow) {
        for effect in &row.effects {
            self.has_unmasked_text |= is_task_change(effect);
            match effect {
                RowEffect::TaskListReplaced(tasks) if row.parse_time() >= self.replaced_at => {
                    self.open = tasks.clone();
                    self.has_list = true;
                    self.is_complete = true;
                    self.replaced_at = row.parse_time();
                    self.open.retain(|task| is_open(&task.status));
                    self.stale.clear();
                }
                RowEffect::TaskUpdated(update) => self.apply_update(row.parse_time(), update.clone()),
                RowEffect::TaskDescribed { subject, details } => {
                    let is_described = |task: &&mut AgentTask| {
                        task.subject == *subject && task.details.is_empty() && !task.is_inherited
                    };
                    match self.open.iter_mut().find(is_described) {
                        Some(task) => task.details.clone_from(details),
                        None => self.pending_descriptions.push((subject.clone(), details.clone())),
                    }
                    self.pending_descriptions.drain(..self.pending_descriptions.len().saturating_sub(MAX_OPEN_TASKS));
                }
                RowEffect::TaskCreated(task) => {
                    let mut updates: Vec<_> =
                        self.unmatched_updates.extract_if(.., |(_, update)| update.task_id == task.id).collect();
                    updates.retain(|(updated_at, _)| *updated_at >= row.parse_time());
                    updates.sort_by_key(|(updated_at, _)| *updated_at);
                    // A new list begins its ids again, and may repeat what it has inherited.
                    self.open.retain(|existing| {
                        if existing.is_inherited { existing.subject != task.subject } else { existing.id != task.id }
                    });
                    for existing in self.open.iter_mut().filter(|existing| existing.id == task.id) {
                        existing.id.clear();
                    }
                    self.stale.retain(|stale| stale.id != task.id);
                    let described =
                        self.pending_descriptions.extract_if(.., |(subject, _)| *subject == task.subject).last();
                    self.open.push(AgentTask { details: described.unwrap_or_default().1, ..task.clone() });
                    self.open.drain(..self.open.len().saturating_sub(MAX_OPEN_TASKS));
                    self.has_list = true;
                    for (updated_at, update) in updates {
                        self.apply_update(updated_at, update);
                    }
                }
                _ => {}
            }
        }
    }

    /// Like `add_row`, but keeps in `open` only the tasks that were created or updated after the user's latest prompt.
    /// `is_late` means that `row` belongs before a row that has been read.
    pub fn add_row_with_expiry(&mut self, row: &TranscriptRow, is_user_prompt: bool, is_late: bool) {
        self.add_row(row);
        let changes_tasks = row.effects.iter().any(is_task_change);
        if changes_tasks {
            self.changed_at = self.changed_at.max(row.parse_time());
        }
        if is_user_prompt {
            self.prompted_at = self.prompted_at.max(row.parse_time());
        }
        let must_expire = match is_late {
            true => (is_user_prompt || changes_tasks) && self.changed_at < self.prompted_at,
            false => is_user_prompt,
        };
        if must_expire {
            self.expire_tasks();
        }
    }

    /// Moves all tasks from `open` to `stale`. A later update of a task moves it back.
    fn expire_tasks(&mut self) {
        self.stale.append(&mut self.open);
        self.stale.drain(..self.stale.len().saturating_sub(MAX_OPEN_TASKS));
        self.unmatched_updates.clear();
        self.is_complete = true;
    }

    /// Marks all open tasks as inherited, when the list passes to another conversation.
    pub fn mark_inherited(&mut self) {
        for task in &mut self.open {
            task.is_inherited = true;
        }
        self.replaced_at = None;
    }

    /// Discards the updates and descriptions that matched no task. Call it after the last row.
    pub fn discard_unmatched(&mut self) {
        self.unmatched_updates.clear();
        self.pending_descriptions.clear();
    }

    /// Returns the changes that the rows made to an inherited list.
    pub fn get_changes(&self) -> TaskChanges {
        let closed = self
            .unmatched_updates
            .iter()
            .filter(|(_, update)| update.status.as_deref().is_some_and(|status| !is_open(status)));
        let ids = closed.map(|(_, update)| &update.task_id).chain(self.open.iter().map(|task| &task.id));
        TaskChanges { is_replaced: self.replaced_at.is_some(), ids: ids.cloned().collect() }
    }

    /// Masks and truncates each subject, and removes the details.
    pub fn mask_and_truncate(&mut self, secrets: &SecretMasker) {
        if !std::mem::take(&mut self.has_unmasked_text) {
            return;
        }
        for task in self.open.iter_mut().chain(&mut self.stale) {
            task.subject = secrets.mask_text(&task.subject).chars().take(MAX_SUBJECT_CHARS).collect();
            task.details.clear();
        }
        for (_, update) in &mut self.unmatched_updates {
            update.subject = None;
            update.description = None;
        }
    }

    pub fn format_subjects(&self) -> String {
        Vec::from_iter(self.open.iter().take(MAX_LISTED_SUBJECTS).map(|task| task.subject.as_str())).join("\n")
    }

    fn apply_update(&mut self, updated_at: Option<Time>, update: TaskUpdate) {
        self.open.extend(self.stale.extract_if(.., |task| task.id == update.task_id));
        let Some(task) = self.open.iter_mut().find(|task| task.id == update.task_id) else {
            self.unmatched_updates.push((updated_at, update));
            self.unmatched_updates.drain(..self.unmatched_updates.len().saturating_sub(MAX_OPEN_TASKS));
            return;
        };
        task.subject = update.subject.unwrap_or_else(|| task.subject.clone());
        task.status = update.status.unwrap_or_else(|| task.status.clone());
        task.details = update.description.unwrap_or_else(|| task.details.clone());
        self.open.retain(|task| is_open(&task.status));
    }
}
