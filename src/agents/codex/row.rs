//! Converts a line of a Codex rollout into a `TranscriptRow`. Text is read from event rows, which omit the messages
//! that Codex itself sends to the model.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agents::transcript::row::{
    ParseDetail, PromptAttachment, RowEffect, RowEvent, ToolCall, ToolOutcome, ToolResult, TranscriptRow, get_string,
    join_text_parts,
};

/// The JSON-encoded message that tells the model that the goal was cleared. Codex records no event for that.
const GOAL_CLEARED: &str = r#""<codex_internal_context source=\"user_goal\">\nUser cleared the goal."#;
/// The JSON-encoded prefixes of the messages with which a hook or a goal makes the model continue.
const CONTINUATION_PREFIXES: [&str; 3] =
    [r#""text":"<hook_prompt"#, r#""text":"<goal_context>"#, r#""text":"<codex_internal_context source=\"goal\">"#];

#[derive(Deserialize)]
struct RolloutLine<'a> {
    timestamp: &'a str,
    r#type: &'a str,
    #[serde(borrow)]
    payload: RolloutPayload<'a>,
}

/// Declares only the fields that are needed, so that the parser skips a tool's output.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RolloutPayload<'a> {
    r#type: &'a str,
    call_id: &'a str,
    name: &'a str,
    role: &'a str,
    model: Option<&'a str>,
    num_turns: usize,
    success: Value,
    changes: Value,
    local_images: Value,
    arguments: Value,
    input: Value,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    goal: Value,
    questions: Value,
    message: Value,
    last_agent_message: Value,
    error: Value,
    info: Value,
    model_context_window: Value,
    item: RolloutItem<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct RolloutItem<'a> {
    r#type: &'a str,
    id: Value,
    status: Value,
    text: Value,
    aggregated_output: Option<&'a RawValue>,
    content: Value,
    command: Value,
    changes: Value,
}

impl RolloutPayload<'_> {
    fn content_contains(&self, json: &str) -> bool {
        self.content.is_some_and(|content| content.get().contains(json))
    }
}

pub fn parse_row(line: &[u8], detail: ParseDetail) -> Option<TranscriptRow<'_>> {
    let RolloutLine { timestamp, r#type, payload } = serde_json::from_slice(line).ok()?;
    let row = match (r#type, payload.r#type) {
        ("event_msg", "task_started") => TranscriptRow {
            context_window: parse_positive_count(&payload.model_context_window),
            ..TranscriptRow::from_event(RowEvent::Wake, "")
        },
        ("event_msg", "task_complete") if payload.error.is_object() => parse_error(&payload.error),
        ("event_msg", "task_complete") => TranscriptRow {
            effects: Vec::from_iter(payload.last_agent_message.as_str().map(|text| RowEffect::FinalReply(text.into()))),
            ..TranscriptRow::from_event(RowEvent::TurnEnded, "")
        },
        ("event_msg", "turn_aborted") => TranscriptRow {
            effects: vec![RowEffect::Interrupted],
            ..TranscriptRow::from_event(RowEvent::TurnEnded, "")
        },
        ("event_msg", "item_completed") => parse_completed_item(&payload.item, detail),
        // Older versions record these events instead of items.
        ("event_msg", "user_message") => TranscriptRow {
            effects: payload.local_images.as_array().into_iter().flatten().map(attach_image_path).collect(),
            ..TranscriptRow::from_event(RowEvent::Prompt, get_string(&payload.message))
        },
        ("event_msg", "patch_apply_end") if payload.success == true => list_changed_files(&payload.changes),
        ("event_msg", "thread_rolled_back") => TranscriptRow::from_effects([RowEffect::RolledBack(payload.num_turns)]),
        ("event_msg", "agent_message") => {
            TranscriptRow::from_event(RowEvent::Reply { ends_turn: false }, get_string(&payload.message))
        }
        ("event_msg", "thread_goal_updated") => parse_goal_update(&payload.goal),
        ("response_item", "message") if payload.content_contains(GOAL_CLEARED) => {
            TranscriptRow::from_effects([RowEffect::GoalEnded])
        }
        ("response_item", "message") if CONTINUATION_PREFIXES.iter().any(|prefix| payload.content_contains(prefix)) => {
            TranscriptRow::from_event(RowEvent::ForcedContinuation, "")
        }
        ("response_item", "message") if detail == ParseDetail::All || payload.role == "user" => {
            TranscriptRow::from_effects(parse_message(&payload))
        }
        (_, "verified_answer") => {
            TranscriptRow::from_effects(payload.questions.as_array().into_iter().flatten().map(|question| {
                RowEffect::Answered {
                    question: get_string(&question["question"]),
                    answer: get_string(&question["answer"]),
                }
            }))
        }
        ("event_msg", "token_count") => TranscriptRow {
            // A count of 0 input tokens is a placeholder that Codex writes after an error or a compaction.
            context_tokens: parse_positive_count(&payload.info["last_token_usage"]["input_tokens"]),
            context_window: parse_positive_count(&payload.info["model_context_window"]),
            ..TranscriptRow::default()
        },
        ("response_item", "function_call" | "custom_tool_call") => parse_tool_call(&payload),
        // A goal that the model has set has no event. It is recorded only as this tool output.
        ("response_item", "function_call_output") if payload.name == "goal_objective" => TranscriptRow::from_effects(
            payload.output.and_then(|output| serde_json::from_str(output.get()).ok()).map(RowEffect::GoalSet),
        ),
        ("response_item", "function_call_output" | "custom_tool_call_output") => TranscriptRow {
            results: vec![ToolResult {
                id: payload.call_id,
                output: payload.output.map_or("", RawValue::get),
                outcome: if detail == ParseDetail::All { parse_tool_outcome(&payload) } else { ToolOutcome::Succeeded },
            }],
            ..TranscriptRow::from_event(RowEvent::ToolResults, "")
        },
        ("compacted", _) => TranscriptRow {
            effects: vec![RowEffect::Summarised(get_string(&payload.message))],
            ..TranscriptRow::from_event(RowEvent::Compacted, "")
        },
        _ => TranscriptRow::default(),
    };
    Some(TranscriptRow { timestamp: Some(timestamp), model: payload.model, ..row })
}

