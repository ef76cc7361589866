//! Summarizes the state of one session's work from its transcripts.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::commits::{self, CommitClaim};
use crate::act::flush;
use crate::agents::{self, ErrorClassification, SessionEvidence, TranscriptTail, TurnStatus};
use crate::decide::{WorkStatus, assess_work};
use crate::derive::WorkSource;
use crate::engine::SessionState;
use crate::facts::{AgentState, EndedBy, ErrorClass, Fact, Facts, Time, TimeSchema};
use crate::os::file::open_regular;
use crate::rules::Rules;

#[derive(Serialize, JsonSchema)]
pub struct WorkSummary {
    pub session: String,
    pub standing: WorkStatus,
    /// The reason why the work is unfinished. Absent while the agent is working.
    pub cause: Option<String>,
    #[schemars(with = "Option<TimeSchema>")]
    pub since: Option<Time>,
    pub last_words: Option<String>,
    /// The goal, if one is set and not yet met.
    pub goal: Option<String>,
    pub open_tasks: Vec<String>,
    /// The commits that the session's tool calls created, newest first.
    pub commits: Vec<String>,
    /// The cost in dollars, over all generations of the session.
    pub cost: Option<f64>,
    #[serde(skip)]
    pub needs_user: bool,
    #[serde(skip)]
    pub commit_claims: Vec<CommitClaim>,
}

/// A session that the digest reports on.
pub struct WorkSubject<'a> {
    pub name: String,
    pub source: WorkSource,
    /// The engine's state and the current facts, or `None` if the session has closed.
    pub current: Option<(&'a SessionState, &'a Facts)>,
}

impl WorkSummary {
    /// Returns `None` if the session had no work, or has exited without a transcript of it.
    pub fn read_transcripts(rules: &Rules, subject: &WorkSubject, now: Time) -> Option<WorkSummary> {
        let source = &subject.source;
        let agent = rules.agents.get(&source.agent);
        let transcript = source.transcript.as_deref();
        let summary = flush::read_masked_summary(rules, &source.agent, transcript, source.inherits.as_deref())
            .unwrap_or_default();
        let tail = agent
            .zip(transcript)
            .and_then(|(agent, path)| agents::read_tail(agent, &mut open_regular(path).ok()?).ok())
            .filter(|tail| tail.turn.is_some());

        let mut facts = collect_facts(rules, subject, tail.as_ref(), now)?;
        // The tail of a long transcript may not reach back to the task list or the goal.
        facts.set_if_unknown(Fact::TasksOpen, summary.tasks.len() as f64);
        facts.set(Fact::GoalOpen, facts.has_value(Fact::GoalOpen, true) || summary.goal.is_some());
        let assessment = assess_work(rules, subject.current.map(|(session, _)| session), &facts);
        let has_work = summary.started_at.is_some() || facts[Fact::RepliedAt].is_known();
        if !has_work
            && (assessment.status == WorkStatus::Finished || facts.has_value(Fact::State, AgentState::Starting))
        {
            return None;
        }

        let state_since = facts[Fact::StateFor].as_duration().map(|duration| now - duration);
        let turn_moved_at =
            tail.and_then(|tail| tail.progressed_at).filter(|_| assessment.status != WorkStatus::Working);
        let transcripts: Vec<PathBuf> = summary.transcript_paths.iter().map(PathBuf::from).collect();
        let commit_claims = summary.started_at.map(|start| commits::find_claims(rules, source, start, &transcripts));
        Some(WorkSummary {
            session: subject.name.clone(),
            standing: assessment.status,
            cause: assessment.cause,
            since: turn_moved_at.or(state_since),
            last_words: summary.last_reply,
            goal: summary.goal,
            open_tasks: summary.tasks,
            commits: Vec::new(),
            cost: source.cost,
            needs_user: assessment.needs_user,
            commit_claims: commit_claims.unwrap_or_default(),
        })
    }
}

/// Returns the facts about the session's last turn: the current ones while its agent runs, or else its transcript's.
fn collect_facts(rules: &Rules, subject: &WorkSubject, tail: Option<&TranscriptTail>, now: Time) -> Option<Facts> {
    let Some((_, current_facts)) = subject.current else {
        return Some(read_exited_facts(rules, subject, tail?, now));
    };
    let has_exited = current_facts.has_value(Fact::State, AgentState::Exited);
    let Some(tail) = tail else {
        return (!has_exited || current_facts.has_value(Fact::DiedAtWork, true)).then(|| current_facts.clone());
    };
    // The current facts ignore a turn from before the process resumed the conversation.
    let has_had_no_turn = current_facts.has_value(Fact::State, AgentState::Idle)
        && current_facts.has_value(Fact::EndedBy, EndedBy::Nobody)
        && current_facts.has_value(Fact::ErrorClass, ErrorClass::None);
    let replaced_facts: &[Fact] = if has_exited {
        &[
            Fact::EndedBy,
            Fact::ErrorClass,
            Fact::AsksUser,
            Fact::Question,
            Fact::LastReply,
            Fact::TasksOpen,
            Fact::GoalOpen,
            Fact::PrintedCall,
            Fact::WrappedUp,
            Fact::UntilResult,
            Fact::Conversation,
        ]
    } else if has_had_no_turn {
        &[Fact::EndedBy, Fact::ErrorClass]
    } else {
        return Some(current_facts.clone());
    };
    let recorded_facts = read_exited_facts(rules, subject, tail, now);
    let mut facts = current_facts.clone();
    for fact in replaced_facts {
        facts.set(*fact, recorded_facts[*fact].clone());
    }
    facts.set_if_unknown(Fact::DiedAtWork, recorded_facts[Fact::DiedAtWork].clone());
    Some(facts)
}

/// Returns the facts of an agent that exited where `tail` ends.
fn read_exited_facts(rules: &Rules, subject: &WorkSubject, tail: &TranscriptTail, now: Time) -> Facts {
    let source = &subject.source;
    let evidence = SessionEvidence { tail: Some(tail), now: Some(now), ..SessionEvidence::default() };
    let reading = agents::evaluate_evidence(rules, &source.agent, evidence, &mut ErrorClassification::default());
    let ended_by = source.last_turn.find_ended_by(&reading.activity.unwrap_or_default(), &rules.settings);
    let mut facts = reading.facts;
    facts.set(Fact::Name, subject.name.as_str());
    facts.set(Fact::Agent, source.agent.as_str());
    facts.set(Fact::Cwd, source.cwd.as_deref());
    facts.set(Fact::Cost, source.cost);
    facts.set(Fact::Conversation, source.transcript.as_deref().and_then(|path| path.file_stem()?.to_str()));
    facts.set(Fact::State, AgentState::Exited);
    facts.set(Fact::DiedAtWork, tail.turn == Some(TurnStatus::Open) && ended_by.is_none());
    facts.set(Fact::EndedBy, ended_by.or(tail.get_ended_by()));
    source.last_turn.fill_facts(&mut facts);
    facts
}
