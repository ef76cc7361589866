//! Restarts that genesis has asked the user to perform. The agent that the user starts gets the handoff.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeriveInput, TrackedSession};
use crate::facts::{AgentState, Fact, HookEventSource, HookReport, SessionKey, Time};
use crate::rules::Settings;
use crate::step::PreviousTranscript;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RestartRequests(Vec<RestartRequest>);

/// A request to the user to restart an agent. It outlives its session, because the new agent may be in another
/// terminal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RestartRequest {
    key: SessionKey,
    agent: String,
    cwd: Option<String>,
    #[serde(rename = "at")]
    requested_at: Time,
    #[serde(rename = "orphan")]
    previous_transcript: PreviousTranscript,
}

impl RestartRequest {
    fn is_expired(&self, settings: &Settings, now: Time) -> bool {
        now - self.requested_at >= settings.restart_within
    }
}

impl RestartRequests {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces the request for `session`. A session without a transcript gets none.
    pub fn insert(&mut self, session: &TrackedSession, settings: &Settings, now: Time) {
        self.remove(session, settings, now);
        if let Some(previous_transcript) = session.to_previous_transcript() {
            self.0.push(RestartRequest {
                key: session.identity.key.clone(),
                agent: session.identity.agent.clone(),
                cwd: session.history.cwd.clone(),
                requested_at: now,
                previous_transcript,
            });
        }
    }

    /// Removes the request for `session`, and all expired requests.
    pub fn remove(&mut self, session: &TrackedSession, settings: &Settings, now: Time) {
        self.0.retain(|request| request.key != session.identity.key && !request.is_expired(settings, now));
    }

    /// Removes and returns the conversation that the new one in `start` continues: one in the same terminal, or else
    /// that of an exited agent in the same directory. Only a new process without an initial prompt continues from
    /// another terminal.
    pub(super) fn take_predecessor<S: AsRef<TrackedSession>>(
        &mut self,
        input: DeriveInput<'_>,
        sessions: &BTreeMap<SessionKey, S>,
        start: &HookReport,
    ) -> Option<PreviousTranscript> {
        let has_exited = |session: &TrackedSession| {
            session.hooks.state == Some(AgentState::Exited) || session.has_state(AgentState::Exited)
        };
        let is_pending = |request: &RestartRequest| {
            request.agent == start.identity.agent && !request.is_expired(&input.rules.settings, input.now)
        };
        let is_ended_in_same_directory = |request: &RestartRequest| {
            request.cwd.as_deref() == start.facts[Fact::Cwd].as_text()
                && (input.snapshot.is_closed(&request.key)
                    || sessions.get(&request.key).map(S::as_ref).is_none_or(has_exited))
        };
        let mut index = self.0.iter().position(|request| is_pending(request) && request.key == start.identity.key);
        if index.is_none() && start.get_event_source() == Some(HookEventSource::Startup) && !start.has_own_task {
            index = self.0.iter().rposition(|request| is_pending(request) && is_ended_in_same_directory(request));
        }
        Some(self.0.remove(index?).previous_transcript)
    }
}
