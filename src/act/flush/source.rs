//! The data from which a handoff is rendered. The next handoff builds on this data instead of the rendered text, so
//! handoffs never nest.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::get_sidecar_paths;
use super::records::{RecordDirectory, read_summary};
use crate::act::PrivateDirectory;
use crate::agents::handoff::{
    HandoffAudience, HandoffContext, HandoffSummary, format_reference, quote_instructions, render_handoff,
};
use crate::facts::SessionKey;
use crate::os::file::{MAX_STATE_BYTES, read_json, read_text};
use crate::rules::Rules;

/// The input of a handoff's rendering, stored masked next to the handoff.
#[derive(Serialize, Deserialize)]
pub struct HandoffSource {
    pub session: SessionKey,
    pub generation: u64,
    #[serde(default)]
    pub agent: String,
    #[serde(rename = "digest")]
    pub summary: HandoffSummary,
    /// `None` in a source of database format 2 or earlier, where only the rendered text has this data.
    #[serde(default)]
    pub circumstances: Option<HandoffContext>,
    #[serde(default)]
    pub budget_bytes: usize,
    /// The path at which a delivery writes the unabridged text. `None` means next to the record.
    #[serde(default, with = "crate::facts::stored_path")]
    pub unabridged_path: Option<PathBuf>,
    /// The path of the record that contains `summary` unmasked, if the handoff was written for delivery.
    #[serde(default, with = "crate::facts::stored_path")]
    pub record: Option<PathBuf>,
}

impl HandoffSource {
    pub fn mask(mut self, rules: &Rules) -> HandoffSource {
        self.summary = self.summary.mask(&rules.secrets);
        self.circumstances = self.circumstances.map(|circumstances| circumstances.mask(&rules.secrets));
        self
    }

    /// Returns the text within the budget and, if that is truncated, the unabridged text, which the caller must write
    /// to `unabridged_path`.
    pub fn render(&self, rules: &Rules, audience: HandoffAudience, unabridged_path: &Path) -> (String, Option<String>) {
        let circumstances = self.circumstances.clone().unwrap_or_default();
        let unabridged_text = render_handoff(rules, &self.summary, &circumstances, audience, None);
        if unabridged_text.len() <= self.budget_bytes {
            return (unabridged_text, None);
        }
        let budget = Some((self.budget_bytes, unabridged_path));
        (render_handoff(rules, &self.summary, &circumstances, audience, budget), Some(unabridged_text))
    }

    fn load_record(&self) -> Option<HandoffSummary> {
        read_json(self.record.as_ref()?).ok()
    }

    /// Replaces masked instructions with their originals, if the transcript still contains them.
    fn unmask_from_transcript(&mut self, rules: &Rules, records: &RecordDirectory) {
        let mask = &rules.handoff.mask;
        if !self.summary.instructions.iter().any(|instruction| instruction.format(&rules.handoff).contains(mask)) {
            return;
        }
        let transcript = self.summary.transcript_paths.last().map(Path::new);
        let originals =
            read_summary(rules, records, &self.agent, transcript, HandoffSummary::default(), &Default::default());
        for original in originals.into_iter().flat_map(|summary| summary.instructions) {
            if let Some(masked) = self.summary.instructions.iter_mut().find(|masked| masked.id == original.id) {
                *masked = original;
            }
        }
    }
}

pub fn read_source(handoff: &Path) -> Option<HandoffSource> {
    let source: HandoffSource = read_json(&get_sidecar_paths(handoff)[0]).ok()?;
    Some(HandoffSource { summary: source.summary.migrate(), ..source })
}

/// Returns the summary of the handoff at the path `handoff`, unmasked if it has a record.
pub fn load_handoff_summary(handoff: Option<&Path>) -> HandoffSummary {
    let source = handoff.and_then(read_source);
    source.map(|source| source.load_record().unwrap_or(source.summary)).unwrap_or_default()
}

fn get_record_name(record: &Path) -> String {
    record.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Formats the parts of the handoff at the path `handoff` that a reopened conversation needs: the undelivered
/// instructions in `summary`, and the reference to the record. A copy always needs the reference, because it lacks some
/// transcript rows.
pub fn format_prompt_suffix(rules: &Rules, handoff: &Path, summary: &HandoffSummary, is_copy: bool) -> String {
    let undelivered = summary.instructions.iter().filter(|instruction| instruction.is_undelivered);
    let quotation = quote_instructions(&rules.handoff, &rules.handoff.sections.undelivered, undelivered);
    let record = (is_copy || !quotation.is_empty()).then(|| read_source(handoff)?.record).flatten();
    match record {
        Some(record) => format!("{quotation}\n{}", format_reference(&get_record_name(&record))),
        None => quotation,
    }
}

/// Renders the handoff at the path `handoff` for delivery to a conversation, with the user's text unmasked and a
/// reference to its record. Creates the record if necessary.
pub fn format_delivery(rules: &Rules, state_dir: &Path, handoff: &Path) -> Result<String> {
    let Some(mut source) = read_source(handoff).filter(|source| source.circumstances.is_some()) else {
        return read_text(handoff, MAX_STATE_BYTES).with_context(|| format!("{} cannot be read", handoff.display()));
    };
    let records = RecordDirectory::new(state_dir);
    let record = match source.load_record().zip(source.record.clone()) {
        Some((summary, record)) => {
            source.summary = summary;
            record
        }
        None => {
            source.unmask_from_transcript(rules, &records);
            records.save_record(&source.summary)?
        }
    };
    let record_name = get_record_name(&record);
    let unabridged_path = source.unabridged_path.clone().unwrap_or_else(|| record.with_extension("md"));
    let (text, unabridged_text) =
        source.render(rules, HandoffAudience::Successor { record_name: &record_name }, &unabridged_path);
    if let Some(unabridged_text) = unabridged_text {
        let file_name = unabridged_path.file_name().unwrap_or_default().to_string_lossy();
        PrivateDirectory(unabridged_path.with_file_name("")).write_bytes(&file_name, unabridged_text.as_bytes())?;
    }
    Ok(text)
}
