//! Converts a line of a Gemini CLI chat into a `TranscriptRow`. The client writes a whole reply again each time the
//! status of one of its tool calls changes.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agents::transcript::row::{
    self, ParseDetail, PromptAttachment, RowEffect, RowEvent, ToolOutcome, ToolResult, TranscriptRow, get_string,
    join_text_parts,
};

/// Rows that edit earlier ones, such as `$rewindTo`, have no type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiLine<'a> {
    id: Option<&'a str>,
    timestamp: Option<&'a str>,
    r#type: &'a str,
    model: Option<&'a str>,
    content: Value,
    /// The prompt as the user typed it, before the files that it names were inserted.
    display_content: Value,
    tokens: Value,
    tool_calls: Vec<GeminiToolCall<'a>>,
    #[serde(rename = "$patch")]
    patch: GeminiPatch,
    /// Replaces a patch that would only remove the row with this id and the rows after it.
    #[serde(rename = "$rewindTo")]
    rewind_to: Option<String>,
    /// Has a `sessionId` each time that the client reopens the chat, for example to compress it.
    #[serde(rename = "$set")]
    metadata: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GeminiPatch {
    remove_ids: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct GeminiToolCall<'a> {
    id: &'a str,
    name: &'a str,
    status: &'a str,
    args: Value,
    result: Option<&'a RawValue>,
}

impl<'a> GeminiToolCall<'a> {
    fn to_tool_call(&self) -> row::ToolCall<'a> {
        let command = (self.name == "run_shell_command").then(|| get_string(&self.args["command"]));
        let input = command.clone().unwrap_or_else(|| self.args.to_string()).into();
        row::ToolCall { id: self.id, tool: self.name, input, description: command, ..row::ToolCall::default() }
    }

    fn to_tool_result(&self) -> ToolResult<'a> {
        // The call's id precedes the response, and is excluded so that equal outputs compare equal.
        let response = self.result.and_then(|result| result.get().split_once(r#""response":"#));
        ToolResult { id: self.id, output: response.unwrap_or_default().1, outcome: self.parse_outcome() }
    }

    /// Returns the tool output that the model received.
    fn parse_output(&self) -> String {
        let result: Value = self.result.and_then(|result| serde_json::from_str(result.get()).ok()).unwrap_or_default();
        let response = &result[0]["functionResponse"]["response"];
        let output = response["output"].as_str().or(response["error"].as_str()).unwrap_or_default();
        output.trim_start_matches("<untrusted_context>\n").trim_end_matches("\n</untrusted_context>").into()
    }

    fn parse_outcome(&self) -> ToolOutcome {
        let output = if self.args["is_background"] == true { self.parse_output() } else { String::new() };
        let pid = output.strip_prefix("Command moved to background (PID: ").and_then(|suffix| suffix.split_once(')'));
        pid.and_then(|(pid, _)| pid.parse().ok()).map_or(ToolOutcome::Succeeded, ToolOutcome::Spawned)
    }
}

pub fn parse_row(line: &[u8], detail: ParseDetail) -> Option<TranscriptRow<'_>> {
    let line: GeminiLine = serde_json::from_slice(line).ok()?;
    let text = extract_user_text(if line.display_content.is_null() { &line.content } else { &line.display_content });
    let row = match line.r#type {
        "user" if text.contains("<state_snapshot>") => TranscriptRow {
            effects: vec![RowEffect::Summarised(text)],
            ..TranscriptRow::from_event(RowEvent::Compacted, "")
        },
        "user" if !text.is_empty() => TranscriptRow {
            effects: read_prompt_effects(&line, &text, detail),
            ..TranscriptRow::from_event(RowEvent::Prompt, text)
        },
        // A synthetic reply from the client has no model.
        "gemini" if line.model.is_some() => {
            let finished =
                line.tool_calls.iter().filter(|call| matches!(call.status, "success" | "error" | "cancelled"));
            TranscriptRow {
                calls: line.tool_calls.iter().map(GeminiToolCall::to_tool_call).collect(),
                results: finished.map(GeminiToolCall::to_tool_result).collect(),
                context_tokens: u32::deserialize(&line.tokens["input"]).ok(),
                effects: line.tool_calls.iter().flat_map(|call| parse_call_effects(call, detail)).collect(),
                ..TranscriptRow::from_event(
                    RowEvent::Reply { ends_turn: !text.is_empty() && line.tool_calls.is_empty() },
                    text,
                )
            }
        }
        "error" if text.starts_with("[API Error") => parse_error(text),
        // The client also records a failed slash command as an error.
        "error" => TranscriptRow::from_event(RowEvent::Notice { is_error: true }, text),
        "info" if text.starts_with("Request cancelled") => TranscriptRow {
            effects: vec![RowEffect::Interrupted],
            ..TranscriptRow::from_event(RowEvent::TurnEnded, "")
        },
        // A halted turn and a `/compress` end with only this row. If the turn continues, its next row reopens it.
        "info" => TranscriptRow::from_event(RowEvent::Notice { is_error: false }, text),
        "" if line.metadata["sessionId"].is_string() => TranscriptRow::from_effects([RowEffect::RewriteStarted]),
        "" => {
            let ids = line.patch.remove_ids.into_iter().chain(line.rewind_to);
            TranscriptRow { effects: vec![RowEffect::RowsRemoved(ids.collect())], ..TranscriptRow::default() }
        }
        _ => TranscriptRow::default(),
    };
    Some(TranscriptRow { id: line.id, timestamp: line.timestamp, model: line.model, ..row })
}

