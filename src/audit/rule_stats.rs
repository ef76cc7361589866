//! Each rule's outcome statistics, and whether it qualifies for its next stage. They outlive the audit rows that they
//! aggregate.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AuditKind, AuditRow};
use crate::facts::{RuleId, SignedDuration, Time, format_approximate_duration, format_count, format_duration};
use crate::rules::{ActionKind, Rule, RuleOutcome, Rules, Stage};

/// The maximum number of sessions that are retained for each outcome. The oldest is evicted.
const MAX_SESSIONS_PER_OUTCOME: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleStats {
    counts: BTreeMap<RuleOutcome, u64>,
    /// When each outcome last occurred on each session.
    #[serde(rename = "latest")]
    latest_by_session: BTreeMap<RuleOutcome, BTreeMap<String, Time>>,
    recovery_seconds: i64,
    /// The time of the rule's first audit row, or of its latest stage change.
    #[serde(rename = "since")]
    stage_started_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PromotionReadiness {
    pub next: Stage,
    pub earned: bool,
    /// The outcome that counts at this stage. `sessions` is the number of sessions with it since the last bad outcome.
    pub good: RuleOutcome,
    pub sessions: usize,
    /// The time since the last bad outcome, change of stage, or first row.
    #[serde(skip)]
    pub clean_for: SignedDuration,
}

/// The statistics of all rules, by rule id.
pub struct RuleStatsMap(pub BTreeMap<RuleId, RuleStats>);

impl RuleStatsMap {
    pub fn get_stats(&self, rule_id: &RuleId) -> RuleStats {
        self.0.get(rule_id).cloned().unwrap_or_default()
    }

    pub fn assess_readiness(&self, rules: &Rules, rule_id: &RuleId, now: Time) -> Option<PromotionReadiness> {
        self.get_stats(rule_id).assess_readiness(rules, rules.rules.get(rule_id)?, now)
    }
}

impl PromotionReadiness {
    /// Formats the evidence so far against the promotion criteria.
    pub fn format_evidence(&self, rules: &Rules) -> String {
        let required_sessions = format_count(rules.rollout.sessions, "session");
        let required_duration = format_duration(rules.rollout.over);
        format!(
            "{} in {} of {required_sessions}, for {} of {required_duration}",
            self.good,
            self.sessions,
            format_approximate_duration(self.clean_for)
        )
    }
}

/// The user's request to promote or demote rules.
pub struct StageChangeRequest {
    pub is_promotion: bool,
    /// `None` promotes every rule that qualifies, or demotes every rule that intervenes.
    pub rule: Option<RuleId>,
    /// Overrides the adjacent stage.
    pub target_stage: Option<Stage>,
}

impl StageChangeRequest {
    /// Returns the new stage of `rule`, or `None` if it does not change.
    pub fn find_target_stage(
        &self,
        rules: &Rules,
        rule: &Rule,
        readiness: Option<&PromotionReadiness>,
    ) -> Option<Stage> {
        let next = match (&self.rule, self.is_promotion) {
            (None, true) => Some(readiness.filter(|readiness| readiness.earned)?.next),
            (None, false) if rules.is_recovery_only(rule) => return None,
            (None, false) => Some(Stage::DryRun),
            (_, true) => rule.stage.get_next_stage(),
            (_, false) => rule.stage.get_previous_stage(),
        };
        self.target_stage.or(next).filter(|stage| *stage != rule.stage && (*stage > rule.stage) == self.is_promotion)
    }
}

/// Returns the outcome that a row of `kind` counts towards, if any.
fn to_rule_outcome(kind: AuditKind) -> Option<RuleOutcome> {
    Some(match kind {
        AuditKind::FalseAlarm => RuleOutcome::FalseAlarm,
        AuditKind::Confirmed => RuleOutcome::Confirmed,
        AuditKind::RateLimited => RuleOutcome::RateLimited,
        AuditKind::DryRun => RuleOutcome::DryRun,
        AuditKind::Acted => RuleOutcome::Acted,
        AuditKind::Failed => RuleOutcome::Failed,
        AuditKind::Recovered => RuleOutcome::Recovered,
        AuditKind::Resolved => RuleOutcome::Resolved,
        AuditKind::GaveUp => RuleOutcome::GaveUp,
        AuditKind::Escalated => RuleOutcome::Escalated,
        _ => return None,
    })
}

impl RuleStats {
    pub fn add_row(&mut self, row: &AuditRow) {
        if self.stage_started_at.is_none() || matches!(row.kind, AuditKind::Promoted | AuditKind::Demoted) {
            self.stage_started_at = Some(row.ts);
        }
        let Some(outcome) = to_rule_outcome(row.kind) else { return };
        *self.counts.entry(outcome).or_default() += 1;
        self.recovery_seconds += row.took.unwrap_or_default();
        let sessions = self.latest_by_session.entry(outcome).or_default();
        // A fleet rule has no session, so each of its outcomes counts as one.
        sessions.insert(row.session.clone().unwrap_or_else(|| row.ts.to_string()), row.ts);
        if sessions.len() > MAX_SESSIONS_PER_OUTCOME {
            let oldest = sessions.iter().min_by_key(|(_, recorded_at)| **recorded_at).map(|(name, _)| name.clone());
            sessions.remove(&oldest.unwrap_or_default());
        }
    }

    pub fn get_count(&self, outcome: RuleOutcome) -> u64 {
        self.counts.get(&outcome).copied().unwrap_or_default()
    }

    /// Returns the mean time from detection to the model's reply.
    pub fn compute_mean_recovery_time(&self) -> Option<SignedDuration> {
        self.recovery_seconds.checked_div(self.get_count(RuleOutcome::Recovered) as i64).map(SignedDuration::from_secs)
    }

    /// Returns `None` for a rule that is live or off.
    fn assess_readiness(&self, rules: &Rules, rule: &Rule, now: Time) -> Option<PromotionReadiness> {
        let criteria = &rules.rollout;
        let sends_prompt = rules.has_action_kind(rule, |kind| matches!(kind, ActionKind::Nudge | ActionKind::Respawn));
        let good_outcome = match rule.stage {
            Stage::Off | Stage::Live => return None,
            Stage::Detect => criteria.good.detect,
            _ if rule.iter_actions().next().is_none() => criteria.good.detect,
            Stage::DryRun => criteria.good.dry_run,
            Stage::Canary if sends_prompt && !rule.is_one_shot() => criteria.good.canary,
            Stage::Canary => criteria.good.canary_without_prompt,
        };
        let list_times = |outcome| self.latest_by_session.get(outcome).into_iter().flat_map(BTreeMap::values).copied();
        let since = criteria.bad.iter().flat_map(list_times).max().max(self.stage_started_at).unwrap_or(now);
        let sessions = list_times(&good_outcome).filter(|recorded_at| *recorded_at >= since).count();
        let clean_for = now - since;
        let earned = sessions >= criteria.sessions && clean_for >= criteria.over;
        Some(PromotionReadiness { next: rule.stage.get_next_stage()?, earned, good: good_outcome, sessions, clean_for })
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_outcome_is_counted_for_the_audit_kind_with_its_name() {
        for outcome in RuleOutcome::VARIANTS {
            assert_eq!(to_rule_outcome(outcome.to_string().parse().unwrap()), Some(*outcome));
        }
    }
}
