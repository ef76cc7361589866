//! Observes a session whose agent is running.

use std::path::Path;
use std::time::Duration;

use super::{ObserverCache, ProcessCache, RETAINED_FACTS, compute_screen_stamp};
use crate::agents::{self, EvidenceResult, SessionEvidence, TranscriptOwner};
use crate::facts::{
    AgentState, Fact, Facts, InputBox, Observation, SessionIdentity, SessionKey, SignedDuration, TerminalId,
    TerminalState, Time, hash_json,
};
use crate::observe::agent_process::AgentProcess;
use crate::observe::context::ObserverContext;
use crate::observe::prompts::PromptCache;
use crate::os::process::ProcessStat;
use crate::os::shell;
use crate::rules::AgentConfig;

const DETACHED_FAULT: &str =
    "The conversation has moved to the client's daemon, so genesis can neither read it nor intervene.";

impl ObserverCache {
    /// Observes a running agent. Returns `None` if the screen was needed and could not be captured.
    pub(in crate::observe) fn observe_live(
        &mut self,
        context: ObserverContext,
        terminal: TerminalId,
        terminal_state: &TerminalState,
        (process, transcript): (&ProcessStat, Option<&Path>),
        capture: Option<(&str, Time)>,
        now: Time,
    ) -> Option<Observation> {
        if capture.is_none() && !self.has_screen_of(terminal_state) {
            return None;
        }
        if let Some((ansi, captured_at)) = capture {
            let agent = context.rules.agents.get(&self.agent_process.as_ref()?.agent)?;
            let screen = self.state.screen.insert(agents::read_screen(agent, ansi));
            if agents::reads_prompts_from_screen(agent) {
                let get_initial_prompt = || {
                    agents::find_prompt_flag_value(agent, &context.processes.read_argv_lossy(process.id.pid))
                        .map(|prompt| agent.secrets.mask_text(&prompt))
                };
                self.state.prompts.get_or_insert_with(|| PromptCache::new(get_initial_prompt())).take_prompts(screen);
            }
            self.state.last_capture = Some((now, terminal_state.key_at));
            // `output_at` has a resolution of one second, so it would not reflect more output in the second of the
            // capture.
            self.state.screen_stamp =
                (terminal_state.output_at < captured_at.as_second()).then(|| compute_screen_stamp(terminal_state));
        }
        self.refresh_client_files(context, process, transcript, capture.is_some(), now);
        self.observe_in_terminal(context, terminal, terminal_state, process, now)
    }

    /// Observes a session without capturing its screen. Returns `None` unless the session file reports busy, the turn
    /// has progressed since the previous observation, and no key has been pressed. In that case the screen cannot show
    /// a stall.
    pub(in crate::observe) fn observe_from_client_files(
        &mut self,
        context: ObserverContext,
        terminal: &TerminalId,
        terminal_state: &TerminalState,
        process: &ProcessStat,
        now: Time,
    ) -> Option<Observation> {
        let is_recent = |at: Time| (SignedDuration::ZERO..context.rules.settings.capture_every).contains(&(now - at));
        let (captured_at, key_at) = self.state.last_capture?;
        if !is_recent(captured_at) || key_at != terminal_state.key_at || terminal_state.is_attached {
            return None;
        }
        let previous_progress_at = self.state.client_files.get_last_progress_time()?;
        self.refresh_client_files(context, process, None, false, now);
        if self.state.client_files.get_last_progress_time()? <= previous_progress_at {
            return None;
        }
        self.state.screen = None;
        self.state.screen_stamp = None;
        self.observe_in_terminal(context, terminal.clone(), terminal_state, process, now)
    }

    fn observe_in_terminal(
        &mut self,
        context: ObserverContext,
        terminal: TerminalId,
        terminal_state: &TerminalState,
        process: &ProcessStat,
        now: Time,
    ) -> Option<Observation> {
        let mut observation =
            self.build_observation(context, terminal.to_session_key(), Some(terminal), process, now)?;
        observation.facts.set(
            Fact::PaneLocked,
            terminal_state.is_locked || !self.agent_process.as_ref()?.has_keyboard(context, process),
        );
        Some(observation)
    }

