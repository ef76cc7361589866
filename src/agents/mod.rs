//! Converts each client's screen, files, hooks and command line into facts and client-independent events. No other
//! module knows a client's text or file formats.

mod classification;
mod claude;
mod client;
mod codex;
mod command;
mod evidence;
mod gemini;
pub mod handoff;
mod headless;
mod hook;
mod last_reply;
mod peers;
mod pi;
mod question;
mod registry;
mod relaunch;
mod reset;
mod sandbox;
mod screen;
mod tracking;
mod transcript;

pub use classification::{ErrorClassification, classify_error, set_facts_from_error};
pub use claude::allow_permission;
pub use client::{
    Client, ClientStatus, LoggedPrompt, ProcessUsage, RewindRequest, RewindResult, TranscriptOwner, UsageQuery,
    get_client_directory,
};
pub use codex::is_hook_trusted;
pub use command::{
    find_launch_prompt, find_prompt_flag_value, find_working_directory, identify_command, identify_process,
    identify_session, insert_flags, is_daemon, is_program, is_resuming, may_be_agent, take_flag,
};
pub use evidence::{EvidenceResult, SessionEvidence, evaluate_evidence};
pub use handoff::{truncate_for_client, truncate_to_units};
pub use headless::HeadlessCommand;
pub use hook::HookPayload;
pub use pi::read_typed_prompts;
pub use registry::{find_client, find_client_or_default};
pub use relaunch::{
    PermissionArgs, RelaunchOptions, WrappedCommand, build_relaunch_argv, build_wrapped_relaunch, find_first_flag,
    format_resume_command, infer_unknown_flags, resolve_flag_paths, wrapper_sets_permissions,
};
pub use sandbox::AgentLaunch;
pub use screen::{
    DialogMenu, ParsedScreen, ScreenError, read_conversation, read_last_frame, read_screen, reads_prompts_from_screen,
    sanitize_capture,
};
pub use tracking::{RecordedError, ScheduleTracker, TranscriptTail, TurnStatus, read_tail};
pub use transcript::{
    CommitCall, CommitEvidence, GitCommit, ParseDetail, RowEvent, RowParser, find_withdrawn_prompt, list_transcripts,
    read_commit_calls, read_rows,
};

#[cfg(test)]
mod tests;
