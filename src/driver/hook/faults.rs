//! Records the latest hook error in a file. A hook must not print errors to its agent, and the database may be the
//! cause.

use std::path::Path;

use crate::facts::{Fault, SignedDuration, Time};
use crate::os::file::{MAX_STATE_BYTES, create_private_directory, get_modified_time, overwrite, read_text};
use crate::os::panic::CaughtPanic;
use crate::rules::Rules;

/// The first line of the file is the fault's summary, and the rest is its detail.
const FILE_NAME: &str = "hook.fault";

/// Writes `error` to the fault file. A busy database is not recorded, because the next call does the remaining work.
pub fn record_fault(state_directory: &Path, error: &anyhow::Error) {
    if crate::database::is_busy(error) {
        return;
    }
    let path = state_directory.join(FILE_NAME);
    let text = match error.downcast_ref::<CaughtPanic>() {
        Some(panic) => format!("{}\n{}", panic.format_summary(), panic.message),
        None => format!("{error:#}"),
    };
    let result = create_private_directory(state_directory).and_then(|()| overwrite(&path, &text));
    if let Err(write_error) = result {
        tracing::warn!("cannot write {}: {write_error}", path.display());
    }
}

/// Returns the latest fault, masked, and its age at `now`, if that is less than `max_age`.
pub fn read_recent_fault(
    rules: &Rules,
    state_directory: &Path,
    max_age: SignedDuration,
    now: Time,
) -> Option<(Fault, SignedDuration)> {
    let path = state_directory.join(FILE_NAME);
    let age = now - get_modified_time(&path.metadata().ok()?);
    if age >= max_age {
        return None;
    }
    let text = rules.secrets.mask_text(&read_text(&path, MAX_STATE_BYTES).ok()?);
    let fault = match text.split_once('\n') {
        Some((summary, detail)) => Fault { summary: summary.into(), detail: Some(detail.into()) },
        None => Fault::from(text),
    };
    Some((fault, age))
}
