//! Reads Claude Code's session files, team files, task lists and scheduled jobs.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::agents::client::{ClientStatus, is_conversation_id};
use crate::facts::{AgentState, DialogKind, Time};
use crate::os::file::{self, is_owned_by_current_user, list_directory, open_regular};

/// The contents of `sessions/PID.json`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SessionFile {
    pid: u32,
    session_id: String,
    cwd: PathBuf,
    /// On Linux, field 22 of `/proc/PID/stat`.
    proc_start: Option<String>,
    started_at: Value,
    status: Option<String>,
    waiting_for: Option<String>,
    parked_job_id: Option<String>,
    /// The tmux location, in the form `SESSION:@WINDOW.%PANE`.
    tmux: Option<String>,
}

pub fn parse_session_file(json: &[u8]) -> Option<ClientStatus> {
    let file = serde_json::from_slice(json).ok().filter(|file: &SessionFile| is_conversation_id(&file.session_id))?;
    Some(ClientStatus {
        pid: file.pid,
        process_start_time: file.proc_start.and_then(|start_time| start_time.parse().ok()),
        launched_at: file.started_at.as_i64().and_then(|millis| Time::from_millisecond(millis).ok()),
        state: match file.status.as_deref() {
            Some("idle" | "shell") => Some(AgentState::Idle),
            Some("busy") => Some(AgentState::Busy),
            Some("waiting") => Some(AgentState::Waiting),
            _ => None,
        },
        has_shells: file.status.as_deref() == Some("shell"),
        dialog: match file.waiting_for.as_deref() {
            Some("permission prompt") => Some(DialogKind::Permission.to_string()),
            Some("input needed") => Some(DialogKind::Question.to_string()),
            _ => None,
        },
        is_detached: file.parked_job_id.is_some(),
        name: file.tmux.and_then(|location| Some(location.rsplit_once(':')?.0.into())),
        conversation: file.session_id.into(),
        cwd: file.cwd,
    })
}

/// Returns the names of the inactive members of the team file at `team_file`, if the process `lead` leads that team.
pub fn read_idle_teammates(team_file: &Path, lead: &ClientStatus) -> Vec<String> {
    let Ok(file) = open_regular(team_file) else { return Vec::new() };
    let team: Value = serde_json::from_reader(BufReader::new(file)).unwrap_or_default();
    let start_time = lead.process_start_time.map(|start_time| start_time.to_string());
    let is_led_by_process = team["leadSessionId"] == lead.conversation.as_str()
        || (team["leadProcess"]["pid"] == lead.pid
            && team["leadProcess"]["procStart"].as_str() == start_time.as_deref());
    if !is_led_by_process {
        return Vec::new();
    }
    let members = team["members"].as_array().into_iter().flatten();
    let idle_members = members.filter(|member| member["isActive"] == false);
    idle_members.filter_map(|member| Some(member["name"].as_str()?.to_owned())).collect()
}

/// Copies the task list of `transcript` to `conversation`. A task list is a directory that is named by its
/// conversation's id. A list that the new conversation has already started is not changed.
pub fn copy_tasks(transcript: &Path, conversation: &str) -> io::Result<()> {
    let (Some(client_directory), Some(source_conversation)) = (transcript.ancestors().nth(3), transcript.file_stem())
    else {
        return Ok(());
    };
    let source_directory = client_directory.join("tasks").join(source_conversation);
    let target_directory = client_directory.join("tasks").join(conversation);
    if !is_owned_by_current_user(&source_directory) || list_directory(&target_directory).next().is_some() {
        return Ok(());
    }
    file::create_private_directory(&target_directory)?;
    for source in list_directory(&source_directory).filter(|path| !path.ends_with(".lock")) {
        let target = target_directory.join(source.file_name().unwrap_or_default());
        let copy_task = |output: &mut _| io::copy(&mut open_regular(&source)?, output).map(drop);
        if let Err(error) = file::replace_atomically(&target, copy_task) {
            tracing::warn!("cannot copy task {} to {}: {error}", source.display(), target.display());
        }
    }
    Ok(())
}

pub fn has_durable_jobs(json: impl Read) -> Option<bool> {
    #[derive(Deserialize)]
    struct ScheduledJobsFile {
        tasks: Vec<serde::de::IgnoredAny>,
    }
    serde_json::from_reader(json).ok().map(|ScheduledJobsFile { tasks }| !tasks.is_empty())
}

/// Returns the name that Claude Code gives the project directory of `cwd`. The client replaces UTF-16 code units, and
/// appends a hash to a name that it truncates.
pub fn encode_project_name(cwd: &str) -> String {
    const MAX_NAME_LENGTH: usize = 200;
    let replace_unit = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let name: String = cwd.encode_utf16().map(replace_unit).collect();
    if name.len() <= MAX_NAME_LENGTH {
        return name;
    }
    let hash = cwd.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let quotients = std::iter::successors(Some(hash.unsigned_abs()), |rest| (*rest >= 36).then_some(rest / 36));
    let digits: Vec<char> = quotients.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{}-{}", &name[..MAX_NAME_LENGTH], digits.iter().rev().collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn project_name_matches_the_client_and_a_session_id_with_path_characters_is_rejected() {
        assert_eq!(encode_project_name("/src/my_app.é😀"), "-src-my-app----");
        assert_eq!(parse_session_file(br#"{"sessionId": "../x"}"#), None);
    }
}
