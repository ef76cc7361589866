//! A change that `init` makes to a file or to the crontab.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::UserDirectories;
use super::schedule::cron;
use crate::os::file::{self, read_text};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeTarget {
    File(PathBuf),
    Crontab,
}

/// The contents of `target` before and after a change. `None` means that the target does not exist.
#[derive(Clone, Debug)]
pub struct SetupChange {
    pub target: ChangeTarget,
    pub before: Option<String>,
    pub after: Option<String>,
    /// Describes what genesis installs in `target`.
    pub purpose: &'static str,
}

impl ChangeTarget {
    pub fn format_name(&self, home: &UserDirectories) -> String {
        match self {
            ChangeTarget::File(path) => home.format_path(path),
            ChangeTarget::Crontab => "your crontab".into(),
        }
    }

    pub(super) fn read_text(&self) -> Result<Option<String>> {
        let ChangeTarget::File(path) = self else { return cron::read_crontab() };
        match read_text(path, MAX_FILE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).with_context(|| format!("{} cannot be read", path.display())),
        }
    }

    pub fn write_text(&self, text: Option<&str>) -> Result<()> {
        let ChangeTarget::File(path) = self else { return cron::write_crontab(text) };
        file::edit_user_file(path, text).with_context(|| format!("{} cannot be written", path.display()))
    }
}

impl SetupChange {
    pub(super) fn from_edit(
        target: ChangeTarget,
        purpose: &'static str,
        edit: impl FnOnce(Option<&str>) -> Result<Option<String>>,
    ) -> Result<SetupChange> {
        let before = target.read_text()?;
        Ok(SetupChange { after: edit(before.as_deref())?, before, target, purpose })
    }

    pub(super) fn is_needed(&self) -> bool {
        self.before != self.after
    }
}
