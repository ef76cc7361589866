//! Determines which of Claude Code's user-role rows the user typed, and parses their attachments.

use serde::Deserialize;

use super::line::{ClaudeLine, ClaudeQueueLine, ImageSource, parse_raw};
use crate::agents::transcript::row::{
    PromptAttachment, QueueOperation, QueueOperationKind, RowEffect, RowEvent, TranscriptRow,
};
use crate::rules::AgentConfig;

/// Whether the user typed `text`, the message of `line`. Older versions record no origin, and only wrap a message from
/// another sender in a tag.
pub fn is_typed_by_user(agent: &AgentConfig, line: &ClaudeLine, text: &str) -> bool {
    #[derive(Deserialize)]
    struct MessageOrigin<'a> {
        kind: &'a str,
    }
    let (origin, is_meta) = match &line.attachment {
        Some(attachment) => (attachment.origin, attachment.is_meta),
        None => (line.origin, line.is_meta),
    };
    !is_meta
        && parse_raw::<MessageOrigin>(origin)
            .map_or_else(|| !agent.has_sender_tag(text), |origin| origin.kind == "human")
}

pub fn parse_queue_row<'a>(agent: &AgentConfig, bytes: &'a [u8]) -> Option<TranscriptRow<'a>> {
    let line: ClaudeQueueLine = serde_json::from_slice(bytes).ok()?;
    let text = line.content.map(|content| strip_paste_tags(content.to_text().trim()));
    let kind = match line.operation {
        "enqueue" => {
            let is_command =
                |text: &str| text.split_whitespace().next().is_some_and(|name| agent.is_local_command(name));
            let is_prompt = |text: &String| !is_command(text) && !agent.has_sender_tag(text);
            QueueOperationKind::Enqueue { may_be_typed: text.as_ref().is_some_and(is_prompt) }
        }
        "dequeue" | "remove" => QueueOperationKind::Dequeue,
        _ if text.is_some() => QueueOperationKind::Withdraw,
        // A resumed client discards the queue of the previous process, and omits the text.
        _ => return None,
    };
    let operation = QueueOperation { kind, id: line.typed_uuid, text };
    Some(TranscriptRow { timestamp: line.timestamp, ..TranscriptRow::from_effects([RowEffect::Queue(operation)]) })
}

/// Returns the images, the command expansion and the hook context that `line` carries.
pub fn read_attachments(line: &ClaudeLine, row: &TranscriptRow) -> Vec<RowEffect> {
    let attachment = line.attachment.as_ref();
    match row.event {
        RowEvent::Prompt | RowEvent::Queued => {
            let content = attachment.and_then(|queued| queued.prompt.as_ref()).unwrap_or(&line.message.content);
            let images = content.blocks.iter().filter(|block| block.r#type == "image");
            let images = images.filter_map(|block| parse_raw::<ImageSource>(block.source)).map(|source| {
                RowEffect::Attached(PromptAttachment::Image { media_type: source.media_type, base64: source.data })
            });
            let queue_id = attachment.and_then(|queued| parse_raw(queued.source_uuid));
            queue_id.map(RowEffect::DeliveredFromQueue).into_iter().chain(images).collect()
        }
        RowEvent::Other if line.r#type == "user" && line.is_meta => parse_prompt_metadata(&row.text),
        _ => {
            let context = attachment.filter(|attachment| attachment.r#type == "hook_additional_context");
            let texts: Vec<String> = context.and_then(|context| parse_raw(context.content)).unwrap_or_default();
            texts.into_iter().map(RowEffect::HookContext).collect()
        }
    }
}

/// Removes the tags in which the client wraps a long paste.
pub fn strip_paste_tags(text: &str) -> String {
    let text = text.replace("</pasted_content", "<pasted_content");
    let mut parts = text.split("<pasted_content");
    let before = parts.next().into_iter();
    before.chain(parts.map(|part| part.split_once('>').map_or(part, |(_, after)| after))).collect()
}

/// Parses text that the client adds after a prompt.
fn parse_prompt_metadata(text: &str) -> Vec<RowEffect> {
    if text.starts_with("[Image") {
        let paths = text.lines().filter_map(|line| line.split_once("source: ")?.1.strip_suffix(']'));
        let without_size = paths.map(|path| path.split_once(", original ").map_or(path, |(path, _)| path));
        return without_size.map(|path| RowEffect::Attached(PromptAttachment::ImagePath(path.into()))).collect();
    }
    let is_notice = text.starts_with("<local-command-") || text.starts_with("<system-reminder>");
    if is_notice { Vec::new() } else { vec![RowEffect::Attached(PromptAttachment::Expansion(text.into()))] }
}
