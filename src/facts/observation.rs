//! The data that the observer passes to the engine.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Fact, FactValue, Facts, Fault, HeadlessRun, HookEvent, HookEventSource, SessionKey, TerminalId, TerminalState,
    Time, ValueType,
};

/// Identifies a process. The start time distinguishes it from a later process with the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    #[serde(rename = "started")]
    pub start_time: u64,
}

/// A session's location and its current agent process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionIdentity {
    pub key: SessionKey,
    /// The id of the session's `[agent.NAME]` table.
    pub agent: String,
    /// `None` for an agent that is known only through its hooks.
    pub terminal: Option<TerminalId>,
    /// The agent's process, or the last one if it has exited.
    pub process: ProcessId,
    #[serde(default, with = "crate::facts::stored_path")]
    pub transcript: Option<PathBuf>,
}

impl SessionIdentity {
    /// If true, `process` is that of `genesis run`, which outlives the client's processes.
    pub fn is_headless(&self) -> bool {
        self.terminal.as_ref().is_some_and(TerminalId::is_headless)
    }
}

/// One observation of one session.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub identity: SessionIdentity,
    pub facts: Facts,
    /// A hash of the latest reply on the screen, for agents whose transcript gives no `session.replied_at`. `None`
    /// unless the latest turn shows a reply from the model.
    pub reply_hash: Option<u64>,
    /// The `hash_without_whitespace` of the text in the input box.
    pub draft_hash: Option<u64>,
    /// Why some facts could not be read. Each message is stable for as long as its cause lasts.
    pub faults: Vec<String>,
    /// A hash that changes whenever the agent makes progress.
    pub progress_hash: Option<u64>,
    pub terminal: Option<TerminalState>,
    pub headless_run: Option<Box<HeadlessRun>>,
    /// `None` unless `session.tasks_open` was computed from the whole transcript.
    pub task_changes: Option<TaskChanges>,
    /// `None` if the session has no transcript.
    pub activity: Option<TranscriptActivity>,
}

/// The timestamps and counters of activity in a conversation's transcript.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TranscriptActivity {
    /// The time of the user's latest prompt. Prompts from genesis are excluded.
    pub prompted_at: Option<Time>,
    #[serde(rename = "turn_began_at")]
    pub turn_started_at: Option<Time>,
    #[serde(rename = "turn_moved_at")]
    pub turn_progressed_at: Option<Time>,
    /// The time of the latest tool result.
    #[serde(rename = "worked_at")]
    pub tool_result_at: Option<Time>,
    /// The hash of the repeated tool calls, and their repeat count.
    #[serde(rename = "cycle")]
    pub call_cycle: (u32, u32),
    #[serde(rename = "compactions")]
    pub compaction_count: u32,
    /// The client has recorded that the latest turn was interrupted, as it does after Esc.
    #[serde(skip)]
    pub is_aborted: bool,
}

/// The changes that a conversation has made to the tasks that it inherited.
#[derive(Clone, Debug, Default)]
pub struct TaskChanges {
    /// Whether the conversation has replaced the whole task list.
    pub is_replaced: bool,
    /// The ids of the tasks that the conversation has closed, or includes in its own count.
    pub ids: Vec<String>,
}

/// The data that one hook or status line call reports about its session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HookReport {
    pub identity: SessionIdentity,
    #[serde(deserialize_with = "deserialize_report_facts")]
    pub facts: Facts,
    /// The process that made the call.
    pub caller: ProcessId,
    /// A hash that distinguishes consecutive tool calls.
    #[serde(rename = "call")]
    pub call_hash: Option<u64>,
    /// A hash that is equal for two calls of the same tool with the same input.
    #[serde(default)]
    #[serde(rename = "tool_input")]
    pub tool_input_hash: Option<u32>,
    /// Whether the event is a prompt and the agent has just read a key. Only that distinguishes a typed prompt from a
    /// scheduled one.
    #[serde(default)]
    pub is_typed: bool,
    /// The handoff that `genesis up` has offered the agent to continue from.
    #[serde(default, with = "crate::facts::stored_path")]
    pub offered_handoff: Option<PathBuf>,
    /// The agent was started headless or with a prompt, so it continues no other session's work.
    #[serde(default)]
    pub has_own_task: bool,
    /// Whether the user has quit the agent.
    #[serde(default)]
    pub is_quit: bool,
    /// The values of `event.path`, one for each file of the tool call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
}

/// Deserializes the facts of a report. It has no durations, which JSON could not distinguish from numbers.
fn deserialize_report_facts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Facts, D::Error> {
    let mut facts = Facts::default();
    for (name, json) in serde_json::Map::deserialize(deserializer)? {
        let Some(fact) = Fact::from_name(&name) else { continue };
        let value = match json.as_str() {
            Some(time) if fact.get_type() == ValueType::Time => time.parse::<Time>().ok().map(FactValue::from),
            text => {
                text.map(FactValue::from).or(json.as_bool().map(FactValue::from)).or(json.as_f64().map(FactValue::from))
            }
        };
        facts.set(fact, value);
    }
    Ok(facts)
}

impl HookReport {
    /// Returns the hook event, or `None` for a status line call.
    pub fn get_event(&self) -> Option<HookEvent> {
        self.facts[Fact::EventName].parse_variant()
    }

    pub fn get_event_source(&self) -> Option<HookEventSource> {
        self.facts[Fact::EventSource].parse_variant()
    }
}

/// A session whose terminal or process is known to have ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClosedSession {
    pub key: SessionKey,
    /// Whether the agent ended without shutting down, by a crash or with its host.
    pub is_unclean: bool,
}

/// The observations of many sessions. A known session that is in neither list is unknown, not closed.
#[derive(Clone, Debug, Default)]
pub struct FleetSnapshot {
    pub observations: Vec<Observation>,
    pub closed_sessions: Vec<ClosedSession>,
    /// Why something could not be observed.
    pub faults: Vec<Fault>,
    /// `genesis pause` is in force for all sessions.
    pub is_paused: bool,
}

impl FleetSnapshot {
    pub fn is_closed(&self, key: &SessionKey) -> bool {
        self.closed_sessions.iter().any(|session| session.key == *key)
    }
}
