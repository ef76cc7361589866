//! Records the state before `init`, so that `--undo` can restore it byte for byte.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::change::ChangeTarget;
use super::patch::TextPatch;
use crate::facts::hash_text;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InstallReceipt {
    pub edits: Vec<RecordedEdit>,
    /// The directories that `init` created.
    #[serde(rename = "folders")]
    pub created_directories: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecordedEdit {
    #[serde(rename = "place")]
    pub target: ChangeTarget,
    /// The agent whose settings `target` holds.
    pub agent: Option<String>,
    /// The text before genesis was added.
    original: Option<OriginalText>,
    /// The hash of the text that `init` wrote.
    #[serde(rename = "written")]
    pub written_hash: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum OriginalText {
    /// Relative to the text that `init` wrote, so that the receipt holds no copy of a key in the user's file.
    Patch(TextPatch),
    /// The stored format of earlier releases.
    Whole(String),
}

impl InstallReceipt {
    pub fn get_path(state_directory: &Path) -> PathBuf {
        state_directory.join("init.json")
    }

    pub fn read(state_directory: &Path) -> Result<InstallReceipt> {
        let path = InstallReceipt::get_path(state_directory);
        let receipt = ChangeTarget::File(path.clone()).read_text()?.map(|text| serde_json::from_str(&text)).transpose();
        Ok(receipt.with_context(|| format!("{} is damaged: remove it", path.display()))?.unwrap_or_default())
    }

    pub fn find_edit(&self, target: &ChangeTarget) -> Option<&RecordedEdit> {
        self.edits.iter().find(|edit| edit.target == *target)
    }

    /// Returns `text` without genesis: the original text or, if `text` was modified after `init`, the result of
    /// `uninstall`.
    pub fn restore_text(
        &self,
        target: &ChangeTarget,
        text: Option<&str>,
        uninstall: impl FnOnce(&str) -> Result<String>,
    ) -> Result<Option<String>> {
        let Some(text) = text else { return Ok(None) };
        let edit = self.find_edit(target);
        match edit.filter(|edit| edit.written_hash == hash_text(text)).map(|edit| &edit.original) {
            Some(None) => return Ok(None),
            Some(Some(OriginalText::Whole(original))) => return Ok(Some(original.clone())),
            Some(Some(OriginalText::Patch(patch))) if let Some(original) = patch.apply(text) => {
                return Ok(Some(original));
            }
            _ => {}
        }
        let remaining_text = uninstall(text)?;
        let is_blank = remaining_text.chars().all(|character| character.is_whitespace() || "{}".contains(character));
        Ok((!is_blank || edit.is_none_or(|edit| edit.original.is_some())).then_some(remaining_text))
    }

    /// Records an edit of `target`. If `written` is `None`, genesis has been removed from `target`.
    pub fn record_edit(
        &mut self,
        target: &ChangeTarget,
        agent: Option<&str>,
        original: Option<String>,
        written: Option<&str>,
    ) {
        let edit = written.map(|written_text| RecordedEdit {
            target: target.clone(),
            agent: agent.map(Into::into),
            original: original.map(|text| OriginalText::Patch(TextPatch::compute(written_text, &text))),
            written_hash: hash_text(written_text),
        });
        self.edits.retain(|edit| edit.target != *target);
        self.edits.extend(edit);
    }
}
