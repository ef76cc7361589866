//! Derives the rules that cannot fire in a session, from the facts that the rules read and the session's fact sources.

use indexmap::{IndexMap, IndexSet};

use super::blockers::IntegrationBlocker;
use crate::agents::find_client;
use crate::driver::Inspection;
use crate::expr::{Expr, FixedFacts};
use crate::facts::{Fact, Facts, Observation, RuleId, SessionIdentity, Time};
use crate::rules::agent::ClientIntegration;
use crate::rules::{ActionKind, AgentConfig, Rule, Rules, Stage};
use crate::{sim, step};

/// The facts that identify a session. A rule whose condition they make false does not apply to the session.
const SCOPE_FACTS: [Fact; 10] = {
    use Fact::*;
    [Name, Agent, Cwd, Managed, Launcher, Headless, CanClear, CanRewind, CanCompact, CanInterrupt]
};

/// The source from which genesis reads a fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FactSource {
    Terminal,
    Screen,
    Transcript,
    Hooks,
    StatusLine,
}

/// Why a session lacks a source, an event or a step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CapabilityGap {
    /// The subject of `doctor`'s finding.
    pub subject: &'static str,
    pub cause: String,
    /// `None` if the client itself lacks the feature.
    pub fix: Option<String>,
}

/// The rules that one gap prevents from firing.
#[derive(Default)]
pub struct AffectedRules {
    pub rule_ids: IndexSet<RuleId>,
    /// The facts that those rules read, and that the gap makes unavailable.
    pub facts: Vec<Fact>,
}

pub struct SessionCapabilities<'a> {
    rules: &'a Rules,
    pub agent: &'a AgentConfig,
    pub agent_id: &'a str,
    facts: Facts,
    gaps: IndexMap<FactSource, CapabilityGap>,
}

impl<'a> SessionCapabilities<'a> {
    /// Starts from the full capabilities of the client and the host in `facts`. Returns `None` for an unknown client.
    pub fn new(rules: &'a Rules, facts: Facts) -> Option<Self> {
        let (agent_id, agent) = rules.agents.get_key_value(facts[Fact::Agent].as_text()?)?;
        let mut gaps = IndexMap::new();
        let mut add_gap =
            |source, subject, cause: String| gaps.insert(source, CapabilityGap { subject, cause, fix: None });
        if agent.records.is_none() {
            add_gap(FactSource::Transcript, "facts", format!("genesis reads no transcript of {agent_id}."));
        }
        if agent.hooks.is_none() {
            add_gap(FactSource::Hooks, "hooks", format!("{agent_id} has no hooks that genesis knows."));
        }
        if agent.settings.as_ref().is_none_or(|settings| settings.status_line.is_none()) {
            add_gap(FactSource::StatusLine, "facts", format!("{agent_id} has no status line that genesis can use."));
        } else if facts.has_value(Fact::Headless, true) {
            add_gap(FactSource::StatusLine, "facts", "A headless run has no status line.".into());
        }
        if facts.has_value(Fact::Headless, true) {
            add_gap(FactSource::Screen, "facts", "A headless run has no screen.".into());
        }
        if facts.has_value(Fact::CanType, false) {
            let gap = CapabilityGap {
                subject: "terminal",
                cause: "The agent runs outside tmux and `genesis run`, so genesis cannot read or type into it.".into(),
                fix: Some("Start it with `genesis run` or `genesis up`.".into()),
            };
            gaps.extend([(FactSource::Terminal, gap.clone()), (FactSource::Screen, gap)]);
        }
        Some(SessionCapabilities { rules, agent, agent_id, facts, gaps })
    }

    /// Predicts the capabilities of a terminal session that has not started. `known_facts` must name its client.
    pub fn from_known_facts(rules: &'a Rules, known_facts: &Facts, now: Time) -> Option<Self> {
        let agent_id = known_facts[Fact::Agent].as_text()?;
        let identity = SessionIdentity { key: agent_id.into(), agent: agent_id.into(), ..SessionIdentity::default() };
        let mut observation = Observation { identity, facts: known_facts.clone(), ..Observation::default() };
        observation.facts.set(Fact::CanType, true);
        let mut inspection = Inspection { now, ..Inspection::default() };
        inspection.snapshot.observations.push(observation);
        // The engine adds the default values of facts that have no source.
        let (_, mut facts) = sim::preview_facts(rules, &inspection).pop()?;
        facts.set(Fact::Name, known_facts[Fact::Name].clone());
        SessionCapabilities::new(rules, facts)
    }

