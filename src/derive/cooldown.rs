//! The facts that the sessions of one account share: its cooldown, its latest reply and its latest errors. Any reply on
//! the account ends its cooldown.

use std::collections::BTreeMap;

use super::TrackedSession;
use crate::facts::{Fact, Facts, SessionKey, Time};

/// The state of each account in which a session is failing.
pub struct Cooldowns(BTreeMap<String, AccountState>);

#[derive(Clone, Copy, Default)]
struct AccountState {
    replied_at: Option<Time>,
    /// The latest error of each of the two sessions that have failed last, newest first.
    failed_at: [Option<Time>; 2],
    is_cooling: bool,
}

impl Cooldowns {
    /// Finds the accounts that are cooling down, and marks each error that a later reply has disproved.
    pub fn from_sessions<S: AsRef<TrackedSession> + AsMut<TrackedSession>>(
        sessions: &mut BTreeMap<SessionKey, S>,
    ) -> Cooldowns {
        let is_failing =
            |session: &&TrackedSession| session.history.error.is_some() || session.get_failed_at().is_some();
        let failing_sessions = sessions.values().map(S::as_ref).filter(is_failing);
        let mut accounts: BTreeMap<_, _> =
            failing_sessions.map(|session| (session.get_account().to_owned(), AccountState::default())).collect();
        for session in sessions.values().map(S::as_ref) {
            if let Some(account) = accounts.get_mut(session.get_account()) {
                let ([latest, second], failed_at) = (account.failed_at, session.get_failed_at());
                account.failed_at = [latest.max(failed_at), second.max(latest.min(failed_at))];
                account.replied_at = account.replied_at.max(session.history.replied_at);
            }
        }
        for session in sessions.values_mut().map(S::as_mut) {
            let Some(account) = accounts.get_mut(session.get_account()) else { continue };
            session.record_account_reply(account.replied_at);
            if let Some(error) = session.history.error.as_mut().filter(|error| error.causes_cooldown) {
                error.is_disproved |= account.replied_at > Some(error.occurred_at);
                account.is_cooling |= !error.is_disproved;
            }
        }
        Cooldowns(accounts)
    }

    pub fn fill_facts(&self, session: &TrackedSession, facts: &mut Facts) {
        let account = self.0.get(session.get_account()).copied().unwrap_or_default();
        let [latest, second] = account.failed_at;
        facts.set_if_unknown(Fact::Cooling, account.is_cooling);
        facts.set_if_unknown(Fact::AccountRepliedAt, account.replied_at);
        facts.set_if_unknown(Fact::AccountFailedAt, if session.get_failed_at() == latest { second } else { latest });
    }
}

impl TrackedSession {
    fn get_failed_at(&self) -> Option<Time> {
        self.history.failure_streak.as_ref().map(|streak| streak.failed_at)
    }
}
