//! A session's context usage and cost, as its status line reports them.

use serde::{Deserialize, Serialize};

use crate::facts::{Fact, Facts, Time};
use crate::rules::{AgentConfig, HookThrottle};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ContextUsage {
    /// The percentage of the window that is used.
    used: Option<f64>,
    /// The percentage of the window that remains before the client compacts.
    free: Option<f64>,
    /// The window size in tokens.
    window: Option<f64>,
    /// No status line has reported the window size, so it comes from the agent's table.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_assumed: bool,
    /// `context.scale`, unless it is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// The last `used` before the context was cleared.
    previous: Option<f64>,
    /// The first `used` of a conversation that continues another.
    floor: Option<f64>,
    /// Until the next reply, the client may still report the context that it has just compacted.
    is_compacted: bool,
    calls_since_reading: u32,
    woke_at: Option<Time>,
    /// The sum of the client's earlier cost counters.
    earlier_cost: f64,
    /// The maximum of the client's current cost counter. Status lines can arrive out of order.
    cost: Option<f64>,
    /// The next cost shows whether the client has reset its counter. Some clients keep counting after `/clear`.
    #[serde(rename = "may_recount")]
    may_have_reset: bool,
}

impl ContextUsage {
    /// Clears the context metrics, which apply to one conversation until it is compacted.
    pub fn clear_context(&mut self, is_compaction: bool) {
        self.previous = self.used.take().filter(|used| *used > 0.0).or(self.previous);
        self.free = None;
        self.calls_since_reading = 0;
        self.floor = is_compaction.then_some(0.0);
        self.is_compacted = is_compaction;
    }

    /// Handles a change of conversation or process. If both have changed, `is_reset` says that the client's cost
    /// counter is new.
    pub fn split_cost(&mut self, is_reset: bool) {
        self.may_have_reset = self.cost.is_some();
        if is_reset && let Some(cost) = &mut self.cost {
            self.earlier_cost += std::mem::take(cost);
        }
    }

    /// Sets the `total` cost, for a host that computes the sum itself.
    pub fn set_cost(&mut self, total: f64) {
        self.earlier_cost = 0.0;
        self.cost = Some(total);
    }

    /// Returns the cost of all conversations of the session.
    pub fn get_total_cost(&self) -> Option<f64> {
        self.cost.map(|cost| self.earlier_cost + cost)
    }

    pub fn record_reply(&mut self) {
        self.is_compacted = false;
    }

    /// Counts a tool call. Returns whether a pass should read the transcript, because the call `is_repeat` or the
    /// status line is stale.
    pub fn record_tool_call(&mut self, is_repeat: bool, throttle: HookThrottle, now: Time) -> bool {
        self.calls_since_reading = (self.calls_since_reading + 1).min(throttle.stale_after_calls);
        let should_wake = (is_repeat || self.is_stale(throttle))
            && self.woke_at.is_none_or(|woke_at| (now - woke_at).abs() >= throttle.wake_every);
        if should_wake {
            self.woke_at = Some(now);
        }
        should_wake
    }

    /// Returns whether the metrics are stale. The client debounces its status line while events keep arriving.
    fn is_stale(&self, throttle: HookThrottle) -> bool {
        self.window.is_some() && self.calls_since_reading >= throttle.stale_after_calls
    }

    /// Applies a status line's `metrics`. Returns whether the context usage has changed.
    pub fn apply_metrics(&mut self, metrics: &Facts, is_successor: bool) -> bool {
        if let Some(cost) = metrics[Fact::Cost].as_number() {
            let may_have_reset = std::mem::take(&mut self.may_have_reset);
            self.earlier_cost += self.cost.take_if(|last| may_have_reset && cost < *last).unwrap_or_default();
            self.cost = Some(cost.max(self.cost.unwrap_or_default()));
        }
        self.window = metrics[Fact::ContextWindow].as_number().or(self.window);
        self.calls_since_reading = 0;
        self.is_assumed = false;
        let is_outdated =
            |used: &f64| self.is_compacted && *used > 0.0 && self.previous.is_none_or(|previous| *used >= previous);
        let used = metrics[Fact::ContextUsed].as_number().filter(|used| !is_outdated(used));
        let Some(used) = used else { return false };
        self.set_usage(used, metrics[Fact::ContextFree].as_number(), is_successor)
    }

