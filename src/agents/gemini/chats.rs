//! Finds the chat file of a Gemini CLI process, among the chats of its working directory.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::agents::client::{TranscriptLocation, TranscriptOwner, is_conversation_id, read_first_row};
use crate::agents::handoff::find_recipient_pid;
use crate::agents::peers::find_peer_processes;
use crate::facts::{SignedDuration, Time};
use crate::os::file::{get_modified_time, list_directory, open_regular};
use crate::os::process::{ProcessStat, ProcessTable};

struct ChatFile {
    path: PathBuf,
    id: String,
    started_at: Option<Time>,
    modified_at: Time,
    length: u64,
}

impl ChatFile {
    /// Reads the header of the chat at `path`. Returns `None` for a subagent's chat, and for one that was last modified
    /// before `since`.
    fn read_header(path: PathBuf, since: Time) -> Option<ChatFile> {
        let metadata = path.metadata().ok()?;
        let modified_at = Some(get_modified_time(&metadata)).filter(|time| *time >= since)?;
        let header = read_first_row(&path).filter(|header| header["kind"] != "subagent")?;
        let id = header["sessionId"].as_str().filter(|id| is_conversation_id(id))?.into();
        Some(ChatFile {
            path,
            id,
            started_at: Time::deserialize(&header["startTime"]).ok(),
            modified_at,
            length: metadata.len(),
        })
    }
}

pub fn find_chat(owner: TranscriptOwner) -> Option<TranscriptLocation> {
    let pid = owner.process.pid;
    let max_start_delay = owner.agent.records.as_ref()?.begins_within;
    let cwd = owner.processes.read_cwd(pid)?;
    // `projects.json` maps each working directory to the name of its chat directory.
    let projects = BufReader::new(open_regular(&owner.directory.join("projects.json")).ok()?);
    let projects: Value = serde_json::from_reader(projects).ok()?;
    let directory = owner.directory.join("tmp").join(projects["projects"][cwd.to_str()?].as_str()?).join("chats");
    let mut chats: Vec<ChatFile> =
        list_directory(&directory).filter_map(|path| ChatFile::read_header(path, owner.launched_at)).collect();

    let may_have_started = |launched_at: Time, chat: &ChatFile| {
        chat.started_at
            .is_some_and(|started_at| (SignedDuration::ZERO..max_start_delay).contains(&(started_at - launched_at)))
    };
    let other_launch_times = std::cell::LazyCell::new(|| list_other_launch_times(owner, &cwd));
    let may_belong_to_other =
        |chat: &ChatFile| other_launch_times.iter().any(|launched_at| may_have_started(*launched_at, chat));
    let id = match owner.known_transcript {
        Some(path) => chats.iter().find(|chat| is_chat_of(path, &chat.id)),
        None => find_chat_in_argv(pid, &chats, owner.processes).or_else(|| {
            let mut started = chats.iter().filter(|chat| may_have_started(owner.launched_at, chat));
            started.next().filter(|chat| started.next().is_none() && !may_belong_to_other(chat))
        }),
    };
    let id = id.map(|chat| chat.id.clone());
    // A resume leaves a shorter file with the same id beside the chat, so the longest file is selected.
    let mut own_chat = chats.extract_if(.., |chat| Some(&chat.id) == id.as_ref()).max_by_key(|chat| chat.length);
    // After `/clear` or `/resume` the client writes to another file. Only a hook, or a handoff in that file, identifies
    // its process.
    chats.retain(|chat| own_chat.as_ref().is_none_or(|own_chat| chat.modified_at > own_chat.modified_at));
    chats.sort_by_key(|chat| chat.modified_at);
    for chat in chats {
        match find_recipient_pid(&owner.rules.handoff, &chat.path) {
            Some(recipient) if recipient == pid => own_chat = Some(chat),
            Some(_) => {}
            None => own_chat = own_chat.filter(|_| may_belong_to_other(&chat)),
        }
    }
    own_chat.map(|chat| TranscriptLocation { path: chat.path, conversation: chat.id.into() })
}

/// Whether `path` is a chat of `conversation`. A chat's file name ends with a prefix of its id.
fn is_chat_of(path: &Path, conversation: &str) -> bool {
    let id_prefix = path.file_stem().and_then(|stem| stem.to_str()?.rsplit('-').next());
    id_prefix.is_some_and(|prefix| conversation.starts_with(prefix))
}

/// Returns the chat whose id is on the command line of `pid`.
fn find_chat_in_argv<'a>(pid: u32, chats: &'a [ChatFile], processes: &dyn ProcessTable) -> Option<&'a ChatFile> {
    let argv = processes.read_argv_lossy(pid);
    chats.iter().find(|chat| argv.iter().any(|argument| argument.rsplit('=').next() == Some(&chat.id)))
}

/// Returns the start times of the client's other processes in `cwd`, by the same clock as `owner.launched_at`.
fn list_other_launch_times(owner: TranscriptOwner, cwd: &Path) -> Vec<Time> {
    let get_launch_time = |stat: ProcessStat| {
        owner.launched_at + owner.processes.get_age(owner.process) - owner.processes.get_age(stat.id)
    };
    find_peer_processes(owner, cwd).into_iter().map(get_launch_time).collect()
}
