//! Stores a session's `--autonomous` and `--until` in its launch directory, where no wrapper can remove them.

use std::path::Path;

use anyhow::Result;

use super::launch_file::PrivateDirectory;
use super::until::{UNTIL_FILE, UntilCommand, UntilFile};
use crate::facts::{Fact, FleetSnapshot, UntilResult};
use crate::os::process::ProcessEnvironment;

/// An empty file, whose existence makes the session autonomous.
pub(super) const AUTONOMOUS_FILE: &str = "autonomous";

#[derive(Clone, Default)]
pub struct Autonomy {
    pub is_autonomous: bool,
    pub until: Option<UntilCommand>,
}

impl Autonomy {
    /// `environment` is that of the `--until` command.
    pub fn save(self, directory: &PrivateDirectory, environment: &ProcessEnvironment) -> Result<()> {
        if let Some(command) = self.until {
            directory.write_json(UNTIL_FILE, &UntilFile { command, environment: environment.clone() })?;
        }
        if self.is_autonomous {
            directory.write_bytes(AUTONOMOUS_FILE, &[])?;
        }
        Ok(())
    }
}

/// Sets `session.autonomous` and `until.result` for the managed sessions in `snapshot` that have saved an `Autonomy`.
pub fn mark_autonomous_sessions(state_dir: &Path, snapshot: &mut FleetSnapshot) {
    for observation in
        snapshot.observations.iter_mut().filter(|observation| observation.facts.has_value(Fact::Managed, true))
    {
        let Ok(directory) = PrivateDirectory::for_launch(state_dir, &observation.identity.key) else { continue };
        let has_until = directory.0.join(UNTIL_FILE).exists();
        if has_until {
            observation.facts.set(Fact::UntilResult, UntilResult::Unchecked);
        }
        if has_until || directory.0.join(AUTONOMOUS_FILE).exists() {
            observation.facts.set(Fact::Autonomous, true);
        }
    }
}