/// Returns what accompanies the prompt `text`: a hook's context, and the expansion of a custom command.
fn read_prompt_effects(line: &GeminiLine, text: &str, detail: ParseDetail) -> Vec<RowEffect> {
    if detail != ParseDetail::All {
        return Vec::new();
    }
    let context = join_text_parts(&line.content, |part| part.trim_start().starts_with("<hook_context>"));
    let mut effects = vec![RowEffect::HookContext(context)];
    if text.starts_with('/') && !line.display_content.is_null() {
        effects.push(RowEffect::Attached(PromptAttachment::Expansion(extract_user_text(&line.content))));
    }
    effects
}

fn extract_user_text(content: &Value) -> String {
    const INJECTED_PREFIXES: [&str; 4] =
        ["<session_context>", "<hook_context>", "System: ", "I ran the following shell command"];
    join_text_parts(content, |text| !INJECTED_PREFIXES.iter().any(|prefix| text.trim_start().starts_with(prefix)))
}

fn parse_call_effects(call: &GeminiToolCall, detail: ParseDetail) -> Vec<RowEffect> {
    match (call.name, call.status) {
        ("run_shell_command", status) if detail == ParseDetail::All => {
            let command = get_string(&call.args["command"]);
            let output = call.parse_output();
            // A command that has run has the status `success`, regardless of its exit code.
            let has_failed = status == "error" || output.contains("\nExit Code: ");
            [RowEffect::CommandRan(command.clone())]
                .into_iter()
                .chain(has_failed.then_some(RowEffect::CommandFailed { command, output }))
                .collect()
        }
        ("write_file" | "replace", "success") => vec![RowEffect::FileChanged(get_string(&call.args["file_path"]))],
        ("write_todos", "success") => Vec::from_iter(RowEffect::from_task_list(&call.args["todos"])),
        ("ask_user", "success") => {
            let output: Value = serde_json::from_str(&call.parse_output()).unwrap_or_default();
            let questions = call.args["questions"].as_array().into_iter().flatten().enumerate();
            let to_effect = |(index, question): (usize, &Value)| RowEffect::Answered {
                question: get_string(&question["question"]),
                answer: get_string(&output["answers"][index.to_string()]),
            };
            questions.map(to_effect).collect()
        }
        // The transcript has only the path of the plan.
        ("exit_plan_mode", "success") => {
            let output = call.parse_output();
            match output.strip_prefix("Plan rejected. User feedback: ") {
                Some(rest) => vec![RowEffect::UserRemark(rest.split("\n\nThe plan is stored").take(1).collect())],
                None => Vec::from_iter(output.starts_with("Plan approved").then_some(RowEffect::PlanApproved(output))),
            }
        }
        _ => Vec::new(),
    }
}

/// Parses an API error. `text` may contain the provider's JSON response.
fn parse_error(text: String) -> TranscriptRow<'static> {
    let quoted =
        text.find('{').and_then(|offset| serde_json::Deserializer::from_str(&text[offset..]).into_iter().next());
    let body: Value = quoted.and_then(Result::ok).unwrap_or_default();
    let code = body["error"]["status"].as_str().map(String::from);
    let status = u16::deserialize(&body["error"]["code"]).ok();
    TranscriptRow::from_event(RowEvent::Failed { code, status, resets_at: None }, text)
}
