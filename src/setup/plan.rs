//! The changes of `init` or `init --undo`. They are computed first, and then applied completely or not at all.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::change::{ChangeTarget, SetupChange};
use super::client_settings::ConfigurableClient;
use super::receipt::InstallReceipt;
use super::schedule::{SystemScheduler, TickCommand, cron};
use super::{GenesisInvocation, UserDirectories, alias, json};
use crate::driver::Paths;
use crate::notify::DeliveryEnvironment;
use crate::os::file::create_private_directory;
use crate::rules::{RuleFile, Rules};

/// Used in place of an agent name in the receipt entry of a shell startup file.
const SHELL_AGENT: &str = "$SHELL";
const SCHEDULE_PURPOSE: &str = "a pass every minute";
/// This name sorts first, so that the user's own rule files override it.
const CONSENT_FILE: &str = "00-init.toml";
const CONSENT_TEXT: &str = "# Written by `genesis init`: genesis may act on every session. Delete this file to take that back.\n\n\
     [let]\ncanary = true\n";

pub struct InstallPlan<'a> {
    pub changes: Vec<SetupChange>,
    /// The scheduler to start, so that it runs `tick`.
    pub scheduler_to_start: Option<SystemScheduler>,
    schedulers_to_stop: Vec<SystemScheduler>,
    /// The rules directory to create, because it must exist once a command line names it.
    missing_rules_directory: Option<PathBuf>,
    is_undo: bool,
    receipt: InstallReceipt,
    paths: &'a Paths,
    home: &'a UserDirectories,
}

/// Whether the user has allowed genesis to act on all sessions.
#[derive(PartialEq)]
pub enum ConsentStatus {
    Undecided,
    Given,
    /// The named rule file of the user decides it.
    SetByUserFile(String),
}

