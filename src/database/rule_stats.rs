//! The statistics of each rule. They are updated with each audit row, so that reading them never scans the audit log.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Database, JsonTable, table};
use crate::audit::{AuditRow, RuleStats, RuleStatsMap};
use crate::facts::RuleId;

const RULE_STATS_TABLE: &str = "rule_stats";

impl Database {
    pub(super) fn update_rule_stats(&self, rows: &[AuditRow]) -> Result<()> {
        let mut stats_by_rule = BTreeMap::<RuleId, RuleStats>::new();
        for (rule, row) in rows.iter().filter_map(|row| Some((row.rule.as_ref()?, row))) {
            if !stats_by_rule.contains_key(rule) {
                stats_by_rule.insert(
                    rule.clone(),
                    table::read_value(&self.connection, RULE_STATS_TABLE, rule)?.unwrap_or_default(),
                );
            }
            stats_by_rule.entry(rule.clone()).or_default().add_row(row);
        }
        for (rule, stats) in &stats_by_rule {
            table::write_value(&self.connection, RULE_STATS_TABLE, rule, stats)?;
        }
        Ok(())
    }

    pub fn load_rule_stats(&self) -> Result<RuleStatsMap> {
        JsonTable::default().load(&self.connection, RULE_STATS_TABLE).map(RuleStatsMap)
    }
}
