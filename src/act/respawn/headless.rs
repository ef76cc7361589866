//! Respawns a headless run with a single idempotent request.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Respawner;
use super::reopen::format_reopening;
use crate::act::plan::{InputPlan, RespawnPlan};
use crate::agents::find_client;
use crate::host::TurnRunner;
use crate::host::protocol::{RespawnRequest, TurnRequest};
use crate::step::{ConversationChange, RespawnResult, StepEffect, StepOutcome, step_failure};

impl Respawner<'_> {
    pub(super) fn build_headless_plan(&self, handoff: &Path, mut input: InputPlan) -> RespawnPlan {
        if !self.agent.headless.as_ref().is_some_and(|headless| headless.takes_commands) {
            input.goal = None;
        }
        RespawnPlan {
            handoff: handoff.into(),
            restart: None,
            input: Some(input),
            issued_at: self.executor.system.clock.now(),
            result: None,
        }
    }

    pub(super) fn start_headless_turn(&self, runner: &dyn TurnRunner, plan: &RespawnPlan) -> Result<StepOutcome> {
        let input = plan.input.as_ref().context("the plan has no prompt")?;
        let copy = input.rewind.as_ref();
        let is_new = input.resume.is_none();
        let handoff = is_new.then(|| self.read_handoff(plan)).transpose()?;
        let (line, body) = self.build_first_prompt(input, is_new, handoff.as_deref(), self.request.target.process.pid);
        let mut prompts = vec![line + &body.unwrap_or_default()];
        let goal = self.agent.handover.goal.as_ref().zip(input.goal.as_ref()).filter(|_| is_new || copy.is_some());
        prompts.extend(goal.map(|(command, goal)| format!("{command} {goal}")));
        if let Some(((client, old_transcript), copy)) =
            find_client(self.agent).zip(input.old_transcript.as_ref()).zip(copy)
        {
            client.copy_tasks(old_transcript, &copy.conversation);
        }

        let model = self.operation.action.model.as_ref().map(|template| template.render(&self.request.facts));
        let respawn = Some(RespawnRequest { job: self.request.job_id, conversation: input.resume.clone(), model });
        ensure!(
            runner.start_turn(TurnRequest { prompts, respawn })?,
            step_failure!(RunEnding, "run process {} is ending", self.request.target.process.pid)
        );
        let detail = match copy {
            Some(copy) => format!("Rewound the conversation, into the copy {}.", copy.conversation),
            None if is_new => format!("Began a new conversation, for the handoff {}.", plan.handoff.display()),
            None if self.operation.action.reopen => format_reopening(input),
            None => "Resumed the conversation in a new process.".into(),
        };
        let conversation = match copy {
            Some(_) => ConversationChange::Rewound { open_task_ids: input.tasks.clone() },
            // A new conversation has no id yet under which to store a task list. The handoff lists the tasks instead.
            None if is_new => ConversationChange::New { open_task_ids: Vec::new() },
            None if self.operation.action.reopen => ConversationChange::Reopened,
            None => ConversationChange::Unchanged,
        };
        let result = RespawnResult {
            handoff: Some(plan.handoff.clone()),
            conversation,
            has_prompted: true,
            ..RespawnResult::default()
        };
        Ok(StepOutcome::from_effect(StepEffect::Respawned(result), detail))
    }
}
