//! Reads the settings that apply to one process of a client.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::client_settings::ConfigurableClient;
use crate::agents;
use crate::os::file::{list_directory, read_text};
use crate::os::process::{self, ProcessEnvironment};

const MAX_SETTINGS_BYTES: u64 = 16 << 20;

/// The command line, environment and working directory of a client's process.
pub struct ClientProcess {
    pub argv: Vec<String>,
    pub environment: ProcessEnvironment,
    /// The working directory. Without one, no project settings apply.
    pub directory: Option<PathBuf>,
}

/// One source of settings.
pub struct SettingsLayer {
    /// A path or a flag, for messages.
    pub origin: String,
    pub settings: Value,
    /// Whether an administrator controls this layer.
    pub is_managed: bool,
}

impl ClientProcess {
    /// Describes `argv` started with the environment and the working directory of this process.
    pub fn from_current(argv: &[String]) -> Self {
        ClientProcess { argv: argv.to_vec(), environment: env::vars_os().collect(), directory: env::current_dir().ok() }
    }

    /// Returns the first of `flags` on the command line. An entry such as `--disable hooks` includes the value.
    pub fn find_flag<'a>(&self, flags: &'a [String]) -> Option<&'a String> {
        let arguments = self.argv.split(|argument| argument == "--").next().unwrap_or_default();
        flags.iter().find(|flag| match flag.split_once(' ') {
            Some((name, value)) => {
                arguments.windows(2).any(|pair| pair == [name, value]) || arguments.contains(&format!("{name}={value}"))
            }
            None => arguments.contains(flag),
        })
    }

    pub fn get_user_settings_path(&self, client: ConfigurableClient) -> Option<PathBuf> {
        let get_variable = |name: &str| process::get_variable(&self.environment, name).map(Into::into);
        let home_directory = get_variable("HOME").map(PathBuf::from).or_else(env::home_dir)?;
        Some(client.resolve_settings_path(&home_directory, get_variable))
    }

    /// Returns the user's and the project's settings files that the client reads, lowest precedence first.
    pub fn list_settings_files(&self, client: ConfigurableClient) -> Vec<PathBuf> {
        let up = &client.agent.up;
        if self.find_flag(&up.no_settings_files).is_some() {
            return Vec::new();
        }
        let sources = up.sources_flag.as_ref().and_then(|flag| agents::take_flag(client.agent, &self.argv, flag).1);
        let is_selected =
            |source: &str| sources.as_ref().is_none_or(|list| list.split(',').any(|name| name.trim() == source));
        let mut paths = Vec::from_iter(self.get_user_settings_path(client).filter(|_| is_selected(&up.user_source)));
        for (_, file) in up.project_settings.iter().filter(|(source, _)| is_selected(source)) {
            paths.extend(self.directory.as_ref().map(|directory| directory.join(file)));
        }
        paths
    }

    /// Returns the path of the client's general configuration, if that is separate from the file with its hooks.
    pub fn get_config_path(&self, client: ConfigurableClient) -> Option<PathBuf> {
        Some(self.get_user_settings_path(client)?.with_file_name(client.settings.config_file.as_ref()?))
    }

    /// Returns every readable layer, lowest precedence first. Like the client, it skips unreadable files.
    pub fn read_layers(&self, client: ConfigurableClient) -> Vec<SettingsLayer> {
        let read_file_layer = |path: PathBuf, is_managed| {
            let settings = read_settings_file(client, &path).ok()?;
            Some(SettingsLayer { origin: path.display().to_string(), settings, is_managed })
        };
        let read_flag_layer = |flag: &Option<String>, is_managed| {
            let flag = flag.as_ref()?;
            let value = agents::take_flag(client.agent, &self.argv, flag).1?;
            let settings = self.read_flag_value(client, &value).ok()?;
            Some(SettingsLayer { origin: format!("`{flag}`"), settings, is_managed })
        };
        let unmanaged_paths = self.get_config_path(client).into_iter().chain(self.list_settings_files(client));
        let mut layers: Vec<_> = unmanaged_paths.filter_map(|path| read_file_layer(path, false)).collect();
        layers.extend(read_flag_layer(&client.agent.up.settings_flag, false));
        layers.extend(read_flag_layer(&client.settings.managed_flag, true));
        let managed_paths = client.settings.managed_files.iter().flat_map(|path| expand_directory(path));
        layers.extend(managed_paths.filter_map(|path| read_file_layer(path, true)));
        layers
    }

    /// Reads the `value` of a settings flag, which is a JSON object or a path.
    pub fn read_flag_value(&self, client: ConfigurableClient, value: &str) -> Result<Value> {
        if value.trim_start().starts_with('{') {
            return client.parse_settings(value).context("cannot parse the settings on the command line");
        }
        read_settings_file(client, &self.directory.clone().unwrap_or_default().join(value))
    }
}

/// Returns `path` or, for a directory, its visible JSON files in name order.
fn expand_directory(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let is_settings_file = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".json") && !name.starts_with('.')
    };
    let mut paths: Vec<PathBuf> = list_directory(path).filter(is_settings_file).collect();
    paths.sort();
    paths
}

pub fn read_settings_file(client: ConfigurableClient, path: &Path) -> Result<Value> {
    let is_toml = path.extension().is_some_and(|extension| extension == "toml");
    let parse_text = |text: String| if is_toml { Ok(toml::from_str(&text)?) } else { client.parse_settings(&text) };
    let settings = read_text(path, MAX_SETTINGS_BYTES).map_err(anyhow::Error::from).and_then(parse_text);
    settings.with_context(|| format!("{} cannot be read", path.display()))
}

/// Returns the value at `dotted_key` in `settings`, or null.
pub fn get_setting<'a>(settings: &'a Value, dotted_key: &str) -> &'a Value {
    dotted_key.split('.').fold(settings, |value, key| &value[key])
}
