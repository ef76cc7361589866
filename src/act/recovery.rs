//! Builds the recovery context, which is injected into a conversation after a handover, a resume or a compaction.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{StepExecutor, backup, flush};
use crate::agents::{self, handoff};
use crate::facts::{Fact, HookEventSource, SessionIdentity};
use crate::os::file::{open_regular, read_json};
use crate::step::{HookReply, InjectOperation, StepEffect, StepRequest};

/// Maximum number of bytes of a notes file that are searched for a section.
const MAX_NOTES_BYTES: u64 = 1 << 20;

pub fn inject_text(executor: &StepExecutor, operation: &InjectOperation, request: &StepRequest) -> Result<StepEffect> {
    let action = &operation.action;
    let render_prompt_prefix = |facts: &_| format!("{} {}", executor.rules.handoff.marker, action.text.render(facts));
    let build_reply = |text| HookReply { text, ends_turn: false };
    if !action.includes_recovery {
        return Ok(StepEffect::Reply { reply: build_reply(render_prompt_prefix(&request.facts)), handoff: None });
    }
    let config = &executor.rules.recovery;
    let path = resolve_handoff(executor, operation, request)?;
    let mut facts = request.facts.clone();
    facts.set(Fact::HandoffPath, &*path.to_string_lossy());

    let notes = facts[Fact::Cwd].as_text().and_then(|cwd| {
        config
            .notes_files
            .iter()
            .find_map(|file| extract_section(&read_notes(&Path::new(cwd).join(file))?, &config.notes_heading))
    });
    let heartbeat = backup::find_latest_snapshot(executor.state_dir, request)
        .and_then(|path| summarize_snapshot(&path, &config.heartbeat_facts));
    let events =
        executor.context.list_recent_events(&facts[Fact::Name].to_string(), config.events.items.unwrap_or(usize::MAX));
    let sections: String =
        [(&config.notes, notes.as_slice()), (&config.heartbeat, heartbeat.as_slice()), (&config.events, &events)]
            .into_iter()
            .map(|(section, items)| handoff::format_masked_section(executor.rules, section, items))
            .collect();

    let is_typed = operation.is_handoff_typed && is_new_conversation(request);
    let handoff =
        if is_typed { String::new() } else { flush::format_delivery(executor.rules, executor.state_dir, &path)? };
    let mut text = format!("{}\n\n{handoff}{sections}", render_prompt_prefix(&facts));
    // A resumed conversation has its history, so the text may be truncated. Any other conversation gets the full text,
    // split over several hook replies if necessary.
    if facts.has_value(Fact::EventSource, HookEventSource::Resume) {
        text = agents::truncate_for_client(executor.rules, &text, &path);
    }
    Ok(StepEffect::Reply { reply: build_reply(text), handoff: Some(path) })
}

fn is_new_conversation(request: &StepRequest) -> bool {
    matches!(request.facts[Fact::EventSource].as_text(), Some("startup" | "clear"))
}

/// Returns the handoff to inject: the predecessor's for a new conversation, and otherwise an updated one of the current
/// conversation.
fn resolve_handoff(executor: &StepExecutor, operation: &InjectOperation, request: &StepRequest) -> Result<PathBuf> {
    match (&request.inherited_handoff, &operation.previous_transcript) {
        (Some(inherited), _) if is_new_conversation(request) => Ok(inherited.clone()),
        (_, Some(previous)) if is_new_conversation(request) => {
            let target = SessionIdentity { transcript: Some(previous.transcript.clone()), ..request.target.clone() };
            let mut crashed_request =
                StepRequest { target, inherited_handoff: previous.inherited_handoff.clone(), ..request.clone() };
            crashed_request
                .facts
                .set(Fact::Generation, request.facts[Fact::Generation].as_number().map(|generation| generation - 1.0));
            executor.write_handoff(&crashed_request)
        }
        _ => executor.write_handoff(request),
    }
}

/// Reads the start of the regular file at `path`. A symlink in a cloned project could expose any of the user's files,
/// and reading a pipe would block.
fn read_notes(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = fs::symlink_metadata(path).ok()?.is_file().then(|| open_regular(path).ok())??;
    file.take(MAX_NOTES_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy_owned(bytes))
}

/// Returns the Markdown section whose heading contains `title`, up to the next heading of the same or a higher level.
fn extract_section(text: &str, title: &str) -> Option<String> {
    let mut is_fenced = false;
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(|line| {
        is_fenced ^= line.trim_start().starts_with("```");
        let level = line.len() - line.trim_start_matches('#').len();
        (line, (level > 0 && !is_fenced && line[level..].starts_with(char::is_whitespace)).then_some(level))
    });
    let title = title.to_lowercase();
    let (heading, level) = lines.find(|(line, level)| level.is_some() && line.to_lowercase().contains(&title))?;
    let body = lines.take_while(|(_, other_level)| other_level.is_none() || *other_level > level).map(|(line, _)| line);
    Some([heading].into_iter().chain(body).collect::<Vec<_>>().join("\n"))
}

fn summarize_snapshot(snapshot: &Path, fact_names: &[String]) -> Option<String> {
    let facts: serde_json::Value = read_json(snapshot).ok()?;
    let known_facts = fact_names
        .iter()
        .filter_map(|name| Some(format!("{name} = {}", facts.get(name).filter(|value| !value.is_null())?)));
    Some(format!("{}: {}", snapshot.display(), known_facts.collect::<Vec<_>>().join(", ")))
}

#[cfg(test)]
mod tests {
    use super::extract_section;

    #[test]
    fn section_ends_at_the_next_heading_of_the_same_level() {
        let notes = "\u{feff}# Notes\r\n\r\n## 🚨 War Room Status (live)\r\nred\r\n```sh\r\n# not a heading\r\n```\r\n### Owners\r\n#1 is open\r\n## Other\r\nno";
        let expected = "## 🚨 War Room Status (live)\nred\n```sh\n# not a heading\n```\n### Owners\n#1 is open";
        assert_eq!(extract_section(notes, "WAR ROOM STATUS").as_deref(), Some(expected));
        assert_eq!(extract_section("See the WAR ROOM STATUS.", "WAR ROOM STATUS"), None);
    }
}
