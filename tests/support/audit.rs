//! The audit log, as `genesis log --json` prints it.

use serde_json::Value;

#[derive(Debug, Clone, PartialEq)]
pub struct AuditLog(pub Vec<Value>);

impl AuditLog {
    pub fn filter_by_session(self, name: &str) -> Self {
        self.filter_by_field("session", name)
    }

    pub fn filter_by_rule(self, id: &str) -> Self {
        self.filter_by_field("rule", id)
    }

    pub fn filter_by_kind(self, kind: &str) -> Self {
        self.filter_by_field("kind", kind)
    }

    pub fn filter_by_action(self, action: &str) -> Self {
        self.filter_by_field("action", action)
    }

    pub fn list_kinds(&self) -> Vec<&str> {
        self.0.iter().map(|row| row["kind"].as_str().expect("every row has a kind")).collect()
    }

    /// Lists the kinds without `parked`. A pass may find an error in the transcript before the screen shows an input
    /// box again, and is blocked until then.
    pub fn list_kinds_except_parked(&self) -> Vec<&str> {
        self.list_kinds().into_iter().filter(|kind| *kind != "parked").collect()
    }

    /// Lists the action of each `acted` row.
    pub fn list_actions(&self) -> Vec<&str> {
        let acted_rows = self.0.iter().filter(|row| row["kind"] == "acted");
        acted_rows.map(|row| row["action"].as_str().expect("an `acted` row has an action")).collect()
    }

    /// Lists the detail of each `escalated` row.
    pub fn list_notifications(&self) -> Vec<&str> {
        let escalated_rows = self.0.iter().filter(|row| row["kind"] == "escalated");
        escalated_rows.map(|row| row["detail"].as_str().expect("every row has a detail")).collect()
    }

    pub fn count_kind(&self, kind: &str) -> usize {
        self.0.iter().filter(|row| row["kind"] == kind).count()
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.count_kind(kind) > 0
    }

    fn filter_by_field(mut self, field: &str, value: &str) -> Self {
        self.0.retain(|row| row[field] == value);
        self
    }
}
