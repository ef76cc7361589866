//! Creates a scenario's sessions on the fake host, and applies the timeline to them.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::{FakeSession, Scenario, SessionEvent, SessionPreset, TimelineEntry, values};
use crate::agents::{self, ErrorClassification, SessionEvidence};
use crate::facts::{
    AgentState, ClosedSession, Fact, FactValue, FleetSnapshot, Observation, SessionIdentity, SessionKey, Time, yaml,
};
use crate::rules::Rules;
use crate::sim::fake_host::{
    ERROR_FACTS, FakeHost, record_progress, simulate_exit, start_new_conversation, transition_to,
};

impl Scenario {
    /// Creates a fake host with the sessions in their initial state.
    pub fn create_host(&self, rules: &Rules, now: Time) -> Result<FakeHost<'static>> {
        let zone = self.zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get)?;
        let utc_offset = move |now: Time| zone.to_offset(now).into();
        let observe = |session: &FakeSession| {
            session.build_observation(rules, now).with_context(|| format!("in the session `{}`", session.name))
        };
        let observations = self.sessions.iter().map(observe).collect::<Result<_>>()?;
        Ok(FakeHost::new(FleetSnapshot { observations, ..FleetSnapshot::default() }, utc_offset))
    }
}

impl FakeSession {
    fn build_observation(&self, rules: &Rules, now: Time) -> Result<Observation> {
        let mut observation = Observation {
            identity: SessionIdentity { key: self.name.as_str().into(), ..SessionIdentity::default() },
            ..Observation::default()
        };
        if let Some(SessionPreset::Healthy) = self.like {
            values::assign_facts(
                rules,
                &mut observation.facts,
                &yaml::parse_documents(include_str!("../healthy.yaml"))?[0],
            )?;
            observation.facts.set(Fact::Conversation, self.name.as_str());
        }
        // The facts are assigned twice: they select the agent whose screen is parsed, and they override what the screen
        // shows.
        values::assign_facts(rules, &mut observation.facts, &self.facts)?;
        observation.identity.agent = observation.facts[Fact::Agent].as_text().unwrap_or_default().to_owned();
        if let Some(screen) = &self.screen {
            apply_screen(rules, &mut observation, screen, now)?;
            values::assign_facts(rules, &mut observation.facts, &self.facts)?;
        }
        observation.facts.set(Fact::Name, self.name.as_str());
        Ok(observation)
    }
}

impl FakeHost<'_> {
    pub(super) fn apply_entry(
        &mut self,
        rules: &Rules,
        entry: &TimelineEntry,
        key: &SessionKey,
        now: Time,
    ) -> Result<()> {
        self.failing_actions.extend(entry.fail.iter().map(|action| (key.to_owned(), action.clone())));
        let Some(observation) =
            self.snapshot.observations.iter_mut().find(|observation| observation.identity.key == *key)
        else {
            return Ok(());
        };
        let facts = &mut observation.facts;
        match entry.event {
            Some(SessionEvent::Reply) => {
                transition_to(observation, AgentState::Idle);
                observation.facts.set(Fact::RepliedAt, now);
            }
            Some(SessionEvent::Progress) => record_progress(observation),
            Some(SessionEvent::Crash) => simulate_exit(observation, true),
            Some(SessionEvent::Exit) => simulate_exit(observation, false),
            Some(SessionEvent::Clear) => start_new_conversation(observation, &mut self.id_counter),
            Some(SessionEvent::Pause) => facts.set(Fact::Paused, true),
            Some(SessionEvent::Resume) => facts.set(Fact::Paused, false),
            Some(SessionEvent::Gone) => {
                self.snapshot.observations.retain(|observation| observation.identity.key != *key);
                self.snapshot.closed_sessions.push(ClosedSession { key: key.clone(), is_unclean: false });
                return Ok(());
            }
            None => {}
        }
        if let Some(screen) = &entry.screen {
            apply_screen(rules, observation, screen, now)?;
        }
        if let Some(text) = &entry.error {
            transition_to(observation, AgentState::Idle);
            agents::set_facts_from_error(rules, &observation.identity.agent, text, now, &mut observation.facts);
        }
        values::assign_facts(rules, &mut observation.facts, &entry.facts)
    }
}

fn apply_screen(rules: &Rules, observation: &mut Observation, screen: &str, now: Time) -> Result<()> {
    let id = &observation.identity.agent;
    let agent = rules.agents.get(id).context("a `screen` needs `session.agent` to name an `[agent]` table")?;
    let screen = agents::read_screen(agent, screen);
    let evidence =
        SessionEvidence { screen: Some(&screen), now: Some(now), time_zone: Some(""), ..SessionEvidence::default() };
    let reading = agents::evaluate_evidence(rules, id, evidence, &mut ErrorClassification::default());
    for fact in ERROR_FACTS.into_iter().chain([Fact::State, Fact::Input, Fact::ErrorClass]) {
        observation.facts.set(fact, FactValue::Unknown);
    }
    for (fact, value) in reading.facts.iter_known() {
        observation.facts.set(fact, value.clone());
    }
    observation.reply_hash = reading.reply_hash;
    observation.progress_hash = reading.progress_hash;
    Ok(())
}
