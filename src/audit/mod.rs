//! What genesis records about its decisions: audit rows, pending notifications, the history of jobs, and each rule's
//! statistics.

mod history_entry;
mod notification;
mod row;
mod rule_stats;

pub use history_entry::{HistoryEntry, StepRecord};
pub use notification::{Delivery, NotificationBacklog, OpenProblem, PendingNotification, SessionLabels};
pub use row::{AuditKind, AuditRow};
pub use rule_stats::{PromotionReadiness, RuleStats, RuleStatsMap, StageChangeRequest};
