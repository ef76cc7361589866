//! The `respawn` action: moves a session to a new conversation, to a rewound copy or back to its own conversation. It
//! takes effect exactly once, even if genesis is killed at any point.
//!
//! The running client switches conversations itself if it can, and is otherwise restarted. The remaining input is typed
//! in both cases. Before the first Enter or signal there are no side effects, and an interrupted respawn is cancelled.
//! After that point, every stage is resumable.

mod headless;
mod input;
mod launch;
mod permissions;
mod reopen;
mod restart;
mod rewind;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::failure::classify_error;
use super::launch_file::{LAUNCH_FILE, LaunchRecord, PrivateDirectory};
use super::plan::{InputPlan, PlanFile, RespawnPlan, RewoundCopy};
use super::stored_result::StoredRespawnResult;
use super::{StepExecutor, flush};
use crate::agents;
use crate::agents::handoff::HandoffSummary;
use crate::facts::stored_path::{EncodedPath, PathField};
use crate::facts::{AgentState, ConversationId, Fact, JobId};
use crate::observe::ObservedSession;
use crate::os::file::open_regular;
use crate::os::process::ProcessTable;
use crate::os::terminal;
use crate::rules::AgentConfig;
use crate::step::{
    FirstPrompt, RespawnOperation, RespawnPhase, StepEffect, StepFailure, StepOutcome, StepRequest, needs_restart,
    step_failure,
};

/// Passes the job id and the handoff path from the latest `Prepare` phase to `Perform`.
const PREPARED_FILE: &str = "prepared.json";

pub struct Respawner<'a> {
    executor: &'a StepExecutor<'a>,
    processes: &'a dyn ProcessTable,
    agent: &'a AgentConfig,
    operation: &'a RespawnOperation,
    request: &'a StepRequest,
    plan_file: PlanFile,
    /// The command that the terminal runs: `genesis launch PLAN`.
    launcher: Vec<OsString>,
}

impl<'a> Respawner<'a> {
    /// `launcher` is a command that takes the path of a plan as its last argument.
    pub fn new(
        executor: &'a StepExecutor,
        operation: &'a RespawnOperation,
        request: &'a StepRequest,
        mut launcher: Vec<OsString>,
    ) -> Result<Self> {
        let plan_file =
            PlanFile::new(PrivateDirectory::for_launch(executor.state_dir, &request.target.key)?, request.job_id);
        launcher.push(plan_file.get_path().into());
        Ok(Respawner {
            executor,
            processes: &*executor.system.processes,
            agent: executor.get_agent(request)?,
            operation,
            request,
            plan_file,
            launcher,
        })
    }

    pub fn execute_phase(&self) -> Result<StepOutcome> {
        if self.operation.phase.is_finish() {
            return self.plan_file.read_plan()?.map_or(Ok(StepOutcome::NotStarted), |plan| self.execute_plan(plan));
        }
        let handoff = match self.plan_file.directory.read_json::<(JobId, EncodedPath)>(PREPARED_FILE)? {
            Some((job, handoff)) if job == self.request.job_id && self.operation.phase == RespawnPhase::Perform => {
                PathBuf::from_encoded(handoff)
            }
            _ => self.write_handoff_and_backup()?,
        };
        let summary = flush::load_handoff_summary(Some(&handoff));
        let copy = (self.operation.phase == RespawnPhase::Perform).then(|| self.write_rewound_copy(&summary)).flatten();
        let outcome = self.start_respawn(handoff, &summary, copy.clone());
        let is_abandoned = matches!(outcome, Ok(StepOutcome::NotStarted | StepOutcome::Refused { .. }))
            || (outcome.is_err() && !self.plan_file.get_path().exists());
        if is_abandoned && let Some(copy) = copy {
            copy.remove_if_unused();
        }
        outcome
    }

