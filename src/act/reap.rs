//! The `reap` action: writes the handoff, then terminates the agent permanently.

use anyhow::Result;

use super::launch_file::PrivateDirectory;
use super::{StepExecutor, stop};
use crate::facts::{JobId, ProcessId};
use crate::os::to_timeout;
use crate::step::{StepEffect, StepOutcome, StepPhase, StepRequest};

/// Contains the job id and the target processes. It is written before the first signal, so that `Finish` can complete
/// the reap.
const REAP_FILE: &str = "reap.json";

pub fn reap_agent(executor: &StepExecutor, request: &StepRequest, phase: StepPhase) -> Result<StepOutcome> {
    let directory = PrivateDirectory::for_launch(executor.state_dir, &request.target.key)?;
    let has_exited =
        || executor.system.wait_for_exit(&[request.target.process], to_timeout(executor.rules.settings.term_grace));
    let target_processes = match phase {
        StepPhase::Finish => match directory.read_json::<(JobId, Vec<ProcessId>)>(REAP_FILE)? {
            // An agent that is still alive is not terminated until the pause and the vetoes have been evaluated again.
            Some((job, target_processes)) if job == request.job_id && has_exited() => target_processes,
            _ => return Ok(StepOutcome::NotStarted),
        },
        _ if !executor.system.processes.is_alive(request.target.process) => return Ok(StepOutcome::NotStarted),
        StepPhase::Prepare => {
            let effect = StepEffect::Prepared { handoff: executor.write_handoff(request)?, must_type_handoff: false };
            return Ok(StepOutcome::from_effect(effect, ""));
        }
        StepPhase::Perform => {
            let target_processes =
                stop::list_process_trees(executor.rules, &[request.target.process], &*executor.system.processes);
            directory.write_json(REAP_FILE, &(request.job_id, &target_processes))?;
            target_processes
        }
    };
    stop::terminate_processes(&target_processes, request.target.process, executor.rules, executor.system)?;
    Ok(StepOutcome::from_effect(StepEffect::None, "Stopped the agent."))
}
