//! Determines the permissions for a restart, which are never wider than those that the user last chose.

use anyhow::{Context, Result, bail};

use super::Respawner;
use crate::agents::{self, ParsedScreen, PermissionArgs, find_client};
use crate::facts::{AgentState, Fact};
use crate::observe::{ObservedSession, PresetSource};
use crate::step::step_failure;

impl Respawner<'_> {
    /// Returns the last frame of an agent that has exited. It shows what the user changed after the last pass.
    pub(super) fn read_last_frame(&self, view: &ObservedSession) -> Option<ParsedScreen> {
        if !view.facts.has_value(Fact::State, AgentState::Exited) || view.facts.is_cut_off() {
            return None;
        }
        let capture = self.executor.get_terminal(self.request).ok()?.capture_screen()?;
        // The footer may have been overwritten since, so the absence of a mode in it is no evidence.
        let mut agent = self.agent.clone();
        agent.screen.unmarked_mode = None;
        agents::read_last_frame(&agent, &capture)
    }

    /// Returns the arguments that reproduce the session's sandbox and approval policy, or `None` if the original command
    /// line grants no more than the session has. `argv` is the command line of the old process.
    pub(super) fn find_permission_args(
        &self,
        view: &ObservedSession,
        last_frame: Option<&ParsedScreen>,
        argv: &[String],
    ) -> Result<Option<PermissionArgs>> {
        let Some(table) = &self.agent.command.sandbox else { return Ok(None) };
        let mut tracker = view.permissions.clone();
        if let Some(screen) = last_frame {
            tracker.observe_screen(screen);
        }
        let permissions = match &tracker.preset {
            PresetSource::Unknown => {
                bail!(step_failure!(
                    PermissionsUnknown,
                    "the agent has no transcript that shows its current permissions, and a restart could widen them"
                ))
            }
            PresetSource::Screen(name) => {
                let args = table.presets.get(name).with_context(|| {
                    step_failure!(
                        PermissionsUnknown,
                        "the permissions `{name}` cannot be reproduced, because `command.sandbox.presets` lacks them"
                    )
                })?;
                PermissionArgs { args: args.clone(), has_changed: true }
            }
            PresetSource::Transcript => {
                let Some((client, path)) = find_client(self.agent).zip(self.request.target.transcript.as_ref()) else {
                    return Ok(None);
                };
                // Earlier transcript rows are from another process, which had its own command line.
                let since = tracker.launched_at.filter(|_| !tracker.has_selected_preset);
                let recorded = client.read_permissions(path, since);
                let recorded = recorded.with_context(|| {
                    step_failure!(PermissionsUnknown, "cannot read the permissions from {}", path.display())
                })?;
                let Some(recorded) = recorded else { return Ok(None) };
                let overrides_flags = recorded.is_named_profile
                    && agents::find_first_flag(self.agent, argv, &table.sandbox_flags).is_some();
                let has_changed = recorded.has_changed || tracker.has_selected_preset || overrides_flags;
                PermissionArgs { args: recorded.args, has_changed }
            }
        };
        Ok((!permissions.args.is_empty()).then_some(permissions))
    }
}
