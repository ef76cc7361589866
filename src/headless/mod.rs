//! The process of `genesis run` for an agent with no terminal, such as `claude -p`.
//!
//! Each turn is a separate client process, and the caller sees a single run. Passes make the decisions, as for any
//! session.

mod input;
mod limits;
mod output;
mod progress;
mod requests;
mod turn;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use input::TurnInput;
pub use limits::RunLimits;
use progress::ProgressReporter;
use turn::{FinishedTurn, TurnProcess};
pub use turn::{TURN_SUBCOMMAND, exec_client};

use crate::agents::{self, HeadlessCommand};
use crate::facts::{HeadlessRun, JobId, TerminalId, Time};
use crate::host::protocol::{HeadlessRequest, HeadlessResponse, TurnRequest};
use crate::host::run::{PassLauncher, RunEvents, TERMINATING_SIGNALS};
use crate::os::System;
use crate::os::process::{self, OS_PROCESSES, ProcessEnvironment, Signal};
use crate::os::to_timeout;
use crate::rules::Rules;

const FAILURE_EXIT_CODE: u8 = 1;
const PRINT_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct HeadlessLaunch<'r> {
    pub rules: &'r Rules,
    pub system: &'r System,
    /// The absolute path from which `rules` were loaded.
    pub rules_path: PathBuf,
    pub state_directory: &'r Path,
    pub terminal: TerminalId,
    pub session_name: &'r str,
    pub command: HeadlessCommand<'r>,
    /// `command` with the settings for the first process.
    pub first_command: HeadlessCommand<'r>,
    pub environment: ProcessEnvironment,
    /// The environment of the passes, which names the rules, the state directory and the tmux socket.
    pub pass_environment: ProcessEnvironment,
    pub has_until: bool,
    /// Prints a line of progress.
    pub print_progress: fn(&str),
}

pub struct HeadlessRunner<'r> {
    launch: HeadlessLaunch<'r>,
    /// Declared before `passes`, so that the socket is removed before the final pass runs.
    events: RunEvents<HeadlessRequest, HeadlessResponse>,
    passes: PassLauncher,
    progress: ProgressReporter<'r>,
    /// The state that is reported to passes.
    state: HeadlessRun,
    turn: Option<TurnProcess<'r>>,
    last_turn: Option<FinishedTurn<'r>>,
    /// The turn to start once the running turn has been interrupted and has exited.
    pending_turn: Option<TurnRequest>,
    /// Prompts to send, one per turn, after a turn that succeeds.
    queued_prompts: VecDeque<String>,
    /// The job id of the latest respawn request.
    respawn_job: Option<JobId>,
    limits: RunLimits,
    /// The caller's stdin.
    input: TurnInput,
    /// When the first process sent the caller's prompt. A client waits only briefly for stdin before that.
    prompted_at: Option<Time>,
    /// Whether the latest process was started to resume a conversation of this run.
    is_resuming: bool,
    /// After a terminating signal: the time at which a stdout that blocks is abandoned.
    output_deadline: Option<Instant>,
    /// The exit code of the run, which takes effect once no turn is running.
    exit_code: Option<u8>,
}

