//! Classifies an error by the signatures, and sets the `error.*` facts.

use serde::{Deserialize, Serialize};

use super::reset;
use super::screen::ParsedScreen;
use super::tracking::RecordedError;
use crate::facts::{ErrorClass, Fact, Facts, Time, hash_json, hash_without_whitespace};
use crate::rules::{ErrorSignature, Rules};

/// Returns the signature id and the class of an error. `code` and `status` are the fields of its transcript row.
pub fn classify_error<'r>(
    rules: &'r Rules,
    agent_id: &str,
    text: &str,
    code: Option<&str>,
    status: Option<u16>,
) -> Option<(&'r str, ErrorClass)> {
    let error = ObservedError { text, code, status, ..ObservedError::default() };
    ErrorMatcher::new(rules, agent_id, error).find_signature().map(|(id, signature)| (id, signature.class))
}

/// Compares one error with the signatures of its agent.
struct ErrorMatcher<'r, 'e> {
    /// The signatures with their ids, by tier.
    signatures: Vec<(&'r str, &'r ErrorSignature)>,
    /// The error's text, after the agent's `error_prefix`.
    text: String,
    code: Option<&'e str>,
    /// The innermost HTTP status. The transcript's field has the outermost one.
    status: Option<u16>,
}

impl<'r, 'e> ErrorMatcher<'r, 'e> {
    fn new(rules: &'r Rules, agent_id: &str, error: ObservedError<'e>) -> Self {
        let agent = rules.agents.get(agent_id);
        let signatures = rules.signatures.iter().filter(|(_, signature)| signature.applies_to_agent(agent_id, agent));
        let text = format!("{}{}", agent.map_or("", |agent| &agent.error_prefix), error.text);
        ErrorMatcher {
            signatures: signatures.map(|(id, signature)| (id.as_str(), signature)).collect(),
            status: rules.http_status.find_status(&text).or(error.status),
            code: error.code,
            text,
        }
    }

    /// Whether a `pattern` matches, which shows that a notice on the screen is an error.
    fn matches_any_pattern(&self) -> bool {
        self.signatures.iter().any(|(_, signature)| signature.matches_pattern(&self.text))
    }

    /// Returns the first match of the lowest tier that has one. Within a tier, the text takes precedence over the code
    /// and the code over the status, because each is used for more classes than the one before.
    fn find_signature(&self) -> Option<(&'r str, &'r ErrorSignature)> {
        self.signatures.chunk_by(|(_, first), (_, second)| first.tier == second.tier).find_map(|tier| {
            let find_first = |is_match: &dyn Fn(&ErrorSignature) -> bool| {
                tier.iter().copied().find(|(_, signature)| is_match(signature))
            };
            find_first(&|signature| signature.matches_message(&self.text))
                .or_else(|| find_first(&|signature| signature.codes.iter().any(|code| Some(&**code) == self.code)))
                .or_else(|| find_first(&|signature| self.status.is_some_and(|status| signature.has_status(status))))
        })
    }
}

/// The cached classification of a session's last error. Keep one per session between ticks, so that no regex is
/// compiled while the error persists and its reset time stays fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorClassification {
    /// A hash of the error's text, and the time of its first observation.
    first_seen: Option<(u64, Time)>,
    #[serde(rename = "key")]
    cache_key: u64,
    #[serde(rename = "found")]
    signature: Option<(String, ErrorClass)>,
    #[serde(default)]
    may_last: bool,
    #[serde(default)]
    status: Option<u16>,
    resets_at: Option<Time>,
}

/// The circumstances in which an error is observed.
#[derive(Clone, Copy, Default)]
pub(super) struct ErrorContext<'a> {
    pub now: Option<Time>,
    /// The agent's `TZ`.
    pub time_zone: Option<&'a str>,
    pub screen: Option<&'a ParsedScreen>,
}

/// An error from the screen or from the transcript.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct ObservedError<'a> {
    pub text: &'a str,
    pub code: Option<&'a str>,
    pub status: Option<u16>,
    #[serde(rename = "at")]
    pub occurred_at: Option<Time>,
    pub resets_at: Option<Time>,
}

impl<'a> From<&'a RecordedError> for ObservedError<'a> {
    fn from(error: &'a RecordedError) -> Self {
        let RecordedError { text, code, status, occurred_at, resets_at, .. } = error;
        ObservedError { text, code: code.as_deref(), status: *status, occurred_at: *occurred_at, resets_at: *resets_at }
    }
}

impl ErrorClassification {
    /// Classifies `error`, which is on the screen of `context`.
    pub(super) fn update_from_error(
        &mut self,
        rules: &Rules,
        agent_id: &str,
        error: ObservedError,
        context: ErrorContext,
    ) {
        let screen_error = context.screen.and_then(|screen| screen.error.as_ref());
        self.update_cache(rules, agent_id, error, screen_error.is_none_or(|error| error.is_certain), context);
    }

