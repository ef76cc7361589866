//! `[handoff]`: the text and size limits of the handoff file. `rules/handoff.toml` explains each key.

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::ConfigDuration;
use crate::expr::LazyRegex;
use crate::facts::SignedDuration;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandoffConfig {
    pub marker: String,
    /// The file's opening text.
    pub intro: String,
    /// The text before the file's path in a truncated handoff.
    pub cut_notice: String,
    /// The text before the agent's pid in the last line of a pasted handoff.
    pub closing: String,
    /// The notice in a pasted handoff that contains escaped characters.
    pub escape_notice: String,
    /// The notice for a new conversation whose predecessor's background work ended with its process.
    pub restart_notice: String,
    /// The maximum size of a handoff.
    pub budget_bytes: usize,
    /// The maximum size of the user's messages that one generation passes to the next.
    pub keep_bytes: usize,
    /// Matches a message that contains no instruction.
    #[schemars(with = "String")]
    pub acknowledgement: LazyRegex,
    /// Matches a message that makes sense only together with the reply before it.
    #[schemars(with = "String")]
    pub acceptance: LazyRegex,
    /// The maximum size of that reply.
    pub proposal_bytes: usize,
    /// The number of the latest such replies that keep that size.
    pub recent_proposals: usize,
    /// The maximum size of an older one, and of a failure from before the user's last prompt.
    pub old_item_bytes: usize,
    /// The text that marks where an item is truncated.
    pub gap: String,
    /// The text before the number of items omitted from a section.
    pub left_out: String,
    /// Used instead of `carry_on` or `stand_by` when a goal is about to be set again.
    pub goal_notice: String,
    /// The text before the file's path in a part of a handoff that hooks deliver.
    pub part_notice: String,
    /// The maximum size of one hook response.
    pub fit_units: usize,
    pub keep_files: usize,
    pub keep_sessions: usize,
    /// The retention period of a delivered handoff's record, from its last use.
    #[serde(deserialize_with = "super::units::deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub keep_records_for: SignedDuration,
    /// The timeout of each git command.
    #[serde(deserialize_with = "super::units::deserialize_duration")]
    #[schemars(with = "ConfigDuration")]
    pub git_timeout: SignedDuration,
    /// The replacement text for a secret.
    pub mask: String,
    #[schemars(with = "indexmap::IndexMap<String, String>")]
    pub secrets: indexmap::IndexMap<String, LazyRegex>,
    pub sections: HandoffSections,
    pub labels: HandoffLabels,
    pub rewind: RewindConfig,
}

/// The labels that give the context of a user message.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandoffLabels {
    /// Before the agent's question.
    pub question: String,
    /// Before the plan that the agent had proposed.
    pub proposal: String,
    /// For a plan that was approved.
    pub approval: String,
    /// Before the tool call that was refused.
    pub refusal: String,
    /// For a goal.
    pub goal: String,
    /// Before the reply that a short message accepts or declines.
    pub reply: String,
    /// Before the path of an image that the user attached.
    pub image: String,
    /// Before the path of genesis's copy of that image.
    pub image_copy: String,
    /// Before the text of a custom command or a skill.
    pub expansion: String,
}

/// The text that a rewound conversation receives.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RewindConfig {
    /// The opening text.
    pub notice: String,
    /// The text that follows `notice`, for each kind of cut.
    pub cuts: indexmap::IndexMap<super::RewindCut, String>,
    /// The closing text if the agent had finished.
    pub stand_by: String,
    /// The replacement text for a removed block.
    pub placeholder: String,
    /// The user's messages in the removed part.
    pub requests: SectionConfig,
    /// The commands run and files changed in the removed part.
    pub effects: SectionConfig,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandoffSections {
    /// The reason for the intervention.
    pub reason: SectionConfig,
    /// The user's first request.
    pub mission: SectionConfig,
    /// The user's other messages.
    pub requests: SectionConfig,
    /// The goal, if it is not yet met.
    pub goal: SectionConfig,
    /// Open tasks.
    pub tasks: SectionConfig,
    /// The paths of the full transcripts.
    pub records: SectionConfig,
    /// Commands that failed, with their output.
    pub failures: SectionConfig,
    /// The final reply of each conversation.
    pub reply: SectionConfig,
    /// The latest summary of the conversation.
    pub summary: SectionConfig,
    /// Files changed.
    pub files: SectionConfig,
    /// The last commands.
    pub commands: SectionConfig,
    /// Background work that is still running.
    pub background: SectionConfig,
    /// Scheduled work that is still active.
    pub schedules: SectionConfig,
    /// Background or scheduled work that ended with a process.
    pub ended: SectionConfig,
    /// Background work whose state is unknown.
    pub uncertain: SectionConfig,
    /// User messages that the client had not sent when it exited. Only a reopened conversation gets this section.
    pub undelivered: SectionConfig,
    /// Git's status, and the commits since the work began.
    pub git: SectionConfig,
    /// The screen's content.
    pub screen: SectionConfig,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SectionConfig {
    /// The section's heading.
    pub title: String,
    /// The section's relative weight when the handoff exceeds its budget.
    #[serde(default = "default_share")]
    pub share: usize,
    /// The maximum number of items. The latest are kept.
    pub items: Option<usize>,
    /// The maximum number of characters per item.
    pub chars: Option<usize>,
}

fn default_share() -> usize {
    1
}

/// `[recovery]`, explained in `rules/recovery.toml`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecoveryConfig {
    pub notes_files: Vec<String>,
    /// The heading of the section of the notes to include.
    pub notes_heading: String,
    /// The facts in a heartbeat.
    pub heartbeat_facts: Vec<String>,
    /// The project's own notes.
    pub notes: SectionConfig,
    /// The latest heartbeat.
    pub heartbeat: SectionConfig,
    /// Recent rows of the audit log.
    pub events: SectionConfig,
}
