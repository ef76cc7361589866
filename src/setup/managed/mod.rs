//! The command and the environment of an agent that `up` or `run` starts.

mod headless;
mod settings;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};

pub use headless::build_headless_commands;

use super::GenesisInvocation;
use super::client_settings::ConfigurableClient;
use crate::act::{self, LaunchPlan, SettingsCopy};
use crate::agents::{self, HeadlessCommand};
use crate::driver::Paths;
use crate::os::process::ProcessEnvironment;
use crate::rules::Rules;

const MANAGED_VARIABLE: &str = "GENESIS_MANAGED";
const SESSION_VARIABLE: &str = "GENESIS_SESSION";
const HANDOFF_VARIABLE: &str = "GENESIS_HANDOFF";

/// The command of a managed agent, with the flags and settings that genesis adds.
pub struct ManagedCommand<'a> {
    pub agent: Option<&'a str>,
    /// Warnings about features that will not work.
    pub caveats: Vec<String>,
    pub autonomy: act::Autonomy,
    pub argv: Vec<String>,
    /// The settings file that `argv` names. It is deleted on drop unless an agent was launched with it.
    settings_copy: Option<SettingsCopy>,
    paths: &'a Paths,
    rules: &'a Rules,
}

impl<'a> ManagedCommand<'a> {
    /// Adds the flags from the agent's table to `command`, and writes the settings that those flags name.
    pub fn new(paths: &'a Paths, rules: &'a Rules, command: &[String]) -> Result<Self> {
        act::delete_stale_launches(&paths.state_directory);
        let program = command.first().context("the command is empty")?;
        let mut managed_command = ManagedCommand {
            agent: None,
            caveats: Vec::new(),
            autonomy: act::Autonomy::default(),
            argv: command.to_vec(),
            settings_copy: None,
            paths,
            rules,
        };
        let detected_agent = agents::identify_command(rules, command);
        let is_headless = HeadlessCommand::find(rules, command).is_some();
        let Some((id, _)) = detected_agent.filter(|(_, is_session)| *is_session || is_headless) else {
            managed_command.caveats.push(format!(
                "genesis takes `{}` for a wrapper. An agent that it starts is supervised, and has hooks only after \
                 `genesis init`.",
                program.rsplit('/').next().unwrap_or(program)
            ));
            return Ok(managed_command);
        };
        let agent = &rules.agents[id];
        let mut added_flags: Vec<String> =
            agent.up.flags.iter().filter(|flag| !is_headless && !command.contains(flag)).cloned().collect();
        let mut argv = command.to_vec();
        let mut caveats = Vec::new();
        if let (Some(client), Some(flag)) = (ConfigurableClient::new(id, agent), &agent.up.settings_flag) {
            let user_settings;
            (argv, user_settings) = agents::take_flag(agent, command, flag);
            let is_private = act::is_private_settings(&paths.state_directory, user_settings.as_deref())?;
            let overlay = settings::build_overlay(
                client,
                &GenesisInvocation::from_paths(paths)?,
                &argv,
                user_settings.as_deref(),
            )?;
            let settings_copy = SettingsCopy::write(&paths.state_directory, &overlay.settings, is_private)?;
            added_flags.extend([flag.clone(), super::invocation::format_absolute_path(&settings_copy.path)?]);
            managed_command.settings_copy = Some(settings_copy);
            caveats = overlay.caveats;
        }
        let argv = agents::insert_flags(agent, &argv, added_flags);
        let relaunch_error = agents::build_relaunch_argv(agent, &argv, agents::RelaunchOptions::default()).err();
        caveats.extend(
            relaunch_error
                .map(|cause| format!("genesis could not restart this agent after a crash or a hang: {cause}.")),
        );
        Ok(ManagedCommand { agent: Some(id), caveats, argv, ..managed_command })
    }

    /// Returns the agent's environment for the session `name`.
    pub fn build_environment(&self, name: &str) -> Result<ProcessEnvironment> {
        let mut environment = build_base_environment(self.paths)?;
        let unset_variables = self.agent.iter().flat_map(|id| &self.rules.agents[*id].up.unset);
        for unset in unset_variables {
            environment.retain(|(variable, _)| variable != unset.as_str());
        }
        environment.extend([(MANAGED_VARIABLE.into(), "1".into()), (SESSION_VARIABLE.into(), name.into())]);
        Ok(environment)
    }

    /// Writes the launch plan from which a terminal starts the agent.
    pub fn write_launch_plan(&self, name: &str, handoff: Option<&Path>) -> Result<LaunchPlan> {
        let mut environment = self.build_environment(name)?;
        environment.extend(handoff.map(|path| (HANDOFF_VARIABLE.into(), path.into())));
        LaunchPlan::write(
            &self.paths.state_directory,
            act::AGENT_PLAN_NAME,
            &self.argv,
            environment,
            self.autonomy.clone(),
        )
    }
}

/// Returns the caller's environment with genesis's paths, and without the variables that the caller has if it is itself
/// a managed agent.
pub fn build_base_environment(paths: &Paths) -> Result<ProcessEnvironment> {
    let GenesisInvocation { rules, state, socket, .. } = GenesisInvocation::from_paths(paths)?;
    let paths = [("GENESIS_RULES", rules), ("GENESIS_STATE", state), ("GENESIS_TMUX_SOCKET", socket)];
    let is_genesis_variable = |name: &OsString| {
        paths
            .iter()
            .map(|entry| entry.0)
            .chain([MANAGED_VARIABLE, SESSION_VARIABLE, HANDOFF_VARIABLE])
            .any(|variable| name == variable)
    };
    let mut environment: ProcessEnvironment = env::vars_os().filter(|(name, _)| !is_genesis_variable(name)).collect();
    environment.extend(paths.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
    Ok(environment)
}

/// Returns `requested_name`, or else the name of the working directory. tmux would replace `.` and `:` and expand `#`,
/// so a directory name is sanitized, and `requested_name` must already be valid.
pub fn resolve_session_name(requested_name: Option<&str>, example: &str) -> Result<String> {
    /// A longer name would differ from its directory name in `sessions/`.
    const MAX_NAME_LENGTH: usize = 48;
    let raw_name = match requested_name {
        Some(name) => name.to_owned(),
        None => env::current_dir()?.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let parts = raw_name
        .split(|character: char| !character.is_alphanumeric() && !"-_".contains(character))
        .filter(|part| !part.is_empty());
    let sanitized_name: String =
        parts.collect::<Vec<_>>().join("-").trim_start_matches('-').chars().take(MAX_NAME_LENGTH).collect();
    anyhow::ensure!(!sanitized_name.is_empty(), "`{raw_name}` cannot name a session: give a name, as in `{example}`");
    anyhow::ensure!(
        requested_name.is_none() || sanitized_name == raw_name,
        "a session's name has up to {MAX_NAME_LENGTH} letters, digits, `-` and `_`: try `{sanitized_name}` for `{raw_name}`"
    );
    Ok(sanitized_name)
}