    /// Records that `source` does not work, unless the session cannot have it anyway.
    pub fn add_gap(&mut self, source: FactSource, gap: CapabilityGap) {
        self.gaps.entry(source).or_insert(gap);
    }

    /// Records the gap that each of `blockers` causes.
    pub fn add_blockers(&mut self, blockers: Vec<(ClientIntegration, IntegrationBlocker)>) {
        for (integration, blocker) in blockers {
            let hooks_gap = CapabilityGap { subject: "hooks", cause: blocker.cause, fix: Some(blocker.fix) };
            match integration {
                ClientIntegration::Hooks => self.add_gap(FactSource::Hooks, hooks_gap),
                // A switch that disables both is one gap.
                ClientIntegration::StatusLine if self.gaps.get(&FactSource::Hooks) == Some(&hooks_gap) => {
                    self.add_gap(FactSource::StatusLine, hooks_gap);
                }
                ClientIntegration::StatusLine => {
                    self.add_gap(FactSource::StatusLine, CapabilityGap { subject: "context", ..hooks_gap })
                }
            }
        }
    }

    /// Returns each gap with the enabled rules for this session that it prevents from firing or acting.
    pub fn list_affected_rules(&self) -> IndexMap<CapabilityGap, AffectedRules> {
        let scope_facts = self.list_scope_facts();
        let unavailable_facts = Fact::ALL.iter().copied().filter(|fact| self.find_fact_gap(*fact).is_some());
        let fixed_facts: Vec<Fact> = unavailable_facts.chain(scope_facts.iter().copied()).collect();
        let mut affected_by_gap = IndexMap::<CapabilityGap, AffectedRules>::new();
        for (id, rule) in self.rules.rules.iter().filter(|(_, rule)| self.is_applicable(rule)) {
            let mut gaps: Vec<(CapabilityGap, Option<Fact>)> = Vec::new();
            if !can_confirm(rule, &FixedFacts { fixed: &fixed_facts, values: &self.facts }) {
                let read_facts = [&rule.when].into_iter().chain(&rule.confirm).flat_map(Expr::list_facts);
                gaps.extend(read_facts.filter_map(|fact| Some((self.find_fact_gap(fact)?.clone(), Some(fact)))));
            }
            gaps.extend(self.find_event_gap(rule).or_else(|| self.find_action_gap(rule)).map(|gap| (gap, None)));
            for (gap, fact) in gaps {
                let affected = affected_by_gap.entry(gap).or_default();
                affected.rule_ids.insert(id.clone());
                affected.facts.extend(fact.filter(|fact| !affected.facts.contains(fact)));
            }
        }
        affected_by_gap
    }

    /// Returns whether `rule` is enabled and could fire in this session if every source worked.
    pub fn is_applicable(&self, rule: &Rule) -> bool {
        let scope = FixedFacts { fixed: &self.list_scope_facts(), values: &self.facts };
        rule.stage != Stage::Off && rule.when.can_be_true(&scope)
    }

    fn list_scope_facts(&self) -> Vec<Fact> {
        SCOPE_FACTS.into_iter().filter(|fact| self.facts[*fact].is_known()).collect()
    }

    /// Returns the alternative sources of `fact`. The list is empty for a fact that every session has.
    fn list_sources(&self, fact: Fact) -> Vec<FactSource> {
        use Fact::*;
        use FactSource::*;
        let records = self.agent.records.as_ref();
        let has_window_in_transcript = find_client(self.agent).is_some_and(|client| client.records_context_window());
        // With hooks, the engine measures the transcript's token count against these windows.
        let window_fallback = records.filter(|records| !records.windows.is_empty()).map(|_| Hooks);
        let reports_cost_on_exit = self.facts.has_value(Headless, true)
            && self.agent.headless.as_ref().is_some_and(|headless| headless.budget_flag.is_some());
        match fact {
            Cost if reports_cost_on_exit => Vec::new(),
            Cost | CostPerHour | FiveHourUsed | FiveHourResetsAt | SevenDayUsed | SevenDayResetsAt => vec![StatusLine],
            ContextUsed | ContextScaled | ContextWindow | ContextPrevious if has_window_in_transcript => {
                vec![Transcript]
            }
            ContextUsed | ContextScaled | ContextWindow | ContextPrevious | ContextFree => {
                [StatusLine].into_iter().chain(window_fallback).collect()
            }
            ContextTokens | Model | ModelChanged | LimitedModel | Tasks | GoalOpen | PrintedCall => vec![Transcript],
            TasksOpen if self.agent.screen.open_task.is_empty() => vec![Transcript],
            _ if fact.name().starts_with("loop.") => vec![Transcript],
            Conversation => vec![Transcript, Hooks],
            ToolCalls | NoticeAge => vec![Hooks],
            ScreenTail => vec![Screen],
            CanType => vec![Terminal],
            _ => Vec::new(),
        }
    }

