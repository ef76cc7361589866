//! `genesis watch`: runs passes continually and shows the status after each.

use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;

use super::output;
use super::status::StatusReport;
use super::watch_output::WatchOutput;
use crate::driver::{Driver, PassSchedule, Paths, SchedulerExit, repair, wake};
use crate::engine::{Decision, EngineState};
use crate::facts::{SessionIdentity, SignedDuration};
use crate::host;
use crate::os::process;
use crate::setup::up::TmuxLayout;

#[derive(clap::Args)]
pub struct WatchArgs {
    /// The time between passes [default: `settings.watch_interval`]
    #[arg(long, value_name = "DURATION", value_parser = super::output::parse_duration_argument)]
    interval: Option<SignedDuration>,
    /// Print the status after each pass, one JSON object per line
    #[arg(long)]
    json: bool,
    /// For `up`: close the side panes once the agent in this pane has exited cleanly
    #[arg(long, hide = true, value_name = "PANE")]
    beside: Option<String>,
}

pub fn run(paths: &Paths, args: &WatchArgs) -> Result<u8> {
    let driver = repair::run_with_repair(paths, || Driver::open(paths))?;
    let mut watch_output = WatchOutput::open(args.json)?;
    let mut handle_pass = |pass: Result<Decision>, has_jobs: bool| {
        let rules = &driver.get_loaded_rules().rules;
        let build_status = |observed_sessions, state: &EngineState| {
            let own_session = args
                .beside
                .as_ref()
                .and_then(|pane| paths.find_session_in_pane(pane, state))
                .map(|session| session.tracked.name.as_str());
            Ok(StatusReport::new(paths, rules, state, observed_sessions).with_first_session(own_session))
        };
        // An error is displayed and the loop continues, because a full disk or a locked database is often temporary.
        watch_output.show_status(
            pass.and_then(|pass| driver.read_state(|_, state| build_status(pass.observed_sessions, state))),
            paths.system.clock.now(),
        )?;
        let Some(agent_pane) = args.beside.as_ref().filter(|_| !has_jobs) else { return Ok(ControlFlow::Continue(())) };
        let layout = TmuxLayout::new(paths, rules)?;
        let finished =
            driver.read_state(|_, state| Ok(layout.list_finished_panes(agent_pane, state))).unwrap_or_default();
        match finished {
            Some(panes) => layout.close_layout(panes).map(ControlFlow::Break),
            None => Ok(ControlFlow::Continue(())),
        }
    };
    let own_terminal = host::find_own_terminal();
    let exit_reason = driver.run_schedule_with_callback(
        &PassSchedule::Watch { interval: args.interval, adjacent_pane: args.beside.clone() },
        &mut handle_pass,
        &output::print_waiting_notice,
    );
    // Trigger a pass that observes that the user has closed the session. Otherwise a later reboot would appear to have
    // cut it off.
    if args.beside.is_some() && !matches!(exit_reason, Ok(SchedulerExit::ExecutableReplaced)) {
        let identity = SessionIdentity { terminal: own_terminal, ..SessionIdentity::default() };
        if let Err(error) = wake::request_pass(paths, &identity) {
            tracing::warn!("cannot request a pass before exiting: {error:#}");
        }
    }
    if exit_reason? == SchedulerExit::ExecutableReplaced {
        // `exec` runs no destructors, and these restore the terminal and close the database.
        drop(watch_output);
        drop(driver);
        return Err(Command::new(process::get_executable_path()?).args(std::env::args_os().skip(1)).exec().into());
    }
    Ok(0)
}
