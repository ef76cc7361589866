//! A scenario defines sessions on a virtual clock, a timeline of events, and the expected and forbidden audit rows. A
//! scenario without a timeline is a snapshot, as is the output of `check --json`.

mod assertions;
mod runner;
mod sessions;
mod values;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use assertions::{AssertionFailure, ScenarioResult};

use crate::audit::AuditKind;
use crate::expr::suggest_name;
use crate::facts::{HookEvent, RuleId, Time, yaml};
use crate::facts::{TimeSchema, schema::ScenarioFactsSchema};
use crate::rules::Severity;
use values::{FactMapping, ScenarioDuration};

pub const EXAMPLE: &str = include_str!("../example.yaml");
macro_rules! embed_scenarios {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../../rules/scenarios/", $name)))),*] };
}

/// The file name and text of each built-in scenario file.
pub const BUILTIN_SCENARIOS: &[(&str, &str)] = &embed_scenarios![
    "context.yaml",
    "crash.yaml",
    "restore.yaml",
    "hang.yaml",
    "headless.yaml",
    "loop.yaml",
    "unfinished.yaml",
    "early-stop.yaml",
    "cost.yaml",
    "bloat.yaml",
    "dialogs.yaml",
    "needs-person.yaml",
    "reaper.yaml",
    "recovery.yaml",
    "transient.yaml",
    "unknown-error.yaml",
    "usage-limit.yaml",
    "wedge.yaml"
];
pub const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The name of the scenario. A scenario of yours replaces a built-in one with the same name.
    #[serde(default)]
    pub name: String,
    /// The rule under test. It is live regardless of its stage, and is the default `rule` in `expect` and `forbid`.
    pub rule: Option<RuleId>,
    /// TOML that is merged over the rule files.
    pub rules: Option<String>,
    /// The start time.
    #[schemars(with = "Option<TimeSchema>")]
    pub now: Option<Time>,
    /// The time zone of `clock.*` and schedules, such as `Europe/Lisbon`. By default UTC.
    pub zone: Option<String>,
    /// The interval between passes.
    every: Option<ScenarioDuration>,
    /// The duration of the scenario. By default, it runs until the last time that it mentions.
    until: Option<ScenarioDuration>,
    /// The initial state of the sessions.
    sessions: Vec<FakeSession>,
    /// The events that change the sessions.
    #[serde(default)]
    timeline: Vec<TimelineEntry>,
    /// Audit rows that must occur, in this order.
    #[serde(default)]
    expect: Vec<RowPattern>,
    /// Audit rows that must not occur.
    #[serde(default)]
    forbid: Vec<RowPattern>,
    #[serde(default, rename = "faults")]
    #[schemars(with = "serde_json::Value")]
    _faults: IgnoredAny,
    #[serde(default, rename = "fleet")]
    #[schemars(with = "serde_json::Value")]
    _fleet: IgnoredAny,
}

/// The initial state of a session.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FakeSession {
    name: String,
    /// A preset for the initial facts. Without it, a fact that is not given is unknown.
    like: Option<SessionPreset>,
    /// Names may be dotted or nested, and `null` is unknown.
    #[serde(default)]
    #[schemars(with = "ScenarioFactsSchema")]
    facts: FactMapping,
    /// A screen capture, which supplies the facts that `facts` does not set.
    screen: Option<String>,
    #[serde(default, rename = "vetoes")]
    #[schemars(with = "serde_json::Value")]
    _vetoes: IgnoredAny,
    #[serde(default, rename = "rules")]
    #[schemars(with = "serde_json::Value")]
    _rules: IgnoredAny,
    #[serde(default, rename = "would")]
    #[schemars(with = "serde_json::Value")]
    _would: IgnoredAny,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SessionPreset {
    /// A managed, idle and unattended Claude Code session.
    Healthy,
}

