//! `records/` in the state directory: the summaries that were delivered to conversations, with the user's text
//! unmasked.
//!
//! No fact contains the path of a record, so no rule can export one. Each file is named by a hash of its content.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::open_transcript;
use super::source::read_source;
use crate::act::cleanup::remove_file_or_warn;
use crate::act::launch_file::PrivateDirectory;
use crate::agents::handoff::{HandoffSummary, LiveEvidence, RecordStore, SummaryBuilder};
use crate::agents::{ParseDetail, find_client_or_default, read_rows};
use crate::facts::hash_bytes;
use crate::os::file::{get_age, list_directory, open_regular, read_json, touch};
use crate::rules::Rules;

const RECORDS_DIRECTORY: &str = "records";

pub struct RecordDirectory(PrivateDirectory);

impl RecordDirectory {
    pub fn new(state_dir: &Path) -> Self {
        Self(PrivateDirectory(state_dir.join(RECORDS_DIRECTORY)))
    }

    /// Saves `summary`, and returns the path of its record.
    pub fn save_record(&self, summary: &HandoffSummary) -> Result<PathBuf> {
        let json = serde_json::to_vec(summary)?;
        let name = format!("{:016x}.json", hash_bytes(&json));
        let path = self.save_file(&name, &json)?;
        self.0.sync_file(&name)?;
        Ok(path)
    }

    pub fn save_file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.0.write_bytes(name, bytes)?;
        Ok(std::path::absolute(self.0.0.join(name))?)
    }
}

/// Restarts the retention period of the file at `path`. Returns whether the file exists.
fn mark_as_used(path: &Path) -> bool {
    open_regular(path).and_then(|file| touch(&file)).is_ok()
}

impl RecordStore for RecordDirectory {
    fn load_record(&self, name: &str) -> Option<HandoffSummary> {
        let path = self.0.0.join(format!("{name}.json"));
        mark_as_used(&path);
        read_json(&path).inspect_err(|error| tracing::warn!(%error, name, "cannot read the record")).ok()
    }

    fn save_image(&self, media_type: &str, base64: &str) -> Option<PathBuf> {
        let extension =
            media_type.strip_prefix("image/").filter(|subtype| subtype.chars().all(char::is_alphanumeric))?;
        let name = format!("{:016x}.{extension}", hash_bytes(base64.as_bytes()));
        let path = std::path::absolute(self.0.0.join(&name)).ok()?;
        if mark_as_used(&path) {
            return Some(path);
        }
        let saved = self.save_file(&name, &BASE64_STANDARD.decode(base64).ok()?);
        saved.inspect_err(|error| tracing::warn!(%error, name, "cannot save the image")).ok()
    }
}

/// Removes the files that have not been used for `keep_records_for`, except the records of `inherited_handoffs`.
pub fn prune_records(rules: &Rules, state_dir: &Path, inherited_handoffs: &[PathBuf]) {
    for record in inherited_handoffs.iter().filter_map(|handoff| read_source(handoff)?.record) {
        mark_as_used(&record);
    }
    let is_expired =
        |path: &PathBuf| path.metadata().is_ok_and(|metadata| get_age(&metadata) > rules.handoff.keep_records_for);
    for path in list_directory(&state_dir.join(RECORDS_DIRECTORY)).filter(is_expired) {
        remove_file_or_warn(&path);
    }
}

/// Summarizes the conversation in `transcript`, with the user's text unmasked. `inherited` is the summary that the
/// conversation is known to have started from.
pub fn read_summary(
    rules: &Rules,
    store: &dyn RecordStore,
    agent: &str,
    transcript: Option<&Path>,
    inherited: HandoffSummary,
    evidence: &LiveEvidence,
) -> Result<HandoffSummary> {
    let mut reader = SummaryBuilder::new(rules, store, inherited, transcript);
    let Some((path, file)) = open_transcript(transcript)? else { return Ok(reader.finish(evidence)) };
    let client = find_client_or_default(rules, agent).context("the rules have no `[agent.NAME]` table")?;
    let mut read_transcript = |path: &Path, input: &mut dyn Read| {
        let result = read_rows(&*client, ParseDetail::All, input, |row| reader.add_row(row));
        result.with_context(|| format!("{} cannot be read", path.display()))
    };
    for base in client.list_history_bases(path) {
        if let Some((base_path, base_file)) = open_transcript(Some(&base.path))? {
            read_transcript(base_path, &mut base_file.take(base.length))?;
        }
    }
    read_transcript(path, &mut &file)?;

    let mut summary = reader.finish(evidence);
    summary.title = client.read_title(path).map(|title| rules.secrets.mask_text(&title)).or(summary.title);
    summary.transcript_paths.retain(|earlier| path != Path::new(earlier));
    summary.transcript_paths.push(path.display().to_string());
    let max_count = rules.handoff.sections.records.items.unwrap_or(usize::MAX).max(1);
    summary.transcript_paths.drain(..summary.transcript_paths.len().saturating_sub(max_count));
    Ok(summary)
}
