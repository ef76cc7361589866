//! The cost and the reply count of one Claude Code process, from its transcripts.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

use crate::agents::client::{ProcessUsage, UsageQuery};
use crate::facts::Time;
use crate::os::file::{list_directory, open_regular};
use crate::rules::agent::ModelPrice;

const TOKENS_PER_PRICE_UNIT: f64 = 1e6;

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageRow {
    r#type: String,
    timestamp: Option<Time>,
    /// In a `cost-state` row: the cost of the conversation over all of its processes.
    #[serde(rename = "totalCostUSD")]
    conversation_cost: Option<f64>,
    attachment: BudgetAttachment,
    message: UsageMessage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BudgetAttachment {
    r#type: String,
    /// For the type `budget_usd`: the cost of the process so far.
    used: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageMessage {
    id: String,
    model: String,
    usage: TokenCounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenCounts {
    input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    cache_read_input_tokens: Option<f64>,
    cache_creation_input_tokens: Option<f64>,
}

impl UsageRow {
    fn is_reply(&self) -> bool {
        self.r#type == "assistant" && self.message.model != "<synthetic>"
    }

    fn estimate_cost(&self, prices: &[ModelPrice]) -> f64 {
        let Some(price) = prices.iter().find(|price| price.model.is_match(&self.message.model)) else { return 0.0 };
        let tokens = &self.message.usage;
        let items = [
            (tokens.input_tokens, price.input),
            (tokens.output_tokens, price.output),
            (tokens.cache_read_input_tokens, price.cache_read),
            (tokens.cache_creation_input_tokens, price.cache_write),
        ];
        items.iter().map(|(count, price)| count.unwrap_or_default() * price).sum::<f64>() / TOKENS_PER_PRICE_UNIT
    }
}

/// The cost is the last one that the process recorded. For a killed process, an estimate of the rest is added.
pub fn read_usage(query: UsageQuery, subagent_directory: Option<&Path>) -> ProcessUsage {
    let mut initial_cost = 0.0;
    let mut recorded_cost = None;
    let mut recorded_at = query.started_at;
    let mut reply_ids = HashSet::new();
    let mut latest_time = None;
    // Each block of a reply is a row with the same message id and usage.
    let mut unrecorded_costs = HashMap::new();
    let mut last_reply_cost = 0.0;
    let mut is_request_pending = false;
    for row in read_usage_rows(query.transcript) {
        latest_time = latest_time.max(row.timestamp);
        if latest_time < Some(query.started_at) {
            initial_cost = row.conversation_cost.unwrap_or(initial_cost);
            continue;
        }
        let budget_used = row.attachment.used.filter(|_| row.attachment.r#type == "budget_usd");
        if let Some(cost) = row.conversation_cost.map(|cost| (cost - initial_cost).max(0.0)).or(budget_used) {
            recorded_cost = Some(cost);
            recorded_at = latest_time.unwrap_or(recorded_at);
            unrecorded_costs.clear();
        } else if row.is_reply() {
            last_reply_cost = row.estimate_cost(query.prices);
            is_request_pending = false;
            if reply_ids.insert(row.message.id.clone()) || unrecorded_costs.contains_key(&row.message.id) {
                unrecorded_costs.insert(row.message.id, last_reply_cost);
            }
        } else if row.r#type == "user" {
            is_request_pending = true;
        }
    }
    let reply_count = reply_ids.len() as u32;
    if !query.was_killed {
        return ProcessUsage { cost: recorded_cost, reply_count };
    }
    for row in subagent_directory.into_iter().flat_map(list_directory).flat_map(|path| read_usage_rows(&path)) {
        if row.is_reply() && row.timestamp > Some(recorded_at) {
            unrecorded_costs.insert(row.message.id.clone(), row.estimate_cost(query.prices));
        }
    }
    // The provider bills a request whose reply never reached the transcript.
    let pending_cost = if is_request_pending { last_reply_cost } else { 0.0 };
    let estimate = unrecorded_costs.values().sum::<f64>() + pending_cost;
    ProcessUsage { cost: Some(recorded_cost.unwrap_or_default() + estimate), reply_count }
}

fn read_usage_rows(path: &Path) -> impl Iterator<Item = UsageRow> + use<> {
    let lines = open_regular(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rules::Rules;

    fn format_time(second: i64) -> String {
        Time::from_second(second).unwrap().to_string()
    }

    /// A reply that costs $0.50.
    fn build_reply(id: &str, second: i64) -> Value {
        let message = json!({"id": id, "model": "claude-opus-4-6", "usage": {"input_tokens": 100_000}});
        json!({"type": "assistant", "timestamp": format_time(second), "message": message})
    }

    #[test]
    fn cost_of_a_killed_process_includes_unrecorded_replies_subagents_and_a_pending_request() {
        let rules = Rules::load_built_in();
        let directory = tempfile::tempdir().unwrap();
        let transcript = directory.path().join("main.jsonl");
        let subagents = directory.path().join("subagents");
        std::fs::create_dir(&subagents).unwrap();
        std::fs::write(subagents.join("a.jsonl"), format!("{}\n{}\n", build_reply("s1", 12), build_reply("s2", 15)))
            .unwrap();
        let read_cost = |rows: &[Value], was_killed| {
            std::fs::write(&transcript, rows.iter().map(|row| format!("{row}\n")).collect::<String>()).unwrap();
            let prices = &rules.agents["claude"].headless.as_ref().unwrap().prices;
            let query =
                UsageQuery { transcript: &transcript, started_at: Time::from_second(10).unwrap(), was_killed, prices };
            let usage = read_usage(query, Some(&subagents));
            (usage.cost, usage.reply_count)
        };
        let mut rows = vec![
            build_reply("earlier process", 1),
            json!({"type": "cost-state", "totalCostUSD": 7.0}),
            build_reply("recorded", 11),
            json!({"type": "attachment", "timestamp": format_time(13), "attachment": {"type": "budget_usd", "used": 0.25}}),
            build_reply("two blocks", 14),
            build_reply("two blocks", 14),
        ];
        assert_eq!(read_cost(&rows, true), (Some(1.25), 2));
        rows.push(json!({"type": "user", "timestamp": format_time(16), "message": {"content": "result"}}));
        assert_eq!(read_cost(&rows, true), (Some(1.75), 2));
        rows.push(json!({"type": "cost-state", "totalCostUSD": 8.5}));
        assert_eq!(read_cost(&rows, false), (Some(1.5), 2));
    }
}
