//! Changes the stage of rules by editing the user's rule files.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::instance::Driver;
use super::loaded_rules::{MAX_FILE_BYTES, read_user_files};
use super::paths::Paths;
use crate::audit::{AuditKind, AuditRow, RuleStatsMap, StageChangeRequest};
use crate::expr::suggest_name;
use crate::facts::RuleId;

use crate::os::file;
use crate::rules::{Rules, Stage, stage_editor};

/// The file that receives a stage when none of the user's files mentions the rule.
const STAGES_FILE_NAME: &str = "stages.toml";

/// Applies `request`, and passes the audit rows to `print_rows` before it stores them, because storing may fail.
pub fn change_stages(
    paths: &Paths,
    rules: &Rules,
    rule_stats: &RuleStatsMap,
    request: &StageChangeRequest,
    print_rows: impl FnOnce(&[AuditRow]) -> Result<()>,
) -> Result<()> {
    if let Some(id) = request.rule.as_ref().filter(|id| !rules.rules.contains_key(*id)) {
        let hint = suggest_name(id, rules.rules.keys().map(RuleId::as_str));
        bail!("there is no rule `{id}`; {}", hint.as_deref().unwrap_or("`genesis rollout` lists them"));
    }
    // The database is opened first: a promotion that cannot be audited is not made, but a demotion is.
    let driver = if request.is_promotion { Ok(Driver::open(paths)?) } else { Driver::open(paths) };
    let kind = if request.is_promotion { AuditKind::Promoted } else { AuditKind::Demoted };
    let mut rows = Vec::new();
    for (id, rule) in
        rules.rules.iter().filter(|(id, _)| request.rule.as_ref().is_none_or(|requested_id| requested_id == *id))
    {
        let stage = rule.stage;
        let now = paths.system.clock.now();
        let readiness = rule_stats.assess_readiness(rules, id, now);
        let Some(target_stage) = request.find_target_stage(rules, rule, readiness.as_ref()) else {
            let to = request.target_stage.map(|to| format!(" to {to}")).unwrap_or_default();
            ensure!(request.rule.is_none(), "{id} is at the stage {stage}, so it cannot be {kind}{to}");
            continue;
        };
        let file = write_stage(paths, id, target_stage)?;
        let unmet_criteria = readiness.filter(|readiness| request.is_promotion && !readiness.earned);
        let unmet_criteria = unmet_criteria
            .map(|readiness| format!(" It has not met the criteria: {}.", readiness.format_evidence(rules)))
            .unwrap_or_default();
        let canary_note =
            if target_stage == Stage::Canary { " It acts only where the `[let]` named `canary` holds." } else { "" };
        let detail =
            format!("{id} went from {stage} to {target_stage}, in {}.{canary_note}{unmet_criteria}", file.display());
        rows.push(AuditRow { rule: Some(id.clone()), ..AuditRow::new(now, kind, detail) });
    }
    print_rows(&rows)?;
    driver
        .and_then(|driver| driver.append_audit_rows(rows))
        .context("the stage was changed, but the audit row cannot be written")
}

/// Writes `stage` to the last user file that sets the stage of rule `id`, or else that mentions the rule. Returns its
/// path.
fn write_stage(paths: &Paths, id: &str, stage: Stage) -> Result<PathBuf> {
    let files = read_user_files(paths).ok().context("the rule files became unreadable after they were loaded")?;
    let mentions: Vec<_> =
        files.iter().filter_map(|file| Some((stage_editor::find_stage_override(&file.text, id)?, file))).collect();
    let path = match mentions.iter().max_by_key(|(sets_stage, _)| *sets_stage) {
        Some((_, file)) => PathBuf::from(&*file.name),
        None if paths.rules.is_file() => paths.rules.clone(),
        None => paths.rules.join(STAGES_FILE_NAME),
    };
    // The built-in stage is never copied, so that a later release can still change it.
    let is_built_in_stage = Rules::load_built_in().rules.get(id).is_some_and(|rule| rule.stage == stage);
    let needs_key = !is_built_in_stage || mentions.iter().filter(|(sets_stage, _)| *sets_stage).count() > 1;
    let text = if path.exists() { file::read_text(&path, MAX_FILE_BYTES)? } else { String::new() };
    let edited = stage_editor::set_rule_stage(&text, id, needs_key.then_some(stage))
        .with_context(|| format!("{} cannot be edited", path.display()))?;
    file::edit_user_file(&path, Some(&edited)).with_context(|| format!("{} cannot be written", path.display()))?;
    Ok(path)
}
