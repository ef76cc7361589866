//! Handles the reports of `genesis hook` and `genesis statusline`. Neither queries a host, or waits long for the
//! database.

mod cache;
pub mod faults;
mod runtime;
mod tool_call;

use std::env;

use std::time::Duration;

use anyhow::Result;

use cache::HookRuleCache;
use runtime::HookRuntime;

use super::commit::{DatabaseHandle, lock_mutex};

use super::loaded_rules::LoadedRules;
use super::paths::Paths;
use super::pauses::Pauses;
use super::{cycle, inbox, wake};
use crate::agents::{self, HookPayload};
use crate::audit::AuditKind;
use crate::database::{self, Database};
use crate::decide::{apply_routine_report, find_persistent_reply};
use crate::derive::FleetFacts;
use crate::engine::{DecisionTrigger, EngineState, SessionState};
use crate::facts::{Fact, Facts, HookEvent, HookReport, SessionIdentity, SessionKey, SignedDuration, Time};
use crate::host;
use crate::observe::{self, HookCaller};
use crate::os::{self};
use crate::rules::Rules;
use crate::rules::agent::HooksConfig;

/// How long a hook waits for a busy database before it writes its report to the inbox.
const BUSY_TIMEOUT: Duration = Duration::from_millis(150);
/// The timeout for a conversation's start or compaction, whose response should not be delayed until the next call.
const EXTENDED_BUSY_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq)]
pub enum ReportChannel {
    Hook,
    StatusLine,
}

/// The result of handling one report.
#[derive(Default)]
pub struct HookResult {
    /// The text that the hook prints.
    pub output: Option<String>,
    pub facts: Facts,
    pub session: Option<SessionState>,
    /// The time since the last full pass, if it exceeds `settings.pass_overdue`.
    pub overdue_pass_age: Option<SignedDuration>,
    pub has_broken_rules: bool,
}

struct HookInvocation<'a> {
    paths: &'a Paths,
    channel: ReportChannel,
    payload: &'a HookPayload,
    caller: HookCaller,
    now: Time,
}

pub fn handle_report(paths: &Paths, channel: ReportChannel, payload: &HookPayload) -> Result<HookResult> {
    let Some(caller) = HookCaller::find_current() else { return Ok(HookResult::default()) };
    let invocation = HookInvocation { paths, channel, payload, caller, now: paths.system.clock.now() };
    match record_report(&invocation) {
        Err(error) if payload.has_tool_call() => {
            let Ok(output @ Some(_)) = invocation.deny_without_recording() else { return Err(error) };
            faults::record_fault(&paths.state_directory, &error);
            Ok(HookResult { output, ..HookResult::default() })
        }
        result => result,
    }
}

fn record_report(invocation: &HookInvocation) -> Result<HookResult> {
    let paths = invocation.paths;
    if invocation.payload.is_from_subagent()
        && let Some(result) = invocation.respond_to_subagent()
    {
        return Ok(result);
    }
    let database = match Database::open_with_timeout(&paths.state_directory, BUSY_TIMEOUT) {
        Err(error) if database::is_busy(&error) => {
            return invocation.defer_to_inbox(&LoadedRules::load(paths, &Database::open_in_memory()?)?.rules);
        }
        opened => opened?,
    };
    let cache = HookRuleCache::load(paths, &database);
    match cache.as_ref().map(|cache| invocation.try_fast_path(&database, cache)).transpose() {
        Ok(Some(Some(result))) => Ok(result),
        Ok(_) => invocation.run_rules(database, cache, BUSY_TIMEOUT),
        Err(error) if database::is_busy(&error) => invocation.run_rules(database, cache, Duration::ZERO),
        Err(error) => Err(error),
    }
}

/// Blocks until a nudge arrives, and returns its text. Returns `None` at once if the calling session has a terminal.
pub fn wait_for_nudge(paths: &Paths, payload: &HookPayload) -> Result<Option<String>> {
    let Some(caller) = HookCaller::find_current().filter(|_| !payload.is_from_subagent()) else { return Ok(None) };
    let loaded_rules = LoadedRules::load(paths, &Database::open_read_only(&paths.state_directory)?)?;
    let session = caller.identify_session(&loaded_rules.rules, |_| None);
    let Some(session) = session.filter(|identity| identity.terminal.is_none()) else { return Ok(None) };
    Ok(host::wait_for_nudge(&paths.state_directory, &session)?)
}