fn parse_goal_update(goal: &Value) -> TranscriptRow<'static> {
    if goal["status"] == "complete" {
        return TranscriptRow::from_effects([RowEffect::GoalEnded]);
    }
    // Only the user can pause a goal or give it a budget.
    let is_stopped = matches!(goal["status"].as_str(), Some("paused" | "budgetLimited" | "budget_limited"));
    TranscriptRow::from_effects(
        [RowEffect::GoalSet(get_string(&goal["objective"]))]
            .into_iter()
            .chain(is_stopped.then_some(RowEffect::Interrupted)),
    )
}

fn parse_positive_count(number: &Value) -> Option<u32> {
    u32::try_from(number.as_u64()?).ok().filter(|count| *count > 0)
}

fn parse_completed_item(item: &RolloutItem, detail: ParseDetail) -> TranscriptRow<'static> {
    let get_text = || join_text_parts(&item.content, |_| true);
    match item.r#type {
        "UserMessage" => {
            let images = item.content.as_array().into_iter().flatten().filter(|part| part["type"] == "local_image");
            let effects = images.map(|part| attach_image_path(&part["path"])).collect();
            TranscriptRow { effects, ..TranscriptRow::from_event(RowEvent::Prompt, get_text()) }
        }
        "AgentMessage" => TranscriptRow::from_event(RowEvent::Reply { ends_turn: false }, get_text()),
        // The last argument is the shell script. A command that the model's own script ran has no tool call row.
        "CommandExecution" if detail == ParseDetail::All => {
            let command = item.command.as_array().and_then(|args| args.last()).map(get_string).unwrap_or_default();
            let parse_output = || serde_json::from_str(item.aggregated_output?.get()).ok();
            let failure = (item.status == "failed").then(|| RowEffect::CommandFailed {
                command: command.clone(),
                output: parse_output().unwrap_or_default(),
            });
            TranscriptRow::from_effects(
                [RowEffect::CommandRan(command), RowEffect::BackgroundEnded(get_string(&item.id))]
                    .into_iter()
                    .chain(failure),
            )
        }
        "Plan" => TranscriptRow::from_effects([RowEffect::PlanProposed(get_string(&item.text))]),
        "FileChange" if item.status == "completed" => list_changed_files(&item.changes),
        _ => TranscriptRow::default(),
    }
}

fn list_changed_files(changes: &Value) -> TranscriptRow<'static> {
    TranscriptRow::from_effects(
        changes.as_object().into_iter().flatten().map(|(path, _)| RowEffect::FileChanged(path.clone())),
    )
}

