//! Chooses the channels of each escalation, mutes it while a channel's `mute_when` is true, and afterwards delivers it
//! unless its problem has resolved.
//!
//! ```text
//! escalated ──▶ unrouted ──▶ muted ◀──▶ outbox        muted ──▶ suppressed
//! ```
//!
//! An unknown condition never loses a notification: `when` selects it, and `mute_when` does not mute it.

use std::collections::{BTreeSet, HashMap};

use super::views::SessionView;
use crate::audit::{
    AuditKind, AuditRow, Delivery, NotificationBacklog, OpenProblem, PendingNotification, SessionLabels,
};
use crate::engine::{DecideContext, Decision, EngineState, Freshness};
use crate::facts::{AgentState, EndedBy, Fact, Facts, SessionKey, SignedDuration, Time};
use crate::rules::notify::NotificationChannel;
use crate::rules::{Rule, RuleScope};

/// Routes the `escalated` rows of `output` into `output.deliveries` or the backlog, and reviews the backlog. Returns the
/// earliest time at which a muted notification can become due. `build_fleet_facts` returns the facts that belong to no
/// session.
pub(super) fn route_notifications(
    ctx: DecideContext<'_>,
    state: &mut EngineState,
    views: &[SessionView],
    build_fleet_facts: impl FnOnce() -> Facts,
    output: &mut Decision,
) -> Option<Time> {
    let escalations = Vec::from_iter(output.audit_rows.iter().filter(|row| row.kind == AuditKind::Escalated).cloned());
    if escalations.is_empty() && state.fleet.notifications.is_empty() && ctx.input.queued_deliveries.is_empty() {
        return None;
    }
    let mut router = Router {
        ctx,
        backlog: std::mem::take(&mut state.fleet.notifications),
        state,
        views: views.iter().map(|view| (&view.key, view)).collect(),
        fleet_facts: build_fleet_facts(),
        output,
        deadline: None,
    };
    router.follow_moved_session();
    let is_hook = ctx.input.hook_report.is_some();
    let observes_fleet = !is_hook && ctx.trigger.get_observed_session().is_none();
    if observes_fleet {
        router.recall_queued_deliveries();
        for notification in std::mem::take(&mut router.backlog.unrouted) {
            router.route_notification(&notification);
        }
    }
    for notification in router.describe_escalations(escalations) {
        // A hook knows only some facts. It wakes a pass, which is the only sender anyway.
        if is_hook && ctx.rules.has_channel_conditions() {
            router.defer_notification(notification);
        } else {
            router.route_notification(&notification);
        }
    }
    if observes_fleet {
        router.review_muted_notifications();
    }
    let Router { mut backlog, deadline, .. } = router;
    backlog.muted.retain(|_, notifications| !notifications.is_empty());
    state.fleet.notifications = backlog;
    deadline
}

struct Router<'a> {
    ctx: DecideContext<'a>,
    state: &'a EngineState,
    views: HashMap<&'a SessionKey, &'a SessionView>,
    fleet_facts: Facts,
    backlog: NotificationBacklog,
    output: &'a mut Decision,
    deadline: Option<Time>,
}

