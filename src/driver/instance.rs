//! The database connection, the rules and the outbox of one genesis process.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;

use super::commit::{DatabaseHandle, lock_mutex};
use super::loaded_rules::LoadedRules;
use super::outbox::Outbox;
use super::paths::Paths;
use super::safeguards;
use crate::audit::AuditRow;
use crate::database::{Database, JsonTable};
use crate::engine::{Decision, EngineState};
use crate::facts::SessionKey;
use crate::host::PrefetchedListing;
use crate::observe::ObserverCache;

/// The state that the threads of one genesis process share.
pub struct Driver {
    pub(super) paths: Paths,
    pub(super) database_handle: Mutex<DatabaseHandle>,
    loaded_rules: Mutex<Arc<LoadedRules>>,
    pub(super) outbox: Outbox,
    /// The threads of probe commands that outlasted their pass. The next pass reads their output.
    pub(super) probe_threads: Mutex<Vec<JoinHandle<()>>>,
    /// The prefetched pane listing, with the database version at its start. It is stale after any other commit.
    pub(super) prefetched_listing: Mutex<Option<(i64, PrefetchedListing)>>,
    /// The observer's caches after the latest pass, so that the next parses only those that have changed.
    pub(super) cache_table: Mutex<JsonTable<SessionKey, ObserverCache>>,
    /// Whether this process is a descendant of an agent. If so, it leaves interventions to a pass.
    pub is_inside_agent: bool,
}

impl Driver {
    pub fn open(paths: &Paths) -> Result<Driver> {
        Driver::new(paths, Database::open(&paths.state_directory)?, None)
    }

    /// Like `open`, but starts the tmux listing for a pass that follows immediately.
    pub fn open_for_pass(paths: &Paths) -> Result<Driver> {
        let database = Database::open(&paths.state_directory)?;
        let prefetched_listing = Some(database.get_data_version()?).zip(paths.start_host_listing());
        let driver = Driver::new(paths, database, None)?;
        *lock_mutex(&driver.prefetched_listing) = prefetched_listing;
        Ok(driver)
    }

    /// `loss_message` describes what happened to the previous database, if that is known.
    pub(super) fn new(paths: &Paths, database: Database, loss_message: Option<String>) -> Result<Driver> {
        let mut handle = DatabaseHandle::new(paths, database);
        let loaded_rules = LoadedRules::load(paths, &handle.database)?;
        loaded_rules.save_if_new(&handle.database)?;
        safeguards::restore_safeguards(paths, &loaded_rules.rules, &mut handle, loss_message)?;
        Ok(Driver {
            paths: paths.clone(),
            database_handle: Mutex::new(handle),
            loaded_rules: Mutex::new(Arc::new(loaded_rules)),
            outbox: Outbox::default(),
            probe_threads: Mutex::default(),
            prefetched_listing: Mutex::default(),
            cache_table: Mutex::default(),
            is_inside_agent: false,
        })
    }

    pub fn get_loaded_rules(&self) -> Arc<LoadedRules> {
        Arc::clone(&lock_mutex(&self.loaded_rules))
    }

    /// Reloads the rules if their files have changed, and reopens the database if it has been replaced or removed.
    pub(super) fn reload_if_changed(&self) -> Result<Arc<LoadedRules>> {
        let is_edited = self.get_loaded_rules().is_outdated(&self.paths);
        let mut handle = lock_mutex(&self.database_handle);
        let is_replaced = handle.database.is_replaced();
        if is_replaced {
            handle.database = Database::open(&self.paths.state_directory)?;
            handle.loaded_state = Default::default();
        }
        if is_edited || is_replaced {
            let loaded_rules = LoadedRules::load(&self.paths, &handle.database)?;
            loaded_rules.save_if_new(&handle.database)?;
            safeguards::restore_safeguards(&self.paths, &loaded_rules.rules, &mut handle, None)?;
            *lock_mutex(&self.loaded_rules) = Arc::new(loaded_rules);
        }
        Ok(self.get_loaded_rules())
    }

    /// Calls `read` with the database and the current engine state.
    pub fn read_state<T>(&self, read: impl FnOnce(&Database, &EngineState) -> Result<T>) -> Result<T> {
        let mut handle = lock_mutex(&self.database_handle);
        handle.load_state()?;
        read(&handle.database, &handle.loaded_state.state)
    }

    /// Appends `rows` to the audit log, for a user action that bypasses the engine.
    pub fn append_audit_rows(&self, rows: Vec<AuditRow>) -> Result<()> {
        let rules = &self.get_loaded_rules().rules;
        let DatabaseHandle { database, loaded_state, .. } = &mut *lock_mutex(&self.database_handle);
        database.commit_decision(loaded_state, rules, |_| {
            Ok((Decision { audit_rows: rows, ..Decision::default() }, self.paths.system.clock.now()))
        })?;
        database.export_audit_log(rules.settings.keep_export_bytes)
    }

    /// Dispatches the outbox and exports the audit log, after commits. An error here cannot block a step request.
    pub(super) fn publish_commits(&self) -> Result<()> {
        let loaded_rules = self.get_loaded_rules();
        let handle = lock_mutex(&self.database_handle);
        let dispatch_result = self.outbox.dispatch(&self.paths, &handle, &loaded_rules);
        handle.database.export_audit_log(loaded_rules.rules.settings.keep_export_bytes)?;
        handle.database.checkpoint_if_needed().and(dispatch_result)
    }

    /// Updates the backups of the pauses and latches.
    pub fn back_up_safeguards(&self) -> Result<()> {
        let backup =
            self.read_state(|_, engine_state| Ok(safeguards::SafeguardBackup::from_state(&self.paths, engine_state)))?;
        backup.save(&self.paths, &self.get_loaded_rules().rules);
        Ok(())
    }

    /// Waits for the messages that are still in their `gather` window, because the next pass may be much later.
    pub fn finish_deliveries(&self) -> Result<()> {
        self.outbox.wait_for_all()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Err(error) = self.outbox.close() {
            tracing::warn!("a notification sender failed: {error:#}");
        }
        for thread in lock_mutex(&self.probe_threads).drain(..) {
            if thread.join().is_err() {
                tracing::warn!("a probe thread panicked");
            }
        }
    }
}
