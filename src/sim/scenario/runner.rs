//! Runs a scenario's timeline on a virtual clock.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Scenario, SessionEvent, SimulatedHook, TimelineEntry};
use crate::audit::{AuditKind, AuditRow};
use crate::engine::{Decision, DecisionTrigger};
use crate::facts::{Fact, Facts, HookEvent, HookReport, SessionKey, SignedDuration, Time, ToolKind};
use crate::observe::{format_tool_command, normalize_tool_path};
use crate::rules::Rules;
use crate::sim::simulation::Simulation;

const DEFAULT_START: Time = Time::constant(1_798_761_600, 0);
const MAX_PASSES: i128 = 1_000_000;

pub(super) struct ScenarioRun {
    pub started_at: Time,
    pub interval: SignedDuration,
    pub rows: Vec<AuditRow>,
}

impl Scenario {
    /// Runs the scenario and returns its audit rows.
    pub fn collect_audit_rows(&self, rules: &Rules) -> Result<Vec<AuditRow>> {
        self.run_timeline(rules, |_, _| {}).map(|run| run.rows)
    }

    /// Runs the scenario. Calls `on_facts` with the facts of each session in each pass and hook call.
    pub(super) fn run_timeline(&self, rules: &Rules, mut on_facts: impl FnMut(Time, &Facts)) -> Result<ScenarioRun> {
        let start = self.now.unwrap_or(DEFAULT_START);
        let interval = self.every.map_or(rules.settings.watch_interval, |interval| interval.0);
        let pattern_times =
            self.expect.iter().chain(&self.forbid).flat_map(|row| [row.at, row.after, row.before]).flatten();
        let mentioned_times =
            pattern_times.chain(self.timeline.iter().map(|entry| entry.at)).map(|time| time.0 + interval);
        let duration = self.until.map(|until| until.0).or(mentioned_times.max()).unwrap_or_default();
        let pass_count =
            duration.as_millis().checked_div(interval.as_millis()).context("`every` must be at least 1ms")?;
        ensure!(
            pass_count <= MAX_PASSES,
            "the scenario has {pass_count} passes, more than the maximum of {MAX_PASSES}: increase `every`"
        );
        ensure!(self.timeline.is_sorted_by_key(|entry| entry.at.0), "the entries of `timeline` must be sorted by `at`");
        ensure!(
            self.timeline.last().is_none_or(|entry| entry.at.0 <= duration),
            "the last entry of `timeline` is later than `until`"
        );

        let mut simulation = Simulation::new(rules, self.create_host(rules, start)?, start);
        simulation.audits_deliveries |= (self.expect.iter().chain(&self.forbid))
            .any(|pattern| pattern.channel.is_some() || pattern.kind == Some(AuditKind::Sent));
        let mut runner = ScenarioRunner { simulation, rows: Vec::new(), hook_call_count: 0 };
        let mut entries = self.timeline.iter().peekable();
        for pass in 0..=MAX_PASSES {
            if pass > pass_count && !(self.until.is_none() && self.is_confirmation_pending(&runner.rows)) {
                break;
            }
            let pass_at = start + interval * pass as i32;
            while let Some(entry) = entries.next_if(|entry| start + entry.at.0 <= pass_at) {
                runner.simulation.advance_clock_to(start + entry.at.0);
                runner.apply_entry(entry, &mut on_facts).with_context(|| format!("at {} in the timeline", entry.at))?;
            }
            runner.simulation.advance_clock_to(pass_at);
            runner.process_input(&DecisionTrigger::TICK, &mut on_facts);
            runner.simulation.host.snapshot.closed_sessions.clear();
        }
        Ok(ScenarioRun { started_at: start, interval, rows: runner.rows })
    }

    /// Returns whether the rule under test is still in its confirm window. Stopping then would satisfy any `forbid`
    /// trivially.
    fn is_confirmation_pending(&self, rows: &[AuditRow]) -> bool {
        let is_confirming = |session_name: Option<&String>| {
            let mut session_rows =
                rows.iter().filter(|row| row.rule == self.rule && row.session.as_ref() == session_name);
            session_rows.next_back().is_some_and(|row| row.kind == AuditKind::Detected)
        };
        // The rows of a fleet rule have no session.
        let mut session_names = self.sessions.iter().map(|session| Some(&session.name)).chain([None]);
        !self.forbid.is_empty() && session_names.any(is_confirming)
    }
}

struct ScenarioRunner<'a> {
    simulation: Simulation<'a>,
    rows: Vec<AuditRow>,
    hook_call_count: u64,
}

