//! Collects evidence about a conversation from the session's terminal and launch file, to supplement its transcript.

use std::ops::RangeInclusive;
use std::path::Path;

use super::load_handoff_summary;
use super::original_text::restore_original_text;
use super::records::RecordDirectory;
use super::work::estimate_launch_time;
use crate::act::StepExecutor;
use crate::act::launch_file::{LAUNCH_FILE, LaunchRecord, PrivateDirectory};
use crate::agents::handoff::{HandoffSummary, LiveEvidence, RecordStore, ScreenTail, find_reference};
use crate::agents::{self, LoggedPrompt, find_client};
use crate::facts::{
    AgentState, EndedBy, Fact, HookEventSource, InputBox, SessionIdentity, Time, hash_without_whitespace,
};
use crate::host::Terminal;
use crate::os::System;
use crate::os::file::get_modified_time;
use crate::rules::{AgentConfig, Rules, SecretMasker};
use crate::step::StepRequest;

#[derive(Default)]
pub struct HandoffEvidence {
    /// The masked text of the conversation on the screen.
    pub screen: Option<String>,
    /// The user's prompts, for a client without a transcript.
    pub prompts: Vec<String>,
    /// The user has started a new conversation since the last handoff.
    pub is_standalone: bool,
    /// The name of the record that a handoff on the screen refers to, for a client without a transcript.
    pub record_name: Option<String>,
    /// The fields of a `ScreenTail`.
    pub screen_tail: Option<(String, RangeInclusive<Time>)>,
    pub launch_prompt: Option<String>,
    pub resumed_at: Option<Time>,
    pub logged_prompts: Vec<LoggedPrompt>,
}

impl HandoffEvidence {
    /// Returns the summary that the conversation started from, as far as that is known without its transcript.
    pub(super) fn find_predecessor(&self, records: &RecordDirectory, request: &StepRequest) -> HandoffSummary {
        match &request.inherited_handoff {
            _ if self.is_standalone => HandoffSummary::default(),
            Some(handoff) => load_handoff_summary(Some(handoff)),
            None => self.record_name.as_ref().and_then(|name| records.load_record(name)).unwrap_or_default(),
        }
    }

    pub(super) fn to_live_evidence<'a>(&'a self, rules: &'a Rules, request: &StepRequest) -> LiveEvidence<'a> {
        let screen = self.screen_tail.clone().zip(rules.agents.get(&request.target.agent));
        let is_ended_by_genesis =
            matches!(request.facts[Fact::EndedBy].parse_variant(), Some(EndedBy::Genesis | EndedBy::Rule));
        LiveEvidence {
            screen: screen.map(|((tail, period), agent)| ScreenTail { agent, tail, period }),
            is_interrupted_by_genesis: is_ended_by_genesis || request.has_returned_prompt(),
            launch_prompt: self.launch_prompt.as_deref(),
            resumed_at: self.resumed_at,
            logged_prompts: &self.logged_prompts,
        }
    }
}

pub fn gather_evidence(executor: &StepExecutor, request: &StepRequest) -> HandoffEvidence {
    let Ok(agent) = executor.get_agent(request) else { return HandoffEvidence::default() };
    if executor.get_turn_runner(request).is_some() {
        // A headless run has no screen, and repeats its launch prompt by itself.
        return HandoffEvidence { logged_prompts: read_logged_prompts(agent, request), ..HandoffEvidence::default() };
    }
    let Ok(terminal) = executor.get_terminal(request) else { return HandoffEvidence::default() };
    let system = executor.system;
    let argv = read_launch_argv(executor.state_dir, agent, request).unwrap_or_default();
    let launch_prompt = agents::find_launch_prompt(agent, &argv);
    let has_transcript = agent.records.is_some() && request.target.transcript.is_some();
    if agents::reads_prompts_from_screen(agent) && !has_transcript {
        return gather_screen_evidence(executor, request, agent, &*terminal, launch_prompt);
    }
    // The period is read first, so that the capture is at least as recent as each prompt in the period.
    let has_crashed_while_idle =
        request.facts.has_value(Fact::State, AgentState::Exited) && request.facts.has_value(Fact::DiedAtWork, false);
    let may_show_rewind = has_crashed_while_idle
        || request.facts.has_value(Fact::State, AgentState::Idle)
        || request.facts.has_value(Fact::EventSource, HookEventSource::Compact);
    let period = may_show_rewind.then(|| find_rendered_period(agent, &request.target, system)).flatten();
    let capture = terminal.capture_screen();
    let screen_tail = capture.as_ref().zip(period).and_then(|(capture, period)| {
        let screen = match has_crashed_while_idle {
            true => agents::read_last_frame(agent, capture)?,
            false => agents::read_screen(agent, capture),
        };
        let shows_end = !screen.is_end_hidden && matches!(screen.input, Some(InputBox::Empty | InputBox::Draft));
        shows_end.then_some((screen.tail, period))
    });
    HandoffEvidence {
        logged_prompts: read_logged_prompts(agent, request),
        screen: capture.map(|capture| agents::sanitize_capture(&agent.secrets, &capture)),
        screen_tail,
        // The transcript records a slash command in a different form, or not at all.
        launch_prompt: launch_prompt.filter(|text| !text.starts_with('/') || request.target.transcript.is_none()),
        resumed_at: estimate_launch_time(request.target.process, system).filter(|_| agents::is_resuming(agent, &argv)),
        ..HandoffEvidence::default()
    }
}