    fn start_respawn(
        &self,
        handoff: PathBuf,
        summary: &HandoffSummary,
        copy: Option<RewoundCopy>,
    ) -> Result<StepOutcome> {
        if self.operation.action.trial
            && let Err(error) = self.check_can_return(summary)
        {
            let detail = format!("Started no trial, because {}.", classify_error(&error).message);
            return Ok(StepOutcome::from_effect(StepEffect::None, detail));
        }
        let planned = self.build_plan(&handoff, summary, copy);
        let Some((plan, launch)) =
            planned.map_err(|error| self.add_restart_instructions(classify_error(&error), &handoff))?
        else {
            return Ok(StepOutcome::NotStarted);
        };
        if let Some(launch) = launch {
            self.plan_file.directory.write_json(LAUNCH_FILE, &launch)?;
            self.plan_file.directory.sync_file(LAUNCH_FILE)?;
        }
        if self.operation.phase == RespawnPhase::Prepare {
            self.plan_file.directory.write_json(PREPARED_FILE, &(self.request.job_id, handoff.to_encoded()))?;
            // Reserve space for the text that precedes the handoff in the recovery context.
            let max_handoff_bytes = self.executor.rules.handoff.fit_units as u64 * 3 / 4;
            let is_long = fs::metadata(&handoff).is_ok_and(|metadata| metadata.len() > max_handoff_bytes);
            let must_type_handoff =
                is_long || self.operation.action.rewind || plan.input.is_some_and(|input| input.goal.is_some());
            return Ok(StepOutcome::from_effect(StepEffect::Prepared { handoff, must_type_handoff }, ""));
        }
        self.plan_file.create_plan(&plan)?;
        self.execute_plan(plan)
    }

    pub fn check_preconditions(&self) -> Result<()> {
        let StepRequest { target, inherited_handoff, .. } = self.request;
        let summary = flush::read_masked_summary(
            self.executor.rules,
            &target.agent,
            target.transcript.as_deref(),
            inherited_handoff.as_deref(),
        )?;
        let planned = self.build_plan(Path::new(""), &summary, None);
        let add_advice = |cause: &str| format!("{cause}, so it must be restarted manually");
        planned.map_err(|error| classify_error(&error).map_message(add_advice))?;
        Ok(())
    }

    fn execute_plan(&self, mut plan: RespawnPlan) -> Result<StepOutcome> {
        if let Some(runner) = self.executor.get_turn_runner(self.request) {
            return self.start_headless_turn(&*runner, &plan);
        }
        let terminal = self.executor.get_terminal(self.request)?;
        let outcome = match plan.result.clone() {
            Some(result) => Ok(result.into_outcome()),
            None => self.restart_agent(&*terminal, &mut plan).transpose().unwrap_or_else(|| self.send_input(&plan)),
        };
        if plan.result.is_none()
            && let Some(result) = outcome.as_ref().ok().and_then(StoredRespawnResult::from_outcome)
        {
            // Releasing the terminal discards the host's typing progress, so save the result first. If the disk is
            // full, continuing is the lesser risk, because only a kill at this moment would lose the result.
            plan.result = Some(result);
            if let Err(error) = self.plan_file.update_plan(&plan) {
                tracing::warn!(%error, "cannot save the result of the respawn");
            }
        }
        if !matches!(outcome, Ok(StepOutcome::Waiting(_) | StepOutcome::Unfinished(_)))
            && let Err(error) = terminal.release_claim(None)
        {
            tracing::warn!(%error, "cannot release the terminal");
        }
        outcome
    }

    /// Returns whether the terminal still has the requested process, in the same liveness state. An agent that exited
    /// after the last observation may have been closed on purpose.
    fn matches_request(&self, view: &ObservedSession) -> bool {
        let [is_exited, was_exited] =
            [&view.facts, &self.request.facts].map(|facts| facts.has_value(Fact::State, AgentState::Exited));
        view.identity.process == self.request.target.process && is_exited == was_exited
    }

    fn write_handoff_and_backup(&self) -> Result<PathBuf> {
        // The job's earlier attempt may have cleared the screen, which was the only source of its handoff.
        if self.operation.refusal.is_some()
            && self.request.target.transcript.is_none()
            && let Some(earlier_plan) = self.plan_file.read_plan()?
        {
            return Ok(earlier_plan.handoff);
        }
        // A hook triggers a pass as soon as a turn ends. Wait for the final reply to reach the transcript, because the
        // handoff quotes it.
        let facts = &self.request.facts;
        if facts.has_value(Fact::Hooked, true)
            && facts.has_value(Fact::State, AgentState::Idle)
            && !facts.has_value(Fact::ErrorVerified, true)
        {
            let remaining =
                self.executor.rules.settings.records_lag - facts[Fact::StateFor].as_duration().unwrap_or_default();
            self.executor.system.clock.sleep(crate::os::to_timeout(remaining));
        }
        let handoff = self.executor.write_handoff(self.request)?;
        if self.request.target.transcript.as_ref().is_some_and(|path| self.agent.deletes_transcripts && path.exists()) {
            let keep_count = self.executor.rules.handoff.keep_files;
            self.executor
                .back_up_transcript(self.request, keep_count)
                .with_context(|| step_failure!(BackupNotWritten, "cannot back up the transcript"))?;
        }
        Ok(handoff)
    }

    fn read_handoff(&self, plan: &RespawnPlan) -> Result<String> {
        flush::format_delivery(self.executor.rules, self.executor.state_dir, &plan.handoff)
    }

