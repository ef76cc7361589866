//! Property tests of the invariants that are true for any rules and events. The checks keep their own state,
//! independent of the engine's.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use strum::VariantArray;

use super::generators::{TRIGGERS, TestCase, TestEvent, WORKER_COUNT, generate_case};
use super::*;
use crate::decide::apply_routine_report;
use crate::derive::FleetFacts;
use crate::facts::{HookEvent, HookReport, RuleId};
use crate::rules::HookTriggers;

const LIMIT_PERIOD_SECONDS: i64 = 10 * MINUTE;

/// A step whose `Perform` phase was requested.
struct RequestedStep {
    session: SessionKey,
    rule: Option<RuleId>,
    kind: ActionKind,
    requested_at: i64,
    opens_episode: bool,
    is_done: bool,
}

struct InvariantChecker {
    fixture: EngineFixture,
    /// The number of respawns that are allowed in `LIMIT_PERIOD_SECONDS`.
    per_session: usize,
    per_fleet: usize,
    /// Monotonic time, which ignores backward clock jumps.
    elapsed_seconds: i64,
    /// By job id and action.
    steps: BTreeMap<(JobId, String), RequestedStep>,
    /// Sessions and rules with a confirmed episode that has had no step.
    confirmed: BTreeSet<(Option<String>, Option<RuleId>)>,
    /// The ids of the jobs whose hook reply was delivered.
    delivered: BTreeSet<String>,
    hook_call_count: u64,
    has_denied: bool,
}

impl InvariantChecker {
    fn apply_event(&mut self, key: &str, event: TestEvent) {
        let fixture = &mut self.fixture;
        fixture.last_decision = Decision::default();
        match event {
            TestEvent::Tick(seconds) => {
                self.elapsed_seconds += seconds.max(0);
                fixture.advance_clock(seconds).run_pass();
                fixture.assert_no_change_before_deadline();
            }
            TestEvent::Complete(_) if fixture.requests.is_empty() => {}
            TestEvent::Complete(outcome) => self.complete_request(outcome),
            TestEvent::Set(fact, value) => {
                fixture.set_fact(key, fact, value);
            }
            TestEvent::Race(facts, value) => {
                let Some(key) = fixture.requests.first().map(|request| request.target.key.clone()) else { return };
                for fact in facts {
                    fixture.set_fact(&key, fact, value.clone());
                }
            }
            TestEvent::Kill => {
                fixture.kill_runner();
            }
            TestEvent::Reply => {
                self.elapsed_seconds += 1;
                fixture.add_reply(key);
            }
            TestEvent::Clear => {
                fixture.start_conversation(key);
            }
            TestEvent::Hide(true) => {
                fixture.unobserved.insert(key.into());
            }
            TestEvent::Hide(false) => fixture.unobserved.clear(),
            TestEvent::Pause => {
                fixture.pause_session(key);
            }
            TestEvent::Resume => {
                fixture.resume_session(key);
            }
            TestEvent::Do(action) => {
                fixture.run_manual_action(key, action, true);
            }
            TestEvent::Hook(event, late) => return self.run_hook(key, event, late),
        }
        self.check_decision();
    }