impl<'r> HeadlessRunner<'r> {
    /// Starts the first turn. If this fails, no process has been started and the caller's stdin has not been read.
    pub fn start(launch: HeadlessLaunch<'r>) -> Result<HeadlessRunner<'r>> {
        let HeadlessLaunch { rules, terminal, system, .. } = &launch;
        let signals = TERMINATING_SIGNALS
            .into_iter()
            .filter(|signal| !process::is_signal_ignored(*signal))
            .chain([Signal::CHILD]);
        let events = RunEvents::new(terminal.socket.clone(), &Vec::from_iter(signals), Arc::clone(&system.clock))?;
        events.ensure_listening()?;
        let state = HeadlessRun {
            agent: launch.command.id.into(),
            working_directory: std::env::current_dir()?,
            has_until: launch.has_until,
            rules: Some(launch.rules_path.clone()),
            ..Default::default()
        };
        let input = TurnInput::from_stdin(Arc::clone(&system.clock))?;
        let mut passes = PassLauncher::new(
            terminal.socket.clone(),
            to_timeout(rules.settings.run_interval),
            Arc::clone(&system.clock),
        );
        passes.set_environment(launch.pass_environment.clone());
        let mut run = HeadlessRunner {
            events,
            passes,
            progress: ProgressReporter::new(
                rules,
                launch.state_directory,
                terminal.to_session_key(),
                launch.print_progress,
            ),
            limits: RunLimits::new(rules, &launch.command, launch.session_name, &state.working_directory),
            input,
            prompted_at: None,
            is_resuming: false,
            output_deadline: None,
            state,
            launch,
            turn: None,
            last_turn: None,
            pending_turn: None,
            queued_prompts: VecDeque::new(),
            respawn_job: None,
            exit_code: None,
        };
        run.start_turn(run.launch.first_command.clone(), run.input.clone())?;
        Ok(run)
    }

    /// Runs the event loop until the run ends, prints the last turn's result, and returns the exit code.
    pub fn run_to_completion(mut self) -> u8 {
        let exit_code = loop {
            let mut deadline = self.passes.get_due_at();
            if let Some(turn_deadline) = self.turn.as_ref().and_then(TurnProcess::get_next_deadline) {
                deadline = deadline.min(turn_deadline);
            }
            self.events.wait_for_readiness([], deadline);
            for signal in self.events.take_signals() {
                self.handle_signal(signal);
            }
            self.poll_turn();
            while let Some((request, send_response)) = self.events.take_request() {
                send_response(self.handle_request(request));
            }
            if self.passes.get_due_at() <= self.launch.system.clock.monotonic_now() {
                let is_pass_requested = self.events.ensure_listening().is_ok() && self.passes.request_pass();
                if !is_pass_requested {
                    self.end_without_pass();
                }
                self.progress.print_new_rows();
            }
            let is_output_blocked =
                self.turn.as_ref().is_some_and(TurnProcess::has_exited) && self.is_past_output_deadline();
            if let Some(exit_code) = self.exit_code
                && (self.turn.is_none() || is_output_blocked)
            {
                break exit_code;
            }
        };
        let mut exit_code = self.print_result(exit_code);
        if let Some(error) = self.input.take_read_error() {
            self.progress.print_line(&format!("The client got only part of stdin: {error}."));
            exit_code = exit_code.max(FAILURE_EXIT_CODE);
        }
        if self.prompted_at.is_some_and(|time| self.input.has_arrived_after(time)) {
            self.progress
                .print_line("The client did not use stdin, which arrived too late. Write the input to a file first.");
            exit_code = exit_code.max(FAILURE_EXIT_CODE);
        }
        exit_code
    }

    /// Prints the last turn's result on another thread, so that a blocked stdout does not delay a signal.
    /// Returns the exit code, which is `exit_code` if the result was printed.
    fn print_result(&mut self, exit_code: u8) -> u8 {
        let Some(last_turn) = self.last_turn.take() else { return exit_code };
        let printer = thread::spawn(move || last_turn.output.print_result());
        while !printer.is_finished() {
            if self.is_past_output_deadline() {
                return self.exit_code.unwrap_or(exit_code);
            }
            self.events.wait_for_readiness([], self.launch.system.clock.monotonic_now() + PRINT_POLL_INTERVAL);
            for signal in self.events.take_signals() {
                self.handle_signal(signal);
            }
        }
        match printer.join() {
            // The caller has chosen not to read the rest, as `head` does.
            Ok(Err(error)) if error.kind() != ErrorKind::BrokenPipe => {
                self.progress.print_line(&format!("The result cannot be printed: {error}."));
                exit_code.max(FAILURE_EXIT_CODE)
            }
            _ => exit_code,
        }
    }

    fn is_past_output_deadline(&self) -> bool {
        self.output_deadline.is_some_and(|deadline| deadline <= self.launch.system.clock.monotonic_now())
    }

    fn handle_signal(&mut self, signal: Signal) {
        if signal != Signal::CHILD {
            self.exit_code = Some(128 + signal.as_raw() as u8);
            self.output_deadline.get_or_insert(
                self.launch.system.clock.monotonic_now() + to_timeout(self.launch.rules.settings.term_grace),
            );
            if let Some(turn) = &self.turn {
                OS_PROCESSES.send_signal(turn.process, signal);
            }
            return;
        }
        self.passes.reap_child();
        if self.passes.has_failed_repeatedly() {
            self.end_without_pass();
        } else if self.turn.is_none() && !self.passes.is_running() {
            // Only a pass can end the run, so another pass must be scheduled.
            self.passes.record_output();
        }
    }

    fn start_turn(&mut self, mut command: HeadlessCommand<'r>, input: TurnInput) -> Result<()> {
        self.limits.apply_to(&mut command)?;
        let working_directory = self.last_turn.as_ref().and_then(|turn| turn.files.get_reported_directory());
        let turn = TurnProcess::start(&self.launch, command, input, working_directory.unwrap_or(".".as_ref()))?;
        self.state.turn += 1;
        self.state.running_process = Some(turn.process);
        self.state.has_crashed = false;
        self.state.has_quit = false;
        self.state.was_interrupted = false;
        self.state.has_succeeded = false;
        self.state.is_resume_refused = false;
        if let Some(last_turn) = &mut self.last_turn {
            std::mem::take(&mut last_turn.output).discard_result();
        }
        self.turn = Some(turn);
        Ok(())
    }

    fn poll_turn(&mut self) {
        let has_finished = self.turn.as_mut().is_some_and(|turn| turn.poll_completion(&self.launch.terminal));
        if has_finished && let Some(turn) = self.turn.take() {
            self.handle_turn_end(turn.into_finished());
        }
        let Some(files) =
            self.turn.as_ref().map(|turn| &turn.files).or(self.last_turn.as_ref().map(|turn| &turn.files))
        else {
            return;
        };
        if let Some((conversation, transcript)) = files.get_conversation().zip(files.get_transcript_path()) {
            if self.state.turn == 1 && self.state.transcript.is_none() {
                self.state.has_long_input = files.has_earlier_rows(self.launch.command.agent);
            }
            self.state.conversation = Some(conversation.into());
            self.state.transcript = Some(transcript.into());
        }
        self.state.is_sandboxed |= files.is_confined();
        if let Some(directory) = files.get_reported_directory().or(files.get_argument_directory()) {
            self.state.working_directory = directory.into();
        }
        if self.turn.is_none() && self.exit_code.is_none() {
            self.start_pending_turn();
        }
    }

    fn handle_turn_end(&mut self, finished_turn: FinishedTurn<'r>) {
        let tail = finished_turn
            .files
            .get_transcript_tail()
            .filter(|tail| finished_turn.unrecorded_prompt.is_none() && tail.turn == Some(agents::TurnStatus::Failed));
        let failure = tail.and_then(|tail| tail.failure.as_ref());
        self.progress.print_new_rows();
        if let Some(failure) = failure {
            self.progress.print_line(&format!("The turn has failed: {}", failure.text));
        }
        let has_fault = failure.is_some() || finished_turn.has_crashed || finished_turn.was_interrupted;
        let is_error_exit = (1..128).contains(&finished_turn.exit_code);
        self.state.is_resume_refused =
            self.is_resuming && is_error_exit && !has_fault && finished_turn.unrecorded_prompt.is_some();
        // A hook can block the prompt, and a nudge for `--until` would then reach a model that has no task.
        let lacks_prompt = self.state.turn == 1
            && finished_turn.unrecorded_prompt.is_some()
            && finished_turn.files.get_transcript_tail().is_some();
        let is_prompt_dropped = self.launch.has_until && lacks_prompt && finished_turn.exit_code == 0 && !has_fault;
        if is_prompt_dropped {
            self.progress.print_line("The client exited without sending the prompt to the model.");
        }
        self.state.has_succeeded = finished_turn.exit_code == 0 && !has_fault && !is_prompt_dropped;
        self.state.has_quit = !self.state.has_succeeded && !has_fault && !self.state.is_resume_refused;
        self.state.running_process = None;
        self.state.has_crashed = finished_turn.has_crashed;
        self.state.was_interrupted = finished_turn.was_interrupted;
        let prompted_at = finished_turn.files.get_transcript_tail().and_then(agents::TranscriptTail::prompted_at);
        self.prompted_at = self.prompted_at.or(prompted_at.filter(|time| *time >= finished_turn.files.started_at));
        self.limits.add_usage(finished_turn.usage);
        self.state.cost = self.limits.usage.cost;
        // A summary replaces the input, and only a short one can be sent again after it.
        let is_input_short = self.count_input_bytes() <= self.launch.rules.handoff.fit_units as u64;
        self.state.may_compact = self.limits.usage.reply_count > 0 && is_input_short;
        self.last_turn = Some(finished_turn);
        self.passes.schedule_early_pass();
    }

    /// Returns the size of the caller's prompt argument and stdin.
    fn count_input_bytes(&self) -> u64 {
        self.launch.first_command.count_operand_bytes() as u64 + self.input.count_bytes()
    }

    /// Starts the pending turn or, after a successful turn, the next queued prompt.
    fn start_pending_turn(&mut self) {
        let has_succeeded = self.last_turn.as_ref().is_some_and(|turn| turn.exit_code == 0 && !turn.was_interrupted);
        let next_turn = if let Some(pending_turn) = self.pending_turn.take() {
            pending_turn
        } else if has_succeeded && let Some(prompt) = self.queued_prompts.pop_front() {
            TurnRequest { prompts: vec![prompt], respawn: None }
        } else {
            return;
        };
        if let Err(error) = self.start_next_turn(next_turn) {
            self.end_run(Some(&format!("The agent cannot be started again: {error:#}.")));
        }
    }

    fn start_next_turn(&mut self, TurnRequest { prompts, respawn }: TurnRequest) -> Result<()> {
        self.progress.print_new_rows();
        ensure!(
            !self.last_turn.as_ref().is_some_and(|last_turn| last_turn.output.has_failed()),
            "a write to stdout has failed"
        );
        let was_aborted = self.last_turn.as_ref().is_some_and(|turn| turn.has_crashed || turn.was_interrupted);
        if was_aborted
            && let Some((command, input)) = self.last_turn.as_mut().and_then(|turn| turn.unrecorded_prompt.take())
        {
            return self.start_turn(command, input);
        }
        let mut prompts = VecDeque::from(prompts);
        let prompt = TurnInput::Prompt(prompts.pop_front().unwrap_or_default());
        if !prompts.is_empty() {
            self.queued_prompts = prompts;
        }
        ensure!(respawn.is_some() || self.state.conversation.is_some(), "the conversation id of the run is unknown");
        if let Some(respawn) = respawn {
            let input_bytes = self.count_input_bytes();
            let max_bytes = self.launch.rules.handoff.keep_bytes as u64;
            ensure!(
                respawn.conversation.is_some() || input_bytes <= max_bytes,
                "the input has {input_bytes} bytes, and `handoff.keep_bytes` lets a new conversation get only {max_bytes}"
            );
            if self.state.conversation != respawn.conversation {
                self.state.transcript = None;
            }
            self.state.conversation = respawn.conversation;
            let command = &mut self.launch.command;
            if let Some(option) = &command.agent.command.model
                && let Some(model) = &respawn.model
            {
                command.set_flag(&option.flag, model);
            }
        }
        self.is_resuming = self.state.conversation.is_some();
        self.start_turn(self.launch.command.build_next_turn(self.state.conversation.as_deref()), prompt)
    }

    fn end_run(&mut self, failure: Option<&str>) {
        self.progress.print_new_rows();
        let exit_code = self.last_turn.as_ref().map_or(FAILURE_EXIT_CODE, |turn| turn.exit_code);
        if let Some(cause) = failure {
            self.progress.print_line(cause);
        }
        self.exit_code.get_or_insert(if failure.is_some() { exit_code.max(FAILURE_EXIT_CODE) } else { exit_code });
    }

    /// Ends the run with the exit code of its last turn, because no pass is available to evaluate it.
    fn end_without_pass(&mut self) {
        let Some(last_turn) = self.last_turn.as_ref().filter(|_| self.turn.is_none() && self.exit_code.is_none())
        else {
            return;
        };
        let is_outcome_uncertain = last_turn.exit_code != 0 || last_turn.was_interrupted || self.launch.has_until;
        self.end_run(
            is_outcome_uncertain
                .then_some("No pass is available to supervise this run. `genesis doctor` may show the cause."),
        );
    }
}
