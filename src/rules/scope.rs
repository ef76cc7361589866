//! What a rule applies to, and the checks of a rule for the whole fleet.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Action;
use super::loader::RuleLoader;
use crate::expr::{Expr, SourceError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuleScope {
    #[default]
    Session,
    Fleet,
}

impl RuleLoader<'_> {
    /// Records the `count()` terms of `expression`, which is at `span`. In a fleet rule, reports a fact that only a
    /// session has.
    pub(super) fn register_expression(&mut self, expression: &Expr, span: Range<usize>) {
        self.counts.extend(expression.list_counts().into_iter().map(|count| (count.id, count.clone())));
        if self.current_scope == RuleScope::Fleet
            && let Some(name) = expression.find_session_fact()
        {
            let message = format!("`{name}` is a fact of one session, and this rule has `scope = \"fleet\"`");
            let help = "outside `count(…)`, a fleet rule has only `clock.*` and `fleet.*`; \
                        the names of the counted sessions are added to its message";
            self.errors.push(SourceError::new("fleet-scope", span, message).with_help(help));
        }
    }

    /// Reports `action`, which a fleet rule refers to as `id`, if it needs a session.
    pub(super) fn check_fleet_action(&mut self, id: &Spanned<String>, action: &Action) {
        let cause = match action {
            Action::Escalate => return,
            Action::Run(run) => {
                let mut placeholders = run.command.iter().flat_map(|argument| argument.iter_placeholders());
                let Some(name) = placeholders.find_map(Expr::find_session_fact) else { return };
                format!("its command uses `{name}`")
            }
            _ => format!("its kind is `{}`", action.get_kind()),
        };
        let message = format!("the action `{}` needs a session, because {cause}", id.get_ref());
        let help = "a fleet rule can `escalate` or `run` a command; to act on each session, remove `scope`";
        self.errors.push(SourceError::new("fleet-scope", id.span(), message).with_help(help));
    }

    /// Reports the `key` of a fleet rule, which applies only to a session. `span` is that of the rule's `scope`.
    pub(super) fn report_session_key(&mut self, key: &str, span: Range<usize>) {
        let message = format!("`{key}` needs a session, and this rule has `scope = \"fleet\"`");
        self.errors
            .push(SourceError::new("fleet-scope", span, message).with_help(format!("remove `{key}` or `scope`")));
    }

    /// Reports a `count()` in `cools_provider`, which is at `span`. Counts are computed from its result.
    pub(super) fn check_cooldown_condition(&mut self, condition: Option<&Expr>, span: Range<usize>) {
        if condition.is_some_and(|condition| !condition.list_counts().is_empty()) {
            let error = SourceError::new("cycle", span, "`cools_provider` cannot use `count`, which depends on it");
            self.errors.push(error.with_help("use `count` in a veto instead"));
        }
    }
}
