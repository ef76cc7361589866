//! The observer's cache for one session, and the observation that is built from it.

mod exited;
mod headless;
mod running;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::agent_process::AgentProcess;
use super::client_files::ClientFiles;
use super::permissions::PermissionTracker;
use super::prompts::PromptCache;
use crate::agents::{ErrorClassification, ParsedScreen};
use crate::facts::{CutOff, Fact, Facts, Observation, ProcessId, SessionIdentity, TerminalState, Time, hash_json};
use crate::observe::context::ObserverContext;
use crate::os::process::ProcessStat;

/// The facts of a live agent that remain valid after it has exited.
const RETAINED_FACTS: [Fact; 4] = [Fact::Cwd, Fact::Conversation, Fact::Model, Fact::PermissionMode];

/// A snapshot of one session, as a running step sees it.
pub struct ObservedSession {
    pub identity: SessionIdentity,
    pub facts: Facts,
    pub screen: ParsedScreen,
    pub terminal: Option<TerminalState>,
    /// The directory that contains the client's session files, transcripts and settings.
    pub client_directory: Option<PathBuf>,
    /// The user's prompts as read from the screen, for a client without a transcript.
    pub prompts: PromptCache,
    pub permissions: PermissionTracker,
}

/// The observer's cache for one session. It changes only when the session does, and never contains the agent's
/// environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObserverCache {
    /// Whether the session is named after its terminal's session, without a pane suffix. `None` until the session is
    /// first named.
    pub(super) has_plain_name: Option<bool>,
    #[serde(rename = "focused")]
    is_focused: bool,
    /// The time of the latest keystroke in this terminal, in Unix seconds.
    #[serde(rename = "key_at")]
    last_key_at: Option<i64>,
    /// The fingerprint of the rules with which `agent_process` and `state` were read.
    #[serde(rename = "fingerprint")]
    rules_fingerprint: u64,
    agent_process: Option<AgentProcess>,
    state: ProcessCache,
}

/// The cached state of one agent process. It is reset for each new process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ProcessCache {
    /// `None` if the latest observation skipped the screen capture.
    screen: Option<ParsedScreen>,
    /// The time of the latest capture, and the time of the terminal's latest keystroke at that moment.
    #[serde(default)]
    #[serde(rename = "captured")]
    last_capture: Option<(Time, Option<i64>)>,
    /// A hash of the terminal's state at the capture. `None` if the screen could have changed since without changing
    /// that state.
    screen_stamp: Option<u64>,
    #[serde(rename = "records")]
    client_files: ClientFiles,
    #[serde(rename = "classified")]
    classified_error: ErrorClassification,
    subagent_bytes: u64,
    #[serde(rename = "tool_seconds")]
    tool_cpu_seconds: u64,
    #[serde(rename = "lasting")]
    retained_facts: [Option<String>; RETAINED_FACTS.len()],
    /// Cached, because other client processes delete the stale session file that proves the crash.
    #[serde(rename = "crashed")]
    has_crashed: bool,
    /// Computed at the first observation, because a later clock adjustment would change the value derived from the
    /// process's age.
    launched_at: Option<Time>,
    #[serde(default)]
    #[serde(rename = "model_changed")]
    has_model_changed: bool,
    /// The value of `|| context.processes.get_boot_id()` while the process was alive.
    #[serde(default)]
    #[serde(rename = "boot")]
    boot_id: Option<u64>,
    /// The cause of the disconnection and whether the agent was working. Set by the first observation that finds the
    /// terminal's server dead.
    #[serde(default)]
    cut_off: Option<(CutOff, Option<bool>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    prompts: Option<PromptCache>,
    #[serde(default)]
    permissions: PermissionTracker,
    /// Recorded when the terminal is first seen dead, or with another root process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    root_exit: Option<RootExit>,
}

/// The exit status of the terminal's root process, under which the agent ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct RootExit {
    signal: Option<i32>,
}

impl ObserverCache {
    pub(super) fn is_used(&self) -> bool {
        self.has_plain_name.is_some() || self.agent_process.is_some()
    }

    pub(super) fn find_agent(
        &mut self,
        context: ObserverContext,
        terminal: &TerminalState,
        server: ProcessId,
    ) -> Option<ProcessStat> {
        if terminal.is_dead {
            return None;
        }
        let has_same_rules = self.rules_fingerprint == context.rules.fingerprint;
        if let Some(process) = self
            .agent_process
            .as_ref()
            .filter(|_| has_same_rules)
            .and_then(|agent_process| agent_process.find_if_foreground(context))
        {
            return Some(process);
        }
        let (agent_process, process) = AgentProcess::find_in_terminal(context, terminal, server)?;
        if self.agent_process.as_ref().is_some_and(|previous| agent_process.is_launcher_of(previous)) {
            return None;
        }
        if !has_same_rules || self.agent_process.as_ref() != Some(&agent_process) {
            let mut state = ProcessCache::default();
            if self.agent_process.as_ref().is_some_and(|cached| cached.process == agent_process.process) {
                state.client_files.scheduled_work = std::mem::take(&mut self.state.client_files.scheduled_work);
                state.launched_at = self.state.launched_at;
                state.prompts = self.state.prompts.take();
                state.permissions = std::mem::take(&mut self.state.permissions);
                state.retained_facts = std::mem::take(&mut self.state.retained_facts);
                state.classified_error = std::mem::take(&mut self.state.classified_error);
            }
            self.rules_fingerprint = context.rules.fingerprint;
            self.agent_process = Some(agent_process);
            self.state = state;
        }
        Some(process)
    }

    pub(super) fn has_screen_of(&self, terminal: &TerminalState) -> bool {
        self.state.screen_stamp == Some(compute_screen_stamp(terminal))
    }

    pub(super) fn build_view(&self, observation: Observation) -> ObservedSession {
        let client_directory =
            self.agent_process.as_ref().and_then(|agent_process| agent_process.client_directory.clone());
        let Observation { identity, facts, terminal, .. } = observation;
        let prompts = self.state.prompts.clone().unwrap_or_default();
        let screen = self.state.screen.clone().unwrap_or_default();
        let permissions = self.state.permissions.clone();
        ObservedSession { identity, facts, screen, terminal, client_directory, prompts, permissions }
    }

    pub(super) fn invalidate_screen(&mut self) {
        self.state.screen_stamp = None;
    }

    pub(super) fn format_session_name(&self, plain_name: &str, location: &str) -> String {
        match self.has_plain_name {
            Some(false) => format!("{plain_name}:{location}"),
            _ => plain_name.into(),
        }
    }

    /// Updates and returns the time of the latest keystroke. A host may report one time for several terminals, so it is
    /// attributed to the terminal that has the focus, or had it at the previous observation.
    pub(super) fn update_last_key_time(&mut self, terminal: &TerminalState) -> Option<Time> {
        if terminal.is_focused || self.is_focused {
            self.last_key_at = self.last_key_at.max(terminal.key_at);
        }
        self.is_focused = terminal.is_focused;
        Time::from_second(self.last_key_at?).ok()
    }
}

fn compute_screen_stamp(terminal: &TerminalState) -> u64 {
    hash_json((terminal.output_at, &terminal.size))
}