    /// Classifies `error` unless it is the cached one. If `is_certain` is false, it may be a notice.
    fn update_cache(
        &mut self,
        rules: &Rules,
        agent_id: &str,
        error: ObservedError,
        is_certain: bool,
        ErrorContext { now, time_zone, screen }: ErrorContext,
    ) {
        let text_hash = hash_without_whitespace(error.text);
        self.first_seen =
            self.first_seen.filter(|(known_hash, _)| *known_hash == text_hash).or(now.map(|now| (text_hash, now)));
        let occurred_at = error.occurred_at.or(self.first_seen.map(|(_, first_seen_at)| first_seen_at));
        let cache_key = hash_json((rules.fingerprint, agent_id, error, is_certain, occurred_at));
        let parse_reset =
            |text: &str| reset::parse_reset_time(text, occurred_at?, time_zone, rules.settings.reset_slack);
        if self.cache_key != cache_key {
            self.cache_key = cache_key;
            let matcher = ErrorMatcher::new(rules, agent_id, error);
            let found = if is_certain || matcher.matches_any_pattern() { matcher.find_signature() } else { None };
            self.signature = found.map(|(id, signature)| (id.to_owned(), signature.class));
            self.may_last = found.is_some_and(|(_, signature)| signature.may_last);
            self.status = matcher.status;
            // A gateway adds "retry after" to any error, so a billing error needs an explicit reset phrase.
            let is_billing = matches!(self.signature, Some((_, ErrorClass::Billing)));
            let names_reset = !is_billing || ["reset", "ry again at"].iter().any(|phrase| error.text.contains(phrase));
            let by_text = || parse_reset(error.text).filter(|_| names_reset);
            self.resets_at = self.may_reset().then(|| error.resets_at.or_else(by_text)).flatten();
        }
        // The reset time may appear only in the error's menu, and remains valid after that menu is closed.
        if self.may_reset() && self.resets_at.is_none() {
            self.resets_at = screen.and_then(|screen| parse_reset(screen.menu_notes.as_deref()?));
        }
        // A billing error with a reset time ends without payment, so it is a usage limit.
        if self.resets_at.is_some()
            && let Some((_, class)) = &mut self.signature
        {
            *class = ErrorClass::UsageLimit;
        }
    }

    /// Records that the error has ended, so that the same text is dated anew when it recurs.
    pub(super) fn forget_error(&mut self) {
        self.first_seen = None;
    }

    pub(super) fn has_signature(&self) -> bool {
        self.signature.is_some()
    }

    fn may_reset(&self) -> bool {
        matches!(self.signature, Some((_, ErrorClass::UsageLimit | ErrorClass::Billing)))
    }

    pub(super) fn set_facts(&self, text: &str, is_verified: bool, facts: &mut Facts) {
        let (signature, class) = self.signature.as_ref().map_or(("", ErrorClass::Other), |(id, class)| (id, *class));
        set_error_facts(facts, class, signature, text, is_verified);
        facts.set(Fact::ResetsAt, self.resets_at);
        facts.set(Fact::ErrorMayLast, self.may_last);
        facts.set(Fact::ErrorStatus, self.status.map(u32::from));
    }

    pub(super) fn set_recorded_error_facts(
        &mut self,
        rules: &Rules,
        agent_id: &str,
        error: ObservedError,
        context: ErrorContext,
        facts: &mut Facts,
    ) {
        self.update_cache(rules, agent_id, error, true, context);
        self.set_facts(error.text, true, facts);
        facts.set(Fact::ErrorAt, error.occurred_at);
    }
}

pub(super) fn set_error_facts(facts: &mut Facts, class: ErrorClass, signature: &str, text: &str, is_verified: bool) {
    facts.set(Fact::ErrorClass, class);
    facts.set(Fact::ErrorSignature, signature);
    facts.set(Fact::ErrorText, text);
    facts.set(Fact::ErrorVerified, is_verified);
    facts.set(Fact::ErrorMayLast, false);
}

/// Sets the facts of an error that an agent recorded at `occurred_at`. The time zone is UTC, so that the result is the
/// same on every machine.
pub fn set_facts_from_error(rules: &Rules, agent_id: &str, text: &str, occurred_at: Time, facts: &mut Facts) {
    let error = ObservedError { text, occurred_at: Some(occurred_at), ..ObservedError::default() };
    let context = ErrorContext { time_zone: Some(""), ..ErrorContext::default() };
    ErrorClassification::default().set_recorded_error_facts(rules, agent_id, error, context, facts);
}
