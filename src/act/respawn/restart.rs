//! Determines whether and how an agent can be restarted with the same command. A launch that is not fully known is
//! rejected.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Respawner;
use crate::act::launch_file::{LAUNCH_FILE, LaunchRecord, OriginalCommand, read_live_launch};
use crate::act::plan::{InputPlan, RestartPlan};
use crate::act::stop;
use crate::agents::handoff::HandoffSummary;
use crate::agents::{self, RelaunchOptions};
use crate::facts::{AgentState, Fact, Launcher, ProcessId};
use crate::observe::ObservedSession;
use crate::os::process;
use crate::os::shell::ProcessOrigin;
use crate::step::{self, FailureCode, StepFailure, step_failure};

fn build_script_failure(agent: ProcessId) -> StepFailure {
    step_failure!(
        LaunchNotRepeatable,
        "a script or another program started agent process {}, and genesis cannot repeat that launch",
        agent.pid
    )
}

impl Respawner<'_> {
    /// Builds the restart plan. Removes from `input` the settings that the command line restores, and adds those that
    /// it cannot.
    pub(super) fn plan_restart(
        &self,
        view: &ObservedSession,
        summary: &HandoffSummary,
        input: &mut InputPlan,
    ) -> Result<(RestartPlan, LaunchRecord)> {
        let rules = self.executor.rules;
        let target = &self.request.target;
        let facts = &self.request.facts;
        let terminal = self.executor.get_terminal(self.request)?;
        let is_live = self.processes.is_alive(target.process);
        let launch = if is_live {
            Some(read_live_launch(self.executor.state_dir, target, self.processes)?)
        } else {
            self.plan_file.directory.read_json(LAUNCH_FILE)?
        };
        let launch = launch.filter(|launch| launch.process == target.process && !launch.argv.is_empty());
        let launch = launch.with_context(|| match facts.has_value(Fact::Launcher, Launcher::Script) {
            true => build_script_failure(target.process),
            false => step_failure!(
                LaunchUnknown,
                "agent process {} exited before genesis had saved how it was started",
                target.process.pid
            ),
        })?;
        ensure!(
            launch.original_command.is_some() || !self.agent.hides_arguments,
            step_failure!(
                LaunchUnknown,
                "the agent hides its command line, and neither `genesis run` nor `genesis up` started it"
            )
        );
        let is_cut_off = facts.is_cut_off();
        let is_dead = view.terminal.as_ref().is_some_and(|terminal| terminal.is_dead);
        let needs_new_terminal = match (launch.origin, &launch.original_command) {
            (_, Some(_)) | (ProcessOrigin::Pane, _) => {
                ensure!(
                    is_live || is_dead || is_cut_off,
                    step_failure!(TerminalLost, "the agent's pane now runs another program")
                );
                is_cut_off
            }
            (ProcessOrigin::Shell(_), None) if is_live => {
                bail!(step_failure!(
                    LaunchNotRepeatable,
                    "a shell runs the agent, and would execute its next command if the agent were stopped"
                ))
            }
            (ProcessOrigin::Shell(_), None) => !is_dead,
            (ProcessOrigin::Script, None) => bail!(build_script_failure(target.process)),
        };
        let previous_terminal = needs_new_terminal.then(|| terminal.id().clone());
        if is_cut_off {
            launch.ensure_restorable(terminal.get_launch_parent(), self.processes)?;
        } else if launch.original_command.is_none() {
            launch.ensure_same_confinement(terminal.id().server, self.processes)?;
        }
        ensure!(
            Path::new(&self.launcher[0]).is_file(),
            step_failure!(ProgramMissing, "the genesis executable {} no longer exists", self.launcher[0].display())
        );

        let (argv, directory) = self.build_command_line(&launch, view, summary, input)?;
        launch.build_command(&argv, Some(&directory))?;
        if facts[Fact::Shells].as_number().is_some_and(|count| count > 0.0) || facts.has_value(Fact::Scheduled, true) {
            input.prompt_prefix = format!("{} {}", input.prompt_prefix, rules.handoff.restart_notice);
            input.detail_suffix +=
                " Its background commands ended with the old process, and scheduled work may have too.";
        }
        let roots: Vec<_> = match is_live {
            // A wrapper is terminated first, because it would otherwise run its next command.
            true => launch.original_command.iter().map(|original| original.root).chain([target.process]).collect(),
            false => stop::find_orphaned_tools(self.agent, launch.process, terminal.id(), self.processes),
        };
        let target_processes = stop::list_process_trees(rules, &roots, self.processes);
        Ok((
            RestartPlan { target_processes, argv, directory: Some(directory), is_tentative: true, previous_terminal },
            launch,
        ))
    }

    /// Returns the command line for the restart, and the directory to run it in.
    fn build_command_line(
        &self,
        launch: &LaunchRecord,
        view: &ObservedSession,
        summary: &HandoffSummary,
        input: &mut InputPlan,
    ) -> Result<(Vec<String>, PathBuf)> {
        let target = &self.request.target;
        let facts = &self.request.facts;
        let observed_argv = decode_argv(&launch.argv)?;
        let is_prompt = |argument: &str| summary.instructions.iter().any(|instruction| instruction.text == argument);
        let transcript = target.transcript.as_ref().filter(|path| path.is_file());
        let inferred_agent = transcript.map(|_| agents::infer_unknown_flags(self.agent, &observed_argv, is_prompt));
        let agent = inferred_agent.as_ref().unwrap_or(self.agent);
        let is_live = self.processes.is_alive(target.process);
        if let Some(cause) = step::find_model_obstacle(self.executor.rules, &self.operation.action, facts) {
            bail!(cause);
        }
        let resume = input.resume.clone();
        let requested_model = self.operation.action.model.as_ref().map(|template| template.render(facts));
        let last_frame = self.read_last_frame(view);
        if let Some(mode) = last_frame.as_ref().and_then(|screen| screen.permission_mode.clone()) {
            input.mode = Some(mode);
        }
        let mode = input.mode.clone().or_else(|| facts[Fact::PermissionMode].as_text().map(String::from));
        let permissions = self.find_permission_args(view, last_frame.as_ref(), &observed_argv)?;
        let relaunch = RelaunchOptions {
            resume: resume.as_deref(),
            model: requested_model.as_deref().or(facts[Fact::Model].as_text()),
            is_model_changed: requested_model.is_some() || facts.has_value(Fact::ModelChanged, true),
            permission_mode: mode.as_deref(),
            permissions: permissions.as_ref(),
            is_mid_turn: !facts.has_value(Fact::State, AgentState::Idle) && (is_live || resume.is_none()),
        };
        let is_wrapper = |original: &&OriginalCommand| {
            original.root != launch.process
                || !agents::is_program(agent, &original.argv)
                || agents::wrapper_sets_permissions(agent, &original.argv, &observed_argv)
        };
        let Some(original) = launch.original_command.as_ref().filter(is_wrapper) else {
            let argv = agents::build_relaunch_argv(
                agent,
                launch.original_command.as_ref().map_or(&observed_argv, |original| &original.argv),
                relaunch,
            );
            let mut argv = argv
                .and_then(|argv| agents::resolve_flag_paths(agent, &argv, |path| launch.resolve_path(path)))
                .map_err(|cause| StepFailure::new(FailureCode::LaunchNotRepeatable, cause))?;
            if let Some(program) = argv.first_mut().filter(|program| program.contains('/')) {
                *program = launch.resolve_path(program).unwrap_or_else(|_| program.clone());
            }
            if agent.command.permissions.is_some() {
                input.mode = None;
            }
            return Ok((argv, launch.directory().into()));
        };

        if let Some(flag) = agents::find_first_flag(agent, &observed_argv, &agent.command.moves) {
            bail!(step_failure!(
                LaunchNotRepeatable,
                "behind a wrapper, the agent would not return to the directory that `{flag}` selected"
            ));
        }
        let wrapped = agents::build_wrapped_relaunch(agent, &original.argv, &observed_argv, relaunch)
            .map_err(|cause| StepFailure::new(FailureCode::LaunchNotRepeatable, cause))?;
        ensure!(
            wrapped.has_flags || requested_model.is_none(),
            step_failure!(LaunchNotRepeatable, "genesis cannot pass a model to the script that starts the agent")
        );
        if !wrapped.has_flags && agent.handover.resume.is_none() {
            input.resume = None;
        }
        if input.resume.is_none() && wrapped.selects_conversation {
            input.command = Some(
                self.find_new_conversation_command(view)
                    .with_context(|| step_failure!(LaunchNotRepeatable, "its wrapper opens an old conversation"))?,
            );
        }
        Ok((wrapped.argv, original.directory.clone()))
    }
}

fn decode_argv(argv: &[OsString]) -> Result<Vec<String>> {
    let arguments: Result<Vec<String>, _> = argv.iter().cloned().map(OsString::into_string).collect();
    let arguments =
        arguments.map_err(|_| step_failure!(LaunchNotRepeatable, "the agent's command line is not UTF-8"))?;
    ensure!(
        !(cfg!(target_os = "macos") && process::has_trailing_variable(&arguments)),
        step_failure!(
            LaunchUnknown,
            "the agent's command line seems to have an empty argument, which cannot be read back on macOS"
        )
    );
    Ok(arguments)
}
