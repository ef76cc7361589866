//! A plan records one respawn, and authorizes exactly one start of its agent.
//!
//! The plan is written to disk before the first key or signal, and contains everything that a later genesis process
//! needs to finish the respawn. A terminal may run `genesis launch PLAN` several times, but only the first process to
//! claim the plan starts the agent.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::autonomy::AUTONOMOUS_FILE;
use super::first_launch;
use super::launch_file::{ARGUMENT_FILE_PREFIX, LAUNCH_FILE, LaunchRecord, PrivateDirectory};
use super::stored_result::StoredRespawnResult;
use super::until::UNTIL_FILE;
use crate::facts::{ConversationId, JobId, ProcessId, TerminalId, Time};
use crate::os::process::OS_PROCESSES;
use crate::os::terminal;

#[derive(Serialize, Deserialize)]
pub struct RespawnPlan {
    #[serde(with = "crate::facts::stored_path")]
    pub handoff: PathBuf,
    /// `None` if the running client switches conversations without a restart.
    #[serde(flatten)]
    pub restart: Option<RestartPlan>,
    /// `None` if the prompt is part of `argv`, as in the plans of database format 1.
    pub input: Option<InputPlan>,
    #[serde(default)]
    pub issued_at: Time,
    /// The result of a respawn that has completed but may not yet have been reported to the engine.
    #[serde(default)]
    pub result: Option<StoredRespawnResult>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RestartPlan {
    /// The processes to terminate, outermost first.
    #[serde(rename = "victims")]
    pub target_processes: Vec<ProcessId>,
    pub argv: Vec<String>,
    #[serde(default, with = "crate::facts::stored_path")]
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// No signal has been sent, so the restart can still be cancelled.
    #[serde(default)]
    pub is_tentative: bool,
    /// The terminal that the session moves out of, because the user's shell runs in it or its server has exited.
    #[serde(default)]
    #[serde(rename = "leaves")]
    pub previous_terminal: Option<TerminalId>,
}

/// The input to type into the agent.
#[derive(Serialize, Deserialize)]
pub struct InputPlan {
    /// The id of the conversation to reopen, or `None` for a new conversation.
    pub resume: Option<ConversationId>,
    /// Set if `resume` is a copy that was made for this respawn.
    pub rewind: Option<RewoundCopy>,
    /// The client command that opens the conversation, or `None` if the launch opens it.
    pub command: Option<String>,
    pub old_conversation: Option<ConversationId>,
    #[serde(default, with = "crate::facts::stored_path")]
    pub old_transcript: Option<PathBuf>,
    /// A hash of the last output before the respawn, if there was any.
    #[serde(rename = "old_output")]
    pub old_output_hash: Option<u64>,
    /// The last line of that output.
    #[serde(default)]
    pub old_last_line: Option<String>,
    /// Only `mode` is restored, because the session has had no prompt.
    #[serde(default)]
    pub is_mode_only: bool,
    /// The permission mode to restore.
    pub mode: Option<String>,
    /// The named parts of the model name in the footer, to restore.
    pub model: Vec<(String, String)>,
    /// The beginning of the first prompt.
    #[serde(rename = "opening")]
    pub prompt_prefix: String,
    #[serde(rename = "carry_on")]
    pub should_continue: bool,
    /// The text that follows `prompt_prefix` in a reopened conversation.
    #[serde(default, rename = "addendum")]
    pub prompt_suffix: String,
    /// The goal, title and tasks that a new conversation inherits in addition to its handoff.
    pub goal: Option<String>,
    pub title: Option<String>,
    pub tasks: Vec<String>,
    #[serde(rename = "by_hook")]
    pub is_delivered_by_hook: bool,
    /// Text to append to the audit row's detail.
    #[serde(rename = "remark")]
    pub detail_suffix: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RewoundCopy {
    pub conversation: ConversationId,
    #[serde(with = "crate::facts::stored_path")]
    pub path: PathBuf,
    /// A copy that still has this length has never been opened.
    pub length: u64,
    /// A sentence that tells the agent what was removed.
    pub notice: String,
    /// The instructions and side effects in the removed part.
    pub details: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum PlanClaim {
    /// This process is, or was, the new agent or its wrapper.
    #[serde(rename = "By")]
    Process(ProcessId),
    /// The respawn was cancelled, so a late launch must not start the agent.
    #[serde(rename = "Void")]
    Cancelled,
}

/// The location of one job's plan.
pub struct PlanFile {
    pub directory: PrivateDirectory,
    name: String,
}

impl PlanFile {
    pub fn new(directory: PrivateDirectory, job: JobId) -> PlanFile {
        PlanFile { directory, name: format!("{job}.ticket") }
    }

    pub fn get_path(&self) -> PathBuf {
        self.directory.0.join(&self.name)
    }

    fn get_claim_path(&self) -> PathBuf {
        self.get_path().with_extension("claim")
    }

    pub fn read_plan(&self) -> Result<Option<RespawnPlan>> {
        self.directory.read_json(&self.name)
    }

    /// Deletes the files of earlier respawns, then writes and syncs `plan`.
    pub fn create_plan(&self, plan: &RespawnPlan) -> Result<()> {
        let mut old_files: Vec<PathBuf> = crate::os::file::list_directory(&self.directory.0).collect();
        // Claims are deleted last, because a plan without its claim could be used again.
        old_files.sort_by_key(|path| path.is_symlink());
        let is_retained = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            [LAUNCH_FILE, UNTIL_FILE, AUTONOMOUS_FILE].contains(&&*name) || name.starts_with(ARGUMENT_FILE_PREFIX)
        };
        for file in old_files.iter().filter(|file| !is_retained(file)) {
            fs::remove_file(file).with_context(|| format!("{} cannot be cleared", self.directory.0.display()))?;
        }
        self.update_plan(plan)?;
        self.directory.sync_file(&self.name)
    }

    pub fn update_plan(&self, plan: &RespawnPlan) -> Result<()> {
        self.directory.write_json(&self.name, plan)
    }

    pub fn read_claim(&self) -> Option<PlanClaim> {
        serde_json::from_str(fs::read_link(self.get_claim_path()).ok()?.to_str()?).ok()
    }

    /// Returns whether `claim` is the first claim. It is stored as a symlink, which is created atomically with its
    /// content and needs no free disk block.
    pub fn try_claim(&self, claim: &PlanClaim) -> Result<bool> {
        match symlink(serde_json::to_string(claim)?, self.get_claim_path()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => {
                result.map(|()| true).with_context(|| format!("cannot claim the plan {}", self.get_path().display()))
            }
        }
    }
}

/// Returns the highest job id that has a plan file, or 0.
pub fn find_last_planned_job(state_dir: &Path) -> JobId {
    let list_entries =
        |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = list_entries(state_dir.join("launch"))
        .flat_map(list_entries)
        .filter(|path| path.extension().is_some_and(|extension| extension == "ticket"));
    files.filter_map(|file| file.file_stem()?.to_str()?.parse().ok()).map(JobId).max().unwrap_or_default()
}

/// Implements `genesis launch PLAN`: claims the plan and executes the agent. Returns only on failure.
pub fn launch_plan(plan: &Path) -> anyhow::Error {
    let is_first_launch = plan.extension().is_some_and(|extension| extension == first_launch::EXTENSION);
    let Err(error) = if is_first_launch { first_launch::exec_program(plan) } else { exec_agent(plan) };
    error.context(format!("cannot start the agent from {}", plan.display()))
}

fn exec_agent(path: &Path) -> Result<!> {
    let ClaimedLaunch { command, launch } = claim_plan(path, OS_PROCESSES.get_current_id())?;
    // Keys meant for the old agent must not answer the new agent's first dialog.
    terminal::discard_typeahead(std::io::stdin());
    Err(launch.exec(command))
}

/// A restart that a launcher process has the sole right to execute.
pub struct ClaimedLaunch {
    pub command: Command,
    launch: LaunchRecord,
}

/// Claims the plan at `path` for the process `launcher`. Fails if it was already claimed or cancelled.
pub fn claim_plan(path: &Path, launcher: ProcessId) -> Result<ClaimedLaunch> {
    let (directory, name) = path
        .parent()
        .zip(path.file_name())
        .with_context(|| format!("invalid plan path `{}`: expected a file inside a directory", path.display()))?;
    let file = PlanFile { directory: PrivateDirectory(directory.into()), name: name.to_string_lossy().into() };
    let restart = file.read_plan()?.and_then(|plan| plan.restart).context("the plan does not exist")?;
    let mut launch: LaunchRecord =
        file.directory.read_json(LAUNCH_FILE)?.context("the plan's launch file does not exist")?;
    let command = launch.build_command(&restart.argv, restart.directory.as_deref())?;
    ensure!(
        file.try_claim(&PlanClaim::Process(launcher))? && path.exists(),
        "the plan was already claimed or cancelled"
    );
    // `restart.argv` lacks the first prompt, which the next restart could not distinguish from the wrapper's other
    // arguments.
    if let Some(original) = &mut launch.original_command {
        original.argv.clone_from(&restart.argv);
    }
    launch.save_with_root(launcher, &file.directory)?;
    Ok(ClaimedLaunch { command, launch })
}
