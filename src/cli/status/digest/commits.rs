//! Credits each commit to at most one session, on the evidence of its transcripts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::act::git;
use crate::agents::{self, CommitCall, CommitEvidence, GitCommit};
use crate::derive::WorkSource;
use crate::facts::Time;
use crate::os::file::open_regular;
use crate::os::to_timeout;
use crate::rules::Rules;

/// The evidence that one session created a commit.
pub struct CommitClaim {
    hash: String,
    /// The abbreviated hash and the masked subject.
    summary: String,
    evidence: CommitEvidence,
    /// The id and start time of the tool call. Sessions that share a conversation claim a commit by the same call.
    call: (String, Option<Time>),
}

/// Returns a claim for each commit since `started_at` that a tool call in `transcripts` created, newest first.
pub fn find_claims(rules: &Rules, source: &WorkSource, started_at: Time, transcripts: &[PathBuf]) -> Vec<CommitClaim> {
    let client = rules.agents.get(&source.agent).and_then(agents::find_client);
    let (Some(client), Some(directory)) = (client, &source.cwd) else { return Vec::new() };
    let commits = git::list_commits(Path::new(directory), started_at, to_timeout(rules.handoff.git_timeout));
    if commits.is_empty() {
        return Vec::new();
    }
    let read_calls = |path: &PathBuf| agents::read_commit_calls(&*client, open_regular(path).ok()?).ok();
    let calls: Vec<CommitCall> = transcripts.iter().filter_map(read_calls).flatten().collect();
    let find_claim = |commit: GitCommit| {
        let matching_calls = calls.iter().filter_map(|call| Some((call.find_evidence(&commit)?, call)));
        let (evidence, call) = matching_calls.max_by_key(|(evidence, _)| *evidence)?;
        let summary = format!("{} {}", commit.abbreviated_hash, rules.secrets.mask_text(&commit.subject));
        Some(CommitClaim { hash: commit.hash, summary, evidence, call: (call.id.clone(), call.started_at) })
    };
    commits.into_iter().filter_map(find_claim).collect()
}

/// Returns the summaries of the commits credited to each session, in the order of `claims_by_session`.
///
/// The strongest evidence wins. If different calls have equally strong evidence, no session is credited. If sessions
/// share the call, the first of them is.
pub fn resolve_claims(claims_by_session: &[Vec<CommitClaim>]) -> Vec<Vec<String>> {
    let mut claims_by_hash = HashMap::<&str, Vec<&CommitClaim>>::new();
    for claim in claims_by_session.iter().flatten() {
        claims_by_hash.entry(&claim.hash).or_default().push(claim);
    }
    let is_credited = |claim: &&CommitClaim| {
        let competing_claims = claims_by_hash[claim.hash.as_str()].iter();
        let mut strong_claims = competing_claims.filter(|other| other.evidence >= claim.evidence);
        strong_claims.next().is_some_and(|first| std::ptr::eq(*first, *claim))
            && strong_claims.all(|other| other.evidence == claim.evidence && other.call == claim.call)
    };
    let list_credited = |claims: &Vec<CommitClaim>| {
        claims.iter().filter(is_credited).map(|claim| claim.summary.clone()).collect::<Vec<_>>()
    };
    claims_by_session.iter().map(list_credited).collect()
}

#[cfg(test)]
mod tests {
    use CommitEvidence::{Subject, SummaryLine};

    use super::*;

    /// Returns how often each session is credited with one commit, given its evidence and call id.
    fn count_credits(claims: [(CommitEvidence, &str); 2]) -> Vec<usize> {
        let claims_by_session = claims.map(|(evidence, call_id)| {
            vec![CommitClaim {
                hash: "1a2b".into(),
                summary: "1a2b Fix".into(),
                evidence,
                call: (call_id.into(), None),
            }]
        });
        resolve_claims(&claims_by_session).iter().map(Vec::len).collect()
    }

    #[test]
    fn competing_claims_credit_at_most_one_session() {
        assert_eq!(count_credits([(Subject, "a"), (SummaryLine, "b")]), [0, 1]);
        assert_eq!(count_credits([(Subject, "a"), (Subject, "b")]), [0, 0]);
        assert_eq!(count_credits([(SummaryLine, "a"), (SummaryLine, "a")]), [1, 0]);
    }
}
