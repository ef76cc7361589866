//! Delivers the outbox, with one thread for each channel that has messages, independently of passes and jobs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use indexmap::IndexMap;

use super::commit::{DatabaseHandle, lock_mutex};
use super::loaded_rules::LoadedRules;
use super::paths::Paths;
use crate::audit::{AuditKind, AuditRow};
use crate::database::{ChannelState, Database, OutboxMessage};
use crate::facts::{SignedDuration, Time, format_duration, hash_json};
use crate::notify::{self, DeliveryEnvironment, DeliveryError, DeliveryRoute, Notification};
use crate::os;
use crate::os::clock::{Clock, TrackedThread};
use crate::os::file::FileLock;
use crate::os::panic::catch_panic;
use crate::rules::Rules;
use crate::rules::notify::{NotificationChannel, NotificationService};

/// The sender threads of this process.
#[derive(Default)]
pub(super) struct Outbox {
    senders: Mutex<Vec<TrackedThread<Result<()>>>>,
    /// Set while the process exits or suspends. Messages still in their `gather` window are then left to a later pass.
    is_closing: Arc<AtomicBool>,
}

impl Outbox {
    /// Starts the sender threads without waiting for them. Returns the error of an earlier sender, if one has failed.
    pub fn dispatch(&self, paths: &Paths, handle: &DatabaseHandle, loaded_rules: &Arc<LoadedRules>) -> Result<()> {
        for name in handle.database.list_pending_channels()? {
            let sender_paths = paths.clone();
            let loaded_rules = Arc::clone(loaded_rules);
            let is_closing = Arc::clone(&self.is_closing);
            let sockets = paths.list_tmux_sockets(&handle.loaded_state.state);
            let deliver = move || {
                let Paths { state_directory, system, .. } = &sender_paths;
                let sender = ChannelSender {
                    channel_name: &name,
                    rules: &loaded_rules.rules,
                    database: Database::open(state_directory)?,
                    sockets,
                    variables: DeliveryEnvironment::load_for_current_process(state_directory),
                    is_closing: &is_closing,
                    clock: &*system.clock,
                    started_at: system.clock.monotonic_now(),
                };
                sender.drain_outbox(&sender_paths)
            };
            lock_mutex(&self.senders).push(TrackedThread::spawn(&paths.system.clock, move || catch_panic(deliver)?)?);
        }
        self.join_senders(TrackedThread::is_finished)
    }

    /// Waits until every message has been attempted, including those in their `gather` window.
    pub fn wait_for_all(&self) -> Result<()> {
        self.join_senders(|_| true)
    }

    /// Waits only for the messages that are already due.
    pub fn close(&self) -> Result<()> {
        self.is_closing.store(true, Ordering::Relaxed);
        let result = self.wait_for_all();
        self.is_closing.store(false, Ordering::Relaxed);
        result
    }

    fn join_senders(&self, predicate: impl Fn(&TrackedThread<Result<()>>) -> bool) -> Result<()> {
        let threads: Vec<_> = lock_mutex(&self.senders).extract_if(.., |thread| predicate(thread)).collect();
        let join = |thread: TrackedThread<_>| {
            thread.join().unwrap_or_else(|_| Err(anyhow!("a notification sender thread panicked")))
        };
        // Every thread is joined before the first error is returned.
        let results: Vec<Result<()>> = threads.into_iter().map(join).collect();
        results.into_iter().collect()
    }
}

struct ChannelSender<'a> {
    channel_name: &'a str,
    rules: &'a Rules,
    database: Database,
    sockets: Vec<PathBuf>,
    variables: DeliveryEnvironment,
    is_closing: &'a AtomicBool,
    clock: &'a dyn Clock,
    started_at: Instant,
}

