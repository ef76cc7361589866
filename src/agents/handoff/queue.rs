//! Tracks a client's message queue, in order to find the prompts that a crash has left undelivered.

use std::collections::HashSet;

use super::instruction::Instruction;
use crate::agents::transcript::row::{QueueOperation, QueueOperationKind};
use crate::facts::{hash_json, hash_text};

struct QueuedMessage {
    /// The id of the instruction that the message becomes.
    id: u64,
    text: String,
    has_typed_id: bool,
    may_be_typed: bool,
    is_dequeued: bool,
}

#[derive(Default)]
pub struct PromptQueue {
    messages: Vec<QueuedMessage>,
    /// The ids of the messages that the user withdrew.
    pub withdrawn_ids: HashSet<u64>,
    /// Hashes of the prompts that the agent has scheduled. An older client queues them like the user's.
    scheduled_prompts: HashSet<u64>,
}

impl PromptQueue {
    pub fn record_scheduled_prompt(&mut self, text: &str) {
        self.scheduled_prompts.insert(hash_text(text.trim()));
    }

    pub fn apply_operation(&mut self, operation: &QueueOperation, timestamp: Option<&str>) {
        let typed_id = operation.id.as_deref().map(hash_text);
        let is_selected = |message: &QueuedMessage| match (typed_id, &operation.text) {
            _ if message.is_dequeued => false,
            (Some(id), _) => message.id == id,
            (None, Some(text)) => message.text == *text,
            (None, None) => !message.has_typed_id,
        };
        match (operation.kind, self.messages.iter().position(is_selected)) {
            (QueueOperationKind::Enqueue { may_be_typed }, _) => {
                let text = operation.text.clone().unwrap_or_default();
                let is_scheduled = typed_id.is_none() && self.scheduled_prompts.contains(&hash_text(&text));
                self.messages.push(QueuedMessage {
                    id: typed_id.unwrap_or_else(|| hash_json((timestamp, &text))),
                    text,
                    has_typed_id: typed_id.is_some(),
                    may_be_typed: may_be_typed && !is_scheduled,
                    is_dequeued: false,
                });
            }
            (QueueOperationKind::Dequeue, Some(index)) => self.messages[index].is_dequeued = true,
            (QueueOperationKind::Withdraw, Some(index)) => {
                self.withdrawn_ids.insert(self.messages.remove(index).id);
            }
            (_, None) => {}
        }
    }

    /// Removes the message that a row with `id` and `text` delivers, and returns that message's id.
    pub fn remove_delivered(&mut self, id: u64, text: &str) -> Option<u64> {
        let by_id = self.messages.iter().position(|message| message.id == id);
        let by_text = || self.messages.iter().position(|message| !message.has_typed_id && message.text == text);
        let index = by_id.or_else(by_text)?;
        Some(self.messages.remove(index).id)
    }

    /// Discards the dequeued messages that no row has delivered, because the client has continued without them.
    pub fn discard_dequeued(&mut self) {
        self.messages.retain(|message| !message.is_dequeued);
    }

    /// Empties the queue, and returns the user's prompts in it.
    pub fn drain_prompts(&mut self) -> Vec<Instruction> {
        let prompts = self.messages.drain(..).filter(|message| message.may_be_typed);
        prompts.map(|message| Instruction::new(message.id, message.text)).collect()
    }
}
