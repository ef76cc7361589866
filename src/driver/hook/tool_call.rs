//! The parts of a hook call that concern a tool call's input and its denial.

use anyhow::Result;

use super::HookInvocation;
use crate::agents;
use crate::database::{Database, LoadedState};
use crate::decide::decide;
use crate::driver::loaded_rules::LoadedRules;
use crate::engine::{DecisionInput, DecisionTrigger};
use crate::facts::{Fact, HookEvent, HookReport, ToolKind};
use crate::observe::{format_tool_command, resolve_tool_paths};
use crate::os;
use crate::rules::{AgentConfig, Rules};

impl HookInvocation<'_> {
    /// Adds the command or the paths of the tool call to `report`. The fast path omits them, because masking needs the
    /// rules.
    pub(super) fn add_tool_input(&self, rules: &Rules, agent: &AgentConfig, report: &mut HookReport) {
        let Some(tool) = agent.hooks.as_ref().and_then(|hooks| self.payload.find_tool_config(hooks)) else { return };
        let values = self.payload.list_tool_input_values(tool);
        if tool.kind == ToolKind::Shell {
            report.facts.set(Fact::EventCommand, values.first().map(|command| format_tool_command(rules, command)));
            return;
        }
        // The payload's directory follows a `cd` of the agent, but the process's directory does not.
        let (processes, pid) = (&self.paths.system.processes, self.caller.process.id.pid);
        let flag_directory = agents::find_working_directory(agent, &processes.read_argv_lossy(pid)).unwrap_or_default();
        let project_directory = processes.read_cwd(pid).map(|directory| directory.join(flag_directory));
        let call_directory = report.facts[Fact::Cwd].as_text().map(Into::into).or(project_directory.clone());
        if let Some(call_directory) = call_directory {
            let project_directory = project_directory.as_ref().unwrap_or(&call_directory);
            report.paths = resolve_tool_paths(rules, &values, &call_directory, project_directory);
        }
    }

    /// Returns the response that denies the tool call, if a rule does so, for a call whose decision cannot be committed.
    /// A locked or damaged database must not let the call through.
    pub(super) fn deny_without_recording(&self) -> Result<Option<String>> {
        let database = Database::open_read_only(&self.paths.state_directory).or_else(|_| Database::open_in_memory())?;
        let LoadedRules { rules, .. } = LoadedRules::load(self.paths, &database)
            .or_else(|_| LoadedRules::load(self.paths, &Database::open_in_memory()?))?;
        if !rules.has_rule_for_event(HookEvent::BeforeTool) {
            return Ok(None);
        }
        let mut loaded_state = LoadedState::default();
        if let Err(error) = database.load_state(&mut loaded_state) {
            tracing::debug!("deciding on a tool call without the stored state: {error:#}");
        }
        let Some(report) = self.build_session_report(&rules, &loaded_state.state) else { return Ok(None) };
        let hooks = rules.get_hooks_config(&report.identity.agent);
        let input = DecisionInput {
            hook_report: Some(report),
            is_inside_agent: true,
            utc_offset: os::get_utc_offset(self.now),
            skips_deadline: true,
            ..DecisionInput::default()
        };
        let trigger = DecisionTrigger::Hook { is_late: false };
        let decision = decide(&rules, input, &mut loaded_state.state, &trigger, self.now);
        Ok(hooks.and_then(|hooks| self.payload.format_denial(hooks, &decision.denials)))
    }
}
