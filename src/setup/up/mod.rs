//! Creates and closes the tmux session of `genesis up`.

pub mod prediction;
pub mod previous_handoff;

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::GenesisInvocation;
use super::managed::{ManagedCommand, build_base_environment};
use crate::act::{self, LaunchPlan};
use crate::driver::Paths;
use crate::engine::{EngineState, SessionState};
use crate::host::tmux::{self, LayoutPane, PaneRole, TmuxServer};
use crate::os::process::Signal;
use crate::os::to_timeout;
use crate::rules::Rules;

pub struct TmuxLayout<'a> {
    paths: &'a Paths,
    rules: &'a Rules,
    pub socket: PathBuf,
}

pub fn get_working_directory() -> Result<PathBuf> {
    env::current_dir().context("cannot determine the working directory")
}

impl<'a> TmuxLayout<'a> {
    pub fn new(paths: &'a Paths, rules: &'a Rules) -> Result<Self> {
        Ok(TmuxLayout {
            paths,
            rules,
            socket: path::absolute(paths.socket.clone().unwrap_or_else(tmux::get_default_socket))?,
        })
    }

    pub fn get_server(&self) -> TmuxServer<'_> {
        TmuxServer::new(&self.socket, self.rules.settings.tmux_timeout)
    }

    pub fn build_command(&self, command: &[String]) -> Result<ManagedCommand<'a>> {
        ManagedCommand::new(self.paths, self.rules, command)
    }

    /// Starts the agent, closes genesis's panes among `old_panes`, and returns the new pane's id.
    pub fn open_agent_pane(
        &self,
        name: &str,
        command: &ManagedCommand,
        handoff: Option<&Path>,
        size: Option<(usize, usize)>,
        old_panes: &[LayoutPane],
    ) -> Result<String> {
        let launch = command.write_launch_plan(name, handoff)?;
        let pane = self.get_server().open_layout(
            name,
            !old_panes.is_empty(),
            size,
            &get_working_directory()?,
            &launch.build_argv()?,
            command.agent.is_none(),
        )?;
        self.wait_for_launch(&launch)?;
        self.close_panes(old_panes.iter().filter(|pane| pane.role.is_some()));
        Ok(pane)
    }

    /// Starts `watch` and `log -f` next to the pane `agent_pane`. The log opens with `summary` and shows only this
    /// session, so that other sessions do not scroll the summary away.
    pub fn add_side_panes(&self, name: &str, agent_pane: &str, summary: &str) -> Result<()> {
        let genesis = GenesisInvocation::from_paths(self.paths)?.program;
        let add_pane = |role: PaneRole, adjacent_pane: &str, arguments: &[&str]| {
            let argv: Vec<String> =
                [genesis.as_str(), role.into()].iter().chain(arguments).map(|argument| argument.to_string()).collect();
            let launch = LaunchPlan::write(
                &self.paths.state_directory,
                role.into(),
                &argv,
                build_base_environment(self.paths)?,
                act::Autonomy::default(),
            )?;
            let pane = self.get_server().add_to_layout(role, adjacent_pane, &launch.build_argv()?)?;
            self.wait_for_launch(&launch).map(|()| pane)
        };
        let watch_pane = add_pane(PaneRole::Watch, agent_pane, &["--beside", agent_pane])?;
        add_pane(PaneRole::Log, &watch_pane, &["-fn0", "--session", name, &format!("--opening={summary}")]).map(drop)
    }

    /// Returns the panes to close, if the agent in `agent_pane` has exited and there is nothing to recover or to read.
    pub fn list_finished_panes(&self, agent_pane: &str, state: &EngineState) -> Option<Vec<LayoutPane>> {
        let is_in_agent_pane = |session: &&SessionState| {
            session.tracked.identity.terminal.as_ref().is_some_and(|pane| pane.id == agent_pane)
        };
        let has_exited_cleanly =
            state.sessions.values().filter(is_in_agent_pane).all(|session| session.tracked.has_exited_cleanly());
        let panes =
            self.get_server().read_layout(&env::var("TMUX_PANE").ok()?).ok().filter(|panes| !panes.is_empty())?;
        let has_finished = match panes.iter().find(|pane| pane.state.id == agent_pane) {
            Some(pane) => pane.state.owner.is_none() && has_pane_exited_cleanly(pane) && has_exited_cleanly,
            // The pane may have been moved to another tmux session.
            None => self.get_server().list_panes().is_ok_and(|listing| !listing.panes.contains_key(agent_pane)),
        };
        // Another agent pane means that the session was restarted, so this watcher must not close its panes.
        let is_replaced = panes.iter().any(|pane| pane.role == Some(PaneRole::Agent) && pane.state.id != agent_pane);
        (has_finished && !is_replaced).then(|| panes.into_iter().filter(|pane| pane.role.is_some()).collect())
    }

    /// Closes the panes that `list_finished_panes` returned, with this process's pane last.
    pub fn close_layout(&self, mut panes: Vec<LayoutPane>) -> Result<()> {
        if let Some(pane) = panes.first() {
            previous_handoff::mark_dismissed(&self.paths.state_directory, &pane.state.session_name)?;
        }
        act::delete_stale_launches(&self.paths.state_directory);
        panes.sort_by_key(|pane| pane.role == Some(PaneRole::Watch));
        self.close_panes(&panes);
        Ok(())
    }

    /// Closes `panes`. A pane that has already closed is not an error.
    pub fn close_panes<'p>(&self, panes: impl IntoIterator<Item = &'p LayoutPane>) {
        for pane in panes {
            if let Err(error) = self.get_server().close_pane(&pane.state.id) {
                tracing::debug!("cannot close the pane {}: {error}", pane.state.id);
            }
        }
    }

    fn wait_for_launch(&self, launch: &LaunchPlan) -> Result<()> {
        let timeout = to_timeout(self.rules.settings.launch_timeout);
        let has_started = self.paths.system.clock.wait_until(timeout, || launch.is_consumed());
        ensure!(has_started, "tmux created a pane, but did not start its program within {timeout:?}");
        Ok(())
    }
}

/// Returns whether `pane` exited by `/exit`, Ctrl-C or `kill`. With any other status, its final output should stay on
/// the screen.
pub fn has_pane_exited_cleanly(pane: &LayoutPane) -> bool {
    let termination_signals = [Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw);
    pane.state.is_dead
        && (pane.state.has_succeeded
            || pane.state.killed_by.is_some_and(|signal| termination_signals.contains(&signal)))
}
