//! Runs the hooks and the status line of `--settings`, as Claude Code does.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::ClientRuntime;
use super::client_files::merge_objects;
use super::protocol::{FakeEvent, HookInvocation, STATUS_LINE_EVENT, log_event};

pub struct HookRunner {
    pub directory: PathBuf,
    pub runtime: Arc<dyn ClientRuntime>,
    pub settings: Value,
    /// The fields that every payload contains.
    pub common_fields: Value,
}

impl HookRunner {
    /// Runs the hooks for `event`, and returns whether one of them has requested the end of the turn.
    pub fn fire_event(&self, event: &str, fields: Value) -> bool {
        let payload = merge_objects([self.common_fields.clone(), json!({"hook_event_name": event}), fields]);
        let groups = self.settings["hooks"][event].as_array().into_iter().flatten();
        let hooks = groups.flat_map(|group| group["hooks"].as_array().unwrap());
        let outputs: Vec<String> = hooks.filter_map(|hook| self.run_hook(event, hook, &payload)).collect();
        outputs
            .iter()
            .filter_map(|output| serde_json::from_str::<Value>(output).ok())
            .any(|output| output["continue"] == false)
    }

    pub fn run_status_line(&self, fields: Value) {
        self.run_hook(
            STATUS_LINE_EVENT,
            &self.settings["statusLine"],
            &merge_objects([self.common_fields.clone(), fields]),
        );
    }

    fn run_hook(&self, event: &str, hook: &Value, payload: &Value) -> Option<String> {
        let output = self.runtime.run_hook_command(hook["command"].as_str()?, &payload.to_string());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let is_clean = output.status.success() && stderr.is_empty();
        log_event(
            &self.directory,
            &FakeEvent::HookCalled(HookInvocation { event: event.into(), stdout: stdout.clone(), is_clean }),
        );
        Some(stdout)
    }
}
