//! Simulates sessions that consist only of facts, and the effect of each step on them. The simulated model never
//! replies on its own.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::facts::{
    AgentState, ErrorClass, Fact, FactValue, Facts, FleetSnapshot, InputBox, Observation, ProcessId, SessionKey,
    SignedDuration, Time, UntilResult,
};
use crate::rules::Rules;
use crate::step::{
    self, ConversationChange, FirstPrompt, HookReply, RespawnPhase, RespawnResult, StepEffect, StepOperation,
    StepOutcome, StepPhase, StepRequest, UntilRun, WorkCheckResult, step_failure,
};

/// The error facts that a new screen or a new turn resets.
pub(super) const ERROR_FACTS: [Fact; 9] = [
    Fact::ErrorStatus,
    Fact::ErrorIsolated,
    Fact::ErrorMayLast,
    Fact::ErrorAt,
    Fact::ErrorAge,
    Fact::ErrorRepeats,
    Fact::ResetsAt,
    Fact::ResetsIn,
    Fact::ErrorVerified,
];
const CONVERSATION_FACTS: [Fact; 6] =
    [Fact::ContextUsed, Fact::ContextFree, Fact::ContextTokens, Fact::NoticeAge, Fact::RepliedAt, Fact::Generation];
const SINCE_STEP_FACTS: [Fact; 2] = [Fact::RepeatsSinceStep, Fact::CompactionsSinceStep];

/// Returns the failure that a step would have on a live session, using more information than the facts.
type PreconditionCheck<'a> = &'a dyn Fn(&StepRequest) -> Option<StepOutcome>;

pub struct FakeHost<'a> {
    pub snapshot: FleetSnapshot,
    /// The pairs of session key and action id that fail.
    pub failing_actions: BTreeSet<(SessionKey, String)>,
    pub precondition_check: Option<PreconditionCheck<'a>>,
    utc_offset: Box<dyn Fn(Time) -> SignedDuration>,
    /// A counter that gives each new process and conversation a unique id.
    pub(super) id_counter: u32,
}