fn attach_image_path(path: &Value) -> RowEffect {
    RowEffect::Attached(PromptAttachment::ImagePath(get_string(path)))
}

/// Parses a message as the model receives it, for what the events omit.
fn parse_message(message: &RolloutPayload) -> Option<RowEffect> {
    /// Codex starts its own messages in the user's role with one of these.
    const INJECTED_PREFIXES: [&str; 2] = ["<", "# AGENTS.md instructions"];
    let content = message.content.filter(|_| message.role != "assistant")?;
    let text = join_text_parts(&serde_json::from_str(content.get()).ok()?, |_| true);
    match message.role {
        "developer" => Some(RowEffect::HookContext(text)),
        _ if text.starts_with("<skill>") => Some(RowEffect::Attached(PromptAttachment::Expansion(text))),
        _ if INJECTED_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) => None,
        _ => Some(RowEffect::UnconfirmedPrompt(text)),
    }
}

fn parse_tool_call<'a>(call: &RolloutPayload<'a>) -> TranscriptRow<'a> {
    let parse_arguments = || serde_json::from_str::<Value>(call.arguments.as_str()?).ok();
    let command = match call.name {
        "exec_command" => parse_arguments().map(|arguments| get_string(&arguments["cmd"])),
        "shell_command" => parse_arguments().map(|arguments| get_string(&arguments["command"])),
        _ => None,
    };
    // Only the model's `update_goal` call shows that a goal is met. Newer models make that call inside a script.
    let in_script =
        call.input.as_str().filter(|_| call.name == "exec").and_then(|script| script.split_once("update_goal("));
    let goal_update = in_script.and_then(|(_, rest)| rest.split(')').next());
    let goal_update = goal_update.or(call.arguments.as_str().filter(|_| call.name == "update_goal"));
    let effect = match goal_update {
        Some(update) if update.contains("complete") => Some(RowEffect::GoalEnded),
        Some(_) => Some(RowEffect::Interrupted),
        None if call.name == "update_plan" => {
            parse_arguments().and_then(|arguments| RowEffect::from_task_list(&arguments["plan"]))
        }
        None => command.clone().map(RowEffect::CommandRan),
    };
    let input = command.clone().unwrap_or_else(|| get_string(&call.arguments) + &get_string(&call.input)).into();
    let polled_handle =
        (call.name == "write_stdin").then(|| Some(parse_arguments()?["session_id"].to_string())).flatten();
    TranscriptRow {
        calls: vec![ToolCall {
            id: call.call_id,
            tool: call.name,
            input,
            description: command,
            changed_path: None,
            polled_handle,
        }],
        effects: Vec::from_iter(effect),
        ..TranscriptRow::from_event(RowEvent::Reply { ends_turn: false }, "")
    }
}

/// Parses the header that precedes a command's output. It has the exit code, or the handle of a command that is still
/// running.
fn parse_tool_outcome(result: &RolloutPayload) -> ToolOutcome {
    let json = result.output.map_or("", RawValue::get);
    let (header, _) = json.split_once("\\nOutput:").unwrap_or_default();
    let find_field = |prefix: &str| header.split("\\n").find_map(|line| line.trim_prefix('"').strip_prefix(prefix));
    if let Some(handle) = find_field("Process running with session ID ") {
        return ToolOutcome::Running { handle: handle.into() };
    }
    match find_field("Process exited with code ").or_else(|| find_field("Exit code: ")) {
        None | Some("0") => ToolOutcome::Succeeded,
        Some(_) => {
            let text = join_text_parts(&serde_json::from_str(json).unwrap_or_default(), |_| true);
            ToolOutcome::Failed(text.split_once("\nOutput:").unwrap_or_default().1.into())
        }
    }
}

/// Parses the error of a failed turn. `codex_error_info` is a string, or an object with that string as its key. The
/// provider's code takes precedence, because it is more specific.
fn parse_error(error: &Value) -> TranscriptRow<'static> {
    let text = get_string(&error["message"]);
    let info = &error["codex_error_info"];
    let detailed = info.as_object().and_then(|fields| fields.iter().next());
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    let code = body["error"]["code"].as_str().or(info.as_str()).or(detailed.map(|(variant, _)| variant.as_str()));
    let status = detailed.and_then(|(_, details)| u16::deserialize(&details["http_status_code"]).ok());
    TranscriptRow::from_event(RowEvent::Failed { code: code.map(String::from), status, resets_at: None }, text)
}
