//! Observes a headless run. The run's own process locates the transcript, and reports whether a turn is running.

use super::ObserverCache;
use crate::agents::ClientStatus;
use crate::facts::{
    AgentState, EndedBy, ErrorClass, Fact, Facts, InputBox, Observation, SignedDuration, Time, UntilResult,
};
use crate::host::HeadlessLocation;
use crate::observe::context::ObserverContext;

impl ObserverCache {
    /// Returns `None` if the run's process has exited, or if the rules do not define its agent.
    pub(in crate::observe) fn observe_headless(
        &mut self,
        context: ObserverContext,
        location: HeadlessLocation,
        memory_free: Option<f64>,
        now: Time,
    ) -> Option<Observation> {
        let HeadlessLocation { id, session_name, run } = location;
        let run_process = &context.processes.find_process(id.server)?;
        let agent = context.rules.agents.get(&run.agent)?;
        self.attach_process(context, &run.agent, run_process);
        let agent_process = self.agent_process.as_mut()?;
        agent_process.client_directory = None;
        agent_process.working_directory = Some(run.working_directory.clone());
        let state = Some(if run.running_process.is_some() { AgentState::Busy } else { AgentState::Idle });
        let status = ClientStatus {
            conversation: run.conversation.clone().unwrap_or_default(),
            state,
            ..ClientStatus::default()
        };
        self.state.client_files.refresh_from(agent, status, run.transcript.as_deref());

        // Tools are descendants of the turn's process. The run's process is also the parent of passes, which must not
        // count as tools.
        let turn_process = run.running_process.and_then(|process| context.processes.find_process(process));
        let process = turn_process.as_ref().unwrap_or(run_process);
        self.refresh_client_files(context, process, None, false, now);
        let mut observation = self.build_observation(context, id.to_session_key(), None, process, now)?;
        observation.identity.process = run_process.id;
        let facts = &mut observation.facts;
        facts.set(Fact::Name, self.format_session_name(&session_name, &id.server.pid.to_string()));
        facts.set(Fact::Agent, run.agent.as_str());
        facts.set(Fact::MemoryFree, memory_free);
        set_constant_facts(facts);
        facts.set(Fact::Conversation, run.conversation.as_deref());
        facts.set(Fact::Age, SignedDuration::try_from(context.processes.get_age(run_process.id)).ok());

        let has_compact_command = agent.typing.compact.is_some() && agent.headless.as_ref()?.takes_commands;
        facts.set(Fact::CanCompact, has_compact_command && run.may_compact);
        facts.set(Fact::ResumeRefused, run.is_resume_refused);
        facts.set(Fact::LongInput, run.has_long_input);
        facts.set(Fact::ProcessCount, run.turn);
        if run.has_until {
            facts.set(Fact::UntilResult, UntilResult::Unchecked);
        }
        // The exit status takes precedence over an open turn in the transcript, and over the error of an earlier
        // process.
        if run.has_succeeded {
            facts.set(Fact::EndedBy, EndedBy::Agent);
            facts.set(Fact::ErrorClass, ErrorClass::None);
        }
        // Behind `ssh` or in a container the transcript is not accessible, so a lack of output is no evidence of a
        // stall.
        if run.transcript.is_none() {
            facts.set(Fact::QuietFor, SignedDuration::ZERO);
        }
        // A turn that is interrupted before its first row leaves the transcript at the end of the previous turn. Like
        // every interrupt, it is reported as the user's, and `derive` attributes it to the step that sent it.
        if run.has_quit || (run.was_interrupted && run.transcript.is_some()) {
            facts.set(Fact::EndedBy, EndedBy::Person);
        }
        if run.has_crashed {
            facts.set(Fact::State, AgentState::Exited);
            for fact in [Fact::Crashed, Fact::DiedAtWork] {
                facts.set(fact, true);
            }
        }
        observation.identity.terminal = Some(id);
        observation.headless_run = Some(run.into());
        Some(observation)
    }
}

/// Sets the facts that are equal for all headless runs, so that no rule or veto is undecided for lack of a terminal.
fn set_constant_facts(facts: &mut Facts) {
    for fact in [Fact::Managed, Fact::CanType, Fact::CanRestart, Fact::CanClear, Fact::CanInterrupt] {
        facts.set(fact, true);
    }
    for fact in [Fact::Attended, Fact::Attached, Fact::PaneLocked, Fact::CanWake, Fact::Scheduled] {
        facts.set(fact, false);
    }
    facts.set(Fact::Input, InputBox::Empty);
    facts.set(Fact::ScreenTail, "");
    facts.set(Fact::Background, 0);
    facts.set(Fact::Shells, 0);
    facts.set_if_unknown(Fact::ToolRunning, false);
}