    /// Simulates a hook call, which performs its own step requests before it returns.
    fn run_hook(&mut self, key: &str, event: HookEvent, is_late: bool) {
        let Observation { identity, facts: observed, .. } = self.fixture.get_agent_mut(key).clone();
        self.hook_call_count += 1;
        let mut report = HookReport {
            caller: identity.process,
            identity,
            call_hash: Some(self.hook_call_count),
            ..HookReport::default()
        };
        for fact in [Fact::Conversation, Fact::Paused, Fact::CanType] {
            report.facts.set(fact, observed[fact].clone());
        }
        report.facts.set(Fact::EventName, event);
        let routine = self.apply_as_routine(&report);

        let pass_requests = std::mem::take(&mut self.fixture.requests);
        self.fixture.input.hook_report = Some(report);
        self.fixture.run_decision(DecisionTrigger::Hook { is_late });
        let denial_count = self.fixture.last_decision.denials.len();
        let is_applied = !self.fixture.last_decision.observed_sessions.is_empty();
        assert_eq!(
            denial_count,
            usize::from(event == HookEvent::BeforeTool && is_applied && !observed.has_value(Fact::Paused, true)),
            "invariant: only a pause lets a call through, whatever the jobs, limits and workers are"
        );
        self.has_denied |= denial_count > 0;
        if let Some(session) = routine {
            let Decision { audit_rows, step_requests, replies, .. } = &self.fixture.last_decision;
            assert!(
                audit_rows.is_empty() && step_requests.is_empty() && replies.is_empty() && denial_count == 0,
                "invariant: a routine hook call produces no row, request, reply or denial"
            );
            assert_eq!(
                format!("{:#?}", self.fixture.state.sessions[key]),
                format!("{session:#?}"),
                "invariant: the fast path and `decide` produce the same state"
            );
        }
        loop {
            for reply in std::mem::take(&mut self.fixture.last_decision.replies) {
                assert!(
                    !is_late && event.can_deliver(reply.ends_turn),
                    "invariant: a reply is delivered only by a response that supports it"
                );
                assert!(reply.ends_turn || self.delivered.insert(reply.text), "invariant: a notice is delivered once");
                assert!(!observed.has_value(Fact::Paused, true), "invariant: no reply is delivered while paused");
            }
            self.check_decision();
            let Some(kind) =
                self.fixture.requests.first().and_then(|request| self.fixture.rules.get_action_kind(&request.action))
            else {
                break;
            };
            assert!(
                !is_late && (kind.is_passive() || kind.is_delivered_by_hook()),
                "invariant: a hook runs only passive steps and hook replies"
            );
            self.complete_request(None);
        }
        self.fixture.input.hook_report = None;
        self.fixture.requests = pass_requests;
    }

    /// Returns the session state after the call, if the hook takes the fast path that skips `decide`.
    fn apply_as_routine(&self, report: &HookReport) -> Option<crate::engine::SessionState> {
        let EngineFixture { rules, state, now, .. } = &self.fixture;
        let mut session = state.sessions.get(&report.identity.key)?.clone();
        let fleet_facts =
            FleetFacts { now: *now, utc_offset: SignedDuration::ZERO, session_count: state.sessions.len() as u32 };
        if !session.tracked.is_known_caller(report.caller, report.facts[Fact::Conversation].as_text()?) {
            return None;
        }
        apply_routine_report(
            &mut session,
            report,
            &HookTriggers::new(rules.rules.values(), &rules.settings),
            fleet_facts,
        )
        .map(|_| session)
    }

    fn check_decision(&mut self) {
        assert!(self.fixture.requests.len() <= WORKER_COUNT, "invariant: no more steps than workers");
        let confirmed = self.fixture.last_decision.audit_rows.iter().filter(|row| row.kind == AuditKind::Confirmed);
        self.confirmed.extend(confirmed.map(|row| (row.session.clone(), row.rule.clone())));
        for request in std::mem::take(&mut self.fixture.last_decision.step_requests) {
            self.check_request(request);
        }
        self.check_limits();
        self.check_withdrawals();
    }

    fn check_withdrawals(&self) {
        let Decision { history_entries, audit_rows, .. } = &self.fixture.last_decision;
        let is_withdrawn = |entry: &&HistoryEntry| entry.steps.iter().any(|step| step.outcome == AuditKind::Withdrawn);
        for entry in history_entries.iter().filter(is_withdrawn) {
            let has_run_command = self
                .steps
                .iter()
                .any(|((id, _), step)| *id == entry.job && step.is_done && step.kind == ActionKind::Run);
            let is_escalated = audit_rows.iter().any(|row| row.kind == AuditKind::Escalated && row.rule == entry.rule);
            let is_replaced = self.fixture.state.iter_jobs().any(|job| job.actions.contains(&"force".to_owned()));
            assert!(
                !has_run_command || is_escalated || is_replaced,
                "invariant: a job that has run a command finishes, is replaced or notifies"
            );
        }
    }

