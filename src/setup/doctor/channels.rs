//! Checks the `[notify.NAME]` channels, and sends test messages.

use anyhow::{Result, ensure};

use super::{Diagnosis, Finding};
use crate::audit::AuditRow;
use crate::database::{Database, LoadedState};
use crate::driver::{LoadedRules, Paths};
use crate::notify::{DeliveryEnvironment, DeliveryError, DeliveryRoute, Notification};
use crate::rules::Rules;
use crate::rules::notify::{NotificationChannel, NotificationService};
use crate::setup::UserDirectories;
use crate::setup::schedule::SystemScheduler;

const SUBJECT: &str = "notify";

/// The process that will send notifications: the scheduler's pass if one is installed, otherwise a process like this
/// one.
struct NotificationSender {
    scheduler: Option<SystemScheduler>,
    variables: DeliveryEnvironment,
}

impl NotificationSender {
    fn detect(paths: &Paths) -> Result<NotificationSender> {
        let scheduler =
            SystemScheduler::find_installed(&UserDirectories::from_environment()?).map(|(scheduler, _)| scheduler);
        let read_process_variables = || DeliveryEnvironment::load_for_current_process(&paths.state_directory);
        Ok(NotificationSender {
            scheduler,
            variables: scheduler
                .map_or_else(read_process_variables, |scheduler| scheduler.read_variables(&paths.state_directory)),
        })
    }

    /// Returns the finding for the channel `name`, whose check failed with `error`.
    fn describe_failure(&self, name: &str, error: &DeliveryError) -> Finding {
        let scheduler_suffix = self.scheduler.map(|scheduler| format!(" under {scheduler}")).unwrap_or_default();
        match error {
            DeliveryError::NoDisplay(reason) => {
                Finding::new_ok(SUBJECT, format!("{name} is silent{scheduler_suffix}: {reason}."))
            }
            _ => Finding::new_problem(
                SUBJECT,
                format!("{name} cannot send{scheduler_suffix}: {error}."),
                format!(
                    "Put its secret in the file that a key such as `token_file` or `topic_file` names, and run `genesis doctor --notify {name}`."
                ),
            ),
        }
    }
}

pub(super) fn check_channels(paths: &Paths, rules: &Rules, database: &Database) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let sender = NotificationSender::detect(paths)?;
    let backlog = database.load_fleet()?.notifications;
    for (name, channel) in &rules.channels {
        let state = database.load_channel_state(name)?;
        let unsent_count = database.list_outbox_messages(name)?.len();
        let condition = if channel.when.is_some() { ", selected by `when`" } else { "" };
        let mut summary = format!(
            "{name} ({}, {} and above{condition}) has {unsent_count} unsent",
            channel.service, channel.severity
        );
        if channel.mute_when.is_some() {
            summary += &format!(" and {} muted", backlog.count_muted(name));
        }
        let last_error = state.last_error.filter(|_| unsent_count > 0);
        let route = DeliveryRoute { rules, channel, sockets: &[], variables: &sender.variables };
        findings.push(match (route.check_prerequisites(), last_error) {
            (Err(error), _) => sender.describe_failure(name, &error),
            (Ok(()), Some(reason)) => Finding::new_problem(
                SUBJECT,
                format!("{summary}: {reason}."),
                format!("Fix that, and try `genesis doctor --notify {name}`."),
            ),
            (Ok(()), None) => Finding::new_ok(SUBJECT, format!("{summary}.")),
        });
    }
    if rules
        .channels
        .values()
        .all(|channel| matches!(channel.service, NotificationService::Tmux | NotificationService::Desktop))
    {
        findings.push(Finding::new_note(
            SUBJECT,
            "No channel reaches you when you are away from this machine.",
            "Add one, such as ntfy, as docs/notifications.md shows. `genesis doctor --notify` tests it.",
        ));
    }
    Ok(findings)
}

/// Sends a test message to the channel `channel_name`, or to all channels. It bypasses the outbox and does not write to
/// the database.
pub fn send_test_message(paths: &Paths, channel_name: Option<&str>) -> Result<Diagnosis> {
    let database = Database::open_read_only(&paths.state_directory)?;
    let mut stored = LoadedState::default();
    database.load_state(&mut stored)?;
    let loaded = LoadedRules::load(paths, &database)?;
    if let Some(error) = loaded.summarize_first_error() {
        return Ok(Diagnosis::new(vec![Finding::new_problem("rules", error, "Run `genesis check`.")], Vec::new()));
    }
    let rules = &loaded.rules;
    if let Some(name) = channel_name {
        ensure!(rules.channels.contains_key(name), "no channel `{name}` is on; `genesis rules notify` lists them");
    }
    let sockets = paths.list_tmux_sockets(&stored.state);
    let sender = NotificationSender::detect(paths)?;
    let test_channel = |(name, channel): (&String, &NotificationChannel)| {
        let row = AuditRow::new_alert(
            paths.system.clock.now(),
            channel.severity,
            "This is a test from `genesis doctor`. There is nothing to do.",
        );
        let route = DeliveryRoute { rules, channel, sockets: &sockets, variables: &sender.variables };
        match route
            .check_prerequisites()
            .and_then(|()| route.send_notification(&Notification::new(rules, &row, [].iter(), row.ts), row.ts))
        {
            Ok(()) if channel.iter_conditions().next().is_some() => Finding::new_ok(
                SUBJECT,
                format!(
                    "{name} has been sent a test, regardless of its conditions. `genesis check --explain` evaluates them."
                ),
            ),
            Ok(()) => Finding::new_ok(SUBJECT, format!("{name} has been sent a test.")),
            Err(error @ DeliveryError::MissingSecret(_)) => sender.describe_failure(name, &error),
            Err(error @ DeliveryError::NoDisplay(_)) if channel_name.is_none() => sender.describe_failure(name, &error),
            Err(reason) => Finding::new_problem(
                SUBJECT,
                format!("{name} got no test: {reason}."),
                "`genesis rules notify` shows its keys.",
            ),
        }
    };
    let selected_channels =
        rules.channels.iter().filter(|(name, _)| channel_name.is_none_or(|selected_name| selected_name == *name));
    Ok(Diagnosis::new(selected_channels.map(test_channel).collect(), Vec::new()))
}