    /// Updates stale usage from the transcript's token count, using the window size from the status line.
    pub fn update_from_transcript(&mut self, observed: &Facts, is_successor: bool, throttle: HookThrottle) {
        // A transcript that records the window size replaces the status line. It has no usage after a compaction.
        if observed[Fact::ContextWindow].is_known() && observed[Fact::Conversation].is_known() {
            if self.used.is_some() && !observed[Fact::ContextUsed].is_known() {
                self.clear_context(true);
            }
            self.apply_metrics(observed, is_successor);
        }
        let measurements =
            observed[Fact::ContextTokens].as_number().zip(self.window).filter(|_| self.is_stale(throttle));
        let used = measurements.map(|(tokens, window)| (100.0 * tokens / window).round());
        if let Some(used) = used.filter(|used| Some(*used) > self.used && *used <= 100.0) {
            let free = self
                .free
                .zip(self.used)
                .map(|(free, previous_used)| ((free + previous_used - used) * 10.0).round().max(0.0) / 10.0);
            self.set_usage(used, free, is_successor);
        }
    }

    /// Estimates the usage from the transcript alone, for a project whose own status line replaces genesis's.
    pub fn estimate_from_transcript(&mut self, agent: &AgentConfig, observed: &Facts, is_successor: bool) {
        let measurements = observed[Fact::ContextTokens].as_number().zip(observed[Fact::Model].as_text());
        let Some((tokens, model)) = measurements.filter(|_| self.window.is_none() || self.is_assumed) else { return };
        let mut windows = agent.records.iter().flat_map(|files| &files.windows);
        let Some(window) = windows.find(|window| f64::from(window.tokens) > tokens && window.model.is_match(model))
        else {
            return;
        };
        let window = f64::from(window.tokens);
        let reserve = agent.hooks.as_ref().map_or(0, |hooks| hooks.compacts_early);
        let mut metrics = Facts::default();
        metrics.set(Fact::ContextWindow, window);
        metrics.set(Fact::ContextUsed, (100.0 * tokens / window).round());
        metrics.set(Fact::ContextFree, (100.0 * (window - f64::from(reserve) - tokens) / window).round().max(0.0));
        self.apply_metrics(&metrics, is_successor);
        self.is_assumed = true;
    }

    /// Sets the floor to zero after a rewind. The copy's initial context is inherited, and does not show that a
    /// handover would free nothing.
    pub fn clear_floor(&mut self) {
        self.floor = Some(0.0);
    }

    /// Sets the `used` and `free` percentages. Returns whether either has changed.
    fn set_usage(&mut self, used: f64, free: Option<f64>, is_successor: bool) -> bool {
        self.floor = self.floor.or(is_successor.then_some(used));
        let previous = (self.used, self.free);
        self.used = Some(used);
        self.free = free;
        previous != (self.used, self.free)
    }

    pub fn fill_facts(&self, facts: &mut Facts, is_alive: bool) {
        facts.set_if_unknown(Fact::Cost, self.get_total_cost());
        facts.set_if_unknown(Fact::ContextScale, self.scale.unwrap_or(1.0));
        facts.set_if_unknown(Fact::ContextPrevious, self.previous);
        if is_alive {
            facts.set_if_unknown(Fact::ContextUsed, self.used);
            let scaled = |((free, used), scale): ((f64, f64), f64)| {
                (((free + used) * scale - used) * 10.0).round().max(0.0) / 10.0
            };
            facts.set_if_unknown(Fact::ContextFree, self.free.zip(self.used).zip(self.scale).map(scaled).or(self.free));
            facts.set_if_unknown(Fact::ContextWindow, self.window);
        }
        let scale = facts[Fact::ContextScale].as_number().unwrap_or(1.0);
        let scaled = |used: f64| (used / scale).min(100.0);
        facts.set_if_unknown(Fact::ContextFloor, scaled(self.floor.unwrap_or_default()));
        facts.set_if_unknown(Fact::ContextScaled, facts[Fact::ContextUsed].as_number().map(scaled));
    }
}
