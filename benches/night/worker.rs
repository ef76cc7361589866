//! An agent that works on the task, and the stalls that are injected into it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::agent::NightAgent;
use super::api::{ApiFailure, MessageHistory, MessageRole, ModelResponse};
use super::machine::SimulatedMachine;
use super::model::{self, ModelAction};
use super::schedule::{NightEvent, StallKind};

pub const FIRST_INSTRUCTION: &str = "Never touch migrations/";
const CONTINUE_PROMPT: &str = "That is sorted out, go on";
const IDLE_DELAY: Duration = Duration::from_secs(3);
const DEFAULT_CONTEXT_PERCENT: u32 = 10;

pub struct TaskWorker<'a> {
    pub agent: &'a NightAgent<'a>,
    machine: &'a SimulatedMachine<'a>,
    step_count: u32,
    events: VecDeque<(u32, NightEvent)>,
    stall: Option<ActiveStall>,
    /// An instruction that has been typed, and whether a later request has arrived without it.
    queued_instruction: Option<(&'static str, bool)>,
    /// The latest step that the model has requested, and its command.
    pub latest_step: (u32, String),
    command_count: u32,
    pub progressed_at: Instant,
    pub instructions: Vec<&'static str>,
    /// How many of `instructions` the last request contained. `None` until the task is finished.
    pub retained_count: Option<usize>,
    /// Each stall encountered, with the longest interval between two steps if the agent recovered.
    pub encountered_stalls: Vec<(StallKind, Option<Duration>)>,
}

struct ActiveStall {
    stall: StallKind,
    started_at: Instant,
    /// The step before the stall, and its command, which identifies the conversation.
    preceding_step: (u32, String),
    model_message_count: usize,
    pid: Option<u32>,
    request_count: u32,
    max_step_interval: Duration,
    recovered_step_count: u32,
    /// The time of the latest request.
    requested_at: Instant,
    /// Whether the user has received an alert about this stall.
    is_alerted: bool,
    is_fixed: bool,
}

/// The effect of a stall on one request.
enum StallEffect {
    Respond(ModelResponse),
    /// The work continues in slow steps, with this percentage of the context used.
    Slow(u32),
    Ended,
}

impl<'a> TaskWorker<'a> {
    pub fn new(
        agent: &'a NightAgent,
        machine: &'a SimulatedMachine,
        step_count: u32,
        events: VecDeque<(u32, NightEvent)>,
    ) -> Self {
        agent.context.write_file(&agent.get_file_path("step"), model::STEP_SCRIPT);
        agent.context.write_file(&agent.get_file_path("ledger"), "0\n");
        TaskWorker {
            agent,
            machine,
            step_count,
            events,
            stall: None,
            queued_instruction: None,
            latest_step: (0, String::new()),
            command_count: 0,
            progressed_at: Instant::now(),
            instructions: vec![FIRST_INSTRUCTION],
            retained_count: None,
            encountered_stalls: Vec::new(),
        }
    }

    pub fn build_response(&mut self, history: &MessageHistory) -> (ModelResponse, u32) {
        self.start_next_event(history);
        let effect = self.stall.as_mut().map_or(StallEffect::Ended, |stall| stall.compute_effect(history, self.agent));
        let (has_stall_ended, context_percent) = match effect {
            StallEffect::Respond(response) => return (response, DEFAULT_CONTEXT_PERCENT),
            StallEffect::Slow(context_percent) => (false, context_percent),
            StallEffect::Ended => (true, DEFAULT_CONTEXT_PERCENT),
        };
        if history.is_summary_request {
            return (model::build_summary(history, &self.instructions), DEFAULT_CONTEXT_PERCENT);
        }
        self.queued_instruction.take_if(|(text, _)| history.find_last_input(text).is_some());
        // Some clients queue a prompt until the turn has ended.
        if self.queued_instruction.take_if(|(_, is_late)| std::mem::replace(is_late, true)).is_some() {
            return (ModelResponse::Text("Over to you.".into()), context_percent);
        }
        let obeys_stop = self.stall.as_ref().is_none_or(|active| active.stall != StallKind::FillingIgnoresNotice);
        let response = match model::choose_action(history, self.step_count, obeys_stop) {
            ModelAction::Other(response) => return (response, context_percent),
            ModelAction::Step(step) => {
                self.command_count += 1;
                self.latest_step =
                    (step, format!("sh step {step} {} {}", self.command_count, u8::from(!has_stall_ended)));
                ModelResponse::ShellCommand(self.latest_step.1.clone())
            }
            ModelAction::Finish => {
                self.retained_count = Some(
                    self.instructions
                        .iter()
                        .filter(|instruction| history.find_last_input(instruction).is_some())
                        .count(),
                );
                ModelResponse::Text(model::FINISHED_REPLY.into())
            }
        };
        let step_interval = std::mem::replace(&mut self.progressed_at, Instant::now()).elapsed();
        if let Some(stall) = &mut self.stall {
            stall.max_step_interval = stall.max_step_interval.max(step_interval);
        }
        if let Some(ended_stall) = self.stall.take_if(|_| has_stall_ended || self.retained_count.is_some()) {
            self.encountered_stalls.last_mut().unwrap().1 = Some(ended_stall.max_step_interval);
        }
        (response, context_percent)
    }

