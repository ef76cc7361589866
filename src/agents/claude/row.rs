//! Converts a line of a Claude Code transcript into a `TranscriptRow`.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::input::{is_typed_by_user, parse_queue_row, read_attachments, strip_paste_tags};
use super::line::{ClaudeAttachment, ClaudeContent, ClaudeLine, parse_raw};
use super::tools::{add_tool_call, add_tool_result};
use crate::agents::transcript::row::{ParseDetail, RowEffect, RowEvent, TranscriptRow};
use crate::facts::Time;
use crate::rules::AgentConfig;

/// The start of the row with which `/clear` begins a transcript.
const CLEAR_COMMAND_PREFIX: &str = "<command-name>/clear<";
const TASK_NOTICE: &str = "<task-notification>";
const INTERRUPT_NOTICE_PREFIX: &str = "[Request interrupted by user";

pub fn may_schedule(line: &[u8]) -> bool {
    static NEEDLES: LazyLock<[Finder; 4]> = LazyLock::new(|| {
        [r#""humanSchedule""#, r#""scheduledFor""#, r#""CronDelete""#, CLEAR_COMMAND_PREFIX].map(Finder::new)
    });
    NEEDLES.iter().any(|needle| needle.find(line).is_some())
}

pub fn parse_row<'a>(agent: &AgentConfig, line: &'a [u8], detail: ParseDetail) -> Option<TranscriptRow<'a>> {
    const PARSED_ROW_TYPES: [&[u8]; 6] =
        [b"custom-title\"", b"user\"", b"assistant\"", b"system\"", b"attachment\"", b"permission-mode\""];
    if detail == ParseDetail::All && line.starts_with(br#"{"type":"queue-operation""#) {
        return parse_queue_row(agent, line);
    }
    // Metadata rows, which can be very large, start with their type, so they are skipped without parsing.
    if let Some(rest) = line.strip_prefix(br#"{"type":""#)
        && !PARSED_ROW_TYPES.iter().any(|name| rest.starts_with(name))
    {
        return None;
    }
    let line = serde_json::from_slice(line).ok().filter(|line: &ClaudeLine| !line.is_sidechain)?;
    let text = match &line.attachment {
        Some(ClaudeAttachment { prompt: Some(prompt), .. }) => prompt.to_text(),
        _ => line.message.content.to_text(),
    };
    let ClaudeLine { timestamp, uuid: id, permission_mode, .. } = &line;
    // The boundary of a partial summary names the row before the summarised prompts, although those prompts still
    // apply.
    let is_partial = line.compact_metadata.as_ref().is_some_and(|metadata| metadata.messages_summarized.is_some());
    let mut row = TranscriptRow {
        timestamp: *timestamp,
        id: *id,
        parent: line.parent_uuid.or(line.logical_parent_uuid.filter(|_| !is_partial)),
        permission_mode: *permission_mode,
        text,
        ..TranscriptRow::default()
    };
    for block in &line.message.content.blocks {
        match block.r#type {
            "tool_use" => add_tool_call(block, detail, &mut row),
            "tool_result" => add_tool_result(block, line.tool_use_result, detail, &mut row),
            _ => {}
        }
    }
    row.event = classify_event(agent, &line, &row);
    if let RowEvent::Reply { .. } = row.event {
        row.model = line.requested_model.or(line.message.model);
        row.context_tokens = line.message.usage.as_ref().and_then(|usage| usage.count_input_tokens());
    }
    add_status_effects(&line, &mut row);
    if detail == ParseDetail::All {
        add_text_effects(&line, &mut row);
        let attachments = read_attachments(&line, &row);
        row.effects.extend(attachments);
    }
    Some(row)
}

