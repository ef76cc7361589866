//! The merged and validated rules.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{
    Action, ActionFallback, ActionKind, AgentConfig, ErrorSignature, HandoffConfig, HttpStatusConfig, Probe,
    RateLimitConfig, RecoveryConfig, RepeatConfig, RolloutConfig, Rule, RuleDiagnostic, RuleScope, SecretMasker,
    Settings, Stage, Veto, agent, notify,
};
use crate::expr::{CountTerm, Enumerations, Expr};
use crate::facts::{CountId, Fact, Facts, HookEvent, RuleId, ValueType};

#[derive(Debug)]
pub struct Rules {
    /// The rules by id, highest priority first.
    pub rules: IndexMap<RuleId, Rule>,
    /// The ids of the rules that have `enabled = false`.
    pub disabled_rules: Vec<RuleId>,
    /// The distinct `count()` terms of all expressions and templates.
    pub counts: IndexMap<CountId, Arc<CountTerm>>,
    pub actions: IndexMap<String, Action>,
    pub vetoes: IndexMap<String, Veto>,
    pub limits: IndexMap<String, RateLimitConfig>,
    /// The signatures in matching order: by tier, and the user's before the built-in ones.
    pub signatures: IndexMap<String, ErrorSignature>,
    pub http_status: HttpStatusConfig,
    pub agents: IndexMap<String, AgentConfig>,
    pub channels: IndexMap<String, notify::NotificationChannel>,
    pub delivery: notify::NotificationDefaults,
    pub probes: IndexMap<String, Probe>,
    pub enumerations: Enumerations,
    pub rollout: RolloutConfig,
    /// Warnings about definitions that are valid but probably unintended. Empty at `ValidationLevel::Quick`.
    pub lints: Vec<RuleDiagnostic>,
    pub settings: Settings,
    pub handoff: HandoffConfig,
    pub secrets: SecretMasker,
    pub recovery: RecoveryConfig,
    pub repeats: Arc<RepeatConfig>,
    /// True for the sessions on which `canary` rules are live.
    pub canary: Expr,
    /// True for a session whose error puts its whole account into a cooldown.
    pub cools_provider: Expr,
    /// True when a headless run must end, even if a rule has pending actions.
    pub run_is_over: Expr,
    /// True if a headless run that ends exits with status 0.
    pub run_has_finished: Expr,
    /// The reason why an idle agent has not finished its work. Empty if it has.
    pub stop_cause: Expr,
    /// Whether a stop with such a cause needs the user.
    pub stop_needs_user: Expr,
    /// The cost limit in dollars, for a client that takes it as a flag at launch.
    pub budget: Expr,
    /// A hash that changes with the text of any rule file.
    pub fingerprint: u64,
}

impl Rules {
    /// Iterates over the rules of `scope`, highest priority first.
    pub fn iter_rules(&self, scope: RuleScope) -> impl Iterator<Item = (&RuleId, &Rule)> {
        self.rules.iter().filter(move |(_, rule)| rule.scope == scope)
    }

    pub fn list_probe_facts(&self) -> IndexMap<String, ValueType> {
        self.probes.iter().flat_map(|(id, probe)| probe.list_facts(id)).collect()
    }

    /// Returns whether the path of any probe has a placeholder.
    pub fn has_probe_template(&self) -> bool {
        self.probes.values().any(|probe| probe.source.is_template())
    }

    pub fn get_action_kind(&self, action: &str) -> Option<ActionKind> {
        self.actions.get(action).map(Action::get_kind)
    }

    /// Returns whether any level of `rule` has an action, or a fallback action, whose kind satisfies `predicate`.
    pub fn has_action_kind(&self, rule: &Rule, predicate: impl Fn(ActionKind) -> bool) -> bool {
        let fallbacks = rule.iter_actions().flat_map(|action| self.get_fallback_actions(action));
        rule.iter_actions().chain(fallbacks).filter_map(|action| self.get_action_kind(action)).any(predicate)
    }

    /// Returns whether `rule` has an action that is not passive.
    pub fn has_intervention(&self, rule: &Rule) -> bool {
        self.has_action_kind(rule, |kind| !kind.is_passive())
    }

    /// Returns whether `action` returns to the conversation that an earlier respawn has replaced.
    pub fn is_reopening(&self, action: &str) -> bool {
        matches!(self.actions.get(action), Some(Action::Respawn(respawn)) if respawn.reopen)
    }

