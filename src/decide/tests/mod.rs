//! Tests `decide` on a virtual clock, with synthetic observations and step outcomes.

mod blockers;
mod commands;
mod counts;
mod deadlines;
mod denials;
mod effects;
mod episodes;
mod fleet;
mod fleet_rules;
mod generators;
mod interrupts;
mod invariants;
mod jobs;
mod policy;
mod routing;
mod stalls;
mod tracking;
mod vetoed_escalations;

use std::collections::{BTreeMap, BTreeSet};

use super::decide;
use crate::audit::{AuditKind, AuditRow, HistoryEntry};
use crate::engine::{Decision, DecisionInput, DecisionTrigger, EngineState, EpisodeState};
use crate::facts::{
    AgentState, ClosedSession, ErrorClass, Fact, FactValue, FleetSnapshot, HookEvent, HookReport, InputBox, JobId,
    Observation, ProcessId, SessionKey, SignedDuration, Time,
};
use crate::rules::{ActionKind, RuleFile, Rules, ValidationLevel};
use crate::step::{
    ConversationChange, FailureCode, FirstPrompt, HookReply, RespawnOperation, RespawnResult, StepEffect, StepFailure,
    StepOperation, StepOutcome, StepPhase, StepRequest,
};

const BASE_RULES: &str = r#"
let = { canary = 'session.managed', cools_provider = 'error.class == "usage_limit"' }
settings = { max_gap = "15m", result_within = "10m", held_too_long = "30m", forget_after = "1h" }
action.note = { kind = "run", command = ["note"] }
action.force = { kind = "respawn" }
veto.hands-off = { when = 'session.attended', blocks = ["respawn", "reap"], except = ["force"] }
[veto.cooling]
when = 'provider.cooling'
blocks = ["respawn"]
[rule.fix]
when = 'error.class == "other"'
do = ["respawn-fresh"]
stage = "live"
"#;
const MINUTE: i64 = 60;
const STARTED: &str = "detected confirmed >prepare";
const BLOCKED: &str = "detected confirmed parked";

/// Loads `BASE_RULES` with `overrides`, which continue after the heading `[rule.fix]`. Built-in entries are retained
/// only if they are named.
fn load_rules(overrides: &str) -> Rules {
    let files = [RuleFile::new("base", BASE_RULES), RuleFile::new("test", &format!("[rule.fix]\n{overrides}"))];
    let mut rules = Rules::load(&files, ValidationLevel::Quick).unwrap();
    let is_named = |table: &str, id: &str| files.iter().any(|file| file.text.contains(&format!("{table}.{id}")));
    rules.rules.retain(|id, _| is_named("rule", id));
    rules.vetoes.retain(|id, _| is_named("veto", id));
    rules.limits.retain(|id, _| is_named("limit", id));
    rules
}

/// Each decision returns a trace: the kinds of its audit rows, then the phases of its requests, such as
/// `confirmed >prepare`.
struct EngineFixture {
    rules: Rules,
    state: EngineState,
    now: Time,
    agents: BTreeMap<SessionKey, Observation>,
    unobserved: BTreeSet<SessionKey>,
    /// The input of the next decision, except for its observations.
    input: DecisionInput,
    /// The epoch of the next observation, if it is outdated.
    stale_epoch: Option<u64>,
    /// The requests that have no outcome yet, oldest first.
    requests: Vec<StepRequest>,
    rows: Vec<AuditRow>,
    entries: BTreeMap<JobId, HistoryEntry>,
    last_decision: Decision,
    last_pid: u32,
}