    fn complete_request(&mut self, outcome: Option<StepOutcome>) {
        let phase = self.fixture.requests[0].get_phase();
        let StepRequest { job_id, action, target, .. } = self.fixture.requests[0].clone();
        let id = (job_id, action);
        if outcome == Some(StepOutcome::NotStarted) {
            self.steps.remove(&id);
        }
        if let Some(step) = self.steps.get_mut(&id).filter(|_| outcome.is_none() && phase != StepPhase::Prepare) {
            step.is_done = true;
            for (_, fact) in TRIGGERS.iter().filter(|_| step.kind.is_intervention()) {
                self.fixture.set_fact(&target.key, *fact, 0);
            }
        }
        match outcome {
            Some(outcome) => self.fixture.complete_request(outcome),
            None => self.fixture.perform_next_step(),
        };
    }

    fn check_request(&mut self, request: StepRequest) {
        let phase = request.get_phase();
        let StepRequest { job_id, action, target, .. } = request;
        let fixture = &self.fixture;
        let key = target.key;
        let own_job = fixture.state.sessions[&key].jobs.iter().find(|candidate| candidate.id == job_id).unwrap();
        // A hook reply that precedes a respawn first prepares that respawn, which has no effect on the agent.
        let facts = &fixture.agents[&key].facts;
        let kind = fixture.rules.get_action_kind(own_job.get_current_action().unwrap()).unwrap();
        let rule = own_job.rule.clone();
        if kind.is_intervention() {
            let is_intervention = |request: &&StepRequest| {
                request.target.key == key && fixture.rules.get_action_kind(&request.action).unwrap().is_intervention()
            };
            assert_eq!(
                fixture.requests.iter().filter(is_intervention).count(),
                1,
                "invariant: a session has one intervention at a time"
            );
        }
        if kind.is_intervention() && phase != StepPhase::Finish {
            let hook_facts =
                fixture.state.sessions[&key].tracked.build_report_facts(&HookReport::default(), fixture.now);
            let has_hook_state = !facts.has_value(Fact::CanType, true) && hook_facts[Fact::State].is_known();
            assert!(
                !fixture.unobserved.contains(&key) && (facts[Fact::State].is_known() || has_hook_state),
                "invariant: an intervention needs a known state"
            );
            assert!(
                action == "force" || facts.has_value(Fact::Attended, false),
                "invariant: a vetoed intervention is not requested"
            );
            if let Some((id, trigger)) = TRIGGERS.iter().find(|(id, _)| Some(*id) == rule.as_deref()) {
                let stage = fixture.rules.rules[*id].stage.to_string();
                assert!(
                    stage == "live" || (stage == "canary" && facts.has_value(Fact::Managed, true)),
                    "invariant: an intervention needs a live rule"
                );
                assert!(!facts.has_value(Fact::Paused, true), "invariant: a paused session gets no intervention");
                let has_intervened = self
                    .steps
                    .iter()
                    .any(|((id, _), step)| *id == job_id && step.is_done && step.kind.is_intervention());
                assert!(
                    has_intervened || facts.has_value(*trigger, 1),
                    "invariant: `when` is true before the first intervention"
                );
            }
        }
        if phase == StepPhase::Perform {
            let opens_episode = !kind.is_passive() && self.confirmed.remove(&(Some(key.to_string()), rule.clone()));
            let step = RequestedStep {
                session: key,
                rule,
                kind,
                requested_at: self.elapsed_seconds,
                opens_episode,
                is_done: false,
            };
            let earlier = self.steps.insert((job_id, action), step);
            assert!(
                earlier.is_none_or(|step| !step.is_done && step.kind != ActionKind::Run) || kind == ActionKind::EndTurn,
                "invariant: a completed step is not requested again"
            );
        }
    }

