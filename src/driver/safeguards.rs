//! Pauses and latches block interventions, so they must survive the loss of the database. They are backed up to a file,
//! and to each host while its sessions exist. A new database restores them, and reports the loss.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::commit::DatabaseHandle;
use super::paths::Paths;
use super::pauses::{self, Pauses};
use crate::audit::{AuditKind, AuditRow};
use crate::engine::{Decision, EngineState, Latches};
use crate::facts::{SessionIdentity, SessionKey, Time, hash_json};
use crate::os::file;
use crate::rules::{Rules, Severity};

const FILE_NAME: &str = "safeguards.json";
/// The database has this key once genesis has searched for a backup.
const BACKUP_CHECKED_KEY: &str = "has_looked_for_safeguards";
const DATABASE_DELETED_MESSAGE: &str = "The database had been deleted, so genesis has started a new one.";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Safeguards {
    pauses: BTreeMap<SessionKey, Option<Time>>,
    latches: Latches,
    /// The pid and start time of each server that has a backup, so that a new server triggers a new backup.
    servers: BTreeSet<(u32, u64)>,
}

pub(super) struct SafeguardBackup {
    json: String,
    /// The sessions whose hosts need the backup. `None` if the backups are up to date.
    sessions: Option<Vec<SessionIdentity>>,
}

fn get_backup_name(paths: &Paths) -> String {
    format!("genesis-safeguards-{:016x}", hash_json(paths.state_directory.as_os_str()))
}

impl SafeguardBackup {
    pub fn from_state(paths: &Paths, engine_state: &EngineState) -> SafeguardBackup {
        let terminals = engine_state.sessions.values().filter_map(|session| session.tracked.identity.terminal.as_ref());
        let servers = terminals.map(|terminal| (terminal.server.pid, terminal.server.start_time)).collect();
        let safeguards = Safeguards {
            pauses: Pauses::read(&paths.state_directory, paths.system.clock.now()).0,
            latches: engine_state.collect_latches(),
            servers,
        };
        let json = serde_json::to_string(&safeguards).unwrap_or_default();
        let is_up_to_date = file::read_text(&paths.state_directory.join(FILE_NAME), file::MAX_STATE_BYTES)
            .is_ok_and(|saved| saved == json);
        SafeguardBackup { sessions: (!is_up_to_date).then(|| engine_state.list_identities()), json }
    }

    /// Writes the backup to the hosts and then to the file. A failed write is retried after the next pass.
    pub fn save(self, paths: &Paths, rules: &Rules) {
        let Some(sessions) = &self.sessions else { return };
        for (host, host_sessions) in paths.create_hosts(rules).partition_sessions(sessions) {
            if let Err(error) = host.write_backup(&host_sessions, &get_backup_name(paths), &self.json) {
                tracing::debug!("cannot back up the safeguards to a host: {error}");
                return;
            }
        }
        let path = paths.state_directory.join(FILE_NAME);
        if let Err(error) = file::replace_atomically(&path, |file| file.write_all(self.json.as_bytes())) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
}

/// Restores the backup into a new database, and does nothing for any other. `loss_message` describes what happened to
/// the previous database, if that is known.
pub(super) fn restore_safeguards(
    paths: &Paths,
    rules: &Rules,
    handle: &mut DatabaseHandle,
    loss_message: Option<String>,
) -> Result<()> {
    let DatabaseHandle { database, loaded_state, .. } = handle;
    if loss_message.is_none() && database.get_value::<bool>(BACKUP_CHECKED_KEY)?.is_some() {
        return Ok(());
    }
    let file_backup = file::read_text(&paths.state_directory.join(FILE_NAME), file::MAX_STATE_BYTES).ok();
    let read_host_backup = || {
        paths
            .create_hosts(rules)
            .partition_sessions(&[])
            .find_map(|(host, _)| host.read_backup(&[], &get_backup_name(paths)))
    };
    let backup = file_backup
        .clone()
        .or_else(read_host_backup)
        .map(|json| serde_json::from_str::<Safeguards>(&json).unwrap_or_default());
    let restore = |engine_state: &mut EngineState| {
        let now = paths.system.clock.now();
        let is_first = database.get_value::<bool>(BACKUP_CHECKED_KEY)?.is_none();
        let mut decision = Decision::default();
        database.set_value(BACKUP_CHECKED_KEY, &true)?;
        let backup = backup.filter(|_| is_first && engine_state.fleet.last_pass_at.is_none());
        if let Some(message) = loss_message.or(backup.as_ref().map(|_| DATABASE_DELETED_MESSAGE.into())) {
            let message =
                message + " Pauses and latches are kept. Open episodes, unsent messages and rates are forgotten.";
            let alert = AuditRow::new_alert(now, Severity::Critical, &message);
            engine_state.fleet.notifications.unrouted.push(alert.clone().into());
            decision.audit_rows = vec![AuditRow::new(now, AuditKind::Fault, message), alert];
        }
        let Safeguards { pauses, latches, .. } = backup.unwrap_or_default();
        engine_state.restore_latches(latches);
        // If the backup file still exists, so do the pause files.
        for (key, until) in pauses.iter().filter(|_| file_backup.is_none()) {
            pauses::write_pause(&paths.state_directory, Some(key), *until)?;
        }
        Ok((decision, now))
    };
    database
        .commit_decision(loaded_state, rules, restore)
        .and_then(|_| database.export_audit_log(rules.settings.keep_export_bytes))
}
