//! Selects which of the sessions that ended with their tmux server are retained for restoring.

use std::collections::BTreeMap;

use super::TrackedSession;
use super::name::add_pid_suffix;
use crate::facts::{ClosedSession, Fact, Facts, Observation, SessionKey, Time};
use crate::rules::Settings;

/// Removes from `observations` the cut-off sessions that will not be restored, and returns them as closed.
/// `dismissed_key` is the key of a session that the user declines to restore.
pub fn filter_cut_off_sessions<S: AsMut<TrackedSession>>(
    sessions: &mut BTreeMap<SessionKey, S>,
    observations: &mut Vec<Observation>,
    dismissed_key: Option<&SessionKey>,
    settings: &Settings,
    now: Time,
) -> Vec<ClosedSession> {
    let mut closed_sessions = Vec::new();
    let cut_off: Vec<Observation> = observations.extract_if(.., |observation| observation.facts.is_cut_off()).collect();
    let live_count = observations.len();
    for mut observation in cut_off {
        let Some(session) = sessions.get_mut(&observation.identity.key).map(S::as_mut) else { continue };
        let iter_live_facts = || observations[..live_count].iter().map(|live| &live.facts);
        let same_name = iter_live_facts().find(|facts| facts.has_value(Fact::Name, session.name.as_str()));
        // Two agents must never work on the same task.
        let is_restarted =
            session.history.is_managed && same_name.is_some_and(|facts| facts.has_value(Fact::Managed, true));
        let is_resumed = session
            .get_conversation()
            .is_some_and(|id| iter_live_facts().any(|facts| facts.has_value(Fact::Conversation, id)));
        let is_dismissed = dismissed_key == Some(&session.identity.key);
        let should_restore = match session.history.cut_off_at {
            Some(cut_off_at) => now - cut_off_at < settings.restore_within,
            None => session.should_restore(&observation.facts),
        };
        session.history.is_dismissed |= is_restarted || is_resumed || is_dismissed || !should_restore;
        if session.history.is_dismissed {
            closed_sessions.push(ClosedSession { key: observation.identity.key, is_unclean: false });
            continue;
        }
        session.history.is_newly_cut_off = session.history.cut_off_at.is_none();
        session.history.cut_off_at.get_or_insert(now);
        if same_name.is_some() {
            session.name = add_pid_suffix(&session.name, session.identity.process);
        }
        session.fill_cut_off_facts(&mut observation.facts);
        observations.push(observation);
    }
    closed_sessions
}

impl TrackedSession {
    /// Returns whether the session was not closed deliberately, and was working or supervised.
    fn should_restore(&self, facts: &Facts) -> bool {
        let was_closed = self.hooks.has_quit || self.is_terminated() || self.has_exited_cleanly();
        let was_working = facts[Fact::DiedAtWork].as_bool().unwrap_or(self.history.was_working);
        !was_closed && (self.is_supervised() || was_working)
    }

    /// Fills the facts that cannot be observed without the session's terminal.
    fn fill_cut_off_facts(&self, facts: &mut Facts) {
        facts.set(Fact::Name, self.name.as_str());
        facts.set_if_unknown(Fact::Managed, self.history.is_managed);
        facts.set_if_unknown(Fact::Conversation, self.get_conversation());
        facts.set_if_unknown(Fact::Cwd, self.history.cwd.as_deref());
        facts.set_if_unknown(Fact::DiedAtWork, self.history.was_working);
    }
}