impl Router<'_> {
    fn follow_moved_session(&mut self) {
        let Some((old_key, new_key)) = &self.output.moved_session else { return };
        let notifications = self.backlog.muted.values_mut().flatten().chain(&mut self.backlog.unrouted);
        let sources = notifications.filter_map(|notification| notification.source.as_mut());
        for source in sources.filter(|source| source.key == *old_key) {
            source.key = new_key.clone();
        }
    }

    /// Adds the sessions and the open problem to each of `rows`.
    fn describe_escalations(&self, rows: Vec<AuditRow>) -> Vec<PendingNotification> {
        // A new session can have the name of one that has just closed.
        let views_by_name: HashMap<_, _> = (self.views.values())
            .map(|view| ((view.facts[Fact::Name].as_text(), view.freshness == Freshness::Closed), *view))
            .collect();
        let describe_escalation = |row: AuditRow| {
            let prefers_closed = row.rule.is_none();
            let view = [prefers_closed, !prefers_closed]
                .into_iter()
                .find_map(|is_closed| views_by_name.get(&(Some(row.session.as_deref()?), is_closed)));
            let source = view.map(|view| SessionLabels::new(view.key.clone(), &view.facts));
            let notification =
                PendingNotification { source, counted_sessions: self.list_counted_sessions(&row), ..row.into() };
            PendingNotification { problem: self.find_problem(&notification), ..notification }
        };
        rows.into_iter().map(describe_escalation).collect()
    }

    fn list_counted_sessions(&self, row: &AuditRow) -> Vec<String> {
        let Some(rule) = self.get_rule(row).filter(|rule| rule.scope == RuleScope::Fleet) else { return Vec::new() };
        let counts = rule.when.list_counts().into_iter().filter_map(|term| self.fleet_facts.get_count(term.id));
        Vec::from_iter(BTreeSet::from_iter(counts.flat_map(|count| count.names.iter().cloned())))
    }

    fn find_problem(&self, notification: &PendingNotification) -> Option<OpenProblem> {
        let row = &notification.row;
        if row.rule.is_some() {
            let is_event = row.is_one_off || self.is_good_news(row);
            return (self.has_open_episode(notification) && !is_event).then_some(OpenProblem::Episode);
        }
        // Of two matching summaries, the longer sorts last.
        let summary = self.state.fleet.faults.keys().rfind(|summary| row.detail.starts_with(*summary))?;
        Some(OpenProblem::Fault(summary.clone()))
    }

    fn get_rule(&self, row: &AuditRow) -> Option<&Rule> {
        self.ctx.rules.rules.get(row.rule.as_ref()?)
    }

    fn is_good_news(&self, row: &AuditRow) -> bool {
        self.get_rule(row).is_some_and(|rule| rule.reports_success)
    }

    fn has_open_episode(&self, notification: &PendingNotification) -> bool {
        let session = match &notification.source {
            Some(source) => self.state.sessions.get(&source.key),
            None => self.state.fleet.rule_state.as_deref(),
        };
        session.zip(notification.row.rule.as_ref()).is_some_and(|(session, id)| session.episodes.contains_key(id))
    }

    fn get_view(&self, notification: &PendingNotification) -> Option<&SessionView> {
        self.views.get(&notification.source.as_ref()?.key).copied()
    }

    fn is_resolved(&self, notification: &PendingNotification) -> bool {
        // An episode also closes when the agent exits or a rule stops it, and then the user still has to act.
        let is_agent_running = |view: &SessionView| {
            view.freshness == Freshness::Current
                && view.facts[Fact::State].parse_variant().is_some_and(|state: AgentState| state != AgentState::Exited)
                && !view.facts.has_value(Fact::EndedBy, EndedBy::Rule)
        };
        match &notification.problem {
            None => false,
            Some(OpenProblem::Fault(summary)) => !self.state.fleet.faults.contains_key(summary),
            Some(OpenProblem::Episode) => {
                !self.has_open_episode(notification)
                    && (notification.source.is_none() || self.get_view(notification).is_some_and(is_agent_running))
            }
        }
    }

    /// Returns the facts on which a channel's conditions are evaluated for `notification`.
    fn build_facts(&self, notification: &PendingNotification) -> Facts {
        let row = &notification.row;
        let mut facts = self.get_view(notification).map_or(&self.fleet_facts, |view| &view.facts).clone();
        facts.set_if_unknown(Fact::Name, row.session.as_deref());
        if let Some(source) = &notification.source {
            source.fill_facts(&mut facts);
        }
        facts.set(Fact::NotificationRule, row.rule.as_deref().unwrap_or_default());
        facts.set(Fact::NotificationSeverity, row.severity.unwrap_or_default().to_string());
        facts.set(Fact::NotificationGoodNews, self.is_good_news(row));
        facts
    }

    fn route_notification(&mut self, notification: &PendingNotification) {
        let rules = self.ctx.rules;
        let facts = self.build_facts(notification);
        let severity = notification.row.severity.unwrap_or_default();
        let mut is_selected = false;
        for (name, channel) in rules.channels.iter().filter(|(_, channel)| channel.accepts(severity, &facts)) {
            is_selected = true;
            if channel.evaluate_mute(&facts) == Some(true) {
                self.mute_notification(name, notification.clone());
                continue;
            }
            // The mute may end in this decision, and the problem is then reported only once.
            if let Some(muted) = self.backlog.muted.get_mut(name) {
                muted.retain(|earlier| !is_superseded(earlier, notification));
            }
            self.output.deliveries.push(Delivery { channel: name.clone(), notification: notification.clone() });
        }
        if !is_selected && rules.has_channel_conditions() {
            self.suppress_unrouted(notification, "no channel selects this notification");
        }
    }

    fn defer_notification(&mut self, notification: PendingNotification) {
        let max_count = self.ctx.rules.delivery.keep_messages;
        if let Some(evicted) = insert_notification(&mut self.backlog.unrouted, notification, max_count) {
            self.suppress_unrouted(&evicted, "more than `keep_messages` notifications are waiting for a pass");
        }
    }

    fn mute_notification(&mut self, name: &str, notification: PendingNotification) {
        let row = notification.build_channel_row(self.ctx.now, AuditKind::Muted, name, "`mute_when` is true");
        self.output.audit_rows.push(row);
        let muted = self.backlog.muted.entry(name.to_owned()).or_default();
        if let Some(evicted) = insert_notification(muted, notification, self.ctx.rules.delivery.keep_messages) {
            self.suppress_muted(name, &evicted, "more than `keep_messages` notifications are muted");
        }
    }

    /// Mutes the notifications that are still in the outbox when a mute starts, for example during a service's outage.
    fn recall_queued_deliveries(&mut self) {
        let DecideContext { rules, input, .. } = self.ctx;
        for (outbox_id, Delivery { channel: name, notification }) in &input.queued_deliveries {
            let is_muted = |channel: &NotificationChannel| channel.evaluate_mute(&self.build_facts(notification));
            if rules.channels.get(name).and_then(is_muted) == Some(true) {
                self.output.recalled_outbox_ids.push(*outbox_id);
                self.mute_notification(name, notification.clone());
            }
        }
    }

    fn review_muted_notifications(&mut self) {
        for (name, notifications) in std::mem::take(&mut self.backlog.muted) {
            let retained =
                notifications.into_iter().filter_map(|notification| self.review_muted(&name, notification)).collect();
            self.backlog.muted.insert(name, retained);
        }
    }

    /// Returns `notification` if it stays muted in the channel `name`. Otherwise delivers or suppresses it.
    fn review_muted(&mut self, name: &str, mut notification: PendingNotification) -> Option<PendingNotification> {
        let DecideContext { rules, now, .. } = self.ctx;
        if self.is_resolved(&notification) {
            self.suppress_muted(name, &notification, "the problem resolved while it was muted");
            return None;
        }
        // The channel may be disabled for a while, or exist only in the rules of a `genesis run --rules`.
        let Some(channel) = rules.channels.get(name) else {
            if self.await_timeout(*notification.unknown_since.get_or_insert(now), rules.delivery.keep_for) {
                return Some(notification);
            }
            self.suppress_muted(name, &notification, "the channel is no longer in the rules");
            return None;
        };
        let facts = self.build_facts(&notification);
        let stays_muted = match channel.evaluate_mute(&facts) {
            Some(is_muted) => {
                notification.unknown_since = None;
                is_muted
            }
            // One failed observation or probe must not end the mute.
            None => self.await_timeout(*notification.unknown_since.get_or_insert(now), rules.delivery.mute_grace),
        };
        if !stays_muted {
            self.unmute_notification(name, notification);
            return None;
        }
        if let Some(delay) = channel.mute_when.as_ref().and_then(|condition| condition.find_next_change(&facts)) {
            self.add_deadline(now + delay);
        }
        Some(notification)
    }

    fn unmute_notification(&mut self, name: &str, mut notification: PendingNotification) {
        let has_ended =
            notification.source.as_ref().is_some_and(|source| !self.state.sessions.contains_key(&source.key));
        if has_ended && notification.problem.take().is_some() {
            notification.row.detail += " The session has ended since.";
        }
        notification.unknown_since = None;
        notification.unmuted_at = Some(self.ctx.now);
        self.output.deliveries.push(Delivery { channel: name.to_owned(), notification });
    }

    /// Returns whether `timeout` is still running, and if so adds its end as a deadline.
    fn await_timeout(&mut self, started_at: Time, timeout: SignedDuration) -> bool {
        let is_running = self.ctx.now.duration_since(started_at).abs() < timeout;
        if is_running {
            self.add_deadline(started_at + timeout);
        }
        is_running
    }

    fn add_deadline(&mut self, time: Time) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }

    fn suppress_muted(&mut self, name: &str, notification: &PendingNotification, reason: &str) {
        let detail = format!("{reason}: {}", notification.row.detail);
        self.output.audit_rows.push(notification.build_channel_row(self.ctx.now, AuditKind::Suppressed, name, &detail));
    }

    fn suppress_unrouted(&mut self, notification: &PendingNotification, reason: &str) {
        let AuditRow { session, rule, severity, detail, .. } = notification.row.clone();
        let row = AuditRow::new(self.ctx.now, AuditKind::Suppressed, format!("{reason}: {detail}"));
        self.output.audit_rows.push(AuditRow { session, rule, severity, ..row });
    }
}

