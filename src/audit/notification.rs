//! An escalation on its way to a channel, as the engine's state and the outbox store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AuditKind, AuditRow};
use crate::facts::{Fact, Facts, SessionKey, Time};

/// The outbox of an earlier release has only the fields of `row`, so every other field is optional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingNotification {
    /// The `escalated` row.
    #[serde(flatten)]
    pub row: AuditRow,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SessionLabels>,
    /// For a fleet rule: the names of the sessions that its `when` has counted, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted_sessions: Vec<String>,
    /// `None` for a one-off event, which never resolves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<OpenProblem>,
    /// Since when the channel's `mute_when` has been unknown, or the channel has been missing from the rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown_since: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmuted_at: Option<Time>,
}

/// The state that a notification reports. A muted notification is dropped when that state ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpenProblem {
    /// The episode of the row's rule.
    Episode,
    /// The fault with this summary.
    Fault(String),
}

/// The facts that identify a session, which a channel's conditions still need after the session has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionLabels {
    pub key: SessionKey,
    agent: Option<String>,
    cwd: Option<String>,
    model: Option<String>,
    is_managed: Option<bool>,
    is_headless: Option<bool>,
}

/// A notification for the outbox of `channel`.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub channel: String,
    pub notification: PendingNotification,
}

/// The notifications that are not in the outbox yet. Each list is ordered from oldest to newest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NotificationBacklog {
    /// Those that were raised without the facts that a channel's conditions need. The next pass routes them.
    pub unrouted: Vec<PendingNotification>,
    /// By channel name. No list is empty.
    pub muted: BTreeMap<String, Vec<PendingNotification>>,
}

impl NotificationBacklog {
    pub fn is_empty(&self) -> bool {
        self.unrouted.is_empty() && self.muted.is_empty()
    }

    pub fn count_muted(&self, channel: &str) -> usize {
        self.muted.get(channel).map_or(0, Vec::len)
    }
}

impl From<AuditRow> for PendingNotification {
    fn from(row: AuditRow) -> PendingNotification {
        PendingNotification {
            row,
            source: None,
            counted_sessions: Vec::new(),
            problem: None,
            unknown_since: None,
            unmuted_at: None,
        }
    }
}

impl PendingNotification {
    /// Returns when the notification entered the outbox, whose timeouts do not include the time that it was muted.
    pub fn get_queued_at(&self) -> Time {
        self.unmuted_at.unwrap_or(self.row.ts)
    }

    /// Builds an audit row of `kind` about this notification in `channel`.
    pub fn build_channel_row(&self, now: Time, kind: AuditKind, channel: &str, detail: &str) -> AuditRow {
        let AuditRow { session, rule, severity, .. } = self.row.clone();
        AuditRow { session, rule, severity, ..AuditRow::from_channel(now, kind, channel, detail) }
    }
}

impl SessionLabels {
    pub fn new(key: SessionKey, facts: &Facts) -> SessionLabels {
        let get_text = |fact: Fact| facts[fact].as_text().map(str::to_owned);
        SessionLabels {
            key,
            agent: get_text(Fact::Agent),
            cwd: get_text(Fact::Cwd),
            model: get_text(Fact::Model),
            is_managed: facts[Fact::Managed].as_bool(),
            is_headless: facts[Fact::Headless].as_bool(),
        }
    }

    /// Sets each of these facts that is unknown in `facts`.
    pub fn fill_facts(&self, facts: &mut Facts) {
        facts.set_if_unknown(Fact::Agent, self.agent.as_deref());
        facts.set_if_unknown(Fact::Cwd, self.cwd.as_deref());
        facts.set_if_unknown(Fact::Model, self.model.as_deref());
        facts.set_if_unknown(Fact::Managed, self.is_managed);
        facts.set_if_unknown(Fact::Headless, self.is_headless);
    }
}
