//! Applies the report of a hook or a status line to its session.

use std::collections::BTreeMap;

use super::name::find_unique_name;
use super::{ActiveSteps, DeriveInput, IdentityChange, RestartRequests, TrackedSession};
use crate::facts::{Fact, Facts, HookEvent, HookEventSource, HookReport, ProcessId, SessionKey, Time};
use crate::rules::HookThrottle;

#[derive(Default)]
pub struct AppliedReport {
    /// A pass should observe the session soon.
    pub should_wake: bool,
    /// The report is an event of the current conversation that had not been applied before.
    pub is_new_event: bool,
}

/// Applies `report` to its session, which is created if necessary. Returns `None` if the report is the end event of an
/// unknown process, is from a replaced process or conversation, or is a duplicate.
pub fn apply_hook_report<S>(
    input: DeriveInput<'_>,
    sessions: &mut BTreeMap<SessionKey, S>,
    restart_requests: &mut RestartRequests,
    report: &HookReport,
    steps: ActiveSteps,
) -> Option<(AppliedReport, IdentityChange)>
where
    S: AsRef<TrackedSession> + AsMut<TrackedSession> + From<TrackedSession>,
{
    let key = &report.identity.key;
    let is_known_process = match sessions.get(key).map(S::as_ref) {
        Some(session) if session.is_obsolete_report(report, steps) => return None,
        Some(session) => session.identity.process == report.identity.process,
        None if report.get_event() == Some(HookEvent::End) => return None,
        None => {
            let requested_name = report.facts[Fact::Name].to_string();
            let name =
                find_unique_name(sessions.values(), input.snapshot, &requested_name, report.identity.process, |_| true);
            sessions.insert(key.clone(), TrackedSession { name, ..TrackedSession::default() }.into());
            false
        }
    };
    let session = sessions.get_mut(key)?.as_mut();
    let identity_change = session.update_from_report(report, is_known_process, steps);
    let applied = session.apply_report(report, HookThrottle::from_settings(&input.rules.settings), input.now);
    if is_empty_conversation_start(report)
        && session.inherited_handoff.is_none()
        && let Some(predecessor) = restart_requests.take_predecessor(input, sessions, report)
    {
        sessions.get_mut(key)?.as_mut().hooks.previous_transcript = Some(predecessor);
    }
    Some((applied, identity_change))
}

fn is_empty_conversation_start(report: &HookReport) -> bool {
    report.get_event() == Some(HookEvent::Start)
        && matches!(report.get_event_source(), Some(HookEventSource::Startup | HookEventSource::Clear))
}

impl TrackedSession {
    /// Returns whether a report from `caller` about `conversation` leaves the session's identity unchanged.
    pub fn is_known_caller(&self, caller: ProcessId, conversation: &str) -> bool {
        self.hooks.caller == Some(caller) && self.get_conversation() == Some(conversation)
    }

    /// Applies the event or the metrics of `report`, without changing the session's identity. This needs no rules,
    /// which keeps a hook fast.
    pub fn apply_report(&mut self, report: &HookReport, throttle: HookThrottle, now: Time) -> AppliedReport {
        // A status line or an end event can arrive late, from a conversation that has ended. Without hooks, only a pass
        // detects a new conversation.
        if report.facts[Fact::Conversation].as_text() != self.get_conversation() {
            return AppliedReport { should_wake: report.get_event().is_none(), is_new_event: false };
        }
        let hooks = &mut self.hooks;
        hooks.caller = Some(report.caller);
        hooks.usage.scale = report.facts[Fact::ContextScale].as_number().filter(|scale| *scale < 1.0);
        match report.get_event() {
            None => {
                let is_successor = self.inherited_handoff.is_some();
                let should_wake = hooks.apply_status_line(&report.facts, is_successor, throttle, now);
                AppliedReport { should_wake, is_new_event: false }
            }
            Some(HookEvent::Batch | HookEvent::BeforeTool) => AppliedReport::default(),
            Some(_) if hooks.is_duplicate(report) => AppliedReport::default(),
            Some(event) => {
                hooks.hooked_process = Some(self.identity.process);
                AppliedReport { should_wake: hooks.apply_event(event, report, throttle, now), is_new_event: true }
            }
        }
    }

    /// Returns the facts for `on` rules, after `report` has been applied. A hook has no screen capture.
    pub fn build_report_facts(&self, report: &HookReport, now: Time) -> Facts {
        let mut facts = report.facts.clone();
        // The fact is the session's total cost, not the conversation's.
        facts.set(Fact::Cost, None::<f64>);
        if self.hooks.usage.scale.is_some() {
            facts.set(Fact::ContextFree, None::<f64>);
        }
        facts.set(Fact::State, self.hooks.state);
        facts.set(Fact::Pid, self.identity.process.pid);
        facts.set_if_unknown(Fact::Managed, self.history.is_managed);
        self.fill_stored_facts(&mut facts, now);
        facts
    }

    fn is_obsolete_report(&self, report: &HookReport, steps: ActiveSteps) -> bool {
        let process = report.identity.process;
        let is_successor =
            self.identity.process.start_time <= process.start_time && report.get_event() != Some(HookEvent::End);
        let conversation_ids = self.get_conversation().zip(report.facts[Fact::Conversation].as_text());
        let is_other_conversation = conversation_ids.is_some_and(|(stored, reported)| stored != reported);
        (process != self.identity.process && !is_successor)
            || self.hooks.is_duplicate(report)
            || (steps.is_resuming && is_other_conversation)
    }

    /// Updates the session's identity, working directory and inherited handoff from `report`.
    fn update_from_report(
        &mut self,
        report: &HookReport,
        is_known_process: bool,
        steps: ActiveSteps,
    ) -> IdentityChange {
        self.history.is_managed = report.facts[Fact::Managed].as_bool().unwrap_or(self.history.is_managed);
        // A status line or an end event can arrive late, and must not restore an earlier conversation. A
        // `before_tool` event can come from a subagent's conversation.
        let has_current_identity = match report.get_event() {
            _ if !is_known_process => true,
            Some(event) => !matches!(event, HookEvent::End | HookEvent::BeforeTool),
            None => self.history.conversation.is_none(),
        };
        let change = if has_current_identity {
            self.update_identity(&report.identity, &report.facts, steps)
        } else {
            IdentityChange::default()
        };
        if self.history.cwd.is_none() {
            self.history.cwd = report.facts[Fact::Cwd].as_text().map(String::from);
        }
        if is_empty_conversation_start(report) {
            // The new agent's hook can run before the respawn that started its conversation is committed.
            let respawn_handoff = self.get_handoff_path().filter(|_| steps.is_in_transition).map(ToOwned::to_owned);
            let offered_handoff = report.offered_handoff.clone().filter(|_| self.history.generation == 1);
            self.inherited_handoff = respawn_handoff.or(self.inherited_handoff.take()).or(offered_handoff);
        }
        change
    }
}
