//! Converts an entry of a Pi session file into a `TranscriptRow`. Entries form a tree through `id` and `parentId`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agents::transcript::row::{
    ParseDetail, RowEffect, RowEvent, ToolCall, ToolOutcome, ToolResult, TranscriptRow, get_string, join_text_parts,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PiSessionEntry<'a> {
    r#type: &'a str,
    id: Option<&'a str>,
    parent_id: Option<&'a str>,
    timestamp: Option<&'a str>,
    message: PiMessage<'a>,
    summary: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct PiMessage<'a> {
    role: &'a str,
    content: Option<&'a RawValue>,
    model: Option<&'a str>,
    usage: PiTokenUsage,
    stop_reason: &'a str,
    error_message: String,
    tool_call_id: &'a str,
    is_error: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PiTokenUsage {
    input: u32,
    cache_read: u32,
    cache_write: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PiContentBlock<'a> {
    r#type: &'a str,
    id: &'a str,
    name: &'a str,
    arguments: Value,
}

impl<'a> PiMessage<'a> {
    fn get_content_json(&self) -> &'a str {
        self.content.map_or("", RawValue::get)
    }

    fn parse_text(&self) -> String {
        join_text_parts(&serde_json::from_str(self.get_content_json()).unwrap_or_default(), |_| true)
    }
}

pub fn parse_row(line: &[u8], detail: ParseDetail) -> Option<TranscriptRow<'_>> {
    let PiSessionEntry { r#type, id, parent_id, timestamp, message, summary } = serde_json::from_slice(line).ok()?;
    let row = match (r#type, message.role) {
        // The header has the id of the session, and is not part of the tree.
        ("session", _) => return Some(TranscriptRow { timestamp, ..TranscriptRow::default() }),
        ("message", "user") => TranscriptRow::from_event(RowEvent::Prompt, message.parse_text()),
        ("message", "assistant") => parse_reply(message),
        ("message", "toolResult") => parse_tool_result(&message, detail),
        // Pi removes a failed reply from the context when it retries. If the user cancels the retry, no entry follows.
        ("context_edit", _) => TranscriptRow::from_event(RowEvent::Wake, ""),
        ("compaction", _) => TranscriptRow {
            effects: vec![RowEffect::Summarised(summary)],
            ..TranscriptRow::from_event(RowEvent::Compacted, "")
        },
        ("model_change", _) if parent_id.is_some() => TranscriptRow::from_event(RowEvent::ModelChosen, ""),
        _ => TranscriptRow::default(),
    };
    Some(TranscriptRow { id, parent: parent_id, timestamp, ..row })
}

fn parse_reply(message: PiMessage<'_>) -> TranscriptRow<'_> {
    match message.stop_reason {
        "error" => {
            return TranscriptRow::from_event(
                RowEvent::Failed { code: None, status: None, resets_at: None },
                message.error_message,
            );
        }
        "aborted" => {
            return TranscriptRow {
                effects: vec![RowEffect::Interrupted],
                ..TranscriptRow::from_event(RowEvent::TurnEnded, message.error_message)
            };
        }
        _ => {}
    }
    let blocks: Vec<PiContentBlock> = serde_json::from_str(message.get_content_json()).unwrap_or_default();
    let calls: Vec<ToolCall> = blocks.iter().filter(|block| block.r#type == "toolCall").map(parse_call).collect();
    let event = RowEvent::Reply { ends_turn: calls.is_empty() };
    let PiTokenUsage { input, cache_read, cache_write } = message.usage;
    let token_count = input.saturating_add(cache_read).saturating_add(cache_write);
    TranscriptRow {
        model: message.model,
        context_tokens: (token_count > 0).then_some(token_count),
        effects: calls.iter().filter_map(|call| call.description.clone()).map(RowEffect::CommandRan).collect(),
        calls,
        ..TranscriptRow::from_event(event, message.parse_text())
    }
}

fn parse_call<'a>(block: &PiContentBlock<'a>) -> ToolCall<'a> {
    let command = (block.name == "bash").then(|| get_string(&block.arguments["command"]));
    let mut call = ToolCall { id: block.id, tool: block.name, ..ToolCall::default() };
    call.input = command.clone().unwrap_or_else(|| block.arguments.to_string()).into();
    call.changed_path = matches!(block.name, "write" | "edit").then(|| get_string(&block.arguments["path"]));
    call.description = command;
    call
}

fn parse_tool_result<'a>(message: &PiMessage<'a>, detail: ParseDetail) -> TranscriptRow<'a> {
    let has_failed = message.is_error && detail == ParseDetail::All;
    let outcome = if has_failed { ToolOutcome::Failed(message.parse_text()) } else { ToolOutcome::Succeeded };
    let result = ToolResult { id: message.tool_call_id, output: message.get_content_json(), outcome };
    TranscriptRow { results: vec![result], ..TranscriptRow::from_event(RowEvent::ToolResults, "") }
}
