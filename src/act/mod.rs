//! Executes a single step. All decisions are made by the engine.

mod autonomy;
mod backup;
mod check;
mod choose;
mod cleanup;
mod failure;
mod first_launch;
pub mod flush;
pub mod git;
mod headless;
mod interrupt;
pub(crate) mod launch_file;
pub(crate) mod plan;
mod reap;
mod recovery;
mod respawn;
mod run;
mod settings_files;
pub mod stop;
mod stored_result;
#[cfg(test)]
mod tests;
mod typing;
mod until;
mod wake;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use autonomy::{Autonomy, mark_autonomous_sessions};
pub use backup::prune_backups;
pub use first_launch::{AGENT_PLAN_NAME, LaunchPlan, delete_stale_launches};
pub use launch_file::{ARGUMENT_FILE_PREFIX, PrivateDirectory, delete_launch, save_launch, save_piped_arguments};
pub use plan::{ClaimedLaunch, claim_plan, find_last_planned_job, launch_plan};
pub use settings_files::{SettingsCopy, delete_own_settings, is_private_settings};
pub use until::{UntilCommand, UntilFile};

use failure::classify_error;
use typing::Keyboard;

use crate::facts::{SessionIdentity, SessionKey, Time};
use crate::host::{Hosts, Terminal, TurnRunner};
use crate::observe::ObservedSession;
use crate::os::System;
use crate::rules::{AgentConfig, Rules};
use crate::step::{
    self, HookReply, RespawnOperation, StepEffect, StepOperation, StepOutcome, StepRequest, find_request_obstacle,
    step_failure,
};

/// The queries that are available to a running step.
pub trait StepContext {
    /// Observes the current state of `session`. Returns `None` if that fails, and always in a hook.
    fn observe_session(&self, session: &SessionIdentity) -> Option<ObservedSession>;

    /// Returns the latest `count` audit rows of the session `name`, one line each.
    fn list_recent_events(&self, name: &str, count: usize) -> Vec<String>;

    /// Returns whether a hook has delivered the recovery context to the session `key` after `since`.
    fn has_recovered(&self, key: &SessionKey, since: Time) -> bool;

    /// Returns the names of all sessions in the database, or `None` if it cannot be read.
    fn list_session_names(&self) -> Option<Vec<String>> {
        None
    }
}

pub struct StepExecutor<'a> {
    pub rules: &'a Rules,
    pub state_dir: &'a Path,
    pub context: &'a dyn StepContext,
    pub hosts: &'a Hosts,
    pub system: &'a System,
}