    /// Observes an agent that has no terminal, and therefore no user at the keyboard and no input box.
    pub(in crate::observe) fn observe_without_terminal(
        &mut self,
        context: ObserverContext,
        known: &SessionIdentity,
        process: &ProcessStat,
        now: Time,
    ) -> Option<Observation> {
        self.attach_process(context, &known.agent, process);
        let transcript = known.transcript.as_deref();
        let has_transcript_changed =
            transcript != self.state.client_files.transcript.as_ref().map(|cached| cached.path.as_path());
        self.refresh_client_files(context, process, transcript, has_transcript_changed, now);
        let mut observation = self.build_observation(context, known.key.clone(), None, process, now)?;
        observation.facts.set(Fact::Input, InputBox::None);
        observation.facts.set(Fact::PaneLocked, false);
        observation.facts.set_if_unknown(Fact::Background, 0);
        Some(observation)
    }

    /// Reads `process` as the agent `agent_id`, unless the cache already has it for these `rules`.
    pub(super) fn attach_process(&mut self, context: ObserverContext, agent_id: &str, process: &ProcessStat) {
        if self.rules_fingerprint != context.rules.fingerprint || self.agent_process.is_none() {
            self.rules_fingerprint = context.rules.fingerprint;
            self.state = ProcessCache { launched_at: self.state.launched_at, ..ProcessCache::default() };
            self.agent_process = AgentProcess::from_process(context, agent_id, process);
        }
    }

    /// Reads the client's files again. `known_transcript` is the path that a hook has reported.
    pub(super) fn refresh_client_files(
        &mut self,
        context: ObserverContext,
        process: &ProcessStat,
        known_transcript: Option<&Path>,
        has_activity: bool,
        now: Time,
    ) {
        let launched_at = *self.state.launched_at.get_or_insert_with(|| now - context.processes.get_age(process.id));
        let owner = self
            .agent_process
            .as_ref()
            .and_then(|agent_process| agent_process.to_file_owner(context, launched_at, known_transcript));
        if let Some(owner) = owner {
            self.state
                .client_files
                .refresh(TranscriptOwner { screen: self.state.screen.as_ref(), ..owner }, has_activity);
        }
    }

    pub(super) fn build_observation(
        &mut self,
        context: ObserverContext,
        key: SessionKey,
        terminal: Option<TerminalId>,
        process: &ProcessStat,
        now: Time,
    ) -> Option<Observation> {
        let agent_process = self.agent_process.as_ref()?;
        let state = &mut self.state;
        let agent = context.rules.agents.get(&agent_process.agent)?;
        let estimated_launch_at = state.launched_at?;
        let owner = agent_process.to_file_owner(context, estimated_launch_at, None);
        let screen = state.screen.as_ref().filter(|_| terminal.is_some());
        let is_screen_skipped = terminal.is_some() && screen.is_none();
        // The clock may also have been adjusted before the first observation.
        let launched_at = state
            .client_files
            .status
            .as_ref()
            .and_then(|status| status.launched_at)
            .map_or(estimated_launch_at, |recorded_at| recorded_at.min(estimated_launch_at));
        let transcript = state.client_files.transcript.as_ref();
        let has_teammates = screen.is_some_and(|screen| !screen.agent_rows.is_empty());
        let idle_teammates = owner
            .filter(|_| has_teammates)
            .and_then(|owner| state.client_files.list_idle_teammates(owner))
            .unwrap_or_default();
        let evidence = SessionEvidence {
            screen,
            status: state.client_files.status.as_ref(),
            idle_teammates: &idle_teammates,
            has_no_shell: screen.is_some_and(|screen| screen.shows_command)
                && !context
                    .processes
                    .list_descendants(process.id.pid, |_| true)
                    .iter()
                    .any(|descendant| descendant.is_session_leader || shell::is_shell(descendant)),
            tail: transcript.map(|transcript| &transcript.tail),
            launched_at: Some(launched_at),
            now: Some(now),
            time_zone: agent_process.time_zone.as_deref(),
        };
        let is_detached = state.client_files.is_detached();
        let evaluation = match is_detached {
            true => EvidenceResult::default(),
            false => {
                agents::evaluate_evidence(context.rules, &agent_process.agent, evidence, &mut state.classified_error)
            }
        };
        let identity = SessionIdentity {
            key,
            agent: agent_process.agent.clone(),
            terminal,
            process: process.id,
            transcript: transcript.map(|transcript| transcript.path.clone()),
        };

        let mut facts = evaluation.facts;
        agent_process.set_facts(&mut facts);
        facts.set(Fact::Detached, is_detached);
        facts.set(Fact::Conversation, state.client_files.get_conversation().filter(|_| !is_detached));
        facts.set(
            Fact::Cwd,
            agent_process
                .working_directory
                .clone()
                .or_else(|| context.processes.read_cwd(process.id.pid))
                .map(|directory| directory.to_string_lossy().into_owned()),
        );
        facts.set(Fact::Age, SignedDuration::try_from(context.processes.get_age(process.id)).ok());
        facts.set(Fact::Crashed, false);
        facts.set(Fact::Memory, measure_memory_gigabytes(agent, process, context));
        facts.set(Fact::Scheduled, state.client_files.has_scheduled_work(agent, launched_at, now));
        let draft = screen.and_then(|screen| screen.draft_hash);
        state.permissions.launched_at = Some(launched_at);
        state.track_permissions(agent, &mut facts);
        if is_screen_skipped {
            facts.mark_screen_skipped();
        } else {
            state.measure_background_activity(agent, &facts, process, context);
        }
        state.retain_facts(&facts);
        state.boot_id.get_or_insert_with(|| context.processes.get_boot_id());
        let progress = evaluation
            .progress_hash
            .map(|visible_progress| hash_json((visible_progress, state.subagent_bytes, state.tool_cpu_seconds)));
        let faults = if is_detached { vec![DETACHED_FAULT.into()] } else { Vec::new() };
        Some(Observation {
            identity,
            facts,
            reply_hash: evaluation.reply_hash,
            draft_hash: draft,
            progress_hash: progress,
            faults,
            terminal: None,
            headless_run: None,
            task_changes: evaluation.tasks,
            activity: evaluation.activity,
        })
    }
}