impl EngineFixture {
    /// Two healthy, idle sessions of one account: `a` and `b`.
    fn with_healthy_sessions(overrides: &str) -> EngineFixture {
        let mut fixture = EngineFixture {
            rules: load_rules(overrides),
            state: EngineState::default(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            agents: BTreeMap::new(),
            unobserved: BTreeSet::new(),
            input: DecisionInput::default(),
            stale_epoch: None,
            requests: Vec::new(),
            rows: Vec::new(),
            entries: BTreeMap::new(),
            last_decision: Decision::default(),
            last_pid: 100,
        };
        for key in ["a", "b"] {
            fixture.add_session(key).set_fact(key, Fact::Account, "team").set_fact(key, Fact::Input, InputBox::Empty);
        }
        fixture
    }

    /// The rule `fix` matches `a`.
    fn new(overrides: &str) -> EngineFixture {
        let mut fixture = EngineFixture::with_healthy_sessions(overrides);
        fixture.set_error("a");
        fixture
    }

    /// The job of `fix` is blocked on `a`.
    fn with_blocked_job(overrides: &str) -> EngineFixture {
        let mut fixture = EngineFixture::new(overrides);
        assert_eq!(fixture.set_fact("a", Fact::Attended, true).run_pass(), BLOCKED);
        fixture
    }

    /// The first level of `fix` has been performed on `a`.
    fn with_completed_step(overrides: &str) -> EngineFixture {
        let mut fixture = EngineFixture::new(overrides);
        fixture.run_pass();
        assert!(fixture.perform_all_steps().ends_with("acted"));
        fixture
    }

    /// Adds a healthy, idle session.
    fn add_session(&mut self, key: &str) -> &mut EngineFixture {
        self.get_agent_mut(key).identity.key = key.into();
        self.set_fact(key, Fact::Attended, false).set_fact(key, Fact::Managed, true).restart_agent(key, true)
    }

    fn get_agent_mut(&mut self, key: &str) -> &mut Observation {
        self.agents.entry(key.into()).or_default()
    }

    fn set_fact(&mut self, key: &str, fact: Fact, value: impl Into<FactValue>) -> &mut EngineFixture {
        self.get_agent_mut(key).facts.set(fact, value);
        self
    }

    fn set_error(&mut self, key: &str) -> &mut EngineFixture {
        self.set_fact(key, Fact::ErrorClass, ErrorClass::Other)
    }

    fn clear_error(&mut self, key: &str) -> &mut EngineFixture {
        self.set_fact(key, Fact::ErrorClass, ErrorClass::None).set_fact(key, Fact::ErrorSignature, "")
    }

    fn add_reply(&mut self, key: &str) -> &mut EngineFixture {
        let now = self.advance_clock(1).now;
        self.clear_error(key).set_fact(key, Fact::RepliedAt, now)
    }

    fn start_conversation(&mut self, key: &str) -> &mut EngineFixture {
        self.last_pid += 1;
        self.set_fact(key, Fact::Conversation, format!("c{}", self.last_pid)).set_fact(
            key,
            Fact::RepliedAt,
            FactValue::Unknown,
        )
    }

    fn restart_agent(&mut self, key: &str, is_fresh: bool) -> &mut EngineFixture {
        self.last_pid += 1;
        self.get_agent_mut(key).identity.process = ProcessId { pid: self.last_pid, start_time: 1 };
        self.clear_error(key).set_fact(key, Fact::State, AgentState::Idle);
        if is_fresh { self.start_conversation(key) } else { self }
    }

    fn close_session(&mut self, key: &str, is_unclean: bool) -> &mut EngineFixture {
        self.unobserved.insert(key.into());
        self.input.snapshot.closed_sessions.push(ClosedSession { key: key.into(), is_unclean });
        self
    }

    fn advance_clock(&mut self, seconds: i64) -> &mut EngineFixture {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    /// Runs `decide`, and round-trips the state through JSON as the database does.
    fn run_decision(&mut self, trigger: DecisionTrigger) -> String {
        let mut snapshot = self.input.snapshot.clone();
        snapshot.observations = self
            .agents
            .values()
            .filter(|observation| !self.unobserved.contains(&observation.identity.key))
            .cloned()
            .collect();
        let input = DecisionInput {
            snapshot: if self.input.hook_report.is_some() { FleetSnapshot::default() } else { snapshot },
            epoch: self.stale_epoch.take().unwrap_or(self.state.fleet.epoch),
            runner: ProcessId { pid: 1, start_time: 1 },
            abandoned_jobs: self.input.abandoned_jobs.clone(),
            rules_error: self.input.rules_error.clone(),
            busy_worker_count: self.requests.len(),
            is_inside_agent: self.input.hook_report.is_some(),
            hook_report: self.input.hook_report.clone(),
            ..DecisionInput::default()
        };
        self.last_decision = decide(&self.rules, input, &mut self.state, &trigger, self.now);
        let stored = serde_json::to_string(&(&self.state.fleet, &self.state.sessions)).unwrap();
        let (fleet, sessions) = serde_json::from_str(&stored).unwrap();
        assert_eq!(EngineState { fleet, sessions }, self.state);

        let Decision { audit_rows, step_requests, history_entries, .. } = &self.last_decision;
        self.input.abandoned_jobs.retain(|job| step_requests.iter().all(|request| request.job_id != *job));
        self.rows.extend(audit_rows.iter().cloned());
        self.requests.extend(step_requests.iter().cloned());
        self.entries.extend(history_entries.iter().map(|entry| (entry.job, entry.clone())));
        let phases = step_requests.iter().map(|request| format!(">{:?}", request.get_phase()).to_lowercase());
        join_trace(audit_rows.iter().map(|row| row.kind.to_string()).chain(phases))
    }

    fn run_pass(&mut self) -> String {
        self.run_decision(DecisionTrigger::TICK)
    }

    /// Runs one pass per minute for `minutes`.
    fn run_minutes(&mut self, minutes: usize) -> String {
        join_trace((0..minutes).map(|_| self.advance_clock(MINUTE).run_pass()))
    }

    /// Returns the operation of the oldest request, which must be a respawn.
    fn get_requested_respawn(&self) -> &RespawnOperation {
        match &self.requests[0].operation {
            StepOperation::Respawn(respawn) => respawn,
            other => panic!("expected a respawn, found {other:?}"),
        }
    }

    /// Completes the oldest request with `outcome`.
    fn complete_request(&mut self, outcome: StepOutcome) -> String {
        let request = self.requests.remove(0);
        self.run_decision(DecisionTrigger::Outcome { session: request.target.key, job: request.job_id, outcome })
    }

    /// Performs the oldest request. A respawn clears the error.
    fn perform_next_step(&mut self) -> String {
        let request = self.requests[0].clone();
        let key = &request.target.key;
        let build_reply = |ends_turn| StepEffect::Reply {
            reply: HookReply { text: request.job_id.to_string(), ends_turn },
            handoff: None,
        };
        let effect = match &request.operation {
            _ if request.get_phase() == StepPhase::Prepare => {
                StepEffect::Prepared { handoff: "handoff.md".into(), must_type_handoff: false }
            }
            StepOperation::Flush | StepOperation::Heartbeat(_) => StepEffect::HandoffWritten("handoff.md".into()),
            StepOperation::Respawn(respawn) => {
                let is_new = request.action != "respawn-resume" || !respawn.is_resumable;
                let is_restarted = request.action != "respawn-fresh";
                if is_restarted {
                    self.restart_agent(key, is_new);
                } else {
                    self.clear_error(key).start_conversation(key);
                }
                StepEffect::Respawned(RespawnResult {
                    conversation: if is_new {
                        ConversationChange::New { open_task_ids: Vec::new() }
                    } else {
                        ConversationChange::Unchanged
                    },
                    is_restarted,
                    has_prompted: respawn.first_prompt == FirstPrompt::Continue,
                    ..RespawnResult::default()
                })
            }
            StepOperation::Reap(_) => {
                self.clear_error(key).set_fact(key, Fact::State, AgentState::Exited);
                StepEffect::None
            }
            StepOperation::Inject(_) => build_reply(false),
            StepOperation::EndTurnByHook { .. } => build_reply(true),
            StepOperation::Interrupt | StepOperation::EndTurnByKey => {
                StepEffect::Interrupted { returned_prompt_hash: None, ends_level: false }
            }
            _ => StepEffect::None,
        };
        self.complete_request(StepOutcome::from_effect(effect, ""))
    }

    /// Performs requests until none is left.
    fn perform_all_steps(&mut self) -> String {
        join_trace(std::iter::from_fn(|| (!self.requests.is_empty()).then(|| self.perform_next_step())))
    }

    /// Simulates SIGKILL of the process that runs the requests.
    fn kill_runner(&mut self) -> &mut EngineFixture {
        self.input.abandoned_jobs.extend(self.requests.drain(..).map(|request| request.job_id));
        self
    }

    /// Runs the decision of a hook call of the session `key`.
    fn run_hook_call(&mut self, key: &str, event: HookEvent) -> String {
        let Observation { identity, facts, .. } = self.get_agent_mut(key).clone();
        let mut report = HookReport { caller: identity.process, identity, ..HookReport::default() };
        report.facts.set(Fact::Conversation, facts[Fact::Conversation].clone());
        report.facts.set(Fact::EventName, event);
        self.input.hook_report = Some(report);
        let trace = self.run_decision(DecisionTrigger::Hook { is_late: false });
        self.input.hook_report = None;
        trace
    }

    fn run_manual_action(&mut self, key: &str, action: &str, can_wait: bool) -> String {
        self.run_decision(DecisionTrigger::Do { session: key.into(), action: action.into(), can_wait })
    }

    fn pause_session(&mut self, key: &str) -> String {
        self.set_fact(key, Fact::Paused, true)
            .run_decision(DecisionTrigger::Pause { session: Some(key.into()), until: None })
    }

    fn resume_session(&mut self, key: &str) -> String {
        self.set_fact(key, Fact::Paused, false).run_decision(DecisionTrigger::Resume { session: Some(key.into()) })
    }

    /// Returns the value of `fact` that the latest decision derived for session `key`.
    fn get_derived_fact(&self, key: &str, fact: Fact) -> FactValue {
        self.last_decision.observed_sessions.iter().find(|(observed_key, _)| observed_key == key).unwrap().1[fact]
            .clone()
    }

    fn get_episode_state(&self) -> Option<EpisodeState> {
        self.state.sessions["a"].episodes.get("fix").map(|episode| episode.state)
    }

    fn get_last_detail(&self, kind: AuditKind) -> &str {
        &self.rows.iter().rfind(|row| row.kind == kind).unwrap().detail
    }
}

fn join_trace(tokens: impl Iterator<Item = String>) -> String {
    tokens.filter(|token| !token.is_empty()).collect::<Vec<_>>().join(" ")
}

fn build_failure(cause: &str) -> StepOutcome {
    StepOutcome::Failed(StepFailure::new(FailureCode::IoError, cause))
}
