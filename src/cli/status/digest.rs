//! `genesis status --since`: summarizes the events of a period.

mod commits;
mod render;
mod work;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use work::{WorkSubject, WorkSummary};

use super::source::StatusSource;
use crate::agents;
use crate::audit::{AuditKind, AuditRow};
use crate::database::{AuditFilter, ContextSample};
use crate::derive::ReplacedConversation;
use crate::facts::{Fact, RuleId, SignedDuration, Time, TimeSchema};
use crate::os;
use crate::rules::Rules;

#[derive(Serialize, JsonSchema)]
pub struct StatusDigest {
    #[schemars(with = "TimeSchema")]
    since: Time,
    #[schemars(with = "TimeSchema")]
    now: Time,
    /// The state of each session's work, most severe first.
    work: Vec<WorkSummary>,
    /// The sessions whose work will not continue without the user, including those that have ended.
    needs_person: Vec<AttentionItem>,
    /// The escalations, including those of sessions that have since recovered or closed.
    escalated: Vec<AuditTally>,
    /// The audit log's `recovered` rows.
    recovered: Vec<AuditRow>,
    /// The `resolved` rows of nudges about unfinished work that the model answered without a tool call.
    in_vain: Vec<AuditRow>,
    dry_run: Vec<AuditTally>,
    /// The fresh respawns and the rewinds.
    respawns: Vec<RespawnSummary>,
    context: Vec<ContextHistory>,
    faults: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct AttentionItem {
    session: String,
    doings: Vec<String>,
}

/// The number of audit rows with the same session, rule and action, and the latest of them.
#[derive(Serialize, JsonSchema)]
struct AuditTally {
    count: usize,
    latest: AuditRow,
    /// Whether the rule reports success. The work section already shows that.
    #[serde(skip)]
    is_good_news: bool,
}

#[derive(Serialize, JsonSchema)]
struct RespawnSummary {
    #[schemars(with = "TimeSchema")]
    at: Time,
    session: Option<String>,
    rule: Option<RuleId>,
    #[serde(serialize_with = "crate::facts::stored_path::serialize_lossy")]
    handoff: Option<PathBuf>,
    /// A shell command that opens the old conversation, if its id is known.
    reopen: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct ContextHistory {
    session: String,
    /// Oldest first. The first may be from before `since`.
    samples: Vec<ContextSample>,
}

impl StatusDigest {
    pub fn new(
        StatusSource { database, loaded_rules, status, engine_state: state }: &StatusSource,
        period: SignedDuration,
    ) -> Result<StatusDigest> {
        let now = status.now;
        let since = status.now.checked_sub(period).unwrap_or_default();
        let query_rows = |kind| -> Result<Vec<AuditRow>> {
            let mut rows = Vec::new();
            database.for_each_audit_row(
                &AuditFilter { since: Some(since), kind: Some(kind), ..AuditFilter::default() },
                |record| {
                    rows.push(record.row);
                    Ok(())
                },
            )?;
            Ok(rows)
        };
        let summarize_respawn = |row: AuditRow| {
            let replaced = row.replaced?;
            let reopen_command = build_reopen_command(&loaded_rules.rules, &replaced);
            Some(RespawnSummary {
                at: row.ts,
                session: row.session,
                rule: row.rule,
                handoff: replaced.handoff,
                reopen: reopen_command,
            })
        };
        let mut context = Vec::new();
        for session in &status.sessions {
            let mut samples = database.list_samples(&session.key, since)?;
            let used = session.facts[Fact::ContextUsed].as_number();
            samples.extend(used.map(|used| ContextSample { at: now, used: used.round() as u8 }));
            samples.dedup_by_key(|sample| sample.used);
            if !samples.is_empty() {
                context.push(ContextHistory { session: session.name.clone(), samples });
            }
        }
        let rules = &loaded_rules.rules;
        let mut subjects = Vec::new();
        for session_status in &status.sessions {
            if let Some(session) = state.sessions.get(&session_status.key) {
                let name = session_status.name.clone();
                let current = Some((session, &session_status.facts));
                subjects.push(WorkSubject { name, source: session.tracked.build_work_source(now), current });
            }
        }
        // A conversation that was resumed is reported once, under its latest session.
        let mut transcripts: HashSet<_> = subjects.iter().map(|subject| subject.source.transcript.clone()).collect();
        for row in query_rows(AuditKind::Ended)?.into_iter().rev() {
            if let (Some(name), Some(source)) = (row.session, row.work)
                && transcripts.insert(source.transcript.clone())
            {
                subjects.push(WorkSubject { name, source: *source, current: None });
            }
        }
        let work = read_work(rules, subjects, now);

        let mut attention_items = Vec::new();
        for session in status.sessions.iter().filter(|session| session.needs_person) {
            attention_items.push(AttentionItem { session: session.name.clone(), doings: session.doings.clone() });
        }
        for entry in work.iter().filter(|entry| entry.needs_user) {
            if attention_items.iter().all(|item| item.session != entry.session) {
                let activity = entry.cause.iter().map(|cause| format!("stopped: {cause}")).collect();
                attention_items.push(AttentionItem { session: entry.session.clone(), doings: activity });
            }
        }
        Ok(StatusDigest {
            since,
            now,
            needs_person: attention_items,
            escalated: aggregate_rows(rules, query_rows(AuditKind::Escalated)?),
            recovered: query_rows(AuditKind::Recovered)?,
            in_vain: query_rows(AuditKind::Resolved)?.into_iter().filter(|row| row.is_reply_only).collect(),
            work,
            dry_run: aggregate_rows(rules, query_rows(AuditKind::DryRun)?),
            respawns: query_rows(AuditKind::Acted)?.into_iter().filter_map(summarize_respawn).collect(),
            context,
            faults: status.faults.clone(),
            notes: status.notes.clone(),
        })
    }
}

/// Returns the work of each of `subjects` with its commits, ordered by standing.
fn read_work(rules: &Rules, subjects: Vec<WorkSubject>, now: Time) -> Vec<WorkSummary> {
    let mut work = os::filter_map_parallel(subjects, |subject| WorkSummary::read_transcripts(rules, &subject, now));
    let claims: Vec<_> = work.iter_mut().map(|entry| std::mem::take(&mut entry.commit_claims)).collect();
    for (entry, commits) in work.iter_mut().zip(commits::resolve_claims(&claims)) {
        entry.commits = commits;
    }
    work.sort_by_key(|entry| entry.standing);
    work
}

/// Groups `rows` by session, rule and action. The groups are sorted by the time of their latest row.
fn aggregate_rows(rules: &Rules, rows: Vec<AuditRow>) -> Vec<AuditTally> {
    let mut tallies = IndexMap::<_, AuditTally>::new();
    for latest in rows {
        let key = (latest.session.clone(), latest.rule.clone(), latest.action.clone());
        let count = tallies.get(&key).map_or(0, |tally| tally.count) + 1;
        let is_good_news =
            latest.rule.as_ref().and_then(|id| rules.rules.get(id)).is_some_and(|rule| rule.reports_success);
        tallies.insert(key, AuditTally { count, latest, is_good_news });
    }
    tallies.sort_by(|_, a, _, b| a.latest.ts.cmp(&b.latest.ts));
    tallies.into_values().collect()
}

fn build_reopen_command(rules: &Rules, replaced: &ReplacedConversation) -> Option<String> {
    agents::format_resume_command(
        rules.agents.get(&replaced.agent)?,
        replaced.conversation.as_deref()?,
        replaced.cwd.as_deref(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reopen_command_is_client_specific_and_shell_quoted() {
        let rules = Rules::load_built_in();
        let build_command = |agent: &str, id: &str| {
            let cwd = Some("/my $(app)".into());
            build_reopen_command(
                &rules,
                &ReplacedConversation { agent: agent.into(), conversation: Some(id.into()), cwd, handoff: None },
            )
        };
        assert_eq!(build_command("claude", "a;b").unwrap(), "cd '/my $(app)' && claude --resume 'a;b'");
        assert_eq!(build_command("codex", "c1").unwrap(), "cd '/my $(app)' && codex resume c1");
        assert_eq!(build_command("claude", "--yes"), None);
    }
}