impl ScenarioRunner<'_> {
    fn process_input(&mut self, trigger: &DecisionTrigger, on_facts: &mut impl FnMut(Time, &Facts)) {
        let decision = self.simulation.process_input(trigger);
        self.record_decision(decision, on_facts);
    }

    fn record_decision(&mut self, decision: Decision, on_facts: &mut impl FnMut(Time, &Facts)) {
        for facts in decision.observed_sessions.iter().map(|(_, facts)| facts).chain(&decision.fleet_facts) {
            on_facts(self.simulation.now, facts);
        }
        self.rows.extend(decision.audit_rows);
    }

    fn apply_entry(&mut self, entry: &TimelineEntry, on_facts: &mut impl FnMut(Time, &Facts)) -> Result<()> {
        if let Some(hook) = &entry.hook {
            super::values::validate_text_value(self.simulation.rules, Fact::EventSource, &hook.source)?;
        }
        if let (None, Some(event @ (SessionEvent::Pause | SessionEvent::Resume))) = (&entry.session, entry.event) {
            self.simulation.host.snapshot.is_paused = matches!(event, SessionEvent::Pause);
        }
        let keys =
            self.simulation.host.snapshot.observations.iter().map(|observation| observation.identity.key.clone());
        for key in keys.filter(|key| entry.session.as_ref().is_none_or(|only| only == key.as_str())).collect::<Vec<_>>()
        {
            self.simulation.host.apply_entry(self.simulation.rules, entry, &key, self.simulation.now)?;
            let session = Some(key.clone());
            match entry.event {
                Some(SessionEvent::Pause) => {
                    self.process_input(&DecisionTrigger::Pause { session, until: None }, on_facts)
                }
                Some(SessionEvent::Resume) => self.process_input(&DecisionTrigger::Resume { session }, on_facts),
                _ => {}
            }
            for hook in entry.hook.iter().flat_map(|hook| std::iter::repeat_n(hook, hook.times.unwrap_or(1).into())) {
                if let Some(report) = self.build_hook_report(&key, hook)? {
                    let decision = self.simulation.run_hook(report);
                    self.record_decision(decision, on_facts);
                }
            }
        }
        Ok(())
    }

    /// Builds the report of a hook call. Like a real report, it contains no screen facts.
    fn build_hook_report(&mut self, key: &SessionKey, hook: &SimulatedHook) -> Result<Option<HookReport>> {
        const HOOK_FACTS: [Fact; 8] = [
            Fact::CanType,
            Fact::Name,
            Fact::Cwd,
            Fact::Managed,
            Fact::Paused,
            Fact::Conversation,
            Fact::ContextUsed,
            Fact::ContextFree,
        ];
        let mut observations = self.simulation.host.snapshot.observations.iter();
        let Some(observation) = observations.find(|observation| observation.identity.key == *key) else {
            return Ok(None);
        };
        let mut facts = Facts::default();
        for fact in HOOK_FACTS {
            facts.set(fact, observation.facts[fact].clone());
        }
        facts.set(Fact::EventName, hook.event);
        facts.set(Fact::EventSource, hook.source.as_str());
        facts.set(Fact::EventTool, hook.tool.as_str());
        set_tool_facts(self.simulation.rules, &observation.identity.agent, hook, &mut facts)?;
        self.hook_call_count += 1;
        Ok(Some(HookReport {
            identity: observation.identity.clone(),
            facts,
            call_hash: Some(self.hook_call_count),
            ..HookReport::default()
        }))
    }
}

/// Sets the facts of the tool call in `hook` as a real hook of `agent` does. Fails if the tool has no such input.
fn set_tool_facts(rules: &Rules, agent: &str, hook: &SimulatedHook, facts: &mut Facts) -> Result<()> {
    let tool_kind = matches!(hook.event, HookEvent::BeforeTool | HookEvent::Tool).then(|| {
        let tool = rules.get_hooks_config(agent).and_then(|hooks| hooks.tools.get(&hook.tool));
        tool.map_or(ToolKind::Other, |tool| tool.kind)
    });
    let has_path = matches!(tool_kind, Some(ToolKind::Read | ToolKind::Edit));
    ensure!(
        (hook.path.is_none() || has_path) && (hook.command.is_none() || tool_kind == Some(ToolKind::Shell)),
        "the tool `{}` has no such `path` or `command` at the event `{}`; `[agent.{agent}.hooks.tools]` lists the tools",
        hook.tool,
        hook.event
    );
    let directory = Path::new(facts[Fact::Cwd].as_text().unwrap_or_default());
    let path = hook.path.as_ref().map(|path| normalize_tool_path(rules, path, directory));
    facts.set(Fact::EventToolKind, tool_kind);
    facts.set(Fact::EventPath, path);
    facts.set(Fact::EventCommand, hook.command.as_ref().map(|command| format_tool_command(rules, command)));
    Ok(())
}
