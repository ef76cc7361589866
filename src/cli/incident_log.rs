//! Formats the audit log as incidents: each problem, the actions taken and the result, without the routine rows.

use std::collections::HashMap;

use super::output::{self, BOLD, DIM, SUCCESS, apply_style, sanitize_line};
use super::width;
use crate::audit::{AuditKind, AuditRow};
use crate::facts::RuleId;
use crate::rules::{ActionKind, Rules};

#[derive(Default)]
pub struct IncidentFormatter {
    /// The open episodes by session and rule. Each value is the detail of the `detected` row, or `None` once the
    /// episode has been printed.
    open_episodes: HashMap<(Option<String>, Option<RuleId>), Option<String>>,
}

impl IncidentFormatter {
    /// Returns the cells of `row`, or `None` if the incident log omits it.
    pub fn format_row(&mut self, rules: &Rules, row: AuditRow) -> Option<Vec<String>> {
        use AuditKind::*;
        let key = (row.session.clone(), row.rule.clone());
        let rule = row.rule.as_ref().and_then(|id| rules.rules.get(id));
        let has_intervention = rule.is_none_or(|rule| rules.has_intervention(rule));
        let is_routine = rule.is_some()
            && row
                .action
                .as_ref()
                .and_then(|action| rules.get_action_kind(action))
                .is_some_and(|kind| kind.is_passive());
        let action = row.action.as_deref().unwrap_or_default();
        let mut label = row.kind.to_string();
        let mut style = output::get_audit_style(row.kind);
        let text = match row.kind {
            Detected if has_intervention => {
                self.open_episodes.insert(key, Some(row.detail));
                return None;
            }
            Confirmed if has_intervention => {
                label = row.rule.unwrap_or_default().to_string();
                self.open_episodes.insert(key, None).flatten().unwrap_or(row.detail)
            }
            FalseAlarm | Resolved => {
                let was_printed = self.open_episodes.remove(&key)?.is_none();
                if !was_printed {
                    return None;
                }
                row.detail
            }
            Withdrawn if has_intervention && self.open_episodes.get(&key).is_none_or(Option::is_none) => {
                format!("{}: {}", row.rule.as_deref().unwrap_or(action), row.detail)
            }
            Acted | DryRun if is_routine => return None,
            // A check may find no problem. Its episode is then marked as unprinted, so that its closing row is omitted.
            Acted if has_intervention && rule.is_some() => {
                self.open_episodes
                    .insert(key, (rules.get_action_kind(action) == Some(ActionKind::Check)).then(String::new));
                row.detail
            }
            // Only the rows of routing have a severity. They explain a missing notification.
            Muted | Suppressed if row.severity.is_some() => row.detail,
            Detected | Confirmed | Withdrawn | Muted | Sent | Suppressed => return None,
            Parked | RateLimited => {
                label = "waits".into();
                format!("{action}: {}", row.detail)
            }
            Failed => format!("{action}: {}", row.detail),
            SessionRecovery => {
                label = "briefed".into();
                row.detail
            }
            Escalated if rule.is_some_and(|rule| rule.reports_success) => {
                label = "done".into();
                style = SUCCESS;
                row.detail
            }
            Acted | DryRun | Recovered | GaveUp | Ended | Escalated | Promoted | Demoted | Paused | Resumed | Fault => {
                row.detail
            }
        };
        let session = apply_style(BOLD, row.session.unwrap_or_default());
        Some(vec![
            apply_style(DIM, output::format_time(row.ts)),
            session,
            apply_style(style, label),
            sanitize_line(if row.kind == Acted { width::shorten_paths_to_fit(&text) } else { text }),
        ])
    }
}
