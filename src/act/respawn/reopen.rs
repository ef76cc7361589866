//! Returns to a conversation that an earlier respawn has replaced.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Respawner;
use crate::act::plan::InputPlan;
use crate::agents::handoff::HandoffSummary;
use crate::facts::{ConversationId, Fact};
use crate::step::step_failure;

impl Respawner<'_> {
    pub(super) fn find_conversation_to_reopen(&self) -> Option<&str> {
        self.request.facts[Fact::Predecessor].as_text().filter(|id| self.operation.action.reopen && !id.is_empty())
    }

    /// Fails unless the current conversation could be reopened from another one. It has no side effects.
    pub(super) fn check_can_return(&self, summary: &HandoffSummary) -> Result<()> {
        let build_failure = || step_failure!(LaunchNotRepeatable, "the conversation could not be reopened afterwards");
        let conversation = self.find_resumable_conversation().ok_or_else(build_failure)?;
        // Without a view, the respawn does not start.
        let Some(view) = self.executor.context.observe_session(&self.request.target) else { return Ok(()) };
        if self.format_resume_command(&view, conversation).is_none() {
            let resume = Some(ConversationId::from(conversation));
            let mut input = InputPlan { resume, ..self.build_input_plan(&view, Path::new(""), summary, None) };
            self.plan_restart(&view, summary, &mut input)?;
            ensure!(input.resume.is_some(), build_failure());
        }
        Ok(())
    }
}

/// Formats the detail of the audit row of a respawn that has reopened the conversation in `input`.
pub(super) fn format_reopening(input: &InputPlan) -> String {
    format!("Reopened the conversation {}.", input.resume.as_deref().unwrap_or_default())
}