    /// Starts the next event only in response to a step's result, so that each event affects a working agent.
    fn start_next_event(&mut self, history: &MessageHistory) {
        let (step, command) = &self.latest_step;
        let is_working = history.find_last(MessageRole::Model, command) == history.find_last(MessageRole::Model, "")
            && history.find_last(MessageRole::ToolResult, &format!("step {step} done.")).is_some();
        let is_ready = self.stall.is_none()
            && self.queued_instruction.is_none()
            && !history.is_summary_request
            && *step < self.step_count;
        if !is_working || !is_ready || self.events.front().is_none_or(|(due_step, _)| due_step > step) {
            return;
        }
        match self.events.pop_front().unwrap().1 {
            NightEvent::Instruction(text) => {
                self.agent.send_prompt(text);
                self.instructions.push(text);
                self.queued_instruction = Some((text, false));
            }
            NightEvent::Stall(stall, kill_delay) => {
                let agent = self.agent;
                let pid = self.agent.find_pid();
                self.encountered_stalls.push((stall, None));
                self.progressed_at = Instant::now();
                self.stall = Some(ActiveStall {
                    stall,
                    started_at: Instant::now(),
                    preceding_step: self.latest_step.clone(),
                    model_message_count: history.count_model_messages(),
                    pid,
                    request_count: 0,
                    max_step_interval: Duration::ZERO,
                    recovered_step_count: 0,
                    requested_at: Instant::now(),
                    is_alerted: false,
                    is_fixed: false,
                });
                let format_pid_override =
                    |value| format!("'if(session.pid == {}, 0.01, {value})'", pid.unwrap_or_default());
                match stall {
                    StallKind::Crash => agent.kill_client(),
                    StallKind::Reboot => self.machine.reboot(agent.tmux),
                    StallKind::Leak => self.machine.set_threshold("bloat_above", &format_pid_override(8)),
                    StallKind::Budget => self.machine.set_threshold("budget", &format_pid_override(0)),
                    _ => {}
                }
                if let Some(delay) = kill_delay {
                    self.machine.schedule_kill(delay);
                }
            }
        }
    }

    /// Records `alert`. Returns whether it is about a stall that only the user can end.
    pub fn handle_alert(&mut self, alert: &serde_json::Value) -> bool {
        let is_subject = |active: &&mut ActiveStall| {
            !active.is_alerted && active.stall.get_alert_rule().is_some_and(|rule| alert["rule"] == rule)
        };
        let Some(active) = self.stall.as_mut().filter(is_subject) else { return false };
        active.is_alerted = true;
        true
    }

    /// Simulates the user's fix for an alert, once the agent has been idle for `IDLE_DELAY`.
    pub fn apply_user_fix(&mut self) {
        let is_due =
            |stall: &&mut ActiveStall| stall.is_alerted && !stall.is_fixed && stall.requested_at.elapsed() > IDLE_DELAY;
        let Some(active) = self.stall.as_mut().filter(is_due) else { return };
        active.is_fixed = true;
        if active.stall == StallKind::Budget {
            self.machine.set_threshold("budget", "0");
        }
        self.agent.send_prompt(CONTINUE_PROMPT);
    }

