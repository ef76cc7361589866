//! Writes a copy of a poisoned conversation without the content that the API rejects. The original is only read.
//!
//! The API has accepted everything before its last reply. So unless the error identifies an earlier message, the cause
//! is in that reply or after it.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};

use super::line::{ClaudeContentBlock, ClaudeLine};
use crate::agents::client::{RewindRequest, RewindResult};
use crate::agents::transcript::branches::BranchTree;
use crate::agents::transcript::read_rows;
use crate::agents::transcript::row::{ParseDetail, RowParser, TranscriptRow};
use crate::facts::hash_text;
use crate::os::file::{self, is_owned_by_current_user, open_regular};
use crate::rules::RewindCut;

/// The row types that are not copied: they quote old requests, refer to rows that may be removed, or belong to the old
/// conversation id.
const OMITTED_ROW_TYPES: [&str; 7] =
    ["api-request", "last-prompt", "call-started", "queue-operation", "cost-state", "file-history", "declined-call"];

/// A row of the conversation since its last compaction. Ids are hashed.
struct RewindNode {
    id: u64,
    parent: u64,
    /// The id of the model's reply that the row is a part of.
    reply_id: Option<u64>,
    has_results: bool,
    /// Whether the row has the tool call, or the block type, that the error names.
    has_named_call: bool,
    has_named_block: bool,
}

/// The edit to apply to the rows.
struct RewindPlan {
    cut: RewindCut,
    /// The ids of the rows that the API has never accepted.
    suspect_ids: HashSet<u64>,
}

pub fn write_copy(
    parser: &dyn RowParser,
    request: RewindRequest,
    on_cut: &mut dyn FnMut(&TranscriptRow),
) -> io::Result<Option<RewindResult>> {
    if !is_owned_by_current_user(request.transcript) {
        return Ok(None);
    }
    // The copy omits abandoned branches: after the last rows are removed, the client could select one of them as the
    // latest.
    let mut branches = BranchTree::new(request.marker);
    read_rows(parser, ParseDetail::Turns, open_regular(request.transcript)?, |row| branches.insert(row))?;
    let abandoned_rows = branches.find_abandoned_rows();
    let Some(plan) = plan_rewind(request, &abandoned_rows)? else { return Ok(None) };
    let path = request.transcript.with_file_name(format!("{}.jsonl", request.conversation));
    file::replace_atomically(&path, |output| {
        let mut writer = BufWriter::new(output);
        let mut dropped_parents = HashMap::<String, Value>::new();
        for_each_repaired_line(request.transcript, |bytes, _| {
            let Ok(mut row @ Value::Object(_)) = serde_json::from_slice(bytes) else { return Ok(()) };
            let row_type = row["type"].as_str().unwrap_or_default();
            if OMITTED_ROW_TYPES.iter().any(|prefix| row_type.starts_with(prefix)) {
                return Ok(());
            }
            // The client ignores every row after one whose parent is missing, so links to a dropped row are moved to
            // its parent.
            for link in ["parentUuid", "logicalParentUuid"] {
                if let Some(ancestor) = row[link].as_str().and_then(|parent_id| dropped_parents.get(parent_id)) {
                    row[link] = ancestor.clone();
                }
            }
            let id = row["uuid"].as_str().unwrap_or_default().to_owned();
            if abandoned_rows.contains(&hash_text(&id)) {
                return Ok(());
            }
            let is_suspect = plan.suspect_ids.contains(&hash_text(&id));
            if is_suspect
                && matches!(plan.cut, RewindCut::Results | RewindCut::Reply)
                && let Some(removed_row) = parser.parse_row(bytes, ParseDetail::All)
            {
                on_cut(&removed_row);
            }
            if !apply_cut(&mut row, plan.cut, is_suspect, request.placeholder) {
                dropped_parents.insert(id, row["parentUuid"].take());
                return Ok(());
            }
            if let Some(session_id) = row.get_mut("sessionId") {
                *session_id = json!(request.conversation);
            }
            serde_json::to_writer(&mut writer, &row)?;
            writer.write_all(b"\n")
        })?;
        writer.flush()
    })?;
    Ok(Some(RewindResult { path, cut: plan.cut }))
}

