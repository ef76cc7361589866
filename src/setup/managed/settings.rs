//! Gives one agent genesis's hooks and status line, through a settings file on its command line.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::os::file::{MAX_STATE_BYTES, read_argument, read_text};
use crate::setup::GenesisInvocation;
use crate::setup::client_settings::ConfigurableClient;
use crate::setup::json::parse_json;
use crate::setup::layers::ClientProcess;

/// The contents of the settings file, and warnings for the user.
pub struct SettingsOverlay {
    pub settings: Value,
    pub caveats: Vec<String>,
}

/// Builds the settings for one agent. `flag_value` is the value of the settings flag in the user's command, and `argv`
/// is the rest of that command.
pub fn build_overlay(
    client: ConfigurableClient,
    genesis: &GenesisInvocation,
    argv: &[String],
    flag_value: Option<&str>,
) -> Result<SettingsOverlay> {
    let mut flag_settings = match flag_value {
        None => json!({}),
        Some(text) if text.trim_start().starts_with('{') => {
            parse_json(text).context("cannot parse the settings on the command line")?
        }
        Some(path) => parse_file(path.as_ref(), read_argument)?
            .with_context(|| format!("the settings file {path} does not exist"))?,
    };
    let mut file_settings = Vec::new();
    let mut caveats = Vec::new();
    for file in ClientProcess::from_current(argv).list_settings_files(client) {
        // Like the client, skip a file that cannot be read.
        match parse_file(&file, read_text) {
            Ok(settings) => file_settings.extend(settings),
            Err(error) => caveats.push(format!("Left out: {error:#}.")),
        }
    }

    if let Some(key) = client.agent.settings.as_ref().and_then(|settings| settings.status_line.as_ref()) {
        let effective_status_line = file_settings
            .iter()
            .chain([&flag_settings])
            .filter_map(|settings| settings.get(key))
            .rfind(|value| !value.is_null())
            .cloned();
        if let Some(object) = flag_settings.as_object_mut()
            && let Some(status_line) = effective_status_line
        {
            object.insert(key.clone(), status_line);
        }
    }
    let mut settings =
        client.add_genesis(&flag_settings, genesis).context("cannot add genesis's hooks to the settings")?;

    // Hooks accumulate across files, so an event that already calls genesis with this state directory gets no second
    // hook.
    let settings_without_genesis = client.remove_genesis(&flag_settings, genesis);
    let statuses: Vec<_> = file_settings.iter().map(|settings| client.get_install_status(settings, genesis)).collect();
    let working_statuses = statuses.iter().filter(|status| {
        let mut hooks = status.calls.iter().filter(|call| call.command == "hook").map(|call| &call.genesis);
        hooks.all(|invocation| {
            invocation.state.as_ref().is_none_or(|_| invocation.state == genesis.state)
                && is_runnable(&invocation.program)
        })
    });
    for status in working_statuses {
        let events = client.agent.hooks.iter().flat_map(|hooks| hooks.events.keys());
        for event in events.filter(|event| !status.missing_events.contains(event)) {
            settings["hooks"][event] = settings_without_genesis["hooks"].get(event).cloned().unwrap_or(json!([]));
        }
    }
    Ok(SettingsOverlay { settings, caveats })
}

fn is_runnable(program: &str) -> bool {
    crate::os::command::find_executable(program.as_ref(), &std::env::var_os("PATH").unwrap_or_default(), ".".as_ref())
        .is_some()
}

fn parse_file(path: &Path, read_file: fn(&Path, u64) -> io::Result<String>) -> Result<Option<Value>> {
    let settings = match read_file(path, MAX_STATE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(anyhow::Error::from).and_then(|text| parse_json(&text)),
    };
    settings.map(Some).with_context(|| format!("{} cannot be read", path.display()))
}
