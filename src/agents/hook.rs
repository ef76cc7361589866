//! Parses the JSON that a client sends to its hooks and its status line, and formats a hook's response.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::facts::{Fact, Facts, HookEvent, Time, ToolKind, hash_json, hash_text};
use crate::rules::agent::{DenialFormat, HooksConfig, ToolConfig};
use crate::step::HookReply;

/// The JSON that a hook or a status line command receives on stdin.
#[derive(Debug, Default, Deserialize)]
pub struct HookPayload {
    session_id: String,
    transcript_path: Option<PathBuf>,
    cwd: Option<String>,
    hook_event_name: Option<String>,
    agent_id: Option<String>,
    source: Option<String>,
    trigger: Option<String>,
    reason: Option<String>,
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    context_window: Option<ContextWindowUsage>,
    cost: Option<SessionCost>,
    /// Only the keys in the agent's table are parsed, so that a new one of another shape is harmless.
    rate_limits: Option<BTreeMap<String, Box<RawValue>>>,
    tool_input: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize)]
struct SubscriptionLimit {
    used_percentage: Option<f64>,
    /// The reset time, in seconds since the Unix epoch.
    resets_at: Option<f64>,
}

#[derive(Debug, Deserialize)]
struct ContextWindowUsage {
    context_window_size: Option<f64>,
    total_input_tokens: Option<f64>,
    used_percentage: Option<f64>,
    current_usage: Option<HookTokenUsage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HookTokenUsage {
    input_tokens: f64,
    cache_creation_input_tokens: f64,
    cache_read_input_tokens: f64,
}

#[derive(Debug, Deserialize)]
struct SessionCost {
    total_cost_usd: Option<f64>,
}

impl HookPayload {
    pub fn parse(json: &[u8]) -> Result<HookPayload, String> {
        let payload: HookPayload =
            serde_json::from_slice(json).map_err(|error| format!("the hook input is not a client's JSON: {error}"))?;
        let is_valid = super::client::is_conversation_id(&payload.session_id);
        if !is_valid {
            return Err("the `session_id` in the hook input is not a valid conversation id".into());
        }
        Ok(payload)
    }

    /// Whether a subagent sent the event. Such an event is not a part of the session's turn.
    pub fn is_from_subagent(&self) -> bool {
        self.agent_id.is_some()
    }

    pub fn get_conversation_id(&self) -> &str {
        &self.session_id
    }

    pub fn get_transcript_path(&self) -> Option<PathBuf> {
        self.transcript_path.clone().filter(|path| path.is_absolute())
    }

    /// Returns a hash of the tool call's id, so that a hook that is installed twice counts the call once.
    pub fn hash_call_id(&self) -> Option<u64> {
        self.tool_use_id.as_ref().map(hash_json)
    }

    /// Returns a hash of the tool's input, which is equal for two calls that may repeat each other.
    pub fn hash_tool_input(&self) -> Option<u32> {
        #[derive(Deserialize)]
        struct ShellToolInput<'a> {
            #[serde(borrow)]
            command: &'a RawValue,
        }
        let input = self.tool_input.as_ref()?.get();
        Some(hash_text(serde_json::from_str::<ShellToolInput>(input).map_or(input, |shell| shell.command.get())) as u32)
    }

    /// Returns `None` for an event that `hooks` does not list.
    pub fn get_event(&self, hooks: &HooksConfig) -> Option<HookEvent> {
        hooks.events.get(self.hook_event_name.as_ref()?).copied()
    }

    pub fn has_tool_call(&self) -> bool {
        self.tool_name.is_some()
    }

