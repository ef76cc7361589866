//! The settings of a headless run, which differ from those of a session in a terminal.

use anyhow::Result;
use serde_json::Value;

use crate::act::flush::get_headless_handoff_path;
use crate::act::{ARGUMENT_FILE_PREFIX, PrivateDirectory};
use crate::agents::{HeadlessCommand, allow_permission};
use crate::driver::Paths;
use crate::facts::{Fact, Facts, HookEvent, HookEventSource, SessionKey};
use crate::os::file::read_json;
use crate::rules::{AgentConfig, Rules};
use crate::setup::GenesisInvocation;

/// Returns the commands for the first and for the later processes of the run `key`. Each is `command`, with its own
/// copy of the settings that `ManagedCommand` has written.
pub fn build_headless_commands<'r>(
    paths: &Paths,
    rules: &Rules,
    key: &SessionKey,
    command: &HeadlessCommand<'r>,
) -> Result<[HeadlessCommand<'r>; 2]> {
    let settings_flag = command.agent.up.settings_flag.as_deref();
    let Some((flag, path)) = settings_flag.and_then(|flag| Some((flag, command.get_flag_value(flag)?))) else {
        return Ok([command.clone(), command.clone()]);
    };
    let mut settings: Value = read_json(path.as_ref())?;
    if let Some(rule) = &command.table.read_rule {
        let handoff_path = get_headless_handoff_path(&paths.state_directory, key)?;
        allow_permission(&mut settings, rule.replace("{path}", &handoff_path.to_string_lossy()));
    }
    let mut first_settings = settings.clone();
    if let Some(matcher) = command.table.start_matcher.as_ref().filter(|_| !has_start_rule(rules)) {
        restrict_start_hook(&mut first_settings, command.agent, matcher, &GenesisInvocation::from_paths(paths)?);
    }
    let directory = PrivateDirectory::for_launch(&paths.state_directory, key)?;
    let build_command = |name: &str, settings: &Value| {
        let file_name = format!("{ARGUMENT_FILE_PREFIX}{name}.json");
        let mut command = command.clone();
        directory.write_json(&file_name, settings)?;
        command.set_flag(flag, &directory.0.join(file_name).to_string_lossy());
        anyhow::Ok(command)
    };
    Ok([build_command("first-settings", &first_settings)?, build_command("settings", &settings)?])
}

/// Sets `matcher` on genesis's start hook. The client reports a hook that runs at its start in its JSON output, and the
/// plain client has no such lines.
fn restrict_start_hook(settings: &mut Value, agent: &AgentConfig, matcher: &str, genesis: &GenesisInvocation) {
    let calls_genesis = |hook: &Value| hook["command"].as_str().and_then(|line| genesis.parse_call(line)).is_some();
    let events = agent.hooks.iter().flat_map(|hooks| &hooks.events);
    for (event_name, _) in events.filter(|(_, event)| **event == HookEvent::Start) {
        let groups = settings.pointer_mut(&format!("/hooks/{event_name}")).and_then(Value::as_array_mut);
        for group in groups.into_iter().flatten() {
            if group["hooks"].as_array().is_some_and(|hooks| hooks.iter().all(calls_genesis)) {
                group["matcher"] = matcher.into();
            }
        }
    }
}

/// Returns whether a rule may fire when the first process of a headless run starts.
fn has_start_rule(rules: &Rules) -> bool {
    [HookEventSource::Startup, HookEventSource::Resume].into_iter().any(|source| {
        let mut facts = Facts::default();
        facts.set(Fact::EventName, HookEvent::Start);
        facts.set(Fact::EventSource, source);
        facts.set(Fact::Headless, true);
        facts.set(Fact::Successor, false);
        rules.rules.values().any(|rule| {
            rule.hook_events.contains(&HookEvent::Start) && rule.when.evaluate_condition(&facts) != Some(false)
        })
    })
}
