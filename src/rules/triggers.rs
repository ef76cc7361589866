//! The subset of the rules that every hook call needs. It is cached in the database, because it loads much faster than
//! the rules.

use serde::{Deserialize, Serialize};

use super::rule::{Rule, Stage};
use super::settings::Settings;
use crate::expr::{Expr, LetScope};
use crate::facts::{Fact, Facts, HookEvent, SignedDuration, ToolKind, ValueType};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookTriggers {
    /// The event and `when` of each `on` rule, with `[let]` values inlined.
    conditions: Vec<(HookEvent, String)>,
    /// The events and tool kinds whose `event.path` or `event.command` a condition reads.
    tool_inputs: Vec<(HookEvent, ToolKind)>,
    #[serde(rename = "pace")]
    pub throttle: HookThrottle,
}

/// The settings that control how a hook's report is recorded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HookThrottle {
    pub stale_after_calls: u32,
    pub wake_every: SignedDuration,
    pub cost_rate_over: SignedDuration,
}

impl HookThrottle {
    pub fn from_settings(settings: &Settings) -> HookThrottle {
        let Settings { stale_after_calls, wake_every, cost_rate_over, .. } = *settings;
        HookThrottle { stale_after_calls, wake_every, cost_rate_over }
    }
}

impl HookTriggers {
    pub fn new<'r>(rules: impl IntoIterator<Item = &'r Rule>, settings: &Settings) -> HookTriggers {
        let mut conditions = Vec::new();
        let mut tool_inputs = Vec::new();
        for rule in rules.into_iter().filter(|rule| rule.stage != Stage::Off) {
            for event in &rule.hook_events {
                conditions.push((*event, rule.when.expand_lets()));
                let kinds = rule.when.list_facts().into_iter().flat_map(list_tool_kinds);
                tool_inputs.extend(kinds.map(|kind| (*event, *kind)));
            }
        }
        HookTriggers { conditions, tool_inputs, throttle: HookThrottle::from_settings(settings) }
    }

    /// Returns whether a rule may fire at `event`. A condition that cannot be compiled without the full rules, such as
    /// one on a probe, counts as true. So does one that reads the tool's input, which `facts` lacks, or that is
    /// unknown without its counts.
    pub fn can_fire(&self, event: HookEvent, facts: &Facts) -> bool {
        if facts[Fact::EventToolKind].parse_variant().is_some_and(|kind| self.tool_inputs.contains(&(event, kind))) {
            return true;
        }
        let may_be_true = |source| {
            Expr::new(source, ValueType::Bool, &LetScope::new()).map_or(true, |condition| {
                condition.evaluate_condition(facts).unwrap_or_else(|| !condition.list_counts().is_empty())
            })
        };
        self.conditions.iter().any(|(trigger_event, source)| *trigger_event == event && may_be_true(source))
    }
}

/// Returns the kinds of tool whose input can set `fact`.
fn list_tool_kinds(fact: Fact) -> &'static [ToolKind] {
    match fact {
        Fact::EventPath => &[ToolKind::Read, ToolKind::Edit],
        Fact::EventCommand => &[ToolKind::Shell],
        _ => &[],
    }
}
