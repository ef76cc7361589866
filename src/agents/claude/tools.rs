//! Parses Claude Code's tool calls and tool results.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::line::{ClaudeContent, ClaudeContentBlock, parse_raw};
use crate::agents::transcript::row::{
    AgentTask, ParseDetail, RowEffect, ToolCall, ToolOutcome, ToolResult, TranscriptRow, get_string,
};
use crate::facts::Time;

/// The job id of a scheduled wake-up. It is constant, because each wake-up replaces the previous one.
const WAKE_UP_JOB_ID: &str = "wake-up";

pub fn add_tool_call<'a>(block: &ClaudeContentBlock<'a>, detail: ParseDetail, row: &mut TranscriptRow<'a>) {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct ClaudeToolInput<'a> {
        command: ClaudeContent<'a>,
        description: ClaudeContent<'a>,
        subject: ClaudeContent<'a>,
        cron: ClaudeContent<'a>,
        prompt: ClaudeContent<'a>,
        #[serde(alias = "notebook_path")]
        file_path: Option<String>,
        #[serde(alias = "shell_id", alias = "id")]
        task_id: Option<String>,
        todos: Option<Vec<AgentTask>>,
    }
    let parse_input = || parse_raw::<ClaudeToolInput>(block.input).unwrap_or_default();
    let to_string = |content: ClaudeContent| content.to_text().into_owned();
    let arguments = block.input.map_or("", RawValue::get).into();
    let mut call = ToolCall { id: block.id, tool: block.name, input: arguments, ..ToolCall::default() };
    match block.name {
        // Only the command identifies the call, because the model writes a different description each time.
        "Bash" if detail == ParseDetail::Turns => call.input = parse_input().command.to_text(),
        "TodoWrite" => row.effects.extend(parse_input().todos.map(RowEffect::TaskListReplaced)),
        "TaskUpdate" => row.effects.extend(parse_raw(block.input).map(RowEffect::TaskUpdated)),
        _ if detail == ParseDetail::Turns => {}
        "Bash" | "Monitor" => {
            call.description = Some(to_string(parse_input().command));
            row.effects.extend(call.description.clone().map(RowEffect::CommandRan));
        }
        "Agent" | "Task" => call.description = Some(to_string(parse_input().description)),
        "TaskCreate" => {
            let ClaudeToolInput { subject, description, .. } = parse_input();
            row.effects.push(RowEffect::TaskDescribed { subject: to_string(subject), details: to_string(description) });
        }
        "CronCreate" | "ScheduleWakeup" => {
            let ClaudeToolInput { cron, prompt, .. } = parse_input();
            call.description = Some(format!("{}({}): {}", block.name, cron.to_text(), prompt.to_text()));
        }
        "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => call.changed_path = parse_input().file_path,
        "TaskStop" | "KillShell" => row.effects.extend(parse_input().task_id.map(RowEffect::BackgroundEnded)),
        "CronDelete" => row.effects.extend(parse_input().task_id.map(RowEffect::JobDeleted)),
        _ => {}
    }
    row.calls.push(call);
}

/// The structured result that the client records in `toolUseResult`.
#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum ToolUseResult {
    /// Only the result of `TaskCreate` has a task without a status.
    Task {
        task: CreatedTask,
    },
    Job {
        id: String,
        recurring: bool,
        next_fire_at: Option<f64>,
        durable: Option<bool>,
    },
    WakeUp {
        scheduled_for: f64,
    },
    Shell {
        background_task_id: String,
    },
    Agent {
        agent_id: String,
        is_async: bool,
    },
    Answers {
        answers: IndexMap<String, Value>,
        annotations: Option<Value>,
    },
    Plan {
        plan: String,
        is_agent: bool,
    },
}

#[derive(Deserialize)]
struct CreatedTask {
    id: String,
    subject: String,
    status: Option<String>,
}

/// Adds the tool result `block` to `row`. `structured_result` is `None` for a failed call. It is parsed only if it has
/// a relevant key, because most are large.
pub fn add_tool_result<'a>(
    block: &ClaudeContentBlock<'a>,
    structured_result: Option<&'a RawValue>,
    detail: ParseDetail,
    row: &mut TranscriptRow<'a>,
) {
    const RELEVANT_KEYS: [&str; 7] = [
        r#""task""#,
        r#""humanSchedule""#,
        r#""scheduledFor""#,
        r#""backgroundTaskId""#,
        r#""isAsync""#,
        r#""answers""#,
        r#""isAgent""#,
    ];
    let keys = if detail == ParseDetail::All { &RELEVANT_KEYS[..] } else { &RELEVANT_KEYS[..1] };
    let to_time = |millis: f64| Time::from_millisecond(millis as i64).ok();
    let mut outcome = if block.is_error == Some(true) && detail == ParseDetail::All {
        parse_failure(block)
    } else {
        ToolOutcome::Succeeded
    };
    match parse_raw(structured_result.filter(|raw| keys.iter().any(|key| raw.get().contains(key)))) {
        Some(ToolUseResult::Task { task: CreatedTask { id, subject, status: None } }) => {
            row.effects.push(RowEffect::TaskCreated(AgentTask {
                id,
                subject,
                status: AgentTask::get_initial_status(),
                ..AgentTask::default()
            }));
        }
        Some(ToolUseResult::Job { id, recurring, next_fire_at, durable }) => {
            let until = next_fire_at.filter(|_| !recurring).and_then(to_time);
            row.effects.push(RowEffect::JobScheduled(id.clone(), until));
            outcome = ToolOutcome::Scheduled { id, until, is_durable: durable == Some(true) };
        }
        Some(ToolUseResult::WakeUp { scheduled_for }) => {
            row.effects.push(RowEffect::WakeScheduled(to_time(scheduled_for)));
            outcome =
                ToolOutcome::Scheduled { id: WAKE_UP_JOB_ID.into(), until: to_time(scheduled_for), is_durable: false };
        }
        Some(
            ToolUseResult::Shell { background_task_id: id } | ToolUseResult::Agent { agent_id: id, is_async: true },
        ) => {
            outcome = ToolOutcome::Started(id);
        }
        Some(ToolUseResult::Answers { answers, annotations }) => {
            row.effects.extend(answers.into_iter().map(|(question, answer)| {
                let notes = annotations
                    .as_ref()
                    .map(|annotations| get_string(&annotations[&question]["notes"]))
                    .unwrap_or_default();
                let answer = answer.as_str().map_or_else(|| answer.to_string(), String::from);
                RowEffect::Answered { question, answer: format!("{answer}\n{notes}") }
            }));
        }
        Some(ToolUseResult::Plan { plan, is_agent: false }) => row.effects.push(RowEffect::PlanApproved(plan)),
        _ => {}
    }
    row.results.push(ToolResult { id: block.tool_use_id, output: block.content.map_or("", RawValue::get), outcome });
}

fn parse_failure(result: &ClaudeContentBlock) -> ToolOutcome {
    const REFUSAL_PREFIXES: [&str; 2] =
        ["The user doesn't want to proceed with this tool use", "Permission for this tool use was"];
    let output = parse_raw::<ClaudeContent>(result.content).unwrap_or_default().to_text();
    match REFUSAL_PREFIXES.iter().any(|prefix| output.starts_with(prefix)) {
        true => ToolOutcome::Refused(output.split_once("he user said:\n").unwrap_or_default().1.into()),
        false => ToolOutcome::Failed(output.into()),
    }
}
