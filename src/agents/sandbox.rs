//! Finds the sandbox of an agent from its command line, its environment and its settings files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::client::SandboxPolicy;
use super::command::{ParsedArguments, contains_string};
use super::headless::find_agent;
use super::registry::find_client;
use crate::os::file::{self, list_directory};
use crate::os::process::{self, ProcessEnvironment};
use crate::rules::{AgentConfig, Rules};

/// The command, environment and directory with which an agent is started.
pub struct AgentLaunch<'a> {
    rules: &'a Rules,
    /// The agent's table. It is `None` behind a wrapper whose arguments do not name the agent.
    agent: Option<&'a AgentConfig>,
    /// The command up to the agent's name, or all of it if it does not name the agent.
    program: Vec<String>,
    /// The agent's own arguments. `None` if the command does not name the agent.
    arguments: Option<Vec<String>>,
    /// The command is the script of a shell, so `program` cannot be run with other arguments.
    is_shell_script: bool,
    environment: &'a ProcessEnvironment,
    directory: &'a Path,
}

impl<'a> AgentLaunch<'a> {
    /// `observed_agent` is the agent that `argv` was observed to start, if it is already running.
    pub fn new(
        rules: &'a Rules,
        argv: &[String],
        observed_agent: Option<&'a AgentConfig>,
        environment: &'a ProcessEnvironment,
        directory: &'a Path,
    ) -> Self {
        let is_shell_script = find_agent(rules, argv).is_none();
        let mut program = if is_shell_script { split_shell_scripts(argv) } else { argv.to_vec() };
        let named = find_agent(rules, &program);
        let arguments = named.map(|(_, _, end)| program.split_off(end));
        let agent = observed_agent.or(named.map(|(_, agent, _)| agent));
        AgentLaunch { rules, agent, program, arguments, is_shell_script, environment, directory }
    }

    /// Returns a description of the setting that enables a sandbox in which genesis cannot run a command, or `None` if
    /// there is no such sandbox.
    pub fn find_inaccessible_sandbox(&self) -> Option<String> {
        let is_sandbox_wrapper = |argument: &&String| {
            let name = Path::new(argument).file_name().and_then(OsStr::to_str);
            name.is_some_and(|name| contains_string(&self.rules.settings.sandbox_wrappers, name))
        };
        if let Some(wrapper) = self.program.iter().find(is_sandbox_wrapper) {
            return Some(format!("the wrapper `{wrapper}`"));
        }
        let agent = self.agent?;
        let arguments = ParsedArguments::parse(&agent.command, self.arguments.as_deref().unwrap_or_default());
        let has_flag =
            |flag: &&String| arguments.find_flag(flag).is_some() && arguments.get_value(flag) != Some("false");
        if let Some(flag) = agent.sandbox.flags.iter().find(has_flag) {
            return Some(format!("the flag `{flag}`"));
        }
        self.find_enabling_variable(agent).or_else(|| self.find_enabling_setting(agent, &arguments))
    }

    /// Returns the arguments to put before a command so that it runs in the client's sandbox. They are empty if the
    /// client has none or has disabled it, and `None` if its policy cannot be read from `transcript`.
    pub fn build_sandbox_prefix(&self, transcript: Option<&Path>) -> Option<Vec<String>> {
        let Some(agent) = self.agent.filter(|agent| !agent.sandbox.run_arguments.is_empty()) else {
            return Some(Vec::new());
        };
        let SandboxPolicy::Enabled(policy) = find_client(agent)?.read_sandbox_policy(transcript?)? else {
            return Some(Vec::new());
        };
        let program = if self.is_shell_script { agent.process.get(..1)? } else { &self.program };
        let arguments = ParsedArguments::parse(&agent.command, self.arguments.as_deref().unwrap_or_default());
        let forwarded =
            arguments.flags.iter().filter(|flag| contains_string(&agent.sandbox.forwarded_flags, flag.name));
        let forwarded: Vec<String> = forwarded.flat_map(|flag| &flag.args).map(ToString::to_string).collect();
        Some([program, &agent.sandbox.run_arguments, &[policy], &forwarded, &["--".into()]].concat())
    }

    fn find_enabling_variable(&self, agent: &AgentConfig) -> Option<String> {
        for name in &agent.sandbox.variables {
            if let Some(value) = self.get_variable(name).filter(|value| !value.is_empty()) {
                return is_enabling_text(&value).then(|| format!("the variable {name}"));
            }
            for path in self.list_files(&agent.sandbox.variable_files) {
                let text = read_text(&path).unwrap_or_default();
                let assignments = text.lines().filter_map(|line| line.trim().trim_prefix("export ").split_once('='));
                let mut values = assignments.filter(|(key, _)| key.trim() == name).map(|(_, value)| value);
                if values.any(|value| is_enabling_text(value.trim_matches([' ', '"', '\'']))) {
                    return Some(format!("the variable {name} in {}", path.display()));
                }
            }
        }
        None
    }

