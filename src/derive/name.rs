//! Gives each session a unique name, by which its handoffs, its audit rows and the user's commands identify it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::TrackedSession;
use crate::facts::{Fact, FleetSnapshot, Observation, ProcessId, SessionIdentity, SessionKey};

/// Gives each observed session its observed name, with a suffix if that is taken. The older process keeps the plain
/// name. A session that is not in `sessions` is added.
pub fn assign_names<S>(sessions: &mut BTreeMap<SessionKey, S>, snapshot: &FleetSnapshot, observations: &[Observation])
where
    S: AsRef<TrackedSession> + AsMut<TrackedSession> + From<TrackedSession>,
{
    let mut unique_names = HashSet::with_capacity(sessions.len());
    let mut duplicate_names = HashSet::new();
    for session in sessions.values().map(S::as_ref) {
        if !unique_names.insert(&session.name) {
            duplicate_names.insert(session.name.clone());
        }
    }
    // Built on demand, because most passes rename nothing. An entry stays after its session is renamed.
    let mut keys_by_name = None;
    for Observation { identity, facts, .. } in observations {
        let requested = facts[Fact::Name].as_text().unwrap_or(&identity.key);
        let current = sessions.get(&identity.key).map(|session| session.as_ref().name.as_str());
        let host_process = get_host_process(identity);
        let has_requested_name = current == Some(requested);
        // A suffix is permanent, or the session would take over the handoff directory of the other session.
        if (has_requested_name && !duplicate_names.contains(requested))
            || current == Some(&add_pid_suffix(requested, host_process))
        {
            continue;
        }
        // The observer already makes names unique within one server.
        let is_conflicting = |other: &SessionIdentity| {
            let has_precedence = has_requested_name && get_start_order(identity) < get_start_order(other);
            get_host_process(other) != host_process && !has_precedence
        };
        let keys_by_name = keys_by_name.get_or_insert_with(|| index_keys_by_name(sessions));
        let candidates = keys_by_name.get(requested).into_iter().flatten().map(|key| &sessions[key]);
        let name = find_unique_name(candidates, snapshot, requested, host_process, is_conflicting);
        keys_by_name.entry(name.clone()).or_default().push(identity.key.clone());
        let create_session = || TrackedSession::new(identity.clone()).into();
        sessions.entry(identity.key.clone()).or_insert_with(create_session).as_mut().name = name;
    }
}

fn index_keys_by_name<S: AsRef<TrackedSession>>(
    sessions: &BTreeMap<SessionKey, S>,
) -> HashMap<String, Vec<SessionKey>> {
    let mut keys_by_name = HashMap::<_, Vec<_>>::new();
    for (key, session) in sessions {
        keys_by_name.entry(session.as_ref().name.clone()).or_default().push(key.clone());
    }
    keys_by_name
}

/// Returns `requested`, with the pid of `owner` as a suffix if one of `sessions` that satisfies `is_conflicting` has
/// that name.
pub(super) fn find_unique_name<'s, S: AsRef<TrackedSession> + 's>(
    sessions: impl Iterator<Item = &'s S>,
    snapshot: &FleetSnapshot,
    requested: &str,
    owner: ProcessId,
    is_conflicting: impl Fn(&SessionIdentity) -> bool,
) -> String {
    let is_taken = sessions.map(S::as_ref).any(|session| {
        session.name == requested && is_conflicting(&session.identity) && !snapshot.is_closed(&session.identity.key)
    });
    if is_taken { add_pid_suffix(requested, owner) } else { requested.to_owned() }
}

pub(super) fn add_pid_suffix(name: &str, owner: ProcessId) -> String {
    format!("{name}@{}", owner.pid)
}

fn get_host_process(identity: &SessionIdentity) -> ProcessId {
    identity.terminal.as_ref().map_or(identity.process, |terminal| terminal.server)
}

fn get_start_order(identity: &SessionIdentity) -> (u64, u32) {
    (identity.process.start_time, identity.process.pid)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// A session that counts how often it is read.
    struct CountingSession(TrackedSession, Cell<usize>);

    impl AsRef<TrackedSession> for CountingSession {
        fn as_ref(&self) -> &TrackedSession {
            self.1.update(|read_count| read_count + 1);
            &self.0
        }
    }

    impl AsMut<TrackedSession> for CountingSession {
        fn as_mut(&mut self) -> &mut TrackedSession {
            &mut self.0
        }
    }

    impl From<TrackedSession> for CountingSession {
        fn from(session: TrackedSession) -> CountingSession {
            CountingSession(session, Cell::new(0))
        }
    }

    #[test]
    fn naming_new_sessions_reads_only_those_with_the_same_name() {
        let build_observation = |pid: u32| {
            let mut observation = Observation::default();
            observation.identity.key = pid.to_string().into();
            observation.identity.process.pid = pid;
            observation.facts.set(Fact::Name, format!("api{}", pid / 2));
            observation
        };
        let observations = Vec::from_iter((0..100).map(build_observation));
        let mut sessions = BTreeMap::<_, CountingSession>::new();

        assign_names(&mut sessions, &FleetSnapshot::default(), &observations);

        assert_eq!(["98", "99"].map(|key| sessions[key].0.name.as_str()), ["api49", "api49@99"]);
        assert_eq!(sessions.values().map(|session| session.1.get()).sum::<usize>(), 50);
    }
}
