//! The escalations that wait for delivery, and the delivery state of each channel.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Transaction, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::Database;
use crate::audit::{AuditKind, AuditRow, Delivery, PendingNotification};
use crate::engine::Decision;
use crate::facts::{SignedDuration, Time};
use crate::rules::Rules;

#[derive(Clone, Debug)]
pub struct OutboxMessage {
    id: i64,
    /// The stored text. SQLite reuses the id of a message that is muted while a sender handles it.
    json: String,
    pub notification: PendingNotification,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelState {
    /// The number of failures since the last successful delivery.
    #[serde(rename = "failures")]
    pub failure_count: u32,
    /// The time of the latest failure, and the earliest time of the next attempt.
    #[serde(rename = "resting")]
    pub backoff: Option<(Time, Time)>,
    /// The error that prevents delivery. It has already been audited.
    #[serde(rename = "trouble")]
    pub last_error: Option<String>,
    /// The deduplication keys of recent notifications, alone and combined with each session, and the time at which each
    /// was sent.
    #[serde(rename = "told")]
    pub sent_keys: Vec<(u64, Time)>,
    /// The deduplication keys of the queued notifications that have failed, the latest failure last.
    #[serde(rename = "failed")]
    pub failed_keys: Vec<u64>,
}

impl ChannelState {
    pub fn was_sent(&self, key: u64, time: Time, window: SignedDuration) -> bool {
        self.sent_keys.iter().any(|(sent_key, sent_at)| *sent_key == key && (time - *sent_at).abs() < window)
    }
}

impl Database {
    /// Removes the messages that `decision` has muted, and queues its deliveries. It runs in the decision's transaction.
    pub(super) fn update_outbox(&self, decision: &Decision, rules: &Rules, now: Time) -> Result<()> {
        for id in &decision.recalled_outbox_ids {
            self.connection.prepare_cached("DELETE FROM outbox WHERE id = ?")?.execute([id])?;
        }
        for Delivery { channel, notification } in &decision.deliveries {
            let mut insert = self.connection.prepare_cached("INSERT INTO outbox VALUES (NULL, ?, ?)")?;
            insert.execute([channel, &serde_json::to_string(notification)?])?;
        }
        for name in BTreeSet::from_iter(decision.deliveries.iter().map(|delivery| &delivery.channel)) {
            let trim = "DELETE FROM outbox WHERE id IN
                (SELECT id FROM outbox WHERE channel = ? ORDER BY id DESC LIMIT -1 OFFSET ?)";
            let dropped_count =
                self.connection.prepare_cached(trim)?.execute(params![name, rules.delivery.keep_messages])?;
            if dropped_count > 0 {
                let detail = format!("too many notifications are waiting, so the oldest {dropped_count} were dropped");
                self.append_audit_rows(
                    &[AuditRow::from_channel(now, AuditKind::Suppressed, name, &detail)],
                    rules.settings.keep_audit_rows,
                )?;
            }
        }
        Ok(())
    }

    pub fn list_pending_channels(&self) -> Result<Vec<String>> {
        let mut select = self.connection.prepare_cached("SELECT DISTINCT channel FROM outbox")?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Returns the queued messages of `channel`, oldest first.
    pub fn list_outbox_messages(&self, channel: &str) -> Result<Vec<OutboxMessage>> {
        let mut select = self.connection.prepare_cached("SELECT id, row FROM outbox WHERE channel = ? ORDER BY id")?;
        let read = |row: &rusqlite::Row| -> Result<OutboxMessage> {
            let json: String = row.get(1)?;
            Ok(OutboxMessage { id: row.get(0)?, notification: serde_json::from_str(&json)?, json })
        };
        select.query_and_then([channel], read)?.collect()
    }

    /// Returns the id and content of each message in the outbox of a channel that has a `mute_when`.
    pub fn list_recallable_deliveries(&self, rules: &Rules) -> Result<Vec<(i64, Delivery)>> {
        let mut deliveries = Vec::new();
        for (name, _) in rules.channels.iter().filter(|(_, channel)| channel.mute_when.is_some()) {
            for OutboxMessage { id, notification, .. } in self.list_outbox_messages(name)? {
                deliveries.push((id, Delivery { channel: name.clone(), notification }));
            }
        }
        Ok(deliveries)
    }

    pub fn load_channel_state(&self, channel: &str) -> Result<ChannelState> {
        Ok(self.get_value(&format_state_key(channel))?.unwrap_or_default())
    }

    /// Removes `completed` from the outbox, and stores `state` and the audit `row`, in one transaction.
    pub fn commit_delivery(
        &self,
        channel: &str,
        state: &ChannelState,
        completed: &[OutboxMessage],
        row: Option<AuditRow>,
        max_audit_rows: u32,
    ) -> Result<()> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for queued in completed {
            let delete = "DELETE FROM outbox WHERE id = ? AND channel = ? AND row = ?";
            self.connection.prepare_cached(delete)?.execute(params![queued.id, channel, queued.json])?;
        }
        self.set_value(&format_state_key(channel), state)?;
        self.append_audit_rows(row.as_slice(), max_audit_rows)?;
        Ok(transaction.commit()?)
    }
}

fn format_state_key(channel: &str) -> String {
    format!("notify.{channel}")
}
