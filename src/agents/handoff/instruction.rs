//! One instruction from the user, with the context that is needed to understand it.

use std::borrow::{Borrow, BorrowMut};

use serde::{Deserialize, Serialize};

use crate::rules::{HandoffConfig, SecretMasker};

/// An instruction is stored, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instruction {
    /// A hash of the id of the instruction's row, which a copy of the conversation preserves.
    pub id: u64,
    /// The user's text, not masked.
    pub text: String,
    /// The question, plan or tool call that the instruction answers, with its label. It is masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The reply that a short `text` accepts or declines. It is masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposal: Option<String>,
    /// Image paths and command expansions, each with its label.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<String>,
    /// The client accepted the instruction, and exited before it sent it to the model.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undelivered: bool,
}

impl Instruction {
    pub fn new(id: u64, text: impl Into<String>) -> Instruction {
        Instruction { id, text: text.into(), ..Instruction::default() }
    }

    /// Formats `text`, preceded by `proposal` and `subject`, and followed by `attachments`.
    pub fn format(&self, config: &HandoffConfig) -> String {
        let proposal = self.proposal.as_ref().map(|reply| format_label(&config.labels.reply, reply));
        let parts = proposal.iter().chain(&self.subject).chain([&self.text]).chain(&self.attachments);
        let parts: Vec<&str> = parts.map(String::as_str).filter(|part| !part.is_empty()).collect();
        parts.join("\n")
    }

    pub fn mask(&mut self, secrets: &SecretMasker) {
        for text in self.attachments.iter_mut().chain([&mut self.text]) {
            *text = secrets.mask_text(text);
        }
    }
}

impl Borrow<String> for Instruction {
    fn borrow(&self) -> &String {
        &self.text
    }
}

impl BorrowMut<String> for Instruction {
    fn borrow_mut(&mut self) -> &mut String {
        &mut self.text
    }
}

/// Formats `text` as an annotation, which the user did not type.
pub fn format_label(label: &str, text: &str) -> String {
    format!("[{}]", format!("{label} {}", text.trim()).trim_end())
}

/// Returns `inherited`, followed by the instructions of `own` after the last one that both lists have.
pub fn merge_instructions(mut inherited: Vec<Instruction>, mut own: Vec<Instruction>) -> Vec<Instruction> {
    let inherited_ids: std::collections::HashSet<u64> = inherited.iter().map(|instruction| instruction.id).collect();
    let last_shared = own.iter().rposition(|instruction| inherited_ids.contains(&instruction.id));
    for instruction in &mut inherited {
        instruction.is_undelivered = false;
    }
    inherited.extend(own.drain(last_shared.map_or(0, |index| index + 1)..));
    inherited
}