    /// Returns the id of the conversation, if it can be reopened.
    fn find_resumable_conversation(&self) -> Option<&str> {
        let StepRequest { target, facts, .. } = self.request;
        // A client that dies early in its first turn leaves a transcript that it would refuse to open.
        let is_blank = |mut file| {
            agents::read_tail(self.agent, &mut file)
                .is_ok_and(|tail| tail.turn.is_none() && tail.progressed_at.is_none())
        };
        let has_history =
            || target.transcript.as_ref().is_some_and(|path| open_regular(path).is_ok_and(|file| !is_blank(file)));
        facts[Fact::Conversation].as_text().filter(|_| self.operation.is_resumable && has_history())
    }

    /// Extends `failure` with instructions for a manual restart.
    fn add_restart_instructions(&self, failure: StepFailure, handoff: &Path) -> StepFailure {
        let earlier_cause =
            self.operation.refusal.as_ref().map(|refusal| format!("{refusal}, and ")).unwrap_or_default();
        let directory = self.request.facts[Fact::Cwd].as_text();
        let command =
            self.find_resumable_conversation().and_then(|id| agents::format_resume_command(self.agent, id, directory));
        let resume_hint = command
            .map(|command| format!(" To resume the conversation, start it as before with: {command}"))
            .unwrap_or_default();
        let handoff = handoff.display();
        failure.map_message(|cause| {
            format!("{earlier_cause}{cause}, so it must be restarted manually. Its handoff is {handoff}.{resume_hint}")
        })
    }

    /// Checks all preconditions and builds the plan, without side effects. For a restart, also returns the launch
    /// record to repeat. Returns `None` if the agent no longer matches the request.
    fn build_plan(
        &self,
        handoff: &Path,
        summary: &HandoffSummary,
        copy: Option<RewoundCopy>,
    ) -> Result<Option<(RespawnPlan, Option<LaunchRecord>)>> {
        let StepRequest { facts, target, .. } = self.request;
        let observe = || self.executor.context.observe_session(target).filter(|view| self.matches_request(view));
        if self.executor.get_turn_runner(self.request).is_some() {
            let Some(view) = observe() else { return Ok(None) };
            let input = self.build_input_plan(&view, handoff, summary, copy);
            return Ok(Some((self.build_headless_plan(handoff, input), None)));
        }
        self.executor.get_terminal(self.request)?;
        let view = observe();
        let Some(view) = view.as_ref().filter(|view| view.terminal.is_some() || facts.is_cut_off()) else {
            return Ok(None);
        };
        let mut input = self.build_input_plan(view, handoff, summary, copy);
        let screen = &view.screen;
        let create_plan = |restart, input| RespawnPlan {
            handoff: handoff.into(),
            restart,
            input,
            issued_at: self.executor.system.clock.now(),
            result: None,
        };
        let live_process = self.processes.find_process(target.process);
        let relays = &self.executor.rules.settings.relays;
        if live_process
            .as_ref()
            .zip(view.terminal.as_ref())
            .is_some_and(|(stat, terminal)| !terminal::is_connected(stat, terminal.pid, relays, self.processes))
        {
            bail!(step_failure!(
                ForeignTerminal,
                "agent process {} runs in another program's terminal",
                target.process.pid
            ));
        }
        let must_restart =
            needs_restart(&self.operation.action, facts, self.find_conversation_to_resume(summary).is_some())
                || self.operation.refusal.is_some();
        let command = match &input.resume {
            Some(conversation) => self.format_resume_command(view, conversation),
            None => self.find_new_conversation_command(view),
        };
        input.command = command.filter(|_| live_process.is_some() && !must_restart);
        // The command's effect shows in the conversation's id, or in the disappearance of recognised output.
        let can_confirm = input.old_conversation.is_some()
            || input.old_output_hash.is_some()
            || screen.is_empty_conversation
            || screen.tail.is_empty();
        let unconfirmable_command = input.command.take_if(|_| !can_confirm);
        let (restart, launch) = if input.command.is_some() {
            if !self.agent.handover.drops_mode {
                input.mode = None;
            }
            if !self.agent.handover.drops_name {
                input.title = None;
            }
            (None, None)
        } else {
            let (restart, launch) =
                self.plan_restart(view, summary, &mut input).map_err(|error| match unconfirmable_command {
                    Some(command) => classify_error(&error).map_message(|cause| {
                        format!("genesis cannot confirm `{command}` on this screen layout, and {cause}")
                    }),
                    None => classify_error(&error),
                })?;
            (Some(restart), Some(launch))
        };
        // A session that is restored before its first prompt needs no prompt.
        let is_blank =
            facts.is_cut_off() && !input.should_continue && input.resume.is_none() && summary.instructions.is_empty();
        input.is_mode_only = is_blank;
        let needs_input = !is_blank || input.mode.is_some();
        Ok(Some((create_plan(restart, needs_input.then_some(input)), launch)))
    }