    /// Returns why `fact` is unavailable, preferring a gap that the user can fix. `None` if a source supplies it.
    fn find_fact_gap(&self, fact: Fact) -> Option<&CapabilityGap> {
        let sources = self.list_sources(fact);
        // These facts have no default, so a value proves that a source works.
        if sources.contains(&FactSource::StatusLine) && self.facts[fact].is_known() {
            return None;
        }
        let gaps: Vec<&CapabilityGap> = sources.iter().map(|source| self.gaps.get(source)).collect::<Option<_>>()?;
        gaps.into_iter().min_by_key(|gap| gap.fix.is_none())
    }

    fn find_event_gap(&self, rule: &Rule) -> Option<CapabilityGap> {
        // genesis raises some events itself, and a schedule runs the rule without any event.
        if rule.hook_events.is_empty()
            || rule.hook_events.iter().any(|event| event.is_raised_by_genesis())
            || rule.schedule.is_some()
        {
            return None;
        }
        let hooks = self.agent.hooks.as_ref();
        if hooks.is_some_and(|hooks| !hooks.events.values().any(|event| rule.hook_events.contains(event))) {
            let event_names: Vec<&str> = rule.hook_events.iter().map(|event| (*event).into()).collect();
            let cause = format!("{} reports no `{}` event.", self.agent_id, event_names.join("` or `"));
            return Some(CapabilityGap { subject: "hooks", cause, fix: None });
        }
        self.gaps.get(&FactSource::Hooks).cloned()
    }

    fn find_action_gap(&self, rule: &Rule) -> Option<CapabilityGap> {
        let needs_hooks = |id: &String| {
            self.rules.get_action_kind(id) == Some(ActionKind::Inject) && self.rules.get_fallback_actions(id).is_empty()
        };
        let hooks_gap = self.gaps.get(&FactSource::Hooks);
        if hooks_gap.is_some() && rule.iter_actions().next().is_some() && rule.iter_actions().all(needs_hooks) {
            return hooks_gap.cloned();
        }
        let mut actual_facts = self.facts.clone();
        let has_wake_hook = hooks_gap.is_none() && self.agent.hooks.as_ref().is_some_and(|hooks| hooks.wake.is_some());
        actual_facts.set(Fact::CanWake, has_wake_hook && self.facts.has_value(Fact::CanType, false));
        let mut ideal_facts = actual_facts.clone();
        for capability in [Fact::CanType, Fact::CanInterrupt, Fact::CanCompact] {
            ideal_facts.set(capability, true);
        }
        // `doctor` checks a respawn against the agent's command line instead.
        let actions = rule.iter_actions().filter_map(|id| self.rules.actions.get(id));
        let obstacle = actions.filter(|action| action.get_kind() != ActionKind::Respawn).find_map(|action| {
            // An obstacle that remains with every capability depends on the current state, not on the session's
            // capabilities.
            let obstacle = step::find_obstacle(self.rules, action, &actual_facts, false);
            obstacle
                .filter(|cause| step::find_obstacle(self.rules, action, &ideal_facts, false).as_ref() != Some(cause))
        })?;
        let build_unsupported_gap =
            || CapabilityGap { subject: "action", cause: format!("A step cannot run: {obstacle}."), fix: None };
        Some(self.gaps.get(&FactSource::Terminal).cloned().unwrap_or_else(build_unsupported_gap))
    }
}

/// Returns whether the condition of `rule` can be true and its confirm window can end under `facts`.
fn can_confirm(rule: &Rule, facts: &FixedFacts) -> bool {
    let has_window = rule.confirm.as_ref().is_none_or(|window| window.can_be_known(facts));
    let can_skip_window = rule.confirm_unless.as_ref().is_some_and(|condition| condition.can_be_true(facts));
    rule.when.can_be_true(facts) && (has_window || can_skip_window)
}

/// Returns the ids of the rules that the user wrote or enabled, for example by setting `budget`.
pub fn list_requested_rules(rules: &Rules) -> IndexSet<RuleId> {
    let built_in_rules = Rules::load_built_in().rules;
    let no_facts = FixedFacts { fixed: &[], values: &Facts::default() };
    let is_on_by_default = |id: &RuleId| built_in_rules.get(id).is_some_and(|rule| rule.when.can_be_true(&no_facts));
    rules.rules.keys().filter(|id| !is_on_by_default(id)).cloned().collect()
}
