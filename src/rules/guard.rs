//! `[veto.NAME]` and `[limit.NAME]`: the conditions and rates that block actions.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::loader::{RawExpression, RuleLoader};
use super::merge::SpannedValue;
use super::schema_parts::ExpressionSchema;
use super::{ActionKind, Rate, RuleScope};
use crate::expr::{Expr, SourceError};
use crate::facts::{Facts, RuleId, ValueType};

#[derive(Debug)]
pub struct Veto {
    pub description: String,
    pub when: Expr,
    pub blocked_kinds: Vec<ActionKind>,
    /// Actions that are allowed although their kind is blocked.
    pub exempt_actions: Vec<String>,
    pub is_rules_only: bool,
}

impl Veto {
    /// Returns whether the veto is active. An unknown condition counts as active.
    pub fn is_active(&self, facts: &Facts) -> bool {
        self.when.evaluate_condition(facts) != Some(false)
    }

    /// Like `is_active`, for a rule of `scope`. The fleet has no session facts, so a condition that reads one must be
    /// true there.
    pub fn is_active_in_scope(&self, scope: RuleScope, facts: &Facts) -> bool {
        let can_be_known = || scope == RuleScope::Session || self.when.find_session_fact().is_none();
        self.when.evaluate_condition(facts).unwrap_or_else(can_be_known)
    }

    pub fn applies_to_action(&self, action: &str, kind: ActionKind) -> bool {
        let is_blocked = |kind| self.blocked_kinds.contains(&kind);
        (is_blocked(kind) || (kind == ActionKind::Interrupt && is_blocked(ActionKind::EndTurn)))
            && !self.exempt_actions.iter().any(|id| id == action)
    }
}

#[derive(Debug)]
pub struct RateLimitConfig {
    pub(super) span: Range<usize>,
    pub kinds: Vec<ActionKind>,
    pub per_session: Option<Rate>,
    pub per_account: Option<Rate>,
    pub per_fleet: Option<Rate>,
    /// The limit counts and blocks steps unless this is false.
    pub when: Option<Expr>,
    /// Rules whose steps are neither counted nor blocked.
    pub exempt_rules: Vec<RuleId>,
    /// Actions that are neither counted nor blocked.
    pub exempt_actions: Vec<String>,
    /// Whether the limit, once it has blocked a step, blocks all steps until `genesis resume`.
    pub is_latching: bool,
    pub releases_on_success: bool,
}

impl RateLimitConfig {
    /// Returns whether the limit applies to `action`, which is of `kind`. A latching limit exists to get the user's
    /// attention, so it never applies to a manual job, whose `rule` is `None`.
    pub fn applies_to_step(&self, rule: Option<&RuleId>, action: &str, kind: ActionKind, facts: &Facts) -> bool {
        self.kinds.contains(&kind)
            && !self.exempt_actions.iter().any(|id| id == action)
            && self.when.as_ref().is_none_or(|when| when.evaluate_condition(facts) != Some(false))
            && rule.map_or(!self.is_latching, |rule| !self.exempt_rules.iter().any(|id| id == rule))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VetoTable {
    /// A description of the veto.
    #[serde(default)]
    about: String,
    /// The veto is active unless this is false.
    #[schemars(with = "ExpressionSchema")]
    when: RawExpression,
    /// The action kinds that the veto blocks. `end-turn` includes `interrupt`.
    blocks: Vec<ActionKind>,
    /// Actions that are allowed although their kind is blocked.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    except: Vec<Spanned<String>>,
    /// Whether the veto only blocks a rule's first intervention, and neither `genesis do` nor a job that has already
    /// intervened.
    #[serde(default)]
    rules_only: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitTable {
    /// A description of the limit.
    #[serde(rename = "about")]
    _about: Option<String>,
    /// The action kinds that the limit counts.
    kinds: Vec<ActionKind>,
    /// The rate for each session, such as `5/10m`.
    per_session: Option<Rate>,
    /// The rate for the sessions of one `provider.account`.
    per_account: Option<Rate>,
    /// The rate for all sessions together.
    per_fleet: Option<Rate>,
    /// The limit counts and blocks steps unless this is false.
    #[schemars(with = "Option<ExpressionSchema>")]
    when: Option<RawExpression>,
    /// Actions that are neither counted nor blocked.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    except: Vec<Spanned<String>>,
    /// Rules whose steps are neither counted nor blocked.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    except_rules: Vec<Spanned<String>>,
    /// Whether the limit, once it has blocked a step, blocks all steps until `genesis resume`.
    #[serde(default)]
    latch: bool,
    /// Whether a step that is observed to have worked releases its slot in `per_account` and `per_fleet`.
    #[serde(default)]
    refund: bool,
}

impl RuleLoader<'_> {
    pub(super) fn load_veto(&mut self, item: SpannedValue<'_>) -> Option<Veto> {
        let VetoTable { about, when, blocks, except, rules_only } = self.deserialize_item(item)?;
        let except = self.resolve_references("action", &except);
        Some(Veto {
            description: about,
            when: self.compile_expression(&when, ValueType::Bool)?,
            blocked_kinds: blocks,
            exempt_actions: except,
            is_rules_only: rules_only,
        })
    }

    pub(super) fn load_limit(&mut self, item: SpannedValue<'_>) -> Option<RateLimitConfig> {
        let span = item.span();
        let initial_error_count = self.errors.len();
        let LimitTable {
            kinds, per_session, per_account, per_fleet, when, except, except_rules, latch, refund, ..
        } = self.deserialize_item(item)?;
        if per_session.or(per_account).or(per_fleet).is_none() && self.errors.len() == initial_error_count {
            let diagnostic = SourceError::new("missing-key", span, "this limit has no rate");
            return self.report_error(diagnostic.with_help("add `per_session` or `per_fleet`, such as \"5/10m\""));
        }
        let when = when.and_then(|when| self.compile_expression(&when, ValueType::Bool));
        Some(RateLimitConfig {
            span,
            kinds,
            per_session,
            per_account,
            per_fleet,
            when,
            exempt_rules: self.resolve_references("rule", &except_rules).into_iter().map(RuleId::from).collect(),
            exempt_actions: self.resolve_references("action", &except),
            is_latching: latch,
            releases_on_success: refund,
        })
    }
}
