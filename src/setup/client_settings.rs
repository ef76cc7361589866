//! Edits and inspects genesis's hooks and status line in a client's settings. This module performs no file I/O.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::invocation::{GenesisCall, GenesisInvocation};
use super::json;
use crate::rules::Rules;
use crate::rules::agent::{AgentConfig, HooksConfig, SettingsFile};

const HOOKS_KEY: &str = "hooks";
const COMMAND_KEY: &str = "command";
const HOOK_SUBCOMMAND: &str = "hook";
const WAKE_SUBCOMMAND: &str = "wake-hook";

/// A client whose `[agent.NAME]` table defines hooks and a settings file.
#[derive(Clone, Copy)]
pub struct ConfigurableClient<'a> {
    pub name: &'a str,
    pub agent: &'a AgentConfig,
    hooks: &'a HooksConfig,
    pub settings: &'a SettingsFile,
}

/// Which parts of genesis are installed in a client's settings.
#[derive(Debug, Default)]
pub struct InstallStatus {
    /// The hook events that do not call genesis.
    pub missing_events: Vec<String>,
    /// The client has a status line, and it is not genesis's.
    pub lacks_status_line: bool,
    pub calls: Vec<GenesisCall>,
}

impl InstallStatus {
    pub fn has_hooks(&self) -> bool {
        self.missing_events.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.has_hooks() && !self.lacks_status_line
    }
}

