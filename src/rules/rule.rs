//! `[rule.NAME]`: a condition, and the levels of actions that it triggers.

use std::ops::Range;
use std::sync::OnceLock;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::loader::{RawExpression, RuleLoader};
use super::merge::SpannedValue;
use super::schema_parts::ExpressionSchema;
use super::{Action, CronSchedule, Rate, RuleScope};
use crate::expr::{Expr, SourceError, Template};
use crate::facts::{Facts, HookEvent, Severity, ValueType, hash_json};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    Off,
    Detect,
    #[default]
    DryRun,
    Canary,
    Live,
}

impl Stage {
    const ALL: [Stage; 5] = [Stage::Off, Stage::Detect, Stage::DryRun, Stage::Canary, Stage::Live];

    pub fn get_next_stage(self) -> Option<Stage> {
        Stage::ALL.into_iter().find(|stage| *stage > self)
    }

    pub fn get_previous_stage(self) -> Option<Stage> {
        Stage::ALL.into_iter().rfind(|stage| *stage < self)
    }
}

#[derive(Debug)]
pub struct Rule {
    pub description: String,
    pub scope: RuleScope,
    pub reports_success: bool,
    pub ends_on_prompt: bool,
    /// The hook events that trigger the rule. If there are any, it does not run in passes.
    pub hook_events: Vec<HookEvent>,
    /// The times at which the rule runs, if it is scheduled.
    pub schedule: Option<CronSchedule>,
    /// The span of the rule's id in the rule files.
    pub span: Range<usize>,
    pub when: Expr,
    pub until: Option<Expr>,
    pub confirm: Option<Expr>,
    pub confirm_unless: Option<Expr>,
    /// The level of `do`, followed by those of `then`.
    pub levels: Vec<RuleLevel>,
    pub repeat: Option<Expr>,
    pub limit: Option<Rate>,
    pub priority: i32,
    pub stage: Stage,
    pub severity: Severity,
    pub message: Option<Template>,
    /// Text of the agent's that follows `message` in the log, and in the channels with `details`.
    pub quote: Option<Template>,
    /// A hash of the conditions, timings and actions. It does not depend on `description` or `message`.
    pub fingerprint: u64,
    /// Caches whether `when` can be true after a crash, which takes thousands of evaluations to determine.
    pub applies_after_crash: OnceLock<bool>,
}

#[derive(Debug)]
pub struct RuleLevel {
    /// The delay after the previous level.
    pub after: Option<Expr>,
    /// The level also waits, without a timeout, until this condition is true.
    pub when: Option<Expr>,
    /// The level is skipped unless this condition is true.
    pub only_if: Option<Expr>,
    pub actions: Vec<String>,
}

impl Rule {
    /// Returns the delay before level `index`, and that level. Beyond the last level, it returns `repeat` and the last
    /// level, if `repeat` is set.
    pub fn get_level(&self, index: usize) -> Option<(Option<&Expr>, &RuleLevel)> {
        match self.levels.get(index) {
            Some(level) => Some((level.after.as_ref(), level)),
            None => Some((Some(self.repeat.as_ref()?), self.levels.last()?)),
        }
    }

    /// Iterates over the indexes of the levels from `start_index` on that `facts` do not skip, with one repetition.
    pub fn iter_level_indexes(&self, start_index: usize, facts: &Facts) -> impl Iterator<Item = usize> {
        let is_applicable = |level: &RuleLevel| {
            level.only_if.as_ref().is_none_or(|condition| condition.evaluate_condition(facts) == Some(true))
        };
        let indexes = start_index..=start_index.max(self.levels.len());
        indexes.filter(move |index| self.get_level(*index).is_some_and(|(_, level)| is_applicable(level)))
    }

    /// Like `get_level`, for the first level from `start_index` on that `facts` do not skip.
    pub fn find_level(&self, start_index: usize, facts: &Facts) -> Option<(Option<&Expr>, &RuleLevel)> {
        self.get_level(self.iter_level_indexes(start_index, facts).next()?)
    }

    /// Returns whether the rule is triggered by a hook or a schedule, and so has no episodes.
    pub fn is_one_shot(&self) -> bool {
        !self.hook_events.is_empty() || self.schedule.is_some()
    }

