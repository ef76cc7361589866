//! Executes a restart plan: terminates the old agent and starts the new one. Every operation is idempotent.

use anyhow::{Context, Result, bail};

use super::Respawner;
use crate::act::failure::classify_error;
use crate::act::launch_file::{LAUNCH_FILE, LaunchRecord, PrivateDirectory, delete_launch};
use crate::act::plan::{PlanClaim, PlanFile, RespawnPlan, RestartPlan};
use crate::act::stop;
use crate::act::typing::is_ready;
use crate::facts::{Fact, ProcessId, TerminalId, format_duration};
use crate::host::Terminal;
use crate::os::to_timeout;
use crate::step::{StepFailure, StepOutcome, step_failure};

impl Respawner<'_> {
    /// Restarts the agent if `plan` requires it. Returns `None` once there is an agent to type into.
    pub(super) fn restart_agent(&self, terminal: &dyn Terminal, plan: &mut RespawnPlan) -> Result<Option<StepOutcome>> {
        let Some(restart) = plan.restart.clone() else { return Ok(None) };
        match &restart.previous_terminal {
            Some(old) if old == terminal.id() => return self.move_to_new_terminal(terminal, plan).map(Some),
            Some(old) => self.delete_old_launch(old)?,
            None => {}
        }
        let is_launched = matches!(self.plan_file.read_claim(), Some(PlanClaim::Process(_)));
        if self.operation.phase.is_finish() && !is_launched && self.is_agent_intact(plan, &restart) {
            self.plan_file.try_claim(&PlanClaim::Cancelled)?;
            return Ok(Some(StepOutcome::NotStarted));
        }
        let replace_result =
            if self.plan_file.read_claim().is_none() { self.replace_process(terminal, plan, &restart) } else { Ok(()) };
        if self.operation.phase.is_last_attempt() {
            self.plan_file.try_claim(&PlanClaim::Cancelled)?;
        }
        let launch_result = match (self.plan_file.read_claim(), replace_result) {
            (Some(PlanClaim::Process(agent)), _) => self.wait_for_startup(terminal, agent),
            (None, Err(cause)) => return Ok(Some(StepOutcome::Unfinished(classify_error(&cause)))),
            (_, replace_result) => {
                replace_result.and(Err(step_failure!(LaunchCancelled, "the pane did not start the new agent").into()))
            }
        };
        if restart.previous_terminal.is_some()
            && let Err(error) = terminal.set_title(&self.request.target.agent)
        {
            tracing::warn!(%error, "cannot set the title of the new terminal");
        }
        launch_result.map(|()| None)
    }

    /// Returns whether an interrupted restart has left the agent running, in which case the pause and the vetoes must
    /// be evaluated again. This includes an agent that has survived SIGTERM.
    fn is_agent_intact(&self, plan: &RespawnPlan, restart: &RestartPlan) -> bool {
        let grace = self.executor.rules.settings.term_grace;
        let remaining = (grace - (self.executor.system.clock.now() - plan.issued_at)).min(grace);
        restart.is_tentative
            || !self.executor.system.wait_for_exit(&[self.request.target.process], to_timeout(remaining))
    }

    /// Marks the restart as committed, after which it must be completed.
    fn commit_restart(&self, plan: &mut RespawnPlan) -> Result<()> {
        if let Some(restart) = plan.restart.as_mut().filter(|restart| restart.is_tentative) {
            restart.is_tentative = false;
            plan.issued_at = self.executor.system.clock.now();
            self.plan_file.update_plan(plan)?;
        }
        Ok(())
    }

    /// Moves the session to a new terminal, where the restart continues, unless another agent now runs in the old
    /// terminal.
    fn move_to_new_terminal(&self, terminal: &dyn Terminal, plan: &mut RespawnPlan) -> Result<StepOutcome> {
        let is_tentative = plan.restart.as_ref().is_some_and(|restart| restart.is_tentative);
        let is_unchanged =
            self.executor.context.observe_session(&self.request.target).is_some_and(|view| self.matches_request(&view));
        if !is_unchanged || (is_tentative && self.operation.phase.is_finish()) {
            return Ok(StepOutcome::NotStarted);
        }
        self.commit_restart(plan)?;
        let launch: LaunchRecord = self.plan_file.directory.read_json(LAUNCH_FILE)?.with_context(|| {
            step_failure!(LaunchUnknown, "{} does not exist", self.plan_file.directory.0.join(LAUNCH_FILE).display())
        })?;
        let new_terminal = if self.request.facts.is_cut_off() {
            // The suffix after `:` or `@` only disambiguates sessions with the same name.
            let name: String = self.request.facts[Fact::Name].to_string().split([':', '@']).take(1).collect();
            terminal.reopen(
                self.request.job_id,
                &name,
                launch.original_command.as_ref().map(|original| original.directory.as_path()),
            )?
        } else {
            terminal.open_adjacent(self.request.job_id)?
        };
        let plan_file = PlanFile::new(
            PrivateDirectory::for_launch(self.executor.state_dir, &new_terminal.to_session_key())?,
            self.request.job_id,
        );
        plan_file.directory.write_json(LAUNCH_FILE, &launch)?;
        plan_file.create_plan(plan)?;
        Ok(StepOutcome::Moved(new_terminal))
    }

    /// Deletes the launch file of the terminal `old`, unless it now belongs to another agent. The move must already be
    /// committed.
    fn delete_old_launch(&self, old: &TerminalId) -> Result<()> {
        let saved = PrivateDirectory::for_launch(self.executor.state_dir, &old.to_session_key())?
            .read_json::<LaunchRecord>(LAUNCH_FILE)?;
        if saved.is_some_and(|launch| launch.process == self.request.target.process) {
            delete_launch(self.executor.state_dir, &old.to_session_key());
        }
        Ok(())
    }

    /// Terminates the old agent and starts the new one. After an error the plan remains valid for a later pass, unless
    /// no signal was sent or the terminal is lost.
    fn replace_process(&self, terminal: &dyn Terminal, plan: &mut RespawnPlan, restart: &RestartPlan) -> Result<()> {
        let hold_result = terminal.keep_open(self.request.job_id).map_err(Into::into);
        // Once the old agent is dead, a host timeout must not cancel the restart.
        if restart.is_tentative
            && let Err(cause) = hold_result.and_then(|()| self.commit_restart(plan))
        {
            self.plan_file.try_claim(&PlanClaim::Cancelled)?;
            return Err(cause);
        }
        stop::terminate_processes(
            &restart.target_processes,
            self.request.target.process,
            self.executor.rules,
            self.executor.system,
        )?;
        let Err(cause) = self.start_launcher(terminal) else { return Ok(()) };

        // Poll, because a single observation could catch the launcher between `fork` and `exec`.
        let is_terminal_usable = || self.plan_file.read_claim().is_some() || !self.is_terminal_lost(terminal);
        if !self
            .executor
            .system
            .clock
            .wait_until(to_timeout(self.executor.rules.settings.launch_settle), is_terminal_usable)
        {
            self.plan_file.try_claim(&PlanClaim::Cancelled)?;
            bail!(step_failure!(
                TerminalLost,
                "the new agent was not started, because its pane is closed or runs another program"
            ));
        }
        Err(cause)
    }

    /// Returns whether the terminal is known to be closed, or to run something other than the launcher.
    fn is_terminal_lost(&self, terminal: &dyn Terminal) -> bool {
        let Some(state) = terminal.read_state() else { return terminal.is_closed() };
        !state.is_dead && !self.processes.read_argv(state.pid).is_some_and(|argv| argv.ends_with(&self.launcher))
    }

    /// Runs the launcher in the terminal as soon as the terminal is free, and waits for the plan to be claimed.
    fn start_launcher(&self, terminal: &dyn Terminal) -> Result<()> {
        let timeout = self.executor.rules.settings.launch_timeout;
        let mut restart_result = Ok(false);
        let was_claimed = self.executor.system.clock.wait_until(to_timeout(timeout), || {
            let is_claimed = self.plan_file.read_claim().is_some();
            if !is_claimed && restart_result != Ok(true) {
                restart_result = terminal.restart_process(&self.launcher).map(|()| true);
            }
            is_claimed
        });
        let cause = match restart_result {
            _ if was_claimed => return Ok(()),
            Err(error) => error.to_string(),
            Ok(_) => "see the pane for the cause".into(),
        };
        bail!(step_failure!(
            AgentNotStarted,
            "the pane did not start the new agent within {}: {cause}",
            format_duration(timeout)
        ))
    }

    /// Waits until `agent` is ready or `launch_settle` has elapsed, and fails if it exits. The terminal is still held,
    /// so it retains the agent's last output.
    fn wait_for_startup(&self, terminal: &dyn Terminal, agent: ProcessId) -> Result<()> {
        let settings = &self.executor.rules.settings;
        let is_agent_ready =
            || self.executor.context.observe_session(&self.request.target).is_some_and(|view| is_ready(&view));
        let timeout = to_timeout(settings.launch_settle).saturating_sub(self.processes.get_age(agent));
        self.executor.system.clock.wait_until(timeout, || !self.processes.is_alive(agent) || is_agent_ready());
        if self.processes.is_alive(agent) {
            return Ok(());
        }
        self.executor.system.clock.wait_until(to_timeout(settings.tmux_timeout), || {
            terminal.read_state().is_none_or(|state| state.is_dead || state.pid != agent.pid)
        });
        bail!(build_exit_failure(agent))
    }

    /// Terminates the newly launched `agent` together with its wrapper.
    pub(super) fn stop_successor(&self, agent: ProcessId) -> Result<()> {
        let mut roots = vec![agent];
        if let Some(PlanClaim::Process(launched)) = self.plan_file.read_claim() {
            roots.insert(0, launched);
            roots.dedup();
        }
        stop::terminate_processes(
            &stop::list_process_trees(self.executor.rules, &roots, self.processes),
            agent,
            self.executor.rules,
            self.executor.system,
        )?;
        Ok(())
    }

    /// Returns the agent process that the launch has started, below any wrapper, or `None` if there is none yet.
    pub(super) fn find_successor(&self) -> Result<Option<ProcessId>> {
        let launched = match self.plan_file.read_claim() {
            Some(PlanClaim::Process(launched)) if self.processes.is_alive(launched) => launched,
            Some(PlanClaim::Process(launched)) => bail!(build_exit_failure(launched)),
            _ => bail!(step_failure!(LaunchCancelled, "the pane did not start the new agent")),
        };
        let view =
            self.executor.context.observe_session(&self.request.target).filter(|view| view.facts[Fact::Age].is_known());
        Ok(view
            .map(|view| view.identity.process)
            .filter(|agent| self.processes.iter_ancestors(agent.pid).any(|ancestor| ancestor.id == launched)))
    }
}

fn build_exit_failure(agent: ProcessId) -> StepFailure {
    step_failure!(
        AgentExited,
        "the new agent process {} exited after its launch; see the pane for the cause",
        agent.pid
    )
}
