//! The reference by which a conversation names its predecessor.
//!
//! Each handoff that genesis delivers has a line with the name of an immutable record, and the client keeps that line
//! in its transcript. So the link survives a resume, a fork and a rewind, in any session.

use std::path::PathBuf;

use super::instruction::Instruction;
use super::summary::HandoffSummary;
use crate::facts::hash_json;
use crate::rules::HandoffConfig;

/// This prefix must never change, because existing transcripts contain it.
const REFERENCE_PREFIX: &str = "genesis-record: ";
/// The length of a record name, in hexadecimal digits.
const NAME_LENGTH: usize = 16;

/// Access to the handoff records and image copies that summarising a transcript needs.
pub trait RecordStore {
    fn load_record(&self, name: &str) -> Option<HandoffSummary>;

    /// Saves a copy of an image that the user pasted, and returns its path.
    fn save_image(&self, media_type: &str, base64: &str) -> Option<PathBuf>;
}

/// A store that has no records, and saves nothing.
pub struct EmptyRecordStore;

impl RecordStore for EmptyRecordStore {
    fn load_record(&self, _name: &str) -> Option<HandoffSummary> {
        None
    }

    fn save_image(&self, _media_type: &str, _base64: &str) -> Option<PathBuf> {
        None
    }
}

pub fn format_reference(record_name: &str) -> String {
    format!("{REFERENCE_PREFIX}{record_name}")
}

/// Returns the record name in the last reference of `text`. A quoted reference does not count.
pub fn find_reference(text: &str) -> Option<&str> {
    let mut names = text.lines().filter_map(|line| line.trim().strip_prefix(REFERENCE_PREFIX));
    names.rfind(|name| name.len() == NAME_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Parses the instructions from the text of a delivered `handoff`. It is the fallback for a missing record.
pub fn parse_instructions(config: &HandoffConfig, handoff: &str) -> Vec<Instruction> {
    let titles = [&config.sections.mission.title, &config.sections.requests.title];
    let sections = handoff.split("\n## ").filter_map(|section| section.split_once('\n'));
    let bodies = sections.filter(|(title, _)| titles.iter().any(|expected| expected == title));
    let quotations = bodies.flat_map(|(_, body)| body.split("\n\n")).map(|paragraph| {
        let lines = paragraph.lines().filter_map(|line| line.strip_prefix('>'));
        lines.map(|line| line.trim_prefix(' ')).collect::<Vec<_>>().join("\n")
    });
    let is_escaped = handoff.contains(&config.escape_notice);
    let texts = quotations.filter(|text| !text.is_empty());
    let texts = texts.map(|text| if is_escaped { text.replace("\\@", "@") } else { text });
    texts.enumerate().map(|(index, text)| Instruction::new(hash_json((index, &text)), text)).collect()
}
