//! Limits that apply to the whole run, although the client enforces them for each process.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::agents::{HeadlessCommand, ProcessUsage};
use crate::facts::{Fact, Facts};
use crate::rules::{Rules, Stage};

pub struct RunLimits {
    /// The maximum cost in dollars.
    max_cost: Option<f64>,
    max_replies: Option<u32>,
    /// The total usage of the client processes that have exited.
    pub usage: ProcessUsage,
}

impl RunLimits {
    /// Reads the limit flags of `command`, and lowers the cost limit to the rules' `budget` if a live rule enforces it.
    pub fn new(rules: &Rules, command: &HeadlessCommand, session_name: &str, directory: &Path) -> RunLimits {
        let mut facts = Facts::default();
        facts.set(Fact::Name, session_name);
        facts.set(Fact::Agent, command.id);
        facts.set(Fact::Cwd, directory.to_str());
        facts.set(Fact::Managed, true);
        facts.set(Fact::Headless, true);
        let mut live_rules = rules.rules.values().filter(|rule| rules.resolve_stage(rule, &facts) == Some(Stage::Live));
        let is_enforced = live_rules.any(|rule| rule.iter_actions().any(|action| rules.is_persistent_end_turn(action)));
        let budget = rules.budget.evaluate(&facts).as_number().filter(|budget| is_enforced && *budget > 0.0);
        let flag_budget = parse_flag(command, command.table.budget_flag.as_deref());
        RunLimits {
            max_cost: budget.into_iter().chain(flag_budget).reduce(f64::min),
            max_replies: parse_flag(command, command.table.turn_limit_flag.as_deref()).filter(|count| *count > 0),
            usage: ProcessUsage::default(),
        }
    }

    pub fn add_usage(&mut self, usage: ProcessUsage) {
        self.usage.cost = self.usage.cost.into_iter().chain(usage.cost).reduce(|sum, cost| sum + cost);
        self.usage.reply_count += usage.reply_count;
    }

    /// Sets the limit flags of `command` to the remaining amounts. Fails if earlier processes have reached a limit.
    pub fn apply_to(&self, command: &mut HeadlessCommand) -> Result<()> {
        const MICRODOLLARS_PER_DOLLAR: f64 = 1e6;
        let table = command.table;
        if let Some((flag, max_cost)) = table.budget_flag.as_deref().zip(self.max_cost) {
            let mut remaining = max_cost;
            if let Some(cost) = self.usage.cost {
                remaining = ((max_cost - cost) * MICRODOLLARS_PER_DOLLAR).round() / MICRODOLLARS_PER_DOLLAR;
                ensure!(remaining > 0.0, "the run has spent ${cost:.2}, and its budget is ${max_cost}");
            }
            if parse_flag(command, Some(flag)) != Some(remaining) {
                command.set_flag(flag, &remaining.to_string());
            }
        }
        let reply_count = self.usage.reply_count;
        if let Some((flag, max_replies)) = table.turn_limit_flag.as_deref().zip(self.max_replies)
            && reply_count > 0
        {
            ensure!(reply_count < max_replies, "the run has reached `{flag} {max_replies}`");
            command.set_flag(flag, &(max_replies - reply_count).to_string());
        }
        Ok(())
    }
}

fn parse_flag<T: std::str::FromStr>(command: &HeadlessCommand, flag: Option<&str>) -> Option<T> {
    command.get_flag_value(flag?)?.parse().ok()
}