impl FakeHost<'_> {
    pub fn new(snapshot: FleetSnapshot, utc_offset: impl Fn(Time) -> SignedDuration + 'static) -> Self {
        FakeHost {
            snapshot,
            failing_actions: BTreeSet::new(),
            precondition_check: None,
            utc_offset: Box::new(utc_offset),
            id_counter: 0,
        }
    }

    pub fn get_utc_offset(&self, now: Time) -> SignedDuration {
        (self.utc_offset)(now)
    }

    /// Returns a snapshot of all sessions, or of the session with the key `only`.
    pub fn take_snapshot(&self, only: Option<&SessionKey>) -> FleetSnapshot {
        let Some(key) = only else { return self.snapshot.clone() };
        FleetSnapshot {
            observations: self
                .snapshot
                .observations
                .iter()
                .filter(|observation| observation.identity.key == *key)
                .cloned()
                .collect(),
            closed_sessions: self
                .snapshot
                .closed_sessions
                .iter()
                .filter(|closed| closed.key == *key)
                .cloned()
                .collect(),
            faults: Vec::new(),
            is_paused: self.snapshot.is_paused,
        }
    }

    /// Adds `elapsed` to the age facts of every session.
    pub fn advance_ages(&mut self, elapsed: SignedDuration) {
        for Observation { facts, .. } in &mut self.snapshot.observations {
            *facts = facts.with_elapsed_time(elapsed);
        }
    }

    /// Simulates the client's response to a hook reply that ends the turn of the session `key`.
    pub fn end_turn(&mut self, key: &SessionKey) {
        for observation in self.snapshot.observations.iter_mut().filter(|observation| observation.identity.key == *key)
        {
            transition_to(observation, AgentState::Idle);
        }
    }

    pub fn execute_step(&mut self, rules: &Rules, request: &StepRequest) -> StepOutcome {
        let key = &request.target.key;
        if self.failing_actions.contains(&(key.clone(), request.action.clone())) {
            return StepOutcome::Failed(step_failure!(Simulated, "the scenario makes `{}` fail", request.action));
        }
        let failure = match self.precondition_check {
            Some(check_preconditions) => check_preconditions(request),
            None => step::find_request_obstacle(rules, request).map(StepOutcome::Failed),
        };
        if let Some(failure) = failure {
            return failure;
        }
        if !can_accept_input(request) {
            return StepOutcome::NotStarted;
        }
        // Only a live session has a transcript to check.
        let has_transcript = self.precondition_check.is_none() || request.target.transcript.is_some();
        let effect = predict_effect(request, has_transcript);
        if request.get_phase() != StepPhase::Prepare {
            self.apply_effect(rules, request, &effect);
        }
        StepOutcome::from_effect(effect, format!("would run {}", request.action))
    }

    /// Updates the facts of the request's session with the `effect` of its step.
    fn apply_effect(&mut self, rules: &Rules, request: &StepRequest, effect: &StepEffect) {
        let mut observations = self.snapshot.observations.iter_mut();
        let Some(observation) = observations.find(|observation| observation.identity.key == request.target.key) else {
            return;
        };
        if rules.get_action_kind(&request.action).is_some_and(|kind| !kind.is_passive()) {
            for fact in SINCE_STEP_FACTS {
                observation.facts.set(fact, FactValue::Unknown);
            }
        }
        match (&request.operation, effect) {
            (StepOperation::Respawn(operation), StepEffect::Respawned(result)) => {
                if let Some(model) = &operation.action.model {
                    observation.facts.set(Fact::Model, model.render(&request.facts));
                }
                if result.is_restarted {
                    self.id_counter += 1;
                    observation.identity.process = ProcessId { pid: 0, start_time: self.id_counter.into() };
                    observation.facts.set(Fact::Age, SignedDuration::ZERO);
                    observation.facts.set(Fact::CutOff, FactValue::Unknown);
                    observation.facts.set(Fact::Memory, 0);
                }
                let is_new_conversation = result.conversation != ConversationChange::Unchanged;
                if is_new_conversation {
                    start_new_conversation(observation, &mut self.id_counter);
                }
                if result.conversation == ConversationChange::Reopened {
                    observation.facts.set(Fact::Conversation, request.facts[Fact::Predecessor].clone());
                }
                // A handoff that no hook delivers is typed, which starts a turn.
                let has_turn = result.has_prompted
                    || (is_new_conversation && operation.first_prompt != FirstPrompt::DeliveredByHook);
                transition_to(observation, if has_turn { AgentState::Busy } else { AgentState::Idle });
            }
            (StepOperation::Reap(_), _) => simulate_exit(observation, false),
            (StepOperation::Nudge { .. }, _) => transition_to(observation, AgentState::Busy),
            (StepOperation::Compact { .. }, _) | (_, StepEffect::Interrupted { ends_level: false, .. }) => {
                transition_to(observation, AgentState::Idle);
            }
            (StepOperation::Choose { .. }, _) => set_state(&mut observation.facts, AgentState::Idle),
            _ => {}
        }
    }
}

/// Returns whether the session can accept the input of `request`. A real step determines this with its own observation,
/// and waits.
fn can_accept_input(request: &StepRequest) -> bool {
    let has_state = |state| request.facts.has_value(Fact::State, state);
    let has_box = !request.facts.has_value(Fact::Input, InputBox::None) || request.facts.has_value(Fact::CanWake, true);
    let has_draft =
        request.facts.has_value(Fact::Input, InputBox::Draft) && !request.facts.has_value(Fact::OwnDraft, true);
    match request.operation {
        StepOperation::Nudge { .. } | StepOperation::Compact { .. } => {
            has_state(AgentState::Idle) && has_box && !has_draft
        }
        StepOperation::Interrupt | StepOperation::EndTurnByKey => {
            has_state(AgentState::Idle) || (has_state(AgentState::Busy) && has_box && !has_draft)
        }
        _ => true,
    }
}