/// Returns only the usage metrics in `payload`, for a status line that has no session or no database.
pub fn parse_usage_metrics(payload: &HookPayload) -> Facts {
    let rules = Rules::load_built_in();
    rules
        .agents
        .values()
        .find_map(|agent| agent.hooks.as_ref())
        .map(|hooks| payload.to_usage_facts(hooks))
        .unwrap_or_default()
}

impl HookInvocation<'_> {
    fn build_report(&self, identity: SessionIdentity, hooks: &HooksConfig) -> Option<HookReport> {
        let mut facts = match self.channel {
            ReportChannel::Hook => self.payload.to_event_facts(hooks)?,
            ReportChannel::StatusLine => self.payload.to_usage_facts(hooks),
        };
        facts.set(
            Fact::Paused,
            Pauses::read(&self.paths.state_directory, self.now).get_pause(Some(&identity.key)).is_some(),
        );
        let percent = hooks.scale_variable.as_ref().and_then(|name| env::var(name).ok()?.trim().parse::<f64>().ok());
        facts.set(
            Fact::ContextScale,
            percent.filter(|percent| (1.0..=100.0).contains(percent)).map_or(1.0, |percent| percent / 100.0),
        );
        facts.set(Fact::CanType, identity.terminal.is_some());
        let is_typed =
            facts.has_value(Fact::EventName, HookEvent::Prompt) && os::terminal::has_recent_input(&self.caller.process);
        let identity =
            SessionIdentity { transcript: self.payload.get_transcript_path().or(identity.transcript), ..identity };
        Some(HookReport {
            identity,
            facts,
            caller: self.caller.process.id,
            call_hash: self.payload.hash_call_id(),
            tool_input_hash: self.payload.hash_tool_input(),
            is_typed,
            offered_handoff: None,
            has_own_task: false,
            is_quit: self.payload.is_quit(hooks),
            paths: Vec::new(),
        })
    }

    /// The fast path, which loads no rules. Returns `None` unless the session is known and needs no step and no
    /// response.
    fn try_fast_path(&self, database: &Database, cache: &HookRuleCache) -> Result<Option<HookResult>> {
        let mut needs_pass = false;
        let mut apply_report = |session: &mut SessionState| {
            if !session.tracked.is_known_caller(self.caller.process.id, self.payload.get_conversation_id()) {
                return None;
            }
            let Some(report) =
                self.build_report(session.tracked.identity.clone(), cache.hooks.get(&session.tracked.identity.agent)?)
            else {
                return Some(HookResult::default());
            };
            let session_count = database.count_sessions().ok()?;
            let fleet_facts = FleetFacts { now: self.now, utc_offset: os::get_utc_offset(self.now), session_count };
            let (facts, should_wake) = apply_routine_report(session, &report, &cache.triggers, fleet_facts)?;
            needs_pass = should_wake;
            Some(HookResult { facts, session: Some(session.clone()), ..HookResult::default() })
        };
        let pid_variables = cache.hooks.values().filter_map(|hooks| hooks.pid_variable.as_deref());
        for key in self
            .caller
            .list_candidate_keys(pid_variables)
            .take_while(|key| !inbox::has_report(&self.paths.state_directory, key))
        {
            if let Some(result) = database.update_session(&key, &mut apply_report)? {
                return self.finalize_result(database, cache, result, needs_pass).map(Some);
            }
        }
        Ok(None)
    }

    /// Builds the response to a subagent's call, which is not recorded. Returns `None` if it may be a `before_tool`
    /// event, which the rules handle like the agent's own.
    fn respond_to_subagent(&self) -> Option<HookResult> {
        let Some((database, cache)) = self.load_cache_read_only() else {
            return (!self.payload.has_tool_call()).then(HookResult::default);
        };
        let is_before_tool = |hooks| self.payload.get_event(hooks) == Some(HookEvent::BeforeTool);
        (!cache.hooks.values().any(is_before_tool))
            .then(|| HookResult { output: self.format_persistent_reply(&database, &cache), ..HookResult::default() })
    }

    /// Builds the response to a call whose `report` cannot be recorded now.
    fn respond_without_recording(&self, report: &HookReport) -> Result<HookResult> {
        let output = if report.get_event() == Some(HookEvent::BeforeTool) {
            self.deny_without_recording()?
        } else {
            self.load_cache_read_only().and_then(|(database, cache)| self.format_persistent_reply(&database, &cache))
        };
        Ok(HookResult { output, ..HookResult::default() })
    }

    fn load_cache_read_only(&self) -> Option<(Database, HookRuleCache)> {
        let database = Database::open_read_only(&self.paths.state_directory).ok()?;
        let cache = HookRuleCache::load(self.paths, &database)?;
        Some((database, cache))
    }

    /// Returns the response with the session's persistent stop request, which also applies to unrecorded calls.
    fn format_persistent_reply(&self, database: &Database, cache: &HookRuleCache) -> Option<String> {
        let pid_variables = cache.hooks.values().filter_map(|hooks| hooks.pid_variable.as_deref());
        let is_callers_session = |session: &SessionState| {
            session.tracked.is_known_caller(self.caller.process.id, self.payload.get_conversation_id())
        };
        let mut keys = self.caller.list_candidate_keys(pid_variables);
        let session = keys.find_map(|key| database.load_session(&key).ok()?.filter(is_callers_session))?;
        let hooks = cache.hooks.get(&session.tracked.identity.agent)?;
        let reply = find_persistent_reply(&session, &self.build_report(session.tracked.identity.clone(), hooks)?)?;
        self.payload.format_response(hooks, std::slice::from_ref(reply), str::to_owned)
    }

    /// Identifies the calling session and builds its report. Returns `None` if the call belongs to no session.
    fn build_session_report(&self, rules: &Rules, engine_state: &EngineState) -> Option<HookReport> {
        let has_same_conversation = |session: &&SessionState| {
            session
                .tracked
                .get_conversation()
                .is_none_or(|conversation| conversation == self.payload.get_conversation_id())
        };
        let find_identity = |key: &SessionKey| {
            engine_state.sessions.get(key).filter(has_same_conversation).map(|session| session.tracked.identity.clone())
        };
        let identity = self.caller.identify_session(rules, find_identity)?;
        let agent = rules.agents.get(&identity.agent)?;
        let is_side_conversation = agents::find_client(agent)
            .zip(self.payload.get_transcript_path())
            .is_some_and(|(client, path)| client.is_side_transcript(&path));
        let mut report = self.build_report(identity, agent.hooks.as_ref()?)?;
        let is_secondary = is_side_conversation || self.payload.is_from_subagent();
        if is_secondary && report.get_event() != Some(HookEvent::BeforeTool) {
            return None;
        }
        self.add_tool_input(rules, agent, &mut report);
        if !engine_state.sessions.contains_key(&report.identity.key) {
            let name = observe::get_provisional_name(rules, &report.identity, report.facts[Fact::Cwd].as_text());
            report.facts.set(Fact::Name, name);
        }
        if env::var_os("GENESIS_MANAGED").is_some_and(|value| value == "1") {
            report.facts.set(Fact::Managed, true);
        }
        if report.get_event() == Some(HookEvent::Start) {
            let find_prompt = || {
                agents::find_launch_prompt(
                    agent,
                    &self.paths.system.processes.read_argv_lossy(report.identity.process.pid),
                )
            };
            report.has_own_task = report.identity.is_headless() || find_prompt().is_some();
        }
        Some(HookReport { offered_handoff: env::var_os("GENESIS_HANDOFF").map(Into::into), ..report })
    }

    /// Writes the report to the inbox, when the database is too busy to be opened.
    fn defer_to_inbox(&self, rules: &Rules) -> Result<HookResult> {
        let Some(report) = self.build_session_report(rules, &EngineState::default()) else {
            return Ok(HookResult::default());
        };
        inbox::write_report(&self.paths.state_directory, &report, self.paths.system.clock.now())
            .and_then(|()| wake::request_pass(self.paths, &report.identity))?;
        self.respond_without_recording(&report)
    }

    /// Runs the loop with the hook runtime, which executes only fast, passive steps.
    fn run_rules(
        &self,
        database: Database,
        cache: Option<HookRuleCache>,
        busy_timeout: Duration,
    ) -> Result<HookResult> {
        let loaded_rules = LoadedRules::load(self.paths, &database)?;
        let rules = &loaded_rules.rules;
        let mut handle = DatabaseHandle::new(self.paths, database);
        let Some(report) = self.build_session_report(rules, handle.load_state()?) else {
            return Ok(HookResult::default());
        };
        let is_urgent = matches!(report.get_event(), Some(HookEvent::Start | HookEvent::Compact));
        handle.database.set_busy_timeout(if is_urgent { EXTENDED_BUSY_TIMEOUT } else { busy_timeout })?;

        let is_cache_new = cache.is_none();
        let cache = cache.unwrap_or_else(|| HookRuleCache::new(&loaded_rules));
        let new_cache = is_cache_new.then_some(&cache);
        let mut runtime = HookRuntime {
            paths: self.paths,
            loaded_rules: &loaded_rules,
            database_handle: handle.into(),
            report: &report,
            new_cache,
            is_report_committed: false,
        };
        let mut decision = match cycle::run_cycle(&mut runtime, &DecisionTrigger::Hook { is_late: false }) {
            // The next hook or pass takes over a job that was interrupted here.
            Err(error) if database::is_busy(&error) => {
                if !runtime.is_report_committed {
                    inbox::write_report(&self.paths.state_directory, &report, self.paths.system.clock.now())?;
                }
                wake::request_pass(self.paths, &report.identity)?;
                return self.respond_without_recording(&report);
            }
            result => result?,
        };

        let mut handle = lock_mutex(&runtime.database_handle);
        let session = handle.loaded_state.state.sessions.remove(&report.identity.key);
        let handoff_path = session
            .as_ref()
            .map(|session| session.tracked.build_stored_facts(self.now)[Fact::HandoffPath].clone())
            .unwrap_or_default();
        let fit_to_budget =
            |text: &str| agents::truncate_for_client(rules, text, handoff_path.as_text().unwrap_or_default().as_ref());
        let output = rules.get_hooks_config(&report.identity.agent).and_then(|hooks| {
            let denial = self.payload.format_denial(hooks, &decision.denials);
            denial.or_else(|| self.payload.format_response(hooks, &decision.replies, fit_to_budget))
        });
        let facts = decision.observed_sessions.pop().unwrap_or_default().1;
        // The replies are committed as delivered, so an error must not prevent the output from here on.
        if let Err(error) = handle.database.export_audit_log(rules.settings.keep_export_bytes) {
            faults::record_fault(&self.paths.state_directory, &error);
        }
        // Only a pass sends alerts and has workers.
        let needs_pass = decision.should_wake
            || decision.has_audit_row(AuditKind::Escalated)
            || !decision.queued_sessions.is_empty();
        self.finalize_result(
            &handle.database,
            &cache,
            HookResult { output, facts, session, ..HookResult::default() },
            needs_pass,
        )
    }

    fn finalize_result(
        &self,
        database: &Database,
        cache: &HookRuleCache,
        mut result: HookResult,
        needs_pass: bool,
    ) -> Result<HookResult> {
        if self.channel == ReportChannel::StatusLine {
            let pass_age = database.load_fleet()?.last_full_pass_at.map(|last_pass_at| self.now - last_pass_at);
            // `genesis run` schedules its own passes.
            let is_run_session = result
                .session
                .as_ref()
                .and_then(|session| session.tracked.identity.terminal.as_ref())
                .is_some_and(host::run::is_run_terminal);
            result.overdue_pass_age =
                pass_age.filter(|age| !is_run_session && age.as_secs() > cache.pass_overdue_seconds);
            result.has_broken_rules = cache.has_broken_rules;
        }
        let wake_result = match &result.session {
            Some(session) if needs_pass => wake::request_pass(self.paths, &session.tracked.identity),
            _ => Ok(()),
        };
        if let Err(error) = wake_result.and_then(|()| database.checkpoint_if_needed()) {
            faults::record_fault(&self.paths.state_directory, &error);
        }
        Ok(result)
    }
}
