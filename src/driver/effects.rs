//! The changes to files that a decision causes. They are committed with the decision and applied after it, so a
//! rollback has changed no file, and neither a kill nor a failed write loses one.

use std::io;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::pauses;
use crate::act;
use crate::audit::{AuditKind, AuditRow};
use crate::database::Database;
use crate::engine::{Decision, EngineState};
use crate::facts::{SessionIdentity, SessionKey, Time};
use crate::os::process::ProcessTable;

const DATABASE_KEY: &str = "pending_effects";

/// An idempotent change to a file in the state directory.
#[derive(Serialize, Deserialize)]
enum FileEffect {
    SaveLaunch(SessionIdentity),
    /// Contains the key of a session that has been removed from the engine state.
    RemoveLaunch(SessionKey),
    /// Contains the key of a session that has been removed from the engine state, or has moved.
    RemovePause(SessionKey),
}

#[derive(Serialize, Deserialize)]
struct PendingEffect {
    effect: FileEffect,
    is_failure_audited: bool,
}

fn load_pending_effects(database: &Database) -> Result<Vec<PendingEffect>> {
    Ok(database.get_value(DATABASE_KEY)?.unwrap_or_default())
}

/// Adds the effects of `decision` to its transaction. Returns whether it has any.
pub(super) fn enqueue_effects(database: &Database, decision: &Decision) -> Result<bool> {
    let mut effects: Vec<FileEffect> = decision.launches_to_save.iter().cloned().map(FileEffect::SaveLaunch).collect();
    if let Some((old_key, _)) = &decision.moved_session {
        effects.push(FileEffect::RemovePause(old_key.clone()));
    }
    for key in &decision.removed_sessions {
        effects.extend([FileEffect::RemoveLaunch(key.clone()), FileEffect::RemovePause(key.clone())]);
    }
    if effects.is_empty() {
        return Ok(false);
    }
    let mut pending = load_pending_effects(database)?;
    pending.extend(effects.into_iter().map(|effect| PendingEffect { effect, is_failure_audited: false }));
    database.set_value(DATABASE_KEY, &pending)?;
    Ok(true)
}

/// Applies the committed effects, inside a later transaction whose committed state is `engine_state`. An effect that
/// fails stays pending. Returns an audit row for each first failure.
pub(super) fn apply_effects(
    state_directory: &Path,
    database: &Database,
    engine_state: &EngineState,
    now: Time,
    processes: &dyn ProcessTable,
) -> Result<Vec<AuditRow>> {
    let mut pending = load_pending_effects(database)?;
    let mut rows = Vec::new();
    if pending.is_empty() {
        return Ok(rows);
    }
    pending.retain_mut(|PendingEffect { effect, is_failure_audited }| {
        if effect.is_obsolete(engine_state, processes) {
            return false;
        }
        let Err(error) = effect.apply(state_directory, processes) else { return false };
        // Any other error comes from reading a process that is exiting.
        let is_file_error = error.chain().any(|cause| cause.is::<io::Error>());
        if is_file_error && !std::mem::replace(is_failure_audited, true) {
            let session =
                engine_state.sessions.get(effect.get_session_key()).map(|session| session.tracked.name.clone());
            let detail = format!("{error:#}. genesis retries on each pass.");
            rows.push(AuditRow { session, ..AuditRow::new(now, AuditKind::Fault, detail) });
        }
        true
    });
    database.set_value(DATABASE_KEY, &pending)?;
    Ok(rows)
}

impl FileEffect {
    fn get_session_key(&self) -> &SessionKey {
        match self {
            FileEffect::SaveLaunch(identity) => &identity.key,
            FileEffect::RemoveLaunch(key) | FileEffect::RemovePause(key) => key,
        }
    }

    /// A key is reused when another agent starts in the same terminal, and the files are then that agent's.
    fn is_obsolete(&self, engine_state: &EngineState, processes: &dyn ProcessTable) -> bool {
        let session = engine_state.sessions.get(self.get_session_key());
        match self {
            FileEffect::SaveLaunch(SessionIdentity { process, .. }) => {
                session.is_none_or(|session| session.tracked.identity.process != *process)
                    || !processes.is_alive(*process)
            }
            FileEffect::RemoveLaunch(_) | FileEffect::RemovePause(_) => session.is_some(),
        }
    }

    fn apply(&self, state_directory: &Path, processes: &dyn ProcessTable) -> Result<()> {
        match self {
            FileEffect::SaveLaunch(identity) => act::save_launch(state_directory, identity, processes),
            FileEffect::RemoveLaunch(key) => {
                act::delete_launch(state_directory, key);
                Ok(())
            }
            FileEffect::RemovePause(key) => pauses::remove_pause(state_directory, Some(key)),
        }
    }
}
