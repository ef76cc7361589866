//! `genesis attend`: runs the passes of one `genesis run` while its session has pending work.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::act;
use crate::driver::{Driver, PassSchedule, Paths, SchedulerExit, repair};
use crate::engine::{Decision, PassScope};
use crate::host::run::{self, RunConnection};
use crate::os::to_timeout;

pub fn run(paths: &Paths, socket: &Path) -> Result<u8> {
    let terminal_id = run::parse_socket_path(socket.into())
        .with_context(|| format!("{} is not the socket of a `genesis run`", socket.display()))?;
    let is_final = !socket.exists();
    if is_final {
        // The relay is exiting. Wait for that, so that this pass observes the session as closed.
        paths.system.wait_for_exit(&[terminal_id.server], Duration::from_secs(1));
        act::delete_stale_launches(&paths.state_directory);
    }
    if !paths.state_directory.exists() {
        return Ok(0);
    }
    repair::run_with_repair(paths, || {
        let driver = Driver::open(paths)?;
        let session_key = terminal_id.to_session_key();
        let mut close_if_finished = |pass: Result<Decision>, has_jobs: bool| {
            let rules = &pass.map(|_| driver.get_loaded_rules())?.rules;
            let connection = RunConnection::new(terminal_id.clone(), to_timeout(rules.settings.tmux_timeout));
            let is_finished = driver.read_state(|_, state| {
                Ok(state.sessions.get(&session_key).is_none_or(|session| session.has_ended(rules)))
            })?;
            if is_finished
                && !has_jobs
                && let Err(error) = connection.request_close()
            {
                // The relay may already have exited.
                tracing::debug!("cannot ask the relay at {} to exit: {error:#}", socket.display());
            }
            Ok(ControlFlow::Continue(()))
        };
        let exit = driver.run_schedule_with_callback(
            &PassSchedule::Attend(PassScope::One(session_key.clone())),
            &mut close_if_finished,
            &|| {},
        )?;
        let settings = &driver.get_loaded_rules().rules.settings;
        // The regular pass precedes a later deadline, and computes it again.
        if let SchedulerExit::Finished { deadline: Some(deadline) } = exit
            && deadline < paths.system.clock.now() + settings.run_interval
            && let Err(error) =
                RunConnection::new(terminal_id.clone(), to_timeout(settings.tmux_timeout)).send_deadline(deadline)
        {
            // The relay may have exited, or belong to a release that does not have this request.
            tracing::debug!("cannot send the deadline to {}: {error:#}", socket.display());
        }
        driver.finish_deliveries()?;
        if is_final && exit != SchedulerExit::Interrupted {
            driver.deliver_muted_notifications(&session_key)?;
        }
        Ok(0)
    })
}