    /// Returns the entry of the called tool in `hooks.tools`, unless its kind is `other`.
    pub fn find_tool_config<'h>(&self, hooks: &'h HooksConfig) -> Option<&'h ToolConfig> {
        hooks.tools.get(self.tool_name.as_ref()?).filter(|tool| tool.kind != ToolKind::Other)
    }

    /// Returns the command or the paths in the input of `tool`, as the model wrote them.
    pub fn list_tool_input_values(&self, tool: &ToolConfig) -> Vec<String> {
        let parse_value = || {
            let input: BTreeMap<String, &RawValue> = serde_json::from_str(self.tool_input.as_ref()?.get()).ok()?;
            serde_json::from_str::<String>(input.get(&tool.input)?.get()).ok()
        };
        let Some(value) = parse_value() else { return Vec::new() };
        if tool.path_prefixes.is_empty() {
            return vec![value];
        }
        let parse_path = |line: &str| {
            tool.path_prefixes.iter().find_map(|prefix| line.trim().strip_prefix(prefix)).map(String::from)
        };
        value.lines().filter_map(parse_path).collect()
    }

    /// Returns the facts of a hook event, or `None` for an event that `hooks` does not list.
    pub fn to_event_facts(&self, hooks: &HooksConfig) -> Option<Facts> {
        let mut facts = self.to_common_facts();
        facts.set(Fact::EventName, self.get_event(hooks)?);
        let source = self.source.as_deref().or(self.trigger.as_deref()).or(self.reason.as_deref());
        facts.set(Fact::EventSource, source.unwrap_or_default());
        facts.set(Fact::EventTool, self.tool_name.as_deref().unwrap_or_default());
        let tool_kind = self.find_tool_config(hooks).map_or(ToolKind::Other, |tool| tool.kind);
        facts.set(Fact::EventToolKind, self.has_tool_call().then_some(tool_kind));
        Some(facts)
    }

    /// Returns the cost, rate limit and context facts in the input of a status line.
    pub fn to_usage_facts(&self, hooks: &HooksConfig) -> Facts {
        let mut facts = self.to_common_facts();
        facts.set(Fact::Cost, self.cost.as_ref().and_then(|cost| cost.total_cost_usd));
        for (key, window) in &hooks.rate_limits {
            let Some(limit) = self.parse_rate_limit(key) else { continue };
            let (used_fact, resets_at_fact) = window.get_facts();
            facts.set(used_fact, limit.used_percentage);
            facts.set(resets_at_fact, limit.resets_at.and_then(|seconds| Time::from_second(seconds as i64).ok()));
        }
        if let Some(window) = &self.context_window {
            facts.set(Fact::ContextUsed, window.used_percentage);
            facts.set(Fact::ContextWindow, window.estimate_max_size());
            facts.set(Fact::ContextFree, window.compute_free_percent(hooks.compacts_early.into()));
        }
        facts
    }

    /// Returns `None` if `rate_limits` has no valid limit under `key`.
    fn parse_rate_limit(&self, key: &str) -> Option<SubscriptionLimit> {
        serde_json::from_str(self.rate_limits.as_ref()?.get(key)?.get()).ok()
    }

    pub fn is_quit(&self, hooks: &HooksConfig) -> bool {
        self.reason.as_ref().is_some_and(|reason| hooks.quit_reasons.contains(reason))
    }

    fn to_common_facts(&self) -> Facts {
        let mut facts = Facts::default();
        facts.set(Fact::Conversation, self.get_conversation_id());
        facts.set(Fact::Cwd, self.cwd.as_deref());
        facts
    }

    /// Returns the hook's output that denies the tool call, or `None` if there are no `denials`.
    pub fn format_denial(&self, hooks: &HooksConfig, denials: &[HookReply]) -> Option<String> {
        if denials.is_empty() {
            return None;
        }
        let reason = Vec::from_iter(denials.iter().map(|denial| denial.text.as_str())).join("\n\n");
        let mut response = match hooks.denial_format {
            DenialFormat::PermissionDecision => json!({"hookSpecificOutput": {
                "hookEventName": self.hook_event_name,
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }}),
            DenialFormat::Decision => json!({"decision": "deny", "reason": reason}),
        };
        // A client that does not support these keys discards the whole response, and runs the tool.
        if !hooks.cannot_end_turn && denials.iter().any(|denial| denial.ends_turn) {
            response["continue"] = false.into();
            response["stopReason"] = reason.into();
        }
        Some(response.to_string())
    }

    /// Returns the hook's output that delivers `replies`, or `None` if there are none. `truncate` limits the length of
    /// the added context.
    pub fn format_response(
        &self,
        hooks: &HooksConfig,
        replies: &[HookReply],
        truncate: impl Fn(&str) -> String,
    ) -> Option<String> {
        let stops_turn = |reply: &HookReply| reply.ends_turn && !hooks.cannot_end_turn;
        let select_texts = |ends_turn| {
            replies.iter().filter(move |reply| stops_turn(reply) == ends_turn).map(|reply| reply.text.as_str())
        };
        let mut response = serde_json::Map::new();
        if let Some(reason) = select_texts(true).next() {
            response.extend([("continue".into(), json!(false)), ("stopReason".into(), json!(reason))]);
        }
        let context = select_texts(false).collect::<Vec<_>>().join("\n\n");
        if !context.is_empty() {
            let output = json!({"hookEventName": self.hook_event_name, "additionalContext": truncate(&context)});
            response.insert("hookSpecificOutput".into(), output);
        }
        (!response.is_empty()).then(|| json!(response).to_string())
    }
}

impl ContextWindowUsage {
    /// Returns the percentage points that remain before the client compacts, which it does `reserve` tokens before the
    /// end of the window.
    fn compute_free_percent(&self, reserve: f64) -> Option<f64> {
        let used = self.used_percentage?;
        Some(((1000.0 - 10.0 * used - 1000.0 * reserve / self.estimate_size(used)?).round() / 10.0).max(0.0))
    }

    /// Returns the largest window size that is consistent with the rounded `used_percentage`.
    fn estimate_max_size(&self) -> Option<f64> {
        self.estimate_size(self.used_percentage.unwrap_or_default() - 0.5).map(f64::round)
    }

    /// Returns the window size in tokens, given that `used` percent is in use. The client may report one size and
    /// measure against a smaller one.
    fn estimate_size(&self, used: f64) -> Option<f64> {
        let size = self.context_window_size.filter(|size| *size > 0.0)?;
        let count_tokens = |usage: &HookTokenUsage| {
            usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens
        };
        let tokens = self.current_usage.as_ref().map(count_tokens).or(self.total_input_tokens).unwrap_or(0.0);
        let is_smaller = tokens > 0.0 && used - 100.0 * tokens / size > 1.0;
        Some(if is_smaller { 100.0 * tokens / used } else { size })
    }
}