    fn check_limits(&self) {
        let completed_steps = || self.steps.values().filter(|step| step.is_done);
        for last in completed_steps() {
            let steps_in_period = || {
                completed_steps()
                    .filter(|step| (0..LIMIT_PERIOD_SECONDS).contains(&(last.requested_at - step.requested_at)))
            };
            let respawns = || steps_in_period().filter(|step| step.kind == ActionKind::Respawn);
            assert!(respawns().count() <= self.per_fleet, "invariant: `per_fleet` is not exceeded");
            assert!(
                respawns().filter(|step| step.session == last.session).count() <= self.per_session,
                "invariant: `per_session` is not exceeded"
            );
            if last.rule.as_ref().is_some_and(|id| self.fixture.rules.rules[id].limit.is_some()) {
                let is_same_rule = |step: &&RequestedStep| {
                    step.opens_episode && (&step.session, &step.rule) == (&last.session, &last.rule)
                };
                assert!(
                    steps_in_period().filter(is_same_rule).count() <= 1,
                    "invariant: the rule's `limit` is not exceeded"
                );
            }
        }
    }

    /// Runs `pass_count` passes without external changes. Every step ends with `outcome`.
    fn run_idle_passes(&mut self, pass_count: usize, outcome: &Option<StepOutcome>) {
        for _ in 0..pass_count {
            self.apply_event("a", TestEvent::Tick(5 * MINUTE));
            while !self.fixture.requests.is_empty() {
                self.apply_event("a", TestEvent::Complete(outcome.clone()));
            }
        }
    }

    fn check_final_state(&mut self, outcome: &Option<StepOutcome>) {
        self.fixture.unobserved.clear();
        for agent in self.fixture.agents.values_mut() {
            for (_, fact) in TRIGGERS {
                agent.facts.set_if_unknown(fact, 0);
            }
        }
        self.run_idle_passes(24, outcome);
        let EngineFixture { rules, state, rows, .. } = &self.fixture;
        for (key, session) in &state.sessions {
            for (id, episode) in &session.episodes {
                let episode_rows = rows
                    .iter()
                    .rev()
                    .filter(|row| (row.session.as_deref(), row.rule.as_ref()) == (Some(key.as_str()), Some(id)));
                let is_escalated = episode_rows
                    .take_while(|row| row.kind != AuditKind::Detected)
                    .any(|row| row.kind == AuditKind::Escalated);
                let has_done_its_work = session.jobs.iter().all(|job| job.rule.as_ref() != Some(id))
                    && !rules.has_action_kind(&rules.rules[id], ActionKind::is_intervention);
                // A failure that was reported in an earlier episode is not reported again.
                let was_reported_before = session.failures.contains_key(id);
                assert!(
                    is_escalated || was_reported_before || has_done_its_work,
                    "invariant: ends or is escalated: {id} {episode:?}"
                );
            }
        }
        if rules.rules.values().all(|rule| rule.repeat.is_none()) {
            let row_count = rows.len();
            self.run_idle_passes(8, outcome);
            assert_eq!(self.fixture.rows[row_count..], [], "invariant: a steady state adds no audit rows");
        }
    }
}

#[test]
fn invariants_hold_for_random_rules_and_events() {
    let config = ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..ProptestConfig::default()
    };
    let covered = std::cell::RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&generate_case(), |case| {
        let TestCase { rules_text, per_session, per_fleet, events, final_outcome } = case;
        let fixture = EngineFixture::with_healthy_sessions(&rules_text);
        let (steps, confirmed, delivered) = Default::default();
        let mut checker = InvariantChecker {
            fixture,
            per_session,
            per_fleet,
            elapsed_seconds: 0,
            steps,
            confirmed,
            delivered,
            hook_call_count: 0,
            has_denied: false,
        };
        for key in ["a", "b"] {
            checker.fixture.set_fact(key, Fact::WaitingFor, "limit").set_fact(key, Fact::CanType, true);
        }
        for (key, event) in events {
            checker.apply_event(key, event);
        }
        checker.check_final_state(&final_outcome);
        covered
            .borrow_mut()
            .extend(checker.steps.values().filter(|step| step.is_done).map(|step| step.kind.to_string()));
        covered.borrow_mut().extend(checker.delivered.first().map(|_| "a delivery".into()));
        covered.borrow_mut().extend(checker.has_denied.then(|| ActionKind::Deny.to_string()));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let expected_kinds =
        ActionKind::VARIANTS.iter().filter(|kind| **kind != ActionKind::Escalate).map(ActionKind::to_string);
    assert_eq!(covered.into_inner(), expected_kinds.chain(["a delivery".into()]).collect());
}
