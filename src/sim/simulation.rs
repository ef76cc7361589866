//! A runtime for the driver's loop with a fake host, a virtual clock and in-memory engine state.

use std::collections::BTreeSet;

use anyhow::Result;

use super::fake_host::FakeHost;
use crate::audit::{AuditKind, Delivery};
use crate::decide::decide;
use crate::driver::Inspection;
use crate::driver::cycle::{self, Runtime};
use crate::engine::{Decision, DecisionInput, DecisionTrigger, EngineState};
use crate::facts::{Facts, FleetSnapshot, HookReport, JobId, SessionKey, Time};
use crate::os;
use crate::rules::Rules;
use crate::step::{StepOutcome, StepRequest};

pub struct Simulation<'a> {
    pub rules: &'a Rules,
    pub host: FakeHost<'a>,
    pub state: EngineState,
    pub now: Time,
    /// The ids of the jobs whose process has died, for the next decision.
    pub abandoned_jobs: BTreeSet<JobId>,
    /// Whether each notification that enters the outbox gets a `sent` row.
    pub audits_deliveries: bool,
    hook_report: Option<HookReport>,
}

impl<'a> Simulation<'a> {
    pub fn new(rules: &'a Rules, host: FakeHost<'a>, now: Time) -> Self {
        Simulation {
            rules,
            host,
            state: EngineState::default(),
            now,
            abandoned_jobs: BTreeSet::new(),
            audits_deliveries: rules.has_channel_conditions(),
            hook_report: None,
        }
    }

    /// Creates a simulation that starts from the live sessions and the stored engine state.
    pub fn from_inspection(rules: &'a Rules, inspection: &Inspection) -> Self {
        let host = FakeHost::new(inspection.snapshot.clone(), os::get_utc_offset);
        Simulation {
            state: inspection.engine_state.clone(),
            abandoned_jobs: inspection.abandoned_jobs.clone(),
            ..Simulation::new(rules, host, inspection.now)
        }
    }

    pub fn advance_clock_to(&mut self, time: Time) {
        self.host.advance_ages(time - self.now);
        self.now = time;
    }

    /// Runs the loop for `trigger`, then processes the queued sessions as the workers would. Returns the combined
    /// decision.
    pub fn process_input(&mut self, trigger: &DecisionTrigger) -> Decision {
        let mut decision = cycle::run_cycle(self, trigger).unwrap_or_default();
        while self.hook_report.is_none() && !decision.queued_sessions.is_empty() {
            let session = decision.queued_sessions.remove(0);
            decision.extend(cycle::run_cycle(self, &DecisionTrigger::Review { session }).unwrap_or_default());
        }
        decision
    }

    pub fn run_hook(&mut self, report: HookReport) -> Decision {
        let key = self.hook_report.insert(report).identity.key.clone();
        let decision = self.process_input(&DecisionTrigger::Hook { is_late: false });
        if decision.replies.iter().chain(&decision.denials).any(|reply| reply.ends_turn) {
            self.host.end_turn(&key);
        }
        self.hook_report = None;
        decision
    }
}

impl Runtime for Simulation<'_> {
    fn observe(&mut self, trigger: &DecisionTrigger) -> Result<DecisionInput> {
        Ok(DecisionInput {
            snapshot: if self.hook_report.is_some() {
                FleetSnapshot::default()
            } else {
                self.host.take_snapshot(trigger.get_observed_session())
            },
            utc_offset: self.host.get_utc_offset(self.now),
            epoch: self.state.fleet.epoch,
            abandoned_jobs: std::mem::take(&mut self.abandoned_jobs),
            hook_report: self.hook_report.clone(),
            is_inside_agent: self.hook_report.is_some(),
            skips_deadline: true,
            ..DecisionInput::default()
        })
    }

    fn commit(&mut self, input: DecisionInput, trigger: &DecisionTrigger) -> Result<Decision> {
        let mut decision = decide(self.rules, input, &mut self.state, trigger, self.now);
        for Delivery { channel, notification } in decision.deliveries.iter().filter(|_| self.audits_deliveries) {
            let row = notification.build_channel_row(self.now, AuditKind::Sent, channel, &notification.row.detail);
            decision.audit_rows.push(row);
        }
        Ok(decision)
    }

    fn execute_step(&mut self, request: &StepRequest) -> StepOutcome {
        self.host.execute_step(self.rules, request)
    }
}

/// Returns the facts of each live session as the next pass would compute them.
pub fn preview_facts(rules: &Rules, inspection: &Inspection) -> Vec<(SessionKey, Facts)> {
    Simulation::from_inspection(rules, inspection).process_input(&DecisionTrigger::TICK).observed_sessions
}