    pub fn iter_actions(&self) -> impl Iterator<Item = &String> {
        self.levels.iter().flat_map(|level| &level.actions)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleTable {
    /// A description of the rule.
    #[serde(default)]
    about: String,
    /// With `fleet`, the rule has one episode for all sessions, and reads their facts through `count()`.
    #[schemars(with = "Option<RuleScope>")]
    scope: Option<Spanned<RuleScope>>,
    /// Whether the message reports success, so that the session is not shown as needing the user.
    #[serde(default)]
    good_news: bool,
    /// Whether a user prompt closes the episode, so that the rule restarts at its first level.
    #[serde(default)]
    ends_on_prompt: bool,
    /// Run once at each of these hook events, and not in passes.
    on: Option<Vec<HookEvent>>,
    /// Run at the times of this cron line, such as `0 3 * * MON-FRI`.
    #[schemars(with = "Option<String>")]
    schedule: Option<Spanned<String>>,
    /// The condition that triggers the rule.
    #[schemars(with = "Option<ExpressionSchema>")]
    when: Option<RawExpression>,
    /// The condition that closes the episode.
    #[schemars(with = "Option<ExpressionSchema>")]
    until: Option<RawExpression>,
    /// How long `when` must be true before the rule acts.
    #[schemars(with = "Option<ExpressionSchema>")]
    confirm: Option<RawExpression>,
    /// While this is true, the rule acts without waiting for `confirm`.
    #[schemars(with = "Option<ExpressionSchema>")]
    confirm_unless: Option<RawExpression>,
    /// The actions of the first level, in order.
    #[schemars(with = "Vec<String>")]
    r#do: Vec<Spanned<String>>,
    /// Further levels, which run while the episode is open.
    #[serde(default)]
    then: Vec<LevelTable>,
    /// The interval at which the last level is repeated.
    #[schemars(with = "Option<ExpressionSchema>")]
    repeat: Option<RawExpression>,
    /// The maximum rate at which the rule acts on one session, such as `3/1h`.
    limit: Option<Rate>,
    /// Rules with a higher priority act first.
    #[serde(default)]
    priority: i32,
    /// The rollout stage. `canary` is live where `let.canary` is true, and dry-run elsewhere.
    #[serde(default)]
    stage: Stage,
    /// The severity of the rule's notifications.
    #[serde(default)]
    severity: Severity,
    /// The notification text. `{fact}` is replaced by the fact's value.
    #[schemars(with = "Option<String>")]
    message: Option<Spanned<String>>,
    /// A template for text of the agent's, which only the log and the channels with `details` add to the notification.
    #[schemars(with = "Option<String>")]
    quote: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LevelTable {
    /// The delay after the previous level.
    #[schemars(with = "Option<ExpressionSchema>")]
    after: Option<RawExpression>,
    /// The level also waits until this is true.
    #[schemars(with = "Option<ExpressionSchema>")]
    when: Option<RawExpression>,
    /// The level is skipped unless this is true.
    #[schemars(with = "Option<ExpressionSchema>")]
    only_if: Option<RawExpression>,
    /// The level's actions, in order.
    #[schemars(with = "Vec<String>")]
    r#do: Vec<Spanned<String>>,
}

impl RuleLoader<'_> {
    pub(super) fn load_rule(&mut self, item: SpannedValue<'_>, actions: &IndexMap<String, Action>) -> Option<Rule> {
        let span = item.span();
        let initial_error_count = self.errors.len();
        let table: RuleTable = self.deserialize_item(item)?;
        if let Some(scope) = table.scope.as_ref().filter(|scope| *scope.get_ref() == RuleScope::Fleet) {
            self.current_scope = RuleScope::Fleet;
            let session_keys = [("on", table.on.is_some()), ("ends_on_prompt", table.ends_on_prompt)];
            for (key, _) in session_keys.into_iter().filter(|(_, is_set)| *is_set) {
                self.report_session_key(key, scope.span());
            }
            for id in table.r#do.iter().chain(table.then.iter().flat_map(|level| &level.r#do)) {
                if let Some(action) = actions.get(id.get_ref()) {
                    self.check_fleet_action(id, action);
                }
            }
        }
        let is_one_shot = table.on.is_some() || table.schedule.is_some();
        let schedule = table.schedule.as_ref().and_then(|expression| self.parse_schedule(expression));
        let episode_keys = [&table.confirm, &table.confirm_unless, &table.until, &table.repeat].into_iter().flatten();
        for key in episode_keys
            .chain(table.then.iter().flat_map(|level| level.after.iter().chain(&level.when).chain(&level.only_if)))
            .filter(|_| is_one_shot)
        {
            let error = SourceError::new(
                "unknown-key",
                key.span(),
                "a rule with `on` or `schedule` runs once and has no episode for this",
            );
            self.errors.push(error.with_help("remove this"));
        }
        let mut levels =
            vec![RuleLevel { after: None, when: None, only_if: None, actions: self.resolve_actions(&table.r#do) }];
        for level in &table.then {
            let after = level.after.as_ref().and_then(|after| self.compile_expression(after, ValueType::Duration));
            let when = level.when.as_ref().and_then(|when| self.compile_expression(when, ValueType::Bool));
            let only_if = level.only_if.as_ref().and_then(|raw| self.compile_expression(raw, ValueType::Bool));
            levels.push(RuleLevel { after, when, only_if, actions: self.resolve_actions(&level.r#do) });
        }
        let mut compile_optional =
            |raw: &Option<RawExpression>, expected_type| self.compile_expression(raw.as_ref()?, expected_type);
        let until = compile_optional(&table.until, ValueType::Bool);
        let confirm_unless = compile_optional(&table.confirm_unless, ValueType::Bool);
        let confirm = compile_optional(&table.confirm, ValueType::Duration);
        let repeat = compile_optional(&table.repeat, ValueType::Duration);
        let message = table.message.and_then(|message| self.compile_template(&message));
        let quote = table.quote.and_then(|quote| self.compile_template(&quote));
        let when = match table.when.or(is_one_shot.then(|| Spanned::new(span.clone(), true.into()))) {
            Some(when) => self.compile_expression(&when, ValueType::Bool)?,
            None if self.errors.len() > initial_error_count => return None,
            None => return self.report_missing_key("`when`", span),
        };

        let get_fingerprint = |expr: &Option<Expr>| expr.as_ref().map(Expr::fingerprint);
        let level_fingerprints: Vec<_> = levels
            .iter()
            .map(|level| ([&level.after, &level.when, &level.only_if].map(get_fingerprint), &level.actions))
            .collect();
        let fingerprint = hash_json((
            when.fingerprint(),
            [&until, &confirm, &confirm_unless, &repeat].map(get_fingerprint),
            level_fingerprints,
        ));
        let RuleTable { about, good_news, ends_on_prompt, on, limit, priority, stage, severity, .. } = table;
        Some(Rule {
            applies_after_crash: OnceLock::new(),
            description: about,
            scope: self.current_scope,
            reports_success: good_news,
            ends_on_prompt,
            schedule,
            span,
            hook_events: on.unwrap_or_default(),
            when,
            until,
            confirm,
            confirm_unless,
            levels,
            repeat,
            limit,
            priority,
            stage,
            severity,
            message,
            quote,
            fingerprint,
        })
    }

    fn parse_schedule(&mut self, expression: &Spanned<String>) -> Option<CronSchedule> {
        match expression.get_ref().parse() {
            Ok(schedule) => Some(schedule),
            Err(message) => self.report_error(
                SourceError::new("bad-schedule", expression.span(), message)
                    .with_help("write minute, hour, day, month and weekday, as in \"0 3 * * MON-FRI\""),
            ),
        }
    }

    fn resolve_actions(&mut self, actions: &[Spanned<String>]) -> Vec<String> {
        for action in actions {
            let id = action.get_ref();
            if self.entry_ids["action"].get(id) == Some(&false) {
                let error = SourceError::new("unknown-id", action.span(), format!("the action `{id}` is disabled"));
                self.errors.push(error.with_help("disable this rule too, or give it other actions"));
            }
        }
        self.resolve_references("action", actions)
    }
}