fn classify_event(agent: &AgentConfig, line: &ClaudeLine, row: &TranscriptRow) -> RowEvent {
    const LOCAL_COMMAND_TAGS: [&str; 4] = ["<command-name>", "<local-command-", "<bash-", "<system-reminder>"];
    /// The stop reasons that do not end a turn. After `max_tokens` the client repeats the request or records an error.
    const CONTINUING_STOP_REASONS: [&str; 3] = ["tool_use", "pause_turn", "max_tokens"];
    match (line.r#type, line.subtype) {
        ("assistant", _) if line.is_api_error_message => RowEvent::Failed {
            code: parse_raw(line.api_error).or_else(|| parse_raw(line.error)),
            status: parse_raw(line.api_error_status),
            resets_at: parse_raw::<serde_json::Value>(line.quota_limits)
                .and_then(|limits| Time::from_second(limits["resetsAt"].as_i64()?).ok()),
        },
        ("assistant", _) if line.message.model == Some("<synthetic>") => RowEvent::Other,
        ("assistant", _) => {
            // Many versions and gateways record no stop reason. A reply with text then ends the turn, until a later row
            // reopens it.
            let has_stopped = match line.message.stop_reason {
                Some(reason) => !CONTINUING_STOP_REASONS.contains(&reason),
                None => !row.text.is_empty(),
            };
            RowEvent::Reply { ends_turn: row.calls.is_empty() && has_stopped }
        }
        ("user", _) if line.is_compact_summary => RowEvent::Other,
        ("user", _) if line.tool_ends_turn => RowEvent::TurnEnded,
        ("user", _) if !row.results.is_empty() => RowEvent::ToolResults,
        ("user", _) if is_interrupt_notice(&row.text) => RowEvent::TurnEnded,
        // The user's text can start with any of the client's prefixes, so this case comes before those.
        ("user", _)
            if line.prompt_source.is_some()
                && !line.queue_transcript_only
                && is_typed_by_user(agent, line, &row.text) =>
        {
            RowEvent::Prompt
        }
        ("user", _) if row.text.starts_with("<local-command-stdout>Set model to") => RowEvent::ModelChosen,
        ("user", _) if LOCAL_COMMAND_TAGS.iter().any(|tag| row.text.starts_with(tag)) => RowEvent::Other,
        ("user", _) if line.is_meta && row.text.starts_with("Stop hook feedback:") => RowEvent::ForcedContinuation,
        ("user", _) if line.is_meta && line.origin.or(line.wakeup_source).is_none() => RowEvent::Other,
        ("user", _) if line.queue_transcript_only => classify_queued(agent, line, row),
        ("user", _) if is_typed_by_user(agent, line, &row.text) => RowEvent::Prompt,
        ("user", _) => RowEvent::Wake,
        ("system", Some("turn_duration")) => RowEvent::TurnEnded,
        ("system", Some("stop_hook_summary")) => RowEvent::StopHooksRan,
        ("system", Some("compact_boundary")) => RowEvent::Compacted,
        ("attachment", _)
            if line.attachment.as_ref().is_some_and(|attachment| attachment.r#type == "queued_command") =>
        {
            classify_queued(agent, line, row)
        }
        _ => RowEvent::Other,
    }
}

fn is_interrupt_notice(text: &str) -> bool {
    text.starts_with(INTERRUPT_NOTICE_PREFIX)
        && text.split_once(']').is_some_and(|(_, suffix)| suffix.trim().is_empty())
}

fn classify_queued(agent: &AgentConfig, line: &ClaudeLine, row: &TranscriptRow) -> RowEvent {
    if is_typed_by_user(agent, line, &row.text) { RowEvent::Queued } else { RowEvent::Other }
}

/// Adds the effects in `line` that concern goals, local commands and the end of a turn or a reply to `row`.
fn add_status_effects(line: &ClaudeLine, row: &mut TranscriptRow) {
    const GOAL_PAUSED_PREFIX: &str = "<local-command-stdout>Goal paused";
    let text = row.text.trim_start();
    let is_wrap_up = || ["grace", "Wrap up", "Checkpoint"].iter().any(|keyword| text.contains(keyword));
    if let Some(goal) = line.attachment.as_ref().filter(|attachment| attachment.r#type == "goal_status") {
        let unmet_condition = parse_raw::<ClaudeContent>(goal.condition).filter(|_| goal.met == Some(false));
        row.effects.push(match unmet_condition {
            Some(condition) => RowEffect::GoalSet(condition.to_text().into()),
            None => RowEffect::GoalEnded,
        });
    } else if line.r#type == "user" && (is_interrupt_notice(text) || text.starts_with(GOAL_PAUSED_PREFIX)) {
        row.effects.push(RowEffect::Interrupted);
    } else if line.is_meta && text.trim_start_matches('[').starts_with("Usage limit") && is_wrap_up() {
        row.effects.push(RowEffect::WrapUp);
    } else if line.r#type == "user" && text.starts_with("<command-name>") {
        row.effects.push(RowEffect::LocalCommand);
    } else if line.tool_ends_turn
        || line.attachment.as_ref().is_some_and(|attachment| attachment.r#type == "hook_stopped_continuation")
    {
        row.effects.push(RowEffect::EndedAfterTool);
    } else if line.message.stop_reason == Some("max_tokens") && row.calls.is_empty() {
        row.effects.push(RowEffect::ReplyTruncated);
    }
}

/// Adds the effects for user-role text that the client wrote, and removes the client's tags from text that the user
/// typed.
fn add_text_effects(line: &ClaudeLine, row: &mut TranscriptRow) {
    let text = row.text.trim();
    let is_user_prompt = matches!(row.event, RowEvent::Prompt | RowEvent::Queued);
    if line.is_compact_summary {
        row.effects.push(RowEffect::Summarised(text.into()));
    } else if let Some(title) = &line.custom_title {
        row.effects.push(RowEffect::Titled(title.clone()));
    } else if row.event == RowEvent::ToolResults && !text.is_empty() && !text.starts_with(INTERRUPT_NOTICE_PREFIX) {
        row.effects.push(RowEffect::UserRemark(strip_paste_tags(text)));
    } else if text.starts_with(CLEAR_COMMAND_PREFIX) {
        row.effects.push(RowEffect::FollowsClear);
    } else if row.event == RowEvent::Wake || (row.event == RowEvent::Other && text.starts_with(TASK_NOTICE)) {
        let ids = text.split("<task-id>").skip(1).filter_map(|rest| Some(rest.split_once("</task-id>")?.0));
        row.effects.extend(ids.map(|id| RowEffect::BackgroundEnded(id.into())));
    } else if let Some(name) =
        find_tag_content(text, "command-name").filter(|_| is_user_prompt && text.starts_with("<command-message>"))
    {
        row.text =
            format!("{name} {}", strip_paste_tags(find_tag_content(text, "command-args").unwrap_or_default())).into();
    } else if is_user_prompt {
        row.text = Cow::Owned(strip_paste_tags(text));
    }
}

fn find_tag_content<'t>(text: &'t str, tag: &str) -> Option<&'t str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0)
}