    /// Plans the input that opens the conversation and delivers `handoff`, except for the client command.
    fn build_input_plan(
        &self,
        view: &ObservedSession,
        handoff: &Path,
        summary: &HandoffSummary,
        copy: Option<RewoundCopy>,
    ) -> InputPlan {
        let StepRequest { facts, target, .. } = self.request;
        let has_undelivered = summary.instructions.iter().any(|instruction| instruction.is_undelivered);
        let is_trial = self.operation.action.trial;
        let should_continue = !is_trial && (self.operation.first_prompt == FirstPrompt::Continue || has_undelivered);
        let mut template_facts = facts.clone();
        template_facts.set(Fact::HandoffPath, handoff.to_string_lossy().as_ref());
        let prompt_prefix = if should_continue {
            &self.operation.action.continue_prompt
        } else {
            &self.operation.action.standby_prompt
        };
        let screen = &view.screen;
        // Setting a goal starts work immediately, which is wrong if the user has interrupted that work.
        let sets_goal = self.agent.handover.goal.as_ref().is_some_and(|command| self.is_builtin_command(view, command))
            && !is_trial
            && (should_continue || !summary.is_interrupted);
        let shows_conversation = screen.has_turns || screen.error.is_some() || screen.reply_hash.is_some();
        InputPlan {
            resume: copy
                .as_ref()
                .map(|copy| copy.conversation.as_str())
                .or(self.find_conversation_to_resume(summary))
                .or(self.find_conversation_to_reopen())
                .map(ConversationId::from),
            prompt_suffix: match is_trial {
                true => String::new(),
                false => flush::format_prompt_suffix(self.executor.rules, handoff, summary, copy.is_some()),
            },
            rewind: copy,
            command: None,
            old_conversation: view.facts[Fact::Conversation].as_text().map(ConversationId::from),
            old_transcript: target.transcript.clone(),
            old_output_hash: shows_conversation.then_some(screen.progress_hash),
            old_last_line: screen.tail.lines().next_back().filter(|_| shows_conversation).map(String::from),
            is_mode_only: false,
            mode: view.facts[Fact::PermissionMode].as_text().map(String::from),
            model: input::settings::parse_displayed_model(self.agent, view),
            prompt_prefix: prompt_prefix.render_line(&template_facts, str::to_owned),
            should_continue,
            goal: summary.goal.clone().filter(|_| sets_goal),
            title: summary.title.clone(),
            tasks: summary.list_task_ids(),
            is_delivered_by_hook: self.operation.first_prompt == FirstPrompt::DeliveredByHook,
            detail_suffix: self
                .operation
                .refusal
                .as_ref()
                .map(|refusal| format!(" It was restarted because {refusal}."))
                .unwrap_or_default(),
        }
    }

    fn find_conversation_to_resume(&self, summary: &HandoffSummary) -> Option<&str> {
        self.find_resumable_conversation()
            .filter(|_| self.operation.action.resume && !summary.has_unrecorded_withdrawal)
    }

    fn find_new_conversation_command(&self, view: &ObservedSession) -> Option<String> {
        self.agent.handover.new.iter().find(|command| self.is_builtin_command(view, command)).cloned()
    }

    fn format_resume_command(&self, view: &ObservedSession, conversation: &str) -> Option<String> {
        let command = self.agent.handover.resume.as_ref().filter(|command| self.is_builtin_command(view, command))?;
        Some(command.replace("{id}", conversation))
    }

    /// Returns whether `command` is the client's built-in command, that is, neither the user nor a project has
    /// overridden it.
    fn is_builtin_command(&self, view: &ObservedSession, command: &str) -> bool {
        let config_directory = self.agent.records.as_ref().map(|client_files| &client_files.folder_in_home);
        let projects = view.facts[Fact::Cwd].as_text().into_iter().flat_map(|cwd| Path::new(cwd).ancestors());
        let mut directories =
            projects.filter_map(|project| Some(project.join(config_directory?))).chain(view.client_directory.clone());
        let name = command.trim_start_matches('/').split(' ').next().unwrap_or_default();
        let list_override_files =
            || self.agent.handover.replaced_by.iter().map(|pattern| pattern.replace("{name}", name));
        !directories.any(|directory| list_override_files().any(|file| directory.join(file).exists()))
    }
}