    fn find_enabling_setting(&self, agent: &AgentConfig, arguments: &ParsedArguments) -> Option<String> {
        if agent.sandbox.keys.is_empty() {
            return None;
        }
        let sources = self.read_settings(agent, arguments);
        agent.sandbox.keys.iter().find_map(|key| {
            let pointer = format!("/{}", key.replace('.', "/"));
            let (origin, value) =
                sources.iter().rev().find_map(|(origin, settings)| Some((origin, settings.pointer(&pointer)?)))?;
            is_enabling_value(value).then(|| format!("`{key}` in {origin}"))
        })
    }

    /// Returns the settings that apply, each with its origin, lowest precedence first.
    fn read_settings(&self, agent: &AgentConfig, arguments: &ParsedArguments) -> Vec<(String, Value)> {
        let selection = agent.up.sources_flag.as_ref().and_then(|flag| arguments.get_value(flag));
        let is_selected = |source: &str| selection.is_none_or(|list| list.split(',').any(|name| name.trim() == source));
        let mut paths =
            Vec::from_iter(self.get_user_settings_path(agent).filter(|_| is_selected(&agent.up.user_source)));
        for (_, path) in agent.up.project_settings.iter().filter(|(source, _)| is_selected(source)) {
            paths.extend(self.list_files(std::slice::from_ref(path)));
        }
        paths.extend(self.list_files(&agent.sandbox.files));

        let read_file = |path: PathBuf| Some((path.display().to_string(), read_text(&path)?));
        let mut texts: Vec<(String, String)> = paths.into_iter().filter_map(read_file).collect();
        for flag in agent.up.settings_flag.iter().chain(&agent.sandbox.settings_flags) {
            let Some(value) = arguments.get_value(flag) else { continue };
            let is_inline = value.trim_start().starts_with('{');
            let text = if is_inline { Some(value.into()) } else { read_text(&self.directory.join(value)) };
            texts.extend(text.map(|text| (format!("the value of `{flag}`"), text)));
        }
        texts.extend(self.list_files(&agent.sandbox.managed_files).into_iter().filter_map(read_file));
        let parse_json =
            |text: &str| jsonc_parser::parse_to_serde_value(text.trim_prefix('\u{feff}'), &Default::default());
        texts.into_iter().filter_map(|(origin, text)| Some((origin, parse_json(&text).ok()?))).collect()
    }

    fn get_user_settings_path(&self, agent: &AgentConfig) -> Option<PathBuf> {
        let settings = agent.settings.as_ref()?;
        let get_path = |name: &str| Some(self.directory.join(self.get_variable(name).filter(|path| !path.is_empty())?));
        let home = settings.home_variable.as_deref().and_then(get_path).or_else(|| get_path("HOME"));
        let default_directory = home.map(|home| home.join(&settings.folder_in_home));
        Some(settings.folder_variable.as_deref().and_then(get_path).or(default_directory)?.join(&settings.file))
    }

    /// Expands `~` and `$VARIABLE`, and replaces a directory by its files. A relative path is looked up at the root of
    /// the repository, then in the agent's directory.
    fn list_files(&self, patterns: &[String]) -> Vec<PathBuf> {
        let repository_root = self.directory.ancestors().find(|directory| directory.join(".git").exists());
        let mut paths = Vec::new();
        for pattern in patterns {
            let (first, rest) = pattern.split_at(pattern.find('/').unwrap_or(pattern.len()));
            match first.strip_prefix('$').or((first == "~").then_some("HOME")) {
                Some(name) => paths.extend(self.get_variable(name).map(|value| PathBuf::from(value + rest))),
                None => {
                    paths.extend(repository_root.into_iter().chain([self.directory]).map(|base| base.join(pattern)))
                }
            }
        }
        let expand_directory = |path: PathBuf| {
            let mut files = if path.is_dir() { list_directory(&path).collect() } else { vec![path] };
            files.sort();
            files
        };
        paths.into_iter().flat_map(expand_directory).collect()
    }

    /// An assignment in the wrapper, as in `env NAME=VALUE claude`, overrides the environment.
    fn get_variable(&self, name: &str) -> Option<String> {
        let assigned = self.program.iter().rev().find_map(|argument| argument.strip_prefix(name)?.strip_prefix('='));
        let inherited = || Some(process::get_variable(self.environment, name)?.to_string_lossy().into());
        assigned.map(String::from).or_else(inherited)
    }
}

/// Replaces the script of `sh -c SCRIPT` by its shell-split arguments.
fn split_shell_scripts(argv: &[String]) -> Vec<String> {
    let mut args = Vec::new();
    for (index, argument) in argv.iter().enumerate() {
        let is_script = argv[..index].last().is_some_and(|flag| flag.starts_with('-') && flag.ends_with('c'));
        args.extend(shlex::split(argument).filter(|_| is_script).unwrap_or_else(|| vec![argument.clone()]));
    }
    args
}

fn is_enabling_text(text: &str) -> bool {
    !["", "0", "false"].contains(&text.to_lowercase().as_str())
}

fn is_enabling_value(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => is_enabling_text(text),
        Value::Object(fields) => fields.get("enabled").is_none_or(is_enabling_value),
        _ => true,
    }
}

fn read_text(path: &Path) -> Option<String> {
    file::read_text(path, file::MAX_STATE_BYTES).ok()
}
