//! The state that a session's hooks and status line have reported.

use serde::{Deserialize, Serialize};

use super::spending::SpendingTracker;
use super::usage::ContextUsage;
use crate::facts::{AgentState, Fact, Facts, HookEvent, HookEventSource, HookReport, ProcessId, Time, hash_json};
use crate::rules::HookThrottle;
use crate::step::PreviousTranscript;

/// The number of recent events that are retained. The hooks of a batch of tool calls run concurrently.
const MAX_RECENT_EVENTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookState {
    /// The process that ran the latest hook or status line.
    pub(super) caller: Option<ProcessId>,
    /// The agent's process, once a hook has run for it.
    #[serde(rename = "hooked")]
    pub(super) hooked_process: Option<ProcessId>,
    /// The state according to hooks alone, which miss an interrupted turn.
    pub(super) state: Option<AgentState>,
    #[serde(rename = "tool_calls")]
    tool_call_count: u32,
    /// Hashes of the latest events, newest first, to detect duplicates from a hook that is installed twice.
    #[serde(rename = "recent")]
    recent_event_hashes: Vec<u32>,
    /// Hashes of the inputs of the latest tool calls, newest first.
    #[serde(rename = "inputs", skip_serializing_if = "Vec::is_empty")]
    recent_input_hashes: Vec<u32>,
    pub(super) usage: ContextUsage,
    #[serde(skip_serializing_if = "SpendingTracker::is_empty")]
    spending: SpendingTracker,
    /// When a notice last reached the agent.
    pub(super) noticed_at: Option<Time>,
    /// When the recovery context last reached the agent.
    pub(super) recovered_at: Option<Time>,
    /// genesis has asked the agent to stop, or stopped it, and nobody has prompted it since.
    #[serde(rename = "cut_short")]
    pub(super) is_cut_short: bool,
    /// Like `is_cut_short`, but not cleared by a prompt, because background work that ends also sends one.
    pub(super) was_asked_to_stop: bool,
    /// The user has closed the agent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_quit: bool,
    /// The conversation that crashed or awaits a manual restart, until its successor has received the handoff.
    #[serde(rename = "orphan")]
    pub(super) previous_transcript: Option<PreviousTranscript>,
}

impl HookState {
    pub fn is_empty(&self) -> bool {
        *self == HookState::default()
    }

    /// Resets the state of the previous process. `is_new_conversation` says whether the conversation has changed too.
    pub(super) fn begin_process(&mut self, is_new_conversation: bool) {
        self.state = None;
        self.has_quit = false;
        self.usage.split_cost(is_new_conversation);
    }

    pub(super) fn begin_conversation(&mut self) {
        self.tool_call_count = 0;
        self.noticed_at = None;
        self.is_cut_short = false;
        self.was_asked_to_stop = false;
        self.usage.clear_context(false);
        self.usage.split_cost(false);
    }

    /// Applies a status line's `metrics`. Returns whether to wake a pass: the context usage has changed, or the cost
    /// has crossed a multiple of `COST_STEP_RATIO`.
    pub(super) fn apply_status_line(
        &mut self,
        metrics: &Facts,
        is_successor: bool,
        throttle: HookThrottle,
        now: Time,
    ) -> bool {
        const COST_STEP_RATIO: f64 = 1.02;
        let previous_cost = self.usage.get_total_cost();
        let has_context_changed = self.usage.apply_metrics(metrics, is_successor);
        // The first reported cost may have accumulated over hours, so it adds nothing to the rate.
        if let Some(cost) = self.usage.get_total_cost().filter(|cost| Some(*cost) != previous_cost) {
            self.spending.add_cost(cost - previous_cost.unwrap_or(cost), throttle.cost_rate_over, now);
        }
        self.spending.update_quotas(metrics);
        let to_bucket =
            |cost: Option<f64>| cost.filter(|cost| *cost > 0.0).map(|cost| cost.log(COST_STEP_RATIO).floor());
        has_context_changed || to_bucket(previous_cost) != to_bucket(self.usage.get_total_cost())
    }