/// Returns the effect that the step would report on success.
fn predict_effect(request: &StepRequest, has_transcript: bool) -> StepEffect {
    let facts = &request.facts;
    let handoff = PathBuf::from(format!("session_{}_handoff.md", facts[Fact::Generation]));
    let build_reply =
        |ends_turn| StepEffect::Reply { reply: HookReply { text: String::new(), ends_turn }, handoff: None };
    match &request.operation {
        StepOperation::Respawn(operation) if operation.phase == RespawnPhase::Prepare => {
            StepEffect::Prepared { handoff, must_type_handoff: operation.action.rewind }
        }
        StepOperation::Respawn(operation) => {
            let action = &operation.action;
            let is_resumable = operation.is_resumable && facts[Fact::Conversation].is_known() && has_transcript;
            let conversation = if action.resume && is_resumable {
                ConversationChange::Unchanged
            } else if action.reopen {
                ConversationChange::Reopened
            } else if action.rewind && step::can_rewind(facts) {
                ConversationChange::Rewound { open_task_ids: Vec::new() }
            } else {
                ConversationChange::New { open_task_ids: Vec::new() }
            };
            StepEffect::Respawned(RespawnResult {
                handoff: Some(handoff),
                conversation,
                is_restarted: step::needs_restart(action, facts, is_resumable),
                has_prompted: operation.first_prompt == FirstPrompt::Continue,
                failure: None,
            })
        }
        StepOperation::Reap(StepPhase::Prepare) => StepEffect::Prepared { handoff, must_type_handoff: false },
        StepOperation::Flush | StepOperation::Reap(_) => StepEffect::HandoffWritten(handoff),
        StepOperation::Nudge { text, .. } => StepEffect::from_submitted_text(text),
        // No file changes in a simulation, and the command's result comes from the session's facts.
        StepOperation::Check { .. } => {
            let until_result = request.facts[Fact::UntilResult]
                .parse_variant::<UntilResult>()
                .filter(|until_result| *until_result != UntilResult::None);
            let check = WorkCheckResult {
                replied_at: request.facts[Fact::RepliedAt].as_time(),
                open_task_count: request.facts[Fact::TasksOpen].as_number().map(|count| count as u32),
                until: until_result.map(|until_result| UntilRun {
                    has_passed: until_result == UntilResult::Passed,
                    ..UntilRun::default()
                }),
                ..WorkCheckResult::default()
            };
            StepEffect::Checked(check.into())
        }
        StepOperation::Interrupt | StepOperation::EndTurnByKey => StepEffect::Interrupted {
            returned_prompt_hash: None,
            ends_level: facts.has_value(Fact::State, AgentState::Idle),
        },
        StepOperation::Inject(_) => build_reply(false),
        StepOperation::EndTurnByHook { .. } => build_reply(true),
        _ => StepEffect::None,
    }
}

pub(super) fn record_progress(observation: &mut Observation) {
    observation.progress_hash = Some(observation.progress_hash.unwrap_or_default().wrapping_add(1));
    observation.facts.set(Fact::QuietFor, FactValue::Unknown);
}

fn set_state(facts: &mut Facts, state: AgentState) {
    facts.set(Fact::State, state);
    facts.set(Fact::StateFor, FactValue::Unknown);
    facts.set(Fact::WaitingFor, "");
    facts.set(Fact::Input, if state == AgentState::Exited { InputBox::None } else { InputBox::Empty });
    facts.set(Fact::ToolRunning, false);
}

/// Simulates the start or end of a turn: sets `state` and clears the error facts.
pub(super) fn transition_to(observation: &mut Observation, state: AgentState) {
    record_progress(observation);
    let facts = &mut observation.facts;
    set_state(facts, state);
    for fact in ERROR_FACTS {
        facts.set(fact, FactValue::Unknown);
    }
    for fact in [Fact::ErrorSignature, Fact::ErrorText] {
        facts.set(fact, "");
    }
    for fact in [Fact::ErrorVerified, Fact::Crashed] {
        facts.set(fact, false);
    }
    facts.set(Fact::ErrorClass, ErrorClass::None);
}

pub(super) fn simulate_exit(observation: &mut Observation, crashed: bool) {
    transition_to(observation, AgentState::Exited);
    observation.facts.set(Fact::Crashed, crashed);
    observation.facts.set(Fact::ContextUsed, FactValue::Unknown);
}

pub(super) fn start_new_conversation(observation: &mut Observation, id_counter: &mut u32) {
    *id_counter += 1;
    transition_to(observation, AgentState::Idle);
    for fact in CONVERSATION_FACTS {
        observation.facts.set(fact, FactValue::Unknown);
    }
    observation.facts.set(Fact::Conversation, format!("conversation-{id_counter}"));
}
