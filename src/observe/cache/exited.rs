//! Observes a session whose agent has exited.

use super::{ObserverCache, ProcessCache, RETAINED_FACTS, RootExit};
use crate::agents::{self, TurnStatus};
use crate::facts::{
    AgentState, CutOff, ErrorClass, Fact, Facts, InputBox, Observation, SessionIdentity, TerminalState,
};
use crate::host;
use crate::observe::agent_process::AgentProcess;
use crate::observe::client_files;
use crate::observe::context::ObserverContext;
use crate::os::file::open_regular;
use crate::os::process::Signal;
use crate::os::shell::ProcessOrigin;

impl ObserverCache {
    /// Observes an agent that has exited from `terminal`. Returns `None` if the terminal's root process has died and
    /// the host has not yet reported its exit status.
    pub(in crate::observe) fn observe_exited(
        &mut self,
        context: ObserverContext,
        known: &SessionIdentity,
        terminal: &TerminalState,
    ) -> Option<Observation> {
        self.sync_process(known);
        let origin = self.agent_process.as_ref().map(|agent_process| agent_process.origin);
        // If the host reports no pid, the terminal's root process is the agent's, unless that one's exit has been
        // recorded.
        let has_same_root = self.agent_process.as_ref().is_some_and(|agent| match terminal.get_root_pid() {
            Some(pid) => pid == agent.pane_pid,
            None => self.state.root_exit.is_none(),
        });
        let was_root = has_same_root && origin == Some(ProcessOrigin::Pane);
        if was_root && !terminal.is_dead {
            return None;
        }
        let is_terminal_free = match origin {
            _ if terminal.is_dead => true,
            Some(ProcessOrigin::Shell(shell)) => {
                context.processes.find_process(shell).is_some_and(|shell| context.processes.is_foreground(&shell))
            }
            _ => false,
        };
        // A wrapper that exits with its agent passes the signal on in its own exit status.
        let has_ended_with_root = matches!(origin, Some(ProcessOrigin::Pane | ProcessOrigin::Script));
        if has_same_root && terminal.is_dead {
            self.state.root_exit = Some(RootExit { signal: terminal.killed_by });
        } else if !has_same_root {
            self.state.root_exit.get_or_insert(RootExit { signal: None });
        }
        let signal = self.state.root_exit.and_then(|exit| exit.signal);
        self.state.has_crashed = self.has_crashed(context, signal.filter(|_| has_ended_with_root));
        let mut observation = self.build_exit_observation(context, known, self.state.has_crashed);
        // A terminal that the user or a launch has restarted needs no crash recovery.
        let has_relay = || {
            terminal.get_root_pid().is_some_and(|pid| {
                context
                    .processes
                    .list_descendants(pid, |_| true)
                    .iter()
                    .any(|descendant| host::run::is_relay(descendant, context.processes))
            })
        };
        observation
            .facts
            .set(Fact::Crashed, self.state.has_crashed && (terminal.is_dead || (has_same_root && !has_relay())));
        observation.facts.set(Fact::PaneLocked, terminal.is_locked || !is_terminal_free);
        Some(observation)
    }

    /// Observes a session whose terminal was lost because its server exited. Returns `None` while the machine is
    /// shutting down, so that the next observation detects the reboot.
    pub(in crate::observe) fn observe_cut_off(
        &mut self,
        context: ObserverContext,
        known: &SessionIdentity,
        is_shutting_down: impl Fn() -> bool,
    ) -> Option<Observation> {
        self.sync_process(known);
        let has_crashed = self.state.cut_off.is_none() && self.has_crashed(context, None);
        let mut observation = self.build_exit_observation(context, known, has_crashed);
        let Observation { facts, identity, .. } = &mut observation;
        if self.state.cut_off.is_none() {
            let has_rebooted = self.state.boot_id.is_some_and(|boot_id| boot_id != context.processes.get_boot_id());
            if !has_rebooted && is_shutting_down() {
                return None;
            }
            // On SIGHUP a client removes its session file and leaves the turn open in its transcript.
            let has_open_turn = || {
                let mut file = open_regular(identity.transcript.as_ref()?).ok()?;
                let tail = agents::read_tail(context.rules.agents.get(&known.agent)?, &mut file).ok()?;
                Some(tail.turn? != TurnStatus::Ended && tail.progressed_at >= self.state.launched_at)
            };
            let was_working = facts[Fact::DiedAtWork].as_bool().or_else(has_open_turn);
            self.state.cut_off = Some((if has_rebooted { CutOff::Reboot } else { CutOff::Server }, was_working));
        }
        let (cause, was_working) = self.state.cut_off?;
        facts.set(Fact::CutOff, cause);
        facts.set(Fact::DiedAtWork, was_working);
        // A hook may have reported a later conversation to the engine.
        if !has_crashed {
            facts.set(Fact::Conversation, None::<&str>);
        }
        for fact in [Fact::Crashed, Fact::PaneLocked, Fact::Attended, Fact::CanWake] {
            facts.set(fact, false);
        }
        for fact in [Fact::CanType, Fact::CanRestart] {
            facts.set(fact, true);
        }
        // The engine retains the value that it had from the terminal.
        facts.set(Fact::Managed, None::<bool>);
        Some(observation)
    }