/// Returns the prompts that the client has logged outside its transcript, if the agent has exited.
fn read_logged_prompts(agent: &AgentConfig, request: &StepRequest) -> Vec<LoggedPrompt> {
    match (find_client(agent), &request.target.transcript) {
        (Some(client), Some(path)) if request.facts.has_value(Fact::State, AgentState::Exited) => {
            client.read_logged_prompts(path)
        }
        _ => Vec::new(),
    }
}

/// Returns the command line of the agent, if the agent is still in its first conversation.
fn read_launch_argv(state_dir: &Path, agent: &AgentConfig, request: &StepRequest) -> Option<Vec<String>> {
    if request.facts[Fact::Generation].as_number() != Some(1.0) {
        return None;
    }
    let launch: LaunchRecord =
        PrivateDirectory::for_launch(state_dir, &request.target.key).ok()?.read_json(LAUNCH_FILE).ok()??;
    let original_argv =
        launch.original_command.map(|original| original.argv).filter(|argv| agents::is_program(agent, argv));
    let get_observed_argv = || launch.argv.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    (launch.process == request.target.process).then(|| original_argv.unwrap_or_else(get_observed_argv))
}

/// Returns the period from the launch of the agent to its last status change, if its client needs a `ScreenTail`.
fn find_rendered_period(
    agent: &AgentConfig,
    session: &SessionIdentity,
    system: &System,
) -> Option<RangeInclusive<Time>> {
    let client = find_client(agent).filter(|_| !agent.handover.banner.is_empty())?;
    let read_status_metadata = |directory| client.get_status_path(directory, session.process.pid)?.metadata().ok();
    let metadata = session.transcript.as_ref()?.ancestors().find_map(read_status_metadata)?;
    Some(estimate_launch_time(session.process, system)?..=get_modified_time(&metadata))
}

fn gather_screen_evidence(
    executor: &StepExecutor,
    request: &StepRequest,
    agent: &AgentConfig,
    terminal: &dyn Terminal,
    launch_prompt: Option<String>,
) -> HandoffEvidence {
    let observed = executor.context.observe_session(&request.target).map(|view| view.prompts).unwrap_or_default();
    let capture = if agent.screen.scrolls_off { terminal.capture_scrollback() } else { terminal.capture_screen() }
        .unwrap_or_default();
    let plain_text = agents::sanitize_capture(&agent.secrets, &capture);
    let has_blocks = agent.screen.scrolls_off || !agent.screen.blocks.is_empty();
    let (captured_prompts, text) = agents::read_conversation(agent, if has_blocks { &capture } else { "" });

    // Prompts that are no longer in the scrollback are older than all prompts in it.
    let mut prompts = observed.list;
    prompts.retain(|prompt| {
        !captured_prompts.iter().any(|other| hash_without_whitespace(other) == hash_without_whitespace(prompt))
    });
    prompts.extend(captured_prompts);
    if prompts.is_empty() && !observed.is_user_initiated {
        prompts.extend(launch_prompt.as_ref().map(|text| agent.secrets.mask_text(text)));
    }
    let unmasked_agent = AgentConfig { secrets: SecretMasker::default(), ..agent.clone() };
    let (unmasked_prompts, _) = agents::read_conversation(&unmasked_agent, &capture);
    restore_original_text(agent, &mut prompts, unmasked_prompts.into_iter().chain(launch_prompt));
    HandoffEvidence {
        record_name: find_reference(&plain_text).map(String::from),
        screen: [text, plain_text].into_iter().find(|text| !text.is_empty()),
        prompts,
        is_standalone: observed.is_user_initiated,
        ..HandoffEvidence::default()
    }
}
