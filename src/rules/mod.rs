//! Rule files: their schema, merging and validation.

mod action;
pub mod agent;
mod attribution;
mod diagnostic;
mod enumerations;
mod events;
mod guard;
pub mod handoff;
mod http_status;
mod key_synonyms;
mod lets;
mod lint;
mod load;
mod loader;
mod merge;
pub mod notify;
mod phrases;
pub mod probe;
mod probe_path;
mod repeats;
mod rollout;
mod rule;
mod rule_set;
mod sandbox;
mod schedule;
pub mod schema;
mod schema_parts;
mod scope;
mod screen_layout;
mod secrets;
mod settings;
mod signature;
mod snippet;
mod source_map;
pub mod stage_editor;
mod thresholds;
mod triggers;
mod units;
mod verify;

pub use action::{
    Action, ActionFallback, ActionKind, DenyAction, HeartbeatAction, InjectAction, RespawnAction, RunAction,
};
pub use agent::AgentConfig;
pub use diagnostic::RuleDiagnostic;
pub use guard::{RateLimitConfig, Veto};
pub use handoff::{HandoffConfig, RecoveryConfig};
pub use http_status::HttpStatusConfig;
pub use loader::ValidationLevel;
pub use merge::{KeyOrigin, list_key_origins};
pub use probe::Probe;
pub use repeats::RepeatConfig;
pub use rollout::{RolloutConfig, RuleOutcome};
pub use rule::{Rule, Stage};
pub use rule_set::Rules;
pub use schedule::CronSchedule;
pub use scope::RuleScope;
pub use secrets::SecretMasker;
pub use settings::Settings;
pub use signature::{ErrorSignature, RewindCut};
pub use source_map::{BUILT_IN_HASH, RuleFile, SourceMap, compute_fingerprint};
pub use thresholds::{Threshold, build_threshold_reset_file, list_thresholds};
pub use triggers::{HookThrottle, HookTriggers};
pub use units::Rate;

pub use crate::facts::Severity;