fn plan_rewind(
    RewindRequest { transcript, error, suspect, .. }: RewindRequest,
    abandoned_rows: &HashSet<u64>,
) -> io::Result<Option<RewindPlan>> {
    static MESSAGE_PATH: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r"messages\.([0-9]+)\.content\.[0-9]+\.(\w+)").expect("the regex literal is valid")
    });
    let named_block = MESSAGE_PATH
        .captures(error)
        .and_then(|captures| Some((captures[1].parse::<usize>().ok()?, captures.get(2)?.as_str())));
    let mut nodes = Vec::new();
    let mut has_suspect = false;
    for_each_repaired_line(transcript, |bytes, has_lone_surrogate| {
        let Some(line) = serde_json::from_slice::<ClaudeLine>(bytes).ok().filter(|line| !line.is_sidechain) else {
            return Ok(());
        };
        let Some(id) = line.uuid.map(hash_text).filter(|id| !abandoned_rows.contains(id)) else { return Ok(()) };
        if line.subtype == Some("compact_boundary") {
            nodes = Vec::new();
            has_suspect = false;
        }
        let message = &line.message;
        let blocks = &line.message.content.blocks;
        has_suspect |= match suspect {
            RewindCut::Unicode => has_lone_surrogate,
            RewindCut::Reply | RewindCut::Results => false,
            _ => serde_json::from_slice(bytes)
                .is_ok_and(|row: Value| contains_cut_target(&row["message"]["content"], suspect)),
        };
        let is_named = |block: &ClaudeContentBlock| {
            [block.id, block.tool_use_id].iter().any(|id| !id.is_empty() && error.contains(id))
        };
        let is_reply = line.r#type == "assistant" && !line.is_api_error_message && message.model != Some("<synthetic>");
        nodes.push(RewindNode {
            id,
            parent: line.parent_uuid.map(hash_text).unwrap_or_default(),
            reply_id: is_reply.then(|| if message.id.is_empty() { id } else { hash_text(message.id) }),
            has_results: blocks.iter().any(|block| block.r#type == "tool_result"),
            has_named_call: blocks.iter().any(is_named),
            has_named_block: named_block.is_some_and(|(_, kind)| blocks.iter().any(|block| block.r#type == kind)),
        });
        Ok(())
    })?;

    let mut replies: Vec<u64> = nodes.iter().filter_map(|node| node.reply_id).collect();
    replies.dedup();
    let Some(&last_reply) = replies.last() else { return Ok(None) };
    let call_index = nodes.iter().position(|node| node.has_named_call);
    let reply_by_call = call_index.and_then(|index| nodes[..=index].iter().rev().find_map(|node| node.reply_id));
    // Every second message is a reply, unless the client has merged messages. So the block type must match too.
    let reply_by_index = named_block
        .and_then(|(message_index, _)| replies.get(message_index / 2).copied().filter(|_| message_index % 2 == 1));
    let reply_by_index =
        reply_by_index.filter(|reply| nodes.iter().any(|node| node.reply_id == Some(*reply) && node.has_named_block));

    let mut after_last = collect_descendants(&nodes, last_reply);
    for node in nodes.iter().filter(|node| node.reply_id.is_some()) {
        after_last.remove(&node.id);
    }
    let has_results = nodes.iter().any(|node| node.has_results && after_last.contains(&node.id));
    Ok(Some(match reply_by_call.or(reply_by_index) {
        _ if has_suspect => RewindPlan { cut: suspect, suspect_ids: after_last },
        None if has_results && suspect != RewindCut::Reply => {
            RewindPlan { cut: RewindCut::Results, suspect_ids: after_last }
        }
        named_reply => RewindPlan {
            cut: RewindCut::Reply,
            suspect_ids: collect_descendants(&nodes, named_reply.unwrap_or(last_reply)),
        },
    }))
}

/// Returns the ids of the rows of `reply` and of their descendants. A row can be written before its parent.
fn collect_descendants(nodes: &[RewindNode], reply: u64) -> HashSet<u64> {
    let mut ids = HashSet::new();
    loop {
        let previous_count = ids.len();
        for node in nodes {
            if node.reply_id == Some(reply) || ids.contains(&node.parent) {
                ids.insert(node.id);
            }
        }
        if ids.len() == previous_count {
            return ids;
        }
    }
}

/// Applies `cut` to `row`, and returns whether the row is kept.
fn apply_cut(row: &mut Value, cut: RewindCut, is_suspect: bool, placeholder: &str) -> bool {
    // genesis sets an unmet goal again, because some client versions do not restore it from the copy.
    if row["isApiErrorMessage"] == true || row["attachment"]["type"] == "goal_status" {
        return false;
    }
    let blocks = row.pointer_mut("/message/content").and_then(Value::as_array_mut);
    match (cut, blocks) {
        (RewindCut::Results, Some(blocks)) if is_suspect => {
            blocks.retain(|block| block["type"] == "tool_result");
            for result in blocks.iter_mut() {
                result["content"] = json!(placeholder);
            }
            let is_kept = !blocks.is_empty();
            if let Some(fields) = row.as_object_mut() {
                fields.shift_remove("toolUseResult");
            }
            is_kept
        }
        (RewindCut::Results | RewindCut::Reply, _) => !is_suspect,
        (_, Some(blocks)) => {
            remove_cut_targets(blocks, cut, placeholder);
            !blocks.is_empty()
        }
        (_, None) => true,
    }
}

fn is_cut_target(block: &Value, cut: RewindCut) -> bool {
    match block["type"].as_str() {
        Some("thinking" | "redacted_thinking") => cut == RewindCut::Thinking,
        Some("image" | "document") => cut == RewindCut::Media,
        Some("text") => {
            cut == RewindCut::EmptyText && block["text"].as_str().is_some_and(|text| text.trim().is_empty())
        }
        _ => false,
    }
}

fn contains_cut_target(content: &Value, cut: RewindCut) -> bool {
    let mut blocks = content.as_array().into_iter().flatten();
    blocks.any(|block| is_cut_target(block, cut) || contains_cut_target(&block["content"], cut))
}

fn remove_cut_targets(blocks: &mut Vec<Value>, cut: RewindCut, placeholder: &str) {
    blocks.retain(|block| cut == RewindCut::Media || !is_cut_target(block, cut));
    for block in blocks {
        if is_cut_target(block, cut) {
            *block = json!({"type": "text", "text": placeholder});
        } else if let Some(inner) = block.get_mut("content").and_then(Value::as_array_mut) {
            remove_cut_targets(inner, cut, placeholder);
        }
    }
}

/// Calls `visit` with each line of `transcript`, in which unpaired surrogates are replaced, and with whether the line
/// had one.
fn for_each_repaired_line(transcript: &Path, mut visit: impl FnMut(&[u8], bool) -> io::Result<()>) -> io::Result<()> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?<half>\\ud[89a-f][0-9a-f]{2})";
        Regex::new(pattern).expect("the regex literal is valid")
    });
    for line in BufReader::new(open_regular(transcript)?).split(b'\n') {
        let line = line?;
        let mut has_lone_surrogate = false;
        let repaired = ESCAPES.replace_all(&line, |captures: &Captures| match captures.name("half") {
            Some(_) => {
                has_lone_surrogate = true;
                br"\ufffd".to_vec()
            }
            None => captures[0].to_vec(),
        });
        visit(&repaired, has_lone_surrogate)?;
    }
    Ok(())
}