    /// Applies `event`, which is that of `report`. Returns whether to wake a pass.
    pub(super) fn apply_event(
        &mut self,
        event: HookEvent,
        report: &HookReport,
        throttle: HookThrottle,
        now: Time,
    ) -> bool {
        self.recent_event_hashes.insert(0, hash_report(report));
        self.recent_event_hashes.truncate(MAX_RECENT_EVENTS);
        self.has_quit = report.is_quit;
        match (event, report.get_event_source()) {
            (HookEvent::Start, Some(HookEventSource::Compact)) => {
                self.previous_transcript = None;
                self.noticed_at = None;
                self.was_asked_to_stop = false;
                self.usage.clear_context(true);
            }
            (HookEvent::Start, source) => {
                self.state = Some(AgentState::Idle);
                if source != Some(HookEventSource::Startup) {
                    self.previous_transcript = None;
                }
            }
            (HookEvent::Prompt, _) => {
                self.state = Some(AgentState::Busy);
                self.is_cut_short = false;
                self.previous_transcript = None;
            }
            (HookEvent::Tool, _) => {
                self.state = Some(AgentState::Busy);
                self.tool_call_count += 1;
                self.usage.record_reply();
                let is_repeat = self.record_tool_input(report);
                return self.usage.record_tool_call(is_repeat, throttle, now);
            }
            (HookEvent::Stop, _) => {
                self.state = Some(AgentState::Idle);
                self.usage.record_reply();
            }
            (HookEvent::Failure, _) => self.state = Some(AgentState::Idle),
            // The client switches to another conversation.
            (HookEvent::End, Some(HookEventSource::Clear | HookEventSource::Resume)) => {
                self.state = Some(AgentState::Idle);
            }
            (HookEvent::End, _) => self.state = Some(AgentState::Exited),
            _ => {}
        }
        matches!(event, HookEvent::Start | HookEvent::Stop | HookEvent::Failure)
    }

    /// Records the tool input of `report`, and returns whether a recent call had the same. Only the transcript shows
    /// whether that is a loop.
    fn record_tool_input(&mut self, report: &HookReport) -> bool {
        let Some(input) = report.tool_input_hash else { return false };
        let is_repeat = self.recent_input_hashes.contains(&input);
        self.recent_input_hashes.insert(0, input);
        self.recent_input_hashes.truncate(MAX_RECENT_EVENTS);
        is_repeat
    }

    /// Fills the facts of the agent that runs as `process`.
    pub(super) fn fill_facts(&self, facts: &mut Facts, process: ProcessId, now: Time) {
        let is_hooked = self.hooked_process == Some(process);
        facts.set_if_unknown(Fact::Hooked, is_hooked);
        facts.set_if_unknown(Fact::CutShort, self.is_cut_short);
        facts.set_if_unknown(Fact::ToolCalls, is_hooked.then_some(self.tool_call_count));
        facts.set_if_unknown(Fact::NoticeAge, self.noticed_at.map(|noticed_at| now - noticed_at));
        self.spending.fill_facts(facts, now);
        let is_alive = !facts.has_value(Fact::State, AgentState::Exited) && !facts.has_value(Fact::Detached, true);
        self.usage.fill_facts(facts, is_alive);
    }

    /// Returns whether the event was already applied through another copy of the hook.
    pub(super) fn is_duplicate(&self, report: &HookReport) -> bool {
        match report.get_event() {
            Some(HookEvent::Tool) => {
                report.call_hash.is_some() && self.recent_event_hashes.contains(&hash_report(report))
            }
            Some(HookEvent::Start | HookEvent::Compact) => {
                self.recent_event_hashes.first() == Some(&hash_report(report))
            }
            _ => false,
        }
    }
}

fn hash_report(HookReport { facts, call_hash, caller, .. }: &HookReport) -> u32 {
    hash_json((
        [Fact::EventName, Fact::EventSource, Fact::Conversation].map(|fact| facts[fact].as_text()),
        call_hash,
        caller,
    )) as u32
}