impl<'a> InstallPlan<'a> {
    fn new(paths: &'a Paths, home: &'a UserDirectories, is_undo: bool) -> Result<InstallPlan<'a>> {
        let receipt = InstallReceipt::read(&paths.state_directory)?;
        Ok(InstallPlan {
            changes: Vec::new(),
            scheduler_to_start: None,
            schedulers_to_stop: Vec::new(),
            missing_rules_directory: None,
            is_undo,
            receipt,
            paths,
            home,
        })
    }

    pub fn build_install(
        paths: &'a Paths,
        home: &'a UserDirectories,
        rules: &Rules,
        scheduler: SystemScheduler,
    ) -> Result<InstallPlan<'a>> {
        let mut plan = InstallPlan::new(paths, home, false)?;
        let genesis = GenesisInvocation::from_paths(&Paths { is_rules_path_explicit: true, ..paths.clone() })?;
        plan.missing_rules_directory = Some(path::absolute(&paths.rules)?).filter(|directory| !directory.exists());
        for client in ConfigurableClient::list_installed(rules, &home.home_directory) {
            plan.edit_settings(client, path::absolute(client.get_settings_path(&home.home_directory))?, &genesis)?;
        }
        plan.select_scheduler(scheduler, &genesis)?;
        if plan.has_alias() {
            plan.add_alias(rules)?;
        }
        Ok(plan)
    }

    pub fn has_alias(&self) -> bool {
        alias::find_startup_file(self.home)
            .and_then(|path| ChangeTarget::File(path).read_text().ok()?)
            .is_some_and(|text| alias::has_aliases(&text))
    }

    /// Returns the shell startup file, if it does not have the alias yet.
    pub fn find_alias_candidate(&self) -> Option<PathBuf> {
        alias::find_startup_file(self.home).filter(|_| !self.has_alias())
    }

    pub fn add_alias(&mut self, rules: &Rules) -> Result<()> {
        let file = alias::find_startup_file(self.home).context("an alias needs bash, zsh or fish as your SHELL")?;
        let genesis = GenesisInvocation::from_paths(&Paths { is_rules_path_explicit: true, ..self.paths.clone() })?;
        let clients = ConfigurableClient::list_installed(rules, &self.home.home_directory);
        let programs =
            Vec::from_iter(clients.iter().filter_map(|client| client.agent.process.first().map(String::as_str)));
        let target = ChangeTarget::File(path::absolute(file)?);
        let before = target.read_text()?;
        let install = |text: &str| Ok(alias::add_aliases(text, &genesis, &programs));
        self.edit_shared_target(
            target,
            before,
            Some(SHELL_AGENT),
            |text| Ok(alias::remove_aliases(text)),
            Some(install),
        )
    }

    fn remove_alias(&mut self) -> Result<()> {
        let edits = self.receipt.edits.iter().filter(|edit| edit.agent.as_deref() == Some(SHELL_AGENT));
        let mut targets = Vec::from_iter(edits.map(|edit| edit.target.clone()));
        let default_target = alias::find_startup_file(self.home).filter(|_| self.has_alias()).map(ChangeTarget::File);
        targets.extend(default_target.filter(|target| !targets.contains(target)));
        targets.into_iter().try_for_each(|target| {
            let before = target.read_text()?;
            self.edit_shared_target(
                target,
                before,
                Some(SHELL_AGENT),
                |text| Ok(alias::remove_aliases(text)),
                None::<fn(&str) -> Result<String>>,
            )
        })
    }

    pub fn build_undo(paths: &'a Paths, home: &'a UserDirectories, rules: &Rules) -> Result<InstallPlan<'a>> {
        let mut plan = InstallPlan::new(paths, home, true)?;
        let genesis = GenesisInvocation::from_paths(paths)?;
        for client in ConfigurableClient::list_all(rules) {
            let edits = plan.receipt.edits.iter().filter(|edit| edit.agent.as_deref() == Some(client.name));
            let mut files: Vec<PathBuf> = edits
                .filter_map(|edit| if let ChangeTarget::File(path) = &edit.target { Some(path.clone()) } else { None })
                .collect();
            let default_path = path::absolute(client.get_settings_path(&home.home_directory))?;
            if !files.contains(&default_path) {
                files.push(default_path);
            }
            for file in files {
                plan.edit_settings(client, file, &genesis)?;
            }
        }
        plan.select_scheduler(SystemScheduler::None, &genesis)?;
        plan.remove_alias()?;
        plan.set_consent(false)?;
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.scheduler_to_start.is_none() && self.missing_rules_directory.is_none()
    }

    pub fn get_consent_path(&self) -> PathBuf {
        self.paths.rules.join(CONSENT_FILE)
    }

    pub fn get_consent_status(&self, files: &[RuleFile]) -> ConsentStatus {
        let sets_canary = |file: &&RuleFile| {
            let table = file.text.parse::<toml::Table>().unwrap_or_default();
            table.get("let").is_some_and(|lets| lets.get("canary").is_some())
        };
        match files.iter().rfind(sets_canary) {
            Some(file) if file.text == CONSENT_TEXT => ConsentStatus::Given,
            Some(file) => ConsentStatus::SetByUserFile(file.name.to_string()),
            None if self.paths.rules.is_file() => ConsentStatus::SetByUserFile(self.paths.rules.display().to_string()),
            None => ConsentStatus::Undecided,
        }
    }

    /// Writes or removes the consent file. A file that the user has edited is left unchanged.
    pub fn set_consent(&mut self, is_given: bool) -> Result<()> {
        if self.paths.rules.is_file() {
            return Ok(());
        }
        let file = path::absolute(self.get_consent_path())?;
        let change =
            SetupChange::from_edit(ChangeTarget::File(file.clone()), "permission to act on all sessions", |text| {
                match text {
                    None | Some(CONSENT_TEXT) => Ok(is_given.then(|| CONSENT_TEXT.into())),
                    Some(user_text) => {
                        ensure!(!is_given, "{} has been edited: set `canary = true` there yourself", file.display());
                        Ok(Some(user_text.into()))
                    }
                }
            })?;
        self.add_change(change);
        Ok(())
    }

    fn add_change(&mut self, change: SetupChange) {
        if change.is_needed() {
            self.changes.push(change);
        }
    }

    fn edit_settings(&mut self, client: ConfigurableClient, file: PathBuf, genesis: &GenesisInvocation) -> Result<()> {
        let target = ChangeTarget::File(file.clone());
        let uninstall =
            |text: &str| json::rewrite_json(text, &client.remove_genesis(&client.parse_settings(text)?, genesis));
        let install =
            |text: &str| json::rewrite_json(text, &client.add_genesis(&client.parse_settings(text)?, genesis)?);
        let install = (!self.is_undo).then_some(install);
        let before = target.read_text()?;
        self.edit_shared_target(target, before, Some(client.name), uninstall, install)
            .with_context(|| format!("{} was not modified, and nothing else was changed", file.display()))
    }

    /// Plans an edit of `target`, which the user owns: adds genesis with `install` or, if that is `None`, removes it.
    fn edit_shared_target(
        &mut self,
        target: ChangeTarget,
        before: Option<String>,
        agent: Option<&str>,
        uninstall: impl FnOnce(&str) -> Result<String>,
        install: Option<impl FnOnce(&str) -> Result<String>>,
    ) -> Result<()> {
        let original = self.receipt.restore_text(&target, before.as_deref(), uninstall)?;
        let installed_text = install.map(|install| install(before.as_deref().unwrap_or_default())).transpose()?;
        self.receipt.record_edit(&target, agent, original.clone(), installed_text.as_deref());
        let purpose = agent.map_or(SCHEDULE_PURPOSE, |agent| {
            if agent == SHELL_AGENT { "an alias for `genesis run`" } else { "hooks that report to genesis" }
        });
        self.add_change(SetupChange { target, before, after: installed_text.or(original), purpose });
        Ok(())
    }

    /// Plans the changes that leave `selected` as the only scheduler that runs `tick`.
    fn select_scheduler(&mut self, selected: SystemScheduler, genesis: &GenesisInvocation) -> Result<()> {
        selected.ensure_available()?;
        let tick = TickCommand::new(genesis);
        let line = (selected == SystemScheduler::Cron).then(|| cron::format_entry(&tick)).transpose()?;
        match ChangeTarget::Crontab.read_text() {
            Ok(before) => {
                let install = line.map(|line| move |text: &str| Ok(cron::replace_entry(text, Some(&line))));
                self.edit_shared_target(
                    ChangeTarget::Crontab,
                    before,
                    None,
                    |text| Ok(cron::replace_entry(text, None)),
                    install,
                )?;
            }
            Err(error) if line.is_some() || self.receipt.find_edit(&ChangeTarget::Crontab).is_some() => {
                return Err(error);
            }
            // A crontab that genesis has never edited need not be readable.
            Err(error) => tracing::debug!("the crontab is skipped: {error:#}"),
        }
        for scheduler in [SystemScheduler::Systemd, SystemScheduler::Launchd] {
            let previous_change_count = self.changes.len();
            for (file, text) in scheduler.build_files(self.home, &tick) {
                let change =
                    SetupChange::from_edit(ChangeTarget::File(file.clone()), SCHEDULE_PURPOSE, |existing_text| {
                        match existing_text {
                            Some(user_text) if !SystemScheduler::is_genesis_file(user_text) => {
                                ensure!(
                                    scheduler != selected,
                                    "{} was not written by genesis: move or remove it",
                                    file.display()
                                );
                                Ok(Some(user_text.into()))
                            }
                            _ => Ok((scheduler == selected).then_some(text)),
                        }
                    })?;
                self.add_change(change);
            }
            let is_changed = self.changes.len() > previous_change_count;
            if scheduler == selected && (is_changed || !scheduler.is_started()) {
                self.scheduler_to_start = Some(scheduler);
            } else if is_changed {
                self.schedulers_to_stop.push(scheduler);
            }
        }
        Ok(())
    }

    pub fn apply_changes(mut self) -> Result<()> {
        for change in &self.changes {
            let is_current = change.target.read_text()? == change.before;
            ensure!(is_current, "{} has changed meanwhile: run this again", change.target.format_name(self.home));
        }
        let receipt_file = InstallReceipt::get_path(&self.paths.state_directory);
        let parent_directories = self
            .changes
            .iter()
            .filter_map(|change| if let ChangeTarget::File(path) = &change.target { path.parent() } else { None });
        let directories = parent_directories
            .chain(self.missing_rules_directory.as_deref())
            .chain([self.paths.state_directory.as_path()]);
        let missing_directories: Vec<PathBuf> =
            directories.flat_map(Path::ancestors).filter(|directory| !directory.exists()).map(Into::into).collect();
        self.receipt.created_directories.extend(missing_directories.clone());
        self.receipt.created_directories.sort();
        self.receipt.created_directories.dedup();

        // The receipt is written first and removed last, so that a killed run can still be undone.
        let receipt_text = (!self.is_undo).then(|| serde_json::to_string(&self.receipt)).transpose()?;
        let receipt = SetupChange::from_edit(ChangeTarget::File(receipt_file), "", |_| Ok(receipt_text))?;
        if receipt.is_needed() {
            self.changes.insert(if self.is_undo { self.changes.len() } else { 0 }, receipt);
        }
        let variables_text =
            (!self.is_undo).then(|| serde_json::to_string(&DeliveryEnvironment::collect_for_saving())).transpose()?;
        self.add_change(SetupChange::from_edit(
            ChangeTarget::File(DeliveryEnvironment::get_file_path(&self.paths.state_directory)),
            "",
            |_| Ok(variables_text),
        )?);
        let mut applied_changes = Vec::new();
        if let Err(error) = self.perform_changes(&mut applied_changes) {
            for change in applied_changes.into_iter().rev() {
                let rollback_result = change.target.write_text(change.before.as_deref());
                rollback_result
                    .with_context(|| format!("{error:#}, and an earlier change could not be rolled back"))?;
            }
            for scheduler in &self.schedulers_to_stop {
                if let Err(error) = scheduler.start(self.home) {
                    tracing::warn!("cannot restart {scheduler} after the rollback: {error:#}");
                }
            }
            remove_empty_directories(missing_directories);
            return Err(error.context("nothing was changed"));
        }
        if self.is_undo {
            remove_empty_directories(self.receipt.created_directories);
        }
        Ok(())
    }

    fn perform_changes<'p>(&'p self, applied_changes: &mut Vec<&'p SetupChange>) -> Result<()> {
        if let Some(directory) = &self.missing_rules_directory {
            create_private_directory(directory)
                .with_context(|| format!("cannot create the directory {}", directory.display()))?;
        }
        for scheduler in &self.schedulers_to_stop {
            scheduler.stop()?;
        }
        for change in &self.changes {
            change.target.write_text(change.after.as_deref())?;
            applied_changes.push(change);
        }
        self.scheduler_to_start.map_or(Ok(()), |scheduler| scheduler.start(self.home))
    }
}

fn remove_empty_directories(mut directories: Vec<PathBuf>) {
    directories.sort();
    for directory in directories.iter().rev() {
        if let Err(error) = fs::remove_dir(directory) {
            tracing::debug!("the directory {} is not removed: {error}", directory.display());
        }
    }
}