    /// Switches the cache to the process in `known` if that is newer. A hook may have reported a process that started
    /// and exited between two observations.
    pub(in crate::observe) fn sync_process(&mut self, known: &SessionIdentity) {
        if let Some(cached) =
            self.agent_process.as_mut().filter(|cached| cached.process.start_time < known.process.start_time)
        {
            cached.process = known.process;
            let [cwd, ..] = std::mem::take(&mut self.state.retained_facts);
            self.state = ProcessCache {
                boot_id: self.state.boot_id,
                retained_facts: [cwd, None, None, None],
                ..Default::default()
            };
        }
    }

    /// Builds the observation of an exited agent. After a crash the client's files are read again, because they contain
    /// everything since the previous pass.
    fn build_exit_observation(
        &mut self,
        context: ObserverContext,
        known: &SessionIdentity,
        has_crashed: bool,
    ) -> Observation {
        let mut facts = Facts::default();
        let mut identity = known.clone();
        facts.set(Fact::State, AgentState::Exited);
        facts.set(Fact::Input, InputBox::None);
        facts.set(Fact::ErrorClass, ErrorClass::None);
        facts.set(Fact::Background, 0);
        facts.set(Fact::ModelChanged, self.state.has_model_changed);
        for fact in [Fact::ErrorVerified, Fact::ToolRunning, Fact::Detached] {
            facts.set(fact, false);
        }
        for fact in [Fact::ErrorSignature, Fact::ErrorText, Fact::WaitingFor] {
            facts.set(fact, "");
        }
        for (fact, value) in RETAINED_FACTS.into_iter().zip(&self.state.retained_facts) {
            facts.set(fact, value.as_deref());
        }
        if let Some(agent_process) = &self.agent_process {
            agent_process.set_facts(&mut facts);
            let owner = agent_process.to_file_owner(context, self.state.launched_at.unwrap_or_default(), None);
            if let Some(owner) = owner.filter(|_| has_crashed) {
                let client_files = &mut self.state.client_files;
                client_files.refresh(owner, false);
                facts.set(Fact::DiedAtWork, client_files.is_working());
                if let Some(conversation) = client_files.get_conversation() {
                    facts.set(Fact::Conversation, conversation);
                    identity.transcript = client_files.transcript.as_ref().map(|transcript| transcript.path.clone());
                    self.state.retain_facts(&facts);
                }
            }
            if let Some(owner) = owner {
                self.state.client_files.advance_transcript(owner.agent);
                self.state.track_permissions(owner.agent, &mut facts);
            }
        }
        Observation { identity, facts, ..Observation::default() }
    }

    /// Returns whether the agent crashed. `killed_by` is the signal that terminated it, if known.
    pub(in crate::observe) fn has_crashed(&self, context: ObserverContext, killed_by: Option<i32>) -> bool {
        let has_stale_session_file = |agent_process: &AgentProcess| {
            agent_process
                .to_file_owner(context, self.state.launched_at.unwrap_or_default(), None)
                .and_then(client_files::has_stale_session_file)
                == Some(true)
        };
        match killed_by {
            _ if self.state.client_files.is_detached() => false,
            Some(signal) => ![Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw).contains(&signal),
            None => self.state.has_crashed || self.agent_process.as_ref().is_some_and(has_stale_session_file),
        }
    }
}