/// Returns whether `later` reports the same episode as `earlier`, or repeats its text. Each failure of a step counts as
/// a separate problem.
fn is_superseded(earlier: &PendingNotification, later: &PendingNotification) -> bool {
    let [earlier_key, later_key] =
        [earlier, later].map(|notification| notification.source.as_ref().map(|source| &source.key));
    let is_same_episode = earlier.problem == Some(OpenProblem::Episode)
        && earlier.problem == later.problem
        && earlier.row.failure == later.row.failure;
    earlier_key == later_key
        && earlier.row.rule == later.row.rule
        && (is_same_episode || earlier.row.detail == later.row.detail)
}

/// Appends `notification` to `notifications`, in place of those that it supersedes. Above `max_count`, evicts and
/// returns the oldest of the lowest severity, and a one-off event before an open problem.
fn insert_notification(
    notifications: &mut Vec<PendingNotification>,
    notification: PendingNotification,
    max_count: u32,
) -> Option<PendingNotification> {
    notifications.retain(|earlier| !is_superseded(earlier, &notification));
    notifications.push(notification);
    let get_rank = |index: &usize| (notifications[*index].row.severity, notifications[*index].problem.is_some());
    let is_full = notifications.len() > max_count as usize;
    let evicted_index = is_full.then(|| (0..notifications.len()).min_by_key(get_rank))??;
    Some(notifications.remove(evicted_index))
}
