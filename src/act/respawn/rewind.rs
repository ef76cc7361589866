//! Writes the truncated transcript copy that a rewind opens, and describes what was removed.

use uuid::Uuid;

use super::Respawner;
use crate::act::cleanup::remove_file_or_warn;
use crate::act::plan::RewoundCopy;
use crate::agents::handoff::{self, EmptyRecordStore, HandoffSummary, Instruction, SummaryBuilder};
use crate::agents::{RewindRequest, RewindResult, find_client};
use crate::facts::Fact;
use crate::step;

impl Respawner<'_> {
    /// Writes the copy. `summary` covers the whole conversation. Returns `None` if no copy is possible, in which case
    /// the respawn starts a new conversation.
    pub(super) fn write_rewound_copy(&self, summary: &HandoffSummary) -> Option<RewoundCopy> {
        let rules = self.executor.rules;
        let facts = &self.request.facts;
        let client = find_client(self.agent).filter(|_| self.operation.action.rewind && step::can_rewind(facts))?;
        let config = &rules.handoff.rewind;
        // Clients accept only a UUID as the id of a conversation.
        let conversation = Uuid::new_v4().to_string();
        let signature = facts[Fact::ErrorSignature].as_text().and_then(|id| rules.signatures.get(id));
        let rewind = RewindRequest {
            transcript: self.request.target.transcript.as_deref()?,
            conversation: &conversation,
            error: facts[Fact::ErrorText].as_text().unwrap_or_default(),
            suspect: signature.map(|signature| signature.cut).unwrap_or_default(),
            placeholder: &config.placeholder,
            marker: &rules.handoff.marker,
        };
        let mut reader = SummaryBuilder::new(rules, &EmptyRecordStore, HandoffSummary::default(), None);
        let written = client.write_rewound_copy(rewind, &mut |row| reader.add_row(row));
        let RewindResult { path, cut } =
            written.inspect_err(|error| tracing::warn!(%error, "cannot write the rewound copy")).ok()??;
        let removed = reader.finish(&Default::default());
        let details = [
            handoff::quote_instructions(&rules.handoff, &config.requests, find_originals(summary, &removed)),
            handoff::format_masked_section(rules, &config.effects, &[removed.commands, removed.files].concat()),
        ];
        let notice = format!("{} {}", config.notice, config.cuts.get(&cut).map_or("", String::as_str));
        Some(RewoundCopy {
            conversation: conversation.into(),
            length: path.metadata().ok()?.len(),
            path,
            notice,
            details: details.concat(),
        })
    }
}

/// Returns the instructions of `removed` as they appear in `summary`, with their images and context.
fn find_originals<'a>(
    summary: &'a HandoffSummary,
    removed: &'a HandoffSummary,
) -> impl Iterator<Item = &'a Instruction> {
    removed.instructions.iter().map(|instruction| {
        summary.instructions.iter().find(|original| original.id == instruction.id).unwrap_or(instruction)
    })
}

impl RewoundCopy {
    /// Deletes the copy if it was never opened, so that it does not appear in the client's list of conversations.
    pub(super) fn remove_if_unused(&self) {
        if self.path.metadata().is_ok_and(|metadata| metadata.len() == self.length) {
            remove_file_or_warn(&self.path);
        }
    }
}
