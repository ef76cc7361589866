//! Exports the audit log to `events.jsonl` for other tools. The file is written from the database, so it catches up
//! after a kill.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{AuditFilter, Database};
use crate::os::file::{FileLock, ensure_regular, open_private_file, open_regular};

pub(super) const EXPORT_FILE: &str = "events.jsonl";
pub(super) const PREVIOUS_EXPORT_FILE: &str = "events.1.jsonl";

impl Database {
    /// Appends the new audit rows to `events.jsonl`. A file above `max_bytes` is rotated first, and replaces the
    /// previous one.
    pub fn export_audit_log(&self, max_bytes: u64) -> Result<()> {
        let path = self.directory.join(EXPORT_FILE);
        let find_last_row = |name| open_regular(&self.directory.join(name)).ok().and_then(|file| read_last_row(&file));
        let is_behind = || {
            self.get_last_seq()
                .map(|newest| newest > 0 && find_last_row(EXPORT_FILE).is_none_or(|(seq, _)| seq != newest))
        };
        let append = || -> Result<bool> {
            // The holder of the lock checks for new rows after it releases the lock, so no other process needs to wait.
            let Some(_lock) = FileLock::acquire(&self.directory.join("export.lock"), Duration::ZERO)? else {
                return Ok(false);
            };
            let (last_seq, complete_bytes) = find_last_row(EXPORT_FILE).unzip();
            let last_seq = last_seq.or_else(|| Some(find_last_row(PREVIOUS_EXPORT_FILE)?.0)).unwrap_or(0);
            let is_from_other_database = last_seq > self.get_last_seq()?;
            let file = open_private_file(&path)?;
            ensure_regular(&file.metadata()?)?;
            file.set_len(complete_bytes.unwrap_or(0))?;
            if is_from_other_database || complete_bytes > Some(max_bytes) {
                fs::rename(&path, self.directory.join(PREVIOUS_EXPORT_FILE))?;
            }
            let mut writer = BufWriter::new(open_private_file(&path)?);
            let filter =
                AuditFilter { after_seq: if is_from_other_database { 0 } else { last_seq }, ..AuditFilter::default() };
            self.for_each_audit_row(&filter, |row| Ok(writeln!(writer, "{}", serde_json::to_string(&row)?)?))?;
            writer.flush()?;
            Ok(filter.after_seq < self.get_last_seq()?)
        };
        while is_behind()? && append().with_context(|| format!("{} cannot be written", path.display()))? {}
        Ok(())
    }
}

/// Returns the `seq` of the last complete row of `file`, and the offset at which that row ends.
fn read_last_row(file: &File) -> Option<(i64, u64)> {
    #[derive(Deserialize)]
    struct ExportedRow {
        seq: i64,
    }
    let length = file.metadata().ok()?.len();
    [4 << 10, 4 << 20].into_iter().find_map(|window: u64| {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start).ok()?;
        let end = memchr::memrchr(b'\n', &tail)?;
        let row: ExportedRow = serde_json::from_slice(tail[..end].rsplit(|byte| *byte == b'\n').next()?).ok()?;
        Some((row.seq, start + end as u64 + 1))
    })
}
