//! The observe, decide and execute loop. Passes, workers, hooks, `check`, `test` and `replay` differ only in their
//! [`Runtime`].

use anyhow::Result;

use crate::engine::{Decision, DecisionInput, DecisionTrigger};

use crate::os::panic::catch_panic;
use crate::step::{StepOutcome, StepRequest, step_failure};

/// The environment that the loop runs against: this machine, or a simulation.
pub trait Runtime {
    /// Observes the sessions that `trigger` refers to.
    fn observe(&mut self, trigger: &DecisionTrigger) -> Result<DecisionInput>;

    /// Calls `decide`, and commits the engine state and the audit rows atomically. An implementation may remove
    /// step requests from the decision, so that another runtime executes them.
    fn commit(&mut self, decision_input: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision>;

    fn execute_step(&mut self, request: &StepRequest) -> StepOutcome;
}

/// Decides on `trigger`, and executes steps until none is left. Returns all the decisions, merged.
pub fn run_cycle(runtime: &mut impl Runtime, trigger: &DecisionTrigger) -> Result<Decision> {
    let first_decision = observe_and_decide(runtime, trigger)?;
    execute_requests(runtime, first_decision)
}

/// Executes the step requests of `decision`, and those that their results lead to. After an error the job is abandoned,
/// and a later pass takes it over.
pub fn execute_requests(runtime: &mut impl Runtime, mut decision: Decision) -> Result<Decision> {
    while !decision.step_requests.is_empty() {
        let request = decision.step_requests.remove(0);
        let span =
            tracing::info_span!("step", job = request.job_id.0, action = request.action, phase = ?request.get_phase());
        // A panic becomes a step failure, which is audited and escalated. An abandoned job would be taken over, and
        // panic again, on every pass.
        let result = span.in_scope(|| catch_panic(|| runtime.execute_step(&request)));
        let result = result.unwrap_or_else(|panic| StepOutcome::Failed(step_failure!(Panic, "{panic}")));
        tracing::info!(parent: &span, outcome = <&str>::from(&result));
        drop(span);
        decision.extend(observe_and_decide(
            runtime,
            &DecisionTrigger::Outcome { session: request.target.key, job: request.job_id, outcome: result },
        )?);
    }
    Ok(decision)
}

fn observe_and_decide(runtime: &mut impl Runtime, trigger: &DecisionTrigger) -> Result<Decision> {
    let _span = tracing::debug_span!(
        "decide",
        input = <&str>::from(trigger),
        session = trigger.get_observed_session().map(|key| key.as_str())
    )
    .entered();
    let decision_input = runtime.observe(trigger)?;
    let snapshot = &decision_input.snapshot;
    tracing::debug!(seen = snapshot.observations.len(), faults = ?snapshot.faults, "observed");
    let decision = runtime.commit(decision_input, trigger)?;
    for row in &decision.audit_rows {
        tracing::info!(session = row.session, rule = row.rule.as_deref(), "{}", row.kind);
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::JobId;

    /// Panics in the step of job 1, and records each job's result.
    #[derive(Default)]
    struct PanickingRuntime {
        results: Vec<(JobId, StepOutcome)>,
    }

    impl Runtime for PanickingRuntime {
        fn observe(&mut self, _: &DecisionTrigger) -> Result<DecisionInput> {
            Ok(DecisionInput::default())
        }

        fn commit(&mut self, _: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision> {
            if let DecisionTrigger::Outcome { job, outcome: result, .. } = trigger {
                self.results.push((*job, result.clone()));
            }
            Ok(Decision::default())
        }

        fn execute_step(&mut self, request: &StepRequest) -> StepOutcome {
            assert!(request.job_id != JobId(1), "bug in job {}", request.job_id);
            StepOutcome::NotStarted
        }
    }

    #[test]
    fn panic_in_a_step_fails_only_its_own_job() {
        let mut runtime = PanickingRuntime::default();
        let requests = [1, 2].map(|job| StepRequest { job_id: JobId(job), ..StepRequest::default() }).into();

        execute_requests(&mut runtime, Decision { step_requests: requests, ..Decision::default() }).unwrap();

        let [(JobId(1), StepOutcome::Failed(failure)), (JobId(2), StepOutcome::NotStarted)] = &runtime.results[..]
        else {
            panic!("unexpected results: {:?}", runtime.results)
        };
        assert_eq!(failure.code, crate::step::FailureCode::Panic);
        assert!(failure.message.starts_with(&format!("genesis panicked at {}:", file!())), "{failure}");
        assert!(failure.message.ends_with(": bug in job 1"), "{failure}");
    }
}
