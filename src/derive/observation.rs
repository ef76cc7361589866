//! Applies an observation to a session's history, and completes its facts.

use super::{ActiveSteps, DeriveInput, IdentityChange, TrackedSession};
use crate::facts::{Fact, Facts, Observation};
use crate::rules::{HookThrottle, Rules};

const MAX_FAULTS: usize = 50;

pub struct AppliedObservation {
    /// The observed facts, and those derived from the history.
    pub facts: Facts,
    pub identity_change: IdentityChange,
    /// The observation's faults that have not been reported in this conversation.
    pub new_faults: Vec<String>,
}

impl TrackedSession {
    /// Records `observation` in the history, and derives the session's facts.
    pub fn apply_observation(
        &mut self,
        input: DeriveInput<'_>,
        mut observation: Observation,
        steps: ActiveSteps,
    ) -> AppliedObservation {
        self.fill_state_from_hooks(&mut observation.facts);
        let identity_change = self.update_identity(&observation.identity, &observation.facts, steps);
        self.history.apply_observation(&observation, input.rules, input.now);
        self.update_failure_streak(&observation);
        self.adopt_abandoned_draft(&observation, steps);
        self.update_usage(&observation, input.rules);
        let mut new_faults = std::mem::take(&mut observation.faults);
        new_faults.retain(|fault| self.faults.len() < MAX_FAULTS && self.faults.insert(fault.clone()));

        let facts = self.derive_facts(input, observation);
        if let Some(error) = &mut self.history.error {
            let is_cooling = input.rules.cools_provider.evaluate_condition(&facts);
            error.causes_cooldown = is_cooling.unwrap_or(error.causes_cooldown && error.is_current);
        }
        AppliedObservation { facts, identity_change, new_faults }
    }

    /// Derives the facts of an `observation` that predates a change of process or conversation, without recording it.
    pub fn derive_outdated_facts(&self, input: DeriveInput<'_>, mut observation: Observation) -> Facts {
        self.fill_state_from_hooks(&mut observation.facts);
        self.derive_facts(input, observation)
    }

    /// Without a screen or a transcript, the hooks are the only source of the state.
    fn fill_state_from_hooks(&self, facts: &mut Facts) {
        if !facts.has_value(Fact::CanType, true) {
            facts.set_if_unknown(Fact::State, self.hooks.state);
        }
    }

    /// Attributes text that appeared in the input box during an abandoned step to that step, if no key was pressed
    /// since it started.
    fn adopt_abandoned_draft(&mut self, observation: &Observation, steps: ActiveSteps) {
        let Some(step_started_at) = steps.abandoned_typing_at else { return };
        let last_key_at = observation.terminal.as_ref().and_then(|terminal| terminal.key_at);
        if last_key_at < Some(step_started_at.as_second()) {
            self.history.typed_hash = observation.draft_hash.or(self.history.typed_hash);
        }
    }

    fn update_usage(&mut self, observation: &Observation, rules: &Rules) {
        let usage = &mut self.hooks.usage;
        let is_successor = self.inherited_handoff.is_some();
        usage.update_from_transcript(&observation.facts, is_successor, HookThrottle::from_settings(&rules.settings));
        let headless_run = observation.headless_run.as_ref();
        if let Some(cost) = headless_run.and_then(|run| run.cost) {
            usage.set_cost(cost);
        }
        self.history.headless_turn = headless_run.map(|run| run.turn);
        if self.hooks.hooked_process == Some(self.identity.process)
            && let Some(agent) = rules.get_agent_config(&observation.facts)
        {
            usage.estimate_from_transcript(agent, &observation.facts, is_successor);
        }
    }

    fn derive_facts(&self, input: DeriveInput<'_>, observation: Observation) -> Facts {
        let history = &self.history;
        let mut facts = observation.facts;
        if !history.carried_tasks.is_empty() {
            let own_count = facts[Fact::TasksOpen].as_number().unwrap_or_default();
            facts.set(Fact::TasksOpen, own_count + history.carried_tasks.len() as f64);
        }
        let is_own_draft = observation.draft_hash.is_some() && observation.draft_hash == history.typed_hash;
        facts.set_if_unknown(Fact::OwnDraft, is_own_draft);
        facts.set_if_unknown(Fact::Pid, Some(observation.identity.process.pid).filter(|pid| *pid != 0));
        self.fill_stored_facts(&mut facts, input.now);
        input.rules.fill_client_facts(&mut facts);
        history.fill_facts(&mut facts, self.identity.process, input.now);
        history.turn_tracker.fill_facts(&mut facts, observation.activity.is_some());
        history.work.fill_facts(&mut facts);
        self.fill_streak_facts(input.rules.get_agent_config(&facts), &mut facts);
        if facts.lacks_screen() {
            facts.mark_screen_skipped();
        }
        facts
    }
}