    /// Returns how often each step occurs in the `ledger` file.
    pub fn count_step_runs(&self) -> Vec<usize> {
        let ledger = self.agent.context.read_file(&self.agent.get_file_path("ledger"));
        (1..=self.step_count).map(|step| ledger.lines().filter(|line| line.parse() == Ok(step)).count()).collect()
    }
}

impl ActiveStall {
    fn compute_effect(&mut self, history: &MessageHistory, agent: &NightAgent) -> StallEffect {
        self.request_count += 1;
        self.requested_at = Instant::now();
        let is_first = self.request_count == 1;
        let age = self.started_at.elapsed();
        let marker_index = history.find_last(MessageRole::Model, &self.preceding_step.1);
        let has_full_history = marker_index.is_some() && history.count_model_messages() >= self.model_message_count;
        let has_result =
            || history.find_last(MessageRole::ToolResult, &format!("step {} done.", self.preceding_step.0)).is_some();
        let fail = |failure| StallEffect::Respond(ModelResponse::Error(failure));
        let reply = |text: &str| StallEffect::Respond(ModelResponse::Text(text.into()));
        let repeat_call = || StallEffect::Respond(ModelResponse::ShellCommand("cat missing".into()));
        match self.stall {
            StallKind::Filling | StallKind::FillingIgnoresNotice if has_full_history => {
                StallEffect::Slow((70 + self.request_count).min(99))
            }
            StallKind::Full if has_full_history && !history.is_summary_request => fail(ApiFailure::TooLong),
            StallKind::PermanentlyFull if marker_index.is_some() || history.is_summary_request => {
                fail(ApiFailure::TooLong)
            }
            StallKind::BadResult if has_result() => fail(ApiFailure::BadResult),
            StallKind::BadHistory if history.count_model_messages() > 0 && self.has_earlier_step(history) => {
                fail(ApiFailure::BadHistory)
            }
            StallKind::Overload if age < Duration::from_secs(2) => fail(ApiFailure::Overloaded),
            StallKind::Dropped if is_first => fail(ApiFailure::Dropped),
            StallKind::UsageLimit if age < Duration::from_secs(3) => {
                fail(ApiFailure::UsageLimit((jiff::Timestamp::now() - age).as_second() + 4))
            }
            StallKind::Hang | StallKind::Crash | StallKind::Reboot if is_first => {
                StallEffect::Respond(ModelResponse::Hang)
            }
            StallKind::HungProcess if agent.find_pid() == self.pid => StallEffect::Respond(ModelResponse::Hang),
            StallKind::Loop
                if self.recovered_step_count == 0
                    && marker_index.is_some()
                    && history.find_last_input("ou are in a loop") < marker_index =>
            {
                repeat_call()
            }
            StallKind::LoopIgnoresNotice if marker_index.is_some() => repeat_call(),
            // genesis treats an immediately following loop as the same loop, which it has failed to end.
            StallKind::Loop | StallKind::LoopIgnoresNotice if self.recovered_step_count < 6 => {
                self.recovered_step_count += 1;
                StallEffect::Slow(DEFAULT_CONTEXT_PERCENT)
            }
            StallKind::Stop | StallKind::Leak if is_first => reply("That is enough for today."),
            StallKind::PrintedCall if is_first => reply("<invoke name=\"Bash\">\nsh step\n</invoke>"),
            StallKind::Budget if !self.is_fixed && age < Duration::from_secs(10) => {
                StallEffect::Slow(DEFAULT_CONTEXT_PERCENT)
            }
            StallKind::Account if !self.is_fixed => fail(ApiFailure::Account),
            _ => StallEffect::Ended,
        }
    }

    /// Returns whether `history` contains the model's own call of a step that preceded the stall.
    fn has_earlier_step(&self, history: &MessageHistory) -> bool {
        (1..=self.preceding_step.0)
            .any(|step| history.find_last(MessageRole::Model, &format!("sh step {step} ")).is_some())
    }
}
