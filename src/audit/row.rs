//! Audit rows. They record state changes, not ticks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::derive::{ReplacedConversation, WorkSource};
use crate::facts::{RuleId, Time, TimeSchema};
use crate::rules::Severity;
use crate::step::{CommandRecord, FailureKey};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AuditKind {
    Detected,
    FalseAlarm,
    Confirmed,
    Parked,
    RateLimited,
    DryRun,
    Acted,
    Failed,
    Withdrawn,
    /// The model replied after an intervention, and made a tool call if the rule checks the work.
    Recovered,
    /// The episode ended in any other way.
    Resolved,
    GaveUp,
    /// The session has ended.
    Ended,
    /// The user is to be notified.
    Escalated,
    /// A notification waits until a channel's `mute_when` is false.
    Muted,
    /// A channel has accepted a notification.
    Sent,
    /// A notification will not be sent to a channel.
    Suppressed,
    /// A conversation was given the recovery context.
    SessionRecovery,
    /// The user has changed a rule's stage.
    Promoted,
    Demoted,
    Paused,
    Resumed,
    /// An error in genesis or in its observation, not in a session.
    Fault,
}

impl AuditKind {
    pub fn is_rule_event(self) -> bool {
        !matches!(
            self,
            AuditKind::Paused
                | AuditKind::Resumed
                | AuditKind::Fault
                | AuditKind::Muted
                | AuditKind::Sent
                | AuditKind::Suppressed
                | AuditKind::Ended
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditRow {
    #[schemars(with = "TimeSchema")]
    pub ts: Time,
    pub kind: AuditKind,
    pub session: Option<String>,
    pub rule: Option<RuleId>,
    pub action: Option<String>,
    pub severity: Option<Severity>,
    pub detail: String,
    /// For `recovered`: the seconds from detection to the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub took: Option<i64>,
    /// For `resolved`: the rule checks the work, and the model answered its nudge without a tool call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reply_only: bool,
    /// For the `acted` row of a fresh respawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<ReplacedConversation>>,
    /// For `ended`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Box<WorkSource>>,
    /// For `failed`, and for its `escalated` row. Notifications are deduplicated by this instead of `detail`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<FailureKey>>,
    /// For the `acted` or `failed` row of a `run` action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Box<CommandRecord>>,
    /// For `escalated`: it reports what a job has left undone, which the end of its episode does not resolve.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_one_off: bool,
    /// For a row about one channel: its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// For `escalated`: the end of `detail` that quotes the agent, and that only a channel with `details` gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
}

impl AuditRow {
    pub fn new(timestamp: Time, kind: AuditKind, detail: impl Into<String>) -> AuditRow {
        AuditRow {
            ts: timestamp,
            kind,
            session: None,
            rule: None,
            action: None,
            severity: None,
            detail: detail.into(),
            took: None,
            is_reply_only: false,
            replaced: None,
            work: None,
            failure: None,
            command: None,
            is_one_off: false,
            channel: None,
            quote: None,
        }
    }

    /// Appends `text` to the detail as a quotation on one line, unless it is blank.
    pub fn with_quote(self, text: &str) -> AuditRow {
        let line = Vec::from_iter(text.split_whitespace()).join(" ");
        if line.is_empty() {
            return self;
        }
        let quote = format!("“{line}”");
        AuditRow { detail: format!("{} {quote}", self.detail), quote: Some(quote), ..self }
    }

    /// Returns the row without the text that `with_quote` has appended.
    pub fn without_quote(&self) -> AuditRow {
        let detail = self.quote.as_ref().map_or(self.detail.clone(), |quote| self.detail.replace(quote, ""));
        AuditRow { detail: detail.trim_end().to_owned(), quote: None, ..self.clone() }
    }

    pub fn from_channel(timestamp: Time, kind: AuditKind, channel: &str, detail: &str) -> AuditRow {
        let row = AuditRow::new(timestamp, kind, format!("notify.{channel}: {detail}"));
        AuditRow { channel: Some(channel.to_owned()), ..row }
    }

    pub fn new_alert(timestamp: Time, severity: Severity, message: impl Into<String>) -> AuditRow {
        AuditRow { severity: Some(severity), ..AuditRow::new(timestamp, AuditKind::Escalated, message) }
    }
}