impl ProcessCache {
    /// Sets `session.permission_mode` in `facts` from the most recent evidence, and tracks the user's choice of a
    /// preset.
    pub(super) fn track_permissions(&mut self, agent: &AgentConfig, facts: &mut Facts) {
        let is_running = !facts.has_value(Fact::State, AgentState::Exited);
        let screen = self.screen.as_ref().filter(|_| is_running);
        let tail = self.client_files.transcript.as_ref().map(|transcript| &transcript.tail);
        let recorded_mode = self.permissions.take_new_mode(tail);
        let shown_mode = screen.and_then(|screen| screen.permission_mode.as_deref());
        let [.., previous_mode] = &mut self.retained_facts;
        if let Some(mode) = shown_mode.or(recorded_mode) {
            *previous_mode = Some(mode.into());
        }
        facts.set(Fact::PermissionMode, previous_mode.as_deref());

        if let Some(screen) = screen.filter(|_| agent.command.sandbox.is_some()) {
            self.permissions.set_has_transcript(tail.is_some());
            self.permissions.observe_screen(screen);
        }
    }

    pub(super) fn retain_facts(&mut self, facts: &Facts) {
        self.has_model_changed = facts[Fact::ModelChanged].as_bool().unwrap_or(self.has_model_changed);
        for (fact, retained) in RETAINED_FACTS.into_iter().zip(&mut self.retained_facts) {
            if let Some(text) = facts[fact].as_text().filter(|text| retained.as_deref() != Some(text)) {
                *retained = Some(text.into());
            }
        }
    }

    /// Measures activity that appears neither on the screen nor in the transcript: subagent output and tool CPU time.
    /// It is skipped for an idle agent.
    fn measure_background_activity(
        &mut self,
        agent: &AgentConfig,
        facts: &Facts,
        process: &ProcessStat,
        context: ObserverContext,
    ) {
        let is_busy = facts.has_value(Fact::State, AgentState::Busy);
        let has_subagents = facts[Fact::Background].as_number().is_some_and(|count| count > 0.0);
        if is_busy || has_subagents {
            self.subagent_bytes = self.client_files.count_subagent_bytes(agent);
        }
        // CPU time counts in whole seconds and only during a tool call. Otherwise an idle helper process would hide a
        // hang.
        if is_busy && (has_subagents || !facts.has_value(Fact::ToolRunning, false)) {
            let tools = context.processes.list_descendants(process.id.pid, |_| true);
            self.tool_cpu_seconds = tools.iter().map(|tool| tool.cpu_time).sum::<Duration>().as_secs();
        }
    }
}

fn measure_memory_gigabytes(agent: &AgentConfig, process: &ProcessStat, context: ObserverContext) -> f64 {
    let children = if agent.runs_in_child { context.processes.list_children(process.id.pid) } else { Vec::new() };
    // The agent's tools run in their own process groups, and are excluded.
    let group_members = children
        .into_iter()
        .filter_map(|pid| context.processes.read_stat(pid))
        .filter(|child| child.group_id == process.group_id);
    let max_bytes = group_members.map(|child| child.resident_bytes).fold(process.resident_bytes, u64::max);
    (max_bytes as f64 / 1e7).round() / 100.0
}