    /// Returns whether `rule` can undo its respawns.
    pub fn can_reopen(&self, rule: &Rule) -> bool {
        rule.iter_actions().any(|action| self.is_reopening(action))
    }

    pub fn get_agent_config(&self, facts: &Facts) -> Option<&AgentConfig> {
        self.agents.get(facts[Fact::Agent].as_text()?)
    }

    /// Sets the `client.*` capability facts that `facts` lacks, from the session's agent configuration.
    pub fn fill_client_facts(&self, facts: &mut Facts) {
        let Some(agent) = self.get_agent_config(facts) else { return };
        facts.set_if_unknown(Fact::CanClear, !agent.handover.new.is_empty());
        facts.set_if_unknown(Fact::CanRewind, agent.handover.opens_copies && agent.records.is_some());
        facts.set_if_unknown(Fact::CanCompact, agent.typing.compact.is_some());
        facts.set_if_unknown(Fact::CanInterrupt, agent.typing.interrupt.is_some());
    }

    /// Returns the vetoes that are active on a session with `facts`.
    pub fn list_active_vetoes<'r>(&'r self, facts: &Facts) -> impl Iterator<Item = (&'r String, &'r Veto)> {
        self.vetoes.iter().filter(|(_, veto)| veto.is_active(facts))
    }

    pub fn get_hooks_config(&self, agent: &str) -> Option<&agent::HooksConfig> {
        self.agents.get(agent)?.hooks.as_ref()
    }

    pub fn get_fallback(&self, action: &str) -> Option<&ActionFallback> {
        match self.actions.get(action)? {
            Action::Respawn(respawn) => respawn.fallback.as_ref(),
            Action::Inject(inject) => inject.fallback.as_ref(),
            _ => None,
        }
    }

    pub fn get_fallback_actions(&self, action: &str) -> &[String] {
        self.get_fallback(action).map_or(&[], |fallback| &fallback.actions)
    }

    /// Returns whether a step of `rule` restarts `loop.repeats_since_step` and `loop.compactions_since_step`.
    pub fn resets_loop_counts(&self, rule: &Rule) -> bool {
        let conditions =
            rule.levels.iter().flat_map(|level| level.when.iter().chain(&level.only_if)).chain([&rule.when]);
        conditions.flat_map(Expr::list_facts).any(|fact| self.repeats.reset_by_facts.contains(&fact))
    }

    /// Returns whether `action` is an `end-turn` that also applies to later turns.
    pub fn is_persistent_end_turn(&self, action: &str) -> bool {
        matches!(self.actions.get(action), Some(Action::EndTurn(end_turn)) if end_turn.is_persistent)
    }

    pub fn is_recovery_injection(&self, action: &str) -> bool {
        matches!(self.actions.get(action), Some(Action::Inject(inject)) if inject.includes_recovery)
    }

    /// Returns whether every action of `rule` is passive or injects the recovery context.
    pub fn is_recovery_only(&self, rule: &Rule) -> bool {
        rule.iter_actions().all(|action| {
            self.is_recovery_injection(action) || self.get_action_kind(action).is_some_and(ActionKind::is_passive)
        })
    }

    /// Returns whether a start hook can deliver the handoff to a new conversation in a session with `facts`.
    pub fn can_inject_handoff(&self, facts: &Facts) -> bool {
        let mut start_rules = self.rules.values().filter(|rule| rule.hook_events.contains(&HookEvent::Start));
        let agent = self.get_agent_config(facts);
        facts.has_value(Fact::Hooked, true)
            && agent.is_some_and(|agent| agent.handover.by_start_hook)
            && !facts.has_value(Fact::Paused, true)
            && start_rules.any(|rule| {
                self.resolve_stage(rule, facts) == Some(Stage::Live)
                    && rule.iter_actions().any(|action| self.is_recovery_injection(action))
            })
    }

    /// Returns the stage of `rule` on a session with `facts`, with `canary` resolved to `live` or `dry-run`. Returns
    /// `None` while the canary condition is unknown.
    pub fn resolve_stage(&self, rule: &Rule, facts: &Facts) -> Option<Stage> {
        match rule.stage {
            Stage::Canary => self
                .canary
                .evaluate_condition(facts)
                .map(|is_canary| if is_canary { Stage::Live } else { Stage::DryRun }),
            stage => Some(stage),
        }
    }
}
