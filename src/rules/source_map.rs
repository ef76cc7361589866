//! The text of the built-in and user rule files in one offset space, so that an offset identifies a position in any
//! file.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

macro_rules! embed_rule_files {
    ($($name:literal),* $(,)?) => { [$((concat!("shipped:", $name), include_str!(concat!("../../rules/", $name)))),*] };
}

const BUILT_IN_FILES: &[(&str, &str)] = &embed_rule_files![
    "rollout.toml",
    "wedge.toml",
    "crash.toml",
    "restore.toml",
    "context.toml",
    "recovery.toml",
    "transient.toml",
    "unknown-error.toml",
    "bad-history.toml",
    "usage-limit.toml",
    "hang.toml",
    "loop.toml",
    "unfinished.toml",
    "early-stop.toml",
    "replies.toml",
    "finished.toml",
    "headless.toml",
    "cost.toml",
    "bloat.toml",
    "dialogs.toml",
    "needs-person.toml",
    "reaper.toml",
    "actions.toml",
    "vetoes.toml",
    "limits.toml",
    "signatures.toml",
    "claude.toml",
    "codex.toml",
    "gemini.toml",
    "pi.toml",
    "opencode.toml",
    "copilot.toml",
    "handoff.toml",
    "notify.toml",
    "settings.toml",
    "lints.toml",
];

/// A hash of the built-in files. It is computed at compile time, because every hook call needs it.
pub const BUILT_IN_HASH: u64 = {
    let mut hash = 0_u64;
    let mut file_index = 0;
    while file_index < BUILT_IN_FILES.len() {
        let mut text = BUILT_IN_FILES[file_index].1.as_bytes();
        while let [byte, rest @ ..] = text {
            hash = hash.wrapping_mul(257).wrapping_add(*byte as u64);
            text = rest;
        }
        file_index += 1;
    }
    hash
};

/// Returns a hash that changes with the text of any rule file, and with the package version.
pub fn compute_fingerprint(user_files: &[RuleFile]) -> u64 {
    crate::facts::hash_json((
        env!("CARGO_PKG_VERSION"),
        BUILT_IN_HASH,
        user_files.iter().map(|file| &file.text).collect::<Vec<_>>(),
    ))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleFile {
    pub name: Cow<'static, str>,
    pub text: Cow<'static, str>,
}

impl RuleFile {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        RuleFile { name: name.into().into(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").into() }
    }
}

#[derive(Debug)]
pub struct SourceMap {
    /// Each file with the offset of its first byte.
    files: Vec<(usize, RuleFile)>,
}

impl SourceMap {
    /// Appends `user_files`, in the given order, to the built-in files.
    pub fn new(user_files: &[RuleFile]) -> Self {
        let built_in_files =
            BUILT_IN_FILES.iter().map(|&(name, text)| RuleFile { name: name.into(), text: text.into() });
        let mut next_offset = 0;
        let assign_offset = |file: RuleFile| {
            let base_offset = next_offset;
            next_offset += file.text.len() + 1;
            (base_offset, file)
        };
        SourceMap { files: built_in_files.chain(user_files.iter().cloned()).map(assign_offset).collect() }
    }

    pub(super) fn files(&self) -> &[(usize, RuleFile)] {
        &self.files
    }

    pub(super) fn is_built_in(&self, offset: usize) -> bool {
        self.files.get(BUILT_IN_FILES.len()).is_none_or(|(base_offset, _)| offset < *base_offset)
    }

    /// Returns the file that contains `span`, and the span relative to that file.
    pub(super) fn locate_span(&self, span: &Range<usize>) -> (&RuleFile, Range<usize>) {
        let (base_offset, file) =
            &self.files[self.files.partition_point(|(base_offset, _)| *base_offset <= span.start) - 1];
        let to_file_offset = |offset: usize| offset.saturating_sub(*base_offset).min(file.text.len());
        (file, to_file_offset(span.start)..to_file_offset(span.end))
    }

    pub(super) fn get_source_text(&self, span: &Range<usize>) -> &str {
        let (file, span) = self.locate_span(span);
        file.text.get(span).unwrap_or_default()
    }

    /// Maps `value_span`, a range in the parsed string `value`, to its source span. `literal_span` is the span of the
    /// literal, with its quotes. Escapes shift offsets, so the range is then found by counting the occurrences of its
    /// text.
    pub(super) fn map_string_span(
        &self,
        literal_span: Range<usize>,
        value: &str,
        value_span: Range<usize>,
    ) -> Range<usize> {
        let literal = self.get_source_text(&literal_span);
        if let Some(start) = literal.find(value).filter(|_| !value.is_empty()) {
            return literal_span.start + start + value_span.start..literal_span.start + start + value_span.end;
        }
        let substring = value[value_span.clone()].trim_matches('"');
        let occurrence_index = value[..value_span.start].matches(substring).count();
        match literal.match_indices(substring).nth(occurrence_index).filter(|_| !substring.is_empty()) {
            Some((start, _)) => literal_span.start + start..literal_span.start + start + substring.len(),
            None => literal_span,
        }
    }
}