/// An entry of the timeline. Its keys are applied in the order listed here.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TimelineEntry {
    /// The time since the start of the scenario.
    at: ScenarioDuration,
    /// The name of the affected session. By default, every session.
    session: Option<String>,
    event: Option<SessionEvent>,
    screen: Option<String>,
    /// The error message that ends the agent's turn. It is classified by the signatures.
    error: Option<String>,
    #[serde(default)]
    #[schemars(with = "ScenarioFactsSchema")]
    facts: FactMapping,
    hook: Option<SimulatedHook>,
    /// The action that fails from now on.
    fail: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SessionEvent {
    /// The model replies, and the turn ends.
    Reply,
    /// The agent makes progress.
    Progress,
    /// The agent exits abnormally.
    Crash,
    /// The agent exits cleanly.
    Exit,
    /// The pane is closed.
    Gone,
    /// The user starts a new conversation.
    Clear,
    Pause,
    Resume,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SimulatedHook {
    event: HookEvent,
    #[serde(default)]
    source: String,
    #[serde(default)]
    tool: String,
    /// The file of a `read` or `edit` tool: absolute, or relative to `session.cwd`.
    path: Option<String>,
    /// The command of a `shell` tool.
    command: Option<String>,
    /// The number of calls.
    times: Option<u16>,
}

/// An audit row matches if every given key has the same value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RowPattern {
    kind: Option<AuditKind>,
    session: Option<String>,
    rule: Option<RuleId>,
    action: Option<String>,
    severity: Option<Severity>,
    /// The channel of a `sent`, `muted` or `suppressed` row.
    channel: Option<String>,
    /// A substring of the row's detail.
    detail: Option<String>,
    /// The row's time, with a tolerance of one pass.
    at: Option<ScenarioDuration>,
    /// No earlier than this.
    after: Option<ScenarioDuration>,
    /// Earlier than this.
    before: Option<ScenarioDuration>,
    /// In `expect`: the exact number of matching rows in the whole run, in any order.
    count: Option<usize>,
}

/// Parses the scenarios in `text`, which are separated by `---`.
pub fn parse_scenarios(text: &str) -> Result<Vec<Scenario>> {
    let scenarios: Vec<Scenario> = yaml::parse_documents(text.trim_start_matches('\u{feff}'))?;
    for scenario in &scenarios {
        let describe_location =
            || if scenario.name.is_empty() { "in the scenario".into() } else { format!("in `{}`", scenario.name) };
        scenario.check_names().with_context(describe_location)?;
    }
    ensure!(!scenarios.is_empty(), "the file has no scenario with `sessions`");
    Ok(scenarios)
}

impl Scenario {
    fn check_names(&self) -> Result<()> {
        let mut names = std::collections::BTreeSet::new();
        for FakeSession { name, .. } in &self.sessions {
            ensure!(names.insert(name.as_str()), "duplicate session name `{name}`");
        }
        let in_rows = self.expect.iter().chain(&self.forbid).map(|row| &row.session);
        let mut used = self.timeline.iter().map(|change| &change.session).chain(in_rows).flatten();
        match used.find(|name| !names.contains(name.as_str())) {
            Some(name) => Err(build_unknown_name_error("session", name, names)),
            None => Ok(()),
        }
    }

    /// Fails if the scenario refers to an unknown rule, action or channel, because a misspelled id would forbid nothing.
    fn check_ids(&self, rules: &crate::rules::Rules) -> Result<()> {
        let rows = || self.expect.iter().chain(&self.forbid);
        // A disabled rule produces no rows, so it satisfies `forbid`.
        let forbidden_ids = self.forbid.iter().filter_map(|row| row.rule.as_ref());
        let forbidden_ids = forbidden_ids.filter(|id| !rules.disabled_rules.contains(*id));
        let mut ids = self.expect.iter().filter_map(|row| row.rule.as_ref()).chain(forbidden_ids);
        if let Some(id) = ids.find(|id| !rules.rules.contains_key(*id)) {
            bail!(build_unknown_name_error("rule", id, rules.rules.keys().map(RuleId::as_str)));
        }
        let mut actions =
            rows().map(|row| &row.action).chain(self.timeline.iter().map(|change| &change.fail)).flatten();
        if let Some(id) = actions.find(|id| !rules.actions.contains_key(*id)) {
            bail!(build_unknown_name_error("action", id, rules.actions.keys().map(String::as_str)));
        }
        let mut channels = rows().filter_map(|row| row.channel.as_ref());
        if let Some(name) = channels.find(|name| !rules.channels.contains_key(*name)) {
            bail!(build_unknown_name_error("channel", name, rules.channels.keys().map(String::as_str)));
        }
        Ok(())
    }
}

fn build_unknown_name_error<'a>(
    noun: &str,
    name: &str,
    known_names: impl IntoIterator<Item = &'a str>,
) -> anyhow::Error {
    let hint = suggest_name(name, known_names).map(|hint| format!("; {hint}"));
    anyhow::anyhow!("unknown {noun} `{name}`{}", hint.unwrap_or_default())
}
