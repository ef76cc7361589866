//! The client-independent form of one transcript row.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::Time;

#[derive(Debug, Default)]
pub struct TranscriptRow<'a> {
    pub event: RowEvent,
    /// The text of a prompt, a reply or an error.
    pub text: Cow<'a, str>,
    pub timestamp: Option<&'a str>,
    pub id: Option<&'a str>,
    /// The id of the parent row.
    pub parent: Option<&'a str>,
    pub model: Option<&'a str>,
    /// The number of tokens in the context.
    pub context_tokens: Option<u32>,
    pub context_window: Option<u32>,
    pub permission_mode: Option<&'a str>,
    pub calls: Vec<ToolCall<'a>>,
    pub results: Vec<ToolResult<'a>>,
    pub effects: Vec<RowEffect>,
}

/// Converts the lines of one client's transcripts into rows.
pub trait RowParser: Sync {
    /// Parses one line of a transcript. Returns `None` if `line` is not a complete row of the main conversation.
    fn parse_row<'a>(&self, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>>;
}

/// How much of a row is parsed.
#[derive(Clone, Copy, PartialEq)]
pub enum ParseDetail {
    /// The fields that `TranscriptTail` needs: turns, token counts, tasks, goals and repeated calls.
    Turns,
    /// Also the commands, changed files and tool outcomes, and the user's text as it was typed.
    All,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum RowEvent {
    /// A message from the user that starts a turn.
    Prompt,
    /// The client starts a turn by itself.
    Wake,
    /// A message from the user that reaches the model without starting a turn.
    Queued,
    /// A real reply from the model, with text or tool calls.
    Reply {
        ends_turn: bool,
    },
    ToolResults,
    /// An API error. `code` is the most specific code in the row. `resets_at` is the reset time of a usage limit, if
    /// the row has it as a separate field.
    Failed {
        code: Option<String>,
        status: Option<u16>,
        resets_at: Option<Time>,
    },
    TurnEnded,
    /// A message from the client that ends the turn. It is an error if the agent's table lists it as one, or if
    /// `is_error` is true in the middle of a turn.
    Notice {
        is_error: bool,
    },
    /// The model had ended its turn, and a hook or a goal makes it continue.
    ForcedContinuation,
    /// The stop hooks have run. The turn has ended, unless they forced the model to continue.
    StopHooksRan,
    ModelChosen,
    Compacted,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct ToolCall<'a> {
    pub id: &'a str,
    pub tool: &'a str,
    /// The input that determines the call's result: its command, or else all of its arguments.
    pub input: Cow<'a, str>,
    /// The command, the subagent's task, or the scheduled prompt.
    pub description: Option<String>,
    /// The file that the call changes if it succeeds.
    pub changed_path: Option<String>,
    /// The handle of the background process that this call polls.
    pub polled_handle: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ToolResult<'a> {
    pub id: &'a str,
    /// The output that the model received, as JSON.
    pub output: &'a str,
    pub outcome: ToolOutcome,
}

/// The outcome of a tool call. It is parsed only with `ParseDetail::All`.
#[derive(Clone, Debug, Default)]
pub enum ToolOutcome {
    #[default]
    Succeeded,
    /// The call failed with this output.
    Failed(String),
    /// The user refused the call, with this reason, which may be empty.
    Refused(String),
    /// The call continues in the background, under this id.
    Started(String),
    /// The command is still running, and later calls can poll it by `handle`. Its exit may never be recorded.
    Running { handle: String },
    /// The call continues in the background, as the process with this pid. No row records its exit.
    Spawned(u32),
    /// The call has scheduled a job with this `id`, which expires at `until`. A durable job outlives the process.
    Scheduled { id: String, until: Option<Time>, is_durable: bool },
}

#[derive(Debug)]
pub enum RowEffect {
    CommandRan(String),
    CommandFailed {
        command: String,
        output: String,
    },
    FileChanged(String),
    /// The user has answered the agent's question.
    Answered {
        question: String,
        answer: String,
    },
    /// Text from the user that accompanies a tool result.
    UserRemark(String),
    /// A proposed plan, which the user's next message answers.
    PlanProposed(String),
    PlanApproved(String),
    GoalSet(String),
    /// The goal was met or withdrawn.
    GoalEnded,
    /// The turn or the goal was interrupted deliberately.
    Interrupted,
    /// A tool or a hook has ended the turn, so no further reply is due.
    EndedAfterTool,
    /// The text of the turn's last reply, which the row that ends the turn repeats.
    FinalReply(String),
    /// The reply has reached the output limit.
    ReplyTruncated,
    /// The client has told the model to wrap up, because a usage limit is near.
    WrapUp,
    /// The conversation has been given this title.
    Titled(String),
    Summarised(String),
    /// The client has removed the rows with these ids from the history.
    RowsRemoved(Vec<String>),
    /// The client has removed this number of the user's latest prompts from the history.
    RolledBack(usize),
    /// The client starts to rewrite its history, and may record earlier prompts again under new ids.
    RewriteStarted,
    /// The user ran a command that the client handles by itself.
    LocalCommand,
    Queue(QueueOperation),
    /// This row delivers the queued message with this id.
    DeliveredFromQueue(String),
    /// An attachment of the user's latest prompt.
    Attached(PromptAttachment),
    /// A message in the user's role, which the client may have written itself. It counts only in a transcript that has
    /// no `RowEvent::Prompt`.
    UnconfirmedPrompt(String),
    /// Text that a hook has added to the model's context.
    HookContext(String),
    BackgroundEnded(String),
    /// Replaces the whole task list.
    TaskListReplaced(Vec<AgentTask>),
    TaskCreated(AgentTask),
    TaskUpdated(TaskUpdate),
    /// The subject and details of a task that is being created.
    TaskDescribed {
        subject: String,
        details: String,
    },
    /// A job id, and the time of the job's last run if that is known.
    JobScheduled(String, Option<Time>),
    JobDeleted(String),
    WakeScheduled(Option<Time>),
    /// This transcript follows another one of the same process, whose scheduled jobs continue.
    FollowsClear,
}

/// A change to the queue of messages that wait for the running turn. Older clients give no `id`, and may give no
/// `text`.
#[derive(Debug)]
pub struct QueueOperation {
    pub kind: QueueOperationKind,
    pub id: Option<String>,
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueOperationKind {
    /// `may_be_typed` is false for a message that cannot be the user's prompt.
    Enqueue { may_be_typed: bool },
    /// The client removes the message from the queue in order to send it.
    Dequeue,
    /// The user withdraws the message.
    Withdraw,
}

#[derive(Debug)]
pub enum PromptAttachment {
    Image {
        media_type: String,
        base64: String,
    },
    /// The file that an image came from.
    ImagePath(String),
    /// The text that a custom command or a skill expands to.
    Expansion(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentTask {
    #[serde(default)]
    pub id: String,
    #[serde(alias = "content", alias = "step", alias = "description")]
    pub subject: String,
    #[serde(default = "AgentTask::get_initial_status")]
    pub status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub details: String,
    /// An earlier conversation created the task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inherited: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskUpdate {
    pub task_id: String,
    pub subject: Option<String>,
    pub status: Option<String>,
    pub description: Option<String>,
}

impl AgentTask {
    pub fn get_initial_status() -> String {
        "pending".into()
    }
}

impl RowEffect {
    pub fn from_task_list(list: &Value) -> Option<RowEffect> {
        Vec::deserialize(list).ok().map(RowEffect::TaskListReplaced)
    }
}

impl<'a> TranscriptRow<'a> {
    pub fn from_event(event: RowEvent, text: impl Into<Cow<'a, str>>) -> Self {
        TranscriptRow { event, text: text.into(), ..TranscriptRow::default() }
    }

    pub fn from_effects(effects: impl IntoIterator<Item = RowEffect>) -> Self {
        TranscriptRow { effects: effects.into_iter().collect(), ..TranscriptRow::default() }
    }

    /// Whether the row is a step of the conversation that a rewind can remove, together with the rows that follow it.
    pub fn starts_segment(&self) -> bool {
        matches!(self.event, RowEvent::Prompt | RowEvent::Queued | RowEvent::Wake | RowEvent::Compacted)
            || self.effects.iter().any(|effect| matches!(effect, RowEffect::LocalCommand))
    }

    pub fn parse_time(&self) -> Option<Time> {
        self.timestamp?.parse().ok()
    }
}

pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Joins the texts in `content`, a string or a list of parts, for which `predicate` is true.
pub fn join_text_parts(content: &Value, predicate: impl Fn(&str) -> bool) -> String {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).filter(|text| predicate(text)).collect::<Vec<_>>().join("\n")
}
