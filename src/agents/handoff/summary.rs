//! The summary of all the conversations of a session, from which a handoff is rendered. It is stored, so a new field
//! needs a default.

use serde::{Deserialize, Serialize};

use super::instruction::Instruction;

use crate::agents::transcript::tasks::TaskList;
use crate::facts::{Time, hash_json};
use crate::rules::SecretMasker;

/// Each list is oldest first. All text is masked, except the user's: `instructions` and `goal`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HandoffSummary {
    /// The user's instructions that have not been withdrawn.
    pub instructions: Vec<Instruction>,
    /// The number of instructions that exceeded `keep_bytes`.
    #[serde(rename = "lost_requests")]
    pub dropped_instruction_count: usize,
    /// The goal that is set and not yet met.
    pub goal: Option<String>,
    /// The latest turn was interrupted deliberately.
    pub is_interrupted: bool,
    pub title: Option<String>,
    /// The open tasks, formatted as text.
    pub tasks: Vec<String>,
    pub(super) task_list: TaskList,
    /// The closing replies of each conversation.
    #[serde(rename = "reply")]
    pub closing_replies: Vec<String>,
    /// The latest reply.
    #[serde(rename = "last_words")]
    pub last_reply: Option<String>,
    #[serde(rename = "summary")]
    pub compaction_summary: Vec<String>,
    pub files: Vec<String>,
    pub commands: Vec<String>,
    pub failures: Vec<FailedCommand>,
    /// The background and scheduled work whose end has not been recorded.
    pub work: Vec<BackgroundWork>,
    /// The paths of the transcripts.
    #[serde(rename = "records")]
    pub transcript_paths: Vec<String>,
    #[serde(rename = "began_at")]
    pub started_at: Option<Time>,
    /// The start of the latest turn.
    pub last_turn_at: Option<Time>,
    /// The user has withdrawn a prompt that the transcript still has, so a resume would restore it.
    pub has_unrecorded_withdrawal: bool,
    /// The latest conversation's transcript had a prompt or a reply.
    pub has_own_rows: bool,
    #[serde(flatten, skip_serializing)]
    pub(super) legacy: LegacySummaryFields,
}

/// The fields of a stored summary that predates instruction ids.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct LegacySummaryFields {
    #[serde(rename = "mission")]
    initial_prompt: Vec<String>,
    requests: Vec<String>,
    /// The id of the transcript's first row, and the time of its last row. A copy of the transcript has no new rows up
    /// to that time.
    #[serde(rename = "read")]
    pub read_position: Option<(String, Option<Time>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedCommand {
    pub command: String,
    pub output: String,
    /// The user has sent a prompt since the failure.
    #[serde(default)]
    pub is_old: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackgroundWork {
    pub id: String,
    #[serde(rename = "what")]
    pub description: String,
    #[serde(rename = "at")]
    pub started_at: Option<Time>,
    pub kind: BackgroundWorkKind,
    /// The handle by which the agent polls the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackgroundWorkKind {
    /// A background task whose end the client records.
    Background,
    /// A command that the agent polls, and whose end the client may not record.
    Polled,
    Process(u32),
    Schedule {
        until: Option<Time>,
        is_durable: bool,
        /// The current conversation created the job, so the job continues when that conversation is resumed.
        #[serde(skip)]
        is_own: bool,
    },
}

impl HandoffSummary {
    /// Converts the instructions of a stored summary that predates `instructions`.
    pub fn migrate(mut self) -> HandoffSummary {
        let texts = self.legacy.initial_prompt.drain(..).chain(self.legacy.requests.drain(..)).enumerate();
        self.instructions.extend(texts.map(|(index, text)| Instruction::new(hash_json((index, &text)), text)));
        self
    }

    /// Masks the secrets in the user's text, which is otherwise stored unmasked.
    pub fn mask(mut self, secrets: &SecretMasker) -> HandoffSummary {
        for instruction in &mut self.instructions {
            instruction.mask(secrets);
        }
        self.goal = self.goal.map(|goal| secrets.mask_text(&goal));
        self
    }

    /// Returns the id of each open task. An id is empty if the client assigns none.
    pub fn list_task_ids(&self) -> Vec<String> {
        self.task_list.open.iter().map(|task| task.id.clone()).collect()
    }
}