impl StepExecutor<'_> {
    pub fn execute_step(&self, request: &StepRequest) -> StepOutcome {
        self.try_execute_step(request).unwrap_or_else(|error| StepOutcome::Failed(classify_error(&error)))
    }

    /// Runs the precondition checks of `execute_step` without side effects. Returns the failure, if any.
    pub fn check_preconditions(&self, request: &StepRequest) -> Option<StepOutcome> {
        let check = |()| match &request.operation {
            StepOperation::Flush | StepOperation::Heartbeat(_) | StepOperation::Reap(_) => {
                flush::open_transcript(request.target.transcript.as_deref()).map(drop)
            }
            StepOperation::Backup { .. } => backup::open_backup_source(request).map(drop),
            StepOperation::Choose { labels } => {
                choose::find_menu_item(&Keyboard::new(self, request)?, request, labels).map(drop)
            }
            StepOperation::Run(action) => run::build_command(action, &request.facts, self.state_dir).map(drop),
            StepOperation::Respawn(operation) => self.create_respawner(operation, request)?.check_preconditions(),
            _ => Ok(()),
        };
        self.ensure_no_obstacle(request).and_then(check).err().map(|error| StepOutcome::Failed(classify_error(&error)))
    }

    /// Fails if the facts rule out the step. A respawn is exempt, because it writes the handoff first and reports a more
    /// specific cause.
    fn ensure_no_obstacle(&self, request: &StepRequest) -> Result<()> {
        match find_request_obstacle(self.rules, request) {
            Some(failure) if !matches!(request.operation, StepOperation::Respawn(_)) => bail!(failure),
            _ => Ok(()),
        }
    }

    fn try_execute_step(&self, request: &StepRequest) -> Result<StepOutcome> {
        self.ensure_no_obstacle(request)?;
        match &request.operation {
            StepOperation::Flush => {
                let handoff = self.write_handoff(request)?;
                let detail = format!("Wrote {}.", handoff.display());
                Ok(StepOutcome::from_effect(StepEffect::HandoffWritten(handoff), detail))
            }
            StepOperation::Heartbeat(action) => {
                let path = backup::write_heartbeat(
                    self.rules,
                    self.state_dir,
                    request,
                    action,
                    &flush::gather_evidence(self, request),
                    self.system,
                )?;
                self.prune_session_directories();
                Ok(StepOutcome::from_effect(StepEffect::None, format!("Wrote {}.", path.display())))
            }
            StepOperation::Backup { retention_count } => {
                let copy = self.back_up_transcript(request, *retention_count)?;
                Ok(StepOutcome::from_effect(StepEffect::None, format!("Wrote {}.", copy.display())))
            }
            StepOperation::Inject(operation) => {
                Ok(StepOutcome::from_effect(recovery::inject_text(self, operation, request)?, ""))
            }
            StepOperation::EndTurnByKey => self.interrupt_turn(request, true),
            StepOperation::EndTurnByHook { reason } => {
                let reply = HookReply { text: reason.clone(), ends_turn: true };
                Ok(StepOutcome::from_effect(StepEffect::Reply { reply, handoff: None }, ""))
            }
            StepOperation::Interrupt => self.interrupt_turn(request, false),
            StepOperation::Nudge { text, quote } => match self.get_turn_runner(request) {
                Some(runner) => headless::send_prompt(self, &*runner, request, text, quote),
                None if request.target.terminal.is_some() => {
                    Keyboard::new(self, request)?.send_nudge(request, text, quote)
                }
                None => wake::wake_agent(self, request, text, quote),
            },
            StepOperation::Check { timeout } => {
                check::check_work(self.rules, self.hosts, self.state_dir, request, *timeout).map(StepOutcome::Done)
            }
            StepOperation::Compact { command } => match self.get_turn_runner(request) {
                Some(runner) => headless::send_prompt(self, &*runner, request, command, ""),
                None => Keyboard::new(self, request)?.send_compact_command(request, command),
            },
            StepOperation::Choose { labels } => {
                choose::choose_menu_item(&Keyboard::new(self, request)?, request, labels)
            }
            StepOperation::Run(action) => run::run_command(self.rules, action, &request.facts, self.state_dir),
            StepOperation::Respawn(operation) => self.create_respawner(operation, request)?.execute_phase(),
            StepOperation::Reap(phase) => reap::reap_agent(self, request, *phase),
        }
    }

    fn interrupt_turn(&self, request: &StepRequest, spare_tools: bool) -> Result<StepOutcome> {
        match self.get_turn_runner(request) {
            Some(runner) => headless::interrupt_turn(self, &*runner, request, spare_tools),
            None => interrupt::interrupt_turn(&Keyboard::new(self, request)?, spare_tools),
        }
    }

    /// Formats `quote` as Markdown quotation lines, to append to a prompt that is not typed.
    fn format_quote(&self, quote: &str) -> String {
        crate::agents::handoff::sanitize_text(&self.rules.secrets, quote)
            .lines()
            .flat_map(|line| ["\n> ", line])
            .collect()
    }

    fn get_agent(&self, request: &StepRequest) -> Result<&AgentConfig> {
        let id = &request.target.agent;
        self.rules
            .agents
            .get(id)
            .with_context(|| step_failure!(AgentUndefined, "`[agent.{id}]` is no longer in the rules"))
    }

    fn create_respawner<'s>(
        &'s self,
        operation: &'s RespawnOperation,
        request: &'s StepRequest,
    ) -> Result<respawn::Respawner<'s>> {
        respawn::Respawner::new(
            self,
            operation,
            request,
            vec![self.system.processes.get_current_executable()?.into(), "launch".into()],
        )
    }

    fn get_turn_runner(&self, request: &StepRequest) -> Option<Box<dyn TurnRunner>> {
        self.hosts.get_turn_runner(&request.target)
    }

    fn get_terminal(&self, request: &StepRequest) -> Result<Box<dyn Terminal>> {
        self.hosts.get_terminal(&request.target).with_context(step::build_no_terminal_failure)
    }

    fn write_handoff(&self, request: &StepRequest) -> Result<PathBuf> {
        let handoff = flush::write_handoff(
            self.rules,
            self.state_dir,
            request,
            &flush::gather_evidence(self, request),
            self.system,
        );
        self.prune_session_directories();
        handoff.with_context(|| step_failure!(HandoffNotWritten, "cannot write the handoff"))
    }

    fn back_up_transcript(&self, request: &StepRequest, keep_count: usize) -> Result<PathBuf> {
        let path =
            backup::back_up_transcript(self.rules, self.state_dir, request, keep_count, self.system.clock.now())?;
        self.prune_session_directories();
        Ok(path)
    }

    fn prune_session_directories(&self) {
        let keep_count = self.rules.handoff.keep_sessions;
        flush::prune_session_directories(self.state_dir, keep_count, || self.context.list_session_names());
    }
}