impl<'a> ConfigurableClient<'a> {
    pub fn new(name: &'a str, agent: &'a AgentConfig) -> Option<ConfigurableClient<'a>> {
        Some(ConfigurableClient { name, agent, hooks: agent.hooks.as_ref()?, settings: agent.settings.as_ref()? })
    }

    pub fn list_all(rules: &'a Rules) -> impl Iterator<Item = ConfigurableClient<'a>> {
        rules.agents.iter().filter_map(|(name, agent)| ConfigurableClient::new(name, agent))
    }

    /// Returns the clients that this user has installed or, if none is detected, the first client.
    pub fn list_installed(rules: &'a Rules, home: &Path) -> Vec<ConfigurableClient<'a>> {
        let is_installed = |client: &ConfigurableClient| {
            client.get_settings_path(home).parent().is_some_and(Path::exists)
                || client.agent.process.iter().any(|program| super::find_on_path(program).is_some())
        };
        let installed: Vec<ConfigurableClient> = ConfigurableClient::list_all(rules).filter(is_installed).collect();
        if installed.is_empty() { ConfigurableClient::list_all(rules).take(1).collect() } else { installed }
    }

    /// Returns the user's settings file, for a client that is started with this process's environment.
    pub fn get_settings_path(&self, home: &Path) -> PathBuf {
        self.resolve_settings_path(home, |name| env::var_os(name))
    }

    /// Returns the user's settings file for a client whose environment `get_variable` reads.
    pub fn resolve_settings_path(
        &self,
        home_directory: &Path,
        get_variable: impl Fn(&str) -> Option<OsString>,
    ) -> PathBuf {
        let SettingsFile { folder_variable, home_variable, folder_in_home, file, .. } = self.settings;
        let get_path =
            |name: &Option<String>| get_variable(name.as_ref()?).filter(|value| !value.is_empty()).map(PathBuf::from);
        get_path(folder_variable)
            .unwrap_or_else(|| get_path(home_variable).unwrap_or(home_directory.into()).join(folder_in_home))
            .join(file)
    }

    pub fn parse_settings(&self, text: &str) -> Result<Value> {
        if self.settings.allows_comments { json::parse_jsonc(text) } else { json::parse_json(text) }
    }

    /// Returns `settings` with exactly one call of genesis for each hook event and the status line. Existing calls are
    /// updated in place.
    pub fn add_genesis(&self, settings: &Value, genesis: &GenesisInvocation) -> Result<Value> {
        let mut settings = settings.clone();
        let root = settings.as_object_mut().context("the top-level value is not a JSON object")?;
        let events = get_or_insert_object(root, HOOKS_KEY)?;
        let calls = self.hooks.events.keys().map(|event| (event, HOOK_SUBCOMMAND, None));
        for (event, command, keys) in
            calls.chain(self.hooks.wake.iter().map(|wake| (&wake.event, WAKE_SUBCOMMAND, Some(&wake.keys))))
        {
            let line = genesis.format_command_line(&[command]);
            let groups = events.entry(event).or_insert(json!([]));
            let groups = groups.as_array_mut().with_context(|| format!("`{HOOKS_KEY}.{event}` is not a list"))?;
            let mut is_present = false;
            retain_hooks(groups, |hook, matches_all| {
                if parse_genesis_call(hook, command, genesis).is_none() {
                    return true;
                }
                hook[COMMAND_KEY] = line.as_str().into();
                matches_all && !std::mem::replace(&mut is_present, true)
            });
            if !is_present {
                let mut hook = json!({ "type": COMMAND_KEY, COMMAND_KEY: line });
                for (key, value) in keys.into_iter().flatten() {
                    hook[key] = value.clone();
                }
                groups.push(json!({ HOOKS_KEY: [hook] }));
            }
        }
        if let Some(key) = &self.settings.status_line {
            let genesis_call = root.get(key).and_then(|entry| parse_genesis_call(entry, "statusline", genesis));
            let status_line = get_or_insert_object(root, key)?;
            ensure!(
                *status_line.entry("type").or_insert(COMMAND_KEY.into()) == COMMAND_KEY,
                "`{key}.type` is not \"{COMMAND_KEY}\""
            );
            let existing_command = status_line
                .get(COMMAND_KEY)
                .map(|value| value.as_str().with_context(|| format!("`{key}.{COMMAND_KEY}` is not text")));
            let existing_command =
                existing_command.transpose()?.filter(|command| !command.trim().is_empty()).map(str::to_owned);
            let line = match genesis_call.map_or(existing_command, |call| call.wrapped) {
                Some(user_command) => genesis.format_command_line(&["statusline", "--wrap", &user_command]),
                None => genesis.format_command_line(&["statusline"]),
            };
            status_line.insert(COMMAND_KEY.into(), line.into());
        }
        Ok(settings)
    }

    /// Returns `settings` without genesis's calls, and without the arrays and objects that contained nothing else.
    pub fn remove_genesis(&self, settings: &Value, genesis: &GenesisInvocation) -> Value {
        let mut settings = settings.clone();
        let Some(root) = settings.as_object_mut() else { return settings };
        if let Some(events) = root.get_mut(HOOKS_KEY).and_then(Value::as_object_mut).filter(|events| !events.is_empty())
        {
            events.retain(|_, groups| {
                let Some(groups) = groups.as_array_mut().filter(|groups| !groups.is_empty()) else { return true };
                retain_hooks(groups, |hook, _| {
                    [HOOK_SUBCOMMAND, WAKE_SUBCOMMAND]
                        .iter()
                        .all(|subcommand| parse_genesis_call(hook, subcommand, genesis).is_none())
                });
                !groups.is_empty()
            });
            if events.is_empty() {
                root.shift_remove(HOOKS_KEY);
            }
        }
        if let Some(key) = &self.settings.status_line {
            match root
                .get(key)
                .and_then(|entry| parse_genesis_call(entry, "statusline", genesis))
                .map(|call| call.wrapped)
            {
                Some(Some(user_command)) => root[key][COMMAND_KEY] = user_command.into(),
                Some(None) => {
                    root.shift_remove(key);
                }
                None => {}
            }
        }
        settings
    }

    pub fn get_install_status(&self, settings: &Value, genesis: &GenesisInvocation) -> InstallStatus {
        let mut status = InstallStatus::default();
        for event in self.hooks.events.keys() {
            let hooks = iterate_array(&settings[HOOKS_KEY][event])
                .filter(|group| matches_all_events(group))
                .flat_map(|group| iterate_array(&group[HOOKS_KEY]));
            match hooks.filter_map(|hook| parse_genesis_call(hook, HOOK_SUBCOMMAND, genesis)).next() {
                Some(call) => status.calls.push(call),
                None => status.missing_events.push(event.clone()),
            }
        }
        if let Some(key) = &self.settings.status_line {
            let call = parse_genesis_call(&settings[key], "statusline", genesis);
            status.lacks_status_line = call.is_none();
            status.calls.extend(call);
        }
        status
    }

    /// Returns the event, the group index and the hook index of each call of `genesis hook` in `settings`.
    pub fn locate_hooks(&self, settings: &Value, genesis: &GenesisInvocation) -> Vec<(&'a String, usize, usize)> {
        let mut locations = Vec::new();
        for event in self.hooks.events.keys() {
            for (group_index, group) in iterate_array(&settings[HOOKS_KEY][event]).enumerate() {
                let own_hooks = iterate_array(&group[HOOKS_KEY])
                    .enumerate()
                    .filter(|(_, hook)| parse_genesis_call(hook, HOOK_SUBCOMMAND, genesis).is_some());
                locations.extend(own_hooks.map(|(hook_index, _)| (event, group_index, hook_index)));
            }
        }
        locations
    }
}

/// Returns the object at `key`, creating it if necessary. Clients treat `null` as absent.
fn get_or_insert_object<'v>(parent: &'v mut Map<String, Value>, key: &str) -> Result<&'v mut Map<String, Value>> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = json!({});
    }
    value.as_object_mut().with_context(|| format!("`{key}` is not an object"))
}

fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn parse_genesis_call(entry: &Value, command: &str, genesis: &GenesisInvocation) -> Option<GenesisCall> {
    genesis.parse_call(entry[COMMAND_KEY].as_str()?).filter(|call| call.command == command)
}

/// Returns whether the hooks of `group` run at every occurrence of their event.
fn matches_all_events(group: &Value) -> bool {
    matches!(group["matcher"].as_str(), None | Some("" | "*"))
}

/// Retains the hooks for which `predicate` is true, and removes the groups that become empty. The second argument of
/// `predicate` is whether the hook's group matches all events.
fn retain_hooks(groups: &mut Vec<Value>, mut predicate: impl FnMut(&mut Value, bool) -> bool) {
    groups.retain_mut(|group| {
        let matches_all = matches_all_events(group);
        let Some(hooks) = group.get_mut(HOOKS_KEY).and_then(Value::as_array_mut).filter(|hooks| !hooks.is_empty())
        else {
            return true;
        };
        hooks.retain_mut(|hook| predicate(hook, matches_all));
        !hooks.is_empty()
    });
}
