//! Formats a notification and sends it to one service. The driver decides what to send, and when.

mod alertmanager;
mod desktop;
mod http;
mod message;
mod ntfy;
mod program;
mod proxy;
mod slack;
mod status_line;
mod telegram;
mod variables;

use std::env;
use std::path::PathBuf;

pub use message::{Notification, get_deduplication_key};
pub use variables::DeliveryEnvironment;

use crate::facts::{SignedDuration, Time};
use crate::os::file::read_text;
use crate::os::panic::catch_panic;
use crate::rules::Rules;
use crate::rules::notify::{NotificationChannel, NotificationService, ValueSource};
use http::HttpRequest;

/// The text of a server's error response is truncated to this many characters.
const MAX_QUOTED_CHARS: usize = 200;
/// A shorter component of a secret, such as `api` in a URL, is not masked.
const MIN_SECRET_BYTES: usize = 6;
const MAX_SECRET_BYTES: u64 = 1 << 20;

/// Why a notification was not delivered. The messages contain no secret.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    /// There is no display or tmux client to show the notification on.
    #[error("{0}")]
    NoDisplay(&'static str),
    /// This process lacks a secret that another process may have.
    #[error("{0}")]
    MissingSecret(String),
    #[error("{cause}")]
    Failed { cause: String, retry_after: Option<SignedDuration> },
}

impl DeliveryError {
    fn from_cause(cause: impl Into<String>) -> DeliveryError {
        DeliveryError::Failed { cause: cause.into(), retry_after: None }
    }
}

/// A channel, with the data that this process needs to send to it.
pub struct DeliveryRoute<'a> {
    pub rules: &'a Rules,
    pub channel: &'a NotificationChannel,
    /// The sockets of the tmux servers.
    pub sockets: &'a [PathBuf],
    pub variables: &'a DeliveryEnvironment,
}

impl DeliveryRoute<'_> {
    /// Checks the channel's prerequisites without sending anything.
    pub fn check_prerequisites(&self) -> Result<(), DeliveryError> {
        match &self.channel.service {
            NotificationService::Desktop => desktop::find_notifier(self.variables).map(drop),
            NotificationService::Command { env, .. } => {
                env.iter().try_for_each(|name| self.read_variable(name).map(drop))
            }
            NotificationService::Tmux => Ok(()),
            NotificationService::Slack { url }
            | NotificationService::Alertmanager { url, .. }
            | NotificationService::Json { url, .. } => self.check_http(Some(url)),
            NotificationService::Telegram { url, .. } | NotificationService::Ntfy { url, .. } => {
                self.check_http(url.as_ref())
            }
        }
    }

    /// `url` is `None` for the service's public server, which is assumed to need the proxy.
    fn check_http(&self, url: Option<&ValueSource>) -> Result<(), DeliveryError> {
        self.channel.service.list_value_sources().try_for_each(|source| self.read_source(source).map(drop))?;
        let url = url.map(|source| self.read_source(source)).transpose()?;
        proxy::select_proxy(&url.unwrap_or_default(), self.variables).map(drop)
    }

    /// A panic is a failed delivery, so it is audited and retried, and `doctor` shows it.
    pub fn send_notification(&self, message: &Notification, now: Time) -> Result<(), DeliveryError> {
        catch_panic(|| self.send_to_service(message, now))
            .unwrap_or_else(|panic| Err(DeliveryError::from_cause(self.rules.secrets.mask_text(&panic.to_string()))))
    }

    fn send_to_service(&self, message: &Notification, now: Time) -> Result<(), DeliveryError> {
        let timeout = self.channel.timeout;
        let read_source = |source| self.read_source(source);
        let read_optional =
            |source: &Option<ValueSource>| source.as_ref().map(|source| self.read_source(source)).transpose();
        let (request, bearer) = match &self.channel.service {
            NotificationService::Tmux => {
                return status_line::show_notification(self.sockets, message, self.rules.settings.tmux_timeout);
            }
            NotificationService::Desktop => return desktop::show_notification(message, self.variables, timeout),
            NotificationService::Command { command, env } => {
                return program::send_to_command(command, env, self.variables, message, timeout);
            }
            NotificationService::Telegram { url, token, chat } => {
                (telegram::build_request(read_optional(url)?, &read_source(token)?, chat, message), &None)
            }
            NotificationService::Slack { url } => (slack::build_request(read_source(url)?, message), &None),
            NotificationService::Ntfy { url, topic, token } => {
                (ntfy::build_request(read_optional(url)?, &read_source(topic)?, message), token)
            }
            NotificationService::Alertmanager { url, token } => {
                let ends_at = now + self.rules.delivery.firing_for;
                (alertmanager::build_request(&read_source(url)?, message, ends_at), token)
            }
            NotificationService::Json { url, token } => {
                (HttpRequest { url: read_source(url)?, body: message.to_json() }, token)
            }
        };
        http::post_json(&request, read_optional(bearer)?, self.variables, timeout, |reason| {
            self.sanitize_response(reason)
        })
    }

    /// Masks secrets in the server's `reason` and truncates it. A server may echo the token, or a part of the URL.
    fn sanitize_response(&self, reason: &str) -> String {
        let secret_sources =
            self.channel.service.list_value_sources().filter(|source| !matches!(source, ValueSource::Literal(_)));
        let secrets = Vec::from_iter(secret_sources.filter_map(|source| self.read_source(source).ok()));
        let parts = secrets.iter().flat_map(|secret| secret.split(['/', '?', '&', '=', ':', '@']));
        let mask_part = |text: String, part| text.replace(part, &self.rules.handoff.mask);
        let text =
            parts.filter(|part| part.len() >= MIN_SECRET_BYTES).fold(self.rules.secrets.mask_text(reason), mask_part);
        text.replace(char::is_control, " ").chars().take(MAX_QUOTED_CHARS).collect()
    }

    fn read_source(&self, source: &ValueSource) -> Result<String, DeliveryError> {
        match source {
            ValueSource::Literal(text) => Ok(text.clone()),
            ValueSource::EnvironmentVariable(name) => self.read_variable(name),
            ValueSource::File(path) => {
                let expanded_path = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
                let text = read_text(&expanded_path.unwrap_or(path.into()), MAX_SECRET_BYTES)
                    .map_err(|error| DeliveryError::MissingSecret(format!("{path} cannot be read: {error}")))?;
                trim_to_non_empty(&text).ok_or_else(|| DeliveryError::MissingSecret(format!("{path} is empty")))
            }
        }
    }

    fn read_variable(&self, name: &str) -> Result<String, DeliveryError> {
        let value = self.variables.get(name).and_then(trim_to_non_empty);
        value.ok_or_else(|| DeliveryError::MissingSecret(format!("the variable {name} is not set")))
    }
}

fn trim_to_non_empty(text: &str) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}