impl ChannelSender<'_> {
    fn drain_outbox(&self, paths: &Paths) -> Result<()> {
        // The lock claims the channel's messages. It is released when the process dies, so a kill loses no message.
        while let Some(lock) = FileLock::acquire(
            &paths.state_directory.join(format!("notify-{:016x}.lock", hash_json(self.channel_name))),
            Duration::ZERO,
        )? {
            let is_drained = self.deliver_messages()?;
            drop(lock);
            // A pass may have enqueued a message while the lock was held, and left it to this sender.
            if !is_drained || self.database.list_outbox_messages(self.channel_name)?.is_empty() {
                break;
            }
        }
        self.database.export_audit_log(self.rules.settings.keep_export_bytes)
    }

    /// Sends the channel's messages. Returns whether its outbox is empty afterwards.
    fn deliver_messages(&self) -> Result<bool> {
        let mut state = self.database.load_channel_state(self.channel_name)?;
        loop {
            let mut queued = self.database.list_outbox_messages(self.channel_name)?;
            let now = self.clock.now();
            if queued.is_empty() {
                return Ok(true);
            }
            let Some(channel) = self.rules.channels.get(self.channel_name) else {
                self.suppress_messages(&ChannelState::default(), &queued, "the channel is no longer in the rules")?;
                continue;
            };
            if self.suppress_expired_and_duplicates(channel, &state, &queued, now)? {
                continue;
            }
            // A message that was recently sent for another session is delayed, so that a spreading fault causes few
            // messages.
            queued.retain(|message| {
                !state.was_sent(notify::get_deduplication_key(&message.notification.row), now, channel.repeat_after)
            });
            let Some(oldest_at) = queued.first().map(|message| message.notification.get_queued_at()) else {
                return Ok(false);
            };
            if state.backoff.is_some_and(|(from, until)| (from..until).contains(&now)) {
                return Ok(false);
            }
            let route =
                DeliveryRoute { rules: self.rules, channel, sockets: &self.sockets, variables: &self.variables };
            match route.check_prerequisites() {
                Ok(()) => {}
                Err(DeliveryError::NoDisplay(reason)) => {
                    self.discard_without_display(&mut state, &queued, reason)?;
                    continue;
                }
                // A pass that a hook started lacks the user's variables. That is a fault only if no other pass delivers
                // the message in time.
                Err(error) => {
                    if now - oldest_at > self.rules.settings.pass_overdue && state.last_error.is_none() {
                        self.record_failure(&mut state, &error)?;
                    }
                    return Ok(false);
                }
            }
            // If the clock has gone backwards, the message is due.
            let gather_remaining =
                if oldest_at > now { Duration::ZERO } else { os::to_timeout(channel.batch_delay - (now - oldest_at)) };
            // The sender's lifetime is bounded, because a system scheduler may start no pass while this process runs.
            if self.clock.elapsed_since(self.started_at) + gather_remaining
                > os::to_timeout(channel.batch_delay + channel.timeout)
            {
                return Ok(false);
            }
            if gather_remaining.is_zero() {
                if !self.send_next_group(&route, &mut state, queued)? {
                    return Ok(false);
                }
            } else if self.clock.wait_until(gather_remaining, || self.is_closing.load(Ordering::Relaxed)) {
                return Ok(false);
            }
        }
    }

    /// Suppresses the expired and the duplicate messages in `queued`. Returns whether there were any.
    fn suppress_expired_and_duplicates(
        &self,
        channel: &NotificationChannel,
        state: &ChannelState,
        queued: &[OutboxMessage],
        now: Time,
    ) -> Result<bool> {
        let keep_for = self.rules.delivery.keep_for;
        let is_duplicate =
            |row: &AuditRow| state.was_sent(get_session_deduplication_key(row), row.ts, channel.repeat_after);
        let (expired, fresh): (Vec<_>, Vec<_>) =
            queued.iter().cloned().partition(|message| now - message.notification.get_queued_at() > keep_for);
        let duplicates: Vec<_> = fresh.into_iter().filter(|message| is_duplicate(&message.notification.row)).collect();
        self.suppress_messages(state, &expired, &format!("it could not be sent in {}", format_duration(keep_for)))?;
        self.suppress_messages(state, &duplicates, "the same notification was sent within `repeat_after`")?;
        Ok(expired.len() + duplicates.len() > 0)
    }

    /// Sends the next group of messages in `queued`. Returns whether the channel accepts more now.
    fn send_next_group(
        &self,
        route: &DeliveryRoute,
        state: &mut ChannelState,
        queued: Vec<OutboxMessage>,
    ) -> Result<bool> {
        let channel = route.channel;
        let delivery = &self.rules.delivery;
        let mut groups = group_by_deduplication_key(queued);
        state.failed_keys.retain(|deduplication_key| groups.contains_key(deduplication_key));
        // On a status line a second message would overwrite the first, so all groups are joined.
        if !matches!(channel.service, NotificationService::Tmux) {
            // The service may reject one message permanently, so failed groups are sent last.
            groups.sort_by_cached_key(|deduplication_key, _| {
                state.failed_keys.iter().position(|failed| failed == deduplication_key)
            });
            groups.truncate(1);
        }
        let join = |joined: Notification, next: Notification| Notification {
            text: format!("{} {}", joined.text, next.text),
            ..joined
        };
        let Some(message) = groups.values().map(|group| self.build_message(group, channel.has_details)).reduce(join)
        else {
            return Ok(true);
        };
        let handled: Vec<_> = groups.values().flatten().cloned().collect();
        let result = route.send_notification(&message, self.clock.now());
        let now = self.clock.now();
        state.failed_keys.retain(|deduplication_key| !groups.contains_key(deduplication_key));
        match result {
            Ok(()) => {
                state.failure_count = 0;
                state.backoff = None;
                state.last_error = None;
                state.sent_keys.retain(|(_, sent_at)| (now - *sent_at).abs() < channel.repeat_after);
                state.sent_keys.extend(
                    handled.iter().map(|message| (get_session_deduplication_key(&message.notification.row), now)),
                );
                // Alertmanager groups alerts itself.
                if !matches!(channel.service, NotificationService::Alertmanager { .. }) {
                    state.sent_keys.extend(groups.keys().map(|deduplication_key| (*deduplication_key, now)));
                }
                self.commit_delivery(state, &handled, Some((AuditKind::Sent, message.text))).map(|()| true)
            }
            Err(DeliveryError::NoDisplay(reason)) => {
                self.discard_without_display(state, &handled, reason).map(|()| true)
            }
            Err(fault) => {
                state.failed_keys.extend(groups.keys());
                let doubled = delivery.first_retry.checked_mul(2_i32.saturating_pow(state.failure_count));
                let mut backoff = doubled.unwrap_or(SignedDuration::MAX).min(delivery.longest_retry);
                if let DeliveryError::Failed { retry_after: Some(requested_delay), .. } = fault {
                    backoff = backoff.max(requested_delay.min(delivery.keep_for));
                }
                state.failure_count = state.failure_count.saturating_add(1);
                state.backoff = Some((now, now + backoff));
                self.record_failure(state, &fault).map(|()| false)
            }
        }
    }

    /// Discards `queued` for a channel that has no display. Each `reason` is audited only once.
    fn discard_without_display(&self, state: &mut ChannelState, queued: &[OutboxMessage], reason: &str) -> Result<()> {
        state.failure_count = 0;
        state.backoff = None;
        let is_new = state.last_error.replace(reason.into()).as_deref() != Some(reason);
        self.commit_delivery(state, queued, is_new.then(|| (AuditKind::Suppressed, reason.into())))
    }

    /// Records `fault`. Only the first fault since the last successful delivery is audited.
    fn record_failure(&self, state: &mut ChannelState, fault: &DeliveryError) -> Result<()> {
        let is_new = state.last_error.replace(fault.to_string()).is_none();
        self.commit_delivery(
            state,
            &[],
            is_new.then(|| (AuditKind::Fault, format!("{fault}. Its notifications are kept until it works."))),
        )
    }

    fn suppress_messages(&self, state: &ChannelState, queued: &[OutboxMessage], reason: &str) -> Result<()> {
        for group in group_by_deduplication_key(queued.to_vec()).values() {
            let detail = format!("{reason}: {}", self.build_message(group, true).text);
            self.commit_delivery(state, group, Some((AuditKind::Suppressed, detail)))?;
        }
        Ok(())
    }

    /// Builds one message from `group`, which must not be empty.
    fn build_message(&self, group: &[OutboxMessage], has_details: bool) -> Notification {
        let rows = group.iter().map(|message| &message.notification.row);
        let rows = Vec::from_iter(rows.map(|row| if has_details { row.clone() } else { row.without_quote() }));
        Notification::new(self.rules, &rows[0], rows.iter(), self.clock.now())
            .with_counted_sessions(&group[0].notification.counted_sessions)
    }

    fn commit_delivery(
        &self,
        state: &ChannelState,
        handled: &[OutboxMessage],
        audit: Option<(AuditKind, String)>,
    ) -> Result<()> {
        let row =
            audit.map(|(kind, detail)| AuditRow::from_channel(self.clock.now(), kind, self.channel_name, &detail));
        self.database.commit_delivery(self.channel_name, state, handled, row, self.rules.settings.keep_audit_rows)
    }
}

fn get_session_deduplication_key(row: &AuditRow) -> u64 {
    hash_json((notify::get_deduplication_key(row), &row.session))
}

fn group_by_deduplication_key(queued: Vec<OutboxMessage>) -> IndexMap<u64, Vec<OutboxMessage>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for message in queued {
        groups.entry(notify::get_deduplication_key(&message.notification.row)).or_default().push(message);
    }
    groups
}
